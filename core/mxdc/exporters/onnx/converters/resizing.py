"""Resizing and warping feature maps, and the image transforms."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add

from mxdc.exporters.onnx.converters.functions import real
from mxdc.exporters.onnx.converters.layers import pooled_globally, window_attributes
from mxdc.exporters.onnx.registry import Call, converts
from mxdc.exporters.onnx.values import Dim, Size, Value, concatenate, fixed, shape_of, stack
from mxdc.ir.shapes import is_known
from mxdc.lazy import np
from mxdc.ops.vision.image_resizing import AREA, LINEAR, both_taps
from mxdc.ops.vision.images import ImageCrop, ImageResize, Normalize
from mxdc.ops.vision.interpolation import Taps
from mxdc.ops.vision.resize import BilinearResize, UpSampling
from mxdc.ops.vision.warping import GridGenerator, SpatialTransformer


def _resized(x: Value, sizes: Sequence[Dim], **attributes: str) -> Value:
    dims = (*x.dims[:2], *sizes)
    return x.apply("Resize", None, None, dims, shape=shape_of(dims), **attributes)


def _new_sizes(call: Call[BilinearResize], x: Value, like: Value | None) -> Sequence[Dim]:
    op = call.op
    if like is not None:
        return like.dims[2:]
    if is_known(call.shape[2:]):
        return call.shape[2:]
    if op.mode not in ("size", "odd_scale"):
        return list(op.new_sizes([x.dims]))
    sizes = []
    for size, scale in zip(x.dims[2:], (op.scale_height, op.scale_width), strict=True):
        odd = size % 2 if op.mode == "odd_scale" else 0
        sizes.append(Size((call.builder.scalar(size - odd, "float32") * scale).astype("int64")) + odd)
    return sizes


def _mixed(x: Value, taps: Taps, axis: int) -> Value:
    """Do what `Taps.apply` does to an array."""
    weights = taps.weights.reshape(len(taps.weights), *(1,) * (x.ndim - 1 - axis), -1)
    terms = (x.take(taps.indices[:, tap], axis) * weights[..., tap] for tap in range(taps.indices.shape[1]))
    total: Value = reduce(add, terms)
    return total


@converts(BilinearResize, floats_only=True)
def bilinear_resize(call: Call[BilinearResize], x: Value, like: Value | None = None) -> Value:
    sizes = _new_sizes(call, x, like)
    if x.dtype != "float32" or (1 in sizes and not call.op.align_corners):  # runtimes differ on a single pixel
        for axis, size, new_size in zip((2, 3), fixed(x.dims[2:]), fixed(sizes), strict=True):
            x = _mixed(real(x), call.op.taps(size, new_size), axis)
        return x
    mapping = "align_corners" if call.op.align_corners else "pytorch_half_pixel"
    return _resized(x, sizes, mode="linear", coordinate_transformation_mode=mapping)


def _bin_means(x: Value, bins: int) -> Value:
    """Average along the last axis. It gathers, since a product with a matrix would spread a NaN to every bin."""
    size = x.dims[-1]
    edges = x.builder.arange(bins + 1).expand_dims(1) * size
    starts, ends = edges[:-1] / bins, (edges[1:] + (bins - 1)) / bins
    places: Value = starts + x.builder.arange(size // bins + 2)
    totals: Value = (places < ends).where(x.take(places.minimum(size - 1), -1), 0).reduce("Sum", [-1], keepdims=False)
    return totals.apply("Div", (ends - starts).squeeze(1).astype(x.dtype))


@converts("_contrib_AdaptiveAvgPooling2D", floats_only=True)
def adaptive_pooling(call: Call, x: Value) -> Value:
    x = real(x)
    rows, columns = call.shape[2:]
    if rows == columns == 1:
        return pooled_globally(x, "Mean")
    if x.shape[2] % rows == 0 and x.shape[3] % columns == 0 and x.dtype == "float32":
        kernel = x.shape[2] // rows, x.shape[3] // columns
        return x.apply("AveragePool", kernel_shape=kernel, strides=kernel)
    return _bin_means(_bin_means(x, columns).swapaxes(2, 3), rows).swapaxes(2, 3)


def _repeated(x: Value, factors: Sequence[Dim]) -> Value:
    """Repeat each pixel down and across."""
    if all(factor == 1 for factor in factors):
        return x
    sizes = [size * factor for size, factor in zip(x.dims[2:], factors, strict=True)]
    if x.dtype not in ("float16", "float32"):  # runtimes resize few other dtypes
        for axis, size, factor in zip((2, 3), sizes, factors, strict=True):
            x = x.take(x.builder.arange(size) / factor, axis)
        return x
    nearest = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    if not is_known(shape_of(factors)):
        return _resized(x, sizes, **nearest)
    scales = x.builder.constant([1, 1, *factors], "float32")
    return x.apply("Resize", None, scales, shape=shape_of((*x.dims[:2], *sizes)), **nearest)


@converts(UpSampling)
def upsampling(call: Call[UpSampling], *inputs: Value) -> Value:
    op = call.op
    if op.learned:
        (groups,) = fixed(inputs[1].dims[:1], "channels")
        return inputs[0].apply("ConvTranspose", inputs[1], group=groups, **window_attributes(op.window))
    height, width = (size * op.scale for size in inputs[0].dims[2:])
    factors = (op.scale, op.scale)
    parts = [_repeated(inputs[0], factors)]
    parts += [_repeated(x, (height // x.dims[2], width // x.dims[3])) for x in inputs[1:]]
    return sum(parts[1:], parts[0]) if op.multi_input_mode == "sum" else concatenate(parts, 1)


@converts("BilinearSampler", floats_only=True)
def sample(call: Call, x: Value, grid: Value) -> Value:
    return x.apply("GridSample", grid.moveaxis(1, -1), align_corners=1, mode="bilinear", padding_mode="zeros")


@converts(GridGenerator, floats_only=True)
def grid(call: Call[GridGenerator | SpatialTransformer], x: Value) -> Value:
    if call.op.transform_type == "affine":
        points = x.reshape(-1, 2, 3) @ call.builder.constant(call.op.homogeneous_grid(x.dtype))
        return points.reshape(x.dims[0], 2, *call.op.target_shape)
    builder = call.builder
    height, width = x.dims[2:]
    across = (x.take(0, 1) + builder.arange(width, x.dtype)) / (width - 1)
    down = (x.take(1, 1) + builder.arange(height, x.dtype).expand_dims(1)) / (height - 1)
    return stack([across, down], 1) * 2 - 1


@converts(SpatialTransformer, floats_only=True)
def spatial_transformer(call: Call[SpatialTransformer], x: Value, theta: Value) -> Value:
    return sample(call, x, grid(call, theta))


@converts("_image_to_tensor")
def to_tensor(call: Call, x: Value) -> Value:
    return x.moveaxis(-1, -3).astype("float32") / 255


@converts(Normalize)
def normalize(call: Call[Normalize], x: Value) -> Value:
    fixed(x.dims[-3:-2], "channels")
    x = x if x.is_float else x.astype("float32")
    mean, std = (call.builder.constant(call.op.per_channel(numbers, x)) for numbers in (call.op.mean, call.op.std))
    return (x - mean) / std


@converts(ImageCrop, keeps_half=True)
def crop_image(call: Call[ImageCrop], x: Value) -> Value:
    op = call.op
    return x[..., op.y : op.y + op.height, op.x : op.x + op.width, :]


def _in_fixed_point(x: Value, rows: Taps, columns: Taps) -> Value:
    """Resize bytes in OpenCV's fixed-point arithmetic. No value is negative, so dividing is shifting."""
    across = _mixed(x.astype("int32"), columns._replace(weights=np.rint(columns.weights * 2048)), x.ndim - 2) / 16
    weights = x.builder.constant(np.rint(rows.weights * 2048)[:, :, None, None], "int32")
    upper, lower = (across.take(rows.indices[:, tap], -3) * weights.take(tap, 1) / 65536 for tap in (0, 1))
    return (upper + lower + 2) / 4


@converts(ImageResize)
def resize_image(call: Call[ImageResize], x: Value) -> Value:
    sizes = fixed(x.dims[-3:-1], "image sizes")
    new_sizes = call.shape[-3:-1]
    method = call.op.interp
    if sizes == new_sizes:
        return x
    rows, columns = both_taps(sizes, new_sizes, method)
    if x.dtype == "uint8" and (method != AREA or np.any(np.less(sizes, new_sizes))):
        if method in (LINEAR, AREA):
            return _in_fixed_point(x, rows, columns)
        rows, columns = (taps._replace(weights=np.rint(taps.weights * 2048) / 2048) for taps in (rows, columns))
    mixed = _mixed(_mixed(real(x), rows, x.ndim - 3), columns, x.ndim - 2)
    return mixed if x.is_float else mixed.apply("Round").clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
