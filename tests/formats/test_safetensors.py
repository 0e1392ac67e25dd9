"""safetensors against the format's own library, and conversions that change no bit."""

import json

import numpy as np
import pytest
import safetensors
import safetensors.numpy

from mxdc import MxdcError
from mxdc.arrays import DTYPES, to_stype
from mxdc.formats.values import load_arrays, read_arrays
from mxdc.formats.weights import load_params, save_params, write_arrays

BITS = np.random.default_rng(0).integers(0, 256, 48, np.uint8)  # NaNs with payloads among them
ARRAYS = {dtype: BITS.view(dtype).reshape(3, -1) for dtype in DTYPES if dtype not in ("bool", "bfloat16")}
ARRAYS |= {"arg:bool": BITS[:3] > 99, "scalar": np.array(-0.0, "float32"), "empty": np.zeros((0, 2), "int32")}


def bits(arrays):
    return {name: (value.dtype, value.shape, value.tobytes()) for name, value in arrays.items()}


def file_of(header, data=b"", length=0):
    text = json.dumps(header).encode().ljust(length)
    return len(text).to_bytes(8, "little") + text + data


def test_each_reads_what_the_other_writes(tmp_path):
    save_params(tmp_path / "ours.safetensors", ARRAYS)
    assert bits(safetensors.numpy.load_file(tmp_path / "ours.safetensors")) == bits(ARRAYS)
    safetensors.numpy.save_file(ARRAYS, tmp_path / "theirs.safetensors", {"format": "np"})
    assert bits(load_params(tmp_path / "theirs.safetensors")) == bits(ARRAYS)


@pytest.mark.parametrize("has_scalar", [False, True])
def test_a_round_trip_through_all_formats_gives_the_same_file(tmp_path, has_scalar):
    without_scalar = {name: value for name, value in ARRAYS.items() if value.ndim}
    sparse = {stype: to_stype(np.float32([[0, 0], [1, 0], [0, 3]]), stype) for stype in ("csr", "row_sparse")}
    save_params(tmp_path / "a.params", ARRAYS if has_scalar else sparse | without_scalar)
    for source, target in (("a.params", "b.safetensors"), ("b.safetensors", "c.npz"), ("c.npz", "d.params")):
        write_arrays(tmp_path / target, load_arrays(tmp_path / source))
    assert (tmp_path / "d.params").read_bytes() == (tmp_path / "a.params").read_bytes()


def test_bfloat16_stays_bfloat16(tmp_path):
    data = bytes.fromhex("803f20c0c17f")  # 1, -2.5 and a NaN
    arrays = read_arrays(file_of({"w": {"dtype": "BF16", "shape": [3], "data_offsets": [0, 6]}}, data), "w")
    np.testing.assert_array_equal(arrays["w"].load(), [1, -2.5, np.nan])
    write_arrays(tmp_path / "w.params", arrays)
    write_arrays(tmp_path / "w.safetensors", load_arrays(tmp_path / "w.params"))
    ((_, theirs),) = safetensors.deserialize((tmp_path / "w.safetensors").read_bytes())
    assert (theirs["dtype"], bytes(theirs["data"])) == ("BF16", data)


def test_a_header_whose_length_is_the_magic_number_of_params():
    content = file_of({"w": {"dtype": "U8", "shape": [], "data_offsets": [0, 1]}}, b"\7", 0x112)
    assert read_arrays(content, "w")["w"].load() == 7


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (file_of({"w": {}})[:-2], "cut short"),
        (file_of({"w": {"dtype": "F32", "shape": [1 << 30], "data_offsets": [0, 1 << 32]}}, bytes(8)), "cut short"),
        (file_of({"w": {"dtype": "F32", "shape": [3], "data_offsets": [0, 8]}}, bytes(8)), "do not fit"),
        (file_of({"w": {"dtype": "F32", "shape": [0, 1 << 62], "data_offsets": [0, 0]}}), "do not fit"),
        (file_of({"w": {"dtype": "F32", "shape": [-1], "data_offsets": [0, 4]}}), "not a list of sizes"),
        (file_of({"w": 3}), "not a list of sizes"),
        (file_of({"w": {"dtype": "F8_E4M3", "shape": [1], "data_offsets": [0, 1]}}, bytes(1)), "F8_E4M3"),
        (file_of({"__metadata__": {"mxdc.sparse": '{"w": {"shape": [1]}}'}}), "lacks a part"),
        ((2).to_bytes(8, "little") + b"{\xff", "not a JSON object"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(content, cause):
    with pytest.raises(MxdcError, match=cause):
        read_arrays(content, "bad.safetensors")
