"""`mxdc repair`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from mxdc import Model, RunOptions, repair, save
from mxdc.render.json_views import written_json
from mxdc.render.repair import repair_lines
from mxdc_cli.destination import Destination
from mxdc_cli.options import (
    force_option,
    gradient_flags,
    json_option,
    read_gradients,
    seed_option,
    takes_mxnet,
    takes_run_options,
)
from mxdc_cli.scripts import takes_model_or_script
from mxdc_cli.terminal import FOUND_SOMETHING, screen, show_json, show_lines

if TYPE_CHECKING:
    from mxdc import Interpreter


@click.command("repair")
@takes_model_or_script
@click.option("--inference", is_flag=True, help="Repair the outputs of prediction, and not the gradients.")
@takes_run_options
@takes_mxnet
@gradient_flags
@click.option(
    "-o", "out", type=Destination(".json"), metavar="OUT.json", help="Write the graph, and its weights beside it."
)
@seed_option
@force_option
@json_option
def command(
    model: Model,
    inference: bool,
    run_options: RunOptions,
    mxnet: Interpreter | None,
    head_grads: str | None,
    initial_grads: str | None,
    out: str | None,
    seed: int,
    force: bool,
    as_json: bool,
) -> int:
    """Rewrite a graph so that MXNet gets its gradients right, or its predictions.

    It takes the options of `check`, and the result holds for those. Exits 1 if a finding cannot be repaired. If GRAPH
    is a .py file, this executes it as `trace` does, with your permissions.

    \b
    Examples:
      mxdc repair model-symbol.json --grad-req '*=add' -o repaired-symbol.json
      mxdc repair model --inference -o serving-symbol.json
      mxdc repair train.py -o repaired.json
    """
    read_gradients(head_grads, initial_grads)  # no fix depends on them, but `check` refuses a bad file too
    result = repair(model, run_options, seed=seed, inference=inference, mxnet=mxnet)
    written = save(result.model, out, force=force) if out else []
    if as_json:
        show_json(written_json(written, result.to_json()))
    else:
        show_lines(repair_lines(screen(), result, written))
    return FOUND_SOMETHING if result.remaining else 0
