"""The elementwise work that follows a kernel, done on each block of rows while it is still in the cache."""

from __future__ import annotations

from math import inf
from typing import NamedTuple

import numpy as np

from mxdc.arrays import Array
from mxdc.ops.tuned.steps import Steps, filled, longest, row_blocks, shaped


class Bounds(NamedTuple):
    """A clip, or with `open` a ReLU, which passes no gradient at the bound itself."""

    low: float = -inf
    high: float = inf
    open: bool = False

    def clamp(self, steps: Steps, source: Array, target: Array) -> Array:
        """Returns the array that holds the result."""
        for function, bound in ((np.minimum, self.high), (np.maximum, self.low)):
            if abs(bound) != inf:
                steps.along(function, source, filled(bound, steps.dtype), target)
                source = target
        return source

    def mask(self, lane: Steps, values: Array, flags: Array, mask: Array) -> None:
        """One where a gradient passes the bounds, else zero. Multiplying by floats is much faster than by booleans."""
        low, high = (np.array(bound, lane.dtype) for bound in self[:2])
        lane.add(np.greater if self.open else np.greater_equal, values, low, flags[0])
        if self.high != inf:
            lane.add(np.less_equal, values, high, flags[1])
            lane.add(np.logical_and, flags[0], flags[1], flags[0])
        lane.add(np.copyto, mask, flags[0])


UNBOUNDED = Bounds()
RELU = Bounds(0.0, inf, True)


class Finish:
    """`out = clamp(rows * scale + shift + residual)` on a matrix whose columns are the channels."""

    def __init__(
        self,
        steps: Steps,
        out: Array,
        scale: Array = None,
        shift: Array = None,
        residual: Array = None,
        bounds: Bounds = UNBOUNDED,
    ) -> None:
        self.out = out.reshape(-1, out.shape[-1])
        self.residual = None if residual is None else residual.reshape(self.out.shape)
        self.bounds = bounds
        self.terms = [
            (function, steps.repeated(vector, len(self.out)))
            for function, vector in ((np.multiply, scale), (np.add, shift))
            if vector is not None
        ]
        self._spare: dict[Steps, Array] = {}

    def reserve(self, lane: Steps, rows: int) -> None:
        """Say how many rows this lane's largest block has."""
        if self.residual is not None:  # `out` may be the residual itself
            self._spare[lane] = lane.scratch(rows, self.out.shape[1])

    def target(self, lane: Steps, rows: slice) -> Array:
        """Where a kernel is to put these rows before `apply`."""
        out = self.out[rows]
        return out if self.residual is None else shaped(self._spare[lane], *out.shape)

    def apply(self, lane: Steps, rows: slice, source: Array = None) -> None:
        """Finish rows that are in `target`, or that are read from `source`."""
        working = self.target(lane, rows)
        out = self.out[rows]
        for part in row_blocks(len(out), -(-out.shape[1] // 2)):
            current = (working if source is None else source)[part]
            for function, pattern in self.terms:
                lane.along(function, current, pattern, working[part])
                current = working[part]
            if self.residual is not None:
                lane.add(np.add, current, self.residual[rows][part], out[part])
                current = out[part]
            self.bounds.clamp(lane, current, out[part])

    def apply_to(self, steps: Steps, data: Array) -> None:
        """A pass of its own over `data`. There must be something to do."""
        data = data.reshape(self.out.shape)
        count = steps.lane_count(data.size * 0.5)
        for lane, parts in steps.lanes(row_blocks(len(data), data.shape[1], count), count):
            self.reserve(lane, longest(parts))
            for part in parts:
                self.apply(lane, part, data[part])
