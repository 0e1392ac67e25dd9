"""A line on stderr for work that takes more than a second. It shows only on a terminal, and leaves no trace."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

PATIENCE = 1.0

if TYPE_CHECKING:
    from rich.progress import Progress


class _Line:
    """rich is imported only once there is something to draw, so that quick commands stay quick."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.stage: tuple[str, int, int | None] = ("", 0, None)
        self.bar: Progress | None = None

    def draw(self, seconds: float) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress

        with self.lock:
            if self.bar is None:
                self.bar = Progress(
                    "{task.description}",
                    BarColumn(20),
                    console=Console(stderr=True),
                    auto_refresh=False,
                    transient=True,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
                self.bar.start()
            text, done, total = self.stage
            for task in self.bar.task_ids:  # a task cannot go back to having no total
                self.bar.remove_task(task)
            self.bar.add_task(f"{text}... {seconds:.0f} s", total=total, completed=done)

    def erase(self) -> None:
        with self.lock:
            if self.bar is not None:
                self.bar.stop()
            self.bar = None


_line = _Line()


def stage(text: str, done: int = 0, total: int | None = None) -> None:
    """Say what is being done now, and if the steps can be counted, how many are done."""
    _line.stage = text, done, total


@contextmanager
def out_of_the_way() -> Iterator[None]:
    """Hide the progress line while something else is printed."""
    with _line.lock:
        _line.erase()
        yield


@contextmanager
def showing_progress(first_stage: str) -> Iterator[None]:
    stage(first_stage)
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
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
