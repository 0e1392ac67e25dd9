"""Traced gradient bodies. tests/ops/test_registry.py checks each operator's second derivative."""

import numpy as np
import pytest

from mxdc.arrays import spec_of
from mxdc.autodiff.expand import gradient_graph
from mxdc.autodiff.tracing.array import Traced
from mxdc.autodiff.tracing.emitter import Emitted, Emitter, Untraceable
from mxdc.diagnostics import MxdcError
from mxdc.inference.infer import infer_from_specs
from mxdc.ir.builder import GraphBuilder
from mxdc.ops.base.registry import make
from mxdc.runtime.context import RunContext
from support.graphs import Sketch

X = np.random.default_rng(0).uniform(-1, 1, (2, 3, 4))


def run(graph, values):
    by_entry = dict(zip((node.entry for node in graph.variables), values, strict=True))
    return RunContext().run(graph, [by_entry[node.entry] for node in graph.arguments])


def derivative(graph, values):
    specs = {node.entry: spec_of(value) for node, value in zip(graph.variables, values, strict=True)}
    return gradient_graph(graph, infer_from_specs(graph, specs), [graph.variables[0].entry])


def test_derivatives_of_x_sin_x_to_the_third_order():
    sketch = Sketch()
    x = sketch.var("x")
    graph, values = sketch.graph(sketch.add("elemwise_mul", x, sketch.add("sin", x))), [X]
    for expected in (np.sin(X) + X * np.cos(X), 2 * np.cos(X) - X * np.sin(X), -3 * np.sin(X) - X * np.cos(X)):
        graph, values = derivative(graph, values), [*values, np.ones_like(X)]
        assert graph.output_names == ("x_grad",)
        np.testing.assert_allclose(run(graph, values)[0], expected, atol=1e-12)


def test_a_gradient_that_reads_a_loss_head_is_refused():
    sketch = Sketch()
    sketch.add("LogisticRegressionOutput", sketch.var("x"), sketch.var("label"))
    with pytest.raises(MxdcError, match="LogisticRegressionOutput has no second derivative"):
        derivative(sketch.graph(), [X, X])


def trace(body):
    builder = GraphBuilder()
    x = Emitted(builder.add(make("null"), "x").entry, X.shape, "float64")
    result = body(Traced(Emitter(builder, "body", None, "float64"), x, shared=True))
    return builder.finish([result.stored(result.shape, result.dtype.name).entry])


def accumulated(x):
    total = x * 2
    total += x
    return total


BODIES = [
    lambda x: x[1, ::-2, None, -1],
    lambda x: x[..., [3, 0, 0]],
    lambda x: (x > 0) + (x < -0.5),
    lambda x: np.sum(x > 0, axis=(0, 2)) / 2,
    lambda x: np.where(x[0] > 0, 1.5, x),
    lambda x: np.sum(x) * np.array([0.5, 1, 2, 3]),
    lambda x: 2 - x * np.ones((5, 1, 1, 1)),
    lambda x: np.var(x, axis=1, keepdims=True),
    lambda x: x[0].T @ x,
    lambda x: np.tensordot(x, x, ([0, 2], [0, 2])),
    lambda x: np.einsum("bij,bkj->ik", x, x),
    lambda x: np.pad(x, [(0, 0), (1, 2), (0, 1)]),
    lambda x: np.stack(np.split(x, 2, -1)[::-1], 1),
    lambda x: np.tile(np.repeat(x, 2, 0), 2),
    lambda x: np.tril(np.cumsum(x, 1)),
    lambda x: (x * 9).astype("int64") // 2,
    accumulated,
]


@pytest.mark.parametrize("body", BODIES)
def test_a_trace_gives_what_numpy_gives(body):
    (found,), expected = run(trace(body), [X]), body(X)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, atol=1e-12)


def through_a_view(x):
    total = x * 2
    row = total[0]
    row += 1
    return total


@pytest.mark.parametrize(
    "body",
    [
        np.asarray,
        np.sort,
        through_a_view,
        lambda x: x if x.sum() > 0 else -x,
        lambda x: np.exp(x, out=x),
        lambda x: x[x > 0],
    ],
)
def test_what_nodes_cannot_say_is_refused(body):
    with pytest.raises(Untraceable):
        trace(body)
