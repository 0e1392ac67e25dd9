"""Running an ONNX file against our executor, layer by layer."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from mxdc.arrays import Array, to_dense
from mxdc.compare.layerwise import refuse_too_large_to_compare
from mxdc.compare.proof import compare
from mxdc.compare.result import Comparison, Difference
from mxdc.diagnostics import MxdcError, counted, quoted
from mxdc.exporters.onnx.running import WEIGHT_COPIES, OnnxFile
from mxdc.ir.graph import Graph
from mxdc.ir.shapes import is_known, merge_shapes, to_optional
from mxdc.model.missing import with_fitting_shapes
from mxdc.model.state import ModelState


def _onnx_names(graph: Graph, file: OnnxFile) -> dict[int, str]:
    """Map each entry of `graph` to the value of the file that is named after it or after its node."""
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


class OnnxCandidate:
    """An ONNX file as `compare` takes it. Outputs are matched by position, and inner values by name."""

    def __init__(self, graph: Graph, file: OnnxFile, input_names: Sequence[str]) -> None:
        self._file = file
        self._names = _onnx_names(graph, file)
        self._outputs = (
            dict(zip(graph.heads, file.outputs, strict=True)) if len(graph.heads) == len(file.outputs) else {}
        )
        self.input_names = input_names  # ours, in the order of the file's inputs
        self.comparable: Collection[int] = self._names

    def run(self, feed: Mapping[str, Array], entries: Collection[int] = ()) -> dict[int, Array]:
        names = {entry: name for entry, name in self._names.items() if entry in entries} | self._outputs
        inputs = {
            theirs: to_dense(feed[ours]) for theirs, ours in zip(self._file.inputs, self.input_names, strict=True)
        }
        values = self._file.run(inputs, names.values())
        return {entry: values[name] for entry, name in names.items()}


def compare_with_onnx(model: ModelState, path: str, seed: int, tolerance: float | None) -> Comparison:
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
    refuse_too_large_to_compare(model, WEIGHT_COPIES)
    candidate = OnnxCandidate(graph, file, list(names.values()))
    has_our_outputs = len(graph.heads) == len(file.outputs)
    outcome = compare(model, candidate, seed, tolerance, "list" if has_our_outputs else "decide")
    differences = outcome.differences
    if not has_our_outputs:
        count = Difference("outputs", "outputs", f"{counted(len(graph.heads), 'output')} against {len(file.outputs)}")
        differences = [*differences, count] if outcome.verdict == "differs" else [count]
    return Comparison(differences, {"layers": outcome.layers}, outcome.distance)
