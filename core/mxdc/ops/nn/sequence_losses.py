"""Likelihoods of whole sequences. They loop over time, with the batch vectorised."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from mxdc.arrays import Array
from mxdc.ir.shapes import Shape
from mxdc.lazy import np
from mxdc.ops.base.attributes import attr
from mxdc.ops.base.context import Given
from mxdc.ops.base.op import Domain, Op
from mxdc.ops.base.scope import OpError, Scope, ShapeScope
from mxdc.ops.common.axes import require_rank
from mxdc.ops.common.kernels import require_range, scatter_sum
from mxdc.ops.common.shape_rules import Labelled, match
from mxdc.ops.nn.loss import LossHead


class _Trellis(NamedTuple):
    """The states of a label are its symbols, with a blank before, between and after them."""

    log_probabilities: Array  # (steps, batch, classes)
    symbols: Array  # (batch, states)
    steps: Array  # by sample
    states: Array  # by sample

    def emissions(self) -> Array:
        return np.take_along_axis(self.log_probabilities, self.symbols[None], axis=2)

    def arrivals(self) -> Array:
        """By step, sample and state, the log probability of all paths that get there, before that step's symbol."""
        emissions = self.emissions()
        # A path may skip a blank between two different symbols.
        skips = np.where(self.symbols[:, 2:] != self.symbols[:, :-2], 0, -np.inf)
        arrivals = np.full(emissions.shape, -np.inf)
        arrivals[:1, :, :2] = 0
        for step in range(1, len(arrivals)):
            before = arrivals[step - 1] + emissions[step - 1]
            now = arrivals[step]
            now[:] = before
            now[:, 1:] = np.logaddexp(now[:, 1:], before[:, :-1])
            now[:, 2:] = np.logaddexp(now[:, 2:], before[:, :-2] + skips)
        return arrivals

    def log_likelihood(self, paths: Array) -> Array:
        last = paths[self.steps - 1, np.arange(len(self.steps))]
        from_end = self.states[:, None] - np.arange(last.shape[1])
        ends = ((from_end == 1) | (from_end == 2)) & (self.steps[:, None] > 0)
        return np.logaddexp.reduce(np.where(ends, last, -np.inf), axis=1)

    def departures(self) -> Array:
        """`arrivals` from the other end, and minus infinity past each sample's steps and states."""
        samples = np.arange(len(self.steps))
        steps = self.steps - 1 - np.arange(len(self.log_probabilities))[:, None]
        states = self.states[:, None] - 1 - np.arange(self.symbols.shape[1])
        mirror = self._replace(
            log_probabilities=self.log_probabilities[steps, samples], symbols=self.symbols[samples[:, None], states]
        )
        found = mirror.arrivals()[steps[..., None], samples[:, None], states]
        return np.where((steps[..., None] >= 0) & (states >= 0), found, -np.inf)


