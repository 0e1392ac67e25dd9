"""Random inputs, from numpy's global generator, and small references in numpy."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from mxdc.frontend.mxnet.operators import nd

__all__ = [
    "assign_each", "assign_each2", "collapse_sum_like", "create_sparse_array", "create_sparse_array_zd",
    "new_matrix_with_real_eigvals_nd", "new_sym_matrix_with_real_eigvals_nd", "np_reduce", "rand_ndarray",
    "rand_shape_2d", "rand_shape_3d", "rand_shape_nd", "rand_sparse_ndarray", "random_arrays", "random_sample",
    "random_uniform_arrays",
]  # fmt: skip


def rand_shape_nd(num_dim: int, dim: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    return tuple(np.random.randint(0 if allow_zero_size else 1, dim + 1, num_dim).tolist())


def rand_shape_2d(dim0: int = 10, dim1: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    return rand_shape_nd(1, dim0, allow_zero_size) + rand_shape_nd(1, dim1, allow_zero_size)


def rand_shape_3d(dim0: int = 10, dim1: int = 10, dim2: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    return rand_shape_2d(dim0, dim1, allow_zero_size) + rand_shape_nd(1, dim2, allow_zero_size)


def random_arrays(*shapes: Any) -> Any:
    arrays = [np.asarray(np.random.randn(*shape), np.float32) for shape in shapes]
    return arrays[0] if len(arrays) == 1 else arrays


def random_uniform_arrays(*shapes: Any, low: float = 0.0, high: float = 1.0, dtype: Any = np.float32) -> list[Any]:
    return [np.random.uniform(low, high, shape).astype(dtype) for shape in shapes]


def random_sample(population: Sequence[Any], k: int) -> list[Any]:
    return random.sample(list(population), k)


def rand_ndarray(
    shape: Any,
    stype: str = "default",
    density: float | None = None,
    dtype: Any = None,
    modifier_func: Any = None,
    shuffle_csr_indices: bool = False,
    distribution: str | None = None,
    ctx: Any = None,
) -> Any:
    if stype == "default":
        return nd.array(random_arrays(shape), ctx, dtype)
    return rand_sparse_ndarray(
        shape, stype, density, dtype, distribution, None, None, modifier_func, shuffle_csr_indices, ctx
    )[0]


def _stored_places(shape: Any, density: float, distribution: str | None) -> Any:
    """Under a power law, each row is twice as likely to store a value as the one before."""
    if distribution not in (None, "uniform", "powerlaw"):
        raise AssertionError(f"Distribution not supported: {distribution}")
    ranks = np.random.rand(*shape)
    if distribution == "powerlaw":
        ranks *= 0.5 ** np.arange(shape[0])[:, None]
    return np.argsort(ranks, axis=None).argsort().reshape(shape) < round(density * prod(shape))


def rand_sparse_ndarray(
    shape: Any,
    stype: str,
    density: float | None = None,
    dtype: Any = None,
    distribution: str | None = None,
    data_init: Any = None,
    rsp_indices: Any = None,
    modifier_func: Any = None,
    shuffle_csr_indices: bool = False,
    ctx: Any = None,
) -> tuple[Any, tuple[Any, ...]]:
    """The array and its parts. `modifier_func` applies to row-sparse values. Indices always end up sorted here."""
    density = np.random.rand() if density is None else density
    dtype = dtype or np.float32

    def values(*sizes: int) -> Any:
        return (np.random.rand(*sizes) if data_init is None else np.full(sizes, data_init)).astype(dtype)

    if stype == "row_sparse":
        rows = np.flatnonzero(np.random.rand(shape[0]) < density) if rsp_indices is None else np.asarray(rsp_indices)
        data = assign_each(values(len(rows), *shape[1:]), modifier_func)
        return nd.sparse.row_sparse_array((data, rows), shape, ctx, dtype), (data, rows)
    if stype != "csr":
        raise AssertionError(f"unknown storage type {stype}")
    stored = _stored_places(shape, density, distribution)
    parts = values(stored.sum()), np.nonzero(stored)[1], np.cumsum([0, *stored.sum(axis=1)])
    result = nd.sparse.csr_matrix(parts, shape, ctx, dtype)
    return result, (result.indptr, result.indices, result.data)


def create_sparse_array(
    shape: Any,
    stype: str,
    data_init: Any = None,
    rsp_indices: Any = None,
    dtype: Any = None,
    modifier_func: Any = None,
    density: float = 0.5,
    shuffle_csr_indices: bool = False,
) -> Any:
    rows = None if rsp_indices is None else np.sort(rsp_indices)
    return rand_sparse_ndarray(shape, stype, density, dtype, None, data_init, rows, modifier_func)[0]


def create_sparse_array_zd(
    shape: Any,
    stype: str,
    density: float,
    data_init: Any = None,
    rsp_indices: Any = None,
    dtype: Any = None,
    modifier_func: Any = None,
    shuffle_csr_indices: bool = False,
) -> Any:
    """A row-sparse array gets only the rows in `rsp_indices`."""
    density = 0.0 if stype == "row_sparse" else density
    return create_sparse_array(shape, stype, data_init, rsp_indices, dtype, modifier_func, density)


def new_sym_matrix_with_real_eigvals_nd(shape: Sequence[int]) -> Any:
    rotation = np.linalg.qr(np.random.randn(*shape))[0]
    return rotation * np.random.uniform(-10, 10, (*shape[:-2], 1, shape[-1])) @ rotation.swapaxes(-1, -2)


def new_matrix_with_real_eigvals_nd(shape: Sequence[int]) -> Any:
    """Return a matrix that is similar to a symmetric one, through a well-conditioned scaling."""
    scale = np.random.uniform(0.5, 1, (*shape[:-1], 1))
    return scale * new_sym_matrix_with_real_eigvals_nd(shape) / scale.swapaxes(-1, -2)


# ---- References


def _each(function: Callable[..., Any] | None, *inputs: Any) -> Any:
    if function is None:
        return np.array(inputs[0])
    columns = [np.asarray(each).ravel() for each in inputs]
    return np.array(list(map(function, *columns)), np.float64).reshape(np.shape(inputs[0]))


def assign_each(the_input: Any, function: Callable[..., Any] | None) -> Any:
    return _each(function, the_input)


def assign_each2(input1: Any, input2: Any, function: Callable[..., Any] | None) -> Any:
    return _each(function, input1, input2)


def np_reduce(dat: Any, axis: Any, keepdims: bool, numpy_reduce_func: Callable[..., Any]) -> Any:
    """For functions that reduce one axis at a time."""
    axes = range(dat.ndim) if axis is None else np.ravel(axis).tolist()
    result = dat
    for each in sorted(axes, reverse=True):
        result = numpy_reduce_func(result, axis=each)
    return np.expand_dims(result, tuple(axes)) if keepdims else result


def collapse_sum_like(a: Any, shape: Sequence[int]) -> Any:
    """The sum over the axes along which `shape` was broadcast."""
    if a.size == 0 or 0 in shape:
        return np.zeros(shape, a.dtype)
    padded = (1,) * (a.ndim - len(shape)) + tuple(shape)
    return np.sum(a, tuple(axis for axis, size in enumerate(padded) if size == 1)).reshape(shape)
