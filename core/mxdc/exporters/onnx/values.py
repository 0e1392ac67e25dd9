"""Tensors of the ONNX graph under construction, and sizes that only a run can tell."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from math import prod
from operator import add, mul, sub
from typing import TYPE_CHECKING, Any, TypeAlias

from mxdc.arrays import FLOATS, Array
from mxdc.exporters.registry import Refusal
from mxdc.ir.shapes import UNKNOWN, Shape, is_known
from mxdc.lazy import np

if TYPE_CHECKING:
    from mxdc.exporters.onnx.builder import Builder

# An int or a Size. The operators' own shape rules take both.
Dim: TypeAlias = Any
INT64_MAX = (1 << 63) - 1
TINY = 64  # values in a constant that may be a shape or a list of axes, which ONNX's inference is shown


def _size_operator(function: Callable[[Value, Value], Value], neutral: int | None, reflected: bool = False) -> Any:
    def operator(self: Size, other: Dim) -> Any:
        if isinstance(other, Value):
            return NotImplemented
        if other == neutral:
            return self
        operand = self.value.builder.scalar(other, "int64")
        return Size(function(operand, self.value) if reflected else function(self.value, operand))

    return operator


def _remainder(a: Value, b: Value) -> Value:
    return a.apply("Mod", b)


def _quotient(a: Value, b: Value) -> Value:
    """Divide and round down, as Python does."""
    return a.apply("Sub", _remainder(a, b)).apply("Div", b)


class Size:
    """A dynamic dimension. Arithmetic on it adds nodes; as with `UNKNOWN`, every comparison is false."""

    def __init__(self, value: Value) -> None:
        self.value = value

    __add__ = __radd__ = _size_operator(add, 0)
    __mul__ = __rmul__ = _size_operator(mul, 1)
    __sub__ = _size_operator(sub, 0)
    __rsub__ = _size_operator(sub, None, True)
    __floordiv__ = _size_operator(_quotient, 1)
    __rfloordiv__ = _size_operator(_quotient, None, True)
    __mod__ = _size_operator(_remainder, None)
    __rmod__ = _size_operator(_remainder, None, True)

    def __neg__(self) -> Any:
        return 0 - self

    def _never(self, _: object) -> bool:
        return False

    __lt__ = __le__ = __gt__ = __ge__ = __ne__ = _never


def larger(size: Dim, least: int) -> Dim:
    return Size(size.value.maximum(least)) if isinstance(size, Size) else max(size, least)


def smaller(size: Dim, most: int) -> Dim:
    return Size(size.value.minimum(most)) if isinstance(size, Size) else min(size, most)


def shape_of(dims: Iterable[Dim]) -> Shape:
    return tuple(UNKNOWN if isinstance(size, Size) else int(size) for size in dims)


def fixed(dims: Iterable[Dim], what: str = "sizes") -> Shape:
    if not is_known(shape := shape_of(dims)):
        raise Refusal(f"needs fixed {what}")
    return shape


def _operator(name: str, reflected: bool = False) -> Callable[[Value, Any], Value]:
    return lambda self, other: self.builder.op(name, *((other, self) if reflected else (self, other)))


class Value:
    """A tensor of the ONNX graph, with methods like numpy's. Moving the values of a constant adds no node."""

    __array_ufunc__ = None  # so that numpy leaves `array * value` to this class

    def __init__(self, builder: Builder, shape: Shape, dtype: str, name: str = "", constant: Array = None) -> None:
        self.builder = builder
        self.shape = shape
        self.dtype = dtype
        self.constant = constant
        self.name = name  # it is made unique when the graph is written

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS

    @property
    def dims(self) -> tuple[Dim, ...]:
        return tuple(
            Size(self.apply("Shape").take(axis)) if size is UNKNOWN else size for axis, size in enumerate(self.shape)
        )

    def apply(self, op_type: str, *others: Any, **attributes: Any) -> Value:
        return self.builder.op(op_type, self, *others, **attributes)

    def _folded(self, array: Array) -> Value:
        return self.builder.constant(array, name=self.name)

    def astype(self, dtype: str) -> Value:
        if dtype == self.dtype:
            return self
        if self.constant is not None:
            return self._folded(self.constant.astype(dtype))
        return self.builder.cast(self, dtype)

    def reshape(self, *dims: Any) -> Value:
        """One size may be -1."""
        wanted = list(dims[0] if len(dims) == 1 and isinstance(dims[0], tuple | list) else dims)
        if -1 in wanted:
            others = prod(size for size in wanted if size != -1 or isinstance(size, Size))
            wanted[wanted.index(-1)] = prod(self.dims) // (others or 1)
        shape = shape_of(wanted)
        if shape == self.shape and shape.count(UNKNOWN) <= 1:
            return self
        if self.constant is not None and is_known(shape):
            return self._folded(self.constant.reshape(shape))
        if shape.count(UNKNOWN) == 1 and 0 not in shape:
            wanted[shape.index(UNKNOWN)] = -1
        return self.apply("Reshape", wanted, shape=shape, allowzero=1 if 0 in shape else None)

    def expand_dims(self, *axes: int) -> Value:
        if self.constant is not None:
            return self._folded(np.expand_dims(self.constant, axes))
        return self.apply("Unsqueeze", axes) if axes else self

    def squeeze(self, *axes: int) -> Value:
        return self.apply("Squeeze", axes) if axes else self

    def transpose(self, order: Iterable[int]) -> Value:
        order = list(order)
        if order == sorted(order):
            return self
        if self.constant is not None:
            return self._folded(self.constant.transpose(order))
        return self.apply("Transpose", perm=order)

    def swapaxes(self, first: int, second: int) -> Value:
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.transpose(order)

    def moveaxis(self, source: int, destination: int) -> Value:
        order = list(range(self.ndim))
        order.insert(destination % self.ndim, order.pop(source))
        return self.transpose(order)

    def broadcast_to(self, dims: Sequence[Dim]) -> Value:
        shape = shape_of(dims)
        return self if is_known(shape) and shape == self.shape else self.apply("Expand", dims, shape=shape)

    def take(self, indices: Any, axis: int = 0) -> Value:
        return self.apply("Gather", self.builder.lift(indices, "int64"), axis=axis)

    def __getitem__(self, key: Any) -> Value:
        """The key holds slices, whose ends may be dynamic sizes, and at most one `...`."""
        cuts = list(key) if isinstance(key, tuple) else [key]
        if ... in cuts:
            cuts[cuts.index(...) : cuts.index(...) + 1] = [slice(None)] * (self.ndim + 1 - len(cuts))
        rows = []
        shape = list(self.shape)
        for axis, cut in enumerate(cuts):
            step = cut.step or 1
            size = shape[axis]
            if cut.start in (None, 0) and cut.stop is None and step == 1:
                continue
            start = cut.start
            stop = cut.stop
            if size is UNKNOWN or isinstance(start, Size) or isinstance(stop, Size):
                shape[axis] = UNKNOWN
            else:
                span = range(size)[cut]
                shape[axis] = len(span)
                end = None if span.stop < 0 else span.stop
                start, stop = (span.start, end) if span else (0, 0)
            first, last = (0, INT64_MAX) if step > 0 else (-1, -INT64_MAX)
            rows.append((first if start is None else start, last if stop is None else stop, axis, step))
        if self.constant is not None and UNKNOWN not in shape:
            return self._folded(self.constant[tuple(cuts)])
        return self.apply("Slice", *zip(*rows, strict=True), shape=tuple(shape)) if rows else self

    def cut(self, axis: int, start: Dim, stop: Dim) -> Value:
        return self[(*[slice(None)] * (axis % self.ndim), slice(start, stop))]

    def padded(self, widths: Sequence[tuple[Dim, Dim]], value: float = 0, mode: str = "constant") -> Value:
        """`widths` are for the last axes."""
        widths = [(0, 0)] * (self.ndim - len(widths)) + list(widths)
        if all(width == 0 for pair in widths for width in pair):
            return self
        shape = shape_of(size + sum(pair) for size, pair in zip(self.dims, widths, strict=True))
        flat = [width for side in zip(*widths, strict=True) for width in side]
        filling = [value] if mode == "constant" else []
        result = self.apply("Pad", flat, *filling, mode=mode, shape=shape)
        # onnxruntime merges a Pad of zeros into a pooling after it, which then ignores them. A Max keeps the two apart.
        return result.maximum(result) if mode == "constant" and not value else result

    def reduce(self, kind: str, axes: Iterable[int], keepdims: bool = True) -> Value:
        """`kind` is "Sum", "Mean", "Max", "Min" or "Prod"."""
        axes = [axis % self.ndim for axis in axes]
        return self.apply(f"Reduce{kind}", axes, keepdims=int(keepdims)) if axes else self

    def where(self, then: Any, otherwise: Any) -> Value:
        return self.astype("bool").apply("Where", then, otherwise)

    def maximum(self, other: Any) -> Value:
        return self.apply("Max", other)

    def minimum(self, other: Any) -> Value:
        return self.apply("Min", other)

    def clip(self, low: Any, high: Any) -> Value:
        return self.apply("Clip", low, high)

    def equals(self, other: Any) -> Value:
        return self.apply("Equal", other)

    def sqrt(self) -> Value:
        return self.apply("Sqrt")

    def exp(self) -> Value:
        return self.apply("Exp")

    def log(self) -> Value:
        return self.apply("Log")

    def floor(self) -> Value:
        return self.apply("Floor") if self.is_float else self

    def __neg__(self) -> Value:
        return self.apply("Neg")

    def __abs__(self) -> Value:
        return self.apply("Abs")

    def __invert__(self) -> Value:
        return self.apply("Not")

    __add__ = _operator("Add")
    __radd__ = _operator("Add", True)
    __sub__ = _operator("Sub")
    __rsub__ = _operator("Sub", True)
    __mul__ = _operator("Mul")
    __rmul__ = _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)  # integers divide towards zero
    __matmul__ = _operator("MatMul")
    __rmatmul__ = _operator("MatMul", True)
    __pow__ = _operator("Pow")
    __lt__ = _operator("Less")
    __le__ = _operator("LessOrEqual")
    __gt__ = _operator("Greater")
    __ge__ = _operator("GreaterOrEqual")
    __and__ = _operator("And")
    __or__ = _operator("Or")
    __xor__ = _operator("Xor")


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    if len(parts) == 1:
        return parts[0]
    if all(part.constant is not None for part in parts):
        return parts[0]._folded(np.concatenate([part.constant for part in parts], axis))
    return parts[0].apply("Concat", *parts[1:], axis=axis)


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    return concatenate([part.expand_dims(axis) for part in parts], axis)
