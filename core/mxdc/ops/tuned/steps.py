"""A tuned kernel is a list of numpy calls, bound once to views of its arrays and shared among threads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Protocol, TypeVar, cast

import numpy as np

from mxdc.arrays import Array, Spec, dtype_of
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.op import BoundCall, Op, in_order
from mxdc.ops.base.scope import Scope

Item = TypeVar("Item")

BLOCK = 1 << 16  # values that several passes in a row find in the second-level cache
PERIOD = 1 << 13  # numpy copies operands through a buffer when a broadcast's inner loop is shorter than this
CACHE_LINE = 64
_WORTH_A_THREAD = 250_000  # nanoseconds; waking a thread and sharing the interpreter with it costs a good part of this


class Threaded(Context, Protocol):
    @property
    def threads(self) -> int: ...

    def scratch_at(self, offset: int, spec: Spec) -> Array:
        """The part of the workspace that starts at this byte."""

    def together(self, calls: Sequence[BoundCall]) -> BoundCall:
        """A call that makes `calls`, at most `threads` of them, at the same time."""


class Steps:
    def __init__(self, context: Context, dtype: str, parent: Steps | None = None) -> None:
        self.context = cast(Threaded, context)
        self.dtype = dtype
        self.threads = 1 if parent else self.context.threads
        self.calls: list[BoundCall] = []
        self._ends: list[int] = parent._ends if parent else [0]  # of the arrays in the workspace, in bytes

    def add(self, function: Callable[..., object], *arguments: object, **keywords: object) -> None:
        self.calls.append(partial(function, *arguments, **keywords))

    def scratch(self, *shape: int, dtype: str | None = None) -> Array:
        """Workspace that no other array of this kernel overlaps. It holds nothing at the start of a call."""
        spec = Spec(shape, dtype or self.dtype)
        offset = self._ends[-1]
        self._ends.append(offset + -(-spec.nbytes // CACHE_LINE) * CACHE_LINE)
        return self.context.scratch_at(offset, spec)

    def lane_count(self, nanoseconds: float) -> int:
        """How many threads work that takes about this long should get."""
        return max(1, min(self.threads, int(2 * nanoseconds / _WORTH_A_THREAD)))

    def lanes(self, items: Sequence[Item], count: int) -> Iterator[tuple[Steps, Sequence[Item]]]:
        """Share `items` among up to `count` threads ("lanes"). Each lane must write only its own memory."""
        if count == 1 or len(items) == 1:
            yield self, items
            return
        calls = []
        for part in spans(len(items), min(count, len(items))):
            lane = Steps(self.context, self.dtype, self)
            yield lane, items[part]
            calls.append(lane.call())
        self.calls.append(self.context.together(calls))

    def call(self) -> BoundCall:
        return in_order(self.calls)

    def repeated(self, vector: Array, rows: int) -> Array:
        """`vector` several times over, for `along`. It is filled in at this point of each call."""
        copies = max(1, min(rows, -(-PERIOD // vector.size)))
        if copies == 1:
            return vector.reshape(-1)
        pattern = self.scratch(copies, vector.size)
        self.add(np.copyto, pattern, vector.reshape(-1))
        return pattern.reshape(-1)

    def along(self, function: np.ufunc, source: Array, pattern: Array, target: Array) -> None:
        """`target = function(source, pattern)`, with the flat `pattern` repeated along these contiguous arrays."""
        source = source.reshape(-1)
        target = target.reshape(-1)
        whole = source.size - source.size % pattern.size
        if whole:
            shape = (-1, pattern.size)
            self.add(function, source[:whole].reshape(shape), pattern, out=target[:whole].reshape(shape))
        if whole < source.size:
            self.add(function, source[whole:], pattern[: source.size - whole], out=target[whole:])

    def column_sums(self, matrix: Array, out: Array) -> None:
        self.add(np.matmul, filled(1, self.dtype, len(matrix)), matrix, out)


@cache
def _filled(value: float, dtype: str, length: int) -> Array:
    array = np.full(length, value, dtype)
    array.flags.writeable = False
    return array


def filled(value: float, dtype: str, length: int = PERIOD) -> Array:
    """A constant vector. `maximum` is four times as fast against one as against a scalar."""
    return _filled(value, dtype, max(PERIOD, 1 << length.bit_length()))[:length]


def spans(total: int, count: int) -> list[slice]:
    """Split a range into `count` parts of nearly equal length."""
    return [slice(total * index // count, total * (index + 1) // count) for index in range(count)]


def row_blocks(rows: int, width: int, lanes: int = 1, least: int = 1) -> list[slice]:
    """Blocks of about `BLOCK` values, or of `least` rows if that is more, in a number that `lanes` share evenly."""
    count = -(-rows // max(BLOCK // width, least, 1))
    return spans(rows, min(rows, -(-count // lanes) * lanes))


def longest(parts: Sequence[slice]) -> int:
    return int(max(part.stop - part.start for part in parts))


def shaped(block: Array, *shape: int) -> Array:
    """The start of contiguous workspace, under a shape."""
    return np.ndarray(shape, block.dtype, block)


def strided(array: Array, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """Overlapping windows of a contiguous array; numpy checks that they stay inside it."""
    return np.ndarray(tuple(shape), array.dtype, array, 0, tuple(strides))


class Tuned(Op):
    """An operator that has only bound kernels. The pass uses it on non-empty float32 and float64 arrays alone."""

    internal = True
    shares_work = True

    def infer_dtype(self, s: Scope[str]) -> None:
        s.same()

    def forward(self, steps: Steps, inputs: Sequence[Array], out: Sequence[Array]) -> None:
        raise NotImplementedError

    def backward(self, steps: Steps, g: Given, out: Sequence[Array]) -> None:
        raise NotImplementedError

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall:
        steps = Steps(context, dtype_of(inputs[0]))
        self.forward(steps, inputs, out)
        return steps.call()

    def bind_gradient(self, g: Given, out: Sequence[Array]) -> BoundCall:
        steps = Steps(g.context, dtype_of(g.dy))
        self.backward(steps, g, out)
        return steps.call()

    @property
    def has_gradient(self) -> bool:
        return type(self).backward is not Tuned.backward
