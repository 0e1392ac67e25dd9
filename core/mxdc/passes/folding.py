"""Doing once, on the weights, what prediction would do on every call."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, cast

from mxdc.arrays import DENSE, Array, to_dtype
from mxdc.inference.facts import infer_facts
from mxdc.ir.builder import Rewriter, extract
from mxdc.ir.graph import Graph, Node
from mxdc.lazy import np
from mxdc.ops.context import Context
from mxdc.passes.job import Job, NewWeights

LAYERS = ("Convolution", "Convolution_v1", "Deconvolution", "FullyConnected")
_NORMS = ("BatchNorm", "BatchNorm_v1", "_contrib_SyncBatchNorm")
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


def _normalises_channels(job: Job, layer: Node, norm: Node) -> bool:
    op: Any = layer.op
    axis, shape = getattr(norm.op, "axis", 1), job.facts.shapes[layer.entry]
    channels_last = op.name == "FullyConnected" or (op.layout or "").endswith("C")
    if shape is None:
        return channels_last and axis == -1
    return bool(axis % len(shape) == (len(shape) - 1 if channels_last else 1))


def foldable(job: Job) -> Iterator[Folded]:
    graph = job.graph
    for layer in graph.nodes:
        norm = only_reader(graph, layer) if layer.op.name in LAYERS else None
        if norm is None or norm.op.name not in _NORMS or not _normalises_channels(job, layer, norm):
            continue
        stored = [job.constant(entry) for entry in (*layer.inputs[1:], *norm.inputs[1:])]
        statistics_used = any(graph.readers[entry] or entry in graph.heads for entry in norm.outputs[1:])
        if statistics_used or any(value is None for value in stored):
            continue
        weight, *rest = [np.asarray(value, np.float64) for value in stored]
        gamma, beta, mean, variance = rest[-4:]
        op: Any = norm.op
        with np.errstate(all="ignore"):
            scale = (1.0 if op.fix_gamma else gamma) / np.sqrt(variance + op.eps)
            bias = ((rest[0].reshape(-1) if len(rest) > 4 else 0.0) - mean) * scale + beta
            dtype = job.facts.dtypes[layer.inputs[1]]
            weight, bias = _scaled(layer, weight, scale).astype(dtype), bias.astype(dtype)
        if np.isfinite(weight).all() and np.isfinite(bias).all():  # float16 may not hold the product
            yield Folded(layer, norm, weight, bias)


def _scaled(layer: Node, weight: Array, scale: Array) -> Array:
    """`weight` with each output channel multiplied by its scale."""
    op: Any = layer.op
    if op.name != "Deconvolution":
        return weight * scale.reshape(-1, *[1] * (weight.ndim - 1))
    grouped = weight.reshape(op.num_group, -1, *weight.shape[1:])
    if (op.layout or "").endswith("C"):
        return (grouped * scale.reshape(op.num_group, *[1] * (weight.ndim - 1), -1)).reshape(weight.shape)
    return (grouped * scale.reshape(op.num_group, 1, -1, *[1] * (weight.ndim - 2))).reshape(weight.shape)


def fold_batch_norms(job: Job) -> Job:
    graph, weights = job.graph, NewWeights(job)
    new, by_norm = Rewriter(graph), {folded.norm.index: folded for folded in foldable(job)}
    for node in graph.nodes:
        if (folded := by_norm.get(node.index)) is None:
            new.copy(node)
            continue
        layer, inputs = folded.layer, [new[folded.layer.inputs[0]]]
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
    graph, seeds = job.graph, job.seeds()
    seeds.shapes = {entry: seed for entry, seed in seeds.shapes.items() if entry in seeds.weights}
    facts = infer_facts(graph, seeds)
    values = {node.entry: value for node in graph.variables if (value := job.constant(node.entry)) is not None}
    for node in graph.nodes:
        op, specs = node.op, [spec for entry in node.outputs if (spec := facts.spec(entry)) and spec.stype == DENSE]
        is_pure = not (op.is_variable or op.random or op.subgraphs or op.refusal)
        if not is_pure or len(specs) < len(op.outputs) or any(entry not in values for entry in node.inputs):
            continue
        inputs = [values[entry] for entry in node.inputs]
        if specs[0].size <= max(_SMALL, sum(value.size for value in inputs)):
            widened = [
                value.astype(np.float32) if op.widens and value.dtype == np.float16 else value for value in inputs
            ]
            with np.errstate(all="ignore"):
                result = op.evaluate(
                    widened, [True] * len(specs), cast(Context, None)
                )  # only impure ones use a context
            results = result if isinstance(result, tuple | list) else [result]
            for entry, spec, value in zip(node.outputs, specs, results, strict=True):
                values[entry] = np.array(to_dtype(value, spec.dtype), order="C").reshape(spec.shape)
    return values


def fold_constants(job: Job) -> Job:
    graph, weights, values = job.graph, NewWeights(job), _constants(job)
    new = Rewriter(graph)
    for node in graph.nodes:
        new.copy(node)
        for entry in node.outputs if node.inputs and node.entry in values else ():
            if (
                values[entry].size
                and values[entry].ndim
                and any(reader.entry not in values for reader in graph.readers[entry])
            ):
                name, variable = weights.add(f"{graph.entry_name(entry).removesuffix('_output')}_folded", values[entry])
                new.replace(entry, new.add(variable, name).entry)
    return job.changed(extract(new.result()), weights.values)
