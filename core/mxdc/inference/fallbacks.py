"""A storage fallback in words, for tables, pictures and `check`."""

from __future__ import annotations

from collections.abc import Iterable

from mxdc.arrays import DENSE
from mxdc.diagnostics import byte_size
from mxdc.ir.facts import FALLBACK, Facts
from mxdc.ir.graph import Graph, Node


def fallback_text(graph: Graph, facts: Facts, node: Node) -> str | None:
    """Describe what makes a node fall back, and how much becomes dense."""
    if facts.dispatch[node.index] != FALLBACK:
        return None
    sparse_inputs = _sparse_entries(facts, node.inputs)
    sparse_outputs = _sparse_entries(facts, node.outputs)
    causes = []
    if sparse_inputs:
        causes.append(f"makes {_listed(graph, facts, sparse_inputs)} dense")
    if sparse_outputs:
        causes.append(f"computes {_listed(graph, facts, sparse_outputs)} densely first")
    if not causes:
        return "computes densely, since a dense gradient was asked for"
    return "; ".join(causes)


def _sparse_entries(facts: Facts, entries: Iterable[int]) -> list[int]:
    return [entry for entry in dict.fromkeys(entries) if facts.stypes[entry] != DENSE]


def _listed(graph: Graph, facts: Facts, entries: list[int]) -> str:
    names = " and ".join(f"{facts.stypes[entry]} `{graph.entry_name(entry)}`" for entry in entries)
    sizes = [facts.dense_bytes(entry) for entry in entries]
    size = "size unknown" if None in sizes else byte_size(sum(filter(None, sizes)))
    return f"{names} ({size})"
