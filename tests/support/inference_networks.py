"""Random networks whose values have several readers, and their predictions when real MXNet binds them for inference."""

import random
import tempfile
from pathlib import Path

import numpy as np

import mxdc
from support.graphs import Sketch
from support.oracle import run_in_mxnet

WIDTH = 4
_PREDICT_ALL = """
import os, sys
os.environ.update(MXNET_ENGINE_TYPE="NaiveEngine", OMP_NUM_THREADS="1")
import mxnet as mx, numpy as np

for prefix in sys.argv[1:]:
    if not os.fork():
        try:
            symbol = mx.sym.load(prefix + ".json")
            values = {name: mx.nd.array(value) for name, value in np.load(prefix + ".npz").items()}
            states = {name: values[name] for name in symbol.list_auxiliary_states()}
            arguments = {name: values[name] for name in symbol.list_arguments()}
            outputs = symbol.bind(mx.cpu(), arguments, grad_req="null", aux_states=states).forward()
            np.savez(prefix + "-out.npz", *[output.asnumpy() for output in outputs])
        finally:
            os._exit(0)
    os.wait()
"""


def random_network(seed):
    """A trunk of 1-d to 3-d convolutions, and sometimes a dense head. Any value may be read again, or be an output."""
    choose = random.Random(seed)
    s = Sketch()
    axes = choose.choice([1, 2, 2, 2, 2, 3])

    def weights(count):
        return [s.var(f"w{len(s.nodes)}") for _ in range(count)]

    def convolution(x):
        return s.add("Convolution", x, *weights(2), kernel=(3,) * axes, pad=(1,) * axes, num_filter=WIDTH)

    def activation(x):
        name, attributes = choose.choice(
            [
                ("Activation", {"act_type": choose.choice(["relu", "tanh", "sigmoid", "softrelu", "softsign"])}),
                ("LeakyReLU", {"act_type": choose.choice(["leaky", "elu", "gelu"])}),
                ("clip", {"a_min": choose.choice([0, -1]), "a_max": 6}),
                (choose.choice(["abs", "square", "relu"]), {}),
            ]
        )
        return s.add(name, x, **attributes)

    def grow(made, layer, norm, count):
        for _ in range(count):
            x = choose.choice(made[-2:]) if choose.random() < 0.25 else made[-1]
            pair = choose.sample([x, choose.choice(made[-6:-1] or made)], 2)
            steps = [
                (4, layer),
                (2, norm),
                (3, activation),
                (3, lambda x, pair=pair: s.add("elemwise_add", *pair)),
                (0.5, lambda x, pair=pair: s.add("broadcast_add", *pair)),
                (1, lambda x: s.add(choose.choice(["_copy", "Dropout"]), x)),
            ]
            made.append(choose.choices([step for _, step in steps], [share for share, _ in steps])[0](x))
        return made

    def trunk_norm(x):
        return s.add("BatchNorm", x, *weights(4), fix_gamma=False, axis=choose.choice([1] * 9 + [-1]))

    def dense(x):
        return s.add("FullyConnected", x, *weights(2), num_hidden=WIDTH)

    made = grow([convolution(s.var("data", (2, 3) + (WIDTH,) * axes))], convolution, trunk_norm, choose.randint(3, 12))
    heads = [choose.choice(made)] if choose.random() < 0.2 else []
    if choose.random() < 0.4:
        made = grow([dense(made[-1])], dense, lambda x: s.add("BatchNorm", x, *weights(4)), choose.randint(1, 6))
    model = s.model(made[-1], *heads)
    facts = model.inner.facts
    rng = np.random.default_rng(seed)
    values = {}
    for node in model.graph.variables:
        shape = facts.shapes[node.entry]
        scale = 1 if node.name == "data" else 1.5 / np.sqrt(np.prod(shape[1:]))
        values[node.name] = rng.uniform(0.5, 1.5, shape) if len(shape) == 1 else rng.standard_normal(shape) * scale
    return model, {name: np.float32(value) for name, value in values.items()}


def predicts_rightly(cases, release="1.9.1"):
    """For each model and its values, whether MXNet's outputs are ours. None stands for an error or a crash."""
    with tempfile.TemporaryDirectory() as folder:
        prefixes = [f"{folder}/{index}" for index in range(len(cases))]
        for prefix, (model, values) in zip(prefixes, cases, strict=True):
            mxdc.save(model, f"{prefix}.json")
            np.savez(prefix, **values)
        run_in_mxnet(_PREDICT_ALL, *prefixes, release=release)
        verdicts = []
        for prefix, (model, values) in zip(prefixes, cases, strict=True):
            if not Path(f"{prefix}-out.npz").exists():
                verdicts.append(None)
                continue
            pairs = zip(np.load(f"{prefix}-out.npz").values(), mxdc.run(model.given(values)).values(), strict=True)
            verdicts.append(all(np.linalg.norm(got - want) <= 1e-4 * np.linalg.norm(want) for got, want in pairs))
    return verdicts
