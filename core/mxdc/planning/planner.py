"""The one way from a graph and its facts to a plan: fix the mode, differentiate, assemble, recompute."""

from __future__ import annotations

from mxdc.autodiff.gradient import Differentiator, FullGraph, differentiate
from mxdc.ir.builder import in_mode
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph
from mxdc.planning.assembly import plan_full_graph
from mxdc.planning.plan import Plan, PlanOptions
from mxdc.planning.recompute import with_recomputation


def make_plan(
    graph: Graph,
    facts: Facts,
    options: PlanOptions,
    *,
    is_in_mode: bool = False,
    sweep: type[Differentiator] = Differentiator,
) -> Plan:
    """A graph that was rewritten after `in_mode` must say so, or its random operators would get other streams."""
    forward = graph if is_in_mode else in_mode(graph, options.training)
    if options.reqs is None:
        return plan_full_graph(graph, FullGraph(forward, facts, len(forward.nodes), (), {}, {}), options)
    full = differentiate(forward, facts, options.grad_stypes, options.head_stypes, options.asked, sweep)
    plan = plan_full_graph(graph, full, options)
    lean = plan
    if options.recompute:
        lean = with_recomputation(plan)
    elif any(op.lays_out_weights for op in forward.ops):  # their results are as large as the weights: too much to keep
        lean = with_recomputation(plan, only=lambda node: node.op.lays_out_weights)
    if options.memory_budget is None or lean.memory.planned <= options.memory_budget:
        return lean
    from mxdc.planning.budget import within_budget

    return within_budget(plan, options.memory_budget)


def replanned(plan: Plan, *, static_alloc: bool) -> Plan:
    """The same full graph under this allocation."""
    gradients = {gradient.variable.entry: gradient.entry for gradient in plan.gradients}
    full = FullGraph(plan.graph, plan.facts, plan.forward_nodes, plan.head_grads, gradients, plan.forward_of)
    options = plan.options._replace(static_alloc=static_alloc)
    return plan_full_graph(plan.source, full, options)._replace(repeated=plan.repeated)
