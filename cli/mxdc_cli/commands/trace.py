"""`mxdc trace`."""

from __future__ import annotations

import sys
from contextlib import nullcontext, redirect_stdout

import click

from mxdc.api.files import DefaultName
from mxdc.api.model import load_plugins, save
from mxdc.api.trace import trace_script
from mxdc.render.trace import trace_lines
from mxdc_cli.destination import Destination
from mxdc_cli.options import FILE, force_option, json_option, load_option
from mxdc_cli.scripts import showing_script_errors
from mxdc_cli.terminal import screen, show, show_json


@click.command("trace")
@click.argument("script", type=FILE)
@click.argument("script_args", nargs=-1, metavar="[-- SCRIPT ARGS]")
@click.option(
    "-o",
    "out",
    type=Destination(".json"),
    default=DefaultName("graph.json"),
    metavar="FILE",
    help="The graph; its weights go beside it.",
)
@click.option("--select", metavar="NAME", help="Write this model, not the last one.")
@click.option("--first-call", is_flag=True, help="Stop the script after its first forward pass.")
@click.option("--api", type=click.Choice(["1", "2"]), help="Behave as MXNet 1.x or 2.0. Default: by what it imports.")
@load_option
@force_option
@json_option
def command(
    script: str,
    script_args: tuple[str, ...],
    out: str,
    select: str | None,
    first_call: bool,
    api: str | None,
    plugins: tuple[str, ...],
    force: bool,
    as_json: bool,
) -> None:
    """Run an MXNet script without MXNet, and write its model.

    This executes SCRIPT as Python does, with your permissions: trace only scripts that you trust.

    \b
    Examples:
      mxdc trace samples/convnet.py
      mxdc trace train.py --first-call -o net.json -- --batch-size 8
    """
    load_plugins(plugins)
    with showing_script_errors(), redirect_stdout(sys.stderr) if as_json else nullcontext():
        traced = trace_script(script, script_args, select, first_call, int(api) if api else None)
    files = [] if traced.model is None else save(traced.model, out, force=force)
    if as_json:
        show_json({"files": files, "models": [each._asdict() for each in traced.seen]})
    elif lines := trace_lines(screen(), traced, files):
        show("\n".join(lines))
