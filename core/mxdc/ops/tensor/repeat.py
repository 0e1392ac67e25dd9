"""Operators that repeat values or move them about, without computing."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import ClassVar

from mxdc.arrays import DENSE, Array
from mxdc.ir.shapes import UNKNOWN, Shape, shape_text
from mxdc.lazy import np
from mxdc.ops.base.attributes import Ints, attr
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.op import BoundCall, Op, numbered_outputs
from mxdc.ops.base.parallel import ParallelAxis, broadcast_axes
from mxdc.ops.base.scope import OpError, Scope, ShapeScope
from mxdc.ops.common.axes import Axes, at_least, axes_of, axis_of, inverse, require_broadcasts_to, sum_to, with_size
from mxdc.ops.common.elementwise import define
from mxdc.ops.math.sums import Copy
from mxdc.ops.tensor.indexing import scatter_rows
from mxdc.ops.tensor.join import at_least_3d


class Moving(Op):
    rearranges = True
    widens = False


class Repeating(Moving):
    """Broadcasts the first input from one shape to another, which `stages` gives, and reshapes the result."""

    def stages(self, *shapes: Shape) -> tuple[Shape, Shape]:
        raise NotImplementedError

    def _stretched(self, inputs: Sequence[Array]) -> Array:
        narrow, wide = self.stages(*(value.shape for value in inputs))
        return np.broadcast_to(inputs[0].reshape(narrow), wide)

    def compute(self, *inputs: Array) -> Array:
        return self._stretched(inputs).reshape(self.output_shape(*(value.shape for value in inputs)))

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        stretched = self._stretched(inputs)
        return partial(np.copyto, out[0].reshape(stretched.shape), stretched)

    def gradient(self, g: Given) -> Array:
        narrow, wide = self.stages(*(value.shape for value in g.inputs))
        dy = g.dy.astype("float32") if g.dy.dtype == "float16" else g.dy
        return sum_to(dy.reshape(wide), narrow).reshape(g.x.shape)


class Broadcasting(Repeating):
    pointwise = True

    def target(self, *shapes: Shape) -> Shape:
        raise NotImplementedError

    def output_shape(self, *shapes: Shape) -> Shape:
        target = self.target(*shapes)
        require_broadcasts_to(shapes[0], target)
        return target

    def stages(self, *shapes: Shape) -> tuple[Shape, Shape]:
        return shapes[0], self.target(*shapes)


class BroadcastTo(Broadcasting, name="broadcast_to"):
    shape: Ints = attr((), min=-1)

    def target(self, *shapes: Shape) -> Shape:
        if len(self.shape) != len(shapes[0]):
            raise OpError(f"its `shape` is {shape_text(self.shape)}, but its input has rank {len(shapes[0])}")
        return tuple(size if size > 0 else own for size, own in zip(self.shape, shapes[0], strict=True))


class NumpyBroadcastTo(Broadcasting, name="_npi_broadcast_to", aliases=["_np_broadcast_to"]):
    shape: Ints = attr((), min=-2)  # -2 keeps a size

    def target(self, *shapes: Shape) -> Shape:
        own = at_least(shapes[0], len(self.shape))
        return tuple(kept if size == -2 else size for size, kept in zip(self.shape, own, strict=False))


class BroadcastAxis(Broadcasting, name="broadcast_axis", aliases=["broadcast_axes"]):
    axis: Ints = ()
    size: Ints = attr((), min=0)

    def prepare(self) -> None:
        if len(self.axis) != len(self.size):
            raise OpError("its `axis` and `size` differ in length")

    def target(self, *shapes: Shape) -> Shape:
        sizes = dict(zip(axes_of(self.axis, len(shapes[0])), self.size, strict=True))
        return tuple(sizes.get(axis, size) for axis, size in enumerate(shapes[0]))


class BroadcastLike(Broadcasting, name="broadcast_like", aliases=["_npx_broadcast_like"]):
    lhs_axes: Ints | None = None
    rhs_axes: Ints | None = None

    inputs = ["lhs", "rhs"]
    unread = own_dtype = ["rhs"]

    def prepare(self) -> None:
        if len(self.lhs_axes or ()) != len(self.rhs_axes or ()):
            raise OpError("its `lhs_axes` and `rhs_axes` differ in length")

    def target(self, *shapes: Shape) -> Shape:
        lhs, rhs = shapes
        if not self.lhs_axes or not self.rhs_axes:
            return rhs
        pairs = zip(axes_of(self.lhs_axes, len(lhs)), self.rhs_axes, strict=True)
        sizes = {axis: rhs[axis_of(source, len(rhs))] for axis, source in pairs}
        return tuple(sizes.get(axis, size) for axis, size in enumerate(lhs))

    def parallel_axes(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis]:
        if not self.lhs_axes or not self.rhs_axes:
            return broadcast_axes(*inputs, *outputs)
        sources = dict(zip(axes_of(self.lhs_axes, len(inputs[0])), self.rhs_axes, strict=True))
        return [
            (axis, sources[axis] % len(inputs[1]) if axis in sources else None, axis) for axis in range(len(inputs[0]))
        ]


class Tile(Repeating, name="tile", aliases=["_npi_tile"]):
    reps: Ints = attr(min=0)

    def _pairs(self, shape: Shape) -> list[tuple[int, int]]:
        return list(zip(at_least(self.reps, len(shape)), at_least(shape, len(self.reps)), strict=True))

    def output_shape(self, shape: Shape) -> Shape:
        return tuple(times * size for times, size in self._pairs(shape))

    def parallel_axes(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis]:
        return [axes for axes in broadcast_axes(*inputs, *outputs) if self._pairs(inputs[0])[axes[1] or 0][0] == 1]

    def stages(self, *shapes: Shape) -> tuple[Shape, Shape]:
        narrow: list[int] = []
        wide: list[int] = []
        for times, size in self._pairs(shapes[0]):
            narrow += [size] if times == 1 else [1, size]
            wide += [size] if times == 1 else [times, size]
        return tuple(narrow), tuple(wide)


def flat_or_along(shape: Shape, axis: int | None) -> tuple[Shape, int]:
    """The shape that an operator works on and its axis there, when None means "flatten first"."""
    return ((prod(shape),), 0) if axis is None else (shape or (1,), axis_of(axis, len(shape) or 1))


class RepeatElements(Repeating, name="repeat", aliases=["_np_repeat", "_npi_repeat"]):
    repeats: int = attr(min=0)
    axis: int | None = None

    def output_shape(self, shape: Shape) -> Shape:
        shape, axis = flat_or_along(shape, self.axis)
        return with_size(shape, axis, shape[axis] * self.repeats)

    def mixed_axes(self, rank: int) -> Sequence[int]:
        return range(rank) if self.axis is None else [axis_of(self.axis, rank)]

    def stages(self, *shapes: Shape) -> tuple[Shape, Shape]:
        shape, axis = flat_or_along(shapes[0], self.axis)
        return with_size(shape, axis, shape[axis], 1), with_size(shape, axis, shape[axis], self.repeats)


class Repeats(Moving, name="_npi_repeats"):
    repeats: Ints = attr(min=0)  # one count for all, or one for each position
    axis: int | None = None

    def output_shape(self, shape: Shape) -> Shape:
        shape, axis = flat_or_along(shape, self.axis)
        if len(self.repeats) == 1:
            return with_size(shape, axis, shape[axis] * self.repeats[0])
        if len(self.repeats) != shape[axis]:
            raise OpError(f"it has {len(self.repeats)} counts in `repeats` for an axis of size {shape[axis]}")
        return with_size(shape, axis, sum(self.repeats))

    def compute(self, data: Array) -> Array:
        shape, axis = flat_or_along(data.shape, self.axis)
        return np.repeat(data.reshape(shape), np.array(self.repeats, np.int64), axis)

    def gradient(self, g: Given) -> Array:
        shape, axis = flat_or_along(g.x.shape, self.axis)
        if len(self.repeats) == 1:
            return np.sum(g.dy.reshape(with_size(shape, axis, shape[axis], *self.repeats)), axis=axis + 1).reshape(
                g.x.shape
            )
        rows = np.moveaxis(g.dy, axis, 0)
        at = np.repeat(np.arange(shape[axis]), self.repeats)
        return np.moveaxis(scatter_rows(rows, at, (shape[axis], *rows.shape[1:])), 0, axis).reshape(g.x.shape)


class Reverse(Moving, name="reverse", aliases=["flip", "_npi_flip"]):
    axis: Ints | None

    def chosen_axes(self, rank: int) -> Axes:
        return axes_of(range(rank) if self.axis is None else self.axis, rank)

    def infer_shape(self, s: ShapeScope) -> None:
        if (shape := s.same()) is not None:
            self.chosen_axes(len(shape))

    def mixed_axes(self, rank: int) -> Sequence[int]:
        return self.chosen_axes(rank)

    def compute(self, data: Array) -> Array:
        return np.flip(data, self.chosen_axes(data.ndim))

    def gradient(self, g: Given) -> Array:
        return self.compute(g.dy)


class Roll(Moving, name="_npi_roll", aliases=["_np_roll"]):
    shift: Ints
    axis: Ints | None = None

    def prepare(self) -> None:
        if len(self.shift) != 1 and len(self.shift) != len(self.axis or (0,)):
            raise OpError("it needs one `shift`, or one for each axis")

    def infer_shape(self, s: ShapeScope) -> None:
        if (shape := s.same()) is not None:
            for axis in self.axis or ():
                axis_of(axis, len(shape))

    def _rolled(self, data: Array, sign: int) -> Array:
        result = data.reshape(data.size) if self.axis is None else data
        axes = (0,) if self.axis is None else self.axis
        for shift, axis in zip(self.shift * len(axes), axes, strict=False):
            result = np.roll(result, sign * shift, axis)
        return result.reshape(data.shape)

    def compute(self, data: Array) -> Array:
        return self._rolled(data, 1)

    def gradient(self, g: Given) -> Array:
        return self._rolled(g.dy, -1)


class Rotate(Moving, name="_npi_rot90"):
    k: int = 1
    axes: Ints | None = None

    def plane_axes(self, rank: int) -> Axes:
        plane = axes_of(self.axes or (0, 1), rank)
        if len(plane) != 2:
            raise OpError("its `axes` must name two axes")
        return plane

    def output_shape(self, shape: Shape) -> Shape:
        first, second = self.plane_axes(len(shape))
        return with_size(with_size(shape, first, shape[second]), second, shape[first]) if self.k % 2 else shape

    def _turned(self, data: Array, turns: int) -> Array:
        first, second = self.plane_axes(data.ndim)
        for _ in range(turns % 4):
            data = np.flip(data, (second,)).swapaxes(first, second)
        return data

    def compute(self, data: Array) -> Array:
        return self._turned(data, self.k)

    def gradient(self, g: Given) -> Array:
        return self._turned(g.dy, -self.k)


class Blocks(Moving):
    block_size: int = attr(min=1)

    order: ClassVar[Axes]

    per_sample = ["data"]

    def blocks(self, shape: Shape) -> Shape:
        """The input as six axes, which `order` permutes."""
        raise NotImplementedError

    def infer_shape(self, s: ShapeScope) -> None:
        result = s.output(self.output_shape(s.rank(0, 4))) or ()  # type: ignore[arg-type]
        s.input(0, (result[0], UNKNOWN, UNKNOWN, UNKNOWN))

    def divided(self, size: int, by: int) -> int:
        if size % by != 0:
            raise OpError(f"with a `block_size` of {self.block_size}, the size {size} must be a multiple of {by}")
        return size // by

    def compute(self, data: Array) -> Array:
        return data.reshape(self.blocks(data.shape)).transpose(self.order).reshape(self.output_shape(data.shape))

    def gradient(self, g: Given) -> Array:
        blocks = self.blocks(g.x.shape)
        return g.dy.reshape([blocks[axis] for axis in self.order]).transpose(inverse(self.order)).reshape(g.x.shape)


class DepthToSpace(Blocks, name="depth_to_space"):
    order = (0, 3, 4, 1, 5, 2)

    def blocks(self, shape: Shape) -> Shape:
        return shape[0], self.block_size, self.block_size, self.divided(shape[1], self.block_size**2), *shape[2:]

    def output_shape(self, shape: Shape) -> Shape:
        batch, side, _, channels, height, width = self.blocks(shape)
        return batch, channels, height * side, width * side


class SpaceToDepth(Blocks, name="space_to_depth"):
    order = (0, 3, 5, 1, 2, 4)

    def blocks(self, shape: Shape) -> Shape:
        side = self.block_size
        return *shape[:2], self.divided(shape[2], side), side, self.divided(shape[3], side), side

    def output_shape(self, shape: Shape) -> Shape:
        batch, channels, height, side, width, _ = self.blocks(shape)
        return batch, channels * side * side, height, width


class AtLeast(Moving):
    rank: ClassVar[int]

    variadic = True

    def prepare(self) -> None:
        self.outputs = numbered_outputs(len(self.inputs))

    def infer_dtype(self, s: Scope[str]) -> None:
        for index in range(len(self.inputs)):
            s.same([index], [index])

    def output_shape(self, *shapes: Shape) -> list[Shape]:
        return [at_least_3d(shape) if self.rank == 3 else at_least(shape, self.rank) for shape in shapes]

    def compute(self, *arrays: Array) -> Array:
        return tuple(array.reshape(self.output_shape(array.shape)[0]) for array in arrays)

    def gradient(self, g: Given) -> Array:
        return tuple(dy.reshape(x.shape) for dy, x in zip(g.dys, g.inputs, strict=True))


for _rank in (1, 2, 3):
    define(AtLeast, f"_npi_atleast_{_rank}d", f"_np_atleast_{_rank}d", rank=_rank)


class CopyTo(Copy, name="_copyto", aliases=["_npi_copyto", "_CrossDeviceCopy"]):
    """A copy to another device. There is only one here."""


class IdentityLike(Copy, name="_identity_with_attr_like_rhs"):
    """`lhs`, in the shape and storage type of `rhs`."""

    inputs = ["lhs", "rhs"]
    unread = ["rhs"]
    idle_in_prediction = False  # it also sets the storage type

    def infer_storage(self, s: Scope[str]) -> None:
        if s.inputs != [DENSE, DENSE]:
            s.output(s.inputs[1])

    def compute(self, data: Array, *_: Array) -> Array:
        return data

    compute_sparse = compute
