"""Batches and iterators, as `Module` takes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from mxdc.arrays import CSR, Csr
from mxdc.diagnostics import counted, quoted
from mxdc.formats.files import read_bytes
from mxdc.formats.libsvm import read_libsvm
from mxdc.frontend.arrays.array_functions import array
from mxdc.frontend.engine.errors import MXNetError, mxnet_errors
from mxdc.frontend.engine.session import origin, session
from mxdc.frontend.engine.tensor import BaseArray, array_of, as_shape
from mxdc.frontend.mxnet.layout import names_of, rest_of

# These arguments tune a file iterator's speed or its log, or are for images with four channels.
_HINTS = {
    "preprocess_threads", "prefetch_buffer", "verbose", "silent", "ctx", "device_id", "path_imgidx",
    "shuffle_chunk_size", "shuffle_chunk_seed", "mean_a", "std_a",
}  # fmt: skip


class _NameAndShape(NamedTuple):
    name: str
    shape: tuple[int, ...]


class DataDesc(_NameAndShape):
    dtype: Any
    layout: str

    def __new__(cls, name: str, shape: Any, dtype: Any = np.float32, layout: str = "NCHW") -> DataDesc:
        described = super().__new__(cls, name, tuple(shape))
        described.dtype = dtype
        described.layout = layout
        return described

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        return 0 if layout is None else layout.find("N")


class DataBatch:
    def __init__(
        self,
        data: Any,
        label: Any = None,
        pad: int | None = None,
        index: Any = None,
        bucket_key: Any = None,
        provide_data: Any = None,
        provide_label: Any = None,
    ) -> None:
        self.data = data
        self.label = label
        self.pad = pad
        self.index = index
        self.bucket_key = bucket_key
        self.provide_data = provide_data
        self.provide_label = provide_label

    def __str__(self) -> str:
        shapes = [arrays and [each.shape for each in arrays] for arrays in (self.data, self.label)]
        return f"DataBatch: data shapes: {shapes[0]} label shapes: {shapes[1]}"


class DataIter:
    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        return self.next()

    def reset(self) -> None:
        """Go back to the first batch."""

    def next(self) -> Any:
        if not self.iter_next():
            raise StopIteration
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def iter_next(self) -> bool:
        return False

    def getdata(self) -> Any:
        return None

    getlabel = getpad = getindex = getdata


def _named(given: Any, name: str) -> list[tuple[str, Any]]:
    if not isinstance(given, Mapping):
        items = given if isinstance(given, list) else [given]
        if given is None:
            items = []
        given = {name if len(items) == 1 else f"_{index}_{name}": item for index, item in enumerate(items)}
    return [(key, given[key] if isinstance(given[key], BaseArray) else array(given[key])) for key in sorted(given)]


def _rows(source: Any, indices: Any) -> Any:
    if source.stype == CSR:
        return array_of(Csr.from_scipy(source._data().to_scipy()[indices]))
    return array_of(source._dense()[indices], source._numpy)


class NDArrayIter(DataIter):
    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
    ) -> None:
        if last_batch_handle not in ("pad", "discard", "roll_over"):
            raise ValueError(f"last_batch_handle must be pad, discard or roll_over, but got {last_batch_handle}")
        super().__init__(batch_size)
        self.data = _named(data, data_name)
        self.label = _named(label, label_name)
        if DataDesc.get_batch_axis(layout) != 0:
            raise NotImplementedError("mxdc's stand-in for MXNet takes batches only along the first axis")
        self.layout = layout
        self.shuffle = shuffle
        self.last_batch_handle = last_batch_handle
        self.num_data = self.data[0][1].shape[0]
        self.idx = np.arange(self.num_data)
        self.hard_reset()

    def _described(self, arrays: Sequence[tuple[str, Any]]) -> list[DataDesc]:
        return [DataDesc(name, (self.batch_size, *each.shape[1:]), each.dtype, self.layout) for name, each in arrays]

    @property
    def provide_data(self) -> list[DataDesc]:
        return self._described(self.data)

    @property
    def provide_label(self) -> list[DataDesc]:
        return self._described(self.label)

    def hard_reset(self) -> None:
        self._left_over = self.idx[:0]
        self.reset()

    def _shuffle(self) -> None:
        if self.shuffle:
            np.random.shuffle(self.idx)

    def reset(self) -> None:
        self._shuffle()
        self._order = np.concatenate([self._left_over, self.idx])
        self._rolled = len(self._left_over)
        self._left_over = self.idx[:0]
        self.cursor = -self.batch_size

    def iter_next(self) -> bool:
        self.cursor += self.batch_size
        remaining = self._order[self.cursor :]
        if len(remaining) < self.batch_size and self.last_batch_handle != "pad":
            if self.last_batch_handle == "roll_over" and len(remaining):
                self._left_over = remaining
            return False
        return len(remaining) > 0

    def _batch(self, arrays: Sequence[tuple[str, Any]]) -> list[Any]:
        indices = self._order.take(np.arange(self.cursor, self.cursor + self.batch_size), mode="wrap")
        return [_rows(each, indices) for _, each in arrays]

    def getdata(self) -> list[Any]:
        return self._batch(self.data)

    def getlabel(self) -> list[Any]:
        return self._batch(self.label)

    def getpad(self) -> int:
        return (
            self._rolled
            if self.cursor == 0 and self._rolled
            else max(self.cursor + self.batch_size - len(self._order), 0)
        )


class ResizeIter(DataIter):
    """Exactly `size` batches for each epoch, starting the iterator again as needed."""

    def __init__(self, data_iter: Any, size: int, reset_internal: bool = True) -> None:
        super().__init__(data_iter.batch_size)
        self.data_iter = data_iter
        self.size = size
        self.reset_internal = reset_internal
        self.cur = 0
        self.provide_data = data_iter.provide_data
        self.provide_label = data_iter.provide_label

    def reset(self) -> None:
        self.cur = 0
        if self.reset_internal:
            self.data_iter.reset()

    def next(self) -> Any:
        if self.cur == self.size:
            raise StopIteration
        self.cur += 1
        try:
            return self.data_iter.next()
        except StopIteration:
            self.data_iter.reset()
            return self.data_iter.next()


def _renamed(groups: Sequence[Any], renames: Sequence[Mapping[str, str]] | None) -> list[Any]:
    if renames is None:
        return [each for group in groups for each in group]
    return [
        DataDesc(names[each[0]], each[1], getattr(each, "dtype", np.float32))
        for group, names in zip(groups, renames, strict=True)
        for each in group
    ]


class PrefetchingIter(DataIter):
    """The batches of one or more iterators side by side. Each is read when it is asked for."""

    def __init__(self, iters: Any, rename_data: Any = None, rename_label: Any = None) -> None:
        self.iters = iters if isinstance(iters, list) else [iters]
        self.provide_data = _renamed([source.provide_data for source in self.iters], rename_data)
        self.provide_label = _renamed([source.provide_label for source in self.iters], rename_label)
        super().__init__(self.provide_data[0][1][0])

    def reset(self) -> None:
        for source in self.iters:
            source.reset()

    def next(self) -> Any:
        batches = [source.next() for source in self.iters]
        data = [each for batch in batches for each in batch.data]
        labels = [each for batch in batches for each in batch.label]
        return DataBatch(data, labels, batches[0].pad, batches[0].index, None, self.provide_data, self.provide_label)


class MXDataIter(DataIter):
    """The class of MXNet's iterators in C++, which scripts name in `isinstance`."""


