"""Matrix products, cut to the sizes at which the BLAS is fastest.

With AVX-512, OpenBLAS multiplies small matrices without first copying them into its own layout, up to half as fast
again as it multiplies large ones. One `matmul` over a stack of row blocks and column panels stays on that path.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from mxdc.arrays import Array
from mxdc.ops.tuned.steps import BLOCK, CACHE_LINE, Steps, row_blocks, spans

_WITH_AVX512 = ("SkylakeX", "Cooperlake", "SapphireRapids")  # OpenBLAS's names for its kernels
PANEL = 64  # columns
_SMALL = 1_000_000  # multiply-adds; OpenBLAS's own limit for that path
_LEAST_ROWS = 12
_MOST_ROWS = 96
_TRANSPOSED_ROWS = 32
_FEW_ROWS = 64  # with so few rows, the depth is split instead
_LARGEST = 1 << 19  # values in a right operand; a larger one does as well on the ordinary path


@cache
def has_small_kernels() -> bool:
    """Ask the BLAS and not the processor, since a build or OPENBLAS_CORETYPE may restrict it to older kernels."""
    from threadpoolctl import threadpool_info

    return any(found.get("architecture") in _WITH_AVX512 for found in threadpool_info())


def product_time(rows: int, depth: int, columns: int) -> float:
    """Estimate the nanoseconds for the arithmetic, and for fetching the right operand from memory."""
    return depth * columns * (rows / 55 + 0.3)


def panel_count(rows: int, depth: int, columns: int) -> int:
    """Into how many panels to cut a right operand that is laid out once and used many times."""
    fits = rows <= _FEW_ROWS or (depth * PANEL * _LEAST_ROWS <= _SMALL and depth * columns <= _LARGEST)
    return columns // PANEL if has_small_kernels() and columns % PANEL == 0 and fits else 1


def _block_rows(rows: int, panel_size: int) -> int:
    """A divisor of `rows` if there is a good one. The kernel works on six rows at a time."""
    most = min(_SMALL // panel_size, _MOST_ROWS)
    if rows <= _SMALL // panel_size or most < _LEAST_ROWS:
        return rows
    divisors = [size for size in range(_LEAST_ROWS, most + 1) if rows % size == 0]
    best = max(divisors, key=lambda size: size / (-(-size // 6) * 6 + 1), default=0)
    if best and best / (-(-best // 6) * 6) > 0.9:
        return best
    return most // 6 * 6 if rows >= 4 * most else best or rows


def _multiply_in_pieces(steps: Steps, left: Array, panels: Array, out: Array, pieces: int) -> None:
    """The sum of the products of pieces of the depth. The panels are read once, from first byte to last."""
    rows, count = len(left), len(panels)
    terms = steps.scratch(pieces, rows, count, PANEL)
    left = left.reshape(rows, pieces, -1).swapaxes(0, 1)
    panels = panels.reshape(count, pieces, -1, PANEL)
    steps.add(np.matmul, left, panels, terms.transpose(2, 0, 1, 3))
    total = terms[0]
    out = out.reshape(terms.shape[1:])
    for term in terms[1:]:
        steps.add(np.add, total, term, out)
        total = out


def _suits_small_kernels(panels: Array) -> bool:
    """The small kernels load the right operand's rows straight from memory, which is slow across cache lines."""
    return has_small_kernels() and panels.strides[-1] == panels.itemsize and not panels.ctypes.data % CACHE_LINE


