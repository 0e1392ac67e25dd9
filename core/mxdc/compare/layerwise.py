"""Comparing a model's values with those from elsewhere, layer by layer."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence

from mxdc.arrays import DENSE, Array, dtype_of, to_dense
from mxdc.compare.distance import column_difference, distance
from mxdc.compare.evidence import Evidence, holds_candidates, is_discontinuous, weigh_evidence
from mxdc.compare.result import UNINFORMATIVE, Difference
from mxdc.compare.survey import Survey, layer_values
from mxdc.compare.tolerances import FLOAT_TOLERANCES
from mxdc.diagnostics import MxdcError, note, quoted, warn
from mxdc.ir.builder import Rewriter
from mxdc.ir.graph import Graph
from mxdc.ir.shapes import shape_text
from mxdc.model.state import ModelState
from mxdc.ops.base.registry import make
from mxdc.runs.planning import forward_plan
from mxdc.runtime.refusals import refuse_beyond_memory, run_bytes


def value_difference(name: str, op: str | None, ours: Array, theirs: Array, kind: str = "value") -> Difference:
    if ours.shape != theirs.shape and {ours.shape, theirs.shape} != {(), (1,)}:
        return Difference("shape", name, f"{shape_text(ours.shape)} against {shape_text(theirs.shape)}", op)
    found = distance(ours, theirs)
    if found == float("inf"):
        return Difference(kind, name, "NaNs or infinities are in other places", op)
    if not to_dense(ours).any():
        return Difference(kind, name, "all zeros against other values", op)
    return Difference(kind, name, f"values differ by {found:.2g} of their size", op, found)


def differing_layers(
    graph: Graph, ours: Mapping[int, Array], theirs: Mapping[int, Array], allowed: Callable[[Array], float]
) -> list[Difference]:
    """Return the differences in graph order. Both mappings are by entry of `graph`."""
    found = []
    for entry in sorted(ours.keys() & theirs.keys()):
        node = graph.producers[entry]
        limit = allowed(ours[entry])
        if distance(ours[entry], theirs[entry]) > limit:
            found.append(value_difference(node.name, node.op.spelling, ours[entry], theirs[entry]))
        elif holds_candidates(graph, entry):
            worst = column_difference(theirs[entry], ours[entry], limit)
            if worst > limit:
                detail = f"a column of the candidate boxes differs by {worst:.2g} of its size"
                found.append(Difference("value", node.name, detail, node.op.spelling, worst))
    return found


def evidence_of(model: ModelState, survey: Survey, outputs: Sequence[int], comparable: Container[int]) -> Evidence:
    variables = model.graph.variables
    fed = [
        node.entry
        for node in variables
        if node.name in model.bindings.inputs or node.name not in model.bindings.weights
    ]
    return weigh_evidence(model.graph, outputs, fed, survey.blank, comparable)


def unproven_outputs(graph: Graph, evidence: Evidence) -> list[Difference]:
    """Return the outputs whose agreement proves nothing, and note what else was not compared."""

    def names(entries: Iterable[int]) -> str:
        return quoted(dict.fromkeys(graph.producers[entry].name for entry in sorted(entries)), 3)

    if evidence.blank and not evidence.unproven:
        message = (
            f"on this input there is no information in {names(evidence.blank)}, so the values at "
            f"{names(evidence.witnesses)} were compared instead, and the steps after them are not tested"
        )
        note("blank-outputs", message, help="give a real input with --input NAME=FILE to test those too")
    if evidence.unseen and not evidence.unproven:
        warn("not-compared", f"only the boxes that survive {names(evidence.unseen)} could be compared")
    found = []
    for entry in evidence.unproven:
        node = graph.producers[entry]
        detail = f"it {evidence.blank[entry]}, so its agreement proves nothing"
        found.append(Difference(UNINFORMATIVE, node.name, detail, node.op.spelling))
    return found


def difference_past_ties(
    model: ModelState,
    theirs: Mapping[int, Array],
    seed: int,
    allowed: Callable[[Array], float],
    witnesses: Iterable[int],
) -> float | None:
    """Return the outputs' distance if the two differ only by rounding before a sort or a threshold, or else None.

    Each such operator is given the other side's input, which must itself agree with ours.
    """
    graph = model.graph
    new = Rewriter(model.graph)
    given: dict[str, Array] = {}
    checked = dict.fromkeys([*graph.heads, *witnesses])
    for node in graph.nodes:
        inputs = [new[entry] for entry in node.inputs]
        if is_discontinuous(node):
            for index, entry in enumerate(node.inputs):
                if entry in theirs and (node.op.in_int8 or dtype_of(theirs[entry]) in FLOAT_TOLERANCES):
                    name = f"<entry {entry}>"
                    checked[entry] = None
                    given[name] = theirs[entry]
                    inputs[index] = new.add(make("null"), name).entry
        new.entries.update(zip(node.outputs, new.add(node.op, node.name, inputs).outputs, strict=True))
    if not given or not checked.keys() <= theirs.keys():
        return None
    try:
        forced = model.with_graph(new.finish([new[entry] for entry in checked])).given(given)
        values = layer_values(forced, seed, only_heads=True)
    except MxdcError:  # their values do not even fit
        return None
    ours = {entry: values[new[entry]] for entry in checked}
    if differing_layers(graph, ours, theirs, allowed):
        return None
    note("near-ties", "rounding flips near ties in a sort or a threshold; on equal inputs to these, the outputs agree")
    return max(distance(ours[head], theirs[head]) for head in graph.heads)


def refuse_too_large_to_compare(model: ModelState, weight_copies: int) -> None:
    """Both sides keep the values of all their layers."""
    plan = forward_plan(model, train=False)
    weights = sum(stored.loaded_spec.nbytes for stored in model.bindings.weights.values() if stored.spec.stype == DENSE)
    refuse_beyond_memory("comparing every layer", run_bytes(plan) + 2 * plan.memory.unshared + weight_copies * weights)
