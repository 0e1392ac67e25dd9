"""What `mxdc scan` prints."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mxdc.diagnostics import counted, printable
from mxdc.render.table import Screen, joined

if TYPE_CHECKING:
    from mxdc.frontend.projects.scanning import MissingName, ScanReport


def _name_lines(screen: Screen, uses: Sequence[MissingName]) -> list[str]:
    first = uses[0]
    guess = "" if first.certain else " (a guess from the method's name)"
    places = [f"  --> {printable(use.place)}" for use in uses]
    return [screen.paint(first.name, "bold") + guess, *places, *screen.paragraph(first.advice, "   = help: ")]


def scan_lines(screen: Screen, report: ScanReport) -> list[str]:
    by_name: dict[str, list[MissingName]] = {}
    for use in report.missing:
        by_name.setdefault(use.name, []).append(use)
    sections = [_name_lines(screen, uses) for uses in sorted(by_name.values(), key=len, reverse=True)]
    if report.unread:
        sections.append(["Not parsed:", *(printable(f"  {each.file}: {each.reason}") for each in report.unread)])
    summary = (
        f"Of {counted(report.names, 'MXNet name')} in {counted(report.files, 'file')}, the stand-in lacks "
        f"{len(by_name) or 'none'}. Arguments, names in strings or from `import *`, and most methods were not checked."
    )
    return joined([*sections, screen.paragraph(summary)])
