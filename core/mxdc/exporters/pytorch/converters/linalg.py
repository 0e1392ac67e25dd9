"""Matrix products, attention, factorizations and diagonals."""

from __future__ import annotations

from string import ascii_letters

from mxdc.exporters.pytorch.draft import Operand
from mxdc.exporters.pytorch.registry import Call, converts
from mxdc.exporters.pytorch.spelling import call_of, moved, number, unless
from mxdc.ops.linalg.factors import Cholesky, CholeskyInverse
from mxdc.ops.linalg.products import ExtractDiagonal, Gemm, Gemm2, MakeDiagonal, Syrk, Trmm, Trsm
from mxdc.ops.math.einsum import AxisPairing, Einsum
from mxdc.ops.math.matmul import BatchDot, Dot
from mxdc.ops.nn.attention import AttendedValues, CrossAttentionScores, Interleaved, SelfAttentionScores
from mxdc.ops.tensor.diagonals import Diag, Diagonal, DiagonalSum, Tril


def _transposed(x: object, transposes: bool = True) -> str:
    return f"{x}.mT" if transposes else str(x)


def _scaled(value: str, factor: float) -> str:
    return value if factor == 1 else f"{value} * {number(factor)}"


def _triangle(a: Operand, lower: bool) -> str:
    return f"{a}.tril()" if lower else f"{a}.triu()"


@converts(Dot, floats_only=True)
def dot(call: Call[Dot], a: Operand, b: Operand) -> str:
    op = call.op
    if a.ndim == b.ndim == 2:
        return f"{_transposed(a, op.transpose_a)} @ {_transposed(b, op.transpose_b)}"
    axes = ([0 if op.transpose_a else a.ndim - 1], [b.ndim - 1 if op.transpose_b else 0])
    return call.with_rank(f"torch.tensordot({a}, {b}, {axes})", a.ndim + b.ndim - 2)


@converts(BatchDot, floats_only=True)
def batch_dot(call: Call[BatchDot], a: Operand, b: Operand) -> str:
    return f"{_transposed(a, call.op.transpose_a)} @ {_transposed(b, call.op.transpose_b)}"


@converts("_npi_matmul", floats_only=True)
def matmul(call: Call, a: Operand, b: Operand) -> str:
    return f"{a.to(call.dtype)} @ {b.to(call.dtype)}"


@converts(AxisPairing, floats_only=True)
def tensordot(call: Call[AxisPairing], a: Operand, b: Operand) -> str:
    left, right = a.to(call.dtype), b.to(call.dtype)
    if not (a.ndim and b.ndim):
        return f"{left} * {right}"
    of_a, of_b = map(list, call.op.pairs(a.ndim, b.ndim))
    return f"torch.tensordot({left}, {right}, {(of_a, of_b) if of_a else 0})"


@converts(Einsum, floats_only=True)
def einsum(call: Call[Einsum], *values: Operand) -> str:
    """Every axis is spelled out, so that no text of the graph reaches the source."""
    inputs, groups, sizes = call.op.operand_layout([x.shape for x in values])
    letters = dict(zip(sizes, ascii_letters, strict=False))
    terms = ",".join("".join(letters[label] for label in labels) for labels in inputs)
    result = "".join(letters[label] for (label,) in groups)
    return call_of("torch.einsum", f'"{terms}->{result}"', *(x.to(call.dtype) for x in values))


@converts(Gemm2, floats_only=True)
def gemm(call: Call[Gemm2], a: Operand, b: Operand, c: Operand | None = None) -> str:
    op = call.op
    axis, rows = op.axis % a.ndim, a.ndim - 2
    product = (
        f"{_transposed(moved(a, axis, rows), op.transpose_a)} @ {_transposed(moved(b, axis, rows), op.transpose_b)}"
    )
    product = moved(f"({_scaled(product, op.alpha)})", rows, axis)
    return f"{product} + {_scaled(str(c), op.beta)}" if isinstance(op, Gemm) else product


@converts(Syrk, floats_only=True)
def syrk(call: Call[Syrk], a: Operand) -> str:
    return _scaled(f"{_transposed(a, call.op.transpose)} @ {_transposed(a, not call.op.transpose)}", call.op.alpha)


@converts(Trmm, floats_only=True)
def trmm(call: Call[Trmm], a: Operand, b: Operand) -> str:
    factor = _transposed(_triangle(a, call.op.lower), call.op.transpose)
    return _scaled(f"{b} @ {factor}" if call.op.rightside else f"{factor} @ {b}", call.op.alpha)


