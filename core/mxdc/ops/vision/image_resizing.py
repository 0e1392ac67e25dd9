"""Resizing images (..., height, width, channels) as OpenCV does, since MXNet calls it."""

from __future__ import annotations

from typing import Final

from mxdc.arrays import Array
from mxdc.ir.shapes import Shape
from mxdc.lazy import np
from mxdc.ops.vision.interpolation import Taps

NEAREST: Final = 0
LINEAR: Final = 1
CUBIC: Final = 2
AREA: Final = 3


def _tent(distance: Array) -> Array:
    return 1 - np.abs(distance)


def _lanczos(distance: Array) -> Array:
    return np.sinc(distance) * np.sinc(distance / 4)


def _cubic(distance: Array) -> Array:
    a = -0.75
    d = np.abs(distance)
    return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))


def _taps(size: int, new_size: int, method: int, shrinks: bool, precision: str) -> Taps:
    scale = 1 / (new_size / size)
    starts = np.arange(new_size) * scale
    first = np.floor(starts).astype(np.int64)
    centres = starts + scale / 2 - 0.5
    if method == NEAREST:
        return Taps(np.minimum(first, size - 1)[:, None], np.ones((new_size, 1)), size)
    if method == AREA and not shrinks:  # enlarging blends only where a new pixel straddles two old ones
        method = LINEAR
        centres = first + np.maximum(np.arange(1, new_size + 1) - (first + 1) * (new_size / size), 0) % 1
    centres = centres.astype(precision).astype(np.float64)
    if method == AREA:
        indices = first[:, None] + np.arange(int(scale) + 2)
        weights = np.maximum(np.minimum(indices + 1, starts[:, None] + scale) - np.maximum(indices, starts[:, None]), 0)
    else:
        reach, kernel = {LINEAR: (1, _tent), CUBIC: (2, _cubic)}.get(method, (4, _lanczos))
        indices = np.floor(centres).astype(np.int64)[:, None] + np.arange(1 - reach, 1 + reach)
        weights = kernel(indices - centres[:, None])
    return Taps(np.clip(indices, 0, size - 1), weights / np.sum(weights, axis=1, keepdims=True), size)


def both_taps(sizes: Shape, new_sizes: Shape, method: int, precision: str = "float64") -> tuple[Taps, Taps]:
    shrinks = sizes[0] >= new_sizes[0] and sizes[1] >= new_sizes[1]
    rows = _taps(sizes[0], new_sizes[0], method, shrinks, precision)
    columns = _taps(sizes[1], new_sizes[1], method, shrinks, precision)
    return rows, columns


def _in_fixed_point(images: Array, rows: Taps, columns: Taps) -> Array:
    """Bytes are mixed with weights of 11 bits; rounding in the same places gives the same bytes."""
    across = columns._replace(weights=np.rint(columns.weights * 2048)).apply(images.astype(np.int32), images.ndim - 2)
    weights = np.rint(rows.weights * 2048).astype(np.int32)[:, :, None, None]
    upper, lower = ((np.take(across >> 4, rows.indices[:, tap], -3) * weights[:, tap]) >> 16 for tap in (0, 1))
    return ((upper + lower + 2) >> 2).astype(np.uint8)


def resize(images: Array, new_sizes: Shape, method: int) -> Array:
    if images.shape[-3:-1] == new_sizes:
        return images
    is_bytes = images.dtype == np.uint8
    if is_bytes and method == AREA and images.shape[-3:-1] == (2 * new_sizes[0], 2 * new_sizes[1]):
        method = LINEAR  # the same four pixels, and OpenCV rounds their mean upwards as it does there
    # OpenCV keeps positions in float32, which decides how the weights for bytes are rounded.
    rows, columns = both_taps(images.shape[-3:-1], new_sizes, method, "float32" if is_bytes else "float64")
    if is_bytes and (method != AREA or np.any(np.less(images.shape[-3:-1], new_sizes))):
        if method in (LINEAR, AREA):
            return _in_fixed_point(images, rows, columns)
        rows, columns = (taps._replace(weights=np.rint(taps.weights * 2048) / 2048) for taps in (rows, columns))
    whole = images.dtype.kind != "f"
    mixed = columns.apply(rows.apply(images.astype(np.float64) if whole else images, images.ndim - 3), images.ndim - 2)
    if not whole:
        return mixed
    limits = np.iinfo(images.dtype)
    return np.clip(np.rint(mixed), limits.min, limits.max).astype(images.dtype)


def resize_gradient(dy: Array, sizes: Shape, method: int) -> Array:
    if dy.shape[-3:-1] == sizes:
        return dy
    rows, columns = both_taps(sizes, dy.shape[-3:-1], method)
    return rows.apply_transposed(columns.apply_transposed(dy, dy.ndim - 2), dy.ndim - 3)
