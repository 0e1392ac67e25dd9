"""Which nodes of a graph onnxruntime cannot take. A trial conversion tells, so there is no second list of them."""

from __future__ import annotations

from collections.abc import Mapping

from mxdc.arrays import DENSE
from mxdc.compare.dynamic_sizes import DynamicSizes
from mxdc.exporters.conversion import operator_label
from mxdc.exporters.onnx.builder import Builder
from mxdc.exporters.onnx.convert import OnnxConversion
from mxdc.exporters.onnx.values import Value
from mxdc.ir.facts import DENSE_KERNEL, Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ops.base.op import Op
from mxdc.passes.backends.job import Job


def _belongs_to_numpy(op: Op) -> str | None:
    """Return why an operator stays although it may export, or None."""
    if op.subgraphs and op.is_built_in and not op.refusal:
        inner = (_belongs_to_numpy(each) for graph in op.subgraphs for each in graph.ops if not each.is_variable)
        return next(filter(None, inner), None)
    if not op.is_built_in:
        return "runs your own code"
    if op.random and not op.idle_in_prediction:
        return "draws random numbers, which must follow the seed"
    return None


def _needs_no_trial(node: Node, facts: Facts) -> str | None:
    entries = (*node.inputs, *node.outputs)
    if facts.dispatch[node.index] != DENSE_KERNEL or any(facts.stypes[entry] != DENSE for entry in entries):
        return "has sparse values"
    if not facts.data_dependent.isdisjoint(entries):
        return "has a shape that only a run can tell"
    return _belongs_to_numpy(node.op)


class _Trial(OnnxConversion):
    """Converts every node that it can, and keeps the reason for each of the others."""

    def __init__(self, builder: Builder, sizes: DynamicSizes) -> None:
        super().__init__(builder, sizes)
        self.reasons: dict[Node, str] = {}

    def _visit(self, graph: Graph, node: Node, facts: Facts, values: Mapping[int, Value]) -> list[Value]:
        if self._inside:
            return super()._visit(graph, node, facts, values)
        self.refused = {}
        if why := _needs_no_trial(node, facts):
            self.refused[operator_label(node.op), why] = []
        elif any(facts.shapes[entry] is None for entry in (*self.read_entries(node), *node.outputs)):
            if why := self.obstacle(node.op):  # without the inputs' shapes, the operator is all that can be judged
                self.refused[operator_label(node.op), why] = []
        else:
            outputs = super()._visit(graph, node, facts, values)
            if not self.refused:
                return outputs
        if self.refused:
            self.reasons[node] = " ".join(next(iter(self.refused)))
        return self._left_out(node, facts, values, self.reasons.get(node, ""))


def refusals(job: Job) -> dict[Node, str]:
    """Return the nodes that stay on numpy, each with its operator and the reason."""
    graph = job.graph
    facts = job.facts
    builder = Builder()
    values = {}
    inputs = []
    for node in graph.variables:
        if (weight := job.constant(node.entry)) is not None:
            values[node.entry] = builder.constant(weight, name=node.name)
        else:
            values[node.entry] = Value(builder, facts.shapes[node.entry] or (), facts.dtypes[node.entry], node.name)
            inputs.append(node)
    trial = _Trial(builder, DynamicSizes(graph, facts, inputs))
    trial.walk(graph, facts, values)
    for node in graph.nodes:
        if node.entry not in values:  # the export leaves it out, and a group would have to give its value
            trial.reasons[node] = f"{operator_label(node.op)} gives a label"
    return trial.reasons
