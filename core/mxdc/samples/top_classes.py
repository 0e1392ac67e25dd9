"""A classifier's best guesses."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from mxdc.arrays import to_dense
from mxdc.diagnostics import MxdcError
from mxdc.formats.files import PathLike, expanded, read_bytes
from mxdc.formats.json_text import text_lines
from mxdc.formats.result_rows import Guess as Guess
from mxdc.ir.shapes import shape_text
from mxdc.lazy import np


def class_names(labels: PathLike | Sequence[str] | None) -> tuple[Sequence[str] | None, list[str]]:
    """Return the names, and the file that they were read from, if any."""
    if not isinstance(labels, str | os.PathLike):
        return labels, []
    return [line.strip() for line in text_lines(read_bytes(labels), str(labels))], [os.path.realpath(expanded(labels))]


def top_classes(scores: Any, count: int = 5, labels: Sequence[str] | None = None) -> list[list[Guess]]:
    """Return each sample's `count` best classes. `scores` is (samples, classes), or (classes,) for one sample."""
    scores = to_dense(scores)
    if not scores.size or sum(size > 1 for size in scores.shape[1:]) > 1:
        message = f"an output of the shape {shape_text(scores.shape)} does not hold one score for each class"
        raise MxdcError("usage", message, help="pick the scores with --output NODE")
    rows = scores.reshape(len(scores) if scores.ndim > 1 else 1, -1).astype(np.float64)
    if labels is not None and len(labels) != rows.shape[1]:
        raise MxdcError("usage", f"there are {len(labels):,} labels, but the output has {rows.shape[1]:,} classes")
    return [
        [
            Guess(int(index), float(row[index]), labels[index] if labels else None)
            for index in np.argsort(-row, kind="stable")[:count]
        ]
        for row in rows
    ]
