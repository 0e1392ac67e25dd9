"""Running the user's own graph exactly as it is planned, so that every node can be watched."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from mxdc.arrays import Array
from mxdc.model.state import ModelState
from mxdc.planning.plan import Plan
from mxdc.runs.planning import forward_plan
from mxdc.runs.starting_values import head_values, initial_values, variable_values
from mxdc.runtime.context import RunContext, make_executor
from mxdc.runtime.executor import Observer
from mxdc.runtime.refusals import refuse_unless_runnable


def starting_values(model: ModelState, plan: Plan, seed: int) -> dict[int, Array]:
    refuse_unless_runnable(plan)
    return variable_values(model, plan.facts, plan.needed_variables(), seed)


def run_as_planned(
    plan: Plan,
    values: Mapping[int, Array],
    seed: int,
    head_grads: Sequence[Any] | None = None,
    initial_grads: Mapping[str, Any] | None = None,
    *,
    poison: bool = False,
    observer: Observer | None = None,
) -> tuple[list[Array], dict[int, Array]]:
    """Return the outputs, and the gradients by variable entry, from exactly this plan and no faster rewrite of it."""
    context = RunContext((seed, 0))
    # Static allocation picks other kernels, whose rounding could hide, or pass for, a read of poisoned memory.
    context.stays_bound = poison
    executor = make_executor(plan, context, poison=poison, observer=observer)
    outputs = executor.forward(values)
    if plan.options.reqs is None:
        return outputs, {}
    return outputs, executor.backward(head_values(plan, head_grads), initial_values(plan, initial_grads))


def trial_inputs(model: ModelState, seed: int) -> dict[str, Array]:
    """Return by name the given or random value of each variable that the weights do not hold."""
    plan = forward_plan(model, train=False)
    values = starting_values(model, plan, seed)
    return {
        node.name: values[node.entry]
        for node in plan.needed_variables()
        if node.name in model.bindings.inputs or node.name not in model.bindings.weights
    }
