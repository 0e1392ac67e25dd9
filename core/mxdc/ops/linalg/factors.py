"""Factorisations. Those of symmetric matrices read one triangle, and send back a symmetric gradient."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal

from mxdc.arrays import Array
from mxdc.ir.shapes import UNKNOWN, Shape
from mxdc.lazy import np
from mxdc.ops.base.context import Given
from mxdc.ops.base.op import Domain, numbered_outputs
from mxdc.ops.base.scope import OpError, ShapeScope
from mxdc.ops.common.axes import transposed
from mxdc.ops.common.shape_rules import known
from mxdc.ops.linalg.base import (
    Cubic,
    diagonal_matrices,
    inverse_gaps,
    leading_signs,
    mirrored,
    symmetric,
)


class OfSymmetric(Cubic):
    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {0: "positive-definite"}


class Cholesky(OfSymmetric, name="_linalg_potrf", aliases=["linalg_potrf", "_npi_cholesky"]):
    """The Cholesky factor of a symmetric positive definite matrix."""

    lower: bool = True

    keeps = ["output"]

    def compute(self, a: Array) -> Array:
        return transposed(np.linalg.cholesky(transposed(a, not self.lower)), not self.lower)

    def gradient(self, g: Given) -> Array:
        factor, dy = transposed(g.y, not self.lower), transposed(g.dy, not self.lower)
        inverse = np.linalg.inv(factor)
        return transposed(inverse) @ mirrored(transposed(factor) @ dy) @ inverse / 2


class CholeskyInverse(Cubic, name="_linalg_potri", aliases=["linalg_potri"]):
    """The inverse of a matrix, from its Cholesky factor."""

    lower: bool = True

    keeps = ["A", "output"]

    def compute(self, a: Array) -> Array:
        inverse = np.linalg.inv(np.tril(transposed(a, not self.lower)))
        return transposed(inverse) @ inverse

    def gradient(self, g: Given) -> Array:
        factor = np.tril(transposed(g.x, not self.lower))
        return transposed(np.tril(-2 * g.y @ symmetric(g.dy) @ g.y @ factor), not self.lower)


def _qr_gradient(q: Array, r: Array, dq: Array, dr: Array) -> Array:
    """Return the gradient of a QR factorisation whose `r` is square."""
    inner = mirrored(r @ transposed(dr) - transposed(dq) @ q)
    return transposed(np.linalg.solve(r, transposed(dq + q @ inner)))


class QR(Cubic, name="_npi_qr"):
    """The reduced QR factorisation."""

    outputs = numbered_outputs(2)
    keeps = ["A", *outputs]
    patterns = ["mn"], ["mk", "kn"]
    takes_integers = True

    def refine(self, s: ShapeScope, sizes: dict[str, int]) -> None:
        m = sizes["m"]
        n = sizes["n"]
        stack = known(s.inputs[0])[:-2]
        k = UNKNOWN if UNKNOWN in (m, n) else min(m, n)
        s.output((*stack, m, k), 0)
        s.output((*stack, k, n), 1)

    def compute(self, a: Array) -> Array:
        return tuple(np.linalg.qr(a))

    def gradient(self, g: Given) -> Array:
        q, r = g.outputs
        dq, dr = g.dys
        k = min(g.x.shape[-2:])
        rest = dr[..., k:]  # the columns of a wide matrix past the square are only rotated
        square = _qr_gradient(q, r[..., :k], dq + g.x[..., k:] @ transposed(rest), dr[..., :k])
        return np.concatenate([square, q @ rest], axis=-1)


class Wide(Cubic):
    def refine(self, s: ShapeScope, sizes: dict[str, int]) -> None:
        if sizes["m"] > sizes["n"]:
            raise OpError(f"its matrices have {sizes['m']} rows and {sizes['n']} columns, but must not be tall")


class LQ(Wide, name="_linalg_gelqf", aliases=["linalg_gelqf"]):
    """Q with orthonormal rows and a lower triangular L, such that A = L @ Q."""

    outputs = keeps = numbered_outputs(2)
    patterns = ["mn"], ["mn", "mm"]

    def compute(self, a: Array) -> Array:
        return tuple(map(transposed, np.linalg.qr(transposed(a))))

    def gradient(self, g: Given) -> Array:
        return transposed(_qr_gradient(*map(transposed, (*g.outputs, *g.dys))))


class SVD(Wide, name="_npi_svd"):
    """U, the singular values and V, such that A = U @ diag(values) @ V."""

    outputs = keeps = numbered_outputs(3)
    patterns = ["mn"], ["mm", "m", "mn"]

    def compute(self, a: Array) -> Array:
        u, values, v = np.linalg.svd(a, full_matrices=False)
        signs = leading_signs(v)
        return u * transposed(signs), values, v * signs

    def gradient(self, g: Given) -> Array:
        u, values, v = g.outputs
        du, dvalues, dv = g.dys
        gaps = inverse_gaps(values * values)
        by_row = values[..., None]
        left = gaps * (transposed(u) @ du)
        right = gaps * (v @ transposed(dv))
        inner = 2 * (symmetric(left) * transposed(by_row) + by_row * symmetric(right)) + diagonal_matrices(dvalues)
        outside = (dv - dv @ transposed(v) @ v) / np.where(by_row == 0, np.inf, by_row)
        return u @ (inner @ v + outside)


def _signed(values: Array, columns: Array) -> tuple[Array, Array]:
    return values, columns * transposed(leading_signs(transposed(np.real(columns))))


def _eigen_gradient(values: Array, columns: Array, dvalues: Array, dcolumns: Array) -> Array:
    inner = diagonal_matrices(dvalues) + inverse_gaps(values) * (transposed(columns) @ dcolumns)
    return symmetric(columns @ inner @ transposed(columns))


class Syevd(OfSymmetric, name="_linalg_syevd", aliases=["linalg_syevd"]):
    """The eigenvectors of a symmetric matrix, as rows, and its eigenvalues in ascending order."""

    outputs = keeps = numbered_outputs(2)
    patterns = ["nn"], ["nn", "n"]

    def compute(self, a: Array) -> Array:
        values, columns = _signed(*np.linalg.eigh(a))
        return transposed(columns), values

    def gradient(self, g: Given) -> Array:
        return _eigen_gradient(g.outputs[1], transposed(g.y), g.dys[1], transposed(g.dy))


class Eigh(OfSymmetric, name="_npi_eigh"):
    """The eigenvalues of a symmetric matrix in ascending order, and its eigenvectors as columns."""

    UPLO: Literal["L", "U"] = "L"

    outputs = keeps = numbered_outputs(2)
    patterns = ["nn"], ["n", "nn"]
    takes_integers = True

    def compute(self, a: Array) -> Array:
        return _signed(*np.linalg.eigh(a, self.UPLO))

    def gradient(self, g: Given) -> Array:
        return _eigen_gradient(*g.outputs, *g.dys)


class Eigvalsh(OfSymmetric, name="_npi_eigvalsh"):
    """The eigenvalues of a symmetric matrix, in ascending order."""

    UPLO: Literal["L", "U"] = "L"

    keeps = ["A"]
    patterns = ["nn"], ["n"]
    takes_integers = True

    def compute(self, a: Array) -> Array:
        return np.linalg.eigvalsh(a, self.UPLO)

    def gradient(self, g: Given) -> Array:
        columns = np.linalg.eigh(g.x, self.UPLO)[1]
        return (columns * g.dy[..., None, :]) @ transposed(columns)


class Eig(Cubic, name="_npi_eig"):
    """The real parts of the eigenvalues, and of the eigenvectors as columns."""

    outputs = numbered_outputs(2)
    keeps = ["A"]
    patterns = ["nn"], ["n", "nn"]
    takes_integers = True

    def compute(self, a: Array) -> Array:
        return tuple(np.real(part) for part in _signed(*np.linalg.eig(a)))[: len(self.outputs)]

    def gradient(self, g: Given) -> Array:
        values, columns = _signed(*np.linalg.eig(g.x))
        inner = diagonal_matrices(g.dy)
        if len(g.dys) > 1:
            # Each vector stays of unit length, with its largest entry real: only changes within those limits count.
            along = np.sum(g.dys[1] * columns, axis=-2, keepdims=True)
            leading = np.argmax(np.abs(columns), -2)[..., None, :]
            pinned = (np.arange(values.shape[-1])[:, None] == leading) / np.take_along_axis(columns, leading, -2)
            dcolumns = g.dys[1] - np.real(along) * np.conj(columns) - 1j * np.imag(along) * pinned
            inner = inner + inverse_gaps(values) * (transposed(columns) @ dcolumns)
        return np.real(np.linalg.solve(transposed(columns), inner @ transposed(columns)))


class Eigvals(Eig, name="_npi_eigvals"):
    """The real parts of the eigenvalues."""

    outputs = ["output"]
    patterns = ["nn"], ["n"]
