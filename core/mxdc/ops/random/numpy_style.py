"""The samplers of `mx.np.random`. A parameter is an attribute, or an input where that attribute is None."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from mxdc.arrays import Array
from mxdc.ir.shapes import Shape, merge_shapes, shape_text
from mxdc.lazy import np, scipy_special
from mxdc.ops.base.attributes import DType, Floats, Ints, attr
from mxdc.ops.base.context import Given
from mxdc.ops.base.op import Domain
from mxdc.ops.base.scope import BadValue, OpError, Scope, ShapeScope
from mxdc.ops.common.axes import broadcast, sum_to
from mxdc.ops.random.classic import Sampler, pick_classes

if TYPE_CHECKING:
    from numpy.random import Generator

_BATCH = -2  # as the first of `size`: the rest goes in front of the parameters' shape


def _numbered_inputs(count: int) -> list[str]:
    return [f"input{number + 1}" for number in range(count)]


class Transformed(Sampler):
    """A function of the parameters and of noise. Backward draws the same noise again."""

    size: Ints | None = None
    dtype: DType | None = None

    parameters: ClassVar[Sequence[str]]
    positive: ClassVar[Sequence[str]] = ()
    batched: ClassVar[bool] = False
    gradient_kind: Literal["body", "zero"] = "body"
    by_definition = False
    keeps = ["inputs"]

    def prepare(self) -> None:
        self.given = [name for name in self.parameters if getattr(self, name) is None]
        self.inputs = _numbered_inputs(len(self.given))

    def drawn_shape(self, shapes: Sequence[Shape]) -> Shape:
        own = broadcast((), *shapes)
        if self.size is None:
            return own
        if self.size[:1] == (_BATCH,):
            return (*self.size[1:], *own)
        if self.batched:
            return (*self.size, *own)
        if merge_shapes(broadcast(own, self.size), self.size) is None:
            raise OpError(f"its parameters {shape_text(own)} do not broadcast to its size {shape_text(self.size)}")
        return self.size

    def output_shape(self, *shapes: Shape) -> Shape:
        return self.drawn_shape(shapes)

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output(self.dtype or "float32")

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {index: "positive" for index, name in enumerate(self.given) if name in self.positive}

    def noise(self, rng: Generator, shape: Shape) -> Array:
        return rng.standard_exponential(shape)

    def transform(self, *arguments: Any, **_: Any) -> Array:
        """Compute the sample from the noise and the parameters."""
        raise NotImplementedError

    def slopes(self, *arguments: Any, **_: Any) -> Sequence[Array]:
        """The derivative of `transform` by each parameter."""
        raise NotImplementedError

    def _arguments(self, rng: Generator, inputs: Sequence[Array]) -> list[Array]:
        values = {name: getattr(self, name) for name in self.parameters} | dict(zip(self.given, inputs, strict=True))
        return [self.noise(rng, self.drawn_shape([value.shape for value in inputs])), *values.values()]

    def sample(self, rng: Generator, *inputs: Array) -> Array:
        arguments = self._arguments(rng, inputs)
        for name, value in zip(self.parameters, arguments[1:], strict=True):
            if name in self.positive and np.any(np.less(value, 0)):
                raise BadValue(f"its parameter `{name}` must not be negative")
        return self.transform(*arguments)

    def gradient(self, g: Given) -> Array:
        slopes = self.slopes(*self._arguments(g.context.rng(self.stream), g.inputs))
        by_name = dict(zip(self.parameters, slopes, strict=True))
        return tuple(sum_to(g.dy * by_name[name], x.shape) for name, x in zip(self.given, g.inputs, strict=True))


class Uniform(Transformed, name="_npi_uniform"):
    """Draws from the uniform distribution."""

    low: float | None = None
    high: float | None = None

    parameters = ("low", "high")

    def noise(self, rng: Generator, shape: Shape) -> Array:
        return rng.random(shape, np.float64 if self.dtype == "float64" else np.float32)

    def transform(self, noise: Array, low: Array, high: Array) -> Array:
        return low + (high - low) * noise

    def slopes(self, noise: Array, low: Array, high: Array) -> Sequence[Array]:
        return 1 - noise, noise


class UniformBatch(Uniform, name="_npi_uniform_n"):
    """`_npi_uniform`, with `size` in front of the parameters' shape."""

    batched = True


class LocationScale(Transformed):
    loc: float | None = None
    scale: float | None = None

    parameters = ("loc", "scale")
    positive = ("scale",)

    def transform(self, noise: Array, loc: Array, scale: Array) -> Array:
        return loc + scale * noise

    def slopes(self, noise: Array, loc: Array, scale: Array) -> Sequence[Array]:
        return 1, noise


class Normal(LocationScale, name="_npi_normal"):
    """Draws from the normal distribution."""

    def noise(self, rng: Generator, shape: Shape) -> Array:
        return rng.standard_normal(shape, np.float64 if self.dtype == "float64" else np.float32)


class NormalBatch(Normal, name="_npi_normal_n"):
    """`_npi_normal`, with `size` in front of the parameters' shape."""

    batched = True


class Gumbel(LocationScale, name="_npi_gumbel"):
    """Draws from the Gumbel distribution."""

    def noise(self, rng: Generator, shape: Shape) -> Array:
        return rng.gumbel(size=shape)


class Logistic(LocationScale, name="_npi_logistic"):
    """Draws from the logistic distribution."""

    def noise(self, rng: Generator, shape: Shape) -> Array:
        return rng.logistic(size=shape)


class Laplace(LocationScale, name="_npi_laplace"):
    """Draws from the Laplace distribution."""

    def noise(self, rng: Generator, shape: Shape) -> Array:
        return rng.laplace(size=shape)


