"""Applying an optimizer's rule to a weight and its states, on all rows or only on those that have a gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from mxdc.arrays import Array, RowSparse, to_dense
from mxdc.frontend.engine.tensor import BaseArray

# A rule maps a weight, its gradient and its states to the new weight and states. It changes none of them.
Rule = Callable[..., Sequence[Array]]
_HALF = np.dtype("float16")


def apply_rule(rule: Rule, weight: BaseArray, grad: BaseArray, states: Sequence[BaseArray], lazy: bool) -> None:
    gradient = grad._data()
    targets = [weight, *states]
    if lazy and isinstance(gradient, RowSparse):
        _apply_to_rows(rule, targets, gradient)
        return
    after = _stepped(rule, [target._dense() for target in targets], to_dense(gradient))
    for target, value in zip(targets, after, strict=True):
        target._store(value)


def _apply_to_rows(rule: Rule, targets: Sequence[BaseArray], gradient: RowSparse) -> None:
    rows = gradient.indices
    after = _stepped(rule, [target._dense()[rows] for target in targets], gradient.data)
    for target, value in zip(targets, after, strict=True):
        if target.stype == "default":
            target._writable()[rows] = value
        else:
            whole = target._dense()
            whole[rows] = value
            target._store(whole)


def _stepped(rule: Rule, before: Sequence[Array], gradient: Array) -> Sequence[Array]:
    weight, *states = before
    arrays = [each.astype(np.float32) if each.dtype == _HALF else each for each in (weight, gradient, *states)]
    with np.errstate(all="ignore"):
        return rule(*arrays)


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
    weight: Array,
    grad: Array,
    mean: Array,
    variance: Array,
    *,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    rescale_grad: float = 1.0,
) -> Sequence[Array]:
    # This works in place on its own results, since a new array for each term costs more than the arithmetic.
    term = np.asarray(grad * (rescale_grad * (1 - beta1)))
    mean = mean * beta1
    mean += term
    np.square(grad, term)
    term *= rescale_grad**2 * (1 - beta2)
    variance = variance * beta2
    variance += term
    np.sqrt(variance, term)
    term += epsilon
    np.divide(mean, term, term)
    term *= -lr
    term += weight
    return term, mean, variance
