"""Operators that remove, insert or overwrite chosen values, and those whose result's size the values decide."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod

from mxdc.arrays import Array, dtype_of
from mxdc.ir.shapes import UNKNOWN, Shape, shape_text
from mxdc.lazy import np
from mxdc.ops.attributes import Floats, Ints, attr
from mxdc.ops.axes import axis_of, require_broadcasts_to, require_rank, sum_to, with_size
from mxdc.ops.context import Given, invoke
from mxdc.ops.indexing import GatherNd, Take, added_at, below, coordinate_domain, coordinates, gathered_shape, positions
from mxdc.ops.layer_parts import match
from mxdc.ops.op import Domain, Op, numbered_outputs
from mxdc.ops.rearrange import flat_or_along
from mxdc.ops.registry import make
from mxdc.ops.scope import OpError, Scope, ShapeScope


class Editing(Op):
    """Each value of the output is one of an input, or a number from the attributes.

    Editing the values' serial numbers shows where each went, which gives every such operator its gradient.
    """

    widens = False
    _numbers: Floats = ()

    def edit(self, numbers: Array, *inputs: Array) -> Array:
        raise NotImplementedError

    def _edited(self, numbers: Array, inputs: Sequence[Array]) -> Array:
        try:
            return self.edit(numbers, *inputs)
        except (IndexError, ValueError) as error:
            raise OpError(f"its inputs do not fit each other ({error})") from None

    def compute(self, *inputs: Array) -> Array:
        return self._edited(np.array(self._numbers).astype(inputs[0].dtype), inputs)

    def gradient(self, g: Given) -> Array:
        inputs, spans, start = list(g.inputs), {}, 1  # 0 marks the numbers
        for index, x in enumerate(g.inputs):
            if self.inputs[index] in self.no_gradient:
                inputs[index] = np.asarray(x)
            else:
                inputs[index] = np.arange(start, start + x.size).reshape(x.shape)
                spans[index], start = slice(start, start + x.size), start + x.size
        sources = self._edited(np.zeros(len(self._numbers), np.int64), inputs)
        flat = invoke(make("_backward_gather_nd", shape=(start,)), g.dy.reshape(g.dy.size), sources.reshape(1, -1))
        return tuple(flat[spans[index]].reshape(x.shape) if index in spans else None for index, x in enumerate(inputs))


class Overwriting(Editing):
    """`target` says where in a copy of the first input the new values go."""

    def infer_shape(self, s: ShapeScope) -> None:
        s.same([0])
        if None not in s.inputs:
            self.check(*s.inputs)  # type: ignore[arg-type]

    def check(self, *shapes: Shape) -> None:
        """Raise `OpError` unless the inputs fit each other."""

    def target(self, numbers: Array, *inputs: Array) -> tuple[object, Array]:
        raise NotImplementedError

    def edit(self, numbers: Array, *inputs: Array) -> Array:
        result: Array = np.array(inputs[0])
        at, values = self.target(numbers, *inputs)
        result[at] = values
        return result


class IndexCopy(Overwriting, name="_contrib_index_copy"):
    inputs = ["old_tensor", "index_vector", "new_tensor"]
    own_dtype = no_gradient = keeps = ["index_vector"]

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return below(shapes[0][0], 1)

    def infer_shape(self, s: ShapeScope) -> None:
        if (shape := s.same([0])) is not None:
            require_rank(shape, 1)
            s.input(1, (s.input(2, (*s.rank(1, 1), *shape[1:])) or ())[:1])

    def target(self, numbers: Array, *inputs: Array) -> tuple[object, Array]:
        return positions(inputs[1], len(inputs[0]), "negative"), inputs[2]


class FillRows(Overwriting, name="fill_element_0index"):
    """In each row of `lhs`, the column that `rhs` names takes the value in `mhs`."""

    inputs = ["lhs", "mhs", "rhs"]
    own_dtype = no_gradient = keeps = ["rhs"]

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return below(shapes[0][1], 2)

    def infer_shape(self, s: ShapeScope) -> None:
        match(s, ["rc", "r", "r"], ["rc"])

    def target(self, numbers: Array, *inputs: Array) -> tuple[object, Array]:
        rows, columns = inputs[0].shape
        return (np.arange(rows), positions(inputs[2], columns, "raise")), inputs[1]


def _coordinate_shape(indices: Shape) -> Shape:
    return indices if len(indices) > 1 else (prod(indices), 1)


class IndexUpdate(Overwriting, name="_npx_index_update"):
    inputs = ["a", "ind", "val"]
    own_dtype = no_gradient = keeps = ["ind"]

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return coordinate_domain(shapes[0], _coordinate_shape(shapes[1]), 1)

    def check(self, *shapes: Shape) -> None:
        if (chosen := gathered_shape(shapes[0], _coordinate_shape(shapes[1]))) is not None:
            require_broadcasts_to(shapes[2], chosen)

    def target(self, numbers: Array, *inputs: Array) -> tuple[object, Array]:
        data, indices, values = inputs
        return coordinates(indices.reshape(_coordinate_shape(indices.shape)), data.shape), values


class IndexAdd(IndexUpdate, name="_npx_index_add"):
    widens = True

    def compute(self, *inputs: Array) -> Array:
        data, indices, values = inputs
        indices = indices.reshape(_coordinate_shape(indices.shape))
        return data + added_at(
            np.broadcast_to(values, gathered_shape(data.shape, indices.shape) or ()), indices, data.shape
        )

    def gradient(self, g: Given) -> Array:
        _, indices, values = g.inputs
        chosen = invoke(make("gather_nd"), g.dy, indices.reshape(_coordinate_shape(indices.shape)))
        return g.dy, None, sum_to(chosen, values.shape)


class ScatterSet(Overwriting, name="_scatter_set_nd", aliases=["_npi_scatter_set_nd"]):
    shape: Ints = attr(min=0)

    inputs = ["lhs", "rhs", "indices"]
    own_dtype = no_gradient = keeps = ["indices"]

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return coordinate_domain(self.shape, shapes[2], 2)

    def infer_shape(self, s: ShapeScope) -> None:
        s.output(s.input(0, self.shape))
        if s.inputs[2] is not None and (values := gathered_shape(self.shape, s.inputs[2])):
            s.input(1, values)

    def target(self, numbers: Array, *inputs: Array) -> tuple[object, Array]:
        return coordinates(inputs[2], self.shape), inputs[1].reshape(gathered_shape(self.shape, inputs[2].shape))


class MaskAssign(Overwriting, name="_npi_boolean_mask_assign_tensor"):
    start_axis: int = attr(0, min=0)

    inputs = ["data", "mask", "value"]
    own_dtype = no_gradient = keeps = ["mask"]

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {1: range(2)}

    def check(self, *shapes: Shape) -> None:
        data, mask = shapes[:2]
        covered = data[self.start_axis :][: len(mask)]
        if len(covered) < len(mask) or any(a != b for a, b in zip(covered, mask, strict=True)):
            raise OpError(f"the mask {shape_text(mask)} does not fit {shape_text(data)} from axis {self.start_axis} on")

    def target(self, numbers: Array, *inputs: Array) -> tuple[object, Array]:
        return (*(slice(None),) * self.start_axis, inputs[1] != 0), inputs[2] if len(inputs) > 2 else numbers[0]


class MaskAssignScalar(MaskAssign, name="_npi_boolean_mask_assign_scalar"):
    value: float

    inputs = ["data", "mask"]

    def prepare(self) -> None:
        self._numbers = (self.value,)


class FillDiagonal(Editing, name="_npi_fill_diagonal"):
    val: Floats
    wrap: bool = False

    def prepare(self) -> None:
        self._numbers = self.val

    def infer_shape(self, s: ShapeScope) -> None:
        if (shape := s.same()) is not None:
            require_rank(shape, 2)

    def edit(self, numbers: Array, *inputs: Array) -> Array:
        result = np.array(inputs[0])
        np.fill_diagonal(result, numbers, self.wrap)
        return result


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
        gone = UNKNOWN if positions else self._sliced(shape[axis]) if self.int_ind is None else 1
        return with_size(shape, axis, shape[axis] - gone)

    def edit(self, numbers: Array, *inputs: Array) -> Array:
        return np.delete(inputs[0], self._positions(inputs), self.axis)


class Insert(_AtPositions, name="_npi_insert_scalar", aliases=["_npi_insert_slice", "_npi_insert_tensor"]):
    val: float | None = None

    own_dtype = ["values", "obj"]

    def prepare(self) -> None:
        self._numbers = () if self.val is None else (self.val,)
        self.inputs = ["arr", *["values"] * (self.val is None), *["obj"] * self._takes_positions()]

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
        """Of equal values, the first gets it."""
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
