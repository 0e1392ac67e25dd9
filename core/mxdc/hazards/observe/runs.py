"""A prediction and two training steps in the user's MXNet, held against ours."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from math import inf, sqrt
from typing import Any, Literal, NamedTuple

from mxdc.arrays import DENSE, Array, to_dense, to_dtype
from mxdc.compare.distance import distance, norm
from mxdc.compare.distributions import random_entries
from mxdc.compare.gradients import gradient_distances, last_differing_layer, noise_floor, without_randomness
from mxdc.compare.proof import compare
from mxdc.compare.result import Difference
from mxdc.compare.tolerances import OTHER_KERNELS_GRADIENT_TOLERANCES, ROUNDING_MARGIN, tolerance_for
from mxdc.diagnostics import MxdcError, counted, listening, note, quoted
from mxdc.hazards.find.zero_gradients import why_zero
from mxdc.hazards.mxnet.build import Build
from mxdc.hazards.observe.interpreter import Interpreter, MxnetFailed, ask
from mxdc.lazy import np
from mxdc.model.missing import with_fitting_shapes
from mxdc.model.renaming import with_unique_names
from mxdc.model.state import ModelState
from mxdc.planning.plan import ADD, NULL
from mxdc.runs.as_planned import run_as_planned, starting_values
from mxdc.runs.options import RunOptions
from mxdc.runs.planning import PlannedModel, forward_plan, plan_backward
from mxdc.runs.starting_values import head_values, initial_values

_DRAWS = 2
_NUDGE = 8


class Step(NamedTuple):
    """What a prediction or the training came to. `detail` says how MXNet failed, or why nothing is proven."""

    verdict: Literal["agrees", "differs", "not proven", "failed"]
    detail: str = ""
    differing: Mapping[str, float] = {}  # by output or variable, the relative distance from ours
    layer: Difference | None = None  # where to look first
    untested: Collection[str] = ()  # other gradients that differ, but no more than rounding may explain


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
    names = [model.graph.producers[head].name for head in model.graph.heads]

    def outputs(values: Mapping[int, Array]) -> dict[str, Array]:
        return dict(zip(names, map(to_dense, run_as_planned(plan, values, seed)[0]), strict=True))

    values = starting_values(model, plan, seed)
    ours = outputs(values)
    allowed = tolerance_for(model.graph, model.facts.dtypes, None)
    sizes = {
        name: distance(ours[name], candidate.outputs[head]) for name, head in zip(names, model.graph.heads, strict=True)
    }
    suspects = {name: size for name, size in sizes.items() if size > allowed(ours[name])}
    if not suspects:  # The outputs are blank, and the values before them differ.
        return Step("differs", differing={outcome.first.name: outcome.distance or inf}, layer=outcome.first)
    differing = _beyond_rounding(suspects, _rounding(outputs, values, ours, seed))
    if not differing:
        return Step("not proven", "the outputs differ, but hardly more than rounding moves our own")
    return Step("differs", differing=differing, layer=outcome.first)


def _nudged(value: Array, rng: Any, sign: int) -> Array:
    """Move a value by a few units in its last place. Floats that hold integers may be indices, so they stay."""
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f" or np.array_equal(value, np.rint(value)):
        return value
    return (value * (1 + sign * _NUDGE * np.finfo(value.dtype).eps * rng.standard_normal(value.shape))).astype(
        value.dtype
    )


def _rounding(
    compute: Callable[[Mapping[int, Array]], Mapping[str, Array]],
    values: Mapping[int, Array],
    ours: Mapping[str, Array],
    seed: int,
) -> dict[str, float]:
    """Estimate how far rounding alone moves each result. In a deep network, one flipped ReLU can move it by 5%."""
    draws = []
    for draw, sign in product(range(_DRAWS), (1, -1)):  # Of two opposite nudges, one crosses a kink that is near.
        rng = np.random.default_rng([seed, draw])
        draws.append(gradient_distances(compute({key: _nudged(each, rng, sign) for key, each in values.items()}), ours))
    return {name: max(distances[name] for distances in draws) for name in ours}


def _beyond_rounding(suspects: Mapping[str, float], rounding: Mapping[str, float]) -> dict[str, float]:
    return {name: size for name, size in suspects.items() if size > ROUNDING_MARGIN * rounding[name]}


def _old_gradient(gradient: Array, stype: str, rng: Any) -> Array:
    """What a buffer holds beforehand must show if it is lost or leaks, but not drown the gradient."""
    size = norm(gradient) / sqrt(max(gradient.size, 1))
    scale = size if 0 < size < inf else 1
    return (rng.standard_normal(gradient.shape) * scale * (stype == DENSE)).astype(gradient.dtype)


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

    def gradients(values: Mapping[int, Array]) -> dict[str, Array]:
        by_entry = run_as_planned(plan, values, seed, heads)[1]
        return {each.variable.name: to_dense(by_entry[entry]) for entry, each in wanted.items()}

    ours = gradients(values)
    expected = dict(ours)
    given_old = initial_values(plan, initial_grads)
    arrays = _packed_values(model, _values_by_name(model))
    arrays |= {f"head{index}": to_dense(head) for index, head in enumerate(heads)}
    places = {node.name: index for index, node in enumerate(graph.variables) if node.entry in wanted}
    for entry, each in wanted.items():
        name = each.variable.name
        old = to_dense(given_old[entry]) if entry in given_old else _old_gradient(ours[name], each.stype, rng)
        arrays[f"old{places[name]}"] = old
        if each.req == ADD:
            expected[name] = ours[name] + old
    binds = build.executor == "module" and not build.is_release_2
    job = _job(model, planned.options, binds, wanted) | {
        "step": "train",
        "training": plan.options.training,
        "backward_training": plan.options.training != build.switches_mode,
    }
    _, found = ask(mxnet, job, graph, arrays)

    tolerance = max(OTHER_KERNELS_GRADIENT_TOLERANCES.get(dtype, 0) for dtype in model.facts.dtypes)
    noise = noise_floor(expected.values())
    rounding = None
    untested: dict[str, float] = {}
    for step, when in (("first", "in the first step"), ("second", "after a validation pass")):
        theirs = {name: found[f"{step}{place}"].reshape(ours[name].shape) for name, place in places.items()}
        suspects = {
            name: size
            for name, size in gradient_distances(theirs, expected).items()
            if size > tolerance and not (norm(theirs[name]) < noise and norm(expected[name]) < noise)
        }
        if not suspects:
            continue
        rounding = rounding or _rounding(gradients, values, ours, seed)
        untested |= suspects
        if differing := _beyond_rounding(suspects, rounding):
            return Step(
                "differs", when, differing, last_differing_layer(graph, differing), untested.keys() - differing.keys()
            )
    if untested:
        share = f"{len(untested):,} of {counted(len(ours), 'gradient')}"
        size = f"by up to {max(untested.values()):.1g}"
        return Step("not proven", f"{share} differed {size}, but hardly more than rounding moves our own")
    return Step("agrees")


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
