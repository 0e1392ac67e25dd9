"""Pooling regions of interest to a fixed size. A region is a row (image, left, top, right, bottom)."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import ceil, prod
from typing import Any, ClassVar

from mxdc.arrays import Array
from mxdc.ir.shapes import UNKNOWN, Shape
from mxdc.lazy import np
from mxdc.ops.base.attributes import Ints, attr
from mxdc.ops.base.context import Given
from mxdc.ops.base.op import Domain, Op
from mxdc.ops.base.scope import OpError, ShapeScope
from mxdc.ops.common.elementwise import round_away
from mxdc.ops.common.kernels import scatter_sum
from mxdc.ops.common.shape_rules import exact_quotient, match, require_length
from mxdc.ops.vision.interpolation import Linear, Points, Taps, channels_first, channels_last, linear_clamped, means

_MOST_SAMPLES = 1 << 12  # along one side of a bin; only a region far larger than any image asks for more


class RegionOp(Op):
    spatial_scale: float = attr(min=0)

    inputs = ["data", "rois"]
    no_gradient = keeps = ["rois"]
    columns: ClassVar[int] = 5

    def set_bins(self, bins: Shape, groups: Shape | None = None, channels: int = UNKNOWN) -> None:
        """With `groups`, each bin reads channels of its own: the data has channels * groups of them."""
        require_length("pooled_size", bins, 2)
        self.bins = bins
        self.groups = groups
        self.channels = channels

    def infer_shape(self, s: ShapeScope) -> None:
        size = match(s, ["?k??", ("r", self.columns)], [("r", "c", *self.bins)])
        parts = prod(self.groups or ())
        channels = exact_quotient(size["k"], parts, "the number of channels")
        s.output((UNKNOWN, self.channels, *self.bins))
        s.input(0, (UNKNOWN, (s.output((UNKNOWN, channels, *self.bins)) or ())[1] * parts, UNKNOWN, UNKNOWN))

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {1: range(shapes[0][0])}  # one range has to serve the image number as well as the corners

    def regions(self, rois: Array, images: int) -> Iterator[tuple[int, int, Array]]:
        """Yield each region's position, image and coordinates. One with a negative image is padding, and is skipped."""
        for index, roi in enumerate(rois):
            if roi[0] >= images:
                raise OpError(f"its region {index} lies in image {roi[0]:g}, but the batch has only {images}")
            if roi[0] > -1 and np.all(np.isfinite(roi)):
                yield index, int(roi[0]), roi[1:]

    def empty_output(self, data: Array, rois: Array) -> Array:
        return np.zeros((len(rois), data.shape[1] // prod(self.groups or ()), *self.bins), data.dtype)

    def group_of_bin(self) -> Array:
        assert self.groups is not None
        rows, columns = (np.arange(bins) * groups // bins for bins, groups in zip(self.bins, self.groups, strict=True))
        return rows[:, None] * self.groups[1] + columns


def _pixel_bins(start: Array, extent: Array, bins: int, size: int, shift: int = 0) -> tuple[Array, Array]:
    """Return the start and end of the pixels that each bin touches."""
    edges = np.arange(bins + 1, dtype=extent.dtype) * (extent / extent.dtype.type(bins)) + start
    starts, ends = np.clip([np.floor(edges[:-1]) + shift, np.ceil(edges[1:]) + shift], 0, size).astype(np.int64)
    return starts, ends


def _sample_positions(extent: Array, bins: int, ratio: int) -> Array:
    """Return the sample positions as (bins, samples), measured from the start of the region."""
    count = ratio if ratio > 0 else min(max(ceil(extent / extent.dtype.type(bins)), 1), _MOST_SAMPLES)
    return ((np.arange(bins)[:, None] + (np.arange(count) + 0.5) / count) * (float(extent) / bins)).astype(extent.dtype)


def _near_image(positions: Array, size: int) -> Linear:
    return linear_clamped(positions, size, (positions >= -1) & (positions <= size))


class ROIPooling(RegionOp, name="ROIPooling", aliases=["_npx_roi_pooling"]):
    """The maximum of each bin of whole pixels."""

    pooled_size: Ints = attr(min=1)

    keeps = ["inputs"]

    def prepare(self) -> None:
        self.set_bins(self.pooled_size)

    def _candidates(self, shape: Shape, rois: Array) -> Iterator[tuple[int, Array, Array]]:
        """For each region, the flat pixels (rows, columns, candidates) of its bins, and which bins have any."""
        for index, image, box in self.regions(np.where(rois[:, :1] < shape[0], rois, -1), shape[0]):
            corners = round_away(box * box.dtype.type(self.spatial_scale)).astype(box.dtype)
            extents = np.maximum(corners[2:] - corners[:2] + 1, 1)
            y, x = (
                means(*_pixel_bins(0, extents[1 - axis], self.bins[axis], size, corners[1 - axis]), size)
                for axis, size in enumerate(shape[2:])
            )
            pixels = (image * shape[2] + y.indices[:, None, :, None]) * shape[3] + x.indices[None, :, None, :]
            yield index, pixels.reshape(*self.bins, -1), (y.weights[:, None, :1] > 0) & (x.weights[:, :1] > 0)

    def compute(self, data: Array, rois: Array) -> Array:
        output = self.empty_output(data, rois)
        values = channels_last(data).reshape(-1, data.shape[1])
        for index, pixels, filled in self._candidates(data.shape, rois):
            output[index] = np.where(filled, np.max(values[pixels], axis=2), 0).transpose(2, 0, 1)
        return output

    def gradient(self, g: Given) -> Array:
        batch, channels, height, width = g.x.shape
        values = channels_last(g.x).reshape(-1, channels)
        dx = np.zeros_like(values)
        for index, pixels, filled in self._candidates(g.x.shape, g.inputs[1]):
            winners = np.take_along_axis(pixels, np.argmax(values[pixels], axis=2), axis=2)
            np.add.at(dx.reshape(-1), winners * channels + np.arange(channels), g.dy[index].transpose(1, 2, 0) * filled)
        return channels_first(dx.reshape(batch, height, width, channels))


class SeparableRegions(RegionOp):
    """Each bin is a weighted sum whose weights are those of its rows times those of its columns."""

    def taps(self, start: Array, end: Array, bins: int, size: int) -> Taps:
        raise NotImplementedError

    def _windows(self, shape: Shape, rois: Array) -> Iterator[tuple[int, tuple[Any, ...], Array, Array]]:
        """For each region, the part of the pixels that it reads, and the weights of that part's rows and columns."""
        for index, image, box in self.regions(rois, shape[0]):
            parts = []
            weights = []
            for axis, size in enumerate(shape[2:]):
                matrix = self.taps(box[1 - axis], box[3 - axis], self.bins[axis], size).matrix().astype(rois.dtype)
                used = np.flatnonzero(matrix.any(axis=0))
                parts.append(slice(used[0], used[-1] + 1) if used.size else slice(0, 1))
                weights.append(matrix[:, parts[-1]])
            yield index, (image, *parts), weights[0], weights[1]

    def _channels_of_bin(self, channels: int) -> Array:
        return self.group_of_bin()[..., None] + np.arange(0, channels, prod(self.groups or ()))

    def compute(self, data: Array, rois: Array) -> Array:
        output = self.empty_output(data, rois)
        pixels = channels_last(data)
        for index, window, rows, columns in self._windows(data.shape, rois):
            part = pixels[window]
            pooled = columns @ (rows @ part.reshape(len(part), -1)).reshape(len(rows), *part.shape[1:])
            if self.groups:
                pooled = np.take_along_axis(pooled, self._channels_of_bin(data.shape[1]), axis=2)
            output[index] = pooled.transpose(2, 0, 1)
        return output

    def gradient(self, g: Given) -> Array:
        batch, channels, height, width = g.x.shape
        dx = np.zeros((batch, height, width, channels), g.dy.dtype)
        for index, window, rows, columns in self._windows(g.x.shape, g.inputs[1]):
            dy = g.dy[index].transpose(1, 2, 0)
            if self.groups:
                own = dy
                dy = np.zeros((*self.bins, channels), dy.dtype)
                np.put_along_axis(dy, self._channels_of_bin(channels), own, axis=2)
            by_row = columns.T @ np.ascontiguousarray(dy)
            dx[window] += (rows.T @ by_row.reshape(len(rows), -1)).reshape(-1, *by_row.shape[1:])
        return channels_first(dx)


class ROIAlign(SeparableRegions, name="_contrib_ROIAlign"):
    """The mean of bilinear samples in each bin."""

    pooled_size: Ints = attr(min=1)
    sample_ratio: int = attr(-1, max=_MOST_SAMPLES)
    position_sensitive: bool = False
    aligned: bool = False

    def prepare(self) -> None:
        self.set_bins(self.pooled_size, self.pooled_size if self.position_sensitive else None)

    def taps(self, start: Array, end: Array, bins: int, size: int) -> Taps:
        number = start.dtype.type
        start, end = (edge * number(self.spatial_scale) - number(0.5 * self.aligned) for edge in (start, end))
        places = start + _sample_positions(np.maximum(end - start, number(not self.aligned)), bins, self.sample_ratio)
        taps = _near_image(places, size).taps
        return Taps(taps.indices.reshape(bins, -1), taps.weights.reshape(bins, -1) / places.shape[1], size)


def _rounded_span(start: Array, end: Array, scale: float, shift: float = 0) -> tuple[Array, Array]:
    """Start and extent of regions whose corners name whole pixels, the last one included."""
    number = start.dtype.type
    start, end = (number(edge) * number(scale) - number(shift) for edge in (round_away(start), round_away(end) + 1))
    return start, np.maximum(end - start, number(0.1))


class PSROIPooling(SeparableRegions, name="_contrib_PSROIPooling"):
    """The mean of each bin, from channels of its own, as in R-FCN."""

    output_dim: int = attr(min=1)
    pooled_size: int = attr(min=1)
    group_size: int = attr(0, min=0)

    def prepare(self) -> None:
        self.set_bins((self.pooled_size,) * 2, (self.group_size or self.pooled_size,) * 2, self.output_dim)

    def taps(self, start: Array, end: Array, bins: int, size: int) -> Taps:
        return means(*_pixel_bins(*_rounded_span(start, end, self.spatial_scale), bins, size), size)


class RotatedROIAlign(RegionOp, name="_contrib_RROIAlign"):
    """`ROIAlign` for rotated regions: rows of (image, centre x, centre y, width, height, degrees)."""

    pooled_size: Ints = attr(min=1)
    sampling_ratio: int = attr(-1, max=_MOST_SAMPLES)

    columns = 6

    def prepare(self) -> None:
        self.set_bins(self.pooled_size)

    def _points(self, shape: Shape, box: Array) -> Points:
        """Return the sample points as (rows, columns, samples down, samples across)."""
        centre_x, centre_y, width, height = box[:4] * box.dtype.type(self.spatial_scale)
        down, across = (
            _sample_positions(extent, bins, self.sampling_ratio) - extent / 2
            for extent, bins in zip(np.maximum([height, width], 1), self.bins, strict=True)
        )
        down = down[:, None, :, None]
        across = across[None, :, None, :]
        angle = np.radians(box[4])
        y = centre_y + down * np.cos(angle) - across * np.sin(angle)
        x = centre_x + across * np.cos(angle) + down * np.sin(angle)
        return Points(1, 0, _near_image(y, shape[2]), _near_image(x, shape[3]))

    def compute(self, data: Array, rois: Array) -> Array:
        output = self.empty_output(data, rois)
        pixels = channels_last(data)
        for index, image, box in self.regions(rois, len(data)):
            output[index] = np.mean(self._points(data.shape, box).read(pixels[image]), axis=(2, 3)).transpose(2, 0, 1)
        return output

    def gradient(self, g: Given) -> Array:
        dx = np.zeros(g.x.shape, g.dy.dtype)
        for index, image, box in self.regions(g.inputs[1], len(dx)):
            points = self._points(dx.shape, box)
            share = g.dy[index].transpose(1, 2, 0)[:, :, None, None] / prod(points.shape[2:])
            dx[image] += channels_first(points.pixel_gradient(np.broadcast_to(share, (*points.shape, dx.shape[1]))))[0]
        return dx


class DeformablePSROIPooling(RegionOp, name="_contrib_DeformablePSROIPooling"):
    """Position-sensitive pooling in which `trans` moves each bin, x before y, for each class."""

    output_dim: int = attr(min=1)
    group_size: int = attr(min=1)
    pooled_size: int = attr(min=1)
    part_size: int = attr(0, min=0)
    sample_per_part: int = attr(1, min=1, max=_MOST_SAMPLES)
    trans_std: float = 0.0
    no_trans: bool = False

    keeps = ["inputs"]

    def prepare(self) -> None:
        self.inputs = ["data", "rois"] if self.no_trans else ["data", "rois", "trans"]
        self.parts = self.part_size or self.pooled_size
        self.set_bins((self.pooled_size,) * 2, (self.group_size,) * 2, self.output_dim)

    def infer_shape(self, s: ShapeScope) -> None:
        if not self.no_trans:
            shifts = match(s, ["????", "r?", ("r", "t", self.parts, self.parts)])["t"]
            if shifts % 2 != 0 or shifts == 0 or (shifts > 0 and self.output_dim % (shifts // 2)):
                raise OpError(f"its `trans` has {shifts} channels, but needs two for each class of `output_dim`")
        super().infer_shape(s)

    def _shift_indices(self, shape: Shape) -> Array:
        """Where in `trans` each bin finds its shifts: (2, regions, classes, rows, columns), y first."""
        part = np.arange(self.pooled_size) * self.parts // self.pooled_size
        places = np.arange(prod(shape)).reshape(shape[0], shape[1] // 2, 2, *shape[2:])[..., part[:, None], part]
        return np.moveaxis(places, 2, 0)[::-1]

    def _sampling(self, data: Array, rois: Array, trans: Array = None) -> tuple[Points, Array, Array, Array]:
        """Points (regions, classes, rows, columns, down, across), pixels, each point's share, and the extents."""
        classes = 1 if trans is None else trans.shape[1] // 2
        groups = self.group_size**2
        images: Array = np.full(len(rois), -1)
        for index, image, _ in self.regions(rois, len(data)):
            images[index] = image
        images = images.reshape(-1, 1, 1, 1)
        starts, extents = (
            x.T[::-1, :, None, None, None] for x in _rounded_span(rois[:, 1:3], rois[:, 3:], self.spatial_scale, 0.5)
        )
        bins = np.indices(self.bins, data.dtype)[:, None, None] * (extents / self.pooled_size) + starts
        if trans is not None:
            bins = bins + trans.ravel()[self._shift_indices(trans.shape)] * self.trans_std * extents
        steps = np.arange(self.sample_per_part, dtype=data.dtype)
        places = bins[..., None] + steps * (extents / self.pooled_size / self.sample_per_part)[..., None]
        y = places[0][..., :, None]
        x = places[1][..., None, :]
        height, width = data.shape[2:]
        inside = (y >= -0.5) & (y <= height - 0.5) & (x >= -0.5) & (x <= width - 0.5) & (images >= 0)[..., None, None]
        shares = (inside / np.maximum(np.sum(inside, axis=(4, 5), keepdims=True), 1)).astype(data.dtype)
        planes = (np.maximum(images, 0) * classes + np.arange(classes)[:, None, None]) * groups + self.group_of_bin()
        points = Points(
            len(data) * classes * groups, planes[..., None, None], linear_clamped(y, height), linear_clamped(x, width)
        )
        pixels = data.reshape(len(data) * classes, self.output_dim // classes, groups, height, width)
        return points, channels_last(pixels), shares[..., None], extents

    def compute(self, data: Array, rois: Array, trans: Array = None) -> Array:
        points, pixels, shares, _ = self._sampling(data, rois, trans)
        pooled = np.sum(points.read(pixels) * shares, axis=(4, 5))
        return np.moveaxis(pooled, -1, 2).reshape(len(rois), self.output_dim, *self.bins)

    def gradient(self, g: Given) -> Array:
        points, pixels, shares, extents = self._sampling(*g.inputs)
        by_bin = np.moveaxis(g.dy.reshape(*points.shape[:2], pixels.shape[-1], *self.bins), 2, -1)
        dy = by_bin[:, :, :, :, None, None] * shares
        dx = channels_first(points.pixel_gradient(dy).reshape(pixels.shape)).reshape(g.x.shape)
        if self.no_trans:
            return dx
        by_shift = np.sum(points.position_gradients(dy, pixels), axis=(5, 6)) * extents * self.trans_std
        return dx, None, scatter_sum(self._shift_indices(g.inputs[2].shape), by_shift, g.inputs[2].shape)
