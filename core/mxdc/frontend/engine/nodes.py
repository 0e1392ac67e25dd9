"""Nodes that point at their inputs, as symbols and recordings build them, and conversion to and from a `Graph`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import count
from typing import Any, TypeAlias

from mxdc.frontend.engine.session import origin, session
from mxdc.ir.builder import GraphBuilder
from mxdc.ir.graph import Dialect, Graph, Node
from mxdc.ops.base.op import Op
from mxdc.ops.base.placeholders import Variable
from mxdc.ops.base.registry import make

Entry: TypeAlias = "tuple[LinkedNode, int]"
serials = count()


class LinkedNode:
    """`source` is what a variable stands for: a parameter, or an array from outside a recording."""

    __slots__ = ("__weakref__", "declared", "inputs", "name", "op", "origin", "serial", "source", "varies")

    def __init__(self, op: Op, name: str, inputs: Sequence[Entry], place: str | None, source: Any = None) -> None:
        self.op = op
        self.name = name
        self.inputs = inputs
        self.origin = place
        self.source = source
        self.serial = next(serials)
        self.declared: Any = None  # for an input of deferred compute: the value of its array
        self.varies: bool = op.is_variable or op.random or True in [node.varies for node, _ in inputs]

    def visible(self) -> list[Entry]:
        return [(self, index) for index in range(self.op.visible_outputs)]


@cache
def _bare_variable(dialect: Dialect) -> Op:
    return make("null", 0, dialect)


def variable(name: str, text: Mapping[str, str] | None = None, source: Any = None) -> LinkedNode:
    op = Variable(text, 0, session.dialect()) if text else _bare_variable(session.dialect())
    return LinkedNode(op, name, (), origin(), source)


def entry_name(entry: Entry) -> str:
    node, index = entry
    return node.name if node.op.is_variable else f"{node.name}_{node.op.outputs[index]}"


def in_order(heads: Iterable[Entry], stop: Callable[[Entry], bool] | None = None) -> Iterator[LinkedNode]:
    """Each node after its inputs, which is MXNet's order. The walk ends at entries for which `stop` holds."""
    seen: set[LinkedNode] = set()
    stack: list[tuple[LinkedNode | None, Iterator[Entry]]] = [(None, iter(heads))]
    while stack:
        for entry in stack[-1][1]:
            if entry[0] not in seen and not (stop and stop(entry)):
                seen.add(entry[0])
                stack.append((entry[0], iter(entry[0].inputs)))
                break
        else:
            finished, _ = stack.pop()
            if finished is not None:
                yield finished


def variables_of(heads: Iterable[Entry]) -> list[LinkedNode]:
    return [node for node in in_order(heads) if node.op.is_variable]


def to_graph(heads: Sequence[Entry]) -> Graph:
    """Its `variables` and its `arguments` are both in the order of `variables_of`."""
    nodes = list(in_order(heads))
    dialects = [node.op.dialect for node in nodes if not node.op.is_variable] or [node.op.dialect for node in nodes]
    builder = GraphBuilder(max(dialects, key=lambda dialect: (dialect.np_shape, dialect.version)))
    first: dict[LinkedNode, int] = {}
    for node in nodes:
        op = node.op
        if isinstance(op, Variable) and op.dialect.np_shape != builder.dialect.np_shape:
            text = {key: value for key, value in op.text.items() if key != "__shape__"}
            op = Variable(text, 0, builder.dialect).declaring(op.declared_shape)
        inputs = [first[source] + index for source, index in node.inputs]
        first[node] = builder.add(op, node.name, inputs, node.origin).entry
    return builder.finish([first[node] + index for node, index in heads])


def from_graph(
    graph: Graph,
    arguments: Sequence[Entry | None] | None = None,
    prefix: str = "",
    existing: Mapping[tuple[Op, tuple[Entry, ...]], LinkedNode] | None = None,
) -> list[Entry]:
    """Return the heads of a linked copy, on `arguments` in place of the variables. `existing` nodes are reused."""
    given = dict(zip(graph.arguments, arguments, strict=True)) if arguments is not None else {}
    entries: dict[int, Entry] = {}
    for node in graph.depth_first(graph.heads):
        if (argument := given.get(node)) is not None:
            entries[node.entry] = argument
            continue
        inputs = tuple([entries[entry] for entry in node.inputs])
        linked = (existing and inputs and existing.get((node.op, inputs))) or _linked(node, inputs, prefix)
        for index, entry in enumerate(node.outputs):
            entries[entry] = linked, index
    return [entries[head] for head in graph.heads]


def _linked(node: Node, inputs: Sequence[Entry], prefix: str) -> LinkedNode:
    return LinkedNode(node.op, prefix + node.name, inputs, node.origin)


def substitute(heads: Sequence[Entry], replacements: Mapping[Entry, Entry]) -> list[Entry]:
    """Return `heads` with some entries replaced. What does not depend on those is shared with the original."""
    copies: dict[LinkedNode, LinkedNode] = {}

    def new(entry: Entry) -> Entry:
        return replacements.get(entry) or (copies.get(entry[0], entry[0]), entry[1])

    for node in in_order(heads, replacements.__contains__):
        inputs = [new(entry) for entry in node.inputs]
        if inputs != list(node.inputs):
            copies[node] = LinkedNode(node.op, node.name, inputs, node.origin)
    return [new(head) for head in heads]
