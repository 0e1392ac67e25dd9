"""One run that keeps the values of a model's layers, and notes which of them carry no information."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import NamedTuple

from mxdc.arrays import Array, Sparse, to_dense
from mxdc.compare.evidence import blankness
from mxdc.ir.graph import Node
from mxdc.model.state import ModelState
from mxdc.planning.plan import NULL
from mxdc.runs.as_planned import run_as_planned, starting_values
from mxdc.runs.planning import forward_plan
from mxdc.runtime.refusals import refuse_beyond_memory, run_bytes


class Survey(NamedTuple):
    """The values of one run, by entry."""

    values: dict[int, Array]  # all dense
    blank: dict[int, str]  # the layers that carry no information, and why


def survey_layers(model: ModelState, seed: int, only: Container[int] | None = None, train: bool = False) -> Survey:
    """Run the model, and keep the heads and the visible outputs of every operator, or of those in `only`."""
    plan = forward_plan(model, train)
    graph = model.graph
    layers = [node for node in graph.nodes if not node.is_variable]
    visible = {
        entry for node in layers for entry in node.outputs[: node.op.visible_outputs] if plan.reqs[entry] != NULL
    }
    kept = {entry for entry in visible if only is None or entry in only}
    kept_bytes = sum(plan.facts.dense_bytes(entry) or 0 for entry in kept)
    refuse_beyond_memory("keeping the values of these layers", run_bytes(plan) + kept_bytes)
    survey = Survey({}, {})

    def look(node: Node, values: Sequence[Array], _: float) -> None:
        for entry in visible.intersection(node.outputs):
            if not isinstance(values[entry], Sparse) and (why := blankness(values[entry])):
                survey.blank[entry] = why
        for entry in sorted(kept.intersection(node.outputs)):
            survey.values[entry] = to_dense(values[entry]).copy()

    heads, _ = run_as_planned(plan, starting_values(model, plan, seed), seed, observer=look)
    for entry, value in zip(graph.heads, heads, strict=True):
        survey.values[entry] = to_dense(value)
        if why := blankness(survey.values[entry]):
            survey.blank[entry] = why
    return survey


def layer_values(model: ModelState, seed: int, only_heads: bool = False, train: bool = False) -> dict[int, Array]:
    """Return the heads and the visible outputs of every operator, as dense arrays by entry."""
    return survey_layers(model, seed, () if only_heads else None, train).values
