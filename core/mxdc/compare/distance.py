"""How far apart two arrays are."""

from __future__ import annotations

from math import inf, isfinite, sqrt

from mxdc.arrays import Array, stored_values, to_dense
from mxdc.lazy import np

_CHUNK = 1 << 16  # values widened at a time, so that comparing takes little memory
_SIGMOID_ERROR = 1e-6  # runtimes approximate a sigmoid to about this, however tiny its result


def relative_difference(got: Array, want: Array, floor: float = 0.0) -> float:
    """Return the relative L2 distance, which is infinite where shapes, NaNs or infinities differ."""
    got = np.asarray(to_dense(got))
    want = np.asarray(to_dense(want))
    if got.shape != want.shape:
        return inf
    got = got.reshape(-1)
    want = want.reshape(-1)
    error = size = 0.0
    for start in range(0, want.size, _CHUNK):
        a, b = (values[start : start + _CHUNK].astype(np.float64) for values in (got, want))
        finite = np.isfinite(b)
        if not finite.all():
            if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
                return inf
            a = a[finite]
            b = b[finite]
        a -= b
        error += float(np.vdot(a, a))
        size += float(np.vdot(b, b))
    distance = sqrt(error) / (sqrt(size) + floor + 1e-300)
    return distance if isfinite(distance) else inf


def column_difference(got: Array, want: Array, tolerance: float) -> float:
    """Return the largest distance of a column, for rows that hold a score of 0.01 beside coordinates of 300."""
    if got.shape != want.shape or not want.ndim or not want.size or not tolerance:
        return relative_difference(got, want)
    floor = sqrt(want.size / want.shape[-1]) * _SIGMOID_ERROR / tolerance
    return max(relative_difference(got[..., column], want[..., column], floor) for column in range(want.shape[-1]))


def distance(ours: Array, theirs: Array) -> float:
    """As `relative_difference`, except that a 0-d array stands for one of shape (1,)."""
    is_single = {ours.shape, theirs.shape} == {(), (1,)}
    return relative_difference(theirs.reshape(ours.shape) if is_single else theirs, ours)


def norm(value: Array) -> float:
    flat = stored_values(value).reshape(-1)
    return float(np.sqrt(np.einsum("i,i", flat, flat, dtype=np.float64, casting="unsafe")))
