"""Errors, warnings and notes as data, and the one channel through which they reach a user."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple

Severity = Literal["error", "warning", "note"]


def printable(text: str) -> str:
    """Return `text` with its control characters escaped, so that a name cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class Diagnostic(NamedTuple):
    """What is wrong, where each fact came from, and what to do."""

    severity: Severity
    code: str
    message: str
    place: str | None = None
    labels: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()
    help: str | None = None

    def __str__(self) -> str:
        return self.text()

    def text(self, width: int | None = None) -> str:
        """With `width`, long lines are wrapped at spaces."""
        title = "note" if self.severity == "note" else f"{self.severity}[{self.code}]"
        lines = [f"{title}: {self.message}"]
        if self.place:
            lines.append(f"  --> {self.place}")
        widths = [max(map(len, column)) for column in zip(*self.labels, strict=True)]
        for label in self.labels:
            lines.append("   | " + "  ".join(map(str.ljust, label, widths)).rstrip())
        lines += [f"   = note: {note}" for note in self.notes]
        if self.help:
            lines.append(f"   = help: {self.help}")
        return "\n".join(_wrapped(printable(line), width) for line in lines)


def _wrapped(line: str, width: int | None) -> str:
    if width is None or len(line) <= width:
        return line
    from textwrap import fill

    indent = " " * (5 if line.startswith(" ") else 2)
    if line.startswith("   ="):
        indent = " " * len("   = note: ")
    return fill(line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


class MxdcError(Exception):
    """Bad input or bad usage. `diagnostic` holds the parts of the message."""

    def __init__(
        self,
        code: str,
        message: str,
        *,
        place: str | None = None,
        labels: Sequence[Sequence[str]] = (),
        notes: Sequence[str] = (),
        help: str | None = None,
    ) -> None:
        super().__init__(code, message)
        self.diagnostic = Diagnostic("error", code, message, place, labels, notes, help)

    def __str__(self) -> str:
        return str(self.diagnostic)


class MxdcWarning(UserWarning):
    """How warnings arrive when no listener is set."""


def _default_listener(diagnostic: Diagnostic) -> None:
    if diagnostic.severity == "note":
        import logging

        logging.getLogger("mxdc").info("%s", diagnostic)
    else:
        warnings.warn(str(diagnostic), MxdcWarning, stacklevel=4)


_listener: ContextVar[Callable[[Diagnostic], object]] = ContextVar("listener", default=_default_listener)


@contextmanager
def listening(listener: Callable[[Diagnostic], object]) -> Iterator[None]:
    """Send the notes and warnings of the calls in this block to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def noting_once() -> Iterator[None]:
    """Drop repeated warnings, and all but the first note of each kind, while many samples are processed."""
    outer = _listener.get()
    seen: set[object] = set()

    def pass_on(diagnostic: Diagnostic) -> None:
        key = diagnostic.code if diagnostic.severity == "note" else diagnostic.message
        if key not in seen:
            seen.add(key)
            outer(diagnostic)

    with listening(pass_on):
        yield


def note(code: str, message: str, *, help: str | None = None) -> None:
    _listener.get()(Diagnostic("note", code, message, help=help))


def warn(code: str, message: str, *, place: str | None = None, help: str | None = None) -> None:
    _listener.get()(Diagnostic("warning", code, message, place, help=help))


def quoted(names: Iterable[str], most: int = 8) -> str:
    """Join names for a sentence: "`a`, `b` and 3 more"."""
    words = [f"`{name}`" for name in names]
    if len(words) > most:
        words[most:] = [f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def byte_size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if count < (1024 if unit in ("B", "KiB") else 10_000) or unit == "TiB":
            break
        count /= 1024
    return f"{count:,.0f} {unit}" if unit == "B" or count >= 100 else f"{count:.1f} {unit}"


def did_you_mean(name: str, candidates: Iterable[str]) -> str | None:
    """A help line with the candidates closest to a misspelt `name`, if any is close."""
    from difflib import get_close_matches

    close = get_close_matches(name, list(dict.fromkeys(candidates)), n=3, cutoff=0.6)
    return f"did you mean {' or '.join(f'`{each}`' for each in close)}?" if close else None
