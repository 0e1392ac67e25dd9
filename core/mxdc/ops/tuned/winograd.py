"""Winograd's method for 3x3 kernels of stride 1: a patch of m x m outputs takes (m + 2)² products, not 9m².

Each transform is a small matrix applied down the rows and then across the columns, as `matmul` on strided views.
The transforms turn exact zeros and ties into rounding noise, so nothing may branch on the results.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np

from mxdc.arrays import Array
from mxdc.ops.common.windows import Window
from mxdc.ops.tuned.finish import Finish
from mxdc.ops.tuned.products import Total, in_panels, multiply_panels, product_time, row_lanes
from mxdc.ops.tuned.steps import BLOCK, Steps, longest, row_blocks, shaped, strided
from mxdc.ops.tuned.tiles import Frames, ImageTile, cut, largest

# Where the polynomials are evaluated, besides 0 and infinity. These round less than the usual 1 and 2.
_POINTS = {2: (1, -1), 4: (2 / 3, -2 / 3, 3 / 2, -3 / 2)}
PATCH_SIZES = tuple(_POINTS)


class Transforms(NamedTuple):
    """In one dimension, `y = outputs @ ((filters @ w) * (data @ x))`."""

    data: Array
    filters: Array
    outputs: Array


@cache
def transforms(size: int, dtype: str, flipped: bool = False) -> Transforms:
    """Build the transforms. With `flipped`, the same transformed filter acts as its mirror image."""

    def evaluation(terms: int) -> Array:
        rows = np.vstack([np.vander([0, *_POINTS[size]], terms, increasing=True), np.eye(terms)[-1]])
        return rows / np.abs(rows).max(axis=1, keepdims=True)

    filters = evaluation(3)
    outputs = evaluation(size).T
    if flipped:  # mirroring the data and the outputs comes to the same as mirroring the filter
        outputs = outputs[::-1]
    # Output i must get x[i + j] * w[j] and nothing else, which fixes the data transform.
    wanted = np.array([np.eye(size + 2)[i + (2 - j if flipped else j)] for i in range(size) for j in range(3)])
    data = np.linalg.lstsq(np.einsum("ip,pj->ijp", outputs, filters).reshape(3 * size, -1), wanted, rcond=None)[0]
    return Transforms(*(np.ascontiguousarray(each.round(15), dtype) for each in (data, filters, outputs)))


@cache
def _filter_transform(size: int, dtype: str) -> Array:
    """Return the ((m + 2)², 9) matrix that transforms both dimensions of a filter at once."""
    filters = transforms(size, "float64").filters
    return np.kron(filters, filters).astype(dtype)


def transform_filters(steps: Steps, weight: Array, size: int, out: Array) -> None:
    matrix = _filter_transform(size, steps.dtype)
    kernels = weight.reshape(-1, 9)
    count = steps.lane_count(out.size / 2)
    for lane, parts in steps.lanes(row_blocks(len(kernels), len(matrix), count), count):
        taps = lane.scratch(9 * longest(parts))
        for part in parts:
            by_tap = shaped(taps, 9, part.stop - part.start)
            lane.add(np.copyto, by_tap, kernels[part].T)
            lane.add(np.matmul, matrix, by_tap, out.reshape(len(matrix), -1)[:, part])


def weight_gradient(steps: Steps, dfilters: Array, size: int, dw: Array) -> None:
    """The transpose of `transform_filters`."""
    matrix = _filter_transform(size, steps.dtype)
    kernels = dw.reshape(-1, 9)
    count = steps.lane_count(dfilters.size / 2)
    for lane, parts in steps.lanes(row_blocks(len(kernels), len(matrix), count), count):
        for part in parts:
            lane.add(np.matmul, dfilters.reshape(len(matrix), -1)[:, part].T, matrix, kernels[part])


def estimated_time(size: int, batch: int, height: int, width: int, depth: int, channels: int) -> float:
    patches = batch * -(-height // size) * -(-width // size)
    points = (size + 2) ** 2
    moving = patches * (points * (depth + channels) * 0.45 + (2 * size + 2) * 120)
    return points * product_time(patches, depth, channels) + moving


class _Spreader:
    """One lane's workspace for the transformed patches of a tile."""

    def __init__(
        self, lane: Steps, data: Array, matrix: Array, window: Window, across: int, tiles: Sequence[ImageTile]
    ):
        self.lane = lane
        self.matrix = matrix
        self.across = across
        self.size = window.stride[0]
        self.frames = Frames(lane, data, window, across, tiles)
        rows = prod(largest(tiles))
        points = len(matrix)
        self.half = lane.scratch(points * self.frames.width * data.shape[3])
        self.whole = lane.scratch(points * points * rows * across * data.shape[3])

    def spread(self, tile: ImageTile) -> Array:
        """(points², patches, channels). One row of patches at a time, so that the half-done values stay in cache."""
        frame = self.frames.frame(tile)
        points, span = self.matrix.shape
        item = self.half.itemsize
        samples, rows = tile.shape
        channels = frame.shape[3]
        width = self.frames.width
        half = shaped(self.half, points, width * channels)
        column = channels * item
        patches = strided(
            half, (points, self.across, span, channels), (width * column, self.size * column, column, item)
        )
        whole = shaped(self.whole, points, points, samples, rows, self.across, channels)
        targets = whole.transpose(2, 3, 0, 4, 1, 5)
        lines = frame.reshape(*frame.shape[:2], -1)[:, :, : width * channels]
        for sample in range(samples):
            for row in range(rows):
                self.lane.add(np.matmul, self.matrix, lines[sample, row * self.size :][:span], half)
                self.lane.add(np.matmul, self.matrix, patches, targets[sample, row])
        return whole.reshape(points * points, -1, channels)


