"""Which nodes MXNet 1.x fuses when it binds a graph for inference with oneDNN.

This follows the passes in `src/operator/subgraph/`: one drops identities, one grows a chain from each convolution,
and one from each dense layer. A fused node has one output, which MXNet hands to the readers of any node in its chain.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from mxdc.arrays import DENSE
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node

_ACTIVATIONS = ("relu", "sigmoid", "softrelu", "tanh")


class Chain(NamedTuple):
    """Nodes that become one. `leaking` are those before the last whose values are also needed outside."""

    nodes: Sequence[Node]
    leaking: Sequence[Node]
    doubled: Node | None  # the node that the chain adds to itself


class _Wiring:
    """The graph that the passes see, in which identities may have been dropped."""

    def __init__(self, graph: Graph, drops_identities: bool) -> None:
        self.order = list(graph.depth_first(graph.heads))
        self.place = {node: place for place, node in enumerate(self.order)}
        dropped = _dropped_identities(graph, self.order) if drops_identities else {}

        def source(entry: int) -> Node:
            return dropped.get(graph.producers[entry], graph.producers[entry])

        self.heads = set(map(source, graph.heads))
        self.inputs = {node: list(map(source, node.inputs)) for node in self.order if node not in dropped}
        # MXNet keeps a node's readers in a hash map, which its Linux builds walk from the newest to the oldest.
        self.readers: dict[Node, dict[Node, None]] = {node: {} for node in self.inputs}
        for node in reversed(self.inputs):
            for producer in self.inputs[node]:
                self.readers[producer][node] = None

    def depends_on(self, node: Node, ancestor: Node, avoided: Sequence[Node]) -> bool:
        seen = set(avoided)
        stack = [node]
        while stack:
            current = stack.pop()
            if current is ancestor:
                return True
            if current not in seen and self.place[current] > self.place[ancestor]:
                seen.add(current)
                stack += self.inputs[current]
        return False


def _dropped_identities(graph: Graph, order: Sequence[Node]) -> dict[Node, Node]:
    """Map each identity that MXNet merges into its producer to that producer. No node takes part twice."""
    dropped: dict[Node, Node] = {}
    taken = set[Node]()
    for node in order:
        if node.op.name == "_copy" or (node.op.name == "Dropout" and node.op.text.get("mode") != "always"):
            producer = graph.producers[node.inputs[0]]
            if not producer.is_variable and producer not in taken:
                dropped[node] = producer
                taken |= {node, producer}
    return dropped


def _is_activation(op: Any, leaky_kinds: Sequence[str]) -> bool:
    if op.name == "Activation":
        return op.act_type in _ACTIVATIONS
    if op.name == "LeakyReLU":
        return op.act_type in leaky_kinds
    return bool(op.name == "clip" and op.a_min == 0)


class _Selector:
    """MXNet offers it each reader of a chosen node, except those that another chain has taken."""

    def __init__(self, seed: Node, minor_release: int) -> None:
        self.matched = [seed]
        self.is_open = True
        self.minor_release = minor_release

    def accepts(self, node: Node, reader: Node) -> bool:
        raise NotImplementedError


class _ConvolutionSelector(_Selector):
    """It takes a BatchNorm, a sum and an activation, each at most once and in this order."""

    def accepts(self, node: Node, reader: Node) -> bool:
        if node is not self.matched[-1]:  # A second reader shows a branch, so the chain is cut back to it.
            if node in self.matched:
                del self.matched[self.matched.index(node) + 1 :]
            self.is_open = False
        if not self.is_open:
            return False
        last = node.op.name
        is_norm = reader.op.name == "BatchNorm" and last == "Convolution"
        is_sum = reader.op.name == "elemwise_add" and last != "elemwise_add"
        self.is_open = is_norm or is_sum
        if self.is_open or _is_activation(reader.op, ("leaky", "gelu")):
            self.matched.append(reader)
        return reader is self.matched[-1]


class _DenseSelector(_Selector):
    """It takes the first reader if that is an activation, and never looks for a second one."""

    def accepts(self, node: Node, reader: Node) -> bool:
        leaky_kinds = ("leaky", "elu", "gelu") if self.minor_release >= 9 else ()
        fits = reader.op.name in ("square", "sqrt", "exp", "abs") or _is_activation(reader.op, leaky_kinds)
        if self.is_open and fits:
            self.matched.append(reader)
        was_open = self.is_open
        self.is_open = False
        return was_open and fits


class _Pass:
    def __init__(self, wiring: _Wiring, selector: type[_Selector], minor_release: int) -> None:
        self.wiring = wiring
        self.selector = selector
        self.minor_release = minor_release
        self.taken = set[Node]()

    def chain_from(self, seed: Node) -> Chain:
        """A node that would close a cycle is hidden from the selector, which then misses that it is a reader."""
        hidden = set[Node]()
        while True:
            selector = self.selector(seed, self.minor_release)
            closing = self._cycle_end(self._grown(seed, selector, hidden))
            if closing is None or closing in hidden:
                break
            hidden.add(closing)
        nodes = selector.matched
        self.taken.update(nodes)
        wiring = self.wiring
        leaking = [node for node in nodes[:-1] if node in wiring.heads or len(wiring.readers[node]) > 1]
        doubled = next((node for node, reader in pairwise(nodes) if wiring.inputs[reader] == [node, node]), None)
        return Chain(nodes, leaking, doubled)

    def _grown(self, seed: Node, selector: _Selector, hidden: set[Node]) -> list[Node]:
        chosen = [seed]
        waiting = deque(chosen)
        while waiting:
            node = waiting.popleft()
            for reader in self.wiring.readers[node]:
                is_free = reader not in self.taken and reader not in hidden and reader not in chosen
                if is_free and selector.accepts(node, reader):
                    chosen.append(reader)
                    waiting.append(reader)
        return chosen

    def _cycle_end(self, chosen: Sequence[Node]) -> Node | None:
        """Return the last chosen node that reads a value which is itself computed from a chosen one."""
        wiring = self.wiring

        def outside(nodes: Iterable[Node]) -> list[Node]:
            return [node for node in nodes if node not in chosen and node not in self.taken]

        exits = outside(reader for node in chosen for reader in wiring.readers[node])
        for node in reversed(chosen):
            if any(wiring.depends_on(each, exit, chosen) for each in outside(wiring.inputs[node]) for exit in exits):
                return node
        return None


def _starts_chain(node: Node, facts: Facts) -> type[_Selector] | None:
    op: Any = node.op
    if op.name not in ("Convolution", "FullyConnected"):
        return None
    if facts.dtypes[node.inputs[0]] != "float32" or any(facts.stypes[entry] != DENSE for entry in node.inputs):
        return None
    if op.name == "FullyConnected":
        return _DenseSelector
    return _ConvolutionSelector if len(op.kernel) > 1 else None


def fused_chains(graph: Graph, facts: Facts, minor_release: int) -> Iterator[Chain]:
    """Yield the chains of MXNet 1.`minor_release`. Its passes do not enter loops and branches."""
    wiring = _Wiring(graph, drops_identities=minor_release >= 9)
    passes: dict[type[_Selector], _Pass] = {
        kind: _Pass(wiring, kind, minor_release) for kind in (_ConvolutionSelector, _DenseSelector)
    }
    for node in wiring.inputs:
        if kind := _starts_chain(node, facts):
            yield passes[kind].chain_from(node)
