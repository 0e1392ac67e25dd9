"""All that MXNet keeps in global and thread-local variables. Each traced script starts from a fresh copy."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import count
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from mxdc.diagnostics import note, warn
from mxdc.frontend.engine.backlog import Backlog
from mxdc.frontend.engine.numpy_mentions import only_names_the_type
from mxdc.ir.graph import Dialect
from mxdc.runtime.context import RunContext

if TYPE_CHECKING:
    from mxdc.frontend.engine.catalogue import Catalogue
    from mxdc.frontend.engine.recording import Recorder
    from mxdc.frontend.engine.segments import Segment
    from mxdc.runs.frozen import Read

_OURS = (os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep, contextlib.__file__)
_VERSIONS = {1: 10901, 2: 20000}
_DIALECTS = {(api, np_shape): Dialect(_VERSIONS[api], np_shape) for api in _VERSIONS for np_shape in (False, True)}


class NameManager:
    """Names the nodes and blocks that were given no name: `fullyconnected0`, `fullyconnected1`..."""

    def __init__(self) -> None:
        self._counter: dict[str, int] = {}

    def get(self, name: str | None, hint: str) -> str:
        if name:
            return name
        count = self._counter.get(hint, 0)
        self._counter[hint] = count + 1
        return f"{hint}{count}"

    def __enter__(self) -> NameManager:
        self._outer = session.names
        session.names = self
        return self

    def __exit__(self, *_: object) -> None:
        session.names = self._outer


class Prefix(NameManager):
    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def get(self, name: str | None, hint: str) -> str:
        return self._prefix + super().get(name, hint)


class _Setting:
    """Sets fields for the length of a `with`. Every block and update enters one, and a generator would be slow."""

    def __init__(self, held: dict[str, Any], fields: dict[str, Any]) -> None:
        self._held = held
        self._fields = fields

    def __enter__(self) -> None:
        self._before = {name: self._held[name] for name in self._fields}
        self._held.update(self._fields)

    def __exit__(self, *_: object) -> None:
        self._held.update(self._before)


class Process:
    """What all threads share, and what a new thread starts from."""

    def __init__(self, api: int | None = None, catalogue: Catalogue | None = None) -> None:
        self.api = api or 1
        self.api_is_fixed = api is not None
        self.catalogue = catalogue
        self.np_shape = self.np_array = self.api == 2
        self.default_dtype = "float32"
        self.seed = 0
        self.thread_numbers = count()
        self.said: set[tuple[str, str]] = set()


class Session(threading.local):
    """Each thread has its own fields, as in MXNet."""

    process = Process()

    def __init__(self) -> None:
        process = self.process
        self.np_shape = process.np_shape
        self.np_array = process.np_array
        self.default_dtype = process.default_dtype
        self.recording = False  # autograd's two switches
        self.training = False
        self.seems_recording = False  # a block that was called under `record` is being traced, with no tape
        self.recorder: Recorder | None = None  # records operators as nodes
        self.frozen: dict[Read, None] | None = None  # what the call that is being traced has read, in order
        self.scope_recorder: Recorder | None = None  # the one behind `_deferred_compute.context`
        self.scope_names = NameManager()
        self.catalogue = process.catalogue  # the models seen, while a script is traced
        self.block: Any = None  # the innermost block or hybridized function that is being called
        self.path = ""  # its place in the outermost one, such as "features.0."
        self.paths: dict[int, str] = {}  # the same for all blocks within the outermost one, by identity
        self.hooks_run = True  # not while shapes are inferred, on symbols that the script never sees
        self.block_scope: Any = None
        self.names = NameManager()
        self.attributes: dict[str, str] = {}
        self.device: Any = None
        self.outer_devices: list[Any] = []
        self.context = RunContext()  # holds the workspace of operators on arrays
        self.backlog = Backlog()
        self.segment: Segment | None = None  # takes the recorded operators, while an outermost block is called
        self._start_drawing(process.seed + (next(process.thread_numbers) << 64))

    @property
    def api(self) -> int:
        return self.process.api

    def seed(self, seed: int) -> None:
        """For this thread. Each thread that starts later draws other numbers, from the same seed."""
        self.process.seed = seed % (1 << 63)
        self._start_drawing(self.process.seed)

    def _start_drawing(self, seed: int) -> None:
        self._seed = seed
        self._draws = 0
        self.rng = np.random.default_rng(seed)

    def next_key(self) -> tuple[int, ...]:
        """Return a key that distinguishes this call's random numbers from those of all others."""
        self._draws += 1
        return self._seed, self._draws

    def same_draws(self) -> Callable[[], contextlib.AbstractContextManager[None]]:
        """Return a scope in which random operators later draw the numbers that they would draw now."""
        return partial(self.using, _seed=self._seed, _draws=self._draws)

    def uses_numpy(self) -> None:
        """A script that uses 2.0's API gets 2.0's behaviour. A library that it imports keeps 1.x's."""
        process = self.process
        if process.api == 2 or process.api_is_fixed:
            return
        frame = users_frame()
        if process.catalogue is not None and _is_installed(frame.f_code.co_filename):
            process.api_is_fixed = True
        elif not only_names_the_type(frame):
            process.api = 2
            self.set_numpy(True, True, self.default_dtype)

    def set_numpy(self, shape: bool, array: bool, default_dtype: str) -> None:
        """Set numpy mode for this thread, and for those that start later."""
        holders: tuple[Session | Process, ...] = (self, self.process)
        for holder in holders:
            holder.np_shape = shape
            holder.np_array = array
            holder.default_dtype = default_dtype

    def dialect(self, numpy: bool = False) -> Dialect:
        return _DIALECTS[self.process.api, bool(numpy or self.np_shape)]

    @property
    def deferring(self) -> bool:
        return self.recorder is not None and self.recorder.deferred

    def using(self, **fields: Any) -> contextlib.AbstractContextManager[None]:
        return _Setting(vars(self), fields)

    def untracked(self) -> contextlib.AbstractContextManager[None]:
        """Return a scope for work that is part of no model and no gradient, such as drawing initial weights."""
        return self.using(recording=False, recorder=None)

    def note_once(self, code: str, message: str, help: str | None = None) -> None:
        if (code, "") not in self.process.said:
            self.process.said.add((code, ""))
            note(code, message, help=help)

    def warn_once(self, code: str, message: str, place: str, help: str | None = None) -> None:
        if (code, place) not in self.process.said:
            self.process.said.add((code, place))
            warn(code, message, place=place, help=help)

    def warn_skipped(self, message: str, help: str | None = None) -> None:
        """Warn of work that the stand-in leaves out, once per process, at the first line that asks for it."""
        if ("skipped", message) not in self.process.said:
            self.process.said.add(("skipped", message))
            warn("skipped", message, place=origin(), help=help)


session = Session()


building = threading.RLock()  # held while a block is traced or gets its first values, which one thread must do for all


@contextlib.contextmanager
def fresh_session(api: int | None, catalogue: Catalogue | None = None) -> Iterator[None]:
    outer = Session.process
    fields = dict(vars(session))
    Session.process = Process(api, catalogue)
    Session.__init__(session)
    try:
        yield
    finally:
        Session.process = outer
        vars(session).update(fields)


def _is_installed(filename: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(filename.split(os.sep))


def users_frame(skips_importlib: bool = True) -> FrameType:
    skipped = (*_OURS, "<frozen ") if skips_importlib else _OURS
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(skipped):
        frame = frame.f_back
    return frame


def is_ours(filename: str) -> bool:
    return filename.startswith(_OURS)


@cache
def _shown_name(filename: str) -> str | None:
    return None if is_ours(filename) else os.path.basename(filename)


def origin() -> str:
    """The line of the user's code that is running, as "script.py:12"."""
    frame = sys._getframe(1)
    while (name := _shown_name(frame.f_code.co_filename)) is None and frame.f_back is not None:
        frame = frame.f_back
    return f"{name or os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