class CTCLoss(Labelled, name="CTCLoss", aliases=["_contrib_CTCLoss", "_contrib_ctc_loss", "_npx_ctc_loss", "ctc_loss"]):
    """Connectionist temporal classification, from scores (steps, batch, classes). A label that cannot fit costs 0."""

    use_data_lengths: bool = False
    use_label_lengths: bool = False
    blank_label: Literal["first", "last"] = "first"

    outputs = ["output0"]
    own_dtype = no_gradient = ["label", "data_lengths", "label_lengths"]
    keeps = ["inputs"]
    backward_name = "_backward_ctc_loss"

    def prepare(self) -> None:
        lengths = []
        if self.use_data_lengths:
            lengths.append("data_lengths")
        if self.use_label_lengths:
            lengths.append("label_lengths")
        self.inputs = ["data", "label", *lengths]
        self.first_symbol = int(self.blank_label == "first")

    def infer_shape(self, s: ShapeScope) -> None:
        size = match(s, ["tbc", "b?", "b", "b"][: len(self.inputs)], ["b"])
        if size["t"] == 0 or size["c"] == 0:
            raise OpError("its data needs at least one step and one class")

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        steps, _, classes = shapes[0]
        valid = {
            "label": range(self.first_symbol, classes - 1 + self.first_symbol),
            "data_lengths": range(min(2 * shapes[1][1], steps), steps + 1),
            "label_lengths": range(shapes[1][1] + 1),
        }
        return {index: valid[name] for index, name in enumerate(self.inputs) if index}

    def _trellis(self, inputs: Sequence[Array]) -> _Trellis:
        data = inputs[0].astype(np.float64)
        given = {name: value.astype(np.int64) for name, value in zip(self.inputs[1:], inputs[1:], strict=True)}
        steps, batch, classes = data.shape
        label = given["label"]
        unpadded = np.sum(np.logical_and.accumulate(label != self.first_symbol - 1, axis=1), axis=1)
        lengths = require_range(given.get("label_lengths", unpadded), 0, label.shape[1], "a label length")
        blank = 0 if self.first_symbol else classes - 1
        symbols = np.full((batch, 2 * label.shape[1] + 1), blank)
        symbols[:, 1::2] = np.where(np.arange(label.shape[1]) < lengths[:, None], label, blank)
        used = require_range(given.get("data_lengths", np.full(batch, steps)), 0, steps, "a data length")
        data[np.arange(steps)[:, None] >= used] = 0  # padding may hold anything, NaN too
        data -= np.max(data, axis=2, keepdims=True)
        return _Trellis(
            data - np.log(np.sum(np.exp(data), axis=2, keepdims=True)),
            require_range(symbols, 0, classes - 1, "a label"),
            used,
            2 * lengths + 1,
        )

    def compute(self, *inputs: Array) -> Array:
        trellis = self._trellis(inputs)
        total = trellis.log_likelihood(trellis.arrivals() + trellis.emissions())
        return np.where(total == -np.inf, 0, -total).astype(inputs[0].dtype)

    def gradient(self, g: Given) -> Array:
        trellis = self._trellis(g.inputs)
        paths = trellis.arrivals() + trellis.emissions()
        total = trellis.log_likelihood(paths)
        visits = np.exp(paths + trellis.departures() - np.where(total == -np.inf, 0, total)[:, None])
        rows = np.arange(0, g.x.size, g.x.shape[2]).reshape(*g.x.shape[:2], 1)
        expected = np.exp(trellis.log_probabilities) * np.sum(visits, axis=2, keepdims=True)
        return ((expected - scatter_sum(rows + trellis.symbols, visits, g.x.shape)) * g.dy[:, None]).astype(g.x.dtype)


