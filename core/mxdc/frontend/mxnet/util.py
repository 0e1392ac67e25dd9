"""Switches for numpy-like behaviour."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from functools import wraps
from inspect import isfunction
from typing import Any

from mxdc.frontend.engine.session import session
from mxdc.frontend.mxnet.layout import rest_of


def set_np(shape: bool = True, array: bool = True, dtype: bool = False) -> None:
    if array and not shape:
        raise ValueError("NumPy Shape semantics is required in using NumPy array semantics.")
    session.uses_numpy()
    session.set_numpy(shape, array, "float64" if dtype else "float32")


def reset_np() -> None:
    set_np(False, False)


def set_np_shape(active: bool) -> bool:
    before = session.np_shape
    session.np_shape = bool(active)
    return before


def is_np_shape() -> bool:
    return session.np_shape


def is_np_array() -> bool:
    return session.np_array


def is_np_default_dtype() -> bool:
    return session.default_dtype == "float64"


def np_shape(active: bool = True) -> AbstractContextManager[None]:
    return session.using(np_shape=active)


def np_array(active: bool = True) -> AbstractContextManager[None]:
    return session.using(np_array=active)


def _with_switches(func: Any, **switches: bool) -> Any:
    """The function, or the class with each of its own methods, running under these switches."""
    if isinstance(func, type):
        for name, member in list(vars(func).items()):
            if isfunction(member):
                setattr(func, name, _with_switches(member, **switches))
        return func

    @wraps(func)
    def switched(*args: Any, **keywords: Any) -> Any:
        with session.using(**switches):
            return func(*args, **keywords)

    return switched


def use_np_shape(func: Any) -> Any:
    return _with_switches(func, np_shape=True)


def use_np_array(func: Any) -> Any:
    return _with_switches(func, np_array=True)


def use_np(func: Any) -> Any:
    session.uses_numpy()
    return _with_switches(func, np_shape=True, np_array=True)


def makedirs(path: Any) -> None:
    os.makedirs(os.path.expanduser(path), exist_ok=True)


def get_gpu_count() -> int:
    return 0


def getenv(name: str) -> str | None:
    return os.environ.get(name)


def setenv(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


__getattr__ = rest_of(__name__)
