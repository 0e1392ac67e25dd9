"""`mx.io.ImageRecordIter`: batches of pictures from a RecordIO file."""

from __future__ import annotations

import random
from typing import Any, NamedTuple

import numpy as np

from mxdc.arrays import Array
from mxdc.diagnostics import quoted
from mxdc.frontend.engine.invoke import call
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.tensor import array_of
from mxdc.frontend.mxnet import image, recordio
from mxdc.frontend.mxnet.image.pictures import decoded
from mxdc.frontend.mxnet.io import DataDesc, FileIter

# They tune the loader's speed or its random numbers, which differ from MXNet's anyway.
_HINTS = {
    "preprocess_threads", "prefetch_buffer", "verbose", "ctx", "device_id", "path_imgidx", "seed", "seed_aug",
    "shuffle_chunk_size", "shuffle_chunk_seed",
}  # fmt: skip
# Augmentations that are not implemented, with the value that turns each off.
_TURNED_OFF = {
    "max_rotate_angle": 0, "max_shear_ratio": 0, "max_random_scale": 1, "min_random_scale": 1, "random_h": 0,
    "random_s": 0, "random_l": 0, "max_crop_size": -1, "min_crop_size": -1, "max_random_contrast": 0,
    "max_random_illumination": 0, "rotate": -1,
}  # fmt: skip


class _Preparation(NamedTuple):
    resize: int = -1
    inter_method: int = 1
    pad: int = 0
    fill_value: int = 255
    rand_crop: bool = False
    random_resized_crop: bool = False
    min_random_area: float = 1
    max_random_area: float = 1
    min_aspect_ratio: float | None = None
    max_aspect_ratio: float = 0
    mirror: bool = False
    rand_mirror: bool = False
    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    pca_noise: float = 0
    mean_r: float = 0
    mean_g: float = 0
    mean_b: float = 0
    std_r: float = 1
    std_g: float = 1
    std_b: float = 1
    scale: float = 1

    def _large_enough(self, picture: Any, width: int, height: int) -> Any:
        """Enlarged in proportion where it is smaller than the crop. The sizes are worked out in float32, as MXNet's."""
        method = image._get_interp_method(self.inter_method, (*picture.shape[:2], height, width))
        rows, columns = map(np.float32, picture.shape[:2])
        if rows < height:
            picture = image.imresize(picture, int(np.float32(height) / rows * columns), height, method)
        rows, columns = map(np.float32, picture.shape[:2])
        if columns < width:
            picture = image.imresize(picture, width, int(np.float32(width) / columns * rows), method)
        return picture

    def _cropped(self, picture: Any, size: tuple[int, int]) -> Any:
        if self.resize > 0:
            picture = image.resize_short(picture, self.resize, self.inter_method)
        if self.pad:
            margins = [(self.pad, self.pad)] * 2 + [(0, 0)]
            picture = array_of(np.pad(picture._data(), margins, constant_values=self.fill_value))
        rng = random.Random(session.rng.random())
        if self.random_resized_crop:
            most = self.max_aspect_ratio
            ratios = (1 - most, 1 + most) if self.min_aspect_ratio is None else (self.min_aspect_ratio, most)
            areas = self.min_random_area, self.max_random_area
            return image.random_size_crop(picture, size, areas, ratios, self.inter_method, rng=rng)[0]
        picture = self._large_enough(picture, *size)
        if self.rand_crop:
            return image.random_crop(picture, size, self.inter_method, rng=rng)[0]
        return image.center_crop(picture, size, self.inter_method)[0]

    def apply(self, encoded: bytes, shape: tuple[int, ...]) -> Array:
        picture = self._cropped(decoded(encoded, "the record", int(shape[0] == 3), upright=True), (shape[2], shape[1]))
        jitter = {"brightness": self.brightness, "contrast": self.contrast, "saturation": self.saturation}
        if any(jitter.values()):
            picture = call("_image_random_color_jitter", picture, hue=0, **jitter)
        if self.pca_noise:
            picture = call("_image_random_lighting", picture, alpha_std=self.pca_noise)
        mirrored = self.mirror or (self.rand_mirror and session.rng.random() < 0.5)
        pixels = picture._data()[:, :: -1 if mirrored else 1]
        mean = (self.mean_r, self.mean_g, self.mean_b)
        deviation = (self.std_r, self.std_g, self.std_b)
        return ((pixels - mean[: shape[0]]) / deviation[: shape[0]] * self.scale).transpose(2, 0, 1)


class ImageRecordIter(FileIter):
    """It iterates over the records' places in the file, and decodes one batch at a time."""

    def __init__(
        self,
        *,
        path_imgrec: str,
        data_shape: Any,
        batch_size: int,
        label_width: int = 1,
        shuffle: bool = False,
        round_batch: bool = True,
        num_parts: int = 1,
        part_index: int = 0,
        dtype: str = "float32",
        data_name: str = "data",
        label_name: str = "softmax_label",
        **options: Any,
    ) -> None:
        self._preparation = _Preparation(**{key: options.pop(key) for key in _Preparation._fields if key in options})
        lacking = [key for key, value in options.items() if key not in _HINTS and _TURNED_OFF.get(key) != value]
        if self._preparation.max_aspect_ratio and not self._preparation.random_resized_crop:
            lacking.append("max_aspect_ratio")
        if lacking:
            raise NotImplementedError(f"mxdc's stand-in for MXNet has no {quoted(lacking)} in ImageRecordIter")
        self._records = recordio.MXRecordIO(path_imgrec, "r")
        self._shape = tuple(data_shape)
        self._dtype = dtype
        starts = [0]
        labels = []
        while (record := self._records.read()) is not None:
            starts.append(self._records.tell())
            labels.append(np.ravel(recordio.unpack(record)[0].label))
        own = np.array_split(np.arange(len(labels)), num_parts)[part_index]
        by_row = np.array(labels, np.float32).reshape((len(labels), label_width) if label_width > 1 else len(labels))
        places = array_of(np.array(starts, np.int64)[own])
        super().__init__(places, by_row[own], batch_size, bool(shuffle), round_batch, data_name, label_name)

    @property
    def provide_data(self) -> list[DataDesc]:
        return [DataDesc(self.data[0][0], (self.batch_size, *self._shape), np.dtype(self._dtype).type)]

    def getdata(self) -> list[Any]:
        def picture(start: int) -> Array:
            return self._preparation.apply(recordio.unpack(self._records._read_at(start) or b"")[1], self._shape)

        with session.untracked():
            return [array_of(np.array(list(map(picture, super().getdata()[0]._data())), self._dtype))]