class Exponential(Transformed, name="_npi_exponential"):
    """Draws from the exponential distribution."""

    scale: float | None = 1.0

    parameters = positive = ("scale",)

    def transform(self, noise: Array, scale: Array) -> Array:
        return scale * noise

    def slopes(self, noise: Array, scale: Array) -> Sequence[Array]:
        return (noise,)


class Rayleigh(Exponential, name="_npi_rayleigh"):
    """Draws from the Rayleigh distribution."""

    def noise(self, rng: Generator, shape: Shape) -> Array:
        return rng.rayleigh(size=shape)


class Root(Transformed):
    """The `a`-th root of the noise."""

    a: float | None = None

    parameters = positive = ("a",)

    def transform(self, noise: Array, a: Array) -> Array:
        return noise ** np.divide(1, a)

    def slopes(self, noise: Array, a: Array) -> Sequence[Array]:
        return (noise ** (1 / a) * np.log(noise) / -(a * a),)


class Weibull(Root, name="_npi_weibull"):
    """Draws from the Weibull distribution."""


class Power(Root, name="_npi_powerd"):
    """Draws from the power distribution on (0, 1]."""

    def noise(self, rng: Generator, shape: Shape) -> Array:
        return 1 - rng.random(shape)


class Pareto(Root, name="_npi_pareto"):
    """Draws from the Pareto distribution of the second kind."""

    def noise(self, rng: Generator, shape: Shape) -> Array:
        return np.exp(rng.standard_exponential(shape))

    def transform(self, noise: Array, a: Array) -> Array:
        return super().transform(noise, a) - 1


class Gamma(Transformed, name="_npi_gamma"):
    """Draws from the gamma distribution."""

    shape: float | None = None
    scale: float | None = None

    parameters = positive = ("shape", "scale")

    def noise(self, rng: Generator, shape: Shape) -> Array:
        return rng.random(shape)

    def transform(self, noise: Array, shape: Array, scale: Array) -> Array:
        return scipy_special.gammaincinv(shape, noise) * scale

    def slopes(self, noise: Array, shape: Array, scale: Array) -> Sequence[Array]:
        step = np.float64(shape) * 1e-5  # the quantile has no derivative in closed form
        rise = self.transform(noise, shape + step, scale) - self.transform(noise, shape - step, scale)
        return rise / (2 * step), self.transform(noise, shape, 1)


class Bernoulli(Transformed, name="_npi_bernoulli"):
    """Draws ones with a probability, which may be given as a logit."""

    prob: float | None = None
    logit: float | None = None
    is_logit: bool

    gradient_kind = "zero"

    def prepare(self) -> None:
        self.inputs = _numbered_inputs(self.stated_chance is None)

    @property
    def stated_chance(self) -> float | None:
        """The probability or logit that an attribute gives. Without one, the input has it."""
        return self.logit if self.prob is None else self.prob

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {0: range(2)} if shapes and not self.is_logit else {}

    def sample(self, rng: Generator, *inputs: Array) -> Array:
        chance: Array = inputs[0] if inputs else self.stated_chance
        if self.is_logit:
            chance = scipy_special.expit(chance)
        elif np.any(np.less(chance, 0) | np.greater(chance, 1)):
            raise BadValue("its probabilities must be from 0 to 1")
        return rng.random(self.drawn_shape([value.shape for value in inputs])) < chance


class Counting(Sampler):
    size: Ints | None = attr(None, min=0)

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output("int64")


class Choice(Counting, name="_npi_choice"):
    """Draws positions below `a`, or in its first input; the last input has their weights if `weighted`."""

    a: int | None = attr(None, min=0)
    replace: bool = True
    weighted: bool = False

    def prepare(self) -> None:
        if "a" not in self.text and "size" not in self.text:
            raise OpError(
                "MXNet 2.0 exported it without its attributes, so the file does not say what to draw",
                help="`mxdc trace` makes the graph from the script itself",
            )
        self.inputs = _numbered_inputs((self.a is None) + self.weighted)

    def infer_shape(self, s: ShapeScope) -> None:
        if self.inputs:
            s.rank(0, 1)
            s.input(0, None if self.a is None else (self.a,))
            s.same(None, [])
        s.output(self.size or ())

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {len(shapes) - 1: "positive"} if self.weighted else {}

    def sample(self, rng: Generator, *inputs: Array) -> Array:
        count = len(inputs[0]) if self.a is None else self.a
        size = self.size or ()
        if self.weighted and self.replace:
            return pick_classes(rng, inputs[-1][None], prod(size)).reshape(size)
        weights = inputs[-1].astype(np.float64) if self.weighted else None
        return rng.choice(count, size, self.replace, None if weights is None else weights / np.sum(weights))


class MultinomialCounts(Counting, name="_npi_multinomial"):
    """How often each class comes up in `n` draws. The last class takes whatever probability is left."""

    n: int = attr(min=0)
    pvals: Floats | None = None

    def prepare(self) -> None:
        self.inputs = ["a"] if self.pvals is None else []

    def infer_shape(self, s: ShapeScope) -> None:
        s.output((*(self.size or ()), s.rank(0, 1)[0] if self.pvals is None else len(self.pvals)))

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {0: "positive"} if shapes else {}

    def sample(self, rng: Generator, *inputs: Array) -> Array:
        bounds = np.minimum(np.cumsum(inputs[0] if inputs else self.pvals or (), dtype=np.float64), 1)
        return rng.multinomial(self.n, np.diff(bounds, prepend=0), self.size or ())
