"""Every parameter's gradient in the module against ours, in float64."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import inf, prod
from typing import TYPE_CHECKING, Protocol

from mxdc.arrays import Array, to_dense
from mxdc.compare.distance import distance, norm
from mxdc.compare.distributions import random_entries
from mxdc.compare.gradients import (
    gradient_distances,
    in_float64_with_values,
    last_differing_layer,
    noise_floor,
    without_randomness,
)
from mxdc.compare.proof import frozen_doubt
from mxdc.compare.result import UNINFORMATIVE, Difference
from mxdc.compare.survey import layer_values
from mxdc.compare.tolerances import FLOAT_TOLERANCES
from mxdc.diagnostics import note, warn
from mxdc.exporters.pytorch.losses import Loss
from mxdc.exporters.pytorch.members import WeightSlice
from mxdc.exporters.pytorch.result import GradientTrial
from mxdc.ir.builder import GraphBuilder
from mxdc.ir.shapes import UNKNOWN, is_known
from mxdc.lazy import np
from mxdc.model.bindings import Bindings
from mxdc.model.state import ModelState
from mxdc.ops.base.registry import make
from mxdc.ops.nn.loss import SoftmaxOutput
from mxdc.ops.nn.normalization import BatchNormalizing
from mxdc.runs.as_planned import run_as_planned, starting_values
from mxdc.runs.options import RunOptions
from mxdc.runs.planning import plan_backward

if TYPE_CHECKING:
    from mxdc.exporters.pytorch.running import TorchCandidate

_TOLERANCE = FLOAT_TOLERANCES["float64"]


_LARGE_LOGIT = 50  # In float64, a sigmoid rounds to 1 from 37 on.


class Trainable(Protocol):
    def backward(
        self, feed: Mapping[str, Array], head_grads: Sequence[Array], training: bool
    ) -> tuple[list[Array], dict[str, Array | None]]:
        """Run in float64 without dropout. Return the outputs, and by key the gradient of each parameter that trains."""


def try_loss(losses: Sequence[Loss], exported: TorchCandidate, seed: int) -> GradientTrial:
    """Compare the gradient of the file's `loss()` with each head's own, at small logits and at large ones."""
    trials = [_try_loss_at(scale, losses, exported, seed) for scale in (1, _LARGE_LOGIT, -_LARGE_LOGIT)]
    return max(trials, key=lambda trial: trial.difference)


def _try_loss_at(scale: float, losses: Sequence[Loss], exported: TorchCandidate, seed: int) -> GradientTrial:
    rng = np.random.default_rng(seed)
    logits, ours = {}, {}
    labels: dict[str, Array] = {}
    for each in losses:
        builder = GraphBuilder(each.node.op.dialect)
        names = ["logits", "label"][: len(each.shapes)]
        head = builder.add(each.node.op, each.node.name, [builder.add(make("null"), name).entry for name in names])
        shapes = [tuple(2 if size is UNKNOWN else size for size in shape) for shape in each.shapes]
        values = {"logits": rng.uniform(1, 3, shapes[0]) * rng.choice([-scale, scale], shapes[0])}
        if each.label:
            values["label"] = labels.setdefault(each.label, rng.integers(2, size=shapes[1]) * 1.0)
            if isinstance(each.node.op, SoftmaxOutput) and shapes[0] == shapes[1]:  # A soft label is a distribution.
                values["label"] = labels[each.label] = each.node.op.compute(rng.standard_normal(shapes[1]), None)
        model = ModelState(builder.finish([head.entry]), Bindings()).given(values)
        plan = plan_backward(model, RunOptions(grad_req=[("*", "null"), ("logits", "write")])).plan
        (ours[each.output],) = run_as_planned(plan, starting_values(model, plan, seed), seed)[1].values()
        logits[each.output] = values["logits"]
    theirs = exported.loss_gradients(logits, labels.values())
    sizes = [distance(ours[each.output], theirs[each.output]) for each in losses]
    node = losses[sizes.index(max(sizes))].node
    detail = f"the gradient of `loss()` differs from its own by {max(sizes):.2g} of its size"
    first = Difference("gradient", node.name, detail, node.op.spelling) if max(sizes) > _TOLERANCE else None
    return GradientTrial(True, len(losses), sum(bool(each.any()) for each in ours.values()), max(sizes), first, True)


def _normalizes_single_values(model: ModelState) -> bool:
    """PyTorch's BatchNorm refuses to train on one value to a channel."""
    return any(
        prod(model.facts.shapes[node.entry] or ()) == prod(model.facts.shapes[node.inputs[1]] or ())
        for node in model.graph.nodes
        if isinstance(node.op, BatchNormalizing) and not node.op.use_global_stats
    )


