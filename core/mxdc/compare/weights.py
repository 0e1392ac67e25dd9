"""Comparing two sets of named arrays."""

from __future__ import annotations

from typing import TypeAlias

from mxdc.arrays import Array, Csr, Sparse, to_dense
from mxdc.compare.distance import distance
from mxdc.compare.layerwise import value_difference
from mxdc.compare.result import Comparison, Difference
from mxdc.diagnostics import counted
from mxdc.formats.stored import Stored
from mxdc.ir.shapes import shape_text
from mxdc.lazy import np

Arrays: TypeAlias = dict[str, Stored]


def _comparable(a: Array, b: Array) -> tuple[Array, Array]:
    """Two sparse arrays of one pattern are compared by what they store, since they may be huge when dense."""
    if isinstance(a, Sparse) and type(a) is type(b):
        parts = ("indices", "indptr") if isinstance(a, Csr) else ("indices",)
        if all(np.array_equal(getattr(a, part), getattr(b, part)) for part in parts):
            return a.data, b.data
    return to_dense(a), to_dense(b)


def weight_difference(name: str, first: Stored, second: Stored, tolerance: float | None) -> Difference | None:
    if first.spec.shape != second.spec.shape:
        return Difference("shape", name, f"{shape_text(first.spec.shape)} against {shape_text(second.spec.shape)}")
    for kind, ours, theirs in zip(("dtype", "storage"), first.spec[1:], second.spec[1:], strict=True):
        if ours != theirs and tolerance is None:
            return Difference(kind, name, f"{ours} against {theirs}")
    a, b = _comparable(first.load(), second.load())
    changed = int(np.count_nonzero((a != b) & ((a == a) | (b == b))))
    if not changed or (tolerance and distance(a, b) <= tolerance):
        return None
    found = value_difference(name, None, a, b, "weight")
    size = f"by {found.relative:.2g} of its size" if found.relative is not None else f"({found.detail})"
    return found._replace(detail=f"{changed:,} of {counted(a.size, 'value')} changed, {size}")


def compare_arrays(a: Arrays, b: Arrays, tolerance: float | None) -> Comparison:
    found = [
        weight_difference(name, stored, b[name], tolerance)
        if name in b
        else Difference("missing", name, "only the first has it")
        for name, stored in a.items()
    ]
    found += [Difference("missing", name, "only the second has it") for name in b if name not in a]
    return Comparison([each for each in found if each], {"arrays": len(a.keys() & b.keys())})
