"""Runs that look at every node of the user's own graph: for the first NaN, or to keep all activations."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

from mxdc.api.backward import BackwardPlan
from mxdc.api.run import head_values, initial_values
from mxdc.arrays import FLOATS, Array, Sparse, Spec, dtype_of, stored_values, to_dense
from mxdc.compare.evidence import blankness
from mxdc.diagnostics import Diagnostic
from mxdc.ir.graph import Node
from mxdc.lazy import np
from mxdc.model.facts import facts_of
from mxdc.model.model import Model, distinct
from mxdc.model.values import variable_values
from mxdc.planning.plan import NULL, Plan, PlanOptions
from mxdc.planning.planner import make_plan
from mxdc.runtime.context import RunContext, make_executor
from mxdc.runtime.executor import Observer
from mxdc.runtime.refusals import refuse_beyond_memory, refuse_unless_runnable, run_bytes


def forward_plan(model: Model, train: bool) -> Plan:
    return make_plan(model._graph, facts_of(model), PlanOptions(training=train))


def starting_values(model: Model, plan: Plan, seed: int) -> dict[int, Array]:
    refuse_unless_runnable(plan)
    return variable_values(model, plan.facts, plan.needed_variables(), seed)


def run_as_planned(
    plan: Plan,
    values: Mapping[int, Array],
    seed: int,
    head_grads: Sequence[Any] | None = None,
    initial_grads: Mapping[str, Any] | None = None,
    *,
    poison: bool = False,
    observer: Observer | None = None,
) -> tuple[list[Array], dict[int, Array]]:
    """Outputs, and gradients by variable entry, from exactly this plan and no faster rewrite of it."""
    executor = make_executor(plan, RunContext((seed, 0)), poison=poison, observer=observer)
    outputs = executor.forward(values)
    if plan.options.reqs is None:
        return outputs, {}
    return outputs, executor.backward(head_values(plan, head_grads), initial_values(plan, initial_grads))


def trial_inputs(model: Model, seed: int) -> dict[str, Array]:
    """By name, the given or random value of each variable that the weights do not hold."""
    plan = forward_plan(model, train=False)
    values = starting_values(model, plan, seed)
    return {
        node.name: values[node.entry]
        for node in plan.needed_variables()
        if node.name in model._inputs or node.name not in model._weights
    }


class Survey(NamedTuple):
    """One run, by entry."""

    values: dict[int, Array]  # dense
    blank: dict[int, str]  # the layers that carry no information, and why


def survey_layers(model: Model, seed: int, only: Container[int] | None = None, train: bool = False) -> Survey:
    """Keeps the heads, and the visible outputs of every operator or `only` those."""
    plan = forward_plan(model, train)
    graph = model._graph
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


def layer_values(model: Model, seed: int, only_heads: bool = False, train: bool = False) -> dict[int, Array]:
    """By entry and dense, the visible outputs of every operator, and the heads."""
    return survey_layers(model, seed, () if only_heads else None, train).values


def activations(model: Model, *, train: bool = False, seed: int = 0) -> dict[str, Array]:
    """The outputs of every operator by name, dense and in graph order."""
    values = layer_values(model, seed, train=train)
    return dict(zip(distinct(map(model._graph.entry_name, values)), values.values(), strict=True))


def non_finite_text(value: Array) -> str | None:
    """Such as "3 NaN of 12 values"; None if all are finite."""
    stored = stored_values(value)
    if isinstance(value, Spec) or dtype_of(value) not in FLOATS or np.isfinite(stored).all():
        return None
    counts = {"NaN": np.isnan(stored).sum(), "infinite": np.isinf(stored).sum()}
    return " and ".join(f"{count:,} {kind}" for kind, count in counts.items() if count) + f" of {value.size:,} values"


def first_non_finite(
    source: Model | BackwardPlan,
    *,
    train: bool = False,
    seed: int = 0,
    head_grads: Sequence[Any] | None = None,
    initial_grads: Mapping[str, Any] | None = None,
) -> Diagnostic | None:
    """Where the first NaN or infinity of a forward pass, or of a plan's forward and backward, comes from."""
    model, plan = (source, forward_plan(source, train)) if isinstance(source, Model) else (source._model, source._plan)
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
