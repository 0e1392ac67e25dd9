"""Reshaping, joining, slicing, repeating and padding. Sizes are read from tensors wherever MXNet reads them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise

from mxdc.exporters.pytorch.draft import Operand
from mxdc.exporters.pytorch.registry import Call, converts
from mxdc.exporters.pytorch.spelling import call_of, number, one_or_all, tuple_of, unless
from mxdc.exporters.registry import Refusal
from mxdc.ir.shapes import UNKNOWN
from mxdc.ops.common.axes import at_least, axes_of, axis_of
from mxdc.ops.tensor.join import Concat, Join, Split, SplitAt
from mxdc.ops.tensor.padding import Crop, Pad
from mxdc.ops.tensor.repeat import (
    BroadcastAxis,
    Broadcasting,
    BroadcastLike,
    BroadcastTo,
    RepeatElements,
    Reverse,
    Tile,
)
from mxdc.ops.tensor.reshape import CodedReshape, ExpandDims, NumpySqueeze, Permutation, ReshapeLike
from mxdc.ops.tensor.slicing import Slice, SliceAxis, SliceLike


def reshaped(x: object, dims: Sequence[object]) -> str:
    return f"{x}.reshape({', '.join(map(str, dims)) or '()'})"


def _followed(codes: Mapping[int, str], recipe: list[int], dims: list[str]) -> list[str]:
    result: list[str] = []
    while recipe:
        code = recipe.pop(0)
        action = codes.get(code)
        if action == "rest":
            result += dims
            dims = []
            continue
        dim = dims.pop(0) if dims else ""
        if action in (None, "infer"):
            result.append(str(code))
        elif action == "copy":
            result.append(dim)
        elif action == "merge":
            result.append(f"{dim} * {dims.pop(0)}")
        elif action == "split":
            first = recipe.pop(0)
            second = recipe.pop(0)
            result.append(f"{dim} // {second}" if first == -1 else str(first))
            result.append(f"{dim} // {first}" if second == -1 else str(second))
    return result


def _regrouped(x: Operand, dims: list[str]) -> str | None:
    """Return a `flatten` or `unflatten`, if the new sizes join some neighbouring axes or split one."""
    old = list(x.dims)
    new = list(dims)
    start = 0
    if x.weight is not None:
        return None
    while old and new and old[0] == new[0]:
        del old[0], new[0]
        start += 1
    while old and new and old[-1] == new[-1]:
        del old[-1], new[-1]
    if not old and not new:
        return str(x)
    if len(old) > 1 and new in (["-1"], [" * ".join(old)]):
        end = start + len(old) - 1
        return f"{x}.flatten({start or ''})" if end == x.ndim - 1 else f"{x}.flatten({start}, {end})"
    if len(old) == 1 and len(new) > 1 and len(dims) > len(new):
        sizes = ["-1" if dim.startswith(f"{old[0]} //") else dim for dim in new]
        if sizes.count("-1") <= 1:
            return f"{x}.unflatten({start}, {tuple_of(sizes)})"
    return None


@converts(CodedReshape)
def reshape(call: Call[CodedReshape], x: Operand) -> str:
    recipe = list(call.op.recipe)
    if call.shape and not recipe:
        raise Refusal("has no shape of its own")
    order = -1 if call.op.backwards else 1
    dims = _followed(call.op.codes, recipe[::order], list(x.dims[::order]))[::order]
    if 0 not in call.shape and (regrouping := _regrouped(x, dims)):
        return regrouping
    if sum(not dim.isdigit() for dim in dims) == 1 and 0 not in call.shape:
        dims = [dim if dim.isdigit() else "-1" for dim in dims]
    return reshaped(x, dims)


@converts(ReshapeLike)
def reshape_like(call: Call[ReshapeLike], x: Operand, like: Operand) -> str:
    dims = call.op.output_shape(x.dims, like.dims)
    return f"{x}.reshape_as({like})" if dims == like.dims else reshaped(x, dims)


@converts("Flatten")
def flatten(call: Call, x: Operand) -> str:
    if x.ndim < 2:
        return f"{x}.reshape(-1, 1)"
    return f"{x}.flatten(1)" if x.ndim > 2 else str(x)


@converts(ExpandDims)
def expand_dims(call: Call[ExpandDims], x: Operand) -> str:
    return f"{x}.unsqueeze({call.op.axis})"


@converts(NumpySqueeze)
def squeeze(call: Call[NumpySqueeze], x: Operand) -> str:
    axes = call.op.axis
    if axes is None:
        is_classic_vector = call.op.name == "squeeze" and len(call.shape) == 1
        return f"torch.atleast_1d({x}.squeeze())" if is_classic_vector else f"{x}.squeeze()"
    if x.ndim - len(axes) < len(call.shape):
        return f"{x}.reshape(1)"
    return f"{x}.squeeze({one_or_all(axes)})" if axes else str(x)


@converts(Permutation)
def transpose(call: Call[Permutation], x: Operand) -> str:
    order = call.op.order(x.ndim)
    moved = [axis for axis, source in enumerate(order) if axis != source]
    if not moved:
        return str(x)
    return call_of(f"{x}.transpose", *moved) if len(moved) == 2 else call_of(f"{x}.permute", *order)


@converts("Concat _npi_concatenate _rnn_param_concat stack")
def join(call: Call[Join], *values: Operand) -> str:
    parts = [x.to(call.dtype) for x in values]
    if isinstance(call.op, Concat) and call.op.dim is None:
        parts = [f"{part}.flatten()" for part in parts]
    if call.op.name != "stack" and len(parts) == 1:
        return parts[0]
    function = "torch.stack" if call.op.name == "stack" else "torch.cat"
    return call_of(function, f"[{', '.join(parts)}]", dim=unless(call.op.join_axis(len(call.shape)), 0))


@converts("SliceChannel _split_v2")
def split(call: Call[Split], x: Operand) -> list[str]:
    op = call.op
    axis = op.split_axis(x.ndim)
    count = len(op.outputs)
    starts = op.indices if isinstance(op, SplitAt) and not op.sections else ()
    if count == 1 and not starts:
        return [str(x) if x.ndim == len(call.shape) else f"{x}.squeeze({axis})"]
    if op.squeeze_axis and x.ndim == len(call.shape):
        return call.unpack(f"{x}.split(1)", count)
    if op.squeeze_axis:
        return call.unpack(f"{x}.unbind({axis})", count)
    if not starts:
        return call.unpack(f"{x}.tensor_split({count}, dim={axis})", count)
    return [cut(x, {axis: _range(begin, end)}) for begin, end in pairwise([*starts, None])]


def _range(begin: object, end: object, step: int | None = None) -> str:
    text = f"{begin or ''}:{'' if end is None else end}"
    return text if step in (None, 1) else f"{text}:{step}"


def cut(x: Operand, ranges: Mapping[int, str]) -> str:
    axes = [axis for axis, text in ranges.items() if text != ":"]
    if not axes:
        return str(x)
    if axes == [x.ndim - 1] and x.ndim > 2:
        return f"{x}[..., {ranges[axes[0]]}]"
    return f"{x}[{', '.join(ranges.get(axis, ':') for axis in range(max(axes) + 1))}]"


@converts(Slice)
def strided(call: Call[Slice], x: Operand) -> str:
    """PyTorch steps only forwards, so a negative step flips first."""
    ranges = {}
    flipped = []
    for axis, part in enumerate(call.op.window(x.shape)):
        if (part.step or 1) > 0:
            ranges[axis] = _range(part.start, part.stop, part.step)
        else:
            flipped.append(axis)
            begin, end = (None if edge is None else ~edge for edge in (part.start, part.stop))
            ranges[axis] = _range(begin, end, -part.step)
    if flipped:
        x = Operand(f"{x}.flip({one_or_all(flipped)})", x.shape, x.dtype)
    return cut(x, ranges)


@converts(SliceAxis)
def slice_axis(call: Call[SliceAxis], x: Operand) -> str:
    return cut(x, {axis_of(call.op.axis, x.ndim): _range(call.op.begin, call.op.end)})


@converts(SliceLike)
def slice_like(call: Call[SliceLike], x: Operand, like: Operand) -> str:
    return cut(x, {axis: f":{like.dims[axis]}" for axis in axes_of(call.op.axes or range(x.ndim), x.ndim)})


@converts(Crop)
def crop(call: Call[Crop], x: Operand, like: Operand | None = None) -> str:
    op = call.op
    ranges = {}
    for axis, size, offset in zip((2, 3), op.h_w if like is None else like.dims[2:], op.offset, strict=True):
        start = call.let("start", f"({x.dims[axis]} - {size}) // 2") if op.center_crop else offset
        ranges[axis] = _range(start, f"{start} + {size}" if start else size)
    return cut(x, ranges)


@converts(BroadcastTo, BroadcastAxis, BroadcastLike)
def broadcast(call: Call[Broadcasting], x: Operand, *like: Operand) -> str:
    dims = call.op.target((-1,) * x.ndim, *(other.dims for other in like))
    if like and dims == like[0].dims:
        return f"{x}.expand_as({like[0]})"
    return call_of(f"{x}.expand", *dims) if dims else str(x)


@converts(Tile)
def tile(call: Call[Tile], x: Operand) -> str:
    return call_of(f"{x}.repeat", *at_least(call.op.reps, x.ndim)) if call.op.reps else str(x)


@converts(RepeatElements)
def repeat(call: Call[RepeatElements], x: Operand) -> str:
    data = x if x.ndim else f"{x}.reshape(1)"
    return call_of(f"{data}.repeat_interleave", call.op.repeats, dim=call.op.axis)


@converts(Reverse)
def reverse(call: Call[Reverse], x: Operand) -> str:
    axes = call.op.chosen_axes(x.ndim)
    return f"{x}.flip({one_or_all(axes)})" if axes else str(x)


@converts(Pad, floats_only=True)
def pad(call: Call[Pad], x: Operand) -> str:
    op = call.op
    widths = op.widths(x.ndim)
    margins = tuple_of(width for pair in reversed(widths[2:]) for width in pair)
    if any(map(any, widths[:2])):
        raise Refusal("pads the batch or the channels")
    if op.mode == "constant":
        return call_of("F.pad", x, margins, value=unless(number(op.constant_value), 0))
    if op.mode == "reflect" and any(
        size is not UNKNOWN and max(pair) >= size for pair, size in zip(widths, x.shape, strict=True)
    ):
        raise Refusal("reflects more than the size of its input")
    return call_of("F.pad", x, margins, mode='"replicate"' if op.mode == "edge" else '"reflect"')
