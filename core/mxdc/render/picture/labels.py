"""The words on boxes and lines, as rows of styled spans. Pictures and the page both show these."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from mxdc.diagnostics import counted, printable
from mxdc.ir.name_blocks import without_prefix
from mxdc.render.picture.parts import Arrow, Box, DrawnValue, GradientNote, Link
from mxdc.render.words import entry_shape, storage_word

_LONGEST_TEXT = 64
_MOST_LISTED = 3


class Span(NamedTuple):
    text: str
    style: str  # "name", "faint", "sparse", "warning", "wrong", or a req
    alloc: str | None = None  # the only allocation under which it shows


Row: TypeAlias = list[Span]


def span(text: str, style: str, alloc: str | None = None) -> Span:
    shown = printable(text)
    if len(shown) > _LONGEST_TEXT:
        shown = f"{shown[: _LONGEST_TEXT // 2]}…{shown[-_LONGEST_TEXT // 2 :]}"
    return Span(shown, style, alloc)


def _wrapped(text: str, style: str, width: int) -> list[Row]:
    return [[span(line, style)] for line in textwrap.wrap(text, width)]


def _short_name(box: Box, prefixes: Sequence[str]) -> str:
    """Without the longest of `prefixes` that it has."""
    ends = box.name.split(" … ") if box.node is None else [box.name]
    shortened = [min((without_prefix(end, prefix) for prefix in prefixes), key=len, default=end) for end in ends]
    return " … ".join(shortened)


def box_rows(box: Box, prefixes: Sequence[str], *, wide: bool) -> list[Row]:
    """`wide` trades width for height, as suits a window."""
    name = span(_short_name(box, prefixes), "name")
    title = [span(box.title, "faint")] if box.title else []
    rows = [[name, *title]] if wide else list(filter(None, [[name], title]))
    width = 60 if wide else 44
    lines = ["; ".join(box.lines)] if wide else box.lines
    for line in lines:
        rows += _wrapped(line, "faint", width)
    for text in box.fallbacks[:_MOST_LISTED]:
        rows += _wrapped(f"FALLBACK: {text}", "warning", width)
    if "fallback" in box.marks and not box.fallbacks:
        rows.append([span("has a FALLBACK", "warning")])
    notes = _gradient_rows(box.gradients)
    if wide and notes and sum(len(each.text) for row in notes for each in row) <= width:
        return [*rows, [each for row in notes for each in row]]
    return rows + notes


def _gradient_rows(notes: Sequence[GradientNote]) -> list[Row]:
    """Many gradients are counted, but one on which MXNet differs is always named."""
    is_few = len(notes) <= _MOST_LISTED + 1
    rows = []
    counts: Counter[tuple[str, str]] = Counter()
    for note in notes:
        storage = f" ({note.value.level.facts.stypes[note.value.entry]})" if note.value.is_sparse else ""
        if is_few or note.value.mxnet:
            rows.append([span(f"{note.name}{storage}: {note.req}", note.req), *_mxnet_spans([note.value])])
        else:
            counts[storage, note.req] += 1
    for (storage, req), count in counts.items():
        rows.append([span(f"{counted(count, 'gradient')}{storage}: {req}", req)])
    return rows


def _mxnet_spans(values: Sequence[DrawnValue]) -> Row:
    by_alloc: dict[str, dict[str, None]] = {}
    for value in values:
        for alloc, what in value.mxnet.items():
            by_alloc.setdefault(alloc, {})[what] = None
    return [span(f"MXNet: {', '.join(whats)}", "wrong", alloc) for alloc, whats in by_alloc.items()]


def shape_text(value: DrawnValue) -> str:
    shape = entry_shape(value.level.facts, value.entry)
    return f"({shape},)" if shape.isdecimal() else shape


def link_rows(link: Link, *, wide: bool) -> list[Row]:
    """A line for several values says so."""
    arrows = list({arrow.value: arrow for arrow in link.arrows}.values())
    if len(arrows) > 2:
        reqs = [span(req, req) for req in dict.fromkeys(arrow.req for arrow in arrows) if req]
        what = span(f"{len(arrows)} values", "sparse" if link.is_sparse else "faint")
        groups = [[*reqs, *_mxnet_spans([arrow.value for arrow in arrows]), what]]
    else:
        groups = list(map(_arrow_spans, arrows))
    if len(groups) == 2 and groups[0] == groups[1]:
        groups = [[*groups[0], span("(2 values)", "faint")]]
    return groups if wide else [[each] for group in groups for each in group]


def _arrow_spans(arrow: Arrow) -> Row:
    value = arrow.value
    facts = value.level.facts
    style = "sparse" if value.is_sparse else "faint"
    types = f"{facts.dtypes[value.entry]} {storage_word(facts.stypes[value.entry])}"
    req = [span(arrow.req, arrow.req)] if arrow.req else []
    return [*req, *_mxnet_spans([value]), span(shape_text(value), style), span(types, style)]
