"""Reading and writing at positions that another array gives, and sorting."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from mxdc.exporters.onnx.registry import Call, converts
from mxdc.exporters.onnx.values import Dim, Value, fixed, larger, shape_of, stack
from mxdc.exporters.registry import Refusal
from mxdc.ir.shapes import UNKNOWN
from mxdc.ops.common.axes import axis_of, with_size
from mxdc.ops.math.sorting import Ranking, Sort, TopK
from mxdc.ops.nn.embedding import Embedding
from mxdc.ops.tensor.data_dependent import BooleanMask, IndexFirstAxis, Ravel, Unravel
from mxdc.ops.tensor.indexing import OneHot, Pick, ScatterAdd, Take
from mxdc.ops.tensor.overwrite import IndexUpdate, MaskAssignScalar
from mxdc.ops.tensor.repeat import flat_or_along


def positions(indices: Value, size: Dim, mode: str) -> Value:
    """In the mode "raise" it is the runtime that objects to an index that is too large."""
    if mode == "clip" and indices.is_float:  # before the cast, which is not defined for huge numbers
        indices = indices.astype("float32" if indices.dtype == "float16" else indices.dtype).clip(0, 2.0**62)
    whole = indices.astype("int64")
    if mode == "clip":
        return whole.clip(0, size - 1)
    return whole.apply("Mod", larger(size, 1)) if mode == "wrap" else whole


def take_along(x: Value, indices: Value, axis: int) -> Value:
    return x.apply("GatherElements", indices, axis=axis)


@converts(Take, keeps_half=True)
def take(call: Call[Take], x: Value, indices: Value) -> Value:
    return x.take(positions(indices, x.dims[call.op.axis], call.op.mode), call.op.axis)


@converts(Embedding, keeps_half=True)
def embedding(call: Call[Embedding], indices: Value, weight: Value) -> Value:
    return weight.take(positions(indices, call.op.input_dim, "clip"))


@converts(Pick)
def pick(call: Call[Pick], x: Value, index: Value) -> Value:
    axis = axis_of(call.op.axis, x.ndim)
    picked = take_along(x, positions(index, x.dims[axis], call.op.mode).reshape(with_size(x.dims, axis, 1)), axis)
    return picked if call.op.keepdims else picked.squeeze(axis)


@converts("batch_take")
def batch_take(call: Call, x: Value, indices: Value) -> Value:
    at = positions(indices, x.dims[-1], "clip").reshape(-1, 1)
    return take_along(x.reshape(-1, x.dims[-1]), at, 1).reshape(indices.dims)


def one_hot_mask(indices: Value, count: Dim) -> Value:
    """Return a one-hot mask along a new last axis. ONNX's OneHot would count negative indices from the end."""
    return indices.astype("int64").expand_dims(-1).equals(indices.builder.arange(count))


@converts(OneHot)
def one_hot(call: Call[OneHot], indices: Value) -> Value:
    return one_hot_mask(indices, call.op.depth).where(
        call.builder.scalar(call.op.on_value, call.dtype), call.op.off_value
    )


def _coordinates(indices: Value) -> Value:
    fixed(indices.dims[:1], "sizes for its coordinates")
    return indices.astype("int64").moveaxis(0, -1)


@converts("gather_nd _npi_advanced_indexing_multiple")
def gather_nd(call: Call, x: Value, indices: Value) -> Value:
    at = _coordinates(indices)
    return x.apply("GatherND", at, shape=(*at.shape[:-1], *x.shape[at.shape[-1] :]))


def _flat_places(indices: Value, dims: Sequence[Dim]) -> tuple[Value, Dim, Dim]:
    """View the array as a matrix, and return the indexed rows as a vector, and the matrix's sizes."""
    (depth,) = fixed(indices.dims[:1], "sizes for its coordinates")
    whole = indices.astype("int64").reshape(depth, -1)
    at = positions(whole.take(0), dims[0], "wrap")
    for axis in range(1, depth):
        at = at * dims[axis] + positions(whole.take(axis), dims[axis], "wrap")
    return at, prod(dims[:depth]), prod(dims[depth:])


def scattered(base: Value, at: Value, rows: Value, add: bool = False) -> Value:
    """Write `rows` into the rows `at` of `base`. For a repeated index the last one wins, in any runtime."""
    if add:
        columns = at.expand_dims(*range(1, rows.ndim)).broadcast_to(rows.dims)
        return base.apply("ScatterElements", columns, rows, axis=0, reduction="add")
    builder = base.builder
    last = builder.full(base.dims[:1], -1, "int64")
    last = last.apply("ScatterElements", at, builder.arange(at.dims[0]), axis=0, reduction="max")
    padded = rows.padded([(0, 1), *[(0, 0)] * (rows.ndim - 1)])
    return (last >= 0).expand_dims(*range(1, base.ndim)).where(padded.take(last), base)


