"""Diagonals and triangles of matrices."""

from __future__ import annotations

from math import prod

from mxdc.arrays import Array
from mxdc.ir.shapes import UNKNOWN, Shape
from mxdc.lazy import np
from mxdc.ops.base.context import Given, invoke
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import make
from mxdc.ops.common.axes import axes_of, require_rank, sum_to, without
from mxdc.ops.tensor.indexing import scatter_rows


def diagonal_of(data: Array, offset: int, first: int, second: int) -> Array:
    return invoke(make("diag", k=offset, axis1=first, axis2=second), data)


def on_diagonal(values: Array, shape: Shape, offset: int, first: int, second: int) -> Array:
    """The transpose of `diagonal_of`: zeros of `shape`, with the last axis of `values` laid along a diagonal."""
    rows = shape[first]
    columns = shape[second]
    others = without(shape, (first, second))
    at = np.arange(values.shape[-1]) * (columns + 1) + (offset if offset >= 0 else -offset * columns)
    flat = scatter_rows(np.moveaxis(values, -1, 0), at, (rows * columns, *others))
    return np.moveaxis(flat.reshape(rows, columns, *others), (0, 1), (first, second))


class _Diagonal(Op):
    _offset = 0
    plane_axes = (0, 1)

    def diagonal_shape(self, shape: Shape) -> Shape:
        require_rank(shape, 2)
        first, second = axes_of(self.plane_axes, len(shape))
        sides = shape[first] + min(self._offset, 0), shape[second] - max(self._offset, 0)
        return (*without(shape, (first, second)), UNKNOWN if UNKNOWN in sides else max(min(sides), 0))

    def output_shape(self, shape: Shape) -> Shape:
        return self.diagonal_shape(shape)

    def compute(self, data: Array) -> Array:
        return np.diagonal(data, self._offset, *self.plane_axes)

    def spread(self, values: Array, shape: Shape) -> Array:
        return on_diagonal(values, shape, self._offset, *axes_of(self.plane_axes, len(shape)))

    def gradient(self, g: Given) -> Array:
        return self.spread(g.dy, g.x.shape)


class Diagonal(_Diagonal, name="_npi_diagonal", aliases=["_np_diagonal"]):
    offset: int = 0
    axis1: int = 0
    axis2: int = 1

    def prepare(self) -> None:
        self._offset = self.offset
        self.plane_axes = (self.axis1, self.axis2)


class DiagonalSum(Diagonal, name="_npi_trace", aliases=["_np_trace"]):
    def output_shape(self, shape: Shape) -> Shape:
        return self.diagonal_shape(shape)[:-1]

    def compute(self, data: Array) -> Array:
        return super().compute(data).sum(-1)

    def gradient(self, g: Given) -> Array:
        shape = self.diagonal_shape(g.x.shape)
        return self.spread(np.broadcast_to(g.dy.reshape(*shape[:-1], 1), shape), g.x.shape)


class Diag(_Diagonal, name="diag", aliases=["_npi_diag", "_np_diag"]):
    """Makes a matrix of a vector, and takes the diagonal of anything else."""

    k: int = 0
    axis1: int = 0
    axis2: int = 1

    def prepare(self) -> None:
        self._offset = self.k
        self.plane_axes = (self.axis1, self.axis2)

    def builds(self, rank: int) -> bool:
        return rank == 1

    def output_shape(self, shape: Shape) -> Shape:
        return (prod(shape) + abs(self.k),) * 2 if self.builds(len(shape)) else self.diagonal_shape(shape)

    def compute(self, data: Array) -> Array:
        return np.diagflat(data, self.k) if self.builds(data.ndim) else super().compute(data)

    def gradient(self, g: Given) -> Array:
        return diagonal_of(g.dy, self.k, 0, 1).reshape(g.x.shape) if self.builds(g.x.ndim) else super().gradient(g)


class DiagFlat(Diag, name="_npi_diagflat", aliases=["_np_diagflat"]):
    def builds(self, rank: int) -> bool:
        return True


class Tril(Op, name="_npi_tril"):
    k: int = 0

    widens = False

    def output_shape(self, shape: Shape) -> Shape:
        require_rank(shape, 1)
        return shape if len(shape) > 1 else shape * 2

    def compute(self, data: Array) -> Array:
        return np.tril(data, self.k)

    def gradient(self, g: Given) -> Array:
        return sum_to(invoke(self, g.dy), g.x.shape)


class Triu(Tril, name="_npi_triu"):
    def compute(self, data: Array) -> Array:
        return np.triu(data, self.k)
