"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Literal

from mxdc.arrays import CSR, DENSE, ROW_SPARSE, Array, Csr, RowSparse, Sparse, Spec, stype_of, to_dense
from mxdc.ir.shapes import UNKNOWN, Shape, merge_shapes, shape_text
from mxdc.lazy import np
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.op import BoundCall, Op, in_order
from mxdc.ops.base.parallel import ParallelAxis, broadcast_axes
from mxdc.ops.base.scope import OpError, Scope, ShapeScope
from mxdc.ops.common.axes import broadcast, require_rank, sum_to, transposed
from mxdc.ops.common.sparse_patterns import csr_from_rows, rows_of


def require_contraction(lhs: Shape, rhs: Shape, left: int, right: int) -> None:
    if left != right:
        raise OpError(
            f"it multiplies {shape_text(lhs)} by {shape_text(rhs)}, but the summed sizes, {left} and {right}, differ"
        )


class Product(Op):
    """Two operands, seen as stacks of matrices of which either may be stored transposed."""

    inputs = ["lhs", "rhs"]
    keeps = ["lhs", "rhs"]
    keeps_for = {"lhs": ["rhs"], "rhs": ["lhs"]}
    _flips: tuple[bool, bool] = (False, False)

    def stacks(self, lhs: Shape, rhs: Shape) -> tuple[Shape, Shape]:
        """The operands' shapes as stacks of matrices, before any transposition."""
        return lhs, rhs

    def operand_layout(self, lhs: Shape, rhs: Shape) -> tuple[Shape, Shape, Shape, int]:
        """The stacks of both operands and of the result, and the length of each sum."""
        a, b = self.stacks(lhs, rhs)
        rows, left = a[:-3:-1] if self._flips[0] else a[-2:]
        right, columns = b[:-3:-1] if self._flips[1] else b[-2:]
        require_contraction(lhs, rhs, left, right)
        return a, b, (*broadcast(a[:-2], b[:-2]), rows, columns), left

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return prod(outputs[0]) * self.operand_layout(*inputs)[3]

    def _operands(self, lhs: Array, rhs: Array) -> tuple[Array, Array, Shape]:
        a, b, result, _ = self.operand_layout(lhs.shape, rhs.shape)
        return transposed(lhs.reshape(a), self._flips[0]), transposed(rhs.reshape(b), self._flips[1]), result

    def compute(self, lhs: Array, rhs: Array) -> Array:
        a, b, _ = self._operands(lhs, rhs)
        return (a @ b).reshape(self.output_shape(lhs.shape, rhs.shape))

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        a, b, result = self._operands(*inputs)
        return partial(np.matmul, a, b, out[0].reshape(result))

    def _factors(self, g: Given, index: int) -> tuple[Array, Array, Shape]:
        """The two stacks whose product is the gradient of one operand, and that operand's own stack."""
        *stacks, result, _ = self.operand_layout(g.inputs[0].shape, g.inputs[1].shape)
        own = self._flips[index]
        dy = transposed(g.dy.reshape(result), self._flips[index])
        other = transposed(g.inputs[1 - index].reshape(stacks[1 - index]), self._flips[1 - index] == own)
        return (dy, other, stacks[index]) if index == own else (other, dy, stacks[index])

    def gradient(self, g: Given) -> Array:
        grads: list[Array] = [None, None]
        for index in (0, 1):
            if g.wanted[index]:
                first, second, stack = self._factors(g, index)
                grads[index] = sum_to(first @ second, stack).reshape(g.inputs[index].shape)
        return tuple(grads)

    def bind_gradient(self, g: Given, out: Sequence[Array]) -> BoundCall | None:
        calls: list[BoundCall] = []
        for index in (0, 1):
            if g.wanted[index]:
                first, second, stack = self._factors(g, index)
                if broadcast(first.shape[:-2], second.shape[:-2]) != stack[:-2]:
                    return None
                calls.append(partial(np.matmul, first, second, out[index].reshape(stack)))
        return in_order(calls)


class Transposable(Product):
    transpose_a: bool = False
    transpose_b: bool = False
    forward_stype: Literal["csr", "default", "row_sparse"] | None = None

    def prepare(self) -> None:
        self._flips = self.transpose_a, self.transpose_b


