"""Reductions along axes, classic and numpy-style."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from math import prod
from typing import ClassVar, Literal, NamedTuple

from mxdc.arrays import CSR, DENSE, ROW_SPARSE, Array, RowSparse, Spec, dtype_of, to_dense
from mxdc.ir.shapes import UNKNOWN, Shape, shape_text
from mxdc.lazy import np
from mxdc.ops.base.attributes import DType, Ints, attr
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.op import BoundCall, Op, in_order
from mxdc.ops.base.scope import OpError, Scope, ShapeScope
from mxdc.ops.common.axes import (
    Axes,
    as_float,
    axes_of,
    axis_of,
    floats_flow_back,
    require_rank,
    typed,
    with_ones,
    without,
)
from mxdc.ops.common.elementwise import define
from mxdc.ops.common.sparse_patterns import rows_of


class Reduction(Op):
    """`reduce` keeps the reduced axes as ones, and `spread` gets the output and its gradient in that shape."""

    keepdims: bool = False

    smallest: ClassVar[Shape] = ()  # the shape of a single number
    needs_values = False  # there is no result for an empty axis

    def axes(self, rank: int) -> Axes:
        raise NotImplementedError

    def reduce(self, data: Array, axes: Axes) -> Array:
        raise NotImplementedError

    def spread(self, dy: Array, x: Array, y: Array, axes: Axes) -> Array:
        """The input's gradient, or something that broadcasts to it."""
        raise NotImplementedError

    def output_shape(self, shape: Shape) -> Shape:
        axes = self.axes(len(shape))
        if self.needs_values and any(shape[axis] == 0 for axis in axes):
            raise OpError(f"it has no result for the empty axis of {shape_text(shape)}")
        return with_ones(shape, axes) if self.keepdims else without(shape, axes) or self.smallest

    def infer_shape(self, s: ShapeScope) -> None:
        if (source := s.inputs[0]) is None:
            return
        result = s.output(self.output_shape(source)) or ()
        if UNKNOWN in source:
            axes = self.axes(len(source))
            kept = iter(without(result, axes) if self.keepdims else result)
            s.input(0, tuple(UNKNOWN if axis in axes else next(kept) for axis in range(len(source))))

    def mixed_axes(self, rank: int) -> Sequence[int]:
        return self.axes(rank)

    def compute(self, data: Array) -> Array:
        return typed(self, [data], self.reduce(data, self.axes(data.ndim))).reshape(self.output_shape(data.shape))

    def gradient(self, g: Given) -> Array:
        axes = self.axes(g.x.ndim)
        shape = with_ones(g.x.shape, axes)
        y = g.y.reshape(shape) if "output" in self.keeps else None
        return np.broadcast_to(self.spread(g.dy.reshape(shape), g.x, y, axes), g.x.shape)


def count(shape: Shape, axes: Axes) -> int:
    return prod(shape[axis] for axis in axes)


def total(data: Array, axes: Axes) -> Array:
    """The sum. numpy adds pairwise only along the last axis, so long float32 sums along others go through float64."""
    wide = dtype_of(data) == "float32" and data.ndim - 1 not in axes and count(data.shape, axes) > 4096
    return np.sum(data, axis=axes, keepdims=True, dtype=np.float64 if wide else None)


def mean(data: Array, axes: Axes) -> Array:
    return total(data, axes) / count(data.shape, axes)


def _product_of_others(x: Array, axes: Axes) -> Array:
    """Return the product of the other values. Unlike dividing the total product, this works with zeros."""
    is_zero = (x == 0).astype(x.dtype)
    zeros = np.sum(is_zero, axis=axes, keepdims=True)
    safe = x + is_zero
    # One zero among the others stays a factor, so that the next derivative sees it.
    other_zeros = zeros - is_zero
    factor = np.sum(x * is_zero, axis=axes, keepdims=True) - x * is_zero
    others = np.prod(safe, axis=axes, keepdims=True) / safe
    return others * ((other_zeros == 0) + (other_zeros == 1) * factor)


class Fold(NamedTuple):
    reduce: Callable[[Array, Axes], Array]
    spread: Callable[[Array, Array, Array, Axes], Array]
    keeps: tuple[str, ...] = ()
    ufunc: str | None = None  # whose `reduce` does the same on floats


def _by(name: str) -> Callable[[Array, Axes], Array]:
    return lambda data, axes: getattr(np, name)(data, axis=axes, keepdims=True)


def _to_every_extreme(dy: Array, x: Array, y: Array, axes: Axes) -> Array:
    return dy * (x == y)


def _among_the_extremes(dy: Array, x: Array, y: Array, axes: Axes) -> Array:
    return _to_every_extreme(dy / np.maximum(total((x == y).astype(dy.dtype), axes), 1), x, y, axes)


