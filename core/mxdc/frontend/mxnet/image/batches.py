"""`mx.image.ImageIter`: batches of images from a list of files or from a RecordIO file."""

from __future__ import annotations

import os
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.tensor import array_of, plain
from mxdc.frontend.mxnet import recordio
from mxdc.frontend.mxnet.image import augmenters, pictures
from mxdc.frontend.mxnet.io import DataBatch, DataDesc, DataIter


def _listed(path_imglist: str | None, imglist: Sequence[Any] | None) -> dict[Any, tuple[Any, str]]:
    """Labels and file names by key. A line of a list file has a number, the labels and the name, between tabs."""
    if path_imglist:
        with open(path_imglist, encoding="utf-8") as file:
            rows = [line.strip().split("\t") for line in file if line.strip()]
        return {int(key): (np.array(labels, np.float64), name) for key, *labels, name in rows}
    return {key: (np.ravel(labels), name) for key, (*labels, name) in enumerate(imglist or ())}


class ImageIter(DataIter):
    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        label_width: int = 1,
        path_imgrec: str | None = None,
        path_imglist: str | None = None,
        path_root: str | None = None,
        path_imgidx: str | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[Any] | None = None,
        imglist: Sequence[Any] | None = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: str = "float32",
        last_batch_handle: str = "pad",
        **augmentation: Any,
    ) -> None:
        if not (path_imgrec or path_imglist or imglist):
            raise AssertionError("ImageIter needs path_imgrec, path_imglist or imglist")
        if last_batch_handle not in ("pad", "discard", "roll_over"):
            raise ValueError(f"last_batch_handle must be pad, discard or roll_over, but got {last_batch_handle}")
        super().__init__(batch_size)
        self.check_data_shape(data_shape)
        self.data_shape = tuple(data_shape)
        self.label_width = label_width
        self.path_root = path_root
        self.shuffle = shuffle
        self.last_batch_handle = last_batch_handle
        self.auglist = augmenters.CreateAugmenter(data_shape, **augmentation) if aug_list is None else aug_list
        self.provide_data = [DataDesc(data_name, (batch_size, *data_shape))]
        self.provide_label = [DataDesc(label_name, (batch_size, label_width) if label_width > 1 else (batch_size,))]
        self.imglist = _listed(path_imglist, imglist)
        self._label_dtype = dtype
        self._starts = self._open_records(path_imgrec, path_imgidx) if path_imgrec else {}
        keys = list(self._starts or self.imglist)
        self.num_image = len(keys) // num_parts
        self.seq = keys[part_index * self.num_image : (part_index + 1) * self.num_image]
        self.hard_reset()

    def _open_records(self, path: str, index: str | None) -> dict[int, int]:
        """Open the records, and return where each one starts, by key."""
        if index:
            indexed = recordio.MXIndexedRecordIO(index, path, "r")
            self.imgrec: recordio.MXRecordIO = indexed
            return indexed.idx
        self.imgrec = recordio.MXRecordIO(path, "r")
        starts = [0]
        while self.imgrec.read() is not None:
            starts.append(self.imgrec.tell())
        return dict(enumerate(starts[:-1]))

    def hard_reset(self) -> None:
        self._left_over: list[tuple[Any, Any]] = []
        self.reset()

    def reset(self) -> None:
        if self.shuffle:
            random.shuffle(self.seq)
        self.cur = 0

    def next_sample(self) -> tuple[Any, bytes]:
        """The next label, and its image as it is stored."""
        if self.cur >= self.num_image:
            raise StopIteration
        key = self.seq[self.cur]
        self.cur += 1
        if not self._starts:
            label, name = self.imglist[key]
            return label, self.read_image(name)
        self.imgrec._file.seek(self._starts[key])
        header, encoded = recordio.unpack(self.imgrec.read() or b"")
        return self.imglist[key][0] if self.imglist else header.label, encoded

    def _fill(self, samples: list[tuple[Any, Any]]) -> None:
        while len(samples) < self.batch_size:
            try:
                label, encoded = self.next_sample()
            except StopIteration:
                return
            with session.untracked():
                picture = self.postprocess_data(self.augmentation_transform(self.imdecode(encoded)))
            samples.append((plain(picture), np.array(plain(label), self._label_dtype)))

    def next(self) -> Any:
        samples = self._left_over
        self._left_over = []
        rolled = len(samples)
        if not rolled:
            self._fill(samples)
        pad = self.batch_size - len(samples)
        if pad and not rolled and (not samples or self.last_batch_handle != "pad"):
            self._left_over = samples if self.last_batch_handle == "roll_over" else []
            raise StopIteration
        while len(samples) < self.batch_size:  # from the start again
            self.cur = 0
            self._fill(samples)
        if pad and not rolled:
            self.cur = self.num_image
        data, labels = (np.array(column, np.float32) for column in zip(*samples, strict=True))
        arrays = data.reshape(self.provide_data[0].shape), labels.reshape(self.provide_label[0].shape)
        return DataBatch([array_of(arrays[0], session.np_array)], [array_of(arrays[1], session.np_array)], pad)

    # ---- The steps, which subclasses replace

    def check_data_shape(self, data_shape: Sequence[int]) -> None:
        if len(data_shape) != 3 or data_shape[0] != 3:
            raise ValueError(f"data_shape must be (3, height, width), but is {data_shape}")

    def read_image(self, fname: str) -> bytes:
        with open(os.path.join(self.path_root or "", fname), "rb") as file:
            return file.read()

    def imdecode(self, s: bytes) -> Any:
        return pictures.imdecode(s)

    def augmentation_transform(self, data: Any) -> Any:
        return augmenters.SequentialAug(list(self.auglist))(data)

    def postprocess_data(self, datum: Any) -> Any:
        return datum.transpose((2, 0, 1))
