"""Holding the tuned program of a graph against the plain kernels."""

from unittest.mock import patch

import numpy as np

from mxdc.arrays import spec_of
from mxdc.inference.infer import infer_from_specs
from mxdc.ops.tuned import dispatch as large
from mxdc.planning.checker import check_plan
from mxdc.planning.plan import WRITE, PlanOptions
from mxdc.planning.planner import make_plan
from mxdc.runtime.context import RunContext, make_executor
from mxdc.runtime.program import prepared_values, tuned

TOLERANCES = {"float64": 1e-11, "float32": 3e-5}  # of the largest error, relative to the largest value


def random_values(graph, dtype="float64", seed=0):
    """By variable entry. Only the data need declare a shape."""
    rng, shapes = np.random.default_rng(seed), infer_from_specs(graph, {}).shapes
    return {
        node.entry: (rng.uniform(0.5, 2, shape) if node.name.endswith("var") else rng.normal(size=shape)).astype(dtype)
        for node in graph.variables
        for shape in [shapes[node.entry]]
    }


def plan_for(graph, values, wanted=None, **options):
    """`wanted` names the variables that get a gradient; True is all, and None plans no backward pass."""
    if wanted is not None:
        options["reqs"] = {node.entry: WRITE for node in graph.variables if wanted is True or node.name in wanted}
    facts = infer_from_specs(graph, {entry: spec_of(value) for entry, value in values.items()})
    return make_plan(graph, facts, PlanOptions(**{"static_alloc": True} | options))


def results(plan, values, threads=1, calls=1):
    """Outputs, gradients and new states of the last call, with all dead memory and the workspace poisoned."""
    context = RunContext((7,))
    context.threads = threads
    executor = make_executor(plan, context, poison=True)
    for _ in range(calls):
        found = {f"output {index}": value.copy() for index, value in enumerate(executor.forward(values))}
        heads = [np.random.default_rng(1).normal(size=value.shape) for value in found.values()]
        gradients = {} if plan.options.reqs is None else executor.backward(heads)
        for kind, by_entry in (("gradient", gradients), ("state", executor.new_states)):
            found |= {f"{kind} of {plan.graph.entry_name(entry)}": value for entry, value in by_entry.items()}
    return found


def assert_close(found, expected, dtype="float64"):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        scale = max(np.abs(value).max(), 1)
        np.testing.assert_allclose(found[name], value, rtol=0, atol=TOLERANCES[dtype] * scale, err_msg=name)


def tuned_with(plan, constants):
    """The plan that runs, and the values of the variables that tuning adds."""
    program = tuned(plan, constants)
    return program.plan, prepared_values(program, constants, RunContext)


def check_tuned(graph, values=None, *, dtype="float64", wanted=None, constant=False, threads=1, **options):
    """Returns the spellings of the operators that ran. The reference is always computed in float64."""
    values = values or random_values(graph, dtype)
    wide = {entry: value.astype("float64") for entry, value in values.items()}
    with patch.object(large, "LEAST_SIZE", float("inf")):
        expected = results(plan_for(graph, wide, wanted, **options), wide)
    weights = {node.entry: values[node.entry] for node in graph.variables if constant and node.name != "data"}
    plan, prepared = tuned_with(plan_for(graph, values, wanted, **options), weights)
    assert check_plan(plan) == []
    with patch.object(large, "LEAST_SIZE", 0):
        assert_close(results(plan, values | prepared, threads, calls=2), expected, dtype)
    return [node.op.spelling for node in plan.graph.nodes if plan.runs[node.index]]


def convolution(sketch, data, filters, kernel=(3, 3), bias=False, **attrs):
    name = f"conv{len(sketch.nodes)}"
    weights = [sketch.var(f"{name}_{part}") for part in ("weight", "bias")[: 1 + bias]]
    return sketch.add(
        "Convolution", data, *weights, name=name, num_filter=filters, kernel=kernel, no_bias=not bias, **attrs
    )


def batch_norm(sketch, data, **attrs):
    name = f"norm{len(sketch.nodes)}"
    vectors = [sketch.var(f"{name}_{part}") for part in ("gamma", "beta", "mean", "var")]
    return sketch.add("BatchNorm", data, *vectors, name=name, **{"fix_gamma": False} | attrs)


def residual_network(sketch, shape=(2, 8, 12, 12), width=16, blocks=2):
    """A small network with every kind of layer that the tuning pass rewrites. Returns its output."""
    x = convolution(sketch, batch_norm(sketch, sketch.var("data", shape)), width, (5, 5), pad=(2, 2), bias=True)
    x = sketch.add("Pooling", x, kernel=(3, 3), pad=(1, 1))
    for _ in range(blocks):
        y = sketch.add("clip", batch_norm(sketch, convolution(sketch, x, width, (1, 1))), a_min=0, a_max=2)
        y = convolution(sketch, y, width, pad=(1, 1), num_group=width)
        y = sketch.add("Activation", batch_norm(sketch, y), act_type="relu")
        y = batch_norm(sketch, convolution(sketch, y, width, pad=(1, 1)))
        x = sketch.add("relu", sketch.add("elemwise_add", y, x))
    x = sketch.add("Pooling", x, global_pool=True, pool_type="avg")
    return sketch.add("FullyConnected", x, sketch.var("fc_weight"), sketch.var("fc_bias"), num_hidden=5)
