"""Where a NaN comes from, what MXNet gives at singular points, and the gradients of inner values."""

import json
from pathlib import Path

import numpy as np
import pytest

import mxdc
from support.differential import run_in_release
from support.examples import Example
from support.graphs import Sketch


def planned(sketch, **values):
    return mxdc.plan(sketch.model().given({name: np.float32(value) for name, value in values.items()}))


def masked(s):
    return s.add("elemwise_add", s.var("x"), s.add("log", s.add("BlockGrad", s.var("keep")), name="mask"))


def test_a_mask_that_a_softmax_absorbs_is_not_blamed():
    s = Sketch()
    shares = s.add("softmax", masked(s), name="shares")
    assert mxdc.first_non_finite(planned(s, x=[[1, 2, 3]], keep=[[1, 1, 0]])) is None
    s.add("sqrt", shares, name="root")
    found = str(mxdc.first_non_finite(planned(s, x=[[1, 2, 3]], keep=[[1, 1, 0]])))
    assert "`root_backward` (_backward_sqrt) is the first" in found and "mask" not in found
    assert "0 at [0, 2]" in found and "`shares_backward`" in found and "the gradient of `x` gets NaN" in found


def test_a_mask_of_a_whole_row_is_blamed():
    s = Sketch()
    s.add("softmax", masked(s), name="shares")
    found = str(mxdc.first_non_finite(planned(s, x=[[1, 2]], keep=[[0, 0]])))
    assert "`mask` (log) is the first" in found and "`shares` (softmax) turns" in found


def test_an_overflow_beside_a_mask_is_told_from_it():
    s = Sketch()
    s.add("softmax", s.add("elemwise_add", masked(s), s.add("exp", s.var("y"), name="overflow")))
    found = mxdc.first_non_finite(planned(s, x=[[1, 2, 3]], keep=[[0, 1, 1]], y=[[0, 0, 99]]))
    assert "`overflow`" in found.message


def test_a_node_that_makes_its_own_nan_beside_a_harmless_infinity_is_blamed():
    s = Sketch()
    s.add("sqrt", s.add("_minus_scalar", s.add("reciprocal", s.var("x")), scalar=1), name="root")
    assert "`root`" in mxdc.first_non_finite(planned(s, x=[0, 2])).message


def test_a_nan_in_the_branch_of_a_where_that_is_not_taken_spoils_only_the_gradient():
    s = Sketch()
    x = s.var("x")
    s.add("where", s.add("_greater_scalar", x, scalar=0), s.add("sqrt", x, name="root"), x)
    plan = planned(s, x=[-1, 4])
    assert mxdc.first_non_finite(s.model().given({"x": np.float32([-1, 4])})) is None
    assert "`root` (sqrt)" in mxdc.first_non_finite(plan).message


NAN = np.nan
# The operator, its attributes and inputs, and where MXNet 1.9.1's gradient of the first is NaN.
SINGULAR = [
    ("norm", {"axis": 1}, [[[0, 0], [3, 4]]], [[1, 1], [0, 0]]),
    ("norm", {"ord": 1}, [[0, 0]], [0, 0]),
    ("_npi_norm", {"flag": -2}, [[0, 0]], [1, 1]),
    ("_npi_norm", {"ord": 2, "axis": (1,)}, [[[0, 0], [3, 4]]], [[1, 1], [0, 0]]),
    ("_npi_norm", {"ord": 3, "axis": (1,)}, [[[0, 0], [3, 0]]], [[1, 1], [0, 0]]),
    ("_npi_norm", {"ord": 1, "axis": (1,)}, [[[0, 0], [3, 0]]], [[0, 0], [0, 0]]),
    ("_npi_norm", {"flag": 1, "axis": (0, 1)}, [[[0, 0], [0, 0]]], [[1, 1], [1, 1]]),
    ("prod", {"axis": 1}, [[[0, 2], [3, 4]]], [[1, 0], [0, 0]]),
    ("nanprod", {}, [[0, 2]], [1, 0]),
    ("_np_prod", {}, [[0, 2]], [1, 0]),
    ("_power_scalar", {"scalar": 0}, [[0, 2]], [1, 0]),
    ("_power_scalar", {"scalar": 2}, [[0, 2]], [0, 0]),
    ("broadcast_power", {}, [[[0], [2]], [[0, 1]]], [[1], [0]]),
]


