"""Applying an optimizer to parameters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mxdc.arrays import add_values
from mxdc.frontend.engine.errors import unsupported
from mxdc.frontend.engine.tape import leaf_of
from mxdc.frontend.mxnet import optimizer as optimizers
from mxdc.frontend.mxnet.gluon.parameter import Parameter
from mxdc.frontend.mxnet.private import TrainerFields


class Trainer(TrainerFields):
    """There is one process, so `kvstore` and `update_on_kvstore` make no difference."""

    def __init__(
        self,
        params: Any,
        optimizer: Any,
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: Any = "device",
        compression_params: Any = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
        if isinstance(params, Mapping):
            params = [params[name] for name in sorted(params)]
        if not isinstance(params, list | tuple) or not all(isinstance(each, Parameter) for each in params):
            raise ValueError(f"First argument must be a list or dict of Parameters, got {type(params)}.")
        if compression_params or "dist" in str(getattr(kvstore, "type", kvstore)):
            raise unsupported("distributed training or gradient compression")
        self._params: list[Parameter] = list(dict.fromkeys(params))
        if isinstance(optimizer, str):
            optimizer = optimizers.create(optimizer, **(optimizer_params or {}))
        elif optimizer_params:
            raise AssertionError(
                "optimizer_params must be None if optimizer is an instance of Optimizer instead of str"
            )
        optimizer.param_dict = dict(enumerate(self._params))
        self._optimizer = optimizer
        self._updater = optimizers.Updater(optimizer)
        self._scale = optimizer.rescale_grad

    @property
    def optimizer(self) -> Any:
        return self._optimizer

    @property
    def learning_rate(self) -> Any:
        return self._optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        self._optimizer.set_learning_rate(lr)

    def step(self, batch_size: Any, ignore_stale_grad: bool = False) -> None:
        self.allreduce_grads()
        self.update(batch_size, ignore_stale_grad)

    def allreduce_grads(self) -> None:
        """Give each device's copy of a gradient the sum of all."""
        for parameter in self._params:
            if parameter.grad_req != "null" and len(parameter._arrays()) > 1:
                grads = parameter.list_grad()
                total = add_values(*(grad._data() for grad in grads))
                for grad in grads:
                    grad._store(total)

    def update(self, batch_size: Any, ignore_stale_grad: bool = False) -> None:
        self._optimizer.rescale_grad = self._scale / float(batch_size)
        trained = {
            index: parameter._arrays() for index, parameter in enumerate(self._params) if parameter.grad_req != "null"
        }
        leaves = {index: [leaf for array in arrays if (leaf := leaf_of(array))] for index, arrays in trained.items()}
        fresh = [index for index in trained if any(leaf.fresh for leaf in leaves[index])]
        if len(fresh) < len(trained) and not ignore_stale_grad:
            stale = self._params[min(trained.keys() - fresh)]
            raise UserWarning(
                f"Gradient of Parameter `{stale.name}` has not been updated by backward since last `step`. If you mean "
                "to use only some of the parameters, call step with ignore_stale_grad=True."
            )
        for index in fresh:
            first, *others = trained[index]
            self._updater(index, leaves[index][0].grad, first)
            for array in others:
                array._store(first._snapshot().get())
            for leaf in leaves[index]:
                leaf.fresh = False

    def save_states(self, fname: str) -> None:
        self._updater._save(fname, with_optimizer=True)

    def load_states(self, fname: str) -> None:
        """The saved optimizer takes the place of this one, with its learning rate, schedule and update counts."""
        params = dict(enumerate(self._params))
        self._updater._load(fname, lambda i: params[i]._array() if i in params else None, with_optimizer=True)
        self._optimizer = self._updater.optimizer
        self._optimizer.param_dict = params
