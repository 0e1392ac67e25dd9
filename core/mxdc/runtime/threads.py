"""Sharing the cores: either our threads run, each with a single-threaded BLAS, or the BLAS runs its own."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from math import inf
from threading import Lock
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

from mxdc.inference.totals import node_work
from mxdc.lazy import np
from mxdc.ops.base.op import BoundCall
from mxdc.planning.plan import Plan

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

MOST_BY_DEFAULT = 8  # the threads take turns at the interpreter between numpy calls, which limits how many pay
_LEAST_WORK = 20_000_000  # multiply-adds
_LEAST_FOR_BLAS = 1 << 18  # multiply-adds; OpenBLAS keeps fewer on one thread by itself
_WORTH_SHARING = 0.85  # of the time on one thread; the next kernel also pays, for data in another core's cache
_MOST_RISE = 1.1  # of a remembered time in one call, so that one interruption changes little
_LEAST_BETWEEN_TRIALS = 16


def default_threads() -> int:
    """The cores that this process may use, or fewer if the environment says so to the BLAS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"):
        value = os.environ.get(name, "")
        if value.isdecimal() and int(value):
            return min(cores, int(value))
    return cores


def thread_count(asked: int | None, work: int) -> int:
    """Return how many threads should share this many multiply-adds."""
    return 1 if work < _LEAST_WORK else asked or min(default_threads(), MOST_BY_DEFAULT)


@cache
def _helpers(count: int, process: int) -> ThreadPoolExecutor:
    """`process` is part of the key because a forked child has none of its parent's threads."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(count, "mxdc", initializer=lambda: np.seterr(all="ignore"))


def run_together(calls: Sequence[BoundCall], threads: int) -> None:
    helpers = _helpers(threads - 1, os.getpid())
    futures = [helpers.submit(call) for call in calls[1:]]
    try:
        calls[0]()
    finally:
        errors = [future.exception() for future in futures]  # waits: they write to buffers that the caller reuses
    for error in errors:
        if error is not None:
            raise error


class SharedWork:
    """Calls that may run at the same time, and do while that proves quicker. The results are the same either way.

    Whether it pays depends on the cores, their load and the interpreter's lock, so it is timed and not estimated.
    """

    def __init__(self, calls: Sequence[BoundCall], threads: int) -> None:
        self._calls = calls
        self._threads = threads
        self._seconds = [inf, inf]  # one after another, and together
        self._is_together = True
        self._until_trial = 2.0  # calls, before one that takes the other way

    def __call__(self) -> None:
        is_trial = self._until_trial <= 0
        together = self._is_together != is_trial
        started = perf_counter()
        if together:
            run_together(self._calls, self._threads)
        else:
            for call in self._calls:
                call()
        seconds = self._seconds
        seconds[together] = min(perf_counter() - started, seconds[together] * _MOST_RISE)
        self._is_together = seconds[True] < _WORTH_SHARING * seconds[False]
        self._until_trial -= 1
        if is_trial:  # the more a trial costs, the rarer it is
            self._until_trial = _LEAST_BETWEEN_TRIALS * (max(seconds) / max(min(seconds), 1e-9)) ** 2


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    np.zeros(0)  # loads the library that is to be found
    return ThreadpoolController().select(user_api="blas")


class _BlasLimits:
    """The BLAS has one setting for the whole process. Runs that overlap share it, and the last to end restores it."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._counts: list[int] = []  # one for each run under way
        self._first: Any = None  # remembers the host program's setting

    @contextmanager
    def at_most(self, count: int) -> Iterator[None]:
        with self._lock:
            limiter = _blas().limit(limits=min([count, *self._counts]))
            if not self._counts:
                self._first = limiter
            self._counts.append(count)
        try:
            yield
        finally:
            with self._lock:
                self._counts.remove(count)
                if self._counts:
                    _blas().limit(limits=min(self._counts))
                else:
                    self._first.restore_original_limits()


_blas_limits = _BlasLimits()


class Threads(NamedTuple):
    own: int
    blas: int | None  # None leaves it as it is

    @staticmethod
    def for_plan(plan: Plan, asked: int | None) -> Threads:
        """Choose our own threads if most of the arithmetic is in kernels that can split their work."""
        available = default_threads()
        count = asked or min(available, MOST_BY_DEFAULT)
        if count > 1:
            running = [node for node in plan.source.nodes if plan.runs[node.index]]
            shared = sum(node_work(node, plan.facts) for node in running if node.op.shares_work)
            other = sum(node_work(node, plan.facts) for node in running if not node.op.shares_work)
            if shared >= max(other, _LEAST_WORK):
                return Threads(count, 1)
            # The BLAS would share such small products too. That gains nothing, and on a busy machine it loses much.
            is_all_counted = all(node.op.is_built_in and not node.op.subgraphs for node in running)
            if is_all_counted and _LEAST_FOR_BLAS < shared + other < _LEAST_WORK:
                return Threads(1, 1)
        return Threads(1, asked)

    def limit(self) -> AbstractContextManager[object]:
        return nullcontext() if self.blas is None else _blas_limits.at_most(self.blas)
