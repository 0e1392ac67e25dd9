"""`mxdc infer`."""

from __future__ import annotations

import click

from mxdc.api.inference import infer
from mxdc.api.model import Model
from mxdc_cli.options import json_option, takes_model
from mxdc_cli.terminal import show_json


@click.command("infer")
@takes_model
@json_option
def command(model: Model, as_json: bool) -> None:
    """Show every shape, dtype and storage type."""
    show_json(infer(model).to_json())
