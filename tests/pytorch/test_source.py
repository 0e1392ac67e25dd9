"""The text that is written. None of this needs torch."""

import ast
import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import mxdc
from mxdc.api import export_torch as api
from mxdc.exporters.pytorch.spelling import number, string_literal
from support.porting import SAMPLE, Net, recurrent, residual, resnet, with_control_flow

pytestmark = pytest.mark.filterwarnings("ignore::mxdc.MxdcWarning")
ROOT = Path(__file__).parents[2]
ACTIONS = (ast.Call, ast.Raise, ast.Expr, ast.Import, ast.ImportFrom, ast.FunctionDef)
HOSTILE = [
    'a"\nraise SystemExit("',
    '"""; raise SystemExit; """',
    "x\\",
    "class",
    "forward",
    "training",
    "torch",
    "self",
    "_0",
    "9lives",
    "\u202e\u2028\U0001f600\x00",
    "box_nms(",
    "",
    "w" * 500,
]


def written(model, folder, name="model.py"):
    mxdc.export_torch(model, folder / name)
    return (folder / name).read_text(encoding="ascii")


def ruff(*arguments):
    done = subprocess.run([sys.executable, "-m", "ruff", *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def constant(text, name):
    assignments = [node for node in ast.parse(text).body if isinstance(node, ast.Assign)]
    return next(ast.literal_eval(node.value) for node in assignments if node.targets[0].id == name)


def test_the_manual_shows_the_real_file(tmp_path):
    page = (ROOT / "docs" / "pytorch.md").read_text(encoding="utf-8")
    shown = re.search(r"<!-- generated: strokes.py -->\n```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[1]
    text = written(mxdc.load(SAMPLE).given(shapes={"data": (2, 1, 16, 16)}), tmp_path, "strokes.py")
    assert text.partition("\n\n# By these checksums")[0] == shown


def test_files_pass_ruff(tmp_path):
    for build in (residual, recurrent, with_control_flow, resnet):
        written(build(), tmp_path, f"{build.__name__}.py")
    settings = ["--isolated", "--no-cache", str(tmp_path)]
    ruff("check", "--select", "B,C4,E,F,I,PIE,RET,UP,W", "--ignore", "B905", *settings)
    ruff("format", "--diff", *settings)


@pytest.mark.parametrize("name", HOSTILE, ids=range(len(HOSTILE)))
def test_a_name_stays_text(name, tmp_path):
    def shape_of_code(name):
        net = Net()
        x = net.add("FullyConnected", net.input(name, 2, 3), net.weight(f"{name}_weight", 3, 3), name=name, **DENSE)
        x = net.add("SoftmaxOutput", x, net.input("label", 2), name=f"{name} loss")
        text = written(net.model(x), tmp_path)
        assert constant(text, "INPUTS") == [name]
        assert list(constant(text, "NAMES")) == [f"{name}_weight"]
        return Counter(type(node) for node in ast.walk(ast.parse(text)) if isinstance(node, ACTIONS))

    assert shape_of_code(name) == shape_of_code("plain")
    ruff("check", "--isolated", "--no-cache", "--select", "F", str(tmp_path / "model.py"))


DENSE = {"num_hidden": 3, "no_bias": True}


@pytest.mark.parametrize("text", [*HOSTILE, "\ud800", "'"], ids=range(len(HOSTILE) + 2))
def test_quoted_text_reads_back(text):
    assert ast.literal_eval(string_literal(text)) == text


@pytest.mark.parametrize("value", [0.0, -1.0, 1e-12, 1e20, -2.5, 0.1 + 0.2])
def test_numbers_read_back(value):
    assert ast.literal_eval(number(value)) == value


def test_all_refusals_come_at_once_and_nothing_is_written(tmp_path):
    net = Net()
    x = net.add("Pooling", net.input("data", 1, 2, 3, 3), name="pool", kernel=(2, 2), pool_type="lp", p_value=3)
    x = net.add("_linalg_syevd", net.add("_linalg_syevd", x, name="first"), name="second")
    with pytest.raises(mxdc.MxdcError) as caught:
        written(net.model(x), tmp_path)
    assert "3 nodes cannot be exported to PyTorch" in str(caught.value)
    assert dict(caught.value.diagnostic.labels) == {
        "Pooling": "has a `p_value` of 3 (`pool`)",
        "_linalg_syevd": "has no converter (`first` and `second`)",
    }
    assert list(tmp_path.iterdir()) == []


def test_numbered_arguments_are_in_order(tmp_path):
    net = Net()
    total = net.add("add_n", *(net.input(f"data{index}", 2) for index in (10, 0, 2)))
    assert constant(written(net.model(total), tmp_path), "INPUTS") == ["data0", "data2", "data10"]


def test_onnx_is_not_written_to_a_python_file(tmp_path):
    with pytest.raises(mxdc.MxdcError, match="export_torch"):
        mxdc.export(residual(), tmp_path / "model.py")


@pytest.mark.parametrize(
    ("init", "trainable"), [("Constant_net_anchor_0_1397", 0), ("Constant_1397", 0), ('["Constant", {"value": 1}]', 3)]
)
def test_a_gluon_constant_does_not_train(init, trainable, tmp_path):
    net = Net()
    x = net.add("elemwise_mul", net.input("data", 3), net.weight("anchor", 3, __init__=init))
    assert mxdc.export_torch(net.model(x), tmp_path / "model.py").trainable == trainable


def test_only_the_helpers_in_use_are_written(tmp_path):
    net = Net()
    text = written(net.model(net.add("max", net.input("data", 2, 3), axis=1)), tmp_path)
    functions = [node.name for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)]
    assert functions == ["max_with_ties", "load"]


def test_the_weights_are_the_checkpoints(tmp_path):
    text = written(mxdc.load(SAMPLE).given(shapes={"data": (None, 1, 16, 16)}), tmp_path)
    saved = load_file(tmp_path / "model.safetensors")
    weights = mxdc.load(SAMPLE).inner.bindings.weights
    names = constant(text, "NAMES")
    assert names.keys() == weights.keys()
    for name, key in names.items():
        np.testing.assert_array_equal(saved[key], weights[name].load())


def test_the_weights_that_were_read_are_not_overwritten(tmp_path):
    model = mxdc.load(SAMPLE).given(shapes={"data": (1, 1, 16, 16)})
    (tmp_path / "model.safetensors").write_bytes(b"weights")
    model.inner = model.inner.with_files(str(tmp_path / "model.safetensors"))
    with pytest.raises(mxdc.MxdcError, match="would be overwritten"):
        written(model, tmp_path)


def test_verifying_without_torch_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(api, "find_spec", lambda name: None)
    with pytest.raises(mxdc.MxdcError, match="needs the package `torch`"):
        mxdc.export_torch(residual(), tmp_path / "model.py", verify=True)


def command(*arguments):
    main = "from mxdc_cli.main import main; raise SystemExit(main())"
    return subprocess.run(
        [sys.executable, "-c", main, *map(str, arguments)], capture_output=True, text=True, check=False
    )


def test_the_command_says_what_differs(tmp_path):
    done = command("export", SAMPLE, "--shape", "data=?,1,16,16", "-o", tmp_path / "model.py", "--json")
    report = json.loads(done.stdout)
    assert report["verified"] is None
    assert report["trainable"] == 8 * 9 + 16 + 16 * 8 * 9 + 32 + 257 * 3
    assert list(report["remarks"].values()) == [["norm0_fwd", "norm1_fwd"]]
    assert "running variance" in done.stderr


def test_an_opset_is_not_ignored(tmp_path):
    done = command("export", SAMPLE, "--shape", "data=1,1,16,16", "-o", tmp_path / "model.py", "--opset", "18")
    assert done.returncode == 2
    assert "--opset is for ONNX" in done.stderr


def test_the_operator_list_has_the_support():
    support = {info.name: info.torch for info in mxdc.operators()}
    assert [support[name] for name in ("Convolution", "SoftmaxOutput", "_CachedOp", "_linalg_syevd")] == [1, 1, 1, 0]


def test_a_missing_node_becomes_a_function_that_raises_and_is_never_verified(tmp_path, monkeypatch):
    monkeypatch.setattr(api, "find_spec", lambda name: True)
    net = Net()
    x = net.add("_linalg_syevd", net.input("data", 2, 2), name='a"\nraise SystemExit("')
    result = mxdc.export_torch(net.model(net.add("relu", x)), tmp_path / "model.py", allow_missing=True, verify=True)
    assert (result.verified, list(result.missing.values())) == (False, ["_linalg_syevd has no converter"])
    text = (tmp_path / "model.py").read_text()
    (stub,) = (node for node in ast.parse(text).body if getattr(node, "name", "").startswith("missing_"))
    assert [type(statement) for statement in stub.body] == [ast.Raise]
    assert "INCOMPLETE" in text
    ruff("check", "--isolated", "--no-cache", str(tmp_path / "model.py"))
