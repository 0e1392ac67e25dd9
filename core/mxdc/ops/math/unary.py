"""Elementwise operators of one array."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import log, pi, sqrt
from typing import Any, ClassVar, Literal, NamedTuple

from mxdc.arrays import DENSE, FLOATS, Array, Sparse, Spec, dtype_of, to_dense
from mxdc.ir.shapes import Shape
from mxdc.lazy import np, scipy_special
from mxdc.ops.base.attributes import DType, attr
from mxdc.ops.base.context import Context, Given, invoke
from mxdc.ops.base.op import BoundCall, Domain, Op, numbered_outputs
from mxdc.ops.base.registry import make
from mxdc.ops.base.scope import OpError, Scope, ShapeScope
from mxdc.ops.common.axes import as_float, floats_flow_back
from mxdc.ops.common.elementwise import bind_constant, define, round_away, sigmoid, softplus, times_slope
from mxdc.ops.common.sparse_patterns import keep_storage, values_at
from mxdc.ops.math.sums import Copy


class Elementwise(Op):
    """One input, and an output of its shape. The gradient is the incoming one times `slope` of the value it keeps."""

    inplace = [(0, 0)]
    gradient_inplace = True
    keeps = ["data"]
    keeps_zero = False  # so a sparse input stays sparse
    pointwise = True

    def infer_shape(self, s: ShapeScope) -> None:
        s.same()

    def infer_storage(self, s: Scope[str]) -> None:
        if self.keeps_zero:
            keep_storage(s)

    def compute_sparse(self, data: Array) -> Array:
        return data.with_data(self.compute(data.data))

    def slope(self, kept: Array) -> Array:
        raise NotImplementedError

    def kept(self, g: Given) -> Array:
        return g.y if "output" in self.keeps else g.x

    def gradient(self, g: Given) -> Array:
        return times_slope(g.dy, self.slope(self.kept(g)))

    def bind_gradient(self, g: Given, out: Sequence[Array]) -> BoundCall | None:
        dy = g.dy
        kept = self.kept(g)
        slope = self.slope
        dx = out[0]
        return lambda: np.multiply(dy, slope(kept), dx)


class Curve(NamedTuple):
    kernel: str | Callable[[Array], Array]  # text is the name of a numpy ufunc
    slope: Callable[[Array], Array] | None = None
    slope_from: Literal["data", "output"] | None = "data"
    domain: Domain | None = None  # where it is not defined everywhere
    is_activation: bool = False


class Unary(Elementwise):
    curve: ClassVar[Curve]
    # With a sparse operand, backward is "dense" by a kernel of its own, or stays "sparse" if the incoming gradient is.
    backward_storage: ClassVar[str | None] = None

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {0: self.curve.domain} if self.curve.domain else {}

    def values(self, data: Array) -> Array:
        kernel = self.curve.kernel
        return getattr(np, kernel)(data) if isinstance(kernel, str) else kernel(data)

    def compute(self, data: Array) -> Array:
        return self.values(data).astype(data.dtype, copy=False)

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        kernel = self.curve.kernel
        data = inputs[0]
        if data.dtype.kind != "f":
            return None
        if kernel is _relu:
            return bind_constant(np.maximum, data, 0, out[0])
        if kernel is sigmoid:
            return partial(_sigmoid_into, data, np.ones((), data.dtype), out[0])
        return partial(getattr(np, kernel), data, out[0]) if isinstance(kernel, str) else None

    def slope(self, kept: Array) -> Array:
        assert self.curve.slope is not None
        return self.curve.slope(kept)

    def gradient_storage(self, s: Scope[str], dys: Sequence[str | None], inputs: Sequence[Spec]) -> None:
        stypes = set(s.inputs)
        if stypes != {DENSE} and self.backward_storage == "dense":
            s.output(DENSE)
        elif len(stypes) == 1 and self.backward_storage == "sparse":
            keep_storage(s)

    def sparse_gradient(self, g: Given) -> Array:
        kept = self.kept(g)
        if self.backward_storage == "dense":
            return to_dense(g.dy) * self.slope(to_dense(kept))
        return g.dy.with_data(g.dy.data * self.slope(values_at(kept, g.dy) if isinstance(kept, Sparse) else kept))


class FloatUnary(Unary):
    """The numpy-style form of a function with non-integer values. Since MXNet 2, integer inputs give floats."""

    def infer_dtype(self, s: Scope[str]) -> None:
        floats_flow_back(s)
        if self.dialect.version < 20000:
            s.same()
        elif (dtype := s.inputs[0]) is not None:
            s.output(as_float(dtype) if dtype in FLOATS or dtype in ("int32", "int64") else "float16")

    def compute(self, data: Array) -> Array:
        result = super().compute(data.astype(as_float(dtype_of(data)), copy=False))
        return result.astype(data.dtype, copy=False) if self.dialect.version < 20000 else result


class Predicate(Unary):
    def infer_dtype(self, s: Scope[str]) -> None:
        s.output("bool")

    def compute(self, data: Array) -> Array:
        return self.values(data)

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        return None


def _member(base: type[Unary], name: str, aliases: str, curve: Curve, **traits: object) -> None:
    if curve.slope is None:
        traits.setdefault("gradient_kind", "zero")
    keeps = [curve.slope_from] if curve.slope_from else []
    define(base, name, aliases, curve=curve, keeps=keeps, steady=curve.is_activation, **traits)


def unary(
    name: str,
    curve: Curve,
    aliases: str = "_sparse_*",
    twin: type[Unary] | None = FloatUnary,
    twin_name: str = "_npi_*",
    **traits: object,
) -> None:
    """Register a classic operator and its numpy-style version."""
    _member(Unary, name, aliases, curve, **traits)
    if twin is not None:
        first, _, others = twin_name.replace("*", name).partition(" ")
        _member(twin, first, others, curve)


def _relu(x: Array) -> Array:
    return np.maximum(x, x.dtype.type(0))


def _sigmoid_into(x: Array, one: Array, out: Array) -> None:
    np.exp(np.negative(x, out), out)
    np.divide(one, np.add(out, one, out), out)


def _logistic(x: Array) -> Array:
    """`sigmoid` in a form whose own derivative does not overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def _mish_slope(x: Array) -> Array:
    gate = np.tanh(-invoke(make("log_sigmoid"), -x))
    return gate + x * _logistic(x) * (1 - gate * gate)


