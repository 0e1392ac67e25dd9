"""Pooling and resizing."""

from __future__ import annotations

from math import prod

from mxdc.exporters.pytorch.converters.layers import dtype_option
from mxdc.exporters.pytorch.draft import Operand
from mxdc.exporters.pytorch.registry import Call, converts
from mxdc.exporters.pytorch.spelling import call_of, number, one_or_all, real, tuple_of, unless
from mxdc.exporters.registry import Refusal
from mxdc.ops.nn.pooling import Pooling
from mxdc.ops.vision.resize import BilinearResize, UpSampling


def _rounds_up(op: Pooling) -> bool:
    return op.pooling_convention == "full" and set(op.stride) != {1}


def _is_plain(op: Pooling) -> bool:
    """Tell whether PyTorch's layer has the same windows at every size. It drops one that starts past the data."""
    return all(
        2 * pad <= kernel and (step + pad <= kernel or not _rounds_up(op))
        for kernel, step, pad in zip(op.kernel, op.stride, op.pad, strict=True)
    )


def _plain_layer(call: Call[Pooling], kind: str, x: str, **options: object) -> str:
    op = call.op
    constructor = call_of(
        f"nn.{kind}Pool{len(op.kernel)}d",
        one_or_all(op.kernel),
        stride=unless(one_or_all(op.stride), one_or_all(op.kernel)),
        padding=unless(one_or_all(op.pad), 0),
        ceil_mode=_rounds_up(op) or None,
        **options,
    )
    return f"{call.layer(constructor)}({x})"


def _padded(op: Pooling, x: str, value: str | None = None) -> str:
    if _rounds_up(op):
        return call_of("pad_for_pooling", x, list(op.kernel), list(op.stride), list(op.pad), value=value)
    return call_of("F.pad", x, [pad for pad in reversed(op.pad) for _ in range(2)], value=value)


def _over_windows(op: Pooling, kind: str, x: str) -> str:
    return f"F.{kind}_pool{len(op.kernel)}d({x}, {one_or_all(op.kernel)}, stride={one_or_all(op.stride)})"


def _averages(call: Call[Pooling], x: str) -> str:
    op = call.op
    counts_padding = op.count_include_pad is not False
    if _is_plain(op):
        return _plain_layer(call, "Avg", x, count_include_pad=None if counts_padding or not any(op.pad) else False)
    counted = _padded(op, f"torch.ones_like({x})")
    if counts_padding and any(op.pad):
        counted = call_of(
            "F.pad", f"torch.ones_like({x})", [pad for pad in reversed(op.pad) for _ in range(2)], value=1.0
        )
        if _rounds_up(op):
            counted = call_of("pad_for_pooling", counted, list(op.kernel), list(op.stride), [0 for _ in op.pad])
    shares = call.let("shares", _over_windows(op, "avg", counted))
    return f"{_over_windows(op, 'avg', _padded(op, x))} / {shares}.clamp(min=1 / {prod(op.kernel)})"


def _global(call: Call[Pooling], x: str, rank: int) -> str:
    if call.op.pool_type in ("sum", "lp"):
        return f"{x}.sum({one_or_all(range(2, 2 + rank))}, keepdim=True)"
    return f"{call.layer(f'nn.Adaptive{call.op.pool_type.title()}Pool{rank}d(1)')}({x})"


def _windows(call: Call[Pooling], x: str) -> str:
    op = call.op
    if op.pooling_convention == "same":
        raise Refusal("has the convention `same`")
    if op.pool_type == "avg":
        return _averages(call, x)
    if op.pool_type in ("sum", "lp"):
        return f"{_over_windows(op, 'avg', _padded(op, x))} * {prod(op.kernel)}"
    if _is_plain(op):
        return _plain_layer(call, "Max", x)
    return _over_windows(op, "max", _padded(op, x, "-torch.inf")) + ".nan_to_num(torch.nan, torch.inf)"


@converts(Pooling, floats_only=True)
def pooling(call: Call[Pooling], x: Operand) -> str:
    op = call.op
    if op.pool_type == "lp" and op.p_value == 3:
        raise Refusal("has a `p_value` of 3")
    if op.first_version and not op.global_pool and (any(op.pad) or op.pooling_convention != "valid"):
        raise Refusal("pads in the way of the first version")
    data = call.let("input", f"{x}.movedim(-1, 1)") if op.channels_last else str(x)
    power = op.p_value if op.pool_type == "lp" else 1
    data = data if power == 1 else f"({data} ** {power})"
    result = _global(call, data, x.ndim - 2) if op.global_pool else _windows(call, data)
    result = result if power == 1 else f"({result}) ** (1 / {power})"
    return f"({result}).movedim(1, -1)" if op.channels_last else result


@converts("_contrib_AdaptiveAvgPooling2D", floats_only=True)
def adaptive_pooling(call: Call, x: Operand) -> str:
    return f"{call.layer(f'nn.AdaptiveAvgPool2d({one_or_all(call.shape[2:])})')}({x})"


@converts(BilinearResize, floats_only=True)
def bilinear_resize(call: Call[BilinearResize], x: Operand, like: Operand | None = None) -> str:
    op = call.op
    if like is not None:
        size = f"{like}.shape[2:]"
    elif op.mode.startswith("to_"):
        sign, parity = "+" if op.mode.endswith("up") else "-", " + 1" * ("odd" in op.mode)
        size = tuple_of(f"{dim} {sign} ({dim}{parity}) % 2" for dim in x.dims[2:])
    elif op.mode != "size":
        raise Refusal(f"has the mode `{op.mode}`")
    elif op.scale_height is None:
        size = tuple_of((op.height, op.width))
    else:
        scales = (op.scale_height, op.scale_width or 0)
        if any(scale * 1024 % 1 for scale in scales):
            raise Refusal("has a scale whose product with a size MXNet rounds in its own way")
        size = tuple_of(f"int({dim} * {number(scale)})" for dim, scale in zip(x.dims[2:], scales, strict=True))
    if not op.align_corners and 1 in call.shape[2:]:
        raise Refusal("resizes to a single pixel, which PyTorch takes from the middle")
    return call_of("F.interpolate", x, size, mode='"bilinear"', align_corners=op.align_corners or None)


@converts(UpSampling, floats_only=True)
def upsampling(call: Call[UpSampling], x: Operand, *others: Operand) -> str:
    op = call.op
    if op.learned:
        (weight,) = others
        channels = weight.size(0)
        options = {"stride": op.scale, "padding": op.window.pad[0], "groups": channels}
        if slots := call.slots(weight=weight):
            sizes = (channels, channels, op.window.kernel[0])
            constructor = call_of("nn.ConvTranspose2d", *sizes, **options, bias=False, dtype=dtype_option(weight))
            return f"{call.layer(constructor, slots)}({x})"
        return call_of("F.conv_transpose2d", x, weight, **options)
    enlarged = f"F.interpolate({x}, scale_factor={real(op.scale)})"
    if not others:
        return enlarged
    first = call.let("first", enlarged)
    parts = [first, *(f"F.interpolate({other}, {first}.shape[2:])" for other in others)]
    return " + ".join(parts) if op.multi_input_mode == "sum" else f"torch.cat([{', '.join(parts)}], dim=1)"
