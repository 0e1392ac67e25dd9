"""Functions of one or two values, casts and choices. Ties send the gradient where MXNet sends it."""

from __future__ import annotations

from functools import partial

from mxdc.exporters.pytorch.draft import Operand, cast, dtype_code
from mxdc.exporters.pytorch.registry import Call, converts
from mxdc.exporters.pytorch.spelling import call_of, number, real, unless
from mxdc.exporters.registry import Refusal
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import all_ops
from mxdc.ops.common import elementwise
from mxdc.ops.common.axes import promoted
from mxdc.ops.contrib.small import GradientMultiplier, Quadratic
from mxdc.ops.math.binary import Binary, MixedTest
from mxdc.ops.math.numpy_math import Around, NanToNum
from mxdc.ops.math.scalar import Scalar
from mxdc.ops.math.sums import AddN
from mxdc.ops.math.unary import Clip, HardSigmoid, SmoothL1
from mxdc.ops.math.where import NumpyWhere, WhereElseScalar, WhereScalars
from mxdc.ops.nn.activation import Activation

_OWN_NAMES = (
    "abs ceil cos cosh erf erfinv exp expm1 floor log log10 log1p log2 reciprocal rsqrt sigmoid sign sin sinh sqrt "
    "digamma square tan tanh trunc arccos arccosh arcsin arcsinh arctan arctanh"
)
_UNARY = {name: f"torch.{name}({{}})" for name in _OWN_NAMES.split()} | {
    "absolute": "torch.abs({})",
    "degrees": "torch.rad2deg({})",
    "fix": "torch.trunc({})",
    "gammaln": "torch.lgamma({})",
    "log_sigmoid": "F.logsigmoid({})",
    "mish": "F.mish({})",
    "negative": "-{}",
    "radians": "torch.deg2rad({})",
    "relu": "F.relu({})",
    "softrelu": "F.softplus({})",
    "softsign": "F.softsign({})",
    "cbrt": "{0}.sign() * {0}.abs() ** (1 / 3)",
    "rcbrt": "{0}.sign() * {0}.abs() ** (-1 / 3)",
    "gamma": "gamma_function({})",
    "round": "round_away({})",
    "rint": "torch.ceil({} - 0.5)",
}
_PREDICATES = ("isnan", "isinf", "isfinite", "isposinf", "isneginf", "logical_not", "bitwise_not")
_ON_INTEGERS = ("abs", "absolute", "negative", "relu", "sign", "square")


def _unary(name: str, call: Call, x: Operand) -> str:
    if name in _PREDICATES:
        result = f"torch.{name}({x})"
        return result if call.dtype == "bool" or name == "bitwise_not" else cast(result, call.dtype)
    if "float" not in call.dtype and (name not in _ON_INTEGERS or call.dtype == "bool"):
        raise Refusal(f"exports for floats only, and its result is {call.dtype}")
    return _UNARY[name].format(x.to(call.dtype))


_SPELLINGS = {cls.name for cls in all_ops() if not cls.random}  # `_npi_gamma` is a sampler.
for _name in (*_UNARY, *_PREDICATES):
    converts(*_SPELLINGS & {_name, f"_npi_{_name}", f"_npx_{_name}"})(partial(_unary, _name))


@converts(Activation)
def activation(call: Call[Activation], x: Operand) -> str:
    return _unary(call.op.act_type, call, x)


# By the name of numpy's function.
_ARITHMETIC = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**", "mod": "%"}
_TESTS = {"equal": "==", "not_equal": "!=", "greater": ">", "greater_equal": ">=", "less": "<", "less_equal": "<="}
_LOGICAL = {"logical_and": "&", "logical_or": "|", "logical_xor": "^"}
_BITWISE = {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}
_ON_FLOATS = ("hypot", "arctan2", "copysign", "logaddexp")
_EXTREMES = {"maximum": "<", "minimum": ">"}


def _combined(name: str, call: Call, a: str, b: str, dtype: str) -> str:
    """Both operands have `dtype`."""
    if name in _TESTS or name in _LOGICAL:
        truth = f"{a} {_TESTS[name]} {b}" if name in _TESTS else f"({a} != 0) {_LOGICAL[name]} ({b} != 0)"
        return truth if call.dtype == "bool" else cast(truth, call.dtype)
    if name in _BITWISE:
        return f"{a} {_BITWISE[name]} {b}"
    if dtype == "bool" or (name in ("power", *_ON_FLOATS) and "float" not in dtype):
        raise Refusal(f"does not export for {dtype}")
    if name in _ON_FLOATS:
        return f"torch.{name}({a}, {b})"
    if name == "floor_divide":
        return f'torch.where({b} == 0, 0, torch.div({a}, {b}.masked_fill({b} == 0, 1), rounding_mode="floor"))'
    if name in _EXTREMES:  # torch.maximum would halve the gradient between equal values
        return f"torch.where({a} {_EXTREMES[name]} {b}, {b}, {a})"
    if name == "divide" and "float" not in dtype:
        return f'torch.div({a}, {b}, rounding_mode="trunc")'
    return f"{a} {_ARITHMETIC[name]} {b}"


def _remainder(a: str, b: str) -> str:
    """MXNet's remainder is 0 where the divisor is 0."""
    return f"torch.where({b} == 0, 0, {a} % {b}.masked_fill({b} == 0, 1))"


def _binary(name: str, call: Call[Binary], a: Operand, b: Operand) -> str:
    dtype = promoted(a.dtype, b.dtype) if isinstance(call.op, MixedTest) else call.dtype
    if name == "mod" and dtype != "bool":
        return _remainder(a.to(dtype), b.to(dtype))
    return _combined(name, call, a.to(dtype), b.to(dtype), dtype)


