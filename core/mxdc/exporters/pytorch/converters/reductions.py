"""Reductions and matrix products."""

from __future__ import annotations

from mxdc.exporters.pytorch.draft import Operand, Unwritable, cast
from mxdc.exporters.pytorch.registry import Site, writes
from mxdc.exporters.pytorch.spelling import call, one_or_all
from mxdc.ops.math.reduce import NumpyFolding


def _at_least_a_vector(site: Site, result: str, rank: int) -> str:
    """Classic MXNet has no 0-d arrays."""
    return f"({result}).reshape(1)" if site.shape and not rank else result


@writes("sum mean max min _npi_sum _npi_mean _npi_max _npi_min")
def reduction(site: Site, x: Operand) -> str:
    op = site.op
    kind = op.name.removeprefix("_npi_")
    if isinstance(op, NumpyFolding) and op.initial is not None:
        raise Unwritable("has an `initial` value")
    if "float" not in site.dtype and (kind == "mean" or x.is_float):
        raise Unwritable(f"exports for floats only, and its result is {site.dtype}")
    axes = op.axes(x.ndim)
    data = x.to(site.dtype)
    if not axes:
        return _at_least_a_vector(site, data, x.ndim)
    dims = one_or_all(axes)
    keepdim = op.keepdims or None
    if kind in ("sum", "mean"):
        result = call(f"{data}.{kind}", dims, keepdim=keepdim)
    elif not x.is_float:
        result = call(f"{data}.a{kind}", dims, keepdim=keepdim)
    elif kind == "max":
        result = call("max_with_ties", data, dims, keepdim=keepdim)
    else:
        result = "-" + call("max_with_ties", f"-{data}", dims, keepdim=keepdim)
    if kind == "sum" and "float" not in site.dtype and site.dtype != "int64":
        result = cast(result, site.dtype)
    return _at_least_a_vector(site, result, x.ndim if op.keepdims else x.ndim - len(axes))


@writes("argmax argmin _npi_argmax _npi_argmin", floats_only=True)
def position(site: Site, x: Operand) -> str:
    op = site.op
    result = call(f"{x}.{op.extreme}", op.axis, keepdim=op.keepdims or None)
    if site.dtype != "int64":
        result = cast(result, site.dtype)
    return _at_least_a_vector(site, result, x.ndim if op.keepdims else x.ndim - len(op.axes(x.ndim)))


def _turned(x: Operand, turn: bool) -> str:
    return f"{x}.mT" if turn else str(x)


@writes("dot", floats_only=True)
def dot(site: Site, a: Operand, b: Operand) -> str:
    op = site.op
    if a.ndim == b.ndim == 2:
        return f"{_turned(a, op.transpose_a)} @ {_turned(b, op.transpose_b)}"
    axes = ([0 if op.transpose_a else a.ndim - 1], [b.ndim - 1 if op.transpose_b else 0])
    return _at_least_a_vector(site, f"torch.tensordot({a}, {b}, {axes})", a.ndim + b.ndim - 2)


@writes("batch_dot", floats_only=True)
def batch_dot(site: Site, a: Operand, b: Operand) -> str:
    return f"{_turned(a, site.op.transpose_a)} @ {_turned(b, site.op.transpose_b)}"


@writes("_npi_matmul", floats_only=True)
def matmul(site: Site, a: Operand, b: Operand) -> str:
    return f"{a.to(site.dtype)} @ {b.to(site.dtype)}"


@writes("_contrib_div_sqrt_dim", floats_only=True)
def div_sqrt_dim(site: Site, x: Operand) -> str:
    return f"{x} / math.sqrt({x}.shape[-1])"


@writes("_contrib_interleaved_matmul_selfatt_qk", floats_only=True)
def attention_scores(site: Site, packed: Operand) -> str:
    return f"attention_scores({packed}, heads={site.op.heads})"


@writes("_contrib_interleaved_matmul_selfatt_valatt", floats_only=True)
def attended_values(site: Site, packed: Operand, attention: Operand) -> str:
    return f"attended_values({packed}, {attention}, heads={site.op.heads})"
