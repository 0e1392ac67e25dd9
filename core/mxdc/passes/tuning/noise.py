"""Where rounding noise in a convolution could change a branch that a later operator takes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from mxdc.ir.graph import Node
from mxdc.ops.base.op import Op
from mxdc.ops.math.reduce import Folding
from mxdc.ops.nn.dense import FullyConnected
from mxdc.ops.nn.pooling import Pooling


def _pools_globally(op: Op) -> bool:
    """Tell whether the node sums over the whole image, after which no exact zero or tie between pixels is left."""
    if isinstance(op, Pooling):
        return op.global_pool and op.pool_type != "max"
    return isinstance(op, FullyConnected) and op.flatten


def _has_argmax_gradient(op: Op) -> bool:
    """Tell whether the node's gradient depends on which element holds the extreme."""
    if isinstance(op, Pooling):
        return op.pool_type == "max"
    return isinstance(op, Folding) and op.fold.ufunc in ("maximum", "minimum")


def exposed_nodes(nodes: Sequence[Node], watched: Iterable[int], differentiated: bool) -> set[Node]:
    """Return the nodes whose noise reaches a `watched` entry, a non-`steady` operator, or a max or min gradient."""
    sensitive = set(watched)
    exposed = set()
    for node in reversed(nodes):
        op = node.op
        if not sensitive.isdisjoint(node.outputs):
            exposed.add(node)
        passes_on = node in exposed and not _pools_globally(op)
        if passes_on or not op.steady or (differentiated and _has_argmax_gradient(op)):
            sensitive.update(node.inputs)
    return exposed
