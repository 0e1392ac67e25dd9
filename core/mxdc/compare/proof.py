"""The one way to decide whether a candidate computes what a model does."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple, TypeAlias

from mxdc.arrays import Array, dtype_of, to_dense
from mxdc.compare.candidates import Candidate
from mxdc.compare.distance import distance
from mxdc.compare.distributions import differing_distributions, last_deterministic_entries, random_entries
from mxdc.compare.evidence import NOT_FINITE, Evidence, is_discontinuous
from mxdc.compare.layerwise import difference_past_ties, differing_layers, evidence_of, unproven_outputs
from mxdc.compare.result import FROZEN_DOUBT, UNINFORMATIVE, Difference, Verdict, verdict_of
from mxdc.compare.survey import survey_layers
from mxdc.compare.tolerances import tolerance_for
from mxdc.diagnostics import note, quoted
from mxdc.ir.shapes import Shape
from mxdc.lazy import np
from mxdc.model.state import ModelState
from mxdc.runs.as_planned import trial_inputs
from mxdc.runs.frozen import frozen_in

# Inner values are fetched only to locate a difference in the outputs, or are always fetched and listed beside one, or
# each of them decides the verdict.
Layers: TypeAlias = Literal["locate", "list", "decide"]


class Outcome(NamedTuple):
    """`differences` are in graph order. If nothing differs, they are the outputs whose agreement proves nothing."""

    differences: list[Difference]
    distance: float | None  # the largest of an output or of a value that stands in for one; None if all are blank
    layers: int  # how many values were compared
    input_shapes: dict[str, tuple[int, ...]]

    @property
    def first(self) -> Difference | None:
        return next(iter(self.differences), None)

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.first)


def compare(
    reference: ModelState, candidate: Candidate, seed: int, tolerance: float | None = None, layers: Layers = "locate"
) -> Outcome:
    """Predict with both, on the reference's inputs or on random ones drawn from `seed`.

    An output that carries no information, such as a detector's empty list, agrees only if the values before it do.
    Random outputs are compared by distribution, unless the layers decide.
    """
    trial = _Trial(reference, candidate, seed, tolerance)
    if layers != "decide" and not random_entries(reference.graph).isdisjoint(reference.graph.heads):
        return trial.by_distribution()
    if layers == "locate":
        return trial.by_outputs()
    return trial.by_layers(layers == "decide")


def _unread_value(model: ModelState, name: str) -> Array:
    """Return a weight's value, or zeros for a variable of which the model reads only the shape."""
    if name in model.bindings.weights:
        return to_dense(model.bindings.weights[name].load())
    entry = next(node.entry for node in model.graph.variables if node.name == name)
    return np.zeros(model.facts.shapes[entry] or (), model.facts.dtypes[entry])


