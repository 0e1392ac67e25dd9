"""From a full graph to its plan: reqs, then lifetimes, then buffers."""

from __future__ import annotations

from mxdc.autodiff.gradient import FullGraph
from mxdc.ir.graph import Graph
from mxdc.planning.arena import live_peak, place
from mxdc.planning.buffers import assign_buffers, entry_sizes, last_uses
from mxdc.planning.plan import Memory, Plan, PlanOptions
from mxdc.planning.reqs import assign_reqs


def plan_full_graph(source: Graph, full: FullGraph, options: PlanOptions) -> Plan:
    live = assign_reqs(full, options)
    last_use = last_uses(full, live, options)
    buffer_of, buffers, shares = assign_buffers(full, live, last_use, entry_sizes(full))
    lower_bound, peak_node = live_peak(buffers, len(full.graph.nodes))
    planned = place(buffers, lower_bound) if options.static_alloc else lower_bound
    unshared = sum(buffer.size * len(buffer.entries) for buffer in buffers)
    return Plan(
        source=source,
        options=options,
        graph=full.graph,
        facts=full.facts,
        forward_nodes=full.forward_nodes,
        head_grads=full.head_grads,
        forward_of=full.forward_of,
        gradients=live.gradients,
        runs=live.runs,
        reads=live.reads,
        reqs=live.reqs,
        last_use=last_use,
        shares=shares,
        buffer_of=buffer_of,
        buffers=buffers,
        memory=Memory(planned, lower_bound, unshared, peak_node),
    )
