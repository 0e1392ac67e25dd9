"""Strided windows of an array: reading them, and replacing them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import zip_longest

from mxdc.arrays import CSR, Array
from mxdc.ir.shapes import UNKNOWN, Shape, shape_text
from mxdc.lazy import np
from mxdc.ops.base.attributes import Ints, OptionalInts
from mxdc.ops.base.context import Context, Given, invoke
from mxdc.ops.base.op import BoundCall, Op, in_order
from mxdc.ops.base.parallel import ParallelAxis
from mxdc.ops.base.registry import make
from mxdc.ops.base.scope import OpError, Scope, ShapeScope
from mxdc.ops.common.axes import axes_of, axis_of
from mxdc.ops.common.sparse_patterns import csr_from_rows, csr_rows

Window = tuple[slice, ...]
WHOLE = slice(None)


def _length(cut: slice, size: int) -> int:
    if cut.start in (None, 0) and cut.stop is None and cut.step in (None, 1):
        return size
    if size is not UNKNOWN:
        return len(range(size)[cut])
    start = cut.start
    stop = cut.stop
    step = cut.step or 1
    if step > 0 and stop is not None and ((start or 0) < 0) == (stop < 0) and stop - (start or 0) == 1:
        return 1  # a wider window might overhang the end
    return UNKNOWN


def _by_axis(window: Window, shape: Shape) -> list[tuple[slice, int]]:
    return [(window[axis] if axis < len(window) else WHOLE, size) for axis, size in enumerate(shape)]


def window_shape(window: Window, shape: Shape) -> Shape:
    return tuple(_length(cut, size) for cut, size in _by_axis(window, shape))


def window_attributes(window: Window) -> dict[str, object]:
    cuts = window or (WHOLE,)
    return {
        "begin": [cut.start for cut in cuts],
        "end": [cut.stop for cut in cuts],
        "step": [cut.step for cut in cuts],
    }


def placed(value: Array, window: Window, shape: Shape) -> Array:
    """Zeros of `shape`, with `value` in the window."""
    return invoke(make("_slice_assign", **window_attributes(window)), np.zeros(shape, value.dtype), value)


class Windowed(Op):
    rearranges = True
    widens = False
    steady = True

    def window(self, *shapes: Shape) -> Window:
        raise NotImplementedError

    def _window_of(self, inputs: Sequence[Array]) -> Window:
        return self.window(*(value.shape for value in inputs))

    def infer_shape(self, s: ShapeScope) -> None:
        shapes = [shape for shape in s.inputs if shape is not None]
        if len(shapes) == len(s.inputs):
            window = self.window(*shapes)
            result = s.output(self.output_shape(*shapes)) or ()
            s.input(0, tuple(size if cut == WHOLE else UNKNOWN for cut, size in _by_axis(window, result)))

    def output_shape(self, *shapes: Shape) -> Shape:
        return window_shape(self.window(*shapes), shapes[0])

    def parallel_axes(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis]:
        cuts = [cut for cut, _ in _by_axis(self.window(*inputs), inputs[0])]
        whole = [axis for axis, cut in enumerate(cuts) if cut.step in (None, 1) and outputs[0][axis] == inputs[0][axis]]
        return [(axis, *[None] * (len(inputs) - 1), axis) for axis in whole]

    def compute(self, *inputs: Array) -> Array:
        return inputs[0][self._window_of(inputs)]

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        return partial(np.copyto, out[0], inputs[0][(*self._window_of(inputs), ...)])

    def gradient(self, g: Given) -> Array:
        return placed(g.dy, self._window_of(g.inputs), g.x.shape)

    def bind_gradient(self, g: Given, out: Sequence[Array]) -> BoundCall | None:
        inside = out[0][(*self._window_of(g.inputs), ...)]
        return in_order([partial(out[0].fill, 0), partial(np.copyto, inside, g.dy)])


class Strided(Op):
    begin: OptionalInts
    end: OptionalInts
    step: OptionalInts = ()

    def prepare(self) -> None:
        if len(self.begin) != len(self.end) or len(self.step) not in (0, len(self.begin)):
            raise OpError("its `begin`, `end` and `step` differ in length")
        if 0 in self.step:
            raise OpError("its `step` cannot be 0")
        cuts = zip_longest(self.begin, self.end, self.step)
        self._cuts = tuple(WHOLE if not a and b is None and c in (None, 1) else slice(a, b, c) for a, b, c in cuts)

    def window(self, *shapes: Shape) -> Window:
        if len(self._cuts) > len(shapes[0]):
            raise OpError(f"it cuts {len(self._cuts)} axes, but its input has the shape {shape_text(shapes[0])}")
        return self._cuts


class Slice(Strided, Windowed, name="slice", aliases=["_npi_slice", "_npx_slice", "_sparse_slice", "crop"]):
    def infer_storage(self, s: Scope[str]) -> None:
        if s.inputs[0] == CSR and self.step in ((), (None,), (1,)):
            s.output(CSR)

    def compute_sparse(self, data: Array) -> Array:
        rows, columns = (range(size)[cut] for size, cut in zip(data.shape, (*self._cuts, WHOLE, WHOLE), strict=False))
        band = csr_rows(data, np.arange(rows.start, rows.stop))
        inside = (band.indices >= columns.start) & (band.indices < columns.stop)
        shape = len(rows), len(columns)
        return csr_from_rows(band.data[inside], band.rows()[inside], band.indices[inside] - columns.start, shape)


class SliceAxis(Windowed, name="slice_axis"):
    axis: int
    begin: int
    end: int | None

    def window(self, *shapes: Shape) -> Window:
        axis = axis_of(self.axis, len(shapes[0]))
        size = shapes[0][axis]
        edges = (self.begin, size if self.end is None else self.end)
        begin, end = (edge + size if edge < 0 else edge for edge in edges)
        if begin < 0 or end > size or begin > end:
            raise OpError(
                f"the range from {self.begin} to {self.end} is not within axis {axis} of {shape_text(shapes[0])}"
            )
        return (*(WHOLE,) * axis, slice(self.begin, self.end))

    def output_shape(self, *shapes: Shape) -> Shape:
        result = super().output_shape(*shapes)
        axis = axis_of(self.axis, len(shapes[0]))
        if result[axis] is UNKNOWN and self.end is not None and (self.begin < 0) == (self.end < 0):
            return (*result[:axis], self.end - self.begin, *result[axis + 1 :])  # it may not overhang
        return result


class SliceLike(Windowed, name="slice_like", aliases=["_npx_slice_like"]):
    axes: Ints = ()

    inputs = ["data", "shape_like"]
    unread = own_dtype = ["shape_like"]

    def _sizes(self, data: Shape, like: Shape) -> dict[int, int]:
        if not self.axes and len(data) != len(like):
            raise OpError(f"without `axes`, the shapes {shape_text(data)} and {shape_text(like)} must have one rank")
        sizes = {axis: like[axis_of(axis, len(like))] for axis in axes_of(self.axes or range(len(data)), len(data))}
        if any(size > data[axis] for axis, size in sizes.items()):
            raise OpError(f"the shape {shape_text(data)} is too small to be cut like {shape_text(like)}")
        return sizes

    def window(self, *shapes: Shape) -> Window:
        sizes = self._sizes(*shapes)
        return tuple(slice(0, sizes[axis]) if axis in sizes else WHOLE for axis in range(len(shapes[0])))

    def output_shape(self, *shapes: Shape) -> Shape:
        sizes = self._sizes(*shapes)
        return tuple(sizes.get(axis, size) for axis, size in enumerate(shapes[0]))


class SliceAssignScalar(
    Strided, name="_slice_assign_scalar", aliases=["_crop_assign_scalar", "_npi_slice_assign_scalar"]
):
    scalar: float = 0.0

    widens = False

    def infer_shape(self, s: ShapeScope) -> None:
        if (shape := s.same()) is not None:
            self.window(shape)

    def compute(self, data: Array) -> Array:
        return _assigned(data, self._cuts, np.asarray(self.scalar))

    def gradient(self, g: Given) -> Array:
        return _cleared(g.dy, self._cuts)


class SliceAssign(Strided, name="_slice_assign", aliases=["_crop_assign", "_npi_slice_assign"]):
    inputs = ["lhs", "rhs"]
    widens = False

    def infer_shape(self, s: ShapeScope) -> None:
        if (shape := s.same([0])) is not None:
            s.input(1, window_shape(self.window(shape), shape))

    def compute(self, lhs: Array, rhs: Array) -> Array:
        return _assigned(lhs, self._cuts, rhs)

    def gradient(self, g: Given) -> Array:
        return _cleared(g.dy, self._cuts) if g.wanted[0] else None, g.dy[self._cuts]


def _assigned(data: Array, window: Window, value: Array) -> Array:
    result = np.array(data)
    result[window] = value
    return result


def _cleared(data: Array, window: Window) -> Array:
    return invoke(make("_slice_assign_scalar", scalar=0, **window_attributes(window)), data)
