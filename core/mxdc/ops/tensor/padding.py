"""Adding and removing borders."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, cast

from mxdc.arrays import Array
from mxdc.ir.shapes import UNKNOWN, Shape, shape_text
from mxdc.lazy import np
from mxdc.ops.base.attributes import IntPairs, Ints, attr
from mxdc.ops.base.context import Given
from mxdc.ops.base.op import Op
from mxdc.ops.base.scope import OpError, ShapeScope
from mxdc.ops.common.shape_rules import match, require_length


class Padding(Op):
    mode: str
    constant_value: float = 0.0

    widens = False

    def widths(self, rank: int) -> Sequence[tuple[int, int]]:
        raise NotImplementedError

    def infer_shape(self, s: ShapeScope) -> None:
        if (y := s.outputs[0]) is not None:
            s.input(0, tuple(size - sum(pair) for size, pair in zip(y, self.widths(len(y)), strict=True)))
        if (x := s.inputs[0]) is not None:
            pairs = list(zip(x, self.widths(len(x)), strict=True))
            if self.mode != "constant" and any(size == 0 and any(pair) for size, pair in pairs):
                raise OpError(f"it cannot extend an empty axis of {shape_text(x)} in the mode `{self.mode}`")
            s.output(tuple(size + sum(pair) for size, pair in pairs))

    def mixed_axes(self, rank: int) -> Sequence[int]:
        return [axis for axis, widths in enumerate(self.widths(rank)) if any(widths)]

    def _padded(self, data: Array, widths: Sequence[tuple[int, int]]) -> Array:
        options: dict[str, Any] = {"constant_values": self.constant_value} if self.mode == "constant" else {}
        return np.pad(data, widths, cast(Any, self.mode), **options) if data.ndim else data

    def compute(self, data: Array) -> Array:
        return self._padded(data, self.widths(data.ndim))

    def gradient(self, g: Given) -> Array:
        widths = self.widths(g.x.ndim)
        dx = g.dy
        for axis in reversed(range(g.x.ndim)):
            before = widths[axis][0]
            size = g.x.shape[axis]
            inner = dx[(slice(None),) * axis + (slice(before, before + size),)]
            if self.mode != "constant" and any(widths[axis]):
                border = np.r_[:before, before + size : dx.shape[axis]]
                inner = inner + self._from_border(g.x, axis, border, np.take(dx, border, axis=axis))
            dx = inner
        return dx

    def _from_border(self, x: Array, axis: int, places: Array, dy: Array) -> Array:
        """Return the gradient that the border along one axis contributes, once later axes are done."""
        widths = self.widths(x.ndim)
        if self.mode in ("maximum", "minimum"):
            source = self._padded(x, [pair if index < axis else (0, 0) for index, pair in enumerate(widths)])
            extreme = source == (np.max if self.mode == "maximum" else np.min)(source, axis=axis, keepdims=True)
            return extreme * (np.sum(dy, axis=axis, keepdims=True) / np.sum(extreme, axis, dy.dtype, keepdims=True))
        positions = np.arange(x.shape[axis])
        copies = self._padded(positions, [widths[axis]])[places, None] == positions
        return np.moveaxis(np.moveaxis(dy, axis, -1) @ copies.astype(dy.dtype), -1, axis)


class Pad(Padding, name="Pad", aliases=["_npx_pad", "pad"]):
    """Pads the spatial axes; `pad_width` has a before and an after for every axis."""

    mode: Literal["constant", "edge", "reflect"]
    pad_width: Ints = attr(min=0)

    def prepare(self) -> None:
        if len(self.pad_width) % 2 or any(self.pad_width[:4]):
            raise OpError("its attribute `pad_width` needs two numbers for each axis, and zeros for the first two axes")

    def widths(self, rank: int) -> Sequence[tuple[int, int]]:
        require_length("pad_width", self.pad_width, 2 * rank)
        return list(zip(self.pad_width[::2], self.pad_width[1::2], strict=True))


class NumpyPad(Padding, name="_npi_pad"):
    """numpy's `pad`."""

    pad_width: IntPairs
    mode: Literal["constant", "edge", "maximum", "minimum", "reflect", "symmetric"] = "constant"
    constant_values: float | None = None
    reflect_type: Literal["even"] = "even"

    def prepare(self) -> None:
        if self.constant_values is not None:
            self.constant_value = self.constant_values
        if any(len(pair) not in (1, 2) or min(pair) < 0 for pair in self.pad_width):
            raise OpError("its attribute `pad_width` needs pairs of numbers that are not negative")
        self.keeps = ["data"] if self.mode in ("maximum", "minimum") else []

    def widths(self, rank: int) -> Sequence[tuple[int, int]]:
        if rank == 1 and list(map(len, self.pad_width)) == [1, 1]:  # how 2.0 writes a vector's one pair
            return [(self.pad_width[0][0], self.pad_width[1][0])]
        require_length("pad_width", self.pad_width, *dict.fromkeys((rank, 1)))
        return [(pair[0], pair[-1]) for pair in (self.pad_width * rank)[:rank]]


class Crop(Op, name="Crop"):
    """Cuts images to the size `h_w`, or to that of a second input."""

    num_args: int = attr(min=1, max=2)
    offset: Ints = attr((0, 0), min=0)
    h_w: Ints = attr((0, 0), min=0)
    center_crop: bool = False

    unread = own_dtype = ["crop_like"]
    widens = False
    per_sample = ["data"]

    def prepare(self) -> None:
        self.inputs = ["data", "crop_like"][: self.num_args]
        require_length("offset", self.offset, 2)
        require_length("h_w", self.h_w, 2)
        if self.num_args == 1 and 0 in self.h_w:
            raise OpError("with one input it needs a positive size in `h_w`")

    def crop_corner(self, full: Shape, size: Shape) -> Shape:
        return tuple((a - b) // 2 for a, b in zip(full, size, strict=True)) if self.center_crop else self.offset

    def infer_shape(self, s: ShapeScope) -> None:
        if self.num_args == 1:
            s.output((UNKNOWN, UNKNOWN, *self.h_w))
        found = match(s, ["ncHW", "??hw"][: self.num_args], ["nchw"])
        full, size = (found["H"], found["W"]), (found["h"], found["w"])
        corner = (0, 0) if self.center_crop else self.offset
        if any(start + part > whole for start, part, whole in zip(corner, size, full, strict=True)):
            raise OpError(f"it cannot cut {shape_text(size)} at {shape_text(corner)} from images of {shape_text(full)}")

    def compute(self, data: Array, like: Array = None) -> Array:
        height, width = self.h_w if like is None else like.shape[2:]
        top, left = self.crop_corner(data.shape[2:], (height, width))
        return data[:, :, top : top + height, left : left + width]

    def gradient(self, g: Given) -> Array:
        full, size = g.x.shape[2:], g.dy.shape[2:]
        margins = zip(self.crop_corner(full, size), size, full, strict=True)
        return np.pad(g.dy, [(0, 0), (0, 0), *((start, whole - part - start) for start, part, whole in margins)])
