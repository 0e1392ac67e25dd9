"""How facts are put into words, alike in tables and pictures."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase

from mxdc.arrays import DENSE
from mxdc.diagnostics import byte_size
from mxdc.ir.facts import FALLBACK, Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.shapes import Shape
from mxdc.ops.special import Unknown

ROLE_WORDS = {"input": "input", "label": "label", "weight": "weight", "aux": "aux state"}


def compact_shape(shape: Shape | None) -> str:
    """As it can be typed after --shape: 1x3x224x224."""
    return "?" if shape is None else "x".join(map(repr, shape)) or "scalar"


def entry_shape(facts: Facts, entry: int) -> str:
    return compact_shape(facts.shapes[entry]) + (" (by data)" if entry in facts.data_dependent else "")


def storage_word(stype: str) -> str:
    return "dense" if stype == DENSE else stype


def operator_word(node: Node) -> str:
    return f"{node.op.label} (unknown)" if isinstance(node.op, Unknown) else node.op.spelling


def short_count(count: int) -> str:
    for unit, size in (("T", 10**12), ("G", 10**9), ("M", 10**6)):
        if count >= size:
            return f"{count / size:.3g} {unit}" if count < 999 * size else f"{count / size:,.0f} {unit}"
    return f"{count:,}"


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


def matches(patterns: Iterable[str], *names: str) -> bool:
    """Whether any name is, or matches, any pattern."""
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns for name in names)
