"""Outputs that carry no information prove nothing."""

import json

import numpy as np
import onnx
import pytest

import mxdc
from mxdc.api.run import activations
from mxdc.compare import verification
from mxdc.exporters.onnx import registry
from mxdc.ops.base.registry import find
from mxdc.passes.backends.registered import BACKENDS, Backend
from mxdc.render.json_views import json_pieces
from support.graphs import Sketch

pytestmark = pytest.mark.filterwarnings("ignore::mxdc.diagnostics.MxdcWarning")


def detector(scales=(1, 1, 1, 1, 1), score=-20):
    """Rows of a score and four corners. With a `score` of -20, no box passes the threshold."""
    s = Sketch()
    rows = s.add("FullyConnected", s.var("data"), s.var("w"), s.var("b"), num_hidden=5, flatten=False, name="rows")
    s.add("_contrib_box_nms", rows, valid_thresh=0.5, score_index=0, coord_start=1, topk=1, name="kept")
    w = np.random.default_rng(0).normal(size=(5, 4)) * np.array(scales)[:, None]
    weights = {"w": np.float32(w), "b": np.float32([score, 0, 0, 9e4, 9e4])}
    return s.model(weights=weights).given(shapes={"data": (1, 6, 4)})


def exported(model, folder):
    mxdc.export(model, folder / "m.onnx")
    return folder / "m.onnx"


@pytest.mark.parametrize("scales", [(1, -5, -5, -5, -5), (3, 1, 1, 1, 1)], ids=["boxes", "small scores"])
def test_a_detector_that_finds_nothing_is_compared_before_suppression(scales, tmp_path):
    assert mxdc.diff(detector(), exported(detector(), tmp_path)).same
    result = mxdc.diff(detector(), exported(detector(scales), tmp_path))
    assert (result.first[:2], result.output_difference) == (("value", "rows"), None)


def test_without_those_values_it_is_not_called_equal(tmp_path):
    file = onnx.load(exported(detector(), tmp_path))
    for node in file.graph.node:
        node.name = ""
        for names in (node.input, node.output):
            names[:] = [name.replace("rows", "other") for name in names]
    onnx.save(file, tmp_path / "m.onnx")
    assert mxdc.diff(detector(), tmp_path / "m.onnx").first[:2] == ("uninformative", "kept")
    saved = activations(detector())
    assert mxdc.diff(detector(), saved).same
    assert mxdc.diff(detector(), {"kept": np.full((1, 6, 5), -1, "float32")}).first[:2] == ("uninformative", "kept")


@pytest.mark.parametrize("score", [-20, 20], ids=["none survives", "one survives"])
def test_verifying_sees_a_fault_in_a_suppressed_box(score, tmp_path, monkeypatch):
    model, converters = detector(score=score), registry.CONVERTERS.built_in
    assert mxdc.export(model, tmp_path / "m.onnx", verify=True).verified
    right = registry.CONVERTERS.find(find("FullyConnected"))
    factors = np.ones((6, 5))
    factors[activations(model)["rows_output"][0, :, 0].argmin(), 1:] = 2
    wrong = right._replace(function=lambda *arguments: right.function(*arguments) * factors)
    monkeypatch.setitem(converters, "FullyConnected", wrong)
    assert mxdc.export(model, tmp_path / "m.onnx", verify=True).trials[0].first.name == "rows"


def two_layers(first_bias):
    s = Sketch()
    hidden = s.add("relu", s.add("FullyConnected", s.var("data", (2, 3)), s.var("w0"), s.var("b0"), num_hidden=3))
    s.add("FullyConnected", hidden, s.var("w1"), s.var("b1"), num_hidden=2, name="out")
    weights = {"w0": np.eye(3), "b0": np.full(3, first_bias), "w1": np.ones((2, 3)), "b1": [1, 2]}
    return s.model(weights={name: np.float32(value) for name, value in weights.items()})


@pytest.mark.parametrize("first_bias", [np.nan, np.inf, -100], ids=["NaN", "infinite", "only the last bias"])
def test_weights_behind_a_blank_layer_are_not_verified(first_bias, tmp_path):
    result = mxdc.export(two_layers(first_bias), tmp_path / "m.onnx", verify=True)
    assert (result.verified, result.trials[0].first[:2]) == (False, ("uninformative", "out"))
    assert mxdc.diff(two_layers(first_bias), tmp_path / "m.onnx").first.kind == "uninformative"


