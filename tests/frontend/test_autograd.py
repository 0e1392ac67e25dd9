"""The tape: gradients through integers, and sums of many terms."""

import tracemalloc

import numpy as np
import pytest

import mxdc
from mxdc import mxnet as mx
from support.graphs import Sketch


def weighted(value):
    return mx.nd.array([2.7, -3.2, 0.4, 300]) * value.astype("float32")


# The gradients at 1.5, -2.5, 3.25, 4 are those of MXNet 1.9.1 and 2.0.0b1.
THROUGH_INTEGERS = {
    "int32": (lambda x: x.astype("int32"), [2, -3, 0, 300]),
    "int8": (lambda x: x.astype("int8"), [2, -3, 0, 44]),
    "uint8": (lambda x: x.astype("uint8"), [2, 253, 0, 44]),
    "bool": (lambda x: x.astype("bool"), [1, 1, 1, 1]),
    "product": (lambda x: x.astype("int32") * x.astype("int32"), [4, 12, 0, 2400]),
    "halved": (lambda x: x.astype("int32") / 2, [1, -1, 0, 150]),
    "scaled": (lambda x: x.astype("int32") * 2.5, [4, -6, 0, 600]),
    "clipped": (lambda x: x.astype("int32").clip(-1, 3), [2, 0, 0, 0]),
    "comparison": (lambda x: (x > 0).astype("int32"), [0, 0, 0, 0]),
    "indices": (lambda x: x.topk(k=4, dtype="int32"), [0, 0, 0, 0]),
}


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize("case", THROUGH_INTEGERS)
def test_a_gradient_passes_through_integers(case, hybridized):
    function, expected = THROUGH_INTEGERS[case]
    block = mx.gluon.nn.HybridLambda(lambda _, x: function(x))
    block.hybridize(hybridized)
    x = mx.nd.array([1.5, -2.5, 3.25, 4])
    x.attach_grad()
    with mx.autograd.record():
        y = weighted(block(x))
    y.backward()
    assert x.grad.asnumpy().tolist() == expected


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize(
    ("function", "expected"),
    [(lambda x: x.square(), [2, -4, 6, 8]), (lambda x: 100 / x, [-100, -25, -11, -6])],  # as in MXNet 1.9.1
)
def test_an_integer_array_has_a_gradient(function, expected, hybridized):
    block = mx.gluon.nn.HybridLambda(lambda _, x: function(x))
    block.hybridize(hybridized)
    x = mx.nd.array([1, -2, 3, 4], dtype="int32")
    x.attach_grad()
    with mx.autograd.record():
        y = block(x)
    y.backward()
    assert (x.grad.asnumpy().tolist(), x.grad.dtype) == (expected, np.int32)


def test_an_integer_variable_gets_a_gradient_only_by_its_exact_name():
    sketch = Sketch()
    model = sketch.model(sketch.add("square", sketch.var("data"))).given({"data": np.int32([1, -2])})
    assert mxdc.backward(mxdc.plan(model, grad_req={"*": "write"})) == {}
    assert mxdc.backward(mxdc.plan(model, grad_req={"data": "write"}))["data"].tolist() == [2, -4]


def test_terms_are_summed_as_they_arrive():
    x = mx.nd.ones((100, 1000))
    x.attach_grad()
    with mx.autograd.record():
        total = sum(x[row].sum() * row for row in range(100))
    total.asnumpy()
    tracemalloc.start()
    total.backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * 4 * x.size
    np.testing.assert_array_equal(x.grad.asnumpy()[:, 0], np.arange(100))


def test_a_sum_that_is_handed_to_two_inputs_is_not_added_to_in_place():
    a, b = mx.nd.ones(2), mx.nd.ones(2)
    a.attach_grad()
    b.attach_grad()
    with mx.autograd.record():
        early = a * 10
        shared = a + b
        y = early + shared * 1 + shared * 2 + shared * 3
    y.backward()
    assert (a.grad.asnumpy().tolist(), b.grad.asnumpy().tolist()) == ([16, 16], [6, 6])


@pytest.mark.parametrize("key", [np.s_[:, None], np.s_[1:, None, 0], np.s_[..., None], np.s_[None, ::-1, None]])
def test_a_recorded_assignment_takes_new_axes(key):
    expected = np.zeros((3, 2), "float32")
    value = np.arange(expected[key].size, dtype="float32").reshape(expected[key].shape)
    expected[key] = value
    source = mx.nd.array(value)
    source.attach_grad()
    target = mx.nd.zeros((3, 2))
    with mx.autograd.record():
        target[key] = source
    np.testing.assert_array_equal(target.asnumpy(), expected)


@pytest.mark.parametrize("active", [False, True])
def test_a_custom_operators_backward_sees_what_its_forward_drew(active):
    class Masked(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.mask = mx.nd.random.uniform(shape=in_data[0].shape)
            self.assign(out_data[0], req[0], in_data[0] * self.mask)

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], out_grad[0] * self.mask)

    @mx.operator.register("masked")
    class MaskedProp(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Masked()

    net = mx.gluon.nn.HybridLambda(lambda F, x: F.Custom(F.Custom(x, op_type="masked"), op_type="masked"))
    net.hybridize(active)
    x = mx.nd.ones(5)
    x.attach_grad()
    with mx.autograd.record():
        y = net(x)
    y.backward()
    np.testing.assert_allclose(x.grad.asnumpy(), y.asnumpy(), rtol=1e-6)
