"""The facts inside a node's subgraphs, for tables, pictures and checks that open it."""

from __future__ import annotations

from collections.abc import Iterator

from mxdc.arrays import DENSE
from mxdc.inference.infer import infer_facts
from mxdc.inference.solving import Seeds
from mxdc.ir.facts import FALLBACK, Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ops.base.holds_graphs import HoldsGraphs, row_shape


def inner_facts(node: Node, facts: Facts) -> Iterator[tuple[str, Graph, Facts]]:
    """Return each subgraph of `node` with its title ("body", "condition", "then", "else") and its facts."""
    op = node.op
    for index, graph in enumerate(op.subgraphs):
        if isinstance(op, HoldsGraphs):
            yield op.titles[index], graph, infer_facts(graph, _inner_seeds(node, op, index, facts))
        else:  # nothing says how an unknown operator feeds its graphs
            yield f"subgraph {index}", graph, infer_facts(graph, Seeds(graph))


def _inner_seeds(node: Node, op: HoldsGraphs, index: int, facts: Facts) -> Seeds:
    graph = op.subgraphs[index]
    falls_back = facts.dispatch[node.index] == FALLBACK
    seeds = Seeds(graph)
    for variable, source in zip(graph.arguments, op.wiring[index], strict=True):
        entry = node.inputs[source]
        shape = facts.shapes[entry]
        if shape is not None and source in op.sliced:
            shape = row_shape(shape)
        dtype = None if op.in_int8 else facts.dtypes[entry]  # an int8 node keeps its float operators inside
        stype = DENSE if falls_back else facts.stypes[entry]
        seeds.give(variable.entry, shape, dtype, stype, node.name)
    return seeds


def opened(graph: Graph, facts: Facts, expand: bool, prefix: str = "") -> Iterator[tuple[str, Graph, Facts, Node]]:
    """The nodes with their paths; with `expand`, each subgraph's operators after the node that holds it."""
    for node in graph.nodes:
        if not (prefix and node.op.is_variable):
            yield prefix + node.name, graph, facts, node
        if not (expand and node.op.subgraphs):
            continue
        for title, inner, known in inner_facts(node, facts):
            path = f"{node.name}/{title}/" if len(node.op.subgraphs) > 1 else f"{node.name}/"
            yield from opened(inner, known, True, prefix + path)
