"""What really runs for a user's plan: the plan of the rewritten graph, and the weights that were laid out for it."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import accumulate
from math import inf
from typing import TYPE_CHECKING, NamedTuple, cast

from mxdc.arrays import Array, Spec
from mxdc.autodiff.gradient import FullGraph, differentiate
from mxdc.ir.builder import in_mode
from mxdc.ir.facts import Facts
from mxdc.lazy import np
from mxdc.passes.tuning import is_worth_tuning
from mxdc.planning.arena import CACHE_LINE
from mxdc.planning.plan import WRITE, Plan
from mxdc.planning.planner import plan_full_graph
from mxdc.planning.recompute import recomputed_nodes, with_recomputation
from mxdc.runtime.bind import bind
from mxdc.runtime.context import RunContext, aligned_bytes, aligned_empty, view_of
from mxdc.runtime.executor import usable

if TYPE_CHECKING:
    from mxdc.passes.tuning.rewrite import Rewritten


class Program(NamedTuple):
    plan: Plan  # its variables include the user's, under the same entries
    prepared: Mapping[int, Array]  # the values of the others


def program_for(plan: Plan, constants: Mapping[int, Array] | None = None) -> Program:
    """`constants` are the values, by variable entry, that the caller promises not to change."""
    return tuned(plan, constants) if is_worth_tuning(plan.source, plan.facts) else Program(plan, {})


def _prepare(new: Rewritten, constants: Mapping[int, Array]) -> dict[int, Array]:
    """Run the folded nodes. What the graph reads of them goes into one block: aligned, in the order of use, and
    large enough for huge pages."""
    specs = {entry: cast(Spec, new.facts.spec(entry)) for node in new.folded for entry in node.outputs}
    used = [entry for entry in specs if new.graph.readers[entry]]
    offsets = list(accumulate((-(-specs[entry].nbytes // CACHE_LINE) * CACHE_LINE for entry in used), initial=0))
    block = aligned_bytes(offsets[-1])
    prepared = {entry: view_of(block, offset, specs[entry]) for entry, offset in zip(used, offsets, strict=False)}
    values = {**constants, **{entry: aligned_empty(specs[entry]) for entry in specs.keys() - used}, **prepared}
    feeding = {entry for node in new.folded for entry in node.inputs}
    # Those that others read come first. Then the largest, whose workspace is given back before the block fills up.
    for node in sorted(
        new.folded, key=lambda node: -inf if feeding.intersection(node.outputs) else -specs[node.outputs[0]].size
    ):
        inputs, out = [usable(values[entry]) for entry in node.inputs], [values[entry] for entry in node.outputs]
        bind(node.op, inputs, out, [WRITE] * len(out), RunContext())()
    return prepared


def tuned(plan: Plan, constants: Mapping[int, Array] | None = None) -> Program:
    from mxdc.ops.tuned.convolution import PackFilters
    from mxdc.passes.tuning.rewrite import rewrite

    options, source, known = plan.options, plan.source, plan.facts
    entries = source.entry_count
    facts = Facts(
        known.shapes[:entries], known.dtypes[:entries], known.stypes[:entries], known.dispatch[: len(source.nodes)]
    )
    facts.data_dependent = {entry for entry in known.data_dependent if entry < entries}
    differentiated = options.reqs is not None
    constants = {} if differentiated else constants or {}
    graph, facts, _ = rewritten = rewrite(in_mode(source, options.training), facts, differentiated, constants)
    if not differentiated:
        with np.errstate(all="ignore"):
            prepared = _prepare(rewritten, constants)
        return Program(plan_full_graph(graph, FullGraph(graph, facts, len(graph.nodes), (), {}, {}), options), prepared)
    new = plan_full_graph(
        graph, differentiate(graph, facts, options.grad_stypes, options.head_stypes, options.asked), options
    )
    # Laid-out filters are as large as the weights, too much to keep from forward to backward.
    only = None if recomputed_nodes(plan) else lambda node: isinstance(node.op, PackFilters)
    return Program(with_recomputation(new, only), {})
