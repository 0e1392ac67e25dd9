"""The graph that a user's backend sees: a private copy that it may change freely, checked when it is handed back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mxdc.diagnostics import MxdcError, counted, did_you_mean
from mxdc.ir.builder import GraphBuilder
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.shapes import to_optional
from mxdc.ops.attributes import attribute_text
from mxdc.ops.op import REGISTERED, Op
from mxdc.ops.registry import create
from mxdc.ops.scope import OpError
from mxdc.ops.special import Unknown


class Output(NamedTuple):
    """One output of a node. Wherever one is expected, a node stands for its first."""

    node: EditableNode
    position: int = 0


class EditableNode:
    """`op` is the operator's main name, or "null" for a variable, and `attrs` holds text, as files do.

    `shape`, `dtype` and `stype` are the first output's, as inferred before the backend ran; None on a new node.
    """

    def __init__(self, op: str, name: str, inputs: Iterable[Output | EditableNode], attrs: dict[str, str]) -> None:
        self.op, self.name, self.attrs = op, name, attrs
        self.inputs = [_output(each) for each in inputs]
        self.shape: tuple[int | None, ...] | None = None
        self.dtype: str | None = None
        self.stype: str | None = None
        self._original: Node | None = None

    def output(self, position: int = 0) -> Output:
        return Output(self, position)

    def __repr__(self) -> str:
        return f"<{self.name} ({self.op})>"


def _output(value: Output | EditableNode) -> Output:
    if not isinstance(value, Output | EditableNode):
        raise TypeError(f"expected a node or one of its outputs, not {value!r:.60}")
    return value if isinstance(value, Output) else Output(value)


def _depth_first(outputs: Iterable[Output | EditableNode]) -> Iterator[EditableNode]:
    done: set[EditableNode] = set()
    path: dict[EditableNode | None, Iterator[Output | EditableNode]] = {None: iter(outputs)}
    while path:
        current = next(reversed(path))
        node = next((each for source in path[current] if (each := _output(source).node) not in done), None)
        if node is None:
            path.popitem()
            if current is not None:
                done.add(current)
                yield current
        elif node in path:
            raise MxdcError("bad-graph", f"`{node.name}` ({node.op}) depends on itself")
        else:
            path[node] = iter(node.inputs)


class EditableGraph:
    """A graph is whatever its `outputs` depend on: a node that they no longer reach is gone."""

    def __init__(self, graph: Graph, facts: Facts) -> None:
        self._graph = graph
        self._made: list[EditableNode] = []
        for node in graph.nodes:
            name = (
                node.op.spelling if isinstance(node.op, Unknown) or node.op.name.startswith("Custom:") else node.op.name
            )
            new = EditableNode(name, node.name, map(self._translated, node.inputs), dict(node.op.text))
            new.shape, new.dtype, new.stype = (
                to_optional(facts.shapes[node.entry]),
                facts.dtypes[node.entry],
                facts.stypes[node.entry],
            )
            new._original = node
            self._made.append(new)
        self.outputs = [self._translated(head) for head in graph.heads]

    def _translated(self, entry: int) -> Output:
        index, position = self._graph.position(entry)
        return Output(self._made[index], position)

    @property
    def nodes(self) -> list[EditableNode]:
        """A new list, each node after its inputs, so the graph may be changed while walking it."""
        return list(_depth_first(self.outputs))

    def add(self, op: str, name: str, /, *inputs: Output | EditableNode, **attrs: object) -> EditableNode:
        return EditableNode(op, name, inputs, {key: attribute_text(value) for key, value in attrs.items()})

    def variable(self, name: str) -> EditableNode:
        """A new variable. Put its value into the weights, under the same name."""
        return self.add("null", name)

    def readers(self, node: EditableNode) -> list[EditableNode]:
        return [each for each in self.nodes if any(_output(source).node is node for source in each.inputs)]

    def replace(self, old: Output | EditableNode, new: Output | EditableNode) -> None:
        """Make the readers of `old` read `new`, except those that `new` is itself computed from."""
        old, new, kept = _output(old), _output(new), set(_depth_first([new]))
        for sources in [self.outputs, *(node.inputs for node in self.nodes if node not in kept)]:
            sources[:] = [new if _output(source) == old else source for source in sources]

    def _frozen(self) -> Graph:
        builder, made = GraphBuilder(self._graph.dialect, self._graph.source), dict[EditableNode, Node]()

        def entries(sources: Sequence[Output]) -> Iterator[int]:
            for node, position in map(_output, sources):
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
