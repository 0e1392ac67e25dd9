"""The fused recurrent layer. The plain gradient runs the forward pass again to get each step's values."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Literal, NamedTuple, TypeAlias

from mxdc.arrays import Array
from mxdc.ir.shapes import UNKNOWN, Shape
from mxdc.lazy import np
from mxdc.ops.base.attributes import attr
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.op import Domain, Op
from mxdc.ops.base.parallel import ParallelAxis
from mxdc.ops.base.scope import OpError, ShapeScope
from mxdc.ops.common.elementwise import sigmoid

GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}


class Cell(NamedTuple):
    """The parameters of one direction of one layer."""

    input_weight: Array
    hidden_weight: Array
    projection: Array
    input_bias: Array
    hidden_bias: Array


class _StepGradients(NamedTuple):
    """The gradients that one step hands back."""

    input_gates: Array
    hidden_gates: Array
    state: Array  # only what does not pass through the hidden weight
    state_cell: Array = None
    projection: Array = None


_UndoStep: TypeAlias = Callable[[Array, Array], _StepGradients]
# This maps the gradients of a sweep's output and last states to those of its data, first states and parameters.
_UndoSweep: TypeAlias = Callable[[Array, Array, Array], tuple[Array, Array, Array, Cell]]


def _parts(array: Array, count: int) -> list[Array]:
    width = array.shape[-1] // count
    return [array[..., index * width : (index + 1) * width] for index in range(count)]


def _rows(array: Array) -> Array:
    return array.reshape(prod(array.shape[:-1]), array.shape[-1])


def _where(running: Array, value: Array, otherwise: Array) -> Array:
    return value if running is None or value is None else np.where(running, value, otherwise)


class RNN(Op, name="RNN", aliases=["_npx_rnn"]):
    state_size: int = attr(min=1)
    num_layers: int = attr(min=1, max=10_000)
    mode: Literal["rnn_relu", "rnn_tanh", "lstm", "gru"]
    bidirectional: bool = False
    p: float = attr(0.0, min=0, max=1)
    state_outputs: bool = False
    projection_size: int | None = attr(None, min=1)
    lstm_state_clip_min: float | None = None
    lstm_state_clip_max: float | None = None
    lstm_state_clip_nan: bool = False
    use_sequence_length: bool = False

    own_dtype = ["sequence_length"]
    no_gradient = ["sequence_length"]
    keeps = ["inputs"]
    has_tuned_form = True

    def prepare(self) -> None:
        low = self.lstm_state_clip_min
        high = self.lstm_state_clip_max
        self.has_cell = self.mode == "lstm"
        if not self.has_cell and (self.projection_size, low, high) != (None, None, None):
            raise OpError("projection and state clipping are for the mode lstm only")
        if (low is None) != (high is None) or (low is not None and high is not None and low > high):
            raise OpError("`lstm_state_clip_min` and `lstm_state_clip_max` must be given together, and in order")
        self.directions = 2 if self.bidirectional else 1
        self.width = self.projection_size or self.state_size  # of the state and of one direction's output
        self.gate_width = GATES[self.mode] * self.state_size
        self.inputs = ["data", "parameters", "state", "state_cell"][: 3 + self.has_cell]
        if self.use_sequence_length:
            self.inputs += ["sequence_length"]
        self.outputs = ["output", "state_output", "statecell_output"][: 2 + self.has_cell if self.state_outputs else 1]
        self.random = self.p > 0 and self.num_layers > 1

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {len(self.inputs) - 1: range(1, shapes[0][0] + 1)} if self.use_sequence_length else {}

    def weight_count(self, features: int) -> int:
        """The parameters before the biases."""
        read = features + (self.num_layers - 1) * self.directions * self.width + self.num_layers * self.width
        return self.directions * (
            self.gate_width * read + self.num_layers * (self.projection_size or 0) * self.state_size
        )

    def infer_shape(self, s: ShapeScope) -> None:
        cells = self.num_layers * self.directions
        steps, batch, features = s.rank(0, 3)
        for _ in range(2):  # the second round propagates what the later ones said
            steps, batch, _width = s.output((steps, batch, self.directions * self.width)) or ()
            for index, width in enumerate([self.width, self.state_size][: 1 + self.has_cell]):
                s.input(2 + index, (cells, batch, width))
                outputs = [1 + index] if self.state_outputs else []
                batch = (s.same([2 + index], outputs) or ())[1]
            if self.use_sequence_length:
                (batch,) = s.input(len(self.inputs) - 1, (batch,)) or ()
        biases = 2 * cells * self.gate_width
        (count,) = s.input(1, (self.weight_count(features) + biases,)) or ()
        if features is UNKNOWN and count is not UNKNOWN:
            features, left = divmod(count - biases - self.weight_count(0), self.directions * self.gate_width)
            if left or features < 0:
                raise OpError(f"its {count} parameters fit no number of input features")
        s.input(0, (steps, batch, features))

    def parallel_axes(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis]:
        by_input = {"parameters": None, "sequence_length": 0}
        return [(*(by_input.get(name, 1) for name in self.inputs), *[1] * len(outputs))]

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        steps, batch, features = inputs[0]
        return steps * batch * self.weight_count(features)

    def cells(self, parameters: Array, features: int) -> list[Cell]:
        """Views of the flat parameters, by layer and then direction."""
        offset = 0

        def take(*shape: int) -> Array:
            nonlocal offset
            offset += prod(shape)
            return parameters[offset - prod(shape) : offset].reshape(shape)

        weights = [
            (
                take(self.gate_width, features if index < self.directions else self.directions * self.width),
                take(self.gate_width, self.width),
                take(self.width, self.state_size) if self.projection_size else None,
            )
            for index in range(self.num_layers * self.directions)
        ]
        return [Cell(*each, take(self.gate_width), take(self.gate_width)) for each in weights]

    def dropout_masks(self, shape: Shape, dtype: object, context: Context) -> list[Array]:
        """What the input of each layer is multiplied by; None where nothing is dropped."""
        if not (self.random and self.training):
            return [None] * self.num_layers
        kept = context.rng(self.stream).random((self.num_layers - 1, *shape), np.float32) >= self.p
        return [None, *(kept * (1 / (1 - self.p) if self.p < 1 else 0)).astype(str(dtype))]

    def evaluate(self, inputs: Sequence[Array], wanted: Sequence[bool], context: Context) -> Array:
        return self._forward(inputs, context, None)[0]

    def _forward(
        self, inputs: Sequence[Array], context: Context, tape: list[_UndoSweep] | None
    ) -> tuple[list[Array], list[Array]]:
        data, parameters, states = inputs[:3]
        steps, batch, features = data.shape
        if not steps:
            raise OpError("its data has no time steps")
        running = [None] * steps
        if self.use_sequence_length:
            running = [inputs[-1].reshape(batch, 1) >= step + 1 for step in range(steps)]
        masks = self.dropout_masks((steps, batch, self.directions * self.width), data.dtype, context)
        cells = self.cells(parameters, features)
        last = []
        for layer, mask in enumerate(masks):
            data = data if mask is None else data * mask
            outputs = []
            for index in range(layer * self.directions, (layer + 1) * self.directions):
                order = range(steps)[:: -1 if index % self.directions else 1]
                state_cell = inputs[3][index] if self.has_cell else None
                output, *ends = self._sweep(cells[index], data, states[index], state_cell, order, running, tape)
                outputs.append(output)
                last.append(ends)
            data = np.concatenate(outputs, axis=2)
        return [data, *(np.stack([ends[kind] for ends in last]) for kind in range(len(self.outputs) - 1))], masks

    def _sweep(
        self,
        cell: Cell,
        data: Array,
        h: Array,
        c: Array,
        order: range,
        running: Sequence[Array],
        tape: list[_UndoSweep] | None,
    ) -> tuple[Array, Array, Array]:
        """Run one direction of one layer. Past its length, a sequence keeps its states and outputs zeros."""
        steps, batch, _ = data.shape
        input_gates = (_rows(data) @ cell.input_weight.T + cell.input_bias).reshape(steps, batch, self.gate_width)
        step = {"lstm": self._lstm, "gru": self._gru}.get(self.mode, self._simple)
        outputs = {}
        before = {}
        undo_steps = {}
        for t in order:
            new_h, new_c, undo_step = step(cell, input_gates[t], h @ cell.hidden_weight.T + cell.hidden_bias, h, c)
            if tape is not None:
                before[t] = h
                undo_steps[t] = undo_step
            outputs[t] = _where(running[t], new_h, 0)
            h, c = _where(running[t], new_h, h), _where(running[t], new_c, c)

        def undo(dy: Array, dh: Array, dc: Array) -> tuple[Array, Array, Array, Cell]:
            undone = {}
            for t in reversed(order):
                undone[t] = back = undo_steps[t](_where(running[t], dh + dy[t], 0), _where(running[t], dc, 0))
                dh = _where(running[t], back.hidden_gates @ cell.hidden_weight + back.state, dh)
                dc = _where(running[t], back.state_cell, dc)
            by_input = np.concatenate([undone[t].input_gates for t in range(steps)])
            by_hidden = np.concatenate([undone[t].hidden_gates for t in range(steps)])
            gradients = Cell(
                by_input.T @ _rows(data),
                by_hidden.T @ np.concatenate([before[t] for t in range(steps)]),
                sum(back.projection for back in undone.values()) if self.projection_size else None,
                np.sum(by_input, axis=0),
                np.sum(by_hidden, axis=0),
            )
            return (by_input @ cell.input_weight).reshape(data.shape), dh, dc, gradients

        if tape is not None:
            tape.append(undo)
        return np.stack([outputs[t] for t in range(steps)]), h, c

    def _simple(self, cell: Cell, fed: Array, recurred: Array, h: Array, c: Array) -> tuple[Array, Array, _UndoStep]:
        new = np.tanh(fed + recurred) if self.mode == "rnn_tanh" else np.maximum(fed + recurred, 0)

        def undo(dh: Array, _: Array) -> _StepGradients:
            gates = dh * (1 - new * new if self.mode == "rnn_tanh" else new > 0)
            return _StepGradients(gates, gates, 0)

        return new, None, undo

    def _gru(self, cell: Cell, fed: Array, recurred: Array, h: Array, c: Array) -> tuple[Array, Array, _UndoStep]:
        fed_parts, recurred_parts = _parts(fed, 3), _parts(recurred, 3)
        reset, update = (sigmoid(fed_parts[gate] + recurred_parts[gate]) for gate in (0, 1))
        candidate = np.tanh(fed_parts[2] + reset * recurred_parts[2])

        def undo(dh: Array, _: Array) -> _StepGradients:
            by_candidate = dh * (1 - update) * (1 - candidate * candidate)
            shared = [
                by_candidate * recurred_parts[2] * reset * (1 - reset),
                dh * (h - candidate) * update * (1 - update),
            ]
            return _StepGradients(
                np.concatenate([*shared, by_candidate], axis=1),
                np.concatenate([*shared, by_candidate * reset], axis=1),
                dh * update,
            )

        return candidate + update * (h - candidate), None, undo

    def _lstm(self, cell: Cell, fed: Array, recurred: Array, h: Array, c: Array) -> tuple[Array, Array, _UndoStep]:
        parts = _parts(fed + recurred, 4)
        admit, keep, emit = (sigmoid(parts[gate]) for gate in (0, 1, 3))
        candidate = np.tanh(parts[2])
        new_c = unclipped = keep * c + admit * candidate
        if self.lstm_state_clip_min is not None:
            floor = np.fmax if self.lstm_state_clip_nan else np.maximum
            new_c = np.minimum(floor(unclipped, self.lstm_state_clip_min), self.lstm_state_clip_max or 0)
        squashed = np.tanh(new_c)
        unprojected = emit * squashed

        def undo(dh: Array, dc: Array) -> _StepGradients:
            by_projection = None
            if self.projection_size:
                by_projection = dh.T @ unprojected
                dh = dh @ cell.projection
            dc = dc + dh * emit * (1 - squashed * squashed)
            if self.lstm_state_clip_min is not None:
                dc = dc * (new_c == unclipped)
            by_gate = [
                dc * candidate * admit * (1 - admit),
                dc * c * keep * (1 - keep),
                dc * admit * (1 - candidate * candidate),
                dh * squashed * emit * (1 - emit),
            ]
            gates = np.concatenate(by_gate, axis=1)
            return _StepGradients(gates, gates, 0, dc * keep, by_projection)

        return unprojected @ cell.projection.T if self.projection_size else unprojected, new_c, undo

    def gradient(self, g: Given) -> Array:
        tape: list[_UndoSweep] = []
        _, masks = self._forward(g.inputs, g.context, tape)
        dy = g.dy
        found = {}
        ends = g.dys[1:] or [np.zeros(state.shape, state.dtype) for state in g.inputs[2 : 3 + self.has_cell]]
        for layer in reversed(range(self.num_layers)):
            indices = range(layer * self.directions, (layer + 1) * self.directions)
            for index, part in zip(indices, _parts(dy, self.directions), strict=True):
                found[index] = tape[index](part, ends[0][index], ends[1][index] if self.has_cell else None)
            dy = sum((found[index][0] for index in indices[1:]), found[indices[0]][0])
            dy = dy if masks[layer] is None else dy * masks[layer]
        _, states, state_cells, cells = zip(*(found[index] for index in range(len(tape))), strict=True)
        pieces = [piece for cell in cells for piece in cell[:3] if piece is not None]
        pieces += [piece for cell in cells for piece in cell[3:]]
        parameters = np.concatenate([piece.reshape(-1) for piece in pieces])
        return dy, parameters, np.stack(states), *([np.stack(state_cells)] if self.has_cell else [])
