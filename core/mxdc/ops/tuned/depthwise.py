"""Convolution with one filter for each channel, as one `einsum` over each tile's windows."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from math import gcd, prod, sqrt

import numpy as np

from mxdc.arrays import Array
from mxdc.ops.common.kernels import as_items
from mxdc.ops.common.windows import Window
from mxdc.ops.tuned.finish import Finish
from mxdc.ops.tuned.steps import BLOCK, Steps, shaped, strided
from mxdc.ops.tuned.tiles import Frames, ImageTile, cut, largest

_RUN = 1024  # values in einsum's inner loop: fewer do not pay for the loop, and more leave the first-level cache
_FEW_CHANNELS = 64


def _merged(window: Window, width: int, channels: int) -> int:
    """Return how many adjacent pixels make one run. With a stride, the copy pays off only for few channels."""
    if window.stride[1] > 1 and channels > _FEW_CHANNELS:
        return 1
    return max(
        count for count in range(1, width + 1) if width % count == 0 and (count == 1 or count * channels <= _RUN)
    )


class _Runs:
    """One lane's windows, with `merged` pixels of a row as one run."""

    def __init__(self, lane: Steps, data: Array, window: Window, width: int, tiles: Sequence[ImageTile]) -> None:
        self.lane = lane
        self.window = window
        self.width = width
        self.merged = _merged(window, width, data.shape[3])
        self.frames = Frames(lane, data, window, width, tiles)
        self.block: Array = None
        if window.stride[1] > 1 and self.merged > 1:
            self.block = lane.scratch(*self.frames.most, window.kernel[1], width, data.shape[3])

    def of(self, tile: ImageTile) -> Array:
        """Return the windows as (samples, rows, runs, kernel rows, kernel columns, values of a run)."""
        if self.block is None:
            return self.frames.windows(tile, self.merged)
        # With a stride, the pixels that one column of the kernel meets are first copied side by side.
        window = self.window
        samples, rows = tile.shape
        frame = self.frames.frame(tile)[:, : self.frames.height(rows)]
        columns = shaped(self.block, *frame.shape[:2], *self.block.shape[2:])
        for column in range(window.kernel[1]):
            met = frame[:, :, column * window.dilate[1] :: window.stride[1]][:, :, : self.width]
            self.lane.add(np.copyto, as_items(columns[:, :, column]), as_items(met))
        sample, row, tap, pixel, item = columns.strides
        return strided(
            columns,
            (samples, rows, self.width // self.merged, *window.kernel, self.merged * frame.shape[3]),
            (sample, row * window.stride[0], pixel * self.merged, row * window.dilate[0], tap, item),
        )


def _rows(window: Window, width: int, channels: int) -> float:
    return BLOCK / (width * channels * sqrt(prod(window.stride)))


class _Correlator:
    def __init__(self, steps: Steps, filters: Array, window: Window, width: int) -> None:
        """`filters` is (kernel rows, kernel columns, channels)."""
        self.window = window
        self.width = width
        self.merged = _merged(window, width, filters.shape[2])
        repeated = steps.scratch(*window.kernel, self.merged, filters.shape[2])
        steps.add(np.copyto, repeated, filters[:, :, None])
        self.filters = repeated.reshape(*window.kernel, -1)

    def correlate(self, windows: _Runs, tile: ImageTile, out: Array) -> None:
        runs = out.reshape(*tile.shape, self.width // self.merged, -1)
        windows.lane.add(np.einsum, "nhwijc,ijc->nhwc", windows.of(tile), self.filters, out=runs)


def forward(steps: Steps, data: Array, filters: Array, window: Window, finish: Finish) -> None:
    height, width = window.counts(data.shape[1:3])
    channels = data.shape[3]
    correlator = _Correlator(steps, filters, window, width)
    count = steps.lane_count(finish.out.size * prod(window.kernel) / 4)
    for lane, tiles in steps.lanes(cut(len(data), height, _rows(window, width, channels), count), count):
        windows = _Runs(lane, data, window, width, tiles)
        finish.reserve(lane, prod(largest(tiles)) * width)
        for tile in tiles:
            pixels = tile.pixels(height, width)
            correlator.correlate(windows, tile, finish.target(lane, pixels))
            finish.apply(lane, pixels)


def backward(steps: Steps, dy: Array, data: Array, filters: Array, window: Window, dx: Array, dw: Array) -> None:
    if dw is not None:
        _filter_gradient(steps, dy, data, window, dw)
    if dx is None:
        return
    # With a stride, each phase of the data meets only some taps, and is a convolution of stride 1 with those.
    for phase in product(*map(range, window.stride)):
        part = dx[:, phase[0] :: window.stride[0], phase[1] :: window.stride[1]]
        rows, columns = (_taps_of_phase(*axis) for axis in zip(*window, phase, strict=True))
        if rows is None or columns is None:
            steps.add(part.fill, 0)
        elif part.size:
            taps = filters[rows[0], columns[0]]
            gaps, pads = zip(rows[1:], columns[1:], strict=True)
            _correlate_into(steps, dy, taps, Window(taps.shape[:2], (1, 1), gaps, pads), part)


def _taps_of_phase(kernel: int, stride: int, gap: int, pad: int, phase: int) -> tuple[slice, int, int] | None:
    """Along one axis: the taps, last to first, and the dilation and padding with which they slide over `dy`."""
    taps = [tap for tap in range(kernel) if (tap * gap - pad - phase) % stride == 0]
    if not taps:
        return None
    common = gcd(stride, gap)
    return slice(taps[-1], None, -stride // common), gap // common, (taps[-1] * gap - pad - phase) // stride


def _correlate_into(steps: Steps, data: Array, filters: Array, window: Window, out: Array) -> None:
    """`out` need not be contiguous."""
    batch, height, width, channels = out.shape
    correlator = _Correlator(steps, filters, window, width)
    count = steps.lane_count(out.size * prod(window.kernel) / 4)
    for lane, tiles in steps.lanes(cut(batch, height, _rows(window, width, channels), count), count):
        windows = _Runs(lane, data, window, width, tiles)
        block = None if out.flags.c_contiguous else lane.scratch(*largest(tiles), width, channels)
        for tile in tiles:
            target = out[tile] if block is None else shaped(block, *out[tile].shape)
            correlator.correlate(windows, tile, target)
            if block is not None:
                lane.add(np.copyto, as_items(out[tile]), as_items(target))


def _filter_gradient(steps: Steps, dy: Array, data: Array, window: Window, dw: Array) -> None:
    batch, height, width, channels = dy.shape
    merged = _merged(window, width, channels)
    count = steps.lane_count(dy.size * prod(window.kernel) / 4)
    all_tiles = cut(batch, height, _rows(window, width, channels), count)
    sums = steps.scratch(len(all_tiles), *window.kernel, merged, channels)
    for lane, numbered in steps.lanes(list(enumerate(all_tiles)), count):
        windows = _Runs(lane, data, window, width, all_tiles)
        for index, tile in numbered:
            runs = dy[tile].reshape(*tile.shape, width // merged, -1)
            target = sums[index].reshape(*window.kernel, -1)
            lane.add(np.einsum, "nhwijc,nhwc->ijc", windows.of(tile), runs, out=target)
    steps.add(np.add.reduce, sums, (0, 3), out=dw)
