"""A scene as one HTML file that works offline."""

from __future__ import annotations

import html
import json
import re
from collections.abc import Mapping
from importlib.resources import files
from itertools import accumulate
from typing import Any, NamedTuple

from mxdc.diagnostics import byte_size, printable
from mxdc.formats.stored import Stored
from mxdc.hazards.coverage import CheckReport
from mxdc.inference.totals import Totals
from mxdc.planning.plan import NULL, Plan
from mxdc.render.findings import coverage_text
from mxdc.render.picture.geometry import lay_out
from mxdc.render.picture.parts import Box
from mxdc.render.picture.paths import Paths
from mxdc.render.picture.scene import Scene
from mxdc.render.picture.sheets import Sheet, sheets_of
from mxdc.render.picture.tables import Tables
from mxdc.render.picture.wording import Drawing, worded
from mxdc.render.plan import beside_bytes
from mxdc.render.words import short_count

_SCRIPTS = (
    "data", "elements", "sheet", "viewport", "panel", "findings", "overview", "details", "search", "chart", "memory",
    "keys", "address", "main",
)  # fmt: skip
_GIVEN = ("input", "label")
_NAMELESS_FILES = ("graph", "symbol", "model", "")


class Allocation(NamedTuple):
    plan: Plan
    report: CheckReport


class Opening(NamedTuple):
    """The page's first state."""

    alloc: str
    backward: bool
    focus: Box | None
    emulated: bool  # the graph is the one that MXNet builds


def _model_name(scene: Scene, source: str | None) -> str:
    """The file's name or, if that says nothing, its folder's, or what the nodes' names begin with."""
    *folders, file = re.split(r"[/\\:]", source or "")
    stem = re.sub(r"([-_]symbol)?\.json.*$", "", file)
    folder = folders[-1].strip(".") if folders else ""
    if stem not in _NAMELESS_FILES:
        return stem
    return folder or scene.prefix or stem or "graph"


def _printable(value: Any) -> Any:
    if isinstance(value, str):
        return value if value.isprintable() else printable(value)
    if isinstance(value, dict):
        return {key: _printable(each) for key, each in value.items()}
    return list(map(_printable, value)) if isinstance(value, (list, tuple)) else value


def _sheet_json(sheet: Sheet, drawing: Drawing, layout: int, tables: Tables) -> dict[str, Any]:
    places = {box: index for index, box in enumerate(sheet.part.boxes)}
    boxes: list[dict[str, Any]] = []
    for box, rows in zip(sheet.part.boxes, drawing.box_rows, strict=True):
        if box in sheet.ports:
            boxes.append({"outside": list(map(tables.box_number, sheet.ports[box])), "rows": rows})
        else:
            boxes.append({"box": tables.box_numbers[box], "rows": rows})
    links = [
        {
            "start": places[link.start],
            "end": places[link.end],
            "values": list(dict.fromkeys(tables.value_number(arrow.value) for arrow in link.arrows)),
            "backward": link.is_backward,
            "req": link.req,
            "rows": rows,
        }
        for link, rows in zip(sheet.part.links, drawing.link_rows, strict=True)
    ]
    return {"layout": layout, "boxes": boxes, "links": links}


def _sheets_json(scene: Scene, tables: Tables) -> dict[str, Any]:
    """`sheets` is keyed by pass and then by the container's number, which is empty for the overview."""
    whole = sheets_of(scene)
    sheets = [("backward", sheet) for sheet in whole] + [("forward", sheet.forward_only()) for sheet in whole]
    drawings = [worded(sheet, scene.prefix) for _, sheet in sheets]
    layouts, numbers = lay_out(drawings)
    found: dict[str, dict[str, Any]] = {"forward": {}, "backward": {}}
    for (shown_pass, sheet), drawing, layout in zip(sheets, drawings, numbers, strict=True):
        key = str(tables.box_number(sheet.container)) if sheet.container else ""
        found[shown_pass][key] = _sheet_json(sheet, drawing, layout, tables)
    return {"layouts": layouts, "sheets": found}


