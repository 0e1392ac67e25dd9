"""Giving equal windows of a convolution exactly equal results.

A BLAS rounds a product differently at different positions in the matrix. On a flat region of an image, max pooling
would follow that noise, and send the gradient to another pixel than the first of the tied ones.
"""

from __future__ import annotations

from functools import cache, reduce

from mxdc.arrays import Array
from mxdc.lazy import np
from mxdc.ops.common.windows import Window


def restore_ties(data: Array, window: Window, output: Array) -> None:
    """Within each sample, copy one window's result to all equal windows. Both arrays are channels last."""
    counts = output.shape[1:-1]
    if data.dtype.kind != "f" or not data.size or not _may_repeat(data, window, counts):
        return
    hashes = _window_hashes(_pixel_hashes(data), window, counts).reshape(len(data), -1)
    # The windows' flat numbers, sample by sample, with equal ones side by side.
    order = (np.argsort(hashes, axis=1) + np.arange(0, hashes.size, hashes.shape[1])[:, None]).reshape(-1)
    ordered = hashes.reshape(-1)[order].reshape(hashes.shape)
    is_first = np.ones(hashes.shape, bool)
    is_first[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    firsts = np.flatnonzero(is_first)
    repeats = np.flatnonzero(~is_first)
    leaders = firsts[np.searchsorted(firsts, repeats) - 1]
    places = output.shape[:-1]
    output[np.unravel_index(order[repeats], places)] = output[np.unravel_index(order[leaders], places)]


def _may_repeat(data: Array, window: Window, counts: tuple[int, ...]) -> bool:
    """A quick test by checksums: False only if no sample has two equal windows, those of zeros aside."""
    sums = np.einsum("...c->...", data.view(f"u{data.itemsize}"))
    sums <<= 1  # drops the signs, which tell -0 from 0
    sums ^= sums >> 19  # so that integers, whose low bits are all zero, do not sum to zero
    sums = np.sort(_window_hashes(sums, window, counts).reshape(len(data), -1), axis=1)
    repeated = sums[:, 1:][sums[:, 1:] == sums[:, :-1]]
    return bool(repeated.any())


@cache
def _multipliers(count: int, purpose: int) -> Array:
    return np.random.default_rng(purpose).integers(1 << 64, size=count, dtype=np.uint64) | np.uint64(1)


def _pixel_hashes(data: Array) -> Array:
    """64 bits for each pixel, and 0 for zeros. Short words keep a difference in a float's high bits from vanishing."""
    pixels = np.add(data, 0, order="C")  # adding 0 turns -0 into 0
    words = pixels.view(np.uint16)
    return np.einsum("...w,w->...", words, _multipliers(words.shape[-1], 0), dtype=np.uint64)


def _window_hashes(hashes: Array, window: Window, counts: tuple[int, ...]) -> Array:
    """Combines the pixels' hashes along one axis after another."""
    hashes = window.framed(hashes, counts)
    for axis, (size, stride, gap) in enumerate(zip(window.kernel, window.stride, window.dilate, strict=True)):
        along = hashes.swapaxes(0, 1 + axis)
        terms = (
            along[tap * gap :: stride][: counts[axis]] * multiplier
            for tap, multiplier in enumerate(_multipliers(size, 1 + axis).astype(hashes.dtype))
        )
        hashes = np.swapaxes(reduce(np.add, terms), 0, 1 + axis)
    return hashes
