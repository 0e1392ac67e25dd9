"""Folding what scales and shifts each channel into the layer before it, as deployment tools expect."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from mxdc.arrays import Array
from mxdc.exporters.onnx.builder import Body, OnnxNode
from mxdc.exporters.onnx.values import Value
from mxdc.lazy import np


class ChannelMap(NamedTuple):
    """`x * scale + shift`, with a number for each channel."""

    scale: Array
    shift: Array


def _count_reads(body: Body, reads: Counter[Value | None]) -> Counter[Value | None]:
    reads.update(body.outputs)
    for step in body.steps:
        reads.update(step.inputs)
        for inner in step.bodies.values():
            _count_reads(inner, reads)
    return reads


def _constants(step: OnnxNode) -> list[Array] | None:
    """The inputs after the first, if all are constants."""
    arrays = [value and value.constant for value in step.inputs[1:]]
    return None if any(array is None for array in arrays) else arrays


def _channel_map(step: OnnxNode, x: Value) -> ChannelMap | None:
    arrays = _constants(step)
    if arrays is None:
        return None
    if step.op_type == "BatchNormalization":
        gamma, beta, mean, variance = (np.asarray(array, np.float64) for array in arrays)
        scale = gamma / np.sqrt(variance + step.attributes.get("epsilon", 1e-5))
        return ChannelMap(scale, beta - mean * scale)
    if step.op_type not in ("Add", "Mul") or arrays[0].ndim > x.ndim:
        return None
    channels = x.shape[1]
    sizes = (1,) * (x.ndim - arrays[0].ndim) + arrays[0].shape
    if not isinstance(channels, int) or arrays[0].size != sizes[1] or sizes[1] not in (1, channels):
        return None
    numbers = np.broadcast_to(arrays[0].reshape(-1), channels).astype(np.float64)
    if step.op_type == "Add":
        return ChannelMap(np.ones(channels), numbers)
    return ChannelMap(numbers, np.zeros(channels))


def _is_layer(step: OnnxNode) -> bool:
    """Whether it has stored weights, and a bias for each channel or none."""
    arrays = _constants(step)
    if not arrays or any(bias.shape != step.outputs[0].shape[1:2] for bias in arrays[1:]):
        return False
    return step.op_type in ("Conv", "ConvTranspose") or (step.op_type == "Gemm" and step.attributes == {"transB": 1})


def _scaled(layer: OnnxNode, weight: Array, scale: Array) -> Array:
    if layer.op_type != "ConvTranspose":
        return weight * scale.reshape(-1, *[1] * (weight.ndim - 1))
    groups = layer.attributes.get("group", 1)
    grouped = weight.reshape(groups, -1, *weight.shape[1:])
    return (grouped * scale.reshape(groups, 1, -1, *[1] * (weight.ndim - 2))).reshape(weight.shape)


def _absorb(layer: OnnxNode, step: OnnxNode, reads: Counter[Value | None]) -> bool:
    """Makes `layer` do the work of `step` too, if it can."""
    x, weight, *own_bias = filter(None, layer.inputs)
    with np.errstate(all="ignore"):
        change = _channel_map(step, layer.outputs[0])
        if change is None or reads[weight] > 1:  # a shared weight would be stored once for each use
            return False
        scaled = _scaled(layer, weight.constant, change.scale).astype(weight.dtype)
        old_bias = own_bias[0].constant if own_bias else 0
        bias = (old_bias * change.scale + change.shift).astype(weight.dtype)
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
