"""Channels-last 2-d max, sum and average pooling. Windows are cut off at the edges, so nothing is padded."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from mxdc.arrays import Array
from mxdc.ir.shapes import Shape
from mxdc.ops.base.context import Given
from mxdc.ops.nn.pooling import Pooling
from mxdc.ops.tuned.steps import BLOCK, Steps, Tuned, filled, shaped
from mxdc.ops.tuned.tiles import by_sample, clear_samples, cut, kernel_taps, largest, overlaps


def is_tunable(pool: Pooling, sizes: Shape) -> bool:
    """Whether every window meets the data, and the kernels here cover the kind."""
    window, counts = pool.geometry(sizes)
    meets = all(
        pad < kernel and (count - 1) * stride - pad < size
        for kernel, stride, _, pad, count, size in zip(*window, counts, sizes, strict=True)
    )
    covered = pool.pool_type in ("avg", "sum") or (pool.pool_type == "max" and not pool.global_pool)
    return meets and covered and not pool.first_version


class ChannelsLastPooling(Tuned):
    name = spelling = "Pooling"

    def __init__(self, pool: Pooling, sizes: Shape) -> None:
        self.pool = pool
        self.sizes = sizes
        self.keeps = pool.keeps
        self.window, self.counts = pool.geometry(sizes)
        self.combine = np.maximum if pool.pool_type == "max" else np.add

    def output_shape(self, data: Shape) -> Shape:
        return data[0], *self.counts, data[3]

    def _weights(self, dtype: str) -> Array:
        """What multiplies each window's sum, as (rows, columns, 1)."""
        if self.pool.pool_type != "avg":
            return np.ones((*self.counts, 1), dtype)
        return 1 / self.pool.divisors(self.sizes, dtype)[:, :, None]

    def _tile_rows(self, data: Array) -> float:
        return BLOCK / (self.window.stride[0] * prod(data.shape[2:]))

    def _reduce(self, lane: Steps, source: Array, target: Array, axis: int, windows: slice) -> None:
        """Pool along one spatial axis."""
        kernel, stride, _, pad = (sizes[axis] for sizes in self.window)
        lead = (slice(None),) * (axis + 1)
        parts = [
            (target[(*lead, found[0])], source[(*lead, found[1])])
            for tap in range(kernel)
            if (found := overlaps(tap - pad, stride, self.sizes[axis], windows))
        ]
        parts.sort(key=lambda part: -part[0].size)
        whole = sum(result.size == target.size for result, _ in parts[:2])
        if whole == 2:
            lane.add(self.combine, parts[0][1], parts[1][1], out=target)
        else:
            neutral = -np.inf if self.combine is np.maximum else 0.0
            lane.add(np.copyto, target, parts[0][1] if whole else neutral)
        for result, values in parts[whole:]:
            lane.add(self.combine, result, values, out=result)

    def forward(self, steps: Steps, inputs: Sequence[Array], out: Sequence[Array]) -> None:
        data = inputs[0]
        result = out[0]
        batch, _, width, channels = data.shape
        weights, count = self._weights(steps.dtype), steps.lane_count(data.size)
        if self.pool.global_pool:
            pixels = data.reshape(batch, -1, channels)
            steps.add(np.matmul, filled(1, steps.dtype, pixels.shape[1]), pixels, result.reshape(batch, channels))
            steps.add(np.multiply, result, weights, result)
            return
        for lane, tiles in steps.lanes(cut(batch, self.counts[0], self._tile_rows(data), count), count):
            block = lane.scratch(*largest(tiles), width, channels)
            for tile in tiles:
                half = shaped(block, *tile.shape, width, channels)
                self._reduce(lane, data[tile.samples], half, 0, tile.rows)
                self._reduce(lane, half, result[tile], 1, slice(0, self.counts[1]))
                if self.pool.pool_type == "avg":
                    lane.add(np.multiply, result[tile], weights[tile.rows], result[tile])

    def backward(self, steps: Steps, g: Given, out: Sequence[Array]) -> None:
        dx = out[0]
        batch, height, width, channels = g.dy.shape
        weights = self._weights(steps.dtype)
        if self.pool.global_pool:
            steps.add(np.multiply, g.dy, weights, dx)
            return
        count = steps.lane_count(g.dy.size * prod(self.window.kernel))
        for lane, tiles in by_sample(steps, batch, height, self._tile_rows(dx), count):
            blocks = lane.scratch(2, *largest(tiles), width, channels)
            flags = lane.scratch(*largest(tiles), width, channels, dtype="bool")
            for tile in tiles:
                clear_samples(lane, dx, tile)
                unclaimed = shaped(blocks[0], *tile.shape, width, channels)
                if self.pool.pool_type == "avg":
                    lane.add(np.multiply, g.dy[tile], weights[tile.rows], unclaimed)
                else:
                    lane.add(np.copyto, unclaimed, g.dy[tile])
                for _, _, in_tile, in_data in kernel_taps(self.window, self.sizes, tile, width):
                    share = available = unclaimed[in_tile]
                    if self.combine is np.maximum:  # on a tie, the first maximum takes the whole gradient
                        wins = shaped(flags, *share.shape)
                        share = shaped(blocks[1], *share.shape)
                        lane.add(np.equal, g.x[in_data], g.y[tile][in_tile], wins)
                        lane.add(np.copyto, share, wins)
                        lane.add(np.multiply, share, available, share)
                        lane.add(np.subtract, available, share, available)
                    lane.add(np.add, dx[in_data], share, dx[in_data])
