import json

import numpy as np
import pytest
from mxdc.mxnet.gluon import nn

from mxdc import Partitioner, graph_pass, partitioner
from mxdc import mxnet as mx
from mxdc.mxnet import autograd, gluon, nd

X = np.random.default_rng(0).normal(size=(4, 2, 5, 5)).astype("float32")


@partitioner("test_tagged")
class Tagged(Partitioner):
    """Each dense layer on its own, with an extra input."""

    def pre_partition(self, graph, weights, options):
        self.size = int(options.get("size", 1))

    def select(self, node):
        return node.op == "FullyConnected"

    def review(self, group):
        group.add_input("tag", np.ones(self.size, "float32"))
        return True


@graph_pass("test_doubled")
def doubled(graph, weights, options):
    name = next(name for name in weights if name.endswith("conv0_weight"))
    weights[name] = weights[name] * 2
    return graph, weights


@graph_pass("test_broken")
def broken(graph, weights, options):
    weights.update({name: value * 0 for name, value in weights.items()})
    raise KeyError("halfway")


@pytest.fixture
def net():
    net = nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(nn.Conv2D(3, 3), nn.BatchNorm(), nn.Activation("relu"), nn.Dense(2))
    net.initialize(mx.init.Xavier())
    run(net)
    return net


def run(block):
    return block(nd.array(X)).asnumpy()


def operators(block):
    return [node["op"] for node in json.loads(block.export(None)[0].tojson())["nodes"] if node["op"] != "null"]


def imported(block):
    graph, params = block.export("saved")
    return gluon.SymbolBlock.imports(graph, "data", params)


def test_extra_inputs_are_parameters_through_a_chain_export_and_imports(net):
    before = run(net)
    net.optimize_for(nd.array(X), backend="test_tagged", size=3)
    net.optimize_for(nd.array(X), backend="default", backend_opts={"op_names": ["Activation"]}, clear=False)
    again = imported(net)
    for block in (net, again):
        assert block.collect_params()["tag"].shape == (3,)
        np.testing.assert_allclose(run(block), before, rtol=1e-5)
    assert operators(net) == operators(again) == ["Convolution", "BatchNorm", "_CachedOp", "_CachedOp"]


@pytest.mark.parametrize("as_symbol_block", [False, True])
def test_clear_starts_from_the_original_and_notes_it_unless_asked(net, said, as_symbol_block):
    net.hybridize()
    before = run(net)
    block = imported(net) if as_symbol_block else net
    block.optimize_for(nd.array(X), backend="test_tagged")
    block.optimize_for(nd.array(X), backend="test_doubled", clear=True)
    assert said == []
    assert "tag" not in block.collect_params()
    assert not np.allclose(run(block), before)
    block.optimize_for(nd.array(X), backend="test_tagged")
    assert [(each.code, "`test_doubled`" in each.message) for each in said] == [("clear", True)]
    np.testing.assert_allclose(run(block), before, rtol=1e-5)


def test_hybridize_applies_its_backends_at_the_next_call(net):
    before = run(net)
    net.hybridize(backend="fuse")
    net.hybridize(backend="test_tagged", backend_opts={"size": 2}, clear=False, static_alloc=True)
    np.testing.assert_allclose(run(net), before, rtol=1e-4, atol=1e-6)
    assert "BatchNorm" not in operators(net)
    net.hybridize()
    run(net)
    assert operators(net) == ["Convolution", "BatchNorm", "Activation", "FullyConnected"]


@pytest.mark.parametrize("backend", ["test_broken", "no_such_backend"])
@pytest.mark.parametrize("at_once", [False, True])
def test_a_failure_leaves_the_block_as_it_was(net, backend, at_once):
    net.optimize_for(nd.array(X), backend="test_tagged")
    before, graph = run(net), operators(net)
    with pytest.raises(mx.MXNetError, match=backend):
        net.optimize_for(nd.array(X), backend=backend) if at_once else net.hybridize(backend=backend)
        run(net)
    assert operators(net) == graph
    np.testing.assert_array_equal(run(net), before)


def test_a_partitioned_block_trains_like_the_original(net):
    def step():
        net[1].running_mean.set_data(nd.zeros(3))
        with autograd.record():
            y = net(nd.array(X)) ** 2
        y.backward()
        return net[0].weight.grad().asnumpy(), net[1].running_mean.data().asnumpy()

    expected = step()
    net.optimize_for(nd.array(X), backend="default", op_names="Convolution,BatchNorm")
    for got, wanted in zip(step(), expected, strict=True):
        assert wanted.any()
        np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-5)


def test_a_symbol_edits_the_dicts_of_its_arrays(net):
    symbol, before = net(mx.sym.var("data")), run(net)
    arrays = {name: parameter.data() for name, parameter in net.collect_params().items()}
    aux = {name: arrays.pop(name) for name in symbol.list_auxiliary_states()}
    args = arrays | {"data": nd.array(X)}
    result = symbol.optimize_for("inference", args, aux).optimize_for("test_tagged", args, aux, size=2)
    assert (sorted(args), aux) == (sorted(result.list_arguments()), {})
    assert args["tag"].shape == (2,)
    np.testing.assert_allclose(result.bind(mx.cpu(), args).forward()[0].asnumpy(), before, rtol=1e-4, atol=1e-6)
    np.testing.assert_array_equal(run(net), before)
