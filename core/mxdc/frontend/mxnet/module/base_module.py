"""The loops over whole data sets, which every kind of module shares."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from itertools import islice
from time import perf_counter
from typing import Any

from mxdc.frontend.arrays import array_files
from mxdc.frontend.engine.invoke import call
from mxdc.frontend.engine.structure import as_list
from mxdc.frontend.mxnet import metric, model
from mxdc.frontend.mxnet.initializer import Uniform
from mxdc.frontend.mxnet.io import DataBatch
from mxdc.frontend.mxnet.layout import rest_of
from mxdc.frontend.mxnet.operators import nd

DEFAULT_INITIALIZER = Uniform(0.01)
DEFAULT_OPTIMIZER_PARAMS = (("learning_rate", 0.01),)
_STAGES = {"binded": "bind", "params_initialized": "init_params", "optimizer_initialized": "init_optimizer"}


def _notify(callbacks: Any, *args: Any) -> None:
    for callback in as_list(callbacks or []):
        callback(*args)


def _abstract(name: str) -> Any:
    def method(self: object, *args: Any, **keywords: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no `{name}`")

    return method


class BaseModule:
    """A subclass supplies the steps for one batch."""

    bind = _abstract("bind")
    init_params = _abstract("init_params")
    get_params = _abstract("get_params")
    init_optimizer = _abstract("init_optimizer")
    install_monitor = _abstract("install_monitor")
    forward = _abstract("forward")
    backward = _abstract("backward")
    update = _abstract("update")
    update_metric = _abstract("update_metric")
    get_outputs = _abstract("get_outputs")
    get_input_grads = _abstract("get_input_grads")

    def __init__(self, logger: Any = logging) -> None:
        self.logger = logger
        self.binded = self.params_initialized = self.optimizer_initialized = False
        self.for_training = self.inputs_need_grad = False
        self._symbol: Any = None

    @property
    def symbol(self) -> Any:
        return self._symbol

    def _require(self, *stages: str) -> None:
        for stage in stages:
            if not getattr(self, stage):
                raise AssertionError(f"call {_STAGES[stage]}() on the module first")

    def _binds_now(self, force_rebind: bool) -> bool:
        if self.binded and not force_rebind:
            self.logger.warning("Already bound, ignoring bind()")
        return force_rebind or not self.binded

    def _gets_optimizer_now(self, force_init: bool) -> bool:
        self._require("binded", "params_initialized")
        if self.optimizer_initialized and not force_init:
            self.logger.warning("optimizer already initialized, ignoring...")
        return force_init or not self.optimizer_initialized

    def set_params(
        self,
        arg_params: Any,
        aux_params: Any,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        options = {"allow_missing": allow_missing, "force_init": force_init, "allow_extra": allow_extra}
        self.init_params(initializer=None, arg_params=arg_params, aux_params=aux_params, **options)

    def save_params(self, fname: str) -> None:
        array_files.save(fname, model.with_roles(*self.get_params()))

    def load_params(self, fname: str) -> None:
        self.set_params(*model.by_role(fname))

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        return []

    def set_states(self, states: Any = None, value: Any = None) -> None:
        if states or value:
            raise AssertionError(f"{type(self).__name__} has no states")

    def prepare(self, data_batch: Any, sparse_row_id_fn: Any = None) -> None:
        """Do nothing, since all rows of a sparse weight are always in memory."""

    def forward_backward(self, data_batch: Any) -> None:
        self.forward(data_batch, is_train=True)
        self.backward()

    def _score_batch(self, eval_metric: Any, batch: Any) -> None:
        if isinstance(batch, list):  # one batch for each device
            self.update_metric(eval_metric, [each.label for each in batch], pre_sliced=True)
        else:
            self.update_metric(eval_metric, batch.label)

    def _predicted(self, eval_data: Any, num_batch: int | None, reset: bool) -> Iterator[tuple[int, Any]]:
        self._require("binded", "params_initialized")
        if reset:
            eval_data.reset()
        for number, batch in enumerate(islice(eval_data, num_batch)):
            self.prepare(batch)
            self.forward(batch, is_train=False)
            yield number, batch

    def score(
        self,
        eval_data: Any,
        eval_metric: Any,
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        score_end_callback: Any = None,
        reset: bool = True,
        epoch: int = 0,
        sparse_row_id_fn: Any = None,
    ) -> Any:
        eval_metric = metric.create(eval_metric)
        nbatch = -1
        eval_metric.reset()
        for nbatch, eval_batch in self._predicted(eval_data, num_batch, reset):
            self._score_batch(eval_metric, eval_batch)
            _notify(batch_end_callback, model.BatchEndParam(epoch, nbatch, eval_metric, locals()))
        _notify(score_end_callback, model.BatchEndParam(epoch, nbatch + 1, eval_metric, locals()))
        return eval_metric.get_name_value()

    def iter_predict(
        self, eval_data: Any, num_batch: int | None = None, reset: bool = True, sparse_row_id_fn: Any = None
    ) -> Iterator[Any]:
        for number, batch in self._predicted(eval_data, num_batch, reset):
            yield [each[: len(each) - (batch.pad or 0)].copy() for each in self.get_outputs()], number, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
        sparse_row_id_fn: Any = None,
    ) -> Any:
        if hasattr(eval_data, "shape"):
            self.forward(DataBatch([nd.array(eval_data)]), is_train=False)
            return self.get_outputs()[0]
        batches = [outputs for outputs, _, _ in self.iter_predict(eval_data, num_batch, reset)]
        if not merge_batches:
            return batches
        merged = [call("concat", *column, dim=0) for column in zip(*batches, strict=True)]
        return merged[0] if len(merged) == 1 and not always_output_list else merged

    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_OPTIMIZER_PARAMS,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_rebind: bool = False,
        force_init: bool = False,
        begin_epoch: int = 0,
        num_epoch: int | None = None,
        validation_metric: Any = None,
        monitor: Any = None,
        sparse_row_id_fn: Any = None,
    ) -> None:
        """Callbacks read this function's variables through `param.locals`, so they keep MXNet's names."""
        if num_epoch is None:
            raise AssertionError("please specify number of epochs")
        self.bind(train_data.provide_data, train_data.provide_label, for_training=True, force_rebind=force_rebind)
        if monitor is not None:
            self.install_monitor(monitor)
        given = {"arg_params": arg_params, "aux_params": aux_params, "allow_missing": allow_missing}
        self.init_params(initializer=initializer, force_init=force_init, **given)
        self.init_optimizer(kvstore=kvstore, optimizer=optimizer, optimizer_params=optimizer_params)
        validation_metric = validation_metric or eval_metric
        eval_metric = metric.create(eval_metric)
        for epoch in range(begin_epoch, num_epoch):
            start = perf_counter()
            eval_metric.reset()
            data_iter = iter(train_data)
            next_data_batch = next(data_iter)
            nbatch = 0
            while (data_batch := next_data_batch) is not None:
                self.forward_backward(data_batch)
                self.update()
                self._score_batch(eval_metric, data_batch)
                if (next_data_batch := next(data_iter, None)) is None:
                    scores = eval_metric.get_global_name_value()  # before a callback can reset the metric
                else:
                    self.prepare(next_data_batch, sparse_row_id_fn=sparse_row_id_fn)
                _notify(batch_end_callback, model.BatchEndParam(epoch, nbatch, eval_metric, locals()))
                nbatch += 1
            for name, value in scores:
                self.logger.info("Epoch[%d] Train-%s=%f", epoch, name, value)
            self.logger.info("Epoch[%d] Time cost=%.3f", epoch, perf_counter() - start)
            arg_params, aux_params = self.get_params()
            self.set_params(arg_params, aux_params)  # every device goes on from the mean of their statistics
            _notify(epoch_end_callback, epoch, self.symbol, arg_params, aux_params)
            if eval_data is not None:
                callbacks = {"batch_end_callback": eval_batch_end_callback, "score_end_callback": eval_end_callback}
                for name, value in self.score(eval_data, validation_metric, epoch=epoch, **callbacks):
                    self.logger.info("Epoch[%d] Validation-%s=%f", epoch, name, value)
            train_data.reset()


__getattr__ = rest_of(__name__)
