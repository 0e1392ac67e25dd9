"""Running an ONNX file against our executor, layer by layer."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence

from mxdc.arrays import Array, to_dense
from mxdc.compare.distance import tolerance_for, tolerance_of_graph
from mxdc.compare.distributions import random_entries
from mxdc.compare.evidence import Evidence
from mxdc.compare.layerwise import (
    difference_past_ties,
    differing_layers,
    doubts,
    evidence_of,
    output_difference,
    refuse_too_large_to_compare,
)
from mxdc.compare.result import Comparison, Difference
from mxdc.compare.survey import survey_layers
from mxdc.compare.trials import compare_random
from mxdc.diagnostics import MxdcError, counted, note, quoted
from mxdc.exporters.onnx.running import WEIGHT_COPIES, OnnxFile
from mxdc.ir.graph import Graph
from mxdc.ir.shapes import is_known, merge_shapes, to_optional
from mxdc.lazy import np
from mxdc.model.missing import with_fitting_shapes
from mxdc.model.state import ModelState
from mxdc.runs.as_planned import trial_inputs


def onnx_names(graph: Graph, file: OnnxFile) -> dict[int, str]:
    """By entry of `graph`, the value of the file that is named after it or after its node."""
    names = {}
    for node in graph.nodes:
        if node.is_variable:
            continue
        for entry in node.outputs[: node.op.visible_outputs]:
            candidates = [graph.entry_name(entry)]
            if entry == node.entry and node.op.visible_outputs == 1:
                candidates += [node.name, file.output_of.get(node.name, "")]
            if name := next((each for each in candidates if each in file.values), None):
                names[entry] = name
    return names


def onnx_layers(
    graph: Graph, file: OnnxFile, inputs: Mapping[str, Array], only: Container[int] | None = None
) -> dict[int, Array]:
    """By entry of `graph`, the file's values: outputs by position, and others by name."""
    names = {entry: name for entry, name in onnx_names(graph, file).items() if only is None or entry in only}
    if len(graph.heads) == len(file.outputs):
        names |= dict(zip(graph.heads, file.outputs, strict=True))
    values = file.run(inputs, names.values())
    return {entry: values[name] for entry, name in names.items()}


class OnnxCopy:
    """A file that we exported from `graph`, as `try_export` takes it. `names` are ours for its inputs."""

    def __init__(self, graph: Graph, path: str, names: Sequence[str]) -> None:
        self._graph = graph
        self._file = OnnxFile(path)
        self.input_names = names
        self.comparable: Container[int] = onnx_names(graph, self._file)

    def outputs(self, feed: Mapping[str, Array]) -> list[Array]:
        return list(self._file.run(self._renamed(feed)).values())

    def layers(self, feed: Mapping[str, Array], only: Container[int] | None = None) -> dict[int, Array]:
        return onnx_layers(self._graph, self._file, self._renamed(feed), only)

    def _renamed(self, feed: Mapping[str, Array]) -> dict[str, Array]:
        return {theirs: feed[ours] for theirs, ours in zip(self._file.inputs, self.input_names, strict=True)}


def compare_with_onnx(model: ModelState, path: str, seed: int, tolerance: float | None) -> Comparison:
    file = OnnxFile(path)
    graph = model.graph
    facts = model.facts
    roles = model.roles
    tolerance = tolerance_of_graph(graph, tolerance)
    entries = {node.name: node.entry for node in graph.variables}
    spare = [name for name, entry in entries.items() if roles[entry] == "input" and name not in file.inputs]
    strange = [name for name in file.inputs if name not in entries]
    if len(strange) > len(spare):
        message = f"`{path}` takes {quoted(strange)}, for which the graph has no variable"
        raise MxdcError("unknown-name", message, help="are the two the same model?")
    names = {name: name for name in file.inputs} | dict(zip(strange, spare, strict=False))
    shapes = {}
    for theirs, ours in names.items():
        known = facts.shapes[entries[ours]]
        declared = file.inputs[theirs].shape
        if not is_known(known) and declared is not None:
            shapes[ours] = merge_shapes(known or declared, declared) or declared
    model = with_fitting_shapes(model.given(shapes={name: to_optional(shape) or () for name, shape in shapes.items()}))
    values = trial_inputs(model, seed)
    facts = model.facts
    model = model.with_trial_values(values)

    def fed(name: str) -> Array:
        if name in values or name in model.bindings.weights:
            return to_dense(values[name] if name in values else model.bindings.weights[name].load())
        return np.zeros(facts.shapes[entries[name]] or ())  # only its shape is read

    refuse_too_large_to_compare(model, WEIGHT_COPIES)
    if not random_entries(graph).isdisjoint(graph.heads) and len(graph.heads) == len(file.outputs):
        copy = OnnxCopy(graph, path, list(names.values()))
        feed = {name: fed(name) for name in copy.input_names}
        _, first = compare_random(model, copy, feed, seed, tolerance_for(facts.dtypes, tolerance))
        return Comparison([first] if first else [], {"layers": len(graph.heads)})
    survey = survey_layers(model, seed)
    found = onnx_layers(graph, file, {theirs: fed(ours) for theirs, ours in names.items()})
    allowed = tolerance_for([*facts.dtypes, *(value.dtype.name for value in found.values())], tolerance)
    # A converter may keep a name for another value, as when it folds a BatchNorm.
    alike = {
        entry: value
        for entry, value in found.items()
        if entry in survey.values and (entry in graph.heads or value.shape == survey.values[entry].shape)
    }
    evidence = evidence_of(model, survey, graph.heads, alike)
    differences = _verdict(graph, survey.values, alike, allowed, len(file.outputs), evidence)
    apart = output_difference(graph, survey.values, alike, evidence)
    if differences:
        rest = difference_past_ties(model, found, seed, allowed, evidence.witnesses)
        if rest is None:
            return Comparison(differences, {"layers": len(alike)}, apart)
        apart = rest
    return Comparison(doubts(graph, evidence), {"layers": len(alike)}, apart)


def _verdict(
    graph: Graph,
    ours: Mapping[int, Array],
    theirs: Mapping[int, Array],
    allowed: Callable[[Array], float],
    output_count: int,
    evidence: Evidence,
) -> list[Difference]:
    """The outputs and their witnesses decide. The other layers only locate the cause."""
    found = differing_layers(graph, ours, theirs, allowed)
    if output_count != len(graph.heads):
        detail = f"{counted(len(graph.heads), 'output')} against {output_count}"
        return [*found, Difference("outputs", "outputs", detail)]
    decisive = {entry: theirs[entry] for entry in (*graph.heads, *evidence.witnesses)}
    if found and not evidence.unproven and not differing_layers(graph, ours, decisive, allowed):
        note("inner-values", f"the outputs agree, but the values at {quoted([each.name for each in found], 3)} do not")
        return []
    return found
