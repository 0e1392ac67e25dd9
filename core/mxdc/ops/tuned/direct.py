"""Convolution as matrix products: of the data itself for a 1x1 kernel, and otherwise of tiles of copied windows."""

from __future__ import annotations

from math import prod

import numpy as np

from mxdc.arrays import Array
from mxdc.ops.common.kernels import as_items
from mxdc.ops.common.windows import Window
from mxdc.ops.tuned.finish import Finish
from mxdc.ops.tuned.products import Total, in_panels, least_rows, multiply, multiply_panels, product_time, row_lanes
from mxdc.ops.tuned.steps import BLOCK, Steps, longest, row_blocks, shaped
from mxdc.ops.tuned.tiles import Frames, ImageTile, by_sample, clear_samples, cut, kernel_taps, largest

_FEW_CHANNELS = 16


def is_pointwise(window: Window) -> bool:
    return window.kernel == window.stride == (1, 1) and window.pad == (0, 0)


def _by_group(matrix: Array, groups: int) -> Array:
    return matrix.reshape(len(matrix), groups, -1).swapaxes(0, 1)


def _time(pixels: int, filters: Array) -> float:
    return product_time(pixels, 1, filters.size)


def multiply_rows(steps: Steps, data: Array, filters: Array, finish: Finish) -> None:
    """`data` is a matrix. `filters` is (groups, panels, depth, width) here and below."""
    groups = len(filters)
    count = row_lanes(steps, len(data), _time(len(data), filters))
    for lane, parts in steps.lanes(row_blocks(len(data), finish.out.shape[1], count, least_rows(filters)), count):
        finish.reserve(lane, longest(parts))
        for part in parts:
            multiply_panels(lane, _by_group(data[part], groups), filters, _by_group(finish.target(lane, part), groups))
            finish.apply(lane, part)


class _Columns:
    """One lane's workspace for a tile's windows, a row for each."""

    def __init__(
        self, lane: Steps, data: Array, window: Window, taps_last: bool, groups: int, tiles: list[ImageTile]
    ) -> None:
        width = window.counts(data.shape[1:3])[1]
        self.taps_last = taps_last and window.kernel != (1, 1)
        self.lane = lane
        self.groups = groups
        self.width = width
        self.kernel = window.kernel
        self.depth = data.shape[3] // groups
        self.block = lane.scratch(prod(largest(tiles)) * width * prod(window.kernel) * data.shape[3])
        self.frames = Frames(lane, data, window, width, tiles)

    def by_tap(self, tile: ImageTile) -> Array:
        """View the workspace as (samples, rows, columns, kernel rows, kernel columns, groups, channels)."""
        if self.taps_last:
            columns = shaped(self.block, *tile.shape, self.width, self.groups, self.depth, *self.kernel)
            return columns.transpose(0, 1, 2, 5, 6, 3, 4)
        return np.moveaxis(shaped(self.block, *tile.shape, self.width, self.groups, *self.kernel, self.depth), 3, 5)

    def matrices(self, tile: ImageTile) -> Array:
        return shaped(self.block, prod(tile.shape) * self.width, self.groups, prod(self.kernel) * self.depth).swapaxes(
            0, 1
        )

    def gather(self, tile: ImageTile) -> Array:
        source = self.frames.windows(tile)
        target = self.by_tap(tile)
        if self.groups == 1 and self.frames.window.dilate[1] == 1 and not self.taps_last:
            source, target = (as_items(each.reshape(*source.shape[:4], -1)) for each in (source, target))
        self.lane.add(np.copyto, target, source.reshape(target.shape))
        return self.matrices(tile)

    def scatter(self, tile: ImageTile, dy: Array, panels: Array, dx: Array) -> None:
        """Add the tile's share to the data's gradient, one place in the kernel at a time."""
        multiply_panels(self.lane, dy, panels, self.matrices(tile))
        by_tap = self.by_tap(tile)
        grouped = dx.reshape(*dx.shape[:3], self.groups, -1)
        for row, column, in_tile, in_data in kernel_taps(self.frames.window, dx.shape[1:3], tile, self.width):
            self.lane.add(np.add, grouped[in_data], by_tap[(*in_tile, row, column)], grouped[in_data])

    def scatter_planes(self, tile: ImageTile, dy: Array, filters: Array, dx: Array, spare: Array) -> None:
        """`scatter` for few channels. They go first, so that numpy's inner loop runs along the pixels, and the
        kernel's rows are summed before the slow part, the strided adding into `dx`."""
        lane = self.lane
        window = self.frames.window
        samples, rows = tile.shape
        planes = shaped(self.block, self.groups, *self.kernel, self.depth, samples, rows, self.width)
        lane.add(np.matmul, filters.swapaxes(1, 2), dy.swapaxes(1, 2), planes.reshape(self.groups, -1, dy.shape[1]))
        height = self.frames.height(rows)
        top = tile.rows.start * window.stride[0]
        summed = shaped(spare, self.groups, self.kernel[1], self.depth, samples, height, self.width)
        lane.add(summed.view(np.uint8).fill, 0)
        for row in range(self.kernel[0]):
            target = summed[..., row * window.dilate[0] :: window.stride[0], :][..., :rows, :]
            lane.add(np.add, target, planes[:, row], target)
        across = window._replace(kernel=(1, self.kernel[1]), stride=(1, window.stride[1]))
        grouped = dx.reshape(*dx.shape[:3], self.groups, -1)
        reached = ImageTile(tile.samples, slice(top, top + height))
        for _, column, in_tile, in_data in kernel_taps(across, dx.shape[1:3], reached, self.width):
            target = grouped[in_data].transpose(3, 4, 0, 1, 2)
            lane.add(np.add, target, summed[:, column][(..., *in_tile)], target)


