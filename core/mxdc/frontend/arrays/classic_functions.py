"""What `mx.nd` and `mx.sym` share beyond the registry's operators."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from mxdc.frontend.arrays import control_flow
from mxdc.frontend.arrays.arithmetic import CLASSIC_BINARY, classic_binary
from mxdc.frontend.arrays.methods import split_v2
from mxdc.frontend.arrays.namespaces import Operators
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.structure import by_name
from mxdc.frontend.engine.tensor import Tensor, as_shape

_SYNONYMS = {"divide": "true_divide", "modulo": "mod", "pow": "power", "lesser": "less", "lesser_equal": "less_equal"}
# Each distribution's parameters: the function's name for it, the scalar operator's, and its default.
_DISTRIBUTIONS = {
    "uniform": (("low", "low", 0), ("high", "high", 1)),
    "normal": (("loc", "loc", 0), ("scale", "scale", 1)),
    "poisson": (("lam", "lam", 1),),
    "exponential": (("scale", "lam", 1),),
    "gamma": (("alpha", "alpha", 1), ("beta", "beta", 1)),
    "negative_binomial": (("k", "k", 1), ("p", "p", 1)),
    "generalized_negative_binomial": (("mu", "mu", 1), ("alpha", "alpha", 1)),
}


class ClassicRandom(Operators):
    def _find(self, name: str) -> Callable[..., Any] | None:
        return partial(self._sample, name) if name in _DISTRIBUTIONS else super()._find(name)

    def _sample(self, distribution: str, *args: Any, **keywords: Any) -> Any:
        parameters = _DISTRIBUTIONS[distribution]
        names = [*(name for name, _, _ in parameters), "shape", "dtype", "ctx", "out"]
        keywords = by_name(distribution, names, args, keywords)
        values = [keywords.pop(name, default) for name, _, default in parameters]
        if distribution == "exponential":
            values = [1.0 / values[0]]
        shape = keywords.pop("shape", None)
        out = keywords.get("out")
        if isinstance(values[0], Tensor):
            return self._call(f"_sample_{distribution}", *values, shape=() if shape is None else shape, **keywords)
        if shape is None or shape == ():
            shape = (1,) if out is None else out.shape
        keywords |= {key: value for (_, key, _), value in zip(parameters, values, strict=True)}
        return self._call(f"_random_{distribution}", shape=as_shape(shape), **keywords)

    def randn(self, *shape: int, **keywords: Any) -> Any:
        return self._sample("normal", shape=shape, **keywords)

    def randint(
        self, low: int, high: int, shape: Any = (1,), dtype: Any = None, ctx: Any = None, out: Any = None, **more: Any
    ) -> Any:
        sizes = as_shape(shape) if out is None else out.shape
        return self._call("_random_randint", low=low, high=high, shape=sizes, dtype=dtype, ctx=ctx, out=out, **more)

    def categorical(self, data: Any, shape: Any = (), get_prob: bool | None = None, *args: Any, **more: Any) -> Any:
        """For symbols, MXNet also gives the log-probabilities by default."""
        more = {"dtype": "int32"} | by_name("multinomial", self._or_symbolic("out dtype", "dtype"), args, more)
        with_probabilities = self._symbolic if get_prob is None else get_prob
        return self._call("_sample_multinomial", data, shape=shape, get_prob=with_probabilities, **more)

    multinomial = categorical

    def shuffle(self, data: Any, **more: Any) -> Any:
        return self._call("_shuffle", data, **more)

    @staticmethod
    def seed(seed_state: int, ctx: Any = "all", device: Any = "all") -> None:
        session.seed(int(seed_state))


class Contrib(Operators):
    foreach = staticmethod(control_flow.foreach)
    while_loop = staticmethod(control_flow.while_loop)
    cond = staticmethod(control_flow.cond)

    def isnan(self, data: Any) -> Any:
        return data != data

    def isinf(self, data: Any) -> Any:
        return abs(data) == float("inf")

    def isfinite(self, data: Any) -> Any:
        return abs(data) < float("inf")


def _binary(name: str, /, *args: Any, **keywords: Any) -> Any:
    """MXNet's functions have three pairs of names for their operands."""
    pairs = ("lhs", "rhs"), ("left", "right"), ("base", "exp")
    names = next((pair for pair in pairs if pair[1] in keywords), pairs[0])
    given = by_name(name, names, args, keywords)
    if given.keys() != set(names):
        raise TypeError(f"{name}() takes two operands")
    return classic_binary(name, given[names[0]], given[names[1]])


