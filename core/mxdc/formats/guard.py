"""The one guard between every writer and a user's files.

A result is a main file and perhaps a side file, such as a graph and its weights. The main file carries a stamp with the
checksums of both, from which a later run can tell that they are still our own unchanged output.
"""

from __future__ import annotations

import hashlib
import io
import os
import re
from collections.abc import Callable, Collection
from itertools import count
from typing import Any, BinaryIO, NamedTuple, cast

from mxdc.diagnostics import MxdcError, note
from mxdc.formats.files import read_bytes, reason_of
from mxdc.formats.writing import Writer, is_stream, write_files

_STAMP = "mxdc-sha256:"
_DIGITS = 32  # of a checksum, so that a stamp with two fits a line of source
_BLANK = "0" * _DIGITS
_OWN_CHECKSUM = re.compile(f"(?<={_STAMP})[0-9a-f]{{{_DIGITS}}}".encode())
_BLOCK = 1 << 20

# Releases before 0.3 wrote no stamp, so their graphs, pictures and ONNX files are recognised by how they begin.
_EARLIER_OUTPUT = re.compile(
    rb'\{\r?\n  "nodes": \[\r?\n    \{"op": '
    rb"|<\?xml .{,400}<!-- Title: mxdc Pages"
    rb"|<!DOCTYPE html>.{,800} mxdc</title>"
    rb"|\x08.\x12\x04mxdc",
    re.DOTALL,
)
_WRITTEN_TOGETHER = 60  # seconds


class DefaultName(str):
    """The name of an output that the user did not type, such as `graph.json`."""


class Output(NamedTuple):
    """Where a result goes, and what must survive that."""

    path: str
    side_path: str | None = None
    used_files: Collection[str] = ()  # the real paths that the run read, or that its script wrote
    force: bool = False
    is_source: bool = False  # People edit source, so naming it is no permission to replace it.
    may_be_input: bool = False  # A graph can be edited in place, but a table must not turn into its predictions.

    def check(self) -> None:
        """Refuse before long work what `write` would refuse after it."""
        self._unstamped_files({})

    def write(self, stamped: Callable[[str], bytes | Writer], side: Writer | None = None) -> list[str]:
        """Write both files or neither, and return their names. `stamped` builds the main file around the stamp."""
        contents: dict[str, bytes | Writer] = {}
        checksums = {}
        stamp = _STAMP + _BLANK
        if self.side_path is not None and side is not None:
            contents[self.side_path] = side
            checksums[self.side_path] = _checksum(side)
            stamp += f",{checksums[self.side_path]}"
        main = stamped(stamp)
        if isinstance(main, bytes):
            main = _with_own_checksum(main)
        contents = {self.path: main} | contents
        written = self if side is not None else self._replace(side_path=None)
        for path in written._unstamped_files(checksums):
            _keep_copy(path)
        write_files(contents)
        return list(contents)

    def _unstamped_files(self, new_checksums: dict[str, str]) -> list[str]:
        """Raise if a file must not be replaced. Return those that only look like an earlier release's output."""
        if self.force:
            return []
        unstamped = []
        if _has_content(self.path):
            unstamped += self._check_main()
        side = self.side_path
        if side is not None and _has_content(side):
            checksum = _checksum_of_file(side)
            if checksum != new_checksums.get(side):
                unstamped += self._check_side(side, checksum)
        return unstamped

    def _check_main(self) -> list[str]:
        is_named = not isinstance(self.path, DefaultName)
        if os.path.realpath(self.path) in self.used_files and not (is_named and self.may_be_input):
            raise _refusal(self.path, "this run reads or writes it")
        if is_named and not self.is_source:
            return []
        content = bytes(read_bytes(self.path))
        if _OWN_CHECKSUM.search(content):
            if _with_own_checksum(content) != content:
                raise _refusal(self.path, "it was edited after mxdc wrote it")
            return []
        if self.is_source:
            raise _refusal(self.path, "it was written by hand or by an earlier release, and may hold edits")
        if not _EARLIER_OUTPUT.match(content):
            raise _refusal(self.path, "mxdc did not write it")
        return [self.path]

    def _check_side(self, side: str, checksum: str) -> list[str]:
        if os.path.realpath(side) in self.used_files:
            raise _refusal(side, "this run reads or writes it", f"it is where the weights of `{self.path}` go")
        main = bytes(read_bytes(self.path)) if _has_content(self.path) else b""
        if checksum.encode() in main:
            return []
        is_earlier = _EARLIER_OUTPUT.match(main) and not _OWN_CHECKSUM.search(main)
        if is_earlier and os.path.getmtime(side) <= os.path.getmtime(self.path) + _WRITTEN_TOGETHER:
            return [side]
        raise _refusal(side, f"it is not what mxdc last wrote beside `{self.path}`")


def _refusal(path: str, reason: str, *notes: str) -> MxdcError:
    return MxdcError(
        "cannot-write",
        f"`{path}` would be overwritten, but {reason}",
        notes=[*notes, "nothing was written"],
        help="choose another name with -o, or add --force (in Python, force=True) to replace it",
    )


def _has_content(path: str) -> bool:
    return os.path.isfile(path) and not is_stream(path) and os.path.getsize(path) > 0


def _with_own_checksum(content: bytes) -> bytes:
    """Fill in the first checksum of the stamp. It ignores line ends, which git and editors convert."""
    stamps = list(_OWN_CHECKSUM.finditer(content))
    if not stamps:
        return content
    start, end = stamps[-1].span()  # The stamp comes last, after any names that a user chose.
    rest = (content[:start] + content[end:]).replace(b"\r\n", b"\n")
    return content[:start] + hashlib.sha256(rest).hexdigest()[:_DIGITS].encode() + content[end:]


class _Hashing(io.RawIOBase):
    """A file that keeps only the checksum of what is written to it."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self._size = 0

    def write(self, data: Any) -> int:
        size = memoryview(data).nbytes
        self.hash.update(data)
        self._size += size
        return size

    def tell(self) -> int:
        return self._size


def _checksum(writer: Writer) -> str:
    sink = _Hashing()
    writer(cast(BinaryIO, sink))
    return sink.hash.hexdigest()[:_DIGITS]


def _checksum_of_file(path: str) -> str:
    data = read_bytes(path)
    found = hashlib.sha256()
    for start in range(0, len(data), _BLOCK):
        found.update(data[start : start + _BLOCK])
    return found.hexdigest()[:_DIGITS]


def _keep_copy(path: str) -> None:
    import shutil

    names = (f"{path}.bak{number or ''}" for number in count())
    backup = next(name for name in names if not os.path.lexists(name))
    try:
        shutil.copy2(path, backup)
    except OSError as error:
        raise MxdcError("cannot-write", f"cannot keep a copy of `{path}`: {reason_of(error)}") from None
    message = f"`{path}` looks like an earlier release's output, which has no checksum, so it is kept as `{backup}`"
    note("backup", message)
