"""Colour and tables for a terminal, from rich. Nothing imports this for a pipe."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TextIO

from rich.console import COLOR_SYSTEMS, Console
from rich.segment import Segment
from rich.style import Style
from rich.text import Text

from mxdc.diagnostics import printable
from mxdc.render.table import BEFORE_UNIT, Cell, Screen, Styled

MOST_ROWS = 500  # rich is slow, so longer tables keep the plain formatter
_NARROWEST = 40
_GLUE = "\ue000"  # stands for a space at which no line may end; `printable` escapes a user's own


class Terminal(Screen):
    def __init__(self, stream: TextIO) -> None:
        self._console = Console(file=stream)
        super().__init__(max(self._console.width, _NARROWEST))
        self.colour = self._console.color_system is not None and not self._console.no_color

    def paint(self, text: str, style: str) -> str:
        if not (self.colour and style):
            return printable(text)
        return Style.parse(style).render(printable(text), color_system=COLOR_SYSTEMS["standard"])

    def table(self, header: Sequence[str], rows: Sequence[Sequence[Cell]], right: Collection[int] = ()) -> list[str]:
        """A cell that is too long goes on in its own column, on the next line."""
        if len(rows) > MOST_ROWS:
            return super().table(header, rows, right)
        from rich.table import Table

        texts = [[_text(cell) for cell in row] for row in rows]
        shown = [index for index in range(len(header)) if any(row[index] for row in texts)]
        if not shown:
            return []
        table = Table(box=None, show_header=any(header), padding=(0, 2, 0, 0), pad_edge=False)
        titles = [_text(title) for title in header]
        sizes = [sorted(row[index].cell_len for row in [titles, *texts]) for index in shown]
        # rich alone would narrow the widest column, and fold every name in it for the sake of one.
        for index, width in zip(shown, self._fitted(sizes), strict=True):
            table.add_column(
                titles[index], justify="right" if index in right else "left", overflow="fold", max_width=width
            )
        for row in texts:
            table.add_row(*(row[index] for index in shown))
        lines = self._console.render_lines(table, self._console.options.update_width(self.width), pad=False)
        return ["".join(map(self._painted, line)).rstrip() for line in lines]

    def _painted(self, piece: Segment) -> str:
        return self.paint(piece.text.replace(_GLUE, " "), str(piece.style) if piece.style else "")

    def write(self, stream: TextIO, text: str) -> None:
        """Old Windows consoles take calls, where others take escape sequences."""
        if self._console.legacy_windows:
            self._console.print(*map(Text.from_ansi, text.split("\n")), sep="\n", end="", soft_wrap=True)
        else:
            super().write(stream, text)


def _text(cell: Cell) -> Text:
    """A `Text` is never read as markup, so a name such as `[bold]` stays as it is."""
    text, style = cell if isinstance(cell, Styled) else (cell, "")
    return Text(BEFORE_UNIT.sub(_GLUE, printable(text)), style)
