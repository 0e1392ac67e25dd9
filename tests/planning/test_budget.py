"""`--memory-budget`: the same results from a plan that keeps to the budget, or the least that would do."""

import json
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mxdc
from mxdc.ir.builder import extract
from mxdc.planning import eviction
from mxdc.planning.budget import Search
from mxdc.planning.checker import check_plan
from mxdc.planning.checkpoints import Checkpoints
from mxdc.planning.repeats import with_repeats
from mxdc.runtime import refusals
from mxdc.runtime.program import tuned
from support.graphs import Sketch, output
from support.random_graphs import random_case
from support.tuning import assert_close, batch_norm, convolution, plan_for, random_values, residual_network, results


def random_network(seed):
    """Layers with skips, shared values, views, several outputs, random numbers and moving statistics."""
    choose, sketch = random.Random(seed), Sketch()
    made = [sketch.var("data", (2, 4, 6, 6))]
    layers = [
        lambda x: convolution(sketch, x, 4, pad=(1, 1)),
        lambda x: batch_norm(sketch, x),
        lambda x: sketch.add("Dropout", x, p=0.3),
        lambda x: sketch.add(choose.choice(["relu", "tanh", "sin", "_copy"]), x),
        lambda x: sketch.add("Pooling", x, kernel=(3, 3), pad=(1, 1)),
        lambda x: sketch.add("elemwise_add", x, choose.choice(made)),
        lambda x: sketch.add("elemwise_mul", sketch.add("tanh", x), choose.choice(made[-3:])),
        lambda x: sketch.add("Concat", output(s := sketch.add("split", x, num_outputs=2), 1), s, num_args=2),
    ]
    for _ in range(choose.randint(4, 30)):
        made.append(choose.choice(layers)(made[-1]))
    return extract(sketch.graph(made[-1]))


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.floats(0, 1), st.booleans())
def test_any_budget_from_the_least_up_is_kept_with_the_same_results(seed, share, static_alloc):
    graph = random_network(seed)
    values = random_values(graph)
    values[0][..., 3:] = 0
    options = {"training": True, "update_states": True, "static_alloc": static_alloc}
    whole = plan_for(graph, values, True, **options)
    least = Search(whole).least().memory.planned
    budget = least + int(share * (whole.memory.planned - least))
    lean = plan_for(graph, values, True, memory_budget=budget, **options)
    # Both sides run the same kernels: a BatchNorm of a flat image magnifies any other rounding many times over.
    for plan, reference in ((lean, whole), (tuned(lean).plan, tuned(whole).plan)):
        assert check_plan(plan) == []
        assert plan.memory.planned <= budget
        assert_close(results(plan, values), results(reference, values))


@settings(max_examples=100)
@given(st.integers(0, 2**32))
def test_the_least_plan_matches_an_independent_reference_under_any_reqs(seed):
    case = random_case(seed, "float64")
    least = Search(mxdc.plan(case.model(), grad_req=case.reqs).inner.plan).least().memory.planned
    plan = mxdc.plan(case.model(), grad_req=case.reqs, memory_budget=least)
    assert plan.planned_bytes <= least
    found = mxdc.backward(plan, head_grads=case.head_grads, initial_grads=case.initial_grads)
    assert_close(found, case.reference()[1])


def test_the_search_for_room_is_bounded_on_a_large_graph(monkeypatch):
    """Each search visits all nodes, so a tight limit would take quadratic time."""
    monkeypatch.setattr(eviction, "_MOST_VISITS", 0)
    sketch = Sketch()
    last = sketch.var("data", (256,))
    for _ in range(300):
        last = sketch.add("sin", last)
    graph = extract(sketch.graph(last))
    simulation = eviction.Simulation(eviction.Costs(plan_for(graph, random_values(graph), True)), 8 * 1024)
    with pytest.raises(eviction.OverLimit):
        simulation.run()
    assert simulation.searches_left < 0 < simulation.runs_left


