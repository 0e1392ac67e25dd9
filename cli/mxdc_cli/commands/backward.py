"""`mxdc backward`."""

from __future__ import annotations

from typing import Any

import click

from mxdc.api.model import Model
from mxdc.api.planning import plan
from mxdc.formats.files import write_file
from mxdc.formats.values import load_arrays
from mxdc_cli.options import FILE, json_option, seed_option, takes_model, takes_plan_options
from mxdc_cli.terminal import show_json


@click.command("backward")
@takes_model
@takes_plan_options
@click.option("--head-grads", type=FILE, metavar="H.npz", help="One array for each output. Default: ones.")
@click.option("--initial-grads", type=FILE, metavar="G.npz", help="What req add adds to. Default: zeros.")
@click.option("--plan-only", is_flag=True, help="Show the plan, and allocate nothing.")
@click.option("-o", "out", type=FILE, metavar="GRADS.npz", help="Save the gradients.")
@seed_option
@json_option
def command(
    model: Model,
    plan_options: dict[str, Any],
    head_grads: str | None,
    initial_grads: str | None,
    plan_only: bool,
    out: str | None,
    seed: int,
    as_json: bool,
) -> None:
    """Plan and run the backward pass."""
    planned = plan(model, **plan_options)
    if not plan_only:
        from mxdc.api.execution import backward
        from mxdc.formats.npz import write_npz

        heads = list(load_arrays(head_grads).values()) if head_grads else None
        grads = backward(
            planned, head_grads=heads, initial_grads=load_arrays(initial_grads) if initial_grads else None, seed=seed
        )
        if out:
            write_file(out, lambda file: write_npz(file, grads))
    show_json(planned.to_json())
