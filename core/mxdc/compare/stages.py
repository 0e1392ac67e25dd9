"""A chain of backends, with the outputs compared after each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

from mxdc.arrays import Spec
from mxdc.compare.rewrites import compare_rewrite, with_trial_inputs
from mxdc.compare.tolerances import is_quantized
from mxdc.diagnostics import note
from mxdc.inference.totals import totals
from mxdc.json_reports import json_distance, with_schema
from mxdc.model.missing import with_fitting_shapes
from mxdc.model.model import Model, as_model
from mxdc.model.state import ModelState
from mxdc.ops.graphs.call import SubgraphOp
from mxdc.passes.backends.registry import apply_backend
from mxdc.runs.planning import forward_plan


class Stage(NamedTuple):
    """The model as a backend left it; the first stage, with no backend, is the original."""

    backend: str | None
    nodes: int
    parameters: int
    extra_inputs: int
    multiply_adds: int
    memory_bytes: int  # the activations that a prediction has alive at once
    difference: float | None  # of the outputs from the original's, if they could be compared


class Optimization(NamedTuple):
    """`culprit` is the first backend that changed the outputs. The chain stops there, and `model` is its result."""

    model: Model
    stages: list[Stage]
    culprit: str | None

    def to_json(self) -> dict[str, Any]:
        stages = [stage._replace(difference=json_distance(stage.difference))._asdict() for stage in self.stages]
        return with_schema({"stages": stages, "culprit": self.culprit})


def _stage(backend: str | None, model: ModelState, difference: float | None) -> Stage:
    graph = model.graph
    plan = forward_plan(model, train=False)
    counts = totals(graph, plan.facts, model.roles)
    extras = sum(node.op.extra_inputs for _, node in graph.walk() if isinstance(node.op, SubgraphOp))
    operators = len(graph.nodes) - len(graph.variables)
    return Stage(
        backend,
        operators,
        counts.parameters + counts.aux_values,
        extras,
        counts.multiply_adds,
        plan.memory.planned,
        difference,
    )


def _applied(model: ModelState, name: str, options: Mapping[str, str]) -> ModelState:
    facts = model.facts
    graph = model.graph
    weights = {key: stored.load() for key, stored in model.bindings.weights.items() if key not in model.bindings.inputs}
    specs = {
        node.name: Spec(shape, facts.dtypes[node.entry], facts.stypes[node.entry])
        for node in graph.variables
        if (shape := facts.shapes[node.entry]) is not None
        if node.name not in weights or node.name in model.bindings.stypes or node.name in model.bindings.dtypes
    }
    result = apply_backend(name, graph, weights, options, specs)
    # An array that came through unchanged keeps its stored form, bfloat16 included.
    kept = {
        key: model.bindings.weights[key] if value is weights.get(key) else value
        for key, value in result.weights.items()
    }
    return model.with_graph(result.graph, kept)


def apply_chain(model: ModelState, names: Sequence[str], options: Mapping[str, str], seed: int) -> Optimization:
    sized = with_fitting_shapes(model)
    original = with_trial_inputs(sized, seed)
    stages = [_stage(None, sized, None)]
    for name in names:
        was_quantized = is_quantized(model.graph)
        model = _applied(model, name, options)
        sized = sized.with_graph(model.graph, model.bindings.weights)
        if original is None:
            stages.append(_stage(name, sized, None))
            continue
        left_int8 = was_quantized and not is_quantized(model.graph)
        difference, differs = compare_rewrite(
            original, sized, f"the backend `{name}`", seed, inf if left_int8 else None
        )
        stages.append(_stage(name, sized, difference))
        if differs:
            return Optimization(as_model(model), stages, name)
        if left_int8:
            message = f"after `{name}`, the difference is what rounding and clipping to int8 did, and has no limit"
            note("no-longer-int8", message, help="on random inputs it is large; give a real one with --inputs")
            original = original.with_graph(model.graph, model.bindings.weights)
    return Optimization(as_model(model), stages, None)
