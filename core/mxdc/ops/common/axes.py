"""Arithmetic on axes, shapes and dtypes that the tensor operators share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, cast

from mxdc.arrays import FLOATS, ITEM_SIZES, Array, dtype_of
from mxdc.ir.shapes import UNKNOWN, Shape, shape_text
from mxdc.lazy import np
from mxdc.ops.base.op import Op
from mxdc.ops.base.scope import BadValue, OpError, Scope

Axes: TypeAlias = tuple[int, ...]


def axis_of(axis: int, rank: int) -> int:
    """Return the axis as a non-negative index."""
    if not -rank <= axis < rank:
        raise OpError(f"axis {axis} is out of range for an array of rank {rank}")
    return axis % rank


def axes_of(axes: Iterable[int], rank: int) -> Axes:
    found = tuple(axis_of(axis, rank) for axis in axes)
    if len(set(found)) != len(found):
        raise BadValue(f"the axes {shape_text(found)} name one axis twice")
    return found


def with_size(shape: Shape, axis: int, *sizes: int) -> Shape:
    """`shape` with one axis (counted from the front) replaced by any number of others."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def without(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def with_ones(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def at_least(shape: Shape, rank: int) -> Shape:
    """`shape` with ones in front, up to `rank`."""
    return (1,) * (rank - len(shape)) + tuple(shape)


def along(axis: int, index: object) -> tuple[object, ...]:
    """The subscript that applies `index` to one axis."""
    return (*(slice(None),) * axis, index)


def inverse(order: Sequence[int]) -> Axes:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def transposed(matrices: Array, condition: bool = True) -> Array:
    """Transpose each matrix of a stack, if `condition` holds."""
    return matrices.swapaxes(-1, -2) if condition else matrices


def require_rank(shape: Shape, least: int, what: str = "its data", most: int | None = None) -> None:
    if len(shape) < least or (most is not None and len(shape) > most):
        needed = f"a rank of at least {least}" if most is None else f"a rank of {least} to {most}"
        raise OpError(f"{what} has the shape {shape_text(shape)}, but needs {needed}")


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result = []
    for sizes in zip(*(at_least(shape, rank) for shape in shapes), strict=True):
        stretched = {size for size in sizes if size != 1}  # the known ones, other than 1
        if len(stretched) > 1:
            raise OpError(f"the shapes {' and '.join(map(shape_text, shapes))} do not broadcast together")
        unstretched = UNKNOWN if UNKNOWN in sizes else 1
        result.append(stretched.pop() if stretched else unstretched)
    return tuple(result)


def require_broadcasts_to(shape: Shape, target: Shape) -> None:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or any(size != 1 and size != wanted for size, wanted in pairs):
        raise OpError(f"the shape {shape_text(shape)} does not broadcast to {shape_text(target)}")


def repeated_axes(small: Shape, large: Shape) -> Axes:
    """Return the axes of `large` along which `small` is broadcast."""
    return tuple(axis for axis, size in enumerate(at_least(small, len(large))) if size != large[axis])


def sum_to(value: Array, shape: Shape) -> Array:
    """Sum over the broadcast axes, which is the gradient of broadcasting from `shape`."""
    if value.shape == shape:
        return value
    axes = repeated_axes(shape, value.shape)
    return (np.sum(value, axis=axes, keepdims=True) if axes else value).reshape(shape)


def promoted(first: str, second: str) -> str:
    """The dtype of a mixed numpy-style operation. Unlike in numpy, integers never widen a float."""
    if first == second or second == "bool":
        return first
    if first == "bool":
        return second
    if (first in FLOATS) != (second in FLOATS):
        return first if first in FLOATS else second
    if first.startswith("u") == second.startswith("u"):
        return max(first, second, key=ITEM_SIZES.__getitem__)
    unsigned, signed = (first, second) if first.startswith("u") else (second, first)
    size = max(2 * ITEM_SIZES[unsigned], ITEM_SIZES[signed])
    return f"int{8 * size}" if size <= 8 else "float64"


def as_float(dtype: str) -> str:
    return dtype if dtype in FLOATS else "float32"


def typed(op: Op, inputs: Sequence[Array], result: Array, index: int = 0) -> Array:
    """A kernel's result in the dtype that the operator's own rule gives it."""
    scope = Scope[str]([dtype_of(value) for value in inputs], [None] * len(op.outputs), cast(Any, None))
    op.infer_dtype(scope)
    return np.asarray(result).astype(scope.outputs[index] or "float32", copy=False)


def floats_flow_back(s: Scope[str]) -> None:
    """Where dtypes may mix, an input of unknown dtype is taken to be like the floats around it."""
    known = [dtype for dtype in (*s.inputs, *s.outputs) if dtype in FLOATS]
    for index, dtype in enumerate(s.inputs):
        if dtype is None and known:
            s.input(index, known[0])
