"""Looking rows up in a table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from mxdc.arrays import CSR, DENSE, ROW_SPARSE, Array, Spec, sum_rows, to_dense
from mxdc.ir.shapes import Shape
from mxdc.ops.base.attributes import DType, attr
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.op import BoundCall, Domain, Op
from mxdc.ops.base.scope import OpError, Scope, ShapeScope
from mxdc.ops.common.sparse_patterns import rows_of
from mxdc.ops.tensor.indexing import positions, scatter_rows


class Embedding(Op, name="Embedding", aliases=["_npx_embedding", "_sparse_Embedding"]):
    input_dim: int = attr(min=1)
    output_dim: int = attr(min=1)
    dtype: DType = "float32"  # of a weight that nothing else describes
    sparse_grad: bool = False

    inputs = ["data", "weight"]
    own_dtype = no_gradient = keeps = ["data"]
    widens = False  # that would copy the whole table

    def prepare(self) -> None:
        self.makes_sparse = self.sparse_grad

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {0: range(self.input_dim)}

    def infer_shape(self, s: ShapeScope) -> None:
        s.input(1, (self.input_dim, self.output_dim))
        if s.inputs[0] is not None:
            s.output((*s.inputs[0], self.output_dim))
        if s.outputs[0]:
            s.input(0, s.outputs[0][:-1])

    def mixed_axes(self, rank: int) -> Sequence[int]:
        return []

    def infer_dtype(self, s: Scope[str]) -> None:
        if s.same([1]) is None and self.dtype != "float32":
            s.input(1, self.dtype)

    def infer_storage(self, s: Scope[str]) -> None:
        if s.inputs[1] == CSR:
            raise OpError("its weight is csr, but must be dense or row_sparse")
        if s.inputs == [DENSE, ROW_SPARSE]:
            s.output(DENSE)

    def _rows(self, data: Array) -> Array:
        return positions(data.reshape(data.size), self.input_dim, "clip")

    def compute(self, data: Array, weight: Array) -> Array:
        return rows_of(weight, self._rows(data)).reshape(*data.shape, self.output_dim)

    compute_sparse = compute

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        data, weight = inputs
        rows = out[0].reshape(-1, self.output_dim)
        return lambda: weight.take(self._rows(data), 0, rows, "clip")  # the default mode would buffer the result

    def gradient(self, g: Given) -> Array:
        return None, scatter_rows(g.dy, self._rows(g.x), g.inputs[1].shape)

    def bind_gradient(self, g: Given, out: Sequence[Array]) -> BoundCall | None:
        def scatter() -> None:
            rows = self.sparse_gradient(g)[1]
            out[1].fill(0)
            out[1][rows.indices] = rows.data

        return scatter

    def gradient_storage(self, s: Scope[str], dys: Sequence[str | None], inputs: Sequence[Spec]) -> None:
        if s.outputs[1] == ROW_SPARSE or (self.makes_sparse and s.outputs[1] is None):
            s.output(ROW_SPARSE, 1)

    def sparse_gradient(self, g: Given) -> Array:
        rows = to_dense(g.dy).reshape(-1, self.output_dim)
        wide = rows.astype("float32") if rows.dtype == "float16" else rows
        return None, sum_rows(wide, self._rows(to_dense(g.x)), g.inputs[1].shape)


class SparseEmbedding(Embedding, name="_contrib_SparseEmbedding"):
    backward_name = "_backward_SparseEmbedding"
    hints = ["deterministic"]

    def prepare(self) -> None:
        self.makes_sparse = True
