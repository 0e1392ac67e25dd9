"""A view as DOT. The forward pass runs down; the backward pass runs up beside it."""

from __future__ import annotations

import html
import textwrap

import graphviz

from mxdc.diagnostics import printable
from mxdc.planning.plan import NULL
from mxdc.render.picture.outline import VisiblePart
from mxdc.render.picture.scene import Arrow, Box

FILLS = {
    "layer": "#dbeafe", "norm": "#fef3c7", "activation": "#ffe4d6", "pooling": "#dcfce7", "loss": "#ede9fe",
    "shape": "#f1f5f9", "plain": "#e2e8f0", "input": "#ccfbf1", "label": "#ccfbf1",
    "weight": "#ffffff", "aux": "#ffffff",
}  # fmt: skip
REQ_COLOURS = {"write": "#15803d", "inplace": "#1d4ed8", "add": "#a21caf", "null": "#6b7280", "given": "#334155"}
_INK, _FAINT, _WARNING, _WRONG = "#0f172a", "#475569", "#c2410c", "#dc2626"
_FONT = "Helvetica,Arial,sans-serif"
_LONGEST_NAME = 64
_LEGEND = {
    "write": "written into a buffer",
    "inplace": "written over an input",
    "add": "added to the old gradient",
    "null": "not computed (dashed)",
}


def _text(text: str, size: int = 10, colour: str = _INK, bold: bool = False) -> str:
    """Graphviz reads backslashes even in HTML labels."""
    shown = printable(text)
    shown = shown if len(shown) <= _LONGEST_NAME else f"{shown[: _LONGEST_NAME // 2]}…{shown[-_LONGEST_NAME // 2 :]}"
    escaped = html.escape(shown.replace("\\", "\\\\")).replace("]", "&#93;") if shown.strip() else "&nbsp;"
    return f'<font point-size="{size}" color="{colour}">{f"<b>{escaped}</b>" if bold else escaped}</font>'


def _rows(cells: list[str], align: str = "center", padding: int = 1) -> str:
    rows = "".join(f'<tr><td align="{align}">{cell}</td></tr>' for cell in cells)
    return f'<<table border="0" cellspacing="0" cellpadding="{padding}">{rows}</table>>'


def _box_label(box: Box) -> list[str]:
    ink = REQ_COLOURS[NULL] if "skipped" in box.marks else _INK
    first, dots, last = box.name.partition(" … ") if box.kind == "block" or box.source is None else (box.name, "", "")
    cells = [_text(first, 12, ink, bold=True), *[_text(f"… {last}", 12, ink, bold=True)] * bool(dots)]
    cells += [_text(box.title, 10, _FAINT)] * bool(box.title)
    for line in box.lines:
        is_warning = line.startswith("FALLBACK")
        cells += [_text(part, 9, _WARNING if is_warning else _FAINT, is_warning) for part in textwrap.wrap(line, 44)]
    cells += [_text(f"{what}: {req}", 9, REQ_COLOURS[req], bold=True) for what, req in box.reqs[:8]]
    if (
        box.kind != "operator"
        and "fallback" in box.marks
        and not any(line.startswith("FALLBACK") for line in box.lines)
    ):
        cells.append(_text("has a FALLBACK", 9, _WARNING, bold=True))
    return cells


def _box_style(box: Box) -> dict[str, str]:
    is_end = box.kind in ("variable", "output", "gradient")
    is_container = box.kind in ("block", "subgraph")
    fill = "#ffffff" if box.beside is not None else FILLS["input"] if box.kind == "output" else FILLS[box.family]
    border = _WRONG if "differs" in box.marks else _WARNING if "fallback" in box.marks else "#64748b"
    return {
        "shape": "box3d" if is_container else "box",
        "style": ",".join(["filled", *["rounded"] * is_end, *["dashed"] * bool(box.marks & {"skipped", "unknown"})]),
        "fillcolor": "#eef2ff" if box.kind == "block" else fill,
        "color": border,
        "penwidth": "2.5" if box.marks & {"differs", "fallback", "focus"} else "1",
    }


