"""`diff`: two graphs, checkpoints or files of weights, or a checkpoint against an ONNX file or saved activations."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

from mxdc.api.infer import SCHEMA
from mxdc.arrays import DENSE, Array, Sparse, to_dense
from mxdc.compare.evidence import Evidence
from mxdc.compare.graphs import Pairing
from mxdc.compare.layerwise import (
    Difference,
    difference_past_ties,
    differing_layers,
    distance,
    doubts,
    evidence_of,
    onnx_layers,
    require_onnx,
    tolerance_for,
    value_difference,
)
from mxdc.compare.survey import Survey, layer_values, survey_layers
from mxdc.diagnostics import MxdcError, counted, note, quoted
from mxdc.formats import sniff
from mxdc.formats.archives import ZipArchive
from mxdc.formats.files import read_bytes
from mxdc.formats.stored import Stored
from mxdc.formats.values import load_arrays, without_prefixes
from mxdc.ir.graph import Graph
from mxdc.ir.shapes import is_known, merge_shapes, shape_text, to_optional
from mxdc.lazy import np
from mxdc.model.missing import with_fitting_shapes
from mxdc.model.model import Model, load
from mxdc.model.names import distinct
from mxdc.model.planning import forward_plan
from mxdc.model.running import trial_inputs
from mxdc.model.state import ModelState
from mxdc.runtime.refusals import refuse_beyond_memory, run_bytes

Side: TypeAlias = "Model | Mapping[str, Any] | str | os.PathLike[str]"
Arrays: TypeAlias = dict[str, Stored]


class Comparison(NamedTuple):
    """`differences` are in graph order, or for two files of arrays in the first one's order."""

    differences: list[Difference]
    compared: dict[str, int]  # how many nodes, weights, arrays and layers
    output_difference: float | None = None  # the largest relative L2 distance of an output that carries information

    @property
    def same(self) -> bool:
        return not self.differences

    @property
    def first(self) -> Difference | None:
        return self.differences[0] if self.differences else None

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "same": self.same,
            "first": self.first and self.first._asdict(),
            "differences": [difference._asdict() for difference in self.differences],
            "compared": self.compared,
            "output_difference": self.output_difference and min(self.output_difference, 1e300),
        }


def kind_of(path: str) -> Literal["checkpoint", "arrays", "onnx"]:
    if not os.path.isfile(path):
        return "onnx" if path.lower().endswith(".onnx") else "checkpoint"
    data = read_bytes(path)
    if data[:4] in sniff.ZIP_MAGICS:
        return "arrays" if all(name.endswith(".npy") for name in ZipArchive(data, path).sizes) else "checkpoint"
    if sniff.is_weights(data):
        return "arrays"
    return "onnx" if path.lower().endswith(".onnx") or data[:1] == b"\x08" else "checkpoint"


def _opened(side: Side) -> ModelState | Arrays | str:
    """An ONNX file stays its path."""
    if isinstance(side, Model):
        return side.inner
    if isinstance(side, Mapping):
        return without_prefixes({name: Stored.of(value, f"the array `{name}`") for name, value in side.items()})
    path = os.fspath(side)
    kind = kind_of(path)
    return path if kind == "onnx" else without_prefixes(load_arrays(path)) if kind == "arrays" else load(path).inner


def _comparable(a: Array, b: Array) -> tuple[Array, Array]:
    """Two sparse arrays of one pattern are compared by what they store, since they may be huge when dense."""
    if isinstance(a, Sparse) and type(a) is type(b):
        parts = ("indices", "indptr") if hasattr(a, "indptr") else ("indices",)
        if all(np.array_equal(getattr(a, part), getattr(b, part)) for part in parts):
            return a.data, b.data
    return to_dense(a), to_dense(b)


def _weight_difference(name: str, first: Stored, second: Stored, tolerance: float | None) -> Difference | None:
    if first.spec.shape != second.spec.shape:
        return Difference("shape", name, f"{shape_text(first.spec.shape)} against {shape_text(second.spec.shape)}")
    for kind, ours, theirs in zip(("dtype", "storage"), first.spec[1:], second.spec[1:], strict=True):
        if ours != theirs and tolerance is None:
            return Difference(kind, name, f"{ours} against {theirs}")
    a, b = _comparable(first.load(), second.load())
    changed = int(np.count_nonzero((a != b) & ((a == a) | (b == b))))
    if not changed or (tolerance and distance(a, b) <= tolerance):
        return None
    found = value_difference(name, None, a, b, "weight")
    size = f"by {found.relative:.2g} of its size" if found.relative is not None else f"({found.detail})"
    return found._replace(detail=f"{changed:,} of {counted(a.size, 'value')} changed, {size}")


