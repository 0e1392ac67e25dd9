"""Tells someone who exports a training graph where its predictions are."""

from __future__ import annotations

import re
import shlex
from collections.abc import Container, Iterable, Sequence

from mxdc.diagnostics import quoted, warn
from mxdc.ir.graph import Graph, Node
from mxdc.model.state import ModelState
from mxdc.ops.nn.loss import OwnLoss
from mxdc.ops.vision.detectors import MultiBoxDetection

_LABEL_NAME = re.compile(r"label|^(future_)?targets?$|^gt_", re.IGNORECASE)
_LOSS_NAME = re.compile("loss|training", re.IGNORECASE)
_MOST_OUTPUTS = 6


def _reached(graph: Graph, sources: Iterable[int], stops: Container[Node] = ()) -> set[int]:
    reached = set(sources)
    for node in graph.nodes:
        if node not in stops and not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
    return reached


class _Flow:
    """Sets of entries that tell how the inputs pass through the layers that have weights."""

    def __init__(self, model: ModelState) -> None:
        graph = self.graph = model.graph
        roles = model.roles
        weights = {entry for entry, role in roles.items() if role == "weight"}
        inputs = {entry for entry, role in roles.items() if role in ("input", "label")}
        fed = _reached(graph, inputs)
        constants = _reached(graph, weights) - fed
        layers = [node for node in graph.nodes if node.entry in fed and not constants.isdisjoint(node.inputs)]
        self.learned = _reached(graph, (entry for node in layers for entry in node.outputs))
        self.before_layers = {node.entry for node in graph.depth_first(e for layer in layers for e in layer.inputs)}
        self.around_layers = _reached(graph, inputs, set(layers))

    def _entering(self, part: set[int]) -> list[int]:
        nodes = [node for node in self.graph.nodes if node.entry in part and node.entry not in self.before_layers]
        return [entry for node in nodes for entry in node.inputs if entry in self.learned and entry not in part]

    def free_of(self, labels: Sequence[Node]) -> list[int]:
        """Return the last learned values that do not depend on a label."""
        labelled = _reached(self.graph, (node.entry for node in labels))
        heads = [head for head in self.graph.heads if head in self.learned and head not in labelled]
        return heads or self._entering(labelled)

    def last_unmixed(self) -> list[int]:
        """Return what the last layers give, before any input joins it."""
        return self._entering(self.around_layers)


def _ends_in_a_loss(graph: Graph) -> bool:
    ends = [graph.producers[head] for head in graph.heads]
    return any(isinstance(node.op, OwnLoss) or _LOSS_NAME.search(node.name) for node in ends)


def _detections(graph: Graph) -> list[int]:
    """A detector's training graph often decodes its boxes too, to measure its accuracy."""
    return [node.entry for node in graph.nodes if isinstance(node.op, MultiBoxDetection)]


def advise_on_labels(model: ModelState, inputs: Sequence[Node], target: str) -> None:
    """`inputs` are those of `target`.

    A label is told by its place on a loss. Otherwise it is a guess: from its name, or since the graph ends in a loss
    and no layer reads it.
    """
    graph = model.graph
    roles = model.roles
    inputs = [node for node in inputs if roles[node.entry] in ("input", "label")]
    named = [node for node in inputs if roles[node.entry] == "label" or _LABEL_NAME.search(node.name)]
    if not named and not _ends_in_a_loss(graph):
        return
    flow = _Flow(model)
    labels = named or [node for node in inputs if flow.learned and node.entry not in flow.before_layers]
    entries = _detections(graph) or (flow.free_of(named) if named else [])
    names = dict.fromkeys(graph.producers[entry].name for entry in entries or flow.last_unmixed())
    if not labels and not names:
        return
    advice = "--output NODE exports the part that predicts"
    if 0 < len(names) <= _MOST_OUTPUTS:
        advice = "to export its predictions, try " + " ".join(f"--output {shlex.quote(name)}" for name in names)
    sign = f"will still take {quoted(node.name for node in labels)}" if labels else "seems to end in a loss"
    warn("takes-labels", f"this looks like a training graph: {target} {sign}", help=advice)
