"""No writer replaces work that the user did not name, and the same command can be typed twice."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

import mxdc
from mxdc.exporters.onnx import writing
from support.networks import convnet, convnet_weights

SHAPE = ("--shape", "data=1,3,8,8")
SCRIPT = """
import sys
from mxnet import gluon, nd
net = gluon.nn.Dense(2, in_units=3)
net.initialize()
{}
net(nd.ones((1, 3)))
"""
WRITERS = {
    "trace": (("trace", "script.py", "-o", "out.json"), "out.params"),
    "save": (("save", "net.json", "-o", "out-symbol.json"), "out-0000.params"),
    "optimize": (("optimize", "net.json", *SHAPE, "--backend", "inference", "-o", "out.json"), "out.params"),
    "repair": (("repair", "net.json", *SHAPE, "-o", "out.json"), "out.params"),
    "torch": (("export", "net.json", *SHAPE, "-o", "out.py"), "out.safetensors"),
    "onnx": (("export", "net.json", *SHAPE, "-o", "out.onnx"), "out.onnx.data"),
}


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def save_net(factor=1.0):
    weights = {name: value * np.float32(factor) for name, value in convnet_weights().items()}
    mxdc.save(convnet().model(weights=weights), "net.json")


@pytest.fixture(autouse=True)
def project(cli, monkeypatch):
    monkeypatch.setattr(writing, "MOST_EMBEDDED", 0)
    monkeypatch.setattr(writing, "_LEAST_EXTERNAL", 0)
    save_net()
    Path("script.py").write_text(SCRIPT.format(""))


def assert_refused(cli, args, name):
    before = contents()
    status, _, err = cli(*args)
    assert (status, contents()) == (2, before)
    assert f"`{name}` would be overwritten" in err
    assert "--force" in err


@pytest.mark.parametrize("writer", WRITERS)
def test_our_own_output_is_replaced_when_the_model_has_changed(cli, writer):
    args, side = WRITERS[writer]
    assert cli(*args).status == 0
    first = contents()
    save_net(2)
    Path("script.py").write_text(SCRIPT.format("net.bias.data()[:] = 1"))
    assert cli(*args).status == 0
    assert contents().keys() == first.keys()
    assert contents()[side] != first[side]


@pytest.mark.parametrize("was_ours", [False, True])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_side_file_of_the_users_is_kept_unless_forced(cli, writer, was_ours):
    args, side = WRITERS[writer]
    if was_ours:
        cli(*args)
    Path(side).write_bytes(b"fine-tuned")
    assert_refused(cli, args, side)
    assert cli(*args, "--force").status == 0
    assert contents()[side] != b"fine-tuned"


def test_edited_source_is_kept_but_converted_line_ends_are_no_edit(cli):
    args, _ = WRITERS["torch"]
    cli(*args)
    source = Path("out.py")
    source.write_bytes(source.read_bytes().replace(b"\n", b"\r\n"))
    assert cli(*args).status == 0
    source.write_text(source.read_text().replace("import torch", "import torch  # mine", 1))
    assert_refused(cli, args, "out.py")
    source.write_text("print('written by hand')")
    assert_refused(cli, args, "out.py")


@pytest.mark.parametrize("step", ["net.load_parameters('out.params')", "net.save_parameters('out.params')"])
def test_weights_that_the_script_opens_are_kept(cli, step):
    Path("script.py").write_text(SCRIPT.format("net.save_parameters('out.params')"))
    assert cli("trace", "script.py").status == 0
    own = contents()["out.params"]
    Path("script.py").write_text(SCRIPT.format(step))
    status, _, err = cli(*WRITERS["trace"][0])
    assert (status, "this run reads or writes it" in err, os.path.exists("out.json")) == (2, True, False)
    assert mxdc.load_params("out.params").keys() == {"weight", "bias"}
    assert len(contents()["out.params"]) == len(own)


@pytest.mark.parametrize(("args", "name"), [(("trace", "script.py"), "graph.json"), (("viz", "net.json"), "graph.svg")])
def test_a_default_name_replaces_only_our_unchanged_output(cli, args, name):
    assert cli(*args).status == cli(*args).status == 0
    Path(name).write_bytes(b" " + Path(name).read_bytes())
    assert_refused(cli, args, name)
    Path(name).write_text("something else")
    assert_refused(cli, args, name)
    Path("graph.params").unlink(missing_ok=True)
    assert cli(*args, "-o", name).status == 0


def test_output_from_before_the_checksums_is_replaced_and_kept(cli):
    cli("trace", "script.py")
    graph = Path("graph.json")
    graph.write_text(re.sub(r', "mxdc_stamp": \[.*?\]', "", graph.read_text()))
    old = contents()
    Path("script.py").write_text(SCRIPT.format("net.bias.data()[:] = 1"))
    assert cli("trace", "script.py").status == 0
    assert (contents()["graph.json.bak"], contents()["graph.params.bak"]) == (old["graph.json"], old["graph.params"])


def test_an_input_does_not_become_an_export_even_when_named(cli):
    os.rename("net.params", "net.onnx")
    assert_refused(cli, ("export", "net.json", "--params", "net.onnx", *SHAPE, "-o", "net.onnx"), "net.onnx")
