"""Whether a rewritten graph still computes what the original does."""

from __future__ import annotations

from collections import Counter

from mxdc.compare.candidates import OtherModel
from mxdc.compare.evidence import is_discontinuous
from mxdc.compare.proof import compare
from mxdc.diagnostics import MxdcError, note, warn
from mxdc.ir.graph import Graph
from mxdc.model.state import ModelState
from mxdc.runs.as_planned import trial_inputs


def with_trial_inputs(model: ModelState, seed: int, needs_weights: bool = True) -> ModelState | None:
    """Return the model with a value for each input, or None, with a note, if no rewrite of it can be compared."""
    random_ops = [node.op for _, node in model.graph.walk() if node.op.random and not node.op.subgraphs]
    try:
        if any(not op.modal or op.text.get("mode") == "always" for op in random_ops):
            raise MxdcError("cannot-run", "this graph draws random numbers")
        return model.with_trial_values(trial_inputs(model, seed))
    except MxdcError as error:
        if needs_weights and error.diagnostic.code == "missing-weight":
            raise
        note("not-compared", f"the outputs are not compared: {error.diagnostic.message}", help=error.diagnostic.help)
        return None


def compare_rewrite(
    original: ModelState, rewritten: ModelState, step: str, seed: int, tolerance: float | None = None
) -> tuple[float | None, bool]:
    """Return the distance, which is None after a warning if nothing is proven, and whether the two differ."""
    names = {name: name for name in rewritten.variable_names}
    candidate = OtherModel(original.graph, rewritten, _partners(original.graph, rewritten.graph), names, seed)
    outcome = compare(original, candidate, seed, tolerance)
    if outcome.verdict != "not proven":
        return outcome.distance, outcome.verdict == "differs"
    for each in outcome.differences:
        message = f"`{each.name}` could not be compared after {step}: {each.detail}"
        warn("not-proven", message, help="give a real input with --input NAME=FILE")
    return None, False


def _is_layer(graph: Graph, entry: int) -> bool:
    node = graph.producers[entry]
    return not node.is_variable and entry in node.outputs[: node.op.visible_outputs]


def _partners(old: Graph, new: Graph) -> dict[int, int]:
    """Map each entry of `old` to the entry of `new` that should hold the same value.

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
        if is_discontinuous(node) or not any(old.producers[entry].is_variable for entry in node.inputs):
            pairs = zip(node.inputs, other.inputs, strict=True)
            partners |= {ours: theirs for ours, theirs in pairs if _is_layer(old, ours) and _is_layer(new, theirs)}
    return partners
