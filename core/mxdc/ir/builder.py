"""Building graphs, and making new ones from old."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from mxdc.ir.graph import CLASSIC, Dialect, Graph, Node

if TYPE_CHECKING:
    from mxdc.ops.base.op import Op


class GraphBuilder:
    def __init__(self, dialect: Dialect = CLASSIC, source: str | None = None) -> None:
        self.dialect = dialect
        self.source = source
        self.nodes: list[Node] = []
        self.producers: list[Node] = []

    @staticmethod
    def extending(graph: Graph) -> GraphBuilder:
        """Return a builder that starts with all of `graph`, under the same node and entry numbers."""
        builder = GraphBuilder(graph.dialect, graph.source)
        builder.nodes += graph.nodes
        builder.producers += graph.producers
        return builder

    def add(self, op: Op, name: str, inputs: Iterable[int] = (), origin: str | None = None) -> Node:
        node = Node(len(self.nodes), len(self.producers), op, name, tuple(inputs), origin)
        self.nodes.append(node)
        self.producers += [node] * len(op.outputs)
        return node

    def finish(self, heads: Sequence[int], output_names: Sequence[str] | None = None) -> Graph:
        return Graph(self.nodes, self.producers, heads, self.dialect, self.source, output_names)


class Rewriter(GraphBuilder):
    """Visit the old nodes in order, and `copy` each or `replace` its outputs. `rewriter[old]` is the new entry."""

    def __init__(self, old: Graph) -> None:
        super().__init__(old.dialect, old.source)
        self.old = old
        self.entries: dict[int, int] = {}

    def __getitem__(self, old_entry: int) -> int:
        return self.entries[old_entry]

    def replace(self, old_entry: int, new_entry: int) -> None:
        self.entries[old_entry] = new_entry

    def copy(self, node: Node, op: Op | None = None) -> Node:
        """Add `node` again, on the new inputs; with `op`, under that operator instead."""
        new = self.add(op or node.op, node.name, [self.entries[entry] for entry in node.inputs], node.origin)
        self.entries.update(zip(node.outputs, new.outputs, strict=False))
        return new

    def result(self) -> Graph:
        """The new graph, with the old one's heads and output names."""
        return self.finish([self.entries[head] for head in self.old.heads], self.old.output_names)


def extract(graph: Graph, heads: Sequence[int] | None = None) -> Graph:
    """Keep what `heads` (by default the graph's own) depend on, in the order in which MXNet would save it."""
    new = Rewriter(graph)
    for node in graph.depth_first(graph.heads if heads is None else heads):
        new.copy(node)
    return new.result() if heads is None else new.finish([new[head] for head in heads])


def map_ops(graph: Graph, new_op: Callable[[Node], Op]) -> Graph:
    """The same nodes and entries under other operators, so that side tables stay valid."""
    builder = GraphBuilder(graph.dialect, graph.source)
    for node in graph.nodes:
        builder.add(new_op(node), node.name, node.inputs, node.origin)
    return builder.finish(graph.heads, graph.output_names)


def in_mode(graph: Graph, training: bool) -> Graph:
    """Fix training or prediction, and give each node that draws random numbers a stream of its own."""
    if not any(op.modal or op.random for op in graph.ops):
        return graph
    return map_ops(graph, lambda node: node.op.in_mode(training, node.index))
