"""softmax, softmin and log_softmax along one axis, and the older SoftmaxActivation."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Literal

from mxdc.arrays import Array, dtype_of
from mxdc.ir.shapes import Shape, shape_text
from mxdc.lazy import np
from mxdc.ops.base.attributes import DType
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.op import BoundCall, Domain, Op
from mxdc.ops.base.parallel import ParallelAxis
from mxdc.ops.base.scope import OpError, Scope, ShapeScope
from mxdc.ops.common.axes import require_rank
from mxdc.ops.common.kernels import softmax, softmax_gradient
from mxdc.ops.tuned.dispatch import large_kernel, row_kernels


class SoftmaxLike(Op):
    axis: int = -1
    temperature: float | None = None
    dtype: DType | None = None
    use_length: bool | None = False

    own_dtype = ["length"]
    no_gradient = ["length"]
    keeps = ["output"]
    inplace = [(0, 0)]
    gradient_inplace = True
    sign = 1
    takes_length = False
    steady = True

    def prepare(self) -> None:
        if self.temperature == 0:
            raise OpError("its `temperature` must not be 0")
        self.scale = self.sign / (self.temperature or 1)
        self.widens = self.dtype is None  # with `dtype`, the maximum is subtracted in the data's own precision
        if self.use_length:
            if not self.takes_length:
                raise OpError("only `softmax` takes `use_length`")
            self.inputs = ["data", "length"]

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {1: range(1, shapes[0][self.axis] + 1)} if self.use_length else {}

    def infer_shape(self, s: ShapeScope) -> None:
        data = s.same([0])
        if data is None:
            return
        rank = len(data) or 1
        if not -rank <= self.axis < rank:
            raise OpError(f"its `axis` is {self.axis}, but its data has the shape {shape_text(data)}")
        if self.use_length:
            s.input(1, tuple(size for index, size in enumerate(data) if index != self.axis % rank) or (1,))

    def parallel_axes(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis]:
        others = [axis for axis in range(len(inputs[0])) if axis != self.axis % len(inputs[0])]
        return [(axis, place, axis) if self.use_length else (axis, axis) for place, axis in enumerate(others)]

    def infer_dtype(self, s: Scope[str]) -> None:
        if self.dtype is None:
            s.same([0])
        else:
            s.output(self.dtype)

    def _shifted(self, data: Array, within: Array = True) -> Array:
        """The exponents, with a maximum of zero."""
        if not dtype_of(data).startswith("float"):
            data = data.astype(np.float64)
        data = data if self.scale > 0 else -data
        shifted = data - np.max(data, axis=self._axis(data), keepdims=True, initial=-np.inf, where=within)
        shifted = shifted.astype(np.result_type(data.dtype, self.dtype or "float32", "float32"), copy=False)
        return shifted if abs(self.scale) == 1 else shifted * abs(self.scale)

    def _axis(self, data: Array) -> int | None:
        return self.axis if data.shape else None

    def _scaled(self, gradient: Array) -> Array:
        return gradient if self.scale == 1 else gradient * self.scale


class _Probabilities(SoftmaxLike):
    def compute(self, data: Array, length: Array = None) -> Array:
        if length is None:
            powers = np.exp(self._shifted(data))
            if dtype_of(data) == "float16" and self._sums_in_half() and data.ndim and data.size:
                return self._in_half(powers)
            return powers / np.sum(powers, axis=self._axis(data), keepdims=True)
        axis = self.axis % data.ndim
        places = np.arange(data.shape[axis]).reshape(-1, *(1,) * (data.ndim - axis - 1))
        within = places < length.astype(np.int64).reshape(*data.shape[:axis], 1, *data.shape[axis + 1 :])
        powers = np.where(within, np.exp(self._shifted(data, within)), 0)
        # The sum holds the maximum's power, which is one, unless the length is zero.
        return powers / np.maximum(np.sum(powers, axis=axis, keepdims=True), 1)

    def _sums_in_half(self) -> bool:
        return self.dialect.version < 20000 and os.environ.get("MXNET_SAFE_ACCUMULATION", "0") == "0"

    def _in_half(self, powers: Array) -> Array:
        """MXNet 1.x sums and divides in the data's precision, and converts to `dtype` only afterwards."""
        total = reduce(lambda so_far, term: (so_far + term).astype(np.float16), np.moveaxis(powers, self.axis, 0), 0)
        return (powers / np.expand_dims(total, self.axis)).astype(np.float16)

    def gradient(self, g: Given) -> Array:
        return self._scaled(g.y * (g.dy - np.sum(g.dy * g.y, axis=self._axis(g.y), keepdims=True)))


class Softmax(_Probabilities, name="softmax", aliases=["_npx_softmax"]):
    takes_length = True

    def _is_by_row(self, data: Array) -> bool:
        return self.axis in (-1, len(data.shape) - 1) and self.scale == 1 and self.dtype is None and not self.use_length

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        return (
            large_kernel(lambda: row_kernels.softmax, context, inputs[0], out[0])
            if self._is_by_row(inputs[0])
            else None
        )

    def bind_gradient(self, g: Given, out: Sequence[Array]) -> BoundCall | None:
        return (
            large_kernel(lambda: row_kernels.softmax_gradient, g.context, g.dy, g.y, out[0])
            if self._is_by_row(g.y)
            else None
        )


class Softmin(_Probabilities, name="softmin"):
    sign = -1


class LogSoftmax(SoftmaxLike, name="log_softmax", aliases=["_npx_log_softmax"]):
    def compute(self, data: Array) -> Array:
        shifted = self._shifted(data)
        return shifted - np.log(np.sum(np.exp(shifted), axis=self._axis(data), keepdims=True))

    def gradient(self, g: Given) -> Array:
        return self._scaled(g.dy - np.exp(g.y) * np.sum(g.dy, axis=self._axis(g.y), keepdims=True))

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        data = inputs[0]
        result = out[0]
        if self.scale != 1 or data.dtype.kind != "f" or data.dtype != result.dtype or not (data.ndim and data.size):
            return None

        def call() -> None:
            np.subtract(data, np.maximum.reduce(data, self.axis, keepdims=True), result)
            np.subtract(result, np.log(np.add.reduce(np.exp(result), self.axis, keepdims=True)), result)

        return call

    def bind_gradient(self, g: Given, out: Sequence[Array]) -> BoundCall | None:
        dy = g.dy
        y = g.y
        if self.scale != 1 or dy.dtype.kind != "f" or dy.dtype != out[0].dtype or not dy.ndim:
            return None
        return lambda: np.subtract(dy, np.exp(y) * np.add.reduce(dy, self.axis, keepdims=True), out[0])


class SoftmaxActivation(Op, name="SoftmaxActivation"):
    """Softmax along the last axis, or along the channels."""

    mode: Literal["channel", "instance"] = "instance"

    keeps = ["output"]
    steady = True
    per_sample = ["data"]

    def prepare(self) -> None:
        self.axis = 1 if self.mode == "channel" else -1

    def infer_shape(self, s: ShapeScope) -> None:
        if (data := s.same()) is not None:
            require_rank(data, 3 if self.mode == "channel" else 1)

    def compute(self, data: Array) -> Array:
        return softmax(data, self.axis)

    def gradient(self, g: Given) -> Array:
        return softmax_gradient(g.dy, g.y, self.axis)
