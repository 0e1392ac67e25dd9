"""A graph's copy in float64, for checks that rounding must not disturb."""

from __future__ import annotations

from mxdc.arrays import FLOATS
from mxdc.inference.subgraphs import inner_facts
from mxdc.ir.builder import map_ops
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ops.base.op import Op
from mxdc.ops.base.placeholders import Variable


def in_float64(graph: Graph, facts: Facts) -> Graph:
    """The same nodes and entries, with every float variable and every attribute that picks a float type widened."""

    def widened(node: Node) -> Op:
        op = node.op
        is_float = any(facts.dtypes[entry] in FLOATS for entry in node.outputs)
        if isinstance(op, Variable):
            return op.declaring(dtype="float64") if is_float else op
        keys = [
            key
            for key in ("dtype", "out_dtype")
            if key in op.attributes() and is_float and getattr(op, key) in (*FLOATS, None)
        ]
        if not keys and not op.subgraphs:
            return op
        subgraphs = tuple(in_float64(inner, known) for _, inner, known in inner_facts(node, facts))
        return type(op)(
            {**op.text, **dict.fromkeys(keys, "float64")}, len(node.inputs), op.dialect, op.spelling, subgraphs
        )

    return map_ops(graph, widened)
