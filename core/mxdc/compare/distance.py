"""How far apart two arrays are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf, isfinite, sqrt

from mxdc.arrays import Array, dtype_of, stored_values, to_dense
from mxdc.diagnostics import MxdcError
from mxdc.ir.graph import Graph
from mxdc.lazy import np

FLOAT_TOLERANCES = {"float16": 2e-2, "float32": 1e-3, "float64": 1e-6}  # relative L2; whole numbers must be equal
_INT8_TOLERANCE = 3e-2
_CHUNK = 1 << 16  # values that are widened at a time, so that comparing takes no memory to speak of
_SIGMOID_ERROR = 1e-6  # runtimes approximate a sigmoid to about this, however tiny its result


def relative_difference(got: Array, want: Array, floor: float = 0.0) -> float:
    """Relative L2 distance; infinite where shapes, NaNs or infinities differ."""
    got = np.asarray(to_dense(got))
    want = np.asarray(to_dense(want))
    if got.shape != want.shape:
        return inf
    got = got.reshape(-1)
    want = want.reshape(-1)
    error = size = 0.0
    for start in range(0, want.size, _CHUNK):
        a, b = (values[start : start + _CHUNK].astype(np.float64) for values in (got, want))
        finite = np.isfinite(b)
        if not finite.all():
            if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
                return inf
            a = a[finite]
            b = b[finite]
        a -= b
        error += float(np.vdot(a, a))
        size += float(np.vdot(b, b))
    distance = sqrt(error) / (sqrt(size) + floor + 1e-300)
    return distance if isfinite(distance) else inf


def column_difference(got: Array, want: Array, tolerance: float) -> float:
    """The largest distance of a column, for rows that hold a score of 0.01 beside coordinates of 300."""
    if got.shape != want.shape or not want.ndim or not want.size or not tolerance:
        return relative_difference(got, want)
    floor = sqrt(want.size / want.shape[-1]) * _SIGMOID_ERROR / tolerance
    return max(relative_difference(got[..., column], want[..., column], floor) for column in range(want.shape[-1]))


def tolerance_for(dtypes: Sequence[str], tolerance: float | None) -> Callable[[Array], float]:
    """An output is no more precise than the least precise float in the graph."""
    if tolerance is not None and not tolerance >= 0:
        raise MxdcError("usage", f"the tolerance is {tolerance}, but must be 0 or more")
    coarsest = max(FLOAT_TOLERANCES.get(dtype, 0.0) for dtype in set(dtypes))
    if tolerance is None:
        return lambda value: coarsest if dtype_of(value) in FLOAT_TOLERANCES else 0.0
    return lambda _: tolerance


def is_quantized(graph: Graph) -> bool:
    return any(node.op.in_int8 for _, node in graph.walk())


def tolerance_of_graph(graph: Graph, tolerance: float | None) -> float | None:
    """In int8, a rounding that falls the other way grows from layer to layer, up to the noise of quantizing."""
    return _INT8_TOLERANCE if tolerance is None and is_quantized(graph) else tolerance


def distance(ours: Array, theirs: Array) -> float:
    """Infinite if the shapes differ, except that 0-d stands for (1,)."""
    is_single = {ours.shape, theirs.shape} == {(), (1,)}
    return relative_difference(theirs.reshape(ours.shape) if is_single else theirs, ours)


def norm(value: Array) -> float:
    flat = stored_values(value).reshape(-1)
    return float(np.sqrt(np.einsum("i,i", flat, flat, dtype=np.float64, casting="unsafe")))
