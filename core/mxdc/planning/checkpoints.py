"""Checkpointing: the forward pass is cut into segments, and backward computes each one again from its inputs.

No node runs more than twice, and a chain of n values needs about the square root of 2n of them. Choosing the cuts
takes linear time, so this serves graphs that are too large to simulate.
"""

from __future__ import annotations

from bisect import bisect_right
from itertools import accumulate

from mxdc.planning.eviction import Costs
from mxdc.planning.repeats import Rerun

_PRECISION = 1.01  # of the least limit


class Checkpoints:
    """A place is a position in `costs.forward`. A limit counts only forward values, so a plan needs a little more."""

    def __init__(self, costs: Costs) -> None:
        self.costs = costs
        nodes = costs.forward
        split = costs.plan.forward_nodes
        self.last_reader = {entry: place for place, node in enumerate(nodes) for entry in costs.reads[node.index]}
        saved = [0] * len(nodes)  # the bytes that each node leaves for backward
        change = [0] * (len(nodes) + 1)
        for place, node in enumerate(nodes):
            for entry in costs.writes[node.index]:
                if costs.uses[entry] and costs.uses[entry][0] >= split:
                    saved[place] += costs.sizes[entry]
                change[place + 1] += costs.sizes[entry]
                change[self.last_reader.get(entry, place) + 1] -= costs.sizes[entry]
        self.saved_before = list(accumulate(saved, initial=0))
        self.crossing = list(accumulate(change))  # the bytes that a cut before each place must keep

    def _best_cut(self, start: int, room: float) -> int:
        """Return the end of the segment that fits `room` and drops the most for each byte that it keeps."""
        before = self.saved_before
        furthest = bisect_right(before, before[start] + room) - 1
        if furthest <= start or furthest == len(before) - 1:
            return furthest
        ends = range(furthest, (start + furthest) // 2, -1)
        return max(ends, key=lambda end: (before[end] - before[start]) / (self.crossing[end] + 1))

    def _dropped(self, limit: float, shortened: float = 0) -> tuple[set[int], float] | None:
        """Return the entries to compute again and the room that the last segment leaves, or None if `limit` is too low.

        Each segment gets the room that the checkpoints before it leave, and the first is `shortened` by some bytes.
        """
        costs = self.costs
        dropped: set[int] = set()
        start = 0
        while (end := self._best_cut(start, limit - (0 if start else shortened))) < len(costs.forward):
            if end <= start:
                return None
            for node in costs.forward[start:end]:
                for entry in costs.writes[node.index]:
                    if entry in costs.droppable and self.last_reader.get(entry, start) < end:
                        dropped.add(entry)
                    else:
                        limit -= costs.sizes[entry]
            start = end
        return dropped, limit - (self.saved_before[-1] - self.saved_before[start])

    def least_limit(self) -> float:
        low, high = 1.0, self.saved_before[-1] + 1.0
        while high > low * _PRECISION:
            middle = (low * high) ** 0.5
            low, high = (low, middle) if self._dropped(middle) else (middle, high)
        return high

    def repeats(self, limit: float) -> dict[int, list[Rerun]] | None:
        found = self._dropped(limit)
        if found is None:
            return None
        # The last segment is not computed again, so it should be the one that fills its room.
        shifted = [self._dropped(limit, shortened=found[1] * share) for share in (1, 0.9)]
        waiting = min((each[0] for each in (found, *shifted) if each), key=len)
        costs = self.costs
        repeats: dict[int, list[Rerun]] = {}
        for reader in costs.running[len(costs.forward) :]:
            needed = {}
            missing = list(costs.reads[reader.index])
            while missing:
                if (entry := missing.pop()) in waiting:
                    node = costs.plan.graph.producers[entry]
                    needed[node.index] = Rerun(node, waiting.intersection(node.outputs))
                    waiting.difference_update(node.outputs)
                    missing += costs.reads[node.index]
            if needed:
                repeats[reader.index] = [needed[index] for index in sorted(needed)]
        return repeats