def gradient_trials(
    models: Sequence[ModelState],
    module: Trainable,
    trained: Mapping[str, WeightSlice],
    seed: int,
    tolerance: float | None = None,
) -> list[GradientTrial]:
    """Compare the gradients in prediction, and with BatchNorm in training too. `trained` is by the module's keys."""
    graph = models[0].graph
    if not trained or random_entries(without_randomness(graph)).issuperset(graph.heads):
        reason = "every output is sampled" if trained else "the module has no parameter that trains"
        warn("no-gradients", f"{reason}, so no gradient was compared")
        return []
    limit = _TOLERANCE if tolerance is None else tolerance
    found = [_try_gradients(models[0], module, trained, seed, False, limit)]
    ops = [node.op for _, node in graph.walk()]
    if any(isinstance(op, BatchNormalizing) for op in ops):
        if fitting := [model for model in models if not _normalizes_single_values(model)]:
            found.append(_try_gradients(fitting[0], module, trained, seed, True, limit))
        else:
            message = "training was not compared: PyTorch's BatchNorm needs more than one value to a channel"
            warn("not-compared", message, help="give a batch of 2 or more")
    if any(op.random for op in ops):
        note("not-compared", "dropout and random slopes were off for the comparison, since the two draw differently")
    return found


def _try_gradients(
    model: ModelState,
    exported: Trainable,
    weight_slices: Mapping[str, WeightSlice],
    seed: int,
    training: bool,
    limit: float,
) -> GradientTrial:
    wide, values = in_float64_with_values(model, seed)
    graph = wide.graph
    names = {weight_slice.weight.name for weight_slice in weight_slices.values()}
    reqs = [("*", "null"), *((name, "write") for name in sorted(names))]
    plan = plan_backward(wide, RunOptions(train=training, grad_req=reqs)).plan
    starts = starting_values(wide, plan, seed)
    rng = np.random.default_rng(seed)
    facts = wide.facts
    shapes = {head: facts.shapes[head] for head in graph.heads}
    if not all(map(is_known, shapes.values())):  # Only a run tells how much a mask selects.
        shapes = {head: value.shape for head, value in layer_values(wide, seed, only_heads=True).items()}
    head_grads = [rng.standard_normal(shapes[head] or ()).astype(facts.dtypes[head]) for head in graph.heads]
    drawn = random_entries(graph)  # The two sides sample differently, so nothing flows back from a sample.
    head_grads = [
        np.zeros_like(each) if head in drawn else each for head, each in zip(graph.heads, head_grads, strict=True)
    ]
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
    output_distances = {head: size for head, size in output_distances.items() if head not in drawn}

    first = None
    if differing := {name: size for name, size in distances.items() if size > limit}:
        first = last_differing_layer(graph, differing)
    elif heads := [graph.producers[head] for head, size in output_distances.items() if size > limit]:
        first = Difference("value", heads[0].name, "its values differ in float64", heads[0].op.spelling)
    elif not nonzero:
        detail = "every gradient is zero or not finite, so their agreement proves nothing"
        first = Difference(UNINFORMATIVE, graph.producers[graph.heads[0]].name, detail)
    first = first or frozen_doubt(model, {name: value.shape for name, value in values.items()}, training)
    return GradientTrial(
        training, len(weight_slices), nonzero, max(*distances.values(), *output_distances.values(), 0), first
    )
