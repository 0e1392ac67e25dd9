"""Folds what scales and shifts each channel into the layer before it, as deployment tools expect."""

from __future__ import annotations

from collections import Counter
from typing import cast

from mxdc.arrays import Array
from mxdc.exporters.onnx.builder import Body, OnnxNode
from mxdc.exporters.onnx.values import Value
from mxdc.lazy import np
from mxdc.ops.base.registry import make
from mxdc.ops.nn.convolution import scale_filters
from mxdc.ops.nn.normalization import BatchNormalizing


def _count_reads(body: Body, reads: Counter[Value | None]) -> Counter[Value | None]:
    reads.update(body.outputs)
    for step in body.steps:
        reads.update(step.inputs)
        for inner in step.bodies.values():
            _count_reads(inner, reads)
    return reads


def _constants(step: OnnxNode) -> list[Array] | None:
    """Return the inputs after the first, if all of them are constants."""
    arrays = [value and value.constant for value in step.inputs[1:]]
    return None if any(array is None for array in arrays) else arrays


def _channel_map(step: OnnxNode, x: Value) -> tuple[Array, Array] | None:
    """Return the scale and the shift of each channel, if that is all that the step does."""
    arrays = _constants(step)
    if arrays is None:
        return None
    if step.op_type == "BatchNormalization":
        norm = make("BatchNorm", eps=step.attributes.get("epsilon", 1e-5), fix_gamma=False)
        return cast(BatchNormalizing, norm).folded(0, *(np.asarray(array, np.float64) for array in arrays))
    if step.op_type not in ("Add", "Mul") or arrays[0].ndim > x.ndim:
        return None
    channels = x.shape[1]
    sizes = (1,) * (x.ndim - arrays[0].ndim) + arrays[0].shape
    if not isinstance(channels, int) or arrays[0].size != sizes[1] or sizes[1] not in (1, channels):
        return None
    numbers = np.broadcast_to(arrays[0].reshape(-1), channels).astype(np.float64)
    return (np.ones(channels), numbers) if step.op_type == "Add" else (numbers, np.zeros(channels))


def _is_layer(step: OnnxNode) -> bool:
    """Tell whether the step is a layer with constant weights, and with a bias for each channel or none."""
    arrays = _constants(step)
    if not arrays or any(bias.shape != step.outputs[0].shape[1:2] for bias in arrays[1:]):
        return False
    return step.op_type in ("Conv", "ConvTranspose") or (step.op_type == "Gemm" and step.attributes == {"transB": 1})


def _absorb(layer: OnnxNode, step: OnnxNode, reads: Counter[Value | None]) -> bool:
    """Fold `step` into `layer`, and return whether that was possible."""
    x, weight, *own_bias = filter(None, layer.inputs)
    with np.errstate(all="ignore"):
        change = _channel_map(step, layer.outputs[0])
        if change is None or reads[weight] > 1:  # a shared weight would be stored once for each use
            return False
        scale, shift = change
        groups = layer.attributes.get("group", 1)
        scaled = scale_filters(weight.constant, scale, layer.op_type == "ConvTranspose", groups).astype(weight.dtype)
        old_bias = own_bias[0].constant if own_bias else 0
        bias = (old_bias * scale + shift).astype(weight.dtype)
    if not (np.isfinite(scaled).all() and np.isfinite(bias).all()):
        return False
    weight.constant = scaled
    bias_name = own_bias[0].name if own_bias else f"{layer.name}_bias"
    layer.inputs = [x, weight, x.builder.constant(bias, name=bias_name)]
    layer.outputs = step.outputs
    layer.name = f"{layer.name}+{step.name}"  # under its own name, it would be compared with the layer alone
    return True


def _folded(body: Body, reads: Counter[Value | None]) -> Body:
    layers: dict[Value | None, OnnxNode] = {}  # by their output
    kept = []
    for step in body.steps:
        step.attributes = {**step.attributes, **{key: _folded(inner, reads) for key, inner in step.bodies.items()}}
        layer = layers.get(step.inputs[0]) if step.inputs else None
        if layer is not None and reads[step.inputs[0]] == 1 and _absorb(layer, step, reads):
            layers[layer.outputs[0]] = layer
            continue
        kept.append(step)
        if _is_layer(step):
            layers[step.outputs[0]] = step
    return body._replace(steps=kept)


def with_layers_folded(body: Body) -> Body:
    """`body` must hold only steps that are needed. Its steps and weights are changed in place."""
    return _folded(body, _count_reads(body, Counter()))
