"""The computations that one thread has deferred, with bounds on the memory that they keep alive."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, ref

from mxdc.frontend.engine.values import Pending

if TYPE_CHECKING:
    from mxdc.frontend.engine.tensor import SharedMemory

MOST_CALLS = 8
MOST_BYTES = 32 << 20  # of inputs that the script itself has dropped or overwritten

# Each computation, with the memory that its inputs came from.
_Call = WeakKeyDictionary[Pending, list["ref[SharedMemory]"]]


def _finish(call: _Call) -> None:
    """Finish the computations one at a time, so that a network's intermediate results are freed along the way."""
    for reference in call.keyrefs():
        if (pending := reference()) is not None:
            del call[pending]
            pending.finish(in_passing=True)


class Backlog:
    def __init__(self) -> None:
        self._calls: deque[_Call] = deque([_Call()])  # by outermost call, the latest last
        self._unchecked_bytes = 0

    def start_call(self) -> None:
        """Unread results keep their batches alive, so only those of the last few calls stay pending."""
        self._calls.append(_Call())
        if len(self._calls) > MOST_CALLS:
            _finish(self._calls.popleft())

    def add(self, pending: Pending, memories: Sequence[SharedMemory]) -> None:
        if self._unchecked_bytes > MOST_BYTES:
            self._unchecked_bytes = 0
            if self._held_bytes() > MOST_BYTES:
                self.finish()
        self._calls[-1][pending] = list(map(ref, memories))
        self._unchecked_bytes += sum(value.spec.nbytes for value in pending.inputs if value.source is None)

    def finish(self) -> None:
        for call in list(self._calls):
            _finish(call)

    def _held_bytes(self) -> int:
        held = {
            value
            for call in self._calls
            for pending, memories in call.items()
            for value, memory in zip(pending.inputs, memories, strict=False)
            if not value.is_pending and getattr(memory(), "value", None) is not value
        }
        return sum(value.spec.nbytes for value in held)
