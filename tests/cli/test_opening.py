"""Files as people have them: SageMaker's archives, a weights file in place of its graph, and RecordIO files."""

import csv
import io
import json
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mxdc
from support.graphs import Sketch


def packed(members, kind):
    file = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
    else:
        with tarfile.open(fileobj=file, mode="w:gz") as archive:
            for name, content in members.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


@pytest.fixture
def checkpoint(cli):
    """The bytes of a graph that multiplies by its weight, and of the weight 3."""
    s = Sketch()
    s.add("elemwise_mul", s.var("data"), s.var("scale"))
    mxdc.save(mxdc.Model(s.model().graph, {"scale": np.float32([3])}), "net-symbol.json")
    np.save("one.npy", np.float32([1]))
    return Path("net-symbol.json").read_bytes(), Path("net-0000.params").read_bytes()


def output_of(cli, graph):
    done = cli("run", graph, "--input", "data=one.npy", "--json")
    assert done.status == 0, done.err
    return json.loads(done.out)["outputs"][0]["max"]


@pytest.mark.parametrize("names", [("mx-mod-symbol.json", "mx-mod-0000.params"), ("symbol.json", "params")])
@pytest.mark.parametrize(("outer", "inner", "member"), [("tar", "zip", "model_algo-1"), ("zip", "tar", "a.tar.gz")])
def test_a_checkpoint_in_an_archive_inside_an_archive(cli, checkpoint, names, outer, inner, member):
    nested = packed(dict(zip(names, checkpoint, strict=True)) | {"manifest.json": b"{}"}, inner)
    Path("model").write_bytes(packed({member: nested}, outer))
    assert output_of(cli, "model") == output_of(cli, f"model:{member}/{names[0]}") == 3
    assert "arg:scale" in cli("params", "model").out


def test_nested_archives_share_the_size_limit(cli, monkeypatch):
    monkeypatch.setattr("mxdc.limits.ARCHIVE_BYTES", 15_000)
    inner = packed({"zeros": bytes(10_000)}, "zip")
    Path("model.tar.gz").write_bytes(packed({"a": inner, "b": inner}, "tar"))
    assert "error[limit]" in cli("infer", "model.tar.gz").err


def test_arrays_in_members_without_a_suffix(cli, checkpoint):
    Path("model.tar.gz").write_bytes(
        packed({"state_0": checkpoint[1], "x": b"other", "model_algo-1": checkpoint[1]}, "tar")
    )
    assert "arg:scale" in cli("params", "model.tar.gz").out
    assert "mxdc params model.tar.gz" in cli("infer", "model.tar.gz").err
    Path("two.zip").write_bytes(packed({"a": checkpoint[1], "b": checkpoint[1]}, "zip"))
    assert "`two.zip:b`" in cli("params", "two.zip").err
    assert "arg:scale" in cli("params", "two.zip:b").out


def test_a_weights_file_opens_with_its_graph_and_not_with_a_later_epoch(cli, checkpoint):
    mxdc.save_params("net-0007.params", {"arg:scale": np.float32([7])})
    assert output_of(cli, "net-0000.params") == 3


def test_shapes_by_glob(cli):
    s = Sketch()
    s.add("Concat", *map(s.var, ["l0_init_h", "l1_init_h", "l1_init_c"]), num_args=3)
    s.save(Path("graph.json"))
    done = cli("infer", "--shape", "l*_init_*=1,4", "--shape", "l1_init_c=1,2", "--json")
    assert (json.loads(done.out)["outputs"][0]["shape"], done.err) == ([1, 10], "")
    assert cli("infer", "--shape", "m*=1,4").status == 2


def record(number, labels, content):
    several = np.float32(labels).tobytes() if len(labels) > 1 else b""
    body = struct.pack("<IfQQ", len(several) // 4, labels[0], number, 0) + several + content
    return struct.pack("<II", 0xCED7230A, len(body)) + body + bytes(-len(body) % 4)


def png(level):
    file = io.BytesIO()
    Image.new("RGB", (4, 4), (level,) * 3).save(file, "PNG")
    return file.getvalue()


def test_records_get_a_row_each_with_their_labels(cli):
    s = Sketch()
    s.add("max", s.var("data"), axis=0, exclude=True, name="level")
    s.save(Path("graph.json"))
    records = record(7, [2], png(10)) + record(8, [1], b"broken") + record(9, [0.5, 4], png(30))
    Path("val.rec").write_bytes(records)
    assert "record 1" in cli("run", "--input", "data=val.rec", "-o", "out.csv").err
    rows = list(csv.reader(Path("out.csv").read_text().splitlines()))
    assert rows == [["sample", "label", "level_output"], ["7", "2", "10.0"], ["9", "0.5 4", "30.0"]]
    assert json.loads(cli("run", "--input", "data=val.rec", "--json").out)["labels"] == [2, [0.5, 4]]
    Path("val.rec").write_bytes(record(7, [2], png(10)) + record(8, [1], png(20)))
    cli("run", "--input", "data=val.rec", "-o", "out.npz")
    assert np.load("out.npz")["label"].tolist() == [2, 1]
    Path("val.rec").write_bytes(records[:-9])
    assert "cut short" in cli("run", "--input", "data=val.rec").err


@pytest.mark.parametrize(("content", "named"), [(record(0, [1], png(0)), "RecordIO"), (b"\x07\xf3\xfe data", "JSON")])
def test_a_binary_file_in_place_of_a_graph_is_not_to_be_saved_as_text(cli, content, named):
    Path("file").write_bytes(content)
    done = cli("infer", "file")
    assert done.status == 2 and named in done.err and "UTF-8" not in done.err


def test_a_detectors_training_graph_is_pointed_to_its_detections(cli):
    s = Sketch()
    anchors = s.add("_contrib_MultiBoxPrior", s.var("data", (1, 3, 2, 2)))
    shares = s.add("SoftmaxOutput", s.var("scores", (1, 3, 4)), s.var("label"), multi_output=True)
    miss = s.add("elemwise_sub", s.var("offsets", (1, 16)), s.var("box_label"))
    s.add("MakeLoss", s.add("_contrib_MultiBoxDetection", shares, miss, anchors, name="found"))
    s.save(Path("graph.json"))
    assert "--output found" in cli("export", "-o", "net.onnx").err


def test_the_gradient_of_warpctc_counts_the_paths_of_its_label():
    """Of the four equally likely paths of two steps, three spell the label 1: (0 1), (1 0) and (1 1)."""
    s = Sketch()
    s.add("WarpCTC", s.var("data"), s.var("label"), input_length=2, label_length=2)
    model = s.model().given({"data": np.zeros((2, 2), "float32"), "label": np.int32([0, 1])})
    np.testing.assert_allclose(mxdc.backward(mxdc.plan(model))["data"], [[1 / 2 - 1 / 3, 1 / 2 - 2 / 3]] * 2, rtol=1e-5)


@pytest.mark.parametrize(("variance", "is_fault"), [(-8e-13, False), (-1e-4, True)])
def test_a_variance_that_is_zero_but_for_rounding(variance, is_fault):
    s = Sketch()
    s.add("BatchNorm", s.var("data", (4, 1)), *map(s.var, ["gamma", "beta", "mean", "var"]))
    values = {"gamma": 1, "beta": 0, "mean": 0, "var": variance}
    model = mxdc.Model(s.model().graph, {name: np.float32([value]) for name, value in values.items()})
    assert any(finding.rule == "negative-variance" for finding in mxdc.check(model)) == is_fault
