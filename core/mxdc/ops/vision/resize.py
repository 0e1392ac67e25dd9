"""Changing the size of feature maps (batch, channels, height, width)."""

from __future__ import annotations

from collections.abc import Sequence
from math import floor, prod
from struct import pack, unpack
from typing import Literal

from mxdc.arrays import FLOATS, Array
from mxdc.ir.shapes import UNKNOWN, Shape, shape_text
from mxdc.lazy import np
from mxdc.ops.base.attributes import Ints, attr
from mxdc.ops.base.context import Given
from mxdc.ops.base.op import Op
from mxdc.ops.base.parallel import ParallelAxis
from mxdc.ops.base.scope import OpError, Scope, ShapeScope
from mxdc.ops.common.shape_rules import known, match, require_length
from mxdc.ops.common.windows import Window
from mxdc.ops.nn.convolution import convolve, data_gradient, weight_gradient
from mxdc.ops.vision.interpolation import Taps, linear_clamped, means


def _single(value: float) -> float:
    return float(unpack("f", pack("f", min(value, 1e30)))[0])


def _scaled(size: int, scale: float) -> int:
    """Scale in single precision, as MXNet does: 10 times 0.7 is 7 there."""
    return size if size is UNKNOWN else floor(_single(size * _single(scale)))


class Separable(Op):
    """Resamples the rows and the columns independently."""

    steady = True
    per_sample = ["data"]

    def taps(self, size: int, new_size: int) -> Taps:
        raise NotImplementedError

    def new_sizes(self, shapes: Sequence[Shape]) -> Shape:
        raise NotImplementedError

    def infer_shape(self, s: ShapeScope) -> None:
        size = match(s, ["nc??", "????"][: len(self.inputs)], ["nc??"])
        shapes = [known(shape) for shape in s.inputs]
        new_sizes = self.new_sizes(shapes)
        if 0 in shapes[0][2:] or 0 in new_sizes:
            raise OpError(f"it cannot resize images of {shape_text(shapes[0][2:])} to {shape_text(new_sizes)}")
        s.output((size["n"], size["c"], *new_sizes))

    def infer_dtype(self, s: Scope[str]) -> None:
        if (dtype := s.same(self.sharing_dtype())) is not None and dtype not in FLOATS:
            raise OpError(f"its data is {dtype}, but must have a floating-point dtype")

    def compute(self, data: Array, *like: Array) -> Array:
        height, width = self.new_sizes([value.shape for value in (data, *like)])
        # Gathering within rows is the slow step, so it goes where there are fewer rows.
        for axis, new_size in ((3, width), (2, height))[:: 1 if height > data.shape[2] else -1]:
            if new_size != data.shape[axis]:
                data = self.taps(data.shape[axis], new_size).apply(data, axis)
        return data

    def gradient(self, g: Given) -> Array:
        dx = g.dy
        for axis in (3, 2):
            dx = self.taps(g.x.shape[axis], dx.shape[axis]).apply_transposed(dx, axis)
        return dx


