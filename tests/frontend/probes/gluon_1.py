"""MXNet 1.9.1: Gluon."""

import json

import mxnet as mx
from gluon_common import *  # noqa: F403
from gluon_common import array, both_ways
from mxnet import autograd, gluon
from mxnet.gluon import nn, rnn
from probe import fill, main, raised


def small_net():
    with mx.name.NameManager():
        net = nn.HybridSequential()
        with net.name_scope():
            net.add(nn.Conv2D(2, 3, padding=1, activation="relu"), nn.BatchNorm(), nn.MaxPool2D(), nn.Flatten())
            net.add(nn.Dropout(0.0), nn.Dense(3))
    net.initialize()
    net(array(2, 1, 4, 4))
    return fill(net)


def case_names():
    net = small_net()
    with mx.name.NameManager():
        others = [
            rnn.LSTM(2, bidirectional=True),
            rnn.GRUCell(2),
            nn.Embedding(2, 2),
            nn.PReLU(),
            nn.Conv2DTranspose(1, 1),
        ]
    graph = json.loads(net(mx.sym.var("data")).tojson())
    return {
        "nodes": [f"{node['name']}:{node['op']}" for node in graph["nodes"]],
        "others": [list(block.collect_params().keys()) for block in others],
        "recurrent": [node["name"] for node in json.loads(others[0](mx.sym.var("data")).tojson())["nodes"]],
        "text": repr(net),
        "slice": [len(net[1:3]), net[1:3].prefix, net[-1].name],
    }


def case_one_block_called_twice():
    net = small_net()
    net.hybridize(static_alloc=True)
    with autograd.record():
        total = net(array(2, 1, 4, 4)).sum() + 2 * net(array(2, 1, 4, 4, seed=1)).sum()
    total.backward()
    return {"grad": net[0].weight.grad(), "mean": net[1].running_mean.data(), "var": net[1].running_var.data()}


def case_two_devices():
    net, devices = nn.Dense(2, in_units=3), [mx.cpu(0), mx.cpu(1)]
    net.initialize(ctx=devices)
    trainer = gluon.Trainer(fill(net).collect_params(), "sgd")
    with autograd.record():
        losses = [net(part) ** 2 for part in gluon.utils.split_and_load(array(4, 3), devices)]
    for each in losses:
        each.backward()
    trainer.step(4)
    return {"weights": net.weight.list_data(), "devices": [str(each.context) for each in losses]}


def case_hooks_and_features():
    net, seen = small_net(), []
    handle = net[0].register_forward_hook(lambda block, inputs, output: seen.append([len(inputs), output.shape]))
    net(array(1, 1, 4, 4))
    handle.detach()
    data = mx.sym.var("data")
    inner = net(data).get_internals()
    features = gluon.SymbolBlock([inner[net[2].prefix + "fwd_output"], net(data)], data, net.collect_params())
    outer = nn.HybridSequential()
    outer.add(gluon.SymbolBlock(net(data), data, net.collect_params()), nn.Activation("tanh"))
    outer.hybridize()
    return {"seen": seen, "features": features(array(2, 1, 4, 4)), "nested": outer(array(2, 1, 4, 4))}


def case_files_and_casts():
    net, other = small_net(), small_net()
    net.collect_params().save("by_name.params", net.prefix)
    other.initialize(mx.init.Zero(), force_reinit=True)
    other.load_parameters("by_name.params")
    net.save_parameters("by_path.params")
    net.cast("float64")
    return {
        "loaded": other[5].weight.data(),
        "cast": net(array(2, 1, 4, 4).astype("float64")),
        "errors": [
            raised(net.load_parameters, "by_path.params"),
            raised(other[:1].load_parameters, "by_path.params"),
            raised(other.export, "never"),
            raised(nn.Dense(2, in_units=2), array(1, 2)),
            raised(other.add, nn.Sequential()),
            raised(other[5].weight.set_data, array(2, 2)),
            raised(gluon.Trainer(other.collect_params(), "sgd").step, 1),
        ],
    }


def case_sparse_parameter():
    table = gluon.Parameter("table", shape=(4, 2), stype="row_sparse", grad_stype="row_sparse", init="ones")
    table.initialize()
    trainer, rows = gluon.Trainer([table], "sgd"), mx.nd.array([3, 1, 3])
    with autograd.record():
        part = table.row_sparse_data(rows)
        total = mx.nd.Embedding(rows, part, input_dim=4, output_dim=2, sparse_grad=True).sum()
    total.backward()
    found = {"part": part.copy(), "grad": table.grad().copy(), "dense": raised(table.data)}
    trainer.step(1)
    return {**found, "after": table.row_sparse_data(mx.nd.arange(4))}


def case_own_pieces():
    class Halves(mx.init.Initializer):
        def _init_weight(self, name, data):
            data[:] = 0.5 if "dense" in name else 1

    class Signs(mx.optimizer.Optimizer):
        def update(self, index, weight, grad, state):
            self._update_count(index)
            weight[:] -= self._get_lr(index) * grad.sign()

    class Counting(gluon.HybridBlock):
        def hybrid_forward(self, F, x):
            steps, (_, total) = F.contrib.while_loop(
                lambda i, s: i < 2, lambda i, s: (s, [i + 1, s * x]), [F.zeros(1), x], max_iterations=2
            )
            return F.contrib.cond(F.sum(total) > 0, lambda: total + 1, lambda: -total), steps

    net = nn.Dense(2, in_units=2)
    net.initialize(Halves())
    net.collect_params().setattr("grad_req", "add")
    for seed in range(2):
        with autograd.record():
            y = net(array(1, 2, seed=seed))
        y.backward()
    found = {"accumulated": net.weight.grad().copy()}
    gluon.Trainer(net.collect_params(), Signs(learning_rate=0.25)).step(1)
    net.collect_params().zero_grad()
    found["loops"] = both_ways(Counting(), array(2))[:3]  # MXNet's gradient here is uninitialised memory
    return {**found, "weight": net.weight.data(), "zeroed": net.bias.grad()}


def case_half_precision():
    net = nn.Dense(2, in_units=3)
    net.initialize()
    fill(net).cast("float16")
    return {"dtypes": [str(net.weight.data().dtype), str(net.weight.grad().dtype)]}


def case_sparse_gradients():
    return {name: after_two_sparse_steps(name) for name in ("adam", "adagrad", "ftrl", "rmsprop")}


def after_two_sparse_steps(optimizer):
    net = nn.Embedding(5, 2, sparse_grad=True)
    net.initialize()
    trainer = gluon.Trainer(fill(net).collect_params(), optimizer, {"learning_rate": 0.1})
    for rows in ([0, 3], [3, 4]):
        with autograd.record():
            total = (net(mx.nd.array(rows)) ** 2).sum()
        total.backward()
        trainer.step(1)
    return {"weight": net.weight.data(), "rows": net.weight.grad().indices}


main(globals())
