"""`mxdc viz`."""

from __future__ import annotations

from pathlib import Path

import click

from mxdc import Model, RunOptions, viz
from mxdc.diagnostics import note, printable
from mxdc.formats.guard import DefaultName
from mxdc.render.json_views import written_json
from mxdc_cli.destination import Destination
from mxdc_cli.options import build_flags, force_option, json_option, takes_model, takes_run_options
from mxdc_cli.progress import stage
from mxdc_cli.terminal import show, show_json

_PICTURE = Destination(".svg", ".png", ".pdf", ".dot", ".html")


@click.command("viz")
@takes_model
@click.option("--backward", is_flag=True, help="Add the backward pass. The options for its plan imply this.")
@takes_run_options
@build_flags
@click.option(
    "--emulate",
    type=click.Choice(["mxnet"], case_sensitive=False),
    help="Mark the entries on which MXNet's plan differs.",
)
@click.option("--weights", is_flag=True, help="Draw weights as nodes, not inside their layers.")
@click.option("--focus", metavar="NODE", help="Draw only this node's neighbourhood.")
@click.option(
    "--depth",
    type=click.IntRange(0),
    metavar="N",
    help="The levels of blocks to open; 0 fits an A4 page. With --focus, the radius.",
)
@click.option("-o", "out", type=_PICTURE, metavar="FILE", help=".svg, .png, .pdf, .dot or .html. Default: graph.svg.")
@click.option("--open", "open_after", is_flag=True, help="Open it in a browser; the default is then graph.html.")
@force_option
@json_option
def command(
    model: Model,
    run_options: RunOptions,
    backward: bool,
    emulate: str | None,
    weights: bool,
    focus: str | None,
    depth: int | None,
    out: str | None,
    open_after: bool,
    force: bool,
    as_json: bool,
) -> None:
    """Draw the graph, and with --backward its gradients and reqs.

    An .html page also has the findings of `check`, and takes its defaults from a traced script as `check` does.

    \b
    Examples:
      mxdc viz --backward --static-alloc
      mxdc viz model-symbol.json --shape data=1,3,224,224 -o graph.html --open
    """
    path = out or DefaultName("graph.html" if open_after else "graph.svg")
    options = run_options if backward or run_options != RunOptions() else None
    stage("drawing")
    viz(
        model,
        path,
        options=options,
        weights=weights,
        focus=focus,
        depth=depth,
        emulate_mxnet=bool(emulate),
        force=force,
    )
    if as_json:
        show_json(written_json([path]))
    else:
        show(printable(f"Wrote {path}"))
    if open_after:
        import webbrowser

        if not webbrowser.open(Path(path).resolve().as_uri()):
            note("no-browser", f"no browser was found; open {path} yourself")
