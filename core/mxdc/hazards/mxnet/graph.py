"""The full graph as MXNet builds it. It is as correct as ours, but its structure decides who owns which entry."""

from __future__ import annotations

from typing import NamedTuple

from mxdc.autodiff.gradient import Differentiator
from mxdc.hazards.mxnet.measured import has_quirk, measurement_of
from mxdc.inference.infer import infer_facts
from mxdc.inference.solving import Seeds
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import make
from mxdc.passes.merge import merging
from mxdc.planning.plan import Plan, PlanOptions
from mxdc.planning.planner import make_plan


class MxnetGraph(NamedTuple):
    plan: Plan
    given: Graph
    entries: dict[int, int]  # maps the given graph's entries to the plan's; equal nodes share theirs


def _computes_on_zeros(op: Op) -> bool:
    """Most gradients are skipped when they receive only zeros. Those of add_n, layers and subgraphs run anyway."""
    return op.name == "add_n" or bool(op.subgraphs) or (op.name[0].isupper() and not op.view)


def passes_gradients(op: Op) -> list[bool]:
    """Tell for each input whether its true gradient can be nonzero."""
    return [flows and op.gradient_kind != "zero" for flows in op.differentiable_inputs()]


def _makes_terms(op: Op) -> list[bool]:
    """Tell for each input whether MXNet's backward node has an output for it, as some do for indices and labels."""
    is_measured = measurement_of(op) is not None
    terms = []
    for slot, (flows, role) in enumerate(zip(passes_gradients(op), op.roles(), strict=True)):
        has_output = bool(op.subgraphs) or (is_measured and not has_quirk(op, "no term", slot))
        terms.append(flows or (has_output and role != "aux"))
    return terms


class _MxnetSweep(Differentiator):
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
        op = node.op
        if op not in self.differentiable:
            self.differentiable[op] = _makes_terms(op)
        has_terms = self.differentiable[op]
        gets_zeros = all(self._is_zero(term) for entry in node.outputs for term in self.terms.get(entry, ()))
        if gets_zeros and op.gradient_kind in ("body", "zero") and not _computes_on_zeros(op):
            has_terms = [False for _ in has_terms]
        elif op.gradient_kind != "zero":
            super().visit(node)
        elif any(has_terms):
            self._visit_zero_kernel(node, has_terms)
        for entry, has_term, role in zip(node.inputs, has_terms, op.roles(), strict=True):
            if not has_term and role != "aux":
                self.add_term(entry, self.emit(make("zeros_like"), f"{node.name}_backward", (entry,), (entry,)).entry)

    def _visit_zero_kernel(self, node: Node, has_terms: list[bool]) -> None:
        """The gradient is zero, but MXNet has a backward node that is meant to write it."""
        slots = (*node.inputs, *node.outputs)
        backward = self.backward_op(node.op, slots, tuple(False for _ in range(node.op.visible_outputs)))
        new = self.emit(backward, f"{node.name}_backward", [slots[slot] for slot in backward.kept], node.inputs)
        self.forward_of[new.index] = node
        for entry, term, has_term in zip(node.inputs, new.outputs, has_terms, strict=True):
            if has_term and self.has_gradient(entry):
                self.add_term(entry, term)


def as_mxnet_builds_it(graph: Graph, facts: Facts, options: PlanOptions) -> MxnetGraph:
    """Plan the graph that MXNet differentiates, with equal nodes merged. The mode of `graph` is already fixed."""
    new = merging(graph)
    merged = new.result()
    seeds = Seeds(merged)
    for node in graph.variables:
        old = node.entry
        seeds.shapes.pop(new[old], None)
        seeds.give(new[old], facts.shapes[old], facts.dtypes[old], facts.stypes[old], "")
    options = options._replace(
        reqs={new[old]: req for old, req in (options.reqs or {}).items()},
        grad_stypes={new[old]: stype for old, stype in (options.grad_stypes or {}).items()},
        recompute=False,
    )
    plan = make_plan(merged, infer_facts(merged, seeds), options, is_in_mode=True, sweep=_MxnetSweep)
    return MxnetGraph(plan, graph, new.entries)
