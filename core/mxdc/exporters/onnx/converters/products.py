"""Matrix products and attention."""

from __future__ import annotations

from math import prod

from mxdc.exporters.onnx.converters.functions import real
from mxdc.exporters.onnx.registry import Call, converts
from mxdc.exporters.onnx.values import Value
from mxdc.ops.linalg.products import Gemm, Gemm2, Syrk, Trmm
from mxdc.ops.math.einsum import AxisPairing, Einsum
from mxdc.ops.math.matmul import BatchDot, Dot
from mxdc.ops.nn.attention import AttendedValues, CrossAttentionScores, Interleaved, SelfAttentionScores
from mxdc.ops.nn.dense import FullyConnected


def _transposed(x: Value, turn: bool = True) -> Value:
    return x.swapaxes(-1, -2) if turn else x


@converts(FullyConnected, keeps_half=True)
def dense(call: Call[FullyConnected], x: Value, weight: Value, bias: Value | None = None) -> Value:
    if call.op.flatten and x.ndim != 2:
        x = x.apply("Flatten", axis=1)
    biases = [] if bias is None else [bias.reshape(-1)]
    if x.ndim == 2 and x.is_float:
        return x.apply("Gemm", weight, *biases, transB=1)
    return sum(biases, x @ _transposed(weight))


@converts(Dot)
def dot(call: Call[Dot], a: Value, b: Value) -> Value:
    op = call.op
    left, right = op.stacks(a.dims, b.dims)
    rows, columns = op.free_sizes(a.dims, b.dims)
    a = a if a.ndim == 2 else a.reshape(left)
    b = b if b.ndim == 2 else b.reshape(right)
    product = _transposed(a, op.transpose_a) @ _transposed(b, op.transpose_b)
    return product if len(rows) == len(columns) == 1 else product.reshape((*rows, *columns))


@converts(BatchDot, keeps_half=True)
def batch_dot(call: Call[BatchDot], a: Value, b: Value) -> Value:
    return _transposed(a, call.op.transpose_a) @ _transposed(b, call.op.transpose_b)


@converts("_npi_matmul", keeps_half=True)
def matmul(call: Call, a: Value, b: Value) -> Value:
    return a.astype(call.dtype) @ b.astype(call.dtype)


@converts(AxisPairing)
def tensordot(call: Call[AxisPairing], a: Value, b: Value) -> Value:
    if a.dtype != b.dtype:
        a = a.astype(call.dtype)
        b = b.astype(call.dtype)
    if not (a.ndim and b.ndim):
        return a * b
    of_a, of_b = (
        [axis % x.ndim for axis in axes] for x, axes in zip((a, b), call.op.pairs(a.ndim, b.ndim), strict=True)
    )
    free_a, free_b = ([axis for axis in range(x.ndim) if axis not in axes] for x, axes in ((a, of_a), (b, of_b)))
    rows = [a.dims[axis] for axis in free_a]
    columns = [b.dims[axis] for axis in free_b]
    length = prod(a.dims[axis] for axis in of_a)
    left = a.transpose(free_a + of_a).reshape(prod(rows), length)
    return (left @ b.transpose(of_b + free_b).reshape(length, prod(columns))).reshape((*rows, *columns))


@converts(Einsum)
def einsum(call: Call[Einsum], *values: Value) -> Value:
    """Every axis is spelled out, since runtimes read `...` and implicit results differently."""
    inputs, groups, sizes = call.op.operand_layout([x.shape for x in values])
    letters = dict(zip(sizes, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ", strict=False))
    operands = []
    terms = []
    for x, labels in zip(values, inputs, strict=True):
        stretched = [axis for axis, label in enumerate(labels) if x.shape[axis] == 1 and sizes[label] != 1]
        operands.append(x.squeeze(*stretched).astype("float32" if call.dtype == "float16" else call.dtype))
        terms.append("".join(letters[label] for axis, label in enumerate(labels) if axis not in stretched))
    result = "".join(letters[label] for (label,) in groups)
    return call.builder.op("Einsum", *operands, equation=f"{','.join(terms)}->{result}", shape=call.shape)


@converts(Gemm2, floats_only=True)
def gemm(call: Call[Gemm2], a: Value, b: Value, *c: Value) -> Value:
    op = call.op
    product = _transposed(a.moveaxis(op.axis, -2), op.transpose_a) @ _transposed(
        b.moveaxis(op.axis, -2), op.transpose_b
    )
    product = (product if op.alpha == 1 else product * op.alpha).moveaxis(-2, op.axis)
    return product + c[0] * op.beta if isinstance(op, Gemm) else product


@converts(Syrk, floats_only=True)
def syrk(call: Call[Syrk], a: Value) -> Value:
    return _transposed(a, call.op.transpose) @ _transposed(a, not call.op.transpose) * float(call.op.alpha)


@converts(Trmm, floats_only=True)
def trmm(call: Call[Trmm], a: Value, b: Value) -> Value:
    op = call.op
    factor = _transposed(a.apply("Trilu", upper=int(not op.lower)), op.transpose)
    return (b @ factor if op.rightside else factor @ b) * float(op.alpha)


@converts("_linalg_det", floats_only=True)
def determinant(call: Call, a: Value) -> Value:
    return a.apply("Det")


@converts("_contrib_div_sqrt_dim")
def div_sqrt_dim(call: Call, x: Value) -> Value:
    x = real(x)
    return x / call.builder.scalar(x.dims[-1], x.dtype).sqrt()


def _projection(call: Call[Interleaved], packed: Value, part: int, parts: int) -> Value:
    """Return the queries, keys or values as (batch * heads, steps, width)."""
    steps, batch, features = packed.dims
    split = packed.reshape(steps, batch * call.op.heads, parts, features // (call.op.heads * parts))
    return split.take(part, 2).swapaxes(0, 1)


@converts(SelfAttentionScores, CrossAttentionScores, floats_only=True)
def attention_scores(call: Call[Interleaved], first: Value, second: Value | None = None) -> Value:
    queries = _projection(call, first, 0, 3 if second is None else 1)
    keys = _projection(call, first, 1, 3) if second is None else _projection(call, second, 0, 2)
    return div_sqrt_dim(call, queries) @ _transposed(keys)


@converts(AttendedValues, floats_only=True)
def attended_values(call: Call[AttendedValues], packed: Value, attention: Value) -> Value:
    parts = call.op.parts
    result = (attention @ _projection(call, packed, parts - 1, parts)).swapaxes(0, 1)
    return result.reshape(attention.dims[1], packed.dims[1], packed.dims[2] // parts)
