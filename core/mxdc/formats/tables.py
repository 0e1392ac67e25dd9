"""CSV and TSV files with a sample in each row, as programs and spreadsheets save them. They are read block by block."""

from __future__ import annotations

import csv
import io
import json
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice, pairwise
from typing import Literal, NamedTuple, TextIO

from mxdc.arrays import Array
from mxdc.diagnostics import MxdcError, counted, did_you_mean, noting_once, warn
from mxdc.formats import libsvm, sniff
from mxdc.formats.files import Bytes, as_file
from mxdc.formats.json_text import warn_of_replacements
from mxdc.formats.spelled_numbers import number_in, possible_marks
from mxdc.formats.stored import cast_checked
from mxdc.lazy import np

_SUFFIXES = (".csv", ".tsv", ".tab")
_DELIMITERS = "\t;|, "  # an earlier one wins, since cells may hold the later ones
_HEAD_ROWS = 50  # that decide the layout
_BLOCK_CHARACTERS = 1 << 19
_KEPT_NUMBERS = 1 << 22  # A table of up to this many, 32 MiB, is parsed only once.
_NO_VALUE = re.compile(r"|[-?.]+|#.*[!?]|#?n/?a|<na>|null|none|nil|missing", re.IGNORECASE)
_COMMENT = re.compile(r"#( |$)|sep=")
_CHOOSE = "--columns chooses the columns, by name or by number from 1, as in --columns 2-5"


class TableOptions(NamedTuple):
    """How to read a table, where its cells leave that open."""

    columns: str | None = None  # names, numbers from 1 and ranges of numbers, separated by commas
    header: bool | None = None
    decimal: Literal[".", ","] | None = None
    name_column: str | None = None  # a name or a number from 1


class TableRow(NamedTuple):
    line: int
    cells: list[str]  # without the empty ones at the end
    is_blank: bool  # The line has not even a delimiter.

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def is_table(data: Bytes, name: str) -> bool:
    """Such a file has no first bytes of its own, so its name counts too."""
    if name.lower().endswith(_SUFFIXES):
        return True
    has_row = re.search(rb"^[-+.\d][-+.\deE,;\t ]*\r?$", sniff.text_start(data), re.MULTILINE)
    is_picture = re.match(rb"P\d\s", bytes(data[:3])) or b"\0\0" in data[:2048]
    return bool(has_row) and not is_picture and not libsvm.is_libsvm(data)


@contextmanager
def _as_text(data: Bytes) -> Iterator[TextIO]:
    text = io.TextIOWrapper(as_file(data), json.detect_encoding(data[:4]), "replace", newline="")
    try:
        yield text
    finally:
        text.detach()  # Otherwise it would close the file.


def _rows(lines: Iterable[str], name: str, delimiter: str, lines_before: int = 0) -> Iterator[TableRow]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            stripped = [cell.strip() for cell in cells]
            while stripped and not stripped[-1]:
                stripped.pop()
            yield TableRow(lines_before + reader.line_num, stripped, is_blank=cells in ([], [""]))
    except csv.Error as error:
        place = f"{name}, line {lines_before + reader.line_num}"
        raise MxdcError("bad-file", f"`{name}` is not a table: {error}", place=place) from None


def _head(data: Bytes, name: str, delimiter: str) -> list[TableRow]:
    with _as_text(data) as text:
        return list(islice((row for row in _rows(text, name, delimiter) if row.cells), _HEAD_ROWS))


def _delimiter(data: Bytes, name: str) -> str:
    """Return the first delimiter that splits most of the rows with numbers into several cells."""
    for delimiter in _DELIMITERS:
        head = [row for row in _head(data, name, delimiter) if re.search(r"\d", "".join(row.cells))]
        cut = [row for row in head if len(row.cells) > 1 and any(map(possible_marks, row.cells))]
        if cut and (2 * len(cut) > len(head) or cut[-1] is head[-1]):
            return delimiter
    return _DELIMITERS[0]


