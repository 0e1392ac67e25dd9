"""`mxdc backward`."""

from __future__ import annotations

from typing import Any

import click

from mxdc.api.backward import note_script_differs, plan, report_backward
from mxdc.api.files import read_gradients, save_arrays
from mxdc.api.model import Model
from mxdc.diagnostics import MxdcError
from mxdc.render.backward import backward_json, backward_lines
from mxdc.render.nodes import Selection
from mxdc_cli.byte_size import ByteSize
from mxdc_cli.destination import Destination
from mxdc_cli.options import (
    gradient_flags,
    json_option,
    run_flags,
    takes_model,
    takes_plan_options,
    takes_selection,
    typed_only,
)
from mxdc_cli.progress import stage
from mxdc_cli.terminal import FOUND_SOMETHING, screen, show_diagnostic, show_json, show_lines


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
@click.option(
    "--memory-budget",
    type=ByteSize(),
    metavar="SIZE",
    help="Recompute what it takes to plan in this much, such as 900MiB.",
)
@click.option("--all", "everything", is_flag=True, help="List every node, however many.")
@takes_selection
@click.option("-o", "out", type=Destination(".npz"), metavar="GRADS.npz", help="Save the gradients.")
@run_flags
@json_option
def command(
    model: Model,
    plan_options: dict[str, Any],
    head_grads: str | None,
    initial_grads: str | None,
    plan_only: bool,
    explain: tuple[str, ...],
    verify: bool,
    emulate: str | None,
    recompute: bool,
    memory_budget: int | None,
    everything: bool,
    selection: Selection,
    out: str | None,
    repeat: int | None,
    check_finite: bool,
    threads: int | None,
    profile: bool,
    seed: int,
    as_json: bool,
) -> int:
    """Plan the backward pass, run it, and show every req and buffer.

    \b
    Examples:
      mxdc backward --static-alloc
      mxdc backward model --shape data=32,3,224,224 --plan-only
      mxdc backward --static-alloc --grad-req b=null --emulate mxnet
    """
    for flag, is_given in {"-o": out, "--repeat": repeat, "--check-finite": check_finite, "--profile": profile}.items():
        if plan_only and is_given:
            raise MxdcError("usage", f"--plan-only computes no gradients, so it cannot go with {flag}")
    if emulate and (recompute or memory_budget is not None):
        flag = "--recompute" if recompute else "--memory-budget"
        raise MxdcError("usage", f"MXNet's plans do not recompute, so {flag} cannot go with --emulate")
    note_script_differs(model.graph, typed_only(plan_options))
    stage("planning")
    report = report_backward(
        plan(model, **plan_options, recompute=recompute, memory_budget=memory_budget),
        read_gradients(head_grads, initial_grads),
        explain=explain,
        plan_only=plan_only,
        needs_gradients=bool(out),
        check_finite=check_finite,
        verify=verify,
        emulate=bool(emulate),
        profile=profile,
        repeat=repeat,
        threads=threads,
        seed=seed,
        on_stage=stage,
    )
    if report.not_finite:
        show_diagnostic(report.not_finite)
    save_arrays(out, report.gradients)
    if as_json:
        show_json(backward_json(report))
    else:
        show_lines(backward_lines(screen(), report, selection._replace(everything=everything)))
    return FOUND_SOMETHING if report.failed else 0
