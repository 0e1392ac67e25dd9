"""Reading and writing parts of arrays. When a tape or a recording is active, the work is done by operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from mxdc.frontend.engine.invoke import call, check_writable, is_taped, is_tracked, overwrite
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.tensor import BaseArray, Tensor, array_of, plain
from mxdc.ir.shapes import Shape

_ALL = slice(None)


def _parts(key: Any) -> tuple[Any, ...]:
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(int(part) if isinstance(part, np.integer) else part for part in parts)


def _is_basic(parts: Sequence[Any]) -> bool:
    return all(part is None or part is Ellipsis or type(part) in (int, slice) for part in parts)


def _is_whole(part: Any) -> bool:
    return isinstance(part, slice) and part == _ALL


def _numpy_key(parts: Sequence[Any]) -> tuple[Any, ...]:
    """MXNet's indices are often floats."""

    def converted(part: Any) -> Any:
        if isinstance(part, BaseArray | list | tuple | range | np.ndarray):
            index = np.asarray(plain(part))
            return index if index.dtype == bool else index.astype(np.int64)
        return part

    return tuple(map(converted, parts))


def _skeleton(shape: Shape) -> Any:
    """An array of this shape that takes no memory, for numpy to check a key against."""
    return np.broadcast_to(np.empty((), np.uint8), shape)


def _least_shape(x: BaseArray, shape: Shape) -> Shape:
    return shape or (() if x._numpy or session.np_shape else (1,))


def _expanded(parts: Sequence[Any], ndim: int) -> list[Any]:
    """Replace `...` in a key by slices."""
    spare = ndim - sum(part is not None and part is not Ellipsis for part in parts)
    expanded = []
    for part in parts:
        expanded += [_ALL] * spare if part is Ellipsis else [part]
    return expanded


def _bounds(parts: Sequence[Any]) -> dict[str, list[int | None]]:
    slices = [slice(part, part + 1 or None) if isinstance(part, int) else part for part in parts if part is not None]
    return {
        key: [None if (bound := getattr(each, field)) is None else int(bound) for each in slices]
        for key, field in (("begin", "start"), ("end", "stop"), ("step", "step"))
    }


def sliced(x: Any, parts: Sequence[Any]) -> Any:
    """Express basic indexing as operators that also work for other sizes."""
    axes = [part for part in parts if part is not None]
    result = x if all(map(_is_whole, axes)) else call("slice", x, **_bounds(parts))
    for position in reversed([index for index, part in enumerate(parts) if part is None]):
        result = call("expand_dims", result, axis=sum(part is not None for part in parts[:position]))
    if dropped := [index for index, part in enumerate(parts) if isinstance(part, int)]:
        result = call("_npi_squeeze" if x._numpy else "squeeze", result, axis=dropped)
    return call("_copy", x) if result is x else result


def _contiguous_offset(shape: Shape, parts: Sequence[Any]) -> int | None:
    """Where the selection starts, if it is one run of the flattened array."""
    axes = [part for part in parts if part is not None]
    offset = 0
    spread = False
    for axis, (size, part) in enumerate(zip(shape, axes, strict=False)):
        chosen = range(size)[part] if isinstance(part, slice) else range(part % size, part % size + 1)
        if not chosen or (len(chosen) > 1 and chosen.step != 1) or (spread and len(chosen) != size):
            return None
        spread = spread or len(chosen) > 1
        offset += chosen[0] * prod(shape[axis + 1 :])
    return offset


def view(x: BaseArray, offset: int, shape: Shape, by_operators: Callable[[], Any]) -> Any:
    """Return a part of `x` that shares its memory, except under deferred compute, where nothing is written."""
    if session.deferring or x.stype != "default":
        return by_operators()
    result = by_operators() if is_tracked(x) else x._alias()
    result._become_view(x, offset, shape)
    if session.recorder is not None:
        session.recorder.viewed(result)
    return result


def reshaped(x: Any, shape: Shape) -> Any:
    return call("_np_reshape", x, newshape=shape) if x._numpy or not shape else call("Reshape", x, shape=shape)


def get_item(x: BaseArray, key: Any) -> Any:
    parts = _parts(key)
    if not _is_basic(parts):
        return _gather(x, parts)
    shape = _least_shape(x, _skeleton(x.shape)[parts].shape)
    parts = tuple(_expanded(parts, x.ndim))
    offset = _contiguous_offset(x.shape, parts)
    if offset is not None:
        return view(x, offset, shape, lambda: _in_shape(sliced(x, parts), shape))
    if is_tracked(x):
        return sliced(x, parts)
    return array_of(x._dense()[parts].copy(), x._numpy, x._device)


