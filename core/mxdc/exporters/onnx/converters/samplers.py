"""Random numbers. ONNX draws uniform and normal ones, and every other distribution is made from these."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

from mxdc.exporters.onnx.converters.functions import gammaln
from mxdc.exporters.onnx.converters.indexing import one_hot_mask, ranked, take_along
from mxdc.exporters.onnx.registry import Call, converts
from mxdc.exporters.onnx.values import Dim, Size, Value, fixed
from mxdc.lazy import np
from mxdc.ops.nn.dropout import Dropout
from mxdc.ops.random.classic import Categorical, Fixed, Like, PerElement, RandomIntegers
from mxdc.ops.random.numpy_style import Bernoulli, Transformed

Dims = Sequence[Dim]

# A rejection method gets a fixed number of tries. All of them fail less than once in 10^9 draws.
_GAMMA_TRIES = 8
_POISSON_TRIES = 16
_SMALL_RATE = 10  # below it, a Poisson count is looked up among the first `_SMALL_COUNTS`
_SMALL_COUNTS = 40


def _noise(call: Call, kind: str, dims: Dims) -> Value:
    return call.builder.random(kind, dims, "float64" if call.dtype == "float64" else "float32")


def _unit(call: Call, dims: Dims) -> Value:
    """Draw uniform numbers that are never 0 or 1, so that logarithms are finite."""
    noise = _noise(call, "Uniform", dims)
    limits = np.finfo(noise.dtype)
    return noise.clip(float(limits.tiny), 1 - float(limits.epsneg))


def _standard_exponential(call: Call, dims: Dims) -> Value:
    return -_unit(call, dims).log()


def _first_accepted(candidates: Value, accepted: Value) -> Value:
    """The tries are along the first axis."""
    first = accepted.astype("int32").apply("ArgMax", axis=0, keepdims=1)
    return take_along(candidates, first, 0).squeeze(0)


def _uniform(call: Call, dims: Dims, low: Value, high: Value) -> Value:
    return _noise(call, "Uniform", dims) * (high - low) + low


def _normal(call: Call, dims: Dims, mean: Value, deviation: Value) -> Value:
    return _noise(call, "Normal", dims) * deviation + mean


def _gamma(call: Call, dims: Dims, shape: Value, scale: Value) -> Value:
    """This is Marsaglia and Tsang's method. A shape below 1 is raised by 1, and the draw is shrunk to match."""
    is_small = shape < 1
    centre = (is_small.where(shape + 1, shape) - 1 / 3).astype("float64")
    normal = _noise(call, "Normal", (_GAMMA_TRIES, *dims)).astype("float64")
    units = _unit(call, (_GAMMA_TRIES + 1, *dims))
    root = (normal / (centre * 9).sqrt() + 1).maximum(0)
    cube = root * root * root
    accepted = units[1:].astype("float64").log() < normal * normal / 2 + centre * (1 - cube + cube.log())
    drawn = (_first_accepted(cube, accepted) * centre).astype(shape.dtype)
    return drawn * is_small.where(units.take(0) ** (1 / shape), 1) * scale


def _poisson_small(unit: Value, rate: Value) -> Value:
    """Count the steps of the distribution function that lie below `unit`."""
    counts = np.arange(_SMALL_COUNTS, dtype="float64")
    log_factorials = np.cumsum(np.log(np.maximum(counts, 1)))
    rate = rate.maximum(1e-300).expand_dims(-1)
    chances = (rate.log() * counts - rate - log_factorials).exp()
    steps = chances.apply("CumSum", rate.builder.scalar(-1, "int64"))
    return (steps < unit.expand_dims(-1)).astype("float64").reduce("Sum", [-1], keepdims=False)


