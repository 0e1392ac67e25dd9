"""A flat, immutable graph: nodes in topological order, and their outputs numbered as entries."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from mxdc.ops.base.op import Op


class Dialect(NamedTuple):
    """Which MXNet a graph was written for. A few operators mean different things in each."""

    version: int = 10901
    np_shape: bool = False  # 0-d and empty arrays exist, and -1 rather than 0 is an unknown size

    @property
    def release(self) -> str | None:
        """The release as text, such as "1.9.1". Files state it from 0.9 on."""
        major, rest = divmod(self.version, 10000)
        return f"{major}.{rest // 100}.{rest % 100}" if self.version >= 900 else None


CLASSIC = Dialect()
NUMPY = Dialect(20000, True)
PREDICT_ONLY = "__predict_only__"  # a node's attribute: the backend after which the graph no longer trains


class Node:
    """One use of an operator, or a variable. `entry` is its first output; the others follow it."""

    __slots__ = ("entry", "index", "inputs", "name", "op", "origin")

    def __init__(self, index: int, entry: int, op: Op, name: str, inputs: tuple[int, ...], origin: str | None) -> None:
        self.index = index
        self.entry = entry
        self.op = op
        self.name = name
        self.inputs = inputs
        self.origin = origin  # "script.py:12", for a traced node

    @property
    def outputs(self) -> range:
        return range(self.entry, self.entry + len(self.op.outputs))

    @property
    def is_variable(self) -> bool:
        return self.op.is_variable

    def __repr__(self) -> str:
        return f"<node {self.index}: {self.name} ({self.op.spelling})>"


class Graph:
    """Make one with `GraphBuilder`. Whatever a pass learns goes into a side table indexed by entry or node."""

    def __init__(
        self,
        nodes: Sequence[Node],
        producers: Sequence[Node],
        heads: Sequence[int],
        dialect: Dialect,
        source: str | None = None,
        output_names: Sequence[str] | None = None,
    ) -> None:
        self.nodes = nodes
        self.producers = producers  # by entry
        self.heads = tuple(heads)
        self.dialect = dialect
        self.source = source  # the file, for messages
        self.output_names = tuple(map(self.entry_name, heads) if output_names is None else output_names)
        self.compiled: dict[
            object, Any
        ] = {}  # the cache of `runtime.compile`, kept here so that it ends with the graph

    @property
    def entry_count(self) -> int:
        return len(self.producers)

    @cached_property
    def variables(self) -> list[Node]:
        """The variables, in node order."""
        return [node for node in self.nodes if node.op.is_variable]

    @cached_property
    def arguments(self) -> list[Node]:
        """The variables that the heads depend on, in MXNet's order. A subgraph's inputs match these by position."""
        return [node for node in self.depth_first(self.heads) if node.op.is_variable]

    @cached_property
    def ops(self) -> set[Op]:
        """The distinct operators. Nodes with equal attributes share one, so this is often small."""
        return {node.op for node in self.nodes}

    @cached_property
    def readers(self) -> list[list[Node]]:
        """The readers of each entry. A node that reads an entry twice is listed twice."""
        readers: list[list[Node]] = [[] for _ in self.producers]
        for node in self.nodes:
            for entry in node.inputs:
                readers[entry].append(node)
        return readers

    def position(self, entry: int) -> tuple[int, int]:
        """The entry as files write it: (node index, output index)."""
        node = self.producers[entry]
        return node.index, entry - node.entry

    def entry_name(self, entry: int) -> str:
        node = self.producers[entry]
        if node.op.entry_names:
            return node.op.entry_names[entry - node.entry]
        return node.name if node.op.is_variable else f"{node.name}_{node.op.outputs[entry - node.entry]}"

    def place(self, node: Node) -> str:
        """Where a message should point for `node`."""
        in_file = f"{self.source}, node {node.index}" if self.source else None
        if node.origin and in_file:
            return f"{node.origin} ({in_file})"
        return node.origin or in_file or f"node {node.index}"

    def depth_first(self, entries: Iterable[int]) -> Iterator[Node]:
        """The nodes that `entries` depend on, each after its inputs, inputs left to right."""
        seen = bytearray(len(self.nodes))
        stack: list[tuple[Node | None, Iterator[int]]] = [(None, iter(entries))]
        while stack:
            for entry in stack[-1][1]:
                node = self.producers[entry]
                if not seen[node.index]:
                    seen[node.index] = True
                    stack.append((node, iter(node.inputs)))
                    break
            else:
                finished, _ = stack.pop()
                if finished is not None:
                    yield finished

    def walk(self) -> Iterator[tuple[str, Node]]:
        """Every node with its path, those inside subgraphs too ("loop0/fc1")."""
        stack = [("", iter(self.nodes))]
        while stack:
            prefix, nodes = stack[-1]
            for node in nodes:
                yield prefix + node.name, node
                if node.op.subgraphs:
                    stack += [(f"{prefix}{node.name}/", iter(inner.nodes)) for inner in reversed(node.op.subgraphs)]
                    break
            else:
                stack.pop()
