"""`params`: files of weights on their own."""

from __future__ import annotations

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from mxdc.diagnostics import MxdcError, note, quoted
from mxdc.formats.files import read_bytes
from mxdc.formats.locate import locate
from mxdc.formats.stored import Stored
from mxdc.formats.values import by_name, read_arrays
from mxdc.formats.weights import SUFFIXES as SUFFIXES
from mxdc.formats.weights import load_params as load_params
from mxdc.formats.weights import save_params as save_params
from mxdc.formats.weights import write_arrays
from mxdc.render.comparison import arrays_json


def _read(path: str) -> dict[str, Stored] | list[Stored]:
    """A file of arrays, or else the weights of a checkpoint."""
    try:
        return read_arrays(read_bytes(path), path)
    except MxdcError as error:
        try:
            found = locate(path).params
        except MxdcError:
            raise error from None
        if found is None or os.path.realpath(found.name) == os.path.realpath(path):
            raise
        note("params", f"weights from {found.name}")
        return read_arrays(found.read(), found.name)


def describe_params(file: str, patterns: Sequence[str], out: str | None) -> dict[str, Any]:
    """The arrays that match `patterns`, as JSON. With `out`, they are written there too."""
    arrays = _read(file)
    if patterns:
        arrays = {
            name: stored
            for name, stored in by_name(arrays).items()
            if any(fnmatchcase(each, glob) for glob in patterns for each in (name, name.partition(":")[2]))
        }
        if not arrays:
            raise MxdcError("unknown-name", f"no array in `{file}` matches {quoted(patterns)}")
    report = arrays_json(by_name(arrays))
    if out is not None:
        write_arrays(out, arrays)
    return report
