"""The summary of a run over many samples."""

from __future__ import annotations

from math import inf, sqrt
from typing import Any

from mxdc.arrays import DENSE, Array, dtype_of
from mxdc.formats.result_rows import Guess, ResultRows, guess_json, json_values
from mxdc.lazy import np

FEW_VALUES = 8  # as many as are worth showing in full
_SHOWN_SAMPLES = 20


class RunningSummary:
    """The statistics of one output. A size that differs between samples is None."""

    def __init__(self, first: Array) -> None:
        self._row_shape: list[int | None] = list(first.shape[1:])
        self._dtype = dtype_of(first)
        self._rows = 0
        self.size = 0
        self._least = inf
        self._greatest = -inf
        self._sum = 0.0
        self._squares = 0.0

    def add(self, rows: Array) -> None:
        sizes = zip(self._row_shape, rows.shape[1:], strict=False)
        self._row_shape = [size if size == own else None for size, own in sizes]
        self._rows += len(rows)
        self.size += rows.size
        values = rows.astype(np.float64)
        with np.errstate(all="ignore"):
            self._least = values.min(initial=self._least)
            self._greatest = values.max(initial=self._greatest)
            self._sum += values.sum()
            self._squares += np.vdot(values, values)

    def to_json(self) -> dict[str, Any]:
        mean = self._sum / self.size if self.size else inf
        found = {"min": self._least, "mean": mean, "max": self._greatest, "norm": sqrt(self._squares)}
        finite = {key: float(number) if np.isfinite(number) else None for key, number in found.items()}
        return {"shape": [self._rows, *self._row_shape], "dtype": self._dtype, "stype": DENSE, **finite}


class SampleReport:
    """The summary of a run over many samples. It holds names and classes only if they did not go to a file of rows."""

    def __init__(self, keeps_rows: bool) -> None:
        self._keeps_rows = keeps_rows
        self._names: dict[int, str] = {}  # by position, unless the name is that number
        self.count = 0
        self.outputs: dict[str, RunningSummary] = {}
        self.guesses: list[tuple[str, list[Guess]]] = []
        self.labels: list[Array] = []  # of records
        self.first_values: list[tuple[str, Array]] = []  # of the first output, if it is tiny
        self.unreadable: list[str] = []
        self.seconds = 0.0

    def add(self, rows: ResultRows) -> None:
        for name, value in rows.outputs.items():
            self.outputs.setdefault(name, RunningSummary(value)).add(value)
        if self._keeps_rows:
            self._names |= {index: name for index, name in enumerate(rows.names, self.count) if name != str(index)}
            self.labels += rows.labels
            self.guesses += zip(rows.names, rows.top, strict=False)
            first = next(iter(rows.outputs.values()))
            if not rows.top and self.count < _SHOWN_SAMPLES and first[0].size <= FEW_VALUES:
                self.first_values += zip(rows.names, first[: _SHOWN_SAMPLES - self.count].copy(), strict=False)
        self.count += len(rows.names)

    def to_json(self) -> dict[str, Any]:
        outputs = [{"name": name, **summary.to_json()} for name, summary in self.outputs.items()]
        report = {"outputs": outputs, "seconds": self.seconds, "unreadable": self.unreadable}
        if self._keeps_rows:
            report["samples"] = [self._names.get(index, str(index)) for index in range(self.count)]
        if self.labels:
            report["labels"] = list(map(json_values, self.labels))
        if self.guesses:
            report["top"] = [list(map(guess_json, guesses)) for _, guesses in self.guesses]
        return report
