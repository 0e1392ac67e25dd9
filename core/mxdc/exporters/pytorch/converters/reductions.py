"""Reductions and matrix products."""

from __future__ import annotations

from mxdc.exporters.pytorch.draft import Operand, cast
from mxdc.exporters.pytorch.registry import Call, converts
from mxdc.exporters.pytorch.spelling import call_of, one_or_all
from mxdc.exporters.registry import Refusal
from mxdc.ops.math.matmul import BatchDot, Dot
from mxdc.ops.math.reduce import Folding, NumpyFolding, Position
from mxdc.ops.nn.attention import SelfAttentionScores, SelfAttentionValues


def _at_least_a_vector(call: Call, result: str, rank: int) -> str:
    """Classic MXNet has no 0-d arrays."""
    return f"({result}).reshape(1)" if call.shape and not rank else result


@converts("sum mean max min _npi_sum _npi_mean _npi_max _npi_min")
def reduction(call: Call[Folding], x: Operand) -> str:
    op = call.op
    kind = op.name.removeprefix("_npi_")
    if isinstance(op, NumpyFolding) and op.initial is not None:
        raise Refusal("has an `initial` value")
    if "float" not in call.dtype and (kind == "mean" or x.is_float):
        raise Refusal(f"exports for floats only, and its result is {call.dtype}")
    axes = op.axes(x.ndim)
    data = x.to(call.dtype)
    if not axes:
        return _at_least_a_vector(call, data, x.ndim)
    dims = one_or_all(axes)
    keepdim = op.keepdims or None
    if kind in ("sum", "mean"):
        result = call_of(f"{data}.{kind}", dims, keepdim=keepdim)
    elif not x.is_float:
        result = call_of(f"{data}.a{kind}", dims, keepdim=keepdim)
    elif kind == "max":
        result = call_of("max_with_ties", data, dims, keepdim=keepdim)
    else:
        result = "-" + call_of("max_with_ties", f"-{data}", dims, keepdim=keepdim)
    if kind == "sum" and "float" not in call.dtype and call.dtype != "int64":
        result = cast(result, call.dtype)
    return _at_least_a_vector(call, result, x.ndim if op.keepdims else x.ndim - len(axes))


@converts(Position, floats_only=True)
def position(call: Call[Position], x: Operand) -> str:
    op = call.op
    result = call_of(f"{x}.{op.extreme}", op.axis, keepdim=op.keepdims or None)
    if call.dtype != "int64":
        result = cast(result, call.dtype)
    return _at_least_a_vector(call, result, x.ndim if op.keepdims else x.ndim - len(op.axes(x.ndim)))


def _transposed(x: Operand, turn: bool) -> str:
    return f"{x}.mT" if turn else str(x)


@converts(Dot, floats_only=True)
def dot(call: Call[Dot], a: Operand, b: Operand) -> str:
    op = call.op
    if a.ndim == b.ndim == 2:
        return f"{_transposed(a, op.transpose_a)} @ {_transposed(b, op.transpose_b)}"
    axes = ([0 if op.transpose_a else a.ndim - 1], [b.ndim - 1 if op.transpose_b else 0])
    return _at_least_a_vector(call, f"torch.tensordot({a}, {b}, {axes})", a.ndim + b.ndim - 2)


@converts(BatchDot, floats_only=True)
def batch_dot(call: Call[BatchDot], a: Operand, b: Operand) -> str:
    return f"{_transposed(a, call.op.transpose_a)} @ {_transposed(b, call.op.transpose_b)}"


@converts("_npi_matmul", floats_only=True)
def matmul(call: Call, a: Operand, b: Operand) -> str:
    return f"{a.to(call.dtype)} @ {b.to(call.dtype)}"


@converts("_contrib_div_sqrt_dim", floats_only=True)
def div_sqrt_dim(call: Call, x: Operand) -> str:
    return f"{x} / math.sqrt({x}.shape[-1])"


@converts(SelfAttentionScores, floats_only=True)
def attention_scores(call: Call[SelfAttentionScores], packed: Operand) -> str:
    return f"attention_scores({packed}, heads={call.op.heads})"


@converts(SelfAttentionValues, floats_only=True)
def attended_values(call: Call[SelfAttentionValues], packed: Operand, attention: Operand) -> str:
    return f"attended_values({packed}, {attention}, heads={call.op.heads})"