class ClassicFunctions(Operators):
    split_v2 = staticmethod(split_v2)

    def __init__(self, name: str, symbolic: bool, /, **members: Any) -> None:
        super().__init__(name, symbolic, **members)
        self.op = self._internal = self
        self.contrib = Contrib(f"{name}.contrib", symbolic, ("_contrib_",))
        self.linalg = Operators(f"{name}.linalg", symbolic, ("_linalg_",))
        self.image = Operators(f"{name}.image", symbolic, ("_image_",))
        self.random = ClassicRandom(f"{name}.random", symbolic, ("_random_",))

    def _find(self, name: str) -> Callable[..., Any] | None:
        if _SYNONYMS.get(name, name) in CLASSIC_BINARY:
            return partial(_binary, _SYNONYMS.get(name, name))
        if name.removeprefix("random_") in _DISTRIBUTIONS and name not in ("gamma", "random_exponential"):
            return partial(self.random._sample, name.removeprefix("random_"))
        return super()._find(name)

    def _filled(self, operator: str, shape: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Arrays take a context before the dtype, and symbols do not."""
        keywords = by_name(operator, self._or_symbolic("ctx dtype out", "dtype"), args, keywords)
        dtype = keywords.pop("dtype", None) or "float32"
        return self._call(operator, shape=as_shape(shape), dtype=dtype, **keywords)

    def zeros(self, shape: Any, *args: Any, stype: str | None = None, **keywords: Any) -> Any:
        if len(args) == 3:
            stype = args[2]
            args = args[:2]
        if stype in (None, "default"):
            return self._filled("_zeros", shape, args, keywords)
        return self.sparse.zeros(stype, shape, *args, **keywords)

    def ones(self, shape: Any, *args: Any, **keywords: Any) -> Any:
        return self._filled("_ones", shape, args, keywords)

    def full(self, shape: Any, val: float, *args: Any, **keywords: Any) -> Any:
        return self._filled("_full", shape, args, keywords | {"value": float(val)})

    def _sequence(self, operator: str, names: list[str], args: Any, keywords: Any, **attributes: Any) -> Any:
        given = by_name(operator, names, args, keywords)
        given["dtype"] = given.get("dtype") or "float32"
        return self._call(operator, **attributes, **given)

    def arange(
        self, start: float, stop: float | None = None, step: float = 1.0, repeat: int = 1, *args: Any, **more: Any
    ) -> Any:
        names = self._or_symbolic("infer_range ctx dtype", "infer_range name dtype")
        return self._sequence("_arange", names, args, more, start=start, stop=stop, step=step, repeat=repeat)

    def linspace(self, start: float, stop: float, num: int, endpoint: bool = True, *args: Any, **more: Any) -> Any:
        names = self._or_symbolic("ctx dtype", "name dtype")
        return self._sequence("_linspace", names, args, more, start=start, stop=stop, num=num, endpoint=endpoint)

    def eye(self, N: int, M: int = 0, k: int = 0, *args: Any, **more: Any) -> Any:
        return self._sequence("_eye", self._or_symbolic("ctx dtype", "dtype"), args, more, N=N, M=M, k=k)

    def histogram(self, a: Any, bins: Any = 10, range: Any = None) -> Any:
        if isinstance(bins, Tensor):
            return self._call("_histogram", a, bins)
        if range is None:
            range = float(a.min().asscalar()), float(a.max().asscalar())
        return self._call("_histogram", a, bin_cnt=bins, range=range)
