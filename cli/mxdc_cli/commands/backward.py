"""`mxdc backward`."""

from __future__ import annotations

from copy import deepcopy
from typing import TYPE_CHECKING, Any

import click

from mxdc.api.backward import BackwardPlan, plan, plan_json
from mxdc.diagnostics import MxdcError
from mxdc.gc_pause import without_gc
from mxdc.model.model import Model
from mxdc.model.planning import explained_entries
from mxdc.planning.plan import NULL
from mxdc.render.nodes import Selection
from mxdc.render.plan import explanation_lines, plan_lines
from mxdc.render.table import Cell, Styled, joined
from mxdc_cli.destination import Destination
from mxdc_cli.options import (
    gradient_flags,
    json_option,
    open_gradients,
    takes_model,
    takes_plan_options,
    takes_selection,
)
from mxdc_cli.progress import stage
from mxdc_cli.running import best_of, profiled, run_flags, save_arrays, timing_line
from mxdc_cli.terminal import FOUND_SOMETHING, screen, show_diagnostic, show_json, show_lines

if TYPE_CHECKING:
    from mxdc.runtime.profile import RunMemory


class _Report:
    """What the steps of the command add to its output."""

    def __init__(self, planned: BackwardPlan, seed: int, given: dict[str, Any]) -> None:
        self.planned = planned
        self.seed = seed
        self.given = given
        self.view = screen()
        self.keys: dict[str, Any] = {}
        self.sections: list[list[str]] = []
        self.gradients: dict[str, Any] = {}
        self.norms: dict[int, float] = {}
        self.memory: RunMemory | None = None
        self.status = 0

    def describe_trade(self, without: BackwardPlan) -> None:
        from mxdc.planning.recompute import trade

        traded = trade(without.inner.plan, self.planned.inner.plan)
        self.keys["recompute"] = traded.to_json()
        self.sections.append(self.view.paragraph(traded.sentence()))

    def run(self, repeat: int | None, threads: int | None, profile: bool) -> None:
        from mxdc.api.run import Runner
        from mxdc.render.values import norm

        runner = Runner(self.planned, seed=self.seed, threads=threads, repeats=(repeat or 1) > 1)
        self.gradients, seconds = best_of(repeat, lambda: runner.backward(**self.given))
        requested = [each.variable.entry for each in self.planned.inner.plan.gradients if each.req != NULL]
        self.norms = dict(zip(requested, map(norm, self.gradients.values()), strict=True))
        self.keys["seconds"] = seconds
        self.memory = runner.inner.memory()
        if profile:
            self.gradients = deepcopy(self.gradients)  # the runner's next call overwrites them
            self.keys["profile"], lines = profiled(runner, lambda: runner.backward(**self.given), repeat)
            self.sections.append(lines)
        self.sections.append(timing_line(repeat, seconds))

    def check_finite(self) -> None:
        from mxdc.api.run import first_non_finite

        if problem := first_non_finite(self.planned, seed=self.seed, **self.given):
            show_diagnostic(problem)
            self.status = FOUND_SOMETHING

    def verify(self, plan_only: bool) -> None:
        from mxdc.api.verification import verify

        stage("verifying")
        result = verify(self.planned, **self.given, seed=self.seed, plan_only=plan_only)
        rows: list[list[Cell]] = [
            [name, Styled("ok", "green") if held else Styled("FAILED", "red"), seen]
            for name, held, seen in result.checks
        ]
        rows += [["", Styled("skipped", "dim"), what] for what in result.skipped]
        self.keys["verify"] = result.to_json()
        self.sections.append(self.view.table(["verify", "", ""], rows))
        self.status = self.status if result.passed else FOUND_SOMETHING

    def emulate(self, plan_only: bool, selection: Selection) -> list[str]:
        from mxdc.api.emulation import emulate_mxnet
        from mxdc.render.emulation import emulation_lines

        result = emulate_mxnet(self.planned, **self.given, seed=self.seed, plan_only=plan_only)
        self.gradients = result.gradients
        self.keys["emulation"] = result.to_json()
        return emulation_lines(self.view, result._comparison, result._differences, selection, ran=not plan_only)


@click.command("backward")
@takes_model
@takes_plan_options
@gradient_flags
@click.option("--plan-only", is_flag=True, help="Show the plan, and allocate nothing.")
@click.option(
    "--explain", multiple=True, metavar="NAME", help="Say why a variable's gradient, or a node's output, has its req."
)
@click.option("--verify", is_flag=True, help="Prove the plan, and compare with central differences; exit 1 on failure.")
@click.option(
    "--emulate",
    type=click.Choice(["mxnet"], case_sensitive=False),
    help="Also plan and run by MXNet's rules, and show what differs.",
)
@click.option("--recompute", is_flag=True, help="Save memory by computing cheap forward values again.")
@click.option("--all", "everything", is_flag=True, help="List every node, however many.")
@takes_selection
@click.option("-o", "out", type=Destination(".npz"), metavar="GRADS.npz", help="Save the gradients.")
@run_flags
@json_option
def command(model: Model, plan_options: dict[str, Any], selection: Selection, **flags: Any) -> int:
    """Plan the backward pass, run it, and show every req and buffer.

    \b
    Examples:
      mxdc backward --static-alloc
      mxdc backward model --shape data=32,3,224,224 --plan-only
      mxdc backward --static-alloc --grad-req b=null --emulate mxnet
    """
    plan_only = flags["plan_only"]
    selection = selection._replace(everything=flags["everything"])
    for flag, key in (
        ("-o", "out"),
        ("--repeat", "repeat"),
        ("--check-finite", "check_finite"),
        ("--profile", "profile"),
    ):
        if plan_only and flags[key]:
            raise MxdcError("usage", f"--plan-only computes no gradients, so it cannot go with {flag}")
    stage("planning")
    if flags["recompute"] and flags["emulate"]:
        raise MxdcError("usage", "MXNet's plans do not recompute, so --recompute cannot go with --emulate")
    planned = plan(model, **plan_options, recompute=flags["recompute"])
    explained = [entry for name in flags["explain"] for entry in explained_entries(planned.inner.plan, name)]
    report = _Report(planned, flags["seed"], open_gradients(flags))
    if flags["recompute"]:
        report.describe_trade(plan(model, **plan_options))
    needs_no_run = plan_only or flags["emulate"] or (explained and not flags["out"])
    if flags["repeat"] or flags["profile"] or not needs_no_run:
        report.run(flags["repeat"], flags["threads"], flags["profile"])
    if flags["check_finite"]:
        report.check_finite()
    if flags["verify"]:
        report.verify(plan_only)
    compared = report.emulate(plan_only, selection) if flags["emulate"] else []
    save_arrays(flags["out"], report.gradients)
    _show(report, flags, selection, explained, compared)
    return report.status


@without_gc
def _show(
    report: _Report, flags: dict[str, Any], selection: Selection, explained: list[int], compared: list[str]
) -> None:
    planned = report.planned

    if flags["as_json"]:
        reasons = {"explanations": {name: planned.explain(name) for name in flags["explain"]}} if explained else {}
        described = plan_json(planned.inner.plan)
        if report.memory:
            described["memory"] |= {"as_run_bytes": report.memory.planned, "workspace_bytes": report.memory.workspace}
        show_json(described | reasons | report.keys)
    elif explained or compared:
        show_lines(joined([compared, explanation_lines(report.view, planned.inner.plan, explained), *report.sections]))
    else:
        show_lines(
            joined(
                [plan_lines(report.view, planned.inner.plan, selection, report.norms, report.memory), *report.sections]
            )
        )
