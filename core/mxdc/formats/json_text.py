"""JSON in any Unicode encoding, with failures that name their cause."""

from __future__ import annotations

import io
import json
from typing import Any

from mxdc import limits
from mxdc.diagnostics import MxdcError, byte_size, warn
from mxdc.formats.files import Bytes


def decode_text(data: Bytes, name: str) -> str:
    whole = bytes(data)
    text = whole.decode(json.detect_encoding(whole), errors="replace")
    warn_of_replacements(text, name)
    return text


def warn_of_replacements(text: str, name: str) -> None:
    if "\N{REPLACEMENT CHARACTER}" in text:
        message = f"`{name}` has bytes that are not Unicode text, as from a Windows code page; they are read as U+FFFD"
        warn("not-unicode", message, help="save it as UTF-8")


def text_lines(data: Bytes, name: str) -> list[str]:
    """Only CR and LF end a line, unlike with `str.splitlines`. Empty lines at the end do not count."""
    return [line.rstrip("\n") for line in io.StringIO(decode_text(data, name).rstrip(), newline=None)]


def parse_json(data: Bytes, name: str) -> Any:
    if len(data) > limits.GRAPH_BYTES:
        raise MxdcError(
            "limit", f"`{name}` has {byte_size(len(data))}; the limit for a graph is {byte_size(limits.GRAPH_BYTES)}"
        )
    whole = bytes(data)
    text = whole.decode(json.detect_encoding(whole), errors="replace")
    if text.lstrip()[:1] in ("{", "["):  # Saving a binary file as UTF-8 would destroy it.
        warn_of_replacements(text, name)
    if text.count('"inputs"') > limits.NODES:  # counting takes a moment; parsing that many would take a minute
        raise too_many_nodes(name)
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        raise _not_json(error, text, name) from None
    except RecursionError:
        raise too_deep(name) from None
    except ValueError:
        raise MxdcError("bad-file", f"`{name}` holds a number that is too long to read") from None


def too_many_nodes(name: str) -> MxdcError:
    return MxdcError("limit", f"`{name}` has more nodes than the limit of {limits.NODES:,}")


def too_deep(name: str) -> MxdcError:
    return MxdcError(
        "limit", f"`{name}` is nested too deeply: the limit is {limits.SUBGRAPH_DEPTH} levels of subgraphs"
    )


def _not_json(error: json.JSONDecodeError, text: str, name: str) -> MxdcError:
    if not text.lstrip().startswith(("{", "[")):
        return MxdcError("bad-file", f"`{name}` is not an MXNet graph: it is not JSON, but starts with {text[:20]!r}")
    rest = text[error.pos :].strip(" \t\r\n\0")
    if error.msg.startswith("Unterminated string") or (len(rest) < 6 and error.msg != "Extra data" and "}" not in rest):
        lines = text.rstrip().count("\n") + 1
        return MxdcError(
            "bad-file",
            f"`{name}` is cut short: it ends at line {lines:,}, after {len(text):,} characters, inside the JSON",
            help="download or copy it again",
        )
    place = f"{name}, line {error.lineno}, column {error.colno}"
    return MxdcError("bad-file", f"`{name}` is not valid JSON: {error.msg.lower()}, at {rest[:20]!r}", place=place)
