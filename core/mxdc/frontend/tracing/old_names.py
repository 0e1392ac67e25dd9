"""Code for MXNet counts on names that numpy and Python have since removed, and mxdc needs newer releases of both."""

from __future__ import annotations

import collections.abc
import math
import re
import sys
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

# Errors of numpy 2 that no attribute of the module can prevent, and that 1.26 does not raise.
_NEW_ERRORS = (
    r"only 0-dimensional arrays can be converted|Unable to avoid copy|Python integer -?\d+ out of bounds"
    r"|in (the )?NumPy 2|'numpy.ndarray' object has no attribute 'tostring'|numpy.core.multiarray failed"
)
_ABSTRACT_CLASSES = ("Callable", "Iterable", "Iterator", "Mapping", "MutableMapping", "Sequence", "Set", "Sized")
_RAGGED = "inhomogeneous shape"


def _changed_functions(np: Any) -> dict[str, Any]:
    from_text, save_array = np.fromstring, np.save

    def fromstring(string: Any, dtype: Any = float, count: int = -1, sep: str = "", **others: Any) -> Any:
        if sep:
            return from_text(string, dtype, count, sep=sep, **others)
        return np.frombuffer(string.encode() if isinstance(string, str) else string, dtype, count, **others).copy()

    def save(file: Any, arr: Any, *args: Any, **options: Any) -> None:
        """A list of arrays of different lengths is saved as an array of objects, which Sockeye counts on."""
        try:
            arr = np.asanyarray(arr)
        except ValueError as error:
            if _RAGGED not in str(error):
                raise
            arr = np.array(arr, object)
        save_array(file, arr, *args, **options)

    return {"fromstring": fromstring, "save": save}


def _removed_names(np: Any) -> dict[str, Any]:
    def asfarray(a: Any, dtype: Any = float) -> Any:
        return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else float)

    return {
        "int": int, "float": float, "bool": bool, "complex": complex, "object": object, "str": str, "unicode": str,
        "float_": np.float64, "string_": np.bytes_, "unicode_": np.str_, "int0": np.intp, "bool8": np.bool_,
        "NaN": np.nan, "NAN": np.nan, "Inf": np.inf, "infty": np.inf, "PINF": np.inf, "NINF": -np.inf,
        "product": np.prod, "cumproduct": np.cumprod, "round_": np.round, "alltrue": np.all, "sometrue": np.any,
        "row_stack": np.vstack, "mat": np.asmatrix, "trapz": vars(np).get("trapezoid"), "asfarray": asfarray,
        "asscalar": lambda a: a.item(), "in1d": lambda *args, **options: np.isin(*args, **options).ravel(),
        "VisibleDeprecationWarning": np.exceptions.VisibleDeprecationWarning, "math": math, "warnings": warnings,
    }  # fmt: skip


def _set_names(module: ModuleType, names: dict[str, Any]) -> Callable[[], None]:
    """Returns the function that puts the module back as it was."""
    before = {name: vars(module)[name] for name in names if name in vars(module)}
    vars(module).update(names)

    def undo() -> None:
        for name in names:
            delattr(module, name)
        vars(module).update(before)

    return undo


def restore_numpy(np: ModuleType) -> Callable[[], None]:
    names = {name: value for name, value in _removed_names(np).items() if name not in vars(np)}
    return _set_names(np, names if np.save.__module__ == __name__ else names | _changed_functions(np))


def restore_collections() -> Callable[[], None]:
    """Until Python 3.10, the abstract classes were also in `collections`."""
    names = [name for name in _ABSTRACT_CLASSES if name not in vars(collections)]
    return _set_names(collections, {name: getattr(collections.abc, name) for name in names})


def advice_for(error: BaseException) -> str | None:
    if _RAGGED in str(error):
        return "numpy before 1.24 made an array of objects from rows of different lengths; pass `dtype=object` for that"
    version = getattr(sys.modules.get("numpy"), "__version__", "1.")
    if version.startswith("1.") or not re.search(_NEW_ERRORS, f"{error} {error.__cause__}"):
        return None
    return f"this looks like code that numpy {version} no longer allows; mxdc also works with `numpy==1.26.4`"
