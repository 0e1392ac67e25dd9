"""The plans inside a subgraph operator's backward node, for tables, pictures and checks that open it."""

from __future__ import annotations

from collections.abc import Iterator

from mxdc.inference.subgraphs import inner_facts
from mxdc.ir.builder import GraphBuilder
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ops.base.backward import Backward
from mxdc.ops.base.holds_graphs import HoldsGraphs
from mxdc.planning.plan import ADD, NULL, WRITE, Plan, PlanOptions
from mxdc.planning.planner import make_plan


def holder_of(node: Node) -> HoldsGraphs | None:
    """Return the subgraph operator that a backward node differentiates, if it is one."""
    if isinstance(node.op, Backward) and isinstance(node.op.forward, HoldsGraphs):
        return node.op.forward
    return None


def forward_node(plan: Plan, node: Node) -> Node:
    """The node of the full graph that a backward node differentiates or sums for."""
    return plan.graph.nodes[plan.forward_of[node.index].index]


def input_names(plan: Plan, node: Node) -> list[str]:
    """For a backward node, the names of the variables and nodes that feed its forward node."""
    return [plan.graph.producers[entry].name for entry in forward_node(plan, node).inputs]


def most_steps(plan: Plan, node: Node) -> int:
    """How often a backward node runs its subgraph. A sequence of unknown length counts as a long one."""
    forward = forward_node(plan, node)
    shapes = [plan.facts.shapes[entry] for entry in forward.inputs]
    op = holder_of(node)
    if op is not None and any(plan.facts.spec(forward.inputs[source]) is None for source in op.sliced):
        return 3
    return forward.op.most_steps(shapes)


def differentiated_graphs(plan: Plan, node: Node) -> Iterator[tuple[int, Graph, Facts]]:
    """Each subgraph but a condition, with its place among them. Its variables are named after what feeds them."""
    op = holder_of(node)
    if op is None:
        return
    outer_names = input_names(plan, node)
    for index, (title, graph, facts) in enumerate(inner_facts(forward_node(plan, node), plan.facts)):
        if title != "condition":
            names = {each: outer_names[source] for each, source in zip(graph.arguments, op.wiring[index], strict=True)}
            renamed = GraphBuilder(graph.dialect, graph.source)
            for each in graph.nodes:
                renamed.add(each.op, names.get(each, each.name), each.inputs, each.origin)
            yield index, renamed.finish(graph.heads, graph.output_names), facts


def inner_plans(plan: Plan, node: Node) -> Iterator[tuple[str, Plan]]:
    """For each differentiated subgraph of a backward `node`, its title and its plan. A loop's is that of any step."""
    op = holder_of(node)
    if op is None:
        return
    reqs = [plan.reqs[entry] if plan.reqs[entry] in (NULL, ADD) else WRITE for entry in node.outputs]
    if set(reqs) != {NULL} and most_steps(plan, node) > 1:
        for source, req in enumerate(reqs):
            if source in op.carried:  # each step needs the next one's state gradients
                reqs[source] = WRITE
            elif req != NULL and source not in op.sliced:  # what all steps share sums their gradients
                reqs[source] = ADD
    for index, graph, facts in differentiated_graphs(plan, node):
        inner = {each.entry: reqs[source] for each, source in zip(graph.arguments, op.wiring[index], strict=True)}
        yield op.titles[index], make_plan(graph, facts, PlanOptions(training=op.training, reqs=inner))
