"""Sliding windows over the spatial axes of an array: the geometry that convolution and pooling share."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple, TypeAlias

from mxdc.arrays import Array
from mxdc.ir.shapes import Shape, shape_text
from mxdc.lazy import np
from mxdc.ops.base.attributes import Ints
from mxdc.ops.base.scope import OpError

Index: TypeAlias = Any  # an ellipsis, then a slice for each spatial axis

_LAYOUT_RANKS = {"NCW": 1, "NWC": 1, "NCHW": 2, "NHWC": 2, "NCDHW": 3, "NDHWC": 3}


class Window(NamedTuple):
    kernel: Ints
    stride: Ints
    dilate: Ints
    pad: Ints

    @staticmethod
    def checked(kernel: Ints, stride: Ints, dilate: Ints, pad: Ints, layout: str | None) -> Window:
        """Build a window from attributes, where an empty tuple stands for the default."""
        rank = len(kernel)
        if not 1 <= rank <= 3:
            raise OpError(f"its attribute `kernel` is {shape_text(kernel)}, but must have 1, 2 or 3 sizes")
        if layout is not None and _LAYOUT_RANKS[layout] != rank:
            raise OpError(f"its layout {layout} does not fit the {rank}-d kernel {shape_text(kernel)}")
        return Window(
            kernel, per_axis("stride", stride, rank, 1), per_axis("dilate", dilate, rank, 1), per_axis("pad", pad, rank)
        )

    @property
    def span(self) -> Ints:
        """The kernel's extent, with the gaps that dilation leaves."""
        return tuple((size - 1) * step + 1 for size, step in zip(self.kernel, self.dilate, strict=True))

    def counts(self, sizes: Shape, round_up: bool = False) -> Shape:
        """How many windows fit along each axis."""
        room = [size + 2 * pad - span for size, pad, span in zip(sizes, self.pad, self.span, strict=True)]
        if any(spare < 0 for spare in room):
            raise OpError(
                f"its kernel spans {shape_text(self.span)}, which does not fit in data of the size "
                f"{shape_text(sizes)} with the padding {shape_text(self.pad)}",
                help="the graph's input may be too small for this network",
            )
        return tuple(
            (spare + (step - 1 if round_up else 0)) // step + 1 for spare, step in zip(room, self.stride, strict=True)
        )

    def extent(self, sizes: Shape, counts: Shape) -> Shape:
        """Return the size of a frame that holds the padded data and every window."""
        return tuple(
            max(size + 2 * pad, (count - 1) * step + span)
            for size, pad, count, step, span in zip(sizes, self.pad, counts, self.stride, self.span, strict=True)
        )

    def mirrored(self) -> Window | None:
        """With a stride of 1, the data's gradient is a convolution of `dy` in this window, by the mirrored filters."""
        pad = tuple(span - 1 - border for span, border in zip(self.span, self.pad, strict=True))
        return self._replace(pad=pad) if set(self.stride) == {1} and min(pad) >= 0 else None

    def interior(self, sizes: Shape) -> Index:
        """Where the data lies in its frame."""
        return (..., *(slice(pad, pad + size) for pad, size in zip(self.pad, sizes, strict=True)))

    def framed(self, data: Array, counts: Shape, fill: float = 0) -> Array:
        """`data`, whose last axes are the spatial ones, with `fill` around it."""
        split = data.ndim - len(counts)
        sizes = data.shape[split:]
        extent = self.extent(sizes, counts)
        if extent == sizes:
            return data
        frame = np.full((*data.shape[:split], *extent), fill, data.dtype)
        frame[self.interior(sizes)] = data
        return frame

    def taps(self, counts: Shape) -> Iterator[Index]:
        """Yield for each kernel position, in C order, the part of the frame that it meets as the window slides."""
        by_axis = [
            [slice(tap * gap, tap * gap + max((count - 1) * step + 1, 0), step) for tap in range(size)]
            for size, gap, count, step in zip(self.kernel, self.dilate, counts, self.stride, strict=True)
        ]
        return product([...], *by_axis)


def per_axis(name: str, values: Ints, rank: int, default: int = 0) -> Ints:
    if values and len(values) != rank:
        raise OpError(
            f"its attribute `{name}` is {shape_text(values)}, but must have as many sizes as the kernel, {rank}"
        )
    return values or (default,) * rank


def is_channels_last(layout: str | None) -> bool:
    return layout is not None and layout.endswith("C")


def split_shape(shape: Shape, channels_last: bool) -> tuple[int, int, Shape]:
    """The batch size, the channels and the spatial sizes."""
    return (shape[0], shape[-1], shape[1:-1]) if channels_last else (shape[0], shape[1], shape[2:])


def join_shape(batch: int, channels: int, sizes: Shape, channels_last: bool) -> Shape:
    return (batch, *sizes, channels) if channels_last else (batch, channels, *sizes)


def to_channels_first(array: Array, channels_last: bool) -> Array:
    return np.moveaxis(array, -1, 1) if channels_last else array


def from_channels_first(array: Array, channels_last: bool) -> Array:
    return np.moveaxis(array, 1, -1) if channels_last else array
