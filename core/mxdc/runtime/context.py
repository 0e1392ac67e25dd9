"""The services that operators get while they run: random streams, workspace and subgraph execution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mxdc.arrays import Array, Spec, own_copy, spec_of, stype_of
from mxdc.ir.graph import Graph
from mxdc.lazy import np
from mxdc.ops.base.op import BoundCall
from mxdc.planning.plan import WRITE, Plan, PlanOptions
from mxdc.planning.planner import replanned
from mxdc.runtime.compile import Compiled, compiled
from mxdc.runtime.executor import DynamicExecutor, Executor, Observer, StaticExecutor
from mxdc.runtime.threads import SharedWork
from mxdc.runtime.workspace import Workspace

if TYPE_CHECKING:
    from numpy.random import Generator


class RunContext:
    def __init__(self, key: tuple[int, ...] = (0,), parent: RunContext | None = None) -> None:
        self.key = key  # the seed, then whatever tells this call from others
        self.workspace: Workspace = parent.workspace if parent else Workspace()
        # Within a loop: by inner program, the executor that stays bound, once that program has run.
        self.bound: dict[Compiled, Executor | None] | None = parent.bound if parent else None
        self.stays_bound = False
        self.threads = 1  # that a tuned kernel may share its work among

    def rng(self, stream: int) -> Generator:
        return np.random.default_rng([len(self.key), *self.key, stream])

    def child(self, *key: int) -> RunContext:
        return RunContext((*self.key, *key), self)

    def looping(self) -> RunContext:
        context = self.child()
        if context.bound is None:
            context.bound = {}
        return context

    def scratch(self, *specs: Spec) -> list[Array]:
        return self.workspace.take(specs)

    def scratch_at(self, offset: int, spec: Spec) -> Array:
        return self.workspace.at(offset, spec)

    def together(self, calls: Sequence[BoundCall]) -> BoundCall:
        return SharedWork(calls, self.threads)

    def run(self, graph: Graph, inputs: Sequence[Array]) -> list[Array]:
        executor, outputs = self._forward(graph, inputs, None, None)
        return _handed_out(executor, outputs)

    def gradients(
        self, graph: Graph, inputs: Sequence[Array], head_grads: Sequence[Array | None], wanted: Sequence[bool]
    ) -> list[Array | None]:
        entries = tuple(node.entry for node, is_wanted in zip(graph.arguments, wanted, strict=True) if is_wanted)
        head_stypes = tuple(None if grad is None else stype_of(grad) for grad in head_grads)
        executor, _ = self._forward(graph, inputs, entries, head_stypes)
        found = executor.backward(head_grads)
        return _handed_out(executor, [found.get(node.entry) for node in graph.arguments])

    def _forward(
        self,
        graph: Graph,
        inputs: Sequence[Array],
        wanted: tuple[int, ...] | None,
        head_stypes: tuple[str | None, ...] | None,
    ) -> tuple[Executor, list[Array]]:
        values = {node.entry: value for node, value in zip(graph.arguments, inputs, strict=True)}
        specs = {entry: spec_of(value) for entry, value in values.items()}
        reqs = None if wanted is None else dict.fromkeys(wanted, WRITE)
        training = any(op.training for op in graph.ops)  # the enclosing operator has set its graphs' mode
        options = PlanOptions(training=training, reqs=reqs, head_stypes=head_stypes, feeds_on=True)
        executor = self._executor(compiled(graph, options, specs))
        return executor, executor.forward(values)

    def _executor(self, inner: Compiled) -> Executor:
        """A loop's first step shows whether a program is used at all; its second binds it for the rest."""
        plan = inner.program().plan
        if self.bound is None or inner not in self.bound:
            if self.bound is not None:
                self.bound[inner] = None
            return DynamicExecutor(plan, self)
        executor = self.bound[inner]
        if executor is None:
            own = self.child()
            own.bound = None  # or the executor would keep itself alive
            executor = self.bound[inner] = StaticExecutor(replanned(plan, static_alloc=True), own)
        executor.context.key = self.key
        return executor


def _handed_out(executor: Executor, values: list[Array]) -> list[Array]:
    if not isinstance(executor, StaticExecutor):
        return values
    return [None if value is None else own_copy(value) for value in values]


def make_executor(
    plan: Plan, context: RunContext | None = None, *, poison: bool = False, observer: Observer | None = None
) -> Executor:
    kind = StaticExecutor if plan.options.static_alloc else DynamicExecutor
    return kind(plan, context or RunContext(), poison=poison, observer=observer)
