"""Comparing a model with another, or with saved activations or weights."""

from __future__ import annotations

from mxdc.arrays import Array, to_dense
from mxdc.compare.distance import tolerance_for
from mxdc.compare.graphs import Pairing
from mxdc.compare.layerwise import differing_layers, doubts, evidence_of, output_difference, refuse_too_large_to_compare
from mxdc.compare.result import Comparison, Difference
from mxdc.compare.survey import Survey, layer_values, survey_layers
from mxdc.compare.weights import Arrays, compare_arrays, weight_difference
from mxdc.diagnostics import MxdcError, note, quoted
from mxdc.model.missing import with_fitting_shapes
from mxdc.model.names import distinct
from mxdc.model.state import ModelState
from mxdc.runs.as_planned import trial_inputs


def _compare_weights(a: ModelState, b: ModelState, pairing: Pairing, tolerance: float | None) -> int:
    """Each difference goes to the first layer that reads the weight. Returns how many were compared."""
    graph = a.graph
    count = 0
    for node in graph.variables:
        if node.entry not in pairing.partner:
            continue
        ours = a.bindings.weights.get(node.name)
        theirs = b.bindings.weights.get(b.graph.producers[pairing.partner[node.entry]].name)
        found = None
        if ours and theirs and ours.loaded_spec == theirs.loaded_spec:  # otherwise the facts differ too
            found = weight_difference(node.name, ours, theirs, tolerance)
            count += 1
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
    shared = {name: inputs[name] for name in b.variable_names if name in inputs and name not in b.bindings.weights}
    for node in a.graph.variables:
        if node.name in inputs and node.entry in pairing.partner:
            shared[b.graph.producers[pairing.partner[node.entry]].name] = inputs[node.name]
    refuse_too_large_to_compare(a, 1)
    ours = survey_layers(a.with_trial_values(inputs), seed)
    others = layer_values(b.given(shared), seed)
    partner = pairing.partner | dict(zip(a.graph.heads, b.graph.heads, strict=False))
    return ours, {entry: others[other] for entry, other in partner.items() if entry in ours.values and other in others}


def compare_models(a: ModelState, b: ModelState, seed: int, tolerance: float | None) -> Comparison:
    pairing = Pairing(a.graph, a.facts, b.graph, b.facts)
    compared = {"nodes": len(pairing.pairs)}
    if (a.bindings.weights_source is None) != (b.bindings.weights_source is None):
        note("not-compared", "only one of the two has weights, so only the graphs are compared")
    if a.bindings.weights_source is None or b.bindings.weights_source is None:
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
    allowed = tolerance_for(a.facts.dtypes + b.facts.dtypes, tolerance)
    for entry in sorted(theirs):  # the later ones follow from the first
        if differing := differing_layers(a.graph, {entry: ours[entry]}, theirs, allowed):
            pairing.found.append((a.graph.producers[entry].index, differing[0]))
            break
    compared["layers"] = len(theirs)
    evidence = evidence_of(a, survey, a.graph.heads, theirs)
    if evidence.blank:  # the graphs and the weights decide
        names = quoted([a.graph.producers[entry].name for entry in evidence.blank], 3)
        note("blank-outputs", f"on this input there is no information in {names}, so equal outputs prove nothing")
    return Comparison(pairing.differences(), compared, output_difference(a.graph, ours, theirs, evidence))


def compare_with_arrays(model: ModelState, arrays: Arrays, seed: int, tolerance: float | None) -> Comparison:
    """Activations if any name is a layer's, and otherwise weights."""
    graph = model.graph
    layers = [node for node in graph.nodes if not node.is_variable]
    entries = [entry for node in layers for entry in node.outputs[: node.op.visible_outputs]]
    by_name = {node.name: node.entry for node in layers}
    by_name |= dict(zip(distinct(map(graph.entry_name, entries)), entries, strict=True))
    saved = {by_name[name]: stored for name, stored in arrays.items() if name in by_name}
    if not saved and arrays.keys() & model.bindings.weights.keys():
        ordered = {
            name: model.bindings.weights[name] for name in model.variable_names if name in model.bindings.weights
        }
        return compare_arrays({**ordered, **model.bindings.weights}, arrays, tolerance)
    if not saved:
        message = f"none of the arrays ({quoted(arrays, 3)}) is named after a layer or a weight of the graph"
        raise MxdcError("unknown-name", message, help="`mxdc run --all -o layers.npz` writes such a file")
    free = set(model.variable_names).difference(model.bindings.weights, model.bindings.inputs)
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
    return Comparison(found, {"layers": len(theirs)}, output_difference(graph, ours, theirs, evidence))
