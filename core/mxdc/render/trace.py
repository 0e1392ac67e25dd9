"""What `mxdc trace` prints."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from mxdc.diagnostics import counted, printable
from mxdc.model.model import Model
from mxdc.render.table import Screen


class TracedModel(NamedTuple):
    """A model that a script used. `place` is the line of its last use."""

    name: str
    kind: str
    place: str
    chosen: bool


class TraceReport(NamedTuple):
    model: Model | None
    seen: Sequence[TracedModel]  # in the order in which they were last used


def trace_json(traced: TraceReport, files: list[str]) -> dict[str, Any]:
    return {"files": files, "models": [each._asdict() for each in traced.seen]}


def trace_lines(screen: Screen, traced: TraceReport, files: list[str]) -> list[str]:
    lines = []
    if traced.model is not None:
        chosen = next(each for each in traced.seen if each.chosen)
        model = traced.model
        operators = sum(not node.is_variable for node in model.graph.nodes)
        contents = f"{counted(operators, 'operator')}, {counted(len(model.inner.bindings.weights), 'weight')}"
        lines.append(printable(f"wrote {' and '.join(files)}: {chosen.name} ({chosen.place}), {contents}"))
    if others := [(each.name, each.kind, each.place) for each in traced.seen if not each.chosen][-20:]:
        lines += ["", "Other models, for --select NAME:", *screen.table(("name", "kind", "last used"), others)]
    return lines
