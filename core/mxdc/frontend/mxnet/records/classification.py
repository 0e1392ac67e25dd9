"""The augmentations of `ImageRecordIter`, under the names of its arguments and in MXNet's order."""

from __future__ import annotations

from math import cos, radians, sin, sqrt
from typing import NamedTuple

import numpy as np

from mxdc.arrays import Array
from mxdc.frontend.engine.errors import MXNetError
from mxdc.frontend.engine.invoke import call
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.tensor import array_of
from mxdc.frontend.mxnet.records.pixels import as_bytes, resized, shifted_in_hls, with_short_side

_CROP_ATTEMPTS = 10
_UNLIMITED = 1e10


def _between(low: float, high: float) -> float:
    return low + (high - low) * session.rng.random()


def _crop(pixels: Array, height: int, width: int, anywhere: bool) -> Array:
    spare = pixels.shape[0] - height, pixels.shape[1] - width
    if min(spare) < 0:
        raise MXNetError(f"an image of the size {pixels.shape[:2]} is smaller than the crop of {(height, width)}")
    top, left = (session.rng.integers(each + 1) if anywhere else each // 2 for each in spare)
    return pixels[top : top + height, left : left + width]


class Augmentation(NamedTuple):
    resize: int = -1
    inter_method: int = 1
    max_rotate_angle: int = 0
    rotate: int = -1
    rotate_list: str = ""
    max_shear_ratio: float = 0
    min_random_scale: float = 1
    max_random_scale: float = 1
    min_aspect_ratio: float | None = None
    max_aspect_ratio: float = 0
    min_img_size: float = 0
    max_img_size: float = _UNLIMITED
    pad: int = 0
    fill_value: int = 255
    rand_crop: bool = False
    random_resized_crop: bool = False
    min_random_area: float = 1
    max_random_area: float = 1
    min_crop_size: int = -1
    max_crop_size: int = -1
    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    random_h: int = 0
    random_s: int = 0
    random_l: int = 0
    pca_noise: float = 0
    mirror: bool = False
    rand_mirror: bool = False

    def _aspect_ratios(self) -> tuple[float, float]:
        most = self.max_aspect_ratio
        return (1 - most, 1 + most) if self.min_aspect_ratio is None else (self.min_aspect_ratio, most)

    def _angle(self) -> float:
        if self.rotate_list:
            return int(session.rng.choice(self.rotate_list.split(",")))
        most = self.max_rotate_angle
        return self.rotate if self.rotate > 0 else int(session.rng.integers(-most, most + 1))

    def _warped(self, pixels: Array) -> Array:
        """Rotation, shear, scale and aspect ratio are one affine map about the image's centre."""
        angle = radians(self._angle())
        shear = _between(-self.max_shear_ratio, self.max_shear_ratio)
        scale = ratio = 1.0
        if not self.random_resized_crop:
            scale = _between(self.min_random_scale, self.max_random_scale)
            ratio = _between(*self._aspect_ratios())
        old_size = np.array(pixels.shape[:2])
        size = np.clip(scale * old_size, self.min_img_size, self.max_img_size)
        if (angle, shear, scale, ratio) == (0, 0, 1, 1) and (size == old_size).all():
            return pixels
        from scipy.ndimage import affine_transform

        stretch = 2 * scale / (1 + ratio)
        turn = np.array([[cos(angle), -sin(angle)], [sin(angle), cos(angle)]])  # of (row, column)
        inverse = np.linalg.inv([[1, 0], [shear, 1]] @ np.diag([ratio * stretch, stretch]) @ turn)
        offset = (old_size - inverse @ size) / 2
        order = {0: 0, 2: 3, 4: 3}.get(self.inter_method, 1)
        planes = [
            affine_transform(plane, inverse, offset, size.astype(int), float, order, "grid-constant", self.fill_value)
            for plane in np.moveaxis(pixels, -1, 0)
        ]
        return as_bytes(np.stack(planes, -1))

    def _part_to_resize(self, pixels: Array) -> Array | None:
        if not self.random_resized_crop:
            if self.min_crop_size == self.max_crop_size == -1:
                return None
            side = int(session.rng.integers(self.min_crop_size, self.max_crop_size + 1))
            return _crop(pixels, side, side, self.rand_crop)
        rows, columns = pixels.shape[:2]
        areas, ratios = (self.min_random_area, self.max_random_area), self._aspect_ratios()
        for _ in range(0 if areas == ratios == (1, 1) else _CROP_ATTEMPTS):
            area, ratio = _between(*areas) * rows * columns, _between(*ratios)
            height, width = session.rng.permutation([round(sqrt(area / ratio)), round(sqrt(area * ratio))])
            if 0 < height <= rows and 0 < width <= columns:
                return _crop(pixels, height, width, anywhere=True)
        return None

    def _cropped(self, pixels: Array, height: int, width: int) -> Array:
        """An image that is too small is enlarged in proportion. The sizes are worked out in float32, as MXNet's are."""
        if (part := self._part_to_resize(pixels)) is not None:
            return resized(part, height, width, self.inter_method)
        rows, columns = map(np.float32, pixels.shape[:2])
        if rows < height:
            pixels = resized(pixels, height, float(np.float32(height) / rows * columns), self.inter_method)
        rows, columns = map(np.float32, pixels.shape[:2])
        if columns < width:
            pixels = resized(pixels, float(np.float32(width) / columns * rows), width, self.inter_method)
        return _crop(pixels, height, width, self.rand_crop)

    def _recoloured(self, pixels: Array) -> Array:
        jitter = {"brightness": self.brightness, "contrast": self.contrast, "saturation": self.saturation}
        if any(jitter.values()):
            pixels = call("_image_random_color_jitter", array_of(pixels), hue=0, **jitter)._data()
        if any(limits := (self.random_h, self.random_l, self.random_s)):
            shifts = (int(limit * (_between(-1, 1) + _between(-4, 4)) / 5) for limit in limits)
            pixels = shifted_in_hls(pixels, *shifts)
        if self.pca_noise:
            pixels = call("_image_random_lighting", array_of(pixels), alpha_std=self.pca_noise)._data()
        return pixels

    def apply(self, pixels: Array, height: int, width: int) -> Array:
        pixels = self._warped(with_short_side(pixels, self.resize, self.inter_method))
        if self.pad:
            pixels = np.pad(pixels, [(self.pad, self.pad)] * 2 + [(0, 0)], constant_values=self.fill_value)
        return self._recoloured(self._cropped(pixels, height, width))

    def mirrors(self) -> bool:
        return self.mirror or (self.rand_mirror and session.rng.random() < 0.5)
