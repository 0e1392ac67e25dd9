"""A symbol as a table, or as a picture."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import Any

from mxdc.diagnostics import printable
from mxdc.frontend.arrays.symbol import infer_by_name, parse_shape
from mxdc.frontend.engine.nodes import to_graph
from mxdc.frontend.mxnet.layout import rest_of
from mxdc.ir.roles import roles_by_place
from mxdc.ir.shapes import is_known, shape_text


def _described(symbol: Any, shape: Mapping[str, Any] | None) -> tuple[Any, Any, set[int]]:
    """The graph, its entries' shapes, and the entries that are weights or states."""
    graph = to_graph(symbol._heads)
    shapes = infer_by_name(graph, shapes={name: parse_shape(sizes) for name, sizes in (shape or {}).items()}).shapes
    return graph, shapes, {entry for entry, role in roles_by_place(graph).items() if role in ("weight", "aux")}


def print_summary(
    symbol: Any, shape: Mapping[str, Any] | None = None, line_length: int = 120, positions: Any = None
) -> None:
    graph, shapes, weights = _described(symbol, shape)
    sizes = {entry: prod(shapes[entry]) if is_known(shapes[entry]) else 0 for entry in weights}
    rows = [
        (
            f"{node.name}({node.op.spelling})",
            shape_text(shapes[node.entry]),
            str(sum(sizes.get(entry, 0) for entry in node.inputs)),
            " ".join(graph.producers[entry].name for entry in node.inputs if entry not in weights),
        )
        for node in graph.nodes
        if node.entry not in weights
    ]
    rows.insert(0, ("Layer (type)", "Output Shape", "Param #", "Previous Layer"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = (printable("  ".join(map(str.ljust, row, widths)).rstrip()[:line_length]) for row in rows)
    print(*table, f"Total params: {sum(sizes.values())}", sep="\n")


def plot_network(
    symbol: Any,
    title: str = "plot",
    save_format: str = "pdf",
    shape: Mapping[str, Any] | None = None,
    dtype: Any = None,
    node_attrs: Mapping[str, str] | None = None,
    hide_weights: bool = True,
) -> Any:
    """A plain `graphviz.Digraph`; `mxdc viz` draws the traced graph in more detail."""
    from graphviz import Digraph, escape

    graph, shapes, weights = _described(symbol, shape)
    picture = Digraph(title, format=save_format, node_attr={"shape": "box", **(node_attrs or {})})
    hidden = weights if hide_weights else set()
    for node in (node for node in graph.nodes if node.entry not in hidden):
        picture.node(str(node.index), escape(node.name if node.is_variable else f"{node.name}\n{node.op.spelling}"))
        for entry in (entry for entry in node.inputs if entry not in hidden):
            picture.edge(
                str(graph.producers[entry].index), str(node.index), shape_text(shapes[entry]) if shape else None
            )
    return picture


__getattr__ = rest_of(__name__)
