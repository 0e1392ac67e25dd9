"""Everything that reaches the terminal goes through here."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any, TextIO

from mxdc.diagnostics import Diagnostic, MxdcError
from mxdc.gc_pause import without_gc
from mxdc.render.json_views import json_pieces
from mxdc.render.table import Screen
from mxdc_cli.progress import out_of_the_way

FOUND_SOMETHING = 1
BAD_INPUT = 2
INTERRUPTED = 130
_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "dim"}


def screen(stream: TextIO | None = None) -> Screen:
    """By default standard output. Piped output is 80 columns wide unless COLUMNS says otherwise."""
    stream = stream or sys.stdout
    if stream.isatty():
        from mxdc.render.terminal import Terminal

        return Terminal(stream)
    columns = os.environ.get("COLUMNS", "")
    width = int(columns) if columns.isdecimal() else 0
    return Screen(max(width or 80, 40))


def _write(stream: TextIO, text: str) -> None:
    with out_of_the_way():
        screen(stream).write(stream, text)


def show_diagnostic(diagnostic: Diagnostic) -> None:
    view = screen(sys.stderr)
    # Only a terminal gets wrapped lines: a script that searches the message must find it on one line.
    title, colon, rest = diagnostic.text(view.width if sys.stderr.isatty() else None).partition(":")
    show_aside(view.paint(title, _SEVERITY_STYLES[diagnostic.severity]) + colon + rest)


def show_aside(text: str) -> None:
    """Print on standard error. The work goes on if nobody can read it."""
    try:
        _write(sys.stderr, text + "\n")
    except OSError:
        discard(sys.stderr)


def discard(stream: TextIO) -> None:
    """Send further output to the null device, including what Python flushes at its exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def show(text: str, end: str = "\n") -> None:
    """Print a result. Whoever builds `text` has passed the names in it through `printable`."""
    try:
        _write(sys.stdout, text + end)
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
