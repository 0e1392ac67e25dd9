"""LSTM and GRU layers: one product for all of a layer's inputs, then a short list of calls for each step.

A step's gates lie one after the other, (gates, batch, size), and sigmoid(x) is taken as (1 + tanh(x / 2)) / 2, with
the halving folded into the weights, so that one `tanh` serves all gates.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mxdc.arrays import Array
from mxdc.ir.shapes import Shape
from mxdc.ops.base.context import Given
from mxdc.ops.nn.recurrent import GATES, RNN, Cell
from mxdc.ops.tuned.direct import multiply_rows
from mxdc.ops.tuned.finish import Finish
from mxdc.ops.tuned.products import multiply, multiply_panels, panel_count
from mxdc.ops.tuned.rows import as_rows, sum_rows
from mxdc.ops.tuned.steps import Steps, Tuned

_CANDIDATE = 2  # the gate that is a tanh, in both modes
_KEPT = 4  # values kept for each step: the LSTM's gates, or the GRU's and its recurrent candidate term


def is_tunable(rnn: RNN) -> bool:
    plain = rnn.projection_size is None and rnn.lstm_state_clip_min is None and not rnn.use_sequence_length
    return plain and rnn.mode in ("lstm", "gru")


class _Sweeper:
    """The workspace that all layers and directions share. A sweep's `states` are (h and c, steps + 1, batch, size)."""

    def __init__(self, steps: Steps, rnn: RNN, length: int, batch: int) -> None:
        self.steps = steps
        self.is_lstm = rnn.has_cell
        self.length = length
        self.batch = batch
        self.count, self.size = count, size = GATES[rnn.mode], rnn.state_size
        self.half = np.array(0.5, steps.dtype)
        self.one = np.array(1, steps.dtype)
        self.halves = np.full((count, size), 0.5, steps.dtype)
        self.halves[_CANDIDATE] = 1
        panels = panel_count(batch, size, size)
        self.panels = steps.scratch(count, panels, size, size // panels)
        self.fed = steps.scratch(length, batch, count, size)  # in backward, its gradient
        self.work = steps.scratch(2, count, batch, size)

    def times(self, reverse: bool) -> list[tuple[int, int, int]]:
        """Each step in order, with the index of the states before it and after it."""
        return [(t, t + reverse, t + (not reverse)) for t in range(self.length)][:: -1 if reverse else 1]

    def forward(self, cell: Cell, data: Array, states: Array, kept: Sequence[Array], reverse: bool) -> None:
        steps = self.steps
        count = self.count
        size = self.size
        bias = steps.scratch(count, size)
        _, panels, _, width = self.panels.shape
        steps.add(np.add, cell.input_bias, cell.hidden_bias, bias.reshape(-1))
        if not self.is_lstm:  # the reset gate multiplies this part of the hidden bias
            steps.add(np.copyto, bias[_CANDIDATE], cell.input_bias[-size:])
        steps.add(np.multiply, bias, self.halves, bias)
        finish = Finish(steps, as_rows(self.fed, count * size), self.halves, bias)
        multiply_rows(steps, as_rows(data, data.shape[2]), cell.input_weight.T[None, None], finish)
        steps.add(np.copyto, self.panels, cell.hidden_weight.reshape(count, panels, width, size).swapaxes(2, 3))
        for sigmoids in (self.panels[:_CANDIDATE], self.panels[_CANDIDATE + 1 :]):
            steps.add(np.multiply, sigmoids, self.half, sigmoids)
        for t, before, after in self.times(reverse):
            gates = kept[t]
            fed = self.fed[t].swapaxes(0, 1)
            multiply_panels(steps, states[0, before], self.panels, gates[:count])
            if self.is_lstm:
                self._lstm(gates, fed, states[1, before], *states[:, after])
            else:
                self._gru(gates, fed, cell.hidden_bias[-size:], states[0, before], states[0, after])

    def _to_sigmoid(self, gates: Array) -> None:
        self.steps.add(np.multiply, gates, self.half, gates)
        self.steps.add(np.add, gates, self.half, gates)

    def _lstm(self, gates: Array, fed: Array, old_c: Array, h: Array, c: Array) -> None:
        add = self.steps.add
        admit, keep, candidate, emit = gates
        add(np.add, gates, fed, gates)
        add(np.tanh, gates, gates)
        self._to_sigmoid(gates[:2])
        self._to_sigmoid(emit)
        add(np.multiply, keep, old_c, c)
        add(np.multiply, admit, candidate, h)
        add(np.add, c, h, c)
        add(np.tanh, c, h)
        add(np.multiply, h, emit, h)

    def _gru(self, gates: Array, fed: Array, bias: Array, old_h: Array, h: Array) -> None:
        add = self.steps.add
        reset, update, candidate, recurred = gates
        pair = gates[:2]
        add(np.add, pair, fed[:2], pair)
        add(np.tanh, pair, pair)
        self._to_sigmoid(pair)
        add(np.add, candidate, bias, recurred)
        add(np.multiply, reset, recurred, candidate)
        add(np.add, candidate, fed[2], candidate)
        add(np.tanh, candidate, candidate)
        add(np.subtract, old_h, candidate, h)
        add(np.multiply, h, update, h)
        add(np.add, h, candidate, h)

    def backward(
        self, cell: Cell, dy: Array, states: Array, kept: Array, reverse: bool, carried: Array, by_hidden: Array
    ) -> None:
        """Takes `carried` from the gradients of the last states to those of the first. Leaves the gradients of the
        input products in `fed`, and of the hidden ones in `by_hidden`, which for an LSTM is the same array."""
        steps = self.steps
        count, panels, size, width = self.panels.shape
        pushes, slopes = self.work
        dh = carried[0]
        steps.add(np.copyto, self.panels, cell.hidden_weight.reshape(count, size, panels, width).swapaxes(1, 2))
        for t, before, after in reversed(self.times(reverse)):
            gates = kept[t, :count]
            steps.add(np.add, dh, dy[t], dh)
            steps.add(np.subtract, self.one, gates, slopes)
            steps.add(np.multiply, slopes, gates, slopes)
            steps.add(np.square, gates[_CANDIDATE], slopes[_CANDIDATE])
            steps.add(np.subtract, self.one, slopes[_CANDIDATE], slopes[_CANDIDATE])
            if self.is_lstm:
                self._undo_lstm(gates, states[1, before], states[1, after], *carried)
            else:
                self._undo_gru(kept[t], states[0, before], dh, self.fed[t].swapaxes(0, 1))
            steps.add(np.copyto, by_hidden[t].swapaxes(0, 1), pushes)
            multiply_panels(steps, pushes, self.panels, slopes)
            steps.add(np.add, slopes[0], slopes[-1] if self.is_lstm else dh, dh)
            for term in slopes[1:3]:
                steps.add(np.add, dh, term, dh)

    def _undo_lstm(self, gates: Array, old_c: Array, c: Array, dh: Array, dc: Array) -> None:
        add = self.steps.add
        admit, keep, candidate, emit = gates
        pushes, slopes = self.work
        through, squashed = pushes[0], pushes[3]
        add(np.tanh, c, squashed)
        add(np.square, squashed, through)
        add(np.subtract, self.one, through, through)
        add(np.multiply, through, emit, through)
        add(np.multiply, through, dh, through)
        add(np.add, dc, through, dc)
        for push, left, right in zip(pushes, (dc, dc, dc, dh), (candidate, old_c, admit, squashed), strict=True):
            add(np.multiply, left, right, push)
        add(np.multiply, pushes, slopes, pushes)
        add(np.multiply, dc, keep, dc)

    def _undo_gru(self, kept: Array, old_h: Array, dh: Array, by_input: Array) -> None:
        add = self.steps.add
        reset, update, candidate, recurred = kept
        pushes, slopes = self.work
        add(np.subtract, old_h, candidate, pushes[1])
        add(np.multiply, pushes[1], dh, pushes[1])
        add(np.subtract, self.one, update, pushes[2])
        add(np.multiply, pushes[2], dh, pushes[2])
        add(np.multiply, pushes[2], slopes[2], pushes[2])
        add(np.multiply, pushes[2], recurred, pushes[0])
        add(np.multiply, pushes[:2], slopes[:2], pushes[:2])
        add(np.copyto, by_input, pushes)
        add(np.multiply, pushes[2], reset, pushes[2])
        add(np.multiply, dh, update, dh)


class FusedRecurrence(Tuned):
    """An RNN operator that hands each step's values to its gradient."""

    name = "RNN"
    hidden_outputs = 3
    keeps = ["data", "parameters", "gates", "states", "between"]

    def __init__(self, rnn: RNN) -> None:
        self.rnn = rnn
        self.inputs = rnn.inputs
        self.outputs = [*rnn.outputs, "gates", "states", "between"]
        self.spelling = f"RNN ({rnn.mode})"
        self.backward_name = f"_backward_{self.spelling}"
        self.random = rnn.random

    def output_shape(self, data: Shape, _: Shape, state: Shape, *others: Shape) -> list[Shape]:
        rnn = self.rnn
        length, batch, _size = data
        cells = state[0]
        output = (length, batch, rnn.directions * rnn.state_size)
        return [
            *[output, state, *others][: len(rnn.outputs)],
            (cells, length, _KEPT, batch, rnn.state_size),
            (cells, 1 + rnn.has_cell, length + 1, batch, rnn.state_size),
            (rnn.num_layers - 1, *output),
        ]

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return self.rnn.multiply_adds(inputs, outputs)

    def _masks(self, steps: Steps, shape: Shape) -> Sequence[Array]:
        """Dropout before each layer but the first, drawn anew in each call; empty if there is none."""
        if not (self.rnn.random and self.rnn.training):
            return ()
        masks = list(steps.scratch(self.rnn.num_layers - 1, *shape))
        context = steps.context

        def draw() -> None:
            for mask, drawn in zip(masks, self.rnn.dropout_masks(shape, masks[0].dtype, context)[1:], strict=True):
                mask[...] = drawn

        steps.add(draw)
        return masks

    def forward(self, steps: Steps, inputs: Sequence[Array], out: Sequence[Array]) -> None:
        rnn = self.rnn
        data, parameters, *first = inputs
        length, batch, features = data.shape
        size = rnn.state_size
        output, *last, gates, states, between = out
        shape = (length, batch, rnn.directions * size)
        sweeper = _Sweeper(steps, rnn, length, batch)
        cells = rnn.cells(parameters, features)
        masks = self._masks(steps, shape)
        if gates is None:
            gates = [[steps.scratch(_KEPT, batch, size)] * length] * len(cells)
        if states is None:
            states = [steps.scratch(len(first), length + 1, batch, size)] * len(cells)
        if between is None:
            between = [*steps.scratch(2, *shape)] * rnn.num_layers
        targets = [*between[: rnn.num_layers - 1], steps.scratch(*shape) if output is None else output]
        for layer, target in enumerate(targets):
            for reverse in range(rnn.directions):
                index = layer * rnn.directions + reverse
                own = states[index]
                for kind, state in enumerate(first):
                    steps.add(np.copyto, own[kind, -reverse], state[index])
                sweeper.forward(cells[index], data, own, gates[index], bool(reverse))
                steps.add(np.copyto, target[:, :, reverse * size :][:, :, :size], own[0, 1 - reverse :][:length])
                for kind, state in enumerate(last):
                    if state is not None:
                        steps.add(np.copyto, state[index], own[kind, reverse - 1])
            if layer < len(masks):
                steps.add(np.multiply, target, masks[layer], target)
            data = target

    def backward(self, steps: Steps, g: Given, out: Sequence[Array]) -> None:
        rnn = self.rnn
        dx, dparameters, *dfirst = out
        gates, states, between = g.outputs[-3:]
        length, batch, features = g.x.shape
        size = rnn.state_size
        dy = g.dy
        sweeper = _Sweeper(steps, rnn, length, batch)
        masks = self._masks(steps, dy.shape)
        cells = rnn.cells(g.inputs[1], features)
        dcells = None if dparameters is None else rnn.cells(dparameters, features)
        by_hidden = sweeper.fed if rnn.has_cell else steps.scratch(*sweeper.fed.shape)
        of_input = as_rows(sweeper.fed, rnn.gate_width)
        of_hidden = as_rows(by_hidden, rnn.gate_width)
        carried = steps.scratch(len(dfirst), batch, size)
        handed_down = steps.scratch(2, *dy.shape)
        for layer in reversed(range(rnn.num_layers)):
            data, target = (between[layer - 1], handed_down[layer % 2]) if layer else (g.x, dx)
            data = as_rows(data, data.shape[2])
            for reverse in range(rnn.directions):
                index = layer * rnn.directions + reverse
                for kind, state in enumerate(carried):
                    steps.add(np.copyto, state, g.dys[1 + kind][index] if rnn.state_outputs else 0.0)
                own_dy = dy[:, :, reverse * size :][:, :, :size]
                sweeper.backward(cells[index], own_dy, states[index], gates[index], bool(reverse), carried, by_hidden)
                for state, dstate in zip(carried, dfirst, strict=True):
                    if dstate is not None:
                        steps.add(np.copyto, dstate[index], state)
                if dcells is not None:
                    before = as_rows(states[index, 0, reverse:][:length], size)
                    multiply(steps, of_input.T, data, dcells[index].input_weight)
                    multiply(steps, of_hidden.T, before, dcells[index].hidden_weight)
                    sum_rows(steps, of_input, dcells[index].input_bias)
                    sum_rows(steps, of_hidden, dcells[index].hidden_bias)
                if target is not None:
                    term = steps.scratch(*target.shape) if reverse else target
                    multiply(steps, of_input, cells[index].input_weight, term.reshape(data.shape))
                    if reverse:
                        steps.add(np.add, target, term, target)
            if layer and masks:
                steps.add(np.multiply, target, masks[layer - 1], target)
            dy = target
