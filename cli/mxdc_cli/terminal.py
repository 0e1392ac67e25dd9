"""Everything that reaches the terminal goes through here."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TextIO

from mxdc.api import without_gc
from mxdc.diagnostics import Diagnostic, MxdcError
from mxdc.render.json_views import json_pieces
from mxdc.render.table import Screen
from mxdc_cli.progress import out_of_the_way

FOUND_SOMETHING = 1
BAD_INPUT = 2
INTERRUPTED = 130
_SEVERITY_COLOURS = {"error": "1;31", "warning": "1;33", "note": "2"}


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def screen(stream: TextIO | None = None) -> Screen:
    """Standard output's width and colour. Piped output is 80 columns wide unless COLUMNS says otherwise."""
    stream = stream or sys.stdout
    columns = os.environ.get("COLUMNS", "")
    width = int(columns) if columns.isdecimal() else 0
    if not width and stream.isatty():
        with suppress(OSError):
            width = os.get_terminal_size(stream.fileno()).columns
    return Screen(max(width or 80, 40), wants_colour(stream))


def show_diagnostic(diagnostic: Diagnostic) -> None:
    # Wrapped only for eyes: a script that searches the message must find it on one line.
    text = diagnostic.text(screen(sys.stderr).width if sys.stderr.isatty() else None)
    if wants_colour(sys.stderr):
        title, _, rest = text.partition(":")
        text = f"\x1b[{_SEVERITY_COLOURS[diagnostic.severity]}m{title}\x1b[0m:{rest}"
    show_aside(text)


def show_aside(text: str) -> None:
    """Print on standard error. The work goes on if nobody can read it."""
    try:
        with out_of_the_way():
            print(text, file=sys.stderr, flush=True)
    except OSError:
        discard(sys.stderr)


def discard(stream: TextIO) -> None:
    """Send the rest nowhere, with what Python would try to flush at its exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def show(text: str, end: str = "\n") -> None:
    """Print a result. Whoever builds `text` has passed the names in it through `printable`."""
    try:
        with out_of_the_way():
            print(text, end=end, flush=True)
    except BrokenPipeError:  # `| head` has seen enough; the command goes on, since it may have files to write
        discard(sys.stdout)
    except OSError as error:
        raise output_failed(error) from None


def output_failed(error: OSError) -> MxdcError:
    discard(sys.stdout)
    return MxdcError("cannot-write", f"cannot write to standard output: {error.strerror}")


def show_lines(lines: Iterable[str]) -> None:
    show("\n".join(lines))


@without_gc
def show_json(report: Mapping[str, Any]) -> None:
    for piece in json_pieces(report):
        show(piece, end="")
