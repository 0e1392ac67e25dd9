"""Autograd's tape, and the sweep back over it. Gradients themselves come from the operators."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, MutableMapping, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any, Protocol, TypeAlias

import numpy as np

from mxdc.arrays import FLOATS, Array, Spec, add_values, zeros
from mxdc.autodiff.flow import passes_integer_gradients
from mxdc.autodiff.gradient import gradient_stypes
from mxdc.diagnostics import MxdcError
from mxdc.frontend.engine.errors import MXNetError, as_mxnet_error
from mxdc.frontend.engine.nodes import serials
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.tensor import BaseArray, wrap
from mxdc.frontend.engine.values import Contents
from mxdc.ir.builder import GraphBuilder
from mxdc.ir.graph import Graph
from mxdc.ops.base.backward import Backward
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import make
from mxdc.ops.base.scope import OpError
from mxdc.runtime.bind import call_now
from mxdc.runtime.context import RunContext

Link: TypeAlias = "tuple[Step | Leaf, int]"


def run_op(op: Op, inputs: Sequence[Array], key: tuple[int, ...], wanted: Sequence[bool] | None = None) -> list[Array]:
    forward = op.forward if isinstance(op, Backward) else op
    context = RunContext(key) if forward.random or forward.subgraphs else session.context
    return call_now(op, inputs, context, wanted)


class Shortcut(Protocol):
    """A quicker way back through several steps at once. The steps themselves still work without it."""

    def pull(self, sums: MutableMapping[Link, Array], targets: Collection[Link]) -> list[tuple[Link, Array]]:
        """Take from `sums` the gradients that it can, and return what they add to the steps' inputs from outside."""

    def new_state(self, old: Contents) -> Array | None:
        """Return what a step makes of this moving statistic, or None if it leaves it."""

    def forgo(self) -> None:
        """Learn that a sweep had to take the steps one by one."""

    def free(self) -> None: ...


class Leaf:
    """An array that has a gradient buffer attached."""

    shortcut = None

    def __init__(self, grad: BaseArray, req: str) -> None:
        if req not in ("write", "add", "null"):
            raise ValueError(f"grad_req must be one of 'write', 'add', or 'null', but got {req!r}")
        self.grad = grad
        self.req = req
        self.fresh = False  # a backward pass has reached it since the last update

    def receive(self, gradient: Array | None) -> None:
        self.fresh = True
        if self.req == "write":
            self.grad._store(zeros(self.grad._spec) if gradient is None else gradient)
        elif self.req == "add" and gradient is not None:
            self.grad._store(add_values(self.grad._data(), gradient))


def link_of(array: BaseArray) -> Link | None:
    link = array._link
    return None if link is None or (isinstance(link[0], Step) and link[0].freed) else link


def wants_gradient(link: Link | None) -> bool:
    return link is not None and not (isinstance(link[0], Leaf) and link[0].req == "null")


def moved_state(new: Array, old: Contents, array: BaseArray, momentum: float) -> Array:
    """`new` follows from `old`, but another call of the same block may have moved the average in `array` since."""
    now = array._data()
    return new if now is old.get() else new + momentum * (now - old.get())


def leaf_of(array: BaseArray) -> Leaf | None:
    return array._link[0] if array._link is not None and isinstance(array._link[0], Leaf) else None


