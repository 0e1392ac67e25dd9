"""Reductions, norms and running sums."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import prod
from operator import and_

from mxdc.exporters.onnx.converters.functions import isfinite, isnan, real
from mxdc.exporters.onnx.registry import Call, converts
from mxdc.exporters.onnx.values import Value, stack
from mxdc.exporters.registry import Refusal
from mxdc.ops.math.reduce import Norm, NumpyFolding, Position, Reduction
from mxdc.ops.math.statistics import AllClose, Cumsum, Moments, MultiSumSquares, NumpyNorm, Truth, Variance
from mxdc.ops.tensor.repeat import flat_or_along

Axes = Sequence[int]
_JOINING = {"add": "Add", "multiply": "Mul", "maximum": "Max", "minimum": "Min"}


def _mean(call: Call, x: Value, axes: Axes) -> Value:
    return real(x).reduce("Mean", axes)


def _accumulated(kind: str, call: Call, x: Value, axes: Axes) -> Value:
    wide = x.dtype if x.is_float else "int64"
    return x.astype("float64" if call.dtype == "float64" else wide).reduce(kind, axes)


def _skipping_nan(kind: str, call: Call, x: Value, axes: Axes) -> Value:
    return _accumulated(kind, call, isnan(x).where(int(kind == "Prod"), x) if x.is_float else x, axes)


def _squares(x: Value, axes: Axes) -> Value:
    return (x * x).reduce("Sum", axes)


def _variance(call: Call, x: Value, axes: Axes) -> Value:
    ddof = call.op.ddof if isinstance(call.op, Variance) else 0
    count = prod(x.dims[axis] for axis in axes) - ddof
    return _squares(real(x) - _mean(call, x, axes), axes) / count


def _norm(call: Call[Norm], x: Value, axes: Axes) -> Value:
    return abs(x).reduce("Sum", axes) if call.op.ord == 1 else _squares(x.astype("float64"), axes).sqrt()


def _numpy_norm(call: Call[NumpyNorm], x: Value, axes: Axes) -> Value:
    kind = call.op.norm_kind(tuple(axes))
    power = float(call.op.norm_power)
    size = abs(x.astype("float64"))
    if kind == "singular":
        raise Refusal("needs singular values, which ONNX cannot compute")
    if kind == "columns":
        return size.reduce("Sum", axes[:1]).reduce("Max" if call.op.ord > 0 else "Min", axes[1:])
    if not power:
        return size.astype("bool").astype("float64").reduce("Sum", axes)
    return (size**power).reduce("Sum", axes) ** (1 / power)


def _truth(call: Call[Truth], x: Value, axes: Axes) -> Value:
    truth = x.astype("bool")
    found = (~truth if call.op.test == "all" else truth).astype("int64").reduce("Sum", axes) > 0
    return ~found if call.op.test == "all" else found


def _position(call: Call[Position], x: Value, axes: Axes) -> Value:
    op_type = "ArgMax" if call.op.extreme == "argmax" else "ArgMin"
    if len(axes) == 1:
        return x.apply(op_type, axis=axes[0], keepdims=1)
    return x.reshape(-1).apply(op_type, axis=0, keepdims=1).reshape((1,) * x.ndim)


# Each function keeps the reduced axes.
_REDUCTIONS: dict[str, Callable[[Call, Value, Axes], Value]] = {
    "sum _npi_sum": partial(_accumulated, "Sum"),
    "prod _npi_prod": partial(_accumulated, "Prod"),
    "nansum": partial(_skipping_nan, "Sum"),
    "nanprod": partial(_skipping_nan, "Prod"),
    "mean _npi_mean": lambda call, x, axes: _mean(call, x.astype("float64") if call.dtype == "float64" else x, axes),
    "max _npi_max": lambda call, x, axes: x.reduce("Max", axes),
    "min _npi_min": lambda call, x, axes: x.reduce("Min", axes),
    "_square_sum": lambda call, x, axes: _squares(x, axes),
    "_npi_var": _variance,
    "_npi_std": lambda call, x, axes: _variance(call, x, axes).sqrt(),
    "norm": _norm,
    "_npi_norm": _numpy_norm,
    "_npi_all _npi_any": _truth,
    "argmax argmin _npi_argmax _npi_argmin": _position,
}


def _reduction(function: Callable[[Call, Value, Axes], Value], call: Call[Reduction], x: Value) -> Value:
    axes = call.op.axes(x.ndim)
    result = function(call, x, axes)
    if isinstance(call.op, NumpyFolding) and call.op.initial is not None:
        result = result.apply(_JOINING[str(call.op.fold.ufunc)], call.op.initial)
    return result if call.op.keepdims else result.squeeze(*sorted(axes))


for _names, _function in _REDUCTIONS.items():
    converts(_names)(partial(_reduction, _function))


@converts("argmax_channel")
def argmax_channel(call: Call, x: Value) -> Value:
    return x.apply("ArgMax", axis=1, keepdims=0)


@converts(Moments)
def moments(call: Call[Moments], x: Value) -> list[Value]:
    axes = call.op.chosen_axes(x.ndim)
    results = _mean(call, x, axes), _variance(call, x, axes)
    return [result if call.op.keepdims else result.squeeze(*sorted(axes)) for result in results]


@converts(Cumsum)
def cumsum(call: Call[Cumsum], x: Value) -> Value:
    dims, axis = flat_or_along(x.dims, call.op.axis)
    x = (x if len(dims) == x.ndim else x.reshape(dims)).astype("float32" if call.dtype == "float16" else call.dtype)
    return x.apply("CumSum", call.builder.scalar(axis, "int64"))


def _everywhere(truth: Value) -> Value:
    return (~truth).astype("int64").reduce("Sum", range(truth.ndim), keepdims=False).equals(0)


@converts("all_finite multi_all_finite")
def all_finite(call: Call, *values: Value) -> Value:
    return reduce(and_, (_everywhere(isfinite(x)) for x in values))


@converts(AllClose)
def allclose(call: Call[AllClose], a: Value, b: Value) -> Value:
    a = real(a)
    b = real(b)
    close = ((abs(a - b) <= abs(b) * call.op.rtol + call.op.atol) & isfinite(b)) | a.equals(b)
    return _everywhere(close | (isnan(a) & isnan(b)) if call.op.equal_nan else close)


@converts(MultiSumSquares)
def sums_of_squares(call: Call[MultiSumSquares], *values: Value) -> Value:
    return stack([_squares(x.astype("float64") * call.op.scale, range(x.ndim)).reshape(()) for x in values])
