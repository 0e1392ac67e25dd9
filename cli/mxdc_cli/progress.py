"""A line on stderr for work that takes more than a second. It shows only on a terminal, and leaves no trace."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

PATIENCE = 1.0
_ERASE = "\r\x1b[K"


class _Line:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.stage = ""
        self.visible = False

    def draw(self, seconds: float) -> None:
        with self.lock:
            sys.stderr.write(f"{_ERASE}{self.stage}... {seconds:.0f} s")
            sys.stderr.flush()
            self.visible = True

    def erase(self) -> None:
        with self.lock:
            if self.visible:
                sys.stderr.write(_ERASE)
                sys.stderr.flush()
            self.visible = False


_line = _Line()


def stage(text: str, done: int = 0, total: int | None = None) -> None:
    """Say what is being done now."""
    _line.stage = text


@contextmanager
def out_of_the_way() -> Iterator[None]:
    """Hold this while printing anything else."""
    with _line.lock:
        _line.erase()
        yield


@contextmanager
def showing_progress(first_stage: str) -> Iterator[None]:
    stage(first_stage)
    if not sys.stderr.isatty():
        yield
        return
    done = threading.Event()
    started = time.monotonic()

    def tick() -> None:
        while not done.wait(0.25):
            if (seconds := time.monotonic() - started) >= PATIENCE:
                _line.draw(seconds)

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        done.set()
        ticker.join()
        _line.erase()