class Dot(Transposable, name="dot", aliases=["_sparse_dot"]):
    """Sums over the last axis of `lhs` and the first of `rhs`; transposing picks the axis at the other end."""

    def prepare(self) -> None:
        super().prepare()
        self.makes_sparse = self.forward_stype not in (None, DENSE)

    def free_sizes(self, lhs: Shape, rhs: Shape) -> tuple[Shape, Shape]:
        require_rank(lhs, 1, "its `lhs`")
        require_rank(rhs, 1, "its `rhs`")
        return lhs[1:] if self.transpose_a else lhs[:-1], rhs[:-1] if self.transpose_b else rhs[1:]

    def stacks(self, lhs: Shape, rhs: Shape) -> tuple[Shape, Shape]:
        rows, columns = map(prod, self.free_sizes(lhs, rhs))
        return (
            (lhs[0], rows) if self.transpose_a else (rows, lhs[-1]),
            (columns, rhs[-1]) if self.transpose_b else (rhs[0], columns),
        )

    def output_shape(self, lhs: Shape, rhs: Shape) -> Shape:
        self.operand_layout(lhs, rhs)
        rows, columns = self.free_sizes(lhs, rhs)
        return (*rows, *columns) or (1,)

    def infer_shape(self, s: ShapeScope) -> None:
        lhs, rhs = s.inputs
        if lhs is None or rhs is None:
            return
        result = s.output(self.output_shape(lhs, rhs)) or ()
        rows = result[: len(lhs) - 1]
        columns = result[len(lhs) - 1 :][: len(rhs) - 1]
        left = lhs[0 if self.transpose_a else -1]
        right = rhs[-1 if self.transpose_b else 0]
        s.input(0, (right, *rows) if self.transpose_a else (*rows, right))
        s.input(1, (*columns, left) if self.transpose_b else (left, *columns))

    def parallel_axes(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis]:
        rows, columns = map(len, self.free_sizes(*inputs))
        of_lhs = [(axis + self.transpose_a, None, axis) for axis in range(rows)]
        return [*of_lhs, *((None, axis + (not self.transpose_b), rows + axis) for axis in range(columns))]

    def _sparse_results(self, lhs: str | None, rhs: str | None) -> tuple[str, ...]:
        """The storage types that a sparse kernel can give, the default one first."""
        if lhs == CSR and rhs != CSR and not self.transpose_b:
            return (ROW_SPARSE, DENSE) if self.transpose_a else (DENSE,)
        if lhs == DENSE and rhs == CSR and not self.transpose_a:
            return CSR, DENSE
        return ()

    def infer_storage(self, s: Scope[str]) -> None:
        offered = self._sparse_results(*s.inputs)
        if offered or self.makes_sparse:
            s.output(self.forward_stype or offered[0])

    def compute_sparse(self, lhs: Array, rhs: Array) -> Array:
        if isinstance(lhs, Csr) and not isinstance(rhs, Csr) and not self.transpose_b:
            return _csr_transposed_times(lhs, rhs) if self.transpose_a else _csr_times(lhs, rhs)
        if not isinstance(rhs, Csr) or isinstance(lhs, Sparse) or self.transpose_a:
            return self.compute(to_dense(lhs), to_dense(rhs))
        rows = lhs.reshape(prod(lhs.shape[:-1]), lhs.shape[-1])
        shape = self.output_shape(lhs.shape, rhs.shape)
        if self.transpose_b:
            return _csr_times(rhs, rows.T).T.reshape(shape)
        columns = _csr_transposed_times(rhs, rows.T)
        if self.forward_stype == DENSE or len(shape) != 2:
            return columns.to_dense().T.reshape(shape)
        owners = np.repeat(np.arange(len(rows)), len(columns.indices))
        return csr_from_rows(columns.data.T.reshape(-1), owners, np.tile(columns.indices, len(rows)), shape)

    def gradient_storage(self, s: Scope[str], dys: Sequence[str | None], inputs: Sequence[Spec]) -> None:
        lhs, rhs = (spec.stype for spec in inputs)
        if lhs == CSR and dys[0] != CSR and not self.transpose_b:
            s.output(DENSE, 0)
            s.output(DENSE if self.transpose_a else ROW_SPARSE, 1)
        elif (dys[0], lhs, rhs) == (DENSE, DENSE, CSR) and not self.transpose_a:
            s.output(DENSE, 0)
            s.output(DENSE, 1)

    def sparse_gradient(self, g: Given) -> Array:
        lhs, rhs = g.inputs

        def dense(index: int) -> Array:
            inputs = [x if position == index else to_dense(x) for position, x in enumerate(g.inputs)]
            return self.gradient(Given([to_dense(g.dy)], inputs, g.outputs, [index == 0, index == 1], g.context))[index]

        if stype_of(lhs) == CSR:
            by_csr = _csr_times if self.transpose_a else _csr_transposed_times
            return dense(0) if g.wanted[0] else None, by_csr(lhs, g.dy) if g.wanted[1] else None
        dlhs = None
        if g.wanted[0]:
            dy = g.dy.reshape(prod(lhs.shape[:-1]), g.dy.shape[-1]).T
            dlhs = to_dense((_csr_transposed_times if self.transpose_b else _csr_times)(rhs, dy)).T.reshape(lhs.shape)
        return dlhs, dense(1) if g.wanted[1] else None


