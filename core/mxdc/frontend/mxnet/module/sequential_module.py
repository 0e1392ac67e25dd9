"""A chain of modules, each of which takes the outputs of the one before."""

from __future__ import annotations

import logging
from typing import Any

from mxdc.diagnostics import quoted
from mxdc.frontend.mxnet.io import DataBatch
from mxdc.frontend.mxnet.layout import rest_of
from mxdc.frontend.mxnet.module.base_module import DEFAULT_OPTIMIZER_PARAMS, BaseModule
from mxdc.frontend.mxnet.module.module import Module


class SequentialModule(BaseModule):
    def __init__(self, logger: Any = logging) -> None:
        super().__init__(logger)
        self._modules: list[Any] = []
        self._labelled: list[Any] = []  # those that take the labels
        self._wired: list[Any] = []  # those whose inputs are matched by position, and not by name

    def add(self, module: Any, *, take_labels: bool = False, auto_wiring: bool = False) -> SequentialModule:
        self._modules.append(module)
        self._labelled += [module] * bool(take_labels)
        self._wired += [module] * bool(auto_wiring)
        if isinstance(module, Module):
            module._owner.part_of = type(self).__name__
        self.binded = self.params_initialized = self.optimizer_initialized = False
        return self

    data_names = property(lambda self: self._modules[0].data_names)
    data_shapes = property(lambda self: self._modules[0].data_shapes)
    label_shapes = property(lambda self: self._labelled[0].label_shapes if self._labelled else None)
    output_names = property(lambda self: self._modules[-1].output_names)
    output_shapes = property(lambda self: self._modules[-1].output_shapes)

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
        if shared_module is not None or not self._modules:
            raise AssertionError("a SequentialModule needs at least one module, and takes no shared_module")
        if not self._binds_now(force_rebind):
            return
        self.for_training = for_training
        self.inputs_need_grad = inputs_need_grad
        for module in self._modules:
            if module in self._wired:
                data_shapes = [(name, shape) for name, (_, shape) in zip(module.data_names, data_shapes, strict=True)]
            labels = label_shapes if module in self._labelled else None
            module.bind(data_shapes, labels, for_training, inputs_need_grad, force_rebind, None, grad_req)
            data_shapes = module.output_shapes
            inputs_need_grad = for_training
        self.binded = True

    def init_params(self, *args: Any, **options: Any) -> None:
        self._require("binded")
        for module in self._modules:
            module.init_params(*args, **options)
        names = [name for module in self._modules for arrays in module.get_params() for name in arrays]
        if repeated := {name: None for name in names if names.count(name) > 1}:
            raise AssertionError(f"Duplicated parameter names: more than one module has {quoted(repeated)}")
        self.params_initialized = True

    def get_params(self) -> tuple[dict[str, Any], dict[str, Any]]:
        pairs = [module.get_params() for module in self._modules]
        args, states = ({name: array for pair in pairs for name, array in pair[kind].items()} for kind in (0, 1))
        return args, states

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_OPTIMIZER_PARAMS,
        force_init: bool = False,
    ) -> None:
        if self._gets_optimizer_now(force_init):
            for module in self._modules:
                module.init_optimizer(kvstore, optimizer, optimizer_params, force_init)
            self.optimizer_initialized = True

    def install_monitor(self, mon: Any) -> None:
        for module in self._modules:
            module.install_monitor(mon)

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        labels = data_batch.label
        for module in self._modules:
            module.forward(data_batch, is_train)
            data_batch = DataBatch(module.get_outputs(), labels, data_batch.pad)

    def backward(self, out_grads: Any = None) -> None:
        for module in self._modules[:0:-1]:
            module.backward(out_grads)
            out_grads = module.get_input_grads()
        self._modules[0].backward(out_grads)

    def update(self) -> None:
        for module in self._modules:
            module.update()

    def get_outputs(self, merge_multi_context: bool = True) -> Any:
        return self._modules[-1].get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> Any:
        return self._modules[0].get_input_grads(merge_multi_context)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        for module in self._labelled:
            module.update_metric(eval_metric, labels, pre_sliced)


__getattr__ = rest_of(__name__)
