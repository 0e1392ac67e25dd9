"""Reshaping, joining, slicing, repeating and padding, and arrays made from a shape.

The operators' own shape rules run here on dimensions that may be dynamic.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import Any, cast

from mxdc.exporters.onnx.registry import Call, converts
from mxdc.exporters.onnx.values import TINY, Dim, Size, Value, concatenate, fixed, larger, shape_of
from mxdc.exporters.registry import Refusal
from mxdc.ir.shapes import UNKNOWN, is_known
from mxdc.lazy import np
from mxdc.ops.common.axes import at_least, axes_of, axis_of
from mxdc.ops.math.numpy_math import Diff
from mxdc.ops.tensor.creation import Arange, ArangeLike, Filled, IndexArray, OnesLike, Source
from mxdc.ops.tensor.diagonals import Tril
from mxdc.ops.tensor.join import Join, Split
from mxdc.ops.tensor.padding import Crop, Padding
from mxdc.ops.tensor.repeat import (
    AtLeast,
    Blocks,
    Broadcasting,
    RepeatElements,
    Repeats,
    Reverse,
    Roll,
    Rotate,
    Tile,
    flat_or_along,
)
from mxdc.ops.tensor.reshape import Permutation, View
from mxdc.ops.tensor.slicing import Windowed
from mxdc.ops.vision.images import Flip, FlipLeftRight, FlipTopBottom


def _recipe(x: Value, dims: Sequence[Dim]) -> list[int] | None:
    """Return `dims` in the codes of ONNX's Reshape, if they can express it: 0 keeps a size, and -1 is the rest."""
    own = dict(enumerate(x.dims))
    codes = []
    for axis, size in enumerate(dims):
        if not isinstance(size, Size):
            codes.append(size)
        elif isinstance(own.get(axis), Size) and own[axis].value is size.value:
            codes.append(0)
        else:
            codes.append(-1)
    return None if codes.count(-1) > 1 or 0 in shape_of(dims) else codes


@converts("Reshape _npx_reshape _np_reshape reshape_like expand_dims squeeze _npi_squeeze", keeps_half=True)
def reshape(call: Call[View], x: Value, *others: Value) -> Value:
    if is_known(call.shape):
        return x.reshape(call.shape)
    dims = call.op.output_shape(x.dims, *(other.dims for other in others))
    if dims is None:
        return x.reshape(fixed(call.shape))
    recipe = _recipe(x, dims)
    return x.reshape(dims) if recipe is None else x.apply("Reshape", recipe, shape=shape_of(dims))


@converts("Flatten")
def flatten(call: Call, x: Value) -> Value:
    return x.apply("Flatten", axis=1)


@converts(AtLeast)
def at_least_rank(call: Call[AtLeast], *values: Value) -> list[Value]:
    return [x.reshape(call.op.output_shape(x.dims)[0]) for x in values]


@converts(Permutation)
def transpose(call: Call[Permutation], x: Value) -> Value:
    return x.transpose(call.op.order(x.ndim))


@converts(Join)
def join(call: Call[Join], *values: Value) -> Value:
    pieces = []
    for x in values:
        dims = call.op.piece(x.dims)
        pieces.append((x if len(dims) == x.ndim else x.reshape(dims)).astype(call.dtype))
    return concatenate(pieces, call.op.join_axis(pieces[0].ndim))


@converts(Split)
def split(call: Call[Split], x: Value) -> list[Value]:
    axis = call.op.split_axis(x.ndim)
    sizes = call.op.sizes(x.dims[axis])
    if is_known(shape_of(sizes)) and len(sizes) <= TINY:
        pieces = call.builder.ops("Split", len(sizes), x, sizes, axis=axis)
    else:
        pieces = [x.cut(axis, *span) for span in pairwise(accumulate(sizes, initial=0))]
    return [piece.squeeze(axis) if call.op.squeeze_axis else piece for piece in pieces]


@converts(Windowed)
def window(call: Call[Windowed], x: Value, *others: Value) -> Value:
    cuts = list(call.op.window(x.dims, *(other.dims for other in others)))
    for axis, cut in enumerate(cuts):
        # Going backwards from before the first value gives nothing, but ONNX would start at the first.
        if x.shape[axis] is UNKNOWN and (cut.step or 1) < 0 and (cut.start or 0) < -1:
            x = flipped(x, axis)
            cuts[axis] = slice(~cut.start, None if cut.stop is None else ~cut.stop, -cut.step)
    return x[tuple(cuts)]


@converts(Crop, keeps_half=True)
def crop(call: Call[Crop], x: Value, like: Value | None = None) -> Value:
    height, width = call.op.h_w if like is None else like.dims[2:]
    top, left = call.op.crop_corner(x.dims[2:], (height, width))
    return x[..., top : top + height, left : left + width]


@converts(Broadcasting)
def broadcast(call: Call[Broadcasting], x: Value, *others: Value) -> Value:
    return x.broadcast_to(call.op.target(x.dims, *(other.dims for other in others)))


@converts(Tile)
def tile(call: Call[Tile], x: Value) -> Value:
    x = x.expand_dims(*range(len(call.op.reps) - x.ndim))
    return x.apply("Tile", at_least(call.op.reps, x.ndim), shape=call.shape) if x.ndim else x


@converts(RepeatElements)
def repeat(call: Call[RepeatElements], x: Value) -> Value:
    narrow, wide = call.op.stages(x.dims)
    return x.reshape(narrow).broadcast_to(wide).reshape(call.op.output_shape(x.dims))


