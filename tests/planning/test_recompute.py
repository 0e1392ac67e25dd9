import numpy as np
import pytest

from mxdc.planning.checker import check_plan
from mxdc.planning.recompute import with_recomputation
from mxdc.planning.repeats import trade
from mxdc.runtime.program import tuned
from support.graphs import Sketch
from support.tuning import assert_close, batch_norm, plan_for, random_values, residual_network, results


def network(**options):
    sketch = Sketch()
    graph = sketch.graph(residual_network(sketch, blocks=4))
    values = random_values(graph)
    return plan_for(graph, values, True, training=True, **options), values


@pytest.mark.parametrize("static_alloc", [True, False])
def test_it_saves_memory_and_changes_no_gradient_or_state(static_alloc):
    plan, values = network(static_alloc=static_alloc, update_states=True)
    smaller = with_recomputation(plan)
    assert check_plan(smaller) == []
    assert smaller.memory.planned < 0.8 * plan.memory.planned
    expected = results(plan, values)
    assert_close(results(smaller, values), expected)
    running = tuned(network(static_alloc=static_alloc, update_states=True, recompute=True)[0]).plan
    assert running.memory.planned < tuned(plan).plan.memory.planned
    assert_close(results(running, values), expected)


def test_it_reports_what_it_saves_and_repeats_no_product():
    plan, _ = network()
    smaller = with_recomputation(plan)
    repeated, found = smaller.repeated, trade(plan, smaller)
    assert {"BatchNorm", "Activation"} <= {node.op.name for node in repeated}
    assert not {"Convolution", "FullyConnected"} & {node.op.name for node in repeated}
    assert found.to_json()["saved_bytes"] == plan.memory.planned - smaller.memory.planned
    assert f"{len(repeated)} nodes twice" in found.sentence()


def test_a_repeated_dropout_draws_the_same_mask():
    sketch = Sketch()
    x = sketch.var("data", (64, 8))
    for layer in range(4):
        x = sketch.add("Dropout", batch_norm(sketch, x), p=0.5)
        x = sketch.add("FullyConnected", x, sketch.var(f"weight{layer}"), num_hidden=8, no_bias=True)
    graph = sketch.graph(x)
    values = random_values(graph)
    plan = plan_for(graph, values, True, training=True)
    smaller = with_recomputation(plan)
    assert "Dropout" in {node.op.name for node in smaller.repeated}
    assert_close(results(smaller, values), results(plan, values))


def test_a_long_chain_repeats_each_node_at_most_once():
    sketch = Sketch()
    x = sketch.var("data", (16,))
    for _ in range(3000):
        x = sketch.add("sin", x)
    graph = sketch.graph(x)
    values = {0: np.linspace(0, 1, 16)}
    plan = plan_for(graph, values, True, static_alloc=False)
    smaller = with_recomputation(plan)
    assert 0 < len(smaller.repeated) < 3000
    assert smaller.memory.planned < plan.memory.planned / 3
    assert_close(results(smaller, values), results(plan, values))


def test_a_plan_with_nothing_to_gain_is_returned_as_it_is():
    sketch = Sketch()
    graph = sketch.graph(
        sketch.add("FullyConnected", sketch.var("data", (2, 3)), sketch.var("w"), num_hidden=2, no_bias=True)
    )
    plan = plan_for(graph, random_values(graph), True)
    assert with_recomputation(plan) is plan
    assert "nothing is recomputed" in trade(plan, plan).sentence()
