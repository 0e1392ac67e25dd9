"""Contents that may not have been computed yet."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import numpy as np

from mxdc.arrays import Array, Spec, dtype_of, stype_of
from mxdc.diagnostics import MxdcError
from mxdc.frontend.engine.errors import as_mxnet_error
from mxdc.ir.shapes import Shape, is_known
from mxdc.ops.base.scope import OpError

# glibc hands freed memory back to the system until it has seen a large block freed. Before that, each training step
# faults in every page of its arrays again, which costs as much as their arithmetic. No page of this one is touched.
np.empty(16 << 20, np.uint8)


_failed: WeakSet[Pending] = WeakSet()  # those whose error the script has already seen


class Pending:
    """A computation that runs when one of its results is first needed."""

    __slots__ = ("__weakref__", "compute", "depth", "inputs", "results", "subject")

    def __init__(self, inputs: Sequence[Contents], compute: Callable[[list[Array]], Sequence[Array]], subject: str):
        self.inputs = inputs
        self.compute: Callable[[list[Array]], Sequence[Array]] | None = compute
        self.subject = subject
        self.results: Sequence[Array] = ()
        self.depth: int = 1 + max([source.depth for value in inputs if (source := value.source)], default=0)

    def attempt(self) -> None:
        """Finish now. If that fails, the error is left for whoever reads the result, as in MXNet."""
        with suppress(MxdcError, OpError):
            self._run([self])

    def finish(self, in_passing: bool = False) -> None:
        """With `in_passing`, an old error is not raised again: a bad request must not fail the next."""
        stack = [self]
        try:
            self._run(stack)
        except (MxdcError, OpError) as error:
            failed = stack[-1]
            if in_passing and failed in _failed:
                return
            _failed.add(failed)
            raise as_mxnet_error(error, failed.subject) from None

    @staticmethod
    def _run(stack: list[Pending]) -> None:
        """Run each computation after its inputs, in a loop since networks can be deep. One that fails stays on top."""
        with np.errstate(all="ignore"):
            while stack:
                top = stack[-1]
                inputs = top.inputs  # read before `compute`, since another thread may be finishing it too
                compute = top.compute
                waiting = [source for value in inputs if (source := value.source) and source.compute]
                if waiting:
                    stack += waiting
                    continue
                if compute is not None:
                    top.results = compute([value.get() for value in inputs])
                    top.compute = None
                    top.inputs = ()
                    top.depth = 0
                stack.pop()


class Contents:
    """One state of an array. Once `shared` with a pending computation or a tape, it is copied before any write."""

    __slots__ = ("_data", "_shape", "_spec", "dtype", "index", "shared", "source", "stype")

    def __init__(self, data: Array, shared: bool = False) -> None:
        self._data = data
        self._shape: Shape | None = data.shape
        self._spec: Spec | None = None
        self.dtype = dtype_of(data)
        self.stype = stype_of(data)
        self.source: Pending | None = None
        self.index = 0
        self.shared = shared

    @staticmethod
    def awaiting(source: Pending, index: int, shape: Shape | None, dtype: str, stype: str) -> Contents:
        value = object.__new__(Contents)
        value._data = None
        value._shape = shape if is_known(shape) else None
        value._spec = None
        value.dtype = dtype
        value.stype = stype
        value.source = source
        value.index = index
        value.shared = True
        return value

    @staticmethod
    def of_spec(source: Pending, index: int, spec: Spec) -> Contents:
        """As `awaiting`, for a result of which all is known."""
        value = Contents.awaiting(source, index, None, spec.dtype, spec.stype)
        value._shape = spec.shape
        value._spec = spec
        return value

    @property
    def is_pending(self) -> bool:
        source = self.source
        return source is not None and source.compute is not None

    def get(self) -> Array:
        source = self.source
        if source is not None:
            if source.compute is not None:
                source.finish()
            self._data = source.results[self.index]
            self._shape = self._data.shape
            self.dtype = dtype_of(self._data)
            self.stype = stype_of(self._data)
            self.source = None
        return self._data

    @property
    def shape(self) -> Shape:
        """A shape that depends on values is found by computing them."""
        return tuple(self.get().shape) if self._shape is None else self._shape

    @property
    def spec(self) -> Spec:
        if self._spec is None:
            self._spec = Spec(self.shape, self.dtype, self.stype)
        return self._spec


class Borrowed(Contents):
    """Memory that another library sees too. It is written in place, so whoever keeps its contents must copy them."""

    __slots__ = ()
    shared: Any = property(lambda _: False, lambda *_: None)
