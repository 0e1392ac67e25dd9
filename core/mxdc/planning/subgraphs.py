"""The plans inside a subgraph operator's backward node, for tables, pictures and checks that open it."""

from __future__ import annotations

from collections.abc import Iterator

from mxdc.inference.subgraphs import inner_facts
from mxdc.ir.graph import Node
from mxdc.ops.base.backward import Backward
from mxdc.ops.base.holds_graphs import HoldsGraphs
from mxdc.planning.plan import NULL, WRITE, Plan, PlanOptions
from mxdc.planning.planner import make_plan


def inner_plans(plan: Plan, node: Node) -> Iterator[tuple[str, Plan]]:
    """For each differentiated subgraph of a backward `node`, its title and its plan under the outer reqs."""
    op = node.op.forward if isinstance(node.op, Backward) else None
    if not isinstance(op, HoldsGraphs):
        return
    wanted = {index for index, entry in enumerate(node.outputs) if plan.reqs[entry] != NULL}
    if wanted:
        wanted.update(op.carried)  # each step needs the next one's state gradients
    inner = inner_facts(plan.forward_of[node.index], plan.facts)
    for (title, graph, facts), sources in zip(inner, op.wiring, strict=True):
        if title != "condition":
            reqs = {
                variable.entry: WRITE
                for variable, source in zip(graph.arguments, sources, strict=True)
                if source in wanted
            }
            yield title, make_plan(graph, facts, PlanOptions(training=op.training, reqs=reqs))
