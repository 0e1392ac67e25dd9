"""The graphs and weights that a script opens, which tracing it must not overwrite."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

# Only these can be written under a name that the user did not type, and a data set may have millions of other files.
_SUFFIXES = (".json", ".params", ".safetensors", ".data")
_PATH_ARGUMENT = {"open": 0, "os.rename": 1}  # by audit event
_watchers: list[set[str]] = []


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _PATH_ARGUMENT and _watchers:
        path = arguments[_PATH_ARGUMENT[event]]
        if not isinstance(path, int) and "\0" not in os.fsdecode(path):
            real = os.path.realpath(os.fsdecode(path))
            if real.lower().endswith(_SUFFIXES):
                _watchers[-1].add(real)


@cache
def _install_hook() -> None:
    """An audit hook cannot be removed, so one serves the whole process."""
    sys.addaudithook(_audit)


@contextmanager
def watching_files() -> Iterator[set[str]]:
    """Collect the real paths that this process reads or writes during the block."""
    _install_hook()
    _watchers.append(set())
    try:
        yield _watchers[-1]
    finally:
        _watchers.pop()
