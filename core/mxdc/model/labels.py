"""Telling someone who exports a training graph where its predictions are."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Sequence

from mxdc.diagnostics import quoted, warn
from mxdc.ir.graph import Graph, Node
from mxdc.model.state import ModelState

_LABEL_NAME = re.compile(r"label|^(future_)?targets?$|^gt_", re.IGNORECASE)
_MOST_OUTPUTS = 4


def _reached(graph: Graph, sources: Iterable[int]) -> set[int]:
    reached = set(sources)
    for node in graph.nodes:
        if not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
    return reached


def _predictions(model: ModelState, labels: Sequence[Node]) -> list[Node]:
    """The last learned values that do not depend on a label."""
    graph = model.graph
    roles = model.roles
    labelled = _reached(graph, (node.entry for node in labels))
    learned = _reached(graph, (entry for entry, role in roles.items() if role == "weight"))
    fed = _reached(graph, (entry for entry, role in roles.items() if role == "input"))
    free = (learned & fed) - labelled
    meeting = [entry for node in graph.nodes if node.entry in labelled for entry in node.inputs if entry in free]
    entries = [head for head in graph.heads if head in free] or meeting
    return list(dict.fromkeys(graph.producers[entry] for entry in entries))


def advise_on_labels(model: ModelState, inputs: Sequence[Node], target: str) -> None:
    """`inputs` are those of `target`. A label is told by its place on a loss, or guessed from its name."""
    roles = model.roles
    labels = [node for node in inputs if roles[node.entry] == "label" or _LABEL_NAME.search(node.name)]
    if not labels:
        return
    predictions = _predictions(model, labels)
    advice = "--output NODE exports the part that predicts"
    if 0 < len(predictions) <= _MOST_OUTPUTS:
        options = " ".join(f"--output {shlex.quote(node.name)}" for node in predictions)
        advice = f"{options} exports the part that needs no labels"
    names = quoted([node.name for node in labels])
    warn("takes-labels", f"this looks like a training graph: {target} will still take {names}", help=advice)
