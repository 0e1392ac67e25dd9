"""Inverses, determinants, linear systems and ranks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod

from mxdc.arrays import FLOATS, Array
from mxdc.ir.shapes import UNKNOWN, Shape, shape_text
from mxdc.lazy import np
from mxdc.ops.base.attributes import Ints, attr
from mxdc.ops.base.context import Given
from mxdc.ops.base.op import Domain, numbered_outputs
from mxdc.ops.base.scope import OpError, Scope, ShapeScope
from mxdc.ops.common.axes import axis_of, broadcast, require_rank, transposed
from mxdc.ops.common.shape_rules import match
from mxdc.ops.linalg.base import Cubic, MatrixOp, PerMatrix, match_stacked, require_float


class Inverse(Cubic, name="_linalg_inverse", aliases=["_npi_inv", "linalg_inverse"]):
    """The inverse of each matrix."""

    keeps = ["output"]

    def compute(self, a: Array) -> Array:
        return np.linalg.inv(a)

    def gradient(self, g: Given) -> Array:
        return -transposed(g.y) @ g.dy @ transposed(g.y)


class Determinant(PerMatrix, Cubic, name="_linalg_det", aliases=["_npi_det", "linalg_det"]):
    """The determinant of each matrix."""

    keeps = ["A"]

    def compute(self, a: Array) -> Array:
        return np.linalg.det(a)

    def gradient(self, g: Given) -> Array:
        finite = np.all(np.isfinite(g.x), axis=(-2, -1), keepdims=True)  # LAPACK gives up on the others
        u, values, v = np.linalg.svd(np.where(finite, g.x, 0))  # by this route singular matrices have cofactors too
        others = np.prod(np.where(np.eye(values.shape[-1], dtype=bool), 1, values[..., None, :]), axis=-1)
        scale = np.sign(np.linalg.det(u @ v)) * g.dy.reshape(g.x.shape[:-2])
        return np.where(finite, (u * (others * scale[..., None])[..., None, :]) @ v, np.nan)


class LogDeterminant(PerMatrix, Cubic, name="_linalg_slogdet", aliases=["_npi_slogdet", "linalg_slogdet"]):
    """The sign of each determinant, and the logarithm of its size."""

    outputs = numbered_outputs(2)
    keeps = ["A", "output0"]

    def compute(self, a: Array) -> Array:
        return tuple(np.linalg.slogdet(a))

    def gradient(self, g: Given) -> Array:
        regular, dy = (x.reshape(*g.x.shape[:-2], 1, 1) for x in (g.y != 0, g.dys[1]))
        return regular * dy * transposed(np.linalg.inv(np.where(regular, g.x, np.eye(g.x.shape[-1], dtype=dy.dtype))))


class Promoting(MatrixOp):
    """The result is float32 only if all inputs are."""

    def infer_dtype(self, s: Scope[str]) -> None:
        given = {dtype for dtype in s.inputs if dtype is not None}
        if given:
            dtype = min(given) if len(given) == 1 and min(given) in FLOATS else "float64"
            for index, own in enumerate(s.inputs):
                s.input(index, own or dtype)
            self.set_dtypes(s, dtype)

    def set_dtypes(self, s: Scope[str], dtype: str) -> None:
        s.output(dtype)


def _solve_gradients(a: Array, x: Array, dx: Array) -> tuple[Array, Array]:
    db = np.linalg.solve(transposed(a), dx)
    return -db @ transposed(x), db


class Solve(Promoting, Cubic, name="_npi_solve"):
    """Solves A @ X = B, where B is a stack of matrices or of vectors."""

    inputs = ["A", "B"]
    keeps = ["A", "output"]

    def infer_shape(self, s: ShapeScope) -> None:
        a = s.inputs[0]
        b = s.same([1])
        if a is not None and b is not None:
            other = "n" if len(b) < len(a) else "nk"
            match_stacked(s, ["nn", other], [other])

    @staticmethod
    def _columns(b: Array, a: Array) -> Array:
        return b[..., None] if b.ndim < a.ndim else b

    def compute(self, a: Array, b: Array) -> Array:
        return np.linalg.solve(a, self._columns(b, a)).reshape(b.shape)

    def gradient(self, g: Given) -> Array:
        da, db = _solve_gradients(g.x, self._columns(g.y, g.x), self._columns(g.dy, g.x))
        return da, db.reshape(g.y.shape)


def _require_square(shape: Shape, cut: int) -> None:
    if prod(shape[:cut]) != prod(shape[cut:]):
        raise OpError(f"the axes {shape_text(shape[:cut])} and {shape_text(shape[cut:])} do not make a square matrix")


class TensorInverse(MatrixOp, name="_npi_tensorinv"):
    """The inverse of an array whose first `ind` axes are its rows."""

    ind: int = attr(2, min=1)

    inputs = ["a"]
    keeps = ["output"]

    def infer_shape(self, s: ShapeScope) -> None:
        if (a := s.inputs[0]) is not None:
            _require_square(a, self.ind)
            s.output((*a[self.ind :], *a[: self.ind]))

    def compute(self, a: Array) -> Array:
        return np.linalg.tensorinv(a, self.ind)

    def gradient(self, g: Given) -> Array:
        side = prod(g.x.shape[: self.ind])
        inverse = g.y.reshape(side, side).T
        return (-inverse @ g.dy.reshape(side, side) @ inverse).reshape(g.x.shape)


class TensorSolve(Promoting, name="_npi_tensorsolve"):
    """Solves tensordot(a, x, x.ndim) = b, once `a_axes` are moved to the end."""

    a_axes: Ints = ()

    inputs = ["a", "b"]
    keeps = ["a", "output"]

    def _order(self, rank: int) -> list[int]:
        moved = [axis_of(axis, rank) for axis in self.a_axes]
        if len(set(moved)) < len(moved):
            raise OpError("its attribute `a_axes` names an axis twice")
        return [axis for axis in range(rank) if axis not in moved] + moved

    def infer_shape(self, s: ShapeScope) -> None:
        a, b = s.inputs
        if a is not None and b is not None:
            a = tuple(a[axis] for axis in self._order(len(a)))
            _require_square(a, len(b))
            _require_square((*b, *a[len(b) :]), len(b))
            s.output(a[len(b) :])

    def _matrix(self, a: Array, side: int) -> Array:
        return a.transpose(self._order(a.ndim)).reshape(side, side)

    def compute(self, a: Array, b: Array) -> Array:
        x = np.linalg.solve(self._matrix(a, b.size), b.reshape(-1, 1))
        return x.reshape([a.shape[axis] for axis in self._order(a.ndim)[b.ndim :]])

    def gradient(self, g: Given) -> Array:
        order = self._order(g.x.ndim)
        da, db = _solve_gradients(self._matrix(g.x, g.y.size), g.y.reshape(-1, 1), g.dy.reshape(-1, 1))
        return da.reshape([g.x.shape[axis] for axis in order]).transpose(np.argsort(order)), db.reshape(
            g.inputs[1].shape
        )


def _pseudo_inverse_gradient(a: Array, inverse: Array, dy: Array) -> Array:
    """This formula holds while the rank stays the same."""
    back, dy = transposed(inverse), transposed(dy)
    beside_columns, beside_rows = dy - a @ inverse @ dy, dy - dy @ inverse @ a
    return -back @ transposed(dy) @ back + beside_columns @ inverse @ back + back @ inverse @ beside_rows


class PseudoInverse(Cubic, name="_npi_pinv_scalar_rcond"):
    """The Moore-Penrose inverse. Singular values below `rcond` times the largest count as zero."""

    rcond: float = 1e-15
    hermitian: bool = False

    keeps = ["A", "output"]

    def infer_shape(self, s: ShapeScope) -> None:
        if (a := s.inputs[0]) is not None:
            require_rank(a, 2, "its matrix")
            if len(s.inputs) > 1 and (cutoffs := s.inputs[1]) is not None:
                s.input(0, (*broadcast(a[:-2], cutoffs), *a[-2:]))
            s.output((*a[:-2], a[-1], a[-2]))

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {1: range(1)} if len(shapes) > 1 else {}

    def compute(self, a: Array, rcond: Array = None) -> Array:
        return np.linalg.pinv(a, self.rcond if rcond is None else rcond, self.hermitian)

    def gradient(self, g: Given) -> Array:
        return _pseudo_inverse_gradient(g.x, g.y, g.dy)


class PseudoInverseWithCutoffs(PseudoInverse, name="_npi_pinv"):
    """The Moore-Penrose inverse, with a cutoff for each matrix."""

    inputs = ["A", "rcond"]
    no_gradient = own_dtype = ["rcond"]

    def infer_dtype(self, s: Scope[str]) -> None:
        require_float(s.same([0]))


class LeastSquares(Promoting, Cubic, name="_npi_lstsq"):
    """numpy's `lstsq`: the solution, the squared residuals (if A is tall and of full rank), rank, singular values."""

    rcond: float = -1.0
    new_default: bool = False

    hints = ["finfoEps32", "finfoEps64"]
    inputs = ["A", "B"]
    outputs = numbered_outputs(4)
    keeps = ["inputs", "output0"]
    data_dependent = True

    def infer_shape(self, s: ShapeScope) -> None:
        if (b := s.inputs[1]) is not None:
            require_rank(b, 1, "`B`", 2)
            size = match(s, ["mn", "mk"[: len(b)]], ["nk"[: len(b)], "?", "", "?"])
            if UNKNOWN not in (size["m"], size["n"]):
                s.output((min(size["m"], size["n"]),), 3)

    def set_dtypes(self, s: Scope[str], dtype: str) -> None:
        for index in range(4):
            s.output("int64" if index == 2 else dtype, index)

    def _cutoff(self, a: Array) -> float:
        precision = float(np.finfo(a.dtype).eps)
        if self.new_default:
            return precision * int(max(a.shape))
        return self.rcond if self.rcond >= 0 else precision

    def compute(self, a: Array, b: Array) -> Array:
        if not (np.all(np.isfinite(a)) and np.all(np.isfinite(b))):  # LAPACK would print its own complaint
            raise OpError("its inputs hold values that are not finite")
        return tuple(np.linalg.lstsq(a, b, self._cutoff(a)))

    def gradient(self, g: Given) -> Array:
        a = g.x
        b, x, dx = (value.reshape(len(value), prod(value.shape[1:])) for value in (g.inputs[1], g.y, g.dy))
        inverse = np.linalg.pinv(a, self._cutoff(a))
        u, _, v = np.linalg.svd(a, full_matrices=False)
        pull = 2 * (a @ x - b) * (g.dys[1] if g.dys[1].size else 0)
        da = _pseudo_inverse_gradient(a, inverse, dx @ b.T) + pull @ x.T + (u * g.dys[3]) @ v
        return da, (inverse.T @ dx - pull).reshape(g.inputs[1].shape)


class MatrixRank(Cubic, name="_npi_matrix_rank_none_tol"):
    """The number of singular values that stand out from rounding."""

    hermitian: bool = False

    hints = ["finfoEps32", "finfoEps64"]
    inputs = ["M"]
    gradient_kind = "zero"

    def infer_shape(self, s: ShapeScope) -> None:
        if (matrix := s.inputs[0]) is not None and None not in s.inputs:
            s.output(broadcast(matrix[:-2], *(shape or () for shape in s.inputs[1:])) if len(matrix) > 1 else ())

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output("int64")

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return super().multiply_adds(inputs, outputs) if len(inputs[0]) > 1 else 0

    def compute(self, matrix: Array, tol: Array = None) -> Array:
        return np.linalg.matrix_rank(matrix, tol, self.hermitian)


class MatrixRankWithTolerance(MatrixRank, name="_npi_matrix_rank"):
    """The number of singular values above `tol`."""

    inputs = ["M", "tol"]
