"""`mxdc scan`."""

from __future__ import annotations

import click

from mxdc import scan
from mxdc.render.scan import scan_lines
from mxdc_cli.options import FILE, json_option
from mxdc_cli.terminal import FOUND_SOMETHING, screen, show_json, show_lines


@click.command("scan")
@click.argument("paths", nargs=-1, required=True, type=FILE, metavar="PATH...")
@json_option
def command(paths: tuple[str, ...], as_json: bool) -> int:
    """List the MXNet names in a project that the stand-in lacks.

    This reads scripts, notebooks and folders of them, and executes nothing. Exits 1 if a name is lacking.

    \b
    Examples:
      mxdc scan samples
      mxdc scan train.py notebooks --json
    """
    report = scan(*paths)
    if as_json:
        show_json(report.to_json())
    else:
        show_lines(scan_lines(screen(), report))
    return FOUND_SOMETHING if report.missing else 0
