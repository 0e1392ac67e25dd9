"""A plan in which some forward nodes run again in the backward phase, and what that saves and costs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from mxdc.autodiff.gradient import FullGraph
from mxdc.diagnostics import byte_size, counted
from mxdc.inference.totals import multiply_adds
from mxdc.ir.builder import GraphBuilder
from mxdc.ir.facts import DENSE_KERNEL, Facts
from mxdc.ir.graph import Node
from mxdc.planning.assembly import plan_full_graph
from mxdc.planning.plan import NULL, Plan


class Rerun(NamedTuple):
    node: Node
    entries: Collection[int]  # those of its outputs that later nodes read from this run


def can_repeat(node: Node, facts: Facts) -> bool:
    """Random operators can repeat, since they draw the same numbers again. A user's kernel may have side effects."""
    op = node.op
    is_ours = op.is_built_in and all(inner.op.is_built_in for graph in op.subgraphs for _, inner in graph.walk())
    return (
        is_ours
        and not op.is_variable
        and facts.dispatch[node.index] == DENSE_KERNEL
        and not any(map(facts.is_late, (*node.inputs, *node.outputs)))
    )


def with_repeats(plan: Plan, repeats: Mapping[int, Sequence[Rerun]]) -> Plan:
    """`repeats` holds, by the index of a backward node, what runs just before it."""
    old = plan.graph
    split = plan.forward_nodes
    builder = GraphBuilder(old.dialect, old.source)
    facts = Facts([], [], [], [])
    forward_of: dict[int, Node] = {}
    latest: dict[int, int] = {}  # by old entry
    runs: Counter[Node] = Counter()
    repeated = []

    def append(node: Node, name: str) -> Node:
        for entry in node.outputs:
            facts.append_like(plan.facts, entry)
        facts.dispatch.append(plan.facts.dispatch[node.index])
        return builder.add(node.op, name, [latest.get(entry, entry) for entry in node.inputs], node.origin)

    for node in old.nodes[:split]:
        append(node, node.name)
    for node in old.nodes[split:]:
        for forward, entries in repeats.get(node.index, ()):
            runs[forward] += 1
            number = runs[forward] if runs[forward] > 1 else ""
            again = append(forward, f"{forward.name}_again{number}")
            latest.update({entry: again.entry + entry - forward.entry for entry in entries})
            forward_of[again.index] = forward
            repeated.append(again)
        new = append(node, node.name)
        latest.update(zip(node.outputs, new.outputs, strict=True))
        forward_of[new.index] = plan.forward_of[node.index]
    head_grads = [None if entry is None else latest[entry] for entry in plan.head_grads]
    gradients = {gradient.variable.entry: latest[gradient.entry] for gradient in plan.gradients}
    full = FullGraph(builder.finish(old.heads, old.output_names), facts, split, head_grads, gradients, forward_of)
    new_plan = plan_full_graph(plan.source, full, plan.options)
    return new_plan._replace(repeated=[node for node in repeated if new_plan.runs[node.index]])


class Trade(NamedTuple):
    saved_bytes: int
    nodes: int  # runs of forward nodes in the backward phase
    values: int  # the values that those runs write
    multiply_adds: int
    forward_multiply_adds: int
    names: Sequence[str]  # of the forward nodes, once for each such run
    budget_bytes: int | None

    def to_json(self) -> dict[str, object]:
        return self._asdict()

    def sentence(self) -> str:
        if not self.nodes:
            if self.budget_bytes is not None:
                return f"The plan keeps to {byte_size(self.budget_bytes)} as it is, so nothing is recomputed."
            return "Recomputing would save no memory here, so nothing is recomputed."
        distinct = len(set(self.names))
        runs = "twice" if distinct == self.nodes else f"again, {self.nodes:,} times in all"
        work = "no multiply-adds"
        if self.multiply_adds:
            share = self.multiply_adds / self.forward_multiply_adds
            work = f"{self.multiply_adds:,} multiply-adds, which is {share:.0%} of the forward pass's"
        return (
            f"Recomputing saves {byte_size(self.saved_bytes)}. It runs {counted(distinct, 'node')} {runs}, "
            f"for {self.values:,} values and {work}."
        )


def trade(before: Plan, after: Plan) -> Trade:
    facts = after.facts
    written = [entry for node in after.repeated if not node.op.view for entry in node.outputs]
    specs = [facts.spec(entry) for entry in written if after.reqs[entry] != NULL]
    forward = [node for node in after.graph.nodes[: after.forward_nodes] if after.runs[node.index]]
    return Trade(
        before.memory.planned - after.memory.planned,
        len(after.repeated),
        sum(spec.size for spec in specs if spec),
        sum(multiply_adds(node, facts) for node in after.repeated),
        sum(multiply_adds(node, facts) for node in forward),
        [after.forward_of[node.index].name for node in after.repeated],
        after.options.memory_budget,
    )
