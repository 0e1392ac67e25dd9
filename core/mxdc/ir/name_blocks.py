"""The blocks that a network was built from, recovered from its node names."""

from __future__ import annotations

import heapq
import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

_PART = re.compile(r"[_./]*[^_./]+")
SMALLEST_BLOCK = 3
MOST_STRAYS = 6  # unnamed nodes in a row that can still belong to the block around them


class NamedRun(NamedTuple):
    prefix: str  # empty for a node that is in no block
    members: list[int]


def name_parts(name: str) -> list[str]:
    """Split a name into parts, each with the separator before it, so that joining them gives a prefix."""
    return _PART.findall(name) or [name]


def shared_prefix(names: Sequence[str]) -> str:
    """The whole parts with which nearly all of the names begin."""
    return "".join(_shared_parts(list(map(name_parts, names))))


def _shared_parts(parts: Sequence[list[str]]) -> list[str]:
    shared: list[str] = []
    while True:
        level = len(shared)
        following = Counter(each[level] for each in parts if len(each) > level + 1 and each[:level] == shared)
        if not following or following.most_common(1)[0][1] < max(0.8 * len(parts), 2):
            return shared
        shared.append(following.most_common(1)[0][0])


def without_prefix(name: str, prefix: str) -> str:
    """Strip the prefix, unless it ends inside a part of the name or would leave only a number."""
    rest = name.removeprefix(prefix)
    if prefix and rest != name and re.match(r"[_./]+[^\d_./]", rest):
        return rest[1:]
    return name


def block_names(names: Sequence[str], depth: int) -> list[str]:
    """For each name, its first `depth` parts (`stage1`, `stage1_conv0`), after the prefix that nearly all share."""
    parts = list(map(name_parts, names))
    shared = _shared_parts(parts)
    return ["".join(each[: depth + (len(shared) if each[: len(shared)] == shared else 0)]) for each in parts]


def named_runs(names: Sequence[str], sources: Sequence[Sequence[int]]) -> list[NamedRun]:
    """Group all nodes into runs, in topological order. `sources` holds the earlier nodes that each one reads.

    A prefix whose nodes cannot be made adjacent names a kind of layer (`conv_1`, `conv_2`), and makes no run.
    """
    prefixes = block_names(names, 1)
    sizes = Counter(prefixes)
    runs = Counter(prefix for prefix, _ in groupby(_gathered(prefixes, sources), prefixes.__getitem__))
    blocks = {prefix for prefix, size in sizes.items() if size >= (SMALLEST_BLOCK + 1) * runs[prefix] - 1}
    prefixes = [prefix if prefix in blocks else "" for prefix in prefixes]
    found: list[NamedRun] = []
    strays: list[int] = []
    for prefix, group in groupby(_gathered(prefixes, sources), prefixes.__getitem__):
        if not prefix:
            strays = list(group)
            continue
        if found and found[-1].prefix == prefix and len(strays) <= MOST_STRAYS:
            found[-1].members.extend([*strays, *group])
        else:
            found += [NamedRun("", [stray]) for stray in strays]
            found.append(NamedRun(prefix, list(group)))
        strays = []
    return found + [NamedRun("", [stray]) for stray in strays]


def _gathered(prefixes: Sequence[str], sources: Sequence[Sequence[int]]) -> list[int]:
    """Return a topological order in which each node comes as close as it can to the last one with its prefix."""
    last = {prefix: index for index, prefix in enumerate(prefixes) if prefix}
    turns = [(last.get(prefix, index), index) for index, prefix in enumerate(prefixes)]
    readers: list[list[int]] = [[] for _ in prefixes]
    for index, read in enumerate(sources):
        for source in read:
            readers[source].append(index)
    waiting = list(map(len, sources))
    ready = sorted(turn for turn, count in zip(turns, waiting, strict=True) if not count)
    order = []
    while ready:
        _, index = heapq.heappop(ready)
        order.append(index)
        for reader in readers[index]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, turns[reader])
    return order
