"""Quantizes small networks with `mx.contrib.quantization`, and records what MXNet gives for them.

Run it with the Python of MXNet 1.9.1. Each case is a checkpoint in tests/ops/recorded/int8/, and an .npz with the
input, the quantized network's output and the float network's.
"""

from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet.contrib.quantization import quantize_model

FOLDER = Path(__file__).parents[1] / "tests" / "ops" / "recorded" / "int8"
sym = mx.sym


def convolution(x, name, **options):
    return sym.Convolution(x, kernel=(3, 3), pad=(1, 1), num_filter=4, name=name, **options)


def relu(x, name):
    return sym.Activation(x, act_type="relu", name=name)


def residual(x):
    x = relu(sym.BatchNorm(convolution(x, "stem", no_bias=True), fix_gamma=False, name="norm"), "first")
    x = relu(convolution(x, "branch") + convolution(x, "shortcut"), "second")
    x = sym.Pooling(x, kernel=(2, 2), stride=(2, 2), pool_type="avg", name="pool")
    x = relu(sym.FullyConnected(sym.flatten(x, name="flat"), num_hidden=8, name="hidden"), "third")
    return sym.FullyConnected(x, num_hidden=6, name="scores")


def branches(x):
    left = sym.clip(convolution(x, "left"), 0, 6, name="bounded")
    x = sym.concat(left, convolution(x, "right"), name="both")
    x = sym.BatchNorm(sym.Pooling(x, kernel=(2, 2), stride=(2, 2), name="pool"), fix_gamma=False, name="norm")
    return convolution(x, "last")


def dense(x):
    x = relu(sym.FullyConnected(x, num_hidden=8, name="hidden"), "first")
    x = sym.FullyConnected(x, num_hidden=6, name="left") + sym.FullyConnected(x, num_hidden=6, name="right")
    return relu(x, "second")


def one_convolution(x):
    return relu(convolution(x, "only"), "first")


# The network, whether oneDNN fuses it, and the options that differ from a naive calibration in the mode "full".
CASES = {
    "residual": (residual, True, {}),
    "residual_by_channel": (residual, True, {"quantize_granularity": "channel-wise"}),
    "residual_uncalibrated": (residual, True, {"calib_mode": "none"}),
    "branches": (branches, True, {}),
    "unfused_dense": (dense, False, {}),
    "unfused_dense_uncalibrated": (dense, False, {"calib_mode": "none"}),
    "unfused_convolution": (one_convolution, False, {"quantized_dtype": "uint8"}),
}


def predict(net, arguments, states, data):
    return net.bind(mx.cpu(), {**arguments, "data": mx.nd.array(data)}, aux_states=states, grad_req="null").forward()[0]


def record(name, network, is_fused, options):
    rng = np.random.RandomState(0)
    data = rng.uniform(0, 1, (8, 3, 4, 4)).astype("float32")
    # Without VNNI, oneDNN's sums of two products overflow. One bright sample keeps the others' levels below that.
    data[0] *= 5
    net = network(sym.var("data"))
    shapes, _, state_shapes = net.infer_shape(data=data.shape)
    arguments = {}
    for key, shape in zip(net.list_arguments()[1:], shapes[1:], strict=True):
        centre = 1 if key.endswith("gamma") else 0
        values = rng.normal(centre, 0.25, shape)
        if key.endswith("weight") and options.get("calib_mode") == "none":
            values.flat[0] = 2  # here the weights share one scale, and this keeps the others' levels low too
        arguments[key] = mx.nd.array(values)
    states = {
        key: mx.nd.array(rng.uniform(0.5, 1, shape))
        for key, shape in zip(net.list_auxiliary_states(), state_shapes, strict=True)
    }
    in_floats = predict(net, arguments, states, data).asnumpy()
    if is_fused:
        net = net.get_backend_symbol("MKLDNN_QUANTIZE")
    settings = {"calib_mode": "naive", "quantized_dtype": "auto", "quantize_mode": "full", **options}
    samples = mx.io.NDArrayIter(data, batch_size=len(data))
    net, arguments, states = quantize_model(net, arguments, states, label_names=(), calib_data=samples, **settings)
    if is_fused:
        net = net.get_backend_symbol("MKLDNN_QUANTIZE")
    mx.model.save_checkpoint(str(FOLDER / name), 0, net, arguments, states)
    output = predict(net, arguments, states, data).asnumpy()
    np.savez(FOLDER / f"{name}.npz", data=data, output=output, in_floats=in_floats)


if __name__ == "__main__":
    for case, arguments in CASES.items():
        record(case, *arguments)
