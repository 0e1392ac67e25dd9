"""Gradients against central differences, in float64, along random directions."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from mxdc.arrays import FLOATS, Array, Sparse, Spec, dtype_of, spec_of, stored_values, to_dense, to_dtype
from mxdc.compare.tolerances import FINITE_DIFFERENCE_TOLERANCE
from mxdc.diagnostics import quoted
from mxdc.inference.infer import infer_from_specs
from mxdc.ir.builder import map_ops
from mxdc.ir.graph import Graph, Node
from mxdc.lazy import np
from mxdc.ops.base.op import Domain, Op
from mxdc.passes.widen import in_float64
from mxdc.planning.plan import NULL, WRITE, Plan, PlanOptions
from mxdc.planning.planner import make_plan
from mxdc.runs.as_planned import run_as_planned
from mxdc.runs.starting_values import value_domains

DIRECTIONS = 8
_STEPS = (1e-6, 1e-8)  # the smaller one is for a step that crossed a kink


class Differences(NamedTuple):
    variables: int
    directions: int
    worst: float  # the largest relative difference
    disagreeing: list[str]
    skipped: list[str]  # what was left out, and why


def _by_definition(op: Op) -> bool:
    return op.by_definition or any(node.op.by_definition for graph in op.subgraphs for _, node in graph.walk())


def _is_idle(node: Node, running: Container[str]) -> bool:
    """Tell whether the plan never calls the node's gradient, as for a Cast whose result is used as indices."""
    return node.op.gradient_kind == "body" and not node.op.subgraphs and node.name not in running


def _without_loss_heads(graph: Graph, skipped: list[str]) -> Graph:
    """A loss head's gradient is not its derivative, so the check starts at its input."""
    heads = []
    for head in graph.heads:
        node = graph.producers[head]
        if node.op.gradient_kind == "loss":
            skipped.append(
                f"the loss head `{node.name}`, whose gradient is a definition; the check starts at its input"
            )
        heads.append(node.inputs[0] if node.op.gradient_kind == "loss" else head)
    return Graph(graph.nodes, graph.producers, heads, graph.dialect, graph.source)


def _checkable(plan: Plan, graph: Graph, skipped: list[str]) -> list[Node]:
    reached = list(graph.depth_first(graph.heads))
    running = {forward.name for index, forward in plan.forward_of.items() if plan.runs[index]}
    defined = [node for node in reached if _by_definition(node.op) and not _is_idle(node, running)]
    behind = {node.entry for node in graph.depth_first(entry for node in defined for entry in node.inputs)}
    indices = {entry for entry, domain in value_domains(graph, plan.facts).items() if isinstance(domain, range)}
    used = {node.entry for node in reached}.intersection(node.entry for node in plan.needed_variables())
    variables = [each.variable for each in plan.gradients if each.req != NULL and each.variable.entry in used]
    for left_out, why in (
        (behind, f"behind {quoted((node.name for node in defined), 2)}, whose gradient is a definition"),
        (indices - behind, "used as indices"),
    ):
        if names := [node.name for node in variables if node.entry in left_out]:
            skipped.append(f"{quoted(names, 3)}: {why}")
    return [node for node in variables if node.entry not in behind and node.entry not in indices]


def _like(value: Array, stored: Array) -> Array:
    return value.with_data(stored) if isinstance(value, Sparse) else np.asarray(stored)


def _moved(value: Array, direction: Array, step: float) -> Array:
    moved = step * direction
    moved += stored_values(value)
    return _like(value, moved)


def _widened(value: Array) -> Array:
    if dtype_of(value) not in FLOATS:
        return value
    return value._replace(dtype="float64") if isinstance(value, Spec) else to_dtype(value, "float64")


def in_double_precision(plan: Plan, given: Mapping[int, Array]) -> tuple[Plan, dict[int, Array]]:
    """The plan and its starting values with every float widened."""
    graph = in_float64(plan.source, plan.facts)
    values = {entry: _widened(value) for entry, value in given.items()}
    facts = infer_from_specs(graph, {entry: spec_of(value) for entry, value in values.items()})
    return make_plan(graph, facts, plan.options._replace(memory_budget=None)), values


