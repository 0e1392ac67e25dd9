"""Batches of sequences with lengths of their own. Time is axis 0 and the batch axis 1, or the other way round."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from mxdc.arrays import Array
from mxdc.ir.shapes import UNKNOWN, Shape
from mxdc.lazy import np
from mxdc.ops.base.attributes import attr
from mxdc.ops.base.context import Given, invoke
from mxdc.ops.base.op import Domain
from mxdc.ops.base.parallel import ParallelAxis
from mxdc.ops.base.scope import OpError, ShapeScope
from mxdc.ops.common.axes import require_rank
from mxdc.ops.common.kernels import require_range
from mxdc.ops.common.shape_rules import Labelled, known


class SequenceOp(Labelled):
    use_sequence_length: bool = False
    axis: int = attr(0, min=0, max=1)

    own_dtype = no_gradient = keeps = ["sequence_length"]
    widens = False

    def prepare(self) -> None:
        self.inputs = ["data", "sequence_length"] if self.use_sequence_length else ["data"]

    def share_batch(self, s: ShapeScope) -> None:
        if (data := s.inputs[0]) is not None:
            require_rank(data, 2)
            if self.use_sequence_length:
                (batch,) = known(s.input(1, (data[1 - self.axis],)))
                s.input(0, tuple(batch if axis == 1 - self.axis else size for axis, size in enumerate(data)))

    def infer_shape(self, s: ShapeScope) -> None:
        s.same([0])
        self.share_batch(s)
        s.same([0])

    def parallel_axes(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis]:
        batch = 1 - self.axis
        return [(batch, *[0] * self.use_sequence_length, batch if len(outputs[0]) == len(inputs[0]) else 0)]

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {1: range(1, shapes[0][self.axis] + 1)} if self.use_sequence_length else {}

    def steps_and_lengths(self, shape: Shape, lengths: Array) -> tuple[Array, Array]:
        """Return the step numbers and the lengths, both shaped to broadcast against the data."""
        along = [(-1, 1, *(1,) * (len(shape) - 2)), (1, -1, *(1,) * (len(shape) - 2))]
        return np.arange(shape[self.axis]).reshape(along[self.axis]), lengths.astype(np.int64).reshape(
            along[1 - self.axis]
        )

    def checked(self, lengths: Array, least: int, steps: int) -> Array:
        return require_range(lengths.astype(np.int64), least, steps, "a sequence length")


class SequenceMask(SequenceOp, name="SequenceMask", aliases=["_npx_sequence_mask"]):
    """Replaces the steps past each sequence's length by `value`."""

    value: float = 0.0

    inplace = [(0, 0)]

    def _masked(self, value: float, data: Array, lengths: Array = None) -> Array:
        if lengths is None:
            return data
        steps, ends = self.steps_and_lengths(data.shape, lengths)
        return np.where(steps < ends, data, np.asarray(value).astype(data.dtype))

    def compute(self, *inputs: Array) -> Array:
        return self._masked(self.value, *inputs)

    def gradient(self, g: Given) -> Array:
        return self._masked(0, g.dy, *g.inputs[1:])


class SequenceReverse(SequenceOp, name="SequenceReverse", aliases=["_npx_sequence_reverse"]):
    """Reverses each sequence within its length."""

    axis: int = attr(0, min=0, max=0)

    def compute(self, data: Array, lengths: Array = None) -> Array:
        if lengths is None:
            return data[::-1]
        ends = self.checked(lengths, 0, len(data))
        steps = np.arange(len(data))[:, None]
        return data[np.where(steps < ends, ends - 1 - steps, steps), np.arange(len(ends))]

    def gradient(self, g: Given) -> Array:
        return invoke(self, g.dy, *g.inputs[1:])


class SequenceLast(SequenceOp, name="SequenceLast", aliases=["_npx_sequence_last"]):
    """The last step of each sequence."""

    def infer_shape(self, s: ShapeScope) -> None:
        if (last := s.outputs[0]) is not None:
            s.input(0, (*last[: self.axis], UNKNOWN, *last[self.axis :]))
        self.share_batch(s)
        if (data := s.inputs[0]) is not None:
            if data[self.axis] == 0:
                raise OpError("its sequences are empty")
            s.output((data[1 - self.axis], *data[2:]))

    def compute(self, data: Array, lengths: Array = None) -> Array:
        by_time = np.swapaxes(data, 0, self.axis)
        if lengths is None:
            return by_time[-1]
        return by_time[self.checked(lengths, 1, len(by_time)) - 1, np.arange(len(lengths))]

    def gradient(self, g: Given) -> Array:
        shape = g.x.shape
        lengths = g.inputs[1] if self.use_sequence_length else np.full(shape[1 - self.axis], shape[self.axis])
        steps, ends = self.steps_and_lengths(shape, lengths)
        return np.where(steps == ends - 1, np.expand_dims(g.dy, self.axis), 0)
