"""numpy's functions on traced values, in terms of MXNet's classic operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import prod
from typing import Any

from mxdc.arrays import FLOATS, Array, dtype_of
from mxdc.autodiff.tracing.array import Traced, common_dtype, lift, stretched
from mxdc.autodiff.tracing.emitter import Emitter, Untraceable
from mxdc.ir.shapes import Shape
from mxdc.lazy import np
from mxdc.ops.base.registry import make
from mxdc.ops.common.axes import Axes, along, axes_of, axis_of, broadcast, with_ones, with_size, without
from mxdc.ops.tensor.reshape import moved_order
from mxdc.ops.tensor.slicing import placed, window_attributes

# By numpy's name. Each gets the tape and then numpy's arguments; one that it does not take is a TypeError.
FUNCTIONS: dict[str, Callable[..., Any]] = {}


def _function(body: Callable[..., Any]) -> Callable[..., Any]:
    FUNCTIONS[body.__name__.lstrip("_")] = body
    return body


def _listed(items: Any) -> tuple[int, ...]:
    return tuple(int(item) for item in np.atleast_1d(items))


def _axes(axis: Any, rank: int) -> Axes:
    return axes_of(range(rank) if axis is None else _listed(axis), rank)


def _placeholder(x: Traced) -> Array:
    """Return an array of this shape that takes no memory, so that numpy can compute a function's result shape."""
    return np.broadcast_to(False, x.shape)