def _rint(x: Array) -> Array:
    """Round to the nearest integer, with halves going down."""
    below = np.floor(x)
    return np.where(x - below <= 0.5, below, below + 1)


def _sign(x: Array) -> Array:
    return (x > 0).astype(np.int8) - (x < 0)  # unlike numpy's, 0 for NaN


def _digamma(x: Array) -> Array:
    return invoke(make("digamma"), x)


def _digamma_values(x: Array) -> Array:
    """MXNet has +inf at every pole."""
    return np.where((x <= 0) & (x == np.floor(x)), np.inf, scipy_special.digamma(x))


RELU_CURVE = Curve(_relu, lambda y: y > 0, "output", is_activation=True)
_ROUND = Curve(round_away)
_SIGN = Curve(_sign)
_TO_SPARSE = {"keeps_zero": True, "backward_storage": "sparse"}
_TO_DENSE = {"keeps_zero": True, "backward_storage": "dense"}


def _keeps_zero(name: str, curve: Curve, traits: Mapping[str, Any] = _TO_DENSE, **twin: Any) -> None:
    unary(name, curve, **traits, **twin)


_keeps_zero("relu", RELU_CURVE, _TO_SPARSE, twin=Unary, twin_name="_npx_*")
_keeps_zero("negative", Curve("negative", lambda _: -1, None), _TO_SPARSE, twin=Unary)
_keeps_zero("abs", Curve("absolute", lambda x: np.sign(x)), _TO_SPARSE, twin=Unary, twin_name="_npi_absolute _npi_*")
_keeps_zero("square", Curve("square", lambda x: 2 * x), _TO_SPARSE, twin=Unary)
_keeps_zero("sqrt", Curve("sqrt", lambda y: 0.5 / y, "output", domain="positive"))
_keeps_zero("cbrt", Curve("cbrt", lambda y: 1 / (3 * y * y), "output"))
_keeps_zero("expm1", Curve("expm1", lambda x: np.exp(x)))
_keeps_zero("log1p", Curve("log1p", lambda x: 1 / (1 + x), domain="positive"))
_keeps_zero("sin", Curve("sin", lambda x: np.cos(x)))
_keeps_zero("tan", Curve("tan", lambda y: 1 + y * y, "output"))
_keeps_zero("arcsin", Curve("arcsin", lambda x: 1 / np.sqrt(1 - x * x), domain="unit"))
_keeps_zero("arctan", Curve("arctan", lambda x: 1 / (1 + x * x)))
_keeps_zero("sinh", Curve("sinh", lambda x: np.cosh(x)))
_keeps_zero("tanh", Curve("tanh", lambda y: 1 - y * y, "output", is_activation=True))
_keeps_zero("arcsinh", Curve("arcsinh", lambda x: 1 / np.sqrt(x * x + 1)))
_keeps_zero("arctanh", Curve("arctanh", lambda x: 1 / (1 - x * x), domain="unit"))
_keeps_zero("degrees", Curve("degrees", lambda _: 180 / pi, None))
_keeps_zero("radians", Curve("radians", lambda _: pi / 180, None))
_keeps_zero("sign", _SIGN, twin=Unary)
_keeps_zero("round", _ROUND, twin=None)
_keeps_zero("rint", Curve(_rint))
_keeps_zero("fix", Curve("trunc"))
for _name in ("ceil", "floor", "trunc"):
    _keeps_zero(_name, Curve(_name))

