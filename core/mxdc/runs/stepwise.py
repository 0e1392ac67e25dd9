"""Evaluating a graph node by node into fresh arrays, so that a node can be inspected with its inputs and run again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from mxdc.arrays import DENSE, Array, Spec, Unread, to_dense, to_dtype
from mxdc.diagnostics import MxdcError
from mxdc.ir.facts import SPARSE_KERNEL
from mxdc.ir.graph import Node
from mxdc.lazy import np
from mxdc.model.state import ModelState
from mxdc.ops.base.scope import OpError
from mxdc.planning.plan import WRITE, Plan
from mxdc.runs.starting_values import head_values, variable_values
from mxdc.runtime.bind import bind, call_now
from mxdc.runtime.context import RunContext
from mxdc.runtime.refusals import refuse_unless_runnable


class Step(NamedTuple):
    node: Node
    inputs: list[Array]  # One whose value the node does not read is an `Unread`.
    outputs: list[Array | None]  # One that nothing needs is None.


class StepwiseRun:
    """Computes `targets`, which are entries of the plan's full graph, whether or not the plan itself needs them."""

    def __init__(
        self, model: ModelState, plan: Plan, targets: Collection[int], seed: int, head_grads: Sequence[Any] | None
    ) -> None:
        refuse_unless_runnable(plan)
        self._plan = plan
        self._context = RunContext((seed, 0))
        self._needed = {*targets, *filter(self._is_late, plan.graph.heads)}  # A head gradient takes its head's shape.
        self._reads: dict[Node, Sequence[bool]] = {}
        for node in reversed(plan.graph.nodes):
            if not self._needed.isdisjoint(node.outputs):
                reads = self._reads[node] = node.op.reads(self._wanted(node)) or [True] * len(node.inputs)
                self._needed.update(
                    entry for entry, is_read in zip(node.inputs, reads, strict=True) if is_read or self._is_late(entry)
                )
        variables = [node for node in plan.source.variables if node.entry in self._needed]
        self._variables = variable_values(model, plan.facts, variables, seed)
        self._head_grads = dict(zip(plan.head_grads, head_values(plan, head_grads) or (), strict=False))

    def _is_late(self, entry: int) -> bool:
        return self._plan.facts.spec(entry) is None and not self._plan.graph.producers[entry].is_variable

    def _wanted(self, node: Node) -> list[bool]:
        return [entry in self._needed for entry in node.outputs]

    def evaluate(self, node: Node, inputs: Sequence[Array]) -> list[Array | None]:
        facts = self._plan.facts
        wanted = self._wanted(node)
        planned = facts.stypes[node.entry : node.outputs.stop], facts.dispatch[node.index]
        try:
            with np.errstate(all="ignore"):
                specs = [spec for entry in node.outputs if (spec := facts.spec(entry)) and spec.stype == DENSE]
                if len(specs) == len(node.outputs) and facts.dispatch[node.index] != SPARSE_KERNEL:
                    # The inputs alone may not tell the shape, as that of an RNN's zero state.
                    out = [
                        np.empty(spec.shape, spec.dtype) if is_wanted else None
                        for spec, is_wanted in zip(specs, wanted, strict=True)
                    ]
                    bind(node.op, list(map(to_dense, inputs)), out, [WRITE] * len(out), self._context)()
                    return out
                return call_now(node.op, inputs, self._context, wanted, planned)
        except OpError as error:
            message = f"`{node.name}` ({node.op.spelling}): {error}"
            raise MxdcError("invalid-input", message, place=self._plan.graph.place(node), help=error.help) from None

    def __iter__(self) -> Iterator[Step]:
        plan = self._plan
        values: dict[int, Array] = {}
        head_shapes: dict[int | None, tuple[int, ...]] = {}
        uses = Counter(entry for node in self._reads for entry in node.inputs)
        for node in reversed(self._reads):
            inputs = [
                values[entry] if is_read or self._is_late(entry) else self._unread(entry)
                for entry, is_read in zip(node.inputs, self._reads[node], strict=True)
            ]
            if node.index < plan.forward_nodes and node.is_variable:
                outputs = [self._variables[node.entry]]
            elif node.is_variable:
                given = self._head_grads.get(node.entry)
                ones = np.ones(head_shapes.get(node.entry, plan.facts.shapes[node.entry] or ()))
                outputs = [to_dtype(ones if given is None else given, plan.facts.dtypes[node.entry])]
            else:
                outputs = self.evaluate(node, inputs)
            yield Step(node, inputs, outputs)
            values.update((entry, value) for entry, value in zip(node.outputs, outputs, strict=True) if uses[entry])
            for head, entry in zip(plan.graph.heads, plan.head_grads, strict=False):
                if head in node.outputs and (value := outputs[head - node.entry]) is not None:
                    head_shapes[entry] = value.shape
            for entry in node.inputs:
                uses[entry] -= 1
                if not uses[entry]:
                    values.pop(entry, None)

    def _unread(self, entry: int) -> Unread:
        facts = self._plan.facts
        return Unread(*(facts.spec(entry) or Spec((), facts.dtypes[entry])))
