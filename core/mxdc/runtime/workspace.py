"""Aligned memory, and the block of it that kernels borrow."""

from __future__ import annotations

from collections.abc import Sequence

from mxdc.arrays import Array, Spec
from mxdc.lazy import np
from mxdc.planning.arena import CACHE_LINE


def aligned_bytes(size: int) -> Array:
    block = np.empty(size + CACHE_LINE, np.uint8)
    start = -block.ctypes.data % CACHE_LINE
    return block[start : start + size]


def view_of(block: Array, offset: int, spec: Spec) -> Array:
    return np.ndarray(spec.shape, spec.dtype, block, offset if spec.size else 0)


def aligned_empty(spec: Spec) -> Array:
    """Wide vector loads are much slower across cache lines, which matters only to large arrays."""
    size = spec.nbytes
    return np.empty(spec.shape, spec.dtype) if size < 1 << 16 else view_of(aligned_bytes(size), 0, spec)


class Workspace:
    """One block that all kernels borrow. A call that was bound before it grew keeps the smaller block."""

    def __init__(self) -> None:
        self.block: Array = None
        self.size = 0  # the most that a kernel has asked for
        self.reserve = 0  # address space to set aside at once; pages that are never touched cost nothing
        self.outgrown = 0  # how many blocks were too small

    def take(self, specs: Sequence[Spec]) -> list[Array]:
        offsets = [0]
        for spec in specs:
            offsets.append(offsets[-1] - (-spec.nbytes // CACHE_LINE) * CACHE_LINE)
        self._fit(offsets[-1])
        return [view_of(self.block, offset, spec) for offset, spec in zip(offsets, specs, strict=False)]

    def at(self, offset: int, spec: Spec) -> Array:
        self._fit(offset + spec.nbytes)
        return view_of(self.block, offset, spec)

    def poison(self, byte: int) -> None:
        if self.block is not None:
            self.block[: self.size] = byte

    def _fit(self, size: int) -> None:
        self.size = max(self.size, size)
        if self.block is None or size > self.block.size:
            self.outgrown += self.block is not None
            self.block = aligned_bytes(max(2 * size, self.reserve))
