"""A module whose symbol depends on each batch's `bucket_key`."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import wraps
from typing import Any

from mxdc.frontend.engine.advice import with_absent_methods
from mxdc.frontend.engine.session import NameManager
from mxdc.frontend.mxnet import model
from mxdc.frontend.mxnet.layout import rest_of
from mxdc.frontend.mxnet.module.base_module import BaseModule
from mxdc.frontend.mxnet.module.module import Module


def _of_current(name: str) -> Any:
    """The current bucket's method or property of this name."""
    member = getattr(Module, name)
    if isinstance(member, property):
        return property(lambda self: getattr(self._curr_module, name))

    @wraps(member)
    def method(self: BucketingModule, *args: Any, **keywords: Any) -> Any:
        current = self._curr_module
        result = member(current, *args, **keywords)
        self.params_initialized = current.params_initialized
        self.optimizer_initialized = current.optimizer_initialized
        return result

    return method


@with_absent_methods
class BucketingModule(BaseModule):
    """Each bucket is a `Module`, and all share the weights and the optimizer."""

    def __init__(
        self,
        sym_gen: Callable[[Any], Any],
        default_bucket_key: Any = None,
        logger: Any = logging,
        *args: Any,
        **settings: Any,
    ) -> None:
        super().__init__(logger)
        self._sym_gen = sym_gen
        self._arguments = args, settings
        self._default_bucket_key = self._curr_bucket_key = default_bucket_key
        self._curr_module = self._new_module(default_bucket_key)
        self._buckets = {default_bucket_key: self._curr_module}
        self._fixed_param_names = self._curr_module._fixed_param_names
        self._context = self._curr_module._context

    @staticmethod
    def load(
        prefix: str, epoch: int, sym_gen: Any = None, default_bucket_key: Any = None, **settings: Any
    ) -> BucketingModule:
        if sym_gen is None:
            raise AssertionError("sym_gen is required for loading BucketingModule")
        module = BucketingModule(sym_gen, default_bucket_key, **settings)
        first = module._curr_module
        first._arg_params, first._aux_params = model.load_params(prefix, epoch)
        module.params_initialized = first.params_initialized = True
        return module

    def save_checkpoint(
        self, prefix: str, epoch: int, remove_amp_cast: bool = False, *, save_optimizer_states: bool = False
    ) -> None:
        """The weights, and the symbol of the current bucket."""
        self._curr_module.save_checkpoint(prefix, epoch, save_optimizer_states)

    def _new_module(self, key: Any) -> Module:
        with NameManager():  # so that unnamed layers have the same weights in every bucket
            symbol, data_names, label_names = self._sym_gen(key)
        args, settings = self._arguments
        return Module(symbol, data_names, label_names, self.logger, *args, **settings)

    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: None = None,
        grad_req: Any = "write",
    ) -> None:
        if shared_module is not None:
            raise AssertionError("shared_module for BucketingModule is not supported")
        if not self._binds_now(force_rebind):
            return
        self._make_current(self._default_bucket_key)
        self._buckets = {self._default_bucket_key: self._curr_module}
        self._curr_module.bind(data_shapes, label_shapes, for_training, inputs_need_grad, True, None, grad_req)
        self.for_training = for_training
        self.inputs_need_grad = inputs_need_grad
        self._grad_req = grad_req
        self.binded = True

    def _make_current(self, key: Any) -> None:
        """The bucket takes over whatever has happened to the shared weights since it was last current."""
        last, module = self._curr_module, self._buckets[key]
        module.params_initialized = last.params_initialized
        module._params_dirty = last._params_dirty
        if last.optimizer_initialized:
            module.borrow_optimizer(last)
        self._curr_module = module
        self._curr_bucket_key = key

    def switch_bucket(self, bucket_key: Any, data_shapes: Any, label_shapes: Any = None) -> None:
        self._require("binded")
        if bucket_key not in self._buckets:
            default = self._buckets[self._default_bucket_key]
            module = self._new_module(bucket_key)
            module._owner = default._owner
            module.bind(
                data_shapes, label_shapes, self.for_training, self.inputs_need_grad, False, default, self._grad_req
            )
            self._buckets[bucket_key] = module
        self._make_current(bucket_key)

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self.switch_bucket(data_batch.bucket_key, data_batch.provide_data, data_batch.provide_label)
        self._curr_module.forward(data_batch, is_train)

    symbol = _of_current("symbol")
    data_names = _of_current("data_names")
    label_names = _of_current("label_names")
    output_names = _of_current("output_names")
    data_shapes = _of_current("data_shapes")
    label_shapes = _of_current("label_shapes")
    output_shapes = _of_current("output_shapes")
    init_params = _of_current("init_params")
    get_params = _of_current("get_params")
    set_params = _of_current("set_params")
    init_optimizer = _of_current("init_optimizer")
    save_optimizer_states = _of_current("save_optimizer_states")
    load_optimizer_states = _of_current("load_optimizer_states")
    install_monitor = _of_current("install_monitor")
    backward = _of_current("backward")
    update = _of_current("update")
    update_metric = _of_current("update_metric")
    get_outputs = _of_current("get_outputs")
    get_input_grads = _of_current("get_input_grads")
    get_states = _of_current("get_states")
    set_states = _of_current("set_states")


__getattr__ = rest_of(__name__)
