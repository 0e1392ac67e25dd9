"""The plan as data: what runs, how each entry is written, and where it lives. The executor decides nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node

NULL: Final = "null"
WRITE: Final = "write"
INPLACE: Final = "inplace"
ADD: Final = "add"


class PlanOptions(NamedTuple):
    static_alloc: bool = False
    training: bool = False
    reqs: Mapping[int, str] | None = None  # by variable entry, null where absent; None plans no backward pass
    grad_stypes: Mapping[int, str] | None = None  # by variable entry
    head_stypes: Sequence[str | None] | None = None  # None marks a head that gets no gradient; by default all dense
    update_states: bool = False  # also work out the new auxiliary states
    retain: bool = False  # backward leaves the forward values intact, so it can run again
    recompute: bool = False  # drop cheap forward values, and make them again for backward, if that saves memory
    memory_budget: int | None = None  # bytes that `Memory.planned` must keep to, by recomputing any forward value
    feeds_on: bool = False  # the outputs may go into further operators, so their exact zeros and ties matter

    @property
    def asked(self) -> list[int]:
        """The variable entries whose req is not null."""
        return [entry for entry, req in (self.reqs or {}).items() if req != NULL]

    @property
    def saves_memory(self) -> bool:
        return self.recompute or self.memory_budget is not None

    def without_recomputing(self) -> PlanOptions:
        return self._replace(recompute=False, memory_budget=None)

    def key(self) -> tuple[object, ...]:
        """Equal for equal options, and hashable."""
        reqs = None if self.reqs is None else tuple(self.reqs.items())
        grad_stypes = tuple((self.grad_stypes or {}).items())
        head_stypes = None if self.head_stypes is None else tuple(self.head_stypes)
        switches = self.static_alloc, self.training, self.update_states, self.retain, self.recompute, self.feeds_on
        return reqs, grad_stypes, head_stypes, self.memory_budget, switches


class Gradient(NamedTuple):
    """A variable's gradient. Unless it is `direct`, it has a planned buffer and is handed over once computed."""

    variable: Node
    entry: int
    req: str
    stype: str
    direct: bool


class Buffer:
    """Bytes that hold a succession of entries from node `first` to node `last`, both included."""

    __slots__ = ("entries", "first", "index", "last", "offset", "size")

    def __init__(self, index: int, size: int, first: int, last: int, entry: int) -> None:
        self.index = index
        self.size = size
        self.first = first
        self.last = last
        self.entries = [entry]
        self.offset = 0  # in the arena, under static allocation


class Memory(NamedTuple):
    """The bytes of intermediate entries. Those whose size is known only at run time are not counted."""

    planned: int
    lower_bound: int  # the most that are alive at once in this order
    unshared: int
    peak_node: int


class Plan(NamedTuple):
    source: Graph  # the forward graph, as it was given
    options: PlanOptions
    graph: Graph  # the full graph; its first `forward_nodes` nodes are the source's, under the same numbers
    facts: Facts
    forward_nodes: int
    head_grads: Sequence[int | None]
    forward_of: Mapping[int, Node]
    gradients: Sequence[Gradient]  # every variable's, null ones too
    runs: Sequence[bool]  # by node
    reads: Sequence[Sequence[int]]  # by node: the inputs whose values it needs
    reqs: Sequence[str]  # by entry
    last_use: Sequence[int]  # by entry: a node index, or the number of nodes if it outlives them
    shares: Mapping[int, int]  # by entry whose req is inplace: the input whose buffer it takes
    buffer_of: Sequence[Buffer | None]  # by entry; None for variables, direct gradients and late entries
    buffers: Sequence[Buffer]
    memory: Memory
    repeated: Sequence[Node] = ()  # the nodes of the backward phase that run a forward one again

    def needed_variables(self) -> list[Node]:
        """The forward variables whose values are read. A label that only a gradient needs may not be."""
        return [node for node in self.source.variables if self.last_use[node.entry] > node.index]
