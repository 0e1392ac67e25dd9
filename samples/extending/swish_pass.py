"""A graph pass that writes `Swish` in MXNet's own operators, so that real MXNet loads the result."""

from collections.abc import Mapping
from typing import Any

from mxdc import EditableGraph, graph_pass


@graph_pass("plain_swish")
def plain_swish(
    graph: EditableGraph, weights: dict[str, Any], options: Mapping[str, str]
) -> tuple[EditableGraph, dict[str, Any]]:
    """Replaces each Swish by a product with a sigmoid."""
    for node in graph.nodes:
        if node.op == "Swish":
            (data,) = node.inputs
            scaled = graph.add("_mul_scalar", f"{node.name}_scaled", data, scalar=node.attrs.get("beta", 1))
            gate = graph.add("sigmoid", f"{node.name}_gate", scaled)
            graph.replace(node, graph.add("elemwise_mul", node.name, data, gate))
    return graph, weights
