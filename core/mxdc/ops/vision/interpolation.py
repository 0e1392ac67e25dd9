"""Reading arrays between their elements: along one axis, or at scattered points of images."""

from __future__ import annotations

from typing import NamedTuple

from mxdc.arrays import Array
from mxdc.lazy import np, scipy_sparse
from mxdc.ops.common.kernels import scatter_sum


class Taps(NamedTuple):
    """For each position, along a last axis, the elements that it mixes and their weights."""

    indices: Array
    weights: Array
    size: int  # of the axis that is read

    def apply(self, values: Array, axis: int) -> Array:
        weights = self.weights.astype(values.dtype).reshape(len(self.weights), *(1,) * (values.ndim - 1 - axis), -1)
        total = np.take(values, self.indices[:, 0], axis) * weights[..., 0]
        for tap in range(1, self.indices.shape[1]):
            total += np.take(values, self.indices[:, tap], axis) * weights[..., tap]
        return total

    def matrix(self) -> Array:
        rows = len(self.indices)
        return scatter_sum(np.arange(rows)[:, None] * self.size + self.indices, self.weights, (rows, self.size))

    def apply_transposed(self, values: Array, axis: int) -> Array:
        return np.moveaxis(np.moveaxis(values, axis, -1) @ self.matrix().astype(values.dtype), -1, axis)


class Linear(NamedTuple):
    taps: Taps
    slopes: Array  # of the weights, by the position


def linear_fading(positions: Array, size: int) -> Linear:
    """Interpolate linearly, with zeros beyond the ends."""
    positions = np.clip(np.nan_to_num(positions, nan=-2), -2, size + 1)[..., None]
    low = np.floor(positions)
    indices = low.astype(np.int64) + np.arange(2)
    inside = (indices >= 0) & (indices < size)
    weights = np.concatenate([1 - (positions - low), positions - low], axis=-1) * inside
    return Linear(Taps(indices * inside, weights, size), inside * np.array([-1, 1], positions.dtype))


def linear_clamped(positions: Array, size: int, valid: Array = True) -> Linear:
    """Interpolate linearly, repeating the first and last values. A position that is not `valid` reads as zero."""
    clamped = np.clip(positions, 0, size - 1)
    taps, slopes = linear_fading(clamped, size)
    valid = np.asarray(valid)[..., None]
    moves = valid & ((positions >= 0) & (positions < size - 1))[..., None]
    return Linear(taps._replace(weights=taps.weights * valid), slopes * moves)


def means(starts: Array, ends: Array, size: int, dtype: str = "float64") -> Taps:
    """The mean of each range of whole elements; zero for an empty one."""
    counts = np.maximum(ends - starts, 0)[:, None]
    steps = np.arange(np.max(counts, initial=1))
    indices = np.clip(starts[:, None] + np.minimum(steps, counts - 1), 0, size - 1)
    return Taps(indices, ((steps < counts) / np.maximum(counts, 1)).astype(dtype), size)


class Points:
    """Bilinear samples of `pixels` (images, height, width, channels). `image`, `y` and `x` broadcast together."""

    def __init__(self, images: int, image: Array, y: Linear, x: Linear) -> None:
        self.y = y
        self.x = x
        self.extent = (images, y.taps.size, x.taps.size)
        rows = np.asarray(image)[..., None] * y.taps.size + y.taps.indices
        self.corners = rows[..., :, None] * x.taps.size + x.taps.indices[..., None, :]
        self.shape = self.corners.shape[:-2]

    def _matrix(self, by_y: Array, by_x: Array) -> Array:
        weights = np.broadcast_to(by_y[..., :, None] * by_x[..., None, :], self.corners.shape).ravel()
        starts = np.arange(0, weights.size + 1, 4)
        return scipy_sparse.csr_array((weights, self.corners.ravel(), starts), (len(starts) - 1, np.prod(self.extent)))

    def _mixed(self, by_y: Array, by_x: Array, pixels: Array) -> Array:
        matrix = self._matrix(by_y, by_x)
        channels = pixels.shape[-1]
        return (matrix @ pixels.reshape(matrix.shape[1], channels)).reshape(*self.shape, channels)

    def read(self, pixels: Array) -> Array:
        """Return the samples as (points..., channels)."""
        return self._mixed(self.y.taps.weights, self.x.taps.weights, pixels)

    def pixel_gradient(self, dy: Array) -> Array:
        matrix = self._matrix(self.y.taps.weights, self.x.taps.weights)
        channels = dy.shape[-1]
        return (matrix.T @ dy.reshape(matrix.shape[0], channels)).reshape(*self.extent, channels)

    def position_gradients(self, dy: Array, pixels: Array) -> tuple[Array, Array]:
        """Return the gradients with respect to y and to x."""
        return (
            np.sum(dy * self._mixed(self.y.slopes, self.x.taps.weights, pixels), axis=-1),
            np.sum(dy * self._mixed(self.y.taps.weights, self.x.slopes, pixels), axis=-1),
        )


def channels_last(images: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(images, 1, -1))


def channels_first(images: Array) -> Array:
    return np.moveaxis(images, -1, 1)
