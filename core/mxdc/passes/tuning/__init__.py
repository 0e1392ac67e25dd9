"""The rewrites that make a graph run faster: channels last, folding and fusion. Users never see their result."""

from __future__ import annotations

from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.shapes import is_known

LEAST_WORK = 2_000_000  # multiply-adds; below this, rewriting and planning again take longer than they save


def node_work(node: Node, facts: Facts) -> int:
    """The node's multiply-adds; 0 if only a run can tell."""
    shapes = [shape for entry in (*node.inputs, *node.outputs) if is_known(shape := facts.shapes[entry])]
    if len(shapes) < len(node.inputs) + len(node.outputs):
        return 0
    return node.op.multiply_adds(shapes[: len(node.inputs)], shapes[len(node.inputs) :])


def is_worth_tuning(graph: Graph, facts: Facts) -> bool:
    heavy = {op for op in graph.ops if op.name in ("Convolution", "Convolution_v1", "RNN")}
    return bool(heavy) and sum(node_work(node, facts) for node in graph.nodes if node.op in heavy) >= LEAST_WORK
