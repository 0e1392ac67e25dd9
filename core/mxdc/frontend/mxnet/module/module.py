"""A symbol with its weights and its optimizer, on one device or several."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from mxdc.diagnostics import quoted
from mxdc.frontend.arrays.bound_symbol import Owner, copy_into
from mxdc.frontend.engine.device import as_devices
from mxdc.frontend.engine.errors import unsupported
from mxdc.frontend.mxnet import model
from mxdc.frontend.mxnet import optimizer as optimizers
from mxdc.frontend.mxnet.initializer import InitDesc
from mxdc.frontend.mxnet.io import DataDesc
from mxdc.frontend.mxnet.kvstore import KVStore
from mxdc.frontend.mxnet.layout import rest_of
from mxdc.frontend.mxnet.module.base_module import DEFAULT_INITIALIZER, DEFAULT_OPTIMIZER_PARAMS, BaseModule
from mxdc.frontend.mxnet.module.executor_group import DataParallelExecutorGroup, summed


def _described(shapes: Any) -> list[DataDesc]:
    return [each if isinstance(each, DataDesc) else DataDesc(*each) for each in shapes or ()]


def _redescribed(described: Sequence[DataDesc] | None, data_batch: Any, field: str) -> list[DataDesc]:
    """`described`, with the shapes of this batch's data or labels. A list has one batch for each device."""
    batches = data_batch if isinstance(data_batch, list) else [data_batch]
    return [
        DataDesc(each.name, (len(batches) * array.shape[0], *array.shape[1:]), each.dtype, each.layout)
        for each, array in zip(described or (), getattr(batches[0], field, None) or (), strict=False)
    ]


