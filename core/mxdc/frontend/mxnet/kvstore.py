"""A key-value store within one process."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mxdc.arrays import add_values
from mxdc.frontend.arrays.bound_symbol import copy_into
from mxdc.frontend.engine.advice import with_absent_methods
from mxdc.frontend.engine.errors import MXNetError
from mxdc.frontend.engine.structure import as_list
from mxdc.frontend.engine.tensor import array_of
from mxdc.frontend.mxnet.layout import rest_of
from mxdc.frontend.mxnet.optimizer import Updater


def _by_key(key: Any, value: Any) -> Iterator[tuple[Any, list[Any]]]:
    pairs = zip(key, value, strict=True) if isinstance(key, list | tuple) else [(key, value)]
    return ((each, as_list(arrays)) for each, arrays in pairs)


@with_absent_methods
class KVStore:
    rank = 0
    num_workers = 1

    def __init__(self, name: str = "local") -> None:
        if "dist" in name:
            raise MXNetError("mxdc's stand-in for MXNet has no distributed training")
        self.type = name
        self._values: dict[Any, Any] = {}
        self._updater: Callable[..., Any] | None = None

    def _stored(self, key: Any) -> Any:
        if key not in self._values:
            raise MXNetError(f"key {key} has not been inited")
        return self._values[key]

    def init(self, key: Any, value: Any) -> None:
        self._values |= {each: arrays[0].copy() for each, arrays in _by_key(key, value)}

    def push(self, key: Any, value: Any, priority: int = 0) -> None:
        for each, arrays in _by_key(key, value):
            total = array_of(add_values(*(array._data() for array in arrays)), arrays[0]._numpy)
            if self._updater is None:
                copy_into(self._stored(each), total)
            else:
                self._updater(each, total, self._stored(each))

    def pull(self, key: Any, out: Any = None, priority: int = 0, ignore_sparse: bool = True) -> None:
        for each, arrays in _by_key(key, out):
            for array in arrays:
                copy_into(array, self._stored(each))

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        self.push(key, value)
        self.pull(key, value if out is None else out)

    def row_sparse_pull(self, key: Any, out: Any = None, priority: int = 0, row_ids: Any = None) -> None:
        targets = [(each, array) for each, arrays in _by_key(key, out) for array in arrays]
        rows = as_list(row_ids)
        for (each, array), wanted in zip(targets, rows * len(targets) if len(rows) == 1 else rows, strict=True):
            copy_into(array, self._stored(each).retain(array_of(np.unique(wanted.asnumpy()).astype(np.int64))))

    def set_optimizer(self, optimizer: Any) -> None:
        self._updater = Updater(optimizer)

    def _set_updater(self, updater: Callable[..., Any]) -> None:
        self._updater = updater


create = KVStore
__getattr__ = rest_of(__name__)