def _reduction(name: str) -> Callable[..., Traced]:
    def reduce(tape: Emitter, x: Traced, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Traced:
        if dtype is None and dtype_of(x) not in FLOATS and name not in ("max", "min"):
            dtype = tape.float_dtype if name == "mean" else "int64"
        x, axes = x.astype(dtype or x.dtype), _axes(axis, x.ndim)
        shape = (with_ones if keepdims else without)(x.shape, axes)
        return x.apply(name, shape, axis=axes, keepdims=True) if axes else x

    return reduce


def _reshaping(name: str) -> Callable[..., Traced]:
    return lambda tape, x, *args, **kwargs: x.reshape(getattr(np, name)(_placeholder(x), *args, **kwargs).shape)


def _filled(number: float | None) -> Callable[..., Array]:
    def like(tape: Emitter, x: Traced, *fill: float, dtype: Any = None, shape: Shape | None = None) -> Array:
        return np.full(x.shape if shape is None else shape, fill[0] if number is None else number, dtype or x.dtype)

    return like


FUNCTIONS |= {name: _reduction(name) for name in ("sum", "mean", "prod", "max", "min")}
FUNCTIONS |= {"amax": FUNCTIONS["max"], "amin": FUNCTIONS["min"]}
FUNCTIONS |= {name: _reshaping(name) for name in ("squeeze", "expand_dims")}
FUNCTIONS |= {"zeros_like": _filled(0), "ones_like": _filled(1), "full_like": _filled(None)}
FUNCTIONS |= {
    "shape": lambda tape, x: x.shape,
    "ndim": lambda tape, x: x.ndim,
    "size": lambda tape, x: x.size,
    "copy": lambda tape, x: x.copy(),
    "reshape": lambda tape, x, shape: x.reshape(shape),
    "ravel": lambda tape, x: x.reshape(x.size),
    "broadcast_to": lambda tape, x, shape: stretched(x, _listed(shape)),
    "tril": lambda tape, x, k=0: x.record(make("_npi_tril", k=k), [x]),
    "triu": lambda tape, x, k=0: x.record(make("_npi_triu", k=k), [x]),
    "tile": lambda tape, x, reps: x.apply("tile", reps=_listed(reps)),
    "diagonal": lambda tape, x, offset=0, axis1=0, axis2=1: x.viewed(
        x.apply("diag", k=offset, axis1=axis1, axis2=axis2)
    ),
}


@_function
def _var(tape: Emitter, x: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.mean(np.square(x - np.mean(x, axis, keepdims=True)), axis, keepdims=keepdims)


@_function
def _transpose(tape: Emitter, x: Traced, axes: Sequence[int] | None = None) -> Traced:
    order = axes_of(range(x.ndim)[::-1] if axes is None else _listed(axes), x.ndim)
    long = [axis for axis in order if x.shape[axis] != 1]
    if long == sorted(long):
        return x.reshape([x.shape[axis] for axis in order])
    return x.viewed(x.apply("transpose", axes=order))


@_function
def _moveaxis(tape: Emitter, x: Traced, source: Any, destination: Any) -> Any:
    return x.transpose(moved_order(_listed(source), _listed(destination), x.ndim))


@_function
def _swapaxes(tape: Emitter, x: Traced, axis1: int, axis2: int) -> Any:
    order = list(range(x.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return x.transpose(order)


@_function
def _flip(tape: Emitter, x: Traced, axis: Any = None) -> Traced:
    axes = _axes(axis, x.ndim)
    return x.viewed(x.apply("reverse", axis=axes)) if axes else x


@_function
def _roll(tape: Emitter, x: Traced, shift: int, axis: int) -> Any:
    axis = axis_of(axis, x.ndim)
    cut = -shift % max(x.shape[axis], 1)
    return np.concatenate([x[along(axis, slice(cut, None))], x[along(axis, slice(cut))]], axis)


@_function
def _repeat(tape: Emitter, x: Traced, repeats: int, axis: int | None = None) -> Traced:
    return x.apply("repeat", repeats=int(repeats), axis=axis)


@_function
def _cumsum(tape: Emitter, x: Traced, axis: int | None = None) -> Traced:
    x = x if dtype_of(x) in FLOATS else x.astype("int64")
    return x.apply("cumsum", axis=None if axis is None else axis_of(axis, x.ndim))


@_function
def _clip(tape: Emitter, x: Any, low: Any, high: Any) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


@_function
def _where(tape: Emitter, condition: Array, x: Array, y: Array) -> Traced:
    shape = broadcast(*map(np.shape, (condition, x, y)))
    dtype = common_dtype(tape, (x, y))

    def whole(value: Array, dtype: str | None) -> Traced:
        return (
            stretched(value, shape) if isinstance(value, Traced) else lift(tape, np.broadcast_to(value, shape), dtype)
        )

    number_dtype = tape.float_dtype if dtype == "bool" else dtype
    branches = [whole(value, number_dtype).stored(None, number_dtype) for value in (x, y)]
    return Traced(tape, tape.apply("where", whole(condition, None).stored(), *branches), shape, dtype)


@_function
def _concatenate(tape: Emitter, arrays: Sequence[Array], axis: int = 0) -> Traced:
    dtype = common_dtype(tape, arrays)
    axis = axis_of(axis, arrays[0].ndim)
    parts = [lift(tape, x, dtype).stored(None, dtype) for x in [x for x in arrays if x.shape[axis]] or arrays[:1]]
    return Traced(tape, tape.apply("Concat", *parts, dim=axis, num_args=len(parts)) if parts[1:] else parts[0])


@_function
def _stack(tape: Emitter, arrays: Sequence[Array], axis: int = 0) -> Any:
    return np.concatenate([np.expand_dims(x, axis) for x in arrays], axis)


@_function
def _split(tape: Emitter, x: Traced, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    sizes = [piece.shape[axis] for piece in np.split(_placeholder(x), indices_or_sections, axis)]
    return [x[along(axis_of(axis, x.ndim), slice(*span))] for span in pairwise(np.cumsum([0, *sizes]).tolist())]


@_function
def _pad(tape: Emitter, x: Traced, pad_width: Any) -> Any:
    widths = np.broadcast_to(pad_width, (x.ndim, 2)).tolist()
    window = tuple(slice(before, before + size) for (before, _), size in zip(widths, x.shape, strict=True))
    return placed(x, window, tuple(size + sum(pair) for pair, size in zip(widths, x.shape, strict=True)))


@_function
def _take(tape: Emitter, x: Array, indices: Array, axis: int | None = None) -> Traced:
    x, indices = lift(tape, x), lift(tape, indices)
    if indices.dtype.kind not in "iu":
        raise Untraceable("selects values with a mask")
    x, axis = (x.reshape(x.size), 0) if axis is None else (x, axis_of(axis, x.ndim))
    taken = tape.apply("take", x.stored(), indices.stored(), axis=axis, mode="wrap")
    return Traced(tape, taken, with_size(x.shape, axis, *indices.shape), dtype_of(x))


@_function
def _tensordot(tape: Emitter, a: Array, b: Array, axes: Any = 2) -> Any:
    summed = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    of_a, of_b = _axes(summed[0], a.ndim), _axes(summed[1], b.ndim)
    rows = without(a.shape, of_a)
    columns = without(b.shape, of_b)
    length = prod(a.shape[axis] for axis in of_a)
    left = np.moveaxis(a, of_a, range(-len(of_a), 0)).reshape(prod(rows), length)
    return (left @ np.moveaxis(b, of_b, range(len(of_b))).reshape(length, prod(columns))).reshape((*rows, *columns))


@_function
def _dot(tape: Emitter, a: Array, b: Array) -> Any:
    return np.tensordot(a, b, ([-1], [max(np.ndim(b) - 2, 0)])) if np.ndim(a) and np.ndim(b) else a * b


@_function
def _einsum(tape: Emitter, subscripts: str, *operands: Array, optimize: object = False) -> Any:
    dtype = common_dtype(tape, operands)
    op = make("_npi_einsum", len(operands), subscripts=subscripts)
    return op.compute(*(lift(tape, x, dtype).astype(dtype) for x in operands))  # its kernel is matrix products


def subscript(x: Traced, key: Any) -> Any:
    """`x[key]`, with at most one array among the items."""
    items = list(key) if isinstance(key, tuple) else [key]
    spare = x.ndim - sum(item is not None and item is not Ellipsis for item in items)
    dots = next((index for index, item in enumerate(items) if item is Ellipsis), len(items))
    items[dots : dots + 1] = [slice(None)] * spare
    arrays = [index for index, item in enumerate(items) if not isinstance(item, slice | int | np.integer | None)]
    if arrays:
        if any(item != slice(None) for index, item in enumerate(items) if index != arrays[0]):
            raise Untraceable("indexes with several arrays at once")
        return _take(x.tape, x, items[arrays[0]], arrays[0])
    shape = _placeholder(x)[tuple(items)].shape
    if 0 in shape:
        return lift(x.tape, np.zeros(shape, x.dtype))
    if prod(shape) == x.size and not any(isinstance(item, slice) and (item.step or 1) < 0 for item in items):
        return x.reshape(shape)
    cuts = [item for item in items if item is not None]
    spans = [
        range(size)[cut] if isinstance(cut, slice) else [range(size)[cut]]
        for cut, size in zip(cuts, x.shape, strict=True)
    ]
    return x.apply("slice", shape, **window_attributes(tuple(map(_cut, spans))))


def _cut(span: Sequence[int]) -> slice:
    """A slice without negative ends, which MXNet's releases read differently."""
    step = span[1] - span[0] if len(span) > 1 else 1
    stop = span[-1] + (1 if step > 0 else -1)
    return slice(span[0], stop if stop >= 0 else None, step)
