"""Arrays made from attributes, or from another array's shape alone."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import ceil, prod
from typing import ClassVar

from mxdc.arrays import DTYPES, Array, dtype_of
from mxdc.ir.shapes import UNKNOWN, Shape
from mxdc.lazy import np
from mxdc.ops.base.attributes import DType, Ints, attr
from mxdc.ops.base.context import Context
from mxdc.ops.base.op import BoundCall, Op
from mxdc.ops.base.parallel import ParallelAxis
from mxdc.ops.base.scope import OpError, Scope, ShapeScope
from mxdc.ops.common.axes import axes_of, axis_of, typed
from mxdc.ops.common.elementwise import define
from mxdc.ops.math.scalar import constant


class Source(Op):
    """No inputs. The shape may be completed by whoever reads the result, so `values` is told what it became."""

    dtype: DType | None = None

    inputs = []
    hints = ["ctx"]
    gradient_kind = "zero"
    default_dtype: ClassVar[str | None] = "float32"

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output(self.dtype or self.default_dtype)

    def values(self, shape: Shape) -> Array:
        raise NotImplementedError

    def compute(self) -> Array:
        shape = self.output_shape()
        if not isinstance(shape, tuple) or UNKNOWN in shape:
            raise OpError("its shape is not known")
        return np.broadcast_to(typed(self, (), self.values(shape)), shape)

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        return partial(np.copyto, out[0], self.values(out[0].shape), "unsafe")


class Filled(Source):
    shape: Ints | None = attr(None, min=-1)

    _number: float = 0
    numpy_style: ClassVar[bool] = False

    def output_shape(self) -> Shape | None:
        exact = self.dialect.np_shape or self.numpy_style  # otherwise 0 is an unknown size, and () an unknown rank
        if self.shape is None or not (self.shape or exact):
            return None
        least = 0 if exact else 1
        return tuple(UNKNOWN if size < least else size for size in self.shape)

    def values(self, shape: Shape) -> Array:
        if isinstance(self._number, int):
            return np.asarray(self._number).astype(self.dtype or "float32")
        return constant(self._number, self.dtype or "float32")


define(Filled, "_zeros")
define(Filled, "_ones", _number=1)
define(Filled, "_npi_zeros", numpy_style=True)
define(Filled, "_npi_ones", numpy_style=True, _number=1)


class ZerosWithoutDtype(Filled, name="_zeros_without_dtype"):
    dtype: str = "-1"  # a dtype's code

    default_dtype = None

    def prepare(self) -> None:
        codes = {"-1": "", "None": "", **{str(code): name for code, name in enumerate(DTYPES)}}
        self.dtype = codes.get(self.dtype, self.dtype)
        if self.dtype and self.dtype not in DTYPES:
            raise OpError(f"its attribute `dtype` is {self.dtype!r:.80}, but must be the code of a dtype, or -1")


class Full(Filled, name="_full"):
    value: float

    def prepare(self) -> None:
        self._number = self.value


class NumpyFull(Filled, name="_npi_full"):
    """1.x writes `value`; 2.0 has a slot for each kind of number, and `value_type` says which holds it."""

    value: float | None = None
    int_value: int = 0
    uint_value: int = 0
    double_value: float = 0.0
    value_type: int = attr(2, min=0, max=2)

    numpy_style = True

    def prepare(self) -> None:
        slots = (self.int_value, self.uint_value, self.double_value)
        self._number = slots[self.value_type] if self.value is None else self.value


def _progression(start: float, step: float, repeat: int, count: int, dtype: str) -> Array:
    if "int" in dtype:  # the start and the step are cast, and not each value
        start, step = int(start), int(step)
    return start + np.arange(count) // repeat * step


class Arange(Source, name="_arange", aliases=["_npi_arange"]):
    start: float
    stop: float | None = None
    step: float = 1.0
    repeat: int = attr(1, min=1)
    infer_range: bool = False

    def prepare(self) -> None:
        if self.step == 0:
            raise OpError("its `step` cannot be 0")
        self.first_value, self._last = (0.0, self.start) if self.stop is None else (self.start, self.stop)
        if self.stop is None and self.infer_range:
            self.first_value = self.start

    def output_shape(self) -> Shape:
        if self.stop is None and self.infer_range:
            return (UNKNOWN,)
        return (max(ceil((self._last - self.first_value) / self.step), 0) * self.repeat,)

    def values(self, shape: Shape) -> Array:
        return _progression(self.first_value, self.step, self.repeat, shape[0], self.dtype or "float32")


class Linspace(Source, name="_linspace", aliases=["_npi_linspace"]):
    """2.0 writes each end into one of three slots, as for `_npi_full`."""

    num: int = attr(min=0)
    endpoint: bool = True
    start: float | None = None
    stop: float | None = None
    start_int: int = 0
    stop_int: int = 0
    start_uint: int = 0
    stop_uint: int = 0
    start_double: float = 0.0
    stop_double: float = 0.0
    value_type: int = attr(2, min=0, max=2)

    def output_shape(self) -> Shape:
        return (self.num,)

    def values(self, shape: Shape) -> Array:
        slots = [
            (self.start_int, self.stop_int),
            (self.start_uint, self.stop_uint),
            (self.start_double, self.stop_double),
        ]
        start, stop = slots[self.value_type] if self.start is None else (self.start, self.stop or 0.0)
        return np.linspace(float(start), float(stop), self.num, self.endpoint)


class Logspace(Source, name="_npi_logspace"):
    start: float
    stop: float
    num: int = attr(min=0)
    endpoint: bool = True
    base: float = 10.0

    def output_shape(self) -> Shape:
        return (self.num,)

    def values(self, shape: Shape) -> Array:
        return np.logspace(self.start, self.stop, self.num, self.endpoint, self.base)


class NumpyEye(Source, name="_npi_eye"):
    N: int = attr(min=0)
    M: int | None = attr(None, min=0)
    k: int = 0

    def output_shape(self) -> Shape:
        return self.N, self.N if self.M is None else self.M

    def values(self, shape: Shape) -> Array:
        return np.eye(shape[0], shape[1], self.k, bool)


class Eye(NumpyEye, name="_eye"):
    def output_shape(self) -> Shape:
        return self.N, self.M or self.N


class Tri(NumpyEye, name="_npi_tri"):
    def values(self, shape: Shape) -> Array:
        return np.tri(shape[0], shape[1], self.k, bool)


class Identity(Filled, name="_npi_identity"):
    numpy_style = True

    def prepare(self) -> None:
        if len(self.shape or ()) != 2:
            raise OpError("its `shape` must be that of a matrix")

    def values(self, shape: Shape) -> Array:
        return np.eye(shape[0], shape[1], dtype=bool)


class WindowFunction(Source):
    M: int

    def output_shape(self) -> Shape:
        return (max(self.M, 0),)

    def values(self, shape: Shape) -> Array:
        return getattr(np, self.name.removeprefix("_npi_"))(self.M)


for _name in ("hanning", "hamming", "blackman"):
    define(WindowFunction, f"_npi_{_name}")


class Indices(Source, name="_npi_indices"):
    dimensions: Ints = attr(min=0)

    default_dtype = "int64"

    def output_shape(self) -> Shape:
        return (len(self.dimensions), *self.dimensions)

    def values(self, shape: Shape) -> Array:
        return np.indices(self.dimensions)


class TrilIndices(Op, name="_npi_tril_indices"):
    n: int = attr(min=0)
    m: int = attr(min=0)
    k: int = 0

    inputs = []
    outputs = ["output0", "output1"]
    gradient_kind = "zero"

    def output_shape(self) -> list[Shape]:
        def triangle(side: int) -> int:
            return max(side, 0) * (side + 1) // 2

        # Row r holds r + k + 1 places, cut off at 0 and at m.
        uncut, overhang = (triangle(self.n + self.k - cut) - triangle(self.k - cut) for cut in (0, self.m))
        return [(uncut - overhang,)] * 2

    def infer_dtype(self, s: Scope[str]) -> None:
        for index in (0, 1):
            s.output("int64", index)

    def compute(self) -> Array:
        return np.tril_indices(self.n, self.k, self.m)


class FromShape(Op):
    """Reads nothing of its input but the shape, and by default the dtype."""

    unread = ["data"]
    hints = ["ctx"]
    gradient_kind = "zero"
    _dtype: str | None = None

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output(self._dtype or s.same())

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        return partial(np.copyto, out[0], self.compute(*inputs), "unsafe")


class OnesLike(FromShape, name="ones_like"):
    hints = ["dtype"]  # front ends write it, and MXNet ignores it
    fill_number = 1.0
    pointwise = True

    def infer_shape(self, s: ShapeScope) -> None:
        s.same()

    def compute(self, data: Array) -> Array:
        return np.broadcast_to(constant(self.fill_number, self._dtype or dtype_of(data)), data.shape)


class FullLike(OnesLike, name="_npi_full_like"):
    fill_value: float
    dtype: DType | None = None

    hints = ["ctx"]

    def prepare(self) -> None:
        self.fill_number = self.fill_value
        self._dtype = self.dtype


class ArangeLike(FromShape, name="_contrib_arange_like", aliases=["_npx_arange_like"]):
    start: float = 0.0
    step: float = 1.0
    repeat: int = attr(1, min=1)
    axis: int | None = None

    def output_shape(self, shape: Shape) -> Shape:
        return shape if self.axis is None else (shape[axis_of(self.axis, len(shape))],)

    def parallel_axes(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis]:
        return []

    def compute(self, data: Array) -> Array:
        shape = self.output_shape(data.shape)
        return (
            _progression(self.start, self.step, self.repeat, prod(shape), dtype_of(data))
            .reshape(shape)
            .astype(data.dtype)
        )


class ShapeArray(FromShape, name="shape_array", aliases=["_npx_shape_array"]):
    _dtype = "int64"

    def output_shape(self, shape: Shape) -> Shape:
        return (len(shape),)

    def compute(self, data: Array) -> Array:
        return np.array(data.shape, np.int64)


class SizeArray(FromShape, name="size_array"):
    _dtype = "int64"

    def infer_shape(self, s: ShapeScope) -> None:
        s.output((1,))

    def compute(self, data: Array) -> Array:
        return np.array([data.size], np.int64)


class IndexArray(FromShape, name="_contrib_index_array"):
    axes: Ints | None = None

    _dtype = "int64"

    def chosen_axes(self, rank: int) -> list[int]:
        return list(range(rank)) if self.axes is None else [axes_of([axis], rank)[0] for axis in self.axes]

    def output_shape(self, shape: Shape) -> Shape:
        return (*shape, len(self.chosen_axes(len(shape))))

    def compute(self, data: Array) -> Array:
        return np.moveaxis(np.indices(data.shape)[self.chosen_axes(data.ndim)], 0, -1)


class DiagIndicesFrom(FromShape, name="_npi_diag_indices_from"):
    _dtype = "int64"

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) < 2 or any(size != shape[0] for size in shape):
            raise OpError("its input needs at least two axes, all of one size")
        return len(shape), shape[0]

    def compute(self, data: Array) -> Array:
        return np.tile(np.arange(data.shape[0]), (data.ndim, 1))
