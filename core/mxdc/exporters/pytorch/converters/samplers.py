"""Random numbers. Each distribution is a formula of its parameters and of noise with the output's shape."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from math import prod

from mxdc.exporters.pytorch.draft import DEVICE, Operand, cast, dtype_code
from mxdc.exporters.pytorch.registry import Call, converts
from mxdc.exporters.pytorch.spelling import call_of, number, reshaped, tuple_of
from mxdc.exporters.registry import Refusal
from mxdc.ops.base.op import Op
from mxdc.ops.random.classic import Categorical, Fixed, Like, PerElement, RandomIntegers
from mxdc.ops.random.numpy_style import Bernoulli, Transformed

# The fields are the parameters in order, and `like`, which is a tensor of the output's shape.
_UNIT = "torch.rand_like({like})"
_EXPONENTIAL = f"-torch.log1p(-{_UNIT})"
_UNIFORM = f"{_UNIT} * ({{1}} - {{0}}) + {{0}}"
_NORMAL = "torch.randn_like({like}) * {1} + {0}"
_GAMMA = "torch._standard_gamma(torch.zeros_like({like}) + {0})"
_SPREAD = "({1} + 1e-10)"  # Without any, the counts follow the Poisson distribution.
_CLASSIC = {
    "uniform": _UNIFORM,
    "normal": _NORMAL,
    "gamma": f"{_GAMMA} * {{1}}",
    "exponential": f"{_EXPONENTIAL} / {{0}}",
    "poisson": "torch.poisson(torch.zeros_like({like}) + {0})",
    "negative_binomial": f"torch.poisson({_GAMMA} * (1 - {{1}}) / {{1}})",
    "generalized_negative_binomial": f"torch.poisson({_GAMMA.replace('{0}', f'1 / {_SPREAD}')} * {_SPREAD} * {{0}})",
}
_NUMPY = {
    "_npi_uniform _npi_uniform_n": _UNIFORM,
    "_npi_normal _npi_normal_n": _NORMAL,
    "_npi_gamma": _CLASSIC["gamma"],
    "_npi_logistic": f"torch.logit({_UNIT}, 1e-12) * {{1}} + {{0}}",
    "_npi_laplace": f"({_EXPONENTIAL} + torch.log1p(-{_UNIT})) * {{1}} + {{0}}",
    "_npi_gumbel": f"{{0}} - torch.log(-torch.log({_UNIT}.clamp(min=1e-30))) * {{1}}",
    "_npi_exponential": f"{_EXPONENTIAL} * {{0}}",
    "_npi_rayleigh": f"torch.sqrt({_EXPONENTIAL} * 2) * {{0}}",
    "_npi_weibull": f"({_EXPONENTIAL}) ** (1 / {{0}})",
    "_npi_powerd": f"{_UNIT} ** (1 / {{0}})",
    "_npi_pareto": f"torch.expm1({_EXPONENTIAL} / {{0}})",
}


def _drawn(call: Call[Op], formula: str, like: str, parameters: Iterable[object]) -> str:
    values = formula.format(*parameters, like=like)
    return values if "float" in call.dtype else cast(values, call.dtype)


def _empty(call: Call[Op], dims: Iterable[object]) -> str:
    dtype = dtype_code(call.dtype if "float" in call.dtype else "float32")
    return call.let("like", call_of("torch.empty", tuple_of(dims), dtype=dtype, device=DEVICE))


def _from_attributes(formula: str, call: Call[Fixed | Like], like: Operand | None = None) -> str:
    template = _empty(call, call.output_dims()) if like is None else str(like)
    return _drawn(call, formula, template, map(number, call.op.values()))


def _for_each_element(formula: str, call: Call[PerElement], *parameters: Operand) -> str:
    added = "".join(", None" for _ in call.op.shape)
    lined_up = [f"{each.to(call.dtype)}.detach()" + (added and f"[...{added}]") for each in parameters]
    like = _empty(call, [*parameters[0].dims, *call.op.shape]) if added else parameters[0].to(call.dtype)
    return _drawn(call, formula, like, lined_up)


def _broadcast_like(call: Call[Transformed], inputs: Sequence[Operand]) -> str:
    op = call.op
    if not inputs or (op.size is not None and not op.batched and min(op.size, default=0) >= 0):
        return _empty(call, call.output_dims())
    rank = max(x.ndim for x in inputs)
    total = Operand(call.let("like", " + ".join(map(str, inputs))), call.shape[len(call.shape) - rank :], call.dtype)
    return _empty(call, [*call.shape[: len(call.shape) - rank], *total.dims])


def _numpy_style(formula: str, call: Call[Transformed], *inputs: Operand) -> str:
    op = call.op
    suffix = ".detach()" if op.gradient_kind == "zero" else ""
    given = {name: x.to(call.dtype) + suffix for name, x in zip(op.given, inputs, strict=True)}
    parameters = [given.get(name) or number(getattr(op, name)) for name in op.parameters]
    return _drawn(call, formula, _broadcast_like(call, inputs), parameters)


for _name, _formula in _CLASSIC.items():
    converts(f"_random_{_name}", f"_random_{_name}_like")(partial(_from_attributes, _formula))
    converts(f"_sample_{_name}", floats_only=True)(partial(_for_each_element, _formula))
for _name, _formula in _NUMPY.items():
    converts(_name)(partial(_numpy_style, _formula))


@converts(Bernoulli)
def bernoulli(call: Call[Bernoulli], *inputs: Operand) -> str:
    op = call.op
    stated = op.stated_chance
    noise = _UNIT.format(like=_broadcast_like(call, inputs))
    chance = inputs[0] if stated is None else number(stated)
    return cast(f"{noise}.logit() < {chance}" if op.is_logit else f"{noise} < {chance}", call.dtype)


@converts(RandomIntegers)
def integers(call: Call[RandomIntegers]) -> str:
    dims = tuple_of(call.output_dims())
    return call_of("torch.randint", call.op.low, call.op.high, dims, dtype=dtype_code(call.dtype), device=DEVICE)


@converts(Categorical, floats_only=True)
def categorical(call: Call[Categorical], weights: Operand, *others: Operand) -> list[str]:
    if others:
        raise Refusal("counts the draws of each class")
    rows = call.let("weights", reshaped(weights, [-1, weights.dims[-1]]))
    classes = call.let("classes", f"torch.multinomial({rows}, {prod(call.op.shape)}, replacement=True)")
    dims = [*weights.dims[:-1], *call.op.shape] or call.shape
    return [reshaped(cast(classes, call.dtype), dims), reshaped(f"{rows}.gather(1, {classes}).log()", dims)]


@converts("_shuffle")
def shuffle(call: Call, x: Operand) -> str:
    return f"{x}[torch.randperm({x}.shape[0], device={x}.device)].detach()"
