"""Each tuned kernel against the plain one, over random shapes and attributes.

Blocks, thresholds and the choice of method are drawn too, so that small arrays take the paths of large ones.
"""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from mxdc.ir.builder import extract
from mxdc.ops.tuned import depthwise, direct, pooling, products, steps, winograd
from mxdc.runtime.context import RunContext
from mxdc.runtime.workspace import aligned_bytes
from support.graphs import Sketch, output
from support.tuning import batch_norm, check_tuned, convolution, random_values


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


RUNS = st.fixed_dictionaries(
    {
        "block": st.sampled_from([16, 200, 1 << 16]),
        "small_kernels": st.booleans(),
        "threads": st.sampled_from([1, 1, 2, 3]),
        "static_alloc": st.booleans(),
    }
)
DTYPES = st.sampled_from(["float64", "float32"])


@contextmanager
def cut_finely(block, small_kernels, **options):
    with ExitStack() as stack:
        for module in (steps, direct, winograd, depthwise, pooling):
            stack.enter_context(patch.object(module, "BLOCK", block))
        stack.enter_context(patch.multiple(steps, PERIOD=max(block // 8, 1), _WORTH_A_THREAD=1))
        stack.enter_context(patch.object(products, "has_small_kernels", lambda: small_kernels))
        yield options


def some_of(draw, graph):
    """None, for no backward pass, or the names of the variables that get a gradient."""
    names = [node.name for node in graph.variables]
    return draw(st.none() | st.just(True) | st.sets(st.sampled_from(names), min_size=1))


def with_ending(draw, sketch, x, other):
    """What the tuning pass fuses into the node before it: a sum with `other`, a ReLU, a clip."""
    if draw(st.booleans()):
        x = sketch.add("elemwise_add", *draw(st.permutations([x, sketch.add("tanh", other)])))
    ending = draw(st.sampled_from([None, "relu", "clip"]))
    return sketch.add(ending, x, **({"a_min": -0.5, "a_max": 1} if ending == "clip" else {})) if ending else x


def check_convolution(draw, run, shape, filters, dtype="float64", **attrs):
    sketch = Sketch()
    x = convolution(sketch, sketch.var("data", shape), filters, bias=draw(st.booleans()), **attrs)
    if dtype == "float64":  # in float32, rounding may carry a value across a ReLU's corner
        x = with_ending(draw, sketch, batch_norm(sketch, x) if draw(st.booleans()) else x, sketch.var("other"))
    graph = extract(sketch.graph(x))
    with cut_finely(**run) as options:
        return check_tuned(graph, dtype=dtype, wanted=some_of(draw, graph), constant=draw(st.booleans()), **options)


@settings(max_examples=120)
@given(st.data(), RUNS, DTYPES, pairs(1, 4), pairs(1, 3), pairs(1, 2), pairs(0, 3), pairs(1, 11), st.integers(1, 3))
def test_convolution(data, run, dtype, kernel, stride, dilate, pad, sizes, batch):
    assume(all(size + 2 * p > (k - 1) * d for size, p, k, d in zip(sizes, pad, kernel, dilate, strict=True)))
    groups, depth, filters = data.draw(
        st.sampled_from([(1, 3, 5), (1, 17, 4), (3, 2, 2), (2, 3, 70), (2, 16, 1), (5, 1, 1), (2, 1, 3)])
    )
    attrs = {"kernel": kernel, "stride": stride, "dilate": dilate, "pad": pad, "num_group": groups}
    ran = check_convolution(data.draw, run, (batch, groups * depth, *sizes), groups * filters, dtype, **attrs)
    assert ("Convolution (depthwise)" in ran) == (depth == filters == 1)


@settings(max_examples=60)
@given(RUNS, pairs(1, 5), pairs(1, 4), pairs(1, 3), pairs(0, 4), pairs(1, 9))
def test_depthwise_gradients(run, kernel, stride, dilate, pad, sizes):
    assume(all(size + 2 * p > (k - 1) * d for size, p, k, d in zip(sizes, pad, kernel, dilate, strict=True)))
    sketch, attrs = Sketch(), {"stride": stride, "dilate": dilate, "pad": pad, "num_group": 3}
    graph = sketch.graph(convolution(sketch, sketch.var("data", (2, 3, *sizes)), 3, kernel, **attrs))
    with cut_finely(**run) as options:
        assert "_backward_Convolution (depthwise)" in check_tuned(graph, wanted=True, **options)


@settings(max_examples=30)
@given(st.data(), RUNS, DTYPES, pairs(1, 16), st.integers(1, 3), st.sampled_from([1, 2]), st.sampled_from([6, 128]))
def test_pointwise_convolution(data, run, dtype, sizes, batch, groups, filters):
    ran = check_convolution(
        data.draw,
        run,
        (batch, data.draw(st.sampled_from([10, 128])), *sizes),
        filters,
        dtype,
        kernel=(1, 1),
        num_group=groups,
    )
    assert "Convolution (1x1)" in ran


@settings(max_examples=60)
@given(st.data(), RUNS, DTYPES, st.sampled_from([2, 4]), pairs(0, 3), pairs(1, 13), st.integers(1, 3), pairs(1, 6))
def test_winograd(data, run, dtype, size, pad, sizes, batch, channels):
    assume(min(length + 2 * border for length, border in zip(sizes, pad, strict=True)) > 2)
    filters = data.draw(st.sampled_from([channels[1], 128]))
    with (
        patch.object(winograd, "PATCH_SIZES", (size,)),
        patch("mxdc.ops.tuned.convolution.product_time", lambda *_: 1e9),
        patch("mxdc.ops.tuned.convolution._LEAST_WIDTH", 0),
    ):
        sketch = Sketch()
        graph = sketch.graph(convolution(sketch, sketch.var("data", (batch, channels[0], *sizes)), filters, pad=pad))
        with cut_finely(**run) as options:
            served = check_tuned(graph, dtype=dtype, constant=True, **options)
            trained = check_tuned(graph, dtype=dtype, wanted=some_of(data.draw, graph) or True, **options)
        check_convolution(data.draw, run, (batch, channels[0], *sizes), filters, dtype, pad=pad)
    assert f"Convolution (Winograd {size}x{size})" in served
    assert {"Convolution (im2col)", f"_backward_Convolution (Winograd {size}x{size})"} <= set(trained)


@settings(max_examples=60)
@given(st.data(), RUNS, st.sampled_from([((3, 4, 5, 3), 1), ((2, 3, 7), -1), ((90, 5), 1), ((2, 9, 9, 4), 3)]))
def test_batch_norm(data, run, layout):
    sketch, flags = Sketch(), {name: data.draw(st.booleans()) for name in ("fix_gamma", "use_global_stats")}
    x = sketch.add("_plus_scalar", sketch.var("data", layout[0]), scalar=3)
    graph = sketch.graph(with_ending(data.draw, sketch, batch_norm(sketch, x, axis=layout[1], **flags), x))
    with cut_finely(**run) as options:
        mode = {name: data.draw(st.booleans()) for name in ("training", "constant", "update_states")}
        ran = check_tuned(graph, wanted=some_of(data.draw, graph), **mode, **options)
    assert "relu" not in ran


@settings(max_examples=30)
@given(st.data(), RUNS, DTYPES, st.sampled_from(["BatchNorm", "BatchNorm_v1"]), st.booleans(), pairs(1, 5))
def test_batch_norm_on_planes(data, run, dtype, name, fix_gamma, sizes):
    """Tuning leaves three dimensions as they are, as it leaves an eager script's four."""
    sketch = Sketch()
    x = sketch.add("_plus_scalar", sketch.var("data", (*sizes, 17)), scalar=3)
    vectors = [sketch.var(part) for part in ("gamma", "beta", "mean", "var")]
    graph = sketch.graph(sketch.add("negative", sketch.add(name, x, *vectors, fix_gamma=fix_gamma)))
    with cut_finely(**run) as options:
        options |= {"training": True, "update_states": data.draw(st.booleans())}
        check_tuned(graph, dtype=dtype, wanted=some_of(data.draw, graph), **options)


def test_batch_norm_keeps_a_small_variance_beside_a_large_mean():
    sketch = Sketch()
    graph = sketch.graph(batch_norm(sketch, sketch.var("data", (4000, 3)), eps=1e-5, fix_gamma=True))
    values = random_values(graph, "float32")
    values[0] += 50
    check_tuned(graph, values, dtype="float32", training=True, update_states=True)


def test_a_fused_clip_passes_the_gradient_at_its_bound():
    sketch = Sketch()
    graph = sketch.graph(sketch.add("clip", batch_norm(sketch, sketch.var("data", (6, 2))), a_min=0, a_max=6))
    values = random_values(graph)
    values[0][:], values[2][:] = 0, 0  # a dead channel and a beta of zero, as in a new network
    check_tuned(graph, values, wanted=True, training=True)


@settings(max_examples=60)
@given(st.data(), RUNS, st.sampled_from(["max", "avg", "sum"]), pairs(1, 4), pairs(1, 3), pairs(0, 2), pairs(1, 10))
def test_pooling(data, run, kind, kernel, stride, pad, sizes):
    assume(all(size + 2 * p >= k for size, p, k in zip(sizes, pad, kernel, strict=True)))
    attrs = {"pool_type": kind, "kernel": kernel, "stride": stride, "pad": pad}
    attrs["pooling_convention"] = data.draw(st.sampled_from(["valid", "full"]))
    attrs["count_include_pad"], attrs["global_pool"] = data.draw(st.booleans()), data.draw(st.integers(0, 5)) == 5
    sketch = Sketch()
    x = convolution(sketch, sketch.var("data", (3, 1, *sizes)), 4, (1, 1))
    graph = sketch.graph(sketch.add("Pooling", x, **attrs))
    values = random_values(graph)
    values[0] = values[0].round()  # many ties, which the first maximum must win
    with cut_finely(**run) as options:
        check_tuned(graph, values, wanted=True, **options)


@settings(max_examples=50)
@given(st.data(), RUNS, DTYPES, st.sampled_from(["lstm", "gru"]), st.integers(1, 3), st.integers(1, 2), pairs(1, 4))
def test_recurrence(data, run, dtype, mode, layers, directions, sizes):
    sketch, size = Sketch(), data.draw(st.sampled_from([1, 3, 5, 128] if layers == 1 else [1, 3]))
    names = ["parameters", "state", "cell"][: 2 + (mode == "lstm")]
    attrs = {"mode": mode, "state_size": size, "num_layers": layers, "bidirectional": directions == 2, "p": 0.4}
    attrs["state_outputs"] = data.draw(st.booleans())
    rnn = sketch.add("RNN", sketch.var("data", (*sizes, 3)), *map(sketch.var, names), **attrs)
    heads = data.draw(st.sets(st.integers(0, (len(names) - 1) * attrs["state_outputs"]), min_size=1))
    graph = sketch.graph(*(output(rnn, index) for index in heads))
    values = random_values(graph, dtype)
    values[1] /= 2 * size**0.5
    with cut_finely(**run) as options:
        options["training"] = data.draw(st.booleans())
        assert f"RNN ({mode})" in check_tuned(graph, values, dtype=dtype, wanted=some_of(data.draw, graph), **options)


@settings(max_examples=50)
@given(st.data(), RUNS, DTYPES, pairs(1, 30), st.sampled_from([3, 20, 128]))
def test_row_kernels(data, run, dtype, sizes, width):
    sketch, kind = Sketch(), data.draw(st.sampled_from(["FullyConnected", "LayerNorm", "softmax", "Activation"]))
    weights = [sketch.var(name) for name in ("first", "second") if kind in ("FullyConnected", "LayerNorm")]
    attrs = {"FullyConnected": {"num_hidden": 128, "flatten": False}, "Activation": {"act_type": "relu"}}.get(kind, {})
    x = sketch.add("negative", sketch.var("data", (*sizes, width)))  # so that the kernel may work in place
    graph = sketch.graph(sketch.add("negative", sketch.add(kind, x, *weights, **attrs)))
    with cut_finely(**run) as options:
        check_tuned(graph, dtype=dtype, wanted=some_of(data.draw, graph), **options)


@pytest.mark.parametrize(("rows", "depth"), [(49, 512), (49, 331), (196, 256), (401, 200), (67, 400), (5, 3)])
def test_products_cut_for_the_small_kernels(rows, depth):
    rng = np.random.default_rng(0)
    left, right, out = rng.normal(size=(rows, depth)), rng.normal(size=(depth, 128)), np.full((rows, 128), np.nan)
    panels = aligned_bytes(right.nbytes).view("float64").reshape(2, depth, 64)
    panels[:] = right.reshape(depth, 2, 64).swapaxes(0, 1)
    kernel = steps.Steps(RunContext(), "float64")
    with patch.object(products, "has_small_kernels", lambda: True):
        products.multiply_panels(kernel, left, panels, out)
    kernel.call()()
    np.testing.assert_allclose(out, left @ right, atol=1e-11)


@pytest.mark.parametrize(("kernels", "expected"), [("SkylakeX", True), ("Haswell", False), (None, False)])
def test_products_are_cut_for_the_kernels_that_the_blas_really_runs(kernels, expected):
    with patch("threadpoolctl.threadpool_info", lambda: [{"architecture": kernels}]):
        assert products.has_small_kernels.__wrapped__() == expected
