"""Operators that give the same values another shape or another order of axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from math import prod
from typing import ClassVar, Literal, cast

from mxdc.arrays import Array
from mxdc.ir.shapes import UNKNOWN, Shape, is_known, shape_text
from mxdc.lazy import np
from mxdc.ops.base.attributes import Ints
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.op import BoundCall, Op
from mxdc.ops.base.parallel import ParallelAxis
from mxdc.ops.base.scope import OpError, ShapeScope
from mxdc.ops.common.axes import Axes, axes_of, axis_of, inverse, require_rank, without


class View(Op):
    """The first input under the shape that `output_shape` gives."""

    view = True
    rearranges = True
    widens = False
    steady = True

    def infer_shape(self, s: ShapeScope) -> None:
        super().infer_shape(s)
        source, result = s.inputs[0], s.outputs[0]
        if source is None or result is None:
            return
        s.input(0, _completed(source, result))
        s.output(_completed(result, source))
        if prod(source) != prod(result):
            raise OpError(f"{shape_text(source)} holds {prod(source)} values, but {shape_text(result)} {prod(result)}")

    def compute(self, data: Array, *others: Array) -> Array:
        return data.reshape(self.output_shape(data.shape, *(other.shape for other in others)))

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        return partial(np.copyto, out[0], inputs[0].reshape(out[0].shape))

    def gradient(self, g: Given) -> Array:
        return g.dy.reshape(g.x.shape)

    def bind_gradient(self, g: Given, out: Sequence[Array]) -> BoundCall | None:
        return partial(np.copyto, out[0], g.dy.reshape(out[0].shape))


def _completed(shape: Shape, twin: Shape) -> Shape:
    """Return `shape` with its only unknown size derived from a shape with as many values."""
    if not is_known(twin) or shape.count(UNKNOWN) != 1:
        return shape
    others = prod(size for size in shape if size is not UNKNOWN)
    if others == 0:
        return shape
    if prod(twin) % others:
        raise OpError(f"the {prod(twin)} values of {shape_text(twin)} cannot take the shape {shape_text(shape)}")
    return tuple(prod(twin) // others if size is UNKNOWN else size for size in shape)


class CodedReshape(View):
    """A shape spelled in sizes and codes, each of which uses up some of the input's dimensions."""

    codes: ClassVar[Mapping[int, str]]
    recipe = cast("Ints", ())
    backwards = False

    def infer_shape(self, s: ShapeScope) -> None:
        if self.recipe and all(self.codes.get(code) in (None, "infer", "copy") for code in self.recipe):
            s.output(tuple(UNKNOWN if code in self.codes else code for code in self.recipe))
        super().infer_shape(s)
        source, result = s.inputs[0], s.outputs[0]
        if source is not None and result is not None and UNKNOWN in source and not self.backwards:
            copied = 0
            while copied < min(len(self.recipe), len(source)) and self.codes.get(self.recipe[copied]) == "copy":
                copied += 1
            s.input(0, (*result[:copied], *source[copied:]))

    def output_shape(self, shape: Shape) -> Shape | None:
        order = -1 if self.backwards else 1
        try:
            return self._follow(list(self.recipe[::order]), list(shape[::order]))[::order]
        except (IndexError, ValueError):
            raise OpError(f"the shape {shape_text(shape)} cannot be reshaped to {shape_text(self.recipe)}") from None

    def reshaping_to(self, sizes: Shape) -> Op:
        """Return this operator with a recipe of plain sizes, of which one may be -1."""
        key = "shape" if "shape" in self.attributes() else "newshape"
        return self.with_text({key: str(sizes)} | ({"reverse": "False"} if self.backwards else {}))

    def _follow(self, recipe: list[int], sizes: list[int]) -> Shape:
        result: list[int] = []
        # The dimensions that codes carry over cancel out, so -1 can be known even when they are not.
        freed = 1
        stated = 1
        inferred = None
        while recipe:
            code = recipe.pop(0)
            action = self.codes.get(code)
            if action in (None, "infer"):
                freed *= sizes.pop(0) if sizes else 1
                if code < 0 and (action is None or inferred is not None):
                    raise ValueError(code)
                if action is None:
                    stated *= code
                else:
                    inferred = len(result)
                result.append(code)
            elif action == "rest":
                result = result + sizes
                sizes = []
            elif action == "split":
                result += _split(sizes.pop(0), recipe.pop(0), recipe.pop(0))
            elif action == "drop":
                if sizes.pop(0) != 1:
                    raise ValueError(code)
            else:
                result.append(sizes.pop(0) * (sizes.pop(0) if action == "merge" else 1))
        freed *= prod(sizes)
        if inferred is not None:
            result[inferred] = freed // stated if stated else 0
            stated *= result[inferred]
        if freed != stated and 0 not in result:
            raise ValueError(freed)
        return tuple(result)


