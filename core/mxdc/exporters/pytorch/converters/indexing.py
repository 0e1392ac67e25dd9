"""Reading at positions that another array gives, and sorting."""

from __future__ import annotations

from mxdc.exporters.pytorch.converters.shapes import cut, reshaped
from mxdc.exporters.pytorch.draft import Operand, cast
from mxdc.exporters.pytorch.registry import Call, converts
from mxdc.exporters.pytorch.spelling import call_of, number
from mxdc.exporters.registry import Refusal
from mxdc.ops.common.axes import axis_of
from mxdc.ops.math.sorting import Ranking, Sort, TopK
from mxdc.ops.tensor.indexing import OneHot, Pick, Take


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


@converts("gather_nd")
def gather_nd(call: Call, x: Operand, indices: Operand) -> str:
    picked = f"{x}[{indices.to('int64')}.unbind()]"
    is_single = indices.ndim == 1 and indices.size(0) == x.ndim
    return f"{picked}.reshape(1)" if is_single and call.shape else picked


@converts(OneHot)
def one_hot(call: Call[OneHot], indices: Operand) -> str:
    """`F.one_hot` objects to an index out of range, for which MXNet gives a row that is all off."""
    op = call.op
    hits = f"{indices.to('int64')}[..., None] == torch.arange({op.depth}, device={indices}.device)"
    if (op.on_value, op.off_value) == (1, 0):
        return cast(hits, call.dtype)
    on = call_of("torch.tensor", number(op.on_value), dtype="torch.float64")
    return cast(f"torch.where({hits}, {on}, {number(op.off_value)})", call.dtype)


@converts(Ranking)
def ordering(call: Call[Ranking], x: Operand) -> list[str]:
    """This uses a stable sort, since `torch.topk` leaves the order of equal values open."""
    op = call.op
    kind = op.ret_typ if isinstance(op, TopK) else "value" if isinstance(op, Sort) else "indices"
    if kind == "mask":
        raise Refusal("has the `ret_typ` mask")
    if op.axis is None or not x.ndim:
        x = Operand(f"{x}.flatten()", (-1,), x.dtype)
    axis = axis_of(op.axis or 0, x.ndim)
    both = call.unpack(call_of(f"{x}.sort", dim=axis, descending=(not op.is_ascend) or None, stable=True), 2)
    values, order = (cut(Operand(code, x.shape, x.dtype), {axis: f":{op.kept_count or ''}"}) for code in both)
    if kind == "value":
        return [values]
    order = cast(order, op.dtype if isinstance(op, TopK) else call.dtype)
    return [values, order] if kind == "both" else [order]
