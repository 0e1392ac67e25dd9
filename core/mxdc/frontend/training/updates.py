"""Applying an optimizer's rule to a weight and its states, on all rows or only on those that have a gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from mxdc.arrays import Array, RowSparse, to_dense
from mxdc.frontend.engine.tensor import BaseArray

# From a weight, its gradient and its states to the new weight and states. It changes none of them.
Rule = Callable[..., Sequence[Array]]


def apply_rule(rule: Rule, weight: BaseArray, grad: BaseArray, states: Sequence[BaseArray], lazy: bool) -> None:
    gradient = grad._data()
    targets = [weight, *states]
    rows = gradient.indices if lazy and isinstance(gradient, RowSparse) else None
    gradient = to_dense(gradient) if rows is None else gradient.data
    before = [target._dense() if rows is None else target._dense()[rows] for target in targets]
    before = [_widened(value) for value in before]
    gradient = _widened(gradient)
    with np.errstate(all="ignore"):
        after = rule(before[0], gradient, *before[1:])
    for target, value in zip(targets, after, strict=True):
        if rows is None:
            target._store(np.asarray(value))
        elif target.stype == "default":
            target._writable()[rows] = value
        else:
            whole = target._dense()
            whole[rows] = value
            target._store(whole)


def _widened(value: Array) -> Array:
    return value.astype(np.float32) if value.dtype == np.float16 else value


def rescaled(grad: Array, rescale_grad: float, clip_gradient: float | None) -> Array:
    grad = grad * rescale_grad
    return np.clip(grad, -clip_gradient, clip_gradient) if clip_gradient and clip_gradient > 0 else grad


def sgd(
    weight: Array, grad: Array, *velocity: Array, lr: float, wd: float = 0.0, momentum: float = 0.0
) -> Sequence[Array]:
    step = -lr * (grad + wd * weight if wd else grad)
    if not velocity:
        return [weight + step]
    step += momentum * velocity[0]
    return weight + step, step


def adam(
    weight: Array, grad: Array, mean: Array, variance: Array, *, lr: float, beta1: float, beta2: float, epsilon: float
) -> Sequence[Array]:
    mean = beta1 * mean + (1 - beta1) * grad
    variance = beta2 * variance + (1 - beta2) * grad * grad
    return weight - lr * mean / (np.sqrt(variance) + epsilon), mean, variance
