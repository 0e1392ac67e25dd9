"""MXNet's faults as a function from a right plan to the wrong one that MXNet would run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mxdc.arrays import Array
from mxdc.hazards.faults import Fault, find_faults, gradients_after, overwritten_input
from mxdc.hazards.mxnet_graph import as_mxnet_builds_it
from mxdc.ir.builder import map_ops
from mxdc.ops.base.op import Op
from mxdc.planning.arena import live_peak, place
from mxdc.planning.plan import ADD, INPLACE, NULL, WRITE, Buffer, Memory, Plan


class PlanPair(NamedTuple):
    """Two plans over the same nodes and entries."""

    ours: Plan
    mxnet: Plan
    variables: dict[int, int]  # from the entries of the user's graph to those of these plans
    faults: Sequence[Fault]
    stamped: dict[int, str]  # by entry, MXNet's req where it differs from ours
    unwritten: dict[int, int]  # by variable entry: the entry, never written, that its gradient is made from
    untouched: frozenset[int]  # the variable entries whose gradient buffer MXNet never writes


class WrongGradient(NamedTuple):
    """A gradient that MXNet gets wrong."""

    name: str
    right: Array
    mxnet: Array
    error: float
    unwritten: int | None  # the entry, never written, that it is made from
    untouched: bool


class _LastTerm(Op):
    """A sum whose last term overwrote the others."""

    name = "_grad_add"
    inputs = ["lhs", "rhs"]

    def compute(self, lhs: Array, rhs: Array) -> Array:
        return rhs


def compare_with_mxnet(plan: Plan) -> PlanPair:
    ours, variables = as_mxnet_builds_it(plan)
    faults = find_faults(ours)
    stamps = {"null-shared": NULL, "max-pool": NULL, "bias-skipped": NULL, "add-shared": ADD, "add-ignored": WRITE}
    stamped = {fault.entry: stamps[fault.kind] for fault in faults if fault.kind in stamps}
    shares = {
        fault.entry: source
        for fault in faults
        if fault.kind == "null-shared" and (source := overwritten_input(ours, fault.entry)) is not None
    }
    owners = {gradient.entry: gradient for gradient in ours.gradients}
    skipped = [
        fault.entry for fault in faults if fault.kind in ("head-alias", "bias-skipped") and fault.entry in owners
    ]
    untouched = frozenset(owners[entry].variable.entry for entry in skipped)
    unwritten = {
        gradient.variable.entry: entry
        for entry, req in stamped.items()
        if req == NULL and entry not in shares
        for gradient in gradients_after(ours, entry)
        if gradient.variable.entry not in untouched
    }
    overwritten_sums = {fault.entry for fault in faults if fault.kind == "term-overwrites"}
    return PlanPair(
        ours, _stamped_plan(ours, stamped, shares, overwritten_sums), variables, faults, stamped, unwritten, untouched
    )


def _stamped_plan(plan: Plan, stamped: dict[int, str], shares: dict[int, int], overwritten_sums: set[int]) -> Plan:
    """Every entry gets a buffer of its own, except where MXNet's sharing decides what a skipped node leaves behind."""
    graph = plan.graph
    if overwritten_sums:
        graph = map_ops(graph, lambda node: _LastTerm({}) if node.entry in overwritten_sums else node.op)
    reqs = [stamped.get(entry, WRITE if req == INPLACE else req) for entry, req in enumerate(plan.reqs)]
    gradients = [
        each._replace(direct=True) if each.req == ADD and stamped.get(each.entry, NULL) != NULL else each
        for each in plan.gradients
    ]
    external = {each.entry for each in gradients if each.direct}
    buffer_of: list[Buffer | None] = [None] * graph.entry_count
    buffers: list[Buffer] = []
    for entry, node in enumerate(graph.producers):
        if plan.reqs[entry] == NULL or node.is_variable or entry in external or plan.facts.is_late(entry):
            continue
        buffer = buffer_of[shares[entry]] if entry in shares else None
        if buffer is None:
            buffer = Buffer(len(buffers), plan.facts.dense_bytes(entry) or 0, node.index, node.index, entry)
            buffers.append(buffer)
        else:
            buffer.entries.append(entry)
        buffer.last, buffer_of[entry] = max(buffer.last, plan.last_use[entry]), buffer
    lower_bound, peak_node = live_peak(buffers, len(graph.nodes))
    return plan._replace(
        graph=graph,
        options=plan.options._replace(static_alloc=True),
        gradients=gradients,
        runs=[
            runs and any(reqs[entry] != NULL for entry in node.outputs)
            for runs, node in zip(plan.runs, graph.nodes, strict=True)
        ],
        reqs=reqs,
        shares={},
        buffer_of=buffer_of,
        buffers=buffers,
        memory=Memory(place(buffers, lower_bound), lower_bound, sum(buffer.size for buffer in buffers), peak_node),
    )
