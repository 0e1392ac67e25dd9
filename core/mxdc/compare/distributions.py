"""Comparing outputs that are drawn at random: many runs of each side must look like one distribution."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from mxdc.arrays import Array, to_dense
from mxdc.compare.evidence import following
from mxdc.compare.result import UNINFORMATIVE, Difference
from mxdc.diagnostics import note, quoted
from mxdc.ir.graph import Graph
from mxdc.lazy import np
from mxdc.model.state import ModelState
from mxdc.ops.base.op import Op
from mxdc.ops.nn.dropout import Dropout
from mxdc.ops.random.classic import Sampler
from mxdc.runs.as_planned import run_as_planned, starting_values
from mxdc.runs.planning import forward_plan

RUNS = 200
_FALSE_ALARM = 1e-6  # the largest acceptable chance of calling equal distributions different
_MOST_VALUES = 2048  # sampled evenly from an output


def _draws(op: Op) -> bool:
    if isinstance(op, Dropout):
        return op.mode == "always" and op.p > 0
    return isinstance(op, Sampler) or any(_draws(node.op) for graph in op.subgraphs for node in graph.nodes)


def random_entries(graph: Graph) -> set[int]:
    """Return the entries that differ from one prediction to the next."""
    return following(graph, (entry for node in graph.nodes if _draws(node.op) for entry in node.outputs))


def last_deterministic_entries(graph: Graph, random: set[int]) -> set[int]:
    """The computed values that enter the random part, such as a distribution's parameters."""
    entering = {entry for node in graph.nodes if node.entry in random for entry in node.inputs} - random
    return {entry for entry in entering if not graph.producers[entry].is_variable}


def _sampled(value: Array) -> Array:
    flat = to_dense(value).reshape(-1)
    places = np.linspace(0, flat.size - 1, min(flat.size, _MOST_VALUES)).astype(int)
    return np.nan_to_num(flat[places].astype(np.float64), nan=-np.inf)


def _largest_gap(first: Array, second: Array) -> float:
    """Return the largest gap between the distribution functions of two samples of one size."""
    points = np.concatenate([first, second])
    below = [np.searchsorted(np.sort(sample), points, side="right") for sample in (first, second)]
    return float(np.max(np.abs(below[0] - below[1]))) / len(first)


def are_alike(ours: Array, theirs: Array) -> bool:
    """Apply the Kolmogorov-Smirnov test. Each sample has a row per run, and a row's values may be dependent.

    Besides each value, it tests each run's mean rank, spread of ranks and likeness of neighbours. These show a small
    error that all values share, and noise that is shared where it should not be.
    """
    from scipy.stats import rankdata

    runs = len(ours)
    both = np.concatenate([ours, theirs])
    # The two sides round differently, which must not tell them apart where a value hardly varies.
    grain = np.maximum(np.median(np.abs(both), axis=0) * 1e-3, 1e-30)
    with np.errstate(all="ignore"):
        is_steady = np.ptp(both, axis=0) <= grain
    ranks = rankdata(np.where(is_steady, 0, both), axis=0) / (2 * runs + 1) - 0.5
    summaries = [ranks.mean(1), np.abs(ranks).mean(1), (ranks * np.roll(ranks, 1, 1)).mean(1)]
    columns = [*ranks.T, *summaries]
    limit = np.sqrt(np.log(2 * len(columns) / _FALSE_ALARM) / runs)
    return all(_largest_gap(column[:runs], column[runs:]) <= limit for column in columns)


def differing_distributions(
    model: ModelState, seed: int, run_theirs: Callable[[], Mapping[int, Array]]
) -> list[Difference]:
    """Compare the random outputs. `run_theirs` returns all outputs by entry, drawn anew on each call."""
    graph = model.graph
    random = random_entries(graph)
    places = [place for place, head in enumerate(graph.heads) if head in random]
    if not places:
        return []
    plan = forward_plan(model, train=False)
    values = starting_values(model, plan, seed)
    ours: dict[int, list[Array]] = {place: [] for place in places}
    theirs: dict[int, list[Array]] = {place: [] for place in places}
    same_shape = dict.fromkeys(places, True)
    for run in range(RUNS):
        our_outputs, _ = run_as_planned(plan, values, seed + run)
        by_entry = run_theirs()
        their_outputs = [by_entry[head] for head in graph.heads]
        for place in places:
            same_shape[place] &= (our_outputs[place].shape or (1,)) == (their_outputs[place].shape or (1,))
            ours[place].append(_sampled(our_outputs[place]))
            theirs[place].append(_sampled(their_outputs[place]))
    found = []
    for place in places:
        node = graph.producers[graph.heads[place]]
        if len({len(row) for row in ours[place]}) > 1:
            found.append(Difference(UNINFORMATIVE, node.name, "its size is random too", node.op.spelling))
        elif not same_shape[place]:
            found.append(Difference("shape", node.name, "its shapes differ", node.op.spelling))
        elif ours[place][0].size and not are_alike(np.array(ours[place]), np.array(theirs[place])):
            detail = f"in {RUNS} runs, its values have another distribution"
            found.append(Difference("distribution", node.name, detail, node.op.spelling))
    names = quoted([graph.producers[graph.heads[place]].name for place in places], 3)
    note("random-outputs", f"what {names} gives is random, so {RUNS} runs of each side were compared by distribution")
    return found