def _split(size: int, first: int, second: int) -> list[int]:
    if min(first, second) < -1 or first == second == -1 or first * second == 0:
        raise ValueError(size)
    parts = [size // second if first == -1 else first, size // first if second == -1 else second]
    if prod(parts) != size:
        raise ValueError(size)
    return parts


class Reshape(CodedReshape, name="Reshape", aliases=["reshape"]):
    shape: Ints = ()
    reverse: bool = False
    target_shape: Ints = ()  # the oldest form, in which 0 is the size to infer
    keep_highest: bool = False

    codes = {0: "copy", -1: "infer", -2: "rest", -3: "merge", -4: "split"}
    backward_name = "_backward_reshape"

    def prepare(self) -> None:
        self.recipe = self.shape
        self.backwards = self.reverse
        if not self.shape:
            sizes = tuple(size or -1 for size in self.target_shape)
            self.recipe = (0, *sizes[1:]) if self.keep_highest and sizes else sizes
            self.backwards = False

    def output_shape(self, shape: Shape) -> Shape | None:
        """Without any target, the shape comes from whoever reads the result."""
        return super().output_shape(shape) if self.recipe else None


class ExtendedReshape(CodedReshape, name="_npx_reshape", aliases=["_npi_reshape"]):
    newshape: Ints
    reverse: bool = False
    order: Literal["C"] = "C"

    codes = {-1: "infer", -2: "copy", -3: "drop", -4: "rest", -5: "merge", -6: "split"}

    def prepare(self) -> None:
        self.recipe = self.newshape
        self.backwards = self.reverse


class NumpyReshape(CodedReshape, name="_np_reshape"):
    newshape: Ints
    order: Literal["C"] = "C"

    codes = {-1: "infer"}

    def prepare(self) -> None:
        self.recipe = self.newshape


class Flatten(View, name="Flatten", aliases=["_npx_batch_flatten", "flatten"]):
    def infer_shape(self, s: ShapeScope) -> None:
        batch = (s.output((UNKNOWN, UNKNOWN)) or ())[0]
        if s.inputs[0]:
            s.input(0, (batch, *s.inputs[0][1:]))
        super().infer_shape(s)

    def output_shape(self, shape: Shape) -> Shape:
        require_rank(shape, 1)
        return shape[0], prod(shape[1:])


class ExpandDims(View, name="expand_dims", aliases=["_npi_expand_dims"]):
    axis: int

    def infer_shape(self, s: ShapeScope) -> None:
        super().infer_shape(s)
        if result := s.outputs[0]:
            s.input(0, without(result, [axis_of(self.axis, len(result))]))

    def output_shape(self, shape: Shape) -> Shape:
        axis = axis_of(self.axis, len(shape) + 1)
        return (*shape[:axis], 1, *shape[axis:])


class NumpySqueeze(View, name="_npi_squeeze", aliases=["_np_squeeze"]):
    axis: Ints | None = None

    def output_shape(self, shape: Shape) -> Shape | None:
        if self.axis is None:
            return None if UNKNOWN in shape else tuple(size for size in shape if size != 1)
        axes = axes_of(self.axis, len(shape)) if shape or self.axis not in ((0,), (-1,)) else ()
        for axis in axes:
            if shape[axis] != 1:
                raise OpError(f"axis {axis} of {shape_text(shape)} cannot be dropped, since its size is not 1")
        return without(shape, axes)


class Squeeze(NumpySqueeze, name="squeeze"):
    def output_shape(self, shape: Shape) -> Shape | None:
        result = super().output_shape(shape)
        return (1,) if result == () else result


class ReshapeLike(View, name="reshape_like", aliases=["_npx_reshape_like"]):
    lhs_begin: int | None = None
    lhs_end: int | None = None
    rhs_begin: int | None = None
    rhs_end: int | None = None

    inputs = ["lhs", "rhs"]
    unread = own_dtype = ["rhs"]

    def output_shape(self, lhs: Shape, rhs: Shape) -> Shape:
        begin, end = _span(self.lhs_begin, self.lhs_end, len(lhs))
        return (*lhs[:begin], *rhs[slice(*_span(self.rhs_begin, self.rhs_end, len(rhs)))], *lhs[end:])


def _span(begin: int | None, end: int | None, rank: int) -> tuple[int, int]:
    first = begin or 0
    last = rank if end is None else end
    first, last = first + rank * (first < 0), last + rank * (last < 0)
    if not 0 <= first <= last <= rank:
        raise OpError(f"the axes from {begin} to {end} are out of range for an array of rank {rank}")
    return first, last


class Permutation(Op):
    rearranges = True
    widens = False
    steady = True

    def order(self, rank: int) -> Axes:
        """For each axis of the output, the axis of the input that it is."""
        raise NotImplementedError

    def infer_shape(self, s: ShapeScope) -> None:
        if (source := s.inputs[0]) is not None:
            s.output(tuple(source[axis] for axis in self.order(len(source))))
        if (result := s.outputs[0]) is not None:
            s.input(0, tuple(result[axis] for axis in inverse(self.order(len(result)))))

    def parallel_axes(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis]:
        return [(source, axis) for axis, source in enumerate(self.order(len(inputs[0])))]

    def compute(self, data: Array) -> Array:
        return data.transpose(self.order(data.ndim))

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        return partial(np.copyto, out[0], self.compute(inputs[0]))

    def gradient(self, g: Given) -> Array:
        return g.dy.transpose(inverse(self.order(g.dy.ndim)))

    def bind_gradient(self, g: Given, out: Sequence[Array]) -> BoundCall | None:
        return partial(np.copyto, out[0], self.gradient(g))


class Transpose(Permutation, name="transpose", aliases=["_npi_transpose", "_np_transpose"]):
    axes: Ints = ()

    def order(self, rank: int) -> Axes:
        if self.axes and len(self.axes) != rank:
            raise OpError(f"its axes are {shape_text(self.axes)}, but its input has rank {rank}")
        return axes_of(self.axes or range(rank)[::-1], rank)


class SwapAxis(Permutation, name="SwapAxis", aliases=["_npi_swapaxes", "swapaxes"]):
    dim1: int = 0
    dim2: int = 0

    def order(self, rank: int) -> Axes:
        first, second = axis_of(self.dim1, rank), axis_of(self.dim2, rank)
        swapped = {first: second, second: first}
        return tuple(swapped.get(axis, axis) for axis in range(rank))


def moved_order(source: Sequence[int], destination: Sequence[int], rank: int) -> Axes:
    if len(source) != len(destination):
        raise OpError("its `source` and `destination` differ in length")
    placed = dict(zip(axes_of(destination, rank), axes_of(source, rank), strict=True))
    others = (axis for axis in range(rank) if axis not in placed.values())
    return tuple(placed[axis] if axis in placed else next(others) for axis in range(rank))


class MoveAxis(Permutation, name="_npi_moveaxis", aliases=["_np_moveaxis"]):
    source: Ints
    destination: Ints

    def order(self, rank: int) -> Axes:
        return moved_order(self.source, self.destination, rank)


class RollAxis(Permutation, name="_npi_rollaxis"):
    axis: int
    start: int = 0

    def order(self, rank: int) -> Axes:
        axis = axis_of(self.axis, rank)
        start = rank if self.start == rank else axis_of(self.start, rank)
        return moved_order([axis], [start - (axis < start)], rank)
