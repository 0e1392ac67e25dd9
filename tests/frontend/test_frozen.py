"""What a trace froze is on the graph, and is admitted wherever the graph is used in another way."""

import runpy
from pathlib import Path
from textwrap import dedent, indent

import numpy as np
import pytest

import mxdc
from mxdc.runs.frozen import frozen_in

HEADER = "import mxnet as mx\nfrom mxnet import autograd, gluon, nd\nfrom mxnet.gluon import nn\n"


def traced(line, method="forward(self, tokens)", setup="", call="net(nd.ones((2, 5, 4)))"):
    """The line of the block is line 9 of the script."""
    base = "HybridBlock" if "hybrid" in method else "Block"
    Path("script.py").write_text(
        f"{HEADER}class Net(gluon.{base}):\n    def __init__(self):\n        super().__init__()\n"
        f"        self.head = nn.Dense(2)\n    def {method}:\n{indent(dedent(line), ' ' * 8)}\n"
        f"net = Net()\nnet.initialize()\n{setup}\n{call}\n"
    )
    return mxdc.trace("script.py")


@pytest.mark.parametrize(
    "line, kind",
    [
        ("return self.head(tokens.sum(axis=1) / tokens.shape[1])", "size"),
        ("return self.head(tokens.sum(axis=1) / tokens.size)", "size"),
        ("return self.head(tokens / len(tokens))", "size"),
        ("return self.head(sum(row for row in tokens))", "size"),
        ("return self.head(tokens / tokens.max().asscalar())", "value"),
        ("return self.head(tokens * 2 if autograd.is_training() else tokens)", "predict"),
        ("return self.head(tokens * 2 if autograd.is_recording() else tokens)", "predict"),
        ("return self.head(tokens.sum(axis=tokens.ndim - 2)) / self.head.weight.data().shape[0]", None),
    ],
)
def test_each_read_is_recorded_with_its_line(line, kind):
    assert frozen_in(traced(line).graph).reads == ([(kind, "script.py:9")] if kind else [])


def test_a_hybridized_block_keeps_the_mode_of_its_first_call():
    line = "return self.head(F.relu(x) if autograd.is_training() else x)"
    setup = "net.hybridize()\nwith autograd.record():\n    net(nd.ones((2, 5, 4)))"
    assert frozen_in(traced(line, "hybrid_forward(self, F, x)", setup).graph).reads == [("train", "script.py:9")]


def test_a_frozen_size_is_not_proven_at_another(said):
    model = traced("return self.head(tokens.sum(axis=1) / tokens.shape[1])")
    assert mxdc.export(model, "same.onnx", verify=True).verified
    assert "frozen-size" not in [each.code for each in said]
    result = mxdc.export(model.given(shapes={"data": (2, None, 4)}), "any.onnx", verify=True)
    assert {trial.verdict for trial in result.trials} == {"not proven"}
    assert "script.py:9" in result.trials[0].first.detail
    said.clear()
    mxdc.run(model.given({"data": np.ones((2, 10, 4), "float32")}))
    assert [each.code for each in said] == ["frozen-size"]


def test_a_frozen_mode_is_not_proven_in_the_other(said):
    pytest.importorskip("torch")
    line = "return self.head(self.norm(tokens * 2 if autograd.is_training() else tokens))"
    model = traced(line, setup="net.norm = nn.BatchNorm()\nnet.norm.initialize()")
    result = mxdc.export_torch(model, "port.py", verify=True)
    assert [trial.first and trial.first.kind for trial in result.gradients] == [None, "uninformative"]
    assert "autograd.record()" in next(each.help for each in said if each.code == "frozen-mode")
    assert "script.py:9" in Path("port.py").read_text()


def test_the_source_has_the_scripts_names():
    pytest.importorskip("torch")
    setup = """
        class Mixer(gluon.Block):
            def __init__(self):
                super().__init__()
                self.widen, self.narrow, self.scale = nn.Dense(8), nn.Dense(20), nn.LayerNorm()
            def forward(self, x):
                return self.scale(x + self.narrow(nd.relu(self.widen(x))))
        net.encoder = nn.Sequential()
        net.encoder.add(*[Mixer() for _ in range(6)])
        net.encoder.initialize()
    """
    mxdc.export_torch(traced("return self.head(self.encoder(tokens.flatten()))", setup=dedent(setup)), "port.py")
    file = runpy.run_path("port.py")
    module = file["load"]()
    assert [name for name, _ in module.named_children()] == ["encoder", "head"]
    assert (type(module.encoder[5]).__name__, module.encoder[5].widen.out_features) == ("Mixer", 8)
    assert (module.forward.__code__.co_varnames[1], file["INPUTS"]) == ("tokens", ["data"])