unary("sigmoid", Curve(sigmoid, lambda y: y * (1 - y), "output", is_activation=True), twin=Unary, twin_name="_npx_*")
unary("log_sigmoid", Curve(lambda x: -softplus(-x), lambda x: _logistic(-x)), twin=None)
unary("mish", Curve(lambda x: x * np.tanh(softplus(x)), _mish_slope), twin=None)
unary("softsign", Curve(lambda x: x / (1 + np.abs(x)), lambda x: 1 / np.square(1 + np.abs(x))), "_npx_*", None)
unary("reciprocal", Curve("reciprocal", lambda x: -1 / (x * x)), "", Unary)
unary("rsqrt", Curve(lambda x: 1 / np.sqrt(x), lambda x: -0.5 / (x * np.sqrt(x)), domain="positive"), twin=None)
unary("rcbrt", Curve(lambda x: 1 / np.cbrt(x), lambda x: -1 / (3 * x * np.cbrt(x))), "", None)
unary("exp", Curve("exp", lambda y: y, "output"))
unary("log", Curve("log", lambda x: 1 / x, domain="positive"))
unary("log2", Curve("log2", lambda x: 1 / log(2) / x, domain="positive"))
unary("log10", Curve("log10", lambda x: 1 / log(10) / x, domain="positive"))
unary("cos", Curve("cos", lambda x: -np.sin(x)))
unary("cosh", Curve("cosh", lambda x: np.sinh(x)))
unary("arccos", Curve("arccos", lambda x: -1 / np.sqrt(1 - x * x), domain="unit"))
unary("arccosh", Curve("arccosh", lambda x: 1 / np.sqrt(x * x - 1), domain="above-one"))
unary("logical_not", Curve("logical_not"), "", Predicate)

for _name, _aliases, _curve in [
    ("erf", "_npx_*", Curve(lambda x: scipy_special.erf(x), lambda x: 2 / sqrt(pi) * np.exp(-x * x))),
    (
        "erfinv",
        "_npx_*",
        Curve(lambda x: scipy_special.erfinv(x), lambda y: sqrt(pi) / 2 * np.exp(y * y), "output", domain="unit"),
    ),
    ("gammaln", "_npx_* _sparse_*", Curve(lambda x: scipy_special.gammaln(x), _digamma, domain="positive")),
    (
        "gamma",
        "_npx_* _sparse_*",
        Curve(lambda x: scipy_special.gamma(x), lambda x: invoke(make("gamma"), x) * _digamma(x), domain="positive"),
    ),
    (
        "digamma",
        "_npx_* _sparse_*",
        Curve(_digamma_values, lambda x: scipy_special.zeta(2, x), domain="positive"),
    ),
]:
    _member(Unary, _name, _aliases, _curve)

for _name in ("isnan", "isinf", "isfinite", "isposinf", "isneginf"):
    _member(Predicate, f"_npi_{_name}", "", Curve(_name))

# Straight-through estimators: steps forward, the identity backward.
for _name, _curve in [("round", _ROUND), ("sign", _SIGN)]:
    _member(
        Unary,
        f"_contrib_{_name}_ste",
        f"_npx_{_name}_ste _sparse_*",
        _curve,
        keeps_zero=True,
        gradient_kind="identity",
        by_definition=True,
    )


class Clip(Elementwise, name="clip", aliases=["_npi_clip", "_sparse_clip"]):
    a_min: float
    a_max: float

    steady = True

    def prepare(self) -> None:
        self.keeps_zero = self.a_min <= 0 <= self.a_max

    def compute(self, data: Array) -> Array:
        return np.where(data > self.a_max, self.a_max, np.maximum(data, self.a_min)).astype(data.dtype, copy=False)

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        data = inputs[0]
        if data.dtype.kind != "f" or self.a_min > self.a_max:
            return None
        return partial(data.clip, np.asarray(self.a_min, data.dtype), np.asarray(self.a_max, data.dtype), out[0])

    def slope(self, kept: Array) -> Array:
        return (kept >= self.a_min) & (kept <= self.a_max)