SUM = Fold(total, lambda dy, x, y, axes: dy, ufunc="add")
MEAN = Fold(mean, lambda dy, x, y, axes: dy / max(count(x.shape, axes), 1), ufunc="add")
PROD = Fold(_by("prod"), lambda dy, x, y, axes: dy * _product_of_others(x, axes), ("data",), "multiply")
MAX = Fold(_by("max"), _to_every_extreme, ("data", "output"), "maximum")
MIN = Fold(_by("min"), _to_every_extreme, ("data", "output"), "minimum")
NANSUM = Fold(_by("nansum"), lambda dy, x, y, axes: dy * (x == x), ("data",))
NANPROD = Fold(
    _by("nanprod"), lambda dy, x, y, axes: dy * (x == x) * _product_of_others(np.where(x == x, x, 1), axes), ("data",)
)


class Folding(Reduction):
    fold: ClassVar[Fold]

    steady = True

    def prepare(self) -> None:
        self.keeps = list(self.fold.keeps)
        self.needs_values = self.fold in (MAX, MIN)

    def as_derivative(self) -> Op:
        """MXNet gives each of several tied extremes the whole gradient. This variant shares it among them."""
        if self.fold not in (MAX, MIN):
            return self
        twin = copy(self)
        twin.__dict__["fold"] = self.fold._replace(spread=_among_the_extremes)
        return twin

    def reduce(self, data: Array, axes: Axes) -> Array:
        return self.fold.reduce(data, axes)

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        data = inputs[0]
        axes = self.axes(inputs[0].ndim)
        if not self.fold.ufunc or data.dtype.kind != "f" or data.dtype != out[0].dtype or data.size > 4096:
            return None  # beyond that size the cost of a call is no concern
        result = out[0].reshape(with_ones(data.shape, axes))
        fold = partial(getattr(np, self.fold.ufunc).reduce, data, axes, None, result, True)
        if self.fold is MEAN:
            return in_order([fold, partial(np.divide, result, count(data.shape, axes), result)])
        return fold

    def bind_gradient(self, g: Given, out: Sequence[Array]) -> BoundCall | None:
        if self.fold not in (SUM, MEAN) or g.dy.dtype.kind != "f" or g.dy.dtype != out[0].dtype:
            return None
        axes = self.axes(g.x.ndim)
        dy = g.dy.reshape(with_ones(g.x.shape, axes))
        divisor = max(count(g.x.shape, axes), 1) if self.fold is MEAN else 1
        return lambda: np.copyto(out[0], dy / divisor)

    def spread(self, dy: Array, x: Array, y: Array, axes: Axes) -> Array:
        return self.fold.spread(dy, x, y, axes)


class ClassicAxes(Reduction):
    axis: Ints | None = None
    exclude: bool = False

    smallest = (1,)

    def axes(self, rank: int) -> Axes:
        named = axes_of(self.axis or (), rank)
        return tuple(axis for axis in range(rank) if not named or (axis in named) != self.exclude)


class ClassicFolding(ClassicAxes, Folding):
    def infer_storage(self, s: Scope[str]) -> None:
        one_axis = self.axis in ((0,), (1,)) and not self.keepdims and not self.exclude
        if s.inputs[0] == CSR and one_axis and self.fold in (SUM, MEAN):
            s.output(DENSE)

    def compute_sparse(self, data: Array) -> Array:
        (axis,) = self.axes(2)
        sums = np.bincount(data.rows() if axis else data.indices, data.data, data.shape[1 - axis])
        return sums / data.shape[axis] if self.fold is MEAN else sums


define(ClassicFolding, "sum", "_sparse_* sum_axis", fold=SUM)
define(ClassicFolding, "mean", "_sparse_*", fold=MEAN)
define(ClassicFolding, "prod", fold=PROD)
define(ClassicFolding, "max", "max_axis", fold=MAX)
define(ClassicFolding, "min", "min_axis", fold=MIN)
define(ClassicFolding, "nansum", fold=NANSUM)
define(ClassicFolding, "nanprod", fold=NANPROD)


class NumpyAxes(Reduction):
    axis: Ints | None = None

    def axes(self, rank: int) -> Axes:
        if self.axis is None or (rank == 0 and self.axis in ((0,), (-1,))):
            return tuple(range(rank))
        return axes_of(self.axis, rank)


class NumpyFolding(NumpyAxes, Folding):
    dtype: DType | None = None
    initial: float | None = None

    def prepare(self) -> None:
        super().prepare()
        if self.initial is not None:
            if self.fold is MEAN:
                raise OpError("a mean has no use for the attribute `initial`")
            self.needs_values = False

    def infer_dtype(self, s: Scope[str]) -> None:
        if self.dtype is not None:
            s.output(self.dtype)
            return
        floats_flow_back(s)
        if (dtype := s.inputs[0]) is not None:
            counts = dtype == "bool" and self.fold in (SUM, PROD)
            if self.fold is MEAN:
                s.output(as_float(dtype))
            else:
                s.output("int64" if counts else dtype)

    def reduce(self, data: Array, axes: Axes) -> Array:
        data = data.astype(np.float64, copy=False) if self.dtype == "float64" else data
        if self.initial is None:
            return self.fold.reduce(data, axes)
        return getattr(np, self.fold.ufunc or "").reduce(data, axes, keepdims=True, initial=self.initial)

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        return super().bind(inputs, out, context) if self.initial is None else None

    def spread(self, dy: Array, x: Array, y: Array, axes: Axes) -> Array:
        if self.fold is PROD and self.initial is not None:
            dy = dy * self.initial
        return super().spread(dy if self.dtype is None else dy.astype(x.dtype, copy=False), x, y, axes)


