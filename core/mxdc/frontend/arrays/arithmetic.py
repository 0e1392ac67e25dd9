"""Python's operators on classic and numpy-like tensors, as calls of MXNet's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mxdc.frontend.engine import hybrid_traps
from mxdc.frontend.engine.invoke import call, invoke
from mxdc.frontend.engine.tensor import BaseArray, Tensor, array_of
from mxdc.ops.base import registry

# The operators for two arrays, two symbols (which do not broadcast), a scalar on the right, and one on the left.
CLASSIC_BINARY = {
    "add": ("broadcast_add", "_Plus", "_PlusScalar", "_PlusScalar"),
    "subtract": ("broadcast_sub", "_Minus", "_MinusScalar", "_RMinusScalar"),
    "multiply": ("broadcast_mul", "_Mul", "_MulScalar", "_MulScalar"),
    "true_divide": ("broadcast_div", "_Div", "_DivScalar", "_RDivScalar"),
    "mod": ("broadcast_mod", "_Mod", "_ModScalar", "_RModScalar"),
    "power": ("broadcast_power", "_Power", "_PowerScalar", "_RPowerScalar"),
    "maximum": ("broadcast_maximum", "_Maximum", "_MaximumScalar", "_MaximumScalar"),
    "minimum": ("broadcast_minimum", "_Minimum", "_MinimumScalar", "_MinimumScalar"),
    "hypot": ("broadcast_hypot", "_Hypot", "_HypotScalar", "_HypotScalar"),
    "equal": ("broadcast_equal", "_equal", "_equal_scalar", "_equal_scalar"),
    "not_equal": ("broadcast_not_equal", "_not_equal", "_not_equal_scalar", "_not_equal_scalar"),
    "greater": ("broadcast_greater", "_greater", "_greater_scalar", "_lesser_scalar"),
    "greater_equal": ("broadcast_greater_equal", "_greater_equal", "_greater_equal_scalar", "_lesser_equal_scalar"),
    "less": ("broadcast_lesser", "_lesser", "_lesser_scalar", "_greater_scalar"),
    "less_equal": ("broadcast_lesser_equal", "_lesser_equal", "_lesser_equal_scalar", "_greater_equal_scalar"),
    "logical_and": ("broadcast_logical_and", "_logical_and", "_logical_and_scalar", "_logical_and_scalar"),
    "logical_or": ("broadcast_logical_or", "_logical_or", "_logical_or_scalar", "_logical_or_scalar"),
    "logical_xor": ("broadcast_logical_xor", "_logical_xor", "_logical_xor_scalar", "_logical_xor_scalar"),
}
_COMMUTATIVE = (
    "add multiply maximum minimum hypot equal not_equal logical_and logical_or logical_xor bitwise_and bitwise_or "
    "bitwise_xor fmax fmin gcd lcm logaddexp"
)
# The function that gives the same result with its operands swapped.
_MIRRORED = {name: name for name in _COMMUTATIVE.split()} | {
    "greater": "less", "less": "greater", "greater_equal": "less_equal", "less_equal": "greater_equal",
}  # fmt: skip
_SPECIAL_METHODS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "true_divide", "mod": "mod", "pow": "power",
    "floordiv": "floor_divide", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "matmul": "matmul",
    "lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift",
}  # fmt: skip
_COMPARISONS = {
    "eq": "equal", "ne": "not_equal", "gt": "greater", "ge": "greater_equal", "lt": "less", "le": "less_equal",
}  # fmt: skip


def is_scalar(value: object) -> bool:
    return isinstance(value, int | float | np.number | np.bool_)


def classic_binary(name: str, lhs: Any, rhs: Any, out: Any = None) -> Any:
    for_arrays, for_symbols, scalar_right, scalar_left = CLASSIC_BINARY[name]
    if is_scalar(lhs) and is_scalar(rhs):
        return getattr(np, name)(lhs, rhs).item()
    if is_scalar(rhs):
        return invoke(scalar_right, [lhs], {"scalar": _number(rhs)}, out=out)
    if is_scalar(lhs):
        return invoke(scalar_left, [rhs], {"scalar": _number(lhs)}, out=out)
    for operand in (lhs, rhs):
        if not isinstance(operand, Tensor):
            raise TypeError(f"type {type(operand)} not supported")
    elementwise = lhs._symbolic or (lhs.stype != "default" and lhs.shape == getattr(rhs, "shape", None))
    return invoke(for_symbols if elementwise else for_arrays, [lhs, rhs], out=out)


def _number(scalar: Any) -> int | float:
    return int(scalar) if isinstance(scalar, int | np.integer | np.bool_) else float(scalar)


def as_tensor(value: Any) -> Any:
    """Convert lists and numpy's own arrays to numpy-like arrays, in single precision."""
    if isinstance(value, Tensor):
        return value
    data = np.array(value)
    return array_of(data.astype(np.float32) if data.dtype == np.float64 else data, numpy=True)


def numpy_binary(name: str, lhs: Any, rhs: Any, out: Any = None) -> Any:
    if name == "matmul" and (is_scalar(lhs) or is_scalar(rhs)):
        raise ValueError("matmul takes arrays of at least one dimension; use * for a number")
    if is_scalar(lhs) and is_scalar(rhs):
        return getattr(np, name)(lhs, rhs)
    if is_scalar(lhs) or is_scalar(rhs):
        tensor, scalar = (as_tensor(rhs), _number(lhs)) if is_scalar(lhs) else (as_tensor(lhs), _number(rhs))
        operator = f"_npi_{_MIRRORED.get(name, 'r' + name) if is_scalar(lhs) else name}_scalar"
        if registry.find(operator):
            attributes = {"scalar": scalar, "is_int": int(isinstance(scalar, int))}
            return invoke(operator, [tensor], attributes, out=out, numpy=True)
        filled = call("_npi_full_like", tensor, fill_value=scalar)
        lhs, rhs = (filled, tensor) if is_scalar(lhs) else (tensor, filled)
    return invoke(f"_npi_{name}", [as_tensor(lhs), as_tensor(rhs)], out=out, numpy=True)


def _method(name: str, reflected: bool = False, in_place: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if other is None or isinstance(other, str) or not (self._numpy or name in CLASSIC_BINARY):
            return NotImplemented
        apply = numpy_binary if self._numpy else classic_binary
        if reflected:
            return apply(name, other, self)
        if in_place and self._symbolic:
            hybrid_traps.augments_symbol(name)
        return apply(name, self, other, self if in_place and isinstance(self, BaseArray) else None)

    return method


class Arithmetic(Tensor):
    def __neg__(self) -> Any:
        return call("_npi_negative", self) if self._numpy else call("_MulScalar", self, scalar=-1.0)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return call("_npi_absolute" if self._numpy else "abs", self)


for _special, _name in _SPECIAL_METHODS.items():
    setattr(Arithmetic, f"__{_special}__", _method(_name))
    setattr(Arithmetic, f"__r{_special}__", _method(_name, reflected=True))
    setattr(Arithmetic, f"__i{_special}__", _method(_name, in_place=True))
for _special, _name in _COMPARISONS.items():
    setattr(Arithmetic, f"__{_special}__", _method(_name))
