"""Containers, dense layers and activations."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from inspect import signature
from typing import Any

from mxdc.frontend.engine.invoke import call
from mxdc.frontend.engine.session import session
from mxdc.frontend.mxnet import initializer
from mxdc.frontend.mxnet.gluon.block import Block
from mxdc.frontend.mxnet.gluon.hybrid import HybridBlock
from mxdc.frontend.mxnet.operators import nd

__all__ = [
    "ELU", "GELU", "SELU", "Activation", "Concatenate", "Dense", "Dropout", "Embedding", "Flatten", "HybridConcatenate",
    "HybridLambda", "HybridSequential", "Identity", "Lambda", "LeakyReLU", "PReLU", "Sequential", "SiLU", "Swish",
]  # fmt: skip


class Layer(HybridBlock):
    """A built-in block. In 2.0, subclasses in scripts call its `forward` or `infer_shape`."""

    def _summary(self) -> str | None:
        return None

    def __repr__(self) -> str:
        summary = self._summary()
        return type(self).__name__ + ("" if summary is None else f"({summary})")

    def _parameter(self, name: str, shape: tuple[int, ...], init: Any, **settings: Any) -> Any:
        return self.params.get(name, shape=shape, init=init, allow_deferred_init=True, **settings)


class Stack(Block):
    """A block that holds its children in order."""

    def add(self, *blocks: Block) -> None:
        for block in blocks:
            self.register_child(block)

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._children.values())

    def __getitem__(self, key: int | slice) -> Any:
        chosen = list(self._children.values())[key]
        if not isinstance(chosen, list):
            return chosen
        with session.using(block_scope=None):
            part = type(self)(prefix=self._prefix)
        part.add(*chosen)
        return part

    def _in_turn(self, x: Any, *more: Any) -> Any:
        for block in self:
            x = block(x, *more)
            more = ()
            if isinstance(x, list | tuple) and (session.api == 2 or not isinstance(self, HybridBlock)):
                x, *more = x  # type: ignore[assignment]
        return (x, *more) if more else x


class Sequential(Stack):
    def hybridize(self, active: bool = True, **options: Any) -> None:
        if active and self._children and all(isinstance(child, HybridBlock) for child in self):
            warnings.warn(
                f"All children of this Sequential layer '{self.prefix}' are HybridBlocks. Consider using "
                "HybridSequential for the best performance.",
                stacklevel=2,
            )
        super().hybridize(active, **options)

    def forward(self, x: Any, *more: Any) -> Any:
        return self._in_turn(x, *more)


class HybridSequential(Stack, HybridBlock):
    def hybrid_forward(self, F: Any, x: Any, *more: Any) -> Any:
        return self._in_turn(x, *more)


class _SideBySide(Stack):
    def __init__(self, axis: int = -1, prefix: str | None = None, params: Any = None) -> None:
        super().__init__(prefix, params)
        self.axis = axis

    def _in_turn(self, x: Any, *more: Any) -> Any:
        return call("concat", *(block(x) for block in self), dim=self.axis)


class Concatenate(_SideBySide, Sequential):
    pass


class HybridConcatenate(_SideBySide, HybridSequential):
    pass


class Dense(Layer):
    def __init__(
        self,
        units: int,
        activation: str | None = None,
        use_bias: bool = True,
        flatten: bool = True,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_units: int = 0,
        **names: Any,
    ) -> None:
        super().__init__(**names)
        self._units = units
        self._in_units = in_units
        self._flatten = flatten
        with self.name_scope():
            self.weight = self._parameter("weight", (units, in_units), weight_initializer, dtype=dtype)
            self.bias = self._parameter("bias", (units,), bias_initializer, dtype=dtype) if use_bias else None
            self.act = None if activation is None else Activation(activation, prefix=activation + "_")

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        y = F.FullyConnected(
            x, weight, bias, no_bias=bias is None, num_hidden=self._units, flatten=self._flatten, name="fwd"
        )
        return y if self.act is None else self.act(y)

    def _summary(self) -> str:
        return f"{self.weight.shape[1] or None} -> {self._units}, {self.act or 'linear'}"


class Embedding(Layer):
    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        sparse_grad: bool = False,
        **names: Any,
    ) -> None:
        super().__init__(**names)
        self._kwargs = {"input_dim": input_dim, "output_dim": output_dim, "dtype": dtype, "sparse_grad": sparse_grad}
        grad_stype = "row_sparse" if sparse_grad else "default"
        self.weight = self._parameter(
            "weight", (input_dim, output_dim), weight_initializer, dtype=dtype, grad_stype=grad_stype
        )

    def cast(self, dtype: Any) -> None:
        super().cast(dtype)
        self._kwargs["dtype"] = dtype

    def hybrid_forward(self, F: Any, x: Any, weight: Any) -> Any:
        return F.Embedding(x, weight, name="fwd", **self._kwargs)

    def _summary(self) -> str:
        return "{input_dim} -> {output_dim}, {dtype}".format(**self._kwargs)


class Dropout(Layer):
    def __init__(self, rate: float, axes: tuple[int, ...] = (), **names: Any) -> None:
        super().__init__(**names)
        self._rate = rate
        self._axes = axes

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Dropout(x, p=self._rate, axes=self._axes, name="fwd") if self._rate > 0 else F.identity(x)

    def _summary(self) -> str:
        return f"p = {self._rate}, axes={self._axes}"


class Flatten(Layer):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Flatten(x)


class Identity(Layer):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x


def _named_function(F: Any, name: str) -> Any:
    if session.api == 1:
        return getattr(F, name)
    return getattr(F.np if hasattr(F.np, name) else F.npx, name)


class Lambda(Block):
    def __init__(self, function: Any, prefix: str | None = None) -> None:
        super().__init__(prefix)
        self._function = _named_function(nd, function) if isinstance(function, str) else function

    def forward(self, *args: Any) -> Any:
        return self._function(*args)

    def __repr__(self) -> str:
        return f"Lambda({self._function.__name__})"


class HybridLambda(Layer):
    """`function` is an operator's name, `lambda F, x:` as in 1.x, or `lambda x:` as in 2.0."""

    def __init__(self, function: Any, prefix: str | None = None) -> None:
        super().__init__(prefix)
        self._function = function

    def hybrid_forward(self, F: Any, *args: Any) -> Any:
        if isinstance(self._function, str):
            return _named_function(F, self._function)(*args)
        takes_namespace = session.api == 1 or next(iter(signature(self._function).parameters), None) == "F"
        return self._function(F, *args) if takes_namespace else self._function(*args)

    def _summary(self) -> str:
        return str(getattr(self._function, "__name__", self._function))


