"""Kernels for the user's own operators that work on the rows of a matrix: dense layers, LayerNorm, softmax, ReLU."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mxdc.arrays import Array
from mxdc.ops.tuned.direct import multiply_rows
from mxdc.ops.tuned.finish import RELU, Finish
from mxdc.ops.tuned.products import in_panels, multiply
from mxdc.ops.tuned.steps import Steps, filled, longest, row_blocks


def as_rows(array: Array, width: int) -> Array:
    return None if array is None else array.reshape(-1, width)


def _blocks(steps: Steps, matrix: Array, spares: int) -> Iterator[tuple[Steps, int, slice, Array, Array]]:
    """Each block of rows with its lane and number, `spares` arrays like it, and three columns as tall."""
    count = steps.lane_count(matrix.size)
    blocks = row_blocks(len(matrix), 2 * matrix.shape[1], count)
    for lane, numbered in steps.lanes(list(enumerate(blocks)), count):
        spare = lane.scratch(spares, longest(blocks), matrix.shape[1])
        columns = lane.scratch(3, longest(blocks), 1)
        for index, part in numbered:
            yield lane, index, part, spare[:, : part.stop - part.start], columns[:, : part.stop - part.start]


def _block_count(steps: Steps, matrix: Array) -> int:
    return len(row_blocks(len(matrix), 2 * matrix.shape[1], steps.lane_count(matrix.size)))


def _row_sums(lane: Steps, matrix: Array, column: Array, factor: float = 1) -> None:
    lane.add(np.matmul, matrix, filled(1, lane.dtype, matrix.shape[1]), column[:, 0])
    if factor != 1:
        lane.add(np.multiply, column, np.array(factor, lane.dtype), column)


def sum_rows(steps: Steps, matrix: Array, out: Array) -> None:
    """Sum block by block, which rounds less than one long sum."""
    sums = steps.scratch(_block_count(steps, matrix), matrix.shape[1])
    for lane, index, part, _, _ in _blocks(steps, matrix, 0):
        lane.column_sums(matrix[part], sums[index])
    steps.column_sums(sums, out.reshape(-1))


def dense(steps: Steps, data: Array, weight: Array, bias: Array, out: Array) -> None:
    finish = Finish(steps, as_rows(out, len(weight)), shift=bias)
    multiply_rows(steps, as_rows(data, weight.shape[1]), in_panels(steps, weight.T[None], len(finish.out)), finish)


def dense_gradient(steps: Steps, dy: Array, data: Array, weight: Array, dx: Array, dw: Array, db: Array = None) -> None:
    dy = as_rows(dy, weight.shape[0])
    if dx is not None:
        multiply(steps, dy, weight, as_rows(dx, weight.shape[1]))
    if dw is not None:
        multiply(steps, dy.T, as_rows(data, weight.shape[1]), dw)
    if db is not None:
        sum_rows(steps, dy, db)


def relu(steps: Steps, data: Array, out: Array) -> None:
    Finish(steps, as_rows(out, 1), bounds=RELU).apply_to(steps, data)


def relu_gradient(steps: Steps, dy: Array, output: Array, dx: Array) -> None:
    dy, output, dx = (as_rows(each, 1) for each in (dy, output, dx))
    count = steps.lane_count(dy.size)
    for lane, parts in steps.lanes(row_blocks(len(dy), 1, count), count):
        masks = lane.scratch(longest(parts), 1)
        flags = lane.scratch(1, longest(parts), 1, dtype="bool")
        for part in parts:
            mask = masks[: part.stop - part.start]
            RELU.mask(lane, output[part], flags[:, : len(mask)], mask)
            lane.add(np.multiply, dy[part], mask, dx[part])


def softmax(steps: Steps, data: Array, out: Array) -> None:
    data, out = as_rows(data, data.shape[-1]), as_rows(out, data.shape[-1])
    for lane, _, part, _, (column, *_) in _blocks(steps, data, 0):
        lane.add(np.maximum.reduce, data[part], 1, out=column[:, 0])
        lane.add(np.subtract, data[part], column, out[part])
        lane.add(np.exp, out[part], out[part])
        _row_sums(lane, out[part], column)
        lane.add(np.reciprocal, column, column)
        lane.add(np.multiply, out[part], column, out[part])


def softmax_gradient(steps: Steps, dy: Array, output: Array, dx: Array) -> None:
    dy, output, dx = (as_rows(each, dy.shape[-1]) for each in (dy, output, dx))
    for lane, _, part, (work,), (column, *_) in _blocks(steps, dy, 1):
        lane.add(np.multiply, dy[part], output[part], work)
        _row_sums(lane, work, column)
        lane.add(np.subtract, dy[part], column, work)
        lane.add(np.multiply, work, output[part], dx[part])


def layer_norm(steps: Steps, data: Array, gamma: Array, beta: Array, eps: float, out: Array, *moments: Array) -> None:
    width = data.shape[-1]
    data, out = as_rows(data, width), as_rows(out, width)
    gammas, betas = steps.repeated(gamma, len(data)), steps.repeated(beta, len(data))
    for lane, _, part, (work,), (mean, std, inverse) in _blocks(steps, data, 1):
        mean, std = (
            own if kept is None else as_rows(kept, 1)[part] for own, kept in zip((mean, std), moments, strict=True)
        )
        _row_sums(lane, data[part], mean, 1 / width)
        lane.add(np.subtract, data[part], mean, out[part])
        lane.add(np.square, out[part], work)
        _row_sums(lane, work, std, 1 / width)
        lane.add(np.add, std, np.array(eps, steps.dtype), std)
        lane.add(np.sqrt, std, std)
        lane.add(np.reciprocal, std, inverse)
        lane.add(np.multiply, out[part], inverse, out[part])
        lane.along(np.multiply, out[part], gammas, out[part])
        lane.along(np.add, out[part], betas, out[part])


def layer_norm_gradient(
    steps: Steps, dy: Array, data: Array, gamma: Array, mean: Array, std: Array, dx: Array, *vectors: Array
) -> None:
    """`vectors` are the gradients of gamma and beta."""
    width = data.shape[-1]
    dy, data, dx = (as_rows(each, width) for each in (dy, data, dx))
    mean = as_rows(mean, 1)
    std = as_rows(std, 1)
    gammas = steps.repeated(gamma, len(data))
    sums = steps.scratch(2, _block_count(steps, data), width)
    for lane, index, part, (normal, work), (inverse, along_normal, along_ones) in _blocks(steps, data, 2):
        lane.add(np.reciprocal, std[part], inverse)
        lane.add(np.subtract, data[part], mean[part], normal)
        lane.add(np.multiply, normal, inverse, normal)
        lane.add(np.multiply, dy[part], normal, work)
        lane.column_sums(work, sums[0, index])
        lane.column_sums(dy[part], sums[1, index])
        if dx is not None:
            for source, column in ((work, along_normal), (dy[part], along_ones)):
                lane.add(np.matmul, source, gamma, column[:, 0])
                lane.add(np.multiply, column, np.array(1 / width, steps.dtype), column)
            lane.along(np.multiply, dy[part], gammas, work)
            lane.add(np.subtract, work, along_ones, work)
            lane.add(np.multiply, normal, along_normal, normal)
            lane.add(np.subtract, work, normal, work)
            lane.add(np.multiply, work, inverse, dx[part])
    for partial_sums, vector in zip(sums, vectors, strict=True):
        if vector is not None:
            steps.column_sums(partial_sums, vector)
