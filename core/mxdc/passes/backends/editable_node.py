"""A node of the graph that a user's backend edits. It knows its readers, however its inputs are changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from mxdc.diagnostics import MxdcError
from mxdc.ir.graph import Node


class Output(NamedTuple):
    """One output of a node. Wherever one is expected, a node stands for its first."""

    node: EditableNode
    position: int = 0


Source: TypeAlias = "Output | EditableNode"


def as_output(value: Source) -> Output:
    if not isinstance(value, Output | EditableNode):
        raise TypeError(f"expected a node or one of its outputs, not {value!r:.60}")
    return value if isinstance(value, Output) else Output(value)


def _reporting(method: Callable[..., Any]) -> Any:
    def change(self: _Inputs, *arguments: Any) -> Any:
        before = list(self)
        result = method(self, *arguments)
        self.owner._rewired(before)
        return result

    return change


class _Inputs(list[Output]):
    """A list that tells its node of every change."""

    def __init__(self, owner: EditableNode, sources: Iterable[Source]) -> None:
        super().__init__(map(as_output, sources))
        self.owner = owner

    __setitem__ = _reporting(list.__setitem__)
    __delitem__ = _reporting(list.__delitem__)
    __iadd__ = _reporting(list.__iadd__)
    __imul__ = _reporting(list.__imul__)
    append = _reporting(list.append)
    extend = _reporting(list.extend)
    insert = _reporting(list.insert)
    remove = _reporting(list.remove)
    pop = _reporting(list.pop)
    clear = _reporting(list.clear)


class EditableNode:
    """`op` is the operator's main name, or "null" for a variable, and `attrs` holds text, as files do.

    `shape`, `dtype` and `stype` are the first output's, as inferred before the backend ran; None on a new node.
    """

    def __init__(self, op: str, name: str, inputs: Iterable[Source], attrs: dict[str, str]) -> None:
        self.op = op
        self.name = name
        self.attrs = attrs
        self.shape: tuple[int | None, ...] | None = None
        self.dtype: str | None = None
        self.stype: str | None = None
        self._original: Node | None = None
        self._inputs = _Inputs(self, inputs)
        # Both hold only while the graph's outputs depend on this node, which is while it has readers.
        self._readers: Counter[EditableNode] = Counter()
        self._rank = 0  # no less than that of any input, so that a search for a node can stop below it

    @property
    def inputs(self) -> list[Output]:
        return self._inputs

    @inputs.setter
    def inputs(self, sources: Iterable[Source]) -> None:
        self._inputs[:] = list(map(as_output, sources))

    def output(self, position: int = 0) -> Output:
        return Output(self, position)

    def __repr__(self) -> str:
        return f"<{self.name} ({self.op})>"

    def _sources(self) -> list[EditableNode]:
        return [as_output(source).node for source in self._inputs]

    def _rewired(self, before: Iterable[Source]) -> None:
        if self._readers:
            self._attach()  # first, so that what is read both before and after never leaves the graph
            self._detach([as_output(source).node for source in before])

    def _attach(self) -> None:
        """Count this node among its inputs' readers. The nodes that this brings into the graph do the same."""
        joining = list(depth_first(self._inputs, enters=lambda node: not node._readers))
        for node in (*joining, self):
            for source in node._sources():
                source._readers[node] += 1
                node._rank = max(node._rank, source._rank)
        raised = [self]
        while raised:
            node = raised.pop()
            for reader in node._readers:
                if reader._rank < node._rank:
                    reader._rank = node._rank
                    raised.append(reader)

    def _detach(self, sources: Iterable[EditableNode]) -> None:
        edges = [(source, self) for source in sources]
        while edges:
            source, reader = edges.pop()
            source._readers[reader] -= 1
            if not source._readers[reader]:
                del source._readers[reader]
            if not source._readers:
                edges += [(further, source) for further in source._sources()]


def depth_first(
    outputs: Iterable[Source], enters: Callable[[EditableNode], bool] = lambda _: True
) -> Iterator[EditableNode]:
    """The nodes that `outputs` depend on, each after its inputs, as far as the search `enters` them."""
    done: set[EditableNode] = set()
    path: dict[EditableNode | None, Iterator[Source]] = {None: iter(outputs)}
    while path:
        current = next(reversed(path))
        sources = (as_output(source).node for source in path[current])
        node = next((each for each in sources if each not in done and enters(each)), None)
        if node is None:
            path.popitem()
            if current is not None:
                done.add(current)
                yield current
        elif node in path:
            raise MxdcError("bad-graph", f"`{node.name}` ({node.op}) depends on itself")
        else:
            path[node] = iter(node.inputs)