class WarpCTC(LossHead, name="WarpCTC"):
    """The loss head of MXNet's warp-ctc plugin: a softmax of scores (steps * batch, classes), with CTC's gradient.

    The labels are one vector, in which 0 is the blank and may pad anywhere.
    """

    label_length: int = attr(0, min=0)
    input_length: int = attr(0, min=0)

    keeps = ["inputs"]

    def infer_shape(self, s: ShapeScope) -> None:
        s.same([0], [0])
        if (data := s.inputs[0]) is not None:
            require_rank(data, 2, most=2)
            if not self.input_length or data[0] % self.input_length != 0:
                raise OpError(f"its data has {data[0]} rows, which is no multiple of its `input_length`")
            s.input(1, (data[0] // self.input_length * self.label_length,))

    def infer_dtype(self, s: Scope[str]) -> None:
        super().infer_dtype(s)
        s.input(1, s.inputs[1] or "int32")

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {1: range(shapes[0][1])}

    def compute(self, data: Array, label: Array) -> Array:
        powers = np.exp(data - np.max(data, axis=1, keepdims=True))
        return powers / np.sum(powers, axis=1, keepdims=True)

    def gradient(self, g: Given) -> Array:
        data, label = g.inputs
        scores = data.reshape(self.input_length, -1, data.shape[1])
        label = label.reshape(scores.shape[1], self.label_length)
        packed = np.take_along_axis(label, np.argsort(label == 0, axis=1, kind="stable"), axis=1)
        ones = np.ones(len(label), data.dtype)
        return CTCLoss.of().gradient(Given([ones], [scores, packed], [], g.wanted, g.context)).reshape(data.shape)


class _History(NamedTuple):
    """By step, where the last step is the wait from the last event until `max_time`."""

    events: Array  # (steps, batch, marks), one-hot; zeros at the last step and past the valid length
    waits: Array  # (steps, batch, 1)
    memory: Array  # (steps, batch, marks), after the wait and before the event
    rates: Array


class HawkesLikelihood(Op, name="_contrib_hawkesll"):
    """The log likelihood of marked events under Hawkes processes with exponential decay, and the final state."""

    inputs = ["lda", "alpha", "beta", "state", "lags", "marks", "valid_length", "max_time"]
    outputs = ["output", "out_state"]
    own_dtype = no_gradient = ["marks", "valid_length"]
    keeps = ["inputs"]

    def infer_shape(self, s: ShapeScope) -> None:
        match(s, ["nk", "k", "k", "nk", "nt", "nt", "n", "n"], ["n", "nk"])

    def infer_dtype(self, s: Scope[str]) -> None:
        dtype = s.same(self.sharing_dtype())
        s.input(5, s.inputs[5] or "int32")
        s.input(6, s.inputs[6] or dtype)

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        steps = shapes[4][1]
        valid: dict[int, Domain] = dict.fromkeys(range(5), "positive")
        return valid | {5: range(shapes[0][1]), 6: range(steps + 1), 7: range(2 * steps, 2 * steps + 2)}

    def _history(self, inputs: Sequence[Array]) -> _History:
        base, alpha, beta, state, lags, marks, valid_length, max_time = inputs
        valid = np.arange(lags.shape[1]) < valid_length[:, None]
        require_range(marks[valid], 0, len(alpha) - 1, "a mark")
        lags = np.where(valid, lags, 0)
        waits = np.concatenate([lags.T, [max_time - np.sum(lags, axis=1)]])[..., None]
        events, memory = np.zeros((2, len(waits), *state.shape), state.dtype)
        events[:-1] = np.where(valid, marks, -1).T[..., None] == np.arange(len(alpha))
        for step, decay in enumerate(np.exp(-beta * waits)):
            memory[step] = state * decay
            state = memory[step] + events[step]
        return _History(events, waits, memory, np.where(events > 0, base + alpha * beta * memory, 1))

    def compute(self, *inputs: Array) -> Array:
        base, alpha, _, state, *_, max_time = inputs
        events, _, memory, rates = self._history(inputs)
        expected = base * max_time[:, None] + alpha * (state + np.sum(events, axis=0) - memory[-1])
        return np.sum(np.log(rates), axis=(0, 2)) - np.sum(expected, axis=1), memory[-1]

    def gradient(self, g: Given) -> Array:
        base, alpha, beta, state, *_, max_time = g.inputs
        events, waits, memory, rates = self._history(g.inputs)
        dy = g.dy[:, None]
        by_rate = dy * events / rates
        by_memory = by_rate * alpha * beta
        carried = g.dys[1] + dy * alpha
        for step in reversed(range(len(waits))):
            by_memory[step] += carried
            carried = by_memory[step] * np.exp(-beta * waits[step])
        excited = np.sum(by_rate * memory, axis=(0, 1))
        by_wait = -np.sum(by_memory * memory * beta, axis=2)
        return (
            np.sum(by_rate, axis=0) - dy * max_time[:, None],
            excited * beta - np.sum(dy * (state + np.sum(events, axis=0) - memory[-1]), axis=0),
            excited * alpha - np.sum(by_memory * memory * waits, axis=(0, 1)),
            carried - dy * alpha,
            ((by_wait[:-1] - by_wait[-1]) * np.sum(events[:-1], axis=2)).T,
            None,
            None,
            by_wait[-1] - g.dy * np.sum(base, axis=1),
        )
