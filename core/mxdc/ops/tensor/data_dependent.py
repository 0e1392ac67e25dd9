"""Operators whose result's size can depend on the values, and those that convert flat indices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod

from mxdc.arrays import Array, dtype_of
from mxdc.ir.shapes import UNKNOWN, Shape, shape_text
from mxdc.lazy import np
from mxdc.ops.base.attributes import Ints, attr
from mxdc.ops.base.context import Given
from mxdc.ops.base.op import Domain, Op, numbered_outputs
from mxdc.ops.base.registry import make
from mxdc.ops.base.scope import OpError, Scope, ShapeScope
from mxdc.ops.common.axes import axis_of, require_rank, with_size
from mxdc.ops.tensor.indexing import (
    GatherNd,
    Take,
    below,
    gathered_shape,
    positions,
)
from mxdc.ops.tensor.overwrite import Editing
from mxdc.ops.tensor.repeat import flat_or_along


class _AtPositions(Editing):
    """The positions are one integer, a slice, or else the input `obj`."""

    start: int | None = None
    stop: int | None = None
    step: int | None = None
    int_ind: int | None = None
    axis: int | None = None

    own_dtype = no_gradient = keeps = ["obj"]

    def _takes_positions(self) -> bool:
        if self.step == 0:
            raise OpError("its `step` cannot be 0")
        return self.int_ind is None and self.step is None

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        shape, axis = flat_or_along(shapes[0], self.axis)
        return below(shape[axis], len(shapes) - 1) if self._takes_positions() else {}

    def _positions(self, inputs: Sequence[Array]) -> Array:
        if self._takes_positions():
            return inputs[-1].astype(np.int64)
        return slice(self.start, self.stop, self.step) if self.int_ind is None else self.int_ind

    def _sliced(self, size: int) -> int:
        return UNKNOWN if size is UNKNOWN else len(range(size)[self.start : self.stop : self.step])


class Delete(_AtPositions, name="_npi_delete"):
    def prepare(self) -> None:
        self.data_dependent = self._takes_positions()
        self.inputs = ["arr", "obj"] if self.data_dependent else ["arr"]

    def output_shape(self, data: Shape, *positions: Shape) -> Shape:
        shape, axis = flat_or_along(data, self.axis)
        if positions:
            gone = UNKNOWN
        elif self.int_ind is None:
            gone = self._sliced(shape[axis])
        else:
            gone = 1
        return with_size(shape, axis, shape[axis] - gone)

    def edit(self, numbers: Array, *inputs: Array) -> Array:
        return np.delete(inputs[0], self._positions(inputs), self.axis)


class Insert(_AtPositions, name="_npi_insert_scalar", aliases=["_npi_insert_slice", "_npi_insert_tensor"]):
    val: float | None = None

    own_dtype = ["values", "obj"]

    def prepare(self) -> None:
        self._numbers = () if self.val is None else (self.val,)
        self.inputs = ["arr", "values"] if self.val is None else ["arr"]
        if self._takes_positions():
            self.inputs.append("obj")

    def infer_dtype(self, s: Scope[str]) -> None:
        dtype = s.same([0])
        if self.val is None:
            s.input(1, s.inputs[1] or dtype)

    def output_shape(self, *shapes: Shape) -> Shape:
        shape, axis = flat_or_along(shapes[0], self.axis)
        values = shapes[1] if self.val is None else ()
        values = (1,) * (len(shape) - len(values)) + values
        if self.int_ind is not None or (self._takes_positions() and shapes[-1] == ()):
            added = values[0]
        else:
            places = prod(shapes[-1]) if self._takes_positions() else self._sliced(shape[axis])
            added = values[axis] if places == 1 else places
        return with_size(shape, axis, shape[axis] + added)

    def edit(self, numbers: Array, *inputs: Array) -> Array:
        return np.insert(inputs[0], self._positions(inputs), inputs[1] if self.val is None else numbers[0], self.axis)


class BooleanMask(Op, name="_contrib_boolean_mask", aliases=["_npi_boolean_mask"]):
    axis: int = 0

    inputs = ["data", "index"]
    own_dtype = no_gradient = keeps = ["index"]
    data_dependent = True
    widens = False

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {1: range(2)}

    def infer_shape(self, s: ShapeScope) -> None:
        if (shape := s.inputs[0]) is not None:
            axis = axis_of(self.axis, len(shape))
            s.input(1, (shape[axis],))
            s.output(with_size(shape, axis, UNKNOWN))

    def compute(self, data: Array, index: Array) -> Array:
        return np.compress(index != 0, data, self.axis)

    def gradient(self, g: Given) -> Array:
        dx = np.zeros(g.x.shape, g.dy.dtype)
        np.moveaxis(dx, self.axis, 0)[np.asarray(g.inputs[1]) != 0] = np.moveaxis(g.dy, self.axis, 0)
        return dx


class IndexFirstAxis(Editing, name="_npi_advanced_indexing"):
    """`data[indices]`, where a vector of indices may be a mask."""

    inputs = ["data", "indices"]
    own_dtype = no_gradient = keeps = ["indices"]
    data_dependent = True

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return below(shapes[0][0], 1)

    def output_shape(self, data: Shape, indices: Shape) -> Shape:
        require_rank(data, 1)
        may_be_mask = len(indices) == 1 and not indices[0] != data[0]  # noqa: SIM202 (a size may be unknown)
        return (*((UNKNOWN,) if may_be_mask else indices), *data[1:])

    def edit(self, numbers: Array, *inputs: Array) -> Array:
        data, indices = inputs
        return data[indices if dtype_of(indices) == "bool" else positions(indices, len(data), "negative")]


class IndexAxes(GatherNd, name="_npi_advanced_indexing_multiple"):
    def output_shape(self, data: Shape, indices: Shape) -> Shape | None:
        return gathered_shape(data, indices)


class Nonzero(Op, name="_npx_nonzero", aliases=["_npi_nonzero"]):
    data_dependent = True
    gradient_kind = "zero"

    def output_shape(self, shape: Shape) -> Shape:
        return UNKNOWN, len(shape) or 1

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output("int64")

    def compute(self, data: Array) -> Array:
        return np.argwhere(np.atleast_1d(data))


class Unique(Op, name="_npi_unique"):
    return_index: bool = False
    return_inverse: bool = False
    return_counts: bool = False
    axis: int | None = None

    data_dependent = True
    keeps = ["data"]
    widens = False

    def prepare(self) -> None:
        self.outputs = numbered_outputs(1 + self.return_index + self.return_inverse + self.return_counts)

    def output_shape(self, data: Shape) -> list[Shape]:
        shape, axis = flat_or_along(data, self.axis)
        sizes = [UNKNOWN] * self.return_index + [shape[axis]] * self.return_inverse + [UNKNOWN] * self.return_counts
        return [with_size(shape, axis, UNKNOWN), *((size,) for size in sizes)]

    def infer_dtype(self, s: Scope[str]) -> None:
        s.same(outputs=[0])
        for index in range(1, len(self.outputs)):
            s.output("int64", index)

    def compute(self, data: Array) -> Array:
        found: Array = np.unique(data, self.return_index, self.return_inverse, self.return_counts, self.axis)  # type: ignore[call-overload]
        return found if len(self.outputs) == 1 else (found[0], *(extra.reshape(-1) for extra in found[1:]))

    def gradient(self, g: Given) -> Array:
        """On a tie, the first element receives the gradient."""
        shape, axis = flat_or_along(g.x.shape, self.axis)
        data = g.x.reshape(shape)
        first = np.unique(data, True, axis=axis)[1]
        return Take.of(axis=axis).gradient(Given([g.dy], [data, first], (), (), g.context)).reshape(g.x.shape)


class DynamicReshape(Op, name="_contrib_dynamic_reshape"):
    """`Reshape`, with the recipe as an input."""

    inputs = ["data", "shape"]
    own_dtype = no_gradient = ["shape"]
    data_dependent = True
    widens = False

    def infer_shape(self, s: ShapeScope) -> None:
        s.rank(1, 1)

    def compute(self, data: Array, shape: Array) -> Array:
        return make("Reshape", shape=shape.astype(np.int64).tolist()).compute(data)

    def gradient(self, g: Given) -> Array:
        return g.dy.reshape(g.x.shape)


class Unravel(Op, name="_unravel_index", aliases=["_npi_unravel_index", "unravel_index"]):
    shape: Ints = attr(min=-1)  # the first size may be -1: no limit

    gradient_kind = "zero"
    widens = False

    def prepare(self) -> None:
        if not self.shape or min(self.shape[1:], default=1) < 1:
            raise OpError(f"its `shape` is {shape_text(self.shape)}, but needs positive sizes")
        self._strides = [prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return below(abs(prod(self.shape)), 0)

    def output_shape(self, shape: Shape) -> Shape:
        return (len(self.shape), *shape)

    def compute(self, data: Array) -> Array:
        steps = [data.astype(np.int64) // stride for stride in self._strides]
        return np.stack(
            [step % size if size > 0 else step for step, size in zip(steps, self.shape, strict=True)]
        ).astype(data.dtype)


class Ravel(Unravel, name="_ravel_multi_index", aliases=["ravel_multi_index"]):
    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return below(min(map(abs, self.shape)), 0)

    def output_shape(self, shape: Shape) -> Shape:
        require_rank(shape, 1)
        if shape[0] != len(self.shape):
            raise OpError(f"its input has {shape[0]} coordinates, but its `shape` is {shape_text(self.shape)}")
        return shape[1:] or (1,)

    def compute(self, data: Array) -> Array:
        return np.tensordot(self._strides, data.astype(np.int64), 1).astype(data.dtype)
