"""Searching for input shapes that a network accepts. Shapes cannot flow back through a stride, so sizes are tried."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from math import prod
from typing import NamedTuple

from mxdc.inference.solver import Failure, Rules
from mxdc.inference.solving import SHAPES, solve_shapes
from mxdc.ir.graph import Graph
from mxdc.ir.shapes import UNKNOWN, Shape, is_known
from mxdc.ops.base.scope import Conflict
from mxdc.ops.math.binary import Broadcast

LARGEST = 4096
_NODE_VISITS = 600_000  # bounds the whole search to a second or so, without a clock
_USUAL_FORMS = [*((UNKNOWN,) * rank for rank in (2, 4, 3, 1, 5)), (UNKNOWN, UNKNOWN, UNKNOWN, 3)]
_USUAL_SIZE = {3: 32, 4: 224, 5: 16}


class Fit(NamedTuple):
    """`shape` fits. Its `free` axes may be set together to any size in `sizes`, where that is known."""

    shape: Shape
    free: tuple[int, ...] = ()
    sizes: range | None = None

    def sizes_text(self) -> str | None:
        if self.sizes is None or not self.free:
            return None
        axes = (
            f"axis {self.free[0]}"
            if len(self.free) == 1
            else f"axes {', '.join(map(str, self.free[:-1]))} and {self.free[-1]}"
        )
        low = self.sizes[0]
        high = self.sizes[-1]
        if high == LARGEST:
            sizes = "any size" if low == 1 else f"any size from {low}"
        else:
            sizes = f"the size {low}" if low == high else f"any size from {low} to {high}"
        method = "sizes" if len(self.free) == 1 else "equal sizes"
        return f"{axes} can have {sizes} (found by trying {method})"


class Fitter:
    """Tries shapes for the variable `entry`, with the other seeds as they are."""

    def __init__(self, graph: Graph, seeds: Mapping[int, tuple[Shape, str]], entry: int) -> None:
        self.graph = graph
        self.seeds = dict(seeds)
        self.entry = entry
        self.rules = Rules[Shape](SHAPES)
        self.trials = _NODE_VISITS // len(graph.nodes)

    def attempt(self, shape: Shape | None) -> Shape | Failure | None:
        """Return the inferred shape or the failure, or None if nothing is known or no trials are left."""
        if self.trials <= 0:
            return None
        self.trials -= 1
        self.seeds.pop(self.entry, None)
        try:
            return solve_shapes(
                self.graph, self.seeds | ({} if shape is None else {self.entry: (shape, "a trial")}), self.rules
            ).table[self.entry]
        except Failure as failure:
            return failure

    def fits(self, shape: Shape) -> bool:
        return isinstance(self.attempt(shape), tuple)

    def repair(self, given: Shape) -> Fit | None:
        """Return a shape that fits and is close to one that does not."""
        rearranged = [
            (1, *given),
            given[1:] if given[:1] == (1,) else (),
            (*given[:1], *given[-1:], *given[1:-1]),
            (*given[:1], *given[2:], *given[1:2]),
        ]
        for shape in rearranged:
            if len(shape) > 2 and shape != given and isinstance(self.attempt(None), tuple) and self.fits(shape):
                return Fit(shape)
        if given:
            for axis in (*range(1, len(given)), 0):
                found = self.attempt((*given[:axis], UNKNOWN, *given[axis + 1 :]))
                if isinstance(found, tuple) and found[axis] is not UNKNOWN:
                    return Fit(found)
        return self.complete((*given[:1], *[UNKNOWN] * (len(given) - 1)), given) or self.complete(None)

    def complete(self, partial: Shape | None, near: Shape = ()) -> Fit | None:
        """Return a complete shape that fits, with a batch of 1 unless something says otherwise."""
        found = self.attempt(partial)
        if found is None and partial is None:
            return next(filter(None, map(self.complete, self._forms())), None)
        if not isinstance(found, tuple):
            return None
        if is_known(found):
            return Fit(found)
        batched = (1, *found[1:]) if found[0] is UNKNOWN else found
        free = tuple(axis for axis, size in enumerate(batched) if size is UNKNOWN)
        if len(found) >= 4 and len(free) == len(found) - 1:  # free channels stay, or become an image's
            if len(found) == 4 and not near and self._is_channels_last(batched[0]):
                return self.complete((*found[:3], 3))
            batched = (batched[0], near[1] if len(near) == len(found) else 3, *batched[2:])
            free = free[1:]

        def sized(size: int) -> Shape:
            return tuple(size if axis in free else each for axis, each in enumerate(batched))

        usual = (
            near[free[-1]]
            if free and len(near) == len(found) and near[free[-1]] > 0
            else _USUAL_SIZE.get(len(found), 32)
        )
        size = next((size for size in self._sizes(sized, usual) if self.fits(sized(size))), None) if free else 1
        if size is None or not self.fits(sized(size)):
            return None
        sizes = self._range(sized, size) if free else None
        return Fit(sized(_roundest(sizes) if sizes and usual not in sizes else size), free, sizes)

    def _forms(self) -> list[Shape]:
        """The ranks to try. One that broadcasting would raise comes last: it fits as a single pixel or row."""
        others = [
            self.seeds[entry][0]
            for reader in self.graph.readers[self.entry]
            for entry in reader.inputs
            if isinstance(reader.op, Broadcast) and entry in self.seeds
        ]
        least = max(map(len, others), default=0)
        return sorted(_USUAL_FORMS, key=lambda form: len(form) < least)

    def _is_channels_last(self, batch: int) -> bool:
        size = _USUAL_SIZE[4]
        return not self.fits((batch, 3, size, size)) and self.fits((batch, size, size, 3))

    def _sizes(self, sized: Callable[[int], Shape], usual: int) -> Iterator[int]:
        """Yield the usual size, then bisect (a dense layer's width grows with it), then try round and nearby sizes."""
        yield usual
        low = 1
        high = LARGEST
        while low <= high and self.trials > 0:
            middle = (low + high) // 2
            outcome = self.attempt(sized(middle))
            if not isinstance(outcome, Failure):
                yield middle
                break
            if _asks_for_more(outcome):
                high = middle - 1
            else:
                low = middle + 1
        yield from range(8, 1025, 8)
        for step in range(1, 65):
            yield from (size for size in (usual + step, usual - step) if size > 0)

    def _range(self, sized: Callable[[int], Shape], size: int) -> range | None:
        """Return the range of sizes that fit, or None if it seems to have gaps, as where two branches must agree."""
        ends = []
        for bad in (0, LARGEST + 1):
            good = size
            while abs(good - bad) > 1:
                middle = (good + bad) // 2
                good, bad = (middle, bad) if self.fits(sized(middle)) else (good, middle)
            ends.append(good)
        sizes = range(ends[0], ends[1] + 1)
        inside = all(self.fits(sized(each)) for each in {*sizes[:4], *sizes[-4:]})
        outside = any(
            self.fits(sized(each)) for each in (2 * size, size + 32, size + 64) if each > ends[1] and each <= LARGEST
        )
        return sizes if inside and not outside and self.trials > 0 else None


def _asks_for_more(failure: Failure) -> bool:
    """Tell whether the input seems too large: it needs more values than a weight has."""
    error = failure.error
    if not (isinstance(error, Conflict) and isinstance(error.have, tuple) and isinstance(error.want, tuple)):
        return False
    return bool(prod(error.want) > prod(error.have))


def _roundest(sizes: range) -> int:
    """The size divisible by the highest power of two, which is the one a network was most likely made for."""
    return sizes[0] if sizes[-1] == LARGEST else max(sizes, key=lambda size: size & -size)


def shape_option(name: str, shape: Shape) -> str:
    import shlex

    return "--shape " + shlex.quote(f"{name}={','.join(map(repr, shape))}")
