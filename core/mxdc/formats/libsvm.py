"""LibSVM text: `label` or `label:weight`, then `column:value` pairs, on each line. Columns count from 0."""

from __future__ import annotations

import re
from typing import NamedTuple

from mxdc.arrays import Csr
from mxdc.diagnostics import MxdcError, warn
from mxdc.formats.files import Bytes
from mxdc.formats.json_text import text_lines
from mxdc.formats.sniff import text_start
from mxdc.lazy import np, scipy_sparse


def is_libsvm(data: Bytes) -> bool:
    start = text_start(data)
    return re.match(rb"[-+.\d#]", start) is not None and re.search(rb"\d:[-+.\d]", start) is not None


class LibSvmRows(NamedTuple):
    labels: list[str]  # as the file spells them
    features: Csr


def _feature(word: str, width: int | None, place: str) -> tuple[int, float]:
    column_text, _, value_text = word.partition(":")
    try:
        column = int(column_text)
        value = float(value_text)
    except ValueError:
        raise MxdcError("bad-file", f"{word!r:.40} is not a `column:value` pair", place=place) from None
    if not 0 <= column < (width or 1 << 62):
        reason = f": the input has {width:,} columns" if width else ""
        message = f"the column {column} is out of range{reason}"
        raise MxdcError("bad-file", message, place=place, notes=["columns count from 0"])
    return column, value


def read_libsvm(data: Bytes, name: str, width: int | None, dtype: str = "float32") -> LibSvmRows:
    """Without `width`, the highest column decides the width of the matrix."""
    labels: list[str] = []
    values: list[float] = []
    columns: list[int] = []
    indptr = [0]
    has_plain_label = False
    for number, line in enumerate(text_lines(data, name), 1):
        words = line.partition("#")[0].split()
        if not words:
            continue
        label, colon, _ = words[0].partition(":")
        has_plain_label = has_plain_label or not colon
        labels.append(label)
        place = f"{name}, line {number}"
        for word in words[1:]:
            if not word.startswith("qid:"):
                column, value = _feature(word, width, place)
                columns.append(column)
                values.append(value)
        indptr.append(len(values))
    if labels and not has_plain_label:
        message = f"each line of `{name}` starts with a pair, which is read as `label:weight`, as MXNet reads it"
        warn("weighted-labels", message, help="if the pair is a feature, put a label such as 0 before it")
    shape = (len(labels), width or max(columns, default=0) + 1)
    matrix = scipy_sparse.csr_array((np.array(values, dtype), np.array(columns, np.int64), indptr), shape)
    return LibSvmRows(labels, Csr.from_scipy(matrix))
