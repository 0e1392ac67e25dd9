"""Elementwise operators of an array and a number that is an attribute."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from math import isfinite
from operator import eq, ge, gt, le, lt, ne
from typing import ClassVar

from mxdc.arrays import DENSE, FLOATS, Array, dtype_of
from mxdc.ir.shapes import Shape
from mxdc.lazy import np
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.op import BoundCall, Domain, Op
from mxdc.ops.base.scope import Scope, ShapeScope
from mxdc.ops.common import elementwise as functions
from mxdc.ops.common.axes import as_float
from mxdc.ops.common.elementwise import Function, Slope, bind_constant, bind_scaled, bind_ufunc, define, scaled
from mxdc.ops.common.sparse_patterns import GradientKeepsStorage, keep_storage

_POWERS = {2.0: "square", 0.5: "sqrt", -1.0: "reciprocal"}  # much quicker than the general power


def constant(number: float, dtype: str) -> Array:
    """Cast `number` as C would: towards zero, and wrapping around."""
    if dtype in FLOATS or dtype == "bool" or not isfinite(number) or abs(number) >= 1 << 63:
        return np.asarray(number).astype(dtype)
    return np.asarray(int(number), np.int64).astype(dtype)


class Scalar(Op):
    """The number takes the array's dtype, unless `is_int` is false: then integers become float64."""

    scalar: float = 1.0
    is_int: bool = True

    function: ClassVar[Function]
    flipped: ClassVar[bool] = False  # the number is the left operand

    _result_dtype: ClassVar[str | None] = None

    inplace = [(0, 0)]
    gradient_inplace = True
    pointwise = True

    def prepare(self) -> None:
        self._letter = "b" if self.flipped else "a"  # the array's place in the function
        self.keeps = ["data"] if self._letter in self.function.reads["ab".index(self._letter)] else []
        self.steady = self.function.is_steady or (self.function is functions.DIVIDE and not self.flipped)

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {0: "positive"} if self._letter in self.function.positive and self.scalar % 1 else {}

    def infer_shape(self, s: ShapeScope) -> None:
        s.same()

    def working_dtype(self, dtype: str) -> str:
        if dtype in FLOATS:
            return dtype
        if not self.is_int:
            return "float64"
        return "int64" if dtype == "bool" else dtype

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output(self.working_dtype(s.inputs[0]) if s.inputs[0] else None)
        if s.inputs[0] is None:
            s.input(0, s.outputs[0])

    def _operands(self, data: Array, dtype: str) -> tuple[Array, Array]:
        number = constant(self.scalar, dtype)
        return (number, data) if self.flipped else (data, number)

    def compute(self, data: Array) -> Array:
        dtype = self.working_dtype(dtype_of(data))
        result = self.function(*self._operands(data.astype(dtype, copy=False), dtype))
        return result.astype(self._result_dtype or dtype, copy=False)

    def compute_sparse(self, data: Array) -> Array:
        return data.with_data(self.compute(data.data))

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        data = inputs[0]
        name = self.function.ufunc
        if name is None or data.dtype.kind != "f":
            return None
        if self.flipped:
            return bind_ufunc(getattr(np, name), np.asarray(self.scalar, data.dtype), data, out[0])
        if name == "power" and self.scalar in _POWERS:
            return partial(getattr(np, _POWERS[self.scalar]), data, out[0])
        return bind_constant(getattr(np, name), data, self.scalar, out[0])

    def _slope(self) -> Slope:
        return self.function.by_b if self.flipped else self.function.by_a

    def gradient(self, g: Given) -> Array:
        if self.function is functions.DIVIDE and not self.flipped:  # so that integers are truncated only after dividing
            return g.dy / constant(self.scalar, dtype_of(g.dy))
        return scaled(g.dy, self._slope(), *self._operands(g.x, dtype_of(g.dy)))

    def bind_gradient(self, g: Given, out: Sequence[Array]) -> BoundCall | None:
        slope = self._slope()
        a, b = self._operands(g.x, dtype_of(g.dy))
        if callable(slope) and not self.keeps:
            return partial(np.multiply, g.dy, np.asarray(slope(a, b), g.dy.dtype), out[0])
        return bind_scaled(g.dy, slope, a, b, out[0])


