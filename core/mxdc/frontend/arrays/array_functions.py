"""The functions of `mx.nd` and `mx.nd.sparse` that symbols have no counterpart of."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mxdc.arrays import CSR, ROW_SPARSE, STYPES, Csr, RowSparse, Spec, to_dtype, to_stype, zeros
from mxdc.frontend.arrays import array_files, foreign
from mxdc.frontend.arrays.classic_functions import ClassicFunctions
from mxdc.frontend.arrays.namespaces import Operators
from mxdc.frontend.arrays.ndarray import BaseSparseNDArray, CSRNDArray, NDArray, RowSparseNDArray
from mxdc.frontend.engine.catalogue import Binding, assemble, input_names, is_watched
from mxdc.frontend.engine.device import Context
from mxdc.frontend.engine.graph_call import GraphFunction
from mxdc.frontend.engine.invoke import call, check_writable, overwrite
from mxdc.frontend.engine.nodes import to_graph
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.structure import as_list
from mxdc.frontend.engine.tensor import BaseArray, array_of, as_shape, dtype_name, plain
from mxdc.ops.base.attributes import parse_bool


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> Any:
    """Return a copy, in float32 unless it is one of MXNet's arrays already or `dtype` says otherwise."""
    if isinstance(source_array, BaseSparseNDArray) or hasattr(type(source_array), "tocsr"):
        value = source_array._data() if isinstance(source_array, BaseArray) else Csr.from_scipy(source_array.copy())
        return array_of(to_dtype(value, dtype_name(dtype or value.dtype)), device=ctx)
    dtype = dtype or (source_array._dtype if isinstance(source_array, BaseArray) else "float32")
    return array_of(np.array(plain(source_array), dtype_name(dtype)), device=ctx)


def waitall() -> None:
    session.backlog.finish()


class CachedOp:
    def __init__(self, sym: Any, flags: Sequence[tuple[str, Any]] | Mapping[str, Any] = (), thread_safe: bool = False):
        static = [parse_bool(str(dict(flags).get(key, False))) for key in ("static_alloc", "static_shape")]
        self._symbol = sym
        self._function = GraphFunction(to_graph(sym._heads), *static)

    def __call__(self, *inputs: Any, out: Any = None, default_ctx: Any = None, default_device: Any = None) -> Any:
        results = self._function(inputs, self._symbol._numpy)
        if is_watched() and session.catalogue is not None:
            session.catalogue.add(self, "CachedOp", "symbol", lambda: self._traced(inputs), minor=True)
        if out is None:
            return results[0] if len(results) == 1 else results
        for target, result in zip(as_list(out), results, strict=True):
            check_writable(target)
            overwrite(target, result)
        return out

    def _traced(self, arrays: Sequence[BaseArray]) -> Any:
        heads = self._symbol._heads
        remaining = iter(arrays)
        inputs = input_names(heads)

        def binding(node: Any) -> Binding:
            array = next(remaining)
            return Binding(node.name, array._spec, None if node.name in inputs else array._data())

        return assemble(heads, binding)


class ClassicArrays(ClassicFunctions):
    NDArray = NDArray
    CachedOp = CachedOp
    array = staticmethod(array)
    waitall = staticmethod(waitall)
    save = staticmethod(array_files.save)
    load = staticmethod(array_files.load)
    from_numpy = staticmethod(foreign.from_numpy)
    from_dlpack = staticmethod(foreign.from_dlpack)
    to_dlpack_for_read = to_dlpack_for_write = staticmethod(foreign.to_dlpack)

    def load_frombuffer(self, buf: Any) -> Any:
        return array_files.from_bytes(buf)

    def empty(self, shape: Any, ctx: Context | None = None, dtype: Any = None, stype: str | None = None) -> Any:
        return self.zeros(shape, ctx, dtype, stype=stype)

    def concatenate(self, arrays: Sequence[Any], axis: int = 0, always_copy: bool = True) -> Any:
        if session.deferring:
            raise AssertionError("nd.concatenate is unsupported in deferred compute mode. Use nd.concat instead.")
        return call("concat", *arrays, dim=axis)

    def moveaxis(self, tensor: Any, source: Any, destination: Any) -> Any:
        marked = np.empty(range(tensor.ndim))  # each axis is as long as its number
        return call("transpose", tensor, axes=np.moveaxis(marked, source, destination).shape)

    def onehot_encode(self, indices: Any, out: Any) -> Any:
        return self._call("one_hot", indices, depth=out.shape[1], out=out)


