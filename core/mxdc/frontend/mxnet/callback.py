"""What `Module.fit` calls after a batch or an epoch."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from mxdc.frontend.mxnet.layout import rest_of
from mxdc.frontend.mxnet.model import BatchEndParam, save_checkpoint


def _scores(param: BatchEndParam) -> str:
    pairs = [] if param.eval_metric is None else param.eval_metric.get_name_value()
    return "".join(f"\t{name}={value:f}" for name, value in pairs)


def every(period: int, save: Callable[..., None]) -> Callable[..., None]:
    """A callback that calls `save` after each `period` epochs, with their number so far."""

    def at_epoch_end(epoch: int, *model: Any) -> None:
        if (epoch + 1) % max(int(period), 1) == 0:
            save(epoch + 1, *model)

    return at_epoch_end


def do_checkpoint(prefix: str, period: int = 1) -> Callable[..., None]:
    return every(period, partial(save_checkpoint, prefix))


def module_checkpoint(
    mod: Any, prefix: str, period: int = 1, save_optimizer_states: bool = False
) -> Callable[..., None]:
    return every(period, lambda epoch, *_: mod.save_checkpoint(prefix, epoch, save_optimizer_states))


def log_train_metric(period: int, auto_reset: bool = False) -> Callable[[BatchEndParam], None]:
    def log(param: BatchEndParam) -> None:
        if param.nbatch % period == 0:
            logging.info("Iter[%d] Batch[%d] Train%s", param.epoch, param.nbatch, _scores(param))
            if auto_reset and param.eval_metric is not None:
                param.eval_metric.reset_local()

    return log


class Speedometer:
    def __init__(self, batch_size: int, frequent: int = 50, auto_reset: bool = True) -> None:
        self.batch_size = batch_size
        self.frequent = frequent
        self.auto_reset = auto_reset
        self._since = perf_counter()

    def __call__(self, param: BatchEndParam) -> None:
        if param.nbatch % self.frequent:
            return
        if param.nbatch:
            speed = self.frequent * self.batch_size / max(perf_counter() - self._since, 1e-9)
            logging.info(
                "Epoch[%d] Batch [%d]\tSpeed: %.2f samples/sec%s", param.epoch, param.nbatch, speed, _scores(param)
            )
            if self.auto_reset and param.eval_metric is not None:
                param.eval_metric.reset_local()
        self._since = perf_counter()


__getattr__ = rest_of(__name__)
