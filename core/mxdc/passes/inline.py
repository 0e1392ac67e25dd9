"""Opening subgraph operators that are a plain call of their graph."""

from __future__ import annotations

from collections.abc import Callable

from mxdc.ir.builder import Rewriter
from mxdc.ir.graph import Graph
from mxdc.ops.base.op import Op
from mxdc.ops.graphs.call import SubgraphOp


def _is_plain_call(op: Op) -> bool:
    """oneDNN's nodes always predict, so opening one with a BatchNorm inside would change training."""
    inner_is_modal = any(inner.modal for graph in op.subgraphs for inner in graph.ops)
    return isinstance(op, SubgraphOp) and not op.in_int8 and op.modal == inner_is_modal


def inline_subgraphs(graph: Graph, predicting: bool = False, only: Callable[[Op], object] = bool) -> Graph:
    """`graph` with its `_CachedOp` nodes and their kin replaced by their contents, at any depth outside control flow.

    All variables stay, in order, extra inputs too. If `predicting`, nodes that never train are opened as well.
    Only operators for which `only` is true are opened.
    """

    def opens(op: Op) -> bool:
        can_open = _is_plain_call(op) or (predicting and isinstance(op, SubgraphOp) and not op.in_int8)
        return can_open and bool(only(op))

    if not any(map(opens, graph.ops)):
        return graph
    new = Rewriter(graph)
    for node in graph.nodes:
        if not opens(node.op):
            new.copy(node)
            continue
        body = inline_subgraphs(node.op.subgraphs[0], predicting, only)
        outer = node.op.subgraphs[0]
        position = {variable.index: index for index, variable in enumerate(outer.arguments)}
        entries = {
            inner.entry: new[node.inputs[position[original.index]]]
            for inner, original in zip(body.variables, outer.variables, strict=True)
            if original.index in position
        }
        for inner in body.depth_first(body.heads):
            if not inner.is_variable:
                copied = new.add(inner.op, inner.name, [entries[entry] for entry in inner.inputs], inner.origin)
                entries.update(zip(inner.outputs, copied.outputs, strict=True))
        for entry, head in zip(node.outputs, body.heads, strict=True):
            new.replace(entry, entries[head])
    return new.result()
