"""Functions of one or two values, casts and choices."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from math import inf, log, pi
from operator import add, and_, ge, gt, le, lt, mul, or_, sub, xor

from mxdc.arrays import FLOATS
from mxdc.exporters.onnx.converters import functions as f
from mxdc.exporters.onnx.registry import Call, converts
from mxdc.exporters.onnx.values import Value, fixed
from mxdc.exporters.registry import Refusal
from mxdc.lazy import np
from mxdc.ops.base.registry import all_ops
from mxdc.ops.common import elementwise
from mxdc.ops.common.axes import promoted
from mxdc.ops.contrib.small import Quadratic
from mxdc.ops.math.binary import Binary, MixedTest
from mxdc.ops.math.numpy_math import Around, NanToNum
from mxdc.ops.math.scalar import Scalar
from mxdc.ops.math.unary import Clip, HardSigmoid, SmoothL1
from mxdc.ops.math.where import NumpyWhere, WhereElseScalar, WhereScalars
from mxdc.ops.nn.activation import Activation
from mxdc.ops.nn.leaky_relu import LeakyReLU, slope_shape

Unary = Callable[[Value], Value]
Pair = Callable[[Value, Value], Value]


def _direct(op_type: str) -> Callable[..., Value]:
    return lambda first, *others: first.apply(op_type, *others)


# Integers stay integers in these.
_EXACT: dict[str, Unary] = {
    "relu": _direct("Relu"),
    "negative": _direct("Neg"),
    "abs": abs,
    "absolute": abs,
    "square": lambda x: x * x,
    "sign": f.sign,
    "logical_not": lambda x: ~x.astype("bool"),
    "bitwise_not": lambda x: ~x if x.dtype == "bool" else x.apply("BitwiseNot"),
    "floor": Value.floor,
    "ceil": lambda x: x.apply("Ceil") if x.is_float else x,
    "trunc": f.trunc,
    "fix": f.trunc,
    "round": f.round_away,
    "rint": lambda x: (x - x.floor() <= 0.5).where(x.floor(), x.floor() + 1) if x.is_float else x,
}
_REAL: dict[str, Unary] = {
    **{
        name: _direct(name.title())
        for name in ["sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "erf"]
    },
    **{name: _direct(name.title()) for name in ("sigmoid", "softsign", "reciprocal")},
    **{f"arc{name}": _direct(f"A{name}") for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    "softrelu": _direct("Softplus"),
    "log_sigmoid": lambda x: -(-x).apply("Softplus"),
    "mish": lambda x: x * x.apply("Softplus").apply("Tanh"),
    "rsqrt": lambda x: x.sqrt().apply("Reciprocal"),
    "cbrt": f.cbrt,
    "rcbrt": lambda x: f.cbrt(x).apply("Reciprocal"),
    "log2": lambda x: x.log() / log(2),
    "log10": lambda x: x.log() / log(10),
    "log1p": f.log1p,
    "expm1": f.expm1,
    "degrees": lambda x: x * (180 / pi),
    "radians": lambda x: x * (pi / 180),
    "erfinv": f.erfinv,
    "gamma": f.gamma,
    "gammaln": f.gammaln,
    "digamma": f.digamma,
    "isnan": f.isnan,
    "isinf": lambda x: abs(x).equals(inf),
    "isfinite": f.isfinite,
    "isposinf": lambda x: x.equals(inf),
    "isneginf": lambda x: x.equals(-inf),
}
_SAFE_IN_HALF = ("relu", "sigmoid", "tanh")  # the others may overflow on the way, as softrelu's e^x does from 12 on


def _unary(name: str, call: Call, x: Value) -> Value:
    if name in _EXACT:
        return _EXACT[name](x)
    if call.dtype not in FLOATS and call.dtype != "bool":
        raise Refusal(f"exports for floats only, and its result is {call.dtype}")
    return _REAL[name](x if x.is_float else x.astype("float32"))


_SPELLINGS = {cls.name for cls in all_ops() if not cls.random}  # `_npi_gamma` is a sampler
for _name in (*_EXACT, *_REAL):
    for _form in _SPELLINGS & {_name, f"_npi_{_name}", f"_npx_{_name}", f"_contrib_{_name}_ste"}:
        converts(_form, keeps_half=_name in _SAFE_IN_HALF)(partial(_unary, _name))


@converts(Activation, keeps_half=True)
def activation(call: Call[Activation], x: Value) -> Value:
    if x.dtype == "float16" and call.op.act_type not in _SAFE_IN_HALF:
        x = x.astype("float32")
    return _unary(call.op.act_type, call, x)


@converts(LeakyReLU, floats_only=True)
def leaky(call: Call[LeakyReLU], x: Value, gamma: Value | None = None) -> Value:
    op = call.op
    if op.act_type == "gelu":
        return x * ((x / 2**0.5).apply("Erf") + 1) * 0.5
    if op.act_type == "selu":
        return x.apply("Selu")
    if op.act_type == "elu":
        return x.apply("Elu", alpha=float(op.slope))
    if gamma is not None:
        return x.apply("PRelu", gamma.reshape(slope_shape(fixed(gamma.dims, "sizes for its slopes"), x.shape)))
    return x.apply("LeakyRelu", alpha=float(op.fixed_slope))


def _logical(function: Pair) -> Pair:
    return lambda a, b: function(a.astype("bool"), b.astype("bool"))


def _bitwise(name: str) -> Pair:
    return lambda a, b: a.apply(name if a.dtype == "bool" else f"Bitwise{name}", b)


def _on_floats(function: Pair) -> Pair:
    return lambda a, b: function(a, b) if a.is_float else function(a.astype("float64"), b.astype("float64"))


def _ignoring_nan(function: Pair) -> Pair:
    return lambda a, b: f.isnan(a).where(b, f.isnan(b).where(a, function(a, b))) if a.is_float else function(a, b)


# By the name of numpy's function.
_PAIRS: dict[str, Pair] = {
    "add": add, "subtract": sub, "multiply": mul, "divide": f.divide, "power": f.power,
    "mod": f.mod, "fmod": f.fmod, "floor_divide": f.floor_divide,
    "maximum": Value.maximum, "minimum": Value.minimum,
    "fmax": _ignoring_nan(Value.maximum), "fmin": _ignoring_nan(Value.minimum),
    "hypot": f.hypot, "arctan2": _on_floats(f.arctan2), "copysign": _on_floats(f.copysign),
    "ldexp": _on_floats(lambda a, b: a * b.builder.op("Pow", 2.0, b)), "logaddexp": _on_floats(f.logaddexp),
    "equal": Value.equals, "not_equal": lambda a, b: ~a.equals(b),
    "greater": gt, "greater_equal": ge, "less": lt, "less_equal": le,
    "logical_and": _logical(and_), "logical_or": _logical(or_), "logical_xor": _logical(xor),
    "bitwise_and": _bitwise("And"), "bitwise_or": _bitwise("Or"), "bitwise_xor": _bitwise("Xor"),
}  # fmt: skip
_UNNAMED = {elementwise.MOD: "mod", elementwise.FMOD: "fmod", elementwise.LDEXP: "ldexp"}


def _refuse_scattering(call: Call) -> None:
    if call.has_sparse_input and call.op.name.startswith("_scatter_"):
        raise Refusal("acts on the stored values of a sparse array, and ONNX gets it dense")


def _binary(function: Pair, call: Call[Binary], a: Value, b: Value) -> Value:
    _refuse_scattering(call)
    dtype = promoted(a.dtype, b.dtype) if isinstance(call.op, MixedTest) else call.dtype
    if dtype == "float16" and function not in (add, sub, mul):
        dtype = "float32"
    return function(a.astype(dtype), b.astype(dtype))


def _with_number(function: Pair, call: Call[Scalar], x: Value) -> Value:
    _refuse_scattering(call)
    dtype = call.op.working_dtype(x.dtype)
    x = x.astype(dtype)
    number = call.builder.scalar(call.op.scalar, dtype)
    return function(number, x) if call.op.flipped else function(x, number)


for _cls in all_ops():
    _function = getattr(_cls, "function", None) if issubclass(_cls, Binary | Scalar) else None
    if _function and (_pair := _PAIRS.get(_function.ufunc or _UNNAMED.get(_function, ""))):
        _of_arrays = issubclass(_cls, Binary)
        converts(_cls.name, keeps_half=_of_arrays)(partial(_binary if _of_arrays else _with_number, _pair))


@converts("add_n _grad_add")
def add_n(call: Call, *terms: Value) -> Value:
    return reduce(add, terms)


@converts(
    "_copy _copyto BlockGrad cast_storage _identity_with_attr_like_rhs _contrib_gradientmultiplier", keeps_half=True
)
def identity(call: Call, x: Value, *_: Value) -> Value:
    return x


@converts("Cast amp_cast", keeps_half=True)
def cast(call: Call, x: Value) -> Value:
    wraps_around = x.is_float and call.dtype in ("uint8", "int8", "uint16", "int16")
    return x.astype("int64") if wraps_around else x


@converts("amp_multicast", keeps_half=True)
def multicast(call: Call, *values: Value) -> list[Value]:
    return list(values)


@converts(Clip)
def clip(call: Call[Clip], x: Value) -> Value:
    low = call.op.a_min
    high = call.op.a_max
    wide = x if x.is_float else x.astype("float64")
    return wide.clip(low, high) if low <= high else (wide > high).where(high, wide.maximum(low))


@converts(HardSigmoid)
def hard_sigmoid(call: Call[HardSigmoid], x: Value) -> Value:
    return (f.real(x) * float(call.op.alpha) + float(call.op.beta)).clip(0, 1)


@converts(SmoothL1)
def smooth_l1(call: Call[SmoothL1], x: Value) -> Value:
    x = f.real(x)
    steepness = float(call.op.scalar) ** 2
    return (abs(x) * steepness > 1).where(abs(x) - (0.5 / steepness if steepness else inf), x * x * (0.5 * steepness))


@converts(Quadratic)
def quadratic(call: Call[Quadratic], x: Value) -> Value:
    x = f.real(x)
    a, b, c = map(float, (call.op.a, call.op.b, call.op.c))
    return x * (x * a + b) + c


@converts(Around)
def around(call: Call[Around], x: Value) -> Value:
    decimals: int = call.op.decimals if call.op.decimal is None else call.op.decimal
    if decimals >= 0:
        return (x * 10.0**decimals).apply("Round") / 10.0**decimals if x.is_float else x
    return (f.real(x) / 10.0**-decimals).apply("Round") * 10.0**-decimals


@converts(NanToNum, keeps_half=True)
def nan_to_num(call: Call[NanToNum], x: Value) -> Value:
    if not x.is_float:
        return x
    op = call.op
    most = float(np.finfo(x.dtype).max)
    result = x.equals(inf).where(most if op.posinf is None else op.posinf, x)
    return f.isnan(x).where(op.nan, x.equals(-inf).where(-most if op.neginf is None else op.neginf, result))


@converts(NumpyWhere)
def where(call: Call[NumpyWhere], condition: Value, *branches: Value) -> Value:
    op = call.op
    if isinstance(op, WhereScalars):
        return condition.where(call.builder.scalar(op.x, call.dtype), op.y)
    if isinstance(op, WhereElseScalar):
        return condition.where(*((branches[0], op.scalar) if "x" in op.inputs else (op.scalar, branches[0])))
    if op.name == "where":
        condition = condition.expand_dims(*range(condition.ndim, branches[0].ndim))
    return condition.where(*(branch.astype(call.dtype) for branch in branches))
