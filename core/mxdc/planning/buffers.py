"""Lifetimes, and which entries share a buffer because an operator works in place."""

from __future__ import annotations

from mxdc.arrays import DENSE, ITEM_SIZES
from mxdc.autodiff.gradient import FullGraph
from mxdc.ir.facts import DENSE_KERNEL
from mxdc.planning.plan import INPLACE, NULL, Buffer, PlanOptions
from mxdc.planning.reqs import Liveness


def last_uses(full: FullGraph, live: Liveness, options: PlanOptions) -> list[int]:
    graph = full.graph
    end = len(full.graph.nodes)
    last_use = [node.index for node in graph.producers]
    for index, read in enumerate(live.reads):
        for entry in read:
            last_use[entry] = index
    for head in graph.heads:
        last_use[head] = end
    if options.retain:
        for entry, node in enumerate(graph.producers):
            if node.index < full.forward_nodes <= last_use[entry]:
                last_use[entry] = end
    return last_use


def entry_sizes(full: FullGraph) -> list[int | None]:
    """Return the bytes of each entry, or None where the size is known only at run time."""
    facts = full.facts
    known: dict[object, int | None] = {}
    sizes = []
    for entry, key in enumerate(zip(facts.shapes, facts.dtypes, facts.stypes, strict=True)):
        if key not in known:
            known[key] = facts.dense_bytes(entry) if key[2] == DENSE else None
        sizes.append(known[key])
    return sizes


def assign_buffers(
    full: FullGraph, live: Liveness, last_use: list[int], sizes: list[int | None]
) -> tuple[list[Buffer | None], list[Buffer], dict[int, int]]:
    """The buffer of each entry, all buffers, and the input that each in-place entry takes over. Marks those reqs."""
    graph = full.graph
    facts = full.facts
    reqs = live.reqs
    external = {gradient.entry for gradient in live.gradients if gradient.direct}
    buffer_of: list[Buffer | None] = [None] * graph.entry_count
    buffers: list[Buffer] = []
    shares: dict[int, int] = {}
    for node in graph.nodes:
        if not live.runs[node.index]:
            continue
        op = node.op
        read = live.reads[node.index]
        offers = [(0, 0)] if op.view else op.inplace
        for source_index, output_index in offers:
            source = node.inputs[source_index]
            entry = node.entry + output_index
            buffer = buffer_of[source]
            if buffer is None or buffer_of[entry] or reqs[entry] == NULL or entry in external:
                continue
            fits = sizes[entry] == buffer.size and ITEM_SIZES[facts.dtypes[entry]] == ITEM_SIZES[facts.dtypes[source]]
            # A view changes no byte, so it may share with later readers. Anything else must be the last and only one.
            free = op.view or (buffer.last == node.index and [buffer_of[each] for each in read].count(buffer) == 1)
            taken = buffer.entries[-1] >= node.entry
            if fits and free and not taken and source in read and facts.dispatch[node.index] == DENSE_KERNEL:
                buffer.entries.append(entry)
                buffer.last = max(buffer.last, last_use[entry])
                buffer_of[entry] = buffer
                reqs[entry] = INPLACE
                shares[entry] = source
        for entry in range(node.entry, node.entry + len(op.outputs)):
            size = sizes[entry]
            if reqs[entry] != NULL and buffer_of[entry] is None and size is not None and entry not in external:
                buffer_of[entry] = buffer = Buffer(len(buffers), size, node.index, last_use[entry], entry)
                buffers.append(buffer)
    return buffer_of, buffers, shares