@converts(ScatterAdd)
def scatter_nd(call: Call[ScatterAdd], x: Value, indices: Value) -> Value:
    at, count, width = _flat_places(indices, call.op.shape)
    zeros = call.builder.full((count, width), 0, x.dtype)
    return scattered(zeros, at, x.reshape(at.dims[0], width), call.op.name != "scatter_nd").reshape(call.op.shape)


def _updated(x: Value, indices: Value, values: Value, add: bool = False) -> Value:
    at, count, width = _flat_places(indices, x.dims)
    rows = values.astype(x.dtype).broadcast_to((*indices.dims[1:], *x.dims[indices.shape[0] :]))
    return scattered(x.reshape(count, width), at, rows.reshape(at.dims[0], width), add).reshape(x.dims)


@converts(IndexUpdate)
def index_update(call: Call[IndexUpdate], x: Value, indices: Value, values: Value) -> Value:
    return _updated(
        x, indices if indices.ndim > 1 else indices.reshape(-1, 1), values, call.op.name == "_npx_index_add"
    )


@converts("_scatter_set_nd")
def scatter_set(call: Call, x: Value, values: Value, indices: Value) -> Value:
    (depth,) = fixed(indices.dims[:1], "sizes for its coordinates")
    return _updated(x, indices, values.reshape((*indices.dims[1:], *x.dims[depth:])))


@converts("fill_element_0index")
def fill_rows(call: Call, x: Value, values: Value, columns: Value) -> Value:
    return one_hot_mask(columns, x.dims[1]).where(values.expand_dims(1), x)


@converts(MaskAssignScalar)
def assign_by_mask(call: Call[MaskAssignScalar], x: Value, mask: Value) -> Value:
    return mask.expand_dims(*range(mask.ndim, x.ndim - call.op.start_axis)).where(call.op.value, x)


@converts(IndexFirstAxis)
def index_rows(call: Call[IndexFirstAxis], x: Value, indices: Value) -> Value:
    if indices.dtype != "bool":
        return x.take(indices.astype("int64"))
    if indices.ndim != 1:
        raise Refusal("has a mask that is not a vector")
    return x.take(nonzero(call, indices).take(0, 1))


@converts("_contrib_index_copy")
def index_copy(call: Call, old: Value, index: Value, new: Value) -> Value:
    return scattered(old, positions(index.reshape(-1), old.dims[0], "wrap"), new)


@converts("_sparse_retain")
def retain(call: Call, x: Value, indices: Value) -> Value:
    named = one_hot_mask(indices.reshape(-1), x.dims[0]).astype("int32").reduce("Sum", [0], keepdims=False)
    return named.expand_dims(*range(1, x.ndim)).where(x, 0)


@converts(BooleanMask)
def boolean_mask(call: Call[BooleanMask], x: Value, mask: Value) -> Value:
    axis = axis_of(call.op.axis, x.ndim)
    return x.apply("Compress", mask.astype("bool"), axis=axis, shape=with_size(x.shape, axis, UNKNOWN))


@converts("_npx_nonzero")
def nonzero(call: Call, x: Value) -> Value:
    x = x if x.ndim else x.reshape(1)
    return x.astype("bool").apply("NonZero", shape=(x.ndim, UNKNOWN)).swapaxes(0, 1)


@converts(Ravel)
def ravel_index(call: Call[Ravel], x: Value) -> Value:
    sizes = call.op.shape
    whole = x.astype("int64")
    at = whole.take(0)
    for axis, size in enumerate(sizes[1:], 1):
        at = at * size + whole.take(axis)
    return at


@converts("_unravel_index")
def unravel_index(call: Call[Unravel], x: Value) -> Value:
    sizes = call.op.shape
    whole = x.astype("int64")
    quotients = [whole / prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    return stack([part.apply("Mod", size) if size > 0 else part for part, size in zip(quotients, sizes, strict=True)])


def ranked(x: Value, count: Dim, axis: int = -1, ascending: bool = False) -> list[Value]:
    """Return the first `count` values in sorted order, and their indices. Equal values keep their order."""
    shape = with_size(x.shape, axis % x.ndim, *shape_of([count]))
    return x.builder.ops("TopK", 2, x, [count], axis=axis, largest=int(not ascending), shape=shape)


@converts(Ranking)
def ordering(call: Call[Ranking], x: Value) -> Value | list[Value]:
    op = call.op
    dims, axis = flat_or_along(x.dims, op.axis)
    work = x if len(dims) == x.ndim else x.reshape(dims)
    values, order = ranked(work, op.kept_count or dims[axis], axis, op.is_ascend)
    kind = op.ret_typ if isinstance(op, TopK) else "value" if isinstance(op, Sort) else "indices"
    if kind == "mask":
        zeros = call.builder.full(dims, 0, x.dtype)
        ones = call.builder.full(order.dims, 1, x.dtype)
        return zeros.apply("ScatterElements", order, ones, axis=axis).reshape(x.dims)
    if kind == "both":
        return [values, order]
    return values if kind == "value" else order
