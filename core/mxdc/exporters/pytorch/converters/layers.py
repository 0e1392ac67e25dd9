"""Dense layers, convolutions, embeddings, activations with a slope, and dropout."""

from __future__ import annotations

from math import prod

from mxdc.exporters.pytorch.converters.shapes import cut
from mxdc.exporters.pytorch.draft import Operand
from mxdc.exporters.pytorch.members import WeightSlice
from mxdc.exporters.pytorch.registry import Call, converts
from mxdc.exporters.pytorch.spelling import call_of, one_or_all, real, tuple_of, unless
from mxdc.ops.common.axes import axes_of
from mxdc.ops.nn.convolution import Convolution, ConvolutionLayer, Deconvolution
from mxdc.ops.nn.dense import FullyConnected
from mxdc.ops.nn.dropout import Dropout
from mxdc.ops.nn.embedding import Embedding
from mxdc.ops.nn.leaky_relu import LeakyReLU, slope_shape
from mxdc.ops.nn.sequence_losses import CTCLoss
from mxdc.ops.vision.patches import DeformableConvolution


def dtype_option(x: Operand) -> object:
    return unless(f"torch.{x.dtype}", "torch.float32")


def _bias_option(bias: Operand | None) -> bool | None:
    return False if bias is None else None


@converts(FullyConnected, floats_only=True)
def dense(call: Call[FullyConnected], x: Operand, weight: Operand, bias: Operand | None = None) -> str:
    rows = str(x)
    if call.op.flatten and x.ndim != 2:
        rows = f"{x}.flatten(1)" if x.ndim > 2 else f"{x}.reshape(-1, 1)"
    if bias is not None and bias.ndim != 1:
        return f"F.linear({rows}, {weight}, {bias}.flatten())"
    if slots := call.slots(weight=weight, bias=bias):
        outputs, inputs = weight.shape
        layer = call.layer(
            call_of("nn.Linear", inputs, outputs, bias=_bias_option(bias), dtype=dtype_option(weight)), slots
        )
        return f"{layer}({rows})"
    return call_of("F.linear", rows, weight, bias)


def _convolved(
    call: Call[ConvolutionLayer], x: Operand, weight: Operand, bias: Operand | None, options: dict[str, object]
) -> str:
    op = call.op
    is_transposed = op.name == "Deconvolution"
    rank = x.ndim - 2
    options |= {"dilation": unless(one_or_all(op.window.dilate), 1), "groups": unless(op.num_group, 1)}
    options = {"stride": unless(one_or_all(op.window.stride), 1), **options}
    function = f"F.conv_transpose{rank}d" if is_transposed else f"F.conv{rank}d"
    if op.channels_last:
        return call_of(function, f"{x}.movedim(-1, 1)", f"{weight}.movedim(-1, 1)", bias, **options) + ".movedim(1, -1)"
    slots = call.slots(weight=weight, bias=bias)
    if not slots:
        return call_of(function, x, weight, bias, **options)
    constructor = call_of(
        f"nn.ConvTranspose{rank}d" if is_transposed else f"nn.Conv{rank}d",
        weight.shape[0] if is_transposed else weight.shape[1] * op.num_group,
        op.num_filter,
        one_or_all(op.kernel),
        **options,
        bias=_bias_option(bias),
        dtype=dtype_option(weight),
    )
    return f"{call.layer(constructor, slots)}({x})"


@converts(Convolution, floats_only=True)
def convolution(call: Call[Convolution], x: Operand, weight: Operand, bias: Operand | None = None) -> str:
    return _convolved(call, x, weight, bias, {"padding": unless(one_or_all(call.op.window.pad), 0)})


@converts(Deconvolution, floats_only=True)
def deconvolution(call: Call[Deconvolution], x: Operand, weight: Operand, bias: Operand | None = None) -> str:
    op = call.op
    counts = tuple(x.size(axis - op.channels_last) for axis in range(2, x.ndim) if op.target_shape)
    window, extra = op.padding(counts)
    if op.target_shape:
        call.remark("The padding that gives `target_shape` is fixed for the image size of the export.")
    options = {"padding": unless(one_or_all(window.pad), 0), "output_padding": unless(one_or_all(extra), 0)}
    return _convolved(call, x, weight, bias, options)


@converts(Embedding)
def embedding(call: Call[Embedding], indices: Operand, weight: Operand) -> str:
    op = call.op
    rows = indices.to("int64")
    if op.makes_sparse:
        call.remark("The gradient is dense here, so momentum and weight decay also move rows that a batch leaves out.")
    if slots := call.slots(weight=weight):
        layer = call.layer(call_of("nn.Embedding", op.input_dim, op.output_dim, dtype=dtype_option(weight)), slots)
        return f"{layer}({rows}.clamp(0, len({layer}.weight) - 1))"
    return f"F.embedding({rows}.clamp(0, len({weight}) - 1), {weight})"


def _prelu(call: Call, x: Operand, gamma: Operand) -> str:
    lined_up = slope_shape(gamma.shape, x.shape)
    count = prod(lined_up)
    if count != 1 and lined_up[1:2] != (count,):
        return f"torch.where({x} > 0, {x}, {x} * {gamma}.reshape({tuple_of(lined_up)}))"
    if gamma.weight is not None and call.slots(weight=gamma):
        slopes = WeightSlice(gamma.weight, (count,))
        if call.draft.members.fits(slopes):
            return f"{call.layer(call_of('nn.PReLU', count, dtype=dtype_option(gamma)), {'weight': slopes})}({x})"
    return f"F.prelu({x}, {gamma}.flatten())"


@converts(LeakyReLU, floats_only=True)
def leaky(call: Call[LeakyReLU], x: Operand, gamma: Operand | None = None) -> str:
    op = call.op
    if gamma is not None:
        return _prelu(call, x, gamma)
    if op.act_type in ("gelu", "selu"):
        return f"F.{op.act_type}({x})"
    if op.act_type == "rrelu":
        return f"{call.layer(call_of('nn.RReLU', real(op.lower_bound), real(op.upper_bound)))}({x})"
    return call_of("F.elu" if op.act_type == "elu" else "F.leaky_relu", x, real(op.slope))


@converts(Dropout, floats_only=True)
def dropout(call: Call[Dropout], x: Operand) -> str:
    op = call.op
    if op.p == 0:
        return str(x)
    dropped = str(x)
    if op.axes:
        shared = axes_of(op.axes, x.ndim)
        dropped = f"torch.ones_like({cut(x, dict.fromkeys(shared, ':1'))})"
    if op.mode == "always":
        dropped = f"F.dropout({dropped}, {real(op.p)}, training=True)"
    else:
        dropped = f"{call.layer(call_of('nn.Dropout', real(op.p)))}({dropped})"
    return f"{x} * {dropped}" if op.axes else dropped


@converts(DeformableConvolution, floats_only=True)
def deformable_convolution(call: Call[DeformableConvolution], *inputs: Operand) -> str:
    op = call.op
    _, stride, dilation, padding = map(list, op.window)
    weight, bias = inputs[op.weight_index], "None" if op.no_bias else inputs[-1]
    options = {"stride": stride, "padding": padding, "dilation": dilation}
    mask = inputs[2] if "mask" in op.inputs else None
    return call_of("deformable_convolution", *inputs[:2], weight, bias, **options, mask=mask)


@converts(CTCLoss, floats_only=True)
def ctc_loss(call: Call[CTCLoss], x: Operand, label: Operand, *lengths: Operand) -> str:
    given = dict(zip(call.op.inputs[2:], lengths, strict=True))
    return call_of("ctc_loss", x, label, blank=call.op.first_symbol - 1, **given)
