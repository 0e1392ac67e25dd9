"""Reshaping, joining, slicing, repeating and padding, and arrays made from a shape.

The operators' own shape rules run here on dimensions that may be dynamic.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import prod

from mxdc.exporters.onnx.registry import Call, converts
from mxdc.exporters.onnx.values import TINY, Dim, Size, Value, concatenate, fixed, larger, shape_of
from mxdc.exporters.registry import Refusal
from mxdc.ir.shapes import UNKNOWN, is_known
from mxdc.lazy import np
from mxdc.ops.common.axes import at_least, axes_of, axis_of
from mxdc.ops.tensor.creation import OnesLike
from mxdc.ops.tensor.repeat import flat_or_along


def _recipe(x: Value, dims: Sequence[Dim]) -> list[int] | None:
    """`dims` in the codes of ONNX's Reshape, if these can say it: 0 keeps a size, and -1 is the rest."""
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
def reshape(call: Call, x: Value, *others: Value) -> Value:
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


@converts("_npi_atleast_1d _npi_atleast_2d _npi_atleast_3d")
def at_least_rank(call: Call, *values: Value) -> list[Value]:
    return [x.reshape(call.op.output_shape(x.dims)[0]) for x in values]


@converts("transpose SwapAxis _npi_moveaxis _npi_rollaxis")
def transpose(call: Call, x: Value) -> Value:
    return x.transpose(call.op.order(x.ndim))


@converts("Concat _npi_concatenate _rnn_param_concat", "_npi_vstack _npi_hstack _npi_dstack _npi_column_stack stack")
def join(call: Call, *values: Value) -> Value:
    pieces = []
    for x in values:
        dims = call.op.piece(x.dims)
        pieces.append((x if len(dims) == x.ndim else x.reshape(dims)).astype(call.dtype))
    return concatenate(pieces, call.op.join_axis(pieces[0].ndim))


@converts("SliceChannel _split_v2 _npi_hsplit _npi_dsplit")
def split(call: Call, x: Value) -> list[Value]:
    axis = call.op.split_axis(x.ndim)
    sizes = call.op.sizes(x.dims[axis])
    if is_known(shape_of(sizes)) and len(sizes) <= TINY:
        pieces = call.builder.ops("Split", len(sizes), x, sizes, axis=axis)
    else:
        pieces = [x.cut(axis, *span) for span in pairwise(accumulate(sizes, initial=0))]
    return [piece.squeeze(axis) if call.op.squeeze_axis else piece for piece in pieces]


@converts("slice slice_axis slice_like")
def window(call: Call, x: Value, *others: Value) -> Value:
    cuts = list(call.op.window(x.dims, *(other.dims for other in others)))
    for axis, cut in enumerate(cuts):
        # Going backwards from before the first value gives nothing, but ONNX would start at the first.
        if x.shape[axis] is UNKNOWN and (cut.step or 1) < 0 and (cut.start or 0) < -1:
            x = flipped(x, axis)
            cuts[axis] = slice(~cut.start, None if cut.stop is None else ~cut.stop, -cut.step)
    return x[tuple(cuts)]


@converts("Crop", keeps_half=True)
def crop(call: Call, x: Value, like: Value | None = None) -> Value:
    height, width = call.op.h_w if like is None else like.dims[2:]
    top, left = call.op.crop_corner(x.dims[2:], (height, width))
    return x[..., top : top + height, left : left + width]


@converts("broadcast_to _npi_broadcast_to broadcast_axis broadcast_like")
def broadcast(call: Call, x: Value, *others: Value) -> Value:
    return x.broadcast_to(call.op.target(x.dims, *(other.dims for other in others)))


@converts("tile")
def tile(call: Call, x: Value) -> Value:
    x = x.expand_dims(*range(len(call.op.reps) - x.ndim))
    return x.apply("Tile", at_least(call.op.reps, x.ndim), shape=call.shape) if x.ndim else x


@converts("repeat")
def repeat(call: Call, x: Value) -> Value:
    narrow, wide = call.op.stages(x.dims)
    return x.reshape(narrow).broadcast_to(wide).reshape(call.op.output_shape(x.dims))


@converts("_npi_repeats")
def repeats(call: Call, x: Value) -> Value:
    dims, axis = flat_or_along(x.dims, call.op.axis)
    counts = call.op.repeats
    if len(counts) == 1:
        return x.reshape(dims).take(call.builder.arange(dims[axis] * counts[0]) / max(counts[0], 1), axis)
    return x.reshape(dims).take(np.repeat(np.arange(len(counts)), counts), axis)


