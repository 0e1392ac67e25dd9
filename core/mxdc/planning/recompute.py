"""Trading time for memory: cheap forward values are dropped, and computed again just before backward reads them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from mxdc.autodiff.gradient import FullGraph
from mxdc.diagnostics import byte_size, counted
from mxdc.ir.builder import GraphBuilder
from mxdc.ir.facts import DENSE_KERNEL, Facts
from mxdc.ir.graph import Node
from mxdc.ops.base.op import Op
from mxdc.planning.assembly import plan_full_graph
from mxdc.planning.plan import NULL, Plan

_LONGEST_RUN = 4  # nodes that one value may take to make again, which bounds the cost


class Trade(NamedTuple):
    saved_bytes: int
    nodes: int  # that run twice
    values: int  # that they write the second time

    def to_json(self) -> dict[str, int]:
        return self._asdict()

    def sentence(self) -> str:
        if not self.nodes:
            return "Recomputing would save no memory here, so nothing is recomputed."
        return (
            f"Recomputing saves {byte_size(self.saved_bytes)}. It runs {counted(self.nodes, 'node')} twice, "
            f"for {self.values:,} values and no multiply-adds."
        )


def recomputed_nodes(plan: Plan) -> list[Node]:
    """The nodes of the backward phase that repeat a forward one."""
    return [
        node
        for node in plan.graph.nodes[plan.forward_nodes :]
        if plan.runs[node.index] and node.op is plan.forward_of[node.index].op and node.name.endswith("_again")
    ]


def trade(before: Plan, after: Plan) -> Trade:
    nodes = recomputed_nodes(after)
    specs = [after.facts.spec(e) for node in nodes if not node.op.view for e in node.outputs if after.reqs[e] != NULL]
    return Trade(before.memory.planned - after.memory.planned, len(nodes), sum(spec.size for spec in specs if spec))


def _is_cheap(node: Node, facts: Facts) -> bool:
    op = node.op
    return (
        type(op).multiply_adds is Op.multiply_adds
        and op.has_gradient
        and not op.subgraphs
        and op.is_built_in  # a user's kernel may have side effects
        and bool(node.inputs)
        and facts.dispatch[node.index] == DENSE_KERNEL
        and not any(map(facts.is_late, (*node.inputs, *node.outputs)))
    )


def _dropped(plan: Plan, only: Callable[[Node], bool] | None) -> set[int]:
    """The forward entries to make again: those that a few cheap nodes give from values that are kept anyway."""
    graph = plan.graph
    split = plan.forward_nodes
    read_later = {entry for reads in plan.reads[split:] for entry in reads}
    run_length = dict.fromkeys((*graph.heads, *(node.entry for node in graph.variables)), 0)
    dropped = set()
    for node in graph.nodes[:split]:
        if not plan.runs[node.index]:
            continue
        lengths = [run_length.get(entry, _LONGEST_RUN) for entry in plan.reads[node.index]]
        chosen = (only is None or only(node)) and node.entry not in run_length
        if chosen and _is_cheap(node, plan.facts) and sum(lengths) < _LONGEST_RUN:
            run_length[node.entry] = sum(lengths) + 1
            dropped.add(node.entry)
        for entry in node.outputs:  # later outputs, such as a BatchNorm's statistics, are small and stay
            if entry in read_later:
                run_length.setdefault(entry, 0)
    return dropped


def with_recomputation(plan: Plan, only: Callable[[Node], bool] | None = None) -> Plan:
    """A plan with the same results and less memory, or else `plan` itself. Random operators draw the same again.

    `only` limits which nodes may run twice.
    """
    if plan.options.reqs is None:
        return plan
    old = plan.graph
    known = plan.facts
    split = plan.forward_nodes
    dropped = _dropped(plan, only)
    if not dropped:
        return plan
    builder = GraphBuilder(old.dialect, old.source)
    facts = Facts([], [], [], [])
    forward_of: dict[int, Node] = {}
    moved: dict[int, int] = {}

    def append(node: Node, name: str, inputs: list[int]) -> Node:
        for entry in node.outputs:
            facts.append_like(known, entry)
        facts.dispatch.append(known.dispatch[node.index])
        return builder.add(node.op, name, inputs, node.origin)

    def inputs_of(node: Node) -> list[int]:
        for entry in plan.reads[node.index]:
            if entry in dropped and entry not in moved:
                producer = old.producers[entry]
                again = append(producer, f"{producer.name}_again", inputs_of(producer))
                moved[entry] = again.entry
                forward_of[again.index] = producer
        return [moved.get(entry, entry) for entry in node.inputs]

    for node in old.nodes[:split]:
        append(node, node.name, list(node.inputs))
    for node in old.nodes[split:]:
        new = append(node, node.name, inputs_of(node))
        moved.update(zip(node.outputs, new.outputs, strict=True))
        forward_of[new.index] = plan.forward_of[node.index]
    full = FullGraph(
        builder.finish(old.heads, old.output_names),
        facts,
        split,
        [None if entry is None else moved[entry] for entry in plan.head_grads],
        {gradient.variable.entry: moved[gradient.entry] for gradient in plan.gradients},
        forward_of,
    )
    smaller = plan_full_graph(plan.source, full, plan.options)
    return smaller if smaller.memory.planned < plan.memory.planned else plan
