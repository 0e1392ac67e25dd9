"""What the matrix operators share. A matrix is the last two axes of an array, and the others stack matrices."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from mxdc.arrays import FLOATS, Array
from mxdc.ir.shapes import Shape
from mxdc.lazy import np
from mxdc.ops.base.context import Context
from mxdc.ops.base.op import Op
from mxdc.ops.base.scope import OpError, Scope, ShapeScope
from mxdc.ops.common.axes import require_rank, transposed
from mxdc.ops.common.shape_rules import match

_STACK = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"


def match_stacked(s: ShapeScope, inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, int] | None:
    """`match` for lower-case patterns of the last axes; all slots share the axes before those."""
    for shape, pattern in zip((*s.inputs, *s.outputs), (*inputs, *outputs), strict=True):
        if shape is not None:
            most = len(pattern) + len(_STACK) if len(shape) > len(_STACK) else None
            require_rank(shape, len(pattern), "its operand", most)
            stack = _STACK[: len(shape) - len(pattern)]
            return match(s, [stack + axes for axes in inputs], [stack + axes for axes in outputs])
    return None


class MatrixOp(Op):
    inputs = ["A"]
    patterns = ["nn"], ["nn"]  # of the inputs and of the outputs
    takes_integers = False  # as float64, which is what numpy does with them

    def infer_shape(self, s: ShapeScope) -> None:
        if (sizes := match_stacked(s, *self.patterns)) is not None:
            self.refine(s, sizes)

    def refine(self, s: ShapeScope, sizes: dict[str, int]) -> None:
        """Apply the shape constraints that the patterns cannot express."""

    def infer_dtype(self, s: Scope[str]) -> None:
        if self.takes_integers and s.inputs[0] not in (None, *FLOATS):
            for index in range(len(self.outputs)):
                s.output("float64", index)
        else:
            require_float(s.same())

    def evaluate(self, inputs: Sequence[Array], wanted: Sequence[bool], context: Context) -> Array:
        try:
            return self.compute(*inputs)
        except np.linalg.LinAlgError as error:
            raise OpError(f"it cannot use its matrix: {str(error).lower()}") from None


class Cubic(MatrixOp):
    """Factorisations and solvers. Their cost is given as that of one product of the same size."""

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return prod(inputs[0]) * min(inputs[0][-2:])


class PerMatrix(MatrixOp):
    """One number for each square matrix."""

    def infer_shape(self, s: ShapeScope) -> None:
        if (a := s.inputs[0]) is not None:
            require_rank(a, 2, "its matrix")
            s.input(0, (*a[:-2], a[-1], a[-2]))
            zero_d = self.dialect.np_shape and self.has_zero_d
            for index in range(len(self.outputs)):
                y = s.output(a[:-2] or (() if zero_d else (1,)), index) or ()
                s.input(0, (*y[: len(a) - 2], *a[-2:]))

    has_zero_d = True


def require_float(dtype: str | None) -> None:
    if dtype is not None and dtype not in FLOATS:
        raise OpError(f"its matrices are {dtype}, but must have a floating-point dtype")


def symmetric(matrices: Array) -> Array:
    return (matrices + transposed(matrices)) / 2


def triangle(matrices: Array, lower: bool = True) -> Array:
    return np.tril(matrices) if lower else np.triu(matrices)


def mirrored(matrices: Array) -> Array:
    """The symmetric matrices with this lower triangle."""
    return np.tril(matrices) + transposed(np.tril(matrices, -1))


def diagonal_matrices(vectors: Array) -> Array:
    return np.where(np.eye(vectors.shape[-1], dtype=bool), vectors[..., None, :], 0)


def inverse_gaps(values: Array) -> Array:
    """1 / (values[j] - values[i]) at (i, j), and zero where the two are equal."""
    gaps = values[..., None, :] - values[..., :, None]
    return (gaps != 0) / np.where(gaps == 0, 1, gaps)


def leading_signs(rows: Array) -> Array:
    """The sign of each row's largest entry: dividing by it makes eigenvectors unique."""
    if not rows.size:
        return np.ones((*rows.shape[:-1], 1), rows.dtype)
    return np.sign(np.take_along_axis(rows, np.argmax(np.abs(rows), axis=-1)[..., None], axis=-1))
