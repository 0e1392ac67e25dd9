"""Comparing a model with another, or with saved activations or weights."""

from __future__ import annotations

from mxdc.compare.candidates import OtherModel, SavedValues
from mxdc.compare.graphs import Pairing
from mxdc.compare.layerwise import refuse_too_large_to_compare
from mxdc.compare.proof import Outcome, compare
from mxdc.compare.result import Comparison, Difference
from mxdc.compare.weights import Arrays, compare_arrays, weight_difference
from mxdc.diagnostics import MxdcError, note, quoted
from mxdc.model.missing import with_fitting_shapes
from mxdc.model.names import distinct
from mxdc.model.state import ModelState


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


def _compare_values(a: ModelState, b: ModelState, pairing: Pairing, seed: int, tolerance: float | None) -> Outcome:
    a = with_fitting_shapes(a)
    refuse_too_large_to_compare(a, 1)
    names = {name: name for name in b.variable_names if name not in b.bindings.weights}
    for node in a.graph.variables:
        if node.entry in pairing.partner:
            names[node.name] = b.graph.producers[pairing.partner[node.entry]].name
    return compare(a, OtherModel(a.graph, b, pairing.partner, names, seed), seed, tolerance, "decide")


def compare_models(a: ModelState, b: ModelState, seed: int, tolerance: float | None) -> Comparison:
    pairing = Pairing(a.graph, a.facts, b.graph, b.facts)
    compared = {"nodes": len(pairing.pairs)}
    if (a.bindings.weights_source is None) != (b.bindings.weights_source is None):
        note("not-compared", "only one of the two has weights, so only the graphs are compared")
    if a.bindings.weights_source is None or b.bindings.weights_source is None:
        return Comparison(pairing.differences(), compared)
    compared["weights"] = _compare_weights(a, b, pairing, tolerance)
    try:
        outcome = _compare_values(a, b, pairing, seed, tolerance)
    except MxdcError as error:
        note(
            "not-compared",
            f"the layers' values are not compared: {error.diagnostic.message}",
            help=error.diagnostic.help,
        )
        return Comparison(pairing.differences(), compared)
    compared["layers"] = outcome.layers
    if outcome.verdict == "not proven":  # The graphs and the weights decide.
        names = quoted([each.name for each in outcome.differences], 3)
        note("blank-outputs", f"on this input there is no information in {names}, so equal outputs prove nothing")
    elif first := outcome.first:  # The later layers follow from the first.
        pairing.found.append((next(node.index for node in a.graph.nodes if node.name == first.name), first))
    return Comparison(pairing.differences(), compared, outcome.distance)


def compare_with_arrays(model: ModelState, arrays: Arrays, seed: int, tolerance: float | None) -> Comparison:
    """The arrays are taken as activations if any name is a layer's, and otherwise as weights."""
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
    outcome = compare(model, SavedValues(saved), seed, tolerance, "decide")
    if not outcome.layers:
        message = f"no output needs the layers of which there are arrays ({quoted(arrays, 3)}), so none was compared"
        raise MxdcError("unknown-name", message, help="--output NODE computes them")
    return Comparison(outcome.differences, {"layers": outcome.layers}, outcome.distance)
