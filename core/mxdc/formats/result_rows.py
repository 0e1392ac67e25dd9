"""Files that take a model's results sample by sample."""

from __future__ import annotations

import codecs
import csv
import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, BinaryIO, NamedTuple

from mxdc.arrays import Array
from mxdc.diagnostics import MxdcError
from mxdc.formats.npz import new_member
from mxdc.formats.writing import Writer
from mxdc.ir.shapes import shape_text
from mxdc.lazy import np

ROW_SUFFIXES = (".csv", ".jsonl")


class Guess(NamedTuple):
    class_index: int
    score: float
    label: str | None


class ResultRows(NamedTuple):
    """The results of one batch."""

    names: Sequence[str]
    outputs: Mapping[str, Array]  # with a row for each sample
    labels: Sequence[Array]  # those that the samples came with, each a number or a vector; or none
    top: Sequence[list[Guess]] = ()  # empty unless asked for


def _as_text(text: str) -> str:
    """A spreadsheet computes a cell that starts like a formula, unless an apostrophe stands before it."""
    return f"'{text}" if text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(("=", "+", "-", "@")) else text


def _of_one_shape(results: Iterable[ResultRows]) -> Iterator[ResultRows]:
    shapes: dict[str, tuple[int, ...]] = {}
    for rows in results:
        for name, value in rows.outputs.items():
            if shapes.setdefault(name, value.shape[1:]) != value.shape[1:] and not rows.top:
                sizes = f"{shape_text(value.shape[1:])} for `{rows.names[0]}`, but {shape_text(shapes[name])} before"
                advice = "a .jsonl file takes any shapes, and --resize gives all images one size"
                raise MxdcError("usage", f"`{name}` has the shape {sizes}", help=advice)
        yield rows


def _titles(rows: ResultRows) -> Iterator[str]:
    yield from ("sample", "label") if rows.labels else ("sample",)
    if rows.top:
        kinds = ("class", "score") if rows.top[0][0].label is None else ("class", "score", "label")
        yield from (f"{kind}_{rank + 1}" for rank in range(len(rows.top[0])) for kind in kinds)
        return
    for name, value in rows.outputs.items():
        yield from [name] if value[0].size == 1 else (f"{name}_{index}" for index in range(value[0].size))


def _cells(rows: ResultRows, index: int) -> Iterator[object]:
    yield _as_text(rows.names[index])
    if rows.labels:  # A detector's labels differ in length, so they share a cell.
        yield " ".join(str(number).removesuffix(".0") for number in rows.labels[index].flat)
    if not rows.top:
        for value in rows.outputs.values():
            yield from value[index].flat
        return
    for guess in rows.top[index]:
        yield from (guess.class_index, np.float32(guess.score))
        if guess.label is not None:
            yield _as_text(guess.label)


def _write_csv(file: BinaryIO, results: Iterable[ResultRows]) -> None:
    writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"))
    for number, rows in enumerate(_of_one_shape(results)):
        if not number:
            writer.writerow(map(_as_text, _titles(rows)))
        writer.writerows(map(str, _cells(rows, index)) for index in range(len(rows.names)))


def json_values(value: Array) -> Any:
    """JSON has no NaN and no infinity, so those are null."""
    return np.where(np.isfinite(value), value.astype(object), np.array(None)).tolist()


def guess_json(guess: Guess) -> dict[str, Any]:
    return guess._asdict() | {"score": json_values(np.array(guess.score))}


def _write_json_lines(file: BinaryIO, results: Iterable[ResultRows]) -> None:
    for rows in results:
        for index, sample in enumerate(rows.names):
            row: dict[str, Any] = {"sample": sample}
            if rows.labels:
                row["label"] = json_values(rows.labels[index])
            if rows.top:
                row["top"] = list(map(guess_json, rows.top[index]))
            else:
                row["outputs"] = {name: json_values(value[index]) for name, value in rows.outputs.items()}
            file.write(json.dumps(row).encode() + b"\n")


def _write_arrays(file: BinaryIO, results: Iterable[ResultRows]) -> None:
    """An array's header states its length, so the rows wait in temporary files."""
    with ExitStack() as stack:
        waiting: dict[str, BinaryIO] = {}
        labels: list[Array] = []
        count = 0
        for rows in _of_one_shape(each._replace(top=()) for each in results):
            count += len(rows.names)
            labels += rows.labels
            for name, value in rows.outputs.items():
                if name not in waiting:
                    waiting[name] = stack.enter_context(tempfile.TemporaryFile())
                waiting[name].write(value.tobytes())
        archive = stack.enter_context(zipfile.ZipFile(file, "w"))
        for name, value in rows.outputs.items():
            header = {"descr": value.dtype.str, "fortran_order": False, "shape": (count, *value.shape[1:])}
            with new_member(archive, name) as member:
                np.lib.format.write_array_header_1_0(member, header)
                waiting[name].seek(0)
                shutil.copyfileobj(waiting[name], member)
        if len({label.shape for label in labels}) == 1 and "label" not in waiting:
            with new_member(archive, "label") as member:
                np.save(member, np.array(labels))


def results_writer(path: str, results: Iterable[ResultRows]) -> Writer:
    """The format is the one that the suffix names, or .npz without a suffix."""
    writers = {".csv": _write_csv, ".jsonl": _write_json_lines, ".npz": _write_arrays}
    write = writers.get(os.path.splitext(path)[1].lower() or ".npz")
    if write is None:
        raise MxdcError("usage", f"`{path}` names no format for results", help=f"end it in {', '.join(writers)}")
    return lambda file: write(file, results)
