"""The gradient faults that depend on the release, the build or the script, and `--mxnet`, which asks a real one."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import mxdc
from mxdc.hazards.mxnet.build import Build
from mxdc.hazards.observe import runs
from support.graphs import Sketch
from support.networks import convnet, convnet_weights, shared_gradient
from support.oracle import SETUPS, oracle_python

pytestmark = pytest.mark.filterwarnings("ignore::mxdc.MxdcWarning")
SAMPLES = Path(__file__).parents[2] / "samples"
SALIENCY = """
import mxnet as mx
net = mx.gluon.nn.HybridSequential()
net.add(mx.gluon.nn.Dense(3), mx.gluon.nn.BatchNorm(), mx.gluon.nn.Activation("tanh"))
net.initialize(mx.init.Normal(1))
net.hybridize()
x = mx.nd.ones((5, 2))
x.attach_grad()
with mx.autograd.record(train_mode={}):
    y = net(x)
y.backward(train_mode={})
"""


def serious(model, mxnet=None, **options):
    return {each.rule for each in mxdc.check(model, mxdc.RunOptions(**options), mxnet=mxnet) if each.severity != "note"}


def reused_weight(count):
    s = Sketch(20000)
    x = s.var("x", (2, 3))
    weight = s.var("w")
    for _ in range(count):
        x = s.add("tanh", s.add("FullyConnected", x, weight, num_hidden=3, no_bias=True))
    return s.model()


def joined(*widths):
    s = Sketch()

    def convolution(x, width):
        return s.add("Convolution", x, s.var(f"w{len(s.nodes)}"), kernel=(1, 1), num_filter=width, no_bias=True)

    x = s.var("x", (2, 3, 4, 4))
    both = s.add("Concat", *(convolution(x, width) for width in widths), num_args=len(widths))
    convolution(s.add("Activation", both, act_type="tanh"), 32)
    return s.model()


def where_of_a_number(shape):
    s = Sketch(10901, True)
    s.add("sin", s.add("_npi_where_rscalar", s.var("keep", shape), s.add("cos", s.var("x", (3,))), scalar=-1))
    return s.model().given({"keep": np.resize(np.float32([1, 0, 1, 0]), shape)})


def frozen_gru():
    s = Sketch()
    s.add("RNN", s.var("x", (6, 2, 3)), s.var("w"), s.var("h"), mode="gru", state_size=3, num_layers=1)
    return s.model()


def frozen_term():
    return shared_gradient().model(weights={"b": np.ones(2, "float32")})


FROZEN = {"static_alloc": True, "grad_req": {"b": "null"}}
# The model, the release, the options, and the rule that flags it if MXNet is wrong.
CASES = {
    "eight uses": (reused_weight(9), "2.0.0b1", {"static_alloc": True}, "long-sum"),
    "seven uses": (reused_weight(7), "2.0.0b1", {"static_alloc": True}, None),
    "eight uses, dynamic": (reused_weight(9), "2.0.0b1", {}, None),
    "null in 2.0": (frozen_term(), "2.0.0b1", FROZEN, None),
    "null with static shapes": (frozen_term(), "2.0.0b1", FROZEN | {"static_shape": True}, "null-shared"),
    "join in a block": (joined(20, 12), "1.9.1", {}, "backward-raises"),
    "join between blocks": (joined(16, 16), "1.9.1", {}, None),
    "join without oneDNN": (joined(20, 12), "1.6.0", {}, None),
    "where": (where_of_a_number((3,)), "1.9.1", {"grad_req": {"keep": "null"}}, "wrong-gradient"),
    "broadcast where": (where_of_a_number((2, 3)), "1.9.1", {"grad_req": {"keep": "null"}}, None),
    "frozen RNN without oneDNN": (frozen_gru(), "1.6.0", {"grad_req": {"w": "null"}}, "wrong-gradient"),
    "frozen RNN with oneDNN": (frozen_gru(), "1.9.1", {"grad_req": {"w": "null"}}, None),
}


@pytest.mark.parametrize("name", CASES)
def test_a_fault_follows_the_release_and_the_build(name):
    model, release, options, rule = CASES[name]
    assert serious(model, release=release, **options) == {rule} - {None}
    assert mxdc.repair(model, mxdc.RunOptions(release=release, **options)).remaining == []


@pytest.mark.oracle
@pytest.mark.parametrize("name", CASES)
def test_that_release_has_the_fault_and_not_after_the_repair(name):
    model, release, options, rule = CASES[name]
    python = oracle_python(release)
    found = serious(model, python, **options)
    assert {each for each in found if not each.startswith("observed")} == {rule} - {None}
    assert len(found) == (2 if rule else 0)
    if rule:
        assert mxdc.repair(model, mxdc.RunOptions(**options), mxnet=python).remaining == []


@pytest.mark.parametrize("forward", [False, True])
@pytest.mark.parametrize("backward", [False, True])
def test_a_backward_in_another_mode_is_flagged(cli, forward, backward):
    Path("saliency.py").write_text(SALIENCY.format(forward, backward))
    assert ("`backward-mode`" in cli("trace", "saliency.py").err) == (forward != backward)
    assert cli("check").status == (forward != backward)


@pytest.mark.oracle
@pytest.mark.parametrize("forward", [False, True])
def test_mxnet_gets_a_backward_in_another_mode_wrong(tmp_path, forward):
    (tmp_path / "saliency.py").write_text(SALIENCY.format(forward, not forward))
    assert serious(mxdc.trace(tmp_path / "saliency.py"), oracle_python()) == {"backward-mode", "observed-gradient"}


def test_a_module_asks_for_no_gradient_of_its_data(cli):
    Path("fit.py").write_text("""
