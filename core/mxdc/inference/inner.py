"""The facts inside a node's subgraphs, for tables, pictures and checks that open it."""

from __future__ import annotations

from collections.abc import Iterator

from mxdc.arrays import DENSE
from mxdc.inference.facts import Seeds, infer_facts
from mxdc.ir.facts import FALLBACK, Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ops.subgraph import row_shape


def inner_facts(node: Node, facts: Facts) -> Iterator[tuple[str, Graph, Facts]]:
    """Each subgraph of `node` with its title ("body", "condition", "then", "else") and its facts."""
    op = node.op
    wiring, titles = getattr(op, "wiring", None), getattr(op, "titles", None)  # an unknown operator has neither
    for index, graph in enumerate(op.subgraphs):
        seeds = Seeds(graph)
        for variable, source in zip(graph.arguments, wiring[index], strict=True) if wiring else ():
            entry = node.inputs[source]
            shape = facts.shapes[entry]
            if shape is not None:
                seeds.shapes[variable.entry] = (
                    row_shape(shape) if source in getattr(op, "sliced", ()) else shape,
                    node.name,
                )
            if not op.refusal:  # an int8 node keeps its float operators inside
                seeds.dtypes[variable.entry] = facts.dtypes[entry], node.name
            is_dense = facts.dispatch[node.index] == FALLBACK
            seeds.stypes[variable.entry] = DENSE if is_dense else facts.stypes[entry], node.name
        yield titles[index] if titles else f"subgraph {index}", graph, infer_facts(graph, seeds)


def opened(graph: Graph, facts: Facts, expand: bool, prefix: str = "") -> Iterator[tuple[str, Graph, Facts, Node]]:
    """The nodes with their paths; with `expand`, each subgraph's operators after the node that holds it."""
    for node in graph.nodes:
        if not (prefix and node.op.is_variable):
            yield prefix + node.name, graph, facts, node
        for title, inner, known in inner_facts(node, facts) if expand and node.op.subgraphs else ():
            yield from opened(inner, known, True, f"{prefix}{node.name}/" + f"{title}/" * (len(node.op.subgraphs) > 1))
