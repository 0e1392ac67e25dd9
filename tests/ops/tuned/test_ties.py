"""Flat, padded and patterned images: ReLU and max pooling must take the branches that the mathematics gives."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import make
from mxdc.ops.nn.convolution import Convolution
from mxdc.runtime.program import tuned
from support.graphs import Sketch
from support.tuning import assert_close, batch_norm, convolution, plan_for, random_values, results, tuned_with


def padded(rng, shape):
    return rng.normal(size=shape) * (np.arange(shape[3]) < shape[3] // 2)  # zeros of both signs


def flat(rng, shape):
    return np.broadcast_to(rng.normal(size=(*shape[:2], 1, 1)), shape)


def stripes(rng, shape):
    return np.broadcast_to(rng.normal(size=(*shape[:3], 1)), shape)


def diagonals(rng, shape):
    rows, columns = np.indices(shape[2:])
    return rng.normal(size=(*shape[:2], sum(shape[2:])))[:, :, rows + columns]


def mask(rng, shape):
    cells = rng.random((shape[0], 1, shape[2] // 4 + 1, shape[3] // 4 + 1)) < 0.4
    return cells.repeat(4, 2).repeat(4, 3)[:, :, : shape[2], : shape[3]] * rng.normal(size=(shape[1], 1, 1))


IMAGES = [padded, flat, stripes, diagonals, mask]


@pytest.fixture(autouse=True, scope="module")
def winograd_wherever_allowed():
    with patch.multiple("mxdc.ops.tuned.convolution", product_time=lambda *_: 1e9, _LEAST_WIDTH=0):
        yield


def by_definition(data, weight, bias=None):
    """3x3 with a padding of 1, one product after another, so that every window is rounded alike."""
    frame = np.pad(data, [(0, 0), (0, 0), (1, 1), (1, 1)])
    total = np.zeros((len(data), len(weight), *data.shape[2:]), data.dtype)
    for channel, row, column in np.ndindex(weight.shape[1:]):
        part = frame[:, None, channel, row : row + data.shape[2], column : column + data.shape[3]]
        total += part * weight[:, channel, row, column, None, None]
    return total if bias is None else total + bias[:, None, None]


@settings(max_examples=40)
@given(
    st.sampled_from(IMAGES),
    st.sampled_from(["float32", "float64"]),
    st.sampled_from([1, 3, 16]),
    st.tuples(st.integers(6, 17), st.integers(6, 17)),
    st.booleans(),
    st.booleans(),
)
def test_gradients_take_the_branches_of_the_definition(image, dtype, channels, sizes, normalised, static_alloc):
    sketch = Sketch()
    x = convolution(sketch, sketch.var("data", (2, channels, *sizes)), 16, pad=(1, 1), bias=True)
    x = convolution(sketch, sketch.add("relu", x), 16, pad=(1, 1))
    x = sketch.add("Activation", batch_norm(sketch, x) if normalised else x, act_type="relu")
    graph = sketch.graph(sketch.add("Pooling", x, kernel=(2, 2), stride=(2, 2)))
    values = random_values(graph, dtype)
    values[0] = image(np.random.default_rng(0), values[0].shape).astype(dtype)
    values[2][:] = 0  # the bias of a new network
    plan = plan_for(graph, values, True, training=True, static_alloc=static_alloc)

    with patch.multiple(Convolution, compute=staticmethod(by_definition), bind=Op.bind):
        expected = results(plan, values)
    assert_close(results(plan, values), expected, dtype)
    assert_close(results(tuned(plan).plan, values), expected, dtype)


@settings(max_examples=40)
@given(st.data(), st.integers(1, 3), st.sampled_from(["float32", "float64"]))
def test_windows_of_any_geometry_keep_their_own_results(data, rank, dtype):
    """Whole numbers make many windows equal and every sum exact, so a copy from a wrong window would show."""
    kernel, stride, dilate = (data.draw(st.tuples(*[st.integers(1, 3)] * rank)) for _ in range(3))
    pad = data.draw(st.tuples(*[st.integers(0, 2)] * rank))
    op = make("Convolution", kernel=kernel, stride=stride, dilate=dilate, pad=pad, num_filter=3, no_bias=True)
    rng = np.random.default_rng(0)
    image = rng.choice([-1, 0, 1], (2, 2, *[9] * rank), p=[0.1, 0.1, 0.8])
    weight = rng.integers(-99, 99, (3, 2, *kernel))
    np.testing.assert_array_equal(op.compute(image.astype(dtype), weight.astype(dtype)), op.compute(image, weight))


@pytest.mark.parametrize("after", ["sign", "sqrt", "argmax_channel", "L2Normalization", None])
def test_a_served_graph_keeps_exact_zeros_before_an_operator_that_magnifies_noise(after):
    """None stands for an operator that comes after the graph, as in a script."""
    sketch = Sketch()
    x = sketch.add("relu", convolution(sketch, sketch.var("data", (1, 8, 12, 12)), 8, pad=(1, 1)))
    graph = sketch.graph(sketch.add(after, x) if after else x)
    values = random_values(graph)
    values[0] = padded(np.random.default_rng(0), values[0].shape)
    plan, prepared = tuned_with(plan_for(graph, values, feeds_on=after is None), {1: values[1]})
    assert not any("Winograd" in op.spelling for op in plan.graph.ops)
    assert_close(results(plan, values | prepared), results(plan_for(graph, values), values))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_constant_channel_is_normalised_to_exactly_zero(dtype):
    sketch = Sketch()
    graph = sketch.graph(sketch.add("relu", batch_norm(sketch, sketch.var("data", (3, 16, 7, 5)))))
    values = random_values(graph, dtype)
    values[0] = np.ascontiguousarray(np.broadcast_to(values[0][:1, :, :1, :1], values[0].shape))
    values[2][:] = 0
    plan = plan_for(graph, values, True, training=True)
    for each, least in ((plan, 0), (plan, float("inf")), (tuned(plan).plan, 0)):
        with patch("mxdc.ops.tuned.dispatch.LEAST_SIZE", least):
            assert not any(value.any() for value in results(each, values).values())
