"""Finding a graph's values by name, and giving each a name of its own."""

from __future__ import annotations

from collections.abc import Iterable

from mxdc.diagnostics import MxdcError, did_you_mean
from mxdc.ir.graph import Graph


def distinct(names: Iterable[str]) -> list[str]:
    """The names in order, with a suffix on each repeat."""
    names = list(names)
    taken = set(names)
    repeats = dict[str, int]()
    result = []
    for name in names:
        unique = name
        while name in repeats and unique in taken:
            repeats[name] += 1
            unique = f"{name}_{repeats[name]}"
        repeats.setdefault(name, 0)
        taken.add(unique)
        result.append(unique)
    return result


def find_entries(graph: Graph, name: str) -> list[int]:
    """The visible outputs of the last node called `name`, or else the one output of that name."""
    for node in reversed(graph.nodes):
        if node.name == name:
            return list(node.outputs[: node.op.visible_outputs])
    for entry in reversed(range(graph.entry_count)):
        if graph.entry_name(entry) == name:
            return [entry]
    names = (node.name for node in graph.nodes)
    raise MxdcError("unknown-name", f"the graph has no node or output `{name}`", help=did_you_mean(name, names))
