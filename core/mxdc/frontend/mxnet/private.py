"""The names that are not part of MXNet's interface, but that libraries read. Each says which library needs it."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

from mxdc.frontend.arrays.namespaces import Namespace
from mxdc.frontend.engine.structure import flatten
from mxdc.frontend.engine.tape import leaf_of
from mxdc.frontend.engine.tensor import BaseArray, BaseSymbol
from mxdc.frontend.mxnet import model
from mxdc.frontend.mxnet.operators import nd

# ---- Members of classes


class ParameterFields:
    """GluonNLP's weight dropout copies these to a subclass. Here all but two follow from the arrays in `_data`."""

    _data: list[Any] | None
    _deferred: tuple[Any, Any, list[Any]] | None
    _trainer: Any = None

    def _arrays(self) -> list[Any]:
        raise NotImplementedError

    @property
    def _deferred_init(self) -> tuple[Any, ...]:
        if self._deferred is None:
            return ()
        init, default_init, devices = self._deferred
        return init, devices, default_init, None

    @_deferred_init.setter
    def _deferred_init(self, state: tuple[Any, ...]) -> None:
        self._deferred = (state[0], state[2], state[1]) if state else None

    def _gradients(self) -> list[Any] | None:
        return [leaf.grad for array in self._data or () if (leaf := leaf_of(array))] or None

    def _devices(self) -> list[Any] | None:
        return self._data and [array._device for array in self._data]

    def _comes_with_data(self, _: Any) -> None:
        """Ignore a write to a field that follows from `_data`."""

    _grad = property(_gradients, _comes_with_data)
    _ctx_list = _ctx_map = property(_devices, _comes_with_data)

    def _check_and_get(self, arrays: list[Any] | None, ctx: Any) -> Any:
        arrays = arrays or self._arrays()
        if ctx is list:
            return arrays
        return next((array for array in arrays if array._device == ctx), arrays[0])


class BlockFormats:
    """GluonTS saves the nesting of a predictor's arguments and results, and gives it to the imported block."""

    _layout: Any  # of a SymbolBlock's results

    def _last_layouts(self) -> tuple[Any, Any]:
        raise NotImplementedError

    def _clear_cached_op(self) -> None:
        raise NotImplementedError

    @property
    def _in_format(self) -> Any:
        return _format_of(self._last_layouts()[0])

    @_in_format.setter
    def _in_format(self, _: Any) -> None:
        """A SymbolBlock takes its inputs in any nesting."""

    @property
    def _out_format(self) -> Any:
        return _format_of(self._last_layouts()[1])

    @_out_format.setter
    def _out_format(self, form: Any) -> None:
        self._layout = _layout_of(form)
        self._clear_cached_op()


class TrainerFields:
    """Sockeye reads these when it writes a checkpoint, and GluonNLP when it clips gradients."""

    _updater: Any
    _kv_initialized = True
    _update_on_kvstore = False
    _params_to_init = ()
    _kvstore = None

    @property
    def _updaters(self) -> list[Any]:
        return [self._updater]


# ---- MXNet's notation for nesting: 0 is a tensor, -1 is None, and a larger number is a group of that many


def _format_of(layout: Any) -> Any:
    if layout is None:
        return None
    kind, *parts = layout
    if kind in ("list", "tuple"):
        return list(map(_format_of, parts))
    return 0 if kind == "tensor" else -1


def _layout_of(form: Any) -> Any:
    if isinstance(form, list | tuple):
        return ("list", *map(_layout_of, form))
    if form > 0:
        return _layout_of([0] * form)
    return ("tensor",) if form == 0 else flatten(None)[1]


def _flatten(args: Any, inout_str: str) -> tuple[list[Any], Any]:
    if isinstance(args, BaseSymbol) and len(args._heads) > 1:
        return [args], len(args._heads)
    if args is None or isinstance(args, BaseArray | BaseSymbol):
        return [args], -1 if args is None else 0
    if not isinstance(args, list | tuple):
        raise ValueError(f"a block's {inout_str} must be arrays or symbols, in lists of any depth, not {type(args)}")
    parts = [_flatten(each, inout_str) for each in args]
    return [each for flat, _ in parts for each in flat], [form for _, form in parts]


def _regroup(args: Sequence[Any], fmt: Any) -> Any:
    remaining = iter(args)

    def build(form: Any) -> Any:
        if isinstance(form, list):
            return list(map(build, form))
        return [next(remaining) for _ in range(form)] if form > 0 else next(remaining)

    return build(fmt)


