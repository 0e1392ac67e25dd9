"""Running a plan. The dynamic executor allocates as it goes; the static one binds every call once, over one arena."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from time import perf_counter
from typing import Protocol, TypeAlias

from mxdc.arrays import (
    DENSE,
    Array,
    Sparse,
    Spec,
    Unread,
    add_into,
    add_values,
    spec_of,
    stype_of,
    to_dense,
    to_dtype,
    to_stype,
    zeros,
)
from mxdc.diagnostics import MxdcError
from mxdc.ir.facts import DENSE_KERNEL
from mxdc.ir.graph import Node
from mxdc.ir.shapes import shape_text
from mxdc.lazy import np
from mxdc.ops.base.context import Context
from mxdc.ops.base.op import BoundCall
from mxdc.ops.base.scope import OpError
from mxdc.passes.backends.engines import Session
from mxdc.planning.plan import ADD, INPLACE, NULL, WRITE, Gradient, Plan
from mxdc.runtime.bind import bind, call_now, run_session, store
from mxdc.runtime.workspace import Workspace, aligned_bytes, aligned_empty, view_of

# Called after each node with the values by entry and the seconds it took. Buffers are reused: copy what you keep.
Observer: TypeAlias = Callable[[Node, Sequence[Array], float], object]
_WORKSPACE_RESERVE = 32 << 20
_LARGEST_COPIED = 1 << 20  # bytes; for a larger input, binding its readers again is quicker than a copy
POISON = 0xFF  # a NaN in every float type


class ExecutorContext(Context, Protocol):
    key: tuple[int, ...]
    threads: int
    workspace: Workspace


class Executor:
    """Call `forward`, then `backward` if the plan has one. With `poison`, memory that holds no live entry is NaN."""

    def __init__(
        self, plan: Plan, context: ExecutorContext, *, poison: bool = False, observer: Observer | None = None
    ) -> None:
        self.plan = plan
        self.context = context
        self.poison = poison
        self.observer = observer
        self.sessions: Mapping[int, Session] = {}  # by node: another engine runs it. Set them before the first call.
        self.values: list[Array] = [None] * plan.graph.entry_count
        self.new_states: dict[int, Array] = {}  # by variable entry, if the plan updates states
        running = [node for node in plan.graph.nodes if plan.runs[node.index]]
        split = sum(plan.runs[: plan.forward_nodes])
        self.phases = running[:split], running[split:]
        self._requested = [gradient for gradient in plan.gradients if gradient.req != NULL]
        self._results: dict[int, Array] = {}
        # By node: the gradients that are not written straight into the caller's buffer.
        self._handed_over: dict[int, list[Gradient]] = {}
        for gradient in self._requested:
            if not self._is_bound(gradient):
                self._handed_over.setdefault(plan.graph.producers[gradient.entry].index, []).append(gradient)

    def forward(self, variables: Mapping[int, Array]) -> list[Array]:
        """The heads, given values by variable entry. Under static allocation the next call overwrites them."""
        held = self.values
        for entry, value in variables.items():
            if held[entry] is not value:
                self._feed(entry, usable(value))
        self.new_states = {}
        with np.errstate(all="ignore"):
            self._run(0)
        return [self.values[head] for head in self.plan.graph.heads]

    def backward(
        self, head_grads: Sequence[Array | None] | None = None, into: Mapping[int, Array] | None = None
    ) -> dict[int, Array]:
        """The requested gradients by variable entry. A dense one is written, or added, into its array in `into`.

        A head gradient of None is all ones. Without an array in `into`, add starts from zero.
        """
        plan = self.plan
        into = into or {}
        self._results = {}
        for gradient in self._requested:
            variable = gradient.variable.entry
            self._results[variable] = into.get(variable)
            if self._is_bound(gradient):
                if variable not in into:
                    self._results[variable] = self._gradient_buffer(gradient)
                self._set(gradient.entry, self._results[variable])
        for index, entry in enumerate(plan.head_grads):
            if entry is not None:
                node = plan.graph.producers[entry]
                if plan.reqs[entry] != NULL:
                    self._feed(entry, self._head_grad(index, entry, head_grads[index] if head_grads else None))
                self._hand_over(node)
        with np.errstate(all="ignore"):
            self._run(1)
        return self._results

    def _head_grad(self, index: int, entry: int, given: Array | None) -> Array:
        plan = self.plan
        shape = self.values[plan.graph.heads[index]].shape
        dtype = plan.facts.dtypes[entry]
        if given is None:
            return to_stype(np.ones(shape, dtype), plan.facts.stypes[entry])
        if given.shape != shape:
            raise MxdcError(
                "head-gradient",
                f"the head gradient of `{plan.graph.output_names[index]}` has the shape {shape_text(given.shape)}, "
                f"but that output has {shape_text(shape)}",
            )
        return usable(to_stype(to_dtype(given, dtype), plan.facts.stypes[entry]))

    def _is_bound(self, gradient: Gradient) -> bool:
        return gradient.direct and not self.plan.facts.is_late(gradient.entry)

    def _spec(self, entry: int) -> Spec:
        spec = self.plan.facts.spec(entry)
        assert spec is not None
        return spec

    def _gradient_buffer(self, gradient: Gradient) -> Array:
        spec = self._spec(gradient.entry)
        return zeros(spec) if gradient.req == ADD else self._allocate(spec)

    def _allocate(self, spec: Spec) -> Array:
        array = aligned_empty(spec)
        if self.poison:
            array.reshape(-1).view(np.uint8).fill(POISON)
        return array

    def _set(self, entry: int, value: Array) -> None:
        self.values[entry] = value

    def _feed(self, entry: int, value: Array) -> None:
        """Take a value that is only read."""
        self._set(entry, value)

    def _run(self, phase: int) -> None:
        raise NotImplementedError

    def _inputs(self, node: Node) -> list[Array]:
        read = self.plan.reads[node.index]
        values = self.values
        if read is node.inputs:
            return [values[entry] for entry in read]
        return [values[entry] if entry in read else Unread(*self._spec(entry)) for entry in node.inputs]

    def _is_late(self, node: Node) -> bool:
        facts = self.plan.facts
        return facts.dispatch[node.index] != DENSE_KERNEL or any(map(facts.is_late, (*node.inputs, *node.outputs)))

    def _bound(self, node: Node) -> BoundCall | None:
        """The call for a node whose planned outputs are in `values`; None if there is nothing to do."""
        reqs = self.plan.reqs[node.entry : node.outputs.stop]
        if node.op.view and reqs[0] == INPLACE:
            return None
        if self._is_late(node):
            return partial(self._run_late, node)
        out = [None if req == NULL else self.values[entry] for entry, req in enumerate(reqs, node.entry)]
        if session := self.sessions.get(node.index):
            return partial(run_session, session, self._inputs(node), out, reqs)
        return bind(node.op, self._inputs(node), out, reqs, self.context)

    def _run_late(self, node: Node) -> None:
        plan = self.plan
        outputs = node.outputs
        wanted = [plan.reqs[entry] != NULL for entry in outputs]
        planned = plan.facts.stypes[outputs.start : outputs.stop], plan.facts.dispatch[node.index]
        for entry, result in zip(
            outputs, call_now(node.op, self._inputs(node), self.context, wanted, planned), strict=True
        ):
            if plan.facts.is_late(entry):
                self.values[entry] = result
            elif result is not None:
                store(self.values[entry], result, plan.reqs[entry])

    def _has_work_after_kernel(self, node: Node) -> bool:
        return node.index in self._handed_over or self._updates_states(node)

    def _updates_states(self, node: Node) -> bool:
        plan = self.plan
        is_forward = node.index < plan.forward_nodes  # a recomputed node must not count its batch twice
        return plan.options.update_states and is_forward and node.op.updates_states

    def _after_kernel(self, node: Node) -> None:
        """Update the auxiliary states, and hand gradients to the caller."""
        if self._updates_states(node):
            outputs = self.values[node.entry : node.outputs.stop]
            inputs = [self.new_states.get(entry, self.values[entry]) for entry in node.inputs]
            for index, state in node.op.new_states(inputs, outputs).items():
                self.new_states[node.inputs[index]] = to_dtype(state, self.plan.facts.dtypes[node.inputs[index]])
        self._hand_over(node)

    def _hand_over(self, node: Node) -> None:
        for gradient in self._handed_over.get(node.index, ()):
            value = self.values[gradient.entry]
            old = self._results[gradient.variable.entry]
            if gradient.stype != DENSE:
                value = to_stype(value, gradient.stype)
                if gradient.req == ADD and old is not None:
                    value = add_values(to_stype(old, gradient.stype), value)
            elif old is None:
                value = value.copy() if stype_of(value) == DENSE else to_dense(value)
            else:
                if gradient.req == ADD:
                    add_into(old, value)
                else:
                    store(old, to_dense(value), WRITE)
                value = old
            self._results[gradient.variable.entry] = value

    def _failure(self, node: Node, error: Exception) -> MxdcError:
        graph = self.plan.graph
        who = f"`{node.name}` ({node.op.spelling})"
        place = graph.place(self.plan.forward_of.get(node.index, node))
        if isinstance(error, MxdcError):
            inner = error.diagnostic
            return MxdcError(
                inner.code, f"in {who}: {inner.message}", place=place, labels=inner.labels, help=inner.help
            )
        if isinstance(error, OpError):
            return MxdcError("invalid-input", f"{who}: {error}", place=place, help=error.help)
        if isinstance(error, MemoryError):
            return MxdcError("out-of-memory", f"{who} ran out of memory", place=place, help="try a smaller batch")
        return MxdcError("kernel-failed", f"{who} failed: {type(error).__name__}: {error}", place=place)


def usable(value: Array) -> Array:
    """Kernels may count on C order and alignment."""
    if isinstance(value, Sparse | Spec) or (value.flags.c_contiguous and value.flags.aligned):
        return value
    return np.array(value, order="C")


class DynamicExecutor(Executor):
    def _run(self, phase: int) -> None:
        plan = self.plan
        values = self.values
        for node in self.phases[phase]:
            try:
                started = perf_counter()
                for entry in node.outputs:
                    if plan.reqs[entry] == INPLACE:
                        spec = self._spec(entry)
                        values[entry] = values[plan.shares[entry]].reshape(spec.shape).view(spec.dtype)
                    elif plan.buffer_of[entry] is not None:
                        values[entry] = self._allocate(self._spec(entry))
                if call := self._bound(node):
                    call()
                self._after_kernel(node)
            except Exception as error:
                raise self._failure(node, error) from error
            if self.observer:
                self.observer(node, values, perf_counter() - started)
            call = None  # it holds the inputs
            for entry in (*plan.reads[node.index], *node.outputs):
                if plan.last_use[entry] == node.index and not plan.graph.producers[entry].op.is_variable:
                    self._release(entry, node)

    def _release(self, entry: int, node: Node) -> None:
        buffer = self.plan.buffer_of[entry]
        value = self.values[entry]
        if self.poison and buffer is not None and buffer.last == node.index and value is not None:
            value.reshape(-1).view(np.uint8).fill(POISON)
        self.values[entry] = None


class StaticExecutor(Executor):
    """Outputs and gradients live in buffers that the next call overwrites."""

    def __init__(
        self, plan: Plan, context: ExecutorContext, *, poison: bool = False, observer: Observer | None = None
    ) -> None:
        super().__init__(plan, context, poison=poison, observer=observer)
        self.context.workspace.reserve = _WORKSPACE_RESERVE
        self.context.stays_bound = True
        self.arena = aligned_bytes(plan.memory.planned)
        if poison:
            self.arena.fill(POISON)
        # numpy skips its test for overlap when an input and the output are one object.
        view = cache(partial(view_of, self.arena))
        for buffer in plan.buffers:
            for entry in buffer.entries:
                self.values[entry] = view(buffer.offset, self._spec(entry))
        self._own_gradients: dict[int, Array] = {}
        self._ones: dict[int, Array] = {}
        self._slots: dict[int, Array] = {}  # by entry that gets another array in each call
        self._calls: dict[int, list[BoundCall]] = {}  # by node; dropped when an array that it is bound to is replaced
        self._schedules: list[list[BoundCall] | None] = [None, None]

    def _gradient_buffer(self, gradient: Gradient) -> Array:
        if gradient.entry not in self._own_gradients:
            self._own_gradients[gradient.entry] = super()._gradient_buffer(gradient)
        elif gradient.req == ADD:
            self._own_gradients[gradient.entry].fill(0)
        return self._own_gradients[gradient.entry]

    def _head_grad(self, index: int, entry: int, given: Array | None) -> Array:
        if given is not None or self.plan.facts.is_late(entry):
            return super()._head_grad(index, entry, given)
        if entry not in self._ones:
            self._ones[entry] = super()._head_grad(index, entry, None)
        return self._ones[entry]

    def _feed(self, entry: int, value: Array) -> None:
        """An input whose array has been replaced once is copied from then on, so that the calls stay bound."""
        if self.values[entry] is value:
            return
        if self.values[entry] is not None and isinstance(value, np.ndarray) and value.nbytes <= _LARGEST_COPIED:
            slot = self._slots.get(entry)
            if slot is None or slot.shape != value.shape:
                slot = self._slots[entry] = aligned_empty(spec_of(value))
            np.copyto(slot, value)
            value = slot
        self._set(entry, value)

    def _set(self, entry: int, value: Array) -> None:
        if self.values[entry] is not value:
            self.values[entry] = value
            graph = self.plan.graph
            if self._calls:
                for node in (graph.producers[entry], *graph.readers[entry]):
                    if self._calls.pop(node.index, None) is not None:
                        self._schedules[node.index >= self.plan.forward_nodes] = None

    def _calls_of(self, node: Node) -> list[BoundCall]:
        if node.index not in self._calls:
            try:
                call = self._bound(node)
            except Exception as error:
                raise self._failure(node, error) from error
            calls = self._calls[node.index] = [] if call is None else [call]
            if self._has_work_after_kernel(node):
                calls.append(partial(self._after_kernel, node))
        return self._calls[node.index]

    def _schedule(self, nodes: Sequence[Node]) -> list[BoundCall]:
        outgrown = self.context.workspace.outgrown
        schedule = [call for node in nodes for call in self._calls_of(node)]
        if self.context.workspace.outgrown == outgrown:
            return schedule
        # Bind everything again, so that no call keeps an earlier workspace alive.
        self._calls = {}
        self._schedules = [None, None]
        return [call for node in nodes for call in self._calls_of(node)]

    def _run(self, phase: int) -> None:
        nodes = self.phases[phase]
        schedule = self._schedules[phase]
        if schedule is None:
            schedule = self._schedules[phase] = self._schedule(nodes)
        call = None
        try:
            if not (self.poison or self.observer):
                for call in schedule:
                    call()
                return
            for node in nodes:
                started = perf_counter()
                for call in self._calls[node.index]:
                    call()
                call = None
                self._after(node, perf_counter() - started)
        except Exception as error:
            if call is None:
                raise
            failed = next(node for node in nodes if any(each is call for each in self._calls[node.index]))
            raise self._failure(failed, error) from error

    def _after(self, node: Node, seconds: float) -> None:
        if self.observer:
            self.observer(node, self.values, seconds)
        if self.poison:
            self.context.workspace.poison(POISON)
        if self.poison:
            for entry in (*self.plan.reads[node.index], *node.outputs):
                buffer = self.plan.buffer_of[entry]
                if buffer is not None and buffer.last == node.index:
                    self.arena[buffer.offset : buffer.offset + buffer.size] = POISON
