"""A run over many samples, in brief."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mxdc.diagnostics import counted
from mxdc.ir.shapes import from_optional
from mxdc.render.table import Screen, joined
from mxdc.render.values import few_values, range_cells
from mxdc.render.words import compact_shape

if TYPE_CHECKING:
    from mxdc.samples.report import SampleReport


def _outputs_table(screen: Screen, report: SampleReport) -> list[str]:
    rows = []
    for name, summary in report.outputs.items():
        found = summary.to_json()
        shape = compact_shape(from_optional(found["shape"]))
        rows.append([name, shape, found["dtype"], *range_cells(found, summary.size, 4)])
    return screen.table(["output", "shape", "dtype", "min", "mean", "max"], rows, right=[3, 4, 5])


def _guesses_table(screen: Screen, report: SampleReport) -> list[str]:
    rows = []
    for index, (name, (best, *others)) in enumerate(report.guesses):
        given = few_values(report.labels[index]) if report.labels else ""
        then = ", ".join(f"{guess.label or guess.class_index} ({guess.score:.2g})" for guess in others)
        rows.append([name, given, str(best.class_index), f"{best.score:.4g}", best.label or "", then])
    return screen.table(["sample", "given label", "class", "score", "label", "then"], rows, right=[1, 2, 3])


def sample_lines(screen: Screen, report: SampleReport, out: str | None) -> list[str]:
    sections = [_outputs_table(screen, report)]
    if report.guesses:
        sections.append(_guesses_table(screen, report))
    if report.first_values:
        rows = [[name, few_values(value)] for name, value in report.first_values]
        sections.append(screen.table(["sample", next(iter(report.outputs))], rows))
    samples = counted(report.count, "sample")
    ending = f"Wrote {out}: {samples}." if out else f"Ran {samples}. -o results.csv writes a row for each."
    return joined([*sections, screen.paragraph(ending)])
