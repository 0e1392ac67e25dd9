"""`mxdc save`."""

from __future__ import annotations

import click

from mxdc import as_checkpoint, save
from mxdc.diagnostics import MxdcError, printable
from mxdc.render.json_views import written_json
from mxdc_cli.destination import Destination
from mxdc_cli.model_request import ModelRequest, open_model
from mxdc_cli.options import FILE, Assignment, force_option, json_option, takes_model_request
from mxdc_cli.progress import showing_progress
from mxdc_cli.terminal import show_json, show_lines


@click.command("save")
@click.argument("graph", required=False, type=FILE)
@click.option(
    "-o", "out", type=Destination(".json"), required=True, metavar="OUT.json", help="The graph; weights go beside it."
)
@click.option("--rename", "renames", multiple=True, type=Assignment("OLD=NEW"), help="Rename a node, input or weight.")
@takes_model_request
@force_option
@json_option
def command(
    graph: str | None, out: str, renames: tuple[tuple[str, str], ...], force: bool, as_json: bool, request: ModelRequest
) -> None:
    """Write a checkpoint that MXNet loads and can train: cut, renamed or converted.

    \b
    Examples:
      mxdc save resnet --output flatten0 -o features-symbol.json
      mxdc save model.tar.gz --rename data=image -o model-symbol.json
      mxdc save model --shape 'data=?,3,224,224' -o any-batch-symbol.json
      mxdc save model --dtype data=float16 -o half-symbol.json
      mxdc save model --stype '*_weight=default' -o dense-symbol.json
    """
    is_described = request.shapes or request.dtypes or request.stypes or request.input_files or request.named_inputs
    is_edit = (
        any(list(shape).count(None) == 1 for _, shape in request.shapes)
        or any(dtype.startswith("float") for _, dtype in request.dtypes)
        or any(stype == "default" for _, stype in request.stypes)
    )
    if is_described and not (is_edit or request.match_weights):
        advice = (
            "a shape with one ? frees the batch size, a float --dtype converts, and --stype NAME=default makes dense"
        )
        raise MxdcError("usage", "these shapes, types or values would change nothing in the checkpoint", help=advice)
    if len(dict(renames)) < len(set(renames)):
        raise MxdcError("usage", "--rename gives one node two new names")
    with showing_progress("saving"):
        written = save(as_checkpoint(open_model(graph, request), dict(renames)), out, force=force)
    if as_json:
        show_json(written_json(written))
    else:
        show_lines([printable(f"Wrote {' and '.join(written)}")])
