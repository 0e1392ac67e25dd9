"""Dynamic dimensions: which are proven equal, and the sizes at which to verify them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice, product
from math import prod

from mxdc.inference.linear_sizes import LinearSize, Place, sizes_following
from mxdc.inference.solver import Failure, Rules
from mxdc.inference.solving import SHAPES, solve_shapes
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.shapes import UNKNOWN, Shape, is_known
from mxdc.ops.common.axes import with_size

Table = Sequence[Shape | None]
# The sizes to try for a first axis, and for any other. The first that fits is taken.
Candidates = tuple[Sequence[int], Sequence[int]]

_SMALL: Candidates = ((1, 2, 4, 8, 32, 224), (32, 64, 128, 224, 256, 512, 16, 8, 4, 2, 1))
_ODD: Candidates = (
    (3, 6, 12, 24, 96, 288, 2, 1),
    (97, 65, 33, 225, 96, 160, 288, 320, 640, 48, 24, 12, 7, 6, 3, 224, 32, 2, 1),
)
# These go from the largest down. Each prime has a round size beside it, for networks that halve and double.
_LARGE_FIRST = ((521, 512), (131, 128), (17, 16), (5, 4), (2,), (1,))
_LARGE_OTHER = ((1031, 1024), (521, 512), (263, 256), (67, 64))
_AFFORDABLE = 1 << 25  # values in the inputs and layers of the large trial, or four times those of the odd one


def _size(table: Table, place: Place) -> int:
    shape = table[place[0]]
    return UNKNOWN if shape is None else shape[place[1]]


class DynamicSizes:
    def __init__(self, graph: Graph, facts: Facts, inputs: Sequence[Node]) -> None:
        self.graph = graph
        self.facts = facts
        self.places = [
            (node.entry, axis)
            for node in inputs
            for axis, size in enumerate(facts.shapes[node.entry] or ())
            if size is UNKNOWN
        ]
        self._rules = Rules[Shape](SHAPES)

    def _with(self, table: Table, place: Place, sizes: Sequence[int]) -> Table | None:
        """Infer all shapes, with the first of `sizes` that fits at `place`."""
        seeds = {node.entry: (shape, "") for node in self.graph.variables if (shape := table[node.entry]) is not None}
        for size in sizes:
            with suppress(Failure):
                trial = {place[0]: (with_size(seeds[place[0]][0], place[1], size), "")}
                return solve_shapes(self.graph, seeds | trial, self._rules).table
        return None

    def can_vary(self, place: Place) -> bool:
        """Tell whether two of the usual sizes fit at `place`. Inference does not always find that only one does."""
        usual = dict.fromkeys((*_SMALL[place[1] > 0], *_ODD[place[1] > 0]))
        fitting = (size for size in usual if self._with(self.facts.shapes, place, [size]))
        return len(list(islice(fitting, 2))) == 2

    def _filled(self, candidates: Candidates, apart: bool = False) -> Table | None:
        """Fill in the dynamic sizes. With `apart`, prefer a different size for each axis, so that a mix-up shows."""
        table: Table | None = self.facts.shapes
        for index, place in enumerate(self.places):
            sizes = candidates[place[1] > 0]
            if apart and place[1] > 0:
                sizes = (sizes[0] + 2 * index, *sizes)
            if table is not None and _size(table, place) is UNKNOWN:
                table = self._with(table, place, sizes)
        return table

    def _values_in(self, table: Table) -> int:
        """Count the values in the inputs and layers whose size is dynamic."""
        dynamic = [shape for shape, known in zip(table, self.facts.shapes, strict=True) if not is_known(known)]
        return sum(prod(shape) for shape in dynamic if is_known(shape))

    def _odd_table(self) -> Table | None:
        candidates = _ODD
        if max(Counter(entry for entry, axis in self.places if axis > 0).values(), default=0) > 2:
            candidates = (_ODD[0], (17, *_ODD[1]))  # a volume
        return (
            self._filled(candidates, apart=True)
            or self._filled(candidates)
            or self._filled((_ODD[0], _SMALL[1]))  # only the batch can vary
        )

    def _large_tables(self) -> Iterator[Table]:
        has_other_axes = any(axis > 0 for _, axis in self.places)
        levels = len(_LARGE_OTHER) if has_other_axes else 1
        for level, first in product(range(levels), _LARGE_FIRST):
            others = [size for sizes in _LARGE_OTHER[level:] for size in sizes]
            if table := self._filled(((*first, *_SMALL[0]), (*others, *_ODD[1]))):
                yield table

    def trials(self) -> list[Table]:
        """Return the shapes of all entries at small, odd and large sizes, as far as such sizes fit."""
        small = self._filled(_SMALL)
        odd = self._odd_table()
        budget = max(_AFFORDABLE, 4 * self._values_in(odd) if odd else 0)
        large = next((table for table in self._large_tables() if self._values_in(table) <= budget), None)
        found: list[Table] = []
        for table in (small, odd, large):
            if table is not None and table not in found:
                found.append(table)
        return found

    @cached_property
    def _multiples(self) -> dict[Place, tuple[Place, int]]:
        """Map each size that is proven to be a multiple of an input's to the first such input size and the factor."""
        multiples: dict[Place, tuple[Place, int]] = {}
        for origin in self.places:
            if origin in multiples and multiples[origin][1] == 1:
                continue
            for place, formula in sizes_following(self.graph, self.facts.shapes, origin).items():
                if formula.offset == 0:
                    multiples.setdefault(place, (origin, formula.factor))
        return multiples

    def source(self, place: Place, among: Container[int]) -> tuple[Place, int] | None:
        """Return a size of which this one is a multiple, and the factor. It is an input's, or an entry's in `among`."""
        if place in self._multiples:
            return self._multiples[place]
        for other, formula in sizes_following(self.graph, self.facts.shapes, place).items():
            if other[0] in among and formula == LinearSize(1):
                return other, 1
        return None

    def name(self, place: Place, owner: str) -> str:
        """Dimensions share a name only if they are proven equal."""
        origin, factor = self._multiples.get(place, (place, 0))
        return f"{self.graph.entry_name(origin[0])}_dim{origin[1]}" if factor == 1 else f"{owner}_dim{place[1]}"