def _arrow_style(arrow: Arrow) -> dict[str, str]:
    colour = _WRONG if arrow.mxnet_req else REQ_COLOURS[arrow.req] if arrow.req else "#64748b"
    cells = [_text(f" {arrow.req}", 10, REQ_COLOURS[arrow.req], bold=True)] if arrow.req else []
    cells += [_text(f" MXNet: {arrow.mxnet_req}", 10, _WRONG, bold=True)] if arrow.mxnet_req else []
    cells += [_text(f" {line}", 9, _INK if arrow.sparse else _FAINT, arrow.sparse) for line in arrow.label.splitlines()]
    style = {
        "label": _rows(cells, "left", padding=0),
        "color": f"{colour}:{colour}:invis:{colour}:{colour}" if arrow.sparse else colour,
    }
    return style | ({"dir": "back", "style": "dashed" if arrow.req == NULL else "solid"} if arrow.req else {})


def _legend(view: VisiblePart) -> list[str]:
    cells = []
    if any(box.beside is not None for box in view.boxes):
        cells.append(_text("The forward pass runs down; the backward pass (white) runs up.", 10, _FAINT))
        cells += [
            _text(f"{req}: ", 10, REQ_COLOURS[req], bold=True) + _text(what, 10, _FAINT)
            for req, what in _LEGEND.items()
        ]
    if any(arrow.sparse for arrow in view.arrows):
        cells.append(_text("A double line is a sparse value.", 10, _FAINT))
    if any(arrow.mxnet_req for arrow in view.arrows):
        cells.append(_text("MXNet: ", 10, _WRONG, bold=True) + _text("what MXNet 1.9.1 does instead", 10, _FAINT))
    return cells


def dot_source(view: VisiblePart) -> str:
    names = {box: f"n{index}" for index, box in enumerate(view.boxes)}
    children: dict[Box | None, list[Box]] = {}
    for box in view.boxes:
        holder = box.parent
        while holder is not None and holder.kind == "block" and holder.title:  # an open block needs no frame
            holder = holder.parent
        children.setdefault(holder, []).append(box)
    is_open = {box.parent for box in view.boxes}
    ends = {box for arrow in view.arrows for box in (arrow.start, arrow.end)}

    def fill(graph: graphviz.Digraph, parent: Box | None) -> None:
        for box in children.get(parent, ()):
            if box not in is_open:
                graph.node(names[box], _rows(_box_label(box)), **_box_style(box))
            elif box in children:
                with graph.subgraph(name=f"cluster_{names[box]}") as cluster:
                    cluster.attr(
                        label=_rows(_box_label(box), "left"),
                        labeljust="l",
                        labelloc="t",
                        style="rounded,filled",
                        color="#94a3b8",
                        fillcolor="#f8fafc",
                    )
                    if box in ends:  # for what the operator itself reads, such as extra inputs
                        cluster.node(names[box], "", shape="point", width="0.08", color="#64748b")
                    fill(cluster, box)

    graph = graphviz.Digraph(
        "mxdc",
        graph_attr={
            "fontname": _FONT,
            "nodesep": "0.4",
            "ranksep": "0.3",
            "pad": "0.2",
            "newrank": "true",
            "bgcolor": "white",
        },
        node_attr={"fontname": _FONT, "margin": "0.12,0.05", "height": "0.3"},
        edge_attr={"fontname": _FONT, "arrowsize": "0.7"},
    )
    fill(graph, None)
    for arrow in view.arrows:
        start, end = (arrow.end, arrow.start) if arrow.req else (arrow.start, arrow.end)
        graph.edge(names[start], names[end], **_arrow_style(arrow))
    paired: set[Box] = set()
    for box in view.boxes:
        is_own = box.kind == "gradient" or box.source is None or box.title.startswith("_backward")
        if box.beside in names and box.beside not in is_open | paired and is_own and box in children.get(None, ()):
            paired.add(box.beside)
            graph.body.append(f"\t{{rank=same; {names[box.beside]}; {names[box]}}}\n")
    if legend := _legend(view):
        graph.attr(label=_rows(["&nbsp;", *legend], "left"), labelloc="b", labeljust="l")
    return str(graph.source)
