"""The arrays that scripts hold: classic, sparse and numpy-like."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from mxdc.arrays import CSR, DENSE, ROW_SPARSE, Spec, to_stype, zeros
from mxdc.formats.stored import checked_sparse
from mxdc.frontend.arrays import foreign, indexing
from mxdc.frontend.arrays.methods import ClassicMethods, NumpyMethods
from mxdc.frontend.arrays.namespaces import operator_function
from mxdc.frontend.engine.device import Context
from mxdc.frontend.engine.errors import MXNetError, mxnet_errors
from mxdc.frontend.engine.gradients import backward
from mxdc.frontend.engine.invoke import call, check_writable, invoke, is_tracked, overwrite
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.structure import by_name
from mxdc.frontend.engine.tape import Leaf, Step, leaf_of, link_of
from mxdc.frontend.engine.tensor import BaseArray, array_of, dtype_name, plain, wrap
from mxdc.frontend.engine.values import Contents


class NDArray(ClassicMethods, BaseArray, stype=DENSE):
    __module__ = "mxnet.ndarray.ndarray"
    __hash__ = object.__hash__
    writable = True

    @property
    def dtype(self) -> Any:
        return np.dtype(self._dtype).type

    @property
    def context(self) -> Context:
        return self._device

    ctx = device = context

    # ---- Reading values

    def _read(self, how: str = "value") -> Any:
        if session.recorder is not None:
            session.recorder.read(self, how)
        return self._dense()

    def asnumpy(self) -> Any:
        return np.array(self._read())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._read(), dtype)

    def asscalar(self) -> Any:
        if self.size != 1:
            raise ValueError("The current array is not a scalar")
        return self._read().reshape(-1)[0]

    def __float__(self) -> float:
        return float(self.asscalar())

    def __int__(self) -> int:
        return int(self.asscalar())

    def __bool__(self) -> bool:
        if self.size > 1:
            raise ValueError("The truth value of an NDArray with multiple elements is ambiguous.")
        return bool(self._read("branch").any())

    def wait_to_read(self) -> None:
        self._data()

    to_dlpack_for_read = to_dlpack_for_write = foreign.to_dlpack

    def __dlpack__(self, **options: Any) -> Any:
        return foreign.lent(self).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return foreign.DLPACK_CPU

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        values = f"{self._data()}\n" if self.stype == DENSE else ""
        return f"\n{values}<{type(self).__name__} {'x'.join(map(str, self.shape))} @{self._device}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return array_of, (self._snapshot().get(), self._numpy, self._device)

    def __copy__(self) -> Any:
        return self.__deepcopy__({})

    def __deepcopy__(self, _: object) -> Any:
        return wrap(self._snapshot(), self._numpy, self._device)

    # ---- Parts and shapes

    def __getitem__(self, key: Any) -> Any:
        return indexing.get_item(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        indexing.set_item(self, key, value)

    def slice_assign(self, rhs: Any, begin: Any, end: Any, step: Any) -> Any:
        self[tuple(map(slice, begin, end, step or [None] * len(begin)))] = rhs
        return self

    def slice_assign_scalar(self, value: float, begin: Any, end: Any, step: Any) -> Any:
        return self.slice_assign(value, begin, end, step)

    def _as_view(self, result: Any) -> Any:
        return indexing.view(self, 0, result.shape, lambda: result)

    def reshape(self, *args: Any, **keywords: Any) -> Any:
        try:
            return self._as_view(super().reshape(*args, **keywords))
        except MXNetError as error:
            if "Error in operator Reshape" not in str(error):
                raise
            raise ValueError(f"Cannot reshape array of size {self.size}. {error}") from None

    def broadcast_to(self, shape: Any) -> Any:
        data = self if len(shape) <= self.ndim else self.reshape((1,) * (len(shape) - self.ndim) + self.shape)
        return call("broadcast_to", data, shape=tuple(shape))

    def _rearranged(self, operator: str, inplace: bool, **attributes: Any) -> Any:
        result = call(operator, self, **attributes)
        return self._as_view(result) if inplace else result

    def expand_dims(self, axis: int, inplace: bool = False) -> Any:
        return self._rearranged("expand_dims", inplace, axis=axis)

    def squeeze(self, axis: Any = None, inplace: bool = False) -> Any:
        return self._rearranged("_npi_squeeze" if self._numpy else "squeeze", inplace, axis=axis)

    def flatten(self, inplace: Any = False) -> Any:
        return self._rearranged("flatten", inplace)

    @property
    def T(self) -> Any:
        return self if self.ndim < 2 else call("transpose", self)

    # ---- Copies and conversions

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        name = dtype._dtype if isinstance(dtype, BaseArray) else dtype_name(dtype)
        if name == self._dtype and not copy:
            return self
        result = call("Cast", self, dtype=name)
        return result if self.stype == DENSE else result.tostype(self.stype)

    def copyto(self, other: Any) -> Any:
        if isinstance(other, Context):
            if is_tracked(self):
                return invoke("_copyto", [self], device=other)
            return wrap(self._snapshot(), self._numpy, other)
        if not isinstance(other, BaseArray):
            raise TypeError(f"copyto does not support type {type(other)}")
        check_writable(other)
        overwrite(other, self.astype(other._dtype, copy=False).copy())
        return other

    def copy(self, order: str = "C") -> Any:
        if order != "C":
            raise NotImplementedError("only C order is supported")
        return self.copyto(self._device)

    def as_in_context(self, context: Context) -> Any:
        return self if context == self._device else self.copyto(context)

    as_in_ctx = to_device = as_in_context

    def tostype(self, stype: str) -> Any:
        if stype == CSR and self.ndim != 2:
            raise ValueError(f"To convert to a CSR, the NDArray should be 2 Dimensional. Current shape is {self.shape}")
        if {stype, self.stype} == {CSR, ROW_SPARSE}:
            raise ValueError(f"cast_storage from {self.stype} to {stype} is not supported")
        return call("cast_storage", self, stype=stype)

    def _as_kind(self, numpy: bool) -> Any:
        if numpy == self._numpy:
            return self
        twin = self._alias(numpy)
        twin._link = self._link
        twin._recorded = self._recorded
        twin._parameter = self._parameter
        if session.recorder is not None:
            session.recorder.bind([twin], [session.recorder.entry(self)])
        return twin

    def as_np_ndarray(self) -> Any:
        return self._as_kind(True)

    def as_nd_ndarray(self) -> Any:
        return self._as_kind(False)

    # ---- Autograd

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        grad = array_of(zeros(Spec(self.shape, self._dtype, stype or self.stype)), self._numpy, self._device)
        link = link_of(self)
        if session.api == 2 and link is not None and isinstance(link[0], Step):  # 1.x cuts the history here
            self._retained = link[0].retained[link[1]] = Leaf(grad, grad_req)
        else:
            self._link = (Leaf(grad, grad_req), 0)
            self._retained = None

    @property
    def grad(self) -> Any:
        leaf = leaf_of(self) or self._retained
        return None if leaf is None or leaf.req == "null" else leaf.grad

    def drop_grad(self) -> None:
        if leaf_of(self) is not None:
            self._link = None
        elif self._retained is not None and self._link is not None and isinstance(self._link[0], Step):
            del self._link[0].retained[self._link[1]]
            self._retained = None

    def detach(self) -> Any:
        twin = self._alias()
        if session.recorder is not None:
            with session.using(recording=False):
                twin._recorded = call("BlockGrad", self)._recorded
        return twin

    def backward(self, out_grad: Any = None, retain_graph: bool = False, train_mode: bool = True) -> None:
        backward([self], [out_grad], retain_graph, train_mode)


class BaseSparseNDArray(NDArray):
    _reordered: Any = None  # its first value, if the script gave the indices out of order

    def _part(self, name: str) -> Any:
        return wrap(Contents(getattr(self._snapshot().get(), name), shared=True), device=self._device)

    @property
    def data(self) -> Any:
        return self._part("data")

    @property
    def indices(self) -> Any:
        return self._part("indices")

    def todense(self) -> Any:
        return self.tostype(DENSE)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not (isinstance(key, slice) and key == slice(None)):
            raise ValueError(f"Assignment with slice for {type(self).__name__} is not implemented yet.")
        check_writable(self)
        if isinstance(value, BaseArray):
            overwrite(self, value)
        elif np.isscalar(value) and value == 0:
            self._store(zeros(self._spec))
        else:
            self._store(to_stype(np.broadcast_to(plain(value), self.shape).copy(), self.stype))

    def check_format(self, full_check: bool = True) -> None:
        value = self._data()
        with mxnet_errors():
            checked = checked_sparse(self._spec, value.data, value.indices, getattr(value, "indptr", None), "the array")
        if value is self._reordered or not np.array_equal(checked.indices, value.indices):
            raise MXNetError("the array's indices are not in ascending order")


class CSRNDArray(BaseSparseNDArray, stype=CSR):
    @property
    def indptr(self) -> Any:
        return self._part("indptr")

    def asscipy(self) -> Any:
        from scipy.sparse import csr_matrix

        return csr_matrix(self._data().to_scipy(), copy=True)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple) and len(key) == 1:
            key = key[0]
        if isinstance(key, int | np.integer):
            key = slice(key, key + 1 or None)
        if not isinstance(key, slice) or key.step is not None:
            raise ValueError("CSRNDArray only supports continuous slicing on axis 0")
        return self if key == slice(None) else call("slice", self, begin=(key.start,), end=(key.stop,))


class RowSparseNDArray(BaseSparseNDArray, stype=ROW_SPARSE):
    def __getitem__(self, key: Any) -> Any:
        if not (isinstance(key, slice) and key == slice(None)):
            raise ValueError("RowSparseNDArray only supports [:] for __getitem__")
        return self

    def retain(self, *args: Any, **keywords: Any) -> Any:
        return operator_function("_sparse_retain")(self, *args, **keywords)


class ndarray(NumpyMethods, NDArray, stype=DENSE):
    __module__ = "mxnet.numpy"
    __hash__ = object.__hash__

    @property
    def dtype(self) -> Any:
        return np.dtype(self._dtype)

    @property
    def itemsize(self) -> int:
        return int(self.dtype.itemsize)

    def reshape(self, *args: Any, **keywords: Any) -> Any:
        return self._as_view(NumpyMethods.reshape(self, *args, **keywords))

    def flatten(self, order: Any = "C") -> Any:
        return NumpyMethods.reshape(self, -1, order=order)

    def astype(self, dtype: Any, *args: Any, **keywords: Any) -> Any:
        given = by_name("astype", ("order", "casting", "subok", "copy"), args, keywords)
        copy = given.pop("copy", True)
        for key, value in given.items():
            if value not in {"order": ("K", "C", None), "casting": ("unsafe",), "subok": (True,)}.get(key, ()):
                raise ValueError(f"astype does not support {key}={value!r}")
        return super().astype(dtype, copy)

    def as_in_ctx(self, ctx: Context) -> Any:
        return self.as_in_context(ctx)

    def to_device(self, device: Context) -> Any:
        return self.as_in_context(device)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = (), **options: Any) -> Any:
        """numpy's functions and operators give our arrays. `total += array` writes into numpy's own."""
        name = ufunc.__name__
        is_ours = method == "__call__" and hasattr(np, name) and not options and len(out) <= 1
        if is_ours and all(isinstance(each, ndarray) for each in out):
            return getattr(self._functions, name)(*inputs, **({"out": out[0]} if out else {}))
        if any(isinstance(each, BaseArray) for each in out):
            return NotImplemented
        return getattr(ufunc, method)(*plain(inputs), **({"out": out} if out else {}), **options)

    def item(self, *index: Any) -> Any:
        return self._read().item(*index)

    def tolist(self) -> Any:
        return self._read().tolist()

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return int(self)

    def __format__(self, spec: str) -> str:
        return (
            format(self._data().item(), spec) if self.size == 1 and (spec or not self.ndim) else format(str(self), spec)
        )

    def _label(self, separator: str) -> str:
        return "" if self._device.device_type == "cpu" else f"{separator}{self._device}"

    def __repr__(self) -> str:
        text = np.array2string(self._data(), separator=", ", prefix="array(")
        dtype = "" if self._dtype in ("float32", "bool") else f", dtype={self._dtype}"
        return f"array({text}{dtype}{self._label(', device=')})"

    def __str__(self) -> str:
        return f"{self._data()}{self._label(' @')}"
