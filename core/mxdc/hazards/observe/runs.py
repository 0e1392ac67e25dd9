"""A prediction and two training steps in the user's MXNet, held against ours."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from math import inf, sqrt
from typing import Any, Literal, NamedTuple

from mxdc.arrays import DENSE, Array, dtype_of, to_dense, to_dtype
from mxdc.compare.distance import distance, norm
from mxdc.compare.distributions import random_entries
from mxdc.compare.finite_differences import in_double_precision
from mxdc.compare.gradients import gradient_distances, last_differing_layer, without_randomness
from mxdc.compare.proof import compare
from mxdc.compare.result import Difference
from mxdc.compare.tolerances import MOST_ROUNDING, OTHER_KERNELS_GRADIENT_TOLERANCES, ROUNDING_MARGIN, tolerance_for
from mxdc.diagnostics import MxdcError, listening, note, quoted
from mxdc.hazards.find.zero_gradients import why_zero
from mxdc.hazards.mxnet.build import Build
from mxdc.hazards.observe.interpreter import Interpreter, MxnetFailed, ask
from mxdc.lazy import np
from mxdc.model.missing import with_fitting_shapes
from mxdc.model.renaming import with_unique_names
from mxdc.model.state import ModelState
from mxdc.planning.plan import ADD, NULL, Plan
from mxdc.runs.as_planned import run_as_planned, starting_values
from mxdc.runs.options import RunOptions
from mxdc.runs.planning import PlannedModel, forward_plan, plan_backward
from mxdc.runs.starting_values import head_values, initial_values


class Step(NamedTuple):
    """What a prediction or the training came to. `detail` says how MXNet failed, or why nothing is proven."""

    verdict: Literal["agrees", "differs", "not proven", "failed"]
    detail: str = ""
    differing: Mapping[str, float] = {}  # by output or variable, the relative distance from ours
    layer: Difference | None = None  # where to look first
    untested: Collection[str] = ()  # the gradients that rounding alone could move too far to tell


class Observation(NamedTuple):
    prediction: Step
    training: Step | None  # None if no gradient is wanted


def _job(model: ModelState, options: RunOptions, binds: bool, gradients: Mapping[int, Any]) -> dict[str, Any]:
    variables = [
        {
            "name": node.name,
            "stype": model.facts.stypes[node.entry],
            "is_weight": model.roles[node.entry] in ("weight", "aux"),
            "req": gradients[node.entry].req if node.entry in gradients else NULL,
            "grad_stype": gradients[node.entry].stype if node.entry in gradients else DENSE,
        }
        for node in model.graph.variables
    ]
    return {
        "variables": variables,
        "binds": binds,
        "np_shape": model.graph.dialect.np_shape,
        "static_alloc": bool(options.static_alloc),
        "static_shape": bool(options.static_shape),
    }


def _packed_values(model: ModelState, values: Mapping[str, Array]) -> dict[str, Array]:
    """A variable of which only the shape is read gets zeros."""
    packed = {}
    for index, node in enumerate(model.graph.variables):
        value = values.get(node.name, np.zeros(model.facts.shapes[node.entry] or ()))
        packed[f"value{index}"] = to_dtype(to_dense(value), model.facts.dtypes[node.entry])
    return packed


class _Predicting:
    """The user's MXNet as `compare` takes it. The inner values cost a second run, so they are fetched on first use."""

    def __init__(self, mxnet: Interpreter, model: ModelState, job: Mapping[str, Any]) -> None:
        self.input_names: Sequence[str] = model.variable_names
        self.comparable: Collection[int] = self
        self.outputs: dict[int, Array] = {}
        self._mxnet = mxnet
        self._model = model
        self._job = job
        self._arrays = _packed_values(model, _values_by_name(model))

    def run(self, feed: Mapping[str, Array], entries: Collection[int] = ()) -> dict[int, Array]:
        if not self.outputs:
            _, found = ask(self._mxnet, {**self._job, "step": "predict"}, self._model.graph, self._arrays)
            self.outputs = {head: found[f"output{index}"] for index, head in enumerate(self._model.graph.heads)}
        return {entry: self._layers[entry] for entry in entries if entry in self._layers} | self.outputs

    @cached_property
    def _layers(self) -> dict[int, Array]:
        graph = self._model.graph
        try:
            answer, found = ask(self._mxnet, {**self._job, "step": "layers"}, graph, self._arrays)
        except MxnetFailed:
            return {}
        layers = [node for node in graph.nodes if not node.is_variable]
        entries = {
            graph.entry_name(entry): entry for node in layers for entry in node.outputs[: node.op.visible_outputs]
        }
        return {entries[name]: found[f"layer{index}"] for index, name in enumerate(answer["layers"]) if name in entries}

    def __contains__(self, entry: object) -> bool:
        return entry in self._layers

    def __iter__(self) -> Iterator[int]:
        return iter(self._layers)

    def __len__(self) -> int:
        return len(self._layers)


