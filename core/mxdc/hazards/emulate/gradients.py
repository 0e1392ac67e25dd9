"""The gradients that MXNet 1.9.1 would give, beside the right ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mxdc.arrays import Array, dtype_of, stype_of, to_dense, to_stype
from mxdc.compare.distance import relative_difference
from mxdc.compare.tolerances import SAME_KERNELS_TOLERANCES
from mxdc.hazards.emulate.interpreter import Emulator, Garbage
from mxdc.hazards.emulate.plan_pair import PlanPair, WrongGradient, compare_with_mxnet, req_in_effect
from mxdc.hazards.emulate.singular_points import SingularPoints
from mxdc.hazards.mxnet.call import Fault
from mxdc.lazy import np
from mxdc.planning.plan import NULL
from mxdc.runs.as_planned import run_as_planned, starting_values
from mxdc.runs.planning import PlannedModel
from mxdc.runs.starting_values import head_values, initial_values, named_gradients
from mxdc.runtime.context import RunContext
from mxdc.runtime.refusals import gradient_sizes, refuse_beyond_memory, run_bytes


class EmulatedPlans(NamedTuple):
    comparison: PlanPair
    differences: list[WrongGradient]


class Emulation:
    """`gradients` are MXNet's by name, NaN where it reads unwritten memory or a kernel's fault is not emulated.

    `differing` names the wrong ones.
    """

    def __init__(self, comparison: PlanPair, gradients: dict[str, Array], differences: list[WrongGradient]) -> None:
        self.inner = EmulatedPlans(comparison, differences)  # for mxdc's own packages
        self.gradients = gradients
        self.differing = [difference.name for difference in differences]

    def to_json(self) -> dict[str, Any]:
        ours = self.inner.comparison.ours
        faults = self.inner.comparison.faults
        return {
            "entries": [
                {"name": ours.graph.entry_name(entry), "req": ours.reqs[entry], "mxnet_req": req}
                for entry, req in self.inner.comparison.stamped.items()
            ],
            "raises": any(fault.raises for fault in faults),
            "singular": list(self.inner.comparison.singular),
            "differing": [
                {"name": each.name, "never_written": each.unwritten is not None, "emulated": each.unmodelled is None}
                for each in self.inner.differences
            ],
        }


def _mxnet_gradients(
    comparison: PlanPair,
    values: Mapping[int, Array],
    head_grads: Sequence[Array | None],
    buffers: Mapping[int, Array],
    seed: int,
) -> dict[int, Array]:
    """Return MXNet's gradients by variable entry of the user's graph, but only those that a fault can reach."""
    call = comparison.analysis.outermost
    entries = call.entries
    old = {entries[entry]: value for entry, value in buffers.items()}
    with np.errstate(all="ignore"):
        emulator = Emulator(comparison.analysis, call, old, RunContext((seed, 0)))
        found = emulator.gradients({entries[entry]: value for entry, value in values.items()}, head_grads)
    reached = call.gradients_after(entry for fault in comparison.faults for entry in fault.spoiled)
    return {call.given_entries(each.variable.entry)[0]: found[each.variable.entry] for each in reached}


def _difference(name: str, right: Array, theirs: Array, is_untouched: bool) -> WrongGradient | None:
    if isinstance(theirs, Garbage):
        dense = to_dense(right)
        unknown = np.full(dense.shape, np.nan).astype(dense.dtype)
        causes = (theirs.entry, None) if theirs.is_unwritten else (None, theirs.entry)
        return WrongGradient(name, right, unknown, float("inf"), causes[0], causes[1], untouched=False)
    error = relative_difference(theirs, right)
    if error <= SAME_KERNELS_TOLERANCES.get(dtype_of(right), 0):
        return None
    return WrongGradient(name, right, to_stype(theirs, stype_of(right)), error, None, None, is_untouched)


def run_emulation(
    planned: PlannedModel,
    head_grads: Sequence[Any] | None,
    initial_grads: Mapping[str, Any] | None,
    seed: int,
    plan_only: bool,
) -> Emulation:
    plan = planned.plan
    singular = SingularPoints(plan, planned.model.facts)
    comparison = compare_with_mxnet(singular.plan, planned.named)
    if plan_only:
        return Emulation(comparison, {}, [])
    needed = run_bytes(plan)
    if comparison.faults or singular.plan is not plan:  # MXNet's pass runs too, while our gradients are kept
        needed += 2 * sum(gradient_sizes(plan).values())
    refuse_beyond_memory("emulating MXNet", needed)
    values = starting_values(planned.model, plan, seed)
    right = run_as_planned(plan, values, seed, head_grads, initial_grads, observer=singular.observe)[1]
    gradients = named_gradients(plan, right)
    theirs = {} if singular.plan is plan else run_as_planned(singular.plan, values, seed, head_grads, initial_grads)[1]
    theirs = theirs if singular.reached else {}
    if comparison.faults:
        heads = head_values(plan, head_grads) or [None] * len(plan.head_grads)
        theirs |= _mxnet_gradients(comparison, values, heads, initial_values(plan, initial_grads), seed)
    untouched = {fault.owner.variable.name for fault in comparison.faults if fault.owner and _skips(fault)}
    requested = [each.variable for each in plan.gradients if each.req != NULL]
    differences = []
    for variable, name in zip(requested, list(gradients), strict=True):
        entry = variable.entry
        if entry in theirs and (wrong := _difference(name, right[entry], theirs[entry], variable.name in untouched)):
            differences.append(wrong)
            gradients[name] = wrong.mxnet
    comparison = comparison._replace(singular=list(singular.reached), non_finite=singular.non_finite)
    return Emulation(comparison, gradients, differences)


def _skips(fault: Fault) -> bool:
    return fault.kind == "head-alias" or (fault.kind != "null-shared" and req_in_effect(fault) == NULL)
