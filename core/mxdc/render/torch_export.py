"""What an export to PyTorch wrote."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mxdc.compare.result import UNINFORMATIVE
from mxdc.diagnostics import Diagnostic, byte_size
from mxdc.render.export import named, not_proven, tensor_lines, trial_lines, verdict_on
from mxdc.render.table import Cell, Screen, joined

if TYPE_CHECKING:
    from mxdc.exporters.pytorch.result import TorchExport


def _gradient_lines(screen: Screen, result: TorchExport) -> list[str]:
    rows: list[list[Cell]] = [
        [
            verdict_on(trial.first),
            f"{trial.difference:.1g}",
            "loss()" if trial.of_loss else "train" if trial.training else "eval",
            f"{trial.parameters:,}, of which {trial.nonzero:,} are not zero",
        ]
        for trial in result.gradients
    ]
    return screen.table(["gradients", "difference", "mode", "compared in float64"], rows, right=[1])


def torch_export_lines(screen: Screen, result: TorchExport) -> list[str]:
    weights = byte_size(result.weight_bytes)
    ending = f"Wrote {' and '.join(result.files)}: {weights} of weights, in which {result.trainable:,} values train."
    if not result.trials and not result.missing:
        ending += " --verify checks outputs and gradients."
    return joined(
        [
            tensor_lines(screen, result.inputs, result.outputs),
            trial_lines(screen, result.trials, "PyTorch"),
            _gradient_lines(screen, result),
            screen.paragraph(ending),
        ]
    )


def failed_proof(result: TorchExport) -> Diagnostic | None:
    outputs = [trial.first for trial in result.trials if trial.first]
    gradients = [trial.first for trial in result.gradients if trial.first]
    if first := next((each for each in outputs if each.kind != UNINFORMATIVE), None):
        message = f"{named(first)} is the first layer that differs in PyTorch: {first.detail}"
        return Diagnostic("error", "outputs-differ", message)
    if first := next((each for each in gradients if each.kind != UNINFORMATIVE), None):
        message = f"going backward, {named(first)} is the first layer that differs in PyTorch: {first.detail}"
        return Diagnostic("error", "gradients-differ", message, help="the cause is in that layer or in one after it")
    doubt = next(map(not_proven, outputs + gradients), None)
    return doubt._replace(help=None) if doubt and result.missing else doubt  # No input would fill in a missing node.
