"""`mxdc trace`."""

from __future__ import annotations

import shlex
import sys
from contextlib import nullcontext, redirect_stdout, suppress
from typing import Literal

import click

import mxdc
from mxdc import Model, report_trace, save
from mxdc.diagnostics import MxdcError, listening, note, quoted
from mxdc.formats.guard import DefaultName
from mxdc.render.trace import trace_json, trace_lines
from mxdc_cli.destination import Destination
from mxdc_cli.model_request import load_plugins
from mxdc_cli.options import FILE, force_option, json_option, load_option
from mxdc_cli.scripts import showing_script_errors
from mxdc_cli.terminal import screen, show, show_json

_MOST_CHECKED = 5000  # nodes


def _point_to_check(model: Model, path: str) -> None:
    """A graph that is too large to check in a moment, or that cannot be planned, is left to `check` itself."""
    if len(model.graph.nodes) > _MOST_CHECKED:
        return
    rules = {}
    with listening(lambda _: None), suppress(MxdcError):
        rules = {finding.rule: None for finding in mxdc.check(model) if finding.severity == "error"}
    if rules:
        note("check", f"`mxdc check {shlex.quote(path)}` finds an error in this model: {quoted(rules)}")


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
@click.option("-m", "as_module", is_flag=True, help="SCRIPT is the name of a module, as in `python -m`.")
@click.option("--select", metavar="NAME", help="Write this model, not the last one.")
@click.option("--first-call", is_flag=True, help="Stop the script after its first forward pass.")
@click.option("--api", type=click.Choice([1, 2]), help="Behave as MXNet 1.x or 2.0. Default: by what it imports.")
@load_option
@force_option
@json_option
def command(
    script: str,
    script_args: tuple[str, ...],
    out: str,
    as_module: bool,
    select: str | None,
    first_call: bool,
    api: Literal[1, 2] | None,
    plugins: tuple[str, ...],
    force: bool,
    as_json: bool,
) -> None:
    """Run an MXNet script or notebook without MXNet, and write its model.

    This executes SCRIPT as Python does, with your permissions: trace only scripts that you trust.

    \b
    Examples:
      mxdc trace samples/convnet.py
      mxdc trace train.py --first-call -o net.json -- --batch-size 8
      mxdc trace -m project.train
    """
    load_plugins(plugins)
    with showing_script_errors(), redirect_stdout(sys.stderr) if as_json else nullcontext():
        traced = report_trace(script, script_args, select=select, first_call=first_call, api=api, as_module=as_module)
    files = [] if traced.model is None else save(traced.model, out, force=force)
    if as_json:
        show_json(trace_json(traced, files))
    elif lines := trace_lines(screen(), traced, files):
        show("\n".join(lines))
    if traced.model is not None:
        _point_to_check(traced.model, out)
