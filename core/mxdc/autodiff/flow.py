"""Where gradients flow besides through floats.

As in MXNet, a gradient has its value's dtype: it passes a cast to integers, is truncated there, and goes on through
integer arithmetic. Indices and counts that an operator derives from floats pass none.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from mxdc.arrays import FLOATS
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph
from mxdc.ops.base.op import Op


def passes_integer_gradients(op: Op, input_dtypes: Iterable[str]) -> bool:
    """Whether outputs that are not floats pass a gradient back to differentiable inputs of these dtypes."""
    if not op.has_gradient or op.gradient_kind == "zero":
        return False
    return op.rearranges or bool(op.subgraphs) or not FLOATS.issuperset(input_dtypes)


def integers_with_gradients(graph: Graph, facts: Facts, asked: Collection[int]) -> set[int]:
    """The entries that are not floats, and lead back to a float or to one of the `asked` variables."""
    dtypes = facts.dtypes
    if FLOATS.issuperset(dtypes):
        return set()
    found = {entry for entry in asked if dtypes[entry] not in FLOATS}
    for node in graph.nodes:
        integers = [entry for entry in node.outputs if dtypes[entry] not in FLOATS]
        if not integers:
            continue
        sources = [
            dtypes[entry]
            for entry, flows in zip(node.inputs, node.op.differentiable_inputs(), strict=True)
            if flows and (dtypes[entry] in FLOATS or entry in found)
        ]
        if sources and passes_integer_gradients(node.op, sources):
            found.update(integers)
    return found