define(NumpyFolding, "_npi_sum", "_np_sum", fold=SUM)
define(NumpyFolding, "_npi_mean", fold=MEAN)
define(NumpyFolding, "_npi_prod", "_np_prod _np_product", fold=PROD)
define(NumpyFolding, "_npi_max", "_np_max _np_amax _npi_amax", fold=MAX)
define(NumpyFolding, "_npi_min", "_np_min _np_amin _npi_amin", fold=MIN)


class Norm(ClassicAxes, name="norm", aliases=["_npx_norm", "_sparse_norm"]):
    ord: int = attr(2, min=1, max=2)
    out_dtype: DType | None = None

    keeps = ["data", "output"]

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output(self.out_dtype or s.same())

    def infer_storage(self, s: Scope[str]) -> None:
        if s.inputs[0] != DENSE and self.ord == 2 and not self.axis and not self.keepdims:
            s.output(DENSE)

    def reduce(self, data: Array, axes: Axes) -> Array:
        if self.ord == 1:
            return total(np.abs(data), axes)
        return np.sqrt(total(np.square(data, dtype=np.float64), axes))  # float32 squares overflow long before the norm

    def compute_sparse(self, data: Array) -> Array:
        return self.reduce(data.data.reshape(-1), (0,))

    def spread(self, dy: Array, x: Array, y: Array, axes: Axes) -> Array:
        dy, y = dy.astype(x.dtype, copy=False), y.astype(x.dtype, copy=False)
        return dy * np.sign(x) if self.ord == 1 else dy / (y + (y == 0)) * x


class SquareSum(ClassicAxes, name="_square_sum"):
    keeps = ["data"]

    def _keeps_rows(self) -> bool:
        return self.axis == (1,) and self.keepdims and not self.exclude

    def infer_storage(self, s: Scope[str]) -> None:
        if s.inputs[0] == CSR:
            raise OpError("its input is csr, but must be row_sparse")
        if s.inputs[0] == ROW_SPARSE:
            s.output(ROW_SPARSE if self._keeps_rows() else DENSE)

    def reduce(self, data: Array, axes: Axes) -> Array:
        return total(data * data, axes)

    def compute_sparse(self, data: Array) -> Array:
        axes = self.axes(data.ndim)
        sums = self.reduce(data.data, axes)
        if 0 not in axes:
            sums = data.with_data(sums)
        return sums if self._keeps_rows() else to_dense(sums).reshape(self.output_shape(data.shape))

    def spread(self, dy: Array, x: Array, y: Array, axes: Axes) -> Array:
        return 2 * dy * x

    def gradient_storage(self, s: Scope[str], dys: Sequence[str | None], inputs: Sequence[Spec]) -> None:
        if inputs[0].stype == ROW_SPARSE and dys[0] != CSR:
            s.output(ROW_SPARSE)

    def sparse_gradient(self, g: Given) -> Array:
        x = g.x
        axes = self.axes(g.x.ndim)
        dy = to_dense(g.dy) if 0 in axes else rows_of(g.dy, x.indices)
        return RowSparse(2 * dy.reshape(with_ones(x.data.shape, axes)) * x.data, x.indices, x.shape)


class Position(Reduction):
    """Where the first extreme is. The classic forms give it in the input's dtype."""

    axis: int | None = None

    extreme: ClassVar[Literal["argmax", "argmin"]]
    smallest: ClassVar[Shape] = (1,)
    needs_values = True
    gradient_kind = "zero"
    widens = False

    def axes(self, rank: int) -> Axes:
        return tuple(range(rank)) if self.axis is None or rank == 0 else (axis_of(self.axis, rank),)

    def reduce(self, data: Array, axes: Axes) -> Array:
        return getattr(data, self.extreme)(axes[0] if len(axes) == 1 else None)


class NumpyPosition(Position):
    smallest = ()

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output("int64")


for _name in ("argmax", "argmin"):
    define(Position, _name, extreme=_name)
    define(NumpyPosition, f"_npi_{_name}", extreme=_name)


class ArgmaxChannel(Op, name="argmax_channel"):
    gradient_kind = "zero"
    per_sample = ["data"]

    def output_shape(self, shape: Shape) -> Shape:
        require_rank(shape, 2)
        if shape[1] == 0:
            raise OpError(f"it has no result for the empty axis of {shape_text(shape)}")
        return (shape[0], *shape[2:])

    def compute(self, data: Array) -> Array:
        return data.argmax(1).astype(data.dtype)