def flipped(x: Value, *axes: int) -> Value:
    return x[tuple(slice(None, None, -1 if axis in axes else None) for axis in range(x.ndim))]


@converts("reverse")
def reverse(call: Call, x: Value) -> Value:
    return flipped(x, *call.op.chosen_axes(x.ndim))


@converts("_npi_rot90")
def rotate(call: Call, x: Value) -> Value:
    first, second = call.op.plane_axes(x.ndim)
    for _ in range(call.op.k % 4):
        x = flipped(x, second).swapaxes(first, second)
    return x


@converts("_npi_roll")
def roll(call: Call, x: Value) -> Value:
    result, axes = (x.reshape(-1), (0,)) if call.op.axis is None else (x, call.op.axis)
    for shift, axis in zip(call.op.shift * len(axes), axes, strict=False):
        edge = -shift % larger(result.dims[axis], 1)
        result = concatenate([result.cut(axis, edge, None), result.cut(axis, 0, edge)], axis)
    return result.reshape(x.dims)


@converts("depth_to_space space_to_depth")
def blocks(call: Call, x: Value) -> Value:
    return x.reshape(call.op.blocks(x.dims)).transpose(call.op.order).reshape(call.op.output_shape(x.dims))


@converts("Pad _npi_pad")
def pad(call: Call, x: Value) -> Value:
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
            x = x.take(np.pad(np.arange(*fixed([x.dims[axis]])), pair, mode), axis)
    return x


@converts("_npi_tril _npi_triu")
def triangle(call: Call, x: Value) -> Value:
    x = x if x.ndim > 1 else x.broadcast_to(x.dims * 2)
    return x.apply("Trilu", call.builder.scalar(call.op.k, "int64"), upper=int(call.op.name == "_npi_triu"))


@converts("_zeros _ones _full _npi_zeros _npi_ones _npi_full _zeros_without_dtype")
def filled(call: Call) -> Value:
    return call.builder.constant(call.op.values(()), call.dtype).broadcast_to(call.shape)


@converts("zeros_like ones_like _npi_full_like", keeps_half=True)
def filled_like(call: Call, x: Value) -> Value:
    number = call.op.fill_number if isinstance(call.op, OnesLike) else 0
    return call.builder.full(x.dims, number, call.dtype)


def _progression(call: Call, start: float, count: int) -> Value:
    steps = call.builder.arange(count)
    steps = steps / call.op.repeat if call.op.repeat > 1 else steps
    return steps.astype("int64" if "int" in call.dtype else "float64") * float(call.op.step) + start


@converts("_arange")
def arange(call: Call) -> Value:
    return _progression(call, call.op.first_value, call.shape[0])


@converts("_contrib_arange_like", keeps_half=True)
def arange_like(call: Call, x: Value) -> Value:
    dims = call.op.output_shape(x.dims)
    return _progression(call, call.op.start, prod(dims)).reshape(dims)


@converts(
    "_linspace _npi_logspace _eye _npi_eye _npi_tri _npi_identity _npi_indices",
    "_npi_hanning _npi_hamming _npi_blackman",
)
def table(call: Call) -> Value:
    if prod(fixed(call.shape)) > 1 << 28:
        raise Refusal("would be a constant of more than 2^28 values")
    return call.builder.constant(np.broadcast_to(call.op.values(call.shape), call.shape), call.dtype)


@converts("shape_array", keeps_half=True)
def shape_array(call: Call, x: Value) -> Value:
    return x.apply("Shape")


@converts("size_array", keeps_half=True)
def size_array(call: Call, x: Value) -> Value:
    return x.apply("Size")


@converts("_contrib_index_array", keeps_half=True)
def index_array(call: Call, x: Value) -> Value:
    parts = []
    for axis in call.op.chosen_axes(x.ndim):
        others = [other for other in range(x.ndim + 1) if other != axis]
        parts.append(call.builder.arange(x.dims[axis]).expand_dims(*others).broadcast_to((*x.dims, 1)))
    return concatenate(parts, -1)


@converts("_npi_diff")
def difference(call: Call, x: Value) -> Value:
    axis = axis_of(call.op.axis, x.ndim)
    for _ in range(call.op.n):
        later = x.cut(axis, 1, None)
        earlier = x.cut(axis, 0, -1)
        x = later ^ earlier if x.dtype == "bool" else later - earlier
    return x


@converts("_image_flip_left_right _image_flip_top_bottom", keeps_half=True)
def flip_image(call: Call, x: Value) -> Value:
    return flipped(x, *axes_of([call.op.axis], x.ndim))