# ---- The parts of a data loader with worker processes


def _as_in_context(data: Any, ctx: Any) -> Any:
    if isinstance(data, list | tuple):
        return [_as_in_context(each, ctx) for each in data]
    return data.as_in_context(ctx) if isinstance(data, nd.NDArray) else data


class _MultiWorkerIter(Iterator[Any]):
    """The batches that a pool of the caller's own workers makes, in order. Subclasses replace `_push_next`."""

    def __init__(
        self,
        worker_pool: Any,
        batchify_fn: Any,
        batch_sampler: Any,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        worker_fn: Any = None,
        prefetch: int = 0,
        dataset: Any = None,
        data_loader: Any = None,
        timeout: int = 120,
    ) -> None:
        self._worker_pool = worker_pool
        self._worker_fn = worker_fn
        self._batchify_fn = batchify_fn
        self._batch_sampler = batch_sampler
        self._dataset = dataset
        self._data_loader = data_loader  # so that its pool outlives the loop
        self._timeout = timeout
        self._iter = iter(batch_sampler)
        self._data_buffer: dict[int, Any] = {}
        self._sent_idx = 0
        for _ in range(prefetch):
            self._push_next()

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def _push_next(self) -> None:
        if (indices := next(self._iter, None)) is not None:
            job = indices, self._batchify_fn, self._dataset
            self._data_buffer[self._sent_idx] = self._worker_pool.apply_async(self._worker_fn, job)
            self._sent_idx += 1

    def __next__(self) -> Any:
        self._push_next()
        if not self._data_buffer:
            raise StopIteration
        batch = self._data_buffer.pop(min(self._data_buffer)).get(self._timeout)
        return ForkingPickler.loads(batch) if self._dataset is None else batch  # a process sends it pickled

    next = __next__


# ---- URLs, which appear in the message that says what to download by hand


def _get_repo_url() -> str:
    return (
        os.environ.get("MXNET_GLUON_REPO", "https://apache-mxnet.s3-accelerate.dualstack.amazonaws.com").rstrip("/")
        + "/"
    )


def _get_repo_file_url(namespace: str, filename: str) -> str:
    return f"{_get_repo_url()}{namespace}/{filename}"


# Libraries also count on these, which the stand-in's own code keeps under the same names:
#   Block: _children, _reg_params, _params, _prefix, _collect_params_with_prefix, _clear_cached_op, _active (all)
#   Parameter: _shape, _differentiable, _allow_deferred_init, _load_init, _var; ParameterDict: _params, _shared (all)
#   Convolutions: _kwargs (GluonCV). Activations: _act_type, _alpha, _beta (GluonTS)
#   Losses: _weight, _batch_axis, _sparse_label, _apply_weighting, _reshape_like (GluonCV, GluonNLP)
#   Cells: _counter, _hidden_size, _projection_size; Optimizer: _update_count, _get_lrs, _get_wds (GluonNLP)
#   DataLoader: _dataset, _batch_sampler, _pin_memory; image._get_interp_method (GluonCV)
NAMES: dict[str, dict[str, Any]] = {
    "mxnet.base": {
        "NDArrayHandle": ctypes.c_void_p,  # GluonNLP
        "py_str": bytes.decode,  # GluonNLP
        # MXNet's SSD example imports these, and never uses them.
        "SymbolHandle": ctypes.c_void_p,
        "mx_uint": ctypes.c_uint,
        **dict.fromkeys(("_LIB", "check_call", "c_str_array"), Namespace("mxnet.base._LIB")),
    },
    "mxnet.contrib.amp": {"_amp_initialized": False},  # GluonNLP, Sockeye
    "mxnet.gluon.block": {"_flatten": _flatten, "_regroup": _regroup},  # GluonTS
    "mxnet.gluon.data": {
        "_MultiWorkerIter": _MultiWorkerIter,  # GluonCV
        "ForkingPickler": ForkingPickler,  # GluonNLP
        "_as_in_context": _as_in_context,  # GluonNLP
    },
    "mxnet.gluon.model_zoo.model_store": {"_model_sha1": {}},  # GluonNLP adds the hashes of its own files
    "mxnet.gluon.utils": {"_get_repo_url": _get_repo_url, "_get_repo_file_url": _get_repo_file_url},  # GluonNLP
    "mxnet.module.module": {"load_checkpoint": model.load_checkpoint},  # insightface
    "mxnet.metric": {"ndarray": nd},  # GluonTS
}
