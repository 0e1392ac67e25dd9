"""How MXNet runs the backward of loops, branches and partitions: the reqs that it passes in, and what it forgets."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from mxdc.arrays import FLOATS
from mxdc.hazards.find.req_faults import loses_storage_type
from mxdc.hazards.mxnet.call import Fault, MxnetCall
from mxdc.hazards.mxnet.graph import passes_gradients
from mxdc.ir.graph import Graph, Node
from mxdc.ir.roles import roles_by_place
from mxdc.ops.base.holds_graphs import HoldsGraphs
from mxdc.planning.plan import ADD, NULL, WRITE
from mxdc.planning.subgraphs import most_steps

CALLING = ("_CachedOp", "_foreach", "_while_loop", "_cond")  # the operators that run their graphs as CachedOps


class LoopStep(NamedTuple):
    """A step's position in a loop's backward pass, which starts at the last step. Other graphs run once."""

    is_first: bool = True
    is_last: bool = True


def kinds_of_step(count: int) -> list[LoopStep]:
    if count < 2:
        return [LoopStep()]
    ends = [LoopStep(True, False), LoopStep(False, True)]
    return ends if count == 2 else [*ends, LoopStep(False, False)]


def allocates_statically(op: HoldsGraphs) -> bool:
    """MXNet's partitioner asks for static allocation without saving that flag. Control flow never gets it."""
    return op.name == "_CachedOp" and op.text.get("static_alloc", "true").lower() in ("true", "1")


def inner_req(op: HoldsGraphs, source: int, req: str, step: LoopStep) -> str:
    """Return the req for an inner graph's input, given that of the operator's. Only `while_loop` keeps a null."""
    if source in op.sliced or (req == NULL and op.name == "_while_loop"):
        return req
    if source in op.carried:
        return req if step.is_last else WRITE
    return req if step.is_first else ADD


def _fed_by(graph: Graph, entries: Collection[int]) -> set[int]:
    """Return the entries whose gradient reaches one of the given ones."""
    found = set(entries)
    for node in graph.nodes:
        if any(flows and entry in found for entry, flows in zip(node.inputs, passes_gradients(node.op), strict=True)):
            found.update(node.outputs)
    return found


def carrying_states(op: HoldsGraphs, sources: Collection[int]) -> set[int]:
    """The states, by the operator's input, whose gradient goes from step to step and reaches one of `sources`."""
    body = op.subgraphs[-1]
    states = set[int]()
    for _ in op.carried:  # each round finds another state, or none is left
        reached = states.union(sources)
        fed = _fed_by(
            body, [each.entry for each, at in zip(body.arguments, op.wiring[-1], strict=True) if at in reached]
        )
        found = {source for source, head in op.carried.items() if body.heads[head] in fed}
        if found == states:
            break
        states = found
    return states


def wanted_sources(call: MxnetCall, node: Node, op: HoldsGraphs, step: LoopStep) -> set[int]:
    """Return the operator's inputs whose gradient from this step is used."""
    sources = {source for source, entry in enumerate(node.outputs) if entry in call.matters}
    if step.is_last:
        return sources
    return sources.difference(op.carried) | carrying_states(op, sources)


def _stale_branches(call: MxnetCall, node: Node, op: HoldsGraphs) -> Iterator[Fault]:
    for source, entry in enumerate(node.outputs):
        for branch in (1, 2):
            if call.reqs[entry] == WRITE and source not in op.wiring[branch]:
                yield Fault("stale-branch", entry, (entry,), call.owners.get(entry), subgraph=branch)


def _lost_states(call: MxnetCall, node: Node, op: HoldsGraphs) -> Iterator[Fault]:
    """A state whose first value needs no gradient gets none in any step, and the step before reads that memory."""
    spoiled: dict[int, list[int]] = {}
    for source, entry in enumerate(node.outputs):
        if entry in call.matters:
            for state in carrying_states(op, [source]):
                spoiled.setdefault(node.entry + state, []).append(entry)
    for entry, victims in spoiled.items():
        if call.reqs[entry] == NULL:
            yield Fault("lost-state", entry, tuple(victims), subgraph=1)


def holder_faults(call: MxnetCall, node: Node, op: HoldsGraphs) -> Iterator[Fault]:
    """Find the faults of the subgraph operator itself, as opposed to those inside its graphs."""
    if op.name.startswith("_sg_"):
        yield Fault("fused", node.entry, tuple(node.outputs))
    elif op.name == "_cond":
        yield from _stale_branches(call, node, op)
    elif op.name == "_while_loop":
        if most_steps(call.plan, node) > 1:
            yield from _lost_states(call, node, op)
        for source, entry in enumerate(node.outputs):
            if source not in op.wiring[1]:
                yield Fault("condition-input", entry, (), raises=True, subgraph=1)


def _unused_heads(inner: MxnetCall) -> Iterator[int]:
    """Return the heads whose gradient reaches no variable. Unlike ours, MXNet's gradients pass through integers."""
    plan = inner.plan
    reached = {node.entry for node in plan.graph.depth_first(gradient.entry for gradient in plan.gradients)}
    fed = _fed_by(plan.source, [node.entry for node in plan.source.variables])
    for index, (head, gradient) in enumerate(zip(plan.graph.heads, plan.head_grads, strict=True)):
        is_used = gradient in reached if plan.facts.dtypes[head] in FLOATS else head in fed
        if not is_used:
            yield index


def wiring_faults(call: MxnetCall, node: Node, op: HoldsGraphs, subgraph: int, inner: MxnetCall) -> Iterator[Fault]:
    """Where MXNet cannot infer the storage types of an inner backward graph, and raises."""
    if op.name != "_CachedOp":
        for head in _unused_heads(inner):
            yield Fault("unused-head", node.entry, (), raises=True, subgraph=subgraph, head=head)
        if "aux" in roles_by_place(inner.plan.source).values():
            yield Fault("inner-state", node.entry, (), raises=True, subgraph=subgraph)
    places = {each: place for place, each in enumerate(inner.plan.source.arguments)}
    for gradient in inner.plan.gradients:
        if gradient.entry in inner.plan.head_grads and loses_storage_type(inner, gradient.entry):
            place = places[gradient.variable]
            source = place if op.name == "_foreach" else op.wiring[subgraph][place]  # foreach does not look it up
            if node.entry + source not in call.owners or call.holder is not None:
                head = inner.plan.head_grads.index(gradient.entry)
                yield Fault("untyped-head", node.entry, (), raises=True, subgraph=subgraph, head=head)
