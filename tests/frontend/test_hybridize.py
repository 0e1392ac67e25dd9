import copy

import numpy as np
import pytest
from mxdc.mxnet.gluon import nn

from mxdc import mxnet as mx
from mxdc.mxnet import autograd, gluon, nd

POINTS = np.array([[0.3, -0.7, 1.1], [0.9, 0.2, -0.4]], np.float32)


def tracked():
    x = nd.array(POINTS)
    x.attach_grad()
    return x


def test_a_function_is_traced_once_for_each_shape_and_dtype():
    seen = []

    @mx.hybridize
    def scaled(x, factor=2):
        seen.append((x.shape, factor))
        return {"y": x * x.shape[0] * factor}

    for x in (nd.ones(2), nd.zeros(2), nd.ones(3), nd.ones(3, dtype="float64")):
        np.testing.assert_array_equal(scaled(x)["y"].asnumpy(), x.asnumpy() * len(x) * 2)
    assert scaled(nd.ones(2), factor=5)["y"].asnumpy().tolist() == [10, 10]
    assert seen == [((2,), 2), ((3,), 2), ((3,), 2), ((2,), 5)]


@pytest.mark.parametrize("static", [False, True])
def test_a_function_trains_the_blocks_that_it_calls(static):
    dense = nn.Dense(1, use_bias=False, weight_initializer="ones")
    dense.initialize()
    squared = mx.hybridize(static_alloc=static, static_shape=static)(lambda x: dense(x) ** 2)
    with autograd.record():
        y = squared(nd.array(POINTS))
    y.backward()
    np.testing.assert_allclose(dense.weight.grad().asnumpy(), [2 * POINTS.sum(1) @ POINTS], rtol=1e-5)


def test_copies_between_devices_run_in_a_graph_with_one_note(said):
    moved = mx.hybridize(lambda x: (x.as_in_context(mx.gpu()) * 2).copyto(mx.gpu(1)))
    x = tracked()
    with autograd.record():
        y = moved(x)
    y.backward()
    np.testing.assert_array_equal(y.asnumpy(), POINTS * 2)
    np.testing.assert_array_equal(x.grad.asnumpy(), np.full((2, 3), 2))
    assert [each.code for each in said] == ["gpu"]


class Calling(gluon.HybridBlock):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.hybridize()

    def hybrid_forward(self, F, x):
        return self.function(F, x)


def test_a_second_derivative_through_a_hybridized_block():
    x = tracked()
    with autograd.record():
        (slope,) = autograd.grad(Calling(lambda F, x: F.sin(x) * x)(x), [x], create_graph=True)
    slope.backward()
    np.testing.assert_allclose(slope.asnumpy(), POINTS * np.cos(POINTS) + np.sin(POINTS), rtol=1e-5)
    np.testing.assert_allclose(x.grad.asnumpy(), 2 * np.cos(POINTS) - POINTS * np.sin(POINTS), rtol=1e-5)


@pytest.mark.parametrize("hybridized", [False, True])
def test_a_differentiable_gradient_uses_the_same_dropout_mask(hybridized):
    block = Calling(lambda F, x: F.Dropout(x * x, p=0.5))
    block.hybridize(hybridized)
    x = nd.ones(64)
    x.attach_grad()
    with autograd.record():
        y = block(x)
        (slope,) = autograd.grad(y, [x], create_graph=True)
    slope.backward()
    assert set(y.asnumpy()) == {0, 2}
    np.testing.assert_array_equal(slope.asnumpy(), 2 * y.asnumpy())
    np.testing.assert_array_equal(x.grad.asnumpy(), 2 * y.asnumpy())


def test_an_operator_without_a_second_derivative_is_named():
    looping = Calling(lambda F, x: F.contrib.foreach(lambda row, _: (row * row, []), x, [])[0])
    x = tracked()
    with autograd.record(), pytest.raises(mx.MXNetError, match="_foreach has no second derivative"):
        autograd.grad(looping(x), [x], create_graph=True)


def test_grad_inside_a_function_becomes_part_of_its_graph():
    @mx.hybridize
    def slopes(x):
        inner = x * x
        return autograd.grad(nd.sin(inner), [x, inner])

    x = tracked()
    with autograd.record():
        by_x, by_inner = slopes(x)
    by_x.backward()
    squares = POINTS**2
    np.testing.assert_allclose(by_inner.asnumpy(), np.cos(squares), rtol=1e-5)
    np.testing.assert_allclose(by_x.asnumpy(), 2 * POINTS * np.cos(squares), rtol=1e-5)
    np.testing.assert_allclose(x.grad.asnumpy(), 2 * np.cos(squares) - 4 * squares * np.sin(squares), rtol=1e-4)


