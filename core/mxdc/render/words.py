"""How facts are put into words, alike in tables and pictures."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from mxdc.arrays import DENSE
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Node
from mxdc.ir.shapes import Shape
from mxdc.ops.base.placeholders import Unknown

ROLE_WORDS = {"input": "input", "label": "label", "weight": "weight", "aux": "aux state"}


@lru_cache(maxsize=1024)
def compact_shape(shape: Shape | None) -> str:
    """Format a shape as it is typed after --shape: 1x3x224x224."""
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


def matches(patterns: Iterable[str], *names: str) -> bool:
    """Whether any name is, or matches, any pattern."""
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns for name in names)
