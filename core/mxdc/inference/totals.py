"""A graph's size in numbers: parameters, multiply-adds and activation bytes."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import NamedTuple

from mxdc.inference.subgraphs import inner_facts
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.roles import Role
from mxdc.ir.shapes import is_known
from mxdc.ops.base.op import Op


class Totals(NamedTuple):
    """The totals count only known shapes. `unknown` is the number of nodes that were left out."""

    parameters: int
    parameter_bytes: int
    aux_values: int
    multiply_adds: int
    activation_bytes: int
    unknown: int


def multiply_adds(node: Node, facts: Facts) -> int:
    """Count multiply-adds, or 0 for unknown shapes. A loop counts all its steps, and a branch its costlier side."""
    op = node.op
    if op.subgraphs:
        costs = [
            sum(multiply_adds(inner, known) for inner in graph.nodes) for _, graph, known in inner_facts(node, facts)
        ]
        return op.most_steps([facts.shapes[entry] for entry in node.inputs]) * max(costs)
    return node_work(node, facts)


def node_work(node: Node, facts: Facts) -> int:
    """Count the multiply-adds of the node's own kernel, or 0 if its shapes are known only at run time."""
    op = node.op
    if type(op).multiply_adds is Op.multiply_adds:
        return 0
    shapes = [shape for entry in (*node.inputs, *node.outputs) if is_known(shape := facts.shapes[entry])]
    split = len(node.inputs)
    return op.multiply_adds(shapes[:split], shapes[split:]) if len(shapes) == split + len(op.outputs) else 0


def totals(graph: Graph, facts: Facts, roles: Mapping[int, Role]) -> Totals:
    values = {"weight": 0, "aux": 0}
    parameter_bytes = work = activation_bytes = unknown = 0
    counted = set()
    sizes: dict[object, int | None] = {}
    for node in graph.nodes:
        shape = facts.shapes[node.entry]
        unknown += not is_known(shape)
        if not node.op.is_variable:
            work += multiply_adds(node, facts)
            for entry in range(node.entry, node.entry + node.op.visible_outputs):
                key = facts.shapes[entry], facts.dtypes[entry]
                if key not in sizes:
                    sizes[key] = facts.dense_bytes(entry)
                activation_bytes += sizes[key] or 0
        elif roles[node.entry] in values and is_known(shape) and node.name not in counted:
            counted.add(node.name)  # two variables of one name are fed the same array
            values[roles[node.entry]] += prod(shape)
            parameter_bytes += (facts.dense_bytes(node.entry) or 0) if roles[node.entry] == "weight" else 0
    return Totals(values["weight"], parameter_bytes, values["aux"], work, activation_bytes, unknown)
