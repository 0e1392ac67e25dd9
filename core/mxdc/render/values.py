"""Computed values in brief."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from mxdc.arrays import DENSE, Array, dtype_of, stored_values, stype_of, to_dense
from mxdc.compare.distance import norm
from mxdc.lazy import np
from mxdc.render.table import Screen
from mxdc.render.words import compact_shape
from mxdc.samples.report import FEW_VALUES
from mxdc.samples.top_classes import Guess


def statistics(value: Array) -> dict[str, float | None]:
    """Return the minimum, mean, maximum and L2 norm, with None for non-finite ones, as JSON has no NaN."""
    stored = stored_values(value)
    if not value.size:
        return {"min": None, "mean": None, "max": None, "norm": 0.0}
    bounds = [0.0] if stored.size < value.size else []  # the zeros that a sparse value does not store
    if stored.size:
        bounds += [float(stored.min()), float(stored.max())]
    with np.errstate(all="ignore"):
        found = {
            "min": np.min(bounds),
            "mean": stored.sum(dtype=np.float64) / value.size,
            "max": np.max(bounds),
            "norm": norm(value),
        }
    return {key: float(number) if np.isfinite(number) else None for key, number in found.items()}


def values_json(values: Mapping[str, Array]) -> list[dict[str, Any]]:
    return [
        {"name": name, "shape": value.shape, "dtype": dtype_of(value), "stype": stype_of(value), **statistics(value)}
        for name, value in values.items()
    ]


def few_values(value: Array) -> str:
    """Return all the values of a tiny array, and nothing for a larger one."""
    return " ".join(f"{float(each):.4g}" for each in to_dense(value).flat) if value.size <= FEW_VALUES else ""


def range_cells(found: Mapping[str, Any], size: int, digits: int) -> list[str]:
    """Format the minimum, mean and maximum from the `statistics` of `size` values."""
    if not size:
        return ["", "", ""]
    return ["not finite" if found[key] is None else f"{found[key]:.{digits}g}" for key in ("min", "mean", "max")]


def values_table(screen: Screen, title: str, values: Mapping[str, Array]) -> list[str]:
    rows = []
    for name, value in values.items():
        numbers = range_cells(statistics(value), value.size, 4)
        stype = stype_of(value)
        rows.append(
            [
                name,
                compact_shape(value.shape),
                dtype_of(value),
                "" if stype == DENSE else stype,
                *numbers,
                few_values(value),
            ]
        )
    return screen.table([title, "shape", "dtype", "storage", "min", "mean", "max", "values"], rows, right=[4, 5, 6])


def guesses_table(screen: Screen, samples: Sequence[Sequence[Guess]]) -> list[str]:
    rows = []
    for index, guesses in enumerate(samples):
        for rank, guess in enumerate(guesses):
            sample = str(index) if len(samples) > 1 and rank == 0 else ""
            rows.append([sample, str(guess.class_index), f"{guess.score:.4g}", guess.label or ""])
    return screen.table(["sample", "class", "score", "label"], rows, right=[0, 1, 2])
