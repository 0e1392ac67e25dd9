"""Saving and loading arrays."""

from __future__ import annotations

from collections.abc import Mapping
from io import BytesIO
from typing import Any

import numpy as np

from mxdc.formats.files import Bytes, FileBytes, read_bytes
from mxdc.formats.npz import write_npz
from mxdc.formats.params import write_params
from mxdc.formats.stored import Stored
from mxdc.formats.values import read_arrays
from mxdc.formats.writing import Writer, write_file
from mxdc.frontend.engine.errors import mxnet_errors
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.structure import as_list
from mxdc.frontend.engine.tensor import BaseArray, wrap
from mxdc.frontend.engine.values import Contents


def _stored(array: Any) -> Stored:
    if not isinstance(array, BaseArray):
        raise TypeError("save only accepts an NDArray, a list of them, or a dict from str to NDArray")
    return Stored.of(array._data())


def _params_writer(data: Any) -> Writer:
    arrays: Any
    if isinstance(data, Mapping):
        arrays = {name: _stored(array) for name, array in data.items()}
    else:
        arrays = list(map(_stored, as_list(data)))
    return lambda file: write_params(file, arrays, session.np_shape)


def save(fname: Any, data: Any) -> None:
    with mxnet_errors():
        write_file(fname, _params_writer(data))


def to_bytes(data: Any) -> bytes:
    _params_writer(data)(file := BytesIO())
    return file.getvalue()


def _npz_writer(arrays: Mapping[str, Any]) -> Writer:
    values = {name: _stored(array).load() for name, array in arrays.items()}
    return lambda file: write_npz(file, values, keep_sparse=True)


def save_npy(file: Any, arr: Any) -> None:
    """1.x's `npx.save` also took a list or a dict, which goes into MXNet's own format."""
    if not isinstance(arr, BaseArray):
        save(file, arr)
        return
    with mxnet_errors():
        write_file(file, lambda opened: np.save(opened, arr._dense(), allow_pickle=False))


def save_npz(file: Any, *unnamed: Any, **named: Any) -> None:
    with mxnet_errors():
        write_file(file, _npz_writer({f"arr_{index}": array for index, array in enumerate(unnamed)} | named))


def parameters_writer(arrays: Mapping[str, Any]) -> Writer:
    """Gluon 2 keeps its parameters in numpy's format, under the same suffix."""
    return _npz_writer(arrays) if session.np_array and session.api == 2 else _params_writer(arrays)


def from_bytes(data: Bytes, name: str = "the buffer", numpy: bool = False) -> Any:
    def array(stored: Stored) -> Any:
        return wrap(Contents(stored.load(), shared=True), numpy)

    with mxnet_errors():
        found = read_arrays(data if isinstance(data, FileBytes) else bytes(data), name)
        return {key: array(each) for key, each in found.items()} if isinstance(found, dict) else list(map(array, found))


def load(fname: Any, numpy: bool = False) -> Any:
    with mxnet_errors():
        return from_bytes(read_bytes(fname), str(fname), numpy)


def load_numpy(file: Any) -> Any:
    found = load(file, numpy=True)
    return found[0] if isinstance(found, list) and len(found) == 1 else found
