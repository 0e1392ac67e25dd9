"""Operators that read images by windows or between pixels: columns, correlation and deformable convolution."""

from __future__ import annotations

from functools import reduce
from itertools import product
from math import prod
from operator import add

from mxdc.exporters.onnx.converters.indexing import take_along
from mxdc.exporters.onnx.registry import Call, converts
from mxdc.exporters.onnx.values import Value, fixed, stack
from mxdc.lazy import np
from mxdc.ops.vision.patches import ColumnsToImage, DeformableConvolution, ImageToColumns
from mxdc.ops.vision.warping import Correlation


@converts(ImageToColumns)
def to_columns(call: Call[ImageToColumns], x: Value) -> Value:
    window = call.op.window
    counts = window.counts(x.dims[2:])
    frame = x.padded([(pad, pad) for pad in window.pad])
    starts = product(*(range(0, span, gap) for span, gap in zip(window.span, window.dilate, strict=True)))
    taps = [
        frame[
            (
                ...,
                *(slice(at, at + (n - 1) * by + 1, by) for at, n, by in zip(start, counts, window.stride, strict=True)),
            )
        ]
        for start in starts
    ]
    return stack(taps, 2).reshape(x.dims[0], x.dims[1] * len(taps), prod(counts))


@converts(ColumnsToImage)
def from_columns(call: Call[ColumnsToImage], x: Value) -> Value:
    """Each value is added at its place in the padded image."""
    op = call.op
    window = call.op.window
    counts = window.counts(op.output_size)
    extent = window.extent(op.output_size, counts)
    planes = (x.dims[0], x.dims[1] // op.taps)
    places = np.arange(prod(extent)).reshape(extent)
    at = call.builder.constant(np.concatenate([places[tap].ravel() for tap in window.taps(counts)]), "int64")
    values = x.reshape(*planes, at.shape[0])
    zeros = call.builder.full((*planes, prod(extent)), 0, x.dtype)
    frame = zeros.apply("ScatterElements", at.broadcast_to(values.dims), values, axis=2, reduction="add")
    return frame.reshape(*planes, *extent)[window.interior(op.output_size)]


@converts(Correlation, floats_only=True)
def correlation(call: Call[Correlation], a: Value, b: Value) -> Value:
    op = call.op
    sizes = a.dims[2:]
    first, second = (x.padded([(op.pad_size,) * 2] * 2) for x in (a, b))
    first = first[op.first_part(sizes)]
    others = [second[part] for part in op.displaced_parts(sizes)]
    terms = (first * other if op.is_multiply else abs(first - other) for other in others)
    by_pixel = stack([term.reduce("Mean", [1], keepdims=False) for term in terms], 1)
    return by_pixel.apply("AveragePool", kernel_shape=op.window.kernel, strides=op.window.stride)


def _neighbours(positions: Value, size: int, fades: bool) -> list[tuple[Value, Value]]:
    """Return the pixels on both sides, with their weights. Outside, the image fades to zero or ends at once."""
    inside = None if fades else ((positions >= 0) & (positions < size)).astype(positions.dtype)
    positions = positions.clip(-2, size + 1) if fades else positions.clip(0, size - 1)
    low = positions.floor()
    pairs = []
    for place, weight in ((low, 1 - (positions - low)), (low + 1, positions - low)):
        counted = inside or ((place >= 0) & (place < size)).astype(positions.dtype)
        pairs.append((place.clip(0, size - 1).astype("int64"), weight * counted))
    return pairs


def _weighted(pixels: Value, weights: Value) -> Value:
    """A pixel that stands in for one outside the image has no weight, and must not pass on its NaN."""
    return weights.equals(0).where(0, pixels * weights)


@converts(DeformableConvolution, floats_only=True)
def deformable_convolution(call: Call[DeformableConvolution], *inputs: Value) -> Value:
    op = call.op
    x, offset = inputs[:2]
    batch = x.dims[0]
    groups = op.num_deformable_group
    is_modulated = "mask" in op.inputs
    channels, *sizes = fixed(x.dims[1:], "channels and spatial sizes")
    counts = op.window.counts(tuple(sizes))
    offset = offset.reshape(batch, groups, op.taps, 2, prod(counts))
    taps = np.indices(op.kernel).reshape(2, -1, 1)
    windows = np.indices(counts).reshape(2, 1, -1)
    _, stride, dilate, pad = op.window
    rows, columns = (
        _neighbours(
            (offset.take(axis, 3) + (windows[axis] * stride[axis] + taps[axis] * dilate[axis] - pad[axis])).reshape(
                batch, groups, 1, -1
            ),
            sizes[axis],
            is_modulated,
        )
        for axis in (0, 1)
    )
    pixels = x.reshape(batch, groups, channels // groups, prod(sizes))
    dims = (*pixels.dims[:3], op.taps * prod(counts))
    corners = (
        _weighted(take_along(pixels, (row * sizes[1] + column).broadcast_to(dims), 3), down * across)
        for (row, down), (column, across) in product(rows, columns)
    )
    samples = reduce(add, corners)
    if is_modulated:
        samples = samples * inputs[2].reshape(batch, groups, 1, -1)
    filters = inputs[op.weight_index].reshape(op.num_group, op.num_filter // op.num_group, -1)
    y: Value = (filters @ samples.reshape(batch, op.num_group, -1, prod(counts))).reshape(batch, op.num_filter, *counts)
    return y if op.no_bias else y + inputs[-1].expand_dims(1, 2)
