"""The augmentations of `ImageDetRecordIter`, which move an image's boxes with it.

A box is a row: its class, its left, top, right and bottom edges as fractions of the image, and any further values.
"""

from __future__ import annotations

from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from mxdc.arrays import Array
from mxdc.frontend.engine.errors import MXNetError
from mxdc.frontend.engine.session import session
from mxdc.frontend.mxnet.records.pixels import as_bytes, resized, shifted_in_hls, with_short_side

_SMALLEST_PADDING = 1.05


def split_label(label: Array) -> tuple[Array, Array]:
    """The header and the boxes that are not empty. The header starts with its own length and that of a box."""
    header, width = map(int, label[:2]) if len(label) >= 7 else (0, 0)
    if header < 2 or width < 5 or (len(label) - header) % width:
        message = f"a label of {len(label)} values that starts with {label[:2].tolist()} is not one for detection"
        raise MXNetError(message, help="it needs the header's length, the length of a box, and at least one box")
    boxes = label[header:].reshape(-1, width)
    return label[:header], boxes[(boxes[:, 3:5] > boxes[:, 1:3]).all(1)]


def _seen_from(boxes: Array, corner: Array, size: Array) -> Array:
    """The boxes in the frame of a window, cut off at its edges."""
    moved = boxes.copy()
    moved[:, 1:3] = np.maximum((boxes[:, 1:3] - corner) / size, 0)
    moved[:, 3:5] = np.minimum((boxes[:, 3:5] - corner) / size, 1)
    return moved


def _happens(probability: float) -> bool:
    return bool(session.rng.random() < probability)