def _tile_rows(width: int, filters: Array, channels: int) -> float:
    groups, _, depth, _ = filters.shape
    return max(2 * BLOCK / (groups * depth + channels), least_rows(filters)) / width


def forward(steps: Steps, data: Array, filters: Array, window: Window, taps_last: bool, finish: Finish) -> None:
    if is_pointwise(window):
        multiply_rows(steps, data.reshape(-1, data.shape[3]), filters, finish)
        return
    groups = len(filters)
    height, width = window.counts(data.shape[1:3])
    count = row_lanes(steps, len(finish.out), _time(len(finish.out), filters))
    rows = _tile_rows(width, filters, finish.out.shape[1])
    for lane, tiles in steps.lanes(cut(len(data), height, rows, count), count):
        columns = _Columns(lane, data, window, taps_last, groups, list(tiles))
        finish.reserve(lane, prod(largest(tiles)) * width)
        for tile in tiles:
            pixels = tile.pixels(height, width)
            multiply_panels(lane, columns.gather(tile), filters, _by_group(finish.target(lane, pixels), groups))
            finish.apply(lane, pixels)


def _pointwise_backward(steps: Steps, dy: Array, data: Array, filters: Array, dx: Array, dw: Array) -> None:
    rows = len(dy)
    groups = filters.shape[0]
    dy = _by_group(dy, groups)
    dx = None if dx is None else _by_group(dx.reshape(rows, -1), groups)
    if dw is None:
        multiply(steps, dy, filters, dx)
        return
    data = _by_group(data.reshape(rows, -1), groups)
    if dx is None or filters.size > BLOCK:
        multiply(steps, dy.swapaxes(1, 2), data, dw)
        if dx is not None:
            multiply(steps, dy, filters, dx)
        return
    # With small filters the time goes into fetching dy, so each block of it serves both gradients.
    panels = in_panels(steps, filters, rows)
    total = Total(dw)
    count = steps.lane_count(_time(rows, filters))
    width = groups * max(filters.shape[1:])
    for lane, parts in steps.lanes(row_blocks(rows, width, count, least=192), count):
        for part in parts:
            total.add_product(lane, dy[:, part].swapaxes(1, 2), data[:, part])
            multiply_panels(lane, dy[:, part], panels, dx[:, part])
    total.finish(steps)


