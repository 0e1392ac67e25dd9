"""`ImageRecordIter` and `ImageDetRecordIter`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from mxdc.arrays import Array
from mxdc.frontend.arrays import array_files
from mxdc.frontend.engine.errors import MXNetError, unsupported
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.tensor import array_of, as_shape
from mxdc.frontend.mxnet import recordio
from mxdc.frontend.mxnet.image.pictures import decoded
from mxdc.frontend.mxnet.io import DataBatch, DataDesc, FileIter, part_of
from mxdc.frontend.mxnet.records.classification import Augmentation
from mxdc.frontend.mxnet.records.detection import DetectionAugmentation, split_label
from mxdc.frontend.mxnet.records.pixels import Normalization


def _taken(kind: Any, options: dict[str, Any]) -> Any:
    return kind(**{key: options.pop(key) for key in kind._fields if key in options})


def _listed_labels(path: str) -> dict[int, list[float]]:
    """Each line of a `.lst` file has a record's id, its labels and its image's path, with tabs between them."""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        rows = [line.strip().split("\t") for line in file if line.strip()]
    return {int(row[0]): list(map(float, row[1:-1])) for row in rows}


class _RecordIter(FileIter):
    """It iterates over the records' numbers, and decodes one batch at a time."""

    _AUGMENTER = ""
    _label_shape: tuple[int, ...]

    def __init__(
        self,
        *,
        path_imgrec: str,
        data_shape: Any,
        path_imglist: str = "",
        mean_img: str = "",
        shuffle: bool = False,
        seed_aug: int | None = None,
        num_parts: int = 1,
        part_index: int = 0,
        dtype: str = "float32",
        **options: Any,
    ) -> None:
        self._shape = as_shape(data_shape)
        if self._shape[0] not in (1, 3):
            raise unsupported(f"records of images with {self._shape[0]} channels")
        if options.pop("aug_seq", self._AUGMENTER) != self._AUGMENTER:
            raise unsupported(f"`aug_seq` other than {self._AUGMENTER}")
        self._dtype = np.dtype(dtype or "float32")
        self._augmenting_rng = np.random.default_rng([1, seed_aug or 0])
        self._normalization = _taken(Normalization, options)
        self._records = recordio.MXRecordIO(path_imgrec, "r")
        listed = _listed_labels(path_imglist) if path_imglist else None
        self._starts = [0]
        self._ids = []
        self._labels = []
        while (record := self._records.read()) is not None:
            header = recordio.unpack(record)[0]
            if listed is not None and header.id not in listed:
                raise MXNetError(f"`{path_imglist}` has no line for the record {header.id}")
            self._starts.append(self._records.tell())
            self._ids.append(header.id)
            self._labels.append(np.array(header.label if listed is None else listed[header.id], np.float32).ravel())
        own = array_of(np.arange(len(self._labels))[part_of(len(self._labels), num_parts, part_index)])
        super().__init__(own, own, shuffled=bool(shuffle), **options)
        self._mean_image = None
        if mean_img and not os.path.exists(mean_img):
            total = sum(self._sample(number)[0].astype(np.float64) for number in own._data())
            array_files.save(mean_img, {"mean_img": array_of(np.float32(total / len(own)))})
        if mean_img:
            saved = array_files.load(mean_img)
            (mean,) = saved.values() if isinstance(saved, dict) else saved
            self._mean_image = mean.asnumpy().transpose(1, 2, 0)

    def _check_label_width(self, width: int) -> None:
        if others := {len(label) for label in self._labels} - {width}:
            raise MXNetError(f"the records have labels of {min(others)} values, but label_width is {width}")

    def _pixels(self, number: int) -> Array:
        encoded = recordio.unpack(self._records._read_at(self._starts[number]) or b"")[1]
        return decoded(encoded, "the record", int(self._shape[0] == 3), upright=True)._data()

    def _sample(self, number: int) -> tuple[Array, Array]:
        """The image, with its channels first, and its label."""
        raise NotImplementedError

    def _stacked(self, labels: Sequence[Any]) -> Array:
        return np.array(labels, np.float32).reshape(len(labels), *self._label_shape)

    @property
    def provide_data(self) -> list[DataDesc]:
        return [DataDesc(self.data[0][0], (self.batch_size, *self._shape), self._dtype.type)]

    @property
    def provide_label(self) -> list[DataDesc]:
        return [DataDesc(self.label[0][0], (self.batch_size, *self._label_shape))]

    def iter_next(self) -> bool:
        if not super().iter_next():
            return False
        numbers = super().getdata()._data()
        with session.untracked(), session.using(rng=self._augmenting_rng):
            images, labels = zip(*map(self._sample, numbers), strict=True)
        self._current = DataBatch(
            [array_of(np.array(images, self._dtype))],
            [array_of(self._stacked(labels))],
            index=np.array([self._ids[number] for number in numbers], np.uint64),
        )
        return True

    def getdata(self) -> Any:
        return self._current.data[0]

    def getlabel(self) -> Any:
        return self._current.label[0]

    def getindex(self) -> Any:
        return self._current.index


class ImageRecordIter(_RecordIter):
    _AUGMENTER = "aug_default"

    def __init__(self, *, label_width: int = 1, **options: Any) -> None:
        self._augmentation = _taken(Augmentation, options)
        self._label_shape = (label_width,) if label_width > 1 else ()
        super().__init__(**options)
        self._check_label_width(label_width)

    def _sample(self, number: int) -> tuple[Array, Array]:
        pixels = self._augmentation.apply(self._pixels(number), *self._shape[1:])
        if self._dtype != np.uint8:
            pixels = self._normalization.apply(pixels, self._mean_image)
        return pixels[:, :: -1 if self._augmentation.mirrors() else 1].transpose(2, 0, 1), self._labels[number]


class ImageDetRecordIter(_RecordIter):
    """A row of labels has the image's channels, height and width, the label's length, the label, and padding."""

    _AUGMENTER = "det_aug_default"

    def __init__(
        self, *, label_width: int = -1, label_pad_width: int = 0, label_pad_value: float = -1, **options: Any
    ) -> None:
        self._augmentation = _taken(DetectionAugmentation, options)
        self._augmentation.check()
        self._label_pad_value = label_pad_value
        super().__init__(**options)
        if label_width > 0:
            self._check_label_width(label_width)
        longest = max(map(len, self._labels))
        if 0 < label_pad_width < longest:
            raise MXNetError(f"label_pad_width is {label_pad_width}, but the longest label has {longest} values")
        self._label_shape = (4 + max(label_pad_width, longest),)

    def _stacked(self, labels: Sequence[Any]) -> Array:
        rows = np.full((len(labels), *self._label_shape), self._label_pad_value, np.float32)
        for row, label in zip(rows, labels, strict=True):
            row[: len(label)] = label
        return rows

    def _sample(self, number: int) -> tuple[Array, Array]:
        header, boxes = split_label(self._labels[number])
        channels, height, width = self._shape
        pixels, boxes = self._augmentation.apply(self._pixels(number), boxes, height, width)
        canvas = np.zeros((height, width, channels), np.uint8)
        canvas[: pixels.shape[0], : pixels.shape[1]] = pixels
        label = [channels, *pixels.shape[:2], header.size + boxes.size, *header, *boxes.flat]
        return self._normalization.apply(canvas, self._mean_image).transpose(2, 0, 1), label
