"""`backward`: how a model's backward pass will run, and the evidence that it is right."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from mxdc.api.files import save_arrays
from mxdc.arrays import Array
from mxdc.diagnostics import MxdcError
from mxdc.formats.files import PathLike
from mxdc.gc_pause import without_gc
from mxdc.model.model import Model
from mxdc.model.names import distinct
from mxdc.planning.plan import NULL
from mxdc.planning.planner import make_plan
from mxdc.render.backward import BackwardReport, BackwardSteps, MeasuredBackward
from mxdc.render.json_views import completed
from mxdc.render.nodes import Selection
from mxdc.render.plan import plan_lines
from mxdc.render.plan_json import plan_json
from mxdc.render.table import Screen
from mxdc.runs.frozen import warn_of_frozen
from mxdc.runs.options import ByPattern, RunOptions, combined, note_script_differs
from mxdc.runs.planning import PlannedModel, explained_entries, plan_backward, reasons_by_name
from mxdc.runs.timing import OnStage, best_of

if TYPE_CHECKING:
    from mxdc.compare.verification import Verification
    from mxdc.hazards.emulate.gradients import Emulation


class BackwardPlan:
    """Made by `plan`; `backward` runs it, and `verify`, `check` and `viz` take it too."""

    def __init__(self, inner: PlannedModel) -> None:
        self.inner = inner  # for mxdc's own packages

    @property
    def planned_bytes(self) -> int:
        return self.inner.plan.memory.planned

    @property
    def lower_bound_bytes(self) -> int:
        return self.inner.plan.memory.lower_bound

    def explain(self, name: str) -> dict[str, str]:
        """Say why each entry has its req: for a variable its gradient, for a node its outputs and their gradients."""
        return reasons_by_name(self.inner.plan, explained_entries(self.inner.plan, name))

    def __str__(self) -> str:
        return "\n".join(plan_lines(Screen(), self.inner.plan, Selection()))

    @without_gc
    def to_json(self) -> dict[str, Any]:
        """What `mxdc backward --json` prints."""
        return completed(plan_json(self.inner.plan))


@without_gc
def plan(
    model: Model,
    options: RunOptions | None = None,
    *,
    static_alloc: bool | None = None,
    static_shape: bool | None = None,
    train: bool | None = None,
    grad_req: ByPattern | None = None,
    grad_stype: ByPattern | None = None,
    recompute: bool = False,
    memory_budget: int | None = None,
) -> BackwardPlan:
    """Plan forward and backward. Unless `grad_req` says, a float argument's req is write, or what `trace` recorded.

    The keywords that `RunOptions` has too replace its values.
    `memory_budget` is in bytes, for `planned_bytes`: forward values are dropped and computed again to keep to it.
    """
    options = combined(options, static_alloc, static_shape, train, grad_req, grad_stype)
    note_script_differs(model.graph, options)
    planned = plan_backward(model.inner, options, recompute, memory_budget)
    warn_of_frozen(model.inner, [planned.plan.options.training])
    return BackwardPlan(planned)


def verify(
    plan: BackwardPlan,
    *,
    head_grads: Sequence[Any] | None = None,
    initial_grads: Mapping[str, Any] | None = None,
    seed: int = 0,
    plan_only: bool = False,
) -> Verification:
    """Prove the plan, run both allocators with free memory poisoned, and compare with central differences."""
    from mxdc.compare.verification import verify_plan

    return verify_plan(plan.inner, head_grads, initial_grads, seed, plan_only)


def emulate_mxnet(
    plan: BackwardPlan,
    *,
    head_grads: Sequence[Any] | None = None,
    initial_grads: Mapping[str, Any] | None = None,
    seed: int = 0,
    plan_only: bool = False,
) -> Emulation:
    """Plan by MXNet's own req rules, run that plan and ours, and compare.

    Faults inside its kernels are left to `check`.
    """
    from mxdc.hazards.emulate.gradients import run_emulation

    return run_emulation(plan.inner, head_grads, initial_grads, seed, plan_only)


def _measured(
    planned: PlannedModel,
    head_grads: Sequence[Any] | None,
    initial_grads: Mapping[str, Any] | None,
    seed: int,
    threads: int | None,
    repeat: int | None,
    profile: bool,
    on_stage: OnStage,
) -> MeasuredBackward:
    from mxdc.compare.distance import norm
    from mxdc.runs.runner import ModelRunner

    runner = ModelRunner(planned, seed, threads, repeats=(repeat or 1) > 1)

    def call() -> dict[str, Array]:
        return runner.backward(None, head_grads, initial_grads)

    gradients, seconds = best_of(repeat, call, on_stage)
    requested = [each.variable.entry for each in planned.plan.gradients if each.req != NULL]
    norms = dict(zip(requested, map(norm, gradients.values()), strict=True))
    memory = runner.memory()
    if not profile:
        return MeasuredBackward(gradients, norms, seconds, memory, None)
    on_stage("profiling")
    kept = deepcopy(gradients)  # the runner's next call overwrites them
    return MeasuredBackward(kept, norms, seconds, memory, runner.profile(call, repeat or 1))


def report_backward(
    plan: BackwardPlan,
    out: PathLike | None = None,
    *,
    head_grads: Sequence[Any] | None = None,
    initial_grads: Mapping[str, Any] | None = None,
    explain: Sequence[str] = (),
    gradient_of: Sequence[str] = (),
    layer_gradients: bool = False,
    plan_only: bool = False,
    check_finite: bool = False,
    verify: bool = False,
    emulate: bool = False,
    profile: bool = False,
    repeat: int | None = None,
    threads: int | None = None,
    seed: int = 0,
    on_stage: OnStage = lambda text, done=0, total=None: None,
) -> BackwardReport:
    """Take the steps of `mxdc backward`, whose options these are, and save the gradients to `out`.

    `gradient_of` names nodes or their outputs, whose gradients are saved too. `on_stage` hears which step has begun.
    The plan runs unless all that is asked for is an explanation or an emulation, or there is `plan_only`.
    """
    if plan_only and (out or repeat or check_finite or profile):
        message = "--plan-only computes no gradients, so it cannot go with -o, --repeat, --check-finite or --profile"
        raise MxdcError("usage", message)
    if emulate and plan.inner.plan.options.saves_memory:
        message = "MXNet's plans do not recompute, so --recompute and --memory-budget cannot go with --emulate"
        raise MxdcError("usage", message)
    if (gradient_of or layer_gradients) and (plan_only or emulate):
        raise MxdcError("usage", "--grad-of and --layer-grads cannot go with --plan-only or --emulate")
    planned = plan.inner
    explained = {name: explained_entries(planned.plan, name) for name in explain}
    traded = measured = not_finite = verification = emulation = None
    if planned.plan.options.saves_memory:
        from mxdc.planning.repeats import trade

        without = make_plan(planned.model.graph, planned.model.facts, planned.plan.options.without_recomputing())
        traded = trade(without, planned.plan)
    needs_no_run = plan_only or emulate or (explained and not out)
    if repeat or profile or not needs_no_run:
        measured = _measured(planned, head_grads, initial_grads, seed, threads, repeat, profile, on_stage)
    inner: dict[str, Array] = {}
    layers = []
    if gradient_of or layer_gradients:
        from mxdc.runs.inner_gradients import gradient_sizes, gradients_of

        inner = gradients_of(planned, gradient_of, seed, head_grads) if gradient_of else {}
        layers = gradient_sizes(planned, seed, head_grads) if layer_gradients else []
    if check_finite:
        from mxdc.runs.non_finite import find_non_finite

        not_finite = find_non_finite(planned.model, planned.plan, seed, head_grads, initial_grads)
    if verify:
        from mxdc.compare.verification import verify_plan

        on_stage("verifying")
        verification = verify_plan(planned, head_grads, initial_grads, seed, plan_only)
    if emulate:
        emulation = emulate_mxnet(
            plan, head_grads=head_grads, initial_grads=initial_grads, seed=seed, plan_only=plan_only
        )
    steps = BackwardSteps(planned.plan, explained, plan_only, repeat, traded, measured, verification, emulation)
    report = BackwardReport(steps, not_finite, inner, layers)
    arrays = [*report.gradients.items(), *inner.items()]
    save_arrays(out, dict(zip(distinct(name for name, _ in arrays), (value for _, value in arrays), strict=True)))
    return report
