"""Removing what matters only in training."""

from __future__ import annotations

from mxdc.ir.builder import Rewriter, extract
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ops.base.registry import make
from mxdc.ops.nn.loss import LogisticRegressionOutput, SoftmaxOutput
from mxdc.ops.nn.sequence_losses import WarpCTC


def _is_idle(graph: Graph, facts: Facts, node: Node) -> bool:
    others_used = any(graph.readers[entry] or entry in graph.heads for entry in node.outputs[1:])
    return node.op.idle_in_prediction and not others_used and facts.stypes[node.entry] == facts.stypes[node.inputs[0]]


def _softmax(new: Rewriter, node: Node, op: SoftmaxOutput, facts: Facts) -> int:
    data = new[node.inputs[0]]
    shape = facts.shapes[node.inputs[0]]

    def add(name: str, suffix: str, *inputs: int, **attrs: object) -> int:
        return new.add(make(name, len(inputs), new.dialect, **attrs), node.name + suffix, inputs, node.origin).entry

    if op.multi_output or op.preserve_shape or (shape is not None and len(shape) == 2):
        return add("softmax", "", data, axis=1 if op.multi_output else -1)
    rows = add("softmax", "_rows", add("Flatten", "_flat", data), axis=-1)
    return add("reshape_like", "", rows, data)


def add_prediction(new: Rewriter, node: Node, facts: Facts) -> int:
    """The new entry that holds what the loss head `node` predicts."""
    data = new[node.inputs[0]]
    if isinstance(node.op, SoftmaxOutput):
        return _softmax(new, node, node.op, facts)
    if isinstance(node.op, LogisticRegressionOutput):
        return new.add(make("sigmoid", 1, new.dialect), node.name, [data], node.origin).entry
    if isinstance(node.op, WarpCTC):
        return new.add(make("softmax", 1, new.dialect), node.name, [data], node.origin).entry
    return data


def for_prediction(graph: Graph, facts: Facts) -> Graph:
    """Without Dropout and identities, and with each loss head as its prediction, so that labels are gone too."""
    new = Rewriter(graph)
    for node in graph.nodes:
        if _is_idle(graph, facts, node):
            new.replace(node.entry, new[node.inputs[0]])
        elif isinstance(node.op, SoftmaxOutput | LogisticRegressionOutput | WarpCTC):
            new.replace(node.entry, add_prediction(new, node, facts))
        else:
            new.copy(node)
    return extract(new.result())
