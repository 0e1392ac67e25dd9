"""`mxdc backward`."""

from __future__ import annotations

import click

from mxdc import Model, RunOptions, plan, report_backward
from mxdc.render.backward import backward_json, backward_lines
from mxdc.render.nodes import Selection
from mxdc_cli.byte_size import ByteSize
from mxdc_cli.destination import Destination
from mxdc_cli.options import (
    gradient_flags,
    json_option,
    read_gradients,
    run_flags,
    takes_model,
    takes_run_options,
    takes_selection,
)
from mxdc_cli.progress import stage
from mxdc_cli.terminal import FOUND_SOMETHING, screen, show_diagnostic, show_json, show_lines


@click.command("backward")
@takes_model
@takes_run_options
@gradient_flags
@click.option("--plan-only", is_flag=True, help="Show the plan, and allocate nothing.")
@click.option(
    "--explain", multiple=True, metavar="NAME", help="Say why a variable's gradient, or a node's output, has its req."
)
@click.option(
    "--grad-of", multiple=True, metavar="NODE", help="Show and save the gradient of this node's output; may be a glob."
)
@click.option("--layer-grads", is_flag=True, help="Show the size of each layer's gradient.")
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
    run_options: RunOptions,
    head_grads: str | None,
    initial_grads: str | None,
    plan_only: bool,
    explain: tuple[str, ...],
    grad_of: tuple[str, ...],
    layer_grads: bool,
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
    heads, initial = read_gradients(head_grads, initial_grads)
    stage("planning")
    report = report_backward(
        plan(model, run_options, recompute=recompute, memory_budget=memory_budget),
        out,
        head_grads=heads,
        initial_grads=initial,
        explain=explain,
        gradient_of=grad_of,
        layer_gradients=layer_grads,
        plan_only=plan_only,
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
    if as_json:
        show_json(backward_json(report))
    else:
        show_lines(backward_lines(screen(), report, selection._replace(everything=everything)))
    return FOUND_SOMETHING if report.failed else 0