@converts(Trsm, floats_only=True)
def trsm(call: Call[Trsm], a: Operand, b: Operand) -> str:
    op = call.op
    options = {"upper": op.lower == op.transpose, "left": unless(not op.rightside, True)}
    return _scaled(call_of("torch.linalg.solve_triangular", _transposed(a, op.transpose), b, **options), op.alpha)


@converts(Cholesky, floats_only=True)
def cholesky(call: Call[Cholesky], a: Operand) -> str:
    upper = not call.op.lower
    return _transposed(f"torch.linalg.cholesky(symmetric({_transposed(a, upper)}))", upper)


@converts(CholeskyInverse, floats_only=True)
def cholesky_inverse(call: Call[CholeskyInverse], a: Operand) -> str:
    inverse = call.let("inverse", f"torch.linalg.inv({_transposed(a, not call.op.lower)}.tril())")
    return f"{inverse}.mT @ {inverse}"


@converts("_linalg_inverse", floats_only=True)
def inverse(call: Call, a: Operand) -> str:
    return f"torch.linalg.inv({a})"


@converts("_npi_solve", floats_only=True)
def solve(call: Call, a: Operand, b: Operand) -> str:
    if b.ndim < a.ndim:
        return f"torch.linalg.solve({a.to(call.dtype)}, {b.to(call.dtype)}[..., None])[..., 0]"
    return f"torch.linalg.inv({a.to(call.dtype)}) @ {b.to(call.dtype)}"


@converts("_linalg_det", floats_only=True)
def determinant(call: Call, a: Operand) -> str:
    return call.with_rank(f"torch.linalg.det({a})", a.ndim - 2)


@converts("_linalg_slogdet", floats_only=True)
def log_determinant(call: Call, a: Operand) -> list[str]:
    return [call.with_rank(each, a.ndim - 2) for each in call.unpack(f"torch.linalg.slogdet({a})", 2)]


@converts("_linalg_sumlogdiag", floats_only=True)
def sum_log_diagonal(call: Call, a: Operand) -> str:
    return call.with_rank(f"{a}.diagonal(0, -2, -1).log().sum(-1)", a.ndim - 2)


@converts("_linalg_extractdiag")
def extract_diagonal(call: Call[ExtractDiagonal], a: Operand) -> str:
    return f"{a}.diagonal({call.op.offset}, -2, -1)"


@converts("_linalg_makediag")
def make_diagonal(call: Call[MakeDiagonal], a: Operand) -> str:
    return f"torch.diag_embed({a}, {call.op.offset})"


@converts(Diag)
def diag(call: Call[Diag], x: Operand) -> str:
    op = call.op
    return f"torch.diagflat({x}, {op.k})" if op.builds(x.ndim) else call_of(f"{x}.diagonal", op.k, *op.plane_axes)


@converts(Diagonal)
def diagonal(call: Call[Diagonal], x: Operand) -> str:
    values = call_of(f"{x}.diagonal", call.op.offset, *call.op.plane_axes)
    return call.in_dtype(f"{values}.sum(-1)") if isinstance(call.op, DiagonalSum) else values


@converts(Tril)
def triangle(call: Call[Tril], x: Operand) -> str:
    matrix = x if x.ndim > 1 else f"{x}.expand({x.dims[0]}, -1)"
    return f"{matrix}.{call.op.name.removeprefix('_npi_')}({call.op.k or ''})"


@converts("_contrib_div_sqrt_dim", floats_only=True)
def div_sqrt_dim(call: Call, x: Operand) -> str:
    return f"{x} / {x}.shape[-1] ** 0.5"


@converts(SelfAttentionScores, CrossAttentionScores, floats_only=True)
def attention_scores(call: Call[Interleaved], first: Operand, second: Operand | None = None) -> str:
    heads = call.op.heads
    if second is None:
        queries, keys, _ = call.unpack(f"split_heads({first}, {heads}, 3).unbind()", ["queries", "keys", "values"])
    else:
        queries = call.let("queries", f"split_heads({first}, {heads}, 1)[0]")
        keys = f"split_heads({second}, {heads}, 2)[0]"
    return f"{queries} / {queries}.shape[-1] ** 0.5 @ {keys}.mT"


@converts(AttendedValues, floats_only=True)
def attended_values(call: Call[AttendedValues], packed: Operand, attention: Operand) -> str:
    mixed = call.let("mixed", f"{attention} @ split_heads({packed}, {call.op.heads}, {call.op.parts})[-1]")
    return f"{mixed}.transpose(0, 1).unflatten(1, (-1, {call.op.heads})).flatten(2)"
