"""A graph that is planned on its first call and again whenever the inputs' shapes or types change."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from math import inf

from mxdc.arrays import Array, Spec, own_copy, spec_of
from mxdc.diagnostics import MxdcError
from mxdc.inference.infer import infer_from_specs
from mxdc.ir.graph import Graph
from mxdc.ir.shapes import is_known, shape_text
from mxdc.passes.backends.engines import Engine, Session
from mxdc.planning.plan import Plan, PlanOptions
from mxdc.planning.planner import replanned
from mxdc.runtime.compile import Compiled, compiled
from mxdc.runtime.context import RunContext, make_executor
from mxdc.runtime.executor import Executor, Observer
from mxdc.runtime.program import Program, prepared_values
from mxdc.runtime.refusals import refuse_unless_runnable
from mxdc.runtime.sessions import open_sessions, partitioned
from mxdc.runtime.threads import Threads
from mxdc.runtime.workspace import Workspace


class Run:
    """One forward call. It holds its executor, and so its buffers, until `release`."""

    def __init__(
        self, executor: Executor, outputs: list[Array], pool: list[Executor], threads: Threads, copies: bool
    ) -> None:
        self._executor = executor
        self._threads = threads
        self._pool: list[Executor] | None = pool
        self._copies = copies
        self.new_states = executor.new_states
        # Under static allocation, the first call after `release` overwrites these.
        self.outputs = [own_copy(value) for value in outputs] if copies else outputs

    def backward(
        self, head_grads: Sequence[Array | None] | None = None, into: Mapping[int, Array] | None = None
    ) -> dict[int, Array]:
        """See `Executor.backward`. It can run only once, unless the options say `retain`."""
        with self._threads.limit():
            gradients = self._executor.backward(head_grads, into)
        if not self._copies:
            return gradients
        return {entry: value if entry in (into or ()) else own_copy(value) for entry, value in gradients.items()}

    def release(self) -> None:
        if self._pool is not None:
            self._pool.append(self._executor)
            self._pool = None


class CachedOp:
    """Calls whose backward is still pending each get buffers of their own.

    Under dynamic allocation, a program that is called again keeps one set of buffers, to which its calls stay bound.
    The results are still new arrays.
    """

    def __init__(
        self,
        graph: Graph,
        options: PlanOptions,
        static_shape: bool = False,
        plan: Plan | None = None,
        *,
        constant: Collection[int] = (),
        refolds: bool = False,
        threads: int | None = None,
        engine: Engine | None = None,
    ) -> None:
        """`plan`, if given, serves for as long as the values fit it.

        The caller promises not to change the arrays of the `constant` variables in place, so that they can be folded
        and laid out once. One for which it passes another array is no longer taken as constant; if it `refolds`,
        only when that happens in two calls in a row.

        With an `engine`, a prediction is partitioned for it first.
        """
        if static_shape and not options.static_alloc:
            raise MxdcError("usage", "static_alloc must be True when static_shape is True")
        self.graph = graph
        self.options = options
        self.static_shape = static_shape
        self.prepared: dict[int, Array] = {}  # the laid-out weights, by the program's variable entries
        self.sessions: dict[int, Session] = {}  # by the program's nodes that another engine runs
        self._engine = None if options.training or options.reqs is not None else engine
        self.workspace = Workspace()  # of the last call
        self._compiled = None if plan is None else Compiled.of_plan(plan)
        self._specs: dict[int, Spec] | None = None  # of the last call
        self._layout: object = None  # those of the values that are not folded, in a form that is quicker to make
        self._program: Program | None = None
        self._constant = set(constant)
        self._folded: dict[int, Array] = {}  # the arrays that `prepared` was made from
        self._asked_threads = threads
        self._threads = Threads(1, None)
        self._poison = False
        self._observer: Observer | None = None
        self._refolds = refolds
        self._just_refolded = False
        self._forget_executors()

    def _forget_executors(self) -> None:
        self._idle: list[Executor] = []  # static ones
        self._kept: Callable[[], Executor | None] = lambda: None  # the one of them that dynamic allocation may have
        self._has_run = False

    @property
    def plan(self) -> Plan | None:
        """The plan of the user's graph, for the last call."""
        return None if self._compiled is None else self._compiled.plan

    def forward(self, values: Mapping[int, Array], key: tuple[int, ...] = (0,)) -> Run:
        """`values` is by variable entry. `key` seeds the random operators: the same key draws the same numbers."""
        program = self.prepare(values)
        executor = self._idle.pop() if self._idle else self._new_executor(program.plan)
        executor.observer = self._observer
        executor.sessions = self.sessions
        executor.context.key = key
        executor.context.threads = self._threads.own
        self.workspace = executor.context.workspace
        with self._threads.limit():
            outputs = executor.forward({**values, **self.prepared} if self.prepared else values)
        is_static = executor.plan.options.static_alloc
        pool = self._idle if is_static else []
        return Run(executor, outputs, pool, self._threads, copies=is_static and not self.options.static_alloc)

    def _new_executor(self, plan: Plan) -> Executor:
        if self._has_run and not plan.options.static_alloc and self._kept() is None:
            static = replanned(plan, static_alloc=True)
            if static.memory.planned <= (plan.options.memory_budget or inf):  # one block may need a little more
                executor = make_executor(static, poison=self._poison)
                self._kept = weakref.ref(executor)
                return executor
        self._has_run = True
        return make_executor(plan, poison=self._poison)

    def watch(self, poison: bool = False, observer: Observer | None = None) -> None:
        """Run the later calls as `Executor` does under these options."""
        if poison != self._poison:
            self._forget_executors()
        self._poison = poison
        self._observer = observer

    def prepare(self, values: Mapping[int, Array]) -> Program:
        """The program for these values, which is made again only if they call for it."""
        replaced = [entry for entry, value in self._folded.items() if values.get(entry) is not value]
        if self._compiled is None or replaced or self._layout_of(values) != self._layout:
            specs = {entry: spec_of(value) for entry, value in values.items()}
            current = self._compiled_for(values, specs)
            refuse_unless_runnable(current.plan)
            self._compiled = current
            self._specs = specs
            self._program = None
        if self._just_refolded or not self._refolds:
            self._constant.difference_update(replaced)
        self._just_refolded = bool(replaced)
        if self._program is None:
            self._folded = {entry: values[entry] for entry in self._constant if not isinstance(values[entry], Spec)}
            self._layout = self._layout_of(values)
            self._forget_executors()
            self.prepared = {}
            self.sessions = {}
            program = self._running(self._compiled).program(self._folded)
            self.prepared = prepared_values(program, self._folded, RunContext) if program.precomputed else {}
            self.sessions = open_sessions(program.plan, self._folded | self.prepared, self._asked_threads)
            self._threads = Threads.for_plan(program.plan, self._asked_threads)
            self._program = program
        return self._program

    def _layout_of(self, values: Mapping[int, Array]) -> object:
        folded = self._folded
        return [(entry, type(x), x.shape, x.dtype) for entry, x in values.items() if entry not in folded]

    def _running(self, own: Compiled) -> Compiled:
        if self._engine is None:
            return own
        return compiled(partitioned(self.graph, self._engine, own.specs, self._folded), self.options, own.specs)

    def held(self) -> dict[int, int]:
        """Return the bytes of each thing that it keeps alive, by identity, since the weights' layouts are shared."""
        buffers = self.workspace.size + (self._program.plan.memory.planned if self._program else 0)
        shared = (*self.prepared.values(), *self.sessions.values())
        return {id(self): buffers * max(len(self._idle), 1)} | {id(each): each.nbytes for each in shared}

    def _compiled_for(self, values: Mapping[int, Array], specs: dict[int, Spec]) -> Compiled:
        if self._compiled is not None:
            planned = self._specs or {entry: spec for entry, spec in self._compiled.specs.items() if entry in specs}
            if specs == planned:
                return self._compiled
            if self.static_shape:
                raise self._changed(planned, specs)
        return compiled(self.graph, self.options, self._completed(values, specs))

    def _completed(self, values: Mapping[int, Array], specs: dict[int, Spec]) -> dict[int, Spec]:
        """A variable that has only a `Spec`, such as an unread label, follows the real values where they decide it."""
        real = {entry: spec for entry, spec in specs.items() if not isinstance(values[entry], Spec)}
        if len(real) == len(specs):
            return specs
        shapes = infer_from_specs(self.graph, real).shapes
        decided = {entry: shape for entry in specs if is_known(shape := shapes[entry])}
        return {entry: spec._replace(shape=decided.get(entry, spec.shape)) for entry, spec in specs.items()}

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
