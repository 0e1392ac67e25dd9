"""`mxdc export`."""

from __future__ import annotations

import click

from mxdc import Model, TorchExport, export, export_torch
from mxdc.diagnostics import MxdcError
from mxdc.render.export import export_lines, failed_trial
from mxdc.render.torch_export import failed_proof, torch_export_lines
from mxdc_cli.destination import Destination
from mxdc_cli.options import force_option, json_option, seed_option, takes_model
from mxdc_cli.terminal import FOUND_SOMETHING, screen, show_diagnostic, show_json, show_lines


def _refuse_options(names: list[str], reason: str) -> None:
    for name in names:
        if click.get_current_context().get_parameter_source(name) != click.core.ParameterSource.DEFAULT:
            raise MxdcError("usage", f"--{name.replace('_', '-')} is for {reason}")


def _show_torch(result: TorchExport, as_json: bool) -> int:
    if as_json:
        show_json(result.to_json())
    else:
        show_lines(torch_export_lines(screen(), result))
    if problem := failed_proof(result):
        show_diagnostic(problem)
    return FOUND_SOMETHING if problem else 0


@click.command("export")
@click.option(
    "-o",
    "out",
    type=Destination(".onnx", ".py", implied=True),
    required=True,
    metavar="OUT",
    help="OUT.onnx, or OUT.py for PyTorch.",
)
@click.option("--verify", is_flag=True, help="Run what is written and compare; exit 1 unless it agrees.")
@click.option("--tolerance", type=float, metavar="X", help="For --verify: relative. Default: 1e-3 in float32.")
@click.option("--opset", type=int, default=18, metavar="N", help="ONNX's operator set, from 11 to 21. Default: 18.")
@click.option("--keep-layers", is_flag=True, help="Do not fold BatchNorm into the layer before it.")
@click.option("--flat", is_flag=True, help="For PyTorch: one class with all layers, and no blocks or loops.")
@click.option("--allow-missing", is_flag=True, help="For PyTorch: write a function that raises for each node left.")
@takes_model
@seed_option
@force_option
@json_option
def command(
    model: Model,
    out: str,
    verify: bool,
    tolerance: float | None,
    opset: int,
    keep_layers: bool,
    flat: bool,
    allow_missing: bool,
    seed: int,
    force: bool,
    as_json: bool,
) -> int:
    """Write a model as ONNX or as PyTorch source, and prove that it is the same model.

    A size given as ? stays dynamic. Loss heads become their predictions.

    \b
    Examples:
      mxdc export resnet-symbol.json --shape data=?,3,224,224 -o resnet.onnx
      mxdc export model --input data=cat.jpg -o model.onnx --verify
      mxdc export model --shape data=1,3,224,224 --opset 11 -o model.onnx
      mxdc export model --shape data=2,3,224,224 -o model.py --verify
    """
    if out.lower().endswith(".py"):
        _refuse_options(["opset"], f"ONNX, and `{out}` is PyTorch source")
        ported = export_torch(
            model,
            out,
            verify=verify,
            seed=seed,
            tolerance=tolerance,
            force=force,
            flat=flat,
            allow_missing=allow_missing,
        )
        return _show_torch(ported, as_json)
    _refuse_options(["flat", "allow_missing"], f"PyTorch source, and `{out}` is ONNX")
    result = export(
        model, out, verify=verify, seed=seed, tolerance=tolerance, opset=opset, keep_layers=keep_layers, force=force
    )
    if as_json:
        show_json(result.to_json())
    else:
        show_lines(export_lines(screen(), result))
    if problem := failed_trial(result, out):
        show_diagnostic(problem)
    return FOUND_SOMETHING if problem else 0
