"""Loops that are written out, or whose body stays bound, against the loop as it was planned."""

from unittest.mock import patch

import numpy as np
import pytest

from mxdc.passes.tuning import unroll
from mxdc.runtime import executor
from mxdc.runtime.context import RunContext
from support.graphs import Sketch, output
from support.tuning import assert_close, check_tuned, plan_for, random_values, results


def recurrent(steps=5, dropout=0.0, stacks=True):
    """h = tanh(dense(row) + dense(h) * gate), where the gate is the same in each step."""
    body = Sketch()
    row, input_weight, state, weight, scale = map(body.var, ("row", "w_in", "state", "w", "scale"))
    seen = body.add("FullyConnected", row, input_weight, num_hidden=4, no_bias=True)
    carried = body.add("FullyConnected", state, weight, num_hidden=4, no_bias=True)
    gated = body.add("broadcast_mul", carried, body.add("sigmoid", scale))
    new = body.add("Dropout", body.add("tanh", body.add("elemwise_add", seen, gated)), p=dropout)
    heads = [body.add("square", new), new] if stacks else [new]

    sketch = Sketch()
    shapes = {"data": (steps, 2, 3), "first": (2, 4), "w_in": (4, 3), "w": (4, 4), "scale": (1, 4)}
    loop = sketch.add(
        "_foreach",
        *(sketch.var(name, shape) for name, shape in shapes.items()),
        subgraphs=[body.document(*heads)],
        num_args=6,
        num_outputs=len(heads),
        num_out_data=len(heads) - 1,
        in_data_locs=[0],
        in_state_locs=[2],
        remain_locs=[1, 3, 4],
    )
    return sketch.graph(*(output(loop, index) for index in range(len(heads))))


@pytest.mark.parametrize("wanted", [None, True, {"w"}, {"data"}], ids=str)
@pytest.mark.parametrize("stacks", [True, False])
@pytest.mark.parametrize("steps", [1, 5])
def test_a_loop_is_written_out_and_what_needs_no_state_is_lifted(steps, stacks, wanted):
    ran = check_tuned(recurrent(steps, stacks=stacks), wanted=wanted, training=True)
    assert "_foreach" not in ran
    assert (ran.count("FullyConnected"), ran.count("sigmoid")) == (steps + 1, 1)


def test_a_loop_that_draws_random_numbers_or_is_long_stays_one():
    assert "_foreach" in check_tuned(recurrent(dropout=0.5), wanted=True, training=True)
    with patch.object(unroll, "MOST_NODES", 20):
        assert "_foreach" in check_tuned(recurrent(), wanted=True)


def test_a_body_is_bound_once_however_many_steps_there_are():
    def run(steps):
        graph = recurrent(steps, dropout=0.5)
        values = random_values(graph)
        plan = plan_for(graph, values, True, training=True)
        with patch.object(executor, "bind", wraps=executor.bind) as counted:
            found = results(plan, values)
        with patch.object(RunContext, "looping", RunContext.child):
            assert_close(found, results(plan, values))
        assert np.count_nonzero(found["output 0"]) < found["output 0"].size
        return counted.call_count

    assert run(30) == run(5)
