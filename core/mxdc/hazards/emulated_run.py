"""The gradients that MXNet 1.9.1 would give, beside the right ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mxdc.arrays import Array, Sparse, dtype_of, spec_of, zeros
from mxdc.compare.distance import relative_difference
from mxdc.hazards.emulation import PlanPair, WrongGradient, compare_with_mxnet
from mxdc.lazy import np
from mxdc.model.planning import PlannedModel
from mxdc.model.running import run_as_planned, starting_values
from mxdc.model.values import initial_values, named_gradients
from mxdc.planning.plan import NULL
from mxdc.runtime.refusals import gradient_sizes, refuse_beyond_memory, run_bytes


class EmulatedPlans(NamedTuple):
    comparison: PlanPair
    differences: list[WrongGradient]


class Emulation:
    """`gradients` are MXNet's by name, NaN where it reads memory that was never written.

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
            "differing": [
                {"name": each.name, "never_written": each.unwritten is not None} for each in self.inner.differences
            ],
        }


def run_emulation(
    planned: PlannedModel,
    head_grads: Sequence[Any] | None,
    initial_grads: Mapping[str, Any] | None,
    seed: int,
    plan_only: bool,
) -> Emulation:
    comparison = compare_with_mxnet(planned.plan)
    if plan_only:
        return Emulation(comparison, {}, [])
    needed = run_bytes(comparison.ours)
    if comparison.faults:  # MXNet's plan runs too, while our gradients are kept
        needed = max(needed, run_bytes(comparison.mxnet)) + sum(gradient_sizes(comparison.ours).values())
    refuse_beyond_memory("emulating MXNet", needed)
    values = {
        comparison.variables[entry]: value
        for entry, value in starting_values(planned.model, planned.plan, seed).items()
    }
    right = run_as_planned(comparison.ours, values, seed, head_grads, initial_grads)[1]
    theirs = dict(right)
    if comparison.faults:
        theirs = run_as_planned(comparison.mxnet, values, seed, head_grads, initial_grads, poison=True)[1]
    before = initial_values(comparison.ours, initial_grads)
    for entry in comparison.untouched.intersection(right):
        theirs[entry] = before[entry] if entry in before else zeros(spec_of(right[entry]))
    for entry in comparison.unwritten:  # masks and comparisons can swallow the poison
        if not isinstance(right[entry], Sparse):
            theirs[entry] = np.full(right[entry].shape, np.nan, right[entry].dtype)

    entries = [each.variable.entry for each in comparison.ours.gradients if each.req != NULL]
    names = dict(zip(entries, named_gradients(comparison.ours, right), strict=True))
    differences = [
        WrongGradient(
            names[entry],
            right[entry],
            theirs[entry],
            error,
            comparison.unwritten.get(entry),
            entry in comparison.untouched,
        )
        for entry in entries
        if (error := relative_difference(theirs[entry], right[entry]))
        > (1e-2 if dtype_of(right[entry]) == "float16" else 1e-5)
    ]
    return Emulation(comparison, named_gradients(comparison.ours, theirs), differences)
