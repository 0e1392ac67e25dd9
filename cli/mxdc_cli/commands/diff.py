"""`mxdc diff`."""

from __future__ import annotations

import click

from mxdc import diff
from mxdc.render.comparison import comparison_lines
from mxdc_cli.destination import Destination
from mxdc_cli.model_request import ModelRequest, open_sides
from mxdc_cli.options import FILE, force_option, json_option, seed_option, takes_model_request
from mxdc_cli.progress import showing_progress
from mxdc_cli.terminal import FOUND_SOMETHING, screen, show_json, show_lines


@click.command("diff")
@click.argument("a", type=FILE)
@click.argument("b", type=FILE)
@click.option("--tolerance", type=float, metavar="X", help="Relative. Default: 0 for weights, 1e-3 for layers.")
@click.option("--all", "show_all", is_flag=True, help="List every difference.")
@click.option("--params-b", type=FILE, metavar="FILE", help="Weights for B; --params is for A.")
@click.option(
    "-o", "out", type=Destination(".safetensors"), metavar="OUT", help="With a torch module: write its weights."
)
@takes_model_request
@seed_option
@force_option
@json_option
def command(
    a: str,
    b: str,
    tolerance: float | None,
    show_all: bool,
    params_b: str | None,
    out: str | None,
    seed: int,
    force: bool,
    as_json: bool,
    request: ModelRequest,
) -> int:
    """Name the first difference between two models.

    Compares two graphs by structure, two files of weights, two checkpoints layer by layer, or a checkpoint with an
    ONNX file, with saved activations or with a torch module. Exits 1 if there is a difference, or if the outputs
    prove nothing. FILE.py:NAME executes that file.

    \b
    Examples:
      mxdc diff old-symbol.json new-symbol.json
      mxdc diff model-0010.params model.safetensors
      mxdc diff model model.onnx --input data=cat.jpg
      mxdc diff model mine.py:Net --shape data=2,3,224,224 -o mine.safetensors
    """
    with showing_progress("comparing"):
        sides = open_sides(a, b, request, params_b)
        result = diff(*sides, seed=seed, tolerance=tolerance, path=out, force=force)
    if as_json:
        show_json(result.to_json())
    else:
        show_lines(comparison_lines(screen(), result, show_all))
    return 0 if result.same else FOUND_SOMETHING
