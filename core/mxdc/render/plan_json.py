"""A backward plan as JSON."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from mxdc.planning.plan import Plan
from mxdc.render.json_views import node_json
from mxdc.render.plan import beside_bytes


def _nodes_json(plan: Plan) -> Iterator[dict[str, Any]]:
    graph = plan.graph
    for node in graph.nodes:
        described = node_json(graph, plan.facts, node)
        described["phase"] = "forward" if node.index < plan.forward_nodes else "backward"
        described["runs"] = plan.runs[node.index]
        for output, entry in zip(described["outputs"], node.outputs, strict=True):
            buffer = plan.buffer_of[entry]
            output |= {"req": plan.reqs[entry], "buffer": None if buffer is None else buffer.index}
            if buffer is not None and plan.options.static_alloc:
                output["offset"] = buffer.offset
        yield described


def plan_json(plan: Plan) -> dict[str, Any]:
    graph = plan.graph
    memory = plan.memory
    variables, gradients = beside_bytes(plan)
    return {
        "alloc": "static" if plan.options.static_alloc else "dynamic",
        "nodes": _nodes_json(plan),
        "gradients": [
            {
                "name": each.variable.name,
                "req": each.req,
                "stype": each.stype,
                "entry": list(graph.position(each.entry)),
            }
            for each in plan.gradients
        ],
        "memory": {
            "planned_bytes": memory.planned,
            "lower_bound_bytes": memory.lower_bound,
            "unshared_bytes": memory.unshared,
            "variable_bytes": variables,
            "gradient_bytes": gradients,
        },
    }
