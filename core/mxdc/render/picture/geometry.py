"""Where everything on the page's sheets stands. Graphviz sees only sizes, so sheets that look alike share a layout."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from mxdc.render.picture.folding import rows_of, side_by_side
from mxdc.render.picture.layout import place
from mxdc.render.picture.parts import Box
from mxdc.render.picture.wording import Drawing, box_size, label_size, likely_scales


def _pull(upper: Box, lower: Box, row_of: Mapping[Box, int]) -> int:
    """How straight a line is kept. The main chain runs straight down, and inputs, outputs and shortcuts give way."""
    if row_of[lower] - row_of[upper] > 1:
        return 1
    return 4 if {upper.kind, lower.kind} & {"variable", "output", "gradient"} else 40


def _source(drawing: Drawing) -> str:
    part = drawing.part
    numbers = {box: index for index, box in enumerate(part.boxes)}
    row_of = rows_of(part)
    effort = "nslimit=0.5; mclimit=0.3" if drawing.is_crowded else "nslimit=20"
    is_tall = likely_scales(drawing)[1] < 1.2
    lines = [
        f"digraph {{ nodesep=0.22; ranksep={0.12 if is_tall else 0.3}; newrank=true; {effort};",
        'node [shape=box, fixedsize=true, label=""]; edge [arrowhead=none];',
    ]
    for number, rows in enumerate(drawing.box_rows):
        width, height = box_size(rows)
        lines.append(f"{number} [width={width / 72:.4f}, height={height / 72:.4f}];")
    for number, (link, rows) in enumerate(zip(part.links, drawing.link_rows, strict=True)):
        upper, lower = link.downward
        room = ""
        if rows:
            width, height = label_size(rows)
            table = f'<table border="0" fixedsize="true" width="{width}" height="{height}"><tr><td></td></tr></table>'
            room = f", label=<{table}>"
        lines.append(f"{numbers[upper]} -> {numbers[lower]} [id={number}, weight={_pull(upper, lower, row_of)}{room}];")
    lines += [f"{{rank=same; {numbers[home]}; {numbers[box]}}}" for home, box in side_by_side(part)]
    return "\n".join([*lines, "}"])


def _layout(drawing: Drawing, placed: dict[str, Any]) -> dict[str, Any]:
    """Rectangles are [left, top, width, height], and a line's `points` are a Bézier curve from its upper box."""
    *_, width, height = map(float, placed["bb"].split(","))

    def point(text: str) -> list[float]:
        x, y = map(float, text.split(","))
        return [round(x, 1), round(height - y, 1)]

    def rectangle(centre: str, size: tuple[int, int]) -> list[float]:
        x, y = point(centre)
        return [round(x - size[0] / 2, 1), round(y - size[1] / 2, 1), *size]

    centres = {int(each["name"]): each["pos"] for each in placed["objects"] if "pos" in each}
    edges = {int(each["id"]): each for each in placed.get("edges", ())}
    links = []
    for number, rows in enumerate(drawing.link_rows):
        edge = edges[number]
        label = rectangle(edge["lp"], label_size(rows)) if rows else None
        links.append({"points": list(map(point, edge["pos"].split())), "label": label})
    boxes = [rectangle(centres[number], box_size(rows)) for number, rows in enumerate(drawing.box_rows)]
    return {"width": width, "height": height, "boxes": boxes, "links": links}


def lay_out(drawings: Sequence[Drawing]) -> tuple[list[dict[str, Any]], list[int]]:
    """The distinct layouts, and the number of each drawing's."""
    sources = list(map(_source, drawings))
    examples = dict(zip(sources, drawings, strict=True))
    numbers = {source: number for number, source in enumerate(examples)}
    layouts = list(map(_layout, examples.values(), place(list(examples))))
    return layouts, [numbers[source] for source in sources]