def _chosen_columns(option: str, wanted: str, titles: Sequence[str], width: int) -> list[int]:
    columns = []
    for word in [wanted] if wanted in titles else map(str.strip, wanted.split(",")):
        span = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", word)
        if word in titles:
            columns.append(titles.index(word))
        elif span and 1 <= int(span[1]) <= int(span[2] or span[1]) <= width:
            columns += range(int(span[1]) - 1, int(span[2] or span[1]))
        else:
            message = f"{option} has `{word}`, which is not among the table's {counted(width, 'column')}"
            raise MxdcError("usage", message, help=did_you_mean(word, titles))
    return columns


def _lines_text(lines: Sequence[int]) -> str:
    return f"line {', '.join(map(str, lines[:5]))}" + (f" and {len(lines) - 5:,} more" if len(lines) > 5 else "")


class _Block(NamedTuple):
    lines: Sequence[int]
    names: list[str]  # empty without a column of names
    numbers: Array  # float64, with a row for each sample


class SampleTable:
    """Opening a table reads it through once, so that a bad cell stops the work before it starts."""

    def __init__(self, data: Bytes, name: str, options: TableOptions) -> None:
        sniff.refuse_impostor(data, name, "a table of numbers")
        self.name = name
        self._data = data
        self._delimiter = _delimiter(data, name)
        head = _head(data, name, self._delimiter)
        body = [row for row in head if any(map(possible_marks, row.cells))]
        if not body:
            raise MxdcError("bad-file", f"`{name}` has no rows of numbers")
        body = body[len(body) // 2 :]  # past any title and header
        self._width = Counter(len(row.cells) for row in body).most_common(1)[0][0]
        numeric = [column for column in range(self._width) if any(possible_marks(row.cell(column)) for row in body)]
        self._header = self._find_header(head, numeric, options.header)
        self._above = head[: head.index(self._header) + 1] if self._header else self._lone_titles(head, numeric)
        self.titles = self._header.cells if self._header and len(self._header.cells) >= self._width else []
        self._width = max(self._width, len(self.titles))
        self._choose_columns(head[len(self._above) :], numeric, options)
        self._mark = options.decimal or self._decimal_mark()
        self._kept: list[_Block] = []
        self.count = self._count_samples()

    def _place(self, row: TableRow) -> str:
        return f"{self.name}, line {row.line}"

    def _find_header(self, head: list[TableRow], numeric: Sequence[int], stated: bool | None) -> TableRow | None:
        """Only titles stand above the header, and every row below it is a sample."""
        filled = [sum(bool(possible_marks(row.cell(column))) for column in numeric) for row in head]
        first = head[filled.index(max(filled))]
        text_rows = [
            row
            for row, numbers in zip(head[: head.index(first)], filled, strict=False)
            if not numbers and 2 * len(row.cells) > self._width
            if not all(_NO_VALUE.fullmatch(row.cell(column)) for column in numeric)
        ]
        if stated is False:
            return None
        for row, below in pairwise(text_rows):
            # Spaces split a title too, and a blank line sets a title off from the header.
            is_wide = len(row.cells) == self._width if self._delimiter == " " else len(row.cells) >= self._width
            is_set_off = below.line - row.line > 1 and first.line - text_rows[-1].line == 1
            if is_wide and not is_set_off and not _COMMENT.match(row.cells[0]):
                return row
        if text_rows:
            return text_rows[-1]
        if stated:
            return next(row for row in head if len(row.cells) >= self._width)
        top = next((row for row in head if not _COMMENT.match(row.cells[0])), first)
        counting = [str(number) for number in range(len(top.cells))]
        if len(counting) > 1 and top.cells == counting:
            message = f"the first row counts from 0 to {counting[-1]}, so it may be a header or a sample"
            raise MxdcError("ambiguous", message, place=self._place(top), help="add --header or --no-header")
        is_from_pandas = top.cells == ["", *counting[:-1]]  # It writes its index and unnamed columns so.
        return top if is_from_pandas else None

    def _lone_titles(self, head: list[TableRow], numeric: Sequence[int]) -> list[TableRow]:
        """Without a header, only a comment or one cell of text where all samples have a number can be a title."""
        titles = []
        for row in head:
            text = row.cells[0]
            if not _COMMENT.match(text):
                is_text = not (possible_marks(text) or _NO_VALUE.fullmatch(text))
                if not (is_text and len(row.cells) == 1 < self._width and 0 in numeric):
                    break
                warn("title", f"{text!r:.40} is taken for a title, and gets no row", place=self._place(row))
            titles.append(row)
        return titles

    def _choose_columns(self, rows: Sequence[TableRow], numeric: Sequence[int], options: TableOptions) -> None:
        """By default a first column without a title names the samples, or else the first column of text does."""
        used = [column for column in range(self._width) if any(row.cell(column) for row in rows)]
        text = [
            column
            for column in used
            if column not in numeric and not all(_NO_VALUE.fullmatch(row.cell(column)) for row in rows)
        ]
        names = used[:1] if len(used) > 1 and self.titles and not self.titles[used[0]] else text[:1]
        if options.name_column:
            index = [column for column in names if column not in text]
            used = [column for column in used if column not in index]
            names = _chosen_columns("--name-column", options.name_column, self.titles, self._width)
            if len(names) > 1:
                raise MxdcError("usage", f"--name-column takes one column, but `{options.name_column}` is {len(names)}")
        self._name_column = names[0] if names else None
        self.columns = [column for column in used if column not in (*text, *names)]
        self.text_columns = [column for column in text if column not in names]
        self._unused = [column for column in range(self._width) if not any(row.cell(column) for row in rows)]
        if options.columns:
            self.columns = _chosen_columns("--columns", options.columns, self.titles, self._width)
            self._unused = []
            self.text_columns = []

    def _count_samples(self) -> int:
        count = last_line = 0
        empty_lines: list[int] = []
        with noting_once():
            warn_of_replacements("".join(self.titles), self.name)
            for block in self._blocks(empty_lines.append):
                count += len(block.lines)
                is_small = count * self._width <= _KEPT_NUMBERS and not block.names
                self._kept = [*self._kept, block] if is_small else []
                last_line = block.lines[-1]
                warn_of_replacements("".join(block.names), self.name)
        if not count:
            raise MxdcError("bad-file", f"`{self.name}` has no rows of numbers under its header")
        if among := [line for line in empty_lines if line < last_line]:
            message = f"`{self.name}` has nothing in {_lines_text(among)}, so that is no sample and gets no row"
            warn("empty-rows", message)
        return count

    def description(self) -> str:
        parts = [f"{counted(self.count, 'row')} of {counted(len(self.columns), 'number')}"]
        parts.append(f"a header in line {self._header.line}" if self._header else "no header")
        if titles := [row.line for row in self._above if row is not self._header]:
            parts.append(f"a title in {_lines_text(titles)}")
        if self._name_column is not None:
            parts.append(f"names in {self.column_text(self._name_column)}")
        return f"{self.name} has {'; '.join(parts)}"

    def column_text(self, column: int) -> str:
        title = f" (`{self.titles[column]}`)" if self.titles else ""
        return f"column {column + 1}{title}"

    @contextmanager
    def _body(self) -> Iterator[tuple[TextIO, int]]:
        """Give the text below the header, and the number of lines above it."""
        skipped = self._above[-1].line if self._above else 0
        with _as_text(self._data) as text:
            deque(islice(text, skipped), maxlen=0)
            yield text, skipped

    def _decimal_mark(self) -> str:
        """The first cell that is a number under one mark only decides."""
        # A point is the decimal mark of a table of commas or tabs, unless a cell shows otherwise.
        suspect = ".," if self._delimiter == ";" else ","
        signs = '"' if self._delimiter == "," else suspect
        with self._body() as (text, _):
            if not any(sign in block for block in iter(lambda: text.read(_BLOCK_CHARACTERS), "") for sign in signs):
                return "."
        doubtful = None
        with self._body() as (text, skipped):
            for row in _rows(text, self.name, self._delimiter, skipped):
                for cell in map(row.cell, self.columns):
                    marks = possible_marks(cell)
                    if len(marks) == 1:
                        return marks[0]
                    if marks and not doubtful and any(mark in cell for mark in suspect):
                        doubtful = row, cell
        if doubtful:
            row, cell = doubtful
            message = f"`{cell}` may have three decimals or a group of thousands, and no other cell tells which"
            advice = "give the decimal mark with --decimal point or --decimal comma"
            raise MxdcError("ambiguous", message, place=self._place(row), help=advice)
        return "."

    def _number(self, row: TableRow, column: int) -> float:
        cell = row.cell(column)
        number = number_in(cell, self._mark)
        if number is not None:
            return number
        where = self.column_text(column)
        if not any(map(possible_marks, row.cells)):
            advice = "fill it in, or remove it; only titles above a header are passed over"
            raise MxdcError("bad-file", "this row has no numbers", place=self._place(row), help=advice)
        if not cell:
            raise MxdcError(
                "bad-file", f"{where} is empty", place=self._place(row), help="fill it in, or remove the row"
            )
        if possible_marks(cell):
            message = f"{where} has {cell!r:.40}, but the table's decimal mark is `{self._mark}`"
            raise MxdcError("bad-file", message, place=self._place(row))
        raise MxdcError(
            "bad-file", f"{where} has {cell!r:.40}, which is not a number", place=self._place(row), help=_CHOOSE
        )

    def _plain_block(self, lines: list[str], lines_before: int) -> _Block | None:
        """Let numpy parse lines that hold nothing but plain numbers, which is many times faster."""
        if self._mark != "." or self._unused or not lines[0].strip():
            return None
        delimiter = self._delimiter.strip(" ") or None
        try:
            numbers = np.loadtxt(lines, delimiter=delimiter, comments=None, ndmin=2)
        except ValueError:
            return None
        if numbers.shape != (len(lines), self._width):
            return None
        at = self._name_column
        names = [] if at is None else [line.split(delimiter, at + 1)[at].strip() for line in lines]
        return _Block(range(lines_before + 1, lines_before + len(lines) + 1), names, numbers[:, self.columns])

    def _parsed_block(self, rows: Sequence[TableRow]) -> _Block:
        numbers = []
        for row in rows:
            if len(row.cells) > self._width or any(map(row.cell, self._unused)):
                message = f"this row has more cells than the {self._width - len(self._unused)} of the others"
                raise MxdcError("bad-file", message, place=self._place(row))
            numbers.append([self._number(row, column) for column in self.columns])
        names = [] if self._name_column is None else [row.cell(self._name_column) for row in rows]
        return _Block([row.line for row in rows], names, np.array(numbers))

    def _blocks(self, on_empty_row: Callable[[int], object]) -> Iterator[_Block]:
        with self._body() as (text, line):
            while lines := text.readlines(_BLOCK_CHARACTERS):
                end = line + len(lines)
                if block := self._plain_block(lines, line):
                    line = end
                    yield block
                    continue
                rows = []
                for row in _rows(chain(lines, text), self.name, self._delimiter, line):  # A quoted cell may run on.
                    if row.cells:
                        rows.append(row)
                    elif not row.is_blank or self._width == 1:
                        on_empty_row(row.line)
                    if row.line >= end:
                        break
                line = row.line
                if rows:
                    yield self._parsed_block(rows)

    def blocks(self, dtype: str) -> Iterator[tuple[list[str], Array]]:
        """Yield consecutive samples: their names, if a column holds any, and a matrix of their numbers."""
        for block in self._kept or self._blocks(lambda _: None):
            yield block.names, cast_checked(block.numbers, dtype, partial(self._cell_text, block), is_parsed=True)

    def _cell_text(self, block: _Block, index: int) -> str:
        row, column = divmod(index, len(self.columns))
        return f"{self.name}, line {block.lines[row]}, {self.column_text(self.columns[column])}"

    def wrong_width(self, variable: str, needed: int) -> MxdcError:
        message = (
            f"`{self.name}` has {counted(len(self.columns), 'number')} in a row, but `{variable}` takes {needed:,}"
        )
        advice = _CHOOSE if len(self.columns) > needed else None
        if self._delimiter == "," and (len(self.columns), needed) == (2, 1):
            advice = f"if its commas are decimal marks, save it with points; otherwise {_CHOOSE}"
        return MxdcError("shape-conflict", message, help=advice)
