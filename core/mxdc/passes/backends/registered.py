"""The table of registered backends."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from mxdc.passes.backends.job import Job


class Backend(NamedTuple):
    name: str
    summary: str
    run: Callable[[Job], Job]
    predict_only: bool
    options: Sequence[str] | None  # the keys that it reads; None if that is not known


BACKENDS: dict[str, Backend] = {}


def register(
    name: str,
    doc: str | None,
    run: Callable[[Job], Job],
    *,
    predict_only: bool = False,
    options: Sequence[str] | None = None,
) -> None:
    BACKENDS[name] = Backend(name, (doc or "").strip().partition("\n")[0], run, predict_only, options)
