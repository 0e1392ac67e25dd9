"""`infer`: the shape, dtype and storage type of everything in a model."""

from __future__ import annotations

from typing import Any, NamedTuple

from mxdc.arrays import DENSE
from mxdc.gc_pause import without_gc
from mxdc.inference.subgraphs import opened
from mxdc.inference.totals import totals
from mxdc.ir.facts import FALLBACK, Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.shapes import UNKNOWN, Shape, to_optional
from mxdc.model.model import Model
from mxdc.model.names import find_entries
from mxdc.model.state import ModelState
from mxdc.render.nodes import Selection, block_table, fallback_lines, node_table, totals_table
from mxdc.render.table import Screen, joined

SCHEMA = 1


class TensorInfo(NamedTuple):
    """An unknown size is None, and so is a shape of unknown rank."""

    shape: tuple[int | None, ...] | None
    dtype: str
    stype: str


def tensor_info(facts: Facts, entry: int) -> TensorInfo:
    return TensorInfo(to_optional(facts.shapes[entry]), facts.dtypes[entry], facts.stypes[entry])


def _shape_json(shape: Shape | None) -> list[int | None] | None:
    return None if shape is None else [None if size is UNKNOWN else size for size in shape]


def entry_json(facts: Facts, entry: int) -> dict[str, Any]:
    described: dict[str, Any] = {
        "shape": _shape_json(facts.shapes[entry]),
        "dtype": facts.dtypes[entry],
        "stype": facts.stypes[entry],
    }
    return described | {"data_dependent": True} if entry in facts.data_dependent else described


def node_json(graph: Graph, facts: Facts, node: Node) -> dict[str, Any]:
    described: dict[str, Any] = {
        "name": node.name,
        "op": node.op.spelling,
        "inputs": [list(graph.position(entry)) for entry in node.inputs],
        "dispatch": facts.dispatch[node.index],
        "outputs": [entry_json(facts, entry) for entry in node.outputs],
    }
    if facts.dispatch[node.index] == FALLBACK:
        causes = [entry for entry in dict.fromkeys(node.inputs) if facts.stypes[entry] != DENSE]
        described["fallback"] = [
            {"entry": graph.position(entry), "dense_bytes": facts.dense_bytes(entry)} for entry in causes
        ]
    return described


def completed(document: dict[str, Any]) -> dict[str, Any]:
    """`document` with its `nodes`, which are made one by one for printing, as a list."""
    return document | {"nodes": list(document["nodes"])}


class Inference:
    """`inference["fc1"]` describes a variable, a node's first output, or an output by its own name."""

    def __init__(self, model: ModelState) -> None:
        self._model = model
        self._facts = model.facts

    def __getitem__(self, name: str) -> TensorInfo:
        return tensor_info(self._facts, find_entries(self._model.graph, name)[0])

    @property
    def outputs(self) -> dict[str, TensorInfo]:
        heads = zip(self._model.output_names, self._model.graph.heads, strict=True)
        return {name: tensor_info(self._facts, head) for name, head in heads}

    def __str__(self) -> str:
        return "\n".join(inference_lines(Screen(), self, Selection()))

    @without_gc
    def to_json(self) -> dict[str, Any]:
        """What `mxdc infer --json` prints."""
        return completed(self._json())

    def _json(self) -> dict[str, Any]:
        graph = self._model.graph
        facts = self._facts
        roles = self._model.roles
        return {
            "schema": SCHEMA,
            "inputs": [
                {"name": node.name, **entry_json(facts, node.entry), "role": roles[node.entry]}
                for node in graph.variables
            ],
            "outputs": [
                {"name": name, **entry_json(facts, head)}
                for name, head in zip(graph.output_names, graph.heads, strict=True)
            ],
            "nodes": (node_json(graph, facts, node) for node in graph.nodes),
            "totals": {key: count for key, count in totals(graph, facts, roles)._asdict().items() if key != "unknown"},
        }


@without_gc
def inference_lines(screen: Screen, inference: Inference, selection: Selection) -> list[str]:
    graph = inference._model.graph
    facts = inference._facts
    roles = inference._model.roles
    table = (node_table if selection.depth is None else block_table)(screen, graph, facts, roles, selection)
    fallbacks = fallback_lines(screen, opened(graph, facts, selection.expand))
    return joined([table, fallbacks, totals_table(screen, graph, facts, roles, totals(graph, facts, roles))])


@without_gc
def infer(model: Model) -> Inference:
    """Work out all that follows from the graph, the weights and what was `given`. What does not follow stays None."""
    return Inference(model.inner)