def _values_by_name(model: ModelState) -> dict[str, Array]:
    return {name: stored.load() for name in model.variable_names if (stored := model.bindings.value_of(name))}


def _observe_prediction(mxnet: Interpreter, model: ModelState, options: RunOptions, build: Build, seed: int) -> Step:
    binds = build.executor != "gluon" and not build.is_release_2
    candidate = _Predicting(mxnet, model, _job(model, options, binds, {}))
    outcome = compare(model, candidate, seed)
    if outcome.first is None:
        return Step("agrees")
    if outcome.verdict == "not proven":
        return Step("not proven", f"of `{outcome.first.name}`, {outcome.first.detail}")
    plan = forward_plan(model, train=False)
    values = starting_values(model, plan, seed)
    ours = list(map(to_dense, run_as_planned(plan, values, seed)[0]))
    exact = _in_float64(plan, values, seed, None)
    allowed = tolerance_for(model.graph, model.facts.dtypes, None)
    differing = {}
    is_rounding = False
    for index, head in enumerate(model.graph.heads):
        size = distance(ours[index], candidate.outputs[head])
        rounding = distance(to_dense(exact[0][index]), ours[index]) if exact else 0
        if size > max(allowed(ours[index]), ROUNDING_MARGIN * rounding):
            differing[model.graph.producers[head].name] = size
        elif size > allowed(ours[index]):
            is_rounding = True
    if is_rounding and not differing:
        return Step("not proven", "the outputs differ, but hardly more than rounding moves our own")
    return Step("differs", differing=differing or {outcome.first.name: outcome.distance or inf}, layer=outcome.first)


def _in_float64(
    plan: Plan, values: Mapping[int, Array], seed: int, heads: Sequence[Array] | None
) -> tuple[list[Array], dict[int, Array]] | None:
    """Our own result in float64 shows how far rounding alone moves it."""
    try:
        with listening(lambda _: None):
            return run_as_planned(*in_double_precision(plan, values), seed, heads)
    except MxdcError:
        return None


def _old_gradient(gradient: Array, stype: str, rng: Any) -> Array:
    """What a buffer holds beforehand must show if it is lost or leaks, but not drown the gradient."""
    size = norm(gradient) / sqrt(max(gradient.size, 1))
    scale = size if 0 < size < inf else 1
    return (rng.standard_normal(gradient.shape) * scale * (stype == DENSE)).astype(gradient.dtype)


def _limits(ours: Mapping[str, Array], exact: Mapping[str, Array] | None) -> dict[str, float]:
    """A ReLU that rounding flips moves all gradients before it, so each limit also follows the others' rounding."""
    rounding = gradient_distances(ours, exact) if exact else dict.fromkeys(ours, 0.0)
    usual = float(np.quantile([min(size, 1) for size in rounding.values()], 0.75))
    coarsest = max(OTHER_KERNELS_GRADIENT_TOLERANCES.get(dtype_of(value), 0) for value in ours.values())
    return {name: max(coarsest, ROUNDING_MARGIN * max(size, usual)) for name, size in rounding.items()}


