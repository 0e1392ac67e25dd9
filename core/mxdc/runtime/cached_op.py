"""A graph that is planned on its first call and again whenever the inputs' shapes or types change."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from mxdc.arrays import Array, Spec, spec_of
from mxdc.diagnostics import MxdcError
from mxdc.inference.facts import infer_from_specs
from mxdc.ir.graph import Graph
from mxdc.ir.shapes import shape_text
from mxdc.planning.plan import Plan, PlanOptions
from mxdc.planning.planner import make_plan
from mxdc.runtime.executor import Executor, make_executor
from mxdc.runtime.refusals import refuse_unless_runnable


class Run:
    """One forward call. It holds its executor, and so its buffers, until `release`."""

    def __init__(self, executor: Executor, outputs: list[Array], pool: list[Executor]) -> None:
        self.outputs = outputs  # under static allocation they are overwritten by the first call after `release`
        self.new_states = executor.new_states
        self._executor = executor
        self._pool: list[Executor] | None = pool

    def backward(
        self, head_grads: Sequence[Array | None] | None = None, into: Mapping[int, Array] | None = None
    ) -> dict[int, Array]:
        """See `Executor.backward`. Once only, unless the options said `retain`."""
        return self._executor.backward(head_grads, into)

    def release(self) -> None:
        if self._pool is not None:
            self._pool.append(self._executor)
            self._pool = None


class CachedOp:
    """Calls whose backward is still pending each get buffers of their own."""

    def __init__(
        self, graph: Graph, options: PlanOptions, static_shape: bool = False, plan: Plan | None = None
    ) -> None:
        """`plan`, if given, is the plan for the values of the first call."""
        if static_shape and not options.static_alloc:
            raise MxdcError("usage", "static_alloc must be True when static_shape is True")
        self.graph, self.options, self.static_shape = graph, options, static_shape
        self.plan = plan
        self._specs: dict[int, Spec] | None = None
        self._idle: list[Executor] = []

    def forward(self, values: Mapping[int, Array], key: tuple[int, ...] = (0,)) -> Run:
        """`values` is by variable entry. `key` seeds the random operators: the same key draws the same numbers."""
        plan = self._plan_for({entry: spec_of(value) for entry, value in values.items()})
        executor = self._idle.pop() if self._idle else make_executor(plan)
        executor.context.key = key
        return Run(executor, executor.forward(values), self._idle)

    def _plan_for(self, specs: dict[int, Spec]) -> Plan:
        if specs != self._specs:
            if self._specs is not None and self.static_shape:
                raise self._changed(self._specs, specs)
            if self._specs is not None or self.plan is None:
                self.plan = make_plan(self.graph, infer_from_specs(self.graph, specs), self.options)
            refuse_unless_runnable(self.plan)
            self._specs, self._idle = specs, []
        assert self.plan is not None
        return self.plan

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
