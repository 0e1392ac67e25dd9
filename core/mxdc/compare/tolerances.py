"""How far apart two results may be and still agree. Every tolerance is a relative L2 distance."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from mxdc.arrays import Array, dtype_of
from mxdc.diagnostics import MxdcError
from mxdc.ir.graph import Graph

# This holds between two implementations of a model, by its least precise float. Integers must be equal.
FLOAT_TOLERANCES = {"float16": 2e-2, "float32": 1e-3, "float64": 1e-6}
# In int8, a rounding that falls the other way grows from layer to layer, up to the noise of quantizing.
INT8_TOLERANCE = 3e-2
# This holds between two runs of the same kernels, which differ at most in the order of a sum.
SAME_KERNELS_TOLERANCES = {"float16": 1e-2, "float32": 1e-5, "float64": 1e-5}
# This holds between our gradients and those of other kernels, where rounding flips a ReLU or a maximum now and then.
OTHER_KERNELS_GRADIENT_TOLERANCES = {"float16": 5e-2, "float32": 1e-2, "float64": 1e-6}
# A difference from those must also be this many times as large as what nudging the inputs does to our own result.
ROUNDING_MARGIN = 5
# This holds between a gradient and a central difference in float64.
FINITE_DIFFERENCE_TOLERANCE = 1e-4


def check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not tolerance >= 0:
        raise MxdcError("usage", f"the tolerance is {tolerance}, but must be 0 or more")


def is_quantized(graph: Graph) -> bool:
    return any(node.op.in_int8 for _, node in graph.walk())


def tolerance_for(graph: Graph, dtypes: Iterable[str], given: float | None) -> Callable[[Array], float]:
    """Return the tolerance of each value of `graph`. No value is more precise than the least precise of `dtypes`."""
    if given is not None:
        return lambda _: given
    if is_quantized(graph):
        return lambda _: INT8_TOLERANCE
    coarsest = max(FLOAT_TOLERANCES.get(dtype, 0.0) for dtype in set(dtypes))
    return lambda value: coarsest if dtype_of(value) in FLOAT_TOLERANCES else 0.0
