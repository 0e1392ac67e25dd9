"""Which nodes are drawn inside a layer: its weights, and what only prepares them."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from mxdc.ir.facts import FALLBACK, Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.roles import Role, roles_by_place

_STORED = ("weight", "aux")


def stored_variables(graph: Graph, roles: Mapping[int, Role]) -> set[int]:
    """The entries of the variables that layers read as weights or states, at once or after preparation."""
    in_place = {entry for entry, role in roles_by_place(graph).items() if role in _STORED}
    prepared = _read_as_weights(graph)
    return in_place | {entry for entry, role in roles.items() if role in _STORED and entry in prepared}


def folded_entries(graph: Graph, facts: Facts, variables: Collection[int]) -> set[int]:
    """`variables`, and what is made from them alone to be read as a weight. A fallback stays in sight."""
    read_as_weights = _read_as_weights(graph)
    folded = set(variables)
    for node in graph.nodes:
        is_plain = facts.dispatch[node.index] != FALLBACK and not node.op.subgraphs
        if node.inputs and is_plain and node.entry in read_as_weights and folded.issuperset(node.inputs):
            folded.update(node.outputs)
    return folded


def _read_as_weights(graph: Graph) -> set[int]:
    """The first entries of the nodes whose results end in layers' places for weights, and nowhere else."""
    read_as_data = set(graph.heads)
    found = set()
    for node in reversed(graph.nodes):
        if read_as_data.isdisjoint(node.outputs) and any(graph.readers[entry] for entry in node.outputs):
            found.add(node.entry)
        elif node.inputs:
            places = zip(node.inputs, node.op.roles(), strict=True)
            read_as_data.update(entry for entry, role in places if role not in _STORED)
    return found


def nodes_behind(graph: Graph, entry: int) -> list[Node]:
    """The weights that a folded entry is made from, and the nodes that make it."""
    node = graph.producers[entry]
    return [node] if node.is_variable else list(graph.depth_first([entry]))
