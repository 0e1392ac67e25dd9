"""Runner and CachedOp over tuned programs: changing weights, memory, threads and the profile."""

import gc
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import mxdc
from mxdc.api.run import profile
from mxdc.arrays import Spec
from mxdc.planning.plan import PlanOptions
from mxdc.render.profile import profile_lines
from mxdc.render.table import Screen
from mxdc.runtime import executor, threads
from mxdc.runtime.cached_op import CachedOp
from mxdc.runtime.compile import KEPT, compiled
from mxdc.runtime.context import make_executor
from mxdc.runtime.program import tuned
from support.graphs import Sketch
from support.tuning import assert_close, convolution, plan_for, random_values, residual_network, results

SHAPE = (4, 8, 32, 32)


@pytest.fixture
def graph():
    sketch = Sketch()
    return sketch.graph(residual_network(sketch, SHAPE, width=32))


@pytest.fixture
def values(graph):
    return random_values(graph)


@pytest.fixture
def model(graph, values):
    named = {node.name: values[node.entry] for node in graph.variables}
    data = named.pop("data")
    return mxdc.Model(graph, named).given({"data": data})


def assert_is_output(found, graph, values):
    assert_close({"output 0": next(iter(found))}, results(plan_for(graph, values), values))


def first_weight(graph):
    return next(node for node in graph.variables if node.name.endswith("weight"))


def test_a_runner_folds_weights_once_and_follows_one_that_is_replaced(graph, values, model):
    runner, weight = mxdc.Runner(model), first_weight(graph)
    assert_is_output(runner.run().values(), graph, values)
    assert runner.inner.memory().prepared > 0
    values[weight.entry] = values[weight.entry] * 2
    assert_is_output(runner.run({weight.name: values[weight.entry]}).values(), graph, values)
    values[weight.entry] += 1  # once passed as an input, it is no longer taken as constant
    assert_is_output(runner.run({weight.name: values[weight.entry]}).values(), graph, values)


def test_a_runner_follows_new_data_and_new_shapes(graph, values, model):
    runner = mxdc.Runner(model)
    for data in (values[0], -values[0], values[0][:3, :, :20]):
        assert_is_output(runner.run({"data": data}).values(), graph, values | {0: np.ascontiguousarray(data)})


def test_an_unread_label_follows_a_new_batch_size_on_the_first_call():
    sketch = Sketch()
    model = sketch.model(sketch.add("SoftmaxOutput", sketch.var("data"), sketch.var("label")))
    runner = mxdc.Runner(model.given({"data": np.zeros((4, 2), "float32")}))
    (found,) = runner.run({"data": np.zeros((3, 2), "float32")}).values()
    assert found.tolist() == [[0.5, 0.5]] * 3


def test_a_single_run_prepares_nothing(graph, values, model):
    runner = mxdc.Runner(model, repeats=False)
    assert_is_output(runner.run().values(), graph, values)
    assert runner.inner.memory().prepared == 0


def test_a_cached_op_sees_weights_that_change_in_place(graph, values):
    op = CachedOp(graph, PlanOptions(static_alloc=True))
    for _ in range(2):
        run = op.forward(values)
        assert_is_output(run.outputs, graph, values)
        run.release()
        for value in values.values():
            value *= 1.25
    assert op.prepare(values).plan is not op.plan


def test_req_add_through_tuned_kernels(model):
    written = mxdc.backward(mxdc.plan(model))
    ones = {name: np.ones_like(value) for name, value in written.items()}
    added = mxdc.backward(mxdc.plan(model, grad_req={"*": "add"}, static_alloc=True), initial_grads=ones)
    assert_close(added, {name: value + 1 for name, value in written.items()})


def peak_of(call):
    gc.disable()  # what a call frees, it must free by itself
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_static_plan_allocates_nothing_large_after_its_first_call(model):
    runner = mxdc.Runner(mxdc.plan(model, static_alloc=True))
    runner.backward()
    assert peak_of(runner.backward) < runner.inner.memory().planned / 20


