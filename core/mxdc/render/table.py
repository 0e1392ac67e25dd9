"""Plain text that fits a given width. It is quick on 100,000 rows, and never cuts a name."""

from __future__ import annotations

import re
import textwrap
import unicodedata
from collections.abc import Collection, Sequence
from typing import NamedTuple, TextIO, TypeAlias

from mxdc.diagnostics import printable

_GAP = 2
_NARROWEST = 10  # a column never gives way further
BEFORE_UNIT = re.compile(r"(?<=\d) (?=(?:[KMGT]i)?B\b)")  # the space in `16 KiB`


class Styled(NamedTuple):
    text: str
    style: str  # as rich spells it, or "" for none


Cell: TypeAlias = str | Styled


def display_width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else not unicodedata.combining(char) for char in text)


def _wrapped(text: str, width: int) -> list[str]:
    """Wrap text at spaces, but never between a size and its unit."""
    joined = BEFORE_UNIT.sub("\0", text)
    lines = textwrap.wrap(joined, width, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]


class Screen:
    """Where text goes: a pipe or a file. Every method escapes control characters."""

    colour = False

    def __init__(self, width: int = 80) -> None:
        self.width = width

    def paint(self, text: str, style: str) -> str:
        return printable(text)

    def write(self, stream: TextIO, text: str) -> None:
        print(text, end="", file=stream, flush=True)

    def paragraph(self, text: str, first: str = "", rest: str | None = None, style: str = "") -> list[str]:
        """`text` wrapped at spaces, behind the prefix `first` and on later lines `rest`."""
        wrapper = textwrap.TextWrapper(
            self.width,
            initial_indent=first,
            subsequent_indent=" " * len(first) if rest is None else rest,
            break_long_words=False,
            break_on_hyphens=False,
        )
        return [self.paint(line, style) for line in wrapper.wrap(printable(text))]

    def table(self, header: Sequence[str], rows: Sequence[Sequence[Cell]], right: Collection[int] = ()) -> list[str]:
        """Columns in `right` are aligned right, and empty ones are left out. Pass blank titles for no header line.

        Where the screen is too narrow, the widest columns give way: a cell that no longer fits ends its line, and
        the row goes on below. The last column is wrapped at spaces.
        """
        if any(header) and rows:
            rows = [[Styled(title, "bold") for title in header], *rows]
        texts = [[cell if isinstance(cell, str) else cell[0] for cell in column] for column in zip(*rows, strict=True)]
        is_plain = all(text.isascii() and text.isprintable() for text in map("".join, texts))
        if not is_plain:
            texts = [list(map(printable, column)) for column in texts]
        shown = [index for index, column in enumerate(texts) if any(column[any(header) :])]
        sizes = [sorted(map(len if is_plain else display_width, texts[index])) for index in shown]
        layout = []
        start = 0
        for index, width in zip(shown, self._fitted(sizes), strict=True):
            layout.append((index, start, width))
            start += width + _GAP
        template = (" " * _GAP).join(f"{{{index}:{'<>'[index in right]}{width}}}" for index, _, width in layout)
        lines = []
        for row, cells in zip(rows, zip(*texts, strict=True), strict=True):
            line = template.format(*cells)
            if is_plain and not self.colour and len(line) == start - _GAP <= self.width:
                lines.append(line.rstrip())
            else:
                styles = ["" if isinstance(cell, str) else cell[1] for cell in row]
                lines += self._row(list(zip(cells, styles, strict=True)), layout, right)
        return lines

    def _fitted(self, sizes: Sequence[Sequence[int]]) -> list[int]:
        """Narrow one column at a time, always the one in which the fewest cells overflow by it."""
        widths = [column[-1] for column in sizes]
        fitting = [len(column) for column in sizes]
        for _ in range(sum(widths) + _GAP * (len(widths) - 1) - self.width):
            candidates = [index for index, width in enumerate(widths) if width > _NARROWEST]
            if not candidates:
                break
            for index in candidates:
                while fitting[index] and sizes[index][fitting[index] - 1] >= widths[index]:
                    fitting[index] -= 1
            widths[max(candidates, key=lambda index: (fitting[index], widths[index]))] -= 1
        return widths

    def _row(
        self, row: Sequence[tuple[str, str]], layout: Sequence[tuple[int, int, int]], right: Collection[int]
    ) -> list[str]:
        lines = []
        line = ""
        used = 0
        for index, start, width in layout:
            text, style = row[index]
            if not text:
                continue
            size = display_width(text)
            pieces = [text]
            if start + size > self.width and index not in right:
                pieces = _wrapped(text, max(self.width - start, _NARROWEST))
            for piece in pieces:
                size = display_width(piece)
                column = max(min(start + (width - size if index in right else 0), self.width - size), 0)
                if used and column <= used:
                    lines.append(line)
                    line = ""
                    used = 0
                line += " " * (column - used) + (self.paint(piece, style) if style else piece)
                used = column + size
        return [*lines, line]


def joined(sections: Sequence[Sequence[str]]) -> list[str]:
    """The sections that are not empty, with a blank line between them."""
    return [line for section in sections if section for line in ("", *section)][1:]
