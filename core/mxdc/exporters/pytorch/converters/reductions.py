"""Reductions, norms and running sums."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from mxdc.exporters.pytorch.draft import Operand, cast
from mxdc.exporters.pytorch.registry import Call, converts
from mxdc.exporters.pytorch.spelling import call_of, number, one_or_all, real
from mxdc.exporters.registry import Refusal
from mxdc.ops.math.numpy_math import Diff
from mxdc.ops.math.reduce import NumpyFolding, Position, Reduction
from mxdc.ops.math.statistics import AllClose, Cumsum, Moments, NumpyNorm, Variance

Axes = Sequence[int]


def _along(method: str, x: object, axes: Axes, keeps: bool) -> str:
    return call_of(f"{x}.{method}", one_or_all(axes), keepdim=keeps or None)


def _extreme(kind: str, call: Call, x: Operand, axes: Axes, keeps: bool) -> str:
    if not x.is_float:
        return _along(f"a{kind}", x, axes, keeps)
    sign = "-" if kind == "min" else ""
    return sign + call_of("max_with_ties", f"{sign}{x}", list(axes), keepdim=keeps or None)


def _sum(call: Call, x: Operand, axes: Axes, keeps: bool) -> str:
    return call.in_dtype(_along("sum", x.to(call.dtype), axes, keeps))


def _product(call: Call, x: Operand, axes: Axes, keeps: bool) -> str:
    steps = "".join("." + call_of("prod", axis, keepdim=keeps or None) for axis in sorted(axes, reverse=True))
    return call.in_dtype(x.to(call.dtype) + steps)


def _without_nan(neutral: int, x: Operand) -> Operand:
    return replace(x, code=f"{x}.masked_fill({x}.isnan(), {neutral})")


def _variance(method: str, call: Call[Variance], x: Operand, axes: Axes, keeps: bool) -> str:
    return call_of(f"{x.to(call.dtype)}.{method}", list(axes), correction=call.op.ddof, keepdim=keeps or None)


def _vector_norm(power: float, call: Call, x: Operand, axes: Axes, keeps: bool) -> str:
    return call_of("torch.linalg.vector_norm", x.to(call.dtype), number(power), list(axes), keepdim=keeps or None)


def _numpy_norm(call: Call[NumpyNorm], x: Operand, axes: Axes, keeps: bool) -> str:
    if call.op.norm_kind(tuple(axes)) != "vector":
        raise Refusal("is a matrix norm other than Frobenius's")
    return _vector_norm(call.op.norm_power, call, x, axes, keeps)


_FOLDS: dict[str, Callable[[Call, Operand, Axes, bool], str]] = {
    "sum _npi_sum": _sum,
    "prod _npi_prod": _product,
    "nansum": lambda call, x, *where: _sum(call, _without_nan(0, x), *where),
    "nanprod": lambda call, x, *where: _product(call, _without_nan(1, x), *where),
    "max _npi_max": partial(_extreme, "max"),
    "min _npi_min": partial(_extreme, "min"),
    "_square_sum": lambda call, x, *where: _along("sum", f"{x}.square()", *where),
    "_npi_all _npi_any": lambda call, x, *where: _along(call.op.test, x.to("bool"), *where),
}
_STATISTICS: dict[str, Callable[[Call, Operand, Axes, bool], str]] = {
    "mean _npi_mean": lambda call, x, *where: _along("mean", x.to(call.dtype), *where),
    "_npi_var": partial(_variance, "var"),
    "_npi_std": partial(_variance, "std"),
    "norm": lambda call, x, *where: _vector_norm(call.op.ord, call, x, *where),
    "_npi_norm": _numpy_norm,
}


def _reduction(function: Callable[[Call, Operand, Axes, bool], str], call: Call[Reduction], x: Operand) -> str:
    op = call.op
    if isinstance(op, NumpyFolding) and op.initial is not None:
        raise Refusal("has an `initial` value")
    if "float" not in call.dtype and call.dtype != "bool" and (x.is_float or function in _STATISTICS.values()):
        raise Refusal(f"exports for floats only, and its result is {call.dtype}")
    if axes := op.axes(x.ndim):
        return call.with_rank(function(call, x, axes, op.keepdims), x.ndim if op.keepdims else x.ndim - len(axes))
    # PyTorch reduces over all axes when it is given none.
    return call.with_rank(function(call, Operand(f"{x}[None]", (1, *x.shape), x.dtype), [0], False), x.ndim)


for _names, _function in (_FOLDS | _STATISTICS).items():
    converts(_names)(partial(_reduction, _function))


@converts(Position, floats_only=True)
def position(call: Call[Position], x: Operand) -> str:
    op = call.op
    result = call_of(f"{x}.{op.extreme}", op.axis, keepdim=op.keepdims or None)
    if call.dtype != "int64":
        result = cast(result, call.dtype)
    return call.with_rank(result, x.ndim if op.keepdims else x.ndim - len(op.axes(x.ndim)))


@converts("argmax_channel", floats_only=True)
def argmax_channel(call: Call, x: Operand) -> str:
    return cast(f"{x}.argmax(1)", call.dtype)


@converts(Moments, floats_only=True)
def moments(call: Call[Moments], x: Operand) -> list[str]:
    axes = call.op.chosen_axes(x.ndim)
    both = call_of("torch.var_mean", x, list(axes), correction=0, keepdim=call.op.keepdims or None)
    rank = x.ndim if call.op.keepdims else x.ndim - len(axes)
    return [call.with_rank(each, rank) for each in reversed(call.unpack(both, ["variance", "mean"]))]


@converts(Cumsum)
def cumsum(call: Call[Cumsum], x: Operand) -> str:
    flatten = ".flatten()" if call.op.axis is None or not x.ndim else ""
    return call.in_dtype(f"{x.to(call.dtype)}{flatten}.cumsum({call.op.axis or 0})")


@converts(Diff)
def difference(call: Call[Diff], x: Operand) -> str:
    return f"{x}.diff({call.op.n}, {call.op.axis})"


@converts("all_finite multi_all_finite")
def all_finite(call: Call, *values: Operand) -> str:
    return call.with_rank(cast(" & ".join(f"{x}.isfinite().all()" for x in values), call.dtype), 0)


@converts(AllClose, floats_only=True)
def allclose(call: Call[AllClose], a: Operand, b: Operand) -> str:
    op = call.op
    close = call_of("torch.isclose", a, b, real(op.rtol), real(op.atol), op.equal_nan)
    return call.with_rank(cast(f"{close}.all()", call.dtype), 0)
