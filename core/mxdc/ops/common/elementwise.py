"""The elementwise families' binary functions with their derivatives, and ways to bind them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import gcd, log
from typing import NamedTuple, TypeAlias

from mxdc.arrays import FLOATS, Array, dtype_of
from mxdc.lazy import np
from mxdc.ops.base.op import BoundCall, Op

Slope: TypeAlias = Callable[[Array, Array], Array] | int | None


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def round_away(x: Array) -> Array:
    """Round as C does: halves go away from zero."""
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def define(base: type[Op], name: str, aliases: str = "", /, **traits: object) -> None:
    """Register a member of a family. `aliases` are separated by spaces; `_sparse_*` stands for `_sparse_NAME`."""
    type(
        name, (base,), {"__module__": base.__module__, **traits}, name=name, aliases=aliases.replace("*", name).split()
    )


def bind_constant(ufunc: Callable[..., object], data: Array, constant: float, out: Array) -> BoundCall:
    """`ufunc(data, constant, out)`. numpy finds extremes several times faster against a row than against a scalar."""
    width = gcd(data.size, 4096)
    if ufunc in (np.maximum, np.minimum) and width >= 128:
        row = np.full(width, constant, data.dtype)
        return partial(ufunc, data.reshape(-1, width), row, out=out.reshape(-1, width))
    return bind_ufunc(ufunc, data, np.asarray(constant, data.dtype), out)


def bind_ufunc(ufunc: Callable[..., object], left: Array, right: Array, out: Array) -> BoundCall:
    if ufunc in (np.maximum, np.minimum):  # numpy deprecates a positional `out` for these two
        return partial(ufunc, left, right, out=out)
    return partial(ufunc, left, right, out)


class Function(NamedTuple):
    """A function of `a` and `b`. A slope (partial derivative) is a function of both, a constant, or None for zero."""

    ufunc: str | None = None  # numpy's name, if that means the same on floats
    kernel: Callable[[Array, Array], Array] | None = None  # where the ufunc does not serve every dtype
    by_a: Slope = None
    by_b: Slope = None
    reads: tuple[str, str] = ("ab", "ab")  # the arguments that each slope needs
    positive: str = ""  # the arguments that should be positive

    def __call__(self, a: Array, b: Array) -> Array:
        return (self.kernel or getattr(np, self.ufunc or ""))(a, b)

    @property
    def is_flat(self) -> bool:
        return self.by_a is None and self.by_b is None

    @property
    def is_steady(self) -> bool:
        return self.ufunc in ("add", "subtract", "multiply", "maximum", "minimum")


def _truncated(slope: Array) -> Array:
    return np.int64(slope) if isinstance(slope, int | float) else slope.astype("int64")


def times_slope(dy: Array, slope: Array) -> Array:
    """With an integer gradient, MXNet truncates the slope to an integer before it multiplies."""
    return dy * (slope if dtype_of(dy) in FLOATS else _truncated(slope))


def scaled(dy: Array, slope: Slope, a: Array, b: Array) -> Array:
    if callable(slope):
        return times_slope(dy, slope(a, b))
    if slope is None:
        return None
    return dy if slope == 1 else -dy


def bind_scaled(dy: Array, slope: Slope, a: Array, b: Array, out: Array) -> BoundCall:
    """`scaled`, into `out`."""
    if callable(slope):
        function = slope
        return lambda: np.multiply(dy, function(a, b), out)
    if slope == -1:
        return partial(np.negative, dy, out)
    return partial(np.copyto, out, 0 if slope is None else dy)


def _is_float(a: Array, b: Array) -> bool:
    return bool(np.result_type(a, b).kind == "f")


def _divide(a: Array, b: Array) -> Array:
    """Integers divide as in C, towards zero."""
    return np.divide(a, b) if _is_float(a, b) else np.floor_divide(a - np.fmod(a, b), b)


def _subtract(a: Array, b: Array) -> Array:
    return np.not_equal(a, b) if np.result_type(a, b).kind == "b" else np.subtract(a, b)


def _power(a: Array, b: Array) -> Array:
    if _is_float(a, b):
        return np.power(a, b)
    return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.abs(b)))  # numpy refuses negative exponents


def _on_floats(name: str) -> Callable[[Array, Array], Array]:
    return lambda a, b: getattr(np, name)(a, b, dtype=None if _is_float(a, b) else np.float64)


ADD = Function("add", None, 1, 1, ("", ""))
SUBTRACT = Function("subtract", _subtract, 1, -1, ("", ""))
MULTIPLY = Function("multiply", None, lambda a, b: b, lambda a, b: a, ("b", "a"))
DIVIDE = Function("divide", _divide, lambda a, b: 1 / b, lambda a, b: -a / b / b, ("b", "ab"))
FLOOR_DIVIDE = Function("floor_divide")
MOD = Function(None, lambda a, b: np.where(b == 0, 0, np.mod(a, b)), 1, lambda a, b: -np.floor(a / b), ("", "ab"))
FMOD = Function(None, lambda a, b: np.where(b == 0, 0, np.fmod(a, b)), 1, lambda a, b: -np.trunc(a / b), ("", "ab"))
POWER = Function(
    "power",
    _power,
    lambda a, b: b * a ** (b - 1 + (b == 0)),  # a**0 is flat at a = 0 too
    lambda a, b: a**b * np.log(a),
    positive="a",
)
MAXIMUM = Function("maximum", None, lambda a, b: a >= b, lambda a, b: a < b)
MINIMUM = Function("minimum", None, lambda a, b: a <= b, lambda a, b: a > b)
# These pass over a NaN, which alone differs from itself, so the other operand gets the gradient.
FMAX = Function("fmax", None, lambda a, b: (a >= b) | (b != b), lambda a, b: (a < b) | ((a != a) & (b == b)))
FMIN = Function("fmin", None, lambda a, b: (a <= b) | (b != b), lambda a, b: (a > b) | ((a != a) & (b == b)))
HYPOT = Function("hypot", _on_floats("hypot"), lambda a, b: a / np.hypot(a, b), lambda a, b: b / np.hypot(a, b))
ARCTAN2 = Function(
    "arctan2", _on_floats("arctan2"), lambda a, b: b / (a * a + b * b), lambda a, b: -a / (a * a + b * b)
)
COPYSIGN = Function("copysign", _on_floats("copysign"), lambda a, b: np.sign(a) * np.where(b < 0, -1, 1))
LDEXP = Function(None, lambda a, b: a * 2.0**b, lambda a, b: 2.0**b, lambda a, b: a * 2.0**b * log(2), ("b", "ab"))
LOGADDEXP = Function(
    "logaddexp", _on_floats("logaddexp"), lambda a, b: 1 / (1 + np.exp(b - a)), lambda a, b: 1 / (1 + np.exp(a - b))
)

# By the classic name and by numpy's.
TESTS = [
    (classic, numpy_name, Function(numpy_name))
    for classic, numpy_name in [
        ("equal", "equal"), ("not_equal", "not_equal"), ("greater", "greater"), ("greater_equal", "greater_equal"),
        ("lesser", "less"), ("lesser_equal", "less_equal"),
        ("logical_and", "logical_and"), ("logical_or", "logical_or"), ("logical_xor", "logical_xor"),
    ]
]  # fmt: skip
