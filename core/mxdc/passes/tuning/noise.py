"""Where rounding noise does no harm, so that a convolution need not keep exact zeros and ties."""

from __future__ import annotations

from collections.abc import Sequence

from mxdc.ir.graph import Node


def tolerant_nodes(nodes: Sequence[Node]) -> set[Node]:
    """Those of a forward pass whose outputs reach the heads through `steady` operators alone."""
    sensitive: set[int] = set()
    tolerant = set()
    for node in reversed(nodes):
        if sensitive.isdisjoint(node.outputs):
            tolerant.add(node)
        if node not in tolerant or not node.op.steady:
            sensitive.update(node.inputs)
    return tolerant
