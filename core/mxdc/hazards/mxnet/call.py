"""One backward pass of one of MXNet's CachedOps: that of the whole graph, of a branch, or of one step of a loop."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from mxdc.arrays import DENSE
from mxdc.hazards.mxnet.build import Build
from mxdc.hazards.mxnet.graph import MxnetGraph
from mxdc.hazards.mxnet.layouts import channel_blocks
from mxdc.hazards.mxnet.measured import KernelFault, has_quirk
from mxdc.ir.graph import Node
from mxdc.ops.base.backward import Backward
from mxdc.ops.base.placeholders import Unknown
from mxdc.planning.plan import ADD, INPLACE, NULL, WRITE, Gradient, Plan

INLINE_LIMIT = 2

Kind = Literal[
    # These kinds concern who owns an entry, and how terms are summed.
    "null-shared", "add-shared", "head-alias", "head-overwrites", "inlined-head", "cycle", "stale-sum",
    # This kind concerns one operator's backward, as `kernel` describes it.
    "kernel", "backward-mode",
    # These concern subgraph operators. In an outer graph, "inside" stands for the faults of an inner one.
    "stale-branch", "lost-state", "unused-head", "condition-input", "untyped-head", "inner-state",
    "fused", "inside",
]  # fmt: skip


class Fault(NamedTuple):
    kind: Kind
    entry: int  # the entry that MXNet treats wrongly
    spoiled: tuple[int, ...]  # the first entries whose values it corrupts
    owner: Gradient | None = None  # the gradient that the entry is, if any
    raises: bool = False  # MXNet stops with an error instead of going on
    kernel: KernelFault | None = None
    subgraph: int = 0  # for a fault of a subgraph operator, the graph that it is about
    head: int = 0  # and the output of that graph


class Holder(NamedTuple):
    """The subgraph operator that calls an inner graph."""

    call: MxnetCall
    node: Node  # the backward node
    subgraph: int


class MxnetCall:
    """`wanted` holds the variable entries whose gradients count. MXNet may compute others, and nobody reads them."""

    def __init__(self, built: MxnetGraph, wanted: Collection[int], build: Build, holder: Holder | None = None) -> None:
        self.plan = built.plan
        self.given = built.given
        self.entries = built.entries
        self.wanted = wanted
        self.build = build
        self.holder = holder

    @cached_property
    def address(self) -> tuple[tuple[int, int], ...]:
        """The path from the outermost graph: at each level, a subgraph operator's first output and a subgraph index."""
        if self.holder is None:
            return ()
        outer, node, subgraph = self.holder
        (entry,) = outer.given_entries(outer.plan.forward_of[node.index].entry)
        return (*outer.address, (entry, subgraph))

    def given_entries(self, entry: int) -> list[int]:
        """The entries of the graph as it was given that MXNet merges into this one."""
        return self._given_entries[entry]

    @cached_property
    def _given_entries(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for given, merged in self.entries.items():
            found.setdefault(merged, []).append(given)
        return found

    def path(self, node: Node) -> str:
        """Return the node's path. A variable is named after what feeds it, and so needs no prefix."""
        if self.holder is None or (node.is_variable and node.index < self.plan.forward_nodes):
            return node.name
        outer, backward, subgraph = self.holder
        holder = outer.plan.forward_of[backward.index]
        branch = {1: "then/", 2: "else/"}[subgraph] if holder.op.name == "_cond" else ""
        return f"{outer.path(holder)}/{branch}{node.name}"

    def entry_path(self, entry: int) -> str:
        node = self.plan.graph.producers[entry]
        return self.path(node).removesuffix(node.name) + self.plan.graph.entry_name(entry)

    def forward_of(self, entry: int) -> Node:
        """The forward node that a backward entry is made for."""
        maker = self.plan.graph.producers[entry]
        return self.plan.forward_of.get(maker.index, maker)

    @cached_property
    def is_inlined(self) -> bool:
        """Whether MXNet skips its CachedOp and records the operators one by one."""
        graph = self.plan.source
        operators = len(graph.nodes) - len(graph.variables) + len(graph.heads) - len(set(graph.heads))
        is_cached_op = self.holder is None and self.build.executor != "module"
        return is_cached_op and not self.plan.options.static_alloc and operators <= INLINE_LIMIT

    @cached_property
    def is_static(self) -> bool:
        """An operator whose shapes MXNet cannot infer silently turns static allocation off."""
        inner = (node.op for _, node in self.plan.source.walk())
        return self.plan.options.static_alloc and not any(
            op.data_dependent or op.name in ("_while_loop", "_cond") for op in inner
        )

    @cached_property
    def stamps_null(self) -> bool:
        """Whether a variable's req of null also stops its entry from being written for other readers."""
        is_live = not self.build.is_release_2 or (self.build.static_shape and self.holder is None)
        return self.is_static and is_live

    @cached_property
    def channel_blocks(self) -> list[int]:
        return channel_blocks(self.plan)

    @cached_property
    def running(self) -> list[Node]:
        """The backward nodes that MXNet runs."""
        return [node for node in self.plan.graph.nodes[self.plan.forward_nodes :] if self.plan.runs[node.index]]

    @cached_property
    def owners(self) -> dict[int, Gradient]:
        """The gradients that go into one of the caller's buffers, by entry."""
        return {gradient.entry: gradient for gradient in self.plan.gradients if gradient.req != NULL}

    @cached_property
    def reqs(self) -> list[str]:
        """The req that MXNet gives each entry. It stamps a variable's req on its entry, whoever else reads that."""
        reqs = [WRITE if req == INPLACE else req for req in self.plan.reqs]
        if self.is_static:
            for term in self.sums_by_term:
                reqs[term] = ADD
        for gradient in self.plan.gradients:
            if gradient.req != NULL or self.stamps_null:
                reqs[gradient.entry] = gradient.req
        return reqs

    @cached_property
    def sums_by_term(self) -> dict[int, Node]:
        """The terms of long sums that their producers add in place, each with the node that MXNet then skips."""
        if not self.is_static:
            return {}
        links = [node for node in self.running if node.op.name == "_grad_add" and not self._shares_a_producer(node)]
        return {node.inputs[1]: node for node in links if all(map(self._has_own_buffer, node.inputs))}

    def _has_own_buffer(self, entry: int) -> bool:
        is_dense = self.plan.facts.stypes[entry] == DENSE
        return is_dense and self.is_planned(entry) and len(self.readers(entry)) == 1

    @cached_property
    def matters(self) -> set[int]:
        """The entries that a wanted gradient is computed from."""
        return self._feeding(self.running)

    @cached_property
    def surely_matters(self) -> set[int]:
        """The same, but without what passes through an operator of which we know nothing."""
        known = [
            node
            for node in self.running
            if not isinstance(self.forward_of(node.entry).op, Unknown) or not isinstance(node.op, Backward)
        ]
        return self._feeding(known)

    def _feeding(self, nodes: Sequence[Node]) -> set[int]:
        found = {each.entry for each in self.owners.values() if each.variable.entry in self.wanted}
        for node in reversed(nodes):
            if not found.isdisjoint(node.outputs):
                found.update(node.inputs)
        return found

    @cached_property
    def order(self) -> dict[int, int]:
        """Each node's position in MXNet's order: depth first from the heads and the requested gradients.

        The node of each term of a long sum also waits for the partial sum before it.
        """
        graph = self.plan.graph
        waits_for: dict[Node, list[int]] = {}
        for node in self.running:
            if node.op.name == "_grad_add" and not self._shares_a_producer(node):
                waits_for.setdefault(graph.producers[node.inputs[1]], []).append(node.inputs[0])
        requested = {each.variable.entry: each.entry for each in self.owners.values()}
        ends = [requested[node.entry] for node in self.plan.source.arguments if node.entry in requested]
        places: dict[int, int] = {}
        seen = set[Node]()
        stack = [(graph.producers[entry], False) for entry in reversed([*graph.heads, *ends])]
        while stack:
            node, is_ready = stack.pop()
            if is_ready:
                places[node.index] = len(places)
            elif node not in seen:
                seen.add(node)
                earlier = [*node.inputs, *waits_for.get(node, ())]
                stack += [(node, True), *((graph.producers[entry], False) for entry in reversed(earlier))]
        return places

    def _shares_a_producer(self, link: Node) -> bool:
        """Whether a link of a long sum adds a term from the same node as the term before."""
        producers = self.plan.graph.producers
        total, term = (producers[entry] for entry in link.inputs)
        previous = producers[total.inputs[1]] if total.op.name == "_grad_add" else total
        return previous is term

    def readers(self, entry: int) -> list[Node]:
        """Return the entry's readers that run. A node that reads the entry twice is listed twice."""
        return [node for node in self.plan.graph.readers[entry] if self.plan.runs[node.index]]

    def is_planned(self, entry: int) -> bool:
        """Whether the entry lives in MXNet's own memory, and not in a buffer of the caller's."""
        return not self.plan.graph.producers[entry].is_variable and entry not in self.owners

    def overwritten_input(self, entry: int) -> int | None:
        """The incoming gradient whose buffer MXNet's memory plan gives to `entry`, if it does."""
        plan = self.plan
        node = plan.graph.producers[entry]
        op = node.op
        if isinstance(op, Backward):
            offered = [
                output
                for slot, output in enumerate(node.outputs)
                if has_quirk(op.forward, "in place", slot) and plan.reqs[output] != NULL and self.is_planned(output)
            ]
            offers = op.incoming and (entry in offered[:1] or (op.forward.name == "add_n" and entry in offered))
        else:
            offers = op.name in ("add_n", "_grad_add", "_copy") and node.inputs.count(node.inputs[0]) == 1
        if not offers or not self.is_planned(node.inputs[0]):
            return None
        source = node.inputs[0]
        if shares_its_input(node):
            return source
        fits = plan.facts.dense_bytes(source) == plan.facts.dense_bytes(entry)
        is_last_reader = all(self.order[each.index] <= self.order[node.index] for each in self.readers(source))
        return source if fits and is_last_reader else None

    def gradients_after(self, entries: Iterable[int]) -> list[Gradient]:
        """The wanted gradients that are computed from these entries, or are among them."""
        tainted = set(entries)
        for node in self.running:
            if not tainted.isdisjoint(node.inputs):
                tainted.update(node.outputs)
        return [each for each in self.owners.values() if each.entry in tainted and each.variable.entry in self.wanted]


def forward_name(node: Node) -> str | None:
    """For a backward node, the operator that it differentiates."""
    return node.op.forward.name if isinstance(node.op, Backward) else None


def shares_its_input(node: Node) -> bool:
    """Whether MXNet declares this backward node an identity, so that its output shares a buffer with its input."""
    return node.op.view or node.op.name == "_copy" or forward_name(node) in ("_plus_scalar", "_minus_scalar", "add_n")


def outputs_of(nodes: Iterable[Node]) -> tuple[int, ...]:
    return tuple(entry for node in nodes for entry in node.outputs)


def long_sums(plan: Plan) -> Iterator[tuple[Node, list[int]]]:
    """Each chain of `_grad_add` that runs: its last node, and its terms in order."""
    chains: dict[int, list[int]] = {}
    for node in plan.graph.nodes[plan.forward_nodes :]:
        if node.op.name == "_grad_add" and plan.runs[node.index]:
            total, term = node.inputs
            owner = plan.forward_of[node.index]
            continues = total in chains and plan.forward_of[plan.graph.producers[total].index] is owner
            terms = chains.pop(total) if continues else [total]
            terms.append(term)
            chains[node.entry] = terms
    return ((plan.graph.producers[entry], terms) for entry, terms in chains.items())
