"""Operators that overwrite chosen values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod

from mxdc.arrays import Array
from mxdc.ir.shapes import Shape, shape_text
from mxdc.lazy import np
from mxdc.ops.base.attributes import Floats, Ints, attr
from mxdc.ops.base.context import Given, invoke
from mxdc.ops.base.op import Domain, Op
from mxdc.ops.base.registry import make
from mxdc.ops.base.scope import OpError, ShapeScope
from mxdc.ops.common.axes import require_broadcasts_to, require_rank, sum_to
from mxdc.ops.common.shape_rules import match
from mxdc.ops.tensor.indexing import (
    added_at,
    below,
    coordinate_domain,
    coordinates,
    gathered_shape,
    positions,
)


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
                spans[index] = slice(start, start + x.size)
                start = start + x.size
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
