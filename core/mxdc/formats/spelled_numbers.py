"""Numbers as spreadsheets spell them, with a decimal point or comma and perhaps with groups of thousands."""

from __future__ import annotations

import re

_PLAIN_SIGNS = str.maketrans("\N{MINUS SIGN}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'\u2019", "-    ")
_OTHER_MARK = {".": ",", ",": "."}


def _pattern(mark: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[ {_OTHER_MARK[mark]}]\d{{3}})+"
    digits = rf"(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+"
    return re.compile(rf"[-+]?(?:(?:{digits})(?:e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE | re.ASCII)


_PATTERNS = {mark: _pattern(mark) for mark in _OTHER_MARK}


def number_in(cell: str, mark: str) -> float | None:
    """`mark` is the decimal mark."""
    text = cell.translate(_PLAIN_SIGNS)
    if not _PATTERNS[mark].fullmatch(text):
        return None
    return float(text.replace(" ", "").replace(_OTHER_MARK[mark], "").replace(mark, "."))


def possible_marks(cell: str) -> list[str]:
    """The decimal marks under which the cell is a number: both for 12 and for 1,234, and none for text."""
    text = cell.translate(_PLAIN_SIGNS)
    return [mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(text)]
