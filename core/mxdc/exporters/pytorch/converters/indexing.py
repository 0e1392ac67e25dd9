"""Reading at positions that another array gives, and sorting."""

from __future__ import annotations

from mxdc.exporters.pytorch.converters.shapes import cut, reshaped
from mxdc.exporters.pytorch.draft import Operand, Unwritable, cast
from mxdc.exporters.pytorch.registry import Site, writes
from mxdc.exporters.pytorch.spelling import call, number
from mxdc.ops.common.axes import axis_of


def _positions(indices: Operand, size: str, mode: str) -> str:
    """In the mode "raise" it is PyTorch that objects to an index that is too large."""
    whole = indices.to("int64")
    if mode == "clip":
        return f"{whole}.clamp(0, {size} - 1)"
    return f"({whole} % {size})" if mode == "wrap" else whole


@writes("take")
def take(site: Site, x: Operand, indices: Operand) -> str:
    axis = axis_of(site.op.axis, x.ndim)
    return cut(x, {axis: _positions(indices, x.dims[axis], site.op.mode)})


@writes("pick")
def pick(site: Site, x: Operand, index: Operand) -> str:
    axis = axis_of(site.op.axis, x.ndim)
    positions = _positions(index, x.dims[axis], site.op.mode)
    if index.shape == (*x.shape[:axis], *x.shape[axis + 1 :]):
        positions = f"{positions}.unsqueeze({axis})"
    else:
        positions = reshaped(positions, [1 if other == axis else dim for other, dim in enumerate(x.dims)])
    picked = f"{x}.gather({axis}, {positions})"
    return picked if len(site.shape) == x.ndim else f"{picked}.squeeze({axis})"


@writes("gather_nd")
def gather_nd(site: Site, x: Operand, indices: Operand) -> str:
    picked = f"{x}[{indices.to('int64')}.unbind()]"
    is_single = indices.ndim == 1 and indices.size(0) == x.ndim
    return f"{picked}.reshape(1)" if is_single and site.shape else picked


@writes("one_hot")
def one_hot(site: Site, indices: Operand) -> str:
    """`F.one_hot` objects to an index out of range, for which MXNet gives a row that is all off."""
    op = site.op
    hits = f"{indices.to('int64')}[..., None] == torch.arange({op.depth}, device={indices}.device)"
    if (op.on_value, op.off_value) == (1, 0):
        return cast(hits, site.dtype)
    on = call("torch.tensor", number(op.on_value), dtype="torch.float64")
    return cast(f"torch.where({hits}, {on}, {number(op.off_value)})", site.dtype)


@writes("sort argsort topk")
def ordering(site: Site, x: Operand) -> list[str]:
    """Through a stable sort, since `torch.topk` leaves the order of equal values open."""
    op = site.op
    kind = {"sort": "value", "argsort": "indices"}.get(op.name) or op.ret_typ
    if kind == "mask":
        raise Unwritable("has the `ret_typ` mask")
    if op.axis is None or not x.ndim:
        x = Operand(f"{x}.flatten()", (-1,), x.dtype)
    axis = axis_of(op.axis or 0, x.ndim)
    both = site.unpack(call(f"{x}.sort", dim=axis, descending=(not op.is_ascend) or None, stable=True), 2)
    values, order = (cut(Operand(code, x.shape, x.dtype), {axis: f":{op.kept_count or ''}"}) for code in both)
    if kind == "value":
        return [values]
    order = cast(order, op.dtype if kind == "both" else site.dtype)
    return [values, order] if kind == "both" else [order]
