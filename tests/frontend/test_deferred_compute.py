import json
import re

import numpy as np
import pytest

from mxdc import mxnet as mx
from mxdc.frontend.engine.nodes import in_order
from mxdc.mxnet import _deferred_compute as dc
from mxdc.mxnet import autograd, gluon, nd


def declared(name, values=(1.0, -2.0, 3.0)):
    array = nd.array(values)
    dc.set_variable(array, mx.sym.var(name))
    return array


def test_reading_a_value_computes_only_what_it_needs(computed):
    x = declared("x")
    with dc.context():
        wanted, other = nd.relu(x), nd.exp(x)
    assert (wanted.shape, other.dtype, computed) == ((3,), np.float32, [])
    assert wanted.asnumpy().tolist() == [1, 0, 3]
    assert computed == ["relu"]


def test_a_shape_that_depends_on_values_is_computed_when_asked_for(computed):
    x = declared("x")
    with dc.context():
        chosen, _ = nd.contrib.boolean_mask(x, x > 0), nd.exp(x)
        assert computed == []
        assert chosen.shape == (2,)
    assert computed == ["_greater_scalar", "_contrib_boolean_mask"]


def test_a_pending_value_does_not_see_a_later_write():
    x = declared("x")
    with dc.context():
        doubled = x * 2
    x[:] = 0
    assert doubled.asnumpy().tolist() == [2, -4, 6]


def test_a_long_chain_needs_no_recursion():
    y = x = declared("x")
    with dc.context():
        for _ in range(3000):
            y = y + 1
    np.testing.assert_array_equal(y.asnumpy(), x.asnumpy() + 3000)
    assert dc.get_symbol(y).list_inputs() == ["x"]


def in_place(x):
    y = x + 1
    y += 1


def assignment(x):
    x[0] = 1


def recorded(x):
    with autograd.record():
        return x * 2


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (in_place, "Inplace operations (+=, -=, x[:]=, etc) are not supported when recording in deferred compute"),
        (assignment, "Inplace operations"),
        (recorded, "Autograd recording is not supported during deferred compute mode."),
        (lambda x: dc.get_symbol(x + nd.array([1])), "All inputs to deferred compute recording must be associated"),
        (lambda x: dc.get_symbol(nd.array([1])), "must have a deferred compute history associated with them."),
        (lambda x: dc.set_variable(x, mx.sym.var("y")), "is already associated with a different variable"),
        (lambda x: dc.set_variable(nd.array([1]), mx.sym.var("y") + 1), "expects variables as input"),
    ],
)
def test_refusals_use_mxnets_words(attempt, words):
    x = declared("x")
    with pytest.raises(mx.MXNetError, match=re.escape(words)), dc.context():
        attempt(x)
    assert not dc.is_deferred_compute()


def test_an_array_from_outside_can_change_in_place():
    counter = nd.zeros(1)
    with dc.context():
        counter += 1
        counter += 1
    assert counter.asscalar() == 2


def test_inputs_can_be_named_at_export_and_again_differently():
    a, b = nd.array([1, 2]), nd.array([3, 4])
    with dc.context():
        total = a + b
        scaled = total * a
    with pytest.raises(mx.MXNetError) as error:
        dc.get_symbol(scaled)
    assert str(error.value).count("(2,) float32, first used at test_deferred_compute.py:") == 2
    assert dc.get_symbol(total, inputs={"p": a, "q": b}).list_inputs() == ["p", "q"]
    tail = dc.get_symbol(scaled, inputs={"sum": total, "first": a})
    assert tail.eval(sum=nd.ones(2) * 5, first=b)[0].asnumpy().tolist() == [15, 20]


def test_nodes_have_stable_names_and_their_lines():
    x = declared("x")
    with dc.context():
        y = nd.tanh(x)
        y = nd.tanh(y, name="again")
    _, first, second = in_order(dc.get_symbol(y)._heads)
    assert (first.name, second.name) == ("tanh0", "again")
    file, _, line = first.origin.partition(":")
    assert second.origin == f"{file}:{int(line) + 1}"
    assert file == "test_deferred_compute.py"


class Tower(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.stem = gluon.nn.HybridSequential()
        self.stem.add(gluon.nn.Dense(2, "relu"))

    def forward(self, x):
        return mx.np.tanh(self.stem(x))


def test_a_blocks_nodes_are_named_by_its_path():
    mx.npx.set_np()
    net = Tower()
    net.initialize()
    net.hybridize()
    net(mx.np.ones((1, 3)))
    names = [node["name"] for node in json.loads(net.export(None)[0].tojson())["nodes"]]
    assert names == ["data", "stem.0.weight", "stem.0.bias", "stem.0.fwd", "stem.0.act.fwd", "tanh0"]


def test_a_branch_on_a_value_and_a_value_read_are_warned_of_with_their_lines(said):
    x = declared("x")
    with dc.context():
        y = x * 2 if x.sum() > 0 else x
        y = y * float(y.asnumpy()[0])
        nd.arange(3).asnumpy()  # the same on every call
    assert [("branch" in each.message, each.severity) for each in said] == [(True, "warning"), (False, "warning")]
    assert [each.place.partition(":")[0] for each in said] == ["test_deferred_compute.py"] * 2