def _patch_window(size: int, span: int, pad: Sequence[int]) -> Window:
    return Window((span, span), (size, size), (1, 1), tuple(pad))


def _tile_rows(size: int, across: int, depth: int, channels: int) -> float:
    """Return a tile's rows of patches. Each tile fetches all filters again, so large filters need many patches."""
    points = (size + 2) ** 2
    return max(3 * BLOCK / (points * (depth + channels)), min(depth * channels / 256, 256)) / across


def forward(
    steps: Steps, data: Array, filters: Array, size: int, pad: Sequence[int], finish: Finish, flipped: bool = False
) -> None:
    """`filters` is (points², panels, depth, width)."""
    batch = len(data)
    depth = data.shape[3]
    channels = finish.out.shape[1]
    points = size + 2
    height, width = (length + 2 * border - 2 for length, border in zip(data.shape[1:3], pad, strict=True))
    down, across = -(-height // size), -(-width // size)
    matrices = transforms(size, steps.dtype, flipped)
    count = row_lanes(steps, batch * down * across, estimated_time(size, batch, height, width, depth, channels))
    for lane, tiles in steps.lanes(cut(batch, down, _tile_rows(size, across, depth, channels), count), count):
        spreader = _Spreader(lane, data, matrices.data, _patch_window(size, points, pad), across, tiles)
        most = prod(largest(tiles))
        products = lane.scratch(points * points * most * across * channels)
        half = lane.scratch(points, size, across * channels)
        patches = half.reshape(points, size, across, channels).transpose(1, 2, 0, 3)
        ragged = lane.scratch(size, across * size, channels)
        finish.reserve(lane, most * size * width)
        for tile in tiles:
            samples, rows = tile.shape
            product = shaped(products, points * points, samples * rows * across, channels)
            multiply_panels(lane, spreader.spread(tile), filters, product)
            lines = product.reshape(points, points, samples, rows, -1).transpose(2, 3, 1, 0, 4)
            pixels = ImageTile(tile.samples, slice(tile.rows.start * size, min(tile.rows.stop * size, height)))
            target = finish.target(lane, pixels.pixels(height, width)).reshape(samples, -1, width, channels)
            for sample in range(samples):
                for row in range(rows):
                    result = target[sample, row * size :][:size]
                    whole = ragged[: len(result)] if width % size else result
                    lane.add(np.matmul, matrices.outputs, lines[sample, row], half)
                    lane.add(
                        np.matmul, matrices.outputs, patches[: len(result)], whole.reshape(-1, across, size, channels)
                    )
                    if width % size:
                        lane.add(np.copyto, result, whole[:, :width])
            finish.apply(lane, pixels.pixels(height, width))


def data_gradient(steps: Steps, dy: Array, filters: Array, size: int, pad: Sequence[int], dx: Array) -> None:
    """`filters` is (points², filters, depth)."""
    panels = in_panels(steps, filters, prod(dx.shape[:3]) // size**2)
    forward(steps, dy, panels, size, [2 - border for border in pad], Finish(steps, dx), flipped=True)


def filter_gradient(steps: Steps, dy: Array, data: Array, size: int, pad: Sequence[int], dw: Array) -> None:
    """Compute the gradient of the transformed filters, (points², filters, depth)."""
    batch, height, width, channels = dy.shape
    depth = data.shape[3]
    down, across = -(-height // size), -(-width // size)
    matrices = transforms(size, steps.dtype)
    total = Total(dw)
    count = steps.lane_count(estimated_time(size, batch, height, width, depth, channels))
    rows = max(_tile_rows(size, across, depth, channels), min(depth * channels / 32, 512) / across)
    for lane, tiles in steps.lanes(cut(batch, down, rows, count), count):
        of_data = _Spreader(lane, data, matrices.data, _patch_window(size, size + 2, pad), across, tiles)
        of_dy = _Spreader(lane, dy, matrices.outputs.T.copy(), _patch_window(size, size, (0, 0)), across, tiles)
        for tile in tiles:
            total.add_product(lane, of_dy.spread(tile).swapaxes(1, 2), of_data.spread(tile))
    total.finish(steps)
