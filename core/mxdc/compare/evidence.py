"""What equal outputs prove. A detector that finds nothing gives constants, whatever its weights are."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from mxdc.arrays import Array
from mxdc.ir.graph import Graph, Node
from mxdc.lazy import np
from mxdc.ops.math.sorting import TopK
from mxdc.ops.vision.boxes import BoxNMS
from mxdc.ops.vision.detectors import MultiBoxDetection, MultiProposal
from mxdc.ops.vision.regions import ROIPooling

_SUPPRESSING = (BoxNMS, MultiBoxDetection, MultiProposal)
_SORTING = (*_SUPPRESSING, TopK, ROIPooling)  # besides the operators without a gradient

EMPTY = "is empty"
NOT_FINITE = "holds no finite value"
CONSTANT = "holds one value throughout"
_CUT_OFF = "does not depend on the input, since a layer before it is constant"


def is_discontinuous(node: Node) -> bool:
    """Tell whether the operator sorts or thresholds, so that rounding in its input can change its whole output."""
    return (node.op.gradient_kind == "zero" and not node.op.unread) or isinstance(node.op, _SORTING)


def holds_candidates(graph: Graph, entry: int) -> bool:
    """Tell whether the value has rows of a score and box corners, whose columns differ too much in scale."""
    return any(isinstance(reader.op, BoxNMS) for reader in graph.readers[entry])


def blankness(value: Array) -> str | None:
    """Return why a dense value carries no information, or None if it carries some."""
    if not value.size:
        return EMPTY
    low = value.min()
    high = value.max()
    if not (np.isfinite(low) and np.isfinite(high)):
        return None if np.isfinite(value).any() else NOT_FINITE
    return CONSTANT if low == high and value.size > 1 else None


def _read(node: Node) -> list[int]:
    """The inputs whose values a prediction depends on."""
    op = node.op
    skips_label = op.gradient_kind == "loss"
    return [
        entry
        for slot, entry in zip(op.inputs, node.inputs, strict=True)
        if slot not in op.unread and not (skips_label and slot == "label")
    ]


def following(graph: Graph, sources: Iterable[int], blocked: Container[int] = ()) -> set[int]:
    """The entries that `sources` reach without passing one that is `blocked`."""
    reached = set(sources)
    for node in graph.nodes:
        if not node.is_variable and not reached.isdisjoint(_read(node)):
            reached.update(entry for entry in node.outputs if entry not in blocked)
    return reached


class Evidence(NamedTuple):
    """What a comparison can and cannot prove, by entry."""

    witnesses: set[int]  # the inner values that must agree as well as the outputs
    blank: dict[int, str]  # the outputs that carry no information, and why
    unproven: list[int]  # the blank outputs that no witness stands in for
    unseen: list[int]  # the outputs of non-maximum suppressions whose inputs cannot be compared


class _Run:
    def __init__(self, graph: Graph, fed: Sequence[int], blank: Container[int], comparable: Container[int]) -> None:
        self.graph = graph
        self.comparable = comparable
        self.from_variables = following(graph, (node.entry for node in graph.variables))
        self.from_inputs = following(graph, fed)
        self.alive = following(graph, fed, blank)

    def before(self, start: Node) -> tuple[set[int], bool]:
        """The nearest informative values that lead to `start`, and whether agreement on them leaves no layer out."""
        witnesses: set[int] = set()
        is_complete = True
        seen = {start.index}
        waiting = [start]
        while waiting:
            node = waiting.pop()
            for entry in self.from_variables.intersection(_read(node)):
                producer = self.graph.producers[entry]
                if producer.is_variable or entry not in self.from_inputs:
                    # No compared value depends on this weight or input. For a suppression, these are its anchors and
                    # sizes.
                    is_complete &= isinstance(node.op, _SUPPRESSING)
                elif entry in self.alive and entry in self.comparable:
                    witnesses.add(entry)
                elif producer.index not in seen:
                    seen.add(producer.index)
                    waiting.append(producer)
        return witnesses, is_complete and bool(witnesses)


def weigh_evidence(
    graph: Graph, outputs: Sequence[int], fed: Sequence[int], blank: dict[int, str], comparable: Container[int]
) -> Evidence:
    """`fed` are the inputs, `blank` has the `blankness` of our layers, and the other side can return `comparable`."""
    run = _Run(graph, fed, blank, comparable)
    evidence = Evidence(set(), {}, [], [])
    for node in graph.depth_first(outputs):
        if isinstance(node.op, _SUPPRESSING):  # most candidates never reach the output, even if some do
            witnesses, _ = run.before(node)
            evidence.witnesses.update(witnesses)
            if not witnesses and any(not graph.producers[entry].is_variable for entry in node.inputs):
                evidence.unseen.append(node.entry)
    for entry in dict.fromkeys(outputs):
        if blank.get(entry) == NOT_FINITE and entry in run.from_variables:
            evidence.blank[entry] = NOT_FINITE
            evidence.unproven.append(entry)
        elif entry in run.from_inputs and entry not in run.alive:
            evidence.blank[entry] = blank.get(entry, _CUT_OFF)
            witnesses, is_complete = run.before(graph.producers[entry])
            evidence.witnesses.update(witnesses)
            if not is_complete:
                evidence.unproven.append(entry)
    return evidence
