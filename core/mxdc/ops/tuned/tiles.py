"""Cutting channels-last images, (batch, height, width, channels), into parts that fit the cache."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from mxdc.arrays import Array
from mxdc.ir.shapes import Shape
from mxdc.ops.common.windows import Index, Window
from mxdc.ops.tuned.steps import Steps, shaped, spans, strided


class ImageTile(NamedTuple):
    """Some rows of one sample, or whole samples, so that it is contiguous."""

    samples: slice
    rows: slice

    @property
    def shape(self) -> tuple[int, int]:
        return self.samples.stop - self.samples.start, self.rows.stop - self.rows.start

    def pixels(self, height: int, width: int) -> slice:
        """Its place when the image is a matrix with a row for each pixel."""
        first = self.samples.start * height + self.rows.start
        last = (self.samples.stop - 1) * height + self.rows.stop
        return slice(first * width, last * width)


def cut(batch: int, height: int, rows: float, lanes: int = 1) -> list[ImageTile]:
    """Tiles of about `rows` rows, if possible in a number that `lanes` share evenly."""
    count = -(-max(1, round(batch * height / rows)) // lanes) * lanes
    if count <= batch:
        return [ImageTile(samples, slice(0, height)) for samples in spans(batch, count)]
    parts = spans(height, min(height, -(-count // batch)))
    return [ImageTile(slice(sample, sample + 1), part) for sample in range(batch) for part in parts]


def largest(tiles: Sequence[ImageTile]) -> tuple[int, int]:
    return max(tile.shape[0] for tile in tiles), max(tile.shape[1] for tile in tiles)


class Frames:
    """One lane's zero-padded copies of what each of its tiles reads. A window gives the tile one row and column."""

    def __init__(self, lane: Steps, data: Array, window: Window, columns: int, tiles: Sequence[ImageTile]) -> None:
        self.lane = lane
        self.data = data
        self.window = window
        self.columns = columns
        self.span = window.span
        self.width = (columns - 1) * window.stride[1] + self.span[1]
        self.block: Array = None
        samples, rows = largest(tiles)
        self.most = samples, self.height(rows)
        self.sides_cleared = False

    def height(self, rows: int) -> int:
        return (rows - 1) * self.window.stride[0] + self.span[0]

    def frame(self, tile: ImageTile) -> Array:
        """A contiguous array that starts at the tile's first window. It is valid until the next one is asked for."""
        lane = self.lane
        _, height, width, channels = self.data.shape
        top = tile.rows.start * self.window.stride[0] - self.window.pad[0]
        left = self.window.pad[1]
        samples = tile.shape[0]
        rows = self.height(tile.shape[1])
        if left == 0 and self.width <= width and 0 <= top <= height - rows and (samples == 1 or top == 0):
            return self.data[tile.samples, top:]
        if self.block is None:
            self.block = lane.scratch(*self.most, self.width, channels)
        start = min(max(left, 0), self.width)
        stop = min(max(left + width, 0), self.width)
        if not self.sides_cleared:  # every frame has the same width, so the sides stay where they are
            self.sides_cleared = True
            self._clear(self.block[:, :, :start], self.block[:, :, stop:])
        frame = shaped(self.block, samples, rows, self.width, channels)
        first = min(max(-top, 0), rows)
        last = min(max(height - top, 0), rows)
        self._clear(frame[:, :first], frame[:, last:])
        if first < last and start < stop:
            inside = self.data[tile.samples, top + first : top + last, start - left : stop - left]
            lane.add(np.copyto, frame[:, first:last, start:stop], inside)
        return frame

    def _clear(self, *parts: Array) -> None:
        for part in parts:
            if part.size:
                self.lane.add(np.copyto, part.view(np.uint8), np.uint8(0))  # bytes take the memset path

    def windows(self, tile: ImageTile, merged: int = 1) -> Array:
        """(samples, rows, columns, kernel rows, kernel columns, channels), taking `merged` pixels as one column."""
        frame = self.frame(tile)
        down, across = self.window.stride
        gap_down, gap_across = self.window.dilate
        _, height, width, channels = frame.shape
        column = channels * frame.itemsize
        row = width * column
        return strided(
            frame,
            (*tile.shape, self.columns // merged, *self.window.kernel, merged * channels),
            (height * row, row * down, column * across * merged, row * gap_down, column * gap_across, frame.itemsize),
        )


def overlaps(offset: int, stride: int, size: int, windows: slice) -> tuple[slice, slice] | None:
    """Window `i` has a tap at `i * stride + offset`. Those of `windows` whose tap lies in the data, and the taps."""
    first = max(windows.start, -(offset // stride))
    stop = min(windows.stop, (size - 1 - offset) // stride + 1)
    if first >= stop:
        return None
    taps = slice(first * stride + offset, (stop - 1) * stride + offset + 1, stride)
    return slice(first - windows.start, stop - windows.start), taps


def kernel_taps(window: Window, sizes: Shape, tile: ImageTile, columns: int) -> Iterator[tuple[int, int, Index, Index]]:
    """For each place in the kernel, without padding anything: its row and column, where in the tile it meets data,
    and where in the data."""
    by_axis = [
        [(tap, *found) for tap in range(taps) if (found := overlaps(tap * gap - pad, stride, size, windows))]
        for taps, stride, gap, pad, size, windows in zip(*window, sizes, (tile.rows, slice(0, columns)), strict=True)
    ]
    for (row, tile_rows, data_rows), (column, tile_columns, data_columns) in product(*by_axis):
        yield row, column, (slice(None), tile_rows, tile_columns), (tile.samples, data_rows, data_columns)


def by_sample(
    steps: Steps, batch: int, height: int, rows: float, count: int
) -> Iterator[tuple[Steps, list[ImageTile]]]:
    """Lanes that own whole samples, for kernels that add into overlapping windows."""
    for lane, (part,) in steps.lanes(spans(batch, min(count, batch)), count):
        tiles = cut(part.stop - part.start, height, rows)
        yield lane, [ImageTile(slice(part.start + own.start, part.start + own.stop), rows) for own, rows in tiles]


def clear_samples(lane: Steps, array: Array, tile: ImageTile) -> None:
    """Zero the samples that begin with this tile."""
    if tile.rows.start == 0:
        lane.add(array[tile.samples].view(np.uint8).fill, 0)
