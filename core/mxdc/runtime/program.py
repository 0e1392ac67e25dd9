"""What really runs for a user's plan: the plan of the rewritten graph, and the weights that are laid out for it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import accumulate
from math import inf
from typing import TYPE_CHECKING, NamedTuple, cast

from mxdc.arrays import Array, Spec
from mxdc.diagnostics import MxdcError
from mxdc.ir.builder import in_mode
from mxdc.lazy import np
from mxdc.ops.base.context import Context
from mxdc.passes.tuning import is_worth_tuning
from mxdc.planning.arena import CACHE_LINE
from mxdc.planning.plan import WRITE, Plan
from mxdc.planning.planner import make_plan
from mxdc.runtime.bind import bind
from mxdc.runtime.executor import usable
from mxdc.runtime.workspace import aligned_bytes, aligned_empty, view_of

if TYPE_CHECKING:
    from mxdc.passes.tuning.rewrite import Precomputed


class Program(NamedTuple):
    plan: Plan  # its variables include the user's, under the same entries
    precomputed: Sequence[Precomputed] = ()  # the nodes that give the other variables


def program_for(plan: Plan, constants: Collection[int] = ()) -> Program:
    """`constants` are the variable entries whose values the caller promises not to change."""
    return tuned(plan, constants) if is_worth_tuning(plan.source, plan.facts) else Program(plan)


def tuned(plan: Plan, constants: Collection[int] = ()) -> Program:
    from mxdc.passes.tuning.rewrite import rewrite

    differentiated = plan.options.reqs is not None
    graph = in_mode(plan.source, plan.options.training)
    facts = plan.facts.of_first(graph)
    if any(op.subgraphs for op in graph.ops) and not plan.options.saves_memory:  # a loop keeps less for its gradient
        from mxdc.passes.tuning.unroll import unrolled

        graph, facts = unrolled(graph, facts)
    new = rewrite(graph, facts, differentiated, () if differentiated else constants, plan.options.feeds_on)
    try:
        return Program(make_plan(new.graph, new.facts, plan.options, is_in_mode=True), new.precomputed)
    except MxdcError as error:
        if error.diagnostic.code != "memory-budget":
            raise
        return Program(plan)  # the user's own graph keeps to it, more slowly


def prepared_values(
    program: Program, constants: Mapping[int, Array], new_context: Callable[[], Context]
) -> dict[int, Array]:
    """Run the precomputed nodes, each with a workspace of its own.

    What the graph reads of them goes into one block: aligned, in the order of use, and large enough for huge pages.
    """
    plan, nodes = program
    specs = {entry: cast(Spec, plan.facts.spec(entry)) for node in nodes for entry in node.outputs}
    used = [entry for entry in specs if plan.graph.readers[entry]]
    sizes = [-(-specs[entry].nbytes // CACHE_LINE) * CACHE_LINE for entry in used]
    *offsets, total = accumulate(sizes, initial=0)
    block = aligned_bytes(total)
    prepared = {entry: view_of(block, offset, specs[entry]) for entry, offset in zip(used, offsets, strict=True)}
    values = {**constants, **{entry: aligned_empty(specs[entry]) for entry in specs.keys() - used}, **prepared}
    feeding = {entry for node in nodes for entry in node.inputs}

    def priority(node: Precomputed) -> float:
        """Order nodes that others read first, then the largest, whose workspace is freed before the block fills up."""
        return inf if feeding.intersection(node.outputs) else specs[node.outputs[0]].size

    for node in sorted(nodes, key=priority, reverse=True):
        inputs = [usable(values[entry]) for entry in node.inputs]
        out = [values[entry] for entry in node.outputs]
        with np.errstate(all="ignore"):
            bind(node.op, inputs, out, [WRITE] * len(out), new_context())()
    return prepared
