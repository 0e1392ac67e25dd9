"""The backends that come with mxdc."""

from __future__ import annotations

from collections.abc import Mapping

from mxdc.diagnostics import MxdcError, did_you_mean, note
from mxdc.ir.builder import extract
from mxdc.ir.graph import Node
from mxdc.ops.base.op import REGISTERED, Op
from mxdc.ops.base.registry import find
from mxdc.ops.graphs.call import ONNXRUNTIME
from mxdc.ops.math.unary import Clip, HardSigmoid, Unary
from mxdc.ops.nn.activation import Activation
from mxdc.ops.nn.leaky_relu import LeakyReLU
from mxdc.passes.backends.dequantize import dequantize
from mxdc.passes.backends.editable import EditableGraph
from mxdc.passes.backends.editable_node import EditableNode
from mxdc.passes.backends.engines import onnxruntime_driver
from mxdc.passes.backends.extending import Partitioner, Weights, run_partitioner
from mxdc.passes.backends.grouping import Grouped, with_groups
from mxdc.passes.backends.job import Job, NewWeights
from mxdc.passes.backends.registered import register
from mxdc.passes.folding import Layer, fold_batch_norms, fold_constants, foldable, only_reader
from mxdc.passes.inline import inline_subgraphs
from mxdc.passes.merge import merge_common
from mxdc.passes.prediction import for_prediction


class _ByName(Partitioner):
    """Groups the operators named in the option op_names into _CachedOp nodes."""

    def pre_partition(self, graph: EditableGraph, weights: Weights, options: Mapping[str, str]) -> None:
        names = [name.strip(" '\"") for name in options.get("op_names", "").strip("[]()").split(",") if name.strip()]
        if not names:
            raise MxdcError(
                "usage", "it needs the option `op_names`", help="add --option op_names=Convolution,Activation"
            )
        present = {node.op for node in graph.nodes}
        self.names = set()
        for name in names:
            if (cls := find(name)) is None and name not in present:
                raise MxdcError(
                    "usage", f"`op_names` has `{name}`, which is not an operator", help=did_you_mean(name, REGISTERED)
                )
            self.names.add(cls.name if cls else name)

    def select(self, node: EditableNode) -> bool:
        return node.op in self.names


def _note_if_weightless(job: Job) -> None:
    if not job.weights and any("moving_var" in op.inputs for op in job.graph.ops):
        note("no-weights", "without weights, no BatchNorm is folded", help="give them with --params")


def _is_activation(op: Op) -> bool:
    if isinstance(op, Unary):
        return op.curve.is_activation
    return isinstance(op, Activation | Clip | HardSigmoid | LeakyReLU) and len(op.inputs) == 1 and not op.random


def fuse(job: Job) -> Job:
    """Makes one node of a convolution or dense layer, its BatchNorm and its activation."""
    _note_if_weightless(job)
    graph = job.graph
    weights = NewWeights(job)
    folds = {folded.layer.index: folded for folded in foldable(job)}
    groups: list[Grouped] = []
    for layer in graph.nodes:
        folded = folds.get(layer.index)
        chain: list[Node] = [layer, folded.norm] if folded else [layer]
        after = only_reader(graph, chain[-1]) if isinstance(layer.op, Layer) else None
        if after and _is_activation(after.op):
            chain.append(after)
        if len(chain) > 1:
            values = {"weight": folded.weight, "bias": folded.bias} if folded else {}
            extras = [(*weights.add(f"{layer.name}_folded_{slot}", value), False) for slot, value in values.items()]
            groups.append(Grouped(chain, "_fused_layer", weights.unused_name(f"{layer.name}_fused"), {}, extras))
    return job.changed(with_groups(graph, groups), weights.values)


def inference(job: Job) -> Job:
    """Folds BatchNorm and constants, merges repeats, and drops what only training needs."""
    job = job.changed(extract(inline_subgraphs(job.graph, predicting=True)))
    job = job.changed(extract(merge_common(for_prediction(job.graph, job.facts))))
    _note_if_weightless(job)
    return fold_batch_norms(fold_constants(job)) if job.weights else job


register(
    "default",
    _ByName.__doc__,
    lambda job: run_partitioner(_ByName(), "_CachedOp", job),
    options=["op_names"],
)
register("dequantize", dequantize.__doc__, dequantize, predict_only=True, options=[])
register("fuse", fuse.__doc__, fuse, predict_only=True, options=[])
register(
    ONNXRUNTIME,
    "Groups the nodes that export to ONNX, so that onnxruntime makes their predictions.",
    lambda job: onnxruntime_driver().partition(job),
    options=["providers"],
)
register("inference", inference.__doc__, inference, predict_only=True, options=[])
