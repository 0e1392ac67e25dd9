"""`mxdc run`."""

from __future__ import annotations

import click

from mxdc.api.execution import run
from mxdc.api.model import Model
from mxdc.formats.files import write_file
from mxdc.formats.npz import write_npz
from mxdc_cli.options import FILE, json_option, seed_option, takes_model


@click.command("run")
@takes_model
@click.option("--train", is_flag=True, help="Training mode: dropout, and BatchNorm's batch statistics.")
@click.option("-o", "out", type=FILE, metavar="OUT.npz", help="Save the outputs.")
@seed_option
@json_option
def command(model: Model, train: bool, out: str | None, seed: int, as_json: bool) -> None:
    """Compute a model's outputs."""
    outputs = run(model, train=train, seed=seed)
    if out:
        write_file(out, lambda file: write_npz(file, outputs))
