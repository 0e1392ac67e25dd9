"""MXNet 1.9.1: arrays, autograd, sparse arrays and control flow."""

import copy
import pickle

import mxnet as mx
import numpy as np
from mxnet import autograd, nd
from probe import main, raised, values


def array(*shape, seed=0):
    return nd.array(values(*shape, seed=seed))


def case_creation():
    return {
        "list": nd.array([[1, 2], [3, 4]]),
        "int64": nd.array(np.arange(3)),
        "typed": nd.array([1, 2], dtype=np.int32),
        "full": nd.full((2,), 3),
        "arange": nd.arange(1, 7, 2, repeat=2),
        "arange_ctx": nd.arange(3, ctx=mx.cpu(), dtype="int32"),
        "zeros": nd.zeros(3, mx.cpu(), "float16"),
        "eye": nd.eye(2, 3, 1),
        "linspace": nd.linspace(0, 1, 4),
        "repr": repr(nd.ones((1, 2))),
        "random": [nd.random.normal(0, 1, (2, 3)).shape, nd.random.uniform().shape, nd.random.randn(2, 1).shape],
        "sampled": nd.random.normal(nd.array([0, 1]), nd.array([1, 2]), shape=3).shape,
        "randint": np.dtype(nd.random.randint(0, 5, 3).dtype).name,
        "multinomial": nd.random.multinomial(nd.array([[0, 1], [1, 0]])),
        "old_name": nd.random_normal(shape=(2, 2)).shape,
        "pickled": pickle.loads(pickle.dumps(array(2))),
        "copied": copy.deepcopy(array(2)),
    }


def case_methods():
    x, y = array(2, 3, 4), array(2, 3, 4, seed=1)
    return {
        "arithmetic": [2 - x, 2 / (x + 3), 2**x, x % 0.3, -x, x >= y, 0 < x, nd.maximum(0, x), nd.power(abs(x), y)],  # noqa: SIM300
        "reductions": [x.sum(), x.mean(1), x.max(axis=(0, 2), keepdims=True), x.norm(), nd.norm(x, 1, 2), x.argmax(2)],
        "shapes": [
            x.reshape(-1, 4),
            x.reshape(shape=(0, -1)),
            x.T,
            x.transpose((1, 0, 2)),
            x.swapaxes(0, 2),
            x.flatten(),
        ],
        "more_shapes": [x.expand_dims(0).squeeze(), x.tile((1, 2, 1)), x.repeat(2, 0), x.flip(1), nd.moveaxis(x, 0, 2)],
        "split": x.split(3, axis=1, squeeze_axis=True),
        "split_v2": nd.split_v2(x, (1, 3), axis=2),
        "joined": [nd.concat(x, y, dim=2), nd.stack(x, y, axis=1), nd.add_n(x, y, x), nd.concatenate([x, y])],
        "positional": [
            nd.clip(x, 0, 0.5),
            nd.slice_axis(x, 1, 1, None),
            nd.one_hot(nd.array([1, 0]), 3),
            nd.topk(x, 1, 2),
        ],
        "products": [
            nd.dot(x[0], y[0], False, True),
            nd.batch_dot(x, y, transpose_b=True),
            nd.linalg.gemm2(x[0], y[0].T),
        ],
        "keywords": [
            nd.where(condition=x > 0, x=x, y=y),
            nd.take(a=x, indices=nd.array([1])),
            nd.softmax(data=x, axis=1),
        ],
        "broadcast": array(4).broadcast_to((2, 4)),
        "astype": (x * 5).astype("int32"),
        "scalars": [float(x[0, 0, 0].asscalar()), len(x), x.size, x.ndim, bool(x[0, 0, 0] != 0), str(x.context)],
        "errors": [
            raised(bool, x),
            raised(x.asscalar),
            raised(x.reshape, 5),
            raised(nd.dot, x, x),
            raised(nd.sum, x, axes=1),
            raised(x.__getitem__, 2),
        ],
    }


def case_indexing():
    x = array(3, 4, 2)
    keys = [1, -1, (1, 2, 0), slice(1, None), (slice(None), 1), (..., 0), (None, 1), slice(None, None, -1), [2, 0]]
    keys += [nd.array([1, 1]), ([0, 1], [2, 3]), (slice(None), nd.array([3, 0])), (nd.array([0, 2]), nd.array([1, 3]))]
    found = {}
    for number, key in enumerate(keys):
        changed = x.copy()
        changed[key] = 7
        x.attach_grad()
        with autograd.record():
            part = x[key]
            total = (part * part).sum()
        total.backward()
        found[number] = [x[key], part, changed.sum(), x.grad.sum()]
    return found


def case_views():
    x = nd.zeros((3, 2))
    row, flat, column, twin, alone = x[1], x.reshape((-1,)), x[:, 0], x.detach(), x.copy()
    row[:] = 1
    flat[0] = 2
    column[:] = 9
    x[2] += 3
    x[:, 1] = np.array([4, 5, 6])
    before = x + 0
    twin *= 2
    nd.elemwise_add(before, before, out=alone)
    return {"x": x, "row": row, "flat": flat, "before": before, "out": alone}


