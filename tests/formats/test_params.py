"""data/NAME.params was written by real MXNet, or from the format; NAME.npz holds what MXNet reads from it."""

import io
import struct
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import mxdc
from mxdc.arrays import to_dense
from mxdc.formats.npz import write_npz
from mxdc.formats.params import write_params
from mxdc.formats.stored import Stored
from mxdc.formats.values import by_name, load_arrays, read_arrays
from support.networks import convnet, convnet_weights
from support.oracle import run_in_mxnet

DATA = Path(__file__).with_name("data")
FILES = sorted(DATA.glob("*.params"))


def assert_holds(arrays, twin):
    with np.load(twin) as expected:
        assert list(arrays) == list(expected)
        for key, stored in arrays.items():
            np.testing.assert_array_equal(to_dense(stored.load()), expected[key], strict=True)
            assert stored.spec.shape == expected[key].shape


def written(arrays):
    file = io.BytesIO()
    write_params(file, arrays)
    return file.getvalue()


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_every_form_reads_as_its_twin_and_survives_rewriting(file):
    arrays = load_arrays(file)
    assert_holds(arrays, file.with_suffix(".npz"))
    again = by_name(read_arrays(written(arrays), "copy"))
    assert_holds(again, file.with_suffix(".npz"))
    assert [each.spec for each in again.values()] == [each.spec for each in arrays.values()]


@pytest.mark.parametrize("name", ["v2", "v2_dtypes", "v2_bfloat16", "v2_unnamed"])
def test_we_write_the_bytes_that_mxnet_wrote(name):
    original = (DATA / f"{name}.params").read_bytes()
    assert written(read_arrays(original, name)) == original


def test_sparse_arrays_stay_sparse_in_both_forms():
    arrays = load_arrays(DATA / "v2_sparse.params")
    file = io.BytesIO()
    write_npz(file, {key: stored.load() for key, stored in arrays.items()}, keep_sparse=True)
    again = read_arrays(file.getvalue(), "copy")
    assert_holds(again, DATA / "v2_sparse.npz")
    assert {each.spec.stype for each in again.values()} == {"default", "csr", "row_sparse"}


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_scipys_files(tmp_path, form):
    matrix = scipy.sparse.random(5, 7, 0.3, form, random_state=0)
    scipy.sparse.save_npz(tmp_path / "m.npz", matrix)
    (stored,) = load_arrays(tmp_path / "m.npz").values()
    assert stored.spec.stype == "csr"
    np.testing.assert_array_equal(stored.load().to_dense(), matrix.toarray())


@pytest.mark.parametrize("array", [np.arange(6.0).reshape(2, 3).T, np.arange(4, dtype=">i4"), np.float32(3)])
def test_npy_in_fortran_order_big_endian_and_0d(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    np.testing.assert_array_equal(load_arrays(tmp_path / "a.npy")["arr_0"].load(), array)


def test_every_cut_of_a_file_is_reported_as_one():
    whole = (DATA / "v2_sparse.params").read_bytes()
    for size in range(1, len(whole), 7):
        with pytest.raises(mxdc.MxdcError, match=f"cut short: it ends after {size:,} bytes"):
            read_arrays(whole[:size], "cut.params")


def test_a_declared_size_is_held_against_the_bytes_that_are_there():
    whole = written({"w": Stored.of(np.zeros((3, 5), "float32"))})
    with pytest.raises(mxdc.MxdcError, match=r"declares an array of \(1099511627776, 5\)"):
        read_arrays(whole.replace(struct.pack("<qq", 3, 5), struct.pack("<qq", 1 << 40, 5)), "huge.params")


def test_sparse_indices_out_of_range_are_refused():
    whole = written({"w": Stored.of(scipy.sparse.csr_array(np.eye(2, 9, 7, dtype="float32")))})
    with pytest.raises(mxdc.MxdcError, match="indices do not fit"):
        read_arrays(whole.replace(struct.pack("<qq", 7, 8), struct.pack("<qq", 7, 9)), "bad.params")["w"].load()


def test_pickles_are_never_opened(tmp_path):
    np.savez(tmp_path / "objects.npz", data=np.array([{}], dtype=object))
    with pytest.raises(mxdc.MxdcError, match="pickled"):
        load_arrays(tmp_path / "objects.npz")


@pytest.mark.oracle
def test_mxnet_reads_what_we_write(tmp_path):
    model = convnet().model(weights=convnet_weights())
    mxdc.save(model, tmp_path / "net-symbol.json")
    (tmp_path / "sparse.params").write_bytes(written(load_arrays(DATA / "v2_sparse.params")))
    data = np.random.default_rng(0).standard_normal((2, 3, 8, 8), "float32")
    np.save(tmp_path / "data.npy", data)
    script = """
import mxnet as mx, numpy as np
symbol, args, aux = mx.model.load_checkpoint("net", 0)
args.update(data=mx.nd.array(np.load("data.npy")), softmax_label=mx.nd.zeros(2))
np.save("out.npy", symbol.bind(mx.cpu(), args, aux_states=aux).forward()[0].asnumpy())
np.savez("dense.npz", **{key: value.asnumpy() for key, value in mx.nd.load("sparse.params").items()})
"""
    run_in_mxnet(script, cwd=tmp_path)
    np.testing.assert_allclose(
        mxdc.run(model.given({"data": data}))["softmax_output"], np.load(tmp_path / "out.npy"), rtol=1e-4
    )
    assert_holds(load_arrays(tmp_path / "dense.npz"), DATA / "v2_sparse.npz")
