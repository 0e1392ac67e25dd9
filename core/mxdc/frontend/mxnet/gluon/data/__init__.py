"""Data sets, samplers and the loader. Everything happens in the script's own process."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from mxdc.frontend.arrays.namespaces import Namespace
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.tensor import BaseArray, array_of, plain
from mxdc.frontend.mxnet import recordio
from mxdc.frontend.mxnet.layout import rest_of


class Dataset:
    def __getitem__(self, idx: Any) -> Any:
        raise NotImplementedError

    def __len__(self) -> int:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def transform(self, fn: Callable[..., Any], lazy: bool = True) -> Dataset:
        mapped = _Mapped(self, fn)
        return mapped if lazy else SimpleDataset(list(mapped))

    def transform_first(self, fn: Callable[..., Any], lazy: bool = True) -> Dataset:
        return self.transform(lambda first, *rest: (fn(first), *rest) if rest else fn(first), lazy)

    def sample(self, sampler: Iterable[int]) -> Dataset:
        return _Mapped(SimpleDataset(list(sampler)), self.__getitem__)

    def filter(self, fn: Callable[[Any], bool]) -> Dataset:
        return self.sample(FilterSampler(fn, self))

    def take(self, count: int | None) -> Dataset:
        return self.sample(range(len(self))[:count])

    def shard(self, num_shards: int, index: int) -> Dataset:
        return self.sample(np.array_split(np.arange(len(self)), num_shards)[index].tolist())


class SimpleDataset(Dataset):
    def __init__(self, data: Any) -> None:
        self._data = data

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, idx: Any) -> Any:
        return self._data[idx]


class _Mapped(SimpleDataset):
    def __init__(self, data: Dataset, fn: Callable[..., Any]) -> None:
        super().__init__(data)
        self._fn = fn

    def __getitem__(self, idx: Any) -> Any:
        item = self._data[idx]
        with session.using(catalogue=None):  # a block that prepares data is not the script's model
            return self._fn(*item) if isinstance(item, tuple) else self._fn(item)


class ArrayDataset(Dataset):
    def __init__(self, *args: Any) -> None:
        if len({len(each) for each in args}) != 1:
            raise AssertionError(f"All arrays must have the same length, but they have {[len(each) for each in args]}")
        self._data = [each.asnumpy() if isinstance(each, BaseArray) and each.ndim == 1 else each for each in args]  # type: ignore[attr-defined]

    def __len__(self) -> int:
        return len(self._data[0])

    def __getitem__(self, idx: Any) -> Any:
        return self._data[0][idx] if len(self._data) == 1 else tuple(each[idx] for each in self._data)


class RecordFileDataset(Dataset):
    """The records of a `.rec` file that has its `.idx` beside it."""

    def __init__(self, filename: str) -> None:
        self._record = recordio.MXIndexedRecordIO(os.path.splitext(filename)[0] + ".idx", filename, "r")

    def __len__(self) -> int:
        return len(self._record.keys)

    def __getitem__(self, idx: Any) -> Any:
        return self._record.read_idx(self._record.keys[idx])


class Sampler:
    _indices: Sequence[int]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)


class SequentialSampler(Sampler):
    def __init__(self, length: int, start: int = 0) -> None:
        self._indices = range(start, start + length)


class RandomSampler(Sampler):
    """Shuffles with numpy's global generator, as MXNet does, so `numpy.random.seed` gives MXNet's order."""

    def __init__(self, length: int) -> None:
        self._indices = range(length)

    def __iter__(self) -> Iterator[Any]:
        return map(int, np.random.permutation(len(self)))


class FilterSampler(Sampler):
    def __init__(self, fn: Callable[[Any], bool], dataset: Any) -> None:
        self._indices = [index for index, item in enumerate(dataset) if fn(item)]


class IntervalSampler(Sampler):
    def __init__(self, length: int, interval: int, rollover: bool = True) -> None:
        self._indices = [
            index for start in range(interval if rollover else 1) for index in range(start, length, interval)
        ]


class BatchSampler(Sampler):
    def __init__(self, sampler: Any, batch_size: int, last_batch: str = "keep") -> None:
        if last_batch not in ("keep", "discard", "rollover"):
            raise ValueError(f"last_batch must be one of 'keep', 'discard', or 'rollover', but got {last_batch}")
        self._sampler = sampler
        self._batch_size = batch_size
        self._last_batch = last_batch
        self._left_over: list[int] = []

    def __iter__(self) -> Iterator[Any]:
        indices = [*self._left_over, *self._sampler]
        self._left_over = []
        for start in range(0, len(indices), self._batch_size):
            batch = indices[start : start + self._batch_size]
            if len(batch) == self._batch_size or self._last_batch == "keep":
                yield batch
            elif self._last_batch == "rollover":
                self._left_over = batch

    def __len__(self) -> int:
        padding = self._batch_size - 1 if self._last_batch == "keep" else 0
        return (len(self._left_over) + len(self._sampler) + padding) // self._batch_size


def default_batchify_fn(data: Sequence[Any]) -> Any:
    if isinstance(data[0], tuple):
        return [default_batchify_fn(column) for column in zip(*data, strict=True)]
    numpy = data[0]._numpy if isinstance(data[0], BaseArray) else session.np_array
    return array_of(np.array(plain(list(data))), numpy)


default_mp_batchify_fn = default_batchify_fn


def _padded(data: Sequence[Any], val: float, dtype: Any) -> Any:
    items = [np.asarray(plain(item), dtype) for item in data]
    shape = np.max([item.shape for item in items], axis=0)
    return default_batchify_fn(
        [np.pad(item, [(0, more) for more in shape - item.shape], constant_values=val) for item in items]
    )


def _grouped(*fns: Any) -> Callable[[Sequence[Any]], Any]:
    each = fns[0] if isinstance(fns[0], list | tuple) else fns
    return lambda data: tuple(fn(list(column)) for fn, column in zip(each, zip(*data, strict=True), strict=True))


class DataLoader:
    """`num_workers` and the other options for worker processes make no difference to the batches."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Callable[..., Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: int = 120,
        auto_reload: bool = False,
        *,
        try_nopython: bool | None = None,
    ) -> None:
        if batch_sampler is None:
            if batch_size is None:
                raise ValueError("batch_size must be specified unless batch_sampler is specified")
            if shuffle and sampler is not None:
                raise ValueError("shuffle must not be specified if sampler is specified")
            if sampler is None:
                sampler = (RandomSampler if shuffle else SequentialSampler)(len(dataset))
            batch_sampler = BatchSampler(sampler, batch_size, last_batch or "keep")
        elif batch_size is not None or shuffle or sampler is not None or last_batch is not None:
            raise ValueError(
                "batch_size, shuffle, sampler and last_batch must not be specified if batch_sampler is specified."
            )
        self._dataset = dataset
        self._num_workers = num_workers
        self._pin_memory = pin_memory  # GluonCV's loaders read these
        self._batch_sampler = batch_sampler
        self._batchify_fn = batchify_fn or default_batchify_fn

    def __iter__(self) -> Iterator[Any]:
        return (self._batchify_fn([self._dataset[index] for index in batch]) for batch in self._batch_sampler)

    def __len__(self) -> int:
        return len(self._batch_sampler)


batchify = Namespace(
    "mxnet.gluon.data.batchify",
    Stack=lambda: default_batchify_fn,
    Pad=lambda val=0, dtype=None: partial(_padded, val=val, dtype=dtype),
    Group=_grouped,
    AsList=lambda: list,
)


def __getattr__(name: str) -> Any:
    return import_module(f"{__name__}.vision") if name == "vision" else rest_of(__name__)(name)