class Step:
    """One recorded call."""

    name = ""
    is_loss = False  # sends a gradient back although none arrives
    shortcut: Shortcut | None = None

    def __init__(self, arrays: Sequence[BaseArray], key: tuple[int, ...] = ()) -> None:
        recorder = session.recorder
        self.serial = next(serials)
        self.parents = list(map(link_of, arrays))
        self.inputs: Sequence[Contents] = [array._snapshot() for array in arrays]
        self.recorded = [recorder and (recorder, recorder.entry(array)) for array in arrays]
        self.outputs: Sequence[Contents] = ()
        self.retained: dict[int, Leaf] = {}  # by output: those whose own gradient is wanted too
        self.visible = 0
        self.key = key
        self.freed = self.has_updated = False

    def attach(self, values: Sequence[Contents], arrays: Sequence[BaseArray]) -> None:
        self.outputs = values
        self.visible = len(arrays)
        for value in values:
            value.shared = True
        for index, array in enumerate(arrays):
            array._link = self, index

    def input_arrays(self) -> list[BaseArray]:
        """The inputs as they were, with their history."""
        arrays = list(map(wrap, self.inputs))
        for array, parent, recorded in zip(arrays, self.parents, self.recorded, strict=True):
            array._link = parent
            array._recorded = recorded
        return arrays

    def differentiable(self) -> Sequence[bool]:
        return [True] * len(self.inputs)

    def backward(self, dys: Sequence[Array | None], wanted: Sequence[bool]) -> Sequence[Array | None]:
        raise NotImplementedError

    def update_states(self) -> None:
        """Moving statistics change during the backward pass, as on MXNet's CPU."""

    def graph(self) -> tuple[Graph, bool]:
        """Return the call as a graph of its inputs, and whether it trains, for taking a second derivative."""
        raise MXNetError(f"{self.name} does not support higher order gradients")

    def free(self) -> None:
        if self.shortcut is not None:
            self.shortcut.free()
            self.shortcut = None
        self.freed = True
        self.parents = []
        self.recorded = []
        self.inputs = ()
        self.outputs = ()


@lru_cache(maxsize=4096)
def _backward_op(op: Op, specs: tuple[Spec, ...], arriving: tuple[bool, ...]) -> Backward:
    late = [op.data_dependent and slot >= len(op.inputs) for slot in range(len(specs))]
    return Backward(op, specs, late, arriving, gradient_stypes)


@lru_cache(maxsize=256)
def graph_of(op: Op) -> Graph:
    builder = GraphBuilder(op.dialect)
    node = builder.add(op, op.spelling, [builder.add(make("null"), name).entry for name in op.inputs])
    return builder.finish(node.outputs[: op.visible_outputs])


@lru_cache(maxsize=4096)
def _differentiable_inputs(op: Op) -> Sequence[bool]:
    return [False] * len(op.inputs) if op.gradient_kind == "zero" else op.differentiable_inputs()


class OperatorStep(Step):
    def __init__(self, op: Op, arrays: Sequence[BaseArray], key: tuple[int, ...], training: bool) -> None:
        super().__init__(arrays, key)
        self.op = op
        self.name = op.spelling
        self.is_loss = op.gradient_kind == "loss"
        self.training = training
        roles = op.roles() if op.updates_states else ()
        self.states = {index: arrays[index] for index, role in enumerate(roles) if role == "aux"}

    def differentiable(self) -> Sequence[bool]:
        return _differentiable_inputs(self.op)

    def _passed(self, dys: Sequence[Array | None]) -> Sequence[Array | None]:
        """Return `dys` without the gradients of indices and counts."""
        sources = (value.dtype for value in compress(self.inputs, self.differentiable()))
        if passes_integer_gradients(self.op, sources):
            return dys
        return [dy if value.dtype in FLOATS else None for dy, value in zip(dys, self.outputs, strict=False)]

    def backward(self, dys: Sequence[Array | None], wanted: Sequence[bool]) -> Sequence[Array | None]:
        op = self.op
        slots = [*self.inputs, *self.outputs]
        if op.gradient_kind == "identity":
            return [dys[0]] * len(wanted)
        if not FLOATS.issuperset([value.dtype for value in self.outputs]):
            dys = self._passed(dys)
            if not self.is_loss and all(dy is None for dy in dys):
                return [None] * len(wanted)
        if not op.has_gradient:
            raise MXNetError(f"Operator {op.spelling} is non-differentiable: it has no gradient")
        arrived = [] if self.is_loss else [dy for dy in dys if dy is not None]
        arriving = tuple([dy is not None and not self.is_loss for dy in dys])
        backward = _backward_op(op, tuple([value.spec for value in slots]), arriving)
        return run_op(backward, arrived + [slots[slot].get() for slot in backward.kept], self.key, wanted)

    def update_states(self) -> None:
        if not self.states:
            return
        if self.shortcut is not None:
            for index, array in self.states.items():
                if (new := self.shortcut.new_state(self.inputs[index])) is not None:
                    array._store(moved_state(new, self.inputs[index], array, self.op.state_momentum()))
            return
        inputs = [self.states[i]._data() if i in self.states else value.get() for i, value in enumerate(self.inputs)]
        for index, state in self.op.new_states(inputs, [value.get() for value in self.outputs]).items():
            self.states[index]._store(state)

    def graph(self) -> tuple[Graph, bool]:
        return graph_of(self.op), self.training


