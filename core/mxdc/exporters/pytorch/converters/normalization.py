"""Normalisation and softmax."""

from __future__ import annotations

from mxdc.exporters.pytorch.converters.layers import dtype_option
from mxdc.exporters.pytorch.draft import Operand, cast
from mxdc.exporters.pytorch.registry import Call, converts
from mxdc.exporters.pytorch.spelling import call_of, moved, number, one_or_all, real, reshaped, unless
from mxdc.exporters.registry import Refusal
from mxdc.lazy import np
from mxdc.ops.common.axes import axis_of, without
from mxdc.ops.nn.local_norms import LRN, L2Normalization, Standardizing
from mxdc.ops.nn.masked_softmax import MaskedSoftmax
from mxdc.ops.nn.normalization import BatchNormalizing, LayerNorm
from mxdc.ops.nn.softmax import SoftmaxActivation, SoftmaxLike

# The text is a key of the JSON report.
_UNBIASED = (
    "BatchNorm's running variance takes in n / (n - 1) times the variance of a batch with n values to a channel, where "
    "MXNet on a CPU takes in the variance itself. Outputs and gradients in training do not depend on it."
)


def _eps_option(eps: float) -> object:
    return unless(real(eps), "1e-05")


@converts(BatchNormalizing, floats_only=True)
def batch_norm(
    call: Call[BatchNormalizing], x: Operand, gamma: Operand, beta: Operand, mean: Operand, var: Operand
) -> str:
    op = call.op
    if not 2 <= x.ndim <= 5:
        raise Refusal("exports for data of 2 to 5 dimensions")
    if op.eps == 0:
        raise Refusal("has an `eps` of 0, which PyTorch does not take")
    axis = axis_of(op.axis, x.ndim)
    momentum = round(1 - op.momentum, 12)  # MXNet's is the share of the old value, and PyTorch's that of the new
    options = {"eps": _eps_option(op.eps), "momentum": unless(real(momentum), 0.1)}
    scale = None if op.fix_gamma else gamma
    data = moved(x, axis, 1)
    if slots := call.slots(weight=scale, bias=beta, running_mean=mean, running_var=var):
        constants = {"num_batches_tracked": np.zeros((), "int64")}
        if op.fix_gamma:
            constants["weight"] = np.ones(beta.shape, beta.dtype)
        layer = "GlobalStatsBatchNorm" if op.use_global_stats else f"nn.BatchNorm{max(x.ndim - 2, 1)}d"
        constructor = call_of(layer, beta.shape[0], **options, dtype=dtype_option(beta))
        y = f"{call.layer(constructor, slots, constants)}({data})"
    else:
        training = None if op.use_global_stats else "self.training"
        y = call_of("F.batch_norm", data, mean, var, str(scale), beta, training=training, **options)
    if not op.use_global_stats:
        call.remark(_UNBIASED)
    if op.name == "_contrib_SyncBatchNorm":
        call.remark("To share statistics among devices, apply `nn.SyncBatchNorm.convert_sync_batchnorm`.")
    y = moved(y, 1, axis)
    return f"F.relu({y})" if op.name.endswith("ReLU") else y


@converts(LayerNorm, floats_only=True)
def layer_norm(call: Call[LayerNorm], x: Operand, gamma: Operand, beta: Operand) -> str:
    axis = axis_of(call.op.axis, x.ndim)
    data = moved(x, axis, x.ndim - 1)
    eps = _eps_option(call.op.eps)
    if slots := call.slots(weight=gamma, bias=beta):
        y = f"{call.layer(call_of('nn.LayerNorm', gamma.shape[0], eps=eps, dtype=dtype_option(gamma)), slots)}({data})"
    else:
        y = call_of("F.layer_norm", data, f"{gamma}.shape", gamma, beta, eps=eps)
    return moved(y, x.ndim - 1, axis)


