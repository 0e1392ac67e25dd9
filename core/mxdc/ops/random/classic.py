"""The samplers of the classic API. A distribution has three forms: `_random_X`, `_random_X_like` and `_sample_X`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import log, prod
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from mxdc.arrays import Array, Spec
from mxdc.ir.shapes import UNKNOWN, Shape
from mxdc.lazy import np
from mxdc.ops.base.attributes import DType, Ints, attr
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.op import BoundCall, Domain, Op
from mxdc.ops.base.scope import BadValue, OpError, Scope, ShapeScope
from mxdc.ops.common.axes import require_rank, typed
from mxdc.ops.common.kernels import scatter_sum
from mxdc.ops.common.shape_rules import require_length

if TYPE_CHECKING:
    from numpy.random import Generator


class Sampler(Op):
    random = True
    gradient_kind: Literal["body", "zero"] = "zero"
    by_definition = True
    hints = ["ctx"]

    def sample(self, rng: Generator, *inputs: Any, **_: Any) -> Array:
        raise NotImplementedError

    def drawn(self, context: Context, inputs: Sequence[Array]) -> Array:
        try:
            return self.sample(context.rng(self.stream), *inputs)
        except ValueError as error:  # numpy checks the parameters
            raise BadValue(f"its distribution's parameters are not valid: {error}") from None

    def evaluate(self, inputs: Sequence[Array], wanted: Sequence[bool], context: Context) -> Array:
        drawn = self.drawn(context, inputs)
        results = drawn[: len(self.outputs)] if isinstance(drawn, tuple) else [drawn]
        return tuple(typed(self, inputs, result, index) for index, result in enumerate(results))


def pick_classes(rng: Generator, weights: Array, count: int) -> Array:
    """`count` class numbers for each row of weights, which need not sum to 1."""
    rows, classes = weights.shape
    bounds = np.cumsum(weights, axis=1, dtype=np.float64)
    if not (np.all(weights >= 0) and np.all(bounds[:, -1:] > 0)):
        raise OpError("its probabilities must not be negative, nor all zero")
    row = np.arange(rows)[:, None]  # one search serves all rows once each has a unit interval of its own
    found = np.searchsorted((bounds / bounds[:, -1:] + row).ravel(), rng.random((rows, count)) + row, side="right")
    return np.minimum(found - row * classes, classes - 1)


class Sized(Sampler):
    """What `shape` leaves open follows from whoever reads the output."""

    shape: Ints | None = attr(None, min=-1)
    dtype: DType | None = None

    inputs = []
    default_dtype: ClassVar[str] = "float32"

    def output_shape(self) -> Shape | None:
        if self.shape is None or not (self.shape or self.dialect.np_shape):
            return None
        least = 0 if self.dialect.np_shape else 1
        return tuple(UNKNOWN if size < least else size for size in self.shape)

    def draw_in(self, rng: Generator, shape: Shape) -> Array:
        raise NotImplementedError

    def sample(self, rng: Generator, out: Array = None) -> Array:
        shape = self.output_shape() if out is None else out.shape
        if shape is not None and UNKNOWN in shape:
            raise OpError("its shape is not known")
        one_value = () if self.dialect.np_shape else (1,)
        return self.draw_in(rng, one_value if shape is None else shape)

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        return lambda: np.copyto(out[0], self.drawn(context, out), "unsafe")  # only the buffer knows an inferred size

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output(self.dtype or s.outputs[0] or self.default_dtype)


class ClassicSampler(Sampler):
    parameters: ClassVar[Sequence[str]]
    draw: ClassVar[Callable[..., Array]]

    def values(self) -> list[float]:
        return [getattr(self, name) for name in self.parameters]


class Fixed(Sized, ClassicSampler):
    def draw_in(self, rng: Generator, shape: Shape) -> Array:
        return type(self).draw(rng, shape, *self.values())


class Like(ClassicSampler):
    unread = ["data"]

    def infer_shape(self, s: ShapeScope) -> None:
        s.same()

    def sample(self, rng: Generator, data: Spec) -> Array:
        return type(self).draw(rng, data.shape, *self.values())


class PerElement(ClassicSampler):
    shape: Ints = attr((), min=0)
    dtype: DType | None = None

    def infer_shape(self, s: ShapeScope) -> None:
        if (y := s.outputs[0]) is not None and len(y) >= len(self.shape):
            s.input(0, y[: len(y) - len(self.shape)])
        if (x := s.same(None, [])) is not None:
            s.output((*x, *self.shape))

    def infer_dtype(self, s: Scope[str]) -> None:
        s.same(None, [])
        s.output(self.dtype or s.outputs[0] or "float32")

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        special: dict[str, Domain] = {"k": range(1, 6), "n": range(1, 6), "p": range(1, 2)}
        return {index: special.get(name, "positive") for index, name in enumerate(self.inputs)}

    def sample(self, rng: Generator, *parameters: Array) -> Array:
        spread = [value.reshape(*value.shape, *(1,) * len(self.shape)) for value in parameters]
        return type(self).draw(rng, (*parameters[0].shape, *self.shape), *spread)


def _distribution(
    name: str,
    draw: Callable[..., Array],
    inputs: Sequence[str] = (),
    extra: Sequence[Sequence[str]] = ((), ()),
    **defaults: float,
) -> None:
    """`inputs` names the parameters of `_sample_X` where they differ; `extra` has more aliases for two of the forms."""
    words = name.replace("_", " ")
    shared = {"parameters": tuple(defaults), "draw": draw, "__module__": __name__}
    fixed = shared | defaults | {"__annotations__": {key: type(value).__name__ for key, value in defaults.items()}}
    forms: list[tuple[type[Op], str, list[str], dict[str, Any], str]] = [
        (Fixed, f"_random_{name}", [f"random_{name}", *extra[0]], fixed, ""),
        (Like, f"_random_{name}_like", [], fixed, ", in the shape of its input"),
        (PerElement, f"_sample_{name}", [f"sample_{name}", *extra[1]], shared | {"inputs": list(inputs or defaults)},
         ", for each of the parameters given"),
    ]  # fmt: skip
    for base, full_name, aliases, body, detail in forms:
        if full_name == "_random_binomial_like":  # the one form that MXNet lacks
            continue
        body = body | {"__doc__": f"Draws from the {words} distribution{detail}."}
        type(full_name, (base,), body, name=full_name, aliases=aliases)


def _generalized_negative_binomial(rng: Generator, shape: Shape, mu: Array, alpha: Array) -> Array:
    spread = np.maximum(np.asarray(alpha, np.float64), 1e-30)  # at 0 it is the Poisson distribution
    if np.any(np.less(alpha, 0)):
        raise ValueError("alpha < 0")
    return rng.poisson(rng.gamma(1 / spread, spread * mu, shape))


def _exponential(rng: Generator, shape: Shape, lam: Array) -> Array:
    if np.any(np.less_equal(lam, 0)):
        raise ValueError("lam <= 0")
    return rng.standard_exponential(shape) / lam


_distribution(
    "uniform", lambda rng, shape, low, high: low + (high - low) * rng.random(shape, np.float32),
    extra=(["uniform"], []), low=0.0, high=1.0,
)  # fmt: skip
_distribution(
    "normal", lambda rng, shape, loc, scale: rng.normal(loc, scale, shape),
    ["mu", "sigma"], (["normal"], []), loc=0.0, scale=1.0,
)  # fmt: skip
_distribution("gamma", lambda rng, shape, alpha, beta: rng.gamma(alpha, beta, shape), alpha=1.0, beta=1.0)
_distribution("exponential", _exponential, lam=1.0)
_distribution(
    "poisson", lambda rng, shape, lam: rng.poisson(lam, shape),
    extra=(["_npx_scalar_poisson"], ["_npx_tensor_poisson"]), lam=1.0,
)  # fmt: skip
_distribution("binomial", lambda rng, shape, n, p: rng.binomial(np.int64(n), p, shape), n=1, p=1.0)
_distribution("negative_binomial", lambda rng, shape, k, p: rng.negative_binomial(k, p, shape), k=1, p=1.0)
_distribution("generalized_negative_binomial", _generalized_negative_binomial, mu=1.0, alpha=1.0)


class RandomIntegers(Sized, name="_random_randint", aliases=["_npi_random_randint", "random_randint"]):
    """Draws integers from `low` up to, but without, `high`."""

    low: int
    high: int
    dtype: Literal["int32", "int64"] | None = None

    default_dtype = "int32"

    def draw_in(self, rng: Generator, shape: Shape) -> Array:
        return rng.integers(self.low, self.high, shape)


class Categorical(Sampler, name="_sample_categorical", aliases=["_npx__random_categorical", "sample_categorical"]):
    """Draws class numbers from the probabilities along the last axis, with their logarithms if `get_prob`."""

    shape: Ints = attr((), min=0)
    get_prob: bool = False
    dtype: DType = "int32"

    def prepare(self) -> None:
        if self.get_prob:
            self.outputs = ["output0", "output1"]
            self.keeps = ["data", "output0"]
            self.gradient_kind = "body"

    def drawn_shape(self, data: Shape) -> Shape:
        require_rank(data, 1)
        return (*data[:-1], *self.shape) or (1,)

    def output_shape(self, data: Shape) -> list[Shape]:
        return [self.drawn_shape(data)] * len(self.outputs)

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output(self.dtype)
        s.same([0], range(1, len(self.outputs)))

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {0: "positive"}

    def sample(self, rng: Generator, data: Array) -> Array:
        rows = data.reshape(-1, data.shape[-1])
        shape = self.drawn_shape(data.shape)
        drawn = pick_classes(rng, rows, prod(self.shape))
        return drawn.reshape(shape), np.log(np.take_along_axis(rows, drawn, 1)).reshape(shape)

    def gradient(self, g: Given) -> Array:
        starts = np.arange(0, g.x.size, g.x.shape[-1])[:, None]
        places = starts + g.y.astype(np.int64).reshape(len(starts), prod(self.shape))
        return scatter_sum(places, g.dys[1].reshape(places.shape) / g.x.ravel()[places], g.x.shape)


class Multinomial(Categorical, name="_sample_multinomial", aliases=["_npx__random_multinomial", "sample_multinomial"]):
    """With one input, `_sample_categorical`. With the two of MXNet 2, the counts of `n` draws from `p`."""

    def prepare(self) -> None:
        if self.arity == 2:
            self.inputs = ["n", "p"]
        else:
            super().prepare()

    def output_shape(self, *shapes: Shape) -> list[Shape]:
        if len(shapes) == 1:
            return super().output_shape(shapes[0])
        require_rank(shapes[1], 1, "`p`")
        return [(*shapes[1][:-1], *self.shape, shapes[1][-1])]

    def infer_shape(self, s: ShapeScope) -> None:
        if len(s.inputs) == 2 and (p := s.inputs[1]):
            s.input(1, (*(s.input(0, p[:-1]) or ()), UNKNOWN))
        super().infer_shape(s)

    def infer_dtype(self, s: Scope[str]) -> None:
        if len(s.inputs) == 1:
            super().infer_dtype(s)
        else:
            s.output(s.inputs[0])

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {0: range(1, 6), len(shapes) - 1: "positive"}

    def sample(self, rng: Generator, *inputs: Array) -> Array:
        if len(inputs) == 1:
            return super().sample(rng, inputs[0])
        n, p = inputs[0].astype(np.int64), inputs[1].astype(np.float64)
        spread = (*n.shape, *(1,) * len(self.shape))
        shares = (p / np.sum(p, axis=-1, keepdims=True)).reshape(*spread, p.shape[-1])
        return rng.multinomial(n.reshape(spread), shares, (*n.shape, *self.shape))


class UniqueZipfian(Sampler, name="_sample_unique_zipfian"):
    """Distinct classes for each row from a log-uniform distribution, and how many draws it took to find them."""

    range_max: int = attr(min=1)
    shape: Ints = attr(min=0)

    inputs = []
    outputs = ["output0", "output1"]

    def prepare(self) -> None:
        require_length("shape", self.shape, 2)
        if self.shape[1] > self.range_max:
            raise OpError(f"it cannot draw {self.shape[1]} distinct classes out of {self.range_max}")

    def output_shape(self) -> list[Shape]:
        return [self.shape, self.shape[:1]]

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output("int64", 0)
        s.output("int64", 1)

    def sample(self, rng: Generator) -> Array:
        rows, count = self.shape
        classes = np.zeros(self.shape, np.int64)
        tries = np.zeros(rows, np.int64)
        for row in range(rows if count else 0):
            drawn = firsts = np.zeros(0, np.int64)
            while len(firsts) < count:
                more = np.rint(np.exp(rng.random(count + len(drawn)) * log(self.range_max))).astype(np.int64) - 1
                drawn = np.concatenate([drawn, more])
                firsts = np.sort(np.unique(drawn, return_index=True)[1])[:count]
            classes[row] = drawn[firsts]
            tries[row] = firsts[-1] + 1
        return classes, tries


class Shuffle(Sampler, name="_shuffle", aliases=["_npi_shuffle", "shuffle"]):
    """Permutes the first axis at random."""

    gradient_kind = "body"
    by_definition = False
    widens = False

    def infer_shape(self, s: ShapeScope) -> None:
        if (data := s.same()) is not None:
            require_rank(data, 1)

    def sample(self, rng: Generator, data: Array) -> Array:
        return data[rng.permutation(len(data))]

    def gradient(self, g: Given) -> Array:
        return g.dy[np.argsort(g.context.rng(self.stream).permutation(g.x.shape[0]))]
