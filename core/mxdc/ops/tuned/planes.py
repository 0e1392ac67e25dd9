"""BatchNorm in training on channels-first data, a few channels at a time, so that its passes stay in the cache."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from mxdc.arrays import Array
from mxdc.ops.tuned.steps import Steps, filled, longest, row_blocks


class Settings(Protocol):
    eps: float
    fix_gamma: bool
    var_is_inverse_std: bool


def _by_channel(array: Array) -> Array:
    """View the data as (channels, batch, pixels)."""
    return array.reshape(*array.shape[:2], -1).swapaxes(0, 1)


def _blocks(steps: Steps, planes: Array) -> Iterator[tuple[Steps, slice, Array]]:
    """Yield blocks of channels, each with a contiguous array of its size."""
    count = steps.lane_count(planes.size)
    for lane, parts in steps.lanes(row_blocks(len(planes), planes[0].size, count), count):
        spare = lane.scratch(longest(parts), *planes.shape[1:])
        for part in parts:
            yield lane, part, spare[: part.stop - part.start]


def _sums(block: Array) -> Array:
    """Sum plane by plane, which rounds less than one long sum."""
    return np.add.reduce(block @ filled(1, block.dtype.char, block.shape[2]), axis=1)


def _dots(left: Array, right: Array) -> Array:
    return np.add.reduce((left[:, :, None] @ right[..., None])[:, :, 0, 0], axis=1)


def batch_norm(steps: Steps, data: Array, gamma: Array, beta: Array, op: Settings, out: Array, *moments: Array) -> None:
    planes = _by_channel(data)
    results = _by_channel(out)
    size = planes[0].size
    means, spreads = (steps.scratch(len(planes)) if each is None else each for each in moments)

    def normalise(part: slice, centred: Array) -> None:
        rough = _sums(planes[part]) / size
        np.subtract(planes[part], rough[:, None, None], centred)
        rounding = _sums(centred) / size  # taken out, so that a constant channel gives exactly 0
        variance = np.maximum(_dots(centred, centred) / size - rounding * rounding, 0)
        inverse_std = 1 / np.sqrt(variance + op.eps)
        scale = inverse_std if op.fix_gamma else inverse_std * gamma[part]
        np.multiply(centred, scale[:, None, None], centred)
        np.add(centred, (beta[part] - rounding * scale)[:, None, None], results[part])
        means[part] = rough + rounding
        spreads[part] = inverse_std if op.var_is_inverse_std else variance

    for lane, part, centred in _blocks(steps, planes):
        lane.add(normalise, part, centred)


def batch_norm_gradient(
    steps: Steps, dy: Array, data: Array, gamma: Array, mean: Array, spread: Array, op: Settings, *out: Array
) -> None:
    """`out` holds the gradients of the data, of gamma and of beta."""
    planes = _by_channel(data)
    arriving = _by_channel(dy)
    dx = _by_channel(out[0])
    dgamma, dbeta = (steps.scratch(len(planes)) if each is None else each for each in out[1:])
    size = planes[0].size

    def pull(part: slice, centred: Array) -> None:
        inverse_std = spread[part] if op.var_is_inverse_std else 1 / np.sqrt(spread[part] + op.eps)
        np.subtract(planes[part], mean[part, None, None], centred)
        total = _sums(arriving[part])
        along_normal = _dots(arriving[part], centred) * inverse_std
        np.multiply(centred, (along_normal * inverse_std / size)[:, None, None], centred)
        np.add(centred, (total / size)[:, None, None], centred)
        np.subtract(arriving[part], centred, centred)
        scale = inverse_std if op.fix_gamma else inverse_std * gamma[part]
        np.multiply(centred, scale[:, None, None], dx[part])
        dgamma[part] = 0 if op.fix_gamma else along_normal
        dbeta[part] = total

    for lane, part, centred in _blocks(steps, planes):
        lane.add(pull, part, centred)
