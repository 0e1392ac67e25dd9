"""Steps that change an image. They draw from Python's and numpy's global generators, in MXNet's order."""

from __future__ import annotations

import json
import random
from collections.abc import Sequence
from math import cos, pi, sin
from typing import Any

import numpy as np

from mxdc.frontend.engine.tensor import BaseArray, array_of, plain
from mxdc.frontend.mxnet.image import pictures

__all__ = [
    "Augmenter", "BrightnessJitterAug", "CastAug", "CenterCropAug", "ColorJitterAug", "ColorNormalizeAug",
    "ContrastJitterAug", "CreateAugmenter", "ForceResizeAug", "HorizontalFlipAug", "HueJitterAug", "LightingAug",
    "RandomCropAug", "RandomGrayAug", "RandomOrderAug", "RandomSizedCropAug", "ResizeAug", "SaturationJitterAug",
    "SequentialAug",
]  # fmt: skip

_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
_FROM_YIQ = np.array([[1.0, 0.956, 0.621], [1.0, -0.272, -0.647], [1.0, -1.107, 1.705]])
_LUMA = _TO_YIQ[0]
_GREY = np.array([0.21, 0.72, 0.07])

# These are the statistics of ImageNet's pixels.
_MEAN = (123.68, 116.28, 103.53)
_DEVIATION = (58.395, 57.12, 57.375)
_EIGENVALUES = np.array([55.46, 4.794, 1.148])
_EIGENVECTORS = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.814], [-0.5836, -0.6948, 0.4203]])


def _like(src: Any, pixels: Any) -> Any:
    return array_of(np.array(pixels, src._dtype), src._numpy, src._device)


