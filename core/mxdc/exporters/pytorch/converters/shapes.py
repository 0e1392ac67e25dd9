"""Reshaping, joining, slicing, repeating and padding. Sizes are read from tensors wherever MXNet reads them."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise

from mxdc.exporters.pytorch.draft import FIXED_SIZE, Operand
from mxdc.exporters.pytorch.registry import Call, converts
from mxdc.exporters.pytorch.spelling import call_of, number, one_or_all, real, reshaped, tuple_of, unless
from mxdc.exporters.registry import Refusal
from mxdc.ir.shapes import UNKNOWN
from mxdc.ops.common.axes import at_least, axes_of, axis_of
from mxdc.ops.tensor.join import Concat, Join, Split, SplitAt, Stack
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
)
from mxdc.ops.tensor.reshape import CodedReshape, ExpandDims, NumpySqueeze, Permutation, ReshapeLike
from mxdc.ops.tensor.slicing import Slice, SliceAssign, SliceAssignScalar, SliceAxis, SliceLike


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


@converts(Join)
def join(call: Call[Join], *values: Operand) -> str:
    op = call.op
    parts = [x.to(call.dtype) for x in values]
    if not isinstance(op, Concat | Stack):
        return f"torch.{op.name.removeprefix('_npi_')}([{', '.join(parts)}])"
    if isinstance(op, Concat) and op.dim is None:
        parts = [f"{part}.flatten()" for part in parts]
    if isinstance(op, Concat) and len(parts) == 1:
        return parts[0]
    function = "torch.stack" if isinstance(op, Stack) else "torch.cat"
    return call_of(function, f"[{', '.join(parts)}]", dim=unless(op.join_axis(len(call.shape)), 0))


@converts(Split)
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
    text = f"{begin or ('' if end is None else 0)}:{'' if end is None else end}"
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
        start = call.let("start", f"({x.dims[axis]} - {size}) // 2", is_tensor=False) if op.center_crop else offset
        ranges[axis] = _range(start, f"{start} + {size}" if start else size)
    return cut(x, ranges)


@converts(Broadcasting)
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


@converts(Padding, floats_only=True)
def pad(call: Call[Padding], x: Operand) -> str:
    op = call.op
    widths = op.widths(x.ndim)
    first = min((axis for axis, pair in enumerate(widths) if any(pair)), default=0)
    if op.mode == "constant":
        margins = [width for pair in reversed(widths[first:]) for width in pair]
        return call_of("F.pad", x, margins, value=unless(real(op.constant_value), 0.0))
    if op.mode not in ("edge", "reflect") or x.ndim - first > 3:
        raise Refusal(f"pads {x.ndim - first} axes in the mode `{op.mode}`")
    if op.mode == "reflect" and any(
        size is not UNKNOWN and max(pair) >= size for pair, size in zip(widths, x.shape, strict=True)
    ):
        raise Refusal("reflects more than the size of its input")
    first = min(first, 2)  # PyTorch needs one or two axes before those that it pads.
    margins = [width for pair in reversed(widths[first:]) for width in pair]
    mode = '"replicate"' if op.mode == "edge" else '"reflect"'
    return (
        call_of("F.pad", x, margins, mode=mode) if first else call_of("F.pad", f"{x}[None]", margins, mode=mode) + "[0]"
    )


@converts(Blocks)
def blocks(call: Call[Blocks], x: Operand) -> str:
    return f"{call.op.name}({x}, {call.op.block_size})"


@converts(Roll)
def roll(call: Call[Roll], x: Operand) -> str:
    axes = call.op.axis
    if axes is None:
        return f"{x}.roll({call.op.shift[0]})"
    return f"{x}.roll({list(call.op.shift * len(axes))[: len(axes)]}, {list(axes)})"


@converts(Rotate)
def rotate(call: Call[Rotate], x: Operand) -> str:
    return f"{x}.rot90({call.op.k}, {list(call.op.plane_axes(x.ndim))})"


@converts(Repeats)
def repeats(call: Call[Repeats], x: Operand) -> str:
    counts = call.op.repeats
    data = x if x.ndim else f"{x}.reshape(1)"
    if len(counts) == 1:
        return call_of(f"{data}.repeat_interleave", counts[0], dim=call.op.axis)
    each = f"torch.tensor({list(counts)}, device={x}.device)"
    return call_of(f"{data}.repeat_interleave", each, dim=call.op.axis, output_size=sum(counts))


@converts(AtLeast)
def at_least_rank(call: Call[AtLeast], *values: Operand) -> list[str]:
    return [f"torch.{call.op.name.removeprefix('_npi_')}({x})" for x in values]


@converts(SliceAssign, SliceAssignScalar, fixed_sizes=True)
def assign_slice(call: Call[SliceAssign | SliceAssignScalar], x: Operand, values: Operand | None = None) -> str:
    op = call.op
    call.remark(FIXED_SIZE)
    spans = [range(size)[part] for size, part in zip(x.shape, op.window(x.shape), strict=False)]
    new = f"{x}.new_full((), {number(op.scalar)})" if isinstance(op, SliceAssignScalar) else values
    return f"with_slice({x}, {new}, {[(span.start, len(span), span.step) for span in spans]})"
