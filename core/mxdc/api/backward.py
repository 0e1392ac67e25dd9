"""`plan`: how a model's backward pass will run. Nothing is allocated."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from mxdc.api.infer import SCHEMA, completed, node_json
from mxdc.gc_pause import without_gc
from mxdc.model.model import Model
from mxdc.model.planning import ByPattern, PlannedModel, explained_entries, plan_backward
from mxdc.planning.plan import Plan
from mxdc.planning.reasons import Reasons
from mxdc.render.nodes import Selection
from mxdc.render.plan import beside_bytes, plan_lines
from mxdc.render.table import Screen


class BackwardPlan:
    """Made by `plan`; `backward` runs it, and `verify`, `check` and `viz` take it too."""

    def __init__(self, inner: PlannedModel) -> None:
        self.inner = inner  # for mxdc's own packages

    @property
    def planned_bytes(self) -> int:
        return self.inner.plan.memory.planned

    @property
    def lower_bound_bytes(self) -> int:
        return self.inner.plan.memory.lower_bound

    def explain(self, name: str) -> dict[str, str]:
        """By entry, why it has its req: for a variable its gradient, for a node its outputs and their gradients."""
        reasons = Reasons(self.inner.plan)
        return {
            self.inner.plan.graph.entry_name(entry): reasons(entry)
            for entry in explained_entries(self.inner.plan, name)
        }

    def __str__(self) -> str:
        return "\n".join(plan_lines(Screen(), self.inner.plan, Selection()))

    @without_gc
    def to_json(self) -> dict[str, Any]:
        """What `mxdc backward --json` prints."""
        return completed(plan_json(self.inner.plan))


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
        "schema": SCHEMA,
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


@without_gc
def plan(
    model: Model,
    *,
    static_alloc: bool = False,
    static_shape: bool = False,
    train: bool = True,
    grad_req: ByPattern | None = None,
    grad_stype: ByPattern | None = None,
    recompute: bool = False,
) -> BackwardPlan:
    """Plan forward and backward. Unless `grad_req` says, a float argument's req is write, or what `trace` recorded."""
    return BackwardPlan(
        plan_backward(
            model.inner,
            static_alloc=static_alloc,
            static_shape=static_shape,
            train=train,
            grad_req=grad_req,
            grad_stype=grad_stype,
            recompute=recompute,
        )
    )
