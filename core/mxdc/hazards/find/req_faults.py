"""Faults in how MXNet assigns reqs and sums gradient terms, whatever the operators are."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from mxdc.hazards.mxnet.call import Fault, MxnetCall, forward_name, long_sums, outputs_of
from mxdc.hazards.mxnet.measured import has_quirk
from mxdc.ir.graph import Node
from mxdc.ops.base.backward import Backward
from mxdc.planning.plan import ADD, NULL, Gradient, Plan


def _is_right_by_luck(call: MxnetCall, entry: int) -> bool:
    """Null does no harm where the kernel writes regardless, or would only have copied its input onto itself."""
    node = call.plan.graph.producers[entry]
    copies = node.op.view
    if isinstance(node.op, Backward):
        slot = entry - node.entry
        if has_quirk(node.op.forward, "ignores null", slot):
            return True
        copies = copies or has_quirk(node.op.forward, "passes on", slot)
    return copies and call.overwritten_input(entry) is not None


def _settles(node: Node) -> bool:
    return isinstance(node.op, Backward) and has_quirk(node.op.forward, "settles")


def loses_storage_type(call: MxnetCall, head_gradient: int) -> bool:
    """Tell whether MXNet raises because a head gradient takes the storage type of a buffer that has none yet.

    A few backward nodes declare their inputs dense, which avoids the error.
    """
    readers = call.plan.graph.readers[head_gradient]
    return not (call.readers(head_gradient) and all(map(_settles, readers)))


def _head_faults(call: MxnetCall, gradient: Gradient) -> Iterator[Fault]:
    """Find gradients that are head gradients themselves. MXNet aliases them, and only a subgraph operator copies."""
    entry = gradient.entry
    if call.holder is not None:
        if gradient.req == ADD:
            yield Fault("head-overwrites", entry, (entry,), gradient)
    elif gradient.req != NULL:
        yield Fault("head-alias", entry, (entry,), gradient)
    elif loses_storage_type(call, entry):
        yield Fault("head-alias", entry, (), gradient, raises=True)


def _ownership_faults(call: MxnetCall, gradient: Gradient) -> Iterator[Fault]:
    entry = gradient.entry
    if call.is_inlined and gradient.req != NULL and gradient.variable.entry in call.plan.graph.heads:
        yield Fault("head-alias", entry, (), gradient, raises=True)
    elif call.plan.graph.producers[entry].is_variable:
        if not call.is_inlined:
            yield from _head_faults(call, gradient)
    elif readers := call.readers(entry):
        if gradient.req == ADD:
            yield Fault("add-shared", entry, outputs_of(readers), gradient)
        elif gradient.req == NULL and call.stamps_null and not _is_right_by_luck(call, entry):
            yield Fault("null-shared", entry, outputs_of(readers), gradient)


def _unrecorded_heads(call: MxnetCall) -> Iterator[Fault]:
    graph = call.plan.source
    requested = {gradient.variable.entry for gradient in call.owners.values()}
    for head in dict.fromkeys(graph.heads):
        # An output counts as recorded once a recorded operator has read it.
        readers = [node.entry for node in graph.readers[head]]
        if requested.isdisjoint(node.entry for node in graph.depth_first([head, *readers])):
            yield Fault("inlined-head", head, (), raises=True)


def _waits_for_itself(plan: Plan, terms: list[int]) -> bool:
    """MXNet makes each term's node wait for the sum so far, which closes a cycle if that sum needs the node."""
    graph = plan.graph
    needed = set[int]()

    def mxnet_node(entry: int) -> int:
        node = graph.producers[entry]
        return entry if forward_name(node) == "add_n" else node.entry  # there, each of these gradients is a node

    for previous, term in pairwise(terms):
        stack = [previous]
        while stack:
            entry = stack.pop()
            if mxnet_node(entry) not in needed and graph.producers[entry].index >= plan.forward_nodes:
                needed.add(mxnet_node(entry))
                stack += graph.producers[entry].inputs
        if mxnet_node(term) in needed and mxnet_node(previous) != mxnet_node(term):
            return True
    return False


def req_faults(call: MxnetCall) -> Iterator[Fault]:
    if not call.owners:
        return
    for gradient in call.plan.gradients:
        yield from _ownership_faults(call, gradient)
    if call.is_inlined:
        yield from _unrecorded_heads(call)
    for last, terms in long_sums(call.plan):
        if _waits_for_itself(call.plan, terms):
            yield Fault("cycle", last.entry, (last.entry,))
        elif call.build.is_release_2 and call.holder is None and any(term in call.sums_by_term for term in terms):
            yield Fault("stale-sum", last.entry, (last.entry,))
