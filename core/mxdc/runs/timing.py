"""Timing repeated calls, and telling a caller how far the work is."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Protocol, TypeVar

Result = TypeVar("Result")


class OnStage(Protocol):
    def __call__(self, text: str, done: int = 0, total: int | None = None) -> None: ...


def best_of(repeat: int | None, call: Callable[[], Result], on_stage: OnStage) -> tuple[Result, float]:
    """The last result, and the best time in seconds."""
    times = []
    for index in range(repeat or 1):
        on_stage(f"run {index + 1} of {repeat}" if repeat else "running", index, repeat)
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
    return result, min(times)