def test_the_commands_say_not_proven_and_exit_with_1(cli, tmp_path):
    mxdc.save(two_layers(-100), tmp_path / "dead-symbol.json")
    for command in (["export", "-o", "m.onnx", "--verify"], ["diff", "dead", "m.onnx"]):
        done = cli(*command)
        assert done.status == 1
        assert "not proven" in done.out.lower()


def test_an_empty_output_is_not_verified(tmp_path):
    s = Sketch(np_shape=True)
    s.add("relu", s.var("x"))
    assert mxdc.export(s.model().given(shapes={"x": (0, 3)}), tmp_path / "m.onnx", verify=True).verified is False


def test_equal_checkpoints_stay_equal_but_claim_nothing_of_blank_outputs():
    result = mxdc.diff(detector(), detector())
    assert (result.same, result.output_difference) == (True, None)


def test_gradients_that_are_all_nan_are_not_verified():
    s = Sketch()
    s.add("sqrt", s.var("x"))
    result = mxdc.verify(mxdc.plan(s.model().given({"x": np.float32([-1, -2])})))
    assert not result.passed
    assert "differences" not in [name for name, _, _ in result.checks]


@pytest.fixture
def doubling(monkeypatch):
    """A backend that doubles the weight `w`."""
    mxdc.backends()

    def run(job):
        return job.changed(job.graph, {**job.weights, "w": job.weights["w"] * 2})

    monkeypatch.setitem(BACKENDS, "doubling", Backend("doubling", "", run, False, None))
    return "doubling"


def test_optimize_compares_a_detector_before_suppression(doubling):
    assert mxdc.optimize(detector(), [doubling]).culprit == doubling
    result = mxdc.optimize(detector(), ["inference"])
    assert (result.culprit, result.stages[1].difference) == (None, 0)


def test_optimize_reports_no_difference_where_agreement_proves_nothing():
    heard = []
    with mxdc.listening(heard.append):
        result = mxdc.optimize(two_layers(np.nan), ["inference"])
    assert result.stages[1].difference is None
    assert "not-proven" in [each.code for each in heard]


@pytest.mark.parametrize("as_indices", [True, False])
def test_a_cast_to_integers_hides_a_variable_only_if_its_gradient_runs(as_indices):
    s = Sketch()
    x = s.var("x", (3,))
    whole = s.add("Cast", s.add("abs", x), dtype="int32", name="whole")
    other = s.add("take", s.var("table", (4,)), whole) if as_indices else s.add("Cast", whole, dtype="float32")
    s.add("elemwise_mul", s.add("sin", x), other)
    result = mxdc.verify(mxdc.plan(s.model()))
    assert result.passed
    assert any("behind `whole`" in each for each in result.skipped) != as_indices


def normalised_convolutions():
    s = Sketch()
    x = s.var("data", (2, 3, 64, 64))
    for index in range(2):
        x = s.add("Convolution", x, s.var(f"w{index}"), s.var(f"b{index}"), kernel=(3, 3), pad=(1, 1), num_filter=16)
        statistics = [s.var(f"{name}{index}") for name in ("gamma", "beta", "mean", "var")]
        x = s.add("Activation", s.add("BatchNorm", x, *statistics, fix_gamma=False), act_type="tanh")
        x = s.add("Pooling", x, kernel=(2, 2), stride=(2, 2), pool_type="max")
    return s.model()


def test_rounding_in_float32_does_not_fail_a_right_plan():
    """The gradient of a bias before BatchNorm is pure rounding, which differs between kernels."""
    assert mxdc.verify(mxdc.plan(normalised_convolutions())).passed


def test_the_allocators_catch_a_bad_plan_that_the_checker_passed(monkeypatch):
    s = Sketch()
    s.add("elemwise_mul", s.add("sin", s.add("exp", s.var("x", (64,)))), s.add("cos", s.var("y", (64,))))
    plan = mxdc.plan(s.model(), static_alloc=True)
    for buffer in plan.inner.plan.buffers:
        buffer.offset = 0
    monkeypatch.setattr(verification, "check_plan", lambda _: [])
    assert ("allocators", False) in [(name, held) for name, held, _ in mxdc.verify(plan).checks]


def test_json_holds_no_nan_or_infinity():
    report = {"NaN": "Infinity", "numbers": [float("nan"), 1.5], "nodes": iter([{"norm": float("-inf")}])}
    found = json.loads("".join(json_pieces(report)), parse_constant=pytest.fail)
    assert found == {"schema": 1, "NaN": "Infinity", "numbers": [None, 1.5], "nodes": [{"norm": None}]}
