"""A graph that is planned on its first call and again whenever the inputs' shapes or types change."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from mxdc.arrays import Array, Spec, spec_of
from mxdc.diagnostics import MxdcError
from mxdc.inference.facts import infer_from_specs
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph
from mxdc.ir.shapes import is_known, shape_text
from mxdc.planning.plan import Plan, PlanOptions
from mxdc.planning.planner import make_plan
from mxdc.planning.recompute import recomputed_nodes, with_recomputation
from mxdc.runtime.context import Workspace
from mxdc.runtime.executor import Executor, Observer, make_executor
from mxdc.runtime.program import Program, program_for
from mxdc.runtime.refusals import refuse_unless_runnable
from mxdc.runtime.threads import Threads


class Run:
    """One forward call. It holds its executor, and so its buffers, until `release`."""

    def __init__(self, executor: Executor, outputs: list[Array], pool: list[Executor], threads: Threads) -> None:
        self.outputs = outputs  # under static allocation they are overwritten by the first call after `release`
        self.new_states = executor.new_states
        self._executor, self._threads = executor, threads
        self._pool: list[Executor] | None = pool

    def backward(
        self, head_grads: Sequence[Array | None] | None = None, into: Mapping[int, Array] | None = None
    ) -> dict[int, Array]:
        """See `Executor.backward`. Once only, unless the options said `retain`."""
        with self._threads.limit():
            return self._executor.backward(head_grads, into)

    def release(self) -> None:
        if self._pool is not None:
            self._pool.append(self._executor)
            self._pool = None


class CachedOp:
    """Calls whose backward is still pending each get buffers of their own."""

    def __init__(
        self,
        graph: Graph,
        options: PlanOptions,
        static_shape: bool = False,
        plan: Plan | None = None,
        *,
        constant: Collection[int] = (),
        threads: int | None = None,
    ) -> None:
        """`plan`, if given, serves for as long as the values fit it.

        The caller promises not to change the arrays of the `constant` variables in place, so that they can be folded
        and laid out once. One for which it passes another array is no longer taken as constant.
        """
        if static_shape and not options.static_alloc:
            raise MxdcError("usage", "static_alloc must be True when static_shape is True")
        self.graph, self.options, self.static_shape = graph, options, static_shape
        self.plan = plan  # of the user's graph
        self.program: Program | None = None  # what runs
        self.workspace = Workspace()  # of the last call
        self._constant, self._asked_threads, self._threads = set(constant), threads, Threads(1, None)
        self._folded: dict[int, Array] = {}  # the arrays that the program was made from
        self._recomputes = plan is not None and bool(recomputed_nodes(plan))
        self._poison = False
        self._observer: Observer | None = None
        self._specs: dict[int, Spec] | None = None
        self._idle: list[Executor] = []

    def forward(self, values: Mapping[int, Array], key: tuple[int, ...] = (0,)) -> Run:
        """`values` is by variable entry. `key` seeds the random operators: the same key draws the same numbers."""
        program = self.prepare(values)
        executor = self._idle.pop() if self._idle else make_executor(program.plan, poison=self._poison)
        executor.observer, executor.context.key, executor.context.threads = self._observer, key, self._threads.own
        self.workspace = executor.context.workspace
        with self._threads.limit():
            outputs = executor.forward({**values, **program.prepared} if program.prepared else values)
        return Run(executor, outputs, self._idle, self._threads)

    def watch(self, poison: bool = False, observer: Observer | None = None) -> None:
        """Run the later calls as `Executor` does under these options."""
        if poison != self._poison:
            self._idle = []
        self._poison, self._observer = poison, observer

    def prepare(self, values: Mapping[int, Array]) -> Program:
        """The program for these values, which is made again only if they call for it."""
        plan = self._plan_for(values)
        replaced = [entry for entry, value in self._folded.items() if values.get(entry) is not value]
        if self.program is None or replaced:
            self._constant.difference_update(replaced)
            self._folded = {entry: values[entry] for entry in self._constant if not isinstance(values[entry], Spec)}
            self.program, self._idle = program_for(plan, self._folded), []
            self._threads = Threads.for_plan(self.program.plan, self._asked_threads)
        return self.program

    def _plan_for(self, values: Mapping[int, Array]) -> Plan:
        specs, plan = {entry: spec_of(value) for entry, value in values.items()}, self.plan
        if plan is not None and specs == self._specs:
            return plan
        planned = self._specs or {entry: spec for entry in specs if plan and (spec := plan.facts.spec(entry))}
        if plan is None or specs != planned:
            if plan is not None and self.static_shape:
                raise self._changed(planned, specs)
            plan = make_plan(self.graph, self._facts_for(values, specs), self.options)
            plan = with_recomputation(plan) if self._recomputes else plan
        refuse_unless_runnable(plan)
        self.plan, self._specs, self.program = plan, specs, None
        return plan

    def _facts_for(self, values: Mapping[int, Array], specs: dict[int, Spec]) -> Facts:
        """A variable that has only a `Spec`, such as an unread label, follows the real values where they decide it."""
        real = {entry: spec for entry, spec in specs.items() if not isinstance(values[entry], Spec)}
        if len(real) < len(specs):
            shapes = infer_from_specs(self.graph, real).shapes
            specs = {
                e: spec._replace(shape=shape) if is_known(shape := shapes[e]) else spec for e, spec in specs.items()
            }
        return infer_from_specs(self.graph, specs)

    def _changed(self, old: Mapping[int, Spec], new: Mapping[int, Spec]) -> MxdcError:
        def described(spec: Spec | None) -> str:
            return "absent" if spec is None else f"{shape_text(spec.shape)} {spec.dtype}"

        entry = next(entry for entry in (*new, *old) if old.get(entry) != new.get(entry))
        return MxdcError(
            "static-shape",
            f"`{self.graph.entry_name(entry)}` is {described(new.get(entry))}, "
            f"but the plan was fixed for {described(old.get(entry))}",
            help="without static_shape, the graph is planned again when its inputs change",
        )
