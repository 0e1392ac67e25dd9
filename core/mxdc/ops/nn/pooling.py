"""Pooling, with plain kernels that loop over the kernel's positions and never over the data."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from math import prod
from typing import Literal

from mxdc.arrays import Array
from mxdc.ir.shapes import UNKNOWN, Shape, shape_text
from mxdc.lazy import np
from mxdc.ops.base.attributes import Ints, attr
from mxdc.ops.base.context import Given, invoke
from mxdc.ops.base.op import Op
from mxdc.ops.base.scope import OpError, ShapeScope
from mxdc.ops.common.windows import (
    Index,
    Window,
    from_channels_first,
    is_channels_last,
    join_shape,
    split_shape,
    to_channels_first,
)


class _Pool(Op):
    kernel: Ints = attr((), min=0)
    pool_type: Literal["max", "avg", "sum", "lp"] = "max"
    global_pool: bool = False
    pooling_convention: Literal["valid", "full", "same"] = "valid"
    stride: Ints = attr((), min=0)
    pad: Ints = attr((), min=0)
    p_value: int | None = attr(None, min=1, max=3)
    count_include_pad: bool | None = None
    layout: Literal["NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"] | None = None
    output_size: Ints | None = None

    hints = ["cudnn_off"]
    first_version = False  # Pooling_v1 pads with zeros even for max, and an average counts the overhang too
    steady = True

    def prepare(self) -> None:
        self.channels_last = is_channels_last(self.layout)
        if self.output_size is not None:
            raise OpError("its attribute `output_size` must be None", help="use `_contrib_AdaptiveAvgPooling2D`")
        if self.pool_type == "lp" and self.p_value is None:
            raise OpError("lp pooling needs the attribute `p_value`")
        if self.global_pool:
            return
        if 0 in self.kernel or 0 in self.stride:
            raise OpError("its `kernel` and `stride` must be positive")
        self.window = Window.checked(self.kernel, self.stride, (), self.pad, self.layout)
        self.stride = self.window.stride
        self.pad = self.window.pad
        if self.pooling_convention == "same" and (len(self.kernel) != 1 or any(self.pad)):
            raise OpError("the convention `same` is for 1-d pooling without `pad`")

    def geometry(self, sizes: Shape) -> tuple[Window, Shape]:
        """The window, and the output's spatial sizes."""
        if self.global_pool:
            ones = (1,) * len(sizes)
            return Window(sizes, ones, ones, (0,) * len(sizes)), ones
        counts = self.window.counts(sizes, round_up=self.pooling_convention == "full")
        return self.window, (-(-sizes[0] // self.stride[0]),) if self.pooling_convention == "same" else counts

    def pooled_shape(self, data: Shape) -> Shape:
        if not (3 <= len(data) <= 5 if self.global_pool else len(data) == len(self.kernel) + 2):
            needs = "3 to 5" if self.global_pool else len(self.kernel) + 2
            raise OpError(f"its data has the shape {shape_text(data)}, but must have {needs} dimensions")
        batch, channels, sizes = split_shape(data, self.channels_last)
        return join_shape(batch, channels, self.geometry(sizes)[1], self.channels_last)

    def divisors(self, sizes: Shape, dtype: object) -> Array:
        """How many values each window averages."""
        window, counts = self.geometry(sizes)
        if self.first_version:
            return np.full(counts, prod(window.kernel)).astype(str(dtype))
        by_axis = []
        for size, count, kernel, step, pad in zip(sizes, counts, window.kernel, window.stride, window.pad, strict=True):
            border = 0 if self.count_include_pad is False else pad
            starts = np.arange(count) * step - pad
            by_axis.append(np.maximum(np.minimum(starts + kernel, size + border) - np.maximum(starts, -border), 1))
        return reduce(np.multiply.outer, by_axis).astype(str(dtype))

    def fill(self, data: Array) -> float:
        """What max pooling sees in the padding."""
        if self.first_version:
            return 0
        return float(np.finfo(data.dtype).min) if data.dtype.kind == "f" else int(np.iinfo(data.dtype).min)

    # Channels come first from here on.

    def _reduced(self, combine: np.ufunc, data: Array, fill: float = 0) -> Array:
        if self.global_pool:
            return combine.reduce(data, axis=tuple(range(2, data.ndim)), keepdims=True)
        window, counts = self.geometry(data.shape[2:])
        frame = window.framed(data, counts, fill)
        first, *others = (frame[tap] for tap in window.taps(counts))
        result = first.copy()
        for other in others:
            combine(result, other, out=result)
        return result

    def _maxima(self, data: Array) -> Array:
        return self._reduced(np.maximum, data, self.fill(data))

    def _sums(self, data: Array) -> Array:
        sums = self._reduced(np.add, data)
        if self.pool_type != "avg":
            return sums
        if sums.dtype.kind == "f":
            return sums / self.divisors(data.shape[2:], sums.dtype)
        return np.rint(sums / self.divisors(data.shape[2:], "float64"))

    def _winners(self, data: Array) -> Iterator[tuple[Index, Array]]:
        """Yield each kernel position with the windows whose maximum it holds. On a tie, the first position wins."""
        window, counts = self.geometry(data.shape[2:])
        frame = window.framed(data, counts, self.fill(data))
        maxima = self._maxima(data)
        undecided = np.ones(maxima.shape, bool)
        for tap in window.taps(counts):
            wins = frame[tap] == maxima
            if not self.first_version:
                wins &= undecided
                undecided ^= wins
            yield tap, wins

    def _like(self, face: type[_Face]) -> Op:
        return face({**self.text, "first_version": str(self.first_version)}, None, self.dialect)


class Pooling(_Pool, name="Pooling", aliases=["_npx_pooling"]):
    per_sample = ["data"]

    def prepare(self) -> None:
        super().prepare()
        self.keeps = {"max": ["data", "output"], "lp": ["data", "output"]}.get(self.pool_type, [])

    def infer_shape(self, s: ShapeScope) -> None:
        if not self.global_pool and s.inputs[0] is None:
            s.rank(0, len(self.kernel) + 2)
        if (data := s.inputs[0]) is not None:
            batch, channels, sizes = split_shape(s.output(self.pooled_shape(data)) or (), self.channels_last)
            s.input(0, join_shape(batch, channels, (UNKNOWN,) * len(sizes), self.channels_last))

    def compute(self, data: Array) -> Array:
        data = to_channels_first(data, self.channels_last)
        if self.pool_type == "max":
            result = self._maxima(data)
        elif self.pool_type == "lp" and self.p_value != 1:
            result = (np.sqrt if self.p_value == 2 else np.cbrt)(self._sums(data**self.p_value))
        else:
            result = self._sums(data)
        return from_channels_first(result, self.channels_last)

    def gradient(self, g: Given) -> Array:
        if self.pool_type == "max":
            return invoke(self._like(ToMaxima), g.dy, g.x)
        sizes = shape_text(split_shape(g.x.shape, self.channels_last)[2])
        spread = Spread({**self.text, "first_version": str(self.first_version), "sizes": sizes}, None, self.dialect)
        if self.pool_type != "lp" or self.p_value == 1:
            return invoke(spread, g.dy)
        power = (self.p_value or 1) - 1
        is_zero = g.y == 0  # the norm has no derivative there
        return g.x**power * invoke(spread, np.where(is_zero, 0, g.dy / np.where(is_zero, 1, g.y) ** power))


class PoolingV1(Pooling, name="Pooling_v1"):
    first_version = True


class _Face(_Pool):
    """The linear maps that pooling's gradient is made of. Each is the gradient of another, or of pooling."""

    first_version: bool = False


class Spread(_Face, name="_pooling_spread", internal=True):
    """Each value over its window: the transpose of sum or average pooling."""

    sizes: Ints = attr(min=0)

    def output_shape(self, dy: Shape) -> Shape:
        return join_shape(*split_shape(dy, self.channels_last)[:2], self.sizes, self.channels_last)

    def compute(self, dy: Array) -> Array:
        dy = to_channels_first(dy, self.channels_last)
        window, counts = self.geometry(self.sizes)
        if self.pool_type == "avg":
            dy = dy / self.divisors(self.sizes, dy.dtype)
        frame = np.zeros((*dy.shape[:2], *window.extent(self.sizes, counts)), dy.dtype)
        taps = [...] if self.global_pool else window.taps(counts)
        for tap in taps:
            frame[tap] += dy
        return from_channels_first(frame[window.interior(self.sizes)], self.channels_last)

    def gradient(self, g: Given) -> Array:
        text = {key: value for key, value in self.text.items() if key not in ("sizes", "first_version")}
        text["pool_type"] = "avg" if self.pool_type == "avg" else "sum"
        return invoke((PoolingV1 if self.first_version else Pooling)(text, None, self.dialect), g.dy)


class ToMaxima(_Face, name="_pooling_to_maxima", internal=True):
    """Each value to the place where its window of `data` has its maximum."""

    inputs = ["values", "data"]
    keeps = ["data"]
    no_gradient = ["data"]

    def output_shape(self, values: Shape, data: Shape) -> Shape:
        return data

    def compute(self, values: Array, data: Array) -> Array:
        values, data = (to_channels_first(array, self.channels_last) for array in (values, data))
        sizes = data.shape[2:]
        if self.global_pool and not self.first_version:
            flat = data.reshape(*data.shape[:2], prod(sizes))
            result = np.zeros(flat.shape, values.dtype)
            np.put_along_axis(result, flat.argmax(2, keepdims=True), values.reshape(*data.shape[:2], 1), 2)
            return from_channels_first(result.reshape(data.shape), self.channels_last)
        window, counts = self.geometry(sizes)
        frame = np.zeros((*data.shape[:2], *window.extent(sizes, counts)), values.dtype)
        for tap, wins in self._winners(data):
            frame[tap] += np.where(wins, values, 0)
        return from_channels_first(frame[window.interior(sizes)], self.channels_last)

    def gradient(self, g: Given) -> Array:
        return (invoke(self._like(FromMaxima), g.dy, g.inputs[1]),)


class FromMaxima(_Face, name="_pooling_from_maxima", internal=True):
    """For each window, the value at the place where `data` has its maximum."""

    inputs = ["values", "data"]
    keeps = ["data"]
    no_gradient = ["data"]

    def output_shape(self, values: Shape, data: Shape) -> Shape:
        return self.pooled_shape(data)

    def compute(self, values: Array, data: Array) -> Array:
        values, data = (to_channels_first(array, self.channels_last) for array in (values, data))
        window, counts = self.geometry(data.shape[2:])
        frame = window.framed(values, counts)
        result = sum(np.where(wins, frame[tap], 0) for tap, wins in self._winners(data))
        return from_channels_first(result, self.channels_last)

    def gradient(self, g: Given) -> Array:
        return (invoke(self._like(ToMaxima), g.dy, g.inputs[1]),)
