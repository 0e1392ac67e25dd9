"""LibSVM text: a label and then `column:value` pairs on each line. Columns count from 0, as MXNet reads them."""

from __future__ import annotations

import re

from mxdc.arrays import Csr
from mxdc.diagnostics import MxdcError
from mxdc.formats.files import Bytes
from mxdc.formats.json_text import decode_text
from mxdc.formats.sniff import text_start
from mxdc.lazy import np, scipy_sparse


def is_libsvm(data: Bytes) -> bool:
    start = text_start(data)
    return re.match(rb"[-+.\d#]", start) is not None and re.search(rb"\d:[-+.\d]", start) is not None


def read_libsvm(data: Bytes, name: str, width: int | None) -> Csr:
    """The features as a float32 matrix. Without `width`, the highest column decides it."""
    values: list[float] = []
    columns: list[int] = []
    indptr = [0]
    for number, line in enumerate(decode_text(bytes(data)).splitlines(), 1):
        words = line.partition("#")[0].split()
        for word in words[1:] if words and ":" not in words[0] else words:
            column, _, value = word.partition(":")
            if column == "qid":
                continue
            try:
                columns.append(int(column))
                values.append(float(value))
            except ValueError:
                raise MxdcError(
                    "bad-file", f"{word!r:.40} is not a `column:value` pair", place=f"{name}, line {number}"
                ) from None
            if not 0 <= columns[-1] < (width or 1 << 62):
                raise MxdcError(
                    "bad-file",
                    f"the column {columns[-1]} is out of range"
                    + (f": the input has {width:,} columns" if width else ""),
                    place=f"{name}, line {number}",
                    notes=["columns count from 0"],
                )
        if words:
            indptr.append(len(values))
    shape = (len(indptr) - 1, width or max(columns, default=0) + 1)
    return Csr.from_scipy(
        scipy_sparse.csr_array((np.array(values, np.float32), np.array(columns, np.int64), indptr), shape)
    )
