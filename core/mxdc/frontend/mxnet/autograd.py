"""Recording and differentiating."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import count
from typing import Any

from mxdc.arrays import Array, Spec, zeros
from mxdc.frontend.arrays.ndarray import NDArray
from mxdc.frontend.engine.gradients import backward, grad
from mxdc.frontend.engine.hybrid_traps import reads_mode
from mxdc.frontend.engine.invoke import is_taped
from mxdc.frontend.engine.nodes import Entry, from_graph, variable
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.structure import as_list
from mxdc.frontend.engine.tape import History, Leaf, Step
from mxdc.frontend.engine.tensor import BaseArray, symbol_of, wrap
from mxdc.frontend.engine.values import Contents
from mxdc.frontend.mxnet.layout import rest_of

__all__ = [
    "Function", "NDArray", "backward", "get_symbol", "grad", "is_recording", "is_training", "mark_variables", "pause",
    "predict_mode", "record", "set_recording", "set_training", "train_mode",
]  # fmt: skip


def is_recording() -> bool:
    return reads_mode(session.recording or session.seems_recording)


def is_training() -> bool:
    return reads_mode(session.training)


def set_recording(is_recording: bool) -> bool:
    before = session.recording
    session.recording = bool(is_recording)
    return before


def set_training(train_mode: bool) -> bool:
    before = session.training
    session.training = bool(train_mode)
    return before


class _Switches(AbstractContextManager[None]):
    """A scope that sets autograd's flags. Scripts keep these and enter them many times."""

    def __init__(self, **switches: bool) -> None:
        self._switches = switches
        self._before: list[dict[str, bool]] = []

    def __enter__(self) -> None:
        self._before.append({name: getattr(session, name) for name in self._switches})
        vars(session).update(self._switches)

    def __exit__(self, *_: object) -> None:
        vars(session).update(self._before.pop())


def record(train_mode: bool = True) -> _Switches:
    return _Switches(recording=True, training=bool(train_mode))


def pause(train_mode: bool = False) -> _Switches:
    return _Switches(recording=False, seems_recording=False, training=bool(train_mode))


def train_mode() -> _Switches:
    return _Switches(training=True)


def predict_mode() -> _Switches:
    return _Switches(training=False)


def mark_variables(variables: Any, gradients: Any, grad_reqs: Any = "write") -> None:
    arrays = as_list(variables)
    reqs = [grad_reqs] * len(arrays) if isinstance(grad_reqs, str) else grad_reqs
    for array, gradient, req in zip(arrays, as_list(gradients), reqs, strict=True):
        array._link = Leaf(gradient, req), 0


def get_symbol(x: BaseArray) -> Any:
    """The graph that computed `x` while it was recorded. Its variables are named `var0`, `var1`..."""
    history = History([x])
    entries: dict[Any, Entry] = {}
    numbers = count()

    def entry(key: Any) -> Entry:
        if key not in entries:
            entries[key] = variable(f"var{next(numbers)}"), 0
        return entries[key]

    for number, step in enumerate(history.steps):
        inputs = [entry(parent or id(value)) for parent, value in zip(step.parents, step.inputs, strict=True)]
        heads = from_graph(step.graph()[0], inputs, prefix=f"node{number}_")
        entries.update({(step, index): head for index, head in enumerate(heads)})
    return symbol_of([entry(history.heads[0])], x._numpy)


class _FunctionStep(Step):
    def __init__(self, function: Function, arrays: Sequence[BaseArray]) -> None:
        super().__init__(arrays)
        self.function = function
        self.name = type(function).__name__
        self.numpy = arrays[0]._numpy

    def backward(self, dys: Sequence[Array | None], wanted: Sequence[bool]) -> Sequence[Array | None]:
        given = [
            wrap(Contents(zeros(Spec(y.shape, y.dtype)) if dy is None else dy, shared=True), self.numpy)
            for dy, y in zip(dys, self.outputs, strict=True)
        ]
        with session.untracked():
            grads = as_list(self.function.backward(*given))
        if len(grads) != len(self.inputs):
            raise AssertionError(
                f"{self.name}.backward must return exactly the same number of NDArrays as the number of NDArrays "
                f"arguments to forward. Expecting {len(self.inputs)} got {len(grads)}"
            )
        return [
            grad.astype(x.dtype, copy=False)._snapshot().get().reshape(x.shape)
            for grad, x in zip(grads, self.inputs, strict=True)
        ]


class Function:
    """A step whose `backward` is the script's own."""

    saved_tensors: tuple[Any, ...] = ()
    _used = False

    def save_for_backward(self, *arrays: Any) -> None:
        self.saved_tensors = arrays

    def __call__(self, *inputs: Any) -> Any:
        if self._used:
            raise AssertionError("Each Function instance can only be called once. Please create another instance.")
        self._used = True
        if session.recorder is not None:
            session.recorder.bakes("function")
        with session.using(recording=False):
            results = self.forward(*inputs)
            if not isinstance(results, list | tuple) and any(results is each for each in inputs):
                results = results.copy()  # the input keeps its own history
        if is_taped(inputs):
            outputs = as_list(results)
            _FunctionStep(self, inputs).attach([output._snapshot() for output in outputs], outputs)
        return results

    def forward(self, *inputs: Any) -> Any:
        raise NotImplementedError

    def backward(self, *output_grads: Any) -> Any:
        raise NotImplementedError


__getattr__ = rest_of(__name__)
