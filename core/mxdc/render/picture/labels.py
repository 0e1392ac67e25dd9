"""The words on boxes and lines, as rows of styled spans. Pictures and the page both show these."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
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
    if box.stypes:
        rows.append([span(f"holds {' and '.join(sorted(box.stypes))} values", "sparse")])
    notes = _summed_gradients(box.gradients) if box.is_summary else _gradient_rows(box.gradients)
    if wide and notes and sum(len(each.text) for row in notes for each in row) <= width:
        return [*rows, [each for row in notes for each in row]]
    return rows + notes


def _storage(note: GradientNote) -> str:
    return f" ({note.value.level.facts.stypes[note.value.entry]})" if note.value.is_sparse else ""


def _gradient_rows(notes: Sequence[GradientNote]) -> list[Row]:
    """Many gradients are counted, except that a few on which MXNet differs are still named."""
    named = notes
    if len(notes) > _MOST_LISTED + 1:
        named = [note for note in notes if note.value.mxnet or note.wrong][:_MOST_LISTED]
    rows = [
        [span(f"{note.name}{_storage(note)}: {note.req}", note.req), *_mxnet_spans([note.value.mxnet, note.wrong])]
        for note in named
    ]
    return rows + _summed_gradients([note for note in notes if note not in named])


def _summed_gradients(notes: Sequence[GradientNote]) -> list[Row]:
    reqs = Counter((note.req, _storage(note)) for note in notes)
    rows = [
        [span(f"{counted(count, 'gradient')}{storage}: {req}", req)]
        for (req, storage), count in sorted(reqs.items(), reverse=True)
    ]
    wrong = Counter(each for note in notes for each in note.wrong.items())
    if spans := [span(f"MXNet: {count} {what}", "wrong", alloc) for (alloc, what), count in wrong.items()]:
        rows.append(spans)
    return rows


def _mxnet_spans(differences: Sequence[Mapping[str, str]]) -> Row:
    by_alloc: dict[str, dict[str, None]] = {}
    for difference in differences:
        for alloc, what in difference.items():
            by_alloc.setdefault(alloc, {})[what] = None
    return [span(f"MXNet: {', '.join(whats)}", "wrong", alloc) for alloc, whats in by_alloc.items()]


def shape_text(value: DrawnValue) -> str:
    shape = entry_shape(value.level.facts, value.entry)
    return f"({shape},)" if shape.isdecimal() else shape


def types_text(value: DrawnValue) -> str:
    facts = value.level.facts
    return f"{facts.dtypes[value.entry]} {storage_word(facts.stypes[value.entry])}"


def link_rows(link: Link, *, wide: bool) -> list[Row]:
    """A line for several values says so."""
    arrows = list({arrow.value: arrow for arrow in link.arrows}.values())
    if len(arrows) > 2:
        reqs = [span(req, req) for req in dict.fromkeys(arrow.req for arrow in arrows) if req]
        what = span(f"{len(arrows)} values", "sparse" if link.is_sparse else "faint")
        groups = [[*reqs, *_mxnet_spans([arrow.value.mxnet for arrow in arrows]), what]]
    else:
        groups = list(map(_arrow_spans, arrows))
    if len(groups) == 2 and groups[0] == groups[1]:
        groups = [[*groups[0], span("(2 values)", "faint")]]
    return groups if wide else [[each] for group in groups for each in group]


def _arrow_spans(arrow: Arrow) -> Row:
    value = arrow.value
    style = "sparse" if value.is_sparse else "faint"
    req = [span(arrow.req, arrow.req)] if arrow.req else []
    return [*req, *_mxnet_spans([value.mxnet]), span(shape_text(value), style), span(types_text(value), style)]
