"""MXNet 1.9.1 imports only with numpy below 1.24, so code for it counts on what numpy has since removed."""

from __future__ import annotations

import math
import re
import sys
import warnings
from typing import Any

# Errors of numpy 2 that no attribute of the module can prevent, and that 1.26 does not raise.
_NEW_ERRORS = (
    r"only 0-dimensional arrays can be converted|Unable to avoid copy|Python integer -?\d+ out of bounds"
    r"|in (the )?NumPy 2|'numpy.ndarray' object has no attribute 'tostring'|numpy.core.multiarray failed"
)


def _removed_names(np: Any) -> dict[str, Any]:
    from_text = np.fromstring

    def fromstring(string: Any, dtype: Any = float, count: int = -1, sep: str = "", **others: Any) -> Any:
        if sep:
            return from_text(string, dtype, count, sep=sep, **others)
        return np.frombuffer(string.encode() if isinstance(string, str) else string, dtype, count, **others).copy()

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
        "fromstring": fromstring,
    }  # fmt: skip


def restore_names(np: Any) -> dict[str, Any]:
    """Give numpy its old names, and return what they were before: None for a name that it lacked."""
    names = _removed_names(np)
    has_ours = np.fromstring.__module__ == __name__
    before = {name: None for name in names if name not in vars(np)} | (
        {} if has_ours else {"fromstring": np.fromstring}
    )
    vars(np).update({name: names[name] for name in before})
    return before


def advice_for(error: BaseException) -> str | None:
    version = getattr(sys.modules.get("numpy"), "__version__", "1.")
    if version.startswith("1.") or not re.search(_NEW_ERRORS, f"{error} {error.__cause__}"):
        return None
    return f"this looks like code that numpy {version} no longer allows; mxdc also works with `numpy==1.26.4`"
