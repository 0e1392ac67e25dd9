"""Every parameter's gradient in the module against ours, in float64."""

from __future__ import annotations

from collections.abc import Mapping
from math import inf
from typing import TYPE_CHECKING

from mxdc.arrays import Array, to_dense
from mxdc.compare.distance import distance, norm
from mxdc.compare.gradients import gradient_distances, in_float64_with_values, last_differing_layer, noise_floor
from mxdc.compare.result import UNINFORMATIVE, Difference
from mxdc.compare.tolerances import FLOAT_TOLERANCES
from mxdc.exporters.pytorch.members import WeightSlice
from mxdc.exporters.pytorch.result import GradientTrial
from mxdc.lazy import np
from mxdc.model.state import ModelState
from mxdc.runs.as_planned import run_as_planned, starting_values
from mxdc.runs.options import RunOptions
from mxdc.runs.planning import plan_backward

if TYPE_CHECKING:
    from mxdc.exporters.pytorch.running import TorchCandidate

_TOLERANCE = FLOAT_TOLERANCES["float64"]


def try_gradients(
    model: ModelState, exported: TorchCandidate, weight_slices: Mapping[str, WeightSlice], seed: int, training: bool
) -> GradientTrial:
    """`weight_slices` are the parameters that should train, by key."""
    wide, values = in_float64_with_values(model, seed)
    graph = wide.graph
    names = {weight_slice.weight.name for weight_slice in weight_slices.values()}
    reqs = [("*", "null"), *((name, "write") for name in sorted(names))]
    plan = plan_backward(wide, RunOptions(train=training, grad_req=reqs)).plan
    starts = starting_values(wide, plan, seed)
    rng = np.random.default_rng(seed)
    facts = wide.facts
    head_grads = [rng.standard_normal(facts.shapes[head] or ()).astype(facts.dtypes[head]) for head in graph.heads]
    outputs, by_entry = run_as_planned(plan, starts, seed, head_grads)
    by_name: dict[str, Array] = {}
    for node in graph.variables:
        if node.entry in by_entry:
            by_name[node.name] = by_name.get(node.name, 0) + to_dense(by_entry[node.entry])
    ours = {
        key: weight_slice.taken_from(by_name[weight_slice.weight.name]) for key, weight_slice in weight_slices.items()
    }
    their_outputs, theirs = exported.backward(values, head_grads, training)

    noise = noise_floor(ours.values()) * _TOLERANCE
    nonzero = sum(noise < norm(gradient) < inf for gradient in ours.values())
    theirs = {key: np.zeros_like(ours[key]) if each is None else each for key, each in theirs.items() if key in ours}
    distances: dict[str, float] = {}
    for key, size in gradient_distances(theirs, ours).items():
        name = weight_slices[key].weight.name
        distances[name] = max(size, distances.get(name, 0))
    output_distances = dict(zip(graph.heads, map(distance, outputs, their_outputs), strict=True))

    first = None
    if differing := {name: size for name, size in distances.items() if size > _TOLERANCE}:
        first = last_differing_layer(graph, differing)
    elif heads := [graph.producers[head] for head, size in output_distances.items() if size > _TOLERANCE]:
        first = Difference("value", heads[0].name, "its values differ in float64", heads[0].op.spelling)
    elif not nonzero:
        detail = "every gradient is zero or not finite, so their agreement proves nothing"
        first = Difference(UNINFORMATIVE, graph.producers[graph.heads[0]].name, detail)
    return GradientTrial(
        training, len(weight_slices), nonzero, max(*distances.values(), *output_distances.values(), 0), first
    )
