"""Initial values for parameters."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from math import ceil, prod, sqrt
from typing import Any

import numpy as np

from mxdc.formats.values import without_role
from mxdc.frontend.arrays import array_files
from mxdc.frontend.engine.advice import with_absent_methods
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.tensor import array_of, plain
from mxdc.frontend.mxnet.layout import rest_of
from mxdc.frontend.training.by_name import Kinds
from mxdc.frontend.training.rnn_weights import FlatLayout

_KINDS = Kinds("initializer")
register = _KINDS.register
alias = _KINDS.alias
# The initializer for each name suffix, if the variable has none of its own. A weight gets the rule itself.
_BY_SUFFIX = {
    "weight": "_init_weight", "parameters": "_init_weight", "bias": "_init_bias", "gamma": "_init_gamma",
    "beta": "_init_beta", "mean": "_init_zero", "inv_var": "_init_zero", "var": "_init_one", "avg": "_init_zero",
    "min": "_init_zero", "max": "_init_one",
}  # fmt: skip


def create(init: Any, **settings: Any) -> Any:
    if isinstance(init, str) and init.startswith("["):
        init, settings = json.loads(init)
    return _KINDS.create(init, **settings) if isinstance(init, str) else init


def is_registered(init: Any) -> bool:
    """Whether `create` can make it again from its `dumps`."""
    return _KINDS.get(type(init).__name__.lower()) is type(init)


class InitDesc(str):
    """A variable's name, with its attributes."""

    attrs: Mapping[str, Any]
    global_init: Any

    def __new__(cls, name: str, attrs: Mapping[str, Any] | None = None, global_init: Any = None) -> InitDesc:
        described = super().__new__(cls, name)
        described.attrs = attrs or {}
        described.global_init = global_init
        return described


@with_absent_methods
class Initializer:
    def __init__(self, **settings: Any) -> None:
        self._kwargs = settings
        vars(self).update(settings)

    def dumps(self) -> str:
        return json.dumps([type(self).__name__.lower(), self._kwargs], default=lambda value: plain(value).tolist())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Initializer) and type(other) is type(self) and self.dumps() == other.dumps()

    def __hash__(self) -> int:
        return hash(type(self))

    def __call__(self, desc: str, arr: Any) -> None:
        desc = desc if isinstance(desc, InitDesc) else InitDesc(desc)
        desc.global_init = desc.global_init or self
        if own := desc.attrs.get("__init__"):
            create(own)._init_weight(desc, arr)
        else:
            rule = next((rule for suffix, rule in _BY_SUFFIX.items() if desc.endswith(suffix)), "_init_default")
            getattr(self, rule)(desc, arr)

    def _init_zero(self, _: Any, arr: Any) -> None:
        arr[...] = 0

    def _init_one(self, _: Any, arr: Any) -> None:
        arr[...] = 1

    _init_bias = _init_beta = _init_zero
    _init_gamma = _init_one

    def _init_weight(self, name: Any, arr: Any) -> None:
        values = self._values(name, arr.shape)
        arr[:] = np.broadcast_to(values, arr.shape) if arr.stype != "default" else values

    def _values(self, name: str, shape: tuple[int, ...]) -> Any:
        raise NotImplementedError("Must override _init_weight")

    def _init_default(self, name: Any, arr: Any) -> None:
        raise ValueError(
            f'Unknown initialization pattern for {name}. Default initialization is limited to "weight", "bias", '
            '"gamma" (1.0), and "beta" (0.0). Please use mx.sym.Variable(init=mx.init.*) to set initialization pattern'
        )


def _uniform(scale: float, shape: tuple[int, ...]) -> Any:
    values = session.rng.random(shape, np.float32)
    values *= 2 * scale
    values -= scale
    return values


def _normal(sigma: float, shape: tuple[int, ...]) -> Any:
    return sigma * session.rng.standard_normal(shape, np.float32)


@alias("zeros")
class Zero(Initializer):
    def _values(self, name: str, shape: tuple[int, ...]) -> Any:
        return 0


@alias("ones")
class One(Initializer):
    def _values(self, name: str, shape: tuple[int, ...]) -> Any:
        return 1


@register
class Constant(Initializer):
    def __init__(self, value: Any) -> None:
        super().__init__(value=value)

    def _values(self, name: str, shape: tuple[int, ...]) -> Any:
        return plain(self._kwargs["value"])


@register
class Uniform(Initializer):
    scale: float

    def __init__(self, scale: float = 0.07) -> None:
        super().__init__(scale=scale)

    def _values(self, name: str, shape: tuple[int, ...]) -> Any:
        return _uniform(self.scale, shape)


@register
class Normal(Initializer):
    sigma: float

    def __init__(self, sigma: float = 0.01) -> None:
        super().__init__(sigma=sigma)

    def _values(self, name: str, shape: tuple[int, ...]) -> Any:
        return _normal(self.sigma, shape)


