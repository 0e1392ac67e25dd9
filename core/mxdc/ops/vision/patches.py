"""Convolution's patches as columns, and convolutions whose taps move."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Literal

from mxdc.arrays import Array
from mxdc.ir.shapes import UNKNOWN, Shape
from mxdc.lazy import np
from mxdc.ops.base.attributes import Ints, attr
from mxdc.ops.base.context import Given, invoke
from mxdc.ops.base.op import Op
from mxdc.ops.base.scope import ShapeScope
from mxdc.ops.common.shape_rules import exact_quotient, match, require_length
from mxdc.ops.common.windows import Window
from mxdc.ops.vision.interpolation import Linear, Points, linear_clamped, linear_fading


class Patchwise(Op):
    kernel: Ints = attr(min=1)
    stride: Ints = attr((), min=1)
    dilate: Ints = attr((), min=1)
    pad: Ints = attr((), min=0)

    def prepare(self) -> None:
        self.window = Window.checked(self.kernel, self.stride, self.dilate, self.pad, None)
        self.taps = prod(self.kernel)


class ImageToColumns(Patchwise, name="im2col"):
    """Each window as a column: (batch, channels * taps, windows)."""

    def infer_shape(self, s: ShapeScope) -> None:
        match(s, ["n?" + "?" * len(self.kernel)], ["n??"])
        batch, channels, *sizes = s.rank(0, 2 + len(self.kernel))
        s.output((batch, channels * self.taps, prod(self.window.counts(tuple(sizes)))))

    def compute(self, data: Array) -> Array:
        counts = self.window.counts(data.shape[2:])
        frame = self.window.framed(data, counts)
        columns = np.stack([frame[tap] for tap in self.window.taps(counts)], axis=2)
        return columns.reshape(len(data), data.shape[1] * self.taps, prod(counts))

    def gradient(self, g: Given) -> Array:
        return invoke(ColumnsToImage.of(output_size=g.x.shape[2:], **self.window._asdict()), g.dy)


class ColumnsToImage(Patchwise, name="col2im"):
    """Adds columns back into the windows that `im2col` took them from."""

    output_size: Ints = attr(min=1)

    def infer_shape(self, s: ShapeScope) -> None:
        require_length("output_size", self.output_size, len(self.kernel))
        size = match(s, [("n", "r", prod(self.window.counts(self.output_size)))], [("n", "c", *self.output_size)])
        s.input(0, (UNKNOWN, size["c"] * self.taps, UNKNOWN))
        s.output((UNKNOWN, exact_quotient(size["r"], self.taps, "the length of its columns"), *self.output_size))

    def compute(self, data: Array) -> Array:
        counts = self.window.counts(self.output_size)
        columns = data.reshape(len(data), data.shape[1] // self.taps, self.taps, *counts)
        frame = np.zeros((*columns.shape[:2], *self.window.extent(self.output_size, counts)), data.dtype)
        for index, tap in enumerate(self.window.taps(counts)):
            frame[tap] += columns[:, :, index]
        return frame[self.window.interior(self.output_size)]

    def gradient(self, g: Given) -> Array:
        return invoke(ImageToColumns.of(**self.window._asdict()), g.dy)


class DeformableConvolution(Patchwise, name="_contrib_DeformableConvolution", aliases=["_npx_deformable_convolution"]):
    """A 2-d convolution in which each tap of each window is moved by an offset, y before x."""

    num_filter: int = attr(min=1)
    num_group: int = attr(1, min=1)
    num_deformable_group: int = attr(1, min=1)
    no_bias: bool = False
    layout: Literal["NCHW"] | None = None

    inputs = ["data", "offset", "weight", "bias"]
    hints = ["workspace", "im2col_step"]
    keeps = ["data", "offset", "mask", "weight"]
    per_sample = ["data", "offset", "mask"]

    def prepare(self) -> None:
        require_length("kernel", self.kernel, 2)
        super().prepare()
        exact_quotient(self.num_filter, self.num_group, "its attribute `num_filter`")
        self.inputs = self.inputs[:-1] if self.no_bias else self.inputs
        self.weight_index = self.inputs.index("weight")

    def infer_shape(self, s: ShapeScope) -> None:
        _, channels, *sizes = s.rank(0, 4)
        counts = self.window.counts(tuple(sizes))
        moved = self.num_deformable_group * self.taps
        exact_quotient(channels, self.num_deformable_group, "the number of channels")
        patterns: dict[str, Sequence[str | int]] = {
            "data": "n???",
            "offset": ("n", 2 * moved, *counts),
            "mask": ("n", moved, *counts),
            "weight": (
                self.num_filter,
                exact_quotient(channels, self.num_group, "the number of channels"),
                *self.kernel,
            ),
            "bias": (self.num_filter,),
        }
        match(s, [patterns[name] for name in self.inputs], [("n", self.num_filter, *counts)])

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return prod(outputs[0]) * prod(inputs[self.weight_index][1:])

    def between(self, positions: Array, size: int) -> Linear:
        return linear_clamped(positions, size, (positions >= 0) & (positions < size))

    def _sampling(self, inputs: Sequence[Array], sample: int) -> tuple[Points, Array, Array]:
        """One sample's points (deformable groups, taps, rows, columns), its pixels, and the factor for each point."""
        data = inputs[0][sample]
        offset = inputs[1][sample]
        groups = self.num_deformable_group
        counts = offset.shape[1:]
        offset = offset.reshape(groups, self.taps, 2, *counts)
        taps = np.indices(self.kernel).reshape(2, -1, 1, 1)
        windows = np.indices(counts)
        stride, dilate, pad = self.window[1:]
        y, x = (
            self.between(
                offset[:, :, axis]
                + (windows[axis] * stride[axis] + taps[axis] * dilate[axis] - pad[axis]).astype(data.dtype),
                data.shape[1 + axis],
            )
            for axis in (0, 1)
        )
        pixels = np.moveaxis(data.reshape(groups, -1, *data.shape[1:]), 1, -1)
        factors = inputs[2][sample].reshape(groups, self.taps, *counts, 1) if "mask" in self.inputs else 1
        return Points(groups, np.arange(groups).reshape(-1, 1, 1, 1), y, x), np.ascontiguousarray(pixels), factors

    def _columns(self, samples: Array) -> Array:
        return np.moveaxis(samples, -1, 1).reshape(self.num_group, -1, prod(samples.shape[2:4]))

    def _grouped(self, values: Array) -> Array:
        return values.reshape(self.num_group, self.num_filter // self.num_group, -1)

    def compute(self, *inputs: Array) -> Array:
        filters = self._grouped(inputs[self.weight_index])
        output = np.empty((len(inputs[0]), self.num_filter, *inputs[1].shape[2:]), filters.dtype)
        for sample, result in enumerate(output):
            points, pixels, factors = self._sampling(inputs, sample)
            np.matmul(filters, self._columns(points.read(pixels) * factors), out=self._grouped(result))
        return output if self.no_bias else output + inputs[-1].reshape(-1, 1, 1)

    def gradient(self, g: Given) -> Array:
        filters = self._grouped(g.inputs[self.weight_index])
        grads = [np.zeros(x.shape, filters.dtype) for x in g.inputs[: self.weight_index + 1]]
        for sample, dy in enumerate(map(self._grouped, g.dy)):
            points, pixels, factors = self._sampling(g.inputs, sample)
            samples = points.read(pixels)
            grads[-1] += (dy @ self._columns(samples * factors).swapaxes(1, 2)).reshape(grads[-1].shape)
            by_column = (filters.swapaxes(1, 2) @ dy).reshape(len(pixels), -1, *points.shape[1:])
            by_sample = np.ascontiguousarray(np.moveaxis(by_column, 1, -1))
            parts = [
                np.moveaxis(points.pixel_gradient(by_sample * factors), -1, 1),
                np.stack(points.position_gradients(by_sample * factors, pixels), axis=2),
                np.sum(by_sample * samples, axis=-1),
            ]
            for grad, part in zip(grads[:-1], parts, strict=False):
                grad[sample] = part.reshape(grad.shape[1:])
        return (*grads, np.sum(g.dy, axis=(0, 2, 3)))[: len(g.inputs)]


class ModulatedDeformableConvolution(
    DeformableConvolution,
    name="_contrib_ModulatedDeformableConvolution",
    aliases=["_npx_modulated_deformable_convolution"],
):
    """A deformable convolution in which each tap is also scaled by a mask."""

    inputs = ["data", "offset", "mask", "weight", "bias"]

    def between(self, positions: Array, size: int) -> Linear:
        return linear_fading(positions, size)
