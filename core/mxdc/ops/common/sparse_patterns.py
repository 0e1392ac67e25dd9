"""Work on the stored positions of sparse values, and the storage rules that many operators share."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from mxdc.arrays import DENSE, Array, Csr, RowSparse, Sparse, Spec
from mxdc.lazy import np
from mxdc.ops.base.op import Op
from mxdc.ops.base.scope import Scope


def _keys(value: Array) -> Array:
    """Return one ascending key for each stored row or value."""
    return value.rows() * value.shape[1] + value.indices if isinstance(value, Csr) else value.indices


def csr_from_rows(data: Array, rows: Array, columns: Array, shape: tuple[int, ...]) -> Csr:
    """Build a CSR matrix from coordinates that are already in row-major order."""
    return Csr(data, columns, np.searchsorted(rows, np.arange(shape[0] + 1)), shape)


def _zeros_at(keys: Array, like: Array) -> Sparse:
    data = np.zeros((len(keys), *like.data.shape[1:]), like.dtype)
    if isinstance(like, RowSparse):
        return RowSparse(data, keys, like.shape)
    rows, columns = np.divmod(keys, max(like.shape[1], 1))
    return csr_from_rows(data, rows, columns, like.shape)


def union(*values: Array) -> Sparse:
    """Return a value that stores a zero wherever any of these values, all of one storage type, stores something."""
    return _zeros_at(reduce(np.union1d, map(_keys, values)), values[0])


def intersection(first: Array, second: Array) -> Sparse:
    return _zeros_at(np.intersect1d(_keys(first), _keys(second), assume_unique=True), first)


def locate(stored: Array, wanted: Array) -> tuple[Array, Array]:
    """Which of the `wanted` keys are among the ascending `stored` ones, and the position of each that is."""
    positions: Array = np.searchsorted(stored, wanted)
    found = positions < len(stored)
    found[found] = stored[positions[found]] == wanted[found]
    return found, positions[found]


def _stored_at(value: Array, keys: Array) -> Array:
    found, positions = locate(_keys(value), keys)
    data = np.zeros((len(keys), *value.data.shape[1:]), value.dtype)
    data[found] = value.data[positions]
    return data


def rows_of(value: Array, rows: Array) -> Array:
    """These rows of a dense or row_sparse value, as a dense array."""
    return _stored_at(value, rows) if isinstance(value, RowSparse) else value.take(rows, axis=0)


def values_at(value: Array, pattern: Array) -> Array:
    """Return `value` at the positions that `pattern` stores. It has the same storage type, or is dense."""
    if isinstance(value, Sparse):
        return value.data if value is pattern else _stored_at(value, _keys(pattern))
    value = np.broadcast_to(value, pattern.shape)
    return value[pattern.rows(), pattern.indices] if isinstance(pattern, Csr) else value[pattern.indices]


def csr_rows(matrix: Csr, rows: Array) -> Csr:
    """The matrix of these rows, in this order."""
    starts = matrix.indptr[rows]
    lengths = matrix.indptr[rows + 1] - starts
    indptr = np.concatenate(([0], np.cumsum(lengths)))
    positions = np.repeat(starts - indptr[:-1], lengths) + np.arange(indptr[-1])
    return Csr(matrix.data[positions], matrix.indices[positions], indptr, (len(rows), matrix.shape[1]))


def keep_storage(s: Scope[str]) -> None:
    """The storage rule of an operator that maps zero to zero."""
    if s.inputs[0] != DENSE:
        s.output(s.inputs[0])


class GradientKeepsStorage(Op):
    """Every input's gradient has the storage type of the incoming one."""

    def gradient_storage(self, s: Scope[str], dys: Sequence[str | None], inputs: Sequence[Spec]) -> None:
        if dys[0] != DENSE:
            for index in range(len(inputs)):
                s.output(dys[0], index)
