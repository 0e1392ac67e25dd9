"""`mx.model.FeedForward`, the interface from before `Module`, which old checkpoints' scripts still use."""

from __future__ import annotations

from typing import Any

import numpy as np

from mxdc.frontend.engine.advice import with_absent_methods
from mxdc.frontend.engine.errors import unsupported
from mxdc.frontend.engine.structure import as_list, by_name
from mxdc.frontend.engine.tensor import plain
from mxdc.frontend.mxnet import initializer as initializers
from mxdc.frontend.mxnet import model
from mxdc.frontend.mxnet.io import NDArrayIter, ResizeIter
from mxdc.frontend.mxnet.module import Module


@with_absent_methods
class FeedForward:
    def __init__(
        self,
        symbol: Any,
        ctx: Any = None,
        num_epoch: int | None = None,
        epoch_size: int | None = None,
        optimizer: Any = "sgd",
        initializer: Any = None,
        numpy_batch_size: int = 128,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_extra_params: bool = False,
        begin_epoch: int = 0,
        **optimizer_params: Any,
    ) -> None:
        self.symbol = symbol
        self.ctx = ctx
        self.epoch_size = epoch_size
        self.num_epoch = num_epoch
        self.begin_epoch = begin_epoch
        self.optimizer = optimizer
        self.kwargs = optimizer_params
        self.initializer = initializer or initializers.Uniform(0.01)
        self.numpy_batch_size = numpy_batch_size
        self.arg_params = arg_params
        self.aux_params = aux_params

    @staticmethod
    def load(prefix: str, epoch: int, ctx: Any = None, **settings: Any) -> FeedForward:
        symbol, args, states = model.load_checkpoint(prefix, epoch)
        return FeedForward(symbol, ctx, arg_params=args, aux_params=states, begin_epoch=epoch, **settings)

    def save(self, prefix: str, epoch: int | None = None, remove_amp_cast: bool = True) -> None:
        epoch = self.num_epoch if epoch is None else epoch
        model.save_checkpoint(prefix, epoch or 0, self.symbol, self.arg_params, self.aux_params)

    def _batches(self, X: Any, y: Any = None, training: bool = False) -> Any:
        if not hasattr(X, "shape"):
            return X
        last = "roll_over" if training else "pad"
        return NDArrayIter(X, y, min(len(X), self.numpy_batch_size), shuffle=training, last_batch_handle=last)

    def _module(self, batches: Any) -> Module:
        data = [name for name, _ in batches.provide_data]
        labels = [name for name, _ in batches.provide_label or ()]
        labels += [name for name in self.symbol.list_arguments() if name.endswith("label") and name not in labels]
        return Module(self.symbol, data, labels, context=self.ctx)

    def _ready(self, batches: Any) -> Module:
        module = self._module(batches)
        module.bind(batches.provide_data, batches.provide_label, for_training=False)
        module.set_params(self.arg_params, self.aux_params or {})
        return module

    def predict(self, X: Any, num_batch: int | None = None, return_data: bool = False, reset: bool = True) -> Any:
        if return_data:
            raise unsupported("`return_data`")
        batches = self._batches(X)
        outputs = [np.array(plain(y)) for y in as_list(self._ready(batches).predict(batches, num_batch, reset=reset))]
        return outputs[0] if len(outputs) == 1 else outputs

    def score(self, X: Any, eval_metric: Any = "acc", num_batch: int | None = None, *args: Any, **options: Any) -> Any:
        options = by_name("score", ("batch_end_callback", "reset"), args, options)
        values = [value for _, value in self._ready(X).score(X, eval_metric, num_batch, **options)]
        return values[0] if len(values) == 1 else values

    def fit(
        self, X: Any, y: Any = None, eval_data: Any = None, eval_metric: Any = "acc", *args: Any, **options: Any
    ) -> None:
        options = by_name("fit", ("epoch_end_callback", "batch_end_callback", "kvstore", "logger"), args, options)
        batches = self._batches(X, y, training=True)
        module = self._module(batches)
        module.logger = options.pop("logger", None) or module.logger
        module.fit(
            batches if self.epoch_size is None else ResizeIter(batches, self.epoch_size, reset_internal=False),
            self._batches(*eval_data) if isinstance(eval_data, tuple | list) else eval_data,
            eval_metric,
            optimizer=self.optimizer,
            optimizer_params=self.kwargs,
            initializer=self.initializer,
            arg_params=self.arg_params,
            aux_params=self.aux_params,
            allow_missing=True,
            begin_epoch=self.begin_epoch,
            num_epoch=self.num_epoch,
            **options,
        )
        self.arg_params, self.aux_params = module.get_params()