def _scalar(value: float, dtype: str) -> str:
    """Spell the scalar as MXNet casts it to `dtype`."""
    if "float" in dtype:
        return number(value)
    if not abs(value) < 1 << 31 or (dtype in ("int8", "uint8", "int16") and not 0 <= value < 128):
        raise Refusal(f"has a number that may not fit {dtype}")
    return number(int(value))


def _with_number(name: str, call: Call[Scalar], x: Operand) -> str:
    op = call.op
    dtype = op.working_dtype(x.dtype)
    data = x.to(dtype)
    value = _scalar(op.scalar, dtype)
    if name in _EXTREMES:
        return f"{data}.clamp({'min' if name == 'maximum' else 'max'}={value})"
    if name in (*_ON_FLOATS, *_LOGICAL, "floor_divide"):  # These take no numbers.
        value = call.let("number", f"torch.full_like({data}, {value})")
    if name == "mod" and op.flipped:
        return _remainder(f"torch.full_like({data}, {value})", data)
    if name in ("mod", "divide") and value == "0" and not op.flipped and (name == "mod" or "float" not in dtype):
        raise Refusal("divides by zero")
    return _combined(name, call, value, data, dtype) if op.flipped else _combined(name, call, data, value, dtype)


for _cls in all_ops():
    if issubclass(_cls, Binary | Scalar) and not _cls.name.startswith("_scatter_"):
        _function = getattr(_cls, "function", None)
        _name = "mod" if _function is elementwise.MOD else getattr(_function, "ufunc", "")
        if _name in (*_ARITHMETIC, *_TESTS, *_LOGICAL, *_BITWISE, *_ON_FLOATS, *_EXTREMES, "floor_divide"):
            converts(_cls.name)(partial(_binary if issubclass(_cls, Binary) else _with_number, _name))


@converts(AddN)
def add_n(call: Call, *terms: Operand) -> str:
    return (
        " + ".join(map(str, terms))
        if len(terms) < 8 or "float" not in call.dtype
        else f"torch.stack([{', '.join(map(str, terms))}]).sum(0)"
    )


@converts("_copy _copyto cast_storage _identity_with_attr_like_rhs")
def identity(call: Call, x: Operand, *_: Operand) -> str:
    return x.to(call.dtype)


@converts("BlockGrad")
def block_gradient(call: Call, x: Operand) -> str:
    return f"{x}.detach()"


@converts("Cast amp_cast")
def cast_to(call: Call, x: Operand) -> str:
    if x.is_learned and "float" not in call.dtype:
        call.remark("MXNet passes a gradient through a cast to integers, and PyTorch does not.")
    if x.is_float and call.dtype in ("uint8", "int8", "int16"):  # so that what is out of range wraps around
        return cast(x.to("int64"), call.dtype)
    return x.to(call.dtype)


@converts(Clip, floats_only=True)
def clip(call: Call[Clip], x: Operand) -> str:
    if call.op.a_min > call.op.a_max:
        raise Refusal("has an `a_min` above its `a_max`")
    return f"{x}.clamp({number(call.op.a_min)}, {number(call.op.a_max)})"


@converts(HardSigmoid, floats_only=True)
def hard_sigmoid(call: Call[HardSigmoid], x: Operand) -> str:
    return f"F.hardtanh({x} * {number(call.op.alpha)} + {number(call.op.beta)}, 0.0, 1.0)"


@converts(NumpyWhere)
def where(call: Call[NumpyWhere], condition: Operand, *branches: Operand) -> str:
    op = call.op
    truth = condition.to("bool")
    choices = [branch.to(call.dtype) for branch in branches]
    if op.name == "where" and condition.ndim < branches[0].ndim:
        truth += f"[:{', None' * (branches[0].ndim - 1)}]"
    if isinstance(op, WhereScalars):
        choices = [f"torch.full_like({truth}, {number(op.x)}, dtype={dtype_code(call.dtype)})", number(op.y)]
    if isinstance(op, WhereElseScalar):
        if call.dtype == "bool":
            raise Refusal("does not export for bool")
        choices.insert(1 if "x" in op.inputs else 0, _scalar(op.scalar, call.dtype))
    return call_of("torch.where", truth, *choices)


@converts(SmoothL1, floats_only=True)
def smooth_l1(call: Call[SmoothL1], x: Operand) -> str:
    if not call.op.scalar:
        raise Refusal("has a `scalar` of 0")
    beta = unless(real(call.op.scalar**-2), 1.0)
    return call_of("F.smooth_l1_loss", x, f"torch.zeros_like({x})", reduction='"none"', beta=beta)


@converts(Quadratic, floats_only=True)
def quadratic(call: Call[Quadratic], x: Operand) -> str:
    return f"{x} * ({x} * {number(call.op.a)} + {number(call.op.b)}) + {number(call.op.c)}"


@converts(GradientMultiplier, floats_only=True)
def gradient_multiplier(call: Call[GradientMultiplier], x: Operand) -> str:
    return f"scale_gradient({x}, {real(call.op.scalar)})"


@converts("_contrib_round_ste _contrib_sign_ste", floats_only=True)
def straight_through(call: Call[Op], x: Operand) -> str:
    return f"{'round_away' if 'round' in call.op.name else 'torch.sign'}({x}.detach()) + ({x} - {x}.detach())"


@converts(Around, floats_only=True)
def around(call: Call[Around], x: Operand) -> str:
    return f"torch.round({x}, decimals={call.op.decimals if call.op.decimal is None else call.op.decimal})"


@converts(NanToNum, floats_only=True)
def nan_to_num(call: Call[NanToNum], x: Operand) -> str:
    limits = {name: real(value) for name in ("posinf", "neginf") if (value := getattr(call.op, name)) is not None}
    return call_of(f"{x}.nan_to_num", real(call.op.nan), **limits)
