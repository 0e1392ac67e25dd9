"""Graph files as they really arrive, and bad ones."""

import io
import json
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

import mxdc
from mxdc import limits
from mxdc.formats.symbol_writer import graph_text
from support.graphs import Sketch, output
from support.networks import convnet, convnet_weights
from support.single import forward

SHAPE = ("--shape", "data=1,3,8,8")
CLEAN = json.dumps(convnet().document(), indent=2)


@pytest.fixture
def checkpoint(cli):
    mxdc.save(convnet().model(weights=convnet_weights()), "net-symbol.json")
    return {name: Path(name).read_bytes() for name in ("net-symbol.json", "net-0000.params")}


def inferred(cli, *args):
    status, out, err = cli("infer", *args, "--json")
    assert status == 0, err
    return json.loads(out)


ODD = {
    "utf8_bom": CLEAN.encode("utf-8-sig"),
    "utf16": CLEAN.encode("utf-16"),
    "utf16_without_bom": CLEAN.encode("utf-16-be"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "minified": json.dumps(json.loads(CLEAN), separators=(",", ":"), sort_keys=True).encode(),
    "brackets": CLEAN.replace("(3, 3)", "[3,3]").encode(),
    "longs": CLEAN.replace("(3, 3)", "(3L, 3L)").encode(),
    "json_values": CLEAN.replace('"(3, 3)"', "[3, 3]").replace('"False"', "false").replace('"5"', "5").encode(),
    "digits": CLEAN.replace('"False"', '"0"').encode(),
    "attr_key": CLEAN.replace('"attrs": {\n        ', '"attr": {\n        ').encode(),
    "param_key": CLEAN.replace('"attrs": {\n        ', '"attr": {"lr_mult": "2"}, "param": {\n        ').encode(),
}


@pytest.mark.parametrize("name", ODD)
def test_an_odd_file_gives_the_clean_result(cli, name):
    Path("clean.json").write_text(CLEAN)
    Path("mön modèle (1).json").write_bytes(ODD[name])
    assert ODD[name] != CLEAN.encode()
    assert inferred(cli, "mön modèle (1).json", *SHAPE) == inferred(cli, "clean.json", *SHAPE)


@pytest.mark.parametrize("shape", ["1x3x8x8", "(1, 3, 8, 8)", "[1,3,8,8]", "1 3 8 8", "(1L, 3L, 8L, 8L)"])
def test_spellings_of_a_shape(cli, checkpoint, shape):
    assert inferred(cli, "--shape", f"data={shape}")["inputs"][0]["shape"] == [1, 3, 8, 8]


def test_prefix_folder_and_default_take_the_highest_epoch(cli, checkpoint):
    for epoch in ("0002", "0010"):
        Path(f"net-{epoch}.params").write_bytes(checkpoint["net-0000.params"])
    for args in (["net"], ["."], [], ["net-symbol.json"]):
        assert "net-0010.params" in cli("infer", *args).err


def test_standard_input(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert inferred(cli, "-", *SHAPE)["outputs"][0]["shape"] == [1, 5]


def pack(name, files):
    if name.endswith(".tar.gz"):
        with tarfile.open(name, "w:gz") as archive:
            for path, data in files.items():
                member = tarfile.TarInfo(path)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    else:
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            for path, data in files.items():
                archive.writestr(path, data)


@pytest.mark.parametrize(
    ("name", "folder", "signature", "described"),
    [
        ("model.tar.gz", "./", "net-shapes.json", [{"name": "data", "shape": [1, 3, 8, 8]}]),
        ("zoo.zip", "../deep/", "net-shapes.json", [{"name": "data", "shape": [1, 3, 8, 8]}]),
        ("served.mar", "", "signature.json", {"inputs": [{"data_name": "data", "data_shape": [0, 3, 8, 8]}]}),
    ],
)
def test_archives_are_read_in_memory_with_their_input_shapes(cli, checkpoint, name, folder, signature, described):
    files = checkpoint | {signature: json.dumps(described).encode(), "._net-symbol.json": b"\0"}
    pack(name, {folder + path: data for path, data in files.items()})
    before = set(Path().rglob("*"))
    packed, plain = (json.loads(cli("run", *args, "--json").out)["outputs"] for args in ([name], ["net", *SHAPE]))
    assert packed == plain
    assert set(Path().rglob("*")) == before


def test_several_candidates_are_listed(cli, checkpoint):
    Path("other-symbol.json").write_text(CLEAN)
    pack("two.zip", {"a-symbol.json": CLEAN, "b-symbol.json": CLEAN})
    assert "`net-symbol.json` and `other-symbol.json`" in cli("infer").err
    assert "`two.zip:a-symbol.json` and `two.zip:b-symbol.json`" in cli("infer", "two.zip").err
    assert cli("infer", "two.zip:b-symbol.json").status == 0


def edited(index, **changes):
    document = convnet().document()
    document["nodes"][index] |= changes
    return json.dumps(document)


def nested(depth):
    text = json.dumps(Sketch().document([0, 0, 0]) | {"nodes": [{"op": "null", "name": "x", "inputs": []}]})
    for _ in range(depth):
        call = '{"op": "_CachedOp", "name": "call", "inputs": [[0, 0, 0]], "subgraphs": [' + text + "]}"
        text = '{"nodes": [{"op": "null", "name": "x", "inputs": []}, ' + call + '], "heads": [[1, 0, 0]]}'
    return text


BAD = {
    "empty": ("", "is empty"),
    "cut": (CLEAN[:300], "cut short: it ends at line"),
    "lfs": ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"),
    "html": ("\n<!DOCTYPE html><html></html>", "an HTML page"),
    "keras": ('{"class_name": "Sequential"}', "looks like a Keras model"),
    "syntax": (CLEAN.replace('"op":', '"op"', 1), "line 4, column 12"),
    "range": (edited(9, inputs=[[99, 0, 0]]), "`relu0` (Activation): it reads node 99, which is out of range"),
    "output": (edited(9, inputs=[[3, 1, 0]]), "reads output 1 of `conv0`"),
    "cycle": (edited(9, inputs=[[10, 0, 0]]), "in a cycle of `relu0` and `pool0`"),
    "arity": (edited(9, inputs=[]), "it has 0 inputs, but with these attributes it takes 1"),
    "value": (edited(9, attrs={"act_type": "rleu"}), "`relu0` (Activation): its attribute `act_type` is 'rleu'"),
    "required": (edited(9, attrs={}), "lacks the required attribute `act_type`"),
    "rank": (edited(0, attrs={"__shape__": str((1,) * 33)}), "the limit is 32"),
    "deep": (nested(limits.SUBGRAPH_DEPTH + 1), "the limit is 64 levels"),
    "deeper": (nested(1000), "the limit is 64 levels"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_gets_its_cause_named(cli, name):
    Path("graph.json").write_text(BAD[name][0])
    status, _, err = cli("infer")
    assert status == 2
    assert BAD[name][1] in err


def test_the_deepest_nesting_allowed_runs_backward(cli):
    Path("graph.json").write_text(nested(limits.SUBGRAPH_DEPTH))
    assert cli("backward", "--shape", "x=2").status == 0


def test_graph_and_weights_swapped(cli, checkpoint):
    assert "swapped" in cli("run", "net-0000.params", "--params", "net-symbol.json").err
    assert "swapped" in cli("run", "net", "--params", "net-symbol.json").err


@pytest.mark.parametrize("limit", ["GRAPH_BYTES", "NODES", "ENTRIES", "ARCHIVE_BYTES", "ARCHIVE_MEMBERS"])
def test_a_limit_is_named(cli, checkpoint, monkeypatch, limit):
    pack("model.zip", checkpoint)
    monkeypatch.setattr(limits, limit, 1)
    status, _, err = cli("infer", "model.zip")
    assert (status, "error[limit]" in err) == (2, True)


def test_nodes_out_of_order_are_sorted():
    s = Sketch()
    s.add("relu", [1, 0, 0], name="y")
    s.var("x", (2,))
    assert mxdc.infer(s.model([0, 0, 0]))["y"].shape == (2,)


@pytest.mark.parametrize(
    ("name", "on_left", "expected"),
    [("_DivScalar", True, 1.5), ("_DivScalar", False, 2 / 3), ("_MinusScalar", True, 1), ("_PowerScalar", True, 9)],
)
def test_the_oldest_scalar_operators_say_which_side_the_number_is_on(name, on_left, expected):
    assert forward(name, [2], scalar=3, scalar_on_left=on_left) == pytest.approx(expected)


def test_softmax_activation_once_called_its_mode_type():
    assert forward("SoftmaxActivation", [[[0, 0, 0], [0, 0, 0]]], type="channel").tolist() == [[[0.5] * 3] * 2]


def test_the_oldest_files_gain_auxiliary_states():
    s = Sketch(version=800)
    s.add("BatchNorm", s.var("data"), s.var("bn_gamma"), s.var("bn_beta"), name="bn", ctx_group="stage1")
    graph = s.graph()
    assert [node.name for node in graph.arguments][3:] == ["bn_moving_mean", "bn_moving_var"]
    assert graph.nodes[-1].op.text == {"__ctx_group__": "stage1"}


@pytest.mark.parametrize(
    ("np_shape", "text", "shape"),
    [(False, "(0, 3)", (None, 3)), (True, "(0, -1)", (0, None)), (False, "()", None), (True, "()", ())],
)
def test_what_a_declared_shape_means_in_each_dialect(np_shape, text, shape):
    s = Sketch(np_shape=np_shape)
    s.var("x", text)
    assert mxdc.infer(s.model())["x"].shape == shape


def test_unknown_operators_and_attributes_are_warned_of_and_saved():
    s = Sketch()
    forked = s.add("QSplit", s.add("relu", s.var("x"), tuned="yes"), name="q", bits=1)
    with pytest.warns(mxdc.MxdcWarning) as caught:
        graph = s.graph(output(forked, 2))
    assert ["`tuned`" in str(caught[0].message), "`QSplit`" in str(caught[1].message)] == [True, True]
    saved = json.loads(graph_text(graph))
    assert (saved["nodes"], saved["heads"]) == (s.nodes, [[2, 2, 0]])
