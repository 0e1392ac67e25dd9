"""Small kernels that several layers share."""

from __future__ import annotations

from math import prod

from mxdc.arrays import Array
from mxdc.ir.shapes import Shape
from mxdc.lazy import np
from mxdc.ops.base.scope import OpError


def softmax(x: Array, axis: int) -> Array:
    weights = np.exp(x - np.max(x, axis=axis, keepdims=True, initial=-np.inf))
    weights /= np.sum(weights, axis=axis, keepdims=True)
    return weights


def softmax_gradient(dy: Array, y: Array, axis: int) -> Array:
    return y * (dy - np.sum(dy * y, axis=axis, keepdims=True))


def scatter_sum(indices: Array, values: Array, shape: Shape) -> Array:
    """Zeros of `shape`, with `values` added at the flat `indices`. The two broadcast."""
    indices, spread = np.broadcast_arrays(indices, values)
    return np.bincount(indices.ravel(), spread.ravel(), prod(shape)).astype(values.dtype).reshape(shape)


def require_range(values: Array, low: int, high: int, what: str) -> Array:
    wrong = values[(values < low) | (values > high)]
    if wrong.size:
        raise OpError(f"{what} is {wrong[0]}, but must be from {low} to {high}")
    return values


def as_items(array: Array) -> Array:
    """View each run along the last axis as one item, which numpy copies much faster than a short inner loop."""
    size = array.shape[-1] * array.itemsize
    return array.view(f"V{size}") if size < 256 else array
