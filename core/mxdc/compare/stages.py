"""A chain of backends, with the outputs compared after each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mxdc.arrays import Array, Spec, dtype_of
from mxdc.compare.distance import relative_difference
from mxdc.diagnostics import MxdcError, note
from mxdc.inference.totals import totals
from mxdc.json_reports import json_distance, with_schema
from mxdc.model.missing import with_fitting_shapes
from mxdc.model.model import Model, as_model
from mxdc.model.planning import forward_plan, prediction_of
from mxdc.model.runner import ModelRunner
from mxdc.model.running import trial_inputs
from mxdc.model.state import ModelState
from mxdc.ops.graphs.call import SubgraphOp
from mxdc.passes.backends.registry import apply_backend

TOLERANCES = {"float16": 5e-2, "float32": 1e-3}  # relative L2; any other dtype gets 1e-8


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


def _comparable_inputs(model: ModelState, seed: int) -> dict[str, Array] | None:
    """The same values for every stage, or None, with a note, if outputs cannot be compared."""
    random_ops = [node.op for _, node in model.graph.walk() if node.op.random and not node.op.subgraphs]
    try:
        if any(not op.modal or op.text.get("mode") == "always" for op in random_ops):
            raise MxdcError("cannot-run", "this graph draws random numbers")
        return trial_inputs(model, seed)
    except MxdcError as error:
        if error.diagnostic.code == "missing-weight":
            raise
        note("not-compared", f"the outputs are not compared: {error.diagnostic.message}", help=error.diagnostic.help)
        return None


def _fed(model: ModelState, inputs: Mapping[str, Array]) -> ModelState:
    names = set(model.variable_names)
    return model.given({name: value for name, value in inputs.items() if name in names})


def _outputs(model: ModelState, seed: int) -> list[Array]:
    return list(ModelRunner(prediction_of(model), seed, threads=None, repeats=False).run().values())


def _applied(model: ModelState, name: str, options: Mapping[str, str]) -> ModelState:
    facts = model.facts
    graph = model.graph
    weights = {key: stored.load() for key, stored in model.said.weights.items() if key not in model.said.inputs}
    specs = {
        node.name: Spec(shape, facts.dtypes[node.entry], facts.stypes[node.entry])
        for node in graph.variables
        if (shape := facts.shapes[node.entry]) is not None
        if node.name not in weights or node.name in model.said.stypes or node.name in model.said.dtypes
    }
    result = apply_backend(name, graph, weights, options, specs)
    # An array that came through unchanged keeps its stored form, bfloat16 included.
    kept = {
        key: model.said.weights[key] if value is weights.get(key) else value for key, value in result.weights.items()
    }
    return model.with_graph(result.graph, kept)


def apply_chain(current: ModelState, names: Sequence[str], text: Mapping[str, str], seed: int) -> Optimization:
    sized = with_fitting_shapes(current)
    inputs = _comparable_inputs(sized, seed)
    expected = None if inputs is None else _outputs(_fed(sized, inputs), seed)
    stages = [_stage(None, sized, None)]
    for name in names:
        current = _applied(current, name, text)
        sized = sized.with_graph(current.graph, current.said.weights)
        errors = []
        if inputs is not None and expected is not None:
            errors = [
                (relative_difference(got, want), want)
                for got, want in zip(_outputs(_fed(sized, inputs), seed), expected, strict=True)
            ]
        stages.append(_stage(name, sized, max((error for error, _ in errors), default=None)))
        if any(error > TOLERANCES.get(dtype_of(want), 1e-8) for error, want in errors):
            return Optimization(as_model(current), stages, name)
    return Optimization(as_model(current), stages, None)
