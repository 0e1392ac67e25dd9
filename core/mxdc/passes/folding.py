"""Doing once, on the weights, what prediction would do on every call."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from mxdc.arrays import DENSE, Array
from mxdc.inference.infer import infer_facts
from mxdc.ir.builder import Rewriter, extract
from mxdc.ir.graph import Graph, Node
from mxdc.ir.shapes import Shape
from mxdc.lazy import np
from mxdc.ops.base.evaluation import evaluate_constant, is_pure
from mxdc.ops.nn.convolution import Convolution, Deconvolution, scale_filters
from mxdc.ops.nn.dense import FullyConnected
from mxdc.ops.nn.normalization import BatchNormalizing, BatchNormWithReLU
from mxdc.passes.backends.job import Job, NewWeights

Layer: TypeAlias = Convolution | Deconvolution | FullyConnected
_SMALL = 1 << 16  # a constant may grow to this many values; beyond that, only to the size of what it replaces


class Folded(NamedTuple):
    """A layer and the BatchNorm after it, with the weight and bias that do the work of both."""

    layer: Node
    norm: Node
    weight: Array
    bias: Array


def only_reader(graph: Graph, node: Node) -> Node | None:
    """The one node that reads `node`, as its first input, if nothing else uses any of its outputs."""
    readers = [reader for entry in node.outputs for reader in graph.readers[entry]]
    is_alone = (
        len(readers) == 1 and readers[0].inputs[0] == node.entry and not set(graph.heads).intersection(node.outputs)
    )
    return readers[0] if is_alone else None


def _normalises_channels(layer: Layer, norm: BatchNormalizing, shape: Shape | None) -> bool:
    channels_last = isinstance(layer, FullyConnected) or layer.channels_last
    if shape is None:
        return channels_last and norm.axis == -1
    return norm.axis % len(shape) == (len(shape) - 1 if channels_last else 1)


def foldable(job: Job) -> Iterator[Folded]:
    for layer in job.graph.nodes:
        norm = only_reader(job.graph, layer) if isinstance(layer.op, Layer) else None
        if norm is not None and (folded := _folded(job, layer, norm)):
            yield folded


def _folded(job: Job, layer: Node, norm: Node) -> Folded | None:
    graph = job.graph
    if not isinstance(layer.op, Layer) or not isinstance(norm.op, BatchNormalizing):
        return None
    if isinstance(norm.op, BatchNormWithReLU):
        return None
    if not _normalises_channels(layer.op, norm.op, job.facts.shapes[layer.entry]):
        return None
    stored = [job.constant(entry) for entry in (*layer.inputs[1:], *norm.inputs[1:])]
    statistics_used = any(graph.readers[entry] or entry in graph.heads for entry in norm.outputs[1:])
    if statistics_used or any(value is None for value in stored):
        return None
    weight, *own_bias = (np.asarray(value, np.float64) for value in stored[:-4])
    shift = own_bias[0].reshape(-1) if own_bias else 0.0
    dtype = job.facts.dtypes[layer.inputs[1]]
    with np.errstate(all="ignore"):
        scale, bias = norm.op.folded(shift, *(np.asarray(value, np.float64) for value in stored[-4:]))
        if isinstance(layer.op, Deconvolution):
            weight = scale_filters(weight, scale, True, layer.op.num_group, layer.op.channels_last)
        else:
            weight = scale_filters(weight, scale, False)
        weight, bias = weight.astype(dtype), bias.astype(dtype)
    fits = np.isfinite(weight).all() and np.isfinite(bias).all()  # float16 may not hold the product
    return Folded(layer, norm, weight, bias) if fits else None


def fold_batch_norms(job: Job) -> Job:
    graph = job.graph
    weights = NewWeights(job)
    new = Rewriter(graph)
    by_norm = {folded.norm.index: folded for folded in foldable(job)}
    for node in graph.nodes:
        if (folded := by_norm.get(node.index)) is None:
            new.copy(node)
            continue
        layer = folded.layer
        inputs = [new[folded.layer.inputs[0]]]
        for slot, value in (("weight", folded.weight), ("bias", folded.bias)):
            name, variable = weights.add(f"{layer.name}_folded_{slot}", value)
            inputs.append(new.add(variable, name).entry)
        new.replace(
            node.entry, new.add(layer.op.with_text({"no_bias": "False"}, 3), layer.name, inputs, layer.origin).entry
        )
    return job.changed(extract(new.result()), weights.values)


def _constants(job: Job) -> dict[int, Array]:
    """By entry, the values that follow from the weights alone.

    Input shapes are withheld, so no batch size is baked in.
    """
    graph = job.graph
    seeds = job.seeds()
    seeds.shapes = {entry: seed for entry, seed in seeds.shapes.items() if entry in seeds.weights}
    facts = infer_facts(graph, seeds)
    values = {node.entry: value for node in graph.variables if (value := job.constant(node.entry)) is not None}
    for node in graph.nodes:
        specs = [spec for entry in node.outputs if (spec := facts.spec(entry)) and spec.stype == DENSE]
        if not is_pure(node.op) or len(specs) < len(node.outputs) or any(entry not in values for entry in node.inputs):
            continue
        inputs = [values[entry] for entry in node.inputs]
        if specs[0].size <= max(_SMALL, sum(value.size for value in inputs)):
            results = evaluate_constant(node.op, inputs, specs)
            values.update(zip(node.outputs, results, strict=True))
    return values


def fold_constants(job: Job) -> Job:
    graph = job.graph
    weights = NewWeights(job)
    values = _constants(job)
    new = Rewriter(graph)
    for node in graph.nodes:
        new.copy(node)
        if not node.inputs or node.entry not in values:
            continue
        for entry in node.outputs:
            value = values[entry]
            if value.size and value.ndim and any(reader.entry not in values for reader in graph.readers[entry]):
                name, variable = weights.add(f"{graph.entry_name(entry).removesuffix('_output')}_folded", value)
                new.replace(entry, new.add(variable, name).entry)
    return job.changed(extract(new.result()), weights.values)
