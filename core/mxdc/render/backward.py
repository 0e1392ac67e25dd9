"""What `mxdc backward` prints."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from mxdc.arrays import Array
from mxdc.diagnostics import Diagnostic
from mxdc.gc_pause import without_gc
from mxdc.planning.plan import Plan
from mxdc.render.json_views import completed
from mxdc.render.nodes import Selection
from mxdc.render.plan import explanation_lines, plan_lines
from mxdc.render.plan_json import plan_json
from mxdc.render.table import Cell, Screen, Styled, joined
from mxdc.render.words import matches
from mxdc.runs.planning import reasons_by_name

if TYPE_CHECKING:
    from mxdc.compare.verification import Verification
    from mxdc.hazards.emulate.gradients import Emulation
    from mxdc.planning.repeats import Trade
    from mxdc.runs.inner_gradients import LayerGradient
    from mxdc.runtime.profile import Profile, RunMemory


class MeasuredBackward(NamedTuple):
    gradients: dict[str, Array]
    norms: dict[int, float]  # by variable entry
    seconds: float
    memory: RunMemory
    profile: Profile | None


class BackwardSteps(NamedTuple):
    """A step that was not asked for is None."""

    plan: Plan
    explained: dict[str, list[int]]  # the entries of each name that was asked about
    plan_only: bool
    repeat: int | None
    trade: Trade | None
    measured: MeasuredBackward | None
    verification: Verification | None
    emulation: Emulation | None


class BackwardReport:
    """What `report_backward` found. `gradients` are by name, and are MXNet's if it was emulated.

    `inner_gradients` are those of `gradient_of`, by output name, and `layers` their sizes for `layer_gradients`.
    """

    def __init__(
        self,
        steps: BackwardSteps,
        not_finite: Diagnostic | None,
        inner_gradients: dict[str, Array],
        layers: list[LayerGradient],
    ) -> None:
        self.inner = steps  # for mxdc's own packages
        self.not_finite = not_finite
        self.inner_gradients = inner_gradients
        self.layers = layers
        self.verification = steps.verification
        self.emulation = steps.emulation
        source = steps.emulation or steps.measured
        self.gradients: dict[str, Array] = source.gradients if source else {}

    @property
    def failed(self) -> bool:
        return self.not_finite is not None or (self.verification is not None and not self.verification.passed)

    def to_json(self) -> dict[str, Any]:
        return completed(backward_json(self))


@without_gc
def backward_json(result: BackwardReport) -> dict[str, Any]:
    report = result.inner
    described = plan_json(report.plan)
    if report.explained:
        described["explanations"] = {
            name: reasons_by_name(report.plan, entries) for name, entries in report.explained.items()
        }
    if report.trade:
        described["recompute"] = report.trade.to_json()
    if measured := report.measured:
        described["memory"] |= {"as_run_bytes": measured.memory.planned, "workspace_bytes": measured.memory.workspace}
        described["seconds"] = measured.seconds
        if measured.profile:
            described["profile"] = measured.profile.to_json()
    if report.verification:
        described["verify"] = report.verification.to_json()
    if report.emulation:
        described["emulation"] = report.emulation.to_json()
    if result.inner_gradients:
        from mxdc.render.values import values_json

        described["inner_gradients"] = values_json(result.inner_gradients)
    if result.layers:
        described["layers"] = [layer.to_json() for layer in result.layers]
    return described


def _layer_lines(screen: Screen, layers: list[LayerGradient], patterns: Sequence[str]) -> list[str]:
    rows = [
        [name, op, *(["none arrives", "", ""] if rms is None else [f"{rms:.3g}", f"{largest:.3g}", f"{zeros:.0%}"])]
        for name, op, rms, largest, zeros in layers
        if not patterns or matches(patterns, name, op)
    ]
    return screen.table(["gradient of", "operator", "rms", "largest", "zeros"], rows, right=[2, 3, 4])


def _verification_lines(screen: Screen, verification: Verification) -> list[str]:
    rows: list[list[Cell]] = [
        [name, Styled("ok", "green") if held else Styled("FAILED", "red"), seen]
        for name, held, seen in verification.checks
    ]
    rows += [["", Styled("skipped", "dim"), what] for what in verification.skipped]
    return screen.table(["verify", "", ""], rows)


@without_gc
def backward_lines(screen: Screen, result: BackwardReport, selection: Selection) -> list[str]:
    report = result.inner
    measured = report.measured
    sections = []
    if report.emulation:
        from mxdc.render.emulation import emulation_lines

        comparison, differences = report.emulation.inner
        sections.append(emulation_lines(screen, comparison, differences, selection, ran=not report.plan_only))
    if result.layers:
        sections.append(_layer_lines(screen, result.layers, selection.patterns))
    if result.inner_gradients:
        from mxdc.render.values import values_table

        sections.append(values_table(screen, "gradient of", result.inner_gradients))
    if sections or report.explained:
        entries = [entry for each in report.explained.values() for entry in each]
        sections.append(explanation_lines(screen, report.plan, entries))
    elif measured:
        sections.append(plan_lines(screen, report.plan, selection, measured.norms, measured.memory))
    else:
        sections.append(plan_lines(screen, report.plan, selection))
    if report.trade:
        sections.append(screen.paragraph(report.trade.sentence()))
    if measured:
        from mxdc.render.profile import measurement_lines

        sections.append(measurement_lines(screen, measured.profile, report.repeat, measured.seconds))
    if report.verification:
        sections.append(_verification_lines(screen, report.verification))
    return joined(sections)
