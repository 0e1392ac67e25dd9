"""The fused recurrent layer, whose gates are in PyTorch's order already, and sequences with lengths of their own."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from mxdc.exporters.pytorch.converters.layers import dtype_option
from mxdc.exporters.pytorch.draft import Operand
from mxdc.exporters.pytorch.members import Weight, WeightSlice
from mxdc.exporters.pytorch.registry import Call, converts
from mxdc.exporters.pytorch.spelling import call_of, moved, real, unless
from mxdc.exporters.registry import Refusal
from mxdc.ir.shapes import Shape
from mxdc.ops.nn.recurrent import RNN
from mxdc.ops.nn.sequence import SequenceLast, SequenceMask


def _layout(op: RNN, features: int) -> dict[str, Shape]:
    """Return the shapes of PyTorch's parameters, in the order of MXNet's flat vector."""
    matrices: dict[str, Shape] = {}
    biases: dict[str, Shape] = {}
    for layer in range(op.num_layers):
        for suffix in [f"l{layer}", f"l{layer}_reverse"][: op.directions]:
            matrices[f"weight_ih_{suffix}"] = (op.gate_width, op.directions * op.width if layer else features)
            matrices[f"weight_hh_{suffix}"] = (op.gate_width, op.width)
            if op.projection_size:
                matrices[f"weight_hr_{suffix}"] = (op.width, op.state_size)
            biases[f"bias_ih_{suffix}"] = (op.gate_width,)
            biases[f"bias_hh_{suffix}"] = (op.gate_width,)
    return matrices | biases


def _slices(layout: dict[str, Shape], weights: Sequence[Weight]) -> dict[str, WeightSlice] | None:
    """Return None unless each parameter lies within one of the weights."""
    waiting = list(weights)
    weight_slices = {}
    start = 0
    for slot, shape in layout.items():
        if not waiting or start + prod(shape) > waiting[0].stored.spec.size:
            return None
        weight_slices[slot] = WeightSlice(waiting[0], shape, start)
        start += prod(shape)
        if start == waiting[0].stored.spec.size:
            waiting.pop(0)
            start = 0
    return weight_slices


def _constructor(op: RNN, features: int, parameters: Operand) -> str:
    return call_of(
        {"lstm": "nn.LSTM", "gru": "nn.GRU"}.get(op.mode, "nn.RNN"),
        features,
        op.state_size,
        num_layers=unless(op.num_layers, 1),
        nonlinearity='"relu"' if op.mode == "rnn_relu" else None,
        dropout=real(op.p) if op.random else None,
        bidirectional=op.bidirectional or None,
        proj_size=op.projection_size,
        dtype=dtype_option(parameters),
    )


@converts(RNN, floats_only=True)
def rnn(call: Call[RNN], x: Operand, parameters: Operand, *states: Operand) -> list[str]:
    op = call.op
    if op.use_sequence_length:
        raise Refusal("has `use_sequence_length`")
    if op.lstm_state_clip_min is not None:
        raise Refusal("clips its cell state, which nn.LSTM cannot")
    if (op.projection_size or 0) >= op.state_size:
        raise Refusal("has a projection that is not smaller than its state, which nn.LSTM does not take")
    layout = _layout(op, x.size(2))
    first_states = f"({states[0]}, {states[1]})" if op.has_cell else str(states[0])
    weight_slices = _slices(layout, parameters.joined)
    if not weight_slices or not all(map(call.draft.members.fits, weight_slices.values())):
        shapes = [shape for shape in layout.values() if len(shape) == 2]
        weights = call.let(
            "weights", f"rnn_weights({parameters}, {shapes}, {3 if op.projection_size else 2})", is_tensor=False
        )
        settings = ("True", op.num_layers, real(op.p), "self.training", op.bidirectional, "False")
        return call.unpack(call_of(f"torch.{op.mode}", x, first_states, weights, *settings), 1 + len(states))
    layer = call.layer(_constructor(op, x.size(2), parameters), weight_slices)
    if not op.state_outputs:
        return call.unpack(f"{layer}({x}, {first_states})", 2)[:1]
    output, *last = (call.draft.placeholder(f"{call.name}_{role}") for role in ("output", "state", "cell"))
    last_states = f"({last[0]}, {last[1]})" if op.has_cell else last[0]
    call.draft.add(f"{output}, {last_states} = {layer}({x}, {first_states})")
    return [output, *last]


@converts(SequenceMask)
def sequence_mask(call: Call[SequenceMask], x: Operand, lengths: Operand | None = None) -> str:
    if lengths is None:
        return str(x)
    axis = call.op.axis
    masked = call_of("sequence_mask", moved(x, axis, 0), lengths, value=unless(real(call.op.value), 0.0))
    return moved(masked, 0, axis)


@converts("SequenceReverse")
def sequence_reverse(call: Call, x: Operand, lengths: Operand | None = None) -> str:
    return f"{x}.flip(0)" if lengths is None else f"sequence_reverse({x}, {lengths})"


@converts(SequenceLast)
def sequence_last(call: Call[SequenceLast], x: Operand, lengths: Operand | None = None) -> str:
    if lengths is None:
        return f"{x}[:, -1]" if call.op.axis else f"{x}[-1]"
    last = f"{lengths.to('int64')} - 1"
    samples = f"torch.arange({lengths}.shape[0], device={x}.device)"
    return f"{x}[{samples}, {last}]" if call.op.axis else f"{x}[{last}, {samples}]"
