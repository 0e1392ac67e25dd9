"""Softmax over the elements that a mask selects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from mxdc.arrays import Array
from mxdc.ir.shapes import Shape, shape_text
from mxdc.lazy import np
from mxdc.ops.base.context import Given
from mxdc.ops.base.op import Domain, Op
from mxdc.ops.base.parallel import ParallelAxis, broadcast_axes
from mxdc.ops.base.scope import OpError, Scope, ShapeScope
from mxdc.ops.common.axes import axis_of
from mxdc.ops.common.kernels import softmax_gradient


class MaskedSoftmax(Op, name="masked_softmax", aliases=["_npx_masked_softmax"]):
    """Softmax over the places where the mask is true; the others get 0."""

    axis: int = -1
    temperature: float | None = None

    hints = ["normalize"]  # whether MXNet subtracts the maximum first
    inputs = ["data", "mask"]
    own_dtype = no_gradient = ["mask"]
    keeps = ["output"]

    def prepare(self) -> None:
        if self.temperature == 0:
            raise OpError("its attribute `temperature` must not be 0")
        self.scale = 1 / (self.temperature or 1)

    def infer_shape(self, s: ShapeScope) -> None:
        data = s.same([0])
        mask = s.inputs[1]
        if data is None:
            return
        axis_of(self.axis, len(data))
        if mask is not None and (
            len(mask) > len(data) or any(m != 1 and m != d for m, d in zip(mask[::-1], data[::-1], strict=False))
        ):
            raise OpError(f"its mask {shape_text(mask)} does not broadcast to its data {shape_text(data)}")

    def parallel_axes(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis]:
        return [axes for axes in broadcast_axes(*inputs, *outputs) if axes[0] != self.axis % len(inputs[0])]

    def infer_dtype(self, s: Scope[str]) -> None:
        s.same([0])
        s.input(1, s.inputs[1] or "bool")

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {1: range(2)}

    def shifted(self, data: Array, mask: Array) -> tuple[Array, Array, Array]:
        """The scores less their maximum, their exponentials, and the sums of those (1 where all is masked)."""
        scores = np.where(mask, data * self.scale, -np.inf)
        scores -= np.max(scores, axis=self.axis, keepdims=True, initial=np.finfo(scores.dtype).min)
        weights = np.exp(scores)
        return scores, weights, np.maximum(np.sum(weights, axis=self.axis, keepdims=True), 1)

    def compute(self, data: Array, mask: Array) -> Array:
        _, weights, total = self.shifted(data, mask)
        return weights / total

    def gradient(self, g: Given) -> Array:
        return softmax_gradient(g.dy, g.y, self.axis) * self.scale


class MaskedLogSoftmax(MaskedSoftmax, name="masked_log_softmax", aliases=["_npx_masked_log_softmax"]):
    """The logarithm of `masked_softmax`; masked places get minus infinity."""

    keeps = ["mask", "output"]

    def compute(self, data: Array, mask: Array) -> Array:
        scores, _, total = self.shifted(data, mask)
        return scores - np.log(total)

    def gradient(self, g: Given) -> Array:
        dy = np.where(g.inputs[1], g.dy, 0)
        return (dy - np.exp(g.y) * np.sum(dy, axis=self.axis, keepdims=True)) * self.scale
