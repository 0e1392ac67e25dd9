"""Recording operator calls on arrays as nodes.

A *deferred* recorder is MXNet's deferred compute, with its restrictions. The other kind observes a block that runs as
usual, and never changes what the script sees.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

from mxdc.frontend.engine.errors import MXNetError
from mxdc.frontend.engine.hybrid_traps import freezes
from mxdc.frontend.engine.nodes import Entry, LinkedNode, variable
from mxdc.frontend.engine.session import origin, session
from mxdc.frontend.engine.tensor import BaseArray
from mxdc.frontend.engine.values import Contents
from mxdc.ops.base.op import Op

_BAKED = {
    "branch": (
        "a Python branch on an array's value: the graph keeps only the side that was taken",
        "use `where` or `cond`, so that both sides are in the graph",
    ),
    "value": (
        "an array's value is read while tracing: whatever is computed from it is a constant in the graph",
        "keep it an array, and use operators in place of asnumpy(), asscalar(), item() or float()",
    ),
    "function": (
        "an autograd.Function is traced through its `forward`: the graph does not hold its `backward`",
        "write it with operators and `stop_gradient`, or as an operator of your own",
    ),
}


class Outside(NamedTuple):
    """An array that a recording used, but that was neither declared nor computed in it."""

    array: BaseArray
    value: Contents  # as it was then


class Recorder:
    def __init__(self, deferred: bool) -> None:
        self.deferred = deferred
        self.declared: dict[int, tuple[BaseArray, Entry]] = {}
        self.outside: WeakValueDictionary[int, LinkedNode] = WeakValueDictionary()
        self.baked: dict[str, str] = {}  # by line
        self.failure: str | None = None  # why the nodes do not describe what ran
        self.bakes_shapes = False  # it holds gradient nodes, which are for these shapes and this mode alone
        self.used: dict[Entry, BaseArray] | None = None  # kept while the body of a loop or branch is recorded
        self._cells: set[int] = set()

    def declare(self, array: BaseArray, node: LinkedNode) -> None:
        self.declared[id(array)] = array, (node, 0)
        if self.deferred:
            node.declared = array._snapshot()

    def find(self, array: BaseArray) -> Entry | None:
        """The array's history, if it has one."""
        if array._recorded is not None and array._recorded[0] is self:
            return array._recorded[1]
        return self.declared[id(array)][1] if id(array) in self.declared else None

    def entry(self, array: BaseArray) -> Entry:
        entry = self.find(array)
        if entry is None:
            node = self.outside.get(id(array))
            if node is None:
                node = self.outside[id(array)] = variable("", source=Outside(array, array._snapshot()))
            entry = node, 0
        if self.used is not None:
            self.used[entry] = array
        return entry

    def bind(self, arrays: Sequence[BaseArray], entries: Sequence[Entry]) -> None:
        for array, entry in zip(arrays, entries, strict=False):
            array._recorded = self, entry

    def add(self, op: Op, name: str, inputs: Sequence[BaseArray], outputs: Sequence[BaseArray]) -> None:
        self.bind(outputs, LinkedNode(op, name, [self.entry(array) for array in inputs], origin()).visible())

    def let_go(self) -> None:
        """Drop the links to earlier calls' recordings, which a state carried between calls would keep alive."""
        self.declared.clear()
        for node in self.outside.values():
            if (earlier := node.source.array._recorded) is not None and not earlier[0].deferred:
                node.source.array._recorded = None

    def viewed(self, view: BaseArray) -> None:
        self._cells.add(id(view._cell))

    def read(self, array: BaseArray, how: str) -> None:
        """Note that Python has read a value, so the recording may hold only for this value."""
        entry = self.find(array)
        if entry[0].varies if entry else array._parameter is not None:
            freezes("value")
            self.bakes(how)

    def bakes(self, how: str) -> None:
        self.baked.setdefault(origin(), how)
        if self.deferred:
            self.warn()

    def warn(self) -> None:
        for place, how in self.baked.items():
            message, advice = _BAKED[how]
            session.warn_once("baked-in", message, place, advice)

    def before_write(self, target: BaseArray) -> None:
        if self.deferred and self.find(target) is not None:
            raise MXNetError(
                "Inplace operations (+=, -=, x[:]=, etc) are not supported when recording in deferred compute mode.",
                help="make a new array instead: `y = y + 1` for `y += 1`, and `where` or `concat` for `y[i] = x`",
            )
        if id(target._cell) in self._cells:
            self.failure = f"{origin()} writes into an array that shares its memory with a slice or reshape of it"
        if target._parameter is None and not self.deferred:
            self.outside.pop(id(target), None)  # a later use is another constant


def refuse_autograd() -> None:
    if session.recording:
        raise MXNetError(
            "Autograd recording is not supported during deferred compute mode.",
            help="record around the call of the hybridized block; for a gradient that is part of the graph, "
            "call `autograd.grad(y, [x])` without `autograd.record()`",
        )


def undeclared(nodes: Sequence[LinkedNode], advice: str) -> MXNetError:
    lines = [f"   | {node.source.value.shape} {node.source.value.dtype}, first used at {node.origin}" for node in nodes]
    message = (
        "All inputs to deferred compute recording must be associated with a symbolic variable or be the output of a "
        "deferred compute operator. These are not:"
    )
    return MXNetError("\n".join([message, *lines]), help=advice)
