"""Dynamic dimensions, studied by inferring the graph at trial sizes."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from mxdc.inference.facts import solve_shapes
from mxdc.inference.solver import Failure
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.shapes import UNKNOWN, Shape
from mxdc.ops.axes import with_size

Place = tuple[int, int]  # an entry and an axis
Table = Sequence[Shape | None]

# For each trial, the sizes that a first axis tries, and those that any other does. The first that fits is taken.
_CANDIDATES = (
    ((1, 2, 4, 8, 32, 224), (32, 64, 128, 224, 256, 512, 16, 8, 4, 2, 1)),
    ((3, 6, 12, 24, 96, 288, 2, 1), (96, 160, 288, 320, 640, 48, 24, 12, 6, 3, 224, 32, 2, 1)),
)


def _size(table: Table, place: Place) -> int:
    shape = table[place[0]]
    return UNKNOWN if shape is None else shape[place[1]]


class DynamicSizes:
    def __init__(self, graph: Graph, facts: Facts, inputs: Sequence[Node]) -> None:
        self.graph, self.facts = graph, facts
        self.places = [
            (node.entry, axis)
            for node in inputs
            for axis, size in enumerate(facts.shapes[node.entry] or ())
            if size is UNKNOWN
        ]

    def _with(self, table: Table, place: Place, sizes: Sequence[int]) -> Table | None:
        """All shapes, with the first of `sizes` that fits at `place`."""
        seeds = {node.entry: (shape, "") for node in self.graph.variables if (shape := table[node.entry]) is not None}
        for size in sizes:
            with suppress(Failure):
                trial = {place[0]: (with_size(seeds[place[0]][0], place[1], size), "")}
                return solve_shapes(self.graph, seeds | trial).table
        return None

    def trials(self) -> list[Table]:
        """The shapes of all entries at different sets of sizes."""
        found = []
        for candidates in (*_CANDIDATES, (_CANDIDATES[1][0], _CANDIDATES[0][1])):  # the last: only the batch can vary
            table: Table | None = self.facts.shapes
            for place in self.places:
                if table is not None and _size(table, place) is UNKNOWN:
                    table = self._with(table, place, candidates[place[1] > 0])
            if table is not None and table not in found:
                found.append(table)
        return found

    @cached_property
    def _probes(self) -> dict[Place, list[Table]]:
        """For each dynamic dimension, what follows from it alone, at two sizes."""
        probes = {}
        for place in self.places:
            tables = [self._with(self.facts.shapes, place, each[place[1] > 0]) for each in _CANDIDATES]
            if tables[0] and tables[1] and tables[0] != tables[1]:
                probes[place] = [tables[0], tables[1]]
        return probes

    def source(self, place: Place) -> tuple[Place, int] | None:
        """The first dimension of an input of which this one is a multiple, and the factor."""
        for origin, tables in self._probes.items():
            factor = _size(tables[0], place) // _size(tables[0], origin)
            if factor > 0 and all(_size(table, place) == factor * _size(table, origin) for table in tables):
                return origin, factor
        return None

    def name(self, place: Place, owner: str) -> str:
        """Dimensions that must be equal share a name."""
        origin, factor = self.source(place) or (place, 0)
        return f"{self.graph.entry_name(origin[0])}_dim{origin[1]}" if factor == 1 else f"{owner}_dim{place[1]}"