def case_autograd():
    x, w = array(3), array(3, seed=1)
    x.attach_grad()
    w.attach_grad("add")
    with autograd.record():
        y = (x * w * x).sum()
        in_place = raised(y.__iadd__, 1)
        grads = autograd.grad(y, [x, w], retain_graph=True)
    untouched = x.grad.copy()
    y.backward()
    found = {"grads": grads, "untouched": untouched, "x": x.grad.copy(), "w": w.grad, "in_place": in_place}
    found["twice"] = raised(y.backward)
    with autograd.record():
        z = nd.SoftmaxOutput(x.reshape((1, 3)), nd.array([1]))
    z.backward()
    with autograd.train_mode():
        dropped = nd.Dropout(nd.ones((200,)), p=0.5)
    return {**found, "loss_head": x.grad, "dropped": sorted(set(dropped.asnumpy().tolist())), "no_grad": array(1).grad}


def case_moving_statistics():
    x, gamma, beta, mean, var = array(4, 2), nd.ones(2), nd.zeros(2), nd.zeros(2), nd.ones(2)
    x.attach_grad()
    with autograd.record():
        y = nd.BatchNorm(x, gamma, beta, mean, var, fix_gamma=False, momentum=0.5)
    y.backward(array(4, 2, seed=1))
    return {"y": y, "mean": mean, "var": var, "grad": x.grad}


def case_third_derivative():
    x = array(3)
    x.attach_grad()
    with autograd.record():
        first = autograd.grad(nd.sin(x), x, create_graph=True)[0]
        second = autograd.grad(first, x, create_graph=True)[0]
    second.backward()
    return {"first": first, "second": second, "third": x.grad}


def case_sparse():
    import scipy.sparse

    dense = values(4, 3) * (values(4, 3, seed=1) > 0)
    csr, rows = nd.sparse.csr_matrix(dense), nd.sparse.row_sparse_array(([[1, 2, 3]], [2]), shape=(4, 3))
    weight = nd.ones((4, 3)).tostype("row_sparse")
    nd.sparse.sgd_update(weight, rows, lr=0.5, wd=0.1, out=weight)
    copied = nd.sparse.zeros("csr", (4, 3))
    copied[:] = nd.array(dense)
    nd.save("sparse.params", {"csr": csr, "rows": rows})
    return {
        "made": [csr, rows, nd.sparse.array(scipy.sparse.csr_matrix(dense)), nd.sparse.csr_matrix((2, 2)), copied],
        "parts": [csr.indptr, csr.indices, csr.data, rows.indices, csr[1], csr.asscipy().nnz],
        "arithmetic": [csr + csr, csr * csr, csr / 2, rows - rows, rows * nd.ones((4, 3)), nd.sparse.add(rows, rows)],
        "operators": [
            nd.sparse.retain(rows, nd.array([0, 2])),
            nd.sparse.abs(csr),
            csr.sum(axis=1),
            csr.astype("float64"),
        ],
        "copies": [csr.copy(), rows.copyto(nd.zeros((4, 3))), nd.zeros_like(rows)],
        "updated": weight,
        "loaded": nd.load("sparse.params"),
        "repr": repr(csr),
    }


def case_control_flow():
    xs, state = array(3, 2), array(2, seed=1)
    scanned = nd.contrib.foreach(lambda x, s: (x * s, x + s), xs, state)
    outputs, final = nd.contrib.while_loop(
        lambda i, s: i < 3, lambda i, s: ([s], [i + 1, s * 2]), [nd.zeros(1), state], max_iterations=5
    )
    chosen = nd.contrib.cond(state.sum() > 9, lambda: state, lambda: -state)
    return {"foreach": scanned, "while": [outputs[0].shape, outputs[0][:3], final], "cond": chosen}


def case_custom_operator():
    class Scale(mx.operator.CustomOp):
        def __init__(self, factor):
            self.factor = factor

        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(out_data[0], req[0], nd.array(in_data[0].asnumpy() ** 2 * self.factor))

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], out_grad[0] * in_data[0] * 2 * self.factor)

    @mx.operator.register("scaled_square")
    class Description(mx.operator.CustomOpProp):
        def __init__(self, factor):
            super().__init__(True)
            self.factor = float(factor)

        def create_operator(self, ctx, shapes, dtypes):
            return Scale(self.factor)

    x = array(3)
    x.attach_grad()
    with autograd.record():
        y = nd.Custom(x, op_type="scaled_square", factor=3)
    y.backward()
    symbolic = mx.sym.Custom(mx.sym.var("x"), op_type="scaled_square", factor=2).eval(x=x)
    return {"y": y, "grad": x.grad, "symbolic": symbolic}


def case_kvstore():
    store, out = mx.kv.create("local"), nd.zeros(2)
    store.init(3, nd.ones(2))
    store.push(3, [nd.ones(2), nd.ones(2)])
    store.pull(3, out=out)
    return {"pulled": out}


main(globals())