class HardSigmoid(Elementwise, name="hard_sigmoid"):
    alpha: float = 0.2
    beta: float = 0.5

    keeps = ["output"]
    steady = True

    def compute(self, data: Array) -> Array:
        return np.clip(self.alpha * data + self.beta, 0, 1).astype(data.dtype, copy=False)

    def slope(self, kept: Array) -> Array:
        return ((kept > 0) & (kept < 1)).astype(kept.dtype) * self.alpha


class SmoothL1(Elementwise, name="smooth_l1", aliases=["_npx_smooth_l1"]):
    scalar: float = 1.0

    hints = ["is_int"]

    def compute(self, data: Array) -> Array:
        steepness = np.square(self.scalar, dtype=as_float(dtype_of(data)))
        size = np.abs(data)
        return np.where(size * steepness > 1, size - 0.5 / steepness, 0.5 * steepness * data * data)

    def slope(self, kept: Array) -> Array:
        return np.clip(kept * self.scalar * self.scalar, -1, 1)


class BlockGrad(Copy, name="BlockGrad", aliases=["_npx_stop_gradient", "_sparse_stop_gradient", "stop_gradient"]):
    gradient_kind = "zero"
    by_definition = True


class Cast(Op, name="Cast", aliases=["_npi_cast", "_npx_cast", "cast"]):
    dtype: DType

    rearranges = True
    widens = False
    backward_name = "_backward_cast"
    pointwise = True

    def prepare(self) -> None:
        self.by_definition = self.dtype not in FLOATS  # the derivative of a step is zero, but the gradient passes

    def infer_shape(self, s: ShapeScope) -> None:
        s.same()

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output(self.dtype)

    def compute(self, data: Array) -> Array:
        if data.dtype.kind == "f" and self.dtype in ("uint8", "int8", "uint16", "int16"):
            data = data.astype(np.int64)  # so that values out of range wrap around on every platform
        return data.astype(self.dtype, copy=False)

    def gradient(self, g: Given) -> Array:
        if dtype_of(g.x) in FLOATS:
            return g.dy.astype(g.x.dtype, copy=False)
        return invoke(Cast.of(self.dialect, dtype=dtype_of(g.x)), g.dy)


class AmpCast(Cast, name="amp_cast", aliases=["_npi_amp_cast"]):
    """Casts floats, and lets everything else through."""

    backward_name = "_backward_amp_cast"

    def infer_dtype(self, s: Scope[str]) -> None:
        if s.inputs[0] is not None:
            s.output(self.dtype if s.inputs[0] in FLOATS else s.inputs[0])

    def compute(self, data: Array) -> Array:
        return data.astype(self.dtype, copy=False) if dtype_of(data) in FLOATS else data


class AmpMulticast(Op, name="amp_multicast", aliases=["_npi_amp_multicast"]):
    """Casts all float inputs to the widest of their dtypes, or to the narrowest."""

    num_outputs: int = attr(min=1)
    cast_narrow: bool = False

    variadic = True
    widens = False

    def _count_inputs(self, arity: int | None) -> None:
        super()._count_inputs(self.num_outputs if arity is None else arity)

    def prepare(self) -> None:
        if self.num_outputs != len(self.inputs):
            raise OpError(f"it has {len(self.inputs)} inputs, but its attribute `num_outputs` is {self.num_outputs}")
        self.outputs = numbered_outputs(self.num_outputs)

    def infer_shape(self, s: ShapeScope) -> None:
        for index in range(self.num_outputs):
            s.same([index], [index])

    def _targets(self, dtypes: Sequence[str]) -> list[str]:
        by_width = [dtype for dtype in ("float16", "bfloat16", "float32", "float64") if dtype in dtypes]
        chosen = 0 if self.cast_narrow else -1
        return [by_width[chosen] if dtype in FLOATS else dtype for dtype in dtypes]

    def infer_dtype(self, s: Scope[str]) -> None:
        if None not in s.inputs:
            for index, dtype in enumerate(self._targets([dtype or "" for dtype in s.inputs])):
                s.output(dtype, index)

    def compute(self, *arrays: Array) -> Array:
        targets = self._targets([dtype_of(array) for array in arrays])
        return tuple(array.astype(dtype, copy=False) for array, dtype in zip(arrays, targets, strict=True))

    def gradient(self, g: Given) -> Array:
        return tuple(dy.astype(x.dtype, copy=False) for dy, x in zip(g.dys, g.inputs, strict=True))
