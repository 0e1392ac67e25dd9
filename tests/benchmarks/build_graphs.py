"""Runs under real MXNet: writes each workload's NAME-symbol.json and NAME-0000.params. Usage: FOLDER NAME..."""

import sys
from pathlib import Path

import mxnet as mx
import numpy as np

S = mx.sym


def vision(name):
    return mx.gluon.model_zoo.vision.get_model(name)(S.var("data")), (1, 3, 224, 224)


def lstm():
    states = {name: S.zeros((2, 16, 256)) for name in ("state", "state_cell")}
    return S.RNN(S.var("data"), name="lstm", mode="lstm", state_size=256, num_layers=2, **states), (35, 16, 256)


def transformer(width=256, heads=4, hidden=1024):
    def dense(x, size):
        return S.FullyConnected(x, num_hidden=size, flatten=False)

    def by_head(x):
        return S.reshape(S.transpose(S.reshape(x, (0, 0, heads, -1)), (0, 2, 1, 3)), (-3, 0, 0))

    x = S.var("data")
    for _ in range(2):
        query, key, value = (by_head(dense(x, width)) for _ in range(3))
        scores = S.batch_dot(query * (width // heads) ** -0.5, key, transpose_b=True)
        mixed = S.reshape(S.batch_dot(S.softmax(scores), value), (-4, -1, heads, 0, 0))
        x = S.LayerNorm(x + dense(S.reshape(S.transpose(mixed, (0, 2, 1, 3)), (0, 0, -3)), width))
        x = S.LayerNorm(x + dense(S.Activation(dense(x, hidden), act_type="relu"), width))
    return x, (8, 128, width)


def chain():
    x = data = S.var("data")
    for _ in range(250):
        x = S.Activation(x + 0.5, act_type="relu") * 0.5 + data
    return x, (4, 4)


def scalar_chain():
    x = S.var("data")
    for _ in range(250):
        x = ((x + 0.5) * 2 - 1) / 2
    return x, (4, 4)


def initial(name, shape, rng):
    """Values under which activations keep their size, so that neither side meets denormal numbers."""
    if name.endswith(("gamma", "var")):
        return rng.uniform(0.7, 1.3, shape)
    return rng.standard_normal(shape, np.float32) * (np.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.05)


def build(folder, name):
    if name.startswith("embedding"):  # its table is too large to be worth a file
        layer = S.Embedding(S.var("data"), S.var("table"), int(name.split("_")[1]), 64, sparse_grad=True)
        layer.save(str(folder / f"{name}-symbol.json"))
        return
    builders = {"lstm": lstm, "transformer": transformer, "chain": chain, "scalar_chain": scalar_chain}
    symbol, shape = builders[name]() if name in builders else vision(name)
    rng = np.random.default_rng(0)
    arguments, _, states = symbol.infer_shape(data=shape)
    shapes = {f"arg:{each}": size for each, size in zip(symbol.list_arguments(), arguments, strict=True)}
    shapes |= {f"aux:{each}": size for each, size in zip(symbol.list_auxiliary_states(), states, strict=True)}
    del shapes["arg:data"]
    symbol.save(str(folder / f"{name}-symbol.json"))
    if shapes:
        arrays = {key: mx.nd.array(initial(key, size, rng)) for key, size in shapes.items()}
        mx.nd.save(str(folder / f"{name}-0000.params"), arrays)


if __name__ == "__main__":
    for workload in sys.argv[2:]:
        build(Path(sys.argv[1]), workload)
