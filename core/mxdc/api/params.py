"""`params`: files of weights on their own."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from mxdc.diagnostics import MxdcError, listening, note, quoted
from mxdc.formats.files import PathLike, read_bytes
from mxdc.formats.locate import locate, weights_in_archive
from mxdc.formats.stored import Stored
from mxdc.formats.values import by_name, read_arrays
from mxdc.formats.weights import write_arrays
from mxdc.json_reports import with_schema
from mxdc.render.comparison import arrays_json


def _read(path: str) -> dict[str, Stored] | list[Stored]:
    """A file of arrays, or else the weights of a checkpoint or an archive."""
    try:
        return read_arrays(read_bytes(path), path)
    except MxdcError:
        found = None
        with suppress(MxdcError), listening(lambda _: None):
            found = locate(path).params
        found = found or weights_in_archive(path)
        if found is None or (found.name == path and os.path.exists(path)):
            raise
        note("params", f"weights from {found.name}")
        return read_arrays(found.read(), found.name)


class ParamsFile:
    """The arrays that `open_params` chose, which keep their stored form, bfloat16 included."""

    def __init__(self, arrays: dict[str, Stored] | list[Stored]) -> None:
        self._arrays = arrays

    def save(self, path: PathLike) -> None:
        """Write them as `.params`, `.npz` or `.safetensors`, as the name of the file says."""
        write_arrays(path, self._arrays)

    def to_json(self) -> dict[str, Any]:
        """Return each array's name, shape, types and statistics, and the totals."""
        return with_schema(arrays_json(by_name(self._arrays)))


def open_params(path: PathLike, patterns: Sequence[str] = ()) -> ParamsFile:
    """Open a file of arrays, or a checkpoint's weights. With `patterns`, only the arrays that match a glob are kept."""
    file = os.fspath(path)
    arrays = _read(file)
    if patterns:
        arrays = {
            name: stored
            for name, stored in by_name(arrays).items()
            if any(fnmatchcase(each, glob) for glob in patterns for each in (name, name.partition(":")[2]))
        }
        if not arrays:
            raise MxdcError("unknown-name", f"no array in `{file}` matches {quoted(patterns)}")
    return ParamsFile(arrays)
