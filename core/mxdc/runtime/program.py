"""What really runs for a user's plan: the plan of the rewritten graph, and the weights that were laid out for it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from mxdc.arrays import Array, spec_of
from mxdc.autodiff.gradient import FullGraph, differentiate
from mxdc.ir.builder import in_mode
from mxdc.ir.facts import Facts
from mxdc.lazy import np
from mxdc.passes.tuning import is_worth_tuning
from mxdc.planning.arena import CACHE_LINE
from mxdc.planning.plan import Plan
from mxdc.planning.planner import plan_full_graph
from mxdc.planning.recompute import recomputed_nodes, with_recomputation
from mxdc.runtime.bind import call_now
from mxdc.runtime.context import RunContext, aligned_bytes, view_of


class Program(NamedTuple):
    plan: Plan  # its variables include the user's, under the same entries
    prepared: Mapping[int, Array]  # the values of the others


def program_for(plan: Plan, constants: Mapping[int, Array] | None = None) -> Program:
    """`constants` are the values, by variable entry, that the caller promises not to change."""
    return tuned(plan, constants) if is_worth_tuning(plan.source, plan.facts) else Program(plan, {})


def _in_one_block(arrays: dict[int, Array]) -> dict[int, Array]:
    """Aligned, in the order of use, and large enough for huge pages. Empties `arrays`, to free each as it moves."""
    block, offset, moved = aligned_bytes(sum(each.nbytes + CACHE_LINE for each in arrays.values())), 0, {}
    for entry in list(arrays):
        array = arrays.pop(entry)
        moved[entry] = view_of(block, offset, spec_of(array))
        moved[entry][...] = array
        offset -= -array.nbytes // CACHE_LINE * CACHE_LINE
    return moved


def tuned(plan: Plan, constants: Mapping[int, Array] | None = None) -> Program:
    from mxdc.ops.tuned.convolution import PackFilters
    from mxdc.passes.tuning.rewrite import rewrite

    options, source, known, context = plan.options, plan.source, plan.facts, RunContext()
    entries = source.entry_count
    facts = Facts(
        known.shapes[:entries], known.dtypes[:entries], known.stypes[:entries], known.dispatch[: len(source.nodes)]
    )
    facts.data_dependent = {entry for entry in known.data_dependent if entry < entries}
    differentiated = options.reqs is not None
    with np.errstate(all="ignore"):
        graph, facts, prepared = rewrite(
            in_mode(source, options.training),
            facts,
            differentiated,
            {} if differentiated else constants or {},
            lambda op, inputs: call_now(op, inputs, context),
        )
    if not differentiated:
        prepared = _in_one_block(prepared)
        return Program(plan_full_graph(graph, FullGraph(graph, facts, len(graph.nodes), (), {}, {}), options), prepared)
    new = plan_full_graph(graph, differentiate(graph, facts, options.grad_stypes, options.head_stypes), options)
    # Laid-out filters are up to four times the weights, too much to keep from forward to backward.
    only = None if recomputed_nodes(plan) else lambda node: isinstance(node.op, PackFilters)
    return Program(with_recomputation(new, only), prepared)
