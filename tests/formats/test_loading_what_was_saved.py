"""A model keeps its values whatever happens to its sources, and the weights that load are those that were saved."""

import gzip
import os
import pickle
import struct
import tarfile
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

import mxdc
from mxdc import mxnet as mx
from mxdc.arrays import to_stype
from mxdc.formats.libsvm import read_libsvm
from mxdc.formats.params import V2, V3
from mxdc.formats.symbol_writer import graph_text
from mxdc.samples.top_classes import class_names
from support.graphs import Sketch

SMALL, LARGE = 4, 1 << 20  # a large file's values are read on demand


@pytest.fixture(autouse=True)
def heard(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    diagnostics = []
    with mxdc.listening(diagnostics.append):
        yield diagnostics


def warnings_in(heard):
    return [each.code for each in heard if each.severity == "warning"]


def maximum(**options):
    s = Sketch(**options)
    s.add("max", s.var("w"), name="top")
    return s


def write_weights(path, value, size=SMALL):
    mxdc.save_params(path, {"w": np.full(size, value, "float32")})


def result(model):
    return mxdc.run(model)["top_output"].item()


def version_of(path):
    return struct.unpack_from("<I", Path(path).read_bytes(), 24)[0]


@pytest.mark.parametrize("suffix", ["params", "npz", "safetensors"])
def test_a_large_file_that_is_written_to_is_refused_until_its_values_are_read(suffix):
    graph, weights = maximum().save(Path("m.json")), Path(f"m.{suffix}")
    write_weights(weights, 1, LARGE)
    used, unused = mxdc.load(graph, weights), mxdc.load(graph, weights)
    assert result(used) == 1
    weights.write_bytes(b"")
    assert result(used) == 1
    with pytest.raises(mxdc.MxdcError, match="has been written to"):
        result(unused)


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_replacing_or_deleting_the_file_does_no_harm(size):
    graph = maximum().save(Path("m.json"))
    write_weights("m.params", 1, size)
    model = mxdc.load(graph)
    write_weights("m.params", 2, size)
    os.unlink("m.params")
    assert result(model) == 1


@pytest.mark.parametrize("suffix", ["params", "npz", "safetensors"])
def test_inference_reads_only_headers(suffix):
    graph = maximum().save(Path("m.json"))
    write_weights(f"m.{suffix}", 1, 4 * LARGE)
    tracemalloc.start()
    try:
        assert mxdc.infer(mxdc.load(graph, f"m.{suffix}"))["w"].shape == (4 * LARGE,)
        assert tracemalloc.get_traced_memory()[1] < 4 * LARGE
    finally:
        tracemalloc.stop()


def test_a_model_does_not_follow_the_callers_arrays_or_an_input_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    array = np.ones(3, "float32")
    np.save("w.npy", array)
    bare = maximum().model()
    models = [maximum().model(weights={"w": array}), bare.given({"w": array})]
    models.append(mxdc.with_input_files(bare, {"w": "~/w.npy"}))
    array[:] = 2
    np.save("w.npy", array)
    assert list(map(result, models)) == [1, 1, 1]


def test_a_pickle_needs_no_file_and_keeps_what_was_said():
    write_weights("m.params", 3, LARGE)
    pickled = pickle.dumps(mxdc.load(maximum().save(Path("m.json"))))
    os.unlink("m.params")
    assert result(pickle.loads(pickled)) == 3
    said = maximum().model().given(shapes={"w": (None, 2)}, dtypes={"w": "float16"})
    entry = mxdc.infer(pickle.loads(pickle.dumps(said)))["w"]
    assert (entry.shape, entry.dtype) == ((None, 2), "float16")


def test_saving_beside_weights_that_would_load_instead_warns(heard):
    model = maximum().model(weights={"w": np.ones(2, "float32")})
    mxdc.save(model, "m-symbol.json")
    assert warnings_in(heard) == []
    mxdc.save(maximum().model(), "m-symbol.json")
    write_weights("m-0010.params", 2)
    mxdc.save(model, "m-symbol.json")
    assert warnings_in(heard) == ["other-weights"] * 2


@pytest.mark.parametrize("graph", ["m-symbol.json", "m-SYMBOL.JSON", "m-symbol.json.gz"])
def test_the_last_epoch_is_found_in_either_case_among_macos_twins(graph):
    text = graph_text(maximum().graph()).encode()
    Path(graph).write_bytes(gzip.compress(text) if graph.endswith(".gz") else text)
    write_weights("m-0001.params", 1)
    write_weights("m-0002.PARAMS", 2)
    Path("._m-symbol.json").write_bytes(b"\0\5\x16\7")
    assert [result(mxdc.load(path)) for path in (graph, "m", ".")] == [2, 2, 2]


def test_weights_under_the_graphs_whole_name_are_found():
    write_weights("m.JSON.params", 2)
    assert result(mxdc.load(maximum().save(Path("m.JSON")))) == 2


@pytest.mark.parametrize("kind", [tarfile.LNKTYPE, tarfile.SYMTYPE])
def test_links_in_a_tar(kind):
    maximum().save(Path("m-symbol.json"))
    write_weights("m-0001.params", 1)
    write_weights("best.params", 2)
    for name, target in (("whole.tar", "best.params"), ("broken.tar", "gone.params")):
        link = tarfile.TarInfo("m-0002.params")
        link.type, link.linkname = kind, target
        with tarfile.open(name, "w") as archive:
            for member in ("m-symbol.json", "m-0001.params", "best.params"):
                archive.add(member)
            archive.addfile(link)
    assert result(mxdc.load("whole.tar")) == 2
    with pytest.raises(mxdc.MxdcError, match="is a link to `gone"):
        mxdc.load("broken.tar")


def test_a_broken_link_does_not_give_an_older_epoch():
    write_weights("m-0001.params", 1)
    os.symlink("gone.params", "m-0002.params")
    with pytest.raises(mxdc.MxdcError, match="m-0002"):
        mxdc.load(maximum().save(Path("m-symbol.json")))


def test_a_params_file_has_the_one_version_that_mxnet_needs(cli):
    ones = np.ones(2, "float32")
    mxdc.save_params("classic.params", {"empty": ones[:0], "w": ones})
    mxdc.save_params("scalar.params", {"w": ones, "scale": np.float32(2)})
    mxdc.save(maximum(np_shape=True).model(weights={"w": ones}), "numpy.json")
    assert cli("params", "numpy.params", "-o", "again.params").status == 0
    assert [version_of(f"{name}.params") for name in ("classic", "scalar", "numpy", "again")] == [V2, V3, V3, V3]
    with pytest.raises(mxdc.MxdcError, match="both a sparse array and"):
        mxdc.save_params("mixed.params", {"w": to_stype(ones[None], "csr"), "scale": np.float32(2)})


@pytest.mark.parametrize("suffix", ["params", "npz", "safetensors"])
def test_numpys_bfloat16_is_saved_whole(suffix):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    mxdc.save_params(f"w.{suffix}", {"w": np.array([1.5, -2, 3], bfloat16)})
    assert mxdc.load_params(f"w.{suffix}")["w"].tolist() == [1.5, -2, 3]


def test_an_npz_may_hold_other_things_unless_they_are_asked_for(heard):
    gluons_bfloat16 = np.array([0x3FC0], "<u2").view([("bfloat16", "<u2")])
    np.savez("a.npz", x=gluons_bfloat16, w=np.array(["cat"]), when=np.array(["2020"], "datetime64[ns]"))
    with zipfile.ZipFile("a.npz", "a") as archive:
        archive.writestr("notes.txt", "epoch 3")
    assert {key: value.tolist() for key, value in mxdc.load_params("a.npz").items()} == {"x": [1.5]}
    assert warnings_in(heard) == ["left-out"]
    with pytest.raises(mxdc.MxdcError, match=r"`w` in `a\.npz` has the dtype"):
        mxdc.with_input_files(maximum().model(), {"w": "a.npz"})


def test_nodes_that_no_output_needs_fail_nothing_and_can_be_cut_out():
    s = maximum()
    s.add("Reshape", [0, 0, 0], shape=(2, 2), name="square")
    model = s.model([1, 0, 0])
    assert result(model.given({"w": np.float32([1, 5, 2])})) == 5
    assert mxdc.infer(model.given(shapes={"w": (4,)}).cut(["square"]))["square"].shape == (2, 2)


def test_an_old_node_hands_attributes_to_its_variables():
    s = Sketch(version=800)
    dense = s.add("FullyConnected", s.var("x"), s.var("w"), s.var("b"), num_hidden=2, weight_lr_mult=0, bias_wd_mult=3)
    s.add("LeakyReLU", dense, s.var("slope"), act_type="prelu")
    attributes = mx.sym.load_json(graph_text(s.graph())).attr_dict()
    assert (attributes["w"]["__lr_mult__"], attributes["b"]["__wd_mult__"]) == ("0", "3")
    assert attributes["slope"] == {"__init__": '["Constant", {"value": 0.25}]'}


def test_a_custom_node_is_written_without_its_origin():
    s = Sketch()
    s.add("Custom", s.var("x"), op_type="mine", __origin__="script.py:3")
    assert "__origin__" not in graph_text(s.graph())


def test_a_libsvm_label_may_have_a_weight():
    labels, features = read_libsvm(b"1:0.5 0:3\n# a remark\n0 2:4\n", "rows.txt", 3)
    assert (labels, features.to_dense().tolist()) == (["1", "0"], [[3, 0, 0], [0, 0, 4]])


def test_text_in_a_code_page_keeps_its_lines_and_is_warned_of(heard):
    Path("labels.txt").write_bytes("tea\r\nother… drinks\r\nmilk\r\n".encode("cp1252"))
    assert class_names("labels.txt")[0] == ["tea", "other\ufffd drinks", "milk"]
    assert warnings_in(heard) == ["not-unicode"]


def test_names_that_differ_only_in_bytes_that_do_not_decode_are_refused():
    mxdc.save_params("w.params", {"name_a": np.zeros(1), "name_b": np.ones(1)})
    data = Path("w.params").read_bytes()
    Path("w.params").write_bytes(data.replace(b"name_a", b"name_\xe4").replace(b"name_b", b"name_\xf6"))
    with pytest.raises(mxdc.MxdcError, match="cannot be told apart"):
        mxdc.load_params("w.params")


def test_functions_that_numpy_2_dropped():
    assert float(mx.np.trapz(mx.np.array([1, 2, 4]))) == 4.5
    assert mx.np.in1d(mx.np.array([[1, 2]]), mx.np.array([2])).asnumpy().tolist() == [False, True]