def _values(source: Any, dtype: Any) -> Any:
    """Unlike dense arrays, sparse ones keep the dtype of a numpy array."""
    return np.array(plain(source), dtype_name(dtype or getattr(source, "dtype", "float32")))


def _positions(source: Any) -> Any:
    return np.array(plain(source)).astype(np.int64)


def _from_parts(value: Csr | RowSparse, device: Context | None) -> Any:
    """Sort the indices, since kernels need them ascending and scripts do not always give them so."""
    keys = [value.indices]
    if isinstance(value, Csr) and value.indptr[-1] == len(value.indices) and (np.diff(value.indptr) >= 0).all():
        keys.append(np.searchsorted(value.indptr, np.arange(len(value.indices)), "right"))
    order = np.lexsort(keys)
    reordered = bool((np.diff(order) < 0).any()) and len(value.data) == len(order)
    if reordered:
        value.data = value.data[order]
        value.indices = value.indices[order]
    result = array_of(value, device=device)
    result._reordered = value if reordered else None
    return result


class SparseArrays(Operators):
    BaseSparseNDArray = BaseSparseNDArray
    CSRNDArray = CSRNDArray
    RowSparseNDArray = RowSparseNDArray
    array = staticmethod(array)

    def zeros(self, stype: str, shape: Any, ctx: Context | None = None, dtype: Any = None) -> Any:
        if stype not in STYPES:
            raise ValueError(f"unknown storage type {stype!r}; there are {', '.join(STYPES)}")
        return array_of(zeros(Spec(as_shape(shape), dtype_name(dtype or "float32"), stype)), device=ctx)

    empty = zeros

    def _converted(self, source: Any, stype: str, shape: Any, ctx: Context | None, dtype: Any) -> Any:
        if isinstance(source, tuple):  # a shape
            source = self.zeros(stype, source, dtype=dtype)
        is_sparse = isinstance(source, BaseSparseNDArray) or hasattr(type(source), "tocsr")
        value = array(source, dtype=dtype)._data() if is_sparse else _values(source, dtype)
        if shape is not None and tuple(shape) != value.shape:
            raise ValueError(f"Shape mismatch detected. {shape} v.s. {value.shape}")
        return array_of(to_stype(value, stype), device=ctx)

    def csr_matrix(self, arg1: Any, shape: Any = None, ctx: Context | None = None, dtype: Any = None) -> Any:
        if isinstance(arg1, tuple) and len(arg1) == 3:
            data = _values(arg1[0], dtype)
            indices = _positions(arg1[1])
            indptr = _positions(arg1[2])
            shape = shape or (len(indptr) - 1, int(indices.max()) + 1)
            return _from_parts(Csr(data, indices, indptr, as_shape(shape)), ctx)
        if isinstance(arg1, tuple) and isinstance(arg1[1], tuple):
            from scipy.sparse import coo_matrix

            arg1 = coo_matrix((_values(arg1[0], dtype), tuple(map(_positions, arg1[1]))), shape)
        return self._converted(arg1, CSR, shape, ctx, dtype)

    def row_sparse_array(self, arg1: Any, shape: Any = None, ctx: Context | None = None, dtype: Any = None) -> Any:
        if isinstance(arg1, tuple) and not isinstance(arg1[0], int | np.integer):
            data = _values(arg1[0], dtype)
            indices = _positions(arg1[1])
            if not (shape or len(indices)):
                raise ValueError("unable to infer the shape of a row_sparse array without rows")
            shape = shape or (int(indices.max()) + 1, *data.shape[1:])
            return _from_parts(RowSparse(data.reshape(len(indices), *shape[1:]), indices, as_shape(shape)), ctx)
        return self._converted(arg1, ROW_SPARSE, shape, ctx, dtype)

    def _elementwise(self, name: str, lhs: Any, rhs: Any) -> Any:
        if isinstance(lhs, BaseArray) and isinstance(rhs, BaseArray) and lhs.shape == rhs.shape:
            return call(f"elemwise_{name}", lhs, rhs)
        import operator

        return getattr(operator, "truediv" if name == "div" else name)(lhs, rhs)

    def add(self, lhs: Any, rhs: Any) -> Any:
        return self._elementwise("add", lhs, rhs)

    def subtract(self, lhs: Any, rhs: Any) -> Any:
        return self._elementwise("sub", lhs, rhs)

    def multiply(self, lhs: Any, rhs: Any) -> Any:
        return self._elementwise("mul", lhs, rhs)

    def divide(self, lhs: Any, rhs: Any) -> Any:
        return self._elementwise("div", lhs, rhs)