def _in_shape(x: Any, shape: Shape) -> Any:
    return x if x.shape == shape else reshaped(x, shape)


def _gather(x: BaseArray, parts: Sequence[Any]) -> Any:
    if not is_tracked(x):
        return array_of(np.array(x._dense()[_numpy_key(parts)]), x._numpy, x._device)
    if any(part is Ellipsis for part in parts) and not any(getattr(part, "_dtype", "") == "bool" for part in parts):
        parts = _expanded(parts, x.ndim)
    chosen = [(axis, part) for axis, part in enumerate(parts) if not _is_whole(part)]
    if all(isinstance(part, BaseArray) for _, part in chosen):
        axis, index = chosen[0]
        if len(chosen) == 1 and index._dtype != "bool":
            return call("take", x, index, axis=axis, mode="wrap")
        if len(chosen) == 1 and axis == 0 and index.ndim:
            rows = x if index.ndim == 1 else reshaped(x, (-1, *x.shape[index.ndim :]))
            return call("_contrib_boolean_mask", rows, index if index.ndim == 1 else reshaped(index, (-1,)))
        if chosen[-1][0] == len(chosen) - 1 and all(p.shape == index.shape and p._dtype != "bool" for _, p in chosen):
            return call("gather_nd", x, call("stack", *(call("Cast", p, dtype="int64") for _, p in chosen), axis=0))
    if session.deferring:
        what = "Indexing with a numpy array" if isinstance(parts[0], np.ndarray) else "The type of indexing used"
        raise TypeError(f"{what} is not supported in HybridBlock. Use slices, `take` or `gather_nd`.")
    places = np.arange(x.size).reshape(x.shape)[_numpy_key(parts)]
    return call("take", reshaped(x, (-1,)), array_of(places, x._numpy), axis=0)


def set_item(x: BaseArray, key: Any, value: Any) -> None:
    parts = _parts(key)
    recorder = session.recorder
    if recorder is not None:
        recorder.before_write(x)
    operands = [each for each in (x, value) if isinstance(each, BaseArray)]
    recorded = recorder is not None and any(map(recorder.find, operands))
    is_parameter_update = x._parameter is not None and not is_taped(operands[1:])
    if (recorded or is_taped(operands)) and not is_parameter_update:
        check_writable(x)
        overwrite(x, _assigned(x, parts, value))
        return
    with session.untracked():
        data = plain(value)
    if isinstance(data, Tensor):
        raise TypeError("a symbol cannot be written into an array")
    target = x._writable()
    index = _numpy_key(parts)
    extra = np.ndim(data) - (_skeleton(x.shape)[index].ndim if np.ndim(data) else 0)
    if extra > 0 and prod(np.shape(data)[:extra]) == 1:
        data = np.reshape(data, np.shape(data)[extra:])
    target[index] = data


def _assigned(x: BaseArray, parts: Sequence[Any], value: Any) -> Any:
    """A new array that is `x` after the assignment."""
    if _is_basic(parts):
        selected = _skeleton(x.shape)[tuple(parts)].shape  # with the axes that None adds
        parts = [part for part in _expanded(parts, x.ndim) if part is not None] or [_ALL]
        if np.isscalar(value):
            return call("_slice_assign_scalar", x, scalar=float(value), **_bounds(parts))  # type: ignore[arg-type]
    if not isinstance(value, BaseArray):
        value = array_of(np.array(plain(value), x._dtype), x._numpy)
    if value._dtype != x._dtype:
        value = call("Cast", value, dtype=x._dtype)
    if _is_basic(parts):
        padded = ((1,) * len(selected) + value.shape)[len(value.shape) :]
        if padded != selected:
            value = call("broadcast_to", _in_shape(value, padded), shape=selected)
        kept = tuple(slice(part, part + 1 or None) if isinstance(part, int) else part for part in parts)
        value = _in_shape(value, _skeleton(x.shape)[kept].shape)
        return value if all(map(_is_whole, parts)) else call("_slice_assign", x, value, **_bounds(parts))
    sources = np.full(x.shape, -1)
    sources[_numpy_key(parts)] = np.arange(value.size).reshape(value.shape) if value.size > 1 else 0
    spread = call("take", reshaped(value, (-1,)), array_of(sources, x._numpy), axis=0)
    return call("where", array_of((sources >= 0).astype(x._dtype), x._numpy), spread, x)
