"""Files that take a model's results sample by sample."""

from __future__ import annotations

import codecs
import csv
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, BinaryIO, NamedTuple

from mxdc.arrays import Array
from mxdc.diagnostics import MxdcError
from mxdc.formats.npz import write_npz
from mxdc.formats.writing import write_file
from mxdc.ir.shapes import shape_text
from mxdc.lazy import np

ROW_SUFFIXES = (".csv", ".jsonl")


class Guess(NamedTuple):
    class_index: int
    score: float
    label: str | None


class SampleResult(NamedTuple):
    name: str
    outputs: Mapping[str, Array]  # without the batch's axis
    top: Sequence[Guess]  # empty unless asked for


def _as_text(text: str) -> str:
    """A spreadsheet computes a cell that starts like a formula, unless an apostrophe stands before it."""
    return f"'{text}" if text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(("=", "+", "-", "@")) else text


def _of_one_shape(results: Iterable[SampleResult]) -> Iterator[SampleResult]:
    shapes: dict[str, tuple[int, ...]] = {}
    for result in results:
        for name, value in result.outputs.items():
            if shapes.setdefault(name, value.shape) != value.shape and not result.top:
                sizes = f"{shape_text(value.shape)} for `{result.name}`, but {shape_text(shapes[name])} before"
                advice = "a .jsonl file takes any shapes, and --resize gives all photos one size"
                raise MxdcError("usage", f"`{name}` has the shape {sizes}", help=advice)
        yield result


def _cells(result: SampleResult) -> Iterator[tuple[str, object]]:
    """Each with its column's title."""
    yield "sample", _as_text(result.name)
    for rank, guess in enumerate(result.top, 1):
        yield f"class_{rank}", guess.class_index
        yield f"score_{rank}", np.float32(guess.score)
        if guess.label is not None:
            yield f"label_{rank}", _as_text(guess.label)
    if result.top:
        return
    for name, value in result.outputs.items():
        for index, number in enumerate(value.flat):
            yield name if value.size == 1 else f"{name}_{index}", number


def _write_csv(file: BinaryIO, results: Iterable[SampleResult]) -> None:
    writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"))
    for index, result in enumerate(_of_one_shape(results)):
        titles, cells = zip(*_cells(result), strict=True)
        if not index:
            writer.writerow(map(_as_text, titles))
        writer.writerow(map(str, cells))


def _listed(value: Array) -> Any:
    """JSON has no NaN and no infinity, so those are null."""
    return np.where(np.isfinite(value), value.astype(object), np.array(None)).tolist()


def guess_json(guess: Guess) -> dict[str, Any]:
    return guess._asdict() | {"score": _listed(np.array(guess.score))}


def _write_json_lines(file: BinaryIO, results: Iterable[SampleResult]) -> None:
    for result in results:
        row: dict[str, Any] = {"sample": result.name}
        if result.top:
            row["top"] = list(map(guess_json, result.top))
        else:
            row["outputs"] = {name: _listed(value) for name, value in result.outputs.items()}
        file.write(json.dumps(row).encode() + b"\n")


def _write_arrays(file: BinaryIO, results: Iterable[SampleResult]) -> None:
    """An array's header states its length, so the rows wait in temporary files."""
    with ExitStack() as stack:
        waiting: dict[str, BinaryIO] = {}
        last: Mapping[str, Array] = {}
        count = 0
        for result in _of_one_shape(each._replace(top=()) for each in results):
            count += 1
            last = result.outputs
            for name, value in last.items():
                if name not in waiting:
                    waiting[name] = stack.enter_context(tempfile.TemporaryFile())
                waiting[name].write(value.tobytes())
        write_npz(file, {name: _stacked(waiting[name], count, value) for name, value in last.items()})


def _stacked(rows: BinaryIO, count: int, row: Array) -> Array:
    rows.flush()
    shape = (count, *row.shape)
    return np.memmap(rows, row.dtype, "r", shape=shape) if row.size else np.empty(shape, row.dtype)


def write_results(path: str, results: Iterable[SampleResult]) -> None:
    """In the format that the suffix names, and otherwise as .npz."""
    suffix = os.path.splitext(path)[1].lower()
    write = {".csv": _write_csv, ".jsonl": _write_json_lines}.get(suffix, _write_arrays)
    write_file(path, lambda file: write(file, results))
