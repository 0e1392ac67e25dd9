"""Spread, norms, running sums, counts and other summaries."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal

from mxdc.arrays import Array, dtype_of
from mxdc.ir.shapes import UNKNOWN, Shape, shape_text
from mxdc.lazy import np
from mxdc.ops.base.attributes import DType, Floats, Ints, attr
from mxdc.ops.base.context import Given
from mxdc.ops.base.op import Domain, Op
from mxdc.ops.base.scope import BadValue, OpError, Scope, ShapeScope
from mxdc.ops.common.axes import Axes, axes_of, axis_of, floats_flow_back, sum_to, typed, with_ones, with_size, without
from mxdc.ops.common.elementwise import define
from mxdc.ops.math.reduce import NumpyAxes, count, mean, total
from mxdc.ops.tensor.repeat import flat_or_along


def _centred(data: Array, axes: Axes) -> Array:
    return data - mean(data, axes)


class Variance(NumpyAxes, name="_npi_var"):
    dtype: DType | None = None
    ddof: int = 0

    keeps = ["data"]

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output(self.dtype or s.same())

    def reduce(self, data: Array, axes: Axes) -> Array:
        return total(np.square(_centred(data, axes)), axes) / (count(data.shape, axes) - self.ddof)

    def spread(self, dy: Array, x: Array, y: Array, axes: Axes) -> Array:
        return 2 * dy.astype(x.dtype, copy=False) * _centred(x, axes) / (count(x.shape, axes) - self.ddof)


class Deviation(Variance, name="_npi_std"):
    keeps = ["data", "output"]

    def reduce(self, data: Array, axes: Axes) -> Array:
        return np.sqrt(super().reduce(data, axes))

    def spread(self, dy: Array, x: Array, y: Array, axes: Axes) -> Array:
        return super().spread(dy / (2 * y + (y == 0)), x, y, axes)


class Moments(Op, name="moments"):
    axes: Ints = ()
    keepdims: bool = False

    outputs = ["output0", "output1"]  # the mean and the variance
    keeps = ["data"]

    def chosen_axes(self, rank: int) -> Axes:
        return axes_of(self.axes or range(rank), rank)

    def output_shape(self, shape: Shape) -> list[Shape]:
        axes = self.chosen_axes(len(shape))
        return [with_ones(shape, axes) if self.keepdims else without(shape, axes) or (1,)] * 2

    def compute(self, data: Array) -> Array:
        axes = self.chosen_axes(data.ndim)
        shape = self.output_shape(data.shape)[0]
        return mean(data, axes).reshape(shape), mean(np.square(_centred(data, axes)), axes).reshape(shape)

    def gradient(self, g: Given) -> Array:
        axes = self.chosen_axes(g.x.ndim)
        dmean, dvariance = (dy.reshape(with_ones(g.x.shape, axes)) for dy in g.dys)
        return (dmean + 2 * dvariance * _centred(g.x, axes)) / count(g.x.shape, axes)


class Truth(NumpyAxes):
    test: ClassVar[str]

    gradient_kind = "zero"

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output("bool")

    def reduce(self, data: Array, axes: Axes) -> Array:
        return getattr(data, self.test)(axes, keepdims=True)


define(Truth, "_npi_all", "_np_all", test="all")
define(Truth, "_npi_any", "_np_any _np_sometrue", test="any")


class NumpyNorm(NumpyAxes, name="_npi_norm"):
    """Over one axis a vector norm, and over two a matrix norm, as in numpy."""

    ord: float = 2.0
    flag: int = attr(-1, min=-2, max=2)  # -2 and 1: Euclidean or Frobenius; 2: nuclear; otherwise `ord` decides

    keeps = ["data", "output"]

    def norm_kind(self, axes: Axes) -> Literal["vector", "columns", "singular"]:
        if self.flag in (-2, 1) or (len(axes) == 1 and self.flag != 2):
            return "vector"
        if len(axes) != 2 or (self.flag != 2 and abs(self.ord) not in (1, 2)):
            raise OpError(f"there is no such norm over {len(axes)} axes (`ord` is {self.ord:g}, `flag` {self.flag})")
        return "singular" if self.flag == 2 or abs(self.ord) == 2 else "columns"

    def prepare(self) -> None:
        self.norm_power = 2.0 if self.flag in (-2, 1) else self.ord
        if abs(self.norm_power) == float("inf"):
            raise OpError("MXNet writes an infinite `ord` as other operators, so it has no meaning here")

    def output_shape(self, shape: Shape) -> Shape:
        self.norm_kind(self.axes(len(shape)))
        return super().output_shape(shape)

    def _singular_weights(self, count: int) -> Array:
        """Which singular values, largest first, the norm adds up."""
        if self.flag == 2:
            return np.ones(count)
        return np.arange(count) == (0 if self.ord > 0 else count - 1)

    def reduce(self, data: Array, axes: Axes) -> Array:
        kind = self.norm_kind(axes)
        size = np.abs(data).astype(np.float64)
        if kind == "columns":
            return (np.max if self.ord > 0 else np.min)(total(size, axes[:1]), axes[1], keepdims=True)
        if kind == "singular":
            values = np.linalg.svd(np.moveaxis(data, axes, (-2, -1)), compute_uv=False)
            return np.asarray(values @ self._singular_weights(values.shape[-1]))
        return (
            total(size**self.norm_power, axes) ** (1 / self.norm_power) if self.norm_power else total(size != 0, axes)
        )

    def spread(self, dy: Array, x: Array, y: Array, axes: Axes) -> Array:
        kind = self.norm_kind(axes)
        if kind == "columns":
            sums = total(np.abs(x), axes[:1])
            return dy * np.sign(x) * (sums == (np.max if self.ord > 0 else np.min)(sums, axis=axes[1], keepdims=True))
        if kind == "singular":
            left, values, right = np.linalg.svd(np.moveaxis(x, axes, (-2, -1)), full_matrices=False)
            return dy * np.moveaxis(left * self._singular_weights(values.shape[-1]) @ right, (-2, -1), axes)
        if self.norm_power in (0, 1):
            return dy * np.sign(x) * self.norm_power
        ratio = x / (y + (y == 0))
        return dy * (ratio if self.norm_power == 2 else np.sign(x) * np.abs(ratio + (x == 0)) ** (self.norm_power - 1))


class Average(Op, name="_npi_average"):
    axis: Ints | None = None
    returned: bool = False
    weighted: bool = True

    outputs = ["output0", "output1"]  # the average and the sum of the weights
    keeps = ["inputs"]

    def prepare(self) -> None:
        self.inputs = ["a", "weights"] if self.weighted else ["a"]
        self.hidden_outputs = 0 if self.returned else 1

    def chosen_axes(self, rank: int) -> Axes:
        return axes_of(range(rank) if self.axis is None else self.axis, rank)

    def _weight_shape(self, data: Shape, weights: Shape) -> Shape:
        axes = self.chosen_axes(len(data))
        if len(weights) == len(data) and not any(a != b for a, b in zip(data, weights, strict=True)):
            return data
        if len(weights) != 1 or len(axes) != 1 or weights[0] != data[axes[0]]:
            raise OpError(f"the weights {shape_text(weights)} fit neither {shape_text(data)} nor the axis to average")
        return with_size((1,) * len(data), axes[0], *weights)

    def output_shape(self, data: Shape, weights: Shape | None = None) -> list[Shape]:
        result = without(data, self.chosen_axes(len(data)))
        if weights is not None:
            self._weight_shape(data, weights)
        return [result, result if weights is not None and len(weights) == len(data) else ()]

    def _weights(self, data: Array, *weights: Array) -> tuple[Array, Array, Axes]:
        """The weights, and their sum."""
        axes = self.chosen_axes(data.ndim)
        if not weights:
            return 1, np.asarray(count(data.shape, axes), data.dtype), axes
        aligned = weights[0].reshape(self._weight_shape(data.shape, weights[0].shape))
        return aligned, total(aligned, axes), axes

    def compute(self, *inputs: Array) -> Array:
        weights, mass, axes = self._weights(*inputs)
        shapes = self.output_shape(*(x.shape for x in inputs))
        return (total(inputs[0] * weights, axes) / mass).reshape(shapes[0]), mass.reshape(shapes[1])

    def gradient(self, g: Given) -> Array:
        weights, mass, axes = self._weights(*g.inputs)
        share = g.dy.reshape(with_ones(g.x.shape, axes)) / mass
        dx = np.broadcast_to(share * weights, g.x.shape)
        if not self.weighted:
            return dx
        dweights = sum_to(share * (g.x - total(g.x * weights, axes) / mass), weights.shape)
        return dx, (dweights + g.dys[1].reshape(mass.shape) if self.returned else dweights).reshape(g.inputs[1].shape)


class Percentile(Op, name="_npi_percentile"):
    axis: Ints | None = None
    interpolation: Literal["higher", "linear", "lower", "midpoint", "nearest"] = "linear"
    keepdims: bool = False
    q_scalar: float | None = attr(None, min=0, max=100)

    own_dtype = no_gradient = ["q"]
    keeps = ["inputs"]

    def prepare(self) -> None:
        self.inputs = ["a", "q"] if self.q_scalar is None else ["a"]

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {1: range(101)} if self.q_scalar is None else {}

    def chosen_axes(self, rank: int) -> Axes:
        return axes_of(range(rank) if self.axis is None else self.axis, rank)

    def output_shape(self, data: Shape, q: Shape = ()) -> Shape:
        return (*q, *(with_ones if self.keepdims else without)(data, self.chosen_axes(len(data))))

    def infer_dtype(self, s: Scope[str]) -> None:
        if (dtype := s.inputs[0]) is not None:
            s.output("float64" if dtype == "float64" else "float32")

    def _neighbours(self, data: Array, q: Array = None) -> list[tuple[Array, Array]]:
        """For the values just below and just above each percentile, their flat positions and their weights."""
        axes = self.chosen_axes(data.ndim)
        q = np.asarray(self.q_scalar if q is None else q, np.float64).reshape(-1, 1)
        size = count(data.shape, axes)
        if size == 0 or not ((q >= 0) & (q <= 100)).all():
            raise OpError("it needs at least one value, and percentiles from 0 to 100")
        places = np.moveaxis(np.arange(data.size).reshape(data.shape), axes, range(len(axes))).reshape(size, -1)
        ranked = np.take_along_axis(places, np.argsort(data.take(places), 0, kind="stable"), 0)
        rank = q * (size - 1) / 100
        below, above = np.floor(rank), np.ceil(rank)
        upper = {
            "linear": rank - below, "lower": 0.0, "higher": 1.0, "midpoint": 0.5, "nearest": np.rint(rank) - below,
        }[self.interpolation]  # fmt: skip
        return [(ranked[edge[:, 0].astype(int)], weight) for edge, weight in [(below, 1 - upper), (above, upper)]]

    def compute(self, *inputs: Array) -> Array:
        parts = [np.where(weight, inputs[0].take(at) * weight, 0) for at, weight in self._neighbours(*inputs)]
        spoilt = np.isnan(inputs[0]).any(self.chosen_axes(inputs[0].ndim)).ravel()
        found = np.where(spoilt, np.nan, parts[0] + parts[1])
        return typed(self, inputs, found).reshape(self.output_shape(*(x.shape for x in inputs)))

    def gradient(self, g: Given) -> Array:
        dx = np.zeros(g.x.size)
        for at, weight in self._neighbours(*g.inputs):
            np.add.at(dx, at, g.dy.reshape(at.shape) * weight)
        return dx.reshape(g.x.shape)


class Cumsum(Op, name="_npi_cumsum", aliases=["_np_cumsum", "cumsum"]):
    axis: int | None = None
    dtype: DType | None = None

    def output_shape(self, shape: Shape) -> Shape:
        return flat_or_along(shape, self.axis)[0]

    def mixed_axes(self, rank: int) -> Sequence[int]:
        return range(rank) if self.axis is None else [axis_of(self.axis, rank)]

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output(self.dtype or ("int64" if s.inputs[0] == "bool" else s.inputs[0]))
        if self.dtype is None:
            floats_flow_back(s)

    def compute(self, data: Array) -> Array:
        shape, axis = flat_or_along(data.shape, self.axis)
        return typed(
            self, [data], np.cumsum(data.reshape(shape), axis, None if self.dtype == "float16" else self.dtype)
        )

    def gradient(self, g: Given) -> Array:
        axis = flat_or_along(g.x.shape, self.axis)[1]
        return np.flip(np.cumsum(np.flip(g.dy, axis), axis), axis).reshape(g.x.shape).astype(g.x.dtype, copy=False)


class Histogram(Op, name="_histogram", aliases=["_npi_histogram"]):
    bin_cnt: int | None = attr(None, min=1)
    range: Floats | None = None

    outputs = ["output0", "output1"]  # the counts and the edges
    gradient_kind = "zero"

    def prepare(self) -> None:
        self.inputs = ["data", "bins"] if self.bin_cnt is None else ["data"]
        if self.bin_cnt is not None and (self.range is None or len(self.range) != 2 or self.range[0] > self.range[1]):
            raise OpError("with `bin_cnt` it needs a `range` of two rising numbers")

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {1: "rising"} if self.bin_cnt is None else {}

    def infer_shape(self, s: ShapeScope) -> None:
        bins = s.rank(1, 1)[0] - 1 if self.bin_cnt is None else self.bin_cnt
        s.output((bins,))
        s.output((bins + 1,), 1)

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output("int64")
        s.same(outputs=[1])

    def compute(self, data: Array, bins: Array = None) -> Array:
        if bins is not None and (np.diff(bins) < 0).any():
            raise OpError("its `bins` must rise")
        return np.histogram(data, self.bin_cnt or bins, self.range if bins is None else None)  # type: ignore[arg-type]


class Bincount(Op, name="_npi_bincount"):
    minlength: int = attr(0, min=0)
    has_weights: bool = False

    own_dtype = no_gradient = keeps = ["data"]
    data_dependent = True

    def prepare(self) -> None:
        self.inputs = ["data", "weights"] if self.has_weights else ["data"]

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {0: range(max(self.minlength, 2))}

    def infer_shape(self, s: ShapeScope) -> None:
        s.rank(0, 1)
        s.same(outputs=())
        s.output((UNKNOWN,))

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output(s.same([1]) if self.has_weights else "int64")

    def compute(self, data: Array, weights: Array = None) -> Array:
        if (data < 0).any():
            raise OpError("it cannot count negative values")
        counts = np.bincount(data.astype(np.int64), weights, self.minlength)
        return counts if weights is None else counts.astype(weights.dtype)

    def gradient(self, g: Given) -> Array:
        return (None, g.dy[g.x.astype(np.int64)])[: len(g.inputs)]


class Summary(Op):
    """Numbers that each describe whole arrays."""

    _shape: Shape = (1,)
    _dtype = "float32"

    def infer_shape(self, s: ShapeScope) -> None:
        s.output(self._shape)

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output(self._dtype)


class Verdict(Summary):
    gradient_kind = "zero"


class AllFinite(Verdict, name="all_finite", aliases=["_npi_all_finite"]):
    init_output: bool = True

    def prepare(self) -> None:
        if not self.init_output:
            self.refusal = "with init_output=False builds on what its output held before, which a graph does not say"

    def compute(self, *arrays: Array) -> Array:
        return np.array([all(np.isfinite(array).all() for array in arrays)], np.float32)


class OfSeveral(Op):
    num_arrays: int = attr(1, min=1)

    variadic = True

    def _count_inputs(self, arity: int | None) -> None:
        if arity not in (None, self.num_arrays):
            raise OpError(f"it has {arity} inputs, but its attribute `num_arrays` is {self.num_arrays}")
        super()._count_inputs(self.num_arrays)


class MultiAllFinite(AllFinite, OfSeveral, name="multi_all_finite", aliases=["_npi_multi_all_finite"]):
    pass


class MultiSumSquares(Summary, OfSeveral, name="multi_sum_sq"):
    scale: float = 1.0

    keeps = ["inputs"]

    def prepare(self) -> None:
        self._shape = (self.num_arrays,)

    def compute(self, *arrays: Array) -> Array:
        return np.array([np.sum(np.square(array * self.scale), dtype=np.float64) for array in arrays], np.float32)

    def gradient(self, g: Given) -> Array:
        factors = 2 * self.scale * self.scale * g.dy
        return tuple(factors[index].astype(dtype_of(x)) * x for index, x in enumerate(g.inputs))


class AllClose(Verdict, name="_contrib_allclose"):
    rtol: float = 1e-5
    atol: float = 1e-8
    equal_nan: bool = True

    inputs = ["a", "b"]
    _shape = ()
    _dtype = "uint8"

    def infer_shape(self, s: ShapeScope) -> None:
        s.same(outputs=())
        super().infer_shape(s)

    def compute(self, a: Array, b: Array) -> Array:
        return np.asarray(np.allclose(a, b, self.rtol, self.atol, self.equal_nan), np.uint8)


class ConstraintCheck(Verdict, name="_npx_constraint_check"):
    msg: str = "Constraint violated."

    _shape = ()
    _dtype = "bool"

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {0: range(1, 2)}

    def compute(self, data: Array) -> Array:
        if not data.all():
            raise BadValue(f"its condition does not hold: {self.msg!r:.200}")
        return np.asarray(True)
