"""`mx.np.random` and `npx.random`."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from mxdc.frontend.arrays.arithmetic import as_tensor, is_scalar
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.structure import by_name
from mxdc.frontend.engine.tensor import as_shape, plain
from mxdc.frontend.numpy_api.fallback import NumpyLike, by_numpy

_LOCATED = {"loc": 0.0, "scale": 1.0}
# The distributions that are operators, with their parameters and defaults.
_DISTRIBUTIONS: dict[str, dict[str, Any]] = {
    "uniform": {"low": 0.0, "high": 1.0},
    **dict.fromkeys(("normal", "logistic", "gumbel", "laplace"), _LOCATED),
    **{name: {"scale": 1.0} for name in ("exponential", "rayleigh")},
    **{name: {"a": None} for name in ("weibull", "pareto", "power")},
    "gamma": {"shape": None, "scale": 1.0},
}


class _Sampling(NumpyLike):
    def _draw(self, operator: str, defaults: dict[str, Any], /, *args: Any, **keywords: Any) -> Any:
        """A parameter that is a number is an attribute, and any other is an input."""
        given = defaults | by_name(operator, [*defaults, "size", *_after_size(operator)], args, keywords)
        if missing := [name for name in defaults if given[name] is None]:
            raise TypeError(f"{operator.removeprefix('_npi_')} lacks its parameter `{missing[0]}`")
        arrays = {name: given[name] for name in defaults if not is_scalar(given[name])}
        given |= dict.fromkeys(arrays) | {"dtype": given.get("dtype") or session.default_dtype}
        if given.get("size") is not None:
            given["size"] = as_shape(given["size"])
        return self._apply(operator, *arrays.values(), **given)

    def seed(self, seed: Any = None, ctx: Any = "all", *, seed_state: Any = None, device: Any = "all") -> None:
        session.seed(int(seed_state if seed is None else seed))


def _after_size(operator: str) -> tuple[str, ...]:
    """Only some distributions take a dtype by position."""
    distribution = operator.removeprefix("_npi_").removesuffix("_n")
    has_dtype = distribution in ("uniform", "normal", "gamma", "laplace", "bernoulli")
    return ("dtype", "ctx", "out") if has_dtype else ("ctx", "out")


class NumpyRandom(_Sampling):
    """Distributions that are no operator are drawn at once, from the same seed."""

    def _find(self, name: str) -> Any:
        if name in _DISTRIBUTIONS:
            return partial(self._draw, "_npi_powerd" if name == "power" else f"_npi_{name}", _DISTRIBUTIONS[name])
        if name.startswith("_") or not hasattr(np.random.Generator, name):
            return None
        return lambda *args, **keywords: as_tensor(by_numpy(getattr(session.rng, name), *args, **keywords))

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, *args: Any, out: Any = None, **more: Any) -> Any:
        return self._call("_npi_exp", self.normal(mean, sigma, *args, **more), out=out)

    def rand(self, *size: int, **more: Any) -> Any:
        return self.uniform(size=size, **more)

    def randn(self, *size: int, **more: Any) -> Any:
        return self.normal(size=size, **more)

    def randint(
        self,
        low: int,
        high: int | None = None,
        size: Any = None,
        dtype: Any = None,
        ctx: Any = None,
        out: Any = None,
        device: Any = None,
    ) -> Any:
        drawn = by_numpy(session.rng.integers, low, high, size, dtype=dtype or "int64")
        return drawn if out is None else drawn.copyto(out)

    def multinomial(self, n: int, pvals: Any, size: Any = None) -> Any:
        chances = np.array(plain(pvals), np.float64)
        if not chances.size:
            return by_numpy(np.zeros, (*as_shape(() if size is None else size), 0), np.int64)
        return by_numpy(session.rng.multinomial, n, chances / max(chances.sum(), 1.0), size)

    def choice(
        self,
        a: Any,
        size: Any = None,
        replace: bool = True,
        p: Any = None,
        ctx: Any = None,
        out: Any = None,
        device: Any = None,
    ) -> Any:
        chances = None if p is None else np.array(plain(p), np.float64)
        drawn = by_numpy(session.rng.choice, a, size, replace, None if chances is None else chances / chances.sum())
        return drawn if out is None else drawn.copyto(out)

    def shuffle(self, x: Any) -> None:
        x[:] = session.rng.permutation(x.asnumpy())


class ExtensionRandom(_Sampling):
    def _find(self, name: str) -> Any:
        return partial(self._in_batches, name) if name in ("uniform_n", "normal_n") else None

    def _in_batches(self, name: str, /, *args: Any, **keywords: Any) -> Any:
        size = keywords.pop("batch_shape", args[2] if len(args) > 2 else None)
        defaults = _DISTRIBUTIONS[name.removesuffix("_n")]
        return self._draw(f"_npi_{name}", defaults, *args[:2], size, *args[3:], **keywords)

    def categorical(self, prob: Any, shape: Any = (), get_prob: bool = False, dtype: Any = "int32", **more: Any) -> Any:
        return self._apply("_sample_multinomial", prob, shape=shape, get_prob=get_prob, dtype=dtype, **more)

    def bernoulli(self, prob: Any = None, logit: Any = None, *args: Any, **more: Any) -> Any:
        if (prob is None) == (logit is None):
            raise ValueError("Either `prob` or `logit` must be specified, but not both.")
        chance = {"prob": prob} if logit is None else {"logit": logit}
        return self._draw("_npi_bernoulli", chance, *chance.values(), *args, is_logit=prob is None, **more)