def part_of(count: int, num_parts: int, part_index: int) -> slice:
    if not 0 <= part_index < num_parts:
        raise MXNetError(f"part_index is {part_index}, but there are {counted(num_parts, 'part')}")
    return slice(count * part_index // num_parts, count * (part_index + 1) // num_parts)


class FileIter(NDArrayIter, MXDataIter):
    """Batches as MXNet's iterators over files make them."""

    _pad = 0
    _borrowed = 0  # how many samples the current batch took from the next epoch

    def __init__(
        self,
        data: Any,
        label: Any,
        batch_size: int,
        round_batch: bool = True,
        data_name: str = "data",
        label_name: str = "softmax_label",
        shuffled: bool = False,
        seed: int = 0,
        **others: Any,
    ) -> None:
        if len(label) != len(data):
            raise MXNetError(f"there are {counted(len(data), 'row')} of data, but {len(label)} of labels")
        if unknown := [name for name in others if name not in _HINTS]:
            message = f"this iterator has no argument {quoted(unknown)}, and ignores that as MXNet does"
            session.warn_once("unknown-argument", message, origin())
        self._round_batch = round_batch
        self._rng = np.random.default_rng(seed)
        super().__init__(data, label, batch_size, shuffled, "pad", data_name, label_name)

    def _shuffle(self) -> None:
        """Each has a generator of its own, as in MXNet, so two iterators over matching files stay in step."""
        if self.shuffle:
            self._rng.shuffle(self.idx)

    def reset(self) -> None:
        """With `round_batch`, an epoch goes on after the samples that filled up the last batch of the one before."""
        if self._borrowed:
            self._order = self.idx[self._borrowed % self.num_data :]
            self.cursor = -self.batch_size
        else:
            super().reset()
        self._borrowed = 0

    def iter_next(self) -> bool:
        if self._borrowed or not super().iter_next():
            return False
        self._pad = max(self.cursor + self.batch_size - len(self._order), 0)
        self._borrowed = self._pad if self._round_batch else 0
        if self._borrowed:
            self._order = self._order.copy()  # it may be a view of what is shuffled next
            self._shuffle()
            self._order = np.concatenate([self._order, np.resize(self.idx, self._borrowed)])
        return True

    def getpad(self) -> int:
        return self._pad

    def getdata(self) -> Any:
        """One array, where `NDArrayIter` gives a list."""
        return super().getdata()[0]

    def getlabel(self) -> Any:
        return super().getlabel()[0]

    def next(self) -> Any:
        batch = super().next()
        return DataBatch([batch.data], [batch.label], batch.pad, batch.index)


def _csv_rows(path: str, shape: Any, dtype: str) -> Any:
    shape = as_shape(shape)
    try:
        rows = np.loadtxt(path, dtype, delimiter=",", ndmin=2)
    except ValueError as error:
        raise MXNetError(f"cannot read `{path}`: {error}") from None
    if rows.shape[1] != prod(shape):
        raise MXNetError(
            f"The data size in CSV do not match size of shape: the rows of `{path}` have "
            f"{counted(rows.shape[1], 'value')}, but the shape {shape} takes {prod(shape)}"
        )
    return array_of(rows.reshape(len(rows), *shape))


def CSVIter(
    data_csv: str,
    data_shape: Any,
    batch_size: int,
    label_csv: str | None = None,
    label_shape: Any = (1,),
    dtype: str = "float32",
    round_batch: bool = True,
    **others: Any,
) -> NDArrayIter:
    dtype = dtype or "float32"
    data = _csv_rows(data_csv, data_shape, dtype)
    label = array_of(np.zeros((len(data), 1), dtype)) if label_csv is None else _csv_rows(label_csv, label_shape, dtype)
    label = label.reshape(-1) if label.shape[1:] == (1,) else label
    return FileIter(data, label, batch_size, round_batch, **others)


def MNISTIter(
    image: str,
    label: str,
    batch_size: int = 128,
    shuffle: bool = True,
    flat: bool = False,
    seed: int = 0,
    num_parts: int = 1,
    part_index: int = 0,
    data_name: str = "data",
    label_name: str = "softmax_label",
    data_shape: Any = None,
    input_shape: Any = None,
    **others: Any,
) -> NDArrayIter:
    """From the unpacked files. `flat` alone decides the shape, as in MXNet."""
    with mxnet_errors():
        labels = np.frombuffer(bytes(read_bytes(label)), np.uint8, offset=8)
        pixels = np.frombuffer(bytes(read_bytes(image)), np.uint8, offset=16)
    order = np.arange(len(labels))[part_of(len(labels), num_parts, part_index)]
    if shuffle:
        np.random.default_rng(seed).shuffle(order)
    images = pixels.reshape(len(labels), *((784,) if flat else (1, 28, 28))) / np.float32(256)
    order = order[: len(order) - len(order) % batch_size]
    return FileIter(images[order], labels[order], batch_size, False, data_name, label_name, **others)


def LibSVMIter(
    data_libsvm: str,
    data_shape: Any,
    batch_size: int,
    label_libsvm: str | None = None,
    label_shape: Any = (1,),
    round_batch: bool = True,
    num_parts: int = 1,
    part_index: int = 0,
    **others: Any,
) -> NDArrayIter:
    """Rows of `LABEL INDEX:VALUE...`, as csr batches. Several labels for each row come from a file of their own."""
    if not round_batch:
        raise MXNetError("sparse batch loader doesn't support round_batch == false yet")
    with mxnet_errors():
        own_labels, rows = read_libsvm(read_bytes(data_libsvm), data_libsvm, data_shape[0])
        if label_libsvm is not None:
            labels = array_of(read_libsvm(read_bytes(label_libsvm), label_libsvm, label_shape[0]).features)
        elif tuple(label_shape) == (1,):
            labels = array(list(map(float, own_labels)))
        else:
            raise MXNetError("label_shape must be (1,) unless label_libsvm is given")
    own = part_of(rows.shape[0], num_parts, part_index)
    return FileIter(array_of(rows)[own], labels[own], batch_size, round_batch, **others)


__getattr__ = rest_of(__name__)
__dir__ = names_of(__name__)