class BilinearResize(Separable, name="_contrib_BilinearResize2D"):
    """Bilinear resizing to a size, by a scale, or like a second input."""

    height: int = attr(1, min=1)
    width: int = attr(1, min=1)
    scale_height: float | None = attr(None, min=0)
    scale_width: float | None = attr(None, min=0)
    mode: Literal["like", "odd_scale", "size", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"] = "size"
    align_corners: bool = True

    unread = ["like"]

    def prepare(self) -> None:
        self.inputs = ["data", "like"] if self.mode == "like" else ["data"]
        scales = self.mode == "odd_scale" or (self.mode == "size" and self.scale_height is not None)
        if scales and None in (self.scale_height, self.scale_width):
            raise OpError("it needs both `scale_height` and `scale_width`")

    def new_sizes(self, shapes: Sequence[Shape]) -> Shape:
        if self.mode == "like":
            return shapes[1][2:]
        if self.mode == "size" and self.scale_height is None:
            return self.height, self.width
        return tuple(map(self._new_size, shapes[0][2:], (self.scale_height or 0, self.scale_width or 0)))

    def _new_size(self, size: int, scale: float) -> int:
        if self.mode in ("size", "odd_scale"):
            odd = size % 2 if self.mode == "odd_scale" else 0
            return _scaled(size - odd, scale) + odd
        off_by = (size + ("odd" in self.mode)) % 2
        return size + off_by if self.mode.endswith("up") else size - off_by

    def taps(self, size: int, new_size: int) -> Taps:
        places = np.arange(new_size, dtype=np.float64)
        if self.align_corners or new_size == 1:
            return linear_clamped(places * ((size - 1) / max(new_size - 1, 1)), size).taps
        return linear_clamped((places + 0.5) * (size / new_size) - 0.5, size).taps


class AdaptiveAveragePooling(Separable, name="_contrib_AdaptiveAvgPooling2D"):
    """Averages over windows that are chosen to give `output_size`."""

    output_size: Ints = attr((), min=1)

    # MXNet 2 takes all of Pooling's attributes here, and uses none.
    hints = [
        "kernel", "pool_type", "global_pool", "cudnn_off", "pooling_convention", "stride", "pad", "p_value",
        "count_include_pad", "layout",
    ]  # fmt: skip

    def prepare(self) -> None:
        require_length("output_size", self.output_size, 0, 1, 2)

    def new_sizes(self, shapes: Sequence[Shape]) -> Shape:
        return ((self.output_size or (1,)) * 2)[:2]

    def taps(self, size: int, new_size: int) -> Taps:
        edges = np.arange(new_size + 1) * size
        return means(edges[:-1] // new_size, -(-edges[1:] // new_size), size)

    def compute(self, data: Array, *like: Array) -> Array:
        if self.new_sizes([data.shape]) == (1, 1):
            return np.mean(data, axis=(2, 3), keepdims=True)
        return super().compute(data)


class UpSampling(Op, name="UpSampling"):
    """Enlarges by repeating pixels, joining several inputs, or by a deconvolution of each channel."""

    scale: int = attr(min=1)
    sample_type: Literal["bilinear", "nearest"]
    multi_input_mode: Literal["concat", "sum"] = "concat"
    num_args: int = attr(1, min=1, max=4096)

    hints = ["workspace", "num_filter"]  # the filters are as many as the channels
    steady = True

    def prepare(self) -> None:
        self.learned = self.sample_type == "bilinear"
        self.inputs = ["data", "weight"] if self.learned else [f"arg{index}" for index in range(self.num_args)]
        self.keeps = ["inputs"] if self.learned else []
        kernel = 2 * self.scale - self.scale % 2
        self.window = Window((kernel,) * 2, (self.scale,) * 2, (1, 1), (self.scale // 2,) * 2)

    def infer_shape(self, s: ShapeScope) -> None:
        joins = self.multi_input_mode == "concat" and len(self.inputs) > 1 and not self.learned
        pattern = "n???" if joins else "nc??"
        match(s, [pattern, ("c", 1, *self.window.kernel)] if self.learned else [pattern] * len(self.inputs), [pattern])
        shapes = [known(shape) for shape in s.inputs]
        channels = sum(shape[1] for shape in shapes) if joins else UNKNOWN
        sizes = known(s.output((UNKNOWN, channels, *(size * self.scale for size in shapes[0][2:]))))[2:]
        s.input(0, (UNKNOWN, UNKNOWN, *(size // self.scale for size in sizes)))
        repeated = () if self.learned else shapes
        for shape in repeated:
            if any(part == 0 or (part > 0 and whole % part != 0) for whole, part in zip(sizes, shape[2:], strict=True)):
                raise OpError(f"its input {shape_text(shape)} cannot be enlarged to the size {shape_text(sizes)}")

    def parallel_axes(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis]:
        return [(0, None, 0) if self.learned else (0,) * (len(inputs) + 1)]

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return prod(inputs[0]) * prod(self.window.kernel) if self.learned else 0

    def compute(self, *inputs: Array) -> Array:
        height, width = (size * self.scale for size in inputs[0].shape[2:])
        if self.learned:
            return data_gradient(inputs[0], inputs[1], self.window, len(inputs[1]), (height, width))
        parts = [x.repeat(width // x.shape[3], 3).repeat(height // x.shape[2], 2) for x in inputs]
        return sum(parts[1:], parts[0]) if self.multi_input_mode == "sum" or not parts[1:] else np.concatenate(parts, 1)

    def gradient(self, g: Given) -> Array:
        if self.learned:
            weight = g.inputs[1]
            groups = len(weight)
            return convolve(g.dy, weight, self.window, groups), weight_gradient(g.x, g.dy, self.window, groups)
        grads = []
        start = 0
        for batch, channels, height, width in (x.shape for x in g.inputs):
            dy = g.dy[:, start : start + channels]
            blocks = dy.reshape(batch, channels, height, dy.shape[2] // height, width, dy.shape[3] // width)
            grads.append(np.sum(np.sum(blocks, axis=3), axis=4))
            start += channels if self.multi_input_mode == "concat" else 0
        return tuple(grads)
