"""What an export wrote."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from mxdc.compare.result import UNINFORMATIVE, is_frozen_doubt, verdict_of
from mxdc.diagnostics import Diagnostic, byte_size, counted
from mxdc.ir.shapes import from_optional
from mxdc.render.table import Cell, Screen, Styled, joined
from mxdc.render.words import compact_shape

if TYPE_CHECKING:
    from mxdc.compare.result import Difference
    from mxdc.compare.trials import Trial
    from mxdc.exporters.onnx.result import Export
    from mxdc.model.tensors import TensorInfo

_MOST_SHOWN = 3


def named(difference: Difference) -> str:
    return f"`{difference.name}`" + (f" ({difference.op})" if difference.op else "")


def verdict_on(first: Difference | None) -> Styled:
    return Styled(verdict_of(first), "red" if first else "green")


def trial_lines(screen: Screen, trials: Sequence[Trial], runtime: str = "onnxruntime") -> list[str]:
    rows: list[list[Cell]] = []
    for trial in trials:
        shapes = [f"{name} {compact_shape(shape)}" for name, shape in trial.shapes.items()]
        if len(shapes) > _MOST_SHOWN:
            shapes[_MOST_SHOWN:] = ["..."]
        rows.append([verdict_on(trial.first), f"{trial.difference:.1g}", ", ".join(shapes)])
    return screen.table([runtime, "difference", "inputs"], rows, right=[1])


def tensor_lines(screen: Screen, inputs: Mapping[str, TensorInfo], outputs: Mapping[str, TensorInfo]) -> list[str]:
    rows = [
        [role, name, compact_shape(from_optional(info.shape or ())), info.dtype]
        for role, tensors in (("input", inputs), ("output", outputs))
        for name, info in tensors.items()
    ]
    return screen.table([""] * 4, rows)


def export_lines(screen: Screen, result: Export) -> list[str]:
    nodes = counted(sum(result.operators.values()), "node")
    weights = byte_size(result.weight_bytes)
    ending = f"Wrote {' and '.join(result.files)}: opset {result.opset}, {nodes}, {weights} of weights."
    if not result.trials:
        ending += " --verify checks it."
    return joined(
        [
            tensor_lines(screen, result.inputs, result.outputs),
            trial_lines(screen, result.trials),
            screen.paragraph(ending),
        ]
    )


def failed_trial(result: Export, path: str) -> Diagnostic | None:
    found = [trial.first for trial in result.trials if trial.first]
    if first := next((each for each in found if each.kind != UNINFORMATIVE), None):
        message = f"{named(first)} is the first layer that differs in onnxruntime: {first.detail}"
        advice = f"`mxdc diff GRAPH {path}` lists every layer that differs"
        return Diagnostic("error", "outputs-differ", message, help=advice)
    return not_proven(found[0]) if found else None


def not_proven(doubt: Difference) -> Diagnostic:
    advice = None if is_frozen_doubt(doubt) else "give a real input with --input NAME=FILE"
    return Diagnostic("error", "not-proven", f"{named(doubt)} could not be verified: {doubt.detail}", help=advice)
