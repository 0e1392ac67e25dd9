"""Dispatch from a user's operator to its blocked kernel in `rows` or `planes`, which load on first use."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from mxdc.arrays import Array, dtype_of
from mxdc.lazy import LazyModule
from mxdc.ops.base.context import Context
from mxdc.ops.base.op import BoundCall

if TYPE_CHECKING:
    from mxdc.ops.tuned import planes as plane_kernels
    from mxdc.ops.tuned import rows as row_kernels
else:
    plane_kernels = LazyModule("mxdc.ops.tuned.planes")
    row_kernels = LazyModule("mxdc.ops.tuned.rows")

__all__ = ["large_kernel", "plane_kernels", "row_kernels"]

LEAST_SIZE = 1 << 14  # values; for fewer, binding takes longer than the plain kernel
_ONCE = 2  # times as many, for a call that is made only once


def large_kernel(kernel: Callable[[], Callable[..., None]], context: Context, *arguments: Array) -> BoundCall | None:
    """The bound call, or None unless the first argument is float32 or float64, one is large, and none is empty."""
    sizes = [getattr(argument, "size", 1) for argument in arguments]
    dtype = dtype_of(arguments[0])
    least = LEAST_SIZE if context.stays_bound else LEAST_SIZE * _ONCE
    if max(sizes) < least or not min(sizes) or dtype not in ("float32", "float64"):
        return None
    from mxdc.ops.tuned.steps import Steps

    steps = Steps(context, dtype)
    kernel()(steps, *arguments)
    return steps.call()