import mxnet as mx
module = mx.mod.Module(mx.sym.SoftmaxOutput(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2), name="softmax"))
module.fit(mx.io.NDArrayIter(mx.nd.ones((4, 3)), mx.nd.zeros(4), batch_size=2), num_epoch=1)
""")
    holds_for = json.loads(cli("check", "fit.py", "--json").out)["holds_for"]
    assert (holds_for["executor"], holds_for["reqs"]["null"]) == ("module", ["data", "softmax_label"])


@pytest.mark.parametrize(
    ("maker", "attributes", "rules"), [("Custom", {"op_type": "sampler"}, set()), ("abs", {}, {"unwritten-gradient"})]
)
def test_labels_from_an_unknown_operator_are_not_taken_to_train(maker, attributes, rules):
    s = Sketch()
    scores = s.add("FullyConnected", s.var("x", (2, 3)), s.var("w"), num_hidden=3, no_bias=True)
    s.add("LinearRegressionOutput", scores, s.add(maker, scores, **attributes))
    assert serious(s.model()) - {"unknown-operator"} == rules


def test_routine_notes_need_all(cli):
    mxdc.save(convnet().model(weights=convnet_weights()), "net.json")
    assert "zero-gradient" not in cli("check", "net.json").out
    assert "zero-gradient" in cli("check", "net.json", "--all").out


# ---- Asking MXNet


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (("--mxnet", sys.executable), "cannot import MXNet"),
        (("--mxnet", "no/such/python"), "cannot start"),
        (("--mxnet", sys.executable, "--context", "tpu"), "cpu or gpu(N)"),
        (("--mxnet", sys.executable, "--release", "1.8"), "leave out --release"),
        (("--context", "gpu(0)"), "go with --mxnet"),
        (("--release", "nightly"), "is not a release"),
    ],
)
def test_a_bad_description_of_mxnet_is_an_error(cli, args, words):
    status, _, err = cli("check", shared_gradient().save(Path("graph.json")), *args)
    assert (status, words in err) == (2, True)


@pytest.mark.parametrize(
    ("body", "words"),
    [("import time; time.sleep(60)", "did not finish in 0.5 s"), ("import os; os._exit(7)", "ended with status 7")],
)
def test_an_mxnet_that_hangs_or_dies_is_reported(cli, monkeypatch, body, words):
    Path("mxnet.py").write_text(body)
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    limit = "0.5" if "sleep" in body else "60"
    status, _, err = cli(
        "check", shared_gradient().save(Path("graph.json")), "--mxnet", sys.executable, "--time-limit", limit
    )
    assert (status, words in err) == (2, True)


def test_a_prediction_that_is_not_borne_out_becomes_a_note(monkeypatch):
    def observed(training):
        monkeypatch.setattr(runs, "observe", lambda *_: runs.Observation(runs.Step("agrees"), training))
        return {each.rule: each.severity for each in mxdc.check(frozen_term(), **FROZEN, mxnet="python")}

    monkeypatch.setattr("mxdc.hazards.observe.interpreter.describe", lambda _: ("1.9.1", True))
    layer = mxdc.Difference("gradient", "sin0", "")
    assert observed(runs.Step("agrees")) == {"null-shared": "note"}
    assert observed(runs.Step("not proven")) == {"null-shared": "error"}
    assert observed(runs.Step("failed", "crashed")) == {"null-shared": "error", "observed-failure": "error"}
    assert observed(runs.Step("differs", "", {"x": 1}, layer)) == {"null-shared": "error", "observed-gradient": "error"}
    assert observed(runs.Step("differs", "", {"z": 1}, layer)) == {"null-shared": "note", "observed-gradient": "error"}


@pytest.mark.oracle
@pytest.mark.parametrize("release", SETUPS)
def test_each_release_is_asked(release):
    python = oracle_python(release)
    fuses = release in ("1.8.0.post0", "1.9.1")
    residual = mxdc.trace(SAMPLES / "residual.py").given({"data": np.float32([[[[-1, 1]]]])})
    report = mxdc.report_check(residual, mxnet=python)
    assert report.coverage.release[:3] == release[:3]
    assert {each.rule for each in report.serious} == ({"wrong-output", "observed-output"} if fuses else set())
    assert mxdc.repair(residual, inference=True, mxnet=python).remaining == []
    is_live = release[0] == "1"
    assert serious(frozen_term(), python, **FROZEN) == ({"null-shared", "observed-gradient"} if is_live else set())


@pytest.mark.oracle
def test_a_run_with_fusion_off_does_not_bear_the_prediction_out(monkeypatch):
    monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", "NONE")
    (finding,) = mxdc.check(mxdc.trace(SAMPLES / "residual.py"), mxnet=oracle_python())
    assert (finding.rule, finding.severity) == ("wrong-output", "note")


def test_a_result_that_rounding_moves_is_no_finding(monkeypatch):
    """A stand-in for MXNet answers with our own gradients, taken at an input that is one rounding away, or scaled."""
    s = Sketch()
    s.add("sin", s.add("_mul_scalar", s.var("x"), scalar=1e6))
    x = np.linspace(0.1, 0.9, 50, dtype="float32")

    def training_verdict(scale, value):
        model = s.model().given({"x": value})

        def ask(mxnet, job, graph, arrays):
            gradient = mxdc.backward(mxdc.plan(model), head_grads=[arrays["head0"]])["x"] * scale
            return {}, {"first0": gradient, "second0": gradient}

        monkeypatch.setattr(runs, "ask", ask)
        planned = mxdc.plan(s.model().given({"x": x})).inner
        return runs._observe_training(None, planned, Build("1.9.1"), 0, None, None).verdict

    assert training_verdict(1, x) == "agrees"
    assert training_verdict(1, np.nextafter(x, 1)) == "not proven"
    assert training_verdict(20, x) == "differs"