@pytest.mark.parametrize(("name", "attributes", "inputs", "is_nan"), SINGULAR)
def test_the_emulation_has_mxnets_nan_at_a_singular_point(name, attributes, inputs, is_nan):
    s = Sketch()
    values = {f"x{index}": value for index, value in enumerate(inputs)}
    s.add(name, *map(s.var, values), **attributes)
    plan = planned(s, **values)
    emulation = mxdc.emulate_mxnet(plan)
    np.testing.assert_array_equal(emulation.gradients["x0"], np.where(is_nan, NAN, mxdc.backward(plan)["x0"]))
    assert ("x0" in emulation.differing) == np.any(is_nan)


@pytest.mark.oracle
def test_the_singular_points_are_mxnets(tmp_path):
    examples = [Example(name, list(map(np.float32, inputs)), attributes) for name, attributes, inputs, _ in SINGULAR]
    trials = run_in_release(examples, tmp_path / "trials", "1.9.1")
    found = [np.isnan(trial.theirs["x0"]).tolist() if "x0" in trial.theirs else trial.failure for trial in trials]
    assert found == [is_nan for *_, is_nan in SINGULAR]


def test_the_emulation_does_not_claim_the_same_gradients_past_an_infinity(cli):
    s = Sketch()
    s.add("sqrt", s.add("relu", s.var("x")), name="root")
    s.save(Path("graph.json"))
    np.save("x.npy", np.float32([-1, 4]))
    out = " ".join(cli("backward", "--input", "x=x.npy", "--emulate", "mxnet").out.split())
    assert "same gradients" not in out and "`root_backward` gives a NaN or an infinity" in out


@pytest.fixture
def chain(cli):
    """With frozen = 2 x and inner = frozen + x, the output is 3 inner ** 2 + frozen."""
    s = Sketch()
    x = s.var("x")
    frozen = s.add("BlockGrad", s.add("_mul_scalar", x, scalar=2, name="twice"), name="frozen")
    square = s.add("square", s.add("elemwise_add", frozen, x, name="inner"))
    s.add("elemwise_add", s.add("_mul_scalar", square, scalar=3), frozen)
    s.save(Path("graph.json"))
    np.save("x.npy", np.float32([0, 1]))
    return "backward", "--input", "x=x.npy"


@pytest.mark.parametrize("options", [[], ["--grad-req", "x=null"], ["--static-alloc", "--recompute"]])
def test_the_gradient_of_an_inner_value_is_saved(cli, chain, options):
    done = cli(*chain, "--grad-of", "inner", "--grad-of", "fro*", "--grad-of", "twice_output", "-o", "g.npz", *options)
    saved = {name: value.tolist() for name, value in np.load("g.npz").items() if name != "x"}
    assert saved == {"twice_output": [0, 0], "frozen_output": [1, 19], "inner_output": [0, 18]}
    assert "no gradient reaches `twice_output`" in done.err and "inner_output" in done.out


def test_the_size_of_each_layers_gradient(cli, chain):
    layers = {each["name"]: each for each in json.loads(cli(*chain, "--layer-grads", "--json").out)["layers"]}
    assert [layers["inner_output"][key] for key in ("rms", "largest", "zeros")] == pytest.approx([18 / 2**0.5, 18, 0.5])
    assert layers["twice_output"]["rms"] is None
    assert "none arrives" in cli(*chain, "--layer-grads").out


def test_an_inner_gradient_has_the_dropout_mask_of_the_run():
    s = Sketch()
    s.add("Dropout", s.add("_mul_scalar", s.var("x", (64,)), scalar=1, name="inner"))
    report = mxdc.report_backward(mxdc.plan(s.model()), gradient_of=["inner"], seed=3)
    np.testing.assert_array_equal(report.inner_gradients["inner_output"], report.gradients["x"])


def test_a_state_whose_shape_only_inference_tells_is_traced_too():
    s = Sketch()
    s.add("log", s.add("elemwise_add", s.var("x"), s.add("_zeros", shape=(0, 2))), name="logarithm")
    assert "`logarithm`" in mxdc.first_non_finite(planned(s, x=[[1, -1]])).message
