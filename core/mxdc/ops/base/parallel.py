"""Parallel axes: those along which an operator computes each slice by itself, as it does the samples of a batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from mxdc.ir.shapes import Shape

# For each input and then each output, which of its axes this is. None means that all slices share the whole operand.
ParallelAxis: TypeAlias = tuple[int | None, ...]


def broadcast_axes(*shapes: Shape) -> list[ParallelAxis]:
    """Return every axis of operands that are aligned at their last axis."""
    rank = max(map(len, shapes))
    return [tuple(len(shape) - back if back <= len(shape) else None for shape in shapes) for back in range(rank, 0, -1)]


def unmixed_axes(mixed: Sequence[int], inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis]:
    """Return the other axes of the first input. An output of lower rank has dropped the mixed ones."""
    rank = len(inputs[0])
    kept = [axis for axis in range(rank) if axis not in mixed]
    return [
        (axis, *[None] * (len(inputs) - 1), *(place if len(shape) < rank else axis for shape in outputs))
        for place, axis in enumerate(kept)
    ]