def _memory_json(plan: Plan) -> dict[str, Any]:
    """A step is a node that runs. The outer graph's nodes and values have the plan's own numbers."""
    graph = plan.graph
    steps_before = list(accumulate(plan.runs, initial=0))
    last_step = max(steps_before[-1] - 1, 0)
    variables, gradients = beside_bytes(plan)
    computed = [entry for entry, req in enumerate(plan.reqs) if req != NULL and not graph.producers[entry].is_variable]
    buffers = [
        {
            "index": each.index,
            "size": each.size,
            "offset": each.offset,
            "first": min(steps_before[each.first], last_step),
            "last": min(steps_before[each.last], last_step),
            "values": each.entries,
        }
        for each in plan.buffers
    ]
    return {
        "planned": plan.memory.planned,
        "lowerBound": plan.memory.lower_bound,
        "unshared": plan.memory.unshared,
        "variables": variables,
        "gradients": gradients,
        "uncounted": sum(map(plan.facts.is_late, computed)),
        "steps": [node.index for node in graph.nodes if plan.runs[node.index]],
        "peak": min(steps_before[plan.memory.peak_node], last_step),
        "turn": steps_before[plan.forward_nodes],
        "buffers": buffers,
    }


def _report_json(report: CheckReport, paths: Paths, tables: Tables) -> dict[str, Any]:
    """`paths` holds the nodes behind each name that the report lists, or quotes in a message."""
    names = [name for each in report.findings for name in (*each.nodes, *each.message.split("`")[1::2])]
    names += [name for variables in report.coverage.reqs.values() for name in variables]
    return {
        "findings": [each.to_json() for each in report.findings],
        "paths": [[name, list(map(tables.node_number, paths.find(name)))] for name in dict.fromkeys(names)],
        "holdsFor": coverage_text(report.coverage),
        "reqs": report.coverage.reqs,
        "wrong": list(report.wrong_gradients.items()),
    }


def _totals_json(scene: Scene, totals: Totals) -> dict[str, Any]:
    graph = scene.outer.source
    rows = [
        ("operators", f"{sum(not node.is_variable for node in graph.nodes):,}"),
        ("parameters", f"{totals.parameters:,} ({byte_size(totals.parameter_bytes)})"),
        ("multiply-adds", short_count(totals.multiply_adds)),
        ("activations", byte_size(totals.activation_bytes)),
    ]
    inputs = [box.node for box in scene.outer.box_of.values() if box.kind == "variable" and box.family in _GIVEN]
    return {
        "totals": rows,
        "unknown": totals.unknown,
        "inputs": [node.entry for node in inputs if node],
        "outputs": list(graph.heads),
    }


def page_html(
    scene: Scene, allocations: Mapping[str, Allocation], weights: Mapping[str, Stored], totals: Totals, opening: Opening
) -> str:
    """`scene` has its backward pass."""
    tables = Tables(scene)
    paths = Paths(scene)
    plan = allocations[opening.alloc].plan
    name = _model_name(scene, scene.outer.source.source)
    data = {
        "name": name,
        "prefix": scene.prefix,
        "emulated": opening.emulated,
        "training": plan.options.training,
        "boxes": tables.boxes(),
        "nodes": tables.nodes(),
        "values": tables.values(weights),
        "plans": {
            alloc: {"memory": _memory_json(each.plan), **_report_json(each.report, paths, tables)}
            for alloc, each in allocations.items()
        },
        "opening": {"alloc": opening.alloc, "backward": opening.backward, "focus": tables.box_number(opening.focus)},
        **_totals_json(scene, totals),
    }
    data = _printable(data) | _sheets_json(scene, tables)  # whose words are printable already
    folder = files(__package__) / "assets"
    parts = {
        "TITLE": html.escape(printable(name)),
        "STYLE": (folder / "style.css").read_text(encoding="utf-8"),
        "DATA": json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        "SCRIPT": "\n".join((folder / f"{script}.js").read_text(encoding="utf-8") for script in _SCRIPTS),
    }
    template = (folder / "index.html").read_text(encoding="utf-8")
    return re.sub(r"@@(\w+)@@", lambda found: parts[found[1]], template)
