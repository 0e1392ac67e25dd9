"""A `Graph` as the symbol JSON that MXNet loads."""

from __future__ import annotations

import json
from typing import Any

from mxdc.ir.graph import Graph, Node

# The reader has applied the upgrades that older versions call for, so a file must not ask for them again.
_OLDEST_WRITTEN_VERSION = 10901


def _node_json(graph: Graph, node: Node) -> dict[str, Any]:
    op = node.op
    entry: dict[str, Any] = {"op": op.spelling, "name": node.name}
    text = dict(op.text)
    if node.origin:
        text["__origin__"] = node.origin
    if op.spelled_as_custom:  # MXNet passes every attribute to the user's class, and crashes
        text.pop("__origin__", None)
    if text:
        entry["attrs"] = text
    entry["inputs"] = [
        [*graph.position(source), int(role == "aux")] for source, role in zip(node.inputs, op.roles(), strict=True)
    ]
    if op.subgraphs:
        entry["subgraphs"] = [_graph_json(inner) for inner in op.subgraphs]
    return entry


def _graph_json(graph: Graph) -> dict[str, Any]:
    return {
        "nodes": [_node_json(graph, node) for node in graph.nodes],
        "arg_nodes": [node.index for node in graph.variables],
        "node_row_ptr": [*(node.entry for node in graph.nodes), graph.entry_count],
        "heads": [[*graph.position(head), 0] for head in graph.heads],
    }


def graph_text(graph: Graph, stamp: str | None = None) -> str:
    r"""Write one node per line. Names stay unescaped, since MXNet's parser does not know `\u` escapes."""
    document = _graph_json(graph)
    document["attrs"] = {"mxnet_version": ["int", max(graph.dialect.version, _OLDEST_WRITTEN_VERSION)]}
    if graph.dialect.np_shape:
        document["attrs"]["is_np_shape"] = ["int", 1]
    if stamp is not None:
        document["attrs"]["mxdc_stamp"] = ["str", stamp]
    nodes = ",\n    ".join(json.dumps(node, ensure_ascii=False) for node in document.pop("nodes"))
    rest = ",\n  ".join(f'"{key}": {json.dumps(value)}' for key, value in document.items())
    return f'{{\n  "nodes": [\n    {nodes}\n  ],\n  {rest}\n}}\n'


def graph_bytes(graph: Graph, stamp: str | None = None) -> bytes:
    return graph_text(graph, stamp).encode(errors="backslashreplace")
