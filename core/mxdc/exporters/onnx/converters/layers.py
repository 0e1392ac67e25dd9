"""Convolution, pooling, normalisation, softmax and the loss heads."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, prod
from typing import Any

from mxdc.arrays import ITEM_SIZES, Spec
from mxdc.exporters.onnx.converters.functions import cbrt, real
from mxdc.exporters.onnx.converters.indexing import one_hot_mask
from mxdc.exporters.onnx.registry import Call, converts
from mxdc.exporters.onnx.values import Dim, Value, fixed, larger
from mxdc.exporters.registry import Refusal
from mxdc.lazy import np
from mxdc.ops.common.axes import with_size
from mxdc.ops.common.windows import Window
from mxdc.ops.nn.convolution import Convolution, Convolving, Deconvolution
from mxdc.ops.nn.local_norms import LRN, L2Normalization, Standardizing
from mxdc.ops.nn.loss import SoftmaxOutput
from mxdc.ops.nn.masked_softmax import MaskedSoftmax
from mxdc.ops.nn.normalization import BatchNormalizing, LayerNorm
from mxdc.ops.nn.pooling import Pooling
from mxdc.ops.nn.softmax import SoftmaxActivation, SoftmaxLike


def _channels_first(call: Call[Convolving | Pooling], x: Value) -> Value:
    return x.moveaxis(-1, 1) if call.op.channels_last else x


def _own_layout(call: Call[Convolving | Pooling], x: Value) -> Value:
    return x.moveaxis(1, -1) if call.op.channels_last else x


def window_attributes(window: Window) -> dict[str, Any]:
    return {"kernel_shape": window.kernel, "strides": window.stride, "pads": window.pad * 2, "dilations": window.dilate}


@converts(Convolution, keeps_half=True, floats_only=True)
def convolution(call: Call[Convolution], x: Value, weight: Value, *bias: Value) -> Value:
    attributes = window_attributes(call.op.window)
    x, weight = _channels_first(call, x), _channels_first(call, weight)
    return _own_layout(call, x.apply("Conv", weight, *bias, group=call.op.num_group, **attributes))


@converts(Deconvolution, keeps_half=True, floats_only=True)
def deconvolution(call: Call[Deconvolution], x: Value, weight: Value, *bias: Value) -> Value:
    op = call.op
    x = _channels_first(call, x)
    window, extra = op.padding(
        fixed(x.dims[2:], "spatial sizes, since it has a `target_shape`") if op.target_shape else ()
    )
    attributes = window_attributes(window) | {"group": op.num_group, "output_padding": extra if any(extra) else None}
    return _own_layout(call, x.apply("ConvTranspose", _channels_first(call, weight), *bias, **attributes))


def _frame(op: Pooling, x: Value) -> list[tuple[int, Dim]]:
    """Return the padding that holds every window."""
    sizes = x.dims[2:]
    return [
        (pad, pad if op.pooling_convention == "valid" else larger((count - 1) * step + span - size - pad, pad))
        for size, count, step, span, pad in zip(sizes, op.geometry(sizes)[1], op.stride, op.kernel, op.pad, strict=True)
    ]


def _pool(op: Pooling, op_type: str, x: Value, **attributes: Any) -> Value:
    return x.apply(op_type, kernel_shape=op.kernel, strides=op.stride, **attributes)


def _is_plain(op: Pooling, frame: Sequence[tuple[int, Dim]]) -> bool:
    """Tell whether ONNX's pooling can do the padding, which must be symmetric and less than the kernel."""
    return all(before == after and before < size for (before, after), size in zip(frame, op.kernel, strict=True))


def _maxima(op: Pooling, x: Value) -> Value:
    frame = _frame(op, x)
    if _is_plain(op, frame) and not (op.first_version and any(op.pad)):
        return _pool(op, "MaxPool", x, pads=op.pad * 2)
    starts_inside = all(step + pad <= size for step, pad, size in zip(op.stride, op.pad, op.kernel, strict=True))
    if op.pooling_convention == "full" and starts_inside and not op.first_version:
        return _pool(op, "MaxPool", x, pads=op.pad * 2, ceil_mode=1)
    lowest = float(np.finfo(x.dtype).min) if x.is_float else int(np.iinfo(x.dtype).min)
    return _pool(op, "MaxPool", x.padded(frame, 0 if op.first_version else lowest))


def _means(op: Pooling, x: Value) -> Value:
    """Average over whole windows, with zeros wherever they leave the data."""
    frame = _frame(op, x)
    if _is_plain(op, frame):
        return _pool(op, "AveragePool", x, pads=op.pad * 2, count_include_pad=1)
    return _pool(op, "AveragePool", x.padded(frame))


