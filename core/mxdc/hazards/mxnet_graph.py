"""The full graph as MXNet builds it. It is as right as ours, but its shape decides who owns which entry."""

from __future__ import annotations

from mxdc.autodiff.gradient import Differentiator
from mxdc.inference.infer import infer_facts
from mxdc.inference.solving import Seeds
from mxdc.ir.graph import Node
from mxdc.ops.base.registry import make
from mxdc.passes.merge import merging
from mxdc.planning.plan import Plan
from mxdc.planning.planner import make_plan


def _computes_on_zeros(node: Node) -> bool:
    """Most gradients notice that all they get is zeros. Those of add_n and of the layers do not look."""
    return node.op.name == "add_n" or (node.op.name[0].isupper() and not node.op.view)


class _PassingZerosOn(Differentiator):
    """Where we leave a zero term out, MXNet makes an entry for it, and keeps that if it is the only term."""

    def _is_zero(self, entry: int) -> bool:
        return self.builder.producers[entry].op.name == "zeros_like"

    def add_term(self, entry: int, term: int) -> None:
        others = self.terms.get(entry, [])
        if not self._is_zero(term):
            others[:] = [other for other in others if not self._is_zero(other)]
        if not (others and self._is_zero(term)):
            super().add_term(entry, term)

    def visit(self, node: Node) -> None:
        kind = node.op.gradient_kind
        only_zeros = all(self._is_zero(term) for entry in node.outputs for term in self.terms.get(entry, ()))
        if kind == "zero" or (kind == "body" and only_zeros and not _computes_on_zeros(node)):
            for entry in node.inputs:
                self.add_term(entry, self.emit(make("zeros_like"), f"{node.name}_backward", (entry,), (entry,)).entry)
        else:
            super().visit(node)


def as_mxnet_builds_it(plan: Plan) -> tuple[Plan, dict[int, int]]:
    """Our plan for the graph that MXNet differentiates, with equal nodes merged; and the variables' new entries."""
    source = plan.source
    new = merging(source)
    entries = {node.entry: new[node.entry] for node in source.variables}
    graph = new.result()
    seeds = Seeds(graph)
    for old, entry in entries.items():
        seeds.shapes.pop(entry, None)
        seeds.give(entry, plan.facts.shapes[old], plan.facts.dtypes[old], plan.facts.stypes[old], "")
    options = plan.options._replace(
        reqs={entries[old]: req for old, req in (plan.options.reqs or {}).items()},
        grad_stypes={entries[old]: stype for old, stype in (plan.options.grad_stypes or {}).items()},
        recompute=False,
        memory_budget=None,
    )
    return make_plan(graph, infer_facts(graph, seeds), options, sweep=_PassingZerosOn), entries
