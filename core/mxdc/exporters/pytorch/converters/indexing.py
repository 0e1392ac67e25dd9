"""Reading at positions that another array gives, and sorting."""

from __future__ import annotations

from mxdc.exporters.pytorch.converters.shapes import cut, reshaped
from mxdc.exporters.pytorch.draft import Operand, cast
from mxdc.exporters.pytorch.registry import Call, converts
from mxdc.exporters.pytorch.spelling import call_of, number
from mxdc.exporters.registry import Refusal
from mxdc.ops.common.axes import axis_of


def _positions(indices: Operand, size: str, mode: str) -> str:
    """In the mode "raise" it is PyTorch that objects to an index that is too large."""
    whole = indices.to("int64")
    if mode == "clip":
        return f"{whole}.clamp(0, {size} - 1)"
    return f"({whole} % {size})" if mode == "wrap" else whole


@converts("take")
def take(call: Call, x: Operand, indices: Operand) -> str:
    axis = axis_of(call.op.axis, x.ndim)
    return cut(x, {axis: _positions(indices, x.dims[axis], call.op.mode)})


@converts("pick")
def pick(call: Call, x: Operand, index: Operand) -> str:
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


@converts("one_hot")
def one_hot(call: Call, indices: Operand) -> str:
    """`F.one_hot` objects to an index out of range, for which MXNet gives a row that is all off."""
    op = call.op
    hits = f"{indices.to('int64')}[..., None] == torch.arange({op.depth}, device={indices}.device)"
    if (op.on_value, op.off_value) == (1, 0):
        return cast(hits, call.dtype)
    on = call_of("torch.tensor", number(op.on_value), dtype="torch.float64")
    return cast(f"torch.where({hits}, {on}, {number(op.off_value)})", call.dtype)


@converts("sort argsort topk")
def ordering(call: Call, x: Operand) -> list[str]:
    """Through a stable sort, since `torch.topk` leaves the order of equal values open."""
    op = call.op
    kind = {"sort": "value", "argsort": "indices"}.get(op.name) or op.ret_typ
    if kind == "mask":
        raise Refusal("has the `ret_typ` mask")
    if op.axis is None or not x.ndim:
        x = Operand(f"{x}.flatten()", (-1,), x.dtype)
    axis = axis_of(op.axis or 0, x.ndim)
    both = call.unpack(call_of(f"{x}.sort", dim=axis, descending=(not op.is_ascend) or None, stable=True), 2)
    values, order = (cut(Operand(code, x.shape, x.dtype), {axis: f":{op.kept_count or ''}"}) for code in both)
    if kind == "value":
        return [values]
    order = cast(order, op.dtype if kind == "both" else call.dtype)
    return [values, order] if kind == "both" else [order]
