"""Operators that a script writes in Python, for `nd.Custom` and `sym.Custom`."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from types import new_class
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mxdc.arrays import Array
from mxdc.frontend.engine.device import current_context
from mxdc.frontend.engine.invoke import forget_operators
from mxdc.frontend.engine.session import session, users_frame
from mxdc.frontend.engine.states import WritesStates
from mxdc.frontend.engine.tensor import array_of, dtype_name
from mxdc.frontend.mxnet.layout import rest_of
from mxdc.frontend.mxnet.operators import sym
from mxdc.ir.graph import Graph
from mxdc.ir.roles import Role
from mxdc.ir.shapes import is_known
from mxdc.ops.base import registry
from mxdc.ops.base.context import Given
from mxdc.ops.base.op import REGISTERED, Op
from mxdc.ops.base.scope import OpError, Scope, ShapeScope

_CALLS_KEPT = 16  # for each operator; a network may use one at several places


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
        return in_shape, [in_shape[0]] * len(self.list_outputs()), [in_shape[0]] * len(self.list_auxiliary_states())

    def infer_type(self, in_type: Sequence[Any]) -> tuple[Any, ...]:
        groups = in_type, self.list_outputs(), self.list_auxiliary_states()
        return tuple([in_type[0]] * len(group) for group in groups)

    def declare_backward_dependency(self, out_grad: Any, in_data: Any, out_data: Any) -> list[Any]:
        """Subclasses may narrow this. Here `backward` gets all of them in any case."""
        return [*(out_grad if self.need_top_grad_ else ()), *in_data, *out_data]

    def create_operator(self, ctx: Any, in_shapes: Any, in_dtypes: Any) -> Any:
        raise NotImplementedError


class _Call(NamedTuple):
    """One call of `forward`, with the instance and its arrays as they were afterwards."""

    attributes: Mapping[str, str]
    given: list[Array]  # the arguments as they were before it
    instance: Any
    inputs: list[Any]
    outputs: list[Any]
    states: list[Any]


class _ScriptOp(Op):
    """`backward` goes to the instance that ran `forward`. If that is no longer kept, a new one runs `forward` again."""

    describe: ClassVar[Any] = None
    file: ClassVar[str] = ""  # the one that registered it
    waiting: ClassVar[deque[_Call]]  # the last calls in training mode, which have had no `backward` yet
    modal = True
    widens = False
    keeps = ["inputs"]

    def prepare(self) -> None:
        self.prop = self.describe(**{k: v for k, v in self.text.items() if k != "op_type" and not k.startswith("__")})
        states = list(self.prop.list_auxiliary_states())
        if bool(states) != isinstance(self, WritesStates):
            raise OpError("whether a CustomOp has auxiliary states must not depend on its arguments")
        self.argument_count = len(self.prop.list_arguments())
        self.inputs = [*self.prop.list_arguments(), *states]
        self.outputs = [*self.prop.list_outputs(), *(f"new_{name}" for name in states)]
        self.hidden_outputs = len(states)
        self.gradient_kind = "body" if self.prop.need_top_grad_ else "loss"

    def roles(self) -> Sequence[Role]:
        return [role if index < self.argument_count else "aux" for index, role in enumerate(super().roles())]

    def unknown_keys(self) -> list[str]:
        return []

    def infer_shape(self, s: ShapeScope) -> None:
        if not self.inputs or is_known(s.inputs[0]):
            shapes = [list(shape) if is_known(shape) else [] for shape in s.inputs[: self.argument_count]]
            self._state(s, self.prop.infer_shape(shapes), tuple)

    def infer_dtype(self, s: Scope[str]) -> None:
        if not self.inputs or s.inputs[0] is not None:
            dtypes = [np.dtype(dtype or s.inputs[0]).type for dtype in s.inputs[: self.argument_count]]
            self._state(s, (dtypes, *self.prop.infer_type(dtypes)[1:]), dtype_name)

    def _state(self, s: Scope[Any], found: Sequence[Any], convert: Callable[[Any], Any]) -> None:
        inputs, outputs, *rest = found
        states = rest[0] if rest else []
        for index, fact in enumerate([*inputs, *states]):
            s.input(index, convert(fact) or None)
        for index, fact in enumerate([*outputs, *states]):
            s.output(convert(fact), index)

    def _forward(self, inputs: Sequence[Array]) -> _Call:
        arrays = [array_of(x.copy()) for x in inputs]
        given = arrays[: self.argument_count]
        states = arrays[self.argument_count :]
        shapes = [list(x.shape) for x in given]
        dtypes = [x.dtype for x in given]
        described = zip(self.prop.infer_shape(shapes)[1], self.prop.infer_type(dtypes)[1], strict=True)
        outputs = [array_of(np.zeros(*each)) for each in described]
        instance = self.prop.create_operator(current_context(), shapes, dtypes)
        before = [x._snapshot().get() for x in given]
        instance.forward(self.training, ["write"] * len(outputs), given, outputs, states)
        return _Call(self.text, before, instance, given, outputs, states)

    def _call_behind(self, inputs: Sequence[Array]) -> _Call:
        for call in list(self.waiting)[::-1]:
            pairs = zip(call.given, inputs, strict=False)
            if call.attributes == self.text and all(np.array_equal(*pair, equal_nan=True) for pair in pairs):
                del self.waiting[next(index for index, each in enumerate(self.waiting) if each is call)]
                return call
        return self._forward(inputs)

    def compute(self, *inputs: Array) -> Array:
        with session.untracked():
            call = self._forward(inputs)
            if not self.training:
                return [array._data() for array in (*call.outputs, *call.states)]
            self.waiting.append(call)
            return [array.asnumpy() for array in (*call.outputs, *call.states)]

    def gradient(self, g: Given) -> Array:
        with session.untracked():
            _, _, instance, inputs, outputs, states = self._call_behind(g.inputs)
            before = [state.asnumpy() for state in states]
            grads = [array_of(np.zeros_like(x._data())) for x in inputs]
            dys = [array_of(dy.copy()) for dy in g.dys[: len(outputs)]]
            instance.backward(["write"] * len(grads), dys, inputs, outputs, grads, states)
            if not all(np.array_equal(old, state._data(), True) for old, state in zip(before, states, strict=True)):
                message = "what a CustomOp's `backward` writes into its auxiliary states is not kept"
                session.warn_once("state-not-kept", message, self.name, "write them in `forward`")
            return [grad._data() for grad in grads]


def _has_states(prop: Any) -> bool:
    """Ask the class and not an instance, since its constructor may need arguments."""
    try:
        return bool(prop.list_auxiliary_states(object.__new__(prop)))
    except AttributeError:  # the list is made from those arguments
        return True


def defining_files(graph: Graph) -> list[str]:
    return sorted({node.op.file for _, node in graph.walk() if isinstance(node.op, _ScriptOp)})


def get_all_registered_operators() -> list[str]:
    registry.all_ops()
    return list(REGISTERED)


def register(reg_name: str) -> Callable[[type], type]:
    def decorate(prop: type) -> type:
        bases = (_ScriptOp, WritesStates) if _has_states(prop) else (_ScriptOp,)
        cls: Any = new_class(prop.__name__, bases, {"name": f"Custom:{reg_name}", "internal": True})
        cls.describe = prop
        cls.waiting = deque(maxlen=_CALLS_KEPT)
        cls.file = users_frame().f_code.co_filename
        forget_operators()
        return prop

    return decorate


class NumpyOp:
    """The interface from before `CustomOp`. Its `forward` and `backward` write into numpy's arrays."""

    _numbers = count()
    list_arguments = CustomOpProp.list_arguments
    list_outputs = CustomOpProp.list_outputs

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def infer_shape(self, in_shape: Sequence[Any]) -> tuple[Any, ...]:
        return in_shape, [in_shape[0]]

    def get_symbol(self, *args: Any, **keywords: Any) -> Any:
        name = f"{type(self).__name__}{next(self._numbers)}"
        register(name)(type(name, (_NumpyAdapter,), {"wrapped": self}))
        return sym.Custom(*args, op_type=name, **keywords)

    __call__ = get_symbol


class _NumpyAdapter(CustomOpProp):
    """It describes a `NumpyOp`, and is its operator too."""

    wrapped: Any

    def __init__(self) -> None:
        super().__init__(self.wrapped.need_top_grad_)
        names = ("list_arguments", "list_outputs", "infer_shape")
        vars(self).update({name: getattr(self.wrapped, name) for name in names})

    def create_operator(self, ctx: Any, in_shapes: Any, in_dtypes: Any) -> Any:
        return self

    def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
        self.wrapped.forward(**_in_numpy(in_data=in_data, out_data=out_data))

    def backward(self, req: Any, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any, aux: Any) -> None:
        self.wrapped.backward(**_in_numpy(out_grad=out_grad, in_data=in_data, out_data=out_data, in_grad=in_grad))


def _in_numpy(**groups: Sequence[Any]) -> dict[str, list[Array]]:
    return {name: [array._writable() for array in arrays] for name, arrays in groups.items()}


__getattr__ = rest_of(__name__)