class _Trial:
    def __init__(self, reference: ModelState, candidate: Candidate, seed: int, tolerance: float | None) -> None:
        values = trial_inputs(reference, seed)
        self.reference = reference.with_trial_values(values)
        self.graph = reference.graph
        self.candidate = candidate
        self.seed = seed
        self.tolerance = tolerance
        self.feed = values | {
            name: _unread_value(reference, name) for name in candidate.input_names if name not in values
        }

    def allowed(self, their_dtypes: Iterable[str] = ()) -> Callable[[Array], float]:
        return tolerance_for(self.graph, [*self.reference.facts.dtypes, *their_dtypes], self.tolerance)

    def outcome(self, differences: list[Difference], largest: float | None, layers: int) -> Outcome:
        shapes = {name: self.feed[name].shape for name in self.candidate.input_names}
        return Outcome(differences, largest, layers, shapes)

    def by_outputs(self) -> Outcome:
        graph = self.graph
        allowed = self.allowed()
        before_jumps = {entry for node in graph.nodes if is_discontinuous(node) for entry in node.inputs}
        survey = survey_layers(self.reference, self.seed, before_jumps)
        evidence = evidence_of(self.reference, survey, graph.heads, self.candidate.comparable)
        if not evidence.witnesses <= survey.values.keys():
            survey = survey_layers(self.reference, self.seed, evidence.witnesses)
        # A runtime fuses fewer nodes when inner values are asked for, so only a plain run shows its real outputs.
        outputs = self.candidate.run(self.feed)
        theirs = self.candidate.run(self.feed, evidence.witnesses) | outputs if evidence.witnesses else outputs
        largest = max(distance(survey.values[entry], value) for entry, value in theirs.items())
        differing = differing_layers(graph, survey.values, theirs, allowed)
        if not differing:
            return self.outcome(unproven_outputs(graph, evidence), largest, len(theirs))

        probed = self.candidate.run(self.feed, before_jumps | evidence.witnesses)
        if not differing_layers(graph, outputs, probed, allowed):
            rest = difference_past_ties(self.reference, probed, self.seed, allowed, evidence.witnesses)
            if rest is not None:
                return self.outcome(unproven_outputs(graph, evidence), rest, len(theirs))
        ours = survey_layers(self.reference, self.seed, self.candidate.comparable).values
        located = differing_layers(graph, ours, self.candidate.run(self.feed, self.candidate.comparable), allowed)
        return self.outcome(located or differing, largest, len(theirs))

    def by_layers(self, each_decides: bool) -> Outcome:
        graph = self.graph
        survey = survey_layers(self.reference, self.seed, self.candidate.comparable)
        ours = survey.values
        found = self.candidate.run(self.feed, self.candidate.comparable)
        allowed = self.allowed(map(dtype_of, found.values()))
        theirs = {entry: value for entry, value in found.items() if entry in ours}
        if not each_decides:  # A converter may keep a name for another value, as when it folds a BatchNorm.
            theirs = {
                entry: value
                for entry, value in theirs.items()
                if entry in graph.heads or value.shape == ours[entry].shape
            }
        last = [head for head in graph.heads if head in theirs] or sorted(theirs)[-1:]
        evidence = evidence_of(self.reference, survey, last, theirs)
        largest = _output_distance(graph.heads, ours, theirs, evidence)
        differing = differing_layers(graph, ours, theirs, allowed)
        if differing and not each_decides:
            decisive = {entry: theirs[entry] for entry in (*last, *evidence.witnesses)}
            if not evidence.unproven and not differing_layers(graph, ours, decisive, allowed):
                names = quoted([each.name for each in differing], 3)
                note("inner-values", f"the outputs agree, but the values at {names} do not")
                differing = []
            elif (
                rest := difference_past_ties(self.reference, found, self.seed, allowed, evidence.witnesses)
            ) is not None:
                largest = rest
                differing = []
        return self.outcome(differing or unproven_outputs(graph, evidence), largest, len(theirs))

    def by_distribution(self) -> Outcome:
        graph = self.graph
        random = random_entries(graph)
        deterministic = last_deterministic_entries(graph, random)
        survey = survey_layers(self.reference, self.seed, deterministic)
        found = self.candidate.run(self.feed, deterministic)
        theirs = {entry: value for entry, value in found.items() if entry in survey.values and entry not in random}
        largest = max((distance(survey.values[entry], value) for entry, value in theirs.items()), default=None)
        differing = differing_layers(graph, survey.values, theirs, self.allowed())
        differing = differing or differing_distributions(
            self.reference, self.seed, lambda: self.candidate.run(self.feed)
        )
        for head in graph.heads:
            if survey.blank.get(head) == NOT_FINITE:
                node = graph.producers[head]
                differing.append(Difference(UNINFORMATIVE, node.name, f"it {NOT_FINITE}", node.op.spelling))
        return self.outcome(differing, largest, len(graph.heads))


def _output_distance(
    heads: Iterable[int], ours: Mapping[int, Array], theirs: Mapping[int, Array], evidence: Evidence
) -> float | None:
    """Return the largest distance of an output, or None if only blank outputs were compared."""
    distances = {head: distance(ours[head], theirs[head]) for head in heads if head in theirs}
    return max((size for head, size in distances.items() if size or head not in evidence.blank), default=None)


def frozen_doubt(reference: ModelState, input_shapes: Mapping[str, Shape], training: bool = False) -> Difference | None:
    """Return why agreement with a traced graph, at these sizes and in this mode, says nothing of its script."""
    frozen = frozen_in(reference.graph)
    doubt = frozen.at_sizes(input_shapes) or frozen.in_mode(training)
    output = reference.graph.producers[reference.graph.heads[0]]
    return Difference(UNINFORMATIVE, output.name, FROZEN_DOUBT + doubt, output.op.spelling) if doubt else None
