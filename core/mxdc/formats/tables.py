"""CSV and TSV files with a sample in each row, as programs and spreadsheets save them. They are read row by row."""

from __future__ import annotations

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from mxdc.diagnostics import MxdcError, counted, did_you_mean
from mxdc.formats import libsvm, sniff
from mxdc.formats.files import Bytes, as_file
from mxdc.formats.spelled_numbers import number_in, possible_marks

_SUFFIXES = (".csv", ".tsv", ".tab")
_DELIMITERS = "\t;|, "  # an earlier one wins, since cells may hold the later ones
_HEAD_ROWS = 50  # that decide the layout
_CHOOSE = "--columns chooses the columns, by name or by number from 1, as in --columns 2-5"


class TableOptions(NamedTuple):
    columns: str | None = None  # names, numbers from 1 and ranges of numbers, separated by commas
    header: bool | None = None
    decimal: str | None = None


class TableRow(NamedTuple):
    line: int
    cells: list[str]  # without the empty ones at the end

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def is_table(data: Bytes, name: str) -> bool:
    """Such a file has no first bytes of its own, so its name counts too."""
    if name.lower().endswith(_SUFFIXES):
        return True
    has_row = re.search(rb"^[-+.\d][-+.\deE,;\t ]*\r?$", sniff.text_start(data), re.MULTILINE)
    is_picture = re.match(rb"P\d\s", bytes(data[:3])) or b"\0\0" in data[:2048]
    return bool(has_row) and not is_picture and not libsvm.is_libsvm(data)


def _rows(data: Bytes, name: str, delimiter: str) -> Iterator[TableRow]:
    """Those that are not empty."""
    text = io.TextIOWrapper(as_file(data), json.detect_encoding(data[:4]), "replace", newline="")
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            stripped = [cell.strip() for cell in cells]
            filled = [column for column, cell in enumerate(stripped) if cell]
            if filled:
                yield TableRow(reader.line_num, stripped[: filled[-1] + 1])
    except csv.Error as error:
        raise MxdcError(
            "bad-file", f"`{name}` is not a table: {error}", place=f"{name}, line {reader.line_num}"
        ) from None
    finally:
        text.detach()  # or else it would close the file


def _head(data: Bytes, name: str, delimiter: str) -> list[TableRow]:
    return list(islice(_rows(data, name, delimiter), _HEAD_ROWS))


def _delimiter(data: Bytes, name: str) -> str:
    """The first that cuts most of the rows with numbers into several cells."""
    for delimiter in _DELIMITERS:
        head = [row for row in _head(data, name, delimiter) if re.search(r"\d", "".join(row.cells))]
        cut = [row for row in head if len(row.cells) > 1 and any(map(possible_marks, row.cells))]
        if cut and (2 * len(cut) > len(head) or cut[-1] is head[-1]):
            return delimiter
    return _DELIMITERS[0]


def _chosen_columns(wanted: str, titles: Sequence[str], width: int) -> list[int]:
    columns = []
    for word in map(str.strip, wanted.split(",")):
        span = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", word)
        if word in titles:
            columns.append(titles.index(word))
        elif span and 1 <= int(span[1]) <= int(span[2] or span[1]) <= width:
            columns += range(int(span[1]) - 1, int(span[2] or span[1]))
        else:
            message = f"--columns has `{word}`, which is not among the table's {counted(width, 'column')}"
            raise MxdcError("usage", message, help=did_you_mean(word, titles))
    return columns


class SampleTable:
    """Opening it reads it through once, so that a bad cell stops the work before it starts."""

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
        above = self._rows_above(head, numeric, options.header)
        self._skipped = len(above)
        self.titles = above[-1].cells if above and len(above[-1].cells) >= self._width else []
        self._width = max(self._width, len(self.titles))
        used = [column for column in range(self._width) if any(row.cell(column) for row in head[len(above) :])]
        self._name_column = self._column_of_names(used, numeric)
        self.columns = [column for column in used if column in numeric and column != self._name_column]
        self.text_columns = [column for column in used if column not in numeric and column != self._name_column]
        self._unused = set(range(self._width)).difference(used)
        if options.columns:
            self.columns = _chosen_columns(options.columns, self.titles, self._width)
            self._unused = set()
            self.text_columns = []
        self._mark = options.decimal or self._decimal_mark()
        self.count = sum(1 for _ in self.samples())
        if not self.count:
            raise MxdcError("bad-file", f"`{name}` has no rows of numbers under its header")

    def _place(self, row: TableRow) -> str:
        return f"{self.name}, line {row.line}"

    def _rows_above(self, head: list[TableRow], numeric: Sequence[int], header: bool | None) -> list[TableRow]:
        """The titles and the header."""
        filled = [sum(bool(possible_marks(row.cell(column))) for column in numeric) for row in head]
        # A title may hold a number, but then a row of text follows it before the first whole row of numbers.
        text_rows = [index for index in range(filled.index(max(filled))) if not filled[index]]
        first = max(text_rows, default=-1) + 1
        row = head[first]
        has_header = first > 0 and len(head[first - 1].cells) >= self._width
        if has_header and header is False:
            return head[: first - 1]
        if has_header or header is False:
            return head[:first]
        counting = [str(number) for number in range(len(row.cells))]
        if header or row.cells == ["", *counting[:-1]]:  # as pandas writes its index and unnamed columns
            return head[: first + 1]
        if len(counting) > 1 and row.cells == counting:
            message = f"the first row counts from 0 to {counting[-1]}, so it may be a header or a sample"
            raise MxdcError("ambiguous", message, place=self._place(row), help="add --header or --no-header")
        return head[:first]

    def _column_of_names(self, used: Sequence[int], numeric: Sequence[int]) -> int | None:
        """A first column without a title names the samples, or else the first column of text."""
        if len(used) > 1 and self.titles and not self.titles[used[0]]:
            return used[0]
        return next((column for column in used if column not in numeric), None)

    def column_text(self, column: int) -> str:
        title = f" (`{self.titles[column]}`)" if self.titles else ""
        return f"column {column + 1}{title}"

    def _body(self) -> Iterator[TableRow]:
        return islice(_rows(self._data, self.name, self._delimiter), self._skipped, None)

    def _decimal_mark(self) -> str:
        """The first cell that is a number under one mark only decides."""
        doubtful = None
        # A point is the decimal mark of a table of commas or tabs, unless a cell shows otherwise.
        suspect = ".," if self._delimiter == ";" else ","
        for row in self._body():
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

    def samples(self) -> Iterator[tuple[str | None, list[float]]]:
        """Each with its name, if the table has a column of names."""
        for row in self._body():
            if len(row.cells) > self._width or any(map(row.cell, self._unused)):
                message = f"this row has more cells than the {self._width - len(self._unused)} of the others"
                raise MxdcError("bad-file", message, place=self._place(row))
            name = None if self._name_column is None else row.cell(self._name_column)
            yield name, [self._number(row, column) for column in self.columns]

    def wrong_width(self, variable: str, needed: int) -> MxdcError:
        message = (
            f"`{self.name}` has {counted(len(self.columns), 'number')} in a row, but `{variable}` takes {needed:,}"
        )
        advice = _CHOOSE if len(self.columns) > needed else None
        if self._delimiter == "," and (len(self.columns), needed) == (2, 1):
            advice = f"if its commas are decimal marks, save it with points; otherwise {_CHOOSE}"
        return MxdcError("shape-conflict", message, help=advice)