def test_a_long_chain_needs_about_the_root_of_its_length():
    sketch = Sketch()
    x = sketch.var("data", (1024,))
    for _ in range(400):
        x = sketch.add("sin", x)
    plan = mxdc.plan(sketch.model(x), memory_budget=50 * 4096).inner.plan
    assert len(plan.repeated) < 1.2 * 400  # 20 segments of 20 would repeat each node once


def test_a_chain_too_long_to_simulate_is_checkpointed():
    sketch = Sketch()
    x = sketch.var("data", (1024,))
    for _ in range(2000):
        x = sketch.add("sin", x)
    search = Search(mxdc.plan(sketch.model(x)).inner.plan)
    least = search.least()
    assert least.memory.planned < 70 * 4096  # segments of 63, 62, 61... values cover it, as 63 * 64 / 2 > 2000
    assert len(least.repeated) < 2000
    assert len(search.within(1500 * 4096).repeated) < 550  # a quarter has to go


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.floats(1, 3))
def test_checkpointing_changes_no_result(seed, slack):
    graph = random_network(seed)
    values = random_values(graph)
    whole = plan_for(graph, values, True, training=True, update_states=True)
    checkpoints = Checkpoints(eviction.Costs(whole))
    repeats = checkpoints.repeats(checkpoints.least_limit() * slack) or checkpoints.repeats(checkpoints.least_limit())
    lean = with_repeats(whole, repeats)
    assert check_plan(lean) == []
    assert_close(results(lean, values), results(whole, values))


@pytest.fixture
def network(tmp_path):
    sketch = Sketch()
    return sketch.save(tmp_path / "net.json", residual_network(sketch, (4, 8, 16, 16), blocks=5))


def test_the_command_refuses_with_the_least_and_then_keeps_to_that(cli, network):
    refused = cli("backward", network, "--memory-budget", "1KiB")
    assert refused.status == 2
    (least,) = re.findall(r"--memory-budget (\d+)", refused.err)
    report = json.loads(cli("backward", network, "--memory-budget", least, "--verify", "--json").out)
    assert report["memory"]["planned_bytes"] <= int(least)
    assert report["verify"]["passed"] and report["recompute"]["multiply_adds"]
    assert any(name.startswith("conv") for name in report["recompute"]["names"])


@pytest.mark.parametrize(("text", "size"), [("2048", 2048), ("2KiB", 2048), ("2 kb", 2000), ("0.5k", 512)])
def test_sizes_are_read_in_either_kind_of_unit(cli, network, text, size):
    message = cli("backward", network, "--memory-budget", text).err
    assert message == cli("backward", network, "--memory-budget", size).err
    assert mxdc.diagnostics.byte_size(size) in message


def test_a_run_that_does_not_fit_suggests_a_budget_that_does(cli, network, monkeypatch):
    usual = mxdc.plan(mxdc.load(network)).planned_bytes
    monkeypatch.setattr(refusals, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(refusals, "available_memory", lambda: int(0.9 * usual))
    refused = cli("backward", network)
    assert refused.status == 2
    (budget,) = re.findall(r"--memory-budget (\d+)", refused.err)
    assert cli("backward", network, "--memory-budget", budget).status == 0
    assert int(budget) < usual


@pytest.mark.parametrize("dropped", [1, 5, 9])
def test_the_cheapest_plan_that_fits_is_chosen(dropped):
    """Each activation that is dropped costs one product and one tanh, and no more need be dropped than is saved."""
    s = Sketch()
    x = s.var("x", (64, 64))
    for index in range(16):
        x = s.add("tanh", s.add("FullyConnected", x, s.var(f"w{index}"), num_hidden=64, no_bias=True))
    whole = mxdc.plan(s.model(), static_alloc=True).planned_bytes
    lean = mxdc.plan(s.model(), static_alloc=True, memory_budget=whole - dropped * 64 * 64 * 4)
    assert len(lean.inner.plan.repeated) == 2 * dropped
