"""The optimizers' steps as functions of `mx.nd`. They change their states, so they are no nodes of a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mxdc.arrays import Array
from mxdc.frontend.engine.structure import as_list, by_name
from mxdc.frontend.engine.tensor import BaseArray, array_of, plain
from mxdc.frontend.mxnet import optimizer
from mxdc.frontend.training import updates

# This maps an operator's attributes to its rule, which computes the new weight and states.
RuleMaker = Callable[..., updates.Rule]


def _like(kind: Any, **defaults: Any) -> RuleMaker:
    """The rule of one of our optimizers."""

    def make(*, lr: float, wd: float = 0.0, t: int = 1, **settings: Any) -> Any:
        if "clip_grad" in settings:
            settings["clip_gradient"] = settings.pop("clip_grad")
        instance = kind(**defaults | settings)
        instance._rate = lr
        instance._decay = wd
        instance._t = t
        return instance._rule

    return make


class _UncorrectedAdam(optimizer.Adam):
    """The caller folds the correction of the bias into `lr`."""

    def _corrected_rate(self) -> float:
        return float(self._rate)


def _adagrad(*, lr: float, epsilon: float = 1e-7, wd: float = 0.0, **scaling: Any) -> updates.Rule:
    if wd:
        raise NotImplementedError("adagrad_update has no weight decay")

    def rule(w: Array, g: Array, history: Array) -> Sequence[Array]:
        g = _scaled(g, **scaling)
        history = history + g * g
        return w - lr * g / np.sqrt(history + epsilon), history

    return rule


def _group_adagrad(*, lr: float, epsilon: float = 1e-5, **scaling: Any) -> updates.Rule:
    def rule(w: Array, g: Array, history: Array) -> Sequence[Array]:
        g = _scaled(g, **scaling)
        history = history + (g * g).reshape(len(g), -1).mean(axis=1).reshape(history.shape)
        return w - lr * g / np.sqrt(history + epsilon).reshape(-1, *[1] * (g.ndim - 1)), history

    return rule


def _scaled(g: Array, rescale_grad: float = 1.0, clip_gradient: float = -1.0) -> Array:
    return updates.rescaled(g, rescale_grad, clip_gradient)


def _adamw(
    *,
    lr: float,
    eta: float,
    rescale_grad: Any,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    clip_gradient: float = -1.0,
) -> updates.Rule:
    scale = float(np.ravel(plain(rescale_grad))[0])

    def rule(w: Array, g: Array, mean: Array, variance: Array) -> Sequence[Array]:
        if scale == 0 or not np.isfinite(scale):  # how a loss scaler asks for a step to be skipped
            return w, mean, variance
        g = _scaled(g, scale, clip_gradient)
        new, *states = updates.adam(w, g, mean, variance, lr=eta * lr, beta1=beta1, beta2=beta2, epsilon=epsilon)
        return new - eta * wd * w, *states

    return rule


def _lamb_direction(
    *,
    t: int,
    wd: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    bias_correction: bool = True,
    **scaling: Any,
) -> updates.Rule:
    first, second = (1 - beta1**t, 1 - beta2**t) if bias_correction else (1, 1)

    def rule(w: Array, g: Array, *states: Array) -> Sequence[Array]:
        g = _scaled(g, **scaling)
        _, mean, variance = updates.adam(w, g, *states, lr=0.0, beta1=beta1, beta2=beta2, epsilon=epsilon)
        return mean / first / (np.sqrt(variance / second) + epsilon) + wd * w, mean, variance

    return rule


def _lamb_step(*, lr: float, lower_bound: float = -1.0, upper_bound: float = -1.0) -> updates.Rule:
    def rule(w: Array, direction: Array, size: Array, length: Array) -> Sequence[Array]:
        bounded = np.clip(size, max(lower_bound, 0), upper_bound if upper_bound >= 0 else np.inf)
        ratio = bounded / length if bounded.all() and length.all() else 1
        return w - lr * ratio * direction, size, length

    return rule


class _Update(NamedTuple):
    inputs: str  # after the weight
    make_rule: RuleMaker
    is_lazy: bool = False  # by default, rows without a gradient stay as they are


_UPDATES = {
    "sgd_update": _Update("grad", _like(optimizer.SGD), True),
    "sgd_mom_update": _Update("grad mom", _like(optimizer.SGD), True),
    "nag_mom_update": _Update("grad mom", _like(optimizer.NAG, momentum=0.0)),
    "signsgd_update": _Update("grad", _like(optimizer.Signum)),
    "signum_update": _Update("grad mom", _like(optimizer.Signum, momentum=0.0)),
    "adam_update": _Update("grad mean var", _like(_UncorrectedAdam), True),
    "adamw_update": _Update("grad mean var", _adamw),
    "rmsprop_update": _Update("grad n", _like(optimizer.RMSProp, gamma1=0.95)),
    "rmspropalex_update": _Update("grad n g delta", _like(optimizer.RMSProp, gamma1=0.95, centered=True)),
    "ftrl_update": _Update("grad z n", _like(optimizer.Ftrl), True),
    "ftml_update": _Update("grad d v z", _like(optimizer.FTML)),
    "adagrad_update": _Update("grad history", _adagrad, True),
    "group_adagrad_update": _Update("grad history", _group_adagrad, True),
    "lamb_update_phase1": _Update("grad mean var", _lamb_direction),
    "lamb_update_phase2": _Update("g r1 r2", _lamb_step),
}


def _single(name: str, /, *args: Any, out: Any = None, **keywords: Any) -> Any:
    """With `mp_` before its name, an operator works on a copy of the weight in single precision, its last input."""
    update = _UPDATES[name.removeprefix("mp_")]
    inputs = ["weight", *update.inputs.split()]
    if name.startswith("mp_"):
        inputs.append("weight32")
    more = ("rescale_grad", "lr", "eta") if update.make_rule is _adamw else ("lr",)
    settings = by_name(name, [*inputs, *more], args, keywords)
    settings.pop("name", None)
    if missing := [key for key in inputs if not isinstance(settings.get(key), BaseArray)]:
        raise TypeError(f"{name} needs an array as `{missing[0]}`")
    weight, grad, *states = (settings.pop(key) for key in inputs)
    is_lazy = settings.pop("lazy_update", update.is_lazy)
    rule = update.make_rule(**settings)
    if name.startswith("mp_"):
        master = states.pop()
        result = master.__copy__() if update.make_rule is _lamb_direction else master
    else:
        result = weight if out is weight else weight.__copy__()
    updates.apply_rule(rule, result, grad, states, is_lazy)
    if out is None:
        return result.astype(weight._dtype) if update.make_rule is not _lamb_direction else result
    if out is not result:
        out._store(result._snapshot().get())
    return out


def _several(name: str, groups: Sequence[Sequence[Any]], out: Any, by_weight: dict[str, Any], **settings: Any) -> Any:
    targets = [None] * len(groups) if out is None else as_list(out)
    results = []
    for index, (arrays, target) in enumerate(zip(groups, targets, strict=True)):
        own = {key: float(values[index]) for key, values in by_weight.items()}
        results.append(_single(name, *arrays, out=target, **own, **settings))
    return results[0] if len(results) == 1 else results


def _multi_sgd(name: str, /, *data: Any, lrs: Any, wds: Any, num_weights: int = 1, out: Any = None, **rest: Any) -> Any:
    """`data` holds all inputs for the first weight, then all for the second, and so on."""
    width = len(data) // num_weights
    groups = [data[start : start + width] for start in range(0, len(data), width)]
    return _several(name, groups, out, {"lr": lrs, "wd": wds}, **rest)


def _preloaded_sgd(name: str, /, *data: Any, **settings: Any) -> Any:
    return _multi_sgd(name, *data[:-2], lrs=plain(data[-2]), wds=plain(data[-1]), **settings)


def _multi_adamw(name: str, /, *args: Any, out: Any = None, size: int = 0, **keywords: Any) -> Any:
    lists = ["weights", "grads", "mean", "var"]
    if name.startswith("mp_"):
        lists.append("weights32")
    settings = by_name(f"multi_{name}", [*lists, "rescale_grad", "lrs", "wds", "etas"], args, keywords)
    groups = list(zip(*(settings.pop(key) for key in lists), strict=True))
    by_weight = {key: settings.pop(f"{key}s") for key in ("lr", "wd", "eta")}
    return _several(name, groups, out, by_weight, **settings)


def reset_arrays(*data: Any, num_arrays: int) -> None:
    for array in data:
        array[:] = 0


def multi_lars(
    lrs: Any,
    weights_sum_sq: Any,
    grads_sum_sq: Any,
    wds: Any,
    eta: float,
    eps: float,
    rescale_grad: float = 1.0,
    out: Any = None,
) -> Any:
    size = np.sqrt(plain(weights_sum_sq))
    length = np.sqrt(plain(grads_sum_sq))
    with np.errstate(all="ignore"):
        trust = np.where((size > 0) & (length > 0), eta * size / (length * rescale_grad + plain(wds) * size + eps), 1)
    result = array_of((plain(lrs) * trust).astype(lrs._dtype))
    return result if out is None else result.copyto(out)


def find(name: str) -> Callable[..., Any] | None:
    single = name.removeprefix("preloaded_").removeprefix("multi_")
    kind = single.removeprefix("mp_")
    if kind not in _UPDATES:
        functions: dict[str, Any] = {"reset_arrays": reset_arrays, "multi_lars": multi_lars}
        return functions.get(name)
    if name == single:
        return partial(_single, name)
    if kind.startswith("sgd_"):
        return partial(_preloaded_sgd if name.startswith("preloaded_") else _multi_sgd, single)
    return partial(_multi_adamw, single) if kind == "adamw_update" else None