def _averages(op: Pooling, x: Value) -> Value:
    frame = _frame(op, x)
    counts_padding = op.count_include_pad is not False
    if op.first_version:
        return _means(op, x)
    if _is_plain(op, frame):
        return _pool(op, "AveragePool", x, pads=op.pad * 2, count_include_pad=int(counts_padding))
    margins = op.pad if counts_padding else (0,) * len(frame)
    counted = x.builder.full(
        (1, 1, *(size + 2 * pad for size, pad in zip(x.dims[2:], margins, strict=True))), 1, x.dtype
    )
    rest = [(before - pad, after - pad) for (before, after), pad in zip(frame, margins, strict=True)]
    shares = _pool(op, "AveragePool", counted.padded(rest))
    return _means(op, x) / shares.maximum(1 / prod(op.kernel))


def pooled_globally(x: Value, kind: str) -> Value:
    """`kind` is "Mean" or "Max"."""
    if x.dtype not in ("float16", "float32") or not 3 <= x.ndim <= 5:
        return x.reduce(kind, range(2, x.ndim))
    return x.apply("GlobalAveragePool" if kind == "Mean" else "GlobalMaxPool")


@converts(Pooling, keeps_half=True)
def pooling(call: Call[Pooling], x: Value) -> Value:
    op = call.op
    x = _channels_first(call, x)
    if op.pool_type == "max":
        return _own_layout(call, pooled_globally(x, "Max") if op.global_pool else _maxima(op, x))
    if not x.is_float and ITEM_SIZES[x.dtype] < 4:
        raise Refusal(f"sums in {x.dtype}, which wraps around")
    whole = not x.is_float
    power = op.p_value if op.pool_type == "lp" else 1
    x = x.astype("float32") if whole or (x.dtype == "float16" and op.pool_type != "avg") else x
    if op.pool_type == "avg":
        result = pooled_globally(x, "Mean") if op.global_pool else _averages(op, x)
    else:
        x = x if power == 1 else x**power
        result = x.reduce("Sum", range(2, x.ndim)) if op.global_pool else _means(op, x) * prod(op.kernel)
    if whole:
        result = result.apply("Round")
    if power != 1:
        result = result.sqrt() if power == 2 else cbrt(result)
    return _own_layout(call, result)


def _along(vector: Value, axis: int, rank: int) -> Value:
    return vector.expand_dims(*range(1, rank - axis % rank))


@converts(BatchNormalizing, floats_only=True)
def batch_norm(
    call: Call[BatchNormalizing], x: Value, gamma: Value, beta: Value, mean: Value, var: Value
) -> list[Value]:
    op = call.op
    if op.fix_gamma:
        gamma = call.builder.constant(np.ones(fixed(gamma.dims, "channels")), gamma.dtype, gamma.name)
    gamma, beta, mean, var = (vector.astype(x.dtype) for vector in (gamma, beta, mean, var))
    inverse_std = 1 / (var + op.eps).sqrt()
    if op.axis % x.ndim == 1:
        y = x.apply("BatchNormalization", gamma, beta, mean, var, epsilon=float(op.eps))
    else:
        mean_, scale, shift = (_along(vector, op.axis, x.ndim) for vector in (mean, gamma * inverse_std, beta))
        y = (x - mean_) * scale + shift
    return [y.apply("Relu") if op.name.endswith("ReLU") else y, mean, inverse_std if op.var_is_inverse_std else var]


def _standardized(x: Value, axis: int, eps: float) -> tuple[Value, Value, Value]:
    mean = x.reduce("Mean", [axis])
    centred = x - mean
    deviation = ((centred * centred).reduce("Mean", [axis]) + eps).sqrt()
    return centred / deviation, mean, deviation


@converts(LayerNorm, floats_only=True)
def layer_norm(call: Call[LayerNorm], x: Value, gamma: Value, beta: Value) -> list[Value]:
    axis = call.op.axis % x.ndim
    eps = float(call.op.eps)
    unit, mean, deviation = _standardized(x, axis, eps)
    if axis == x.ndim - 1 and x.dtype == "float32":
        return [x.apply("LayerNormalization", gamma, beta, axis=-1, epsilon=eps), mean, deviation]
    return [unit * _along(gamma, axis, x.ndim) + _along(beta, axis, x.ndim), mean, deviation]


@converts(Standardizing, floats_only=True)
def group_norm(call: Call[Standardizing], x: Value, gamma: Value, beta: Value) -> list[Value]:
    op = call.op
    batch, channels = x.dims[:2]
    if op.name == "InstanceNorm" and x.ndim > 2 and x.dtype == "float32":
        return [x.apply("InstanceNormalization", gamma, beta, epsilon=float(op.eps))]
    unit, mean, deviation = _standardized(x.reshape(batch, op.groups(channels), -1), 2, op.eps)
    y = unit.reshape(batch, gamma.dims[0], -1) * gamma.expand_dims(1) + beta.expand_dims(1)
    return [y.reshape(x.dims), mean.squeeze(2), deviation.squeeze(2)]