@register
class Orthogonal(Initializer):
    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        super().__init__(scale=scale, rand_type=rand_type)

    def _values(self, name: str, shape: tuple[int, ...]) -> Any:
        draw = _uniform if self._kwargs["rand_type"] == "uniform" else _normal
        left, _, right = np.linalg.svd(draw(1.0, (shape[0], prod(shape[1:]))), full_matrices=False)
        return self._kwargs["scale"] * (left @ right).reshape(shape)


@register
class Xavier(Initializer):
    rnd_type: str
    factor_type: str
    magnitude: float

    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3) -> None:
        if rnd_type not in ("uniform", "gaussian") or factor_type not in ("avg", "in", "out"):
            raise ValueError("rnd_type must be uniform or gaussian, and factor_type avg, in or out")
        super().__init__(rnd_type=rnd_type, factor_type=factor_type, magnitude=magnitude)

    def _values(self, name: str, shape: tuple[int, ...]) -> Any:
        if len(shape) < 2:
            raise ValueError(f"Xavier initializer cannot be applied to vector {name}. It requires at least 2D.")
        fan_in = prod(shape[1:])
        fan_out = shape[0] * prod(shape[2:])
        fan = {"avg": (fan_in + fan_out) / 2, "in": fan_in, "out": fan_out}[self.factor_type]
        return (_uniform if self.rnd_type == "uniform" else _normal)(sqrt(self.magnitude / fan), shape)


@register
class MSRAPrelu(Xavier):
    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2.0 / (1 + slope**2))
        self._kwargs = {"factor_type": factor_type, "slope": slope}


@register
class Bilinear(Initializer):
    def _values(self, name: str, shape: tuple[int, ...]) -> Any:
        factor = ceil(shape[3] / 2)
        centre = (2 * factor - 1 - factor % 2) / (2 * factor)
        return np.outer(*(1 - abs(np.arange(size) / factor - centre) for size in shape[2:]))


@register
class LSTMBias(Initializer):
    def __init__(self, forget_bias: float = 1.0) -> None:
        super().__init__(forget_bias=forget_bias)

    def _values(self, name: str, shape: tuple[int, ...]) -> Any:
        return np.repeat([0, self._kwargs["forget_bias"], 0, 0], shape[0] // 4)


@register
class FusedRNN(Initializer):
    """Fills the fused operator's flat vector gate by gate, with `init` or else the initializer of the whole model."""

    def __init__(
        self,
        init: Any,
        num_hidden: int,
        num_layers: int,
        mode: str,
        bidirectional: bool = False,
        forget_bias: float = 1.0,
    ) -> None:
        self._inner = create(init)
        self._layout = FlatLayout(mode, num_hidden, num_layers, 1 + bool(bidirectional))
        sizes = {"num_hidden": num_hidden, "num_layers": num_layers, "mode": mode, "bidirectional": bidirectional}
        super().__init__(init=self._inner and self._inner.dumps(), **sizes, forget_bias=forget_bias)

    def _values(self, name: Any, shape: tuple[int, ...]) -> Any:
        parts = []
        for part, part_shape in self._layout.by_gate(shape[0]):
            parts.append(array_of(np.full(part_shape, self._kwargs["forget_bias"], np.float32)))
            if not part.endswith("_f_bias"):
                (self._inner or name.global_init)(InitDesc(part, global_init=name.global_init), parts[-1])
        return np.concatenate([part._data().ravel() for part in parts])


class Mixed:
    """The first initializer whose pattern matches the name."""

    def __init__(self, patterns: Sequence[str], initializers: Sequence[Any]) -> None:
        self.map = list(zip(map(re.compile, patterns), initializers, strict=True))

    def __call__(self, name: str, arr: Any) -> None:
        chosen = next((init for pattern, init in self.map if pattern.match(name)), None)
        if chosen is None:
            raise ValueError(
                f'Parameter name {name} did not match any pattern. Consider adding a ".*" pattern at the end.'
            )
        chosen(name, arr)


class Load:
    """Values by name, from a file or a dict."""

    def __init__(self, param: Any, default_init: Any = None, verbose: bool = False) -> None:
        arrays = array_files.load(param) if isinstance(param, str) else param
        self.param = {without_role(key): value for key, value in arrays.items()}
        self.default_init = default_init

    def __call__(self, name: str, arr: Any) -> None:
        if name in self.param and self.param[name].shape == arr.shape:
            arr[:] = self.param[name]
        elif name not in self.param and self.default_init is not None:
            self.default_init(name, arr)
        else:
            raise AssertionError(f"Cannot initialize {name}: the loaded parameters have no value of its shape")


__getattr__ = rest_of(__name__)
