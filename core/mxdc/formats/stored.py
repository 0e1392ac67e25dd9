"""An array in a file: described at once, read only when its values are needed."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

from mxdc.arrays import (
    CSR,
    DTYPES,
    FLOATS,
    Array,
    Csr,
    RowSparse,
    Sparse,
    Spec,
    dtype_of,
    spec_of,
    stored_values,
    to_dtype,
)
from mxdc.diagnostics import MxdcError
from mxdc.formats.files import Bytes, FileBytes
from mxdc.lazy import np


class Stored:
    """`spec.dtype` may be bfloat16, which numpy lacks: such values load as float32, exactly."""

    __slots__ = ("_read", "_value", "numpy_shapes", "read_rows", "source", "spec")

    def __init__(
        self,
        spec: Spec,
        read: Callable[[], Array],
        source: str,
        numpy_shapes: bool = False,
        read_rows: Callable[[int, int], Array] | None = None,
    ) -> None:
        self.spec = spec
        self._read = read
        self.read_rows = read_rows  # It reads a range of the first axis, where the format allows that.
        self.source = source
        self.numpy_shapes = numpy_shapes  # MXNet saved it in numpy mode, and loads it only in that mode
        self._value: Array = None

    @staticmethod
    def of(value: Any, source: str = "the value given") -> Stored:
        """Wrap a numpy array, a scipy sparse matrix, a sparse value of ours, or anything that numpy converts.

        The result shares the value's memory.
        """
        if isinstance(value, Stored):
            return value
        if hasattr(value, "tocsr"):
            value = Csr.from_scipy(value)
        elif not isinstance(value, Sparse):
            try:
                value = np.asarray(value)
            except ValueError as error:
                raise MxdcError("bad-value", f"{source} is not an array: {error}") from None
            value = value.astype(value.dtype.newbyteorder("="), copy=False)
        if dtype_of(value) not in DTYPES:
            raise MxdcError("bad-value", f"{source} has the dtype {value.dtype}, which MXNet does not have")
        spec = spec_of(value)
        if spec.dtype == "bfloat16":
            value = to_dtype(value, "float32")
        stored = Stored(spec, lambda: value, source)
        stored._value = value
        return stored

    @staticmethod
    def copy_of(value: Any, source: str) -> Stored:
        """Like `of`, but later changes to `value` have no effect. A `Stored` is not copied."""
        if isinstance(value, Stored):
            return value
        shared = Stored.of(value, source)
        return _holding(shared.spec, deepcopy(shared.load()), source, False)

    def __reduce__(self) -> tuple[Any, ...]:
        return _holding, (self.spec, self.load(), self.source, self.numpy_shapes)

    @property
    def loaded_spec(self) -> Spec:
        return self.spec._replace(dtype="float32") if self.spec.dtype == "bfloat16" else self.spec

    def load(self) -> Array:
        """The value, which is read once and must not be written to."""
        if self._value is None:
            self._value = _read_only(self._read())
        return self._value

    def read(self) -> Array:
        """The value, without keeping it."""
        return self._read() if self._value is None else self._value


def _holding(spec: Spec, value: Array, source: str, numpy_shapes: bool) -> Stored:
    return Stored(spec, partial(_read_only, value), source, numpy_shapes)


def _read_only(value: Array) -> Array:
    if not isinstance(value, Sparse):
        value.setflags(write=False)
    return value


def cast_checked(value: Array, dtype: str, place: str | Callable[[int], str], is_parsed: bool = False) -> Array:
    """Convert a user's value, but refuse one that would wrap around, lose its fraction or become infinite.

    `place` names the value, or one of its elements by flat index. Text `is_parsed` as float64, which rounds
    integers from 2**53 on.
    """
    if dtype_of(value) == dtype:
        return value
    with np.errstate(all="ignore"):
        result = to_dtype(value, dtype)
    before, after = stored_values(value), stored_values(result)
    is_lost = np.isinf(after) & np.isfinite(before) if dtype in FLOATS else after != before
    if is_parsed and dtype not in FLOATS:
        is_lost |= np.abs(before) >= 2**53
    if is_lost.any():
        index = int(is_lost.argmax())
        what = place if isinstance(place, str) else place(index)
        message = f"{what} holds {before.flat[index].item():.15g}, which does not fit the dtype {dtype}"
        if after.flat[index] == before.flat[index]:
            raise MxdcError("bad-value", f"{what} holds an integer too long to read exactly", help="save it as .npy")
        raise MxdcError("bad-value", message, help="round or scale the values first, or choose another --dtype")
    return result


def from_buffer(data: Bytes, offset: int, spec: Spec) -> Array:
    """Little-endian values in C order. Bytes that are in memory are not copied where alignment allows."""
    dtype = {"bfloat16": "uint16", "bool": "uint8"}.get(spec.dtype, spec.dtype)
    as_stored = np.dtype(dtype).newbyteorder("<")
    if isinstance(data, FileBytes):
        array = np.empty(spec.size, as_stored)
        data.fill(array.view(np.uint8), offset)
    else:
        array = np.frombuffer(data, as_stored, spec.size, offset if spec.size else 0)
    array = array.astype(dtype, copy=not array.flags.aligned)
    if spec.dtype == "bfloat16":
        array = (array.astype(np.uint32) << 16).view(np.float32)
    return (array != 0 if spec.dtype == "bool" else array).reshape(spec.shape)


def to_buffer(array: Array, dtype: str) -> Array:
    """The inverse of `from_buffer`: the bytes, as a flat uint8 array."""
    array = np.ascontiguousarray(array).reshape(-1)
    if dtype == "bfloat16":
        array = (array.view(np.uint32) >> 16).astype(np.uint16)
    return array.astype(array.dtype.newbyteorder("<"), copy=False).view(np.uint8)


def checked_sparse(spec: Spec, data: Array, indices: Array, indptr: Array | None, what: str) -> Sparse:
    """Build a sparse value from a file's parts, after checking that they fit each other."""
    damaged = MxdcError("bad-file", f"{what} is damaged: its {spec.stype} indices do not fit its shape")
    parts = [indices] if indptr is None else [indices, indptr]
    if any(part.ndim != 1 or part.dtype.kind not in "iu" for part in parts) or not spec.shape:
        raise damaged
    indices = indices.astype(np.int64)
    if spec.stype == CSR:
        if spec.ndim != 2 or indptr is None or data.shape != indices.shape:
            raise damaged
        indptr = indptr.astype(np.int64) if len(indptr) else np.zeros(spec.shape[0] + 1, np.int64)
        if len(indptr) != spec.shape[0] + 1 or indptr[0] or indptr[-1] != len(data) or (np.diff(indptr) < 0).any():
            raise damaged
        if ((indices < 0) | (indices >= spec.shape[1])).any():
            raise damaged
        matrix = Csr(data, indices, indptr, spec.shape)
        if ((np.diff(indices) > 0) | (np.diff(matrix.rows()) > 0)).all():
            return matrix
        ordered = Csr.from_scipy(matrix.to_scipy())
        return ordered.with_data(ordered.data.astype(data.dtype))
    if not len(indices):
        data = np.zeros((0, *spec.shape[1:]), data.dtype)
    outside = (indices < 0) | (indices >= spec.shape[0])
    if data.shape != (len(indices), *spec.shape[1:]) or outside.any() or (np.diff(indices) <= 0).any():
        raise damaged
    return RowSparse(data, indices, spec.shape)
