"""The helpers of `mx.test_utils` pass what is right, and fail what is wrong."""

import numpy as np
import pytest

from mxdc import mxnet as mx

utils = mx.test_utils
X = np.array([[0.5, -1.0, 2.0]], "float32")


def test_a_wrong_numeric_gradient_is_found():
    x = mx.sym.var("x")
    utils.check_numeric_gradient(mx.sym.tanh(x), [X], grad_nodes={"x": "add"})
    with pytest.raises(AssertionError, match="gradient of x"):
        utils.check_numeric_gradient(x * mx.sym.BlockGrad(x), [X])


@pytest.mark.parametrize("req", ["write", "add"])
def test_wrong_expected_values_are_found(req):
    square = mx.sym.square(mx.sym.var("x"))
    utils.check_symbolic_forward(square, [X], [X * X])
    utils.check_symbolic_backward(square, [X], [X], [2 * X * X], grad_req=req)
    with pytest.raises(AssertionError):
        utils.check_symbolic_forward(square, [X], [X])
    with pytest.raises(AssertionError):
        utils.check_symbolic_backward(square, [X], [X], [2 * X], grad_req=req)


def test_symbols_and_optimizers_that_disagree_are_found():
    x = mx.sym.var("x")
    setups = [{"ctx": mx.cpu(), "x": (2, 3), "type_dict": {"x": kind}} for kind in ("float32", "float64")]
    utils.check_consistency(x.tanh(), setups)
    with pytest.raises(AssertionError):
        utils.check_consistency([mx.sym.tanh(x, name="y"), mx.sym.sin(x, name="y")], setups)
    utils.compare_optimizer(mx.optimizer.SGD(), mx.optimizer.NAG(), (3, 2), "float32", g_stype="row_sparse")
    with pytest.raises(AssertionError):
        utils.compare_optimizer(mx.optimizer.SGD(), mx.optimizer.Signum(), [(3, 2), (4,)], "float32")


@pytest.mark.parametrize(("stype", "stored"), [("csr", 6), ("row_sparse", 8)])
def test_sparse_inputs_hold_what_was_asked_for(stype, stored):
    array = utils.create_sparse_array((3, 4), stype, data_init=2, rsp_indices=[2, 0])
    assert (array.stype, array.asnumpy().sum()) == (stype, 2 * stored)


def test_a_generator_of_another_distribution_is_found():
    rng = np.random.default_rng(0)
    buckets, chances = utils.gen_buckets_probs_with_ppf(lambda share: share, 5)
    utils.verify_generator(rng.random, buckets, chances, 2000)
    with pytest.raises(AssertionError):
        utils.verify_generator(lambda count: rng.random(count) ** 2, buckets, chances, 2000)
