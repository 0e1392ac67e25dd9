"""A few numbers that tell whether two tensors hold the same values, even in another layout."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from mxdc.arrays import Array
from mxdc.ir.shapes import Shape
from mxdc.lazy import np


class Fingerprint(NamedTuple):
    """It only guides the pairing and the search for a cause. The verdict never rests on it."""

    shape: Shape
    moments: tuple[float, ...]  # They do not depend on the order of the values.
    ordered: float

    @staticmethod
    def of(array: Array) -> Fingerprint | None:
        """Return None for a constant, which matches by chance."""
        values = np.nan_to_num(np.asarray(array, np.float64).reshape(-1), posinf=0, neginf=0)
        if not values.size or (values.size > 1 and values.min() == values.max()):
            return None
        sizes = np.abs(values)
        moments = (np.sqrt(values @ values / values.size), sizes.mean(), values.mean(), np.sqrt(sizes).mean() ** 2)
        return Fingerprint(
            array.shape, tuple(map(float, moments)), values @ np.cos(np.arange(values.size)) / np.sqrt(values.size)
        )

    def matches(self, other: Fingerprint | None, tolerance: float) -> bool:
        if other is None or prod(self.shape) != prod(other.shape):
            return False
        pairs = [
            *zip(self.moments, other.moments, strict=True),
            *[(self.ordered, other.ordered)] * (self.shape == other.shape),
        ]
        return all(abs(a - b) <= tolerance * self.moments[0] for a, b in pairs)
