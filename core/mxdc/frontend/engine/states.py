"""Operators of a script's own that write into their auxiliary states in every forward pass."""

from __future__ import annotations

from mxdc.frontend.engine.errors import MXNetError
from mxdc.frontend.engine.nodes import LinkedNode, from_graph, in_order, to_graph, variables_of
from mxdc.ir.graph import Graph
from mxdc.ops.base.op import Op


class WritesStates(Op):
    """Its last inputs are its states, and its hidden outputs their new values."""


def with_new_states(graph: Graph) -> tuple[Graph, list[int]] | None:
    """Return the graph with the new states as further heads, and each state's index among the arguments."""
    if not any(isinstance(op, WritesStates) for op in graph.ops):
        return None
    heads = from_graph(graph)
    arguments = variables_of(heads)
    writers = [node for node in in_order(heads) if isinstance(node.op, WritesStates)]
    states: list[LinkedNode] = []
    for node in writers:
        states += [source for source, _ in node.inputs[-node.op.hidden_outputs :]]
        heads += [(node, index) for index in range(node.op.visible_outputs, len(node.op.outputs))]
    if len(set(states)) < len(states) or not set(arguments).issuperset(states):
        raise MXNetError("an auxiliary state of a CustomOp must be a variable that no other CustomOp writes")
    return to_graph(heads), list(map(arguments.index, states))
