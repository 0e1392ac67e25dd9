"""Where MXNet's results are no reference for ours."""

import numpy as np

from mxdc.arrays import spec_of
from mxdc.hazards.rules.operator import _FLAWS
from mxdc.runtime.bind import call_now
from mxdc.runtime.context import RunContext

# `mxdc check` does not know that MXNet's gradient of these is not the derivative. Ours is held to central differences
# by test_registry.py.
NOT_THE_DERIVATIVE = {
    "_image_random_brightness", "_image_random_contrast", "_image_random_saturation", "_image_random_hue",
    "_npi_pinv_scalar_rcond", "_contrib_BatchNormWithReLU",
}  # fmt: skip


def gradient_is_wrong_in_mxnet(example):
    op, values = example.op(), example.values()
    if op.name == "Pooling" and op.pool_type == "max":  # with oneDNN, some of the gradient is lost
        return not example.training or (values[0].ndim == 5 and values[0].shape[1] == 1)
    if op.name == "Cast":  # it rounds the incoming gradient and passes it on
        return not op.dtype.startswith("float")
    if op.name.startswith("_sg_"):  # made for inference, they give zeros
        return True
    if op.name == "LeakyReLU":
        return op.act_type in ("selu", "rrelu")
    if op.name == "prod":  # it divides the product by each factor
        return not values[0].all()
    if op.name in ("_npi_einsum", "_npi_cross"):  # it does not sum over a broadcast operand
        return "..." in op.text.get("subscripts", "") or values[-1].ndim == 1
    if getattr(op, "output_mean_var", False) or getattr(op, "returned", False):  # it drops later outputs' gradients
        return True
    if op.name == "_contrib_box_nms":  # it leaves out the conversion
        return op.in_format != op.out_format
    specs = [*map(spec_of, values), *map(spec_of, call_now(op, values, RunContext()))]
    flaws = _FLAWS.get(op.name, ())
    return op.name in NOT_THE_DERIVATIVE or any(flaw.applies(op, specs, [True] * len(values)) for flaw in flaws)


def outputs_are_comparable(example):
    op, values = example.op(), example.values()
    if op.name == "topk":  # the order of ties is up to C++'s partial sort
        return len(np.unique(values[0])) == values[0].size
    if op.name == "RNN":  # only MXNet's GPU kernel obeys the lengths and the clipping
        return not op.use_sequence_length and op.lstm_state_clip_min is None
    if op.name == "_while_loop":  # it leaves the rows of the steps not taken unwritten; the examples count up to 2
        return values[1].item() + op.max_iterations < 2
    if op.name == "_npi_dsplit":  # it sizes the parts along axis 2, but fills them along `axis`
        return "axis" in op.text
    if op.name in ("_sg_mkldnn_conv", "_sg_mkldnn_fully_connected"):  # it skips an activation that no flag announces
        return bool(op.text) or len(op.subgraphs[0].nodes) == len(values) + 1
    if op.name == "SliceChannel":  # it gives a classic array the shape (), which elsewhere means unknown
        return not (op.squeeze_axis and values[0].ndim == 1)
    return True


def draws_numbers(op):
    return op.random and not op.view and "min_factor" not in op.text and (op.training or op.name != "LeakyReLU")
