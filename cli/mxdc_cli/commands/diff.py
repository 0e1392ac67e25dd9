"""`mxdc diff`."""

from __future__ import annotations

from typing import Any

import click

from mxdc.api.diff import diff, kind_of
from mxdc.diagnostics import MxdcError
from mxdc.model.model import Model, load
from mxdc.render.comparison import comparison_lines
from mxdc_cli.options import FILE, json_option, model_flags, open_model, seed_option
from mxdc_cli.progress import showing_progress
from mxdc_cli.terminal import FOUND_SOMETHING, screen, show_json, show_lines


def _second_model(path: str, params: str | None, first: Model, flags: dict[str, Any]) -> Model:
    """What was said of the first one's variables holds for those of the same name."""
    model = load(path, params or True)
    names = set(model.variable_names)
    said = {key: {name: fact for name, fact in flags[key] if name in names} for key in ("shapes", "dtypes", "stypes")}
    model = model.given({name: value for name, value in first.inner.said.inputs.items() if name in names}, **said)
    if flags["match_weights"]:
        from mxdc.api.model import match_weights

        model = match_weights(model)
    return model.cut(flags["cut_at"]) if flags["cut_at"] else model


@click.command("diff")
@click.argument("a", type=FILE)
@click.argument("b", type=FILE)
@click.option("--tolerance", type=float, metavar="X", help="Relative. Default: 0 for weights, 1e-3 for layers.")
@click.option("--all", "show_all", is_flag=True, help="List every difference.")
@click.option("--params-b", type=FILE, metavar="FILE", help="Weights for B; --params is for A.")
@model_flags
@seed_option
@json_option
def command(
    a: str,
    b: str,
    tolerance: float | None,
    show_all: bool,
    params_b: str | None,
    seed: int,
    as_json: bool,
    **flags: Any,
) -> int:
    """Name the first difference between two models.

    Compares two graphs by structure, two files of weights, two checkpoints layer by layer, or a checkpoint with an
    ONNX file or with saved activations. Exits 1 if there is a difference, or if the outputs prove nothing.

    \b
    Examples:
      mxdc diff old-symbol.json new-symbol.json
      mxdc diff model-0010.params model.safetensors
      mxdc diff model model.onnx --input data=photo.jpg
    """
    with showing_progress("comparing"):
        sides: list[Model | str] = [a, b]
        checkpoints = [index for index, path in enumerate((a, b)) if kind_of(path) == "checkpoint"]
        if params_b and 1 not in checkpoints:
            raise MxdcError("usage", f"--params-b is for a graph, and `{b}` is not one")
        if not checkpoints and any(flags.values()):
            raise MxdcError("usage", "the options that describe a model need a graph as A or B")
        if checkpoints == [1]:
            sides[1] = open_model(b, flags | {"params": params_b or flags["params"]})
        elif checkpoints:
            sides[0] = first = open_model(a, flags)
            sides[1] = _second_model(b, params_b, first, flags) if 1 in checkpoints else b
        result = diff(*sides, seed=seed, tolerance=tolerance)
    if as_json:
        show_json(result.to_json())
    else:
        show_lines(comparison_lines(screen(), result, show_all))
    return 0 if result.same else FOUND_SOMETHING
