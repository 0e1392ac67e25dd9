"""Trading time for memory: cheap forward values are dropped, and recomputed just before backward reads them."""

from __future__ import annotations

from collections.abc import Callable

from mxdc.ir.facts import Facts
from mxdc.ir.graph import Node
from mxdc.ops.base.op import Op
from mxdc.planning.plan import Plan
from mxdc.planning.repeats import Rerun, can_repeat, with_repeats

_LONGEST_RUN = 4  # the most nodes that recomputing one value may take


def _is_cheap(node: Node, facts: Facts) -> bool:
    op = node.op
    has_no_products = type(op).multiply_adds is Op.multiply_adds and not op.subgraphs
    return has_no_products and op.has_gradient and bool(node.inputs) and can_repeat(node, facts)


def _dropped(plan: Plan, only: Callable[[Node], bool] | None) -> set[int]:
    """Return the forward entries to recompute: those that a few cheap nodes derive from values kept anyway."""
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
    waiting = _dropped(plan, only)
    if not waiting:
        return plan

    def remake_inputs(node: Node, repeats: list[Rerun]) -> list[Rerun]:
        for entry in plan.reads[node.index]:
            if entry in waiting:
                waiting.remove(entry)
                producer = plan.graph.producers[entry]
                remake_inputs(producer, repeats)
                repeats.append(Rerun(producer, [entry]))
        return repeats

    backward = plan.graph.nodes[plan.forward_nodes :]
    smaller = with_repeats(plan, {node.index: remake_inputs(node, []) for node in backward})
    return smaller if smaller.memory.planned < plan.memory.planned else plan