class History:
    """The steps and leaves behind some arrays."""

    def __init__(self, heads: Sequence[BaseArray]) -> None:
        self.heads: list[Link] = []
        for head in heads:
            if (link := link_of(head)) is None:
                raise MXNetError(
                    "Cannot differentiate node because it is not in a computational graph.",
                    help="compute it inside `autograd.record()`, from arrays that have `attach_grad()`; to "
                    "differentiate the same graph twice, pass retain_graph=True to the first backward",
                )
            self.heads.append(link)
        found = {node for node, _ in self.heads}
        waiting = [node for node in found if isinstance(node, Step)]
        while waiting:
            for parent in waiting.pop().parents:
                if parent is not None and parent[0] not in found:
                    found.add(parent[0])
                    if isinstance(parent[0], Step):
                        waiting.append(parent[0])
        self.steps = sorted((node for node in found if isinstance(node, Step)), key=lambda step: step.serial)
        self.leaves = [node for node in found if isinstance(node, Leaf)]

    def _wanted(self, targets: Collection[Link]) -> dict[Step, list[bool]]:
        """Return for each step the inputs from which a target can be reached."""
        wanted: dict[Any, list[bool]] = {}
        for step in self.steps:
            flags = [
                passes and parent is not None and (parent in targets or parent[0] in wanted)
                for parent, passes in zip(step.parents, step.differentiable(), strict=True)
            ]
            if any(flags):
                wanted[step] = flags
        return wanted

    def sweep(
        self,
        head_grads: Sequence[Any],
        targets: Collection[Link],
        pull: Callable[[Step, Sequence[Any], Sequence[bool]], Sequence[Any]],
        add: Callable[[Any, Any], Any],
        takes_shortcuts: bool = False,
    ) -> Mapping[Link, Any]:
        """The gradients that reach `targets`. `pull` takes gradients through one step.

        Each term is added to its sum as it arrives, since a weight that is used at every step gets thousands.
        """
        sums: dict[Link, Any] = {}

        def receive(link: Link, term: Any) -> None:
            sums[link] = add(sums[link], term) if link in sums else term

        def take(link: Link) -> Any:
            return sums.get(link) if link in targets else sums.pop(link, None)

        for link, grad in zip(self.heads, head_grads, strict=True):
            receive(link, grad)
        wanted = self._wanted(targets)

        watched = {node.shortcut for node, _ in targets}  # the gradient of a value inside is asked for
        met: set[Shortcut] = set()

        def visit(step: Step) -> None:
            """A gradient that a shortcut leaves goes through the steps, which is right since gradients add."""
            if (shortcut := step.shortcut) is not None and shortcut not in met:
                met.add(shortcut)
                if takes_shortcuts and shortcut not in watched:
                    for link, term in shortcut.pull(sums, targets):
                        if link in targets or link[0] in wanted:
                            receive(link, term)
                else:
                    shortcut.forgo()
            if (flags := wanted.get(step)) is None:
                return
            links = [(step, index) for index in range(step.visible)]
            if step.is_loss or any(map(sums.__contains__, links)):
                dys = list(map(take, links))
                for parent, grad, is_wanted in zip(step.parents, pull(step, dys, flags), flags, strict=True):
                    if is_wanted and parent is not None and grad is not None:
                        receive(parent, grad)
            if not step.has_updated:  # statistics update only where a gradient is taken
                step.update_states()
                step.has_updated = True

        with np.errstate(all="ignore"):
            for step in reversed(self.steps):
                try:
                    visit(step)
                except (MxdcError, OpError) as error:
                    raise as_mxnet_error(error, f"the gradient of {step.name}") from None
        return {link: sums.get(link) for link in targets}

    def free(self) -> None:
        for step in self.steps:
            step.free()


def refuse_recorded_target(target: BaseArray) -> None:
    if link_of(target) is not None:
        raise MXNetError(
            "Inplace operations (+=, -=, x[:]=, etc) are not supported when recording with autograd.",
            help="make a new array (`y = y + 1` for `y += 1`), or write outside `autograd.record()`",
        )
