"""Arrays that share their memory with another library's, directly or through DLPack."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np

from mxdc.frontend.engine.errors import MXNetError
from mxdc.frontend.engine.tensor import BaseArray, array_of, dtype_name, wrap
from mxdc.frontend.engine.values import Borrowed

DLPACK_CPU = (1, 0)


def _borrowing(host: Any, numpy: bool) -> Any:
    """Wrap foreign memory as a view, since views write in place."""
    dtype_name(host.dtype)
    array = wrap(Borrowed(host), numpy)
    array._window = (0, host.shape)
    return array


def from_numpy(ndarray: Any, zero_copy: bool = True, array_cls: Any = None) -> Any:
    """As in MXNet, the memory is shared in either case, and `zero_copy` makes the numpy array read-only."""
    numpy = array_cls is not None and array_cls._numpy
    if not (zero_copy or ndarray.flags.c_contiguous):
        return array_of(ndarray.copy(), numpy)
    if not ndarray.flags.c_contiguous:
        raise ValueError("Only c-contiguous arrays are supported for zero-copy")
    host = ndarray.view()
    if ndarray.flags.owndata and not host.flags.writeable:  # it has been shared before
        ndarray.flags.writeable = True
        host = ndarray.view()
        ndarray.flags.writeable = False
    if zero_copy:
        ndarray.flags.writeable = False
    return _borrowing(host, numpy)


class _Capsule:
    """Wraps a DLPack capsule, since numpy takes only objects that can make one."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, /, **_: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CPU


def from_dlpack(dlpack: Any, numpy: bool = False) -> Any:
    """Share memory with a DLPack capsule, or with an array of any library that can make one."""
    if not hasattr(dlpack, "__dlpack__"):
        host = np.from_dlpack(_Capsule(dlpack))
        # A capsule cannot say that it may be written, so numpy assumes that it may not. MXNet assumes that it may.
        interface = host.__array_interface__ | {"data": (host.ctypes.data, False)}
        host = np.asarray(SimpleNamespace(__array_interface__=interface, owner=host))
    else:
        host = np.from_dlpack(dlpack)
    if not host.flags.c_contiguous:
        raise MXNetError("from_dlpack takes only arrays that are contiguous")
    return _borrowing(host, numpy)


def lent(array: BaseArray) -> Any:
    """Return the array's memory for another library to share. The array keeps that memory from now on."""
    if array.stype != "default":
        raise MXNetError("DLPack holds only dense arrays")
    array._writable()
    array._cell.value = Borrowed(array._cell.value.get())
    array._window = array._window or (0, array.shape)
    return array._data()


def to_dlpack(data: BaseArray) -> Any:
    return lent(data).__dlpack__()
