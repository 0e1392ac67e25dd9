"""The blocks that a network repeats, found from its structure alone."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from operator import eq
from typing import NamedTuple

_SHORTEST_PERIOD = 3
_LONGEST_PERIOD = 160
_MOST_COMPARISONS = 4_000_000  # so a very long sequence is searched for short periods only


class Repeat(NamedTuple):
    """`copies` runs of `period` nodes, one after the other."""

    start: int
    period: int
    copies: int

    @property
    def end(self) -> int:
        return self.start + self.period * self.copies


def cut_widths(count: int, lives: Iterable[tuple[int, int]]) -> list[int]:
    """Return how many values cross the border before each of `count` nodes, and the one after the last.

    `lives` holds each value's producer, which is -1 for an input, and its last reader.
    """
    changes = [0 for _ in range(count + 1)]
    for producer, reader in lives:
        changes[producer + 1] += 1
        changes[reader + 1] -= 1
    return list(accumulate(changes))


def find_repeats(kinds: Sequence[Hashable], cut_costs: Sequence[float]) -> list[Repeat]:
    """Return non-overlapping repeats in order. Of two that compete, the one that covers more in more copies wins.

    `kinds` holds each node's operator in topological order, and `cut_costs` the cost of a boundary before each node.
    """
    stretches = sorted(_periodic_stretches(kinds), key=lambda each: (1.5 * each[1] - len(each[0]), each[1]))
    taken = [False for _ in kinds]
    found = []
    for stretch, period in stretches:
        free_parts = [list(part) for is_taken, part in groupby(stretch, taken.__getitem__) if not is_taken]
        for part in free_parts:
            if repeat := _aligned(part[0], part[-1] + 1, period, cut_costs):
                found.append(repeat)
                for index in range(repeat.start, repeat.end):
                    taken[index] = True
    return sorted(found)


def _periodic_stretches(kinds: Sequence[Hashable]) -> Iterator[tuple[range, int]]:
    """Each longest stretch that holds some period at least twice, with that period."""
    longest = min(_LONGEST_PERIOD, len(kinds) // 2, _MOST_COMPARISONS // max(len(kinds), 1))
    for period in range(_SHORTEST_PERIOD, longest + 1):
        start = 0
        for is_equal, run in groupby(map(eq, kinds, kinds[period:])):
            length = len(list(run))
            if is_equal and length >= period and len(set(kinds[start : start + period])) > 1:
                yield range(start, start + length + period), period
            start += length


def _aligned(start: int, end: int, period: int, cut_costs: Sequence[float]) -> Repeat | None:
    """Shift a repeat to start where a cut is cheapest, or drop it if that leaves a single copy."""
    if end - start < 2 * period:
        return None
    first = min(range(start, start + period), key=lambda index: cut_costs[index + period])
    copies = (end - first) // period
    return Repeat(first, period, copies) if copies > 1 else None