class ConstantSlope(Scalar, GradientKeepsStorage):
    """The slope is a constant, so a sparse gradient stays sparse."""

    def infer_storage(self, s: Scope[str]) -> None:
        keep_storage(s)

    def sparse_gradient(self, g: Given) -> Array:
        return g.dy.with_data(scaled(g.dy.data, self._slope(), *self._operands(g.x, dtype_of(g.dy))))


class Shift(ConstantSlope):
    def infer_storage(self, s: Scope[str]) -> None:
        if s.inputs[0] != DENSE:
            s.output(DENSE if self.scalar else s.inputs[0])

    def compute_sparse(self, data: Array) -> Array:
        return self.compute(data.to_dense()) if self.scalar else super().compute_sparse(data)


class Test(Scalar):
    """A classic comparison, which gives 0 or 1."""

    def infer_storage(self, s: Scope[str]) -> None:
        compare = _COMPARISONS.get(self.function.ufunc or "")
        if compare is not None and not compare(0, self.scalar):
            keep_storage(s)


class NumpyTest(Scalar):
    _result_dtype = "bool"

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output("bool")

    def working_dtype(self, dtype: str) -> str:
        if dtype in FLOATS:
            return dtype
        return "int64" if self.scalar % 1 == 0 else "float64"


class TrueDivide(Scalar):
    def working_dtype(self, dtype: str) -> str:
        return as_float(dtype)


_COMPARISONS = {"equal": eq, "not_equal": ne, "greater": gt, "greater_equal": ge, "less": lt, "less_equal": le}


def scalar(base: type[Scalar], name: str, function: Function, aliases: str = "", flipped: bool = False) -> None:
    flat = (function.by_b if flipped else function.by_a) is None
    define(base, name, aliases, function=function, flipped=flipped, gradient_kind="zero" if flat else "body")


def _classic(base: type[Scalar], word: str, function: Function, aliases: str = "", flipped: bool = False) -> None:
    """Register a classic operator such as `_rminus_scalar`, with its old spelling `_RMinusScalar`."""
    side = "r" if flipped else ""
    old = f"_{side.upper()}{word.title().replace('_', '')}Scalar"
    scalar(base, f"_{side}{word}_scalar", function, f"{old} {aliases}", flipped)


_classic(Shift, "plus", functions.ADD)
_classic(Shift, "minus", functions.SUBTRACT)
_classic(Scalar, "minus", functions.SUBTRACT, flipped=True)
_classic(ConstantSlope, "mul", functions.MULTIPLY)
_classic(ConstantSlope, "div", functions.DIVIDE)
_classic(Scalar, "div", functions.DIVIDE, flipped=True)
for _name in ("maximum", "minimum", "hypot"):
    _classic(Scalar, _name, getattr(functions, _name.upper()), "_npi*")
for _side, _flipped in (("", False), ("r", True)):
    _classic(Scalar, "mod", functions.MOD, flipped=_flipped)
    _classic(Scalar, "power", functions.POWER, flipped=_flipped)
    scalar(TrueDivide, f"_npi_{_side}true_divide_scalar", functions.DIVIDE, flipped=_flipped)
    for _name in ("subtract", "floor_divide", "mod", "fmod", "power", "arctan2", "copysign", "ldexp"):
        scalar(Scalar, f"_npi_{_side}{_name}_scalar", getattr(functions, _name.upper()), flipped=_flipped)
for _name in ("add", "multiply", "fmax", "fmin", "logaddexp"):
    scalar(Scalar, f"_npi_{_name}_scalar", getattr(functions, _name.upper()))
for _name, _numpy, _function in functions.TESTS:
    _classic(Test, _name, _function)
    scalar(NumpyTest, f"_npi_{_numpy}_scalar", _function)

# On a sparse array these two change the stored values alone.
scalar(ConstantSlope, "_scatter_plus_scalar", functions.ADD)
scalar(ConstantSlope, "_scatter_minus_scalar", functions.SUBTRACT)
