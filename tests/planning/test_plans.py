import numpy as np
import pytest

import mxdc
from mxdc.planning.checker import check_plan
from support.graphs import Sketch
from support.networks import convnet, shared_gradient

X, B = np.float32([1, 2]), np.float32([3, -1])
DY = 2 * (np.sin(X) + B)


def by_name(planned):
    return {node["name"]: node for node in planned.to_json()["nodes"]}


@pytest.mark.parametrize("static_alloc", [True, False])
@pytest.mark.parametrize("req", ["null", "write", "add"])
def test_a_shared_entry_is_written_whatever_its_owner_asks(static_alloc, req):
    planned = mxdc.plan(
        shared_gradient().model().given({"x": X, "b": B}), static_alloc=static_alloc, grad_req={"b": req}
    )
    gradients = mxdc.backward(planned, initial_grads={"b": np.float32([100, 200])})
    np.testing.assert_allclose(gradients["x"], DY * np.cos(X), rtol=1e-6)
    assert ("b" in gradients) == (req != "null")
    if req != "null":
        np.testing.assert_allclose(gradients["b"], DY + (req == "add") * np.float32([100, 200]), rtol=1e-6)


def test_the_reason_for_a_req():
    planned = mxdc.plan(shared_gradient().model(), grad_req={"b": "null"})
    assert list(planned.explain("b").values()) == [
        "write: the gradient of `b` is null, but `sin0_backward` reads this entry"
    ]


def test_the_head_gradient_can_be_two_variables_gradient():
    s = Sketch()
    s.add("elemwise_add", s.var("a", (2,)), s.var("b"))
    head = np.float32([5, 7])
    gradients = mxdc.backward(
        mxdc.plan(s.model(), static_alloc=True, grad_req={"a": "add"}), head_grads=[head], initial_grads={"a": X}
    )
    assert (gradients["a"].tolist(), gradients["b"].tolist(), head.tolist()) == ([6, 9], [5, 7], [5, 7])


def test_null_travels_up_a_chain_and_frees_what_only_the_chain_kept():
    s = Sketch()
    x = s.var("x", (1000,))
    for name in "abc":
        x = s.add("sin", x, name=name)
    s.add("elemwise_mul", x, s.var("w"), name="y")
    everything, frozen = (mxdc.plan(s.model(), static_alloc=True, grad_req={"x": req}) for req in ("write", "null"))
    for name in "abc":
        node = by_name(frozen)[f"{name}_backward"]
        assert (node["runs"], node["outputs"][0]["req"], node["outputs"][0]["buffer"]) == (False, "null", None)
    assert frozen.planned_bytes == 2 * 4000 < everything.planned_bytes  # c, which w's gradient needs, and y


def test_a_frozen_weight_does_not_keep_its_layers_input():
    s = Sketch()
    s.add("FullyConnected", s.add("negative", s.var("x", (4, 4)), name="h"), s.var("w"), num_hidden=4, no_bias=True)
    plan = mxdc.plan(s.model(), grad_req={"w": "null"}).inner.plan
    assert plan.last_use[plan.graph.nodes[1].entry] < plan.forward_nodes


def test_a_later_option_wins_and_an_exact_name_beats_its_reading_as_a_glob():
    s = Sketch()
    s.add("add_n", s.var("a[0]", (1,)), s.var("a0"), s.var("b"), num_args=3)
    planned = mxdc.plan(s.model(), grad_req=[("b", "add"), ("*", "null"), ("a[0]", "add")])
    assert [each["req"] for each in planned.to_json()["gradients"]] == ["add", "null", "null"]


def test_a_static_runner_reuses_its_buffers_and_plans_again_for_other_shapes():
    model = shared_gradient().model().given({"x": X, "b": B})
    runner = mxdc.Runner(mxdc.plan(model, static_alloc=True))
    first = runner.backward()["x"]
    assert runner.backward({"b": -B})["x"] is first
    np.testing.assert_allclose(first, 2 * (np.sin(X) - B) * np.cos(X), rtol=1e-6)
    longer = {"x": np.ones(3, "float32"), "b": np.ones(3, "float32")}
    assert runner.backward(longer)["x"].shape == (3,)
    fixed = mxdc.Runner(mxdc.plan(model, static_alloc=True, static_shape=True))
    with pytest.raises(mxdc.MxdcError, match="the plan was fixed for"):
        fixed.backward(longer)


def test_static_shape_needs_static_alloc():
    with pytest.raises(mxdc.MxdcError, match="static_alloc must be True when static_shape is True"):
        mxdc.plan(shared_gradient().model(), static_shape=True)


@pytest.fixture
def plan():
    return mxdc.plan(convnet().model().given(shapes={"data": (2, 3, 8, 8)}), static_alloc=True).inner.plan


def entry_of(plan, name):
    return next(node.entry for node in plan.graph.nodes if node.name == name)


def test_the_checker_accepts_a_good_plan(plan):
    assert check_plan(plan) == []


def test_the_checker_finds_an_overwritten_value(plan):
    plan.buffer_of[entry_of(plan, "fc0")].offset = plan.buffer_of[entry_of(plan, "conv0")].offset
    assert "`bn0_backward` reads `conv0_output` after it was overwritten" in check_plan(plan)


def test_the_checker_finds_an_unwritten_and_a_freed_value(plan):
    plan.reqs[entry_of(plan, "fc0_backward")] = "null"
    plan.last_use[entry_of(plan, "conv0")] = 0
    problems = "\n".join(check_plan(plan))
    assert "`fc0_backward_data_grad`, which is never written" in problems
    assert "`conv0_output` after it was freed" in problems


def test_the_checker_finds_an_in_place_write_that_is_not_offered(plan):
    plan.reqs[entry_of(plan, "pool0")] = "inplace"
    assert "not over an input that `pool0` offers" in "\n".join(check_plan(plan))


def test_verify_passes_and_says_what_it_skips():
    result = mxdc.verify(mxdc.plan(convnet().model().given(shapes={"data": (2, 3, 8, 8)})))
    assert result.passed
    assert {"plan", "allocators", "differences"} <= {name for name, *_ in result.checks}
    assert "the loss head `softmax`" in result.skipped[0]


def test_verify_fails_on_a_gradient_that_is_one_percent_off(cli, tmp_path):
    (tmp_path / "wrong.py").write_text("""
import mxdc

class Cube(mxdc.Op, name="_test_wrong_cube", internal=True):
    keeps = ["data"]
    def output_shape(self, data): return data
    def compute(self, data): return data ** 3
    def gradient(self, g): return 3.03 * g.x ** 2 * g.dy
""")
    s = Sketch()
    s.add("_test_wrong_cube", s.var("x", (4,)))
    status, out, _ = cli("backward", s.save(tmp_path / "graph.json"), "--load", "wrong.py", "--verify")
    assert (status, "differences  FAILED" in out) == (1, True)