def _poisson_large(u: Value, v: Value, rate: Value) -> Value:
    """This is Hörmann's transformed rejection, with the constants of his paper."""
    b = rate.sqrt() * 2.53 + 0.931
    a = b * 0.02483 - 0.059
    margin = 0.5 - abs(u - 0.5)
    counts = ((a * 2 / margin + b) * (u - 0.5) + rate + 0.43).floor()
    hat = (v * (1.1328 / (b - 3.4) + 1.1239) / (a / (margin * margin) + b)).log()
    accepted = (counts >= 0) & (hat <= counts * rate.log() - rate - gammaln(counts.maximum(0) + 1))
    return _first_accepted(counts.maximum(0), accepted)


def _poisson(call: Call, dims: Dims, rate: Value) -> Value:
    rate = rate.astype("float64")
    units = _unit(call, (2, _POISSON_TRIES, *dims)).astype("float64")
    many = _poisson_large(units.take(0), units.take(1), rate.maximum(_SMALL_RATE))
    return (rate < _SMALL_RATE).where(_poisson_small(units.take(0).take(0), rate), many)


def _negative_binomial(call: Call, dims: Dims, failures: Value, chance: Value) -> Value:
    return _poisson(call, dims, _gamma(call, dims, failures, (1 - chance) / chance))


def _generalized_negative_binomial(call: Call, dims: Dims, mean: Value, spread: Value) -> Value:
    spread = spread.maximum(1e-10)  # at 0 it is the Poisson distribution
    return _poisson(call, dims, _gamma(call, dims, 1 / spread, spread * mean))


def _logistic(call: Call, dims: Dims, centre: Value, scale: Value) -> Value:
    unit = _unit(call, dims)
    return (unit / (1 - unit)).log() * scale + centre


def _laplace(call: Call, dims: Dims, centre: Value, scale: Value) -> Value:
    pair = _standard_exponential(call, (2, *dims))
    return (pair.take(0) - pair.take(1)) * scale + centre


_CLASSIC: dict[str, Callable[..., Value]] = {
    "uniform": _uniform,
    "normal": _normal,
    "gamma": _gamma,
    "exponential": lambda call, dims, rate: _standard_exponential(call, dims) / rate,
    "poisson": _poisson,
    "negative_binomial": _negative_binomial,
    "generalized_negative_binomial": _generalized_negative_binomial,
}
_NUMPY: dict[str, Callable[..., Value]] = {
    "_npi_uniform _npi_uniform_n": _uniform,
    "_npi_normal _npi_normal_n": _normal,
    "_npi_gamma": _gamma,
    "_npi_logistic": _logistic,
    "_npi_laplace": _laplace,
    "_npi_gumbel": lambda call, dims, centre, scale: centre - _standard_exponential(call, dims).log() * scale,
    "_npi_exponential": lambda call, dims, scale: _standard_exponential(call, dims) * scale,
    "_npi_rayleigh": lambda call, dims, scale: (_standard_exponential(call, dims) * 2).sqrt() * scale,
    "_npi_weibull": lambda call, dims, a: _standard_exponential(call, dims) ** (1 / a),
    "_npi_powerd": lambda call, dims, a: _unit(call, dims) ** (1 / a),
    "_npi_pareto": lambda call, dims, a: (_standard_exponential(call, dims) / a).exp() - 1,
}


def _parameter(call: Call, given: Value | float) -> Value:
    dtype = "float64" if call.dtype == "float64" else "float32"
    return call.builder.lift(given, dtype).astype(dtype)


def _from_attributes(draw: Callable[..., Value], call: Call[Fixed | Like], like: Value | None = None) -> Value:
    dims = call.shape if like is None else like.dims
    return draw(call, dims, *(_parameter(call, number) for number in call.op.values()))


def _for_each_element(draw: Callable[..., Value], call: Call[PerElement], *parameters: Value) -> Value:
    added = range(parameters[0].ndim, parameters[0].ndim + len(call.op.shape))
    spread = [_parameter(call, each).expand_dims(*added) for each in parameters]
    return draw(call, (*parameters[0].dims, *call.op.shape), *spread)


def _broadcast_dims(call: Call[Transformed], inputs: Sequence[Value]) -> Dims:
    op = call.op
    if op.size is not None and not op.batched and min(op.size, default=0) >= 0:
        return tuple(op.size)
    own = sum(inputs[1:], inputs[0]).dims if inputs else ()
    return (*call.shape[: len(call.shape) - len(own)], *own)


