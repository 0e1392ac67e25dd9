"""All that MXNet keeps in global variables. Each traced script starts from a fresh copy."""

from __future__ import annotations

import contextlib
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import numpy as np

from mxdc.diagnostics import note, warn
from mxdc.ir.graph import Dialect

if TYPE_CHECKING:
    from mxdc.frontend.engine.catalogue import Catalogue
    from mxdc.frontend.engine.recording import Recorder
    from mxdc.frontend.engine.values import Pending

_OURS = (os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep, contextlib.__file__)
_CALLS_PENDING = 8
_VERSIONS = {1: 10901, 2: 20000}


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
        self._outer, session.names = session.names, self
        return self

    def __exit__(self, *_: object) -> None:
        session.names = self._outer


class Prefix(NameManager):
    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def get(self, name: str | None, hint: str) -> str:
        return self._prefix + super().get(name, hint)


class Session:
    def __init__(self, api: int | None = None) -> None:
        self.api = api or 1
        self.api_is_fixed = api is not None
        self.np_shape = self.np_array = self.api == 2
        self.default_dtype = "float32"
        self.recording = False  # autograd's two switches
        self.training = False
        self.recorder: Recorder | None = None  # where operators are being written down as nodes
        self.scope_recorder: Recorder | None = None  # the one behind `_deferred_compute.context`
        self.scope_names = NameManager()
        self.catalogue: Catalogue | None = None  # the models seen, while a script is traced
        self.block: Any = None  # the innermost block or hybridized function that is being called
        self.path = ""  # its place in the outermost one, such as "features.0."
        self.paths: dict[int, str] = {}  # the same for all blocks within the outermost one, by identity
        self.hooks_run = True  # not while shapes are inferred, on symbols that the script never sees
        self.block_scope: Any = None
        self.names = NameManager()
        self.attributes: dict[str, str] = {}
        self.device: Any = None
        self.pending: deque[WeakSet[Pending]] = deque([WeakSet()])  # by outermost call, the latest last
        self.said: set[tuple[str, str]] = set()
        self.seed(0)

    def seed(self, seed: int) -> None:
        self._seed = seed % (1 << 63)
        self._draws = 0
        self.rng = np.random.default_rng(self._seed)

    def next_key(self) -> tuple[int, ...]:
        """Tells the random numbers of one call from those of all others."""
        self._draws += 1
        return self._seed, self._draws

    def same_draws(self) -> Callable[[], contextlib.AbstractContextManager[None]]:
        """A scope for later, in which random operators draw the numbers that they would draw now."""
        return partial(self.using, _seed=self._seed, _draws=self._draws)

    def start_call(self) -> None:
        """Results that are kept but not read hold on to their batches, so only those of the last few calls wait."""
        self.pending.append(WeakSet())
        if len(self.pending) > _CALLS_PENDING:
            for pending in list(self.pending.popleft()):
                pending.finish()

    def uses_numpy(self) -> None:
        """Code that reaches for what 2.0 brought gets 2.0's behaviour."""
        if self.api == 1 and not self.api_is_fixed:
            self.api = 2
            self.np_shape = True
            self.np_array = True

    def dialect(self, numpy: bool = False) -> Dialect:
        return Dialect(_VERSIONS[self.api], numpy or self.np_shape)

    @property
    def deferring(self) -> bool:
        return self.recorder is not None and self.recorder.deferred

    @contextlib.contextmanager
    def using(self, **fields: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in fields}
        vars(self).update(fields)
        try:
            yield
        finally:
            vars(self).update(before)

    def untracked(self) -> contextlib.AbstractContextManager[None]:
        """For work that is part of no model and no gradient, such as drawing initial weights."""
        return self.using(recording=False, recorder=None)

    def note_once(self, code: str, message: str, help: str | None = None) -> None:
        if (code, "") not in self.said:
            self.said.add((code, ""))
            note(code, message, help=help)

    def warn_once(self, code: str, message: str, place: str, help: str | None = None) -> None:
        if (code, place) not in self.said:
            self.said.add((code, place))
            warn(code, message, place=place, help=help)


session = Session()


def fresh_session(api: int | None) -> contextlib.AbstractContextManager[None]:
    return session.using(**vars(Session(api)))


def is_ours(filename: str) -> bool:
    return filename.startswith(_OURS)


def origin() -> str:
    """The line of the user's code that is running, as "script.py:12"."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_OURS):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