@converts(L2Normalization, floats_only=True)
def l2_normalization(call: Call[L2Normalization], x: Value) -> Value:
    return x / ((x * x).reduce("Sum", call.op.axes(x.ndim)) + float(call.op.eps)).sqrt()


@converts(LRN, floats_only=True)
def local_response(call: Call[LRN], x: Value) -> Value:
    op = call.op
    if x.ndim == 4 and x.dtype == "float32" and op.alpha > 0 and op.beta > 0:
        return x.apply("LRN", alpha=float(op.alpha), beta=float(op.beta), bias=float(op.knorm), size=op.nsize)
    squares = (x * x).padded([(op.nsize // 2,) * 2, *[(0, 0)] * (x.ndim - 2)])
    first, *others = (squares.cut(1, start, start + 1 - op.nsize or None) for start in range(op.nsize))
    return x * (sum(others, first) * float(op.alpha / op.nsize) + float(op.knorm)) ** -float(op.beta)


def _masked(x: Value, mask: Value, axis: int, logarithm: bool = False) -> Value:
    scores = mask.where(x, -inf)
    scores = scores - scores.reduce("Max", [axis]).maximum(float(np.finfo(x.dtype).min))
    weights = mask.where(scores.exp(), 0)
    total = weights.reduce("Sum", [axis]).maximum(1)
    return scores - total.log() if logarithm else weights / total


def _softmax_in_half(x: Value, axis: int, scale: float) -> Value:
    """MXNet 1.x rounds the exponents, each partial sum and the result to float16, which a wider output shows."""
    x = x if scale > 0 else -x
    powers = ((x - x.reduce("Max", [axis])).astype("float16").astype(x.dtype) * abs(scale)).exp()
    terms = powers.moveaxis(axis, 0)
    zero = x.builder.full(terms.dims[1:], 0, "float16")
    body = x.builder.body(
        lambda total, term: [(total.astype(x.dtype) + term).astype("float16")], [zero, Spec(zero.shape, x.dtype)]
    )
    (total,) = x.builder.declared("Scan", [zero, terms], [zero], body=body, num_scan_inputs=1)
    return (powers / total.astype(x.dtype).expand_dims(axis)).astype("float16")


@converts(SoftmaxLike)
def softmax(call: Call[SoftmaxLike], x: Value, length: Value | None = None) -> Value:
    op = call.op
    is_rounded = x.dtype == "float16" != call.dtype and op.dialect.version < 20000 and op.name != "log_softmax"
    x = x.astype("float64" if "float64" in (x.dtype, call.dtype) else "float32")
    x = x if x.ndim else x.reshape(1)
    axis = op.axis % x.ndim
    if length is None and is_rounded:
        return _softmax_in_half(x, axis, op.scale)
    x = x if op.scale == 1 else x * op.scale
    if length is None:
        return x.apply("LogSoftmax" if op.name == "log_softmax" else "Softmax", axis=axis)
    places = _along(call.builder.arange(x.dims[axis]), axis, x.ndim)
    return _masked(x, places < length.astype("int64").reshape(with_size(x.dims, axis, 1)), axis)


@converts(MaskedSoftmax)
def masked_softmax(call: Call[MaskedSoftmax], x: Value, mask: Value) -> Value:
    return _masked(real(x) * call.op.scale, mask, call.op.axis, "log" in call.op.name)


@converts(SoftmaxActivation, floats_only=True)
def softmax_activation(call: Call[SoftmaxActivation], x: Value) -> Value:
    return x.apply("Softmax", axis=call.op.axis)


@converts("softmax_cross_entropy", floats_only=True)
def cross_entropy(call: Call, x: Value, label: Value) -> Value:
    chosen = one_hot_mask(label, x.dims[1]).where(x.apply("Softmax", axis=1), 0).reduce("Sum", [1], keepdims=False)
    return -chosen.maximum(1e-8).log().reduce("Sum", [0])


@converts(SoftmaxOutput, reads=1, floats_only=True)
def softmax_output(call: Call[SoftmaxOutput], x: Value) -> Value:
    if call.op.multi_output or call.op.preserve_shape or x.ndim == 2:
        return x.apply("Softmax", axis=1 if call.op.multi_output else -1)
    return x.apply("Flatten", axis=1).apply("Softmax", axis=-1).reshape(x.dims)


@converts("WarpCTC", reads=1, floats_only=True)
def ctc_output(call: Call, x: Value) -> Value:
    return x.apply("Softmax", axis=-1)


@converts("LogisticRegressionOutput", reads=1, floats_only=True)
def logistic_output(call: Call, x: Value) -> Value:
    return x.apply("Sigmoid")


@converts(
    "LinearRegressionOutput MAERegressionOutput SVMOutput MakeLoss make_loss IdentityAttachKLSparseReg",
    reads=1,
    keeps_half=True,
)
def own_prediction(call: Call, x: Value) -> Value:
    return x