def _numpy_style(draw: Callable[..., Value], call: Call[Transformed], *inputs: Value) -> Value:
    op = call.op
    given = {name: _parameter(call, each) for name, each in zip(op.given, inputs, strict=True)}
    parameters = [given.get(name) or _parameter(call, getattr(op, name)) for name in op.parameters]
    return draw(call, _broadcast_dims(call, list(given.values())), *parameters)


for _name, _draw in _CLASSIC.items():
    converts(f"_random_{_name}", f"_random_{_name}_like")(partial(_from_attributes, _draw))
    converts(f"_sample_{_name}")(partial(_for_each_element, _draw))
for _name, _draw in _NUMPY.items():
    converts(_name)(partial(_numpy_style, _draw))


@converts(Bernoulli)
def bernoulli(call: Call[Bernoulli], *inputs: Value) -> Value:
    op = call.op
    stated = op.stated_chance
    chance = _parameter(call, inputs[0] if stated is None else stated)
    if op.is_logit:
        chance = chance.apply("Sigmoid")
    is_one: Value = _unit(call, _broadcast_dims(call, inputs)) < chance
    return is_one


@converts(RandomIntegers)
def integers(call: Call[RandomIntegers]) -> Value:
    count = call.op.high - call.op.low
    unit = call.builder.random("Uniform", call.shape, "float64")
    drawn: Value = (unit * float(count)).astype("int64").minimum(count - 1) + call.op.low
    return drawn


@converts(Categorical, floats_only=True)
def categorical(call: Call[Categorical], *inputs: Value) -> list[Value]:
    if len(inputs) > 1:
        return [_class_counts(call, *inputs)]
    (weights,) = inputs
    rows = weights.reshape(-1, weights.dims[-1])
    classes = _classes(call, rows, prod(call.op.shape))
    dims = (*weights.dims[:-1], *call.op.shape) or (1,)
    return [classes.reshape(dims), take_along(rows, classes, 1).log().reshape(dims)]


def _classes(call: Call, rows: Value, count: Dim) -> Value:
    """Draw `count` classes for each row of weights."""
    bounds = rows.astype("float64").apply("CumSum", call.builder.scalar(1, "int64"))
    drawn = _unit(call, (rows.dims[0], count)).astype("float64") * bounds[:, -1:]
    return (bounds.expand_dims(1) < drawn.expand_dims(2)).astype("int64").reduce("Sum", [2], keepdims=False)


def _class_counts(call: Call[Categorical], draws: Value, weights: Value) -> Value:
    (classes,) = fixed(weights.dims[-1:], "numbers of classes")
    draws = draws.astype("int64").reshape(-1, 1, 1)
    most = Size(draws.reduce("Max", range(3), keepdims=False))
    repeats = prod(call.op.shape)
    drawn = _classes(call, weights.reshape(-1, classes), repeats * most).reshape(draws.dims[0], repeats, most)
    counted = (call.builder.arange(most) < draws).where(drawn, -1)
    counts = one_hot_mask(counted, classes).astype("int64").reduce("Sum", [2], keepdims=False)
    return counts.reshape(*weights.dims[:-1], *call.op.shape, classes)


@converts("_shuffle", keeps_half=True)
def shuffle(call: Call, x: Value) -> Value:
    return x.take(ranked(call.builder.random("Uniform", x.dims[:1], "float64"), x.dims[0])[1])


@converts(Dropout, keeps_half=True)
def dropout(call: Call[Dropout], x: Value) -> Value:
    op = call.op
    if op.mode != "always" or not op.p:
        return x
    shared = [axis % x.ndim for axis in op.axes]
    dims = [1 if axis in shared else size for axis, size in enumerate(x.dims)]
    kept = (_unit(call, dims) >= float(op.p)).astype(x.dtype)
    return x * kept * (1 / (1 - float(op.p)) if op.p < 1 else 0)
