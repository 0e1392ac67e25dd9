"""Trying an exported model against our executor, whatever the target is."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from mxdc.arrays import Array, to_dense
from mxdc.compare.distance import distance, tolerance_for, tolerance_of_graph
from mxdc.compare.distributions import differing_distributions, last_certain_entries, random_entries
from mxdc.compare.dynamic_sizes import DynamicSizes
from mxdc.compare.evidence import NOT_FINITE, decides
from mxdc.compare.layerwise import difference_past_ties, differing_layers, doubts, evidence_of
from mxdc.compare.result import UNINFORMATIVE, Difference
from mxdc.compare.survey import layer_values, survey_layers
from mxdc.diagnostics import MxdcError, counted, quoted, warn
from mxdc.ir.shapes import Shape, is_known
from mxdc.json_reports import json_distance
from mxdc.lazy import np
from mxdc.model.state import ModelState
from mxdc.runs.as_planned import trial_inputs
from mxdc.runs.planning import forward_plan
from mxdc.runtime.refusals import refuse_beyond_memory, run_bytes

_DRAWS = 3


class ExportedCopy(Protocol):
    """A model as another runtime runs it. `feed` is by our variables' names, and the rest by entry of our graph."""

    input_names: Sequence[str]
    comparable: Container[int]  # the inner values that `layers` can give

    def outputs(self, feed: Mapping[str, Array]) -> list[Array]: ...

    def layers(self, feed: Mapping[str, Array], only: Container[int] | None = None) -> dict[int, Array]:
        """The outputs, and all comparable inner values or `only` those."""


class Trial(NamedTuple):
    """One run of the exported model against our executor."""

    shapes: dict[str, tuple[int, ...]]  # of the inputs
    difference: float  # the largest relative L2 distance of an output, or of a value that stands in for one
    first: Difference | None  # the first layer that differs, if an output does, or an output that proves nothing

    def to_json(self) -> dict[str, Any]:
        first = self.first and self.first._asdict()
        return {"shapes": self.shapes, "difference": json_distance(self.difference), "first": first}


def trial_models(model: ModelState, shapes_only: ModelState, sizes: DynamicSizes) -> list[ModelState]:
    """With the given values, if they fix every size; and where a size is dynamic, at small, odd and large sizes."""
    if not sizes.places:
        return [model]
    dynamic = [model.graph.producers[entry] for entry in dict(sizes.places)]

    def shapes_in(table: Sequence[Shape | None]) -> dict[str, Shape]:
        return {node.name: table[node.entry] or () for node in dynamic}

    own = shapes_in(model.facts.shapes)
    models = [model] if all(map(is_known, own.values())) else []
    fixed = {name for name, (shape, _) in shapes_only.bindings.shapes.items() if is_known(shape)}
    kept = {name: value for name, value in model.bindings.inputs.items() if name in fixed}
    others = [shapes for shapes in map(shapes_in, sizes.trials()) if shapes != own]
    models += [shapes_only.given(kept, shapes=shapes) for shapes in others]
    if not models:
        message = f"no sizes were found at which to verify {quoted(own)}"
        raise MxdcError("missing-shape", message, help="give a value with --input NAME=FILE.npy, besides --shape")
    if len(models) == 1:
        warn("one-size", "no second set of sizes fits this graph, so it is verified at one")
    return models


def refuse_too_large_to_verify(models: Sequence[ModelState], runtime_bytes: int) -> None:
    """`runtime_bytes` is what the other runtime holds besides the values of a run."""
    for each in models:
        needed = 2 * run_bytes(forward_plan(each, train=False)) + runtime_bytes
        refuse_beyond_memory("verifying this export", needed, "leave --verify out, or use smaller inputs")


def compare_random(
    model: ModelState, exported: ExportedCopy, feed: Mapping[str, Array], seed: int, allowed: Callable[[Array], float]
) -> tuple[float, Difference | None]:
    """The largest distance among what is certain, and the first difference in that or in a distribution."""
    graph = model.graph
    random = random_entries(graph)
    certain = last_certain_entries(graph, random)
    survey = survey_layers(model, seed, certain)
    layers = exported.layers(feed, certain)
    theirs = {entry: value for entry, value in layers.items() if entry in survey.values and entry not in random}
    worst = max((distance(survey.values[entry], value) for entry, value in theirs.items()), default=0.0)
    found = differing_layers(graph, survey.values, theirs, allowed)
    found = found or differing_distributions(model, seed, lambda: exported.outputs(feed))
    for head in graph.heads:
        if survey.blank.get(head) == NOT_FINITE:
            node = graph.producers[head]
            found.append(Difference(UNINFORMATIVE, node.name, f"it {NOT_FINITE}", node.op.spelling))
    return worst, next(iter(found), None)


def _trial(model: ModelState, exported: ExportedCopy, seed: int, tolerance: float | None) -> Trial:
    names = exported.input_names
    graph = model.graph
    facts = model.facts
    values = trial_inputs(model, seed)
    model = model.with_trial_values(values)
    allowed = tolerance_for(facts.dtypes, tolerance_of_graph(graph, tolerance))
    unread = {node.name: node.entry for node in graph.variables if node.name in names and node.name not in values}
    values |= {name: np.zeros(facts.shapes[entry] or (), facts.dtypes[entry]) for name, entry in unread.items()}
    feed = {name: to_dense(values[name]) for name in names}
    shapes = {name: value.shape for name, value in feed.items()}
    if not random_entries(graph).isdisjoint(graph.heads):
        return Trial(shapes, *compare_random(model, exported, feed, seed, allowed))
    before_decisions = {entry for node in graph.nodes if decides(node) for entry in node.inputs}
    survey = survey_layers(model, seed, before_decisions)
    evidence = evidence_of(model, survey, graph.heads, exported.comparable)
    if not evidence.witnesses <= survey.values.keys():
        survey = survey_layers(model, seed, evidence.witnesses)
    ours = survey.values
    theirs = dict(zip(graph.heads, exported.outputs(feed), strict=True))
    if evidence.witnesses:
        theirs = exported.layers(feed, evidence.witnesses) | theirs
    worst = max(distance(ours[entry], value) for entry, value in theirs.items())
    if not (outputs := differing_layers(graph, ours, theirs, allowed)):
        return Trial(shapes, worst, next(iter(doubts(graph, evidence)), None))
    # A runtime fuses fewer nodes when inner values are asked for, so such a run may give other outputs.
    decisive = exported.layers(feed, before_decisions | evidence.witnesses)
    if not differing_layers(graph, {head: theirs[head] for head in graph.heads}, decisive, allowed):
        rest = difference_past_ties(model, decisive, seed, allowed, evidence.witnesses)
        if rest is not None:
            return Trial(shapes, rest, next(iter(doubts(graph, evidence)), None))
    layers = differing_layers(graph, layer_values(model, seed), exported.layers(feed), allowed)
    return Trial(shapes, worst, (layers or outputs)[0])


def try_export(models: Sequence[ModelState], exported: ExportedCopy, seed: int, tolerance: float | None) -> list[Trial]:
    """Those that tell something, or else all. Random inputs that tell nothing are drawn again."""
    is_random = any(name not in model.bindings.inputs for model in models for name in exported.input_names)
    for attempt in range(_DRAWS if is_random else 1):
        trials = [_trial(model, exported, seed + attempt, tolerance) for model in models]
        telling = [trial for trial in trials if trial.first is None or trial.first.kind != UNINFORMATIVE]
        if telling:
            if blank := len(trials) - len(telling):
                warn("not-proven", f"at {counted(blank, 'other set')} of sizes, an output carries no information")
            return telling
    return trials