def test_grad_inside_a_function_sees_the_dropout_mask_of_its_forward_pass():
    @mx.hybridize
    def both(x):
        y = nd.Dropout(x, p=0.5)
        return y, autograd.grad(y, [x])[0]

    with autograd.train_mode():
        y, slope = both(nd.ones(64))
    assert set(y.asnumpy()) == {0, 2}
    np.testing.assert_array_equal(slope.asnumpy(), y.asnumpy())
    assert set(both(nd.ones(64))[1].asnumpy()) == {1}


class Shaped(gluon.HybridBlock):
    def forward(self, x):
        return x.reshape((x.shape[0] * x.shape[1],))


def test_both_styles_mix_in_one_graph():
    net = nn.HybridSequential()
    net.add(Calling(lambda F, x: F.relu(x)), Shaped(), Calling(lambda F, x: x + 1))
    net.hybridize()
    for x in (POINTS, POINTS[:1]):
        np.testing.assert_array_equal(net(nd.array(x)).asnumpy(), np.maximum(x, 0).ravel() + 1)
    assert net.export(None)[0].list_arguments() == ["data"]


def test_unread_results_do_not_pile_up(tracing, computed):
    block, total = Calling(lambda F, x: x + 1), 0
    for _ in range(30):
        total = total + block(nd.ones(1))
    assert 20 <= computed.count("graph") < 30
    assert total.asscalar() == 60


def test_static_shape_needs_static_alloc():
    block = Calling(lambda F, x: x + 1)
    block.hybridize(static_shape=True)
    with pytest.raises(mx.MXNetError, match="static_alloc must be True when static_shape is True"):
        block(nd.ones(1))


def test_a_copy_of_a_block_has_weights_and_gradients_of_its_own():
    net = nn.Dense(1, in_units=3, weight_initializer="ones")
    net.initialize()
    net.hybridize()
    net(nd.array(POINTS))
    twin = copy.deepcopy(net)
    twin.weight.data()[:] = 2
    with autograd.record():
        y = twin(nd.array(POINTS))
    y.backward()
    np.testing.assert_allclose(y.asnumpy(), 2 * net(nd.array(POINTS)).asnumpy())
    np.testing.assert_allclose(twin.weight.grad().asnumpy(), [POINTS.sum(0)], rtol=1e-5)
    assert not net.weight.grad().asnumpy().any()


def test_trainer_states_survive_a_file():
    def trained(steps, resume=False):
        weight = gluon.Parameter("weight", shape=(2,), init=mx.init.Constant(start[0]))
        weight.initialize()
        trainer = gluon.Trainer([weight], "adam", {"learning_rate": 0.1})
        if resume:
            trainer.load_states("trainer.states")
        for _ in range(steps):
            with autograd.record():
                cost = weight.data() ** 4
            cost.backward()
            trainer.step(1)
        trainer.save_states("trainer.states")
        return weight.data().asnumpy()

    start = [1.0]
    straight = trained(4)
    start = [trained(2)]
    np.testing.assert_array_equal(trained(2, resume=True), straight)


@pytest.mark.parametrize("path", ["nd.nothing", "sym.contrib.nothing", "gluon.nn.Nothing", "nothing", "np.nothing"])
def test_a_name_that_is_lacking_says_so(path):
    *owners, name = path.split(".")
    owner = mx
    for each in owners:
        owner = getattr(owner, each)
    with pytest.raises(AttributeError, match=f"stand-in for MXNet has no `mxnet.*{name}`"):
        getattr(owner, name)


def test_nothing_is_downloaded(tmp_path):
    vision = gluon.model_zoo.vision
    for attempt in (
        lambda: vision.mobilenet0_25(pretrained=True, root=tmp_path),
        lambda: gluon.data.vision.MNIST(tmp_path),
        lambda: gluon.utils.download("https://example.invalid/file.zip"),
    ):
        with pytest.raises(mx.MXNetError, match="downloads nothing"):
            attempt()
    net = vision.mobilenet0_25()
    net.initialize()
    net(nd.ones((1, 3, 32, 32)))
    net.save_parameters("mobilenet0.25-0123abcd.params")
    loaded = vision.mobilenet0_25(pretrained=True, root=tmp_path)
    np.testing.assert_array_equal(loaded.output.weight.data().asnumpy(), net.output.weight.data().asnumpy())
