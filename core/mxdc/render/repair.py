"""What `mxdc repair` prints."""

from __future__ import annotations

from collections.abc import Sequence

from mxdc.diagnostics import counted
from mxdc.hazards.repair.fixes import Change
from mxdc.hazards.repair.rounds import Repair
from mxdc.render.findings import finding_lines
from mxdc.render.table import Screen, joined

_MOST_CHANGES = 20


def _change_lines(screen: Screen, change: Change) -> list[str]:
    lines = screen.paragraph(f"mended[{change.rule}]: `{change.node}` {change.change}", rest="  ", style="green")
    lines += screen.paragraph(change.reason, "  = why: ")
    lines += screen.paragraph(change.cost, "  = cost: ")
    if change.place:
        lines += screen.paragraph(f"at {change.place}, {change.instead}", "  = script: ")
    return lines


def _summary(repair: Repair) -> str:
    sentences = [f"{counted(len(repair.changes), 'change')}."] if repair.changes else ["The graph is unchanged."]
    if repair.difference == 0:
        sentences.append("The outputs are the same.")
    elif repair.difference is not None:
        sentences.append(f"The outputs differ by rounding, {repair.difference:.1g} of their size.")
    if repair.remaining:
        sentences.append(f"{counted(len(repair.remaining), 'finding')} cannot be repaired.")
    else:
        sentences.append("`check` finds no fault in it under these options.")
    return " ".join(sentences)


def repair_lines(screen: Screen, repair: Repair, written: Sequence[str]) -> list[str]:
    sections = [_change_lines(screen, change) for change in repair.changes[:_MOST_CHANGES]]
    if len(repair.changes) > _MOST_CHANGES:
        sections.append([f"{len(repair.changes) - _MOST_CHANGES:,} more changes; --json lists all."])
    sections += [finding_lines(screen, finding) for finding in repair.remaining]
    ending = f"Wrote {' and '.join(written)}" if written else "Nothing was written; add -o OUT.json"
    return joined([*sections, screen.paragraph(_summary(repair)) + screen.paragraph(ending)])
