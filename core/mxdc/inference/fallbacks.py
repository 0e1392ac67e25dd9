"""A storage fallback in words, for tables, pictures and `check`."""

from __future__ import annotations

from collections.abc import Iterable

from mxdc.arrays import DENSE
from mxdc.diagnostics import byte_size
from mxdc.ir.facts import FALLBACK, Facts
from mxdc.ir.graph import Graph, Node


def fallback_text(graph: Graph, facts: Facts, node: Node) -> str | None:
    """For a node that falls back: what causes it, and how much becomes dense."""
    if facts.dispatch[node.index] != FALLBACK:
        return None

    def described(entries: Iterable[int]) -> str:
        sparse = [entry for entry in dict.fromkeys(entries) if facts.stypes[entry] != DENSE]
        sizes = [facts.dense_bytes(entry) for entry in sparse]
        size = "size unknown" if None in sizes else byte_size(sum(filter(None, sizes)))
        return " and ".join(
            f"{facts.stypes[entry]} `{graph.entry_name(entry)}`" for entry in sparse
        ) + f" ({size})" * bool(sparse)

    inputs, outputs = described(node.inputs), described(node.outputs)
    return "; ".join(
        [f"makes {inputs} dense"] * bool(inputs) + [f"computes {outputs} densely first"] * bool(outputs)
    ) or ("computes densely, since a dense gradient was asked for")
