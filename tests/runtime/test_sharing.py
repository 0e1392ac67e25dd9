"""One laid-out copy of the weights for all threads, sizes and runners, in caches that are bounded in bytes."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mxdc
from mxdc import mxnet as mx
from mxdc.ops.tuned.convolution import PackFilters
from mxdc.runtime import pool
from mxdc.runtime.derived import DerivedValues
from support.graphs import Sketch
from support.tuning import assert_close, plan_for, random_values, residual_network, results


@pytest.fixture
def packed(monkeypatch):
    """The shape of each filter that is laid out."""
    shapes, forward = [], PackFilters.forward
    monkeypatch.setattr(PackFilters, "forward", lambda *a: shapes.append(a[0].method.weight) or forward(*a))
    return shapes


def block():
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.Conv2D(32, 5, in_channels=16), mx.gluon.nn.BatchNorm(in_channels=32))
    net.initialize()
    return net


def predict(net, size):
    return net(mx.nd.ones((1, 16, size, size))).asnumpy()


def test_new_threads_and_sizes_share_a_blocks_layout_until_a_weight_changes(packed):
    net = block()
    net.hybridize()
    for size in (40, 41, 42, 40):
        with ThreadPoolExecutor(1) as thread:
            before = thread.submit(predict, net, size).result()
    assert len(packed) == 1
    net[1].gamma.data()[:] = 2
    np.testing.assert_allclose(predict(net, 40), 2 * before, rtol=1e-5, atol=1e-6)
    assert len(packed) == 2


def test_modules_on_the_same_weights_share_them_across_sizes(packed):
    net = block()
    weights = {name: each.data() for name, each in net.collect_params().items()}
    for _ in range(2):
        module = mx.mod.Module(net(mx.sym.var("data")), label_names=None)
        module.bind([("data", (1, 16, 40, 40))], for_training=False)
        module.set_params(weights, weights, allow_extra=True)
        for size in (40, 41, 40):
            module.forward(mx.io.DataBatch([mx.nd.ones((1, 16, size, size))]), is_train=False)
            np.testing.assert_allclose(module.get_outputs()[0].asnumpy(), predict(net, size), atol=1e-5)
    assert len(packed) == 1


def test_runners_of_one_model_share_each_layout_and_stay_right(packed):
    sketch = Sketch()
    graph = sketch.graph(residual_network(sketch, (4, 8, 32, 32), width=32))
    values = random_values(graph)
    model = mxdc.Model(graph, {node.name: values[node.entry] for node in graph.variables[1:]})
    counts = []
    for _ in range(2):
        runner = mxdc.Runner(model.given({"data": values[0]}))
        for data in (values[0], values[0][:1, :, :16, :16].copy(), values[0]):
            given = values | {0: data}
            (found,) = runner.run({"data": data}).values()
            assert_close({"output 0": found}, results(plan_for(graph, given), given))
            counts.append(len(packed))
    assert counts[0] > 0 and set(counts[1:]) == {counts[1]}


def test_a_value_lasts_while_it_is_recent_or_held_and_never_outlives_its_source():
    cache, source = DerivedValues(most_bytes=200), np.zeros(1)
    held = np.zeros(10)
    cache.add("held", held, [source])
    for key in range(3):
        cache.add(key, np.zeros(10), [source])
    cache.trim()
    assert [cache.find(key) is not None for key in ("held", 0, 1, 2)] == [True, False, True, True]
    latest = weakref.ref(cache.find(2))
    del source
    assert latest() is None and cache.find("held") is None


def test_idle_buffers_are_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(pool, "MOST_BYTES", 0)
    net = block()
    net.hybridize(static_alloc=True)
    for size in range(40, 46):
        predict(net, size)
    gc.collect()
    assert len(net._last_program().function.buffers._idle) == 2