def test_a_dynamic_plan_frees_each_value_at_its_last_use(graph, values):
    plan = tuned(plan_for(graph, values, True, static_alloc=False)).plan
    executor = make_executor(plan)

    def call():
        executor.forward(values)
        executor.backward()

    call()
    assert peak_of(call) < 1.2 * plan.memory.planned


def test_a_dynamic_plan_that_repeats_stays_bound_and_still_gives_new_arrays(graph, values):
    op = CachedOp(graph, plan_for(graph, values, True, static_alloc=False).options)
    results_of_calls = []

    def call():
        scale = len(results_of_calls) + 1
        given = {entry: value * scale for entry, value in values.items()}  # new arrays, as an optimizer makes them
        run = op.forward(given)
        results_of_calls.append((given, run.outputs, run.backward()))
        run.release()

    for _ in range(3):
        call()
    with patch.object(executor, "bind", side_effect=AssertionError):
        call()
    for given, outputs, gradients in results_of_calls:
        fresh = CachedOp(graph, op.options).forward(given)
        assert_close(dict(enumerate(outputs)), dict(enumerate(fresh.outputs)))
        assert_close(gradients, fresh.backward())


def test_calls_are_bound_again_when_the_workspace_is_outgrown(monkeypatch, graph, values, model):
    monkeypatch.setattr(executor, "_WORKSPACE_RESERVE", 0)
    runner = mxdc.Runner(mxdc.plan(model, static_alloc=True))
    expected = mxdc.backward(mxdc.plan(model))
    for _ in range(2):
        assert_close(runner.backward(), expected)
    assert runner.inner.op.workspace.outgrown > 0


def test_threads_share_the_work_and_change_no_result(monkeypatch, model):
    expected, seen = mxdc.backward(mxdc.plan(model), threads=1), []
    run_together = threads.run_together

    def spy(calls, count):
        seen.append((len(calls), {library.num_threads for library in threads._blas().lib_controllers}))
        run_together(calls, count)

    monkeypatch.setattr(threads, "run_together", spy)
    assert_close(mxdc.backward(mxdc.plan(model), threads=3), expected)
    assert max(lanes for lanes, _ in seen) == 3
    assert all(blas <= {1} for _, blas in seen)