class Activation(Layer):
    def __init__(self, activation: str, **names: Any) -> None:
        self._act_type = activation
        super().__init__(**names)

    def _alias(self) -> str:
        return self._act_type

    _summary = _alias

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Activation(x, act_type=self._act_type, name="fwd")


class LeakyReLU(Layer):
    def __init__(self, alpha: float, **names: Any) -> None:
        if alpha < 0:
            raise AssertionError("Slope coefficient for LeakyReLU must be no less than 0.")
        super().__init__(**names)
        self._alpha = alpha

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="leaky", slope=self._alpha, name="fwd")

    def _summary(self) -> str:
        return str(self._alpha)


class PReLU(Layer):
    def __init__(self, alpha_initializer: Any = None, in_channels: int = 1, **names: Any) -> None:
        super().__init__(**names)
        self.alpha = self._parameter("alpha", (in_channels,), alpha_initializer or initializer.Constant(0.25))

    def hybrid_forward(self, F: Any, x: Any, alpha: Any) -> Any:
        return F.LeakyReLU(x, gamma=alpha, act_type="prelu", name="fwd")


class ELU(Layer):
    def __init__(self, alpha: float = 1.0, **names: Any) -> None:
        super().__init__(**names)
        self._alpha = alpha

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="elu", slope=self._alpha)


class SELU(Layer):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="selu", name="fwd")


class GELU(Layer):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="gelu", name="fwd")


class Swish(Layer):
    def __init__(self, beta: float = 1.0, **names: Any) -> None:
        super().__init__(**names)
        self._beta = beta

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x * F.sigmoid(self._beta * x, name="fwd")


class SiLU(Layer):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x * F.sigmoid(x)