@converts(Repeats)
def repeats(call: Call[Repeats], x: Value) -> Value:
    dims, axis = flat_or_along(x.dims, call.op.axis)
    counts = call.op.repeats
    if len(counts) == 1:
        return x.reshape(dims).take(call.builder.arange(dims[axis] * counts[0]) / max(counts[0], 1), axis)
    return x.reshape(dims).take(np.repeat(np.arange(len(counts)), counts), axis)


def flipped(x: Value, *axes: int) -> Value:
    return x[tuple(slice(None, None, -1 if axis in axes else None) for axis in range(x.ndim))]


@converts(Reverse)
def reverse(call: Call[Reverse], x: Value) -> Value:
    return flipped(x, *call.op.chosen_axes(x.ndim))


@converts(Rotate)
def rotate(call: Call[Rotate], x: Value) -> Value:
    first, second = call.op.plane_axes(x.ndim)
    for _ in range(call.op.k % 4):
        x = flipped(x, second).swapaxes(first, second)
    return x


@converts(Roll)
def roll(call: Call[Roll], x: Value) -> Value:
    result, axes = (x.reshape(-1), (0,)) if call.op.axis is None else (x, call.op.axis)
    for shift, axis in zip(call.op.shift * len(axes), axes, strict=False):
        edge = -shift % larger(result.dims[axis], 1)
        result = concatenate([result.cut(axis, edge, None), result.cut(axis, 0, edge)], axis)
    return result.reshape(x.dims)


@converts(Blocks)
def blocks(call: Call[Blocks], x: Value) -> Value:
    return x.reshape(call.op.blocks(x.dims)).transpose(call.op.order).reshape(call.op.output_shape(x.dims))


@converts(Padding)
def pad(call: Call[Padding], x: Value) -> Value:
    mode = call.op.mode
    widths = call.op.widths(x.ndim)
    if mode in ("constant", "edge"):
        return x.padded(widths, call.op.constant_value, mode)
    if mode == "reflect" and not any(max(pair) >= size for pair, size in zip(widths, x.shape, strict=True)):
        return x.padded(widths, mode=mode)
    for axis, pair in enumerate(widths):
        if any(pair) and mode in ("maximum", "minimum"):
            border = x.reduce(mode[:3].title(), [axis])
            before, after = ([border.take(np.zeros(width, int), axis)] if width else [] for width in pair)
            x = concatenate([*before, x, *after], axis)
        elif any(pair):
            x = x.take(np.pad(np.arange(*fixed([x.dims[axis]])), pair, cast(Any, mode)), axis)
    return x


@converts(Tril)
def triangle(call: Call[Tril], x: Value) -> Value:
    x = x if x.ndim > 1 else x.broadcast_to(x.dims * 2)
    return x.apply("Trilu", call.builder.scalar(call.op.k, "int64"), upper=int(call.op.name == "_npi_triu"))


@converts("_zeros _ones _full _npi_zeros _npi_ones _npi_full _zeros_without_dtype")
def filled(call: Call[Filled]) -> Value:
    return call.builder.constant(call.op.values(()), call.dtype).broadcast_to(call.shape)


@converts("zeros_like ones_like _npi_full_like", keeps_half=True)
def filled_like(call: Call, x: Value) -> Value:
    number = call.op.fill_number if isinstance(call.op, OnesLike) else 0
    return call.builder.full(x.dims, number, call.dtype)


def _progression(call: Call[Arange | ArangeLike], start: float, count: int) -> Value:
    steps = call.builder.arange(count)
    steps = steps / call.op.repeat if call.op.repeat > 1 else steps
    return steps.astype("int64" if "int" in call.dtype else "float64") * float(call.op.step) + start


@converts(Arange)
def arange(call: Call[Arange]) -> Value:
    return _progression(call, call.op.first_value, call.shape[0])


@converts(ArangeLike, keeps_half=True)
def arange_like(call: Call[ArangeLike], x: Value) -> Value:
    dims = call.op.output_shape(x.dims)
    return _progression(call, call.op.start, prod(dims)).reshape(dims)


@converts(
    "_linspace _npi_logspace _eye _npi_eye _npi_tri _npi_identity _npi_indices",
    "_npi_hanning _npi_hamming _npi_blackman",
)
def table(call: Call[Source]) -> Value:
    if prod(fixed(call.shape)) > 1 << 28:
        raise Refusal("would be a constant of more than 2^28 values")
    return call.builder.constant(np.broadcast_to(call.op.values(call.shape), call.shape), call.dtype)


@converts("shape_array", keeps_half=True)
def shape_array(call: Call, x: Value) -> Value:
    return x.apply("Shape")


@converts("size_array", keeps_half=True)
def size_array(call: Call, x: Value) -> Value:
    return x.apply("Size")


@converts(IndexArray, keeps_half=True)
def index_array(call: Call[IndexArray], x: Value) -> Value:
    parts = []
    for axis in call.op.chosen_axes(x.ndim):
        others = [other for other in range(x.ndim + 1) if other != axis]
        parts.append(call.builder.arange(x.dims[axis]).expand_dims(*others).broadcast_to((*x.dims, 1)))
    return concatenate(parts, -1)


@converts(Diff)
def difference(call: Call[Diff], x: Value) -> Value:
    axis = axis_of(call.op.axis, x.ndim)
    for _ in range(call.op.n):
        later = x.cut(axis, 1, None)
        earlier = x.cut(axis, 0, -1)
        x = later ^ earlier if x.dtype == "bool" else later - earlier
    return x


@converts(FlipLeftRight, FlipTopBottom, keeps_half=True)
def flip_image(call: Call[Flip], x: Value) -> Value:
    return flipped(x, *axes_of([call.op.axis], x.ndim))