@converts(Standardizing, floats_only=True)
def group_norm(call: Call[Standardizing], x: Operand, gamma: Operand, beta: Operand) -> str:
    channels = x.size(1)
    groups = call.op.groups(channels)
    eps = _eps_option(call.op.eps)
    if gamma.shape != (channels,):  # Before 2.0, MXNet has a scale for each group.
        spread = (f"{vector}.repeat_interleave({channels // groups})" for vector in (gamma, beta))
        return call_of("F.group_norm", x, groups, *spread, eps=eps)
    slots = call.slots(weight=gamma, bias=beta)
    if not slots:
        return call_of("F.group_norm", x, groups, gamma, beta, eps=eps)
    constructor = call_of("nn.GroupNorm", groups, channels, eps=eps, dtype=dtype_option(gamma))
    if call.op.name == "InstanceNorm" and 3 <= x.ndim <= 5:
        constructor = call_of(
            f"nn.InstanceNorm{x.ndim - 2}d", channels, eps=eps, affine=True, dtype=dtype_option(gamma)
        )
    return f"{call.layer(constructor, slots)}({x})"


@converts(L2Normalization, floats_only=True)
def l2_normalization(call: Call[L2Normalization], x: Operand) -> str:
    """`F.normalize` bounds the norm from below, where MXNet adds `eps` under the root."""
    axes = call.op.axes(x.ndim)
    squares = f"{x}.square().sum({one_or_all(axes)}, keepdim=True)" if axes else f"{x}.square()"
    return f"{x} / ({squares} + {number(call.op.eps)}).sqrt()"


@converts(LRN, floats_only=True)
def local_response(call: Call[LRN], x: Operand) -> str:
    op = call.op
    if x.ndim < 3:
        raise Refusal("exports for data of 3 or more dimensions")
    options = {"alpha": real(op.alpha), "beta": real(op.beta), "k": real(op.knorm)}
    return f"{call.layer(call_of('nn.LocalResponseNorm', op.nsize, **options))}({x})"


@converts(SoftmaxLike, floats_only=True)
def softmax(call: Call[SoftmaxLike], x: Operand, length: Operand | None = None) -> str:
    op = call.op
    working = max(x.dtype, call.dtype)  # The names of floats sort by width.
    widens_half = x.dtype == "float16" != call.dtype and op.dialect.version < 20000
    if widens_half and op.name != "log_softmax" and length is None:
        return cast(f"half_softmax({x}, {op.axis}, {real(op.scale)})", call.dtype)
    scores = x.to(working)
    if op.temperature not in (None, 1):
        scores = f"{scores} / {number(op.temperature)}"
    if length is None:
        result = f"F.{op.name}({scores}, dim={op.axis})"
    else:
        axis, last = axis_of(op.axis, x.ndim), x.ndim - 1
        lengths = length if length.ndim == last else reshaped(length, without(x.dims, [axis]))
        result = moved(f"masked_softmax({moved(f'({scores})', axis, last)}, {lengths})", last, axis)
    return cast(result, call.dtype) if working != call.dtype else result


@converts(SoftmaxActivation, floats_only=True)
def softmax_activation(call: Call[SoftmaxActivation], x: Operand) -> str:
    return f"F.softmax({x}, dim={call.op.axis})"


@converts(MaskedSoftmax, floats_only=True)
def masked_softmax(call: Call[MaskedSoftmax], x: Operand, mask: Operand) -> str:
    op = call.op
    hidden = call.let("hidden", f"~{mask.to('bool')}")
    scores = f"({x} * {number(op.scale)})" if op.scale != 1 else x
    method, filling = ("log_softmax", "-torch.inf") if "log" in op.name else ("softmax", 0)
    return f"{scores}.masked_fill({hidden}, -torch.inf).{method}({op.axis}).masked_fill({hidden}, {filling})"


@converts("softmax_cross_entropy", floats_only=True)
def cross_entropy(call: Call, x: Operand, label: Operand) -> str:
    return call.with_rank(f'F.cross_entropy({x}, {label.to("int64")}, reduction="sum")', 0)
