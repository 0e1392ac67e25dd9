"""Convolution with one filter for each channel, as one `einsum` over each tile's windows."""

from __future__ import annotations

from math import prod, sqrt

import numpy as np

from mxdc.arrays import Array
from mxdc.ops.tuned.finish import Finish
from mxdc.ops.tuned.steps import BLOCK, Steps, shaped
from mxdc.ops.tuned.tiles import Frames, by_sample, clear_samples, cut, largest, tap_places
from mxdc.ops.windows import Window

_RUN = 1024  # values in einsum's inner loop: fewer do not pay for the loop, and more leave the first-level cache


def _merged(window: Window, width: int, channels: int) -> int:
    """How many neighbouring pixels make one run. With a stride their data are not neighbours."""
    if window.stride[1] > 1:
        return 1
    return max(
        count for count in range(1, width + 1) if width % count == 0 and (count == 1 or count * channels <= _RUN)
    )


def _rows(window: Window, width: int, channels: int) -> float:
    return BLOCK / (width * channels * sqrt(prod(window.stride)))


def forward(steps: Steps, data: Array, filters: Array, window: Window, finish: Finish) -> None:
    """`filters` is (kernel rows, kernel columns, channels)."""
    (height, width), channels = window.counts(data.shape[1:3]), data.shape[3]
    merged = _merged(window, width, channels)
    repeated = steps.scratch(*window.kernel, merged, channels)
    steps.add(np.copyto, repeated, filters[:, :, None])
    repeated = repeated.reshape(*window.kernel, -1)
    count = steps.lane_count(finish.out.size * prod(window.kernel) / 4)
    for lane, tiles in steps.lanes(cut(len(data), height, _rows(window, width, channels), count), count):
        frames = Frames(lane, data, window, width, tiles)
        finish.reserve(lane, prod(largest(tiles)) * width)
        for tile in tiles:
            pixels = tile.pixels(height, width)
            target = finish.target(lane, pixels).reshape(*tile.shape, width // merged, -1)
            lane.add(np.einsum, "nhwijc,ijc->nhwc", frames.windows(tile, merged), repeated, out=target)
            finish.apply(lane, pixels)


def backward(steps: Steps, dy: Array, data: Array, filters: Array, window: Window, dx: Array, dw: Array) -> None:
    if dw is not None:
        _filter_gradient(steps, dy, data, window, dw)
    if dx is None:
        return
    if window.stride == (1, 1):
        mirrored = window._replace(pad=tuple(span - 1 - pad for span, pad in zip(window.span, window.pad, strict=True)))
        forward(steps, dy, filters[::-1, ::-1], mirrored, Finish(steps, dx))
        return
    batch, height, width, channels = dy.shape
    repeated = steps.scratch(*window.kernel, width, channels)
    steps.add(np.copyto, repeated, filters[:, :, None])
    count = steps.lane_count(dy.size * prod(window.kernel) / 2)
    for lane, tiles in by_sample(steps, batch, height, _rows(window, width, channels), count):
        block = lane.scratch(*largest(tiles), width, channels)
        for tile in tiles:
            clear_samples(lane, dx, tile)
            for row, column, in_tile, in_data in tap_places(window, dx.shape[1:3], tile, width):
                source = dy[tile][in_tile]
                term = shaped(block, *source.shape)
                lane.add(np.multiply, source, repeated[row, column, : source.shape[2]], term)
                lane.add(np.add, dx[in_data], term, dx[in_data])


def _filter_gradient(steps: Steps, dy: Array, data: Array, window: Window, dw: Array) -> None:
    batch, height, width, channels = dy.shape
    merged, count = _merged(window, width, channels), steps.lane_count(dy.size * prod(window.kernel) / 4)
    all_tiles = cut(batch, height, _rows(window, width, channels), count)
    sums = steps.scratch(len(all_tiles), *window.kernel, merged, channels)
    for lane, numbered in steps.lanes(list(enumerate(all_tiles)), count):
        frames = Frames(lane, data, window, width, all_tiles)
        for index, tile in numbered:
            runs = dy[tile].reshape(*tile.shape, width // merged, -1)
            target = sums[index].reshape(*window.kernel, -1)
            lane.add(np.einsum, "nhwijc,nhwc->ijc", frames.windows(tile, merged), runs, out=target)
    steps.add(np.add.reduce, sums, (0, 3), out=dw)
