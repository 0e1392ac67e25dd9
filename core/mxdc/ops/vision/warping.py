"""Warping images by a grid of coordinates from -1 to 1, x before y, and comparing two images."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import Literal

from mxdc.arrays import Array
from mxdc.ir.shapes import Shape, shape_text
from mxdc.lazy import np
from mxdc.ops.base.attributes import Ints, attr
from mxdc.ops.base.context import Given
from mxdc.ops.base.op import Op
from mxdc.ops.base.scope import OpError, ShapeScope
from mxdc.ops.common.shape_rules import match, require_length
from mxdc.ops.common.windows import Index, Window
from mxdc.ops.vision.interpolation import Points, channels_first, channels_last, linear_fading


def _half_extent(shape: Shape, dtype: object) -> Array:
    """Pixels per unit of a grid, shaped to broadcast against one."""
    return (np.array([shape[3] - 1, shape[2] - 1]) / 2).astype(str(dtype)).reshape(2, 1, 1)


def _points(shape: Shape, grid: Array) -> Points:
    places = (grid + 1) * _half_extent(shape, grid.dtype)
    y, x = linear_fading(places[:, 1], shape[2]), linear_fading(places[:, 0], shape[3])
    return Points(shape[0], np.arange(shape[0])[:, None, None], y, x)


def _sample(data: Array, grid: Array) -> Array:
    return channels_first(_points(data.shape, grid).read(channels_last(data)))


def _sample_gradients(dy: Array, data: Array, grid: Array) -> tuple[Array, Array]:
    points = _points(data.shape, grid)
    dy = channels_last(dy)
    by_y, by_x = points.position_gradients(dy, channels_last(data))
    return channels_first(points.pixel_gradient(dy)), np.stack([by_x, by_y], 1) * _half_extent(data.shape, grid.dtype)


class BilinearSampler(Op, name="BilinearSampler"):
    """Reads images at the points of a grid; outside they are zero."""

    inputs = ["data", "grid"]
    hints = ["cudnn_off"]
    keeps = ["inputs"]
    per_sample = ["data", "grid"]

    def infer_shape(self, s: ShapeScope) -> None:
        match(s, ["nc??", ("n", 2, "h", "w")], ["nchw"])

    def compute(self, data: Array, grid: Array) -> Array:
        return _sample(data, grid)

    def gradient(self, g: Given) -> Array:
        return _sample_gradients(g.dy, g.x, g.inputs[1])


class Affine(Op):
    target_shape: Ints = attr((0, 0), min=0)

    per_sample = ["data", "loc"]

    def check_target(self) -> None:
        require_length("target_shape", self.target_shape, 2)
        if 0 in self.target_shape:
            raise OpError("an affine grid needs a positive size in `target_shape`")

    def homogeneous_grid(self, dtype: object) -> Array:
        """Return the grid as (3, points): x, y and 1."""
        y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in self.target_shape), indexing="ij")
        return np.stack([x, y, np.ones_like(x)]).reshape(3, -1).astype(str(dtype))

    def grid(self, theta: Array) -> Array:
        batch = theta.shape[0]
        return (theta.reshape(batch, 2, 3) @ self.homogeneous_grid(theta.dtype)).reshape(batch, 2, *self.target_shape)

    def theta_gradient(self, dy: Array) -> Array:
        batch = dy.shape[0]
        return (dy.reshape(batch, 2, prod(self.target_shape)) @ self.homogeneous_grid(dy.dtype).T).reshape(batch, 6)


class GridGenerator(Affine, name="GridGenerator"):
    """A grid for `BilinearSampler`, from affine matrices or from optical flow."""

    transform_type: Literal["affine", "warp"]

    def prepare(self) -> None:
        if self.transform_type == "affine":
            self.check_target()

    def infer_shape(self, s: ShapeScope) -> None:
        if self.transform_type == "affine":
            match(s, [("n", 6)], [("n", 2, *self.target_shape)])
        else:
            match(s, [("n", 2, "h", "w")], [("n", 2, "h", "w")])

    def compute(self, data: Array) -> Array:
        if self.transform_type == "affine":
            return self.grid(data)
        return (data + np.indices(data.shape[2:], data.dtype)[::-1]) / _half_extent(data.shape, data.dtype) - 1

    def gradient(self, g: Given) -> Array:
        if self.transform_type == "affine":
            return self.theta_gradient(g.dy)
        return g.dy / _half_extent(g.x.shape, g.dy.dtype)


class SpatialTransformer(Affine, name="SpatialTransformer"):
    """`BilinearSampler` on an affine grid."""

    transform_type: Literal["affine"]
    sampler_type: Literal["bilinear"]

    inputs = ["data", "loc"]
    hints = ["cudnn_off"]
    keeps = ["inputs"]

    def prepare(self) -> None:
        self.check_target()

    def infer_shape(self, s: ShapeScope) -> None:
        match(s, ["nc??", ("n", 6)], [("n", "c", *self.target_shape)])

    def compute(self, data: Array, loc: Array) -> Array:
        return _sample(data, self.grid(loc))

    def gradient(self, g: Given) -> Array:
        dx, dgrid = _sample_gradients(g.dy, g.x, self.grid(g.inputs[1]))
        return dx, self.theta_gradient(dgrid)


class Correlation(Op, name="Correlation"):
    """Compares patches of one image with displaced patches of another, as in FlowNet."""

    kernel_size: int = attr(1, min=1)
    max_displacement: int = attr(1, min=0)
    stride1: int = attr(1, min=1)
    stride2: int = attr(1, min=1)
    pad_size: int = attr(0, min=0)
    is_multiply: bool = True

    inputs = ["data1", "data2"]
    keeps = ["inputs"]

    def prepare(self) -> None:
        if self.kernel_size % 2 == 0:
            raise OpError(f"its attribute `kernel_size` is {self.kernel_size}, but must be odd")
        self.reach = self.max_displacement // self.stride2
        self.window = Window((self.kernel_size,) * 2, (self.stride1,) * 2, (1, 1), (0, 0))

    def _compared(self, sizes: Shape) -> Shape:
        """The size of the part of the padded images that every displacement keeps inside."""
        return tuple(size + 2 * (self.pad_size - self.max_displacement) for size in sizes)

    def infer_shape(self, s: ShapeScope) -> None:
        size = match(s, ["nchw", "nchw"], ["n???"])
        sizes = size["h"], size["w"]
        if any(room < self.kernel_size for room in self._compared(sizes)):
            raise OpError(f"its images of {shape_text(sizes)} are too small for its kernel and displacement")
        s.output((size["n"], (2 * self.reach + 1) ** 2, *self.window.counts(self._compared(sizes))))

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return prod(outputs[0]) * inputs[0][1] * self.kernel_size**2

    def first_part(self, sizes: Shape, shift: Sequence[int] = (0, 0)) -> Index:
        starts = [self.max_displacement + steps * self.stride2 for steps in shift]
        return (..., *(slice(start, start + room) for start, room in zip(starts, self._compared(sizes), strict=True)))

    def displaced_parts(self, sizes: Shape) -> Iterator[Index]:
        return (self.first_part(sizes, shift) for shift in product(range(-self.reach, self.reach + 1), repeat=2))

    def _padded(self, data: Array) -> Array:
        return np.pad(data, [(0, 0)] * 2 + [(self.pad_size,) * 2] * 2)

    def compute(self, data1: Array, data2: Array) -> Array:
        sizes = data1.shape[2:]
        first = self._padded(data1)[self.first_part(sizes)]
        second = self._padded(data2)
        pairs = (second[part] for part in self.displaced_parts(sizes))
        if self.is_multiply:
            by_pixel = np.stack([np.einsum("nchw,nchw->nhw", first, other) for other in pairs], 1)
        else:
            by_pixel = np.stack([np.sum(np.abs(first - other), axis=1) for other in pairs], 1)
        taps = self.window.taps(self.window.counts(first.shape[2:]))
        return sum(by_pixel[tap] for tap in taps) / (data1.shape[1] * self.kernel_size**2)

    def gradient(self, g: Given) -> Array:
        sizes = g.x.shape[2:]
        first = self._padded(g.x)
        second = self._padded(g.inputs[1])
        centre = self.first_part(sizes)
        by_pixel = np.zeros((*g.dy.shape[:2], *self._compared(sizes)), g.dy.dtype)
        for tap in self.window.taps(g.dy.shape[2:]):
            by_pixel[tap] += g.dy / (g.x.shape[1] * self.kernel_size**2)
        grads = np.zeros_like(first), np.zeros_like(second)
        for index, part in enumerate(self.displaced_parts(sizes)):
            dy = by_pixel[:, index, None]
            if self.is_multiply:
                terms = dy * second[part], dy * first[centre]
            else:
                signed = np.where(first[centre] >= second[part], dy, -dy)
                terms = signed, -signed
            grads[0][centre] += terms[0]
            grads[1][part] += terms[1]
        inner = (..., *(slice(self.pad_size, self.pad_size + size) for size in sizes))
        return grads[0][inner], grads[1][inner]
