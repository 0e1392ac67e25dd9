"""One executor for each device, each with a slice of the batch and its own copy of the weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from mxdc.arrays import DENSE, add_values
from mxdc.frontend.arrays.bound_symbol import Executor, Owner, allocate, copy_into
from mxdc.frontend.engine.errors import MXNetError
from mxdc.frontend.engine.invoke import call
from mxdc.frontend.engine.structure import as_list
from mxdc.frontend.engine.tensor import array_of
from mxdc.frontend.mxnet.executor_manager import _split_input_slice
from mxdc.frontend.mxnet.io import DataDesc
from mxdc.frontend.mxnet.layout import rest_of


def summed(copies: Sequence[Any]) -> Any:
    return copies[0] if len(copies) == 1 else array_of(add_values(*(each._data() for each in copies)))


def _mean(copies: Sequence[Any]) -> Any:
    return copies[0] if len(copies) == 1 else summed(copies) / len(copies)


def _merged(parts: Sequence[Any], axis: int) -> Any:
    return parts[0] if len(parts) == 1 or axis < 0 else call("concat", *parts, dim=axis)


def _batch_axes(shapes: Sequence[DataDesc]) -> list[int]:
    return [DataDesc.get_batch_axis(each.layout) for each in shapes]


class DataParallelExecutorGroup:
    """Scripts reach it as `Module._exec_group`. Its `*_arrays` have, for each name, one array for each device."""

    def __init__(
        self,
        symbol: Any,
        contexts: Sequence[Any],
        workload: Sequence[float],
        param_names: Sequence[str],
        state_names: Sequence[str],
        grad_req: Mapping[str, str],
        owner: Owner,
    ) -> None:
        self.symbol = symbol
        self.contexts = contexts
        self.workload = workload
        self.param_names = param_names
        self.state_names = state_names
        self.grad_req = grad_req
        self.arg_names = symbol.list_arguments()
        self.aux_names = symbol.list_auxiliary_states()
        self.output_names = symbol.list_outputs()
        self.output_layouts = [DataDesc.get_batch_axis(output.attr("__layout__")) for output in symbol]
        self.execs: list[Executor] = []
        self._owner = owner

    def bind_exec(
        self, data_shapes: Sequence[DataDesc], label_shapes: Sequence[DataDesc], shared: Sequence[Executor]
    ) -> None:
        """The new executors take over the weights, statistics and gradients of `shared`."""
        described = [*data_shapes, *label_shapes]
        axes = _batch_axes(described)
        sizes = {each.name: each.shape[axis] for each, axis in zip(described, axes, strict=True) if axis >= 0}
        if len(self.contexts) > 1 and len(set(sizes.values())) > 1:
            raise AssertionError(f"all data must have the same batch size, but the sizes are {sizes}")
        self.batch_size = next(iter(sizes.values()), 1)
        self.slices = _split_input_slice(self.batch_size, self.workload)
        self.data_shapes = data_shapes
        self.label_shapes = label_shapes
        self.data_names = [each.name for each in data_shapes]
        self.label_names = [each.name for each in label_shapes]
        self.execs = [
            self._executor(described, device, shared[device] if shared else None)
            for device in range(len(self.contexts))
        ]
        self._owner.states = self._mean_states

    def _executor(self, described: Sequence[DataDesc], device: int, shared: Executor | None) -> Executor:
        shapes = {each.name: list(each.shape) for each in described}
        for each, axis in zip(described, _batch_axes(described), strict=True):
            if axis >= 0 and len(self.contexts) > 1:
                shapes[each.name][axis] = self.slices[device].stop - self.slices[device].start
        attributes = self.symbol.attr_dict()
        declared = {name for name in self.data_names if attributes.get(name, {}).get("__dtype__", "-1") != "-1"}
        dtypes = {each.name: each.dtype for each in described if each.name not in declared}
        weights = [name for name in self.param_names if not name.endswith("label")]
        inputs = set(self.arg_names).difference(weights, self.state_names)
        context = self.contexts[device]
        executor = allocate(self.symbol, context, self.grad_req, shapes, dtypes, {}, shared, inputs, self._owner)
        for name in weights if shared else ():
            old, new = shared.arg_dict.get(name), executor.arg_dict[name]  # type: ignore[union-attr]
            if old is not new:
                had = "it does not exist" if old is None else f"it has {old.shape}"
                raise MXNetError(f"these inputs need a weight `{name}` of the shape {new.shape}, but {had}")
        return executor

    def _copies(self, table: str, names: Sequence[str]) -> list[list[Any]]:
        return [[getattr(executor, table)[name] for executor in self.execs] for name in names]

    @property
    def param_arrays(self) -> list[list[Any]]:
        return self._copies("arg_dict", self.param_names)

    @property
    def grad_arrays(self) -> list[list[Any]]:
        return self._copies("grad_dict", self.param_names)

    @property
    def aux_arrays(self) -> list[list[Any]]:
        return self._copies("aux_dict", self.aux_names)

    @property
    def state_arrays(self) -> list[list[Any]]:
        return self._copies("arg_dict", self.state_names)

    def _mean_states(self) -> dict[str, Any]:
        return dict(zip(self.aux_names, map(_mean, self.aux_arrays), strict=True))

    def set_params(self, arg_params: Any, aux_params: Any, allow_extra: bool = False) -> None:
        for executor in self.execs:
            executor.copy_params_from(arg_params or {}, aux_params, allow_extra)

    def get_params(self, arg_params: dict[str, Any], aux_params: dict[str, Any]) -> None:
        """Write the mean of the devices' copies into these."""
        weights = dict(zip(self.param_names, map(_mean, self.param_arrays), strict=True))
        for targets, arrays in ((arg_params, weights), (aux_params, self._mean_states())):
            for name, array in arrays.items():
                if name in targets and targets[name]._spec == array._spec:
                    copy_into(targets[name], array)
                else:
                    targets[name] = array.copy()

    def _part(self, array: Any, axis: int, device: int) -> Any:
        if axis < 0 or len(self.execs) == 1:
            return array
        part = self.slices[device]
        if axis == 0 and getattr(array, "stype", DENSE) != "row_sparse":
            return array[part]
        return call("slice_axis", array, axis=axis, begin=part.start, end=part.stop)

    def _parts(self, arrays: Any, axes: Sequence[int], device: int) -> list[Any]:
        return [self._part(array, axis, device) for array, axis in zip(arrays or (), axes, strict=False)]

    def forward(self, data_batch: Any, is_train: bool) -> None:
        """`data_batch` is one batch, or a list with one for each device."""
        for device, executor in enumerate(self.execs):
            for field, described in (("data", self.data_shapes), ("label", self.label_shapes)):
                if isinstance(data_batch, list):
                    arrays = getattr(data_batch[device], field) or ()
                else:
                    arrays = self._parts(getattr(data_batch, field, None), _batch_axes(described), device)
                for each, array in zip(described, arrays, strict=False):
                    if each.name in executor.arg_dict:
                        copy_into(executor.arg_dict[each.name], array, each.name)
            executor.forward(is_train)

    def backward(self, out_grads: Any = None) -> None:
        grads = [] if out_grads is None else as_list(out_grads)
        for device, executor in enumerate(self.execs):
            executor.backward(self._parts(grads, self.output_layouts, device))

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        parts = list(map(list, zip(*(executor.outputs for executor in self.execs), strict=True)))
        return list(map(_merged, parts, self.output_layouts)) if merge_multi_context else parts

    def get_output_shapes(self) -> list[tuple[str, Any]]:
        return [(name, output.shape) for name, output in zip(self.output_names, self.get_outputs(), strict=True)]

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        parts = self._copies("grad_dict", self.data_names)
        return list(map(_merged, parts, _batch_axes(self.data_shapes))) if merge_multi_context else parts

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        return [_merged(parts, 0) for parts in self.state_arrays] if merge_multi_context else self.state_arrays

    def set_states(self, states: Any = None, value: Any = None) -> None:
        for index, targets in enumerate(self.state_arrays):
            for device, target in enumerate(targets):
                if states is None:
                    target[:] = value
                else:
                    given = states[index]
                    target[:] = given[device] if isinstance(given, list | tuple) else self._part(given, 0, device)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool, label_names: Sequence[str] = ()) -> None:
        """`label_names` count where the module was bound without labels."""
        names = self.label_names or label_names
        axes = _batch_axes(self.label_shapes) or [0] * len(names)
        for device, executor in enumerate(self.execs):
            own = labels[device] if pre_sliced else self._parts(labels, axes, device)
            eval_metric.update_dict(dict(zip(names, own, strict=False)), executor.output_dict)


__getattr__ = rest_of(__name__)
