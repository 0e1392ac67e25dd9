"""A sheet with its labels, and the room that they take."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from mxdc.render.picture.folding import rows_crossed, rows_of
from mxdc.render.picture.labels import Row, Span, box_rows, link_rows
from mxdc.render.picture.parts import Link, VisiblePart, ancestors
from mxdc.render.picture.sheets import Sheet

# In points, which the page takes as pixels. `sheet.js` and `style.css` set text to the same measures.
_ROW_HEIGHT = 14
_SPAN_GAP = 7
_BOX_PADDING = 32, 8
_LABEL_PADDING = 8, 0
_WIDTH_STEP = 8  # widths are rounded up to this, so that more sheets come out alike
_WINDOW = 960, 610  # the room for the drawing on a laptop
_MOST_REPEATED = 3
_MOST_ROWS_CROSSED = 600  # beyond this, labels take Graphviz many seconds, and a line tells its value on a click
_GAP = 22  # between boxes, about


class Drawing(NamedTuple):
    part: VisiblePart
    box_rows: list[list[Row]]
    link_rows: list[list[Row]]
    is_crowded: bool = False


def _letter_width(letter: str) -> float:
    """Estimate a letter's width in Helvetica, in ems. The page squeezes a text that comes out wider."""
    if letter in "iIjlft.,:;()[]/ !|'r-":
        return 0.31
    if letter in "mwMW…@%" or unicodedata.east_asian_width(letter) in "WF":
        return 0.95
    return 0.7 if letter.isupper() else 0.56


def _span_width(span: Span) -> float:
    size = 13 if span.style == "name" else 11
    boldness = 1 if span.style == "faint" else 1.08
    return size * boldness * sum(map(_letter_width, span.text))


@lru_cache(maxsize=4096)
def _row_width(row: tuple[Span, ...]) -> float:
    """Return the row's width under the allocation that makes it wider."""
    shown = [[span for span in row if span.alloc in (None, alloc)] for alloc in ("static", "dynamic")]
    return max(sum(_span_width(span) + _SPAN_GAP for span in spans) for spans in shown) - _SPAN_GAP


def _size(rows: Sequence[Row], padding: tuple[int, int]) -> tuple[int, int]:
    width = max(_row_width(tuple(row)) for row in rows) + padding[0]
    return -int(-width // _WIDTH_STEP) * _WIDTH_STEP, len(rows) * _ROW_HEIGHT + padding[1]


def box_size(rows: Sequence[Row]) -> tuple[int, int]:
    return _size(rows, _BOX_PADDING)


def label_size(rows: Sequence[Row]) -> tuple[int, int]:
    return _size(rows, _LABEL_PADDING) if rows else (0, 0)


def worded(sheet: Sheet, prefix: str) -> Drawing:
    """Label a sheet in long lines or in short ones, whichever is likely to come out larger in a window."""
    in_long_lines = _worded(sheet, prefix, wide=True)
    across, down = likely_scales(in_long_lines)
    if across >= min(down, 1):  # short lines would only make it taller
        return in_long_lines
    in_short_lines = _worded(sheet, prefix, wide=False)
    return in_short_lines if min(likely_scales(in_short_lines)) > across else in_long_lines


def likely_scales(drawing: Drawing) -> tuple[float, float]:
    """The scales at which the drawing would fill the window's width, and its height."""
    part = drawing.part
    row_of = rows_of(part)
    sizes = [
        (box.beside is not None, float(row_of[box]), box_size(rows))
        for box, rows in zip(part.boxes, drawing.box_rows, strict=True)
    ]
    for link, rows in zip(part.links, drawing.link_rows, strict=True):
        sizes.append((link.is_backward, row_of[link.downward[1]] - 0.5, label_size(rows)))
    widths: dict[bool, dict[float, int]] = {}  # by pass and row: the two passes stand side by side
    heights: dict[float, int] = {}
    for is_backward, row, (width, height) in sizes:
        of_pass = widths.setdefault(is_backward, {})
        of_pass[row] = of_pass.get(row, 0) + width + _GAP
        heights[row] = max(heights.get(row, 0), height + _GAP // 4)
    return _WINDOW[0] / sum(max(each.values()) for each in widths.values()), _WINDOW[1] / sum(heights.values())


def _worded(sheet: Sheet, prefix: str, *, wide: bool) -> Drawing:
    containers = [*ancestors(sheet.container), sheet.container] if sheet.container else []
    prefixes = [prefix, *(container.prefix for container in containers)]
    rows = [box_rows(box, [prefix] if box in sheet.ports else prefixes, wide=wide) for box in sheet.part.boxes]
    links = sheet.part.links
    if rows_crossed(sheet.part) > _MOST_ROWS_CROSSED:
        return Drawing(sheet.part, rows, [link_rows(link, wide=wide) if link.differs else [] for link in links], True)
    return Drawing(sheet.part, rows, _link_labels(links, wide=wide))


def _link_labels(links: Sequence[Link], *, wide: bool) -> list[list[Row]]:
    """Of many lines that hang from one box and would all say the same, only the first says it."""
    labels = [link_rows(link, wide=wide) for link in links]
    sayings = [(link.downward[0], *map(tuple, rows)) for link, rows in zip(links, labels, strict=True)]
    counts = Counter(sayings)
    said = set()
    for number, saying in enumerate(sayings):
        if saying in said and counts[saying] > _MOST_REPEATED and not links[number].differs:
            labels[number] = []
        said.add(saying)
    return labels
