"""Offsets in one block of memory, such that buffers that are alive together never overlap."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Sequence
from heapq import heappop, heappush

from mxdc.planning.plan import Buffer

CACHE_LINE = 64
_LARGEST_FIRST_LIMIT = 4000  # that method is quadratic in the number of buffers


def live_peak(buffers: Sequence[Buffer], node_count: int) -> tuple[int, int]:
    """The most bytes alive at once, and the first node at which they are."""
    change = [0] * (node_count + 2)
    for buffer in buffers:
        change[buffer.first] += buffer.size
        change[buffer.last + 1] -= buffer.size
    alive = peak = peak_node = 0
    for index, step in enumerate(change):
        alive += step
        if alive > peak:
            peak = alive
            peak_node = index
    return peak, peak_node


def place(buffers: Sequence[Buffer], lower_bound: int) -> int:
    """Set each buffer's offset, and return the arena's size."""
    # Cache lines matter only to large arrays, and would dwarf a toy graph's few bytes.
    granule = CACHE_LINE if lower_bound >= 1 << 16 else 8
    sizes = [-(-buffer.size // granule) * granule for buffer in buffers]

    def extent(offsets: Sequence[int]) -> int:
        return max((offset + buffer.size for offset, buffer in zip(offsets, buffers, strict=True)), default=0)

    offsets = _in_allocation_order(buffers, sizes)
    if extent(offsets) > lower_bound * 1.002 and len(buffers) <= _LARGEST_FIRST_LIMIT:
        offsets = min(offsets, _largest_first(buffers, sizes), key=extent)
    for buffer, offset in zip(buffers, offsets, strict=True):
        buffer.offset = offset
    return extent(offsets)


class _FreeList:
    """The gaps below `top`, merged with their neighbours and searchable by size."""

    def __init__(self) -> None:
        self.top = 0
        self.by_size: list[tuple[int, int]] = []
        self.end_of: dict[int, int] = {}
        self.start_of: dict[int, int] = {}

    def _add(self, start: int, end: int) -> None:
        insort(self.by_size, (end - start, start))
        self.end_of[start], self.start_of[end] = end, start

    def _remove(self, start: int) -> int:
        end = self.end_of.pop(start)
        del self.start_of[end]
        del self.by_size[bisect_left(self.by_size, (end - start, start))]
        return end

    def take(self, size: int) -> int:
        best = bisect_left(self.by_size, (size, 0))
        if best == len(self.by_size):
            self.top += size
            return self.top - size
        start = self.by_size[best][1]
        end = self._remove(start)
        if start + size < end:
            self._add(start + size, end)
        return start

    def give(self, start: int, end: int) -> None:
        if start in self.start_of:
            start = self.start_of[start]
            self._remove(start)
        if end in self.end_of:
            end = self._remove(end)
        if end == self.top:
            self.top = start
        else:
            self._add(start, end)


def _in_allocation_order(buffers: Sequence[Buffer], sizes: Sequence[int]) -> list[int]:
    free = _FreeList()
    alive: list[tuple[int, int, int]] = []
    offsets = []
    for buffer, size in zip(buffers, sizes, strict=True):
        while alive and alive[0][0] < buffer.first:
            free.give(*heappop(alive)[1:])
        offset = free.take(size) if size else 0
        offsets.append(offset)
        if size:
            heappush(alive, (buffer.last, offset, offset + size))
    return offsets


def _largest_first(buffers: Sequence[Buffer], sizes: Sequence[int]) -> list[int]:
    placed: list[tuple[int, int, int, int]] = []
    offsets = [0] * len(buffers)
    for buffer in sorted(buffers, key=lambda buffer: (-buffer.size, buffer.first)):
        size = sizes[buffer.index]
        offset = 0
        born = buffer.first
        dies = buffer.last
        for start, end, first, last in placed:
            if first <= dies and born <= last:
                if start - offset >= size:
                    break
                offset = max(offset, end)
        offsets[buffer.index] = offset
        insort(placed, (offset, offset + size, born, dies))
    return offsets
