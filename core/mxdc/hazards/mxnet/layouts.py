"""Which values oneDNN lays out in blocks of channels, on a processor with AVX-512. With AVX2, every block has 8."""

from __future__ import annotations

from typing import Any

from mxdc.ir.graph import Node
from mxdc.ir.shapes import is_known
from mxdc.ops.base.backward import Backward
from mxdc.planning.plan import Plan

_KEEP_LAYOUT = ("Activation", "BatchNorm", "Dropout", "LeakyReLU", "relu", "_copy")


def _convolution_block(plan: Plan, node: Node) -> int:
    """MXNet refuses a layout that pads, so the block must divide the channels on both sides."""
    op: Any = node.op
    shape = plan.facts.shapes[node.inputs[0]]
    if shape is None or len(shape) != 4 or not is_known(shape[1:2]) or plan.facts.dtypes[node.entry] != "float32":
        return 0
    groups = 1 if op.num_group == shape[1] == op.num_filter else op.num_group
    return next((block for block in (16, 8) if shape[1] % (block * groups) == op.num_filter % (block * groups) == 0), 0)


def channel_blocks(plan: Plan) -> list[int]:
    """Return the size of the block for each entry, forward and backward, or 0 for a plain layout."""
    blocks = [0] * plan.graph.entry_count
    for node in plan.graph.nodes:
        op = node.op
        of_inputs = [blocks[entry] for entry in node.inputs]
        forward = plan.forward_of[node.index] if isinstance(op, Backward) else node
        name = forward.op.name
        if name == "Convolution":
            blocks[node.entry] = _convolution_block(plan, forward)
        elif name == "Pooling":
            blocks[node.entry] = blocks[forward.inputs[0]]
        elif name in _KEEP_LAYOUT and of_inputs:
            blocks[node.entry] = of_inputs[0]
        elif op.name in ("elemwise_add", "_grad_add"):
            blocks[node.entry] = of_inputs[0] or of_inputs[1]
        elif op.name in ("add_n", "Concat") and all(of_inputs):
            blocks[node.entry] = of_inputs[0]
    return blocks
