"""Reading at positions that another array gives, and sorting."""

from __future__ import annotations

from mxdc.exporters.pytorch.converters.shapes import cut
from mxdc.exporters.pytorch.draft import Operand, cast, dtype_code
from mxdc.exporters.pytorch.registry import Call, converts
from mxdc.exporters.pytorch.spelling import call_of, number, reshaped, tuple_of
from mxdc.ops.common.axes import axis_of
from mxdc.ops.math.sorting import Ranking, Sort, TopK
from mxdc.ops.tensor.data_dependent import BooleanMask, IndexFirstAxis
from mxdc.ops.tensor.indexing import GatherNd, OneHot, Pick, ScatterAdd, Take
from mxdc.ops.tensor.overwrite import IndexUpdate


def _positions(indices: Operand, size: str, mode: str) -> str:
    """In the mode "raise" it is PyTorch that objects to an index that is too large."""
    whole = indices.to("int64")
    if mode == "clip":
        return f"{whole}.clamp(0, {size} - 1)"
    return f"({whole} % {size})" if mode == "wrap" else whole


@converts(Take)
def take(call: Call[Take], x: Operand, indices: Operand) -> str:
    axis = axis_of(call.op.axis, x.ndim)
    return cut(x, {axis: _positions(indices, x.dims[axis], call.op.mode)})


@converts(Pick)
def pick(call: Call[Pick], x: Operand, index: Operand) -> str:
    axis = axis_of(call.op.axis, x.ndim)
    positions = _positions(index, x.dims[axis], call.op.mode)
    if index.shape == (*x.shape[:axis], *x.shape[axis + 1 :]):
        positions = f"{positions}.unsqueeze({axis})"
    else:
        positions = reshaped(positions, [1 if other == axis else dim for other, dim in enumerate(x.dims)])
    picked = f"{x}.gather({axis}, {positions})"
    return picked if len(call.shape) == x.ndim else f"{picked}.squeeze({axis})"


def _coordinates(call: Call, indices: Operand) -> list[str]:
    return call.unpack(f"{indices.to('int64')}.unbind()", indices.size(0))


@converts(GatherNd)
def gather_nd(call: Call, x: Operand, indices: Operand) -> str:
    picked = f"{x}[{', '.join(_coordinates(call, indices))}]"
    is_single = indices.ndim == 1 and indices.size(0) == x.ndim
    return f"{picked}.reshape(1)" if is_single and call.shape else picked


@converts(OneHot)
def one_hot(call: Call[OneHot], indices: Operand) -> str:
    """`F.one_hot` objects to an index out of range, for which MXNet gives a row that is all off."""
    op = call.op
    hits = f"{indices.to('int64')}[..., None] == torch.arange({op.depth}, device={indices}.device)"
    if (op.on_value, op.off_value) == (1, 0):
        return cast(hits, call.dtype)
    hits = call.let("hits", hits)
    off = call_of("torch.full_like", hits, number(op.off_value), dtype=dtype_code(call.dtype))
    return f"{off}.masked_fill({hits}, {number(op.on_value)})"


@converts(Ranking)
def ordering(call: Call[Ranking], x: Operand) -> list[str]:
    """This uses a stable sort, since `torch.topk` leaves the order of equal values open."""
    op = call.op
    kind = op.ret_typ if isinstance(op, TopK) else "value" if isinstance(op, Sort) else "indices"
    source = x
    if op.axis is None or not x.ndim:
        x = Operand(f"{x}.flatten()", (-1,), x.dtype)
    axis = axis_of(op.axis or 0, x.ndim)
    both = call.unpack(call_of(f"{x}.sort", dim=axis, descending=(not op.is_ascend) or None, stable=True), 2)
    values, order = (cut(Operand(code, x.shape, x.dtype), {axis: f":{op.kept_count or ''}"}) for code in both)
    if kind == "mask":
        return [f"torch.zeros_like({x}).scatter({axis}, {order}, 1).reshape_as({source})"]
    if kind == "value":
        return [values]
    order = cast(order, op.dtype if isinstance(op, TopK) else call.dtype)
    return [values, order] if kind == "both" else [order]


@converts("batch_take")
def batch_take(call: Call, x: Operand, indices: Operand) -> str:
    positions = _positions(indices, x.dims[-1], "clip")
    return f"{x}.reshape(-1, {x.dims[-1]}).gather(1, {positions}.reshape(-1, 1)).reshape_as({indices})"


@converts(ScatterAdd)
def scatter_nd(call: Call[ScatterAdd], x: Operand, indices: Operand) -> str:
    zeros = f"{x}.new_zeros({tuple_of(call.op.shape)})"
    adds = call.op.name != "scatter_nd"
    return call_of(f"{zeros}.index_put", f"[{', '.join(_coordinates(call, indices))}]", x, accumulate=adds or None)


@converts(IndexUpdate)
def index_update(call: Call[IndexUpdate], x: Operand, indices: Operand, values: Operand) -> str:
    places = f"[{', '.join(_coordinates(call, indices))}]"
    return call_of(f"{x}.index_put", places, values.to(x.dtype), accumulate=call.op.name == "_npx_index_add" or None)


@converts("_contrib_index_copy")
def index_copy(call: Call, old: Operand, index: Operand, new: Operand) -> str:
    return f"{old}.index_copy(0, {_positions(index, old.dims[0], 'wrap')}.flatten(), {new})"


@converts(BooleanMask)
def boolean_mask(call: Call[BooleanMask], x: Operand, mask: Operand) -> str:
    return cut(x, {axis_of(call.op.axis, x.ndim): mask.to("bool")})


@converts(IndexFirstAxis)
def index_rows(call: Call[IndexFirstAxis], x: Operand, indices: Operand) -> str:
    return f"{x}[{indices if indices.dtype == 'bool' else indices.to('int64')}]"


@converts("_npx_nonzero")
def nonzero(call: Call, x: Operand) -> str:
    return f"torch.atleast_1d({x}).nonzero()"
