"""Functions of `mx.np` that have no operator fall back to numpy itself, as in MXNet."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from mxdc.frontend.arrays.arithmetic import as_tensor
from mxdc.frontend.arrays.namespaces import Operators
from mxdc.frontend.engine.errors import MXNetError
from mxdc.frontend.engine.invoke import is_taped
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.structure import flatten, regroup
from mxdc.frontend.engine.tensor import array_of, plain


def _narrowed(result: Any, keep_double: bool) -> Any:
    if isinstance(result, np.ndarray | np.generic):
        data = np.array(result)
        return array_of(data.astype(np.float32) if data.dtype == np.float64 and not keep_double else data, numpy=True)
    if isinstance(result, list | tuple):
        return getattr(result, "_make", type(result))(_narrowed(each, keep_double) for each in result)
    return result


_UFUNC_DEFAULTS = {"where": True, "casting": "same_kind", "order": "K", "dtype": None, "subok": True}
_CASTINGS = ("no", "equiv", "safe", "unsafe")


def refuse_ufunc_options(function: str, options: dict[str, Any]) -> None:
    """MXNet takes numpy's options only with their defaults."""
    for key, value in options.items():
        if key not in _UFUNC_DEFAULTS:
            raise TypeError(f"{function}() got an unexpected keyword argument '{key}'")
        if value is _UFUNC_DEFAULTS[key] or (isinstance(value, str) and value == _UFUNC_DEFAULTS[key]):
            continue
        if key == "dtype":
            np.dtype(value)  # raises the TypeError
        is_known = key != "casting" or value in _CASTINGS
        raise (NotImplementedError if is_known else TypeError)(f"{function}() does not support {key}={value!r}")


def by_numpy(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Compute at once, outside any graph."""
    tensors, layout = flatten((args, {key: value for key, value in keywords.items() if key not in ("ctx", "device")}))
    if tensors and (tensors[0]._symbolic or session.deferring or is_taped(tensors)):
        raise MXNetError(
            f"`np.{function.__name__}` has no operator in mxdc, so it cannot be recorded or differentiated",
            help="call it outside `autograd.record()` and hybridized blocks",
        )
    copies = [plain(tensor).copy() for tensor in tensors]
    args, keywords = regroup(copies, layout)
    result = function(*args, **keywords)
    for tensor, copy in zip(tensors, copies, strict=True):  # `put`, `copyto`, `out=` and the like write into these
        if copy.tobytes() != tensor._dense().tobytes():
            tensor[...] = copy
    return _narrowed(result, "dtype" in keywords or any(tensor._dtype == "float64" for tensor in tensors))


class NumpyLike(Operators):
    """Names that it does not define come from `_fallback`."""

    _fallback: Any = np

    def __init__(self, name: str, symbolic: bool, prefixes: Sequence[str] = (), /, **members: Any) -> None:
        super().__init__(name, symbolic, prefixes, True, **members)

    def _find(self, name: str) -> Any:
        found = None if name.startswith("_") else getattr(self._fallback, name, None)
        return partial(by_numpy, found) if callable(found) and not isinstance(found, type) else found

    def _apply(self, operator: str, *inputs: Any, **attributes: Any) -> Any:
        return self._call(operator, *map(as_tensor, inputs), **attributes)