def _used_columns(matrix: Csr) -> tuple[Array, Array]:
    """The columns that store something, and scipy's matrix of these alone."""
    columns, positions = np.unique(matrix.indices, return_inverse=True)
    return columns, Csr(matrix.data, positions, matrix.indptr, (matrix.shape[0], len(columns))).to_scipy()


def _as_matrix(rows: Array) -> Array:
    return rows.reshape(len(rows), prod(rows.shape[1:]))


def _csr_times(matrix: Csr, other: Array) -> Array:
    """`other` is dense or row_sparse; the result is dense."""
    if isinstance(other, RowSparse):
        columns, narrow = _used_columns(matrix)
        result = narrow @ _as_matrix(rows_of(other, columns))
    else:
        result = matrix.to_scipy() @ _as_matrix(other)
    return result.reshape(matrix.shape[0], *other.shape[1:])


def _csr_transposed_times(matrix: Csr, other: Array) -> RowSparse:
    """One row for each column of `matrix` that stores something."""
    columns, narrow = _used_columns(matrix)
    if isinstance(other, RowSparse):
        narrow = narrow[other.indices]
        rows = other.data
    else:
        rows = other
    data = (narrow.T @ _as_matrix(rows)).reshape(len(columns), *other.shape[1:])
    return RowSparse(data, columns, (matrix.shape[1], *other.shape[1:]))


class BatchDot(Transposable, name="batch_dot", aliases=["_npx_batch_dot"]):
    def output_shape(self, lhs: Shape, rhs: Shape) -> Shape:
        require_rank(lhs, 3, "its `lhs`")
        batch = merge_shapes(lhs[:-2], rhs[:-2])
        if batch is None:
            raise OpError(f"the shapes {shape_text(lhs)} and {shape_text(rhs)} must agree before their last two axes")
        return (*batch, *self.operand_layout(lhs, rhs)[2][-2:])

    def infer_shape(self, s: ShapeScope) -> None:
        super().infer_shape(s)
        if result := s.outputs[0]:
            for index in (0, 1):
                s.input(index, (*result[:-2], UNKNOWN, UNKNOWN))

    def parallel_axes(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis]:
        return [(axis, axis, axis) for axis in range(len(outputs[0]) - 2)]


class Matmul(Product, name="_npi_matmul"):
    def stacks(self, lhs: Shape, rhs: Shape) -> tuple[Shape, Shape]:
        if len(rhs) <= 2:  # one large product rather than many small ones
            return (prod(lhs[:-1]), lhs[-1]), (rhs[0], prod(rhs[1:]))
        return (lhs if len(lhs) > 1 else (1, *lhs)), rhs

    def output_shape(self, lhs: Shape, rhs: Shape) -> Shape:
        require_rank(lhs, 1, "its first input")
        require_rank(rhs, 1, "its second input")
        self.operand_layout(lhs, rhs)
        return (*broadcast(lhs[:-2], rhs[:-2]), *lhs[-2:-1], *(rhs[-1:] if len(rhs) > 1 else ()))

    def parallel_axes(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis]:
        lhs, rhs = inputs
        if len(rhs) <= 2:
            return [(axis, None, axis) for axis in range(len(lhs) - 1)]
        return broadcast_axes(lhs, rhs, *outputs)[:-2] if len(lhs) > 1 else []