def _of_arrays(a: Arrays, b: Arrays, tolerance: float | None) -> Comparison:
    found = [
        _weight_difference(name, stored, b[name], tolerance)
        if name in b
        else Difference("missing", name, "only the first has it")
        for name, stored in a.items()
    ]
    found += [Difference("missing", name, "only the second has it") for name in b if name not in a]
    return Comparison([each for each in found if each], {"arrays": len(a.keys() & b.keys())})


def _output_difference(
    graph: Graph, ours: Mapping[int, Array], theirs: Mapping[int, Array], evidence: Evidence
) -> float | None:
    """None if all that there is to say is that blank outputs are equal."""
    distances = {head: distance(ours[head], theirs[head]) for head in graph.heads if head in theirs}
    return max((size for head, size in distances.items() if size or head not in evidence.blank), default=None)


def _refuse_too_large(model: ModelState, weight_copies: int) -> None:
    """Both sides keep the values of all their layers."""
    plan = forward_plan(model, train=False)
    weights = sum(stored.loaded_spec.nbytes for stored in model.said.weights.values() if stored.spec.stype == DENSE)
    refuse_beyond_memory("comparing every layer", run_bytes(plan) + 2 * plan.memory.unshared + weight_copies * weights)


def _compare_weights(a: ModelState, b: ModelState, pairing: Pairing, tolerance: float | None) -> int:
    """Each difference goes to the first layer that reads the weight. Returns how many were compared."""
    graph = a.graph
    count = 0
    for node in graph.variables:
        if node.entry not in pairing.partner:
            continue
        ours = a.said.weights.get(node.name)
        theirs = b.said.weights.get(b.graph.producers[pairing.partner[node.entry]].name)
        found = None
        if ours and theirs and ours.loaded_spec == theirs.loaded_spec:  # otherwise the facts differ too
            found = _weight_difference(node.name, ours, theirs, tolerance)
            count = count + 1
        elif (ours is None) != (theirs is None):
            found = Difference("missing", node.name, f"only the {'first' if ours else 'second'} has its values")
        if found:
            layer = next(iter(graph.readers[node.entry]), node)
            named = found._replace(name=layer.name, op=layer.op.spelling, detail=f"`{node.name}`: {found.detail}")
            pairing.found.append((layer.index, named))
    return count


def _both_runs(a: ModelState, b: ModelState, pairing: Pairing, seed: int) -> tuple[Survey, dict[int, Array]]:
    """The layers of both on the same inputs, by entry of the first."""
    a = with_fitting_shapes(a)
    inputs = trial_inputs(a, seed)
    shared = {name: inputs[name] for name in b.variable_names if name in inputs and name not in b.said.weights}
    for node in a.graph.variables:
        if node.name in inputs and node.entry in pairing.partner:
            shared[b.graph.producers[pairing.partner[node.entry]].name] = inputs[node.name]
    _refuse_too_large(a, 1)
    ours = survey_layers(a.with_trial_values(inputs), seed)
    others = layer_values(b.given(shared), seed)
    partner = pairing.partner | dict(zip(a.graph.heads, b.graph.heads, strict=False))
    return ours, {entry: others[other] for entry, other in partner.items() if entry in ours.values and other in others}


def _of_models(a: ModelState, b: ModelState, seed: int, tolerance: float | None) -> Comparison:
    facts = a.facts, b.facts
    pairing = Pairing(a.graph, facts[0], b.graph, facts[1])
    compared = {"nodes": len(pairing.pairs)}
    if (a.said.weights_source is None) != (b.said.weights_source is None):
        note("not-compared", "only one of the two has weights, so only the graphs are compared")
    if a.said.weights_source is None or b.said.weights_source is None:
        return Comparison(pairing.differences(), compared)
    compared["weights"] = _compare_weights(a, b, pairing, tolerance)
    try:
        survey, theirs = _both_runs(a, b, pairing, seed)
    except MxdcError as error:
        note(
            "not-compared",
            f"the layers' values are not compared: {error.diagnostic.message}",
            help=error.diagnostic.help,
        )
        return Comparison(pairing.differences(), compared)
    ours = survey.values
    allowed = tolerance_for(facts[0].dtypes + facts[1].dtypes, tolerance)
    for entry in sorted(theirs):  # the later ones follow from the first
        if differing := differing_layers(a.graph, {entry: ours[entry]}, theirs, allowed):
            pairing.found.append((a.graph.producers[entry].index, differing[0]))
            break
    compared["layers"] = len(theirs)
    evidence = evidence_of(a, survey, a.graph.heads, theirs)
    if evidence.blank:  # the graphs and the weights decide
        names = quoted([a.graph.producers[entry].name for entry in evidence.blank], 3)
        note("blank-outputs", f"on this input there is no information in {names}, so equal outputs prove nothing")
    return Comparison(pairing.differences(), compared, _output_difference(a.graph, ours, theirs, evidence))


