"""A chain of backends, with the outputs compared after each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mxdc.arrays import Array, Spec, dtype_of
from mxdc.compare.distance import column_difference, is_quantized, relative_difference
from mxdc.compare.evidence import decides, holds_candidates
from mxdc.compare.layerwise import doubts, evidence_of
from mxdc.compare.survey import survey_layers
from mxdc.diagnostics import MxdcError, note, warn
from mxdc.inference.totals import totals
from mxdc.ir.graph import Graph
from mxdc.json_reports import json_distance, with_schema
from mxdc.model.missing import with_fitting_shapes
from mxdc.model.model import Model, as_model
from mxdc.model.state import ModelState
from mxdc.ops.graphs.call import SubgraphOp
from mxdc.passes.backends.registry import apply_backend
from mxdc.runs.as_planned import trial_inputs
from mxdc.runs.planning import forward_plan, prediction_of
from mxdc.runs.runner import ModelRunner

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


def _is_layer(graph: Graph, entry: int) -> bool:
    node = graph.producers[entry]
    return not node.is_variable and entry in node.outputs[: node.op.visible_outputs]


def _partners(old: Graph, new: Graph) -> dict[int, int]:
    """By entry of `old`, the entry of `new` that should hold the same value.

    A name alone does not tell: a convolution keeps its own when a BatchNorm is folded into it. So these are the
    inputs of nodes that came through unchanged, and that have no weights into which anything could be folded.
    """
    counts = Counter(node.name for node in old.nodes)
    by_name = {node.name: node for node in new.nodes if counts[node.name] == 1}
    partners: dict[int, int] = {}
    for node in old.nodes:
        other = by_name.get(node.name)
        if other is None or type(other.op) is not type(node.op) or len(other.inputs) != len(node.inputs):
            continue
        if decides(node) or not any(old.producers[entry].is_variable for entry in node.inputs):
            pairs = zip(node.inputs, other.inputs, strict=True)
            partners |= {ours: theirs for ours, theirs in pairs if _is_layer(old, ours) and _is_layer(new, theirs)}
    return partners


class _Original:
    """The model before any backend, on the inputs that every stage gets."""

    def __init__(self, model: ModelState, inputs: Mapping[str, Array], seed: int) -> None:
        self._model = _fed(model, inputs)
        self._inputs = inputs
        self._seed = seed
        self._outputs = _outputs(self._model, seed)
        self._survey = survey_layers(self._model, seed, only=())

    def compare(self, changed: ModelState, backend: str) -> tuple[float | None, bool]:
        """How far `changed` is from it, and whether that is too far. None if their agreement proves nothing."""
        changed = _fed(changed, self._inputs)
        graph = self._model.graph
        partners = _partners(graph, changed.graph)
        evidence = evidence_of(self._model, self._survey, graph.heads, partners)
        pairs = zip(_outputs(changed, self._seed), self._outputs, strict=True)
        errors = [(relative_difference(got, want), _allowed(want)) for got, want in pairs]
        if evidence.witnesses:
            errors += self._inner_errors(changed, {entry: partners[entry] for entry in evidence.witnesses})
        worst = max((error for error, _ in errors), default=None)
        if any(error > allowed for error, allowed in errors):
            return worst, True
        unproven = doubts(graph, evidence)
        for each in unproven:
            message = f"`{each.name}` could not be compared after the backend `{backend}`: {each.detail}"
            warn("not-proven", message, help="give a real input with --input NAME=FILE")
        return None if unproven else worst, False

    def _inner_errors(self, changed: ModelState, partners: Mapping[int, int]) -> list[tuple[float, float]]:
        ours = survey_layers(self._model, self._seed, partners).values
        theirs = survey_layers(changed, self._seed, set(partners.values())).values
        errors = []
        for entry, partner in partners.items():
            want = ours[entry]
            error = relative_difference(theirs[partner], want)
            if holds_candidates(self._model.graph, entry):
                error = max(error, column_difference(theirs[partner], want, _allowed(want)))
            errors.append((error, _allowed(want)))
        return errors


def _allowed(value: Array) -> float:
    return TOLERANCES.get(dtype_of(value), 1e-8)


def apply_chain(model: ModelState, names: Sequence[str], options: Mapping[str, str], seed: int) -> Optimization:
    sized = with_fitting_shapes(model)
    inputs = _comparable_inputs(sized, seed)
    original = None if inputs is None else _Original(sized, inputs, seed)
    stages = [_stage(None, sized, None)]
    for name in names:
        was_quantized = is_quantized(model.graph)
        model = _applied(model, name, options)
        sized = sized.with_graph(model.graph, model.bindings.weights)
        difference, is_wrong = original.compare(sized, name) if original else (None, False)
        stages.append(_stage(name, sized, difference))
        if inputs is not None and was_quantized and not is_quantized(model.graph):
            message = f"after `{name}`, the difference is what rounding and clipping to int8 did, and has no limit"
            note("no-longer-int8", message, help="on random inputs it is large; give a real one with --inputs")
            original = _Original(sized, inputs, seed)
            continue
        if is_wrong:
            return Optimization(as_model(model), stages, name)
    return Optimization(as_model(model), stages, None)
