"""Learning rates as functions of the number of updates."""

from __future__ import annotations

from collections.abc import Sequence
from math import cos, pi
from typing import Any

from mxdc.frontend.mxnet.layout import rest_of


class LRScheduler:
    def __init__(
        self, base_lr: float = 0.01, warmup_steps: int = 0, warmup_begin_lr: float = 0, warmup_mode: str = "linear"
    ) -> None:
        if warmup_mode not in ("linear", "constant") or warmup_steps < 0 or warmup_begin_lr > base_lr:
            raise ValueError("a warm-up is linear or constant, takes 0 or more steps, and starts below base_lr")
        self.base_lr = self.warmup_final_lr = base_lr
        self.warmup_steps = warmup_steps
        self.warmup_begin_lr = warmup_begin_lr
        self.warmup_mode = warmup_mode

    def get_warmup_lr(self, num_update: int) -> float:
        share = num_update / self.warmup_steps if self.warmup_mode == "linear" else 0
        return self.warmup_begin_lr + (self.warmup_final_lr - self.warmup_begin_lr) * share

    def __call__(self, num_update: int) -> float:
        if num_update < self.warmup_steps:
            return self.get_warmup_lr(num_update)
        self._advance(num_update)
        return self.base_lr

    def _advance(self, num_update: int) -> None:
        """Bring `base_lr` up to date."""
        raise NotImplementedError("must override __call__")


class FactorScheduler(LRScheduler):
    def __init__(self, step: int, factor: float = 1, stop_factor_lr: float = 1e-8, *args: Any, **warmup: Any) -> None:
        super().__init__(*args, **warmup)
        if step < 1 or factor > 1:
            raise ValueError("step must be at least 1, and factor at most 1")
        self.step = step
        self.factor = factor
        self.stop_factor_lr = stop_factor_lr
        self.count = 0

    def _advance(self, num_update: int) -> None:
        while num_update > self.count + self.step:
            self.count += self.step
            self.base_lr = max(self.base_lr * self.factor, self.stop_factor_lr)


class MultiFactorScheduler(LRScheduler):
    def __init__(self, step: Sequence[int], factor: float = 1, *args: Any, **warmup: Any) -> None:
        super().__init__(*args, **warmup)
        if list(step) != sorted(set(step)) or step[0] < 1 or factor > 1:
            raise ValueError("step must be an increasing list of positive numbers, and factor at most 1")
        self.step = step
        self.factor = factor
        self.cur_step_ind = 0

    def _advance(self, num_update: int) -> None:
        while self.cur_step_ind < len(self.step) and num_update > self.step[self.cur_step_ind]:
            self.cur_step_ind += 1
            self.base_lr *= self.factor


class CosineScheduler(LRScheduler):
    def __init__(self, max_update: int, base_lr: float = 0.01, final_lr: float = 0, *args: Any, **warmup: Any) -> None:
        super().__init__(base_lr, *args, **warmup)
        if max_update < 1:
            raise ValueError("maximum number of updates must be strictly positive")
        self.max_update = max_update
        self.base_lr_orig = base_lr
        self.final_lr = final_lr

    def _remaining(self, progress: float) -> float:
        return (1 + cos(pi * progress)) / 2

    def _advance(self, num_update: int) -> None:
        if num_update <= self.max_update:
            progress = (num_update - self.warmup_steps) / (self.max_update - self.warmup_steps)
            self.base_lr = self.final_lr + (self.base_lr_orig - self.final_lr) * self._remaining(progress)


class PolyScheduler(CosineScheduler):
    def __init__(self, max_update: int, base_lr: float = 0.01, pwr: float = 2, *args: Any, **rest: Any) -> None:
        super().__init__(max_update, base_lr, *args, **rest)
        self.power = pwr

    def _remaining(self, progress: float) -> float:
        return float((1 - progress) ** self.power)


__getattr__ = rest_of(__name__)
