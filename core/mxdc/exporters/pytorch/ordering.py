"""The order in which a reader wants to meet nodes and arguments."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator

from mxdc.ir.graph import Graph, Node

_SIDE_BRANCH = 8  # an input that is this many layers shallower than another is worked out after it


def reading_order(graph: Graph, weights: Container[str]) -> Iterator[Node]:
    """Go depth first, but take the trunk before the masks and constants that join it, which then stand by their use."""
    depths = [0 for _ in graph.nodes]
    learned: set[int] = set()  # the nodes that depend on a weight
    for node in graph.nodes:
        if (node.is_variable and node.name in weights) or any(
            graph.producers[entry].index in learned for entry in node.inputs
        ):
            learned.add(node.index)
        depths[node.index] = max((depths[graph.producers[entry].index] + 1 for entry in node.inputs), default=0)
    seen: set[int] = set()
    stack = [(graph.producers[head], False) for head in reversed(graph.heads)]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            yield node
        elif node.index not in seen:
            seen.add(node.index)
            sources = [graph.producers[entry] for entry in node.inputs]
            trunk = depths[node.index] - _SIDE_BRANCH
            ordered = sorted(sources, key=lambda source: (depths[source.index] < trunk, source.index not in learned))
            stack += [(node, True), *((source, False) for source in reversed(ordered))]


def argument_order(names: list[str]) -> list[str]:
    """Gluon numbers a block's arguments, and a graph lists them as it meets them."""
    if all(re.fullmatch(r"data\d{1,6}", name) for name in names):
        return sorted(names, key=lambda name: int(name.removeprefix("data")))
    return names
