"""The internal state of a `Runner`: a model's values, and the program that runs on them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import Any

from mxdc.arrays import Array, to_stype
from mxdc.diagnostics import MxdcError, note
from mxdc.formats.stored import Stored, cast_checked
from mxdc.ir.graph import Node
from mxdc.ops.graphs.call import ONNXRUNTIME
from mxdc.passes.backends.engines import NUMPY, Engine, has_delegations, without_delegations
from mxdc.planning.plan import Plan
from mxdc.runs.planning import PlannedModel
from mxdc.runs.starting_values import head_values, initial_values, named_gradients, variable_values
from mxdc.runtime.cached_op import CachedOp, Run
from mxdc.runtime.profile import Cost, Profile, RunMemory, work_of
from mxdc.runtime.refusals import refuse_unless_runnable

_MOST_THREADS = 1024


class ModelRunner:
    def __init__(
        self, planned: PlannedModel, seed: int, threads: int | None, repeats: bool, engine: Engine | None = None
    ) -> None:
        if threads is not None and not 1 <= threads <= _MOST_THREADS:
            raise MxdcError("usage", f"the number of threads is {threads}, but must be from 1 to {_MOST_THREADS}")
        self.model = planned.model
        plan = planned.plan
        refuse_unless_runnable(plan)
        self.plan = plan
        self._seed = seed
        self._calls = 0
        self._values = variable_values(self.model, plan.facts, plan.needed_variables(), seed)
        if engine and (plan.options.training or plan.options.reqs is not None):
            note("stays-on-numpy", f"`{engine.name}` makes predictions only, so numpy runs this")
        keeps_weights = repeats or engine or has_delegations(plan.source)
        roles = self.model.roles if keeps_weights and plan.options.reqs is None else {}
        constant = [
            node.entry
            for node in plan.needed_variables()
            if roles.get(node.entry) in ("weight", "aux") and node.name not in self.model.bindings.inputs
        ]
        is_fixed = bool(planned.options.static_shape)
        self.op = CachedOp(plan.source, plan.options, is_fixed, plan, constant=constant, threads=threads, engine=engine)

    def run(self, inputs: Mapping[str, Any] | None = None) -> dict[str, Array]:
        call = self._forward(inputs)
        call.release()
        return dict(zip(self.model.output_names, call.outputs, strict=True))

    def backward(
        self,
        inputs: Mapping[str, Any] | None = None,
        head_grads: Sequence[Any] | None = None,
        initial_grads: Mapping[str, Any] | None = None,
    ) -> dict[str, Array]:
        if self.plan.options.reqs is None:
            raise MxdcError("usage", "this runner has no backward pass", help="make it from `mxdc.plan(model)`")
        call = self._forward(inputs)
        try:
            plan = self.op.plan or self.plan
            if head_grads is None and self._calls == 1:
                _note_if_all_cancels(plan)
            return named_gradients(
                plan, call.backward(head_values(plan, head_grads), initial_values(plan, initial_grads))
            )
        finally:
            call.release()

    def profile(self, call: Callable[[], object] | None, repeat: int) -> Profile:
        best: dict[Node, float] = {}

        def observe(node: Node, _: Sequence[Array], seconds: float) -> None:
            best[node] = min(seconds, best.get(node, inf))

        call = call or (self.run if self.plan.options.reqs is None else self.backward)
        self.op.watch(False, observe)
        try:
            for _ in range(repeat):
                call()
        finally:
            self.op.watch(False, None)
        plan = self.running_plan()
        return Profile([Cost(node.name, node.op.spelling, 1, time, work_of(plan, node)) for node, time in best.items()])

    def running_plan(self) -> Plan:
        """The plan of the rewritten graph, or the user's if nothing is rewritten."""
        return self.op.prepare(self._values).plan

    def placement(self) -> dict[str, list[str]]:
        graph = self.running_plan().graph
        groups = [graph.nodes[index].op.subgraphs[0] for index in self.op.sessions]
        handed = [node.name for group in groups for node in group.nodes if not node.is_variable]
        own = without_delegations(self.plan.source)
        left = Counter(node.name for node in own.nodes if not node.is_variable) - Counter(handed)
        return {NUMPY: list(left.elements())} | ({ONNXRUNTIME: handed} if handed else {})

    def memory(self) -> RunMemory:
        """The workspace is known only after a call."""
        prepared = sum(each.nbytes for each in self.op.prepared.values())
        return RunMemory(self.running_plan().memory.planned, self.op.workspace.size, prepared)

    def _forward(self, inputs: Mapping[str, Any] | None) -> Run:
        """Inputs that are refused leave the runner as it was."""
        values = self._values | self._converted(inputs) if inputs else self._values
        call = self.op.forward(values, (self._seed, self._calls))
        self._values = values
        self._calls += 1
        return call

    def _converted(self, inputs: Mapping[str, Any]) -> dict[int, Array]:
        facts = self.plan.facts
        values = {}
        for name, value in inputs.items():
            self.model.require_variable(name, "a value")
            for node in self.plan.source.variables:
                if node.name == name:
                    stored = Stored.of(value, f"the value of `{name}`")
                    array = cast_checked(stored.load(), facts.dtypes[node.entry], stored.source)
                    values[node.entry] = to_stype(array, facts.stypes[node.entry])
        return values


def _note_if_all_cancels(plan: Plan) -> None:
    from mxdc.ops.nn.softmax import Softmax, SoftmaxActivation, Softmin

    graph = plan.graph
    heads = [graph.producers[head] for head in graph.heads]
    if all(isinstance(node.op, Softmax | Softmin | SoftmaxActivation) for node in heads):
        before = graph.producers[heads[0].inputs[0]].name
        note(
            "ones-cancel",
            "a softmax always sums to 1, so with head gradients of ones every gradient is zero but for rounding",
            help=f"give --head-grads, or stop before it with --output {before}",
        )