def in_panels(steps: Steps, matrices: Array, rows: int) -> Array:
    """(..., depth, columns) as (..., panels, depth, width): a copy in the workspace, if `rows` rows repay it."""
    *stack, depth, columns = matrices.shape
    count = panel_count(rows, depth, columns)
    fits = has_small_kernels() and depth * columns // count * _LEAST_ROWS <= _SMALL
    repaid = rows >= (128 if matrices.strides[-1] == matrices.itemsize else 640)  # transposing is the slower copy
    if not (fits and repaid) or (count == 1 and _suits_small_kernels(matrices)):
        return matrices[..., None, :, :]
    panels = steps.scratch(*stack, count, depth, columns // count)
    steps.add(np.copyto, panels, matrices.reshape(*stack, depth, count, -1).swapaxes(-2, -3))
    return panels


def multiply_panels(steps: Steps, left: Array, panels: Array, out: Array) -> None:
    """(..., rows, depth) by (..., panels, depth, width) into (..., rows, panels x width).

    Unless `steps` is a lane already, a large product's columns are shared among threads.
    """
    count, width = panels.shape[-3], panels.shape[-1]
    lanes = min(steps.lane_count(product_time(left.shape[-2], 1, panels.size)), count if count > 1 else width)
    for lane, (part,) in steps.lanes(spans(count if count > 1 else width, lanes), lanes):
        if count > 1:
            _multiply(lane, left, panels[..., part, :, :], out[..., part.start * width : part.stop * width])
        else:
            _multiply(lane, left, panels[..., part], out[..., part])


def row_lanes(steps: Steps, rows: int, nanoseconds: float) -> int:
    """How many threads share a product's rows. Few rows stay together, or each would fetch all the right operand."""
    return steps.lane_count(nanoseconds) if rows > _FEW_ROWS else 1


def _multiply(steps: Steps, left: Array, panels: Array, out: Array) -> None:
    rows = left.shape[-2]
    count, depth, width = panels.shape[-3:]
    block = rows
    if _suits_small_kernels(panels) and left.strides[-1] == left.itemsize:
        size = rows * depth * width
        if rows <= _FEW_ROWS and width == PANEL and size > _SMALL and out.size == rows * count * width:
            pieces = next(count for count in range(2, depth + 1) if depth % count == 0 and size <= _SMALL * count)
            if depth // pieces >= PANEL:
                _multiply_in_pieces(steps, left.reshape(rows, depth), panels.reshape(count, depth, width), out, pieces)
                return
        block = _block_rows(rows, depth * width)
    whole = rows - rows % block
    for start, stop, size in [(0, whole, block), (whole, rows, rows - whole)][: 1 + (whole < rows)]:
        blocks = left[..., start:stop, :].reshape(*left.shape[:-2], 1, -1, size, depth)
        results = out[..., start:stop, :].reshape(*out.shape[:-2], -1, size, count, width)
        steps.add(np.matmul, blocks, panels[..., None, :, :], results.swapaxes(-2, -3).swapaxes(-3, -4))


def least_rows(panels: Array) -> int:
    """Each block of rows fetches the whole right operand again, so a large one calls for tall blocks."""
    return int(min(panels.size // (1024 if _suits_small_kernels(panels) and panels.size <= _LARGEST else 128), 768))


def multiply(steps: Steps, left: Array, right: Array, out: Array) -> None:
    """`out = left @ right`, with the rows shared among threads."""
    rows = left.shape[-2]
    count = min(rows, row_lanes(steps, rows, out.size * left.shape[-1] / 55))
    if left.strides[-1] != left.itemsize:
        panels = right[..., None, :, :]
        parts = spans(rows, count)
    else:
        panels = in_panels(steps, right, rows)
        parts = row_blocks(rows, (left.shape[-1] + out.shape[-1]) // 2, count, least_rows(panels))
    for lane, own in steps.lanes(parts, count):
        for part in own:
            multiply_panels(lane, left[..., part, :], panels, out[..., part, :])


def _multiply_transposed(steps: Steps, left: Array, right: Array, out: Array) -> None:
    """`out = left @ right` for stacks of matrices, where `left` is a transposed view."""
    stack, rows, depth = left.shape
    columns = right.shape[2]
    block = _TRANSPOSED_ROWS
    fits = not (rows % block or columns % PANEL) and block * depth * PANEL <= _SMALL and rows * columns <= BLOCK
    if fits and _suits_small_kernels(right):
        left = left.reshape(stack, 1, -1, block, depth)
        right = right.reshape(stack, depth, -1, 1, PANEL).transpose(0, 2, 3, 1, 4)
        out = out.reshape(stack, -1, block, columns // PANEL, PANEL).transpose(0, 3, 1, 2, 4)
    steps.add(np.matmul, left, right, out)


class Total:
    """A sum of terms that several lanes compute, each into a partial sum of its own."""

    def __init__(self, out: Array) -> None:
        self.out = out
        self._partial: dict[Steps, Array] = {}
        self._term: dict[Steps, Array] = {}

    def add_product(self, lane: Steps, left: Array, right: Array) -> None:
        if lane not in self._partial:
            self._partial[lane] = lane.scratch(*self.out.shape) if self._partial else self.out
            _multiply_transposed(lane, left, right, self._partial[lane])
            return
        if lane not in self._term:
            self._term[lane] = lane.scratch(*self.out.shape)
        _multiply_transposed(lane, left, right, self._term[lane])
        lane.add(np.add, self._partial[lane], self._term[lane], self._partial[lane])

    def finish(self, steps: Steps) -> None:
        for part in list(self._partial.values())[1:]:
            steps.add(np.add, self.out, part, self.out)
