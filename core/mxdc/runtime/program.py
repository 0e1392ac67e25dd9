"""What really runs for a user's plan: the plan of the rewritten graph, and the weights that are laid out for it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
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
from mxdc.runtime.derived import derived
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


def _recipes(program: Program, constants: Mapping[int, Array]) -> dict[int, tuple[Hashable, list[Array]]]:
    """Return for each precomputed entry a key that is equal for equal values, and the weights that it comes from."""
    recipes: dict[int, tuple[Hashable, list[Array]]] = {key: (id(value), [value]) for key, value in constants.items()}
    for op, inputs, outputs in program.precomputed:
        made_by = op.name, op.dialect, *op.text.items(), *(recipes[entry][0] for entry in inputs)
        sources = [source for entry in inputs for source in recipes[entry][1]]
        for position, entry in enumerate(outputs):
            recipes[entry] = (made_by, position, program.plan.facts.spec(entry)), sources
    return recipes


def prepared_values(
    program: Program, constants: Mapping[int, Array], new_context: Callable[[], Context]
) -> dict[int, Array]:
    """Return the precomputed values that the graph reads. Those that another program has made already are shared."""
    recipes = _recipes(program, constants)
    used = [entry for node in program.precomputed for entry in node.outputs if program.plan.graph.readers[entry]]
    with derived.lock:
        prepared = {entry: value for entry in used if (value := derived.find(recipes[entry][0])) is not None}
        missing = [entry for entry in used if entry not in prepared]
        for entry, value in _computed(program, missing, constants, new_context).items():
            prepared[entry] = value
            derived.add(recipes[entry][0], value, recipes[entry][1])
        derived.trim()
    return prepared


def _computed(
    program: Program, wanted: Sequence[int], constants: Mapping[int, Array], new_context: Callable[[], Context]
) -> dict[int, Array]:
    """Run the precomputed nodes that `wanted` needs, each with a workspace of its own.

    The wanted values go into one block: aligned, in the order of use, and large enough for huge pages.
    """
    needed = set(wanted)
    nodes: list[Precomputed] = []
    for node in reversed(program.precomputed):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            nodes.append(node)
    nodes.reverse()
    specs = {entry: cast(Spec, program.plan.facts.spec(entry)) for node in nodes for entry in node.outputs}
    sizes = [-(-specs[entry].nbytes // CACHE_LINE) * CACHE_LINE for entry in wanted]
    *offsets, total = accumulate(sizes, initial=0)
    block = aligned_bytes(total)
    prepared = {entry: view_of(block, offset, specs[entry]) for entry, offset in zip(wanted, offsets, strict=True)}
    values = {**constants, **{entry: aligned_empty(specs[entry]) for entry in specs.keys() - wanted}, **prepared}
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
