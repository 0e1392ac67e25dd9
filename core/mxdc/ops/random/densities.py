"""Probability densities. Each set of parameters has a row of samples along one more axis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import log, pi
from typing import Any, ClassVar

from mxdc.arrays import Array
from mxdc.ir.shapes import UNKNOWN, Shape
from mxdc.lazy import np, scipy_special
from mxdc.ops.base.context import Given
from mxdc.ops.base.op import Domain, Op
from mxdc.ops.base.scope import ShapeScope
from mxdc.ops.common.axes import require_rank, sum_to
from mxdc.ops.common.shape_rules import known


class Density(Op):
    is_log: bool = False

    keeps = ["inputs", "output"]
    valid: ClassVar[Mapping[int, Domain]] = {0: "positive", 1: "positive", 2: "positive"}
    event_axes: ClassVar[int] = 0

    def infer_shape(self, s: ShapeScope) -> None:
        others = range(1, len(self.inputs))
        sample = s.inputs[0]
        parameters = s.same(others, [])
        if sample is None:
            return
        require_rank(sample, 1 + self.event_axes, "its sample")
        cut = len(sample) - self.event_axes
        rows = cut if parameters is not None and len(parameters) == len(sample) else cut - 1
        if rows or self.event_axes or parameters not in (None, (1,)):
            parameters = known(s.input(1, (*sample[:rows], *sample[cut:])))
            sample = known(s.input(0, (*parameters[:rows], *(UNKNOWN,) * (cut - rows), *parameters[rows:])))
            s.same(others, [])
        s.output(sample[:cut])

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {index: domain for index, domain in self.valid.items() if index < len(shapes)}

    def log_density(self, *values: Any, **_: Any) -> Array:
        raise NotImplementedError

    def slopes(self, *values: Any, **_: Any) -> Sequence[Array]:
        """The derivative of `log_density` by the sample and by each parameter."""
        raise NotImplementedError

    def _lined_up(self, inputs: Sequence[Array]) -> list[Array]:
        rank = inputs[0].ndim
        return [x if x.ndim == rank else np.expand_dims(x, -1 - self.event_axes) for x in inputs]

    def compute(self, *inputs: Array) -> Array:
        logarithm = self.log_density(*self._lined_up(inputs))
        return logarithm if self.is_log else np.exp(logarithm)

    def gradient(self, g: Given) -> Array:
        values = self._lined_up(g.inputs)
        weight = (g.dy if self.is_log else g.dy * g.y).reshape(*g.y.shape, *(1,) * self.event_axes)
        return tuple(
            sum_to(weight * slope, value.shape).reshape(x.shape)
            for slope, value, x in zip(self.slopes(*values), values, g.inputs, strict=True)
        )


class UniformDensity(Density, name="_random_pdf_uniform", aliases=["random_pdf_uniform"]):
    """The uniform density. As in MXNet, samples outside the interval get it too."""

    inputs = ["sample", "low", "high"]
    valid = {1: range(-2, 0), 2: "positive"}

    def log_density(self, x: Array, low: Array, high: Array) -> Array:
        return np.broadcast_to(-np.log(high - low), x.shape)

    def slopes(self, x: Array, low: Array, high: Array) -> Sequence[Array]:
        return 0, 1 / (high - low), 1 / (low - high)


class NormalDensity(Density, name="_random_pdf_normal", aliases=["random_pdf_normal"]):
    """The normal density."""

    inputs = ["sample", "mu", "sigma"]
    valid = {2: "positive"}

    def log_density(self, x: Array, mu: Array, sigma: Array) -> Array:
        return -0.5 * (np.square((x - mu) / sigma) + log(2 * pi)) - np.log(sigma)

    def slopes(self, x: Array, mu: Array, sigma: Array) -> Sequence[Array]:
        z = (x - mu) / sigma
        return -z / sigma, z / sigma, (z * z - 1) / sigma


class GammaDensity(Density, name="_random_pdf_gamma", aliases=["random_pdf_gamma"]):
    """The gamma density. `beta` is a rate here, although it is a scale in the samplers."""

    inputs = ["sample", "alpha", "beta"]

    def log_density(self, x: Array, alpha: Array, beta: Array) -> Array:
        return alpha * np.log(beta) + (alpha - 1) * np.log(x) - beta * x - scipy_special.gammaln(alpha)

    def slopes(self, x: Array, alpha: Array, beta: Array) -> Sequence[Array]:
        return (alpha - 1) / x - beta, np.log(beta * x) - scipy_special.digamma(alpha), alpha / beta - x


class ExponentialDensity(Density, name="_random_pdf_exponential", aliases=["random_pdf_exponential"]):
    """The exponential density."""

    inputs = ["sample", "lam"]

    def log_density(self, x: Array, lam: Array) -> Array:
        return np.log(lam) - lam * x

    def slopes(self, x: Array, lam: Array) -> Sequence[Array]:
        return -lam, 1 / lam - x


class DirichletDensity(Density, name="_random_pdf_dirichlet", aliases=["random_pdf_dirichlet"]):
    """The Dirichlet density of the vectors along the last axis."""

    inputs = ["sample", "alpha"]
    event_axes = 1

    def log_density(self, x: Array, alpha: Array) -> Array:
        terms = (alpha - 1) * np.log(x) - scipy_special.gammaln(alpha)
        return np.sum(terms, axis=-1) + scipy_special.gammaln(np.sum(alpha, axis=-1))

    def slopes(self, x: Array, alpha: Array) -> Sequence[Array]:
        total = np.sum(alpha, axis=-1, keepdims=True)
        return (alpha - 1) / x, np.log(x) - scipy_special.digamma(alpha) + scipy_special.digamma(total)


class Discrete(Density):
    no_gradient = ["sample"]
    valid: ClassVar[Mapping[int, Domain]] = {0: range(6), 1: "positive", 2: "positive"}


class PoissonDensity(Discrete, name="_random_pdf_poisson", aliases=["random_pdf_poisson"]):
    """The Poisson probability."""

    inputs = ["sample", "lam"]

    def log_density(self, x: Array, lam: Array) -> Array:
        return x * np.log(lam) - scipy_special.gammaln(x + 1) - lam

    def slopes(self, x: Array, lam: Array) -> Sequence[Array]:
        return 0, x / lam - 1


class NegativeBinomialDensity(Discrete, name="_random_pdf_negative_binomial", aliases=["random_pdf_negative_binomial"]):
    """The probability of so many failures before `k` successes."""

    inputs = ["sample", "k", "p"]

    def log_density(self, x: Array, k: Array, p: Array) -> Array:
        ways = scipy_special.gammaln(x + k) - scipy_special.gammaln(x + 1) - scipy_special.gammaln(k)
        return ways + k * np.log(p) + x * np.log1p(-p)

    def slopes(self, x: Array, k: Array, p: Array) -> Sequence[Array]:
        return 0, scipy_special.digamma(x + k) - scipy_special.digamma(k) + np.log(p), k / p - x / (1 - p)


class GeneralizedNegativeBinomialDensity(
    NegativeBinomialDensity,
    name="_random_pdf_generalized_negative_binomial",
    aliases=["random_pdf_generalized_negative_binomial"],
):
    """The negative binomial probability, given by its mean and dispersion."""

    inputs = ["sample", "mu", "alpha"]

    def log_density(self, x: Array, mu: Array, alpha: Array) -> Array:
        return super().log_density(x, 1 / alpha, 1 / (1 + mu * alpha))

    def slopes(self, x: Array, mu: Array, alpha: Array) -> Sequence[Array]:
        k = 1 / alpha
        p = 1 / (1 + mu * alpha)
        _, by_k, by_p = super().slopes(x, k, p)
        return 0, -by_p * p * p * alpha, -by_k * k * k - by_p * p * p * mu
