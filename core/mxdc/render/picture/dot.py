"""A static picture as DOT. The forward pass runs down; the backward pass runs up beside it."""

from __future__ import annotations

import html
import re
from collections import Counter
from collections.abc import Sequence

import graphviz

from mxdc.planning.plan import NULL
from mxdc.render.picture.folding import side_by_side
from mxdc.render.picture.labels import Row, Span, box_rows, link_rows, span, types_text
from mxdc.render.picture.parts import Box, Link, VisiblePart

_FILLS = {
    "layer": "#dbeafe", "norm": "#fef3c7", "activation": "#ffe4d6", "pooling": "#dcfce7", "loss": "#ede9fe",
    "shape": "#f1f5f9", "plain": "#e2e8f0", "input": "#ccfbf1", "label": "#ccfbf1",
    "weight": "#ffffff", "aux": "#ffffff",
}  # fmt: skip
_INKS = {
    "name": "#0f172a", "faint": "#475569", "sparse": "#0f172a", "warning": "#c2410c", "wrong": "#dc2626",
    "write": "#15803d", "inplace": "#1d4ed8", "add": "#a21caf", "null": "#6b7280", "given": "#334155",
}  # fmt: skip
SMALL_FONT = 10  # points
_LONGEST_NAME = 24  # in a row of a compact picture
_LINE = "#64748b"
_FONT = "Helvetica,Arial,sans-serif"
_LEGEND = {
    "write": "written into a buffer",
    "inplace": "written over an input",
    "add": "added to the old gradient",
    "null": "not computed (dashed)",
}


def _font(each: Span) -> str:
    """Graphviz reads backslashes even in HTML labels."""
    text = html.escape(each.text.replace("\\", "\\\\")).replace("]", "&#93;") if each.text.strip() else "&nbsp;"
    if each.style != "faint":
        text = f"<b>{text}</b>"
    return f'<font point-size="{12 if each.style == "name" else SMALL_FONT}" color="{_INKS[each.style]}">{text}</font>'


def _table(rows: Sequence[Row], align: str = "center", padding: int = 1) -> str:
    cells = "".join(f'<tr><td align="{align}">{" ".join(map(_font, row))}</td></tr>' for row in rows)
    return f'<<table border="0" cellspacing="0" cellpadding="{padding}">{cells}</table>>'


def _box_style(box: Box) -> dict[str, str]:
    styles = ["filled"]
    if box.kind in ("variable", "output", "gradient"):
        styles.append("rounded")
    if box.marks & {"skipped", "unknown"}:
        styles.append("dashed")
    fill = "#eef2ff" if box.kind == "block" else _FILLS[box.family]
    border = _INKS["warning"] if "fallback" in box.marks else _LINE
    return {
        "shape": "box3d" if box.kind in ("block", "subgraph") else "box",
        "style": ",".join(styles),
        "fillcolor": "#ffffff" if box.beside else fill,
        "color": _INKS["wrong"] if box.differs else border,
        "penwidth": "2.5" if box.differs or box.marks & {"fallback", "focus"} else "1",
    }


def _in_short_rows(rows: Sequence[Row]) -> list[Row]:
    """Break a box's long name between its parts."""
    lines = [""]
    for part in re.findall(r"[^_ ]+[_ ]*|[_ ]+", rows[0][0].text):
        if lines[-1] and len(lines[-1] + part) > _LONGEST_NAME:
            lines.append("")
        lines[-1] += part
    return [*([Span(line, "name")] for line in lines), *rows[1:]]


def _usual_types(part: VisiblePart) -> str | None:
    """Return the dtype and storage type that most lines have, if that is dense."""
    counts = Counter(types_text(link.arrows[0].value) for link in part.links if not link.is_sparse)
    return max(counts, key=counts.__getitem__, default=None)


def _link_style(link: Link, omitted: str | None) -> dict[str, str]:
    """With `omitted`, a value takes one row, without those types."""
    colour = _INKS[link.req] if link.req else _LINE
    if link.differs:
        colour = _INKS["wrong"]
    rows = link_rows(link, wide=omitted is not None)
    rows = [[each._replace(text=f" {each.text}") for each in row if each.text != omitted] for row in rows]
    return {
        "label": _table(rows, "left", padding=0),
        "color": f"{colour}:{colour}:invis:{colour}:{colour}" if link.is_sparse else colour,
        "dir": "back" if link.is_backward else "forward",
        "style": "dashed" if link.req == NULL else "solid",
    }