class Module(BaseModule):
    """The fields keep MXNet's names, since projects read them and subclass this."""

    def __init__(
        self,
        symbol: Any,
        data_names: Sequence[str] | None = ("data",),
        label_names: Sequence[str] | None = ("softmax_label",),
        logger: Any = logging,
        context: Any = None,
        work_load_list: Any = None,
        fixed_param_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
    ) -> None:
        if compression_params:
            raise unsupported("gradient compression")
        super().__init__(logger)
        self._symbol = symbol
        self._context = as_devices(context)
        self._work_load_list = work_load_list or [1] * len(self._context)
        if len(self._work_load_list) != len(self._context):
            raise AssertionError("work_load_list must have one number for each context")
        self._data_names = list(data_names or ())
        self._label_names = list(label_names or ())
        self._fixed_param_names = list(fixed_param_names or ())
        self._state_names = list(state_names or ())
        arguments = symbol.list_arguments()
        named = (*self._data_names, *self._fixed_param_names, *self._state_names)
        if unknown := [name for name in named if name not in arguments]:
            raise ValueError(f"You created Module with {quoted(unknown)}, which is not in symbol.list_arguments()")
        inputs = {*self._data_names, *self._label_names, *self._state_names}
        self._param_names = [name for name in arguments if name not in inputs]
        self._aux_names = symbol.list_auxiliary_states()
        # These are what `get_params` hands out and checkpoints hold. The executors have copies of their own.
        self._arg_params: dict[str, Any] = {}
        self._aux_params: dict[str, Any] = {}
        self._params_dirty = False  # the executors' copies are newer
        self._exec_group: Any = None
        self._optimizer: Any = None
        self._updater: Any = None
        self._kvstore: KVStore | None = None
        self._update_on_kvstore = False
        self._preload_opt_states: str | None = None
        self._owner = Owner()

    @staticmethod
    def load(prefix: str, epoch: int, load_optimizer_states: bool = False, **settings: Any) -> Module:
        symbol, args, states = model.load_checkpoint(prefix, epoch)
        module = Module(symbol, **settings)
        module._arg_params, module._aux_params = args, states
        module.params_initialized = True
        module._preload_opt_states = f"{prefix}-{epoch:04d}.states" if load_optimizer_states else None
        return module

    data_names = property(lambda self: self._data_names)
    label_names = property(lambda self: self._label_names)
    output_names = property(lambda self: self._symbol.list_outputs())
    data_shapes = property(lambda self: self._bound().data_shapes)
    label_shapes = property(lambda self: self._bound().label_shapes or None)
    output_shapes = property(lambda self: self._bound().get_output_shapes())
    _data_shapes = data_shapes
    _label_shapes = label_shapes

    def _bound(self, *stages: str) -> DataParallelExecutorGroup:
        self._require("binded", *stages)
        group: DataParallelExecutorGroup = self._exec_group
        return group

    # ---- Binding

    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Module | None = None,
        grad_req: Any = "write",
    ) -> None:
        if not self._binds_now(force_rebind):
            return
        if self._params_dirty:
            self._sync_params_from_devices()
        self.for_training = for_training
        self.inputs_need_grad = inputs_need_grad
        self._grad_req = grad_req
        reqs = self._reqs(grad_req) if for_training else {}
        self._exec_group = DataParallelExecutorGroup(
            self._symbol, self._context, self._work_load_list, self._param_names, self._state_names, reqs, self._owner
        )
        self._allocate(data_shapes, label_shapes, shared_module._bound().execs if shared_module else ())
        self.binded = True
        if shared_module is not None:
            self.params_initialized = shared_module.params_initialized
            self._arg_params, self._aux_params = shared_module._arg_params, shared_module._aux_params
            if shared_module.optimizer_initialized:
                self.borrow_optimizer(shared_module)
        elif self.params_initialized:
            labels = [name for name in self._param_names if name.endswith("label")]  # their shape follows the batch
            weights = {name: array for name, array in self._arg_params.items() if name not in labels}
            self._exec_group.set_params(weights, self._aux_params, allow_extra=True)

    def _reqs(self, grad_req: Any) -> dict[str, str]:
        if isinstance(grad_req, list | tuple):
            return dict(zip(self._symbol.list_arguments(), grad_req, strict=True))
        trained = [name for name in self._param_names if name not in self._fixed_param_names]
        trained += self._data_names if self.inputs_need_grad else []
        if isinstance(grad_req, str):
            return dict.fromkeys(trained, grad_req)
        return dict.fromkeys(trained, "write") | dict(grad_req)

    def _allocate(self, data_shapes: Any, label_shapes: Any, shared: Sequence[Any]) -> None:
        data = _described(data_shapes)
        if sorted(each.name for each in data) != sorted(self._data_names):
            raise ValueError(f"The names in data_shapes ({data}) don't match data_names ({self._data_names})")
        self._exec_group.bind_exec(data, _described(label_shapes), shared)

    def reshape(self, data_shapes: Any, label_shapes: Any = None) -> None:
        self._allocate(data_shapes, label_shapes, self._bound().execs)

    def install_monitor(self, mon: Any) -> None:
        for executor in self._bound().execs:
            mon.install(executor)

    # ---- Parameters

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Mapping[str, Any] | None = None,
        aux_params: Mapping[str, Any] | None = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        if self.params_initialized and not force_init:
            return
        group = self._bound()
        attributes = self._symbol.attr_dict()
        weights = {name: group.execs[0].arg_dict[name] for name in self._param_names}
        states = group.execs[0].aux_dict
        for own, given in ((weights, arg_params), (states, aux_params)):
            for name, array in sorted(own.items()):
                if given is not None and name in given:
                    copy_into(array, given[name], name)
                elif given is not None and not allow_missing:
                    raise RuntimeError(f"{name} is not presented")
                elif initializer is not None:
                    initializer(InitDesc(name, attributes.get(name)), array)
        group.set_params(weights, states)
        self.params_initialized = True
        self._sync_params_from_devices()

    def set_params(
        self,
        arg_params: Any,
        aux_params: Any,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        if not allow_missing:
            super().set_params(arg_params, aux_params, allow_missing, force_init, allow_extra)
        elif force_init or not self.params_initialized:
            self._bound().set_params(arg_params, aux_params, allow_extra)
            self._params_dirty = self.params_initialized = True

    def get_params(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The same arrays at every call. Edits to them are saved, and reach the computation through `set_params`."""
        self._require("params_initialized")
        if self._params_dirty:
            self._sync_params_from_devices()
        return self._arg_params, self._aux_params

    def _sync_params_from_devices(self) -> None:
        self._exec_group.get_params(self._arg_params, self._aux_params)
        self._params_dirty = False

    def save_checkpoint(
        self, prefix: str, epoch: int, save_optimizer_states: bool = False, remove_amp_cast: bool = True
    ) -> None:
        model.save_checkpoint(prefix, epoch, self._symbol, *self.get_params())
        if save_optimizer_states:
            self.save_optimizer_states(f"{prefix}-{epoch:04d}.states")

    # ---- The optimizer

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_OPTIMIZER_PARAMS,
        force_init: bool = False,
    ) -> None:
        """A kvstore sums the devices' gradients. Without one, each device updates its copy from its own gradient."""
        if not self._gets_optimizer_now(force_init):
            return
        self._kvstore = KVStore(kvstore) if isinstance(kvstore, str) else kvstore
        names = dict(enumerate(name for name, _, _ in self._updated()))
        if isinstance(optimizer, str):
            settings = {"rescale_grad": 1 / self._exec_group.batch_size, **dict(optimizer_params)}
            optimizer = optimizers.create(optimizer, sym=self._symbol, param_idx2name=names, **settings)
        optimizer.idx2name = optimizer.idx2name or names
        self._optimizer = optimizer
        self._updater = optimizers.Updater(optimizer)
        self.optimizer_initialized = True
        if self._preload_opt_states is not None:
            self.load_optimizer_states(self._preload_opt_states)
            self._preload_opt_states = None

    def borrow_optimizer(self, shared_module: Module) -> None:
        shared_module._require("optimizer_initialized")
        self._optimizer = shared_module._optimizer
        self._updater = shared_module._updater
        self._kvstore = shared_module._kvstore
        self.optimizer_initialized = True

    def _updated(self) -> list[tuple[str, list[Any], list[Any]]]:
        """By the optimizer's index: the name, and the weights and gradients of the devices that share the update."""
        group = self._exec_group
        copies = zip(self._param_names, group.param_arrays, group.grad_arrays, strict=True)
        if self._kvstore is not None:
            return list(copies)
        return [(name, [w], [g]) for name, weights, grads in copies for w, g in zip(weights, grads, strict=True)]

    def update(self) -> None:
        self._require("binded", "params_initialized", "optimizer_initialized")
        self._params_dirty = True
        for index, (_, (first, *others), grads) in enumerate(self._updated()):
            if grads[0] is not None:
                self._updater(index, summed(grads), first)
                for weight in others:
                    copy_into(weight, first)

    def save_optimizer_states(self, fname: str) -> None:
        self._require("optimizer_initialized")
        self._updater._save(fname, with_optimizer=False)

    def load_optimizer_states(self, fname: str) -> None:
        """As in MXNet, the update counts are not restored: a script passes `begin_num_update` for that."""
        self._require("optimizer_initialized")
        weights = dict(enumerate(weights[0] for _, weights, _ in self._updated()))
        self._updater._load(fname, weights.get, with_optimizer=False)

    # ---- One batch

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        group = self._bound("params_initialized")
        data = _redescribed(group.data_shapes, data_batch, "data")
        if data != list(group.data_shapes[: len(data)]):
            labels = _redescribed(group.label_shapes, data_batch, "label")
            self.reshape(data, getattr(data_batch, "provide_label", None) or labels)
        group.forward(data_batch, self.for_training if is_train is None else is_train)

    def backward(self, out_grads: Any = None) -> None:
        if not self.for_training:
            raise AssertionError("re-bind with for_training=True to run backward")
        self._bound("params_initialized").backward(out_grads)

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        return self._bound().get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        if not self.inputs_need_grad:
            raise AssertionError("bind the module with inputs_need_grad=True")
        return self._bound().get_input_grads(merge_multi_context)

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        return self._bound().get_states(merge_multi_context)

    def set_states(self, states: Any = None, value: Any = None) -> None:
        self._bound().set_states(states, value)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        self._bound().update_metric(eval_metric, labels, pre_sliced, self._label_names)


__getattr__ = rest_of(__name__)