class Augmenter:
    """The keywords become attributes, and are what `dumps` writes."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs
        vars(self).update(kwargs)

    def dumps(self) -> Any:
        return json.dumps([type(self).__name__.lower(), self._kwargs], default=lambda value: plain(value).tolist())

    def __call__(self, src: Any) -> Any:
        raise NotImplementedError("Must override implementation.")


class SequentialAug(Augmenter):
    def __init__(self, ts: list[Augmenter]) -> None:
        super().__init__()
        self.ts = ts

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), [step.dumps() for step in self.ts]]

    def __call__(self, src: Any) -> Any:
        for step in self.ts:
            src = step(src)
        return src


class RandomOrderAug(SequentialAug):
    def __call__(self, src: Any) -> Any:
        random.shuffle(self.ts)
        return super().__call__(src)


# ---- Sizes


class _ToSize(Augmenter):
    size: Any
    interp: int

    def __init__(self, size: Any, interp: int = 2) -> None:
        super().__init__(size=size, interp=interp)


class ResizeAug(_ToSize):
    def __call__(self, src: Any) -> Any:
        return pictures.resize_short(src, self.size, self.interp)


class ForceResizeAug(_ToSize):
    def __call__(self, src: Any) -> Any:
        return pictures._resized(src, self.size[0], self.size[1], self.interp)


class CenterCropAug(_ToSize):
    def __call__(self, src: Any) -> Any:
        return pictures.center_crop(src, self.size, self.interp)[0]


class RandomCropAug(_ToSize):
    def __call__(self, src: Any) -> Any:
        return pictures.random_crop(src, self.size, self.interp)[0]


class RandomSizedCropAug(_ToSize):
    area: Any
    ratio: Any

    def __init__(self, size: Any, area: Any, ratio: Any, interp: int = 2) -> None:
        Augmenter.__init__(self, size=size, area=area, ratio=ratio, interp=interp)

    def __call__(self, src: Any) -> Any:
        return pictures.random_size_crop(src, self.size, self.area, self.ratio, self.interp)[0]


# ---- Colours


def _blended(src: Any, other: Any, spread: float) -> Any:
    """The image, moved towards `other` or away from it by a random amount."""
    share = 1 + random.uniform(-spread, spread)
    return _like(src, plain(src) * share + other * (1 - share))


class BrightnessJitterAug(Augmenter):
    brightness: float

    def __init__(self, brightness: float) -> None:
        super().__init__(brightness=brightness)

    def __call__(self, src: Any) -> Any:
        return _blended(src, 0, self.brightness)


class ContrastJitterAug(Augmenter):
    contrast: float

    def __init__(self, contrast: float) -> None:
        super().__init__(contrast=contrast)

    def __call__(self, src: Any) -> Any:
        return _blended(src, (plain(src) @ _LUMA).mean(), self.contrast)


class SaturationJitterAug(Augmenter):
    saturation: float

    def __init__(self, saturation: float) -> None:
        super().__init__(saturation=saturation)

    def __call__(self, src: Any) -> Any:
        return _blended(src, (plain(src) @ _LUMA)[..., None], self.saturation)


class HueJitterAug(Augmenter):
    hue: float

    def __init__(self, hue: float) -> None:
        super().__init__(hue=hue)

    def __call__(self, src: Any) -> Any:
        angle = pi * random.uniform(-self.hue, self.hue)
        turn = np.array([[1, 0, 0], [0, cos(angle), -sin(angle)], [0, sin(angle), cos(angle)]])
        return _like(src, plain(src) @ (_FROM_YIQ @ turn @ _TO_YIQ).T)


class ColorJitterAug(RandomOrderAug):
    def __init__(self, brightness: float, contrast: float, saturation: float) -> None:
        amounts = {BrightnessJitterAug: brightness, ContrastJitterAug: contrast, SaturationJitterAug: saturation}
        super().__init__([kind(amount) for kind, amount in amounts.items() if amount > 0])


class LightingAug(Augmenter):
    """Noise along the principal components of the colours."""

    alphastd: float
    eigval: Any
    eigvec: Any

    def __init__(self, alphastd: float, eigval: Any, eigvec: Any) -> None:
        super().__init__(alphastd=alphastd, eigval=eigval, eigvec=eigvec)

    def __call__(self, src: Any) -> Any:
        strengths = np.random.normal(0, self.alphastd, 3) * self.eigval
        return _like(src, plain(src) + self.eigvec @ strengths)


class ColorNormalizeAug(Augmenter):
    def __init__(self, mean: Any, std: Any) -> None:
        super().__init__(mean=mean, std=std)
        self.mean = self._as_array(mean)
        self.std = self._as_array(std)

    @staticmethod
    def _as_array(value: Any) -> Any:
        return value if value is None or isinstance(value, BaseArray) else array_of(np.array(value, np.float32))

    def __call__(self, src: Any) -> Any:
        return pictures.color_normalize(src, self.mean, self.std)


class _ByChance(Augmenter):
    p: float

    def __init__(self, p: float) -> None:
        super().__init__(p=p)

    def __call__(self, src: Any) -> Any:
        return _like(src, self._changed(plain(src))) if random.random() < self.p else src

    def _changed(self, pixels: Any) -> Any:
        raise NotImplementedError


class RandomGrayAug(_ByChance):
    def _changed(self, pixels: Any) -> Any:
        return np.repeat((pixels @ _GREY)[..., None], 3, axis=-1)


class HorizontalFlipAug(_ByChance):
    def _changed(self, pixels: Any) -> Any:
        return pixels[:, ::-1]


class CastAug(Augmenter):
    def __init__(self, typ: str = "float32") -> None:
        super().__init__(type=typ)
        self.typ = typ

    def __call__(self, src: Any) -> Any:
        return src.astype(self.typ)


def CreateAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: bool = False,
    rand_resize: bool = False,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    hue: float = 0,
    pca_noise: float = 0,
    rand_gray: float = 0,
    inter_method: int = 2,
) -> list[Augmenter]:
    """The usual steps for images of (channel, height, width). `mean=True` and `std=True` are ImageNet's."""
    if rand_resize and not rand_crop:
        raise AssertionError("rand_resize needs rand_crop")
    size = (data_shape[2], data_shape[1])
    steps: list[Augmenter] = [ResizeAug(resize, inter_method)] if resize > 0 else []
    if rand_resize:
        steps.append(RandomSizedCropAug(size, 0.08, (3 / 4, 4 / 3), inter_method))
    else:
        steps.append((RandomCropAug if rand_crop else CenterCropAug)(size, inter_method))
    if rand_mirror:
        steps.append(HorizontalFlipAug(0.5))
    steps.append(CastAug())
    if brightness or contrast or saturation:
        steps.append(ColorJitterAug(brightness, contrast, saturation))
    if hue:
        steps.append(HueJitterAug(hue))
    if pca_noise > 0:
        steps.append(LightingAug(pca_noise, _EIGENVALUES, _EIGENVECTORS))
    if rand_gray > 0:
        steps.append(RandomGrayAug(rand_gray))
    if mean is not None or std is not None:
        steps.append(ColorNormalizeAug(_MEAN if mean is True else mean, _DEVIATION if std is True else std))
    return steps
