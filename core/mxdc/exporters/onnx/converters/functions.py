"""Mathematical functions that ONNX lacks, written in those that it has."""

from __future__ import annotations

from functools import reduce
from math import inf, log, pi, sqrt
from operator import add, mul

from mxdc.exporters.onnx.values import Value

_SHIFT = 8  # the asymptotic series of the gamma functions are used from here up
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


def real(x: Value) -> Value:
    return x if x.is_float else x.astype("float64")


def isnan(x: Value) -> Value:
    return x.apply("IsNaN")


def isfinite(x: Value) -> Value:
    return abs(real(x)) < inf


def sign(x: Value) -> Value:
    """The sign of NaN is zero, as in MXNet."""
    return (x > 0).astype("int32") - (x < 0).astype("int32")


def trunc(x: Value) -> Value:
    return (x < 0).where(x.apply("Ceil"), x.floor()) if x.is_float else x


def round_away(x: Value) -> Value:
    whole = trunc(x)
    return (abs(x - whole) >= 0.5).where(whole + x.apply("Sign"), whole) if x.is_float else x


def cbrt(x: Value) -> Value:
    return x.apply("Sign") * abs(x) ** (1 / 3)


def log1p(x: Value) -> Value:
    """The rounding of 1 + x cancels in the quotient."""
    u = x + 1
    return (u.equals(1) | x.equals(inf)).where(x, u.log() * (x / (u - 1)))


def expm1(x: Value) -> Value:
    u = x.exp()
    return u.equals(1).where(x, (abs(x) < 1).where((u - 1) * (x / u.log()), u - 1))


def _nonzero(b: Value) -> Value:
    """Replace integer zeros by ones, since dividing by them stops the runtime."""
    return b if b.is_float or (b.constant is not None and b.constant.all()) else b.equals(0).where(1, b)


def divide(a: Value, b: Value) -> Value:
    return a / b if _nonzero(b) is b else b.equals(0).where(0, a / _nonzero(b))


def fmod(a: Value, b: Value) -> Value:
    rest = a.apply("Mod", b, fmod=1) if a.is_float else a - a / _nonzero(b) * _nonzero(b)
    return b.equals(0).where(0, rest)


def mod(a: Value, b: Value) -> Value:
    """The remainder has the sign of the divisor."""
    rest = fmod(a, b)
    return (~rest.equals(0) & ((rest < 0) ^ (b < 0))).where(rest + b, rest)


def floor_divide(a: Value, b: Value) -> Value:
    quotient = divide(a - mod(a, b), b)
    return quotient.apply("Round") if a.is_float else quotient


def power(a: Value, b: Value) -> Value:
    return a**b if a.is_float else ((b < 0) & ~abs(a).equals(1)).where(0, a ** abs(b).astype("int64"))


def hypot(a: Value, b: Value) -> Value:
    a = a.astype("float64")
    b = b.astype("float64")
    return (a * a + b * b).sqrt()


def _is_negative(x: Value) -> Value:
    """Negative zero counts as negative."""
    return (x < 0) | (x.apply("Reciprocal") < 0)


def copysign(a: Value, b: Value) -> Value:
    return abs(a) * (1 - _is_negative(b).astype(a.dtype) * 2)


def arctan2(y: Value, x: Value) -> Value:
    angle = y.equals(0).where(0, abs(y / x).apply("Atan"))
    return copysign(_is_negative(x).where(pi - angle, angle), y)


def logaddexp(a: Value, b: Value) -> Value:
    return a.equals(b).where(a + log(2), a.maximum(b) + log1p((-abs(a - b)).exp()))


def erfinv(x: Value) -> Value:
    """Start from Winitzki's estimate, which is good to 2e-3, and refine it by Newton's method."""
    tail = log1p(-(x * x))
    middle = tail / 2 + 2 / (pi * 0.147)
    y = x.apply("Sign") * ((middle * middle - tail / 0.147).sqrt() - middle).sqrt()
    for _ in range(3):
        y = y - (y.apply("Erf") - x) * (y * y).exp() * (sqrt(pi) / 2)
    return abs(x).equals(1).where(x * inf, y)


def _reflected(x: Value) -> tuple[Value, list[Value], Value]:
    """Return x in float64, the unit steps up from the larger of x and 1 - x, and the end of those steps."""
    x = x.astype("float64")
    start = x.maximum(1 - x)
    return x, [start + step for step in range(_SHIFT)], start + _SHIFT


def _series(z: Value, coefficients: list[float]) -> Value:
    """Evaluate a polynomial in 1 / z^2."""
    total = z.builder.scalar(coefficients[-1], z.dtype)
    for coefficient in coefficients[-2::-1]:
        total = total / (z * z) + coefficient
    return total


def _sin_pi(x: Value) -> Value:
    """Return sin(pi * frac(x)), which is never negative, and exactly zero at the poles."""
    return ((x - x.floor()) * pi).apply("Sin")


def gammaln(x: Value) -> Value:
    x, steps, z = _reflected(x)
    high = (z - 0.5) * z.log() - z + log(2 * pi) / 2 + _series(z, list(_STIRLING)) / z
    result = high - _SHIFT * z.log() - reduce(mul, (step / z for step in steps)).log()
    result = (x < 0.5).where(log(pi) - _sin_pi(x).log() - result, result)
    return x.equals(inf).where(x, (x.equals(1) | x.equals(2)).where(0, result))


def gamma(x: Value) -> Value:
    size = gammaln(x).exp()
    return ((x < 0) & ~x.floor().apply("Mod", 2, fmod=1).equals(0)).where(-size, size)


def digamma(x: Value) -> Value:
    x, steps, z = _reflected(x)
    slopes = [(2 * index + 1) * coefficient for index, coefficient in enumerate(_STIRLING)]
    result = z.log() - 0.5 / z - _series(z, slopes) / (z * z) - reduce(add, (1 / step for step in steps))
    cosine = ((0.5 - (x - x.floor())) * pi).apply("Sin")
    return (x < 0.5).where(result - pi * cosine / _sin_pi(x), result)
