"""A block that is not hybridized runs as a graph once its calls repeat. The tape alone is the reference."""

import gc
import weakref

import numpy as np
import pytest
from mxdc.mxnet.gluon import nn

from mxdc import mxnet as mx
from mxdc.frontend.engine import structures
from mxdc.frontend.engine.catalogue import Catalogue
from mxdc.frontend.engine.fused_run import FusedRun
from mxdc.frontend.engine.session import fresh_session
from mxdc.mxnet import autograd, gluon, nd


class Halving(autograd.Function):
    def forward(self, x):
        return nd.ones_like(x)

    def backward(self, dy):
        return dy / 2


class Net(gluon.Block):
    """`middle` is what a case does between the two halves. `inner` stays in the script's hands."""

    def __init__(self, middle):
        super().__init__()
        self.first, self.norm, self.last = nn.Dense(6, "tanh"), nn.BatchNorm(), nn.Dense(2, "sigmoid")
        self.hybrid = nn.Dense(6)
        self.hybrid.hybridize()
        self.middle = middle

    def forward(self, x):
        self.inner = self.norm(self.first(x))
        return self.last(self.middle(self, self.inner.sin()) * self.inner)


def in_predict_mode(net, y):
    with autograd.predict_mode():
        return nd.Dropout(y, 0.5).cos() * 2


def overwritten(net, y):
    z = y.cos() + 1
    with autograd.pause():
        z[:] = 3
    return z * y


def marked(net, y):
    z = y.detach()
    z.attach_grad()
    return z * y + z


MIDDLES = {
    "plain": lambda net, y: y,
    "dropout": lambda net, y: nd.Dropout(y, 0.5, axes=(0,)) + nd.Dropout(y, 0.3),
    "noise": lambda net, y: y + nd.random.normal_like(y),
    "detach": lambda net, y: y + (y.round() - y).detach(),
    "blocked": lambda net, y: nd.BlockGrad(y) * y,
    "read": lambda net, y: y * 2 if y.sum().asscalar() > -100 else y,
    "shared layer": lambda net, y: net.norm(y * 3),
    "hybridized child": lambda net, y: net.hybrid(y).sin(),
    "function": lambda net, y: Halving()(y) * y,
    "split": lambda net, y: nd.tile(nd.split(y, 2)[1], (1, 2)),
    "integers": lambda net, y: y * nd.cast(nd.cast(y * 3, "int32"), "float32"),
    "view": lambda net, y: y * y.detach()[0],
    "other mode": in_predict_mode,
    "overwritten": overwritten,
    "marked": marked,
}


def once(net, x):
    with autograd.record():
        loss = net(x).sum()
    loss.backward()
    return [loss]


def two_calls(net, x):
    with autograd.record():
        loss = (net(x) * net(x * 2)).sum()
    loss.backward()
    return [loss]


def two_heads(net, x):
    with autograd.record():
        loss, other = net(x).sum(), net.inner.square().sum()
    other.backward(retain_graph=True)
    first = x.grad.copy()
    loss.backward()
    return [first]


def to_inner(net, x):
    with autograd.record():
        loss = net(x).sum()
    return autograd.grad(loss, [net.inner, x])


def penalty(net, x):
    with autograd.record():
        (slope,) = autograd.grad(net(x).sum(), [x], create_graph=True)
        loss = slope.square().sum()
    loss.backward()
    return [loss]


def never_backward(net, x):
    with autograd.record():
        return [net(x)]


def trained(middle, step, catalogue):
    with fresh_session(None, catalogue):
        net = Net(middle)
        net.initialize(mx.init.Normal(0.5))
        net.hybrid(nd.ones((1, 6)))
        trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})
        results = []
        for _ in range(3):
            x = nd.random.normal(shape=(5, 4))
            x.attach_grad()
            results += [*step(net, x), x.grad]
            trainer.step(1, ignore_stale_grad=True)
        return [each.asnumpy() for each in (*results, *(each.data() for each in net.collect_params().values()))]


CASES = [(name, once) for name in MIDDLES] + [("dropout", step) for step in (two_calls, two_heads, to_inner, penalty)]


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize(("name", "step"), [*CASES, ("plain", never_backward)])
def test_training_is_the_same_with_and_without_the_graph(name, step, is_traced, monkeypatch):
    runs, forward = [], FusedRun.forward
    monkeypatch.setattr(FusedRun, "forward", lambda run: runs.append(1) or forward(run))
    results = []
    for sightings in (100, 1):
        monkeypatch.setattr(structures, "SIGHTINGS", sightings)
        results.append(trained(MIDDLES[name], step, Catalogue() if is_traced else None))
        assert bool(runs) == (sightings == 1 and name != "shared layer")
    for expected, found in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, rtol=2e-4, atol=2e-5)


def test_a_repeated_call_computes_no_operator_on_its_own_and_keeps_no_block(computed):
    net = Net(MIDDLES["plain"])
    net.initialize()
    counts = []
    for _ in range(4):
        computed.clear()
        once(net, nd.ones((5, 4)))
        counts.append(computed.count("FullyConnected") + computed.count("_backward_FullyConnected"))
    assert counts == [4, 4, 0, 0]
    alive = weakref.ref(net)
    del net
    gc.collect()
    assert alive() is None


def test_an_operator_that_fails_in_the_graph_fails_when_its_result_is_read():
    net = nn.Lambda(lambda x: (nd.take(x * 1, x, mode="raise") + 1, x.sin()))
    for index in (0, 0, 0, 7):
        x = nd.array([index])
        x.attach_grad()
        with autograd.record():
            taken, other = net(x)
    assert other.asscalar() == pytest.approx(np.sin(7))
    with pytest.raises(IndexError):
        taken.asnumpy()
