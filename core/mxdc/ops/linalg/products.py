"""Products of matrices as BLAS has them, and moving between matrices and their diagonals or triangles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import isqrt, prod

from mxdc.arrays import Array
from mxdc.ir.shapes import UNKNOWN, Shape
from mxdc.lazy import np
from mxdc.ops.base.context import Given
from mxdc.ops.base.op import Domain
from mxdc.ops.base.scope import OpError, ShapeScope
from mxdc.ops.common.axes import axis_of, require_rank, transposed
from mxdc.ops.common.shape_rules import known, match
from mxdc.ops.linalg.base import MatrixOp, PerMatrix, diagonal_matrices, triangle


class Gemm2(MatrixOp, name="_linalg_gemm2", aliases=["linalg_gemm2"]):
    """alpha * A @ B. The rows run along `axis`, and the columns along the last axis."""

    transpose_a: bool = False
    transpose_b: bool = False
    alpha: float = 1.0
    axis: int = -2

    inputs = ["A", "B"]
    keeps = ["A", "B"]
    keeps_for = {"A": ["B"], "B": ["A"], "C": []}

    def infer_shape(self, s: ShapeScope) -> None:
        shape = next((shape for shape in (*s.inputs, *s.outputs) if shape is not None), None)
        if shape is None:
            return
        require_rank(shape, 2, "its matrix")
        axis = axis_of(self.axis, len(shape))
        if axis == len(shape) - 1:
            raise OpError("its attribute `axis` must not be the last axis, which holds the columns")
        stack = [f"stack{index}" for index in range(len(shape) - 2)]
        matrices = ["km" if self.transpose_a else "mk", "nk" if self.transpose_b else "kn", "mn"]
        patterns = [[*stack[:axis], rows, *stack[axis:], columns] for rows, columns in map(tuple, matrices)]
        match(s, patterns[: len(self.inputs)], patterns[2:])

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return prod(outputs[0]) * inputs[0][self.axis if self.transpose_a else -1]

    def _product(self, a: Array, turn_a: bool, b: Array, turn_b: bool, turn: bool = False) -> Array:
        a, b = np.moveaxis(a, self.axis, -2), np.moveaxis(b, self.axis, -2)
        product = np.moveaxis(transposed(transposed(a, turn_a) @ transposed(b, turn_b), turn), -2, self.axis)
        return product if self.alpha == 1 else product * self.alpha

    def compute(self, *inputs: Array) -> Array:
        return self._product(inputs[0], self.transpose_a, inputs[1], self.transpose_b)

    def gradient(self, g: Given) -> Array:
        a, b = g.inputs[:2]
        return (
            self._product(g.dy, False, b, not self.transpose_b, self.transpose_a) if g.wanted[0] else None,
            self._product(a, not self.transpose_a, g.dy, False, self.transpose_b) if g.wanted[1] else None,
        )


class Gemm(Gemm2, name="_linalg_gemm", aliases=["linalg_gemm"]):
    """alpha * A @ B + beta * C."""

    beta: float = 1.0

    inputs = ["A", "B", "C"]

    def compute(self, *inputs: Array) -> Array:
        return super().compute(*inputs) + self.beta * inputs[2]

    def gradient(self, g: Given) -> Array:
        return *super().gradient(g), self.beta * g.dy


class Syrk(MatrixOp, name="_linalg_syrk", aliases=["linalg_syrk"]):
    """alpha times the product of A and its transpose."""

    transpose: bool = False
    alpha: float = 1.0

    keeps = ["A"]

    def prepare(self) -> None:
        self.patterns = ["kn" if self.transpose else "nk"], ["nn"]

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return prod(inputs[0]) * outputs[0][-1]

    def compute(self, a: Array) -> Array:
        return self.alpha * (transposed(a, self.transpose) @ transposed(a, not self.transpose))

    def gradient(self, g: Given) -> Array:
        return self.alpha * transposed((g.dy + transposed(g.dy)) @ transposed(g.x, self.transpose), self.transpose)


class Triangular(MatrixOp):
    transpose: bool = False
    rightside: bool = False
    lower: bool = True
    alpha: float = 1.0

    inputs = ["A", "B"]

    def prepare(self) -> None:
        other = "mn" if self.rightside else "nm"
        self.patterns = ["nn", other], [other]

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return prod(outputs[0]) * (inputs[0][-1] + 1) // 2

    def factor(self, a: Array) -> Array:
        """A, as it acts from the left once a right-hand problem is transposed."""
        return transposed(triangle(a, self.lower), self.transpose != self.rightside)

    def side(self, b: Array) -> Array:
        return transposed(b, self.rightside)

    def factor_gradient(self, left: Array, right: Array) -> Array:
        return triangle(
            transposed(self.side(left) @ transposed(self.side(right)), self.transpose != self.rightside), self.lower
        )


class Trmm(Triangular, name="_linalg_trmm", aliases=["linalg_trmm"]):
    """alpha times the product of a triangular A and B."""

    keeps = ["inputs"]

    def compute(self, a: Array, b: Array) -> Array:
        return self.alpha * self.side(self.factor(a) @ self.side(b))

    def gradient(self, g: Given) -> Array:
        dy = self.alpha * g.dy
        return self.factor_gradient(dy, g.inputs[1]), self.side(transposed(self.factor(g.x)) @ self.side(dy))


class Trsm(Triangular, name="_linalg_trsm", aliases=["linalg_trsm"]):
    """Solves A @ X = alpha * B, or X @ A = alpha * B, for a triangular A."""

    keeps = ["A", "output"]

    def compute(self, a: Array, b: Array) -> Array:
        return self.alpha * self.side(np.linalg.solve(self.factor(a), self.side(b)))

    def gradient(self, g: Given) -> Array:
        back = self.side(np.linalg.solve(transposed(self.factor(g.x)), self.side(g.dy)))
        return -self.factor_gradient(back, g.y), self.alpha * back


class SumLogDiagonal(PerMatrix, name="_linalg_sumlogdiag", aliases=["linalg_sumlogdiag"]):
    """The sum of the logarithms of the diagonal."""

    keeps = ["A"]
    has_zero_d = False

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {0: "positive"}

    def compute(self, a: Array) -> Array:
        return np.sum(np.log(np.diagonal(a, 0, -2, -1)), axis=-1)

    def gradient(self, g: Given) -> Array:
        return diagonal_matrices(g.dy.reshape(*g.x.shape[:-2], 1) / np.diagonal(g.x, 0, -2, -1))


class Packing(MatrixOp):
    """Some entries of each square matrix as a vector. `offset` moves them up, or if negative down."""

    offset: int = 0

    def length(self, side: int) -> int:
        return side

    def side(self, length: int) -> int:
        return length

    def places(self, side: int) -> tuple[Array, Array]:
        """Return the rows and columns of the entries, before the offset."""
        return np.arange(side), np.arange(side)

    def _index(self, size: int) -> Array:
        rows, columns = self.places(size - abs(self.offset))
        return ..., rows + max(-self.offset, 0), columns + max(self.offset, 0)

    def packed(self, matrices: Array) -> Array:
        return matrices[self._index(matrices.shape[-1])]

    def unpacked(self, vectors: Array) -> Array:
        size = self.side(vectors.shape[-1]) + abs(self.offset)
        matrices = np.zeros((*vectors.shape[:-1], size, size), vectors.dtype)
        matrices[self._index(size)] = vectors
        return matrices

    def refine(self, s: ShapeScope, sizes: dict[str, int]) -> None:
        if sizes["n"] <= abs(self.offset):
            raise OpError(f"its attribute `offset` is {self.offset}, but its matrices have only {sizes['n']} rows")
        values = {"n": self.side(sizes["k"]) + abs(self.offset), "k": self.length(sizes["n"] - abs(self.offset))}
        (first,), (second,) = self.patterns
        s.input(0, (*known(s.inputs[0])[: -len(first)], *(values[letter] for letter in first)))
        s.output((*known(s.outputs[0])[: -len(second)], *(values[letter] for letter in second)))


class TrianglePacking(Packing):
    lower: bool = True

    def length(self, side: int) -> int:
        return side * (side + 1) // 2

    def side(self, length: int) -> int:
        side = UNKNOWN if length is UNKNOWN else isqrt(2 * length)
        if self.length(side) != length:
            raise OpError(f"{length} values do not fill a triangle")
        return side

    def places(self, side: int) -> tuple[Array, Array]:
        rows, columns = np.tril_indices(side)  # an upper triangle is packed as its transpose
        return (rows, columns) if self.offset < 0 or (self.offset == 0 and self.lower) else (columns, rows)


class ExtractDiagonal(Packing, name="_linalg_extractdiag", aliases=["linalg_extractdiag"]):
    """A diagonal of each matrix."""

    patterns = ["nn"], ["k"]

    def compute(self, a: Array) -> Array:
        return self.packed(a)

    def gradient(self, g: Given) -> Array:
        return self.unpacked(g.dy)


class MakeDiagonal(Packing, name="_linalg_makediag", aliases=["linalg_makediag"]):
    """Matrices that have each vector as a diagonal."""

    patterns = ["k"], ["nn"]

    def compute(self, a: Array) -> Array:
        return self.unpacked(a)

    def gradient(self, g: Given) -> Array:
        return self.packed(g.dy)


class ExtractTriangle(TrianglePacking, ExtractDiagonal, name="_linalg_extracttrian", aliases=["linalg_extracttrian"]):
    """A triangle of each matrix, as a vector."""


class MakeTriangle(TrianglePacking, MakeDiagonal, name="_linalg_maketrian", aliases=["linalg_maketrian"]):
    """Triangular matrices from vectors."""
