"""Independent evidence that a plan is right."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mxdc.arrays import FLOATS, ITEM_SIZES, Array, stored_values
from mxdc.compare.evidence import NOT_FINITE, blankness
from mxdc.compare.finite_differences import compare_with_differences, in_double_precision
from mxdc.compare.gradients import gradient_distances
from mxdc.compare.tolerances import FLOAT_TOLERANCES, SAME_KERNELS_TOLERANCES
from mxdc.diagnostics import MxdcError, counted, quoted
from mxdc.planning.checker import check_plan
from mxdc.planning.plan import Plan
from mxdc.planning.planner import replanned
from mxdc.runs.as_planned import run_as_planned, starting_values
from mxdc.runs.planning import PlannedModel
from mxdc.runs.starting_values import named_gradients
from mxdc.runtime.cached_op import CachedOp
from mxdc.runtime.refusals import gradient_sizes, refuse_beyond_memory, variable_sizes


class Verification(NamedTuple):
    """`checks` holds (what was checked, whether it held, what was seen)."""

    checks: list[tuple[str, bool, str]]
    skipped: list[str]

    @property
    def passed(self) -> bool:
        return all(held for _, held, _ in self.checks)

    def to_json(self) -> dict[str, Any]:
        checks = [{"name": name, "passed": held, "detail": detail} for name, held, detail in self.checks]
        return {"passed": self.passed, "checks": checks, "skipped": self.skipped}


def _proof(plans: Sequence[Plan]) -> tuple[str, bool, str]:
    problems = [problem for plan in plans for problem in check_plan(plan)]
    return "plan", not problems, "; ".join(problems[:3]) or "every read finds its value, under both allocators"


def _agreement(
    name: str, got: Mapping[str, Array], want: Mapping[str, Array], tolerance: float, held: str
) -> tuple[str, bool, str]:
    differences = gradient_distances(got, want)
    wrong = [key for key, difference in differences.items() if difference > tolerance]
    worst = max(differences.values(), default=0.0)
    if wrong:
        return name, False, f"the gradient of {quoted(wrong, 3)} differs, by up to {worst:.1g}"
    return name, True, held + (f", to {worst:.1g}" if worst else "")


def _finite(gradients: Mapping[str, Array], skipped: list[str]) -> list[tuple[str, bool, str]]:
    """Check that the values are finite, since NaN agrees with NaN and would hide a read of poisoned memory."""
    blind = [name for name, value in gradients.items() if blankness(stored_values(value)) == NOT_FINITE]
    if not blind:
        return []
    if len(blind) < len(gradients):
        skipped.append(f"the gradient of {quoted(blind, 3)}, which holds no finite value")
        return []
    return [("finite", False, "no gradient holds a finite value, so their agreement proves nothing")]


def _tuned(plan: Plan, values: Mapping[int, Array], seed: int) -> list[tuple[str, bool, str]]:
    """Check the tuned graph that really runs. This uses float64, since deep networks drift apart in float32."""
    op = CachedOp(plan.source, plan.options, plan=plan)
    op.watch(poison=True)
    rewritten = op.prepare(values).plan
    if rewritten is plan:
        return []
    if problems := check_plan(rewritten):
        return [("tuned", False, "; ".join(problems[:3]))]
    plain = named_gradients(plan, run_as_planned(plan, values, seed)[1])
    tuned = named_gradients(plan, op.forward(values, (seed, 0)).backward())
    return [
        _agreement(
            "tuned", tuned, plain, FLOAT_TOLERANCES["float64"], "the rewritten graph that runs agrees in float64"
        )
    ]


def _numerical(plan: Plan, values: Mapping[int, Array], seed: int, skipped: list[str]) -> list[tuple[str, bool, str]]:
    try:
        plan, widened = in_double_precision(plan, values)
        checks = _tuned(plan, widened, seed)
        found = compare_with_differences(plan, widened, seed)
    except MxdcError as error:
        skipped.append(f"central differences, since the graph does not run in float64: {error.diagnostic.message}")
        return []
    skipped += found.skipped
    seen = (
        f"{counted(found.variables, 'gradient')} along {counted(found.directions, 'direction')} in float64, to "
        f"{found.worst:.1g}"
    )
    if found.disagreeing:
        seen = f"a direction through {quoted(dict.fromkeys(found.disagreeing), 4)} is off by {found.worst:.1g}"
    if found.variables:
        checks.append(("differences", not found.disagreeing, seen))
    return checks


def _refuse_too_large(plan: Plan) -> None:
    """The peak has the values as given, and in float64 the values, two sets of gradients and one run's buffers."""

    def widened(sizes: Mapping[int, int]) -> int:
        return sum(size * 8 // ITEM_SIZES[plan.facts.dtypes[entry]] for entry, size in sizes.items())

    variables = variable_sizes(plan)
    width = min((ITEM_SIZES[dtype] for dtype in set(plan.facts.dtypes) if dtype in FLOATS), default=8)
    buffers = plan.memory.planned * 8 // width
    buffers += max(variables.values(), default=0)  # for a kernel's own copy
    needed = sum(variables.values()) + widened(variables) + 2 * widened(gradient_sizes(plan)) + buffers
    refuse_beyond_memory("verifying", needed, "use smaller inputs, or --grad-req NAME=null for large weights")


def verify_plan(
    planned: PlannedModel,
    head_grads: Sequence[Any] | None,
    initial_grads: Mapping[str, Any] | None,
    seed: int,
    plan_only: bool,
) -> Verification:
    shown = planned.plan
    plans = [shown, replanned(shown, static_alloc=not shown.options.static_alloc)]
    checks = [_proof(plans)]
    skipped = ["everything that needs values, since nothing is run"] if plan_only else []
    if checks[0][1] and not plan_only:
        _refuse_too_large(shown)
        values = starting_values(planned.model, shown, seed)
        first, second = (
            named_gradients(each, run_as_planned(each, values, seed, head_grads, initial_grads, poison=True)[1])
            for each in plans
        )
        checks.append(
            _agreement(
                "allocators",
                second,
                first,
                SAME_KERNELS_TOLERANCES["float32"],
                "static and dynamic agree with free memory poisoned",
            )
        )
        checks += _finite(first, skipped)
        del first, second  # the runs in float64 need the room
        checks += _numerical(shown, values, seed, skipped)
    return Verification(checks, skipped)
