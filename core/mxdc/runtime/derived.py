"""One copy, for the whole process, of what is made from weights: their layouts, and other engines' sessions."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterable
from threading import RLock
from typing import Any

MOST_BYTES = 512 << 20


class DerivedValues:
    """A value is found for as long as its sources live, and either someone holds it or it is among the latest.

    A key names the sources by `id`, which is safe because the entry ends with them.
    """

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self.lock = RLock()  # hold it from `find` to `add`, so that threads which start together make one copy
        self._references: dict[Hashable, list[weakref.ref[Any]]] = {}  # to the value, and then to its sources
        self._latest: dict[Hashable, Any] = {}  # the most recently used last

    def find(self, key: Hashable) -> Any:
        references = self._references.get(key)
        value = references[0]() if references else None
        if value is not None:
            self._latest.pop(key, None)
            self._latest[key] = value
        return value

    def add(self, key: Hashable, value: Any, sources: Iterable[object]) -> None:
        """`value` has `nbytes`, and must not refer to its sources."""

        def forget(_: object) -> None:
            self._references.pop(key, None)
            self._latest.pop(key, None)

        self._references[key] = [weakref.ref(each, forget) for each in (value, *sources)]
        self._latest[key] = value

    def trim(self) -> None:
        total = 0
        for key, value in reversed(self._latest.copy().items()):  # a source may end at any moment
            total += value.nbytes
            if total > self.most_bytes:
                self._latest.pop(key, None)


derived = DerivedValues(MOST_BYTES)