def _observe_training(
    mxnet: Interpreter,
    planned: PlannedModel,
    build: Build,
    seed: int,
    head_grads: Sequence[Any] | None,
    initial_grads: Mapping[str, Any] | None,
) -> Step | None:
    model = planned.model
    plan = planned.plan
    graph = model.graph
    wanted = {
        each.variable.entry: each
        for each in plan.gradients
        if each.req != NULL and (each.variable.entry in planned.named or not why_zero(plan, each))
    }
    if not wanted:
        return None
    rng = np.random.default_rng(seed)
    values = starting_values(model, plan, seed)
    heads = head_values(plan, head_grads)
    if heads is None:
        outputs, _ = run_as_planned(forward_plan(model, plan.options.training), values, seed)
        heads = [rng.standard_normal(output.shape).astype(output.dtype) for output in outputs]
    by_entry = run_as_planned(plan, values, seed, heads)[1]
    ours = {each.variable.name: to_dense(by_entry[entry]) for entry, each in wanted.items()}
    wide = _in_float64(plan, values, seed, heads)
    limits = _limits(ours, wide and {each.variable.name: to_dense(wide[1][entry]) for entry, each in wanted.items()})

    given_old = initial_values(plan, initial_grads)
    arrays = _packed_values(model, _values_by_name(model))
    arrays |= {f"head{index}": to_dense(head) for index, head in enumerate(heads)}
    places = {node.name: index for index, node in enumerate(graph.variables) if node.entry in wanted}
    for entry, each in wanted.items():
        name = each.variable.name
        old = to_dense(given_old[entry]) if entry in given_old else _old_gradient(ours[name], each.stype, rng)
        arrays[f"old{places[name]}"] = old
        if each.req == ADD:
            ours[name] = ours[name] + old
    binds = build.executor == "module" and not build.is_release_2
    job = _job(model, planned.options, binds, wanted) | {
        "step": "train",
        "training": plan.options.training,
        "backward_training": plan.options.training != build.switches_mode,
    }
    _, found = ask(mxnet, job, graph, arrays)

    untested = [name for name, limit in limits.items() if limit > MOST_ROUNDING]
    for step, when in (("first", "in the first step"), ("second", "after a validation pass")):
        theirs = {name: found[f"{step}{place}"].reshape(ours[name].shape) for name, place in places.items()}
        if differing := {name: size for name, size in gradient_distances(theirs, ours).items() if size > limits[name]}:
            return Step("differs", when, differing, last_differing_layer(graph, differing), untested)
    if len(untested) == len(ours):
        return Step("not proven", "rounding alone moves every gradient too far to tell")
    return Step("agrees", untested=untested)


def _runnable_in_mxnet(model: ModelState, seed: int) -> ModelState:
    """Return the model with unique names, nothing random that can be switched off, and a value for each variable."""
    if foreign := [path for path, node in model.graph.walk() if not node.op.is_built_in and not node.is_variable]:
        message = f"{quoted(foreign, 3)} is defined in Python, which the other interpreter does not load"
        raise MxdcError("cannot-run", message, help="check the part before it, with --output NODE")
    with listening(lambda _: None):
        model = with_unique_names(model)
    if any(node.op.random for _, node in model.graph.walk()):
        note("not-compared", "dropout and random slopes are off in both runs, since the two draw differently")
        model = model.with_graph(without_randomness(model.graph))
    model = with_fitting_shapes(model)
    plan = plan_backward(model, RunOptions()).plan
    values = starting_values(model, plan, seed)
    drawn = [node for node in plan.needed_variables() if model.bindings.value_of(node.name) is None]
    return model.with_trial_values({node.name: values[node.entry] for node in drawn})


def observe(
    mxnet: Interpreter,
    model: ModelState,
    options: RunOptions,
    build: Build,
    seed: int,
    head_grads: Sequence[Any] | None = None,
    initial_grads: Mapping[str, Any] | None = None,
    trains: bool = True,
) -> Observation:
    model = _runnable_in_mxnet(model, seed)
    if not random_entries(model.graph).isdisjoint(model.graph.heads):
        random = Step("not proven", "the graph draws random numbers, so it was not run")
        return Observation(random, random)
    try:
        prediction = _observe_prediction(mxnet, model, options, build, seed)
    except MxnetFailed as failure:
        prediction = Step("failed", str(failure))
    if not trains:
        return Observation(prediction, None)
    try:
        training = _observe_training(mxnet, plan_backward(model, options), build, seed, head_grads, initial_grads)
    except MxnetFailed as failure:
        training = Step("failed", str(failure))
    return Observation(prediction, training)
