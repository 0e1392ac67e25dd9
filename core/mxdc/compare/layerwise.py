"""Comparing a model's values with those from elsewhere, layer by layer."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from mxdc.arrays import Array, dtype_of, to_dense
from mxdc.compare.distance import column_difference, relative_difference
from mxdc.compare.evidence import BOX_NMS, UNINFORMATIVE, Evidence, decides, weigh_evidence
from mxdc.compare.survey import Survey, layer_values
from mxdc.diagnostics import MxdcError, note, quoted, warn
from mxdc.ir.builder import Rewriter
from mxdc.ir.graph import Graph
from mxdc.ir.shapes import shape_text
from mxdc.model.state import ModelState
from mxdc.ops.base.registry import make

if TYPE_CHECKING:
    from mxdc.onnx.running import OnnxFile

_TOLERANCES = {"float16": 2e-2, "float32": 1e-3, "float64": 1e-6}  # relative L2; whole numbers must be equal


class Difference(NamedTuple):
    """`kind` is operator, attribute, inputs, shape, dtype, storage, weight, value, outputs or missing.

    It is "uninformative" for an output that agrees but proves nothing, such as one that is all NaN.
    """

    kind: str
    name: str  # of the node or array in the first of the two
    detail: str
    op: str | None = None
    relative: float | None = None  # the L2 distance over the first one's norm; None if that is not finite


def require_onnx(purpose: str, *modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            message = f"{purpose} needs the package `{module}`"
            raise MxdcError("missing-extra", message, help="pip install onnx onnxruntime")


def tolerance_for(dtypes: Sequence[str], tolerance: float | None) -> Callable[[Array], float]:
    """An output is no more precise than the least precise float in the graph."""
    if tolerance is not None and not tolerance >= 0:
        raise MxdcError("usage", f"the tolerance is {tolerance}, but must be 0 or more")
    coarsest = max(_TOLERANCES.get(dtype, 0.0) for dtype in set(dtypes))
    if tolerance is None:
        return lambda value: coarsest if dtype_of(value) in _TOLERANCES else 0.0
    return lambda _: tolerance


def distance(ours: Array, theirs: Array) -> float:
    """Infinite if the shapes differ, except that 0-d stands for (1,)."""
    is_single = {ours.shape, theirs.shape} == {(), (1,)}
    return relative_difference(theirs.reshape(ours.shape) if is_single else theirs, ours)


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
    """In graph order. Both are by entry of `graph`."""
    found = []
    for entry in sorted(ours.keys() & theirs.keys()):
        node = graph.producers[entry]
        limit = allowed(ours[entry])
        if distance(ours[entry], theirs[entry]) > limit:
            found.append(value_difference(node.name, node.op.spelling, ours[entry], theirs[entry]))
        elif any(reader.op.name == BOX_NMS for reader in graph.readers[entry]):
            worst = column_difference(theirs[entry], ours[entry], limit)
            if worst > limit:
                detail = f"a column of the candidate boxes differs by {worst:.2g} of its size"
                found.append(Difference("value", node.name, detail, node.op.spelling, worst))
    return found


def evidence_of(model: ModelState, survey: Survey, outputs: Sequence[int], comparable: Container[int]) -> Evidence:
    variables = model.graph.variables
    fed = [node.entry for node in variables if node.name in model.said.inputs or node.name not in model.said.weights]
    return weigh_evidence(model.graph, outputs, fed, survey.blank, comparable)


def doubts(graph: Graph, evidence: Evidence) -> list[Difference]:
    """For when all that was compared agrees: the outputs for which that proves nothing. Says what else was left out."""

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


def onnx_names(graph: Graph, file: OnnxFile) -> dict[int, str]:
    """By entry of `graph`, the value of the file that is named after it or after its node."""
    names = {}
    for node in graph.nodes:
        for entry in () if node.is_variable else node.outputs[: node.op.visible_outputs]:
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


def difference_past_ties(
    model: ModelState,
    theirs: Mapping[int, Array],
    seed: int,
    allowed: Callable[[Array], float],
    witnesses: Iterable[int],
) -> float | None:
    """The outputs' distance if all that parts the two is rounding before a sort or a threshold; otherwise None.

    Each such operator is given the other side's input, which must itself agree with ours.
    """
    graph = model.graph
    new = Rewriter(model.graph)
    given: dict[str, Array] = {}
    checked = dict.fromkeys([*graph.heads, *witnesses])
    for node in graph.nodes:
        inputs = [new[entry] for entry in node.inputs]
        if decides(node):
            for index, entry in enumerate(node.inputs):
                if entry in theirs and dtype_of(theirs[entry]) in _TOLERANCES:
                    name = f"<entry {entry}>"
                    checked[entry] = None
                    given[name], inputs[index] = theirs[entry], new.add(make("null"), name).entry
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