def compare_with_differences(plan: Plan, values: dict[int, Array], seed: int) -> Differences:
    """The arguments come from `in_double_precision`."""
    skipped: list[str] = []
    # Where tied maxima each get the whole gradient, the check uses the form that shares it, which is the derivative.
    graph = map_ops(_without_loss_heads(plan.source, skipped), lambda node: node.op.as_derivative())
    domains = value_domains(graph, plan.facts)
    variables = _checkable(plan, graph, skipped)
    if not variables:
        return Differences(0, 0, 0.0, [], skipped)
    facts = infer_from_specs(graph, {entry: spec_of(value) for entry, value in values.items()})
    options = PlanOptions(training=plan.options.training)
    forward = make_plan(graph, facts, options)
    rng = np.random.default_rng(seed)
    outputs = [to_dense(output) for output in run_as_planned(forward, values, seed)[0]]
    weights = [rng.standard_normal(output.shape) * (dtype_of(output) in FLOATS) for output in outputs]
    backward = make_plan(graph, facts, options._replace(reqs={node.entry: WRITE for node in variables}))
    gradients = run_as_planned(backward, values, seed, weights)[1]

    def change(direction: Mapping[int, Array], step: float) -> float:
        """How much the weighted sum of the outputs moves."""
        moved = {entry: _moved(values[entry], part, step) for entry, part in direction.items()}
        shifted = zip(run_as_planned(forward, values | moved, seed)[0], outputs, weights, strict=True)
        return sum(
            float(np.sum((to_dense(new) * 1.0 - old) * weight))
            for new, old, weight in shifted
            if new.shape == old.shape
        )

    noise = 1e-14 * sum(float(np.abs(output * weight).sum()) for output, weight in zip(outputs, weights, strict=True))
    groups = _groups(variables)

    def direction_of(index: int) -> dict[int, Array]:
        """Draw a direction anew whenever it is needed, since each is as large as its variables."""
        own = np.random.default_rng([seed, index + 1])
        return {
            node.entry: _direction(own, stored_values(values[node.entry]), domains.get(node.entry))
            for node in groups[index]
        }

    def slope_along(direction: Mapping[int, Array]) -> float:
        return sum(
            float(np.vdot(to_dense(gradients[entry]), to_dense(_like(values[entry], part))))
            for entry, part in direction.items()
        )

    predicted = [slope_along(direction_of(index)) for index in range(len(groups))]
    gradients.clear()  # the moved values need the room
    worst = 0.0
    disagreeing = []
    checked = []
    for index, (group, expected) in enumerate(zip(groups, predicted, strict=True)):
        if not np.isfinite(expected + noise):
            skipped.append(f"{quoted((node.name for node in group), 3)}: the outputs or gradients are not finite")
            continue
        checked.append(group)
        direction = direction_of(index)
        error = np.inf
        for step in _STEPS:
            if not error <= FINITE_DIFFERENCE_TOLERANCE:
                slopes = change(direction, step) / step, -change(direction, -step) / step
                error = min(error, _relative_error(expected, slopes, noise / step))
        worst = max(worst, error)
        if not error <= FINITE_DIFFERENCE_TOLERANCE:
            disagreeing += [node.name for node in group]
    checked_variables = {node.entry for group in checked for node in group}
    return Differences(len(checked_variables), len(checked), worst, disagreeing, list(dict.fromkeys(skipped)))


def _groups(variables: Sequence[Node]) -> Sequence[Sequence[Node]]:
    """Few variables get several directions each; many share them with their neighbours."""
    if len(variables) <= DIRECTIONS:
        return [[node] for node in variables] * max(DIRECTIONS // 2 // len(variables), 1)
    size = -(-len(variables) // DIRECTIONS)
    return [variables[start : start + size] for start in range(0, len(variables), size)]


def _direction(rng: np.random.Generator, value: Array, domain: Domain | None) -> Array:
    """Draw a direction that is scaled to the values, so that a step moves each variable by the same fraction."""
    scale = float(np.abs(value).mean()) if value.size else 0.0
    direction = rng.standard_normal(value.shape)
    direction *= scale or 1.0
    is_symmetric = domain == "positive-definite" and value.ndim > 1 and value.shape[-1] == value.shape[-2]
    return direction + direction.swapaxes(-1, -2) if is_symmetric else direction


def _relative_error(expected: float, slopes: tuple[float, float], noise: float) -> float:
    central = sum(slopes) / 2
    scale = max(abs(expected), abs(central)) + noise / FINITE_DIFFERENCE_TOLERANCE + 1e-300
    at_kink = abs(slopes[0] - slopes[1]) > 100 * FINITE_DIFFERENCE_TOLERANCE * scale
    if (
        at_kink
        and min(slopes) - FINITE_DIFFERENCE_TOLERANCE * scale
        <= expected
        <= max(slopes) + FINITE_DIFFERENCE_TOLERANCE * scale
    ):
        return 0.0  # no derivative exists here, and anything between the two slopes is a fair choice
    return abs(expected - central) / scale
