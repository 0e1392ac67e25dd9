"""Operators that exist for the sake of sparse storage."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal

from mxdc.arrays import CSR, DENSE, ROW_SPARSE, Array, RowSparse, Sparse, Spec, to_dense, to_stype
from mxdc.ir.shapes import Shape
from mxdc.lazy import np
from mxdc.ops.base.attributes import attr
from mxdc.ops.base.context import Given
from mxdc.ops.base.op import Domain, Op
from mxdc.ops.base.scope import OpError, Scope, ShapeScope
from mxdc.ops.common.elementwise import DIVIDE
from mxdc.ops.common.sparse_patterns import locate, rows_of, values_at
from mxdc.ops.math.binary import Binary
from mxdc.ops.math.sums import Copy
from mxdc.ops.tensor.indexing import below


class CastStorage(Copy, name="cast_storage", aliases=["_sparse_cast_storage"]):
    stype: Literal["csr", "default", "row_sparse"]

    idle_in_prediction = False

    def prepare(self) -> None:
        self.makes_sparse = self.stype != DENSE

    def infer_storage(self, s: Scope[str]) -> None:
        if self.makes_sparse or s.inputs[0] != DENSE:
            s.output(self.stype)

    def compute_sparse(self, data: Array) -> Array:
        return to_stype(data, self.stype)


class Retain(Op, name="_sparse_retain"):
    """The listed rows of a row_sparse array; the others become zero."""

    inputs = ["data", "indices"]
    own_dtype = no_gradient = keeps = ["indices"]
    makes_sparse = True
    widens = False

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return below(shapes[0][0], 1)

    def infer_shape(self, s: ShapeScope) -> None:
        s.same([0])

    def infer_storage(self, s: Scope[str]) -> None:
        if s.inputs != [ROW_SPARSE, DENSE]:
            raise OpError(
                f"its inputs are {' and '.join(map(str, s.inputs))}, but must be row_sparse and dense",
                help="give the variable's storage type with --stype NAME=row_sparse",
            )
        s.output(ROW_SPARSE)

    def _rows(self, indices: Array, count: int) -> Array:
        rows = np.unique(indices.astype(np.int64))
        return rows[(rows >= 0) & (rows < count)]

    def compute_sparse(self, data: Array, indices: Array) -> Array:
        rows = self._rows(indices, data.shape[0])
        if isinstance(data, RowSparse):
            rows = rows[locate(data.indices, rows)[0]]
        return RowSparse(rows_of(data, rows), rows, data.shape)

    def compute(self, data: Array, indices: Array) -> Array:
        return self.compute_sparse(data, indices).to_dense()

    def gradient(self, g: Given) -> Array:
        return self.compute(g.dy, g.inputs[1])

    def gradient_storage(self, s: Scope[str], dys: Sequence[str | None], inputs: Sequence[Spec]) -> None:
        if dys[0] != CSR:
            s.output(ROW_SPARSE)

    def sparse_gradient(self, g: Given) -> Array:
        return self.compute_sparse(g.dy, g.inputs[1])


class ScatterDivide(Binary, name="_scatter_elemwise_div"):
    """Divides the stored values of a row_sparse `lhs` alone."""

    function = DIVIDE

    def infer_storage(self, s: Scope[str]) -> None:
        if s.inputs[0] == ROW_SPARSE:
            s.output(ROW_SPARSE)

    def compute_sparse(self, lhs: Array, rhs: Array) -> Array:
        alike = not isinstance(rhs, Sparse) or rhs.stype == lhs.stype
        return lhs.with_data(self.function(lhs.data, values_at(rhs if alike else to_dense(rhs), lhs)))


class CountStored(Op, name="_contrib_getnnz"):
    axis: int | None = attr(None, min=0, max=1)

    gradient_kind = "zero"

    def infer_shape(self, s: ShapeScope) -> None:
        shape = s.rank(0, 2)
        s.output((1,) if self.axis is None else (shape[1 - self.axis],))

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output("int64")

    def infer_storage(self, s: Scope[str]) -> None:
        if s.inputs[0] == CSR:
            s.output(DENSE)

    def compute(self, data: Array) -> Array:
        return np.asarray(np.count_nonzero(data, self.axis))

    def compute_sparse(self, data: Array) -> Array:
        if self.axis is None:
            return np.array([len(data.data)])
        return np.diff(data.indptr) if self.axis else np.bincount(data.indices, minlength=data.shape[1])
