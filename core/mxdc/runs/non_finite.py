"""The search for the first NaN or infinity of a run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from mxdc.arrays import FLOATS, Array, Spec, dtype_of, stored_values
from mxdc.diagnostics import Diagnostic
from mxdc.ir.graph import Node
from mxdc.lazy import np
from mxdc.model.state import ModelState
from mxdc.planning.plan import NULL, Plan
from mxdc.runs.as_planned import run_as_planned, starting_values
from mxdc.runs.starting_values import head_values, initial_values


def non_finite_text(value: Array) -> str | None:
    """Return a text such as "3 NaN of 12 values", or None if all are finite."""
    stored = stored_values(value)
    if isinstance(value, Spec) or dtype_of(value) not in FLOATS or np.isfinite(stored).all():
        return None
    counts = {"NaN": np.isnan(stored).sum(), "infinite": np.isinf(stored).sum()}
    return " and ".join(f"{count:,} {kind}" for kind, count in counts.items() if count) + f" of {value.size:,} values"


def find_non_finite(
    model: ModelState, plan: Plan, seed: int, head_grads: Sequence[Any] | None, initial_grads: Mapping[str, Any] | None
) -> Diagnostic | None:
    graph = plan.graph
    values = starting_values(model, plan, seed)
    found: list[Diagnostic] = []
    ranges: dict[int, str] = {}  # noted as values appear, since a node may overwrite its input

    def look(node: Node, entry: int, value: Array) -> None:
        if found or value is None or isinstance(value, Spec):
            return
        stored = stored_values(value)
        if problem := non_finite_text(value):
            message = f"`{node.name}` ({node.op.spelling}) is the first node to make a NaN or an infinity: {problem}"
            message = f"`{node.name}` is not finite as it is given: {problem}" if node.is_variable else message
            labels = [
                (slot, ranges[each], graph.entry_name(each))
                for slot, each in zip(node.op.inputs, node.inputs, strict=True)
                if each in ranges
            ]
            found.append(
                Diagnostic(
                    "error", "not-finite", message, graph.place(plan.forward_of.get(node.index, node)), labels[:8]
                )
            )
        elif stored.size:
            ranges[entry] = f"from {float(stored.min()):.4g} to {float(stored.max()):.4g}"

    def observe(node: Node, current: Sequence[Array], _: float) -> None:
        for entry in node.outputs:
            if plan.reqs[entry] != NULL:
                look(node, entry, current[entry])

    for entry, value in [*values.items(), *zip(plan.head_grads, head_values(plan, head_grads) or (), strict=False)]:
        if entry is not None:
            look(graph.producers[entry], entry, value)
    for entry, value in initial_values(plan, initial_grads).items():
        if problem := non_finite_text(value):
            message = f"the initial gradient of `{graph.entry_name(entry)}` is not finite as it is given: {problem}"
            found.append(Diagnostic("error", "not-finite", message))
    run_as_planned(plan, values, seed, head_grads, initial_grads, observer=observe)
    return found[0] if found else None
