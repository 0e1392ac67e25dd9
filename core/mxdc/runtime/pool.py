"""The bound variants of a graph that no thread is calling at the moment."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock

from mxdc.runtime.cached_op import CachedOp

MOST_BYTES = 256 << 20  # of buffers and laid-out weights, beyond those of the variants that always stay
_LEAST_KEPT = 2  # one for training and one for prediction
_MOST_KEPT = 32


class OpPool:
    """A thread takes a `CachedOp` for the length of one call, so a new thread finds its buffers already bound."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._idle: list[tuple[object, CachedOp]] = []  # each with its variant, the most recently used first

    @contextmanager
    def lend(self, variant: object, make: Callable[[], CachedOp]) -> Iterator[CachedOp]:
        """Lend an idle `CachedOp` of this variant, or a new one. One whose call fails is dropped."""
        idle = self._take(variant)
        op = idle or make()
        yield op
        with self._lock:
            self._idle.insert(0, (variant, op))
            if idle is None:
                self._trim()

    def _take(self, variant: object) -> CachedOp | None:
        with self._lock:
            for index, (other, op) in enumerate(self._idle):
                if other is variant:
                    del self._idle[index]
                    return op
        return None

    def _trim(self) -> None:
        held: dict[int, int] = {}
        most = MOST_BYTES
        for count, (_, op) in enumerate(self._idle):
            held |= op.held()
            if count < _LEAST_KEPT:
                most = sum(held.values()) + MOST_BYTES
            elif count == _MOST_KEPT or sum(held.values()) > most:
                del self._idle[count:]
                return
