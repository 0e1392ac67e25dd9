"""Facts and plans as JSON. A report's `nodes` are made one by one, since a large graph's would not fit in memory."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from mxdc.arrays import DENSE
from mxdc.inference.totals import totals
from mxdc.ir.facts import FALLBACK, Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.shapes import UNKNOWN, Shape
from mxdc.json_reports import with_schema
from mxdc.model.model import Model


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
    """Return `document` with its lazily generated `nodes` as a list."""
    return with_schema(document) | {"nodes": list(document["nodes"])}


def _shape_json(shape: Shape | None) -> list[int | None] | None:
    if shape is None:
        return None
    return [None if size is UNKNOWN else size for size in shape]


def inference_json(model: Model) -> dict[str, Any]:
    graph = model.graph
    facts = model.inner.facts
    roles = model.inner.roles
    return {
        "inputs": [
            {"name": node.name, **entry_json(facts, node.entry), "role": roles[node.entry]} for node in graph.variables
        ],
        "outputs": [
            {"name": name, **entry_json(facts, head)}
            for name, head in zip(graph.output_names, graph.heads, strict=True)
        ],
        "nodes": (node_json(graph, facts, node) for node in graph.nodes),
        "mxnet_version": graph.dialect.release,
        "totals": {key: count for key, count in totals(graph, facts, roles)._asdict().items() if key != "unknown"},
    }


def written_json(files: Sequence[str], report: Mapping[str, Any] | None = None) -> dict[str, Any]:
    return {**(report or {}), "written": files}


def _strict_json(value: object) -> str:
    """JSON has no NaN and no infinity, so they are written as null."""
    text = json.dumps(value)
    if "NaN" in text or "Infinity" in text:
        return json.dumps(json.loads(text, parse_constant=lambda _: None))
    return text


def json_pieces(report: Mapping[str, Any]) -> Iterator[str]:
    """The report's text, with its schema. A value that is an iterator becomes a list."""
    opening = "{"
    for key, value in with_schema(report).items():
        yield f"{opening}{json.dumps(key)}: "
        opening = ", "
        if not isinstance(value, Iterator):
            yield _strict_json(value)
            continue
        separator = ""
        yield "["
        while piece := list(islice(value, 2000)):
            yield separator + _strict_json(piece)[1:-1]
            separator = ", "
        yield "]"
    yield "}\n"
