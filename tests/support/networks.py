"""Small networks that many tests use."""

import numpy as np

from support.graphs import Sketch


def shared_gradient():
    """y = square(sin(x) + b): the addition hands one gradient entry to `b` and to the backward of `sin0`."""
    s = Sketch()
    total = s.add("elemwise_add", s.add("sin", s.var("x", (2,)), name="sin0"), s.var("b"), name="add0")
    s.add("square", total, name="y")
    return s


def convnet(prefix="", head="SoftmaxOutput"):
    """Takes `data` of (N, 3, 8, 8), or 9x9, which pools to the same size."""
    s = Sketch()

    def weights(layer, *slots):
        return [s.var(f"{prefix}{layer}_{slot}") for slot in slots]

    x = s.add(
        "Convolution",
        s.var("data"),
        *weights("conv0", "weight", "bias"),
        name="conv0",
        kernel=(3, 3),
        pad=(1, 1),
        num_filter=4,
    )
    x = s.add(
        "BatchNorm", x, *weights("bn0", "gamma", "beta", "moving_mean", "moving_var"), name="bn0", fix_gamma=False
    )
    x = s.add("Activation", x, name="relu0", act_type="relu")
    x = s.add("Pooling", x, name="pool0", kernel=(2, 2), stride=(2, 2), pool_type="max")
    x = s.add(
        "FullyConnected", s.add("Dropout", x, name="drop0"), *weights("fc0", "weight", "bias"), name="fc0", num_hidden=5
    )
    if head:
        s.add(head, x, s.var("softmax_label"), name="softmax")
    return s


def convnet_weights(prefix=""):
    rng = np.random.default_rng(0)
    shapes = {"conv0_weight": (4, 3, 3, 3), "conv0_bias": 4, "bn0_gamma": 4, "bn0_beta": 4, "bn0_moving_mean": 4}
    shapes |= {"bn0_moving_var": 4, "fc0_weight": (5, 64), "fc0_bias": 5}
    weights = {name: rng.uniform(-0.5, 0.5, shape).astype("float32") for name, shape in shapes.items()}
    weights["bn0_moving_var"] += 1
    return {prefix + name: value for name, value in weights.items()}


def embedding_twice(rows=20, sparse_grad=True):
    """The sum of two lookups in one table."""
    s = Sketch()
    left, table = s.var("left", (3,)), s.var("table")
    attrs = {"input_dim": rows, "output_dim": 4, "sparse_grad": sparse_grad}
    first = s.add("Embedding", left, table, name="first", **attrs)
    s.add("elemwise_add", first, s.add("Embedding", s.var("right", (3,)), table, name="second", **attrs), name="y")
    return s
