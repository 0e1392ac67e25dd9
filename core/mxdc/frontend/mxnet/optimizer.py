"""Optimizers. Where 1.x and 2.0 differ in a default or a formula, each gets its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import sqrt
from typing import Any, ClassVar

import numpy as np

from mxdc.arrays import Array
from mxdc.formats.files import read_bytes
from mxdc.frontend.arrays import array_files
from mxdc.frontend.engine.advice import with_absent_methods
from mxdc.frontend.engine.errors import MXNetError, mxnet_errors
from mxdc.frontend.engine.invoke import invoke
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.structure import as_list, by_name
from mxdc.frontend.engine.tensor import array_of
from mxdc.frontend.mxnet.layout import rest_of
from mxdc.frontend.training import state_files, updates
from mxdc.frontend.training.by_name import Kinds

_KINDS = Kinds("optimizer")
register = _KINDS.register
create = _KINDS.create


@with_absent_methods
class Optimizer:
    """Subclasses in scripts define `create_state`, and `update` (1.x) or `step` (2.0)."""

    opt_registry = _KINDS
    register = staticmethod(register)
    create_optimizer = staticmethod(create)

    def __init__(
        self,
        rescale_grad: float = 1.0,
        param_idx2name: Mapping[Any, str] | None = None,
        wd: float = 0.0,
        clip_gradient: float | None = None,
        learning_rate: float | None = None,
        lr_scheduler: Any = None,
        sym: Any = None,
        begin_num_update: int = 0,
        multi_precision: bool = False,
        param_dict: Mapping[Any, Any] | None = None,
        aggregate_num: int | None = None,
        use_fused_step: bool | None = None,
    ) -> None:
        self.rescale_grad = rescale_grad
        self.wd = wd
        self.clip_gradient = clip_gradient
        self.lr = 0.01 if learning_rate is None else learning_rate
        self.lr_scheduler = lr_scheduler
        if lr_scheduler is not None and learning_rate is not None:
            lr_scheduler.base_lr = learning_rate
        self.begin_num_update = self.num_update = begin_num_update
        self._index_update_count: dict[Any, int] = {}
        self.multi_precision = multi_precision
        self.use_fused_step = use_fused_step
        self.aggregate_num = aggregate_num
        self.idx2name = dict(param_idx2name or {})
        self.param_dict = param_dict or {}
        attributes = {} if sym is None else sym.attr_dict()
        self._attributes = (
            {name: attributes[name] for name in sym.list_arguments() if name in attributes} if attributes else {}
        )
        self.set_lr_mult({})
        self.set_wd_mult({})

    @property
    def learning_rate(self) -> float:
        return self.lr if self.lr_scheduler is None else float(self.lr_scheduler(self.num_update))

    def set_learning_rate(self, lr: float) -> None:
        if self.lr_scheduler is not None:
            raise UserWarning(
                "LRScheduler of the optimizer has already been defined, so its learning rate cannot be set."
            )
        self.lr = lr

    def _declared(self, key: str) -> dict[Any, float]:
        return {name: float(found[key]) for name, found in self._attributes.items() if key in found}

    def set_lr_mult(self, args_lr_mult: Mapping[Any, float]) -> None:
        self.lr_mult = self._declared("__lr_mult__") | dict(args_lr_mult)

    def set_wd_mult(self, args_wd_mult: Mapping[Any, float]) -> None:
        undecayed = {name: 0.0 for name in self.idx2name.values() if not name.endswith(("_weight", "_gamma"))}
        self.wd_mult = (undecayed if session.api == 1 else {}) | self._declared("__wd_mult__") | dict(args_wd_mult)

    def _update_count(self, index: Any) -> None:
        for each in as_list(index):
            count = self._index_update_count[each] = self._index_update_count.get(each, self.begin_num_update) + 1
            self.num_update = max(self.num_update, count)

    def _multiplier(self, index: Any, kind: str) -> float:
        if index in self.param_dict:
            return float(getattr(self.param_dict[index], kind))
        given = getattr(self, kind)
        return float(given.get(index, given.get(self.idx2name.get(index), 1.0)))

    def _get_lr(self, index: Any) -> float:
        return self.learning_rate * self._multiplier(index, "lr_mult")

    def _get_wd(self, index: Any) -> float:
        return self.wd * self._multiplier(index, "wd_mult")

    def _get_lrs(self, indices: Sequence[Any]) -> list[float]:
        return list(map(self._get_lr, indices))

    def _get_wds(self, indices: Sequence[Any]) -> list[float]:
        return list(map(self._get_wd, indices))

    def create_state(self, index: Any, weight: Any) -> Any:
        return None

    def step(self, indices: Any, weights: Any, grads: Any, states: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} has neither `update` nor `step`")

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        if isinstance(index, list | tuple):
            self.step(index, weight, grad, state)
        else:
            self.step([index], [weight], [grad], [state])

    def _has_master_copy(self, weight: Any) -> bool:
        return self.multi_precision and weight._dtype == "float16"

    def create_state_multi_precision(self, index: Any, weight: Any) -> Any:
        if not self._has_master_copy(weight):
            return self.create_state(index, weight)
        master = weight.astype("float32")
        return self._master_first((master, self.create_state(index, master)))

    def _master_first(self, state: Any) -> Any:
        """Swaps the two parts of a state in mixed precision, for the optimizers that have the weight second."""
        return state

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        if isinstance(index, list | tuple):
            for each in zip(index, weight, grad, state, strict=True):
                Optimizer.update_multi_precision(self, *each)
        elif self._has_master_copy(weight):
            master, own_state = self._master_first(state)
            self.update(index, master, grad.astype("float32"), own_state)
            weight._store(master._snapshot().get())
        else:
            self.update(index, weight, grad, state)


def _other_name_of(setting: str) -> Any:
    return property(lambda self: getattr(self, setting), lambda self, value: setattr(self, setting, value))


class _Builtin(Optimizer):
    """`_SETTINGS` holds the constructor's own parameters in order, with 1.x's defaults; `_IN_2` what 2.0 changed."""

    _SETTINGS: ClassVar[dict[str, Any]] = {}
    _IN_2: ClassVar[dict[str, Any]] = {}
    _LAST_IN_2: ClassVar[Sequence[str]] = ["use_fused_step"]  # those of the base class that 2.0 also takes by position
    _STATES = 0
    _DECAYS_BEFORE_CLIPPING = False  # in 1.x
    lazy_update = False

    def __init__(self, *args: Any, **keywords: Any) -> None:
        self._is_2 = session.api == 2
        defaults = {"learning_rate": None, **self._SETTINGS, **self._IN_2} if self._is_2 else self._SETTINGS
        order = [*(key for key in defaults if key != "eps"), *self._LAST_IN_2] if self._is_2 else defaults
        settings = defaults | by_name(type(self).__name__, order, args, keywords)
        if self._is_2 and "eps" in keywords and "eps" in defaults:  # 1.x's name for it
            settings["epsilon"] = keywords["eps"]
        own = {key: settings.pop(key) for key in defaults if key != "learning_rate"}
        super().__init__(**settings)
        vars(self).update(own)

    def __getattr__(self, name: str) -> Any:
        """The settings are attributes, which a type checker cannot see."""
        return object.__getattribute__(self, name)

    def _state_count(self) -> int:
        return self._STATES

    def create_state(self, index: Any, weight: Any) -> Any:
        states = tuple(
            array_of(np.zeros(weight.shape, weight._dtype), weight._numpy) for _ in range(self._state_count())
        )
        if not states:
            return None
        return states if len(states) > 1 else states[0]

    def step(self, indices: Any, weights: Any, grads: Any, states: Any) -> None:
        for index, weight, grad, state in zip(indices, weights, grads, states, strict=True):
            self._update_count(index)
            self._rate = self._get_lr(index)
            self._decay = self._get_wd(index)
            self._t = self._index_update_count[index]
            arrays = [each for each in as_list(state) if each is not None]
            if other := [each.shape for each in arrays if each.shape != weight.shape]:
                raise MXNetError(f"an optimizer's state has the shape {other[0]}, but its weight has {weight.shape}")
            updates.apply_rule(self._rule, weight, grad, arrays, self._is_lazy(weight))

    def _is_lazy(self, weight: Any) -> bool:
        """Whether rows without a gradient stay as they are."""
        return self.lazy_update

    def _clipped(self, g: Array) -> Array:
        return updates.rescaled(g, self.rescale_grad, self.clip_gradient)

    def _decayed(self, w: Array, g: Array) -> Array:
        if not self._decay:
            return self._clipped(g)
        if self._DECAYS_BEFORE_CLIPPING and not self._is_2:
            return updates.rescaled(g * self.rescale_grad + self._decay * w, 1.0, self.clip_gradient)
        return self._clipped(g) + self._decay * w

    def _rule(self, w: Array, g: Array, *states: Array) -> Sequence[Array]:
        raise NotImplementedError


@register
class SGD(_Builtin):
    _SETTINGS = {"momentum": 0.0, "lazy_update": True}
    _IN_2 = {"learning_rate": 0.1, "lazy_update": False}
    _LAST_IN_2 = ["multi_precision", "use_fused_step", "aggregate_num"]

    def _state_count(self) -> int:
        return int(self.momentum != 0)

    def _master_first(self, state: Any) -> Any:
        return state[::-1] if self.multi_precision and isinstance(state, tuple) and not self._is_2 else state

    def _rule(self, w: Array, g: Array, *states: Array) -> Sequence[Array]:
        return updates.sgd(w, self._clipped(g), *states, lr=self._rate, wd=self._decay, momentum=self.momentum)


@register
class NAG(SGD):
    _SETTINGS = {"momentum": 0.0}
    _IN_2 = {"learning_rate": 0.1, "momentum": 0.9}

    def _rule(self, w: Array, g: Array, *states: Array) -> Sequence[Array]:
        step = -self._rate * self._decayed(w, g)
        if not states:
            return [w + step]
        velocity = self.momentum * states[0] + step
        new = w + self.momentum * velocity + step
        # In 1.x the velocity that is kept has the decay of the weight after the step.
        return new, velocity if self._is_2 else velocity - self._rate * self._decay * (new - w)


@register
class Signum(SGD):
    _SETTINGS = {"learning_rate": 0.01, "momentum": 0.9, "wd_lh": 0.0}
    _IN_2 = {}
    _LAST_IN_2 = ["use_fused_step"]
    _master_first = Optimizer._master_first

    def _rule(self, w: Array, g: Array, *states: Array) -> Sequence[Array]:
        if not states:
            return [(1 - self._rate * (self._decay + self._is_2 * self.wd_lh)) * w - self._rate * np.sign(g)]
        velocity = self.momentum * states[0] - (1 - self.momentum) * self._decayed(w, g)
        return (1 - self._rate * self.wd_lh) * w + self._rate * np.sign(velocity), velocity


@register
class DCASGD(_Builtin):
    _SETTINGS = {"momentum": 0.0, "lamda": 0.04}
    _IN_2 = {"learning_rate": 0.1}

    def create_state(self, index: Any, weight: Any) -> Any:
        return weight * 0, weight.copy()

    def _rule(self, w: Array, g: Array, *states: Array) -> Sequence[Array]:
        g = self._decayed(w, g) if self._is_2 else self._clipped(g)
        corrected = g + self.lamda * g * g * (w - states[1]) + (0 if self._is_2 else self._decay * w)
        velocity = self.momentum * states[0] - self._rate * corrected
        return w + velocity, velocity, w


@register
class SGLD(_Builtin):
    _IN_2 = {"learning_rate": 0.1}

    def _rule(self, w: Array, g: Array, *states: Array) -> Sequence[Array]:
        noise = invoke("_random_normal", [], {"scale": sqrt(self._rate), "shape": w.shape, "dtype": w.dtype})
        return [w - self._rate / 2 * self._decayed(w, g) + noise._data()]


@register
class Adam(_Builtin):
    _SETTINGS = {"learning_rate": 0.001, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8, "lazy_update": True}
    _IN_2 = {"lazy_update": False}
    _STATES = 2
    _DECAYS_BEFORE_CLIPPING = True

    def _corrected_rate(self) -> float:
        return float(self._rate * sqrt(1 - self.beta2**self._t) / (1 - self.beta1**self._t))

    def _adam(self, w: Array, g: Array, states: Sequence[Array], rate: float, scale: float = 1.0) -> Sequence[Array]:
        return updates.adam(
            w, g, *states, lr=rate, beta1=self.beta1, beta2=self.beta2, epsilon=self.epsilon, rescale_grad=scale
        )

    def _rule(self, w: Array, g: Array, *states: Array) -> Sequence[Array]:
        if self._decay or self.clip_gradient:
            return self._adam(w, self._decayed(w, g), states, self._corrected_rate())
        return self._adam(w, g, states, self._corrected_rate(), self.rescale_grad)


@register
class AdamW(Adam):
    _SETTINGS = {"learning_rate": 0.001, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-6, "correct_bias": True}
    _IN_2 = {}

    def _rule(self, w: Array, g: Array, *states: Array) -> Sequence[Array]:
        rate = self._corrected_rate() if self.correct_bias else self._rate
        new, *states_after = self._adam(w, self._clipped(g), states, rate)
        return new - rate * self._decay * w, *states_after


@register
class Adamax(Adam):
    _SETTINGS = {"learning_rate": 0.002, "beta1": 0.9, "beta2": 0.999}
    _IN_2 = {"epsilon": 1e-8}

    def _rule(self, w: Array, g: Array, *states: Array) -> Sequence[Array]:
        g = self._decayed(w, g)
        mean = self.beta1 * states[0] + (1 - self.beta1) * g
        peak = np.maximum(self.beta2 * states[1], abs(g))
        floor = self.epsilon if self._is_2 else 0
        return w - self._rate / (1 - self.beta1**self._t) * mean / (peak + floor), mean, peak


@register
class Nadam(Adam):
    _SETTINGS = {"learning_rate": 0.001, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8, "schedule_decay": 0.004}
    _IN_2 = {}
    m_schedule = 1.0

    def _rule(self, w: Array, g: Array, *states: Array) -> Sequence[Array]:
        g = self._decayed(w, g)
        now, later = (self.beta1 * (1 - 0.5 * 0.96 ** (t * self.schedule_decay)) for t in (self._t, self._t + 1))
        self.m_schedule *= now
        _, mean, variance = self._adam(w, g, states, 0.0)
        ahead = (1 - now) * g / (1 - self.m_schedule) + later * mean / (1 - self.m_schedule * later)
        return w - self._rate * ahead / (np.sqrt(variance / (1 - self.beta2**self._t)) + self.epsilon), mean, variance


@register
class LAMB(Adam):
    _SETTINGS = {
        "learning_rate": 0.001, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-6, "lower_bound": None,
        "upper_bound": None, "bias_correction": True,
    }  # fmt: skip
    _LAST_IN_2 = ["aggregate_num", "use_fused_step"]
    _IN_2 = {}

    def _rule(self, w: Array, g: Array, *states: Array) -> Sequence[Array]:
        _, mean, variance = self._adam(w, self._clipped(g), states, 0.0)
        first, second = (1 - beta**self._t * self.bias_correction for beta in (self.beta1, self.beta2))
        direction = mean / first / (np.sqrt(variance / second) + self.epsilon) + self._decay * w
        size = np.clip(np.linalg.norm(w), self.lower_bound or 0, self.upper_bound or np.inf)
        length = np.linalg.norm(direction)
        return w - self._rate * float(size / length if size and length else 1) * direction, mean, variance


@register
class AdaGrad(_Builtin):
    _SETTINGS = {"eps": 1e-7}
    _IN_2 = {"learning_rate": 0.01, "epsilon": 1e-6}
    _STATES = 1
    lazy_update = True
    float_stable_eps = _other_name_of("eps")

    def _rule(self, w: Array, g: Array, *states: Array) -> Sequence[Array]:
        g = self._decayed(w, g) if self._is_2 else self._clipped(g)
        history = states[0] + g * g
        step = (
            g / (np.sqrt(history) + self.epsilon) if self._is_2 else g / np.sqrt(history + self.eps) + self._decay * w
        )
        return w - self._rate * step, history


@register
class AdaDelta(_Builtin):
    _SETTINGS = {"rho": 0.9, "epsilon": 1e-5}
    _IN_2 = {"learning_rate": 1.0, "epsilon": 1e-6}
    _STATES = 2

    def _rule(self, w: Array, g: Array, *states: Array) -> Sequence[Array]:
        g = self._decayed(w, g) if self._is_2 else self._clipped(g)
        squares = self.rho * states[0] + (1 - self.rho) * g * g
        delta = np.sqrt((states[1] + self.epsilon) / (squares + self.epsilon)) * g
        step = self._rate * delta if self._is_2 else delta + self._decay * w
        return w - step, squares, self.rho * states[1] + (1 - self.rho) * delta * delta


@register
class RMSProp(_Builtin):
    _SETTINGS = {
        "learning_rate": 0.001,
        "gamma1": 0.9,
        "gamma2": 0.9,
        "epsilon": 1e-8,
        "centered": False,
        "clip_weights": None,
    }
    _DECAYS_BEFORE_CLIPPING = True
    rho = _other_name_of("gamma1")  # 2.0's names
    momentum = _other_name_of("gamma2")

    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **{{"rho": "gamma1", "momentum": "gamma2"}.get(k, k): v for k, v in keywords.items()})

    def _state_count(self) -> int:
        return 3 if self.centered else 1

    def create_state(self, index: Any, weight: Any) -> Any:
        state = super().create_state(index, weight)
        return state if self.centered or self._is_2 else (state,)

    def _rule(self, w: Array, g: Array, *states: Array) -> Sequence[Array]:
        g = self._decayed(w, g)
        after = [self.gamma1 * states[0] + (1 - self.gamma1) * g * g]
        if self.centered:
            mean = self.gamma1 * states[1] + (1 - self.gamma1) * g
            step = self.gamma2 * states[2] - self._rate * g / np.sqrt(after[0] - mean * mean + self.epsilon)
            after += [mean, step]
        else:
            step = (
                -self._rate * g / (np.sqrt(after[0]) + self.epsilon if self._is_2 else np.sqrt(after[0] + self.epsilon))
            )
        return updates.rescaled(w + step, 1.0, self.clip_weights), *after


@register
class Ftrl(_Builtin):
    _SETTINGS = {"lamda1": 0.01, "learning_rate": 0.1, "beta": 1}
    _STATES = 2

    def _is_lazy(self, weight: Any) -> bool:
        return bool(weight.stype == "row_sparse")

    def _rule(self, w: Array, g: Array, *states: Array) -> Sequence[Array]:
        g = self._clipped(g)
        squares = states[1] + g * g
        z = states[0] + g - (np.sqrt(squares) - np.sqrt(states[1])) * w / self._rate
        shrunk = np.sign(z) * np.maximum(abs(z) - self.lamda1, 0)
        return -shrunk / ((self.beta + np.sqrt(squares)) / self._rate + self._decay), z, squares


@register
class FTML(_Builtin):
    _SETTINGS = {"beta1": 0.6, "beta2": 0.999, "epsilon": 1e-8}
    _IN_2 = {"learning_rate": 0.0025}
    _STATES = 3
    _DECAYS_BEFORE_CLIPPING = True

    def _rule(self, w: Array, g: Array, *states: Array) -> Sequence[Array]:
        g = self._decayed(w, g)
        variance = self.beta2 * states[1] + (1 - self.beta2) * g * g
        scale = (1 - self.beta1**self._t) / self._rate * (np.sqrt(variance / (1 - self.beta2**self._t)) + self.epsilon)
        z = self.beta1 * states[2] + (1 - self.beta1) * g - (scale - self.beta1 * states[0]) * w
        return -z / scale, scale, variance, z


class Updater:
    """An optimizer with the states of the weights that it has updated."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.states: dict[Any, Any] = {}

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        with session.using(recording=False, recorder=None, block=None):
            self.optimizer.update_multi_precision(index, weight, grad, self._state(index, weight))

    def _state(self, index: Any, weight: Any) -> Any:
        if index not in self.states:
            self.states[index] = self.optimizer.create_state_multi_precision(index, weight)
        return self.states[index]

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        return array_files.to_bytes(state_files.as_arrays(self.states, self.optimizer if dump_optimizer else None))

    def set_states(self, states: bytes) -> None:
        state_files.load(states, "states", self, {}.get, Optimizer, with_optimizer=True)

    def _save(self, fname: str, with_optimizer: bool) -> None:
        array_files.save(fname, state_files.as_arrays(self.states, self.optimizer if with_optimizer else None))

    def _load(self, fname: str, weight_of: Callable[[int], Any], with_optimizer: bool) -> None:
        with session.untracked(), mxnet_errors():
            state_files.load(read_bytes(fname), fname, self, weight_of, Optimizer, with_optimizer)


get_updater = Updater
__getattr__ = rest_of(__name__)
