"""The fused recurrent layer, and batches of sequences with lengths of their own."""

from __future__ import annotations

from collections.abc import Sequence

from mxdc.arrays import Spec
from mxdc.exporters.onnx.converters.functions import isnan
from mxdc.exporters.onnx.converters.indexing import take_along
from mxdc.exporters.onnx.registry import Call, converts
from mxdc.exporters.onnx.values import Value, concatenate, fixed, stack
from mxdc.ops.nn.recurrent import RNN, Cell
from mxdc.ops.nn.sequence import SequenceLast, SequenceMask

_GATE_ORDERS = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2)}  # for each of ONNX's gates, which of MXNet's it is


def _gates(op: RNN, x: Value, axis: int) -> list[Value]:
    return [x.cut(axis, start, start + op.state_size) for start in range(0, op.gate_width, op.state_size)]


def _fused_layer(
    op: RNN, x: Value, cells: Sequence[Cell], states: Sequence[Value], lengths: Value | None
) -> list[Value]:
    """Return the outputs as (steps, batch, directions * width), and the last states."""

    def reordered(*parts: Value) -> Value:
        order = _GATE_ORDERS.get(op.mode, (0,))
        return concatenate([_gates(op, part, 0)[gate] for part in parts for gate in order], 0)

    weights = [
        stack([reordered(cell.input_weight) for cell in cells]),
        stack([reordered(cell.hidden_weight) for cell in cells]),
        stack([reordered(cell.input_bias, cell.hidden_bias) for cell in cells]),
    ]
    y, *last = x.builder.ops(
        op.mode.upper() if op.mode in _GATE_ORDERS else "RNN",
        1 + len(states),
        x,
        *weights,
        lengths and lengths.astype("int32"),
        *states,
        hidden_size=op.state_size,
        direction="bidirectional" if op.bidirectional else "forward",
        activations=["Relu"] * len(cells) if op.mode == "rnn_relu" else None,
        linear_before_reset=1 if op.mode == "gru" else None,
    )
    if lengths is not None:  # ONNX gives an empty sequence zeros for its last states
        last = [(lengths > 0).expand_dims(1).where(new, old) for new, old in zip(last, states, strict=True)]
    return [
        y.swapaxes(1, 2).reshape(*x.dims[:2], len(cells) * op.state_size) if op.bidirectional else y.squeeze(1),
        *last,
    ]


def _step(op: RNN, cell: Cell, fed: Value, h: Value, c: Value | None = None) -> list[Value]:
    recurred = h @ cell.hidden_weight.swapaxes(0, 1) + cell.hidden_bias
    if op.mode == "gru":
        reset, update = (gate.apply("Sigmoid") for gate in _gates(op, fed + recurred, 1)[:2])
        candidate = (_gates(op, fed, 1)[2] + reset * _gates(op, recurred, 1)[2]).apply("Tanh")
        return [candidate + update * (h - candidate)]
    if c is None:
        return [(fed + recurred).apply("Tanh" if op.mode == "rnn_tanh" else "Relu")]
    admit, keep, candidate, emit = _gates(op, fed + recurred, 1)
    c = keep.apply("Sigmoid") * c + admit.apply("Sigmoid") * candidate.apply("Tanh")
    if op.lstm_state_clip_min is not None:
        c = isnan(c).where(op.lstm_state_clip_min, c) if op.lstm_state_clip_nan else c
        c = c.clip(op.lstm_state_clip_min, op.lstm_state_clip_max)
    h = emit.apply("Sigmoid") * c.apply("Tanh")
    return [h @ cell.projection.swapaxes(0, 1) if op.projection_size else h, c]


def _sweep(op: RNN, x: Value, cell: Cell, states: list[Value], lengths: Value | None, backwards: int) -> list[Value]:
    """Write one direction as a Scan, and return the last states, then the outputs."""
    builder = x.builder
    sequences = [x @ cell.input_weight.swapaxes(0, 1) + cell.input_bias, builder.arange(x.dims[0])]

    def body(*arguments: Value) -> list[Value]:
        *old, fed, time = arguments
        new = _step(op, cell, fed, *old)
        if lengths is None:
            return [*new, new[0]]
        running = (time < lengths).expand_dims(1)
        return [*map(running.where, new, old), running.where(new[0], 0)]

    return builder.declared(
        "Scan",
        [*states, *sequences],
        [*states, Spec((x.shape[0], *states[0].shape), x.dtype)],
        body=builder.body(body, [*states, *(Spec(each.shape[1:], each.dtype) for each in sequences)]),
        num_scan_inputs=2,
        scan_input_directions=[backwards] * 2,
        scan_output_directions=[backwards],
    )


def _scanned_layer(
    op: RNN, x: Value, cells: Sequence[Cell], states: Sequence[Value], lengths: Value | None
) -> list[Value]:
    """ONNX's own layers lack projections, clipped cells and float64, so these take a Scan."""
    sweeps = [
        _sweep(op, x, cell, [state.take(index) for state in states], lengths, index) for index, cell in enumerate(cells)
    ]
    *last, outputs = zip(*sweeps, strict=True)
    return [concatenate(outputs, 2), *map(stack, last)]


@converts(RNN, floats_only=True)
def rnn(call: Call[RNN], x: Value, parameters: Value, *others: Value) -> list[Value]:
    op = call.op
    states = others[: 1 + op.has_cell]
    lengths = others[-1].astype("int64").reshape(-1).clip(0, x.dims[0]) if op.use_sequence_length else None
    cells = op.cells(parameters, *fixed(x.dims[2:], "features"))
    is_plain = x.dtype == "float32" and not op.projection_size and op.lstm_state_clip_min is None
    ends = []
    for start in range(0, len(cells), op.directions):
        rows = slice(start, start + op.directions)
        layer = _fused_layer if is_plain else _scanned_layer
        x, *last = layer(op, x, cells[rows], [state[rows] for state in states], lengths)
        ends.append(last)
    return [x, *(concatenate(kind, 0) for kind in zip(*ends, strict=True))]


def _lined_up(vector: Value, axis: int, rank: int) -> Value:
    return vector.astype("int64").expand_dims(*(other for other in range(rank) if other != axis))


@converts(SequenceMask)
def sequence_mask(call: Call[SequenceMask], x: Value, lengths: Value | None = None) -> Value:
    if lengths is None:
        return x
    axis = call.op.axis
    steps = _lined_up(call.builder.arange(x.dims[axis]), axis, x.ndim)
    return (steps < _lined_up(lengths, 1 - axis, x.ndim)).where(x, call.op.value)


@converts("SequenceReverse")
def sequence_reverse(call: Call, x: Value, lengths: Value | None = None) -> Value:
    if lengths is None:
        return x[::-1]
    return x.apply("ReverseSequence", lengths.astype("int64"), time_axis=0, batch_axis=1)


@converts(SequenceLast)
def sequence_last(call: Call[SequenceLast], x: Value, lengths: Value | None = None) -> Value:
    if lengths is None:
        return x.take(-1, call.op.axis)
    x = x.swapaxes(0, call.op.axis)
    return take_along(x, (_lined_up(lengths, 1, x.ndim) - 1).broadcast_to((1, *x.dims[1:])), 0).squeeze(0)
