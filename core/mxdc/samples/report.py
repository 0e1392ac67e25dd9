"""What is kept of a run over many samples."""

from __future__ import annotations

from math import inf, sqrt
from typing import Any

from mxdc.arrays import DENSE, Array, dtype_of
from mxdc.formats.result_rows import Guess, SampleResult, guess_json
from mxdc.lazy import np

FEW_VALUES = 8  # as many as are worth showing in full
_SHOWN_SAMPLES = 20


class RunningSummary:
    """Of one output. A size that differs between samples is None."""

    def __init__(self, first: Array) -> None:
        self._row_shape: list[int | None] = list(first.shape)
        self._dtype = dtype_of(first)
        self._rows = 0
        self.size = 0
        self._least = inf
        self._greatest = -inf
        self._sum = 0.0
        self._squares = 0.0

    def add(self, row: Array) -> None:
        self._row_shape = [size if size == own else None for size, own in zip(self._row_shape, row.shape, strict=False)]
        self._rows += 1
        self.size += row.size
        values = row.astype(np.float64)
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
    """Unless `keeps_rows`, because they go to a file, it does not grow with the number of samples."""

    def __init__(self, keeps_rows: bool) -> None:
        self.keeps_rows = keeps_rows
        self.count = 0
        self.outputs: dict[str, RunningSummary] = {}
        self.guesses: list[tuple[str, list[Guess]]] = []
        self.first_values: list[tuple[str, Array]] = []  # of the first output, if it is tiny
        self.names: list[str] = []
        self.unreadable: list[str] = []
        self.seconds = 0.0

    def add(self, result: SampleResult) -> None:
        self.count += 1
        for name, value in result.outputs.items():
            self.outputs.setdefault(name, RunningSummary(value)).add(value)
        if not self.keeps_rows:
            return
        self.names.append(result.name)
        first = next(iter(result.outputs.values()))
        if result.top:
            self.guesses.append((result.name, list(result.top)))
        elif self.count <= _SHOWN_SAMPLES and first.size <= FEW_VALUES:
            self.first_values.append((result.name, first.copy()))

    def to_json(self) -> dict[str, Any]:
        outputs = [{"name": name, **summary.to_json()} for name, summary in self.outputs.items()]
        report = {"outputs": outputs, "seconds": self.seconds, "unreadable": self.unreadable}
        if self.keeps_rows:
            report["samples"] = self.names
        if self.guesses:
            report["top"] = [list(map(guess_json, guesses)) for _, guesses in self.guesses]
        return report
