"""Training and predicting with a symbol, as in MXNet 1.x."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from mxdc.diagnostics import quoted
from mxdc.frontend.arrays import array_files
from mxdc.frontend.arrays.bound_symbol import allocate, copy_into
from mxdc.frontend.engine.invoke import call
from mxdc.frontend.engine.session import origin, session
from mxdc.frontend.engine.structure import as_list
from mxdc.frontend.mxnet import initializer as initializers
from mxdc.frontend.mxnet import metric, model
from mxdc.frontend.mxnet import optimizer as optimizers
from mxdc.frontend.mxnet.io import DataBatch, DataDesc
from mxdc.frontend.mxnet.layout import names_of, rest_of
from mxdc.frontend.mxnet.operators import nd

_SGD = (("learning_rate", 0.01),)


def _notify(callbacks: Any, *args: Any) -> None:
    for callback in as_list(callbacks or []):
        callback(*args)


def _described(shapes: Any) -> list[DataDesc]:
    return [each if isinstance(each, DataDesc) else DataDesc(*each) for each in shapes or ()]


class Module:
    """It computes on one device, whatever `context` lists."""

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
            raise NotImplementedError("mxdc's stand-in for MXNet does not compress gradients")
        self.symbol = symbol
        self.logger = logger
        self._merges = len(as_list(context)) > 1
        if self._merges:
            message = (
                "a Module runs each batch whole, where MXNet gives each device a slice: BatchNorm's statistics and the "
                "gradient of a loss that is normalized by the batch differ from MXNet's"
            )
            session.warn_once("one-device", message, origin(), "give it one context, in MXNet too, to compare results")
        self.data_names = list(data_names or ())
        self.label_names = list(label_names or ())
        self._fixed_names = list(fixed_param_names or ())
        self._state_names = list(state_names or ())
        arguments = symbol.list_arguments()
        if unknown := [
            name for name in (*self.data_names, *self._fixed_names, *self._state_names) if name not in arguments
        ]:
            raise ValueError(f"You created Module with {quoted(unknown)}, which is not in symbol.list_arguments()")
        self._input_names = {*self.data_names, *self.label_names, *self._state_names}
        self._param_names = [name for name in arguments if name not in self._input_names]
        self.binded = self.params_initialized = self.optimizer_initialized = False
        self.for_training = self.inputs_need_grad = False
        self._exec: Any = None
        # What `get_params` hands out and checkpoints hold. As in MXNet, the executor has copies of its own.
        self._arg_params: dict[str, Any] = {}
        self._aux_params: dict[str, Any] = {}
        self._params_dirty = False  # the executor's are newer
        self._states_file: str | None = None

    @classmethod
    def load(cls, prefix: str, epoch: int, load_optimizer_states: bool = False, **settings: Any) -> Module:
        symbol, args, states = model.load_checkpoint(prefix, epoch)
        module = cls(symbol, **settings)
        module._arg_params, module._aux_params = args, states
        module.params_initialized = True
        module._states_file = f"{prefix}-{epoch:04d}.states" if load_optimizer_states else None
        return module

    def _require(self, *stages: str) -> None:
        calls = {"binded": "bind", "params_initialized": "init_params", "optimizer_initialized": "init_optimizer"}
        for stage in stages:
            if not getattr(self, stage):
                raise AssertionError(f"call {calls[stage]}() on the module first")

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
        if self.binded and not force_rebind:
            self.logger.warning("Already bound, ignoring bind()")
            return
        self.for_training = for_training
        self.inputs_need_grad = inputs_need_grad
        trained = [name for name in self._param_names if for_training and name not in self._fixed_names]
        trained += self.data_names if inputs_need_grad else []
        self._reqs = {name: grad_req if isinstance(grad_req, str) else grad_req.get(name, "write") for name in trained}
        self._allocate(data_shapes, label_shapes, (shared_module or self)._exec)
        self.binded = True
        if shared_module is not None:
            self.params_initialized = shared_module.params_initialized
            self._arg_params, self._aux_params = shared_module._arg_params, shared_module._aux_params
        elif self.params_initialized and not self._params_dirty:
            self._exec.copy_params_from(self._arg_params, self._aux_params, allow_extra_params=True)

    def _allocate(self, data_shapes: Any, label_shapes: Any, shared: Any) -> None:
        self.data_shapes = _described(data_shapes)
        self.label_shapes = _described(label_shapes) or None
        if sorted(each.name for each in self.data_shapes) != sorted(self.data_names):
            raise ValueError(
                f"Data provided by data_shapes don't match names specified by data_names ({self.data_names})"
            )
        described = [*self.data_shapes, *(self.label_shapes or ())]
        shapes = {each.name: each.shape for each in described}
        dtypes = {each.name: each.dtype for each in described}
        inputs = self._input_names - set(self._state_names) | {
            name for name in self._param_names if name.endswith("label")
        }
        self._exec = allocate(self.symbol, None, self._reqs, shapes, dtypes, {}, shared, inputs, self)

    def reshape(self, data_shapes: Any, label_shapes: Any = None) -> None:
        self._require("binded")
        self._allocate(data_shapes, label_shapes, self._exec)

    @property
    def output_names(self) -> list[str]:
        return list(self.symbol.list_outputs())

    @property
    def output_shapes(self) -> list[tuple[str, Any]]:
        return [(name, output.shape) for name, output in self._exec.output_dict.items()]

    # ---- Parameters

    def init_params(
        self,
        initializer: Any = initializers.Uniform(0.01),  # noqa: B008
        arg_params: Mapping[str, Any] | None = None,
        aux_params: Mapping[str, Any] | None = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        if self.params_initialized and not force_init:
            return
        self._require("binded")
        attributes = self.symbol.attr_dict()
        own_args = {name: self._exec.arg_dict[name] for name in self._param_names}
        for own, given in ((own_args, arg_params), (self._exec.aux_dict, aux_params)):
            for name, array in sorted(own.items()):
                if given is not None and name in given:
                    copy_into(array, given[name], name)
                elif given is not None and not allow_missing:
                    raise RuntimeError(f"{name} is not presented")
                elif initializer is not None:
                    initializer(initializers.InitDesc(name, attributes.get(name)), array)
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
        if allow_missing and not allow_extra:  # otherwise MXNet lets extra names through
            known = self.symbol.list_inputs()
            if extra := [name for name in (*(arg_params or ()), *(aux_params or ())) if name not in known]:
                raise ValueError(f'Find name "{extra[0]}" that is not in the arguments')
        self.init_params(None, arg_params, aux_params, allow_missing, force_init, allow_extra)

    def get_params(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The same arrays at every call. Edits to them are saved, and reach the computation through `set_params`."""
        self._require("params_initialized")
        if self._params_dirty:
            self._sync_params_from_devices()
        return self._arg_params, self._aux_params

    def _sync_params_from_devices(self) -> None:
        args = {name: self._exec.arg_dict[name] for name in self._param_names}
        for own, current in ((self._arg_params, args), (self._aux_params, self._exec.aux_dict)):
            for name, array in current.items():
                if name in own and own[name]._spec == array._spec:
                    copy_into(own[name], array)
                else:
                    own[name] = array.copy()
        self._params_dirty = False

    def save_params(self, fname: str) -> None:
        array_files.save(fname, model.with_roles(*self.get_params()))

    def load_params(self, fname: str) -> None:
        self.set_params(*model.by_role(fname))

    def save_checkpoint(
        self, prefix: str, epoch: int, save_optimizer_states: bool = False, remove_amp_cast: bool = True
    ) -> None:
        model.save_checkpoint(prefix, epoch, self.symbol, *self.get_params())
        if save_optimizer_states:
            self.save_optimizer_states(f"{prefix}-{epoch:04d}.states")

    def init_optimizer(
        self, kvstore: Any = "local", optimizer: Any = "sgd", optimizer_params: Any = _SGD, force_init: bool = False
    ) -> None:
        self._require("binded", "params_initialized")
        if self.optimizer_initialized and not force_init:
            self.logger.warning("optimizer already initialized, ignoring...")
            return
        names = dict(enumerate(self._param_names))
        if isinstance(optimizer, str):
            first = self.data_shapes[0]
            settings = {
                "rescale_grad": 1 / first.shape[DataDesc.get_batch_axis(first.layout)],
                **dict(optimizer_params),
            }
            optimizer = optimizers.create(optimizer, sym=self.symbol, param_idx2name=names, **settings)
        optimizer.idx2name = optimizer.idx2name or names
        self._optimizer = optimizer
        self._updater = optimizers.Updater(optimizer)
        self.optimizer_initialized = True
        if self._states_file is not None:
            self.load_optimizer_states(self._states_file)

    def save_optimizer_states(self, fname: str) -> None:
        self._require("optimizer_initialized")
        self._updater._save(fname, with_optimizer=False)

    def load_optimizer_states(self, fname: str) -> None:
        """As in MXNet, the update counts are not restored: a script passes `begin_num_update` for that."""
        self._require("optimizer_initialized")
        weights = {index: self._exec.arg_dict[name] for index, name in enumerate(self._param_names)}
        self._updater._load(fname, weights.get, with_optimizer=False)

    # ---- One batch

    def prepare(self, data_batch: Any, sparse_row_id_fn: Any = None) -> None:
        """All rows of a sparse weight are always at hand."""
        self._require("binded")

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._require("binded", "params_initialized")
        groups = (
            (self.data_shapes, data_batch.data),
            (self.label_shapes or (), getattr(data_batch, "label", None) or ()),
        )
        given = [list(zip(*group, strict=False)) for group in groups]
        if any(each.shape != array.shape for each, array in given[0]):
            data, labels = (
                [DataDesc(each.name, array.shape, each.dtype, each.layout) for each, array in pairs] for pairs in given
            )
            self._allocate(data, labels, self._exec)
        for each, array in (*given[0], *given[1]):
            if each.name in self._exec.arg_dict:
                copy_into(self._exec.arg_dict[each.name], array, each.name)
        self._exec.forward(self.for_training if is_train is None else is_train)

    def backward(self, out_grads: Any = None) -> None:
        self._require("binded", "params_initialized")
        self._exec.backward(out_grads)

    def forward_backward(self, data_batch: Any) -> None:
        self.forward(data_batch, is_train=True)
        self.backward()

    def update(self) -> None:
        self._require("binded", "params_initialized", "optimizer_initialized")
        self._params_dirty = True
        for index, name in enumerate(self._param_names):
            if self._exec.grad_dict[name] is not None:
                self._updater(index, self._exec.grad_dict[name], self._exec.arg_dict[name])

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """The outputs of several devices are joined into new arrays, which the next batch does not overwrite."""
        if not merge_multi_context:
            return [[each] for each in self._exec.outputs]
        return [each.copy() if self._merges else each for each in self._exec.outputs]

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        if not self.inputs_need_grad:
            raise AssertionError("bind the module with inputs_need_grad=True")
        return [grad if merge_multi_context else [grad] for grad in map(self._exec.grad_dict.get, self.data_names)]

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        return [each if merge_multi_context else [each] for each in map(self._exec.arg_dict.get, self._state_names)]

    def set_states(self, states: Any = None, value: Any = None) -> None:
        for index, target in enumerate(self.get_states()):
            target[:] = value if states is None else as_list(states[index])[0]

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        names = [each.name for each in self.label_shapes or ()] or self.label_names
        eval_metric.update_dict(dict(zip(names, labels or (), strict=False)), self._exec.output_dict)

    # ---- Whole data sets

    def _batches(self, eval_data: Any, num_batch: int | None, reset: bool) -> Iterator[tuple[int, Any]]:
        if reset:
            eval_data.reset()
        for number, batch in enumerate(islice(eval_data, num_batch)):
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
        number = -1
        eval_metric.reset()
        for number, batch in self._batches(eval_data, num_batch, reset):
            self.update_metric(eval_metric, batch.label)
            _notify(batch_end_callback, model.BatchEndParam(epoch, number, eval_metric, locals()))
        _notify(score_end_callback, model.BatchEndParam(epoch, number + 1, eval_metric, locals()))
        return eval_metric.get_name_value()

    def iter_predict(
        self, eval_data: Any, num_batch: int | None = None, reset: bool = True, sparse_row_id_fn: Any = None
    ) -> Iterator[Any]:
        for number, batch in self._batches(eval_data, num_batch, reset):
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
        optimizer_params: Any = _SGD,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
        initializer: Any = initializers.Uniform(0.01),  # noqa: B008
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_rebind: bool = False,
        force_init: bool = False,
        begin_epoch: int = 0,
        num_epoch: int | None = None,
        validation_metric: Any = None,
        monitor: None = None,
        sparse_row_id_fn: Any = None,
    ) -> None:
        if num_epoch is None:
            raise AssertionError("please specify number of epochs")
        if monitor is not None:
            raise NotImplementedError("mxdc's stand-in for MXNet has no monitors")
        self.bind(train_data.provide_data, train_data.provide_label, force_rebind=force_rebind)
        self.init_params(initializer, arg_params, aux_params, allow_missing, force_init)
        self.init_optimizer(kvstore, optimizer, optimizer_params)
        validation_metric = validation_metric or eval_metric
        eval_metric = metric.create(eval_metric)
        for epoch in range(begin_epoch, num_epoch):
            eval_metric.reset()
            for nbatch, data_batch in enumerate(train_data):
                self.forward_backward(data_batch)
                self.update()
                self.update_metric(eval_metric, data_batch.label)
                _notify(batch_end_callback, model.BatchEndParam(epoch, nbatch, eval_metric, locals()))
            for name, value in eval_metric.get_global_name_value():
                self.logger.info("Epoch[%d] Train-%s=%f", epoch, name, value)
            _notify(epoch_end_callback, epoch, self.symbol, *self.get_params())
            if eval_data:
                for name, value in self.score(
                    eval_data, validation_metric, None, eval_batch_end_callback, eval_end_callback, epoch=epoch
                ):
                    self.logger.info("Epoch[%d] Validation-%s=%f", epoch, name, value)
            train_data.reset()


BaseModule = Module
__getattr__ = rest_of(__name__)
__dir__ = names_of(__name__)