@pytest.mark.parametrize(("shared_seconds", "ends_together"), [(1.0, True), (3.0, False)])
def test_work_is_shared_only_while_that_is_quicker(monkeypatch, shared_seconds, ends_together):
    clock, ways = [0.0], []

    def spend(seconds, is_together):
        clock[0] += seconds
        ways.append(is_together)

    monkeypatch.setattr(threads, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(threads, "run_together", lambda *_: spend(shared_seconds, True))
    work = threads.SharedWork([lambda: spend(2.0, False)], 2)
    for _ in range(200):
        work()
    assert 190 < ways.count(ends_together) < 200  # the other way is still tried now and then


@pytest.mark.parametrize(("rows", "expected"), [(1, (1, 2)), (64, (1, 1)), (1024, (2, 1))])
def test_a_small_product_gets_no_second_thread(rows, expected):
    s = Sketch()
    graph = s.graph(s.add("FullyConnected", s.var("data", (rows, 256)), s.var("w"), num_hidden=256, no_bias=True))
    assert threads.Threads.for_plan(plan_for(graph, random_values(graph)), 2) == expected


def test_a_failure_on_another_thread_is_raised_after_all_have_finished():
    failed, finished = threading.Event(), []

    def fail():
        failed.set()
        raise ValueError("in a lane")

    with pytest.raises(ValueError, match="in a lane"):
        threads.run_together([list, fail, lambda: finished.append(failed.wait())], 3)
    assert finished == [True]


@pytest.mark.parametrize("count", [0, -2, 10**6])
def test_a_bad_number_of_threads_is_refused(model, count):
    with pytest.raises(mxdc.MxdcError, match="number of threads"):
        mxdc.Runner(model, threads=count)


def test_the_environment_limits_the_default_number_of_threads(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    assert threads.default_threads() == 1


@pytest.mark.parametrize(("reqs", "products"), [(None, 1), ({"data": "null"}, 2), ({}, 3)])
def test_the_profile_counts_the_products_that_run(reqs, products):
    sketch = Sketch()
    model = sketch.model(convolution(sketch, sketch.var("data", SHAPE), 16, pad=(1, 1)))
    with mxdc.listening(lambda _: None):
        found = profile(mxdc.Runner(model if reqs is None else mxdc.plan(model, grad_req=reqs)))
    described = found.to_json()
    assert described["multiply_adds"] == products * (4 * 32 * 32) * 16 * (8 * 3 * 3)
    assert described["seconds"] == pytest.approx(sum(each["seconds"] for each in described["operators"]))
    assert described["gflops"] == pytest.approx(2e-9 * described["multiply_adds"] / described["seconds"])
    text = "\n".join(profile_lines(found, Screen(100), most_nodes=1))
    assert "GFLOP/s" in text and "Convolution" in text and f"slowest 1 of {len(found.nodes)} nodes" in text


def test_inference_and_planning_load_no_tuned_kernel(tmp_path):
    sketch = Sketch()
    path = sketch.save(tmp_path / "graph.json", residual_network(sketch, SHAPE))
    script = (
        "import sys, mxdc; model = mxdc.load(sys.argv[1]); mxdc.infer(model); mxdc.plan(model);"
        "print([name for name in sys.modules if name == 'numpy' or name.endswith('.tuned.steps')])"
    )
    assert subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True).stdout == "[]\n"


def test_profiling_does_not_change_the_saved_gradients(cli):
    sketch = Sketch()
    sketch.add("square", sketch.add("Dropout", sketch.var("x", (64,)), p=0.5))
    sketch.save(Path("graph.json"))
    cli("backward", "--static-alloc", "-o", "plain.npz")
    cli("backward", "--static-alloc", "--profile", "-o", "profiled.npz")
    with np.load("plain.npz") as plain, np.load("profiled.npz") as profiled:
        np.testing.assert_array_equal(profiled["x"], plain["x"])


@pytest.mark.parametrize(("backward", "products"), [(False, 1), (True, 4)])
def test_the_profile_counts_the_products_inside_subgraphs(backward, products):
    sketch = Sketch()
    sketch.add("dot", sketch.var("a", (2, 3)), sketch.var("b", (3, 5)))
    with mxdc.listening(lambda _: None):
        model = mxdc.optimize(sketch.model(), ["default"], {"op_names": "dot"}).model
        found = profile(mxdc.Runner(mxdc.plan(model) if backward else model))
    assert found.total.multiply_adds == products * 2 * 3 * 5


@pytest.mark.parametrize("refused", [{"data": np.ones((2, 5))}, {"data": np.ones((2, 3)), "typo": np.ones(1)}])
def test_a_runner_is_as_it_was_after_a_refused_input(refused):
    sketch = Sketch()
    dense = sketch.add("FullyConnected", sketch.var("data"), sketch.var("w"), num_hidden=1, no_bias=True, name="fc")
    model = sketch.model(dense, weights={"w": np.float32([[1, 2, 3]])})
    runner = mxdc.Runner(model.given({"data": np.ones((1, 3), "float32")}))
    with pytest.raises(mxdc.MxdcError):
        runner.run(refused)
    assert runner.run()["fc_output"].tolist() == [[6]]


def test_programs_are_shared_and_only_so_many_are_kept():
    sketch = Sketch()
    graph = sketch.graph(sketch.add("sin", sketch.var("data")))
    first, second = (compiled(graph, PlanOptions(), {0: Spec((size,), "float32")}) for size in (1, 2))
    for size in range(3, 3 * KEPT):
        compiled(graph, PlanOptions(), {0: Spec((size,), "float32")})
        assert compiled(graph, PlanOptions(), first.specs) is first
    assert compiled(graph, PlanOptions(), second.specs) is not second
    assert compiled(graph, PlanOptions(training=True), first.specs) is not first
