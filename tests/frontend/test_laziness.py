"""What the stand-in puts off, and how much it keeps alive."""

import gc
import weakref

import numpy as np
import pytest

from mxdc import mxnet as mx
from mxdc.frontend.engine import backlog
from mxdc.frontend.engine.catalogue import Catalogue
from mxdc.frontend.engine.session import fresh_session
from mxdc.frontend.tracing import hybridize


def dense():
    net = mx.gluon.nn.Dense(64, in_units=1, use_bias=False)
    net.initialize(mx.init.One())
    return net


@pytest.mark.parametrize("active", [False, True])
def test_a_block_computes_at_once_unless_a_script_is_traced(active, computed):
    net = dense()
    net.hybridize(active)
    computed.clear()
    with fresh_session(None, Catalogue()):
        kept = net(mx.nd.ones((1, 1)))
    assert kept.shape == (1, 64) and not {"graph", "FullyConnected"} & set(computed)
    net(mx.nd.ones((1, 1)))
    assert {"graph", "FullyConnected"} & set(computed)


@pytest.mark.parametrize("active", [False, True])
def test_a_custom_operator_runs_although_nobody_reads_its_result(tracing, active):
    seen = []

    class Tally(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            seen.append(in_data[0].asscalar())

    @mx.operator.register("tally")
    class TallyProp(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Tally()

    net = mx.gluon.nn.HybridLambda(lambda F, x: F.Custom(x + 1, op_type="tally"))
    net.hybridize(active)
    for value in range(3):
        net(mx.nd.array([value]))
    assert seen == [1, 2, 3]


def test_results_that_wait_keep_a_bounded_part_of_a_stream_alive(tracing, monkeypatch):
    monkeypatch.setattr(backlog, "MOST_BYTES", 4 * 64 * 64 * 4)  # four chunks
    query = dense()(mx.nd.ones((1, 1)))
    chunks, scores = [], []
    for value in range(40):
        chunk = mx.nd.array(np.full((64, 64), value))
        chunks.append(weakref.ref(chunk._data()))
        scores.append(mx.nd.dot(chunk, query.T).max())
    assert sum(chunk() is not None for chunk in chunks) <= 12
    assert [score.asscalar() for score in scores] == [64 * value for value in range(40)]


@pytest.mark.parametrize("kind", ["block", "function"])
def test_only_the_last_few_shapes_keep_their_programs(kind, monkeypatch):
    monkeypatch.setattr(hybridize, "PROGRAMS_KEPT", 3)

    class Double(mx.gluon.HybridBlock):
        def forward(self, x):
            return x * 2

    def programs():
        gc.collect()
        return sum(type(each) is hybridize.HybridProgram for each in gc.get_objects())

    block = Double()
    block.hybridize()
    call = block if kind == "block" else mx.hybridize(lambda x: x * 2)
    before = programs()
    assert [call(mx.nd.ones(size)).sum().asscalar() for size in range(1, 9)] == list(range(2, 18, 2))
    assert programs() - before == 3
