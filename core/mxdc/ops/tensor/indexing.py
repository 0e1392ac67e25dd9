"""Reading and writing an array at positions that another array gives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Literal

from mxdc.arrays import CSR, DENSE, Array, dtype_of, sum_rows, to_dense
from mxdc.ir.shapes import UNKNOWN, Shape, shape_text
from mxdc.lazy import np
from mxdc.ops.base.attributes import DType, Ints, attr
from mxdc.ops.base.context import Context, Given, invoke
from mxdc.ops.base.op import BoundCall, Domain, Op
from mxdc.ops.base.parallel import ParallelAxis
from mxdc.ops.base.registry import make
from mxdc.ops.base.scope import BadIndex, OpError, Scope, ShapeScope
from mxdc.ops.common.axes import axis_of, require_rank, with_size
from mxdc.ops.common.shape_rules import match
from mxdc.ops.common.sparse_patterns import csr_rows


def positions(indices: Array, size: int, mode: str) -> Array:
    """Convert indices to int64 positions along an axis. The mode "negative" is "raise" that accepts -1 as last."""
    if size == 0 and indices.size:
        raise OpError("it cannot index an empty axis")
    if mode == "clip":  # before the cast, which infinities would not survive
        wide = indices.astype(np.float64 if dtype_of(indices).startswith("float") else np.int64)
        found = np.minimum(np.maximum(wide, 0), size - 1).astype(np.int64)
        return np.maximum(found, 0)  # NaN has become the least integer
    found = indices.astype(np.int64)
    if mode != "wrap" and not hasattr(found, "record"):  # a trace has no values, and forward has checked them
        outside = (found >= size) | (found < (-size if mode == "negative" else 0))
        if outside.any():
            raise BadIndex(f"the index {np.extract(outside, found)[0]} is out of bounds for an axis of size {size}")
    return found % max(size, 1)


def below(size: int, index: int) -> dict[int, Domain]:
    """The domain of an input that indexes an axis of this size."""
    return {index: range(size)} if size > 0 else {}


def scatter_rows(rows: Array, at: Array, shape: Shape) -> Array:
    """Zeros of `shape`, plus `rows[i]` in row `at[i]`."""
    flat = rows.reshape(at.size, *shape[1:])
    return invoke(make("_backward_gather_nd", shape=shape), flat, at.reshape(1, at.size))


class Indexed(Op):
    inputs = ["data", "indices"]
    own_dtype = no_gradient = keeps = ["indices"]
    widens = False


class Take(Indexed, name="take", aliases=["_npi_take"]):
    axis: int = 0
    mode: Literal["clip", "raise", "wrap"] = "clip"

    inputs = ["a", "indices"]

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return below(shapes[0][self.axis], 1)

    def output_shape(self, data: Shape, indices: Shape) -> Shape:
        return with_size(data, axis_of(self.axis, len(data)), *indices)

    def parallel_axes(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis]:
        rank, index_rank = map(len, inputs)
        taken = axis_of(self.axis, rank)
        of_data = [
            (axis, None, axis if axis < taken else axis + index_rank - 1) for axis in range(rank) if axis != taken
        ]
        return [*of_data, *((None, axis, taken + axis) for axis in range(index_rank))]

    def infer_storage(self, s: Scope[str]) -> None:
        if s.inputs == [CSR, DENSE] and self.axis == 0 and self.mode != "raise":
            s.output(CSR)

    def compute(self, data: Array, indices: Array) -> Array:
        return data.take(positions(indices, data.shape[self.axis], self.mode), self.axis)

    def compute_sparse(self, data: Array, indices: Array) -> Array:
        return csr_rows(data, positions(indices, data.shape[0], self.mode))

    def gradient(self, g: Given) -> Array:
        shape = g.x.shape
        axis = axis_of(self.axis, g.x.ndim)
        at = positions(g.inputs[1], shape[axis], self.mode)
        rows = np.moveaxis(g.dy.reshape(with_size(shape, axis, at.size)), axis, 0)
        return np.moveaxis(scatter_rows(rows, at, (shape[axis], *rows.shape[1:])), 0, axis)


class Pick(Indexed, name="pick", aliases=["_npx_pick", "choose_element_0index"]):
    axis: int = -1
    keepdims: bool = False
    mode: Literal["clip", "wrap"] = "clip"

    inputs = ["data", "index"]
    own_dtype = no_gradient = keeps = ["index"]

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return below(shapes[0][self.axis], 1)

    def output_shape(self, data: Shape, index: Shape | None = None) -> Shape:
        axis = axis_of(self.axis, len(data))
        return with_size(data, axis, 1) if self.keepdims else with_size(data, axis) or (1,)

    def infer_shape(self, s: ShapeScope) -> None:
        data, index = s.inputs
        if data is None:
            return
        axis = axis_of(self.axis, len(data))
        s.output(self.output_shape(data))
        if index is not None and len(index) == len(data):
            s.input(0, with_size(s.input(1, with_size(data, axis, 1)) or (), axis, UNKNOWN))
        else:
            one_value = (1,) if index is None else ()
            index = s.input(1, with_size(data, axis) or one_value) or ()
            s.input(0, (*index[:axis], UNKNOWN, *index[axis : len(data) - 1]))

    def parallel_axes(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis]:
        is_leading = axis_of(self.axis, len(inputs[0])) > 0 and inputs[1][:1] == inputs[0][:1]
        return [(0, 0, 0)] if is_leading else []

    def _at(self, shape: Shape, index: Array) -> Array:
        axis = axis_of(self.axis, len(shape))
        return positions(index, shape[axis], self.mode).reshape(with_size(shape, axis, 1))

    def compute(self, data: Array, index: Array) -> Array:
        return np.take_along_axis(data, self._at(data.shape, index), self.axis).reshape(self.output_shape(data.shape))

    def gradient(self, g: Given) -> Array:
        at = self._at(g.x.shape, g.inputs[1])
        axis = axis_of(self.axis, at.ndim)
        size = g.x.shape[self.axis]
        places = np.arange(size).reshape(with_size((1,) * at.ndim, axis, size))
        return np.where(at == places, g.dy.reshape(at.shape), 0)

    def _flat_indices(self, shape: Shape, index: Array) -> Array:
        """Where the picked values lie in the flattened data."""
        axis = axis_of(self.axis, len(shape))
        step = prod(shape[axis + 1 :])
        starts = np.arange(0, prod(shape), shape[axis] * step)
        places = positions(index, shape[axis], self.mode).reshape(-1)
        if step == 1:
            return starts + places
        return (starts[:, None] + np.arange(step)).reshape(-1) + places * step

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        data, index = inputs
        if not data.size:
            return None
        return lambda: data.take(self._flat_indices(data.shape, index), out=out[0].reshape(-1))

    def bind_gradient(self, g: Given, out: Sequence[Array]) -> BoundCall | None:
        if not out[0].size:
            return None

        def put() -> None:
            places = self._flat_indices(g.x.shape, g.inputs[1])
            out[0].fill(0)
            out[0].put(places, g.dy)

        return put


class BatchTake(Indexed, name="batch_take"):
    """One value from each row; the rows are all axes but the last."""

    inputs = ["a", "indices"]

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return below(shapes[0][-1], 1)

    def infer_shape(self, s: ShapeScope) -> None:
        data = s.inputs[0]
        indices = s.same([1])
        if data is not None:
            require_rank(data, 2)
            if indices is None:
                s.input(1, data[:-1])
            elif prod(indices) != prod(data[:-1]):
                raise OpError(f"its indices, {shape_text(indices)}, are not one for each row of {shape_text(data)}")

    def _at(self, shape: Shape, indices: Array) -> Array:
        return positions(indices, shape[-1], "clip").reshape(indices.size) + np.arange(indices.size) * shape[-1]

    def compute(self, data: Array, indices: Array) -> Array:
        return data.take(self._at(data.shape, indices)).reshape(indices.shape)

    def gradient(self, g: Given) -> Array:
        return scatter_rows(g.dy, self._at(g.x.shape, g.inputs[1]), (g.x.size,)).reshape(g.x.shape)


class OneHot(Op, name="one_hot", aliases=["_npx_one_hot"]):
    depth: int = attr(min=0)
    on_value: float = 1.0
    off_value: float = 0.0
    dtype: DType = "float32"

    inputs = ["indices"]
    gradient_kind = "zero"

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return below(self.depth, 0)

    def infer_shape(self, s: ShapeScope) -> None:
        if s.inputs[0] is not None:
            s.output((*s.inputs[0], self.depth))
        if s.outputs[0]:
            s.input(0, s.outputs[0][:-1])

    def mixed_axes(self, rank: int) -> Sequence[int]:
        return []

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output(self.dtype)

    def compute(self, indices: Array) -> Array:
        at = indices.astype(np.int64).reshape(-1)
        rows = np.flatnonzero((at >= 0) & (at < self.depth))
        result = np.full((len(at), self.depth), self.off_value).astype(self.dtype) if self.off_value else None
        result = np.zeros((len(at), self.depth), self.dtype) if result is None else result
        result[rows, at[rows]] = np.asarray(self.on_value)
        return result.reshape(*indices.shape, self.depth)


class OneHotLike(Op, name="_onehot_encode"):
    """The old form of `one_hot`, in which a matrix gives the depth and the dtype."""

    inputs = ["lhs", "rhs"]
    own_dtype = ["lhs"]
    unread = ["rhs"]
    gradient_kind = "zero"

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return below(shapes[1][1], 0)

    def infer_shape(self, s: ShapeScope) -> None:
        match(s, ["r", "rc"], ["rc"])

    def compute(self, indices: Array, like: Array) -> Array:
        return OneHot.of(depth=like.shape[1], dtype=dtype_of(like)).compute(indices)


def gathered_shape(data: Shape, indices: Shape) -> Shape | None:
    """Return the shape of the values at the coordinates that run along the first axis of `indices`."""
    require_rank(indices, 1, "its `indices`")
    if indices[0] == 0:
        raise OpError("its indices have no coordinates")
    if indices[0] > len(data):
        raise OpError(f"its indices have {indices[0]} coordinates, too many for the shape {shape_text(data)}")
    return None if indices[0] is UNKNOWN else (*indices[1:], *data[indices[0] :])


def coordinates(indices: Array, shape: Shape) -> tuple[Array, ...]:
    return tuple(positions(row, size, "negative") for row, size in zip(indices, shape, strict=False))


def coordinate_domain(shape: Shape, indices: Shape, index: int) -> dict[int, Domain]:
    return below(min(shape[: indices[0]], default=0), index)


def added_at(rows: Array, indices: Array, shape: Shape) -> Array:
    """Zeros of `shape`, plus `rows` at the coordinates."""
    depth = len(indices)
    count = prod(indices.shape[1:])
    at = np.zeros(indices.shape[1:], np.int64)
    for coordinate, size in zip(coordinates(indices, shape), shape, strict=False):
        at = at * size + coordinate
    width = prod(shape[depth:])
    return to_dense(sum_rows(rows.reshape(count, width), at.reshape(-1), (prod(shape[:depth]), width))).reshape(shape)


class GatherNd(Indexed, name="gather_nd", aliases=["_npi_gather_nd", "_npx_gather_nd"]):
    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return coordinate_domain(shapes[0], shapes[1], 1)

    def output_shape(self, data: Shape, indices: Shape) -> Shape | None:
        result = gathered_shape(data, indices)
        return (1,) if result == () and not self.dialect.np_shape else result

    def compute(self, data: Array, indices: Array) -> Array:
        return data[coordinates(indices, data.shape)]

    def gradient(self, g: Given) -> Array:
        return invoke(make("_backward_gather_nd", shape=g.x.shape), g.dy, g.inputs[1])


class ScatterAdd(Indexed, name="_backward_gather_nd"):
    """The transpose of `gather_nd`: values at the same coordinates add up."""

    shape: Ints = attr(min=0)

    widens = True

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return coordinate_domain(self.shape, shapes[1], 1)

    def infer_shape(self, s: ShapeScope) -> None:
        s.output(self.shape)
        if s.inputs[1] is not None and (values := gathered_shape(self.shape, s.inputs[1])):
            s.input(0, values)

    def compute(self, data: Array, indices: Array) -> Array:
        return added_at(data, indices, self.shape)

    def gradient(self, g: Given) -> Array:
        return invoke(make("gather_nd"), g.dy, g.inputs[1]).reshape(g.x.shape)


class ScatterNd(ScatterAdd, name="scatter_nd"):
    """Of values at the same coordinates the last stays; as in MXNet, each of them gets the gradient."""

    def compute(self, data: Array, indices: Array) -> Array:
        result = np.zeros(self.shape, data.dtype)
        result[coordinates(indices, self.shape)] = data.reshape(gathered_shape(self.shape, indices.shape))
        return result
