"""Merging nodes that compute the same thing."""

from __future__ import annotations

from mxdc.ir.builder import Rewriter
from mxdc.ir.graph import Graph, Node


def merging(graph: Graph) -> Rewriter:
    """A finished rewrite in which nodes with equal operator, attributes and inputs are one, in MXNet's node order.

    Variables all stay. So do nodes that hold state, draw random numbers or are heads, which must keep their names.
    """
    new = Rewriter(graph)
    first: dict[tuple[object, ...], Node] = {}
    heads = {graph.producers[head].index for head in graph.heads}
    for node in graph.depth_first([*graph.heads, *(variable.entry for variable in graph.variables)]):
        op = node.op
        if op.is_variable or op.random or op.subgraphs or op.refusal or "aux" in op.roles():
            new.copy(node)
            continue
        values = [getattr(op, key) for key in op.attributes()]
        key = (type(op), repr(values), *(new[entry] for entry in node.inputs))
        if key in first and node.index not in heads:
            for old, merged in zip(node.outputs, first[key].outputs, strict=True):
                new.replace(old, merged)
        else:
            first[key] = new.copy(node)
    return new


def merge_common(graph: Graph) -> Graph:
    return merging(graph).result()
