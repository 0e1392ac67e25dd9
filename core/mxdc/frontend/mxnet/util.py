"""Switches for numpy-like behaviour."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from mxdc.frontend.errors import lacks_the_rest
from mxdc.frontend.session import session

Wrapped = TypeVar("Wrapped")


def set_np(shape: bool = True, array: bool = True, dtype: bool = False) -> None:
    if array and not shape:
        raise ValueError("NumPy Shape semantics is required in using NumPy array semantics.")
    session.uses_numpy()
    session.np_shape, session.np_array, session.default_dtype = shape, array, "float64" if dtype else "float32"


def reset_np() -> None:
    set_np(False, False)


def set_np_shape(active: bool) -> bool:
    before, session.np_shape = session.np_shape, bool(active)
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


def use_np(wrapped: Wrapped) -> Wrapped:
    """Numpy-like behaviour for the whole script, as in 2.0, and so also for this class or function."""
    session.uses_numpy()
    return wrapped


use_np_shape = use_np_array = use_np


def makedirs(path: Any) -> None:
    os.makedirs(os.path.expanduser(path), exist_ok=True)


def get_gpu_count() -> int:
    return 0


__getattr__ = lacks_the_rest(__name__)