class DetectionAugmentation(NamedTuple):
    """A field for crops holds one number, or one for each of the `num_crop_sampler` samplers."""

    resize: int = -1
    inter_method: int = 1
    resize_mode: str = "force"
    max_random_hue: int = 0
    random_hue_prob: float = 0
    max_random_saturation: int = 0
    random_saturation_prob: float = 0
    max_random_illumination: int = 0
    random_illumination_prob: float = 0
    max_random_contrast: float = 0
    random_contrast_prob: float = 0
    rand_mirror_prob: float = 0
    rand_pad_prob: float = 0
    max_pad_scale: float = 1
    fill_value: int = 127
    rand_crop_prob: float = 0
    num_crop_sampler: int = 1
    max_crop_trials: Any = 25
    min_crop_scales: Any = 0
    max_crop_scales: Any = 1
    min_crop_aspect_ratios: Any = 1
    max_crop_aspect_ratios: Any = 1
    min_crop_overlaps: Any = 0
    max_crop_overlaps: Any = 1
    min_crop_sample_coverages: Any = 0
    max_crop_sample_coverages: Any = 1
    min_crop_object_coverages: Any = 0
    max_crop_object_coverages: Any = 1
    crop_emit_mode: str = "center"
    emit_overlap_thresh: float = 0.3

    def check(self) -> None:
        if self.resize_mode not in ("force", "shrink", "fit") or self.crop_emit_mode not in ("center", "overlap"):
            raise MXNetError("resize_mode must be force, shrink or fit, and crop_emit_mode must be center or overlap")

    def _recoloured(self, pixels: Array) -> Array:
        hue, lightness, saturation, contrast = (
            session.rng.uniform(-1, 1)
            * getattr(self, f"max_random_{kind}")
            * _happens(getattr(self, f"random_{kind}_prob"))
            for kind in ("hue", "illumination", "saturation", "contrast")
        )
        if any(shifts := (int(hue), int(lightness), int(saturation))):
            pixels = shifted_in_hls(pixels, *shifts)
        return as_bytes(pixels * (1 + contrast)) if contrast else pixels

    def _padded(self, pixels: Array, boxes: Array) -> tuple[Array, Array]:
        scale = session.rng.uniform(1, max(self.max_pad_scale, 1))
        if scale < _SMALLEST_PADDING:
            return pixels, boxes
        before = session.rng.uniform(0, scale - 1, 2)  # to the left and above
        margins = (np.stack([before, scale - 1 - before], 1)[::-1].T * pixels.shape[:2]).T.astype(int)
        return np.pad(pixels, [*margins, (0, 0)], constant_values=self.fill_value), _seen_from(boxes, -before, scale)

    def _of_sampler(self, field: str, sampler: int) -> Any:
        return np.broadcast_to(getattr(self, field), self.num_crop_sampler)[sampler]

    def _limits(self, kind: str, sampler: int) -> tuple[float, float]:
        return self._of_sampler(f"min_crop_{kind}", sampler), self._of_sampler(f"max_crop_{kind}", sampler)

    def _window(self, sampler: int, image_ratio: float) -> tuple[Array, Array]:
        """A random corner and size, as (x, y)."""
        scale = session.rng.uniform(*self._limits("scales", sampler)) + 1e-12
        low, high = self._limits("aspect_ratios", sampler)
        low, high = max(low / image_ratio, scale**2), min(high / image_ratio, scale**-2)
        ratio = sqrt(low + (high - low) * session.rng.random())
        size = np.minimum([scale * ratio, scale / ratio], 1)
        return session.rng.uniform(0, 1 - size), size

    def _kept(self, boxes: Array, sampler: int, corner: Array, size: Array) -> Array:
        """Which boxes a crop keeps. It keeps none unless one meets all of the sampler's limits."""
        starts, ends = boxes[:, 1:3], boxes[:, 3:5]
        shared = np.maximum(np.minimum(ends, corner + size) - np.maximum(starts, corner), 0).prod(1)
        areas = (ends - starts).prod(1)
        wholes = {"overlaps": areas + size.prod() - shared, "sample_coverages": size.prod(), "object_coverages": areas}
        meets = np.ones(len(boxes), bool)
        for kind, whole in wholes.items():
            low, high = self._limits(kind, sampler)
            meets &= (shared >= low * whole) & ((shared <= high * whole) | (high >= 1))
        if self.crop_emit_mode == "overlap":
            return meets.any() & (shared > self.emit_overlap_thresh * areas)
        centres = (starts + ends) / 2
        return meets.any() & ((centres >= corner) & (centres < corner + size)).all(1)

    def _cropped(self, pixels: Array, boxes: Array) -> tuple[Array, Array]:
        rows, columns = pixels.shape[:2]
        for sampler in session.rng.permutation(self.num_crop_sampler):
            for _ in range(self._of_sampler("max_crop_trials", sampler)):
                corner, size = self._window(sampler, columns / rows)
                kept = self._kept(boxes, sampler, corner, size)
                (left, top), (width, height) = (np.array([corner, size]) * (columns, rows)).astype(int)
                if width and height and (kept.any() or not len(boxes)):
                    return pixels[top : top + height, left : left + width], _seen_from(boxes[kept], corner, size)
        return pixels, boxes

    def _fitted(self, pixels: Array, height: int, width: int) -> Array:
        if self.resize_mode == "force":
            return resized(pixels, height, width, self.inter_method)
        size = np.array(pixels.shape[:2], np.float32)
        ratio = (np.array([height, width], np.float32) / size).min()
        if self.resize_mode == "shrink" and ratio >= 1:
            return pixels
        return resized(pixels, ratio * size[0], ratio * size[1], self.inter_method)

    def apply(self, pixels: Array, boxes: Array, height: int, width: int) -> tuple[Array, Array]:
        pixels = self._recoloured(with_short_side(pixels, self.resize, self.inter_method))
        if _happens(self.rand_mirror_prob):
            pixels, boxes = pixels[:, ::-1], boxes.copy()
            boxes[:, [1, 3]] = 1 - boxes[:, [3, 1]]
        if _happens(self.rand_pad_prob):
            pixels, boxes = self._padded(pixels, boxes)
        if _happens(self.rand_crop_prob):
            pixels, boxes = self._cropped(pixels, boxes)
        return self._fitted(pixels, height, width), boxes
