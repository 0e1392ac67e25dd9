"""The functions of `mx.np` that make arrays. 2.0's `device` is 1.x's `ctx`, and arrives in `more`."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np

from mxdc.frontend.arrays import foreign
from mxdc.frontend.arrays.arithmetic import is_scalar
from mxdc.frontend.engine.errors import MXNetError
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.structure import by_name
from mxdc.frontend.engine.tensor import BaseArray, array_of, as_shape, dtype_name, plain
from mxdc.frontend.numpy_api.fallback import NumpyLike


def _require_c_order(order: str) -> None:
    if order != "C":
        raise NotImplementedError("only C order is supported")


class Creation(NumpyLike):
    def array(self, object: Any, dtype: Any = None, ctx: Any = None, device: Any = None) -> Any:
        dtype = dtype or (object._dtype if isinstance(object, BaseArray) else session.default_dtype)
        return array_of(np.array(plain(object), dtype_name(dtype)), True, ctx or device)

    def asarray(self, obj: Any, dtype: Any = None, device: Any = None, copy: Any = None) -> Any:
        if isinstance(obj, BaseArray):
            return obj.astype(dtype or obj._dtype, copy=copy is True)  # type: ignore[attr-defined]
        return self.array(obj, dtype, device)

    def from_dlpack(self, x: Any) -> Any:
        return foreign.from_dlpack(x, numpy=True)

    def copy(self, a: Any, out: Any = None) -> Any:
        return self._apply("_copy", a, out=out)

    def _make(self, operator: str, dtype: Any, order: str = "C", **attributes: Any) -> Any:
        _require_c_order(order)
        return self._call(operator, dtype=session.default_dtype if dtype in (None, float) else dtype, **attributes)

    def zeros(self, shape: Any, dtype: Any = None, order: str = "C", ctx: Any = None, **more: Any) -> Any:
        return self._make("_npi_zeros", dtype, order, shape=as_shape(shape), ctx=ctx, **more)

    def ones(self, shape: Any, dtype: Any = None, order: str = "C", ctx: Any = None, **more: Any) -> Any:
        return self._make("_npi_ones", dtype, order, shape=as_shape(shape), ctx=ctx, **more)

    def full(
        self,
        shape: Any,
        fill_value: Any,
        dtype: Any = None,
        order: str = "C",
        ctx: Any = None,
        out: Any = None,
        **more: Any,
    ) -> Any:
        if not is_scalar(fill_value):
            filled = self.broadcast_to(fill_value, as_shape(shape))
            return self.copy(filled if dtype is None else filled.astype(dtype), out)
        dtype = dtype or {bool: "bool", int: "int64"}.get(type(fill_value))
        return self.full_like(self.zeros(shape, dtype, order, ctx, **more), fill_value, out=out)

    def full_like(
        self,
        a: Any,
        fill_value: Any,
        dtype: Any = None,
        order: str = "C",
        ctx: Any = None,
        out: Any = None,
        **more: Any,
    ) -> Any:
        _require_c_order(order)
        return self._apply("_npi_full_like", a, fill_value=float(fill_value), dtype=dtype, ctx=ctx, out=out, **more)

    def zeros_like(self, a: Any, dtype: Any = None, *args: Any, **more: Any) -> Any:
        return self.full_like(a, 0, dtype, *args, **more)

    def ones_like(self, a: Any, dtype: Any = None, *args: Any, **more: Any) -> Any:
        return self.full_like(a, 1, dtype, *args, **more)

    def empty_like(self, prototype: Any, dtype: Any = None, *args: Any, **keywords: Any) -> Any:
        names = ["order", "subok", "shape"] if session.api == 1 else ["device", "order", "subok", "shape"]
        given = by_name("empty_like", names, args, keywords)
        if given.pop("subok", False) or given.pop("shape", None) is not None:
            raise NotImplementedError("empty_like takes neither `subok` nor `shape`")
        return self.zeros_like(prototype, dtype, **given)

    def arange(
        self, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, ctx: Any = None, **more: Any
    ) -> Any:
        if step == 0:
            raise ZeroDivisionError("step cannot be 0")
        low, high = (0, start) if stop is None else (start, stop)
        return self._make(
            "_npi_arange", dtype, start=float(low), stop=float(high), step=float(step or 1), ctx=ctx, **more
        )

    def linspace(
        self,
        start: Any,
        stop: Any,
        num: int = 50,
        endpoint: Any = True,
        retstep: Any = False,
        dtype: Any = None,
        axis: int = 0,
        ctx: Any = None,
        **more: Any,
    ) -> Any:
        if not isinstance(num, Integral) or num < 0 or axis:
            raise MXNetError("linspace needs a whole number of samples that is not negative, and axis=0")
        step = (float(stop) - float(start)) / max(num - 1 if endpoint else num, 1)
        exact = self.arange(num, dtype="float64", ctx=ctx, **more) * step + float(start)
        result = exact.astype(dtype or session.default_dtype)
        return (result, step) if retstep else result

    def logspace(
        self,
        start: Any,
        stop: Any,
        num: int = 50,
        endpoint: Any = True,
        base: Any = 10.0,
        dtype: Any = None,
        axis: int = 0,
        ctx: Any = None,
        **more: Any,
    ) -> Any:
        powers = base ** self.linspace(start, stop, num, endpoint, False, "float64", axis, ctx, **more)
        return powers.astype(dtype or session.default_dtype)

    def indices(self, dimensions: Any, dtype: Any = None, ctx: Any = None, **more: Any) -> Any:
        default = "int32" if session.api == 1 else "int64"
        return self._call("_npi_indices", dimensions=as_shape(dimensions), dtype=dtype or default, ctx=ctx, **more)

    def tril_indices(self, n: int, k: int = 0, m: int | None = None) -> tuple[Any, ...]:
        return tuple(self._call("_npi_tril_indices", n=max(n, 0), k=k, m=max(n if m is None else m, 0)))

    def diag_indices_from(self, arr: Any) -> tuple[Any, ...]:
        if arr.ndim < 2 or len(set(arr.shape)) > 1:
            raise ValueError(f"all of two or more axes must have the same size, but the shape is {arr.shape}")
        return tuple(self.arange(len(arr), dtype="int64") for _ in arr.shape)

    def eye(self, N: int, M: int | None = None, k: int = 0, dtype: Any = None, ctx: Any = None, **more: Any) -> Any:
        return self._make("_npi_eye", dtype, N=N, M=N if M is None else M, k=k, ctx=ctx, **more)

    def tri(self, N: int, M: int | None = None, k: int = 0, dtype: Any = None, ctx: Any = None, **more: Any) -> Any:
        return self.tril(self.ones((N, N if M is None else M), dtype, ctx=ctx, **more), k)

    def identity(self, n: int, dtype: Any = None, ctx: Any = None, **more: Any) -> Any:
        return self.eye(n, dtype=dtype, ctx=ctx, **more)