def _as_mirrored(filters: Array, window: Window, taps_last: bool) -> Array:
    """A view of one group's (1, filters, depth) as (mirrored kernel rows and columns, filters, channels)."""
    count = filters.shape[1]
    if taps_last:
        return filters.reshape(count, -1, *window.kernel).transpose(2, 3, 0, 1)[::-1, ::-1]
    return filters.reshape(count, *window.kernel, -1).transpose(1, 2, 0, 3)[::-1, ::-1]


def _backward_from_windows_of_dy(
    steps: Steps, dy: Array, data: Array, filters: Array, window: Window, taps_last: bool, dx: Array, dw: Array
) -> None:
    """One copy of the windows of `dy` serves both gradients, and nothing has to be added into overlapping places."""
    batch, height, width, channels = dx.shape
    source = _as_mirrored(filters, window, taps_last)
    mirrored = steps.scratch(*source.shape)
    steps.add(np.copyto, mirrored, source)
    panels = in_panels(steps, mirrored.reshape(1, -1, channels), batch * height * width)
    dmirrored: Array = None if dw is None else steps.scratch(1, mirrored.size // channels, channels)
    total = Total(dmirrored)
    count = steps.lane_count(_time(batch * height * width, filters))
    rows = max(_tile_rows(width, panels, channels), min(filters.size // 32, 1024) / width)
    for lane, tiles in steps.lanes(cut(batch, height, rows, count), count):
        columns = _Columns(lane, dy, window, False, 1, list(tiles))
        for tile in tiles:
            windows = columns.gather(tile)
            multiply_panels(lane, windows, panels, dx[tile].reshape(1, -1, channels))
            if dw is not None:
                total.add_product(lane, windows.swapaxes(1, 2), data[tile].reshape(1, -1, channels))
    total.finish(steps)
    if dw is not None:
        steps.add(np.copyto, _as_mirrored(dw, window, taps_last), dmirrored.reshape(source.shape))


def backward(
    steps: Steps, dy: Array, data: Array, filters: Array, window: Window, taps_last: bool, dx: Array, dw: Array
) -> None:
    """`filters` and `dw` are (groups, filters of a group, depth). `dx` or `dw` may be None, and what only it needs
    a `Spec`."""
    groups = filters.shape[0]
    batch, height, width, channels = dy.shape
    if is_pointwise(window):
        _pointwise_backward(steps, dy.reshape(-1, channels), data, filters, dx, dw)
        return
    mirrored = window.mirrored() if dx is not None and groups == 1 else None
    if mirrored is not None and channels <= 2 * dx.shape[3]:  # more filters would make the copy too large
        _backward_from_windows_of_dy(steps, dy, data, filters, mirrored, taps_last, dx, dw)
        return
    dy = dy.reshape(-1, channels)
    rows = max(2 * BLOCK / (groups * filters.shape[2] + channels), min(filters.size // 32, 1024)) / width
    total = Total(dw)
    planar = dx is not None and not taps_last and dx.shape[3] < _FEW_CHANNELS * groups
    panels = None if dx is None or planar else in_panels(steps, filters, len(dy))
    for lane, tiles in by_sample(steps, batch, height, rows, steps.lane_count(_time(len(dy), filters))):
        columns = _Columns(lane, data, window, taps_last, groups, tiles)
        spare = lane.scratch(*columns.frames.most, width, window.kernel[1], dx.shape[3]) if planar else None
        for tile in tiles:
            by_group = _by_group(dy[tile.pixels(height, width)], groups)
            if dw is not None:
                total.add_product(lane, by_group.swapaxes(1, 2), columns.gather(tile))
            if dx is not None:
                clear_samples(lane, dx, tile)
                if planar:
                    columns.scatter_planes(tile, by_group, filters, dx, spare)
                else:
                    columns.scatter(tile, by_group, panels, dx)
    total.finish(steps)
