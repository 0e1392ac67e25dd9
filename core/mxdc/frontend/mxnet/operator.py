"""Operators that a script writes in Python, for `nd.Custom` and `sym.Custom`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import new_class
from typing import Any, ClassVar

import numpy as np

from mxdc.arrays import Array
from mxdc.frontend.engine.device import current_context
from mxdc.frontend.engine.invoke import forget_operators
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.tensor import array_of, dtype_name
from mxdc.frontend.mxnet.layout import rest_of
from mxdc.ir.shapes import is_known
from mxdc.ops.base.context import Given
from mxdc.ops.base.op import Op
from mxdc.ops.base.scope import OpError, Scope, ShapeScope


class CustomOp:
    def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
        raise NotImplementedError

    def backward(self, req: Any, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any, aux: Any) -> None:
        raise NotImplementedError

    def assign(self, dst: Any, req: str, src: Any) -> None:
        if req != "null":
            dst[...] = dst + src if req == "add" else src


class CustomOpProp:
    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def list_arguments(self) -> list[str]:
        return ["data"]

    def list_outputs(self) -> list[str]:
        return ["output"]

    def list_auxiliary_states(self) -> list[str]:
        return []

    def infer_shape(self, in_shape: Sequence[Any]) -> tuple[Any, ...]:
        return in_shape, [in_shape[0]] * len(self.list_outputs()), []

    def infer_type(self, in_type: Sequence[Any]) -> tuple[Any, ...]:
        return [in_type[0]] * len(in_type), [in_type[0]] * len(self.list_outputs()), []

    def create_operator(self, ctx: Any, in_shapes: Any, in_dtypes: Any) -> Any:
        raise NotImplementedError


class _ScriptOp(Op):
    """Its gradient calls `forward` again on a new instance, so that what that keeps on `self` is there."""

    describe: ClassVar[Any] = None
    modal = True
    widens = False
    keeps = ["inputs"]

    def prepare(self) -> None:
        self.prop = self.describe(**{k: v for k, v in self.text.items() if k != "op_type" and not k.startswith("__")})
        if self.prop.list_auxiliary_states():
            raise OpError("mxdc's stand-in for MXNet has no auxiliary states in a CustomOp")
        self.inputs = list(self.prop.list_arguments())
        self.outputs = list(self.prop.list_outputs())
        self.gradient_kind = "body" if self.prop.need_top_grad_ else "loss"

    def unknown_keys(self) -> list[str]:
        return []

    def infer_shape(self, s: ShapeScope) -> None:
        if is_known(s.inputs[0]):
            self._state(s, self.prop.infer_shape([list(shape) if is_known(shape) else [] for shape in s.inputs]), tuple)

    def infer_dtype(self, s: Scope[str]) -> None:
        if s.inputs[0] is not None:
            dtypes = [np.dtype(dtype or s.inputs[0]).type for dtype in s.inputs]
            _, outputs, *_ = self.prop.infer_type(dtypes)
            self._state(s, (dtypes, outputs), dtype_name)

    @staticmethod
    def _state(s: Scope[Any], found: Sequence[Any], convert: Callable[[Any], Any]) -> None:
        for index, fact in enumerate(found[0]):
            s.input(index, convert(fact) or None)
        for index, fact in enumerate(found[1]):
            s.output(convert(fact), index)

    def _forward(self, inputs: Sequence[Array]) -> tuple[Any, list[Any], list[Any]]:
        shapes = [list(x.shape) for x in inputs]
        dtypes = [x.dtype.type for x in inputs]
        described = zip(self.prop.infer_shape(shapes)[1], self.prop.infer_type(dtypes)[1], strict=True)
        given = [array_of(x.copy()) for x in inputs]
        outputs = [array_of(np.zeros(*each)) for each in described]
        instance = self.prop.create_operator(current_context(), shapes, dtypes)
        instance.forward(self.training, ["write"] * len(outputs), given, outputs, [])
        return instance, given, outputs

    def compute(self, *inputs: Array) -> Array:
        with session.untracked():
            return [output._data() for output in self._forward(inputs)[2]]

    def gradient(self, g: Given) -> Array:
        with session.untracked():
            instance, inputs, outputs = self._forward(g.inputs)
            grads = [array_of(np.zeros_like(x)) for x in g.inputs]
            instance.backward(["write"] * len(grads), [array_of(dy.copy()) for dy in g.dys], inputs, outputs, grads, [])
            return [grad._data() for grad in grads]


def register(reg_name: str) -> Callable[[type], type]:
    def decorate(prop: type) -> type:
        cls: Any = new_class(prop.__name__, (_ScriptOp,), {"name": f"Custom:{reg_name}", "internal": True})
        cls.describe = prop
        forget_operators()
        return prop

    return decorate


__getattr__ = rest_of(__name__)
