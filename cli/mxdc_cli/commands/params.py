"""`mxdc params`."""

from __future__ import annotations

import click

from mxdc import open_params
from mxdc.render.comparison import arrays_lines
from mxdc.render.json_views import written_json
from mxdc_cli.destination import Destination
from mxdc_cli.options import FILE, json_option
from mxdc_cli.progress import showing_progress
from mxdc_cli.terminal import screen, show_json, show_lines


@click.command("params")
@click.argument("file", type=FILE)
@click.option(
    "-o",
    "out",
    type=Destination(".params", ".npz", ".safetensors"),
    metavar="OUT",
    help="Convert to .params, .npz or .safetensors.",
)
@click.option("--filter", "patterns", multiple=True, metavar="GLOB", help="Only arrays whose name matches.")
@json_option
def command(file: str, out: str | None, patterns: tuple[str, ...], as_json: bool) -> None:
    """List the arrays in a file of weights, or convert it. Needs no graph.

    \b
    Examples:
      mxdc params model-0000.params
      mxdc params model-0000.params -o model.safetensors
    """
    with showing_progress("reading"):
        arrays = open_params(file, patterns)
        report = arrays.to_json()
        if out:
            arrays.save(out)
    if as_json:
        show_json(written_json([out] if out else [], report))
    else:
        show_lines(arrays_lines(screen(), report) + (screen().paragraph(f"Wrote {out}") if out else []))