def _legend(part: VisiblePart, prefix: str, omitted: str | None) -> list[Row]:
    rows = []
    if prefix:
        rows.append([span("Left out before names:", "faint"), span(prefix, "given")])
    if omitted:
        rows.append([span("Left out on lines:", "faint"), span(omitted, "given")])
    if any(box.beside for box in part.boxes):
        rows.append([span("The forward pass runs down; the backward pass (white) runs up.", "faint")])
        rows += [[span(f"{req}:", req), span(what, "faint")] for req, what in _LEGEND.items()]
    if any(link.is_sparse for link in part.links):
        rows.append([span("A double line is a sparse value.", "faint")])
    if any(box.differs for box in part.boxes):
        rows.append([span("MXNet:", "wrong"), span("what MXNet does instead, or gets wrong", "faint")])
    return rows


class _Boxes:
    def __init__(self, part: VisiblePart, prefix: str, compact: bool) -> None:
        self.compact = compact
        self.prefixes = [prefix]
        self.names = {box: f"n{index}" for index, box in enumerate(part.boxes)}
        self.is_open = {box.parent for box in part.boxes}
        self.frame_of: dict[Box, Box | None] = {}
        self.framed: dict[Box | None, list[Box]] = {}
        for box in part.boxes:
            frame = box.parent
            while frame is not None and frame.structure is not None:  # an open block needs no frame
                frame = frame.parent
            self.frame_of[box] = frame
            self.framed.setdefault(frame, []).append(box)
        self.under_a_sibling = {
            lower for upper, lower in (link.downward for link in part.links) if self._are_siblings(upper, lower)
        }

    def _are_siblings(self, one: Box, other: Box) -> bool:
        return self.frame_of[one] is self.frame_of[other]

    def fill(self, graph: graphviz.Digraph, frame: Box | None) -> None:
        for box in self.framed.get(frame, ()):
            rows = box_rows(box, self.prefixes, wide=False)
            if self.compact:
                rows = _in_short_rows(rows)
            if box not in self.is_open:
                graph.node(self.names[box], _table(rows), **_box_style(box))
            elif box in self.framed:
                with graph.subgraph(name=f"cluster_{self.names[box]}") as cluster:
                    self._fill_frame(cluster, box, rows)

    def _fill_frame(self, cluster: graphviz.Digraph, frame: Box, title: Sequence[Row]) -> None:
        """The title is a node above the others, since lines go around nodes but through a cluster's label."""
        cluster.attr(label="", style="rounded,filled", color="#94a3b8", fillcolor="#f8fafc")
        cluster.node(self.names[frame], _table(title, "left"), shape="plaintext", margin="0.05,0")
        self.fill(cluster, frame)
        for box in self.framed[frame]:
            is_drawn = box not in self.is_open or box in self.framed
            if is_drawn and box not in self.under_a_sibling:
                cluster.edge(self.names[frame], self.names[box], style="invis")


def dot_source(part: VisiblePart, prefix: str, compact: bool) -> str:
    """`prefix` is left out before names. A `compact` picture breaks long names, and omits the usual types."""
    omitted = _usual_types(part) if compact else None
    graph = graphviz.Digraph(
        "mxdc",
        graph_attr={"nodesep": "0.4", "ranksep": "0.25", "pad": "0.2", "newrank": "true", "bgcolor": "white"},
        node_attr={"fontname": _FONT, "margin": "0.12,0.05", "height": "0.3"},
        edge_attr={"fontname": _FONT, "arrowsize": "0.7"},
    )
    picture = _Boxes(part, prefix, compact)
    names = picture.names
    picture.fill(graph, None)
    for link in part.links:
        upper, lower = link.downward
        graph.edge(names[upper], names[lower], **_link_style(link, omitted))
    for home, box in side_by_side(part):
        if picture.frame_of[box] is None:
            graph.body.append(f"\t{{rank=same; {names[home]}; {names[box]}}}\n")
    if legend := _legend(part, prefix, omitted):
        label = _table([[span("", "faint")], *legend], "left")
        graph.attr(label=label, labelloc="b", labeljust="l", fontname=_FONT)
    return str(graph.source)
