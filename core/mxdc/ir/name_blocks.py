"""The blocks that a network was built from, as far as its nodes' names still tell."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

_PART = re.compile(r"[_./]*[^_./]+")


def name_parts(name: str) -> list[str]:
    """Each with the separator before it, so that joining them gives a prefix of the name."""
    return _PART.findall(name) or [name]


def block_names(names: Sequence[str], depth: int) -> list[str]:
    """For each name, its first `depth` parts (`stage1`, `stage1_conv0`), after the prefix that nearly all share."""
    parts = list(map(name_parts, names))
    shared: list[str] = []
    while True:
        level = len(shared)
        following = Counter(each[level] for each in parts if len(each) > level + 1 and each[:level] == shared)
        if not following or following.most_common(1)[0][1] < max(0.8 * len(names), 2):
            break
        shared.append(following.most_common(1)[0][0])
    return ["".join(each[: depth + (len(shared) if each[: len(shared)] == shared else 0)]) for each in parts]
