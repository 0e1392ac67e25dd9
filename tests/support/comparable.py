"""Where MXNet's results are no reference for ours."""

import numpy as np

from mxdc.arrays import spec_of
from mxdc.hazards.find.kernel_faults import DECLARED_ZERO
from mxdc.hazards.mxnet.build import MEASURED_RELEASES, Build
from mxdc.hazards.mxnet.conditions import Use
from mxdc.hazards.mxnet.measured import kernel_faults_of
from mxdc.runtime.bind import call_now
from mxdc.runtime.context import RunContext


def gradient_is_wrong_in_mxnet(example):
    """Ours is held to central differences by test_registry.py."""
    op, values = example.op(), example.values()
    if op.name == "Pooling" and op.pool_type == "max":  # with oneDNN, some of the gradient is lost
        return not example.training or (values[0].ndim == 5 and values[0].shape[1] == 1)
    if op.name == "Cast":  # it rounds the incoming gradient and passes it on
        return not op.dtype.startswith("float")
    if op.name.startswith("_sg_"):  # made for inference, they give zeros
        return True
    if op.name == "prod":  # it divides the product by each factor
        return not values[0].all()
    if op.name in DECLARED_ZERO or (op.name == "SequenceLast" and not op.use_sequence_length):
        return True
    if op.name == "dot" and "csr" in example.stypes:
        return True
    if op.name == "LeakyReLU" and op.act_type == "rrelu":
        return True
    if getattr(op, "output_mean_var", False) or getattr(op, "returned", False):  # it drops later outputs' gradients
        return True
    if op.name == "_while_loop":  # it raises for an input that only the condition reads
        return not set(op.wiring[0]) <= set(op.wiring[1])
    specs = [*map(spec_of, values), *map(spec_of, call_now(op, values, RunContext()))]
    kernel_faults = kernel_faults_of(
        Use(op, specs, example.training, [True] * op.visible_outputs),
        Build(MEASURED_RELEASES[example.dialect.version >= 20000]),
    )
    return any(kernel_fault.when == "always" and not kernel_fault.stops for kernel_fault in kernel_faults)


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
