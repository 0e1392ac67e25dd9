"""What arrays and symbols are made of, without their operators."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from mxdc.arrays import DENSE, DTYPES, Array, Sparse, Spec, dtype_of, to_dense, to_dtype, to_stype
from mxdc.frontend.engine import hybrid_traps
from mxdc.frontend.engine.device import Context, current_context
from mxdc.frontend.engine.errors import MXNetError
from mxdc.frontend.engine.nodes import Entry
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.values import Contents, Pending
from mxdc.ir.shapes import Shape

if TYPE_CHECKING:
    from mxdc.frontend.engine.recording import Recorder
    from mxdc.frontend.engine.tape import Leaf, Link

_CLASSES: dict[tuple[bool, bool, str], Any] = {}


class Tensor:
    """An array or a symbol, classic or numpy-like. A subclass with `stype` is the class of such results."""

    _symbolic: ClassVar[bool] = False
    _numpy: ClassVar[bool] = False
    __array_priority__ = 1000.0

    def __init_subclass__(cls, stype: str | None = None) -> None:
        if stype is not None:
            _CLASSES[cls._symbolic, cls._numpy, stype] = cls


class BaseSymbol(Tensor):
    _symbolic = True

    def __init__(self, heads: Sequence[Entry]) -> None:
        self._heads = list(heads)

    @property
    def _entry(self) -> Entry:
        if len(self._heads) != 1:
            message = f"an operator's input must have one output, but this symbol has {len(self._heads)}"
            raise MXNetError(message, help="pick one with symbol[index]")
        return self._heads[0]


class SharedMemory:
    """The memory that an array shares with its views."""

    __slots__ = ("__weakref__", "value")

    def __init__(self, value: Contents) -> None:
        self.value = value


class BaseArray(Tensor):
    _window: tuple[int, Shape] | None = None  # for a view: where it starts in the flattened cell, and its shape
    _link: Link | None = None  # its place on the autograd tape
    _retained: Leaf | None = None  # where its gradient goes although it has a history
    _recorded: tuple[Recorder, Entry] | None = None
    _parameter: Any = None  # the parameter whose data it is

    def __init__(self, value: Contents, device: Context | None = None) -> None:
        self._cell = SharedMemory(value)
        self._device = device or current_context()

    @property
    def shape(self) -> Shape:
        if session.recorder is not None:
            hybrid_traps.reads_size(self)
        return self._cell.value.shape if self._window is None else self._window[1]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def stype(self) -> str:
        return self._cell.value.stype

    @property
    def _dtype(self) -> str:
        return self._cell.value.dtype

    @property
    def _spec(self) -> Spec:
        spec = self._cell.value.spec
        return spec if self._window is None else Spec(self._window[1], spec.dtype, spec.stype)

    def _data(self) -> Array:
        """The current contents. The caller must neither change nor keep them."""
        data = self._cell.value.get()
        return data if self._window is None else _through(data, self._window)

    def _dense(self) -> Array:
        data = self._cell.value.get()
        if self._window is None and type(data) is np.ndarray:
            return data
        return to_dense(_through(data, self._window))

    def _snapshot(self) -> Contents:
        """Return the current contents, safe from later writes, without computing them if they are pending."""
        value = self._cell.value
        window = self._window
        value.shared = True
        if window is None:
            return value
        if not value.is_pending:
            return Contents(self._data() if value.shared else self._data().copy(), shared=True)
        source = Pending([value], lambda whole: [_through(whole[0], window)], "a view")
        return Contents.awaiting(source, 0, window[1], value.dtype, DENSE)

    def _writable(self) -> Array:
        """The dense contents, to be changed in place at once."""
        value = self._cell.value
        data = value.get()
        if value.shared or not (data.flags.writeable and data.flags.c_contiguous):
            self._cell.value = Contents(np.array(data, order="C"))
        return self._data()

    def _store(self, data: Array) -> None:
        """Take over `data`, which nobody may change afterwards, in this array's own dtype and storage type."""
        if self._window is not None:
            self._writable()[...] = to_dense(data)
            return
        old = self._cell.value
        if not (type(data) is np.ndarray and old.stype == DENSE and dtype_of(data) == old.dtype):
            data = to_stype(to_dtype(data, old.dtype), old.stype)
        self._cell.value = Contents(data, shared=True)

    def _alias(self, numpy: bool | None = None) -> Any:
        """Another array on the same memory, with no history."""
        twin = wrap(self._cell.value, self._numpy if numpy is None else numpy, self._device)
        twin._cell = self._cell
        twin._window = self._window
        return twin

    def _become_view(self, base: BaseArray, offset: int, shape: Shape) -> None:
        self._cell = base._cell
        self._window = (offset + (base._window[0] if base._window else 0), shape)


def _through(data: Array, window: tuple[int, Shape] | None) -> Array:
    if window is None:
        return data
    offset, shape = window
    return data.reshape(-1)[offset : offset + prod(shape)].reshape(shape)


def wrap(value: Contents, numpy: bool = False, device: Context | None = None) -> Any:
    return _CLASSES[False, numpy and value.stype == DENSE, value.stype](value, device)


def array_of(data: Array, numpy: bool = False, device: Context | None = None) -> Any:
    """An array that owns `data`. Without numpy's shapes, a scalar has the shape (1,)."""
    if not isinstance(data, Sparse):
        data = np.asarray(data, order="C")
        dtype_name(data.dtype)
        if not data.ndim and not (numpy or session.np_shape):
            data = data.reshape(1)
    return wrap(Contents(data), numpy, device)


def symbol_of(heads: Sequence[Entry], numpy: bool = False) -> Any:
    return _CLASSES[True, numpy, DENSE](heads)


def dtype_name(dtype: Any) -> str:
    name = dtype if isinstance(dtype, str) and dtype in DTYPES else np.dtype(dtype).name
    if name not in DTYPES:
        raise TypeError(f"MXNet has no dtype {name}")
    return name


def as_shape(shape: Any) -> Shape:
    return (int(shape),) if isinstance(shape, int | np.integer) else tuple(map(int, shape))


def plain(value: Any) -> Any:
    """Return `value` with numpy arrays in place of ours, at any depth of lists."""
    if isinstance(value, BaseArray):
        if session.recorder is not None:
            session.recorder.read(value, "value")
        return value._dense()
    if type(value) in (list, tuple) and any(isinstance(item, BaseArray | list | tuple) for item in value):
        return type(value)(map(plain, value))
    return value
