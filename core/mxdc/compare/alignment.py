"""Pairing the items of two sequences in order, with the fewest edits."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")


def _equal_stretches(first: Sequence[Hashable], second: Sequence[Hashable]) -> list[tuple[int, int, int]]:
    """Return (start in the first, start in the second, length) of each equal run, in quadratic time at worst."""
    if first == second:
        return [(0, 0, len(first))]
    from rapidfuzz.distance import Levenshtein

    numbers: dict[Hashable, int] = {}  # it would compare other items by their hashes
    a, b = ([numbers.setdefault(key, len(numbers)) for key in keys] for keys in (first, second))
    return [(block.a, block.b, block.size) for block in Levenshtein.opcodes(a, b).as_matching_blocks()]


def aligned(
    first: Sequence[Item], second: Sequence[Item], keys: Sequence[Callable[[Item], Hashable]]
) -> Iterator[tuple[Item, Item]]:
    """Pair items in order: by the first key, within the gaps by the next, and last by position if counts agree."""
    if not keys or not first or not second:
        if len(first) == len(second):
            yield from zip(first, second, strict=True)
        return
    stretches = _equal_stretches(list(map(keys[0], first)), list(map(keys[0], second)))
    done_a = done_b = 0
    for start_a, start_b, length in [*stretches, (len(first), len(second), 0)]:
        yield from aligned(first[done_a:start_a], second[done_b:start_b], keys[1:])
        done_a = start_a + length
        done_b = start_b + length
        yield from zip(first[start_a:done_a], second[start_b:done_b], strict=True)
