"""`mx.np.linalg`."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from mxdc.frontend.arrays.arithmetic import as_tensor, is_scalar
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.tensor import as_shape
from mxdc.frontend.numpy_api.fallback import NumpyLike

_INFINITE = (np.inf, -np.inf, "inf", "-inf")


class NumpyLinalg(NumpyLike):
    _fallback = np.linalg

    def _find(self, name: str) -> Any:
        if name in ("inv", "det", "slogdet", "solve", "qr", "svd", "eig", "eigvals"):
            return partial(self._apply, f"_npi_{name}")
        if name in ("eigh", "eigvalsh"):
            return partial(self._symmetric, f"_npi_{name}")
        return super()._find(name)

    def norm(self, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
        x = as_tensor(x)
        axes = None if axis is None else as_shape(axis)
        is_matrix = len(axes) == 2 if axes else not x._symbolic and x.ndim == 2
        if not is_matrix or ord in (None, "fro"):
            return self._vector_norm(x, ord, axes, keepdims)
        axes = axes or (0, 1)
        if ord in _INFINITE:  # the largest or smallest row sum is the transposed matrix's column sum
            ord = np.sign(float(ord))
            axes = axes[::-1]
        attributes = {"flag": 2} if ord == "nuc" else {"ord": float(ord)}
        return self._call("_npi_norm", x, axis=axes, keepdims=keepdims, **attributes)

    def _vector_norm(self, x: Any, ord: Any, axes: Any, keepdims: bool) -> Any:
        if ord in (None, "fro", 2):
            return self._call("_npi_sqrt", (x * x).sum(axis=axes, keepdims=keepdims))
        if ord in _INFINITE:
            return getattr(abs(x), "max" if float(ord) > 0 else "min")(axis=axes, keepdims=keepdims)
        if ord == 0:
            return (x != 0).astype(session.default_dtype).sum(axis=axes, keepdims=keepdims)
        return (abs(x) ** ord).sum(axis=axes, keepdims=keepdims) ** (1 / ord)

    def vector_norm(self, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
        return self._vector_norm(as_tensor(x), ord, None if axis is None else as_shape(axis), keepdims)

    def matrix_norm(self, x: Any, ord: Any = "fro", axis: Any = (-2, -1), keepdims: bool = False) -> Any:
        return self.norm(x, ord, axis, keepdims)

    def matrix_transpose(self, a: Any) -> Any:
        return as_tensor(a).swapaxes(-1, -2)

    def cholesky(self, a: Any, upper: bool = False) -> Any:
        factor = self._apply("_npi_cholesky", a)
        return self.matrix_transpose(factor) if upper else factor

    def svdvals(self, a: Any) -> Any:
        return self._apply("_npi_svd", a)[1]

    def _symmetric(self, operator: str, a: Any, UPLO: str = "L", upper: bool = False) -> Any:
        return self._apply(operator, a, UPLO="U" if upper or UPLO in ("U", True) else "L")

    def pinv(self, a: Any, rcond: Any = 1e-15, hermitian: bool = False, *, rtol: Any = None) -> Any:
        rcond = rcond if rtol is None else rtol
        if is_scalar(rcond):
            return self._apply("_npi_pinv_scalar_rcond", a, rcond=rcond, hermitian=hermitian)
        return self._apply("_npi_pinv", a, rcond, hermitian=hermitian)

    def matrix_rank(self, M: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
        tol = tol if rtol is None else rtol
        if tol is None:
            return self._apply("_npi_matrix_rank_none_tol", M, hermitian=hermitian)
        return self._apply("_npi_matrix_rank", M, tol, hermitian=hermitian)

    def lstsq(self, a: Any, b: Any, rcond: Any = "warn") -> Any:
        cutoff = rcond if is_scalar(rcond) else -1
        return tuple(self._apply("_npi_lstsq", a, b, rcond=cutoff, new_default=rcond is None))

    def tensorinv(self, a: Any, ind: int = 2) -> Any:
        return self._apply("_npi_tensorinv", a, ind=ind)

    def tensorsolve(self, a: Any, b: Any, axes: Any = None) -> Any:
        return self._apply("_npi_tensorsolve", a, b, a_axes=as_shape(axes or ()))
