"""MXNet 2.0.0b1: Gluon, numpy-like arrays and deferred compute."""

import mxnet as mx
import numpy as onp
from gluon_common import *  # noqa: F403
from gluon_common import array, both_ways
from mxnet import _deferred_compute as dc
from mxnet import autograd, gluon, np, npx
from mxnet.gluon import nn
from probe import main, raised


class Calling(gluon.HybridBlock):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def case_creation():
    return {
        "arrays": [
            np.array([1, 2]),
            np.array(onp.arange(2)),
            np.array(3.0),
            np.array([1], dtype="int32"),
            np.array([True]),
        ],
        "filled": [
            np.zeros(2),
            np.ones((1, 2), dtype="int32"),
            np.full((2,), 3),
            np.full((2,), 0.5),
            np.zeros_like(array(2)),
        ],
        "ranges": [np.arange(1, 4), np.arange(3, dtype="int64"), np.linspace(0, 1, 3), np.eye(2, k=1), np.identity(2)],
        "random": [np.random.normal().shape, np.random.uniform(size=(2, 1)).shape, np.random.rand(2).shape],
        "dtypes": [str(np.random.randint(0, 3, (2,)).dtype), str(np.random.choice(3, 2).dtype)],
        "text": [repr(np.ones((2, 2))), str(np.ones(2)), repr(np.ones(()).astype("int32")), f"{np.ones(()):.2f}"],
    }


