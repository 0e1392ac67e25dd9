"""The graph that a user's backend sees: a private copy that it may change freely, checked when it is handed back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from mxdc.diagnostics import MxdcError, counted, did_you_mean
from mxdc.ir.builder import GraphBuilder
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.shapes import to_optional
from mxdc.ops.base.attributes import attribute_text
from mxdc.ops.base.op import REGISTERED, Op
from mxdc.ops.base.placeholders import Unknown
from mxdc.ops.base.registry import create
from mxdc.ops.base.scope import OpError
from mxdc.passes.backends.editable_node import EditableNode, Output, Source, as_output, depth_first


class EditableGraph:
    """A graph is whatever its `outputs` depend on: a node that they no longer reach is gone."""

    def __init__(self, graph: Graph, facts: Facts) -> None:
        self._graph = graph
        self._made: list[EditableNode] = []
        for node in graph.nodes:
            self._made.append(self._editable(node, facts))
        self._end = EditableNode("", "the graph's outputs", (), {})  # reads the outputs, and is always in the graph
        self._end._readers[self._end] = 1
        self.outputs = [self._translated(head) for head in graph.heads]

    def _editable(self, node: Node, facts: Facts) -> EditableNode:
        name = node.op.spelling if node.op.is_custom or isinstance(node.op, Unknown) else node.op.name
        new = EditableNode(name, node.name, map(self._translated, node.inputs), dict(node.op.text))
        new.shape = to_optional(facts.shapes[node.entry])
        new.dtype = facts.dtypes[node.entry]
        new.stype = facts.stypes[node.entry]
        new._original = node
        new._rank = node.index
        return new

    def _translated(self, entry: int) -> Output:
        index, position = self._graph.position(entry)
        return Output(self._made[index], position)

    @property
    def outputs(self) -> list[Output]:
        return self._end.inputs

    @outputs.setter
    def outputs(self, sources: Iterable[Source]) -> None:
        self._end.inputs = sources

    @property
    def nodes(self) -> list[EditableNode]:
        """A new list, each node after its inputs, so the graph may be changed while walking it."""
        nodes = list(depth_first(self.outputs))
        for rank, node in enumerate((*nodes, self._end)):  # new nodes share their inputs' ranks until now
            node._rank = rank
        return nodes

    def add(self, op: str, name: str, /, *inputs: Source, **attrs: object) -> EditableNode:
        return EditableNode(op, name, inputs, {key: attribute_text(value) for key, value in attrs.items()})

    def variable(self, name: str) -> EditableNode:
        """A new variable. Put its value into the weights, under the same name."""
        return self.add("null", name)

    def readers(self, node: EditableNode) -> list[EditableNode]:
        return sorted((each for each in node._readers if each is not self._end), key=lambda each: each._rank)

    def replace(self, old: Source, new: Source) -> None:
        """Make the readers of `old` read `new`, except those that `new` is itself computed from."""
        replaced = as_output(old)
        replacement = as_output(new)
        least = replaced.node._rank

        def may_read_old(node: EditableNode) -> bool:
            return node is not replaced.node and (not node._readers or node._rank >= least)

        kept = set(depth_first([replacement], enters=may_read_old))
        for reader in [each for each in replaced.node._readers if each not in kept]:
            reader.inputs = [replacement if as_output(source) == replaced else source for source in reader.inputs]

    def _frozen(self) -> Graph:
        builder = GraphBuilder(self._graph.dialect, self._graph.source)
        made: dict[EditableNode, Node] = {}

        def entries(sources: Sequence[Output]) -> Iterator[int]:
            for node, position in map(as_output, sources):
                if not 0 <= position < len(made[node].outputs):
                    raise OpError(
                        f"it reads output {position} of `{node.name}`, which has "
                        f"{counted(len(made[node].outputs), 'output')}"
                    )
                yield made[node].entry + position

        for node in self.nodes:
            try:
                op = self._op(node)
                if len(op.inputs) != len(node.inputs):
                    raise OpError(
                        f"it has {counted(len(node.inputs), 'input')}, but takes {len(op.inputs)} "
                        f"({', '.join(op.inputs[:8])})"
                    )
                made[node] = builder.add(
                    op, str(node.name), entries(node.inputs), node._original.origin if node._original else None
                )
            except OpError as error:
                raise MxdcError("bad-graph", f"`{node.name}` ({node.op}): {error}", help=error.help) from None
        try:
            return builder.finish(list(entries(self.outputs)))
        except OpError as error:
            raise MxdcError("bad-graph", f"the graph's outputs: {error}") from None

    def _op(self, node: EditableNode) -> Op:
        old = node._original.op if node._original else None
        text = {key: attribute_text(value) for key, value in node.attrs.items()}
        if old and node.op in (old.name, old.spelling) and text == old.text and len(node.inputs) == len(old.inputs):
            return old
        op = create(node.op, text, len(node.inputs), self._graph.dialect, old.subgraphs if old else ())
        if isinstance(op, Unknown):
            if not isinstance(old, Unknown):
                raise OpError("there is no such operator", did_you_mean(node.op, REGISTERED))
            return op.with_outputs(len(old.outputs))
        if unknown := set(op.unknown_keys()).difference(old.unknown_keys() if old else ()):
            raise OpError(f"it has no attribute `{min(unknown)}`", did_you_mean(min(unknown), op.attributes()))
        return op