def _against_onnx(model: ModelState, path: str, seed: int, tolerance: float | None) -> Comparison:
    require_onnx("comparing with an ONNX file", "onnx", "onnxruntime")
    from mxdc.onnx.running import WEIGHT_COPIES, OnnxFile

    file = OnnxFile(path)
    graph = model.graph
    facts = model.facts
    roles = model.roles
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
        if name in values or name in model.said.weights:
            return to_dense(values[name] if name in values else model.said.weights[name].load())
        return np.zeros(facts.shapes[entries[name]] or ())  # only its shape is read

    _refuse_too_large(model, WEIGHT_COPIES)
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
    apart = _output_difference(graph, survey.values, alike, evidence)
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


def _against_arrays(model: ModelState, arrays: Arrays, seed: int, tolerance: float | None) -> Comparison:
    """Activations if any name is a layer's, and otherwise weights."""
    graph = model.graph
    layers = [node for node in graph.nodes if not node.is_variable]
    entries = [entry for node in layers for entry in node.outputs[: node.op.visible_outputs]]
    by_name = {node.name: node.entry for node in layers}
    by_name |= dict(zip(distinct(map(graph.entry_name, entries)), entries, strict=True))
    saved = {by_name[name]: stored for name, stored in arrays.items() if name in by_name}
    if not saved and arrays.keys() & model.said.weights.keys():
        ordered = {name: model.said.weights[name] for name in model.variable_names if name in model.said.weights}
        return _of_arrays({**ordered, **model.said.weights}, arrays, tolerance)
    if not saved:
        message = f"none of the arrays ({quoted(arrays, 3)}) is named after a layer or a weight of the graph"
        raise MxdcError("unknown-name", message, help="`mxdc run --all -o layers.npz` writes such a file")
    free = set(model.variable_names).difference(model.said.weights, model.said.inputs)
    model = with_fitting_shapes(model.given({name: stored for name, stored in arrays.items() if name in free}))
    survey = survey_layers(model, seed, saved)
    ours = survey.values
    theirs = {entry: to_dense(stored.load()) for entry, stored in saved.items() if entry in ours}
    allowed = tolerance_for([*model.facts.dtypes, *(stored.spec.dtype for stored in saved.values())], tolerance)
    if not theirs:
        message = f"no output needs the layers of which there are arrays ({quoted(arrays, 3)}), so none was compared"
        raise MxdcError("unknown-name", message, help="--output NODE computes them")
    last = [head for head in graph.heads if head in theirs] or [max(theirs)]
    evidence = evidence_of(model, survey, last, theirs)
    found = differing_layers(graph, ours, theirs, allowed) or doubts(graph, evidence)
    return Comparison(found, {"layers": len(theirs)}, _output_difference(graph, ours, theirs, evidence))


def diff(a: Side, b: Side, *, seed: int = 0, tolerance: float | None = None) -> Comparison:
    """Compare two of: a `Model`, a mapping of arrays, or the path of a checkpoint, of arrays or of an ONNX file.

    Graphs are matched by structure. Weights must be equal, and computed values near by a tolerance that follows from
    their dtypes; `tolerance`, a relative L2 distance, replaces both rules. Inputs are the first model's, or random.
    """
    tolerance_for(["float32"], tolerance)
    first, second = _opened(a), _opened(b)
    if isinstance(first, ModelState) and isinstance(second, ModelState):
        return _of_models(first, second, seed, tolerance)
    if isinstance(first, dict) and isinstance(second, dict):
        return _of_arrays(first, second, tolerance)
    model, other = (second, first) if isinstance(second, ModelState) else (first, second)
    if not isinstance(model, ModelState) or isinstance(other, ModelState):
        message = "an ONNX file can be compared only with a checkpoint"
        raise MxdcError("usage", message, help="give the graph or the checkpoint's prefix as the other one")
    if isinstance(other, str):
        return _against_onnx(model, other, seed, tolerance)
    return _against_arrays(model, other, seed, tolerance)