def case_functions():
    x, y, whole = array(2, 3), array(2, 3, seed=1), np.arange(6).reshape(2, 3).astype("int32")
    return {
        "arithmetic": [2 - x, 2 / (x + 3), 2**x, x % 0.3, x // 0.3, -x, abs(x), x @ y.T, x + onp.ones(3, "float32")],
        "integers": [whole / 2, whole * 2, whole * 0.5, whole + x, whole.sum(), whole.mean(), whole**2],
        "logic": [x > y, 0 < x, (x > 0) & (y > 0), ~(x > 0), (x > 0).sum(), (x > 0).any(), np.all(x > 0, axis=0)],  # noqa: SIM300
        "reductions": [
            x.sum(),
            x.mean(0),
            x.max(axis=1, keepdims=True),
            x.std(),
            np.var(x, 1),
            x.argmax(),
            x.cumsum(1),
            np.prod(x),
        ],
        "shapes": [
            x.T,
            x.flatten(),
            x.reshape(-1, 2),
            np.expand_dims(x, 1).squeeze(),
            np.tile(x, 2),
            np.repeat(x, 2, 1),
        ],
        "moved": [
            np.flip(x),
            np.roll(x, 1, 1),
            np.moveaxis(x, 0, 1),
            np.broadcast_to(x, (2, 2, 3)),
            np.pad(x, ((1, 0), (0, 1))),
        ],
        "joined": [
            np.concatenate([x, y], 1),
            np.stack([x, y], -1),
            np.vstack([x, y]),
            np.hstack([x, y]),
            np.append(x, y),
        ],
        "split": [np.split(x, [1], 1), np.array_split(x, 2, 1)],
        "choice": [
            np.where(x > 0, x, 0),
            np.where(x > 0, 1.0, y),
            np.clip(x, 0, None),
            np.maximum(x, y),
            np.take(x, np.array([4])),
        ],
        "order": [np.sort(x), np.argsort(x), np.unique(whole // 2), np.nonzero(x > 0.1), np.median(x), np.around(x, 1)],
        "products": [
            np.dot(x, y.T),
            np.einsum("ij,kj->ik", x, y),
            np.outer(x[0], y[0]),
            np.tensordot(x, y),
            np.trace(x),
            np.tril(x),
        ],
        "linalg": [
            np.linalg.norm(x),
            np.linalg.norm(x, axis=1),
            np.linalg.norm(x[0], 1),
            np.linalg.inv(x[:, :2]),
            np.linalg.det(x[:, :2]),
        ],
        "scalars": [x[0, 0].item(), x.tolist()[0], int(whole[1, 1]), [0, 1, 2][whole[0, 1]], np.exp(0.0), np.pi],
        "more": [
            x[:, np.newaxis],
            np.cross(x, y),
            np.tri(2),
            np.atleast_3d(x),
            np.unique(whole % 2, return_counts=True),
        ],
        "mixed": [onp.float32(2) * x, onp.ones(3, "float32") - x, sum([x, y]), x * True, x == x, np.power(2, x)],
        "others": [np.meshgrid(x[0], y[0]), np.diag(x[0]), np.average(x, 1, x[0] + 2), np.isnan(x), np.allclose(x, x)],
    }


def case_extensions():
    x, weight = array(2, 3), array(4, 3, seed=1)
    npx.savez("arrays.npz", x=x)
    return {
        "activations": [
            npx.relu(x),
            npx.softmax(x),
            npx.log_softmax(x, axis=0),
            npx.activation(x, "tanh"),
            npx.leaky_relu(x),
        ],
        "layers": [
            npx.fully_connected(x, weight, num_hidden=4),
            npx.embedding(np.array([1]), weight, 4, 3),
            npx.dropout(x),
        ],
        "choices": [
            npx.pick(x, np.array([0, 2])),
            npx.topk(x, k=2),
            npx.one_hot(np.array([1]), 3),
            npx.arange_like(x, axis=1),
        ],
        "masks": [npx.sequence_mask(x, np.array([1, 2]), True, value=-1, axis=1), npx.masked_softmax(x, x > 0)],
        "shapes": [
            npx.reshape(x, (-2, -1, 1)),
            npx.batch_flatten(x),
            npx.batch_dot(x[None], x[None], transpose_b=True),
        ],
        "signatures": [
            npx.softmax(x, None, 0),
            npx.softmax(x, length=np.array([1, 2], dtype="int32"), use_length=True),
            npx.fully_connected(x, weight, array(4), 4, no_bias=False),
            npx.fully_connected(x, weight, array(4), num_hidden=4),
            npx.pooling(x[None], (2,), (1,), pool_type="avg"),
            npx.convolution(x[None], array(1, 2, 2), kernel=(2,), no_bias=True),
            npx.batch_norm(x, gamma=array(3), beta=array(3), running_mean=array(3), running_var=np.ones(3)),
        ],
        "loaded": npx.load("arrays.npz"),
        "devices": [str(npx.cpu()), str(x.device), npx.is_np_array(), str(x.to_device(mx.cpu(1)).device)],
    }


def case_indexing():
    x = array(3, 4)
    keys = [1, (1, 2), (slice(None), -1), (..., None), [2, 0], np.array([1, 1], dtype="int32"), x > 0, x[:, 0] > 0]
    keys += [([0, 1, 2], np.array([3, 0, 1], dtype="int32")), slice(2, 2)]
    found = {}
    for number, key in enumerate(keys):
        changed = x.copy()
        changed[key] = 7
        found[number] = [x[key], changed.sum()]
    x.attach_grad()
    with autograd.record():
        total = (x[x > 0] ** 2).sum() + x[[0, 1], [1, 2]].sum() + x[1:, ::2].sum() + x[0, 0]
    total.backward()
    return {**found, "grad": x.grad}


def case_traced_functions():
    def scan(xs, h):
        return npx.foreach(lambda x, s: (x * s, s + x), xs, h)

    def loop(i, h):
        return npx.while_loop(lambda i, h: i < 3, lambda i, h: (h, [i + 1, h * 2]), [i, h], max_iterations=3)[1][1]

    frozen = Calling(lambda x: x.reshape(-1, 2).sum(axis=0) * x.shape[0])
    frozen.hybridize()
    masking = Calling(lambda x: x[x > 0] * 2)
    masking.hybridize()
    looping = Calling(loop)
    looping.hybridize()
    return {
        "mask": masking(array(2, 3)),
        "slices": both_ways(Calling(lambda x: np.concatenate([x[0], x[-1] * np.arange(3)])), array(2, 3)),
        "scan": both_ways(Calling(scan), array(3, 2), array(2, seed=1))[:3],  # MXNet's gradient is not the derivative
        "loop": looping(np.zeros(1), array(2)),
        "frozen": [frozen(array(2, 2)), frozen(array(3, 2))],
    }


def case_blocks():
    net = nn.HybridSequential()
    net.add(nn.Dense(2), nn.BatchNorm())
    before = net[0].weight.shape
    net.initialize()
    net.hybridize()
    net(array(2, 3))
    symbol, arrays = net.export(None)
    net.save_parameters("net.params")
    net.setattr("grad_req", "null")
    return {
        "names": [
            list(net.collect_params()),
            list(net.collect_params(".*weight")),
            list(net[0].params),
            net[0].weight.name,
        ],
        "shapes": [before, net[0].weight.shape, net[0].weight.grad_req],
        "saved": sorted(onp.load("net.params")),
        "exported": [symbol.list_arguments(), sorted(arrays)],
    }


def case_deferred():
    x, weight = array(2, 3), array(3, 2, seed=1)
    dc.set_variable([x, weight], [mx.sym.var(name).as_np_ndarray() for name in ("x", "weight")])
    with dc.context():
        parts = np.split(x @ weight, 2, axis=1)
        results = [x[1], x[:, 1:].astype("float64"), parts[1] + np.arange(2), x[x > 0], x.copy().reshape(3, 2), x]
        with dc.context(False):
            paused = dc.is_deferred_compute()
    symbol = dc.get_symbol(results, sym_cls=mx.sym.np._Symbol)
    fresh = {"x": array(2, 3, seed=2), "weight": weight.copy()}
    dc.clear(x)
    return {
        "values": results,
        "paused": paused,
        "inputs": symbol.list_inputs(),
        "replayed": mx.nd.CachedOp(symbol)(*(fresh[name] for name in symbol.list_inputs())),
        "cleared": raised(dc.get_symbol, x),
    }


def case_children():
    class Chain(gluon.Block):
        def forward(self, x):
            for child in self._children.values():
                x = child()(x)
            return x

    net, layer = Chain(), nn.Activation("relu")
    net.register_child(layer)
    return {"called": net(array(3))}


def case_refusals():
    def refused(function):
        block = Calling(function)
        block.hybridize()
        return raised(block, array(2))

    x, outside = array(2), array(2)
    dc.set_variable(x, mx.sym.var("x").as_np_ndarray())
    return {
        "blocks": [
            refused(lambda x: x.__iadd__(1)),
            refused(lambda x: x + outside),
            refused(lambda x: x[onp.array([0])]),
        ],
        "twice": raised(dc.set_variable, x, mx.sym.var("again").as_np_ndarray()),
        "no_variable": raised(dc.set_variable, outside, mx.sym.var("a") + 1),
    }


def case_numpy_functions_in_a_graph():
    functions = {
        "median": lambda x: np.median(x, 1),
        "quantile": lambda x: np.quantile(x, 0.3, 0, interpolation="lower", keepdims=True),
        "delete": lambda x: np.delete(np.delete(x, 1, 0), slice(0, 3, 2), 1),
        "insert": lambda x: np.insert(x, 1, x[0], 0),
        "ediff1d": lambda x: np.ediff1d(x, to_begin=2.0),
        "polyval": lambda x: np.polyval(x[0], x),
        "window": lambda x: x * np.hanning(3) + np.logspace(0, 1, 3),
        "average": lambda x: np.average(x, 1, x * x, returned=True),
        "nuclear": lambda x: np.linalg.norm(x, "nuc", (0, 1)),
        "rows": lambda x: np.linalg.norm(x, onp.inf, (0, 1)),
        "eigvalsh": np.linalg.eigvalsh,
        "tensorinv": lambda x: np.linalg.tensorinv(x, 1),
    }
    found = {}
    for name, function in functions.items():
        block = Calling(function)
        block.hybridize()
        found[name] = block(array(3, 3))
    return found


def case_numpy_functions_that_write():
    x = np.zeros((2, 2))
    np.fill_diagonal(x, 3)
    npx.save("one.npy", x)
    return {"filled": x, "by_numpy": onp.load("one.npy"), "loaded": npx.load("one.npy")}


def case_samplers_have_gradients():
    found = {}
    for name in ("logistic", "gumbel", "exponential", "rayleigh"):
        scale = np.ones(3)
        scale.attach_grad()
        with autograd.record():
            drawn = getattr(np.random, name)(scale=scale, size=(2, 3))
        drawn.backward()
        found[name] = [drawn.shape, bool(onp.allclose(scale.grad.asnumpy(), drawn.sum(0).asnumpy(), atol=1e-5))]
    return found | {"one": np.random.gamma(2.0).shape, "batch": npx.random.normal_n(scale, 1, batch_shape=2).shape}


main(globals())
