"""Changing the colours of images (..., height, width, 1 or 3) whose values run from 0 to 255."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ClassVar, Final, TypeAlias

from mxdc.arrays import Array
from mxdc.lazy import np
from mxdc.ops.base.attributes import Floats, attr
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.scope import OpError, ShapeScope
from mxdc.ops.common.shape_rules import require_length
from mxdc.ops.vision.images import ImageOp

if TYPE_CHECKING:
    from numpy.random import Generator

# A change takes images and an amount. It returns the new images and a function for their gradient.
Changed: TypeAlias = tuple[Array, Callable[[Array], Array]]
Change: TypeAlias = Callable[[Array, Array], Changed]

_LUMA: Final = (0.299, 0.587, 0.114)
# The principal components of ImageNet's colours, a row for each channel, and their eigenvalues.
_COMPONENTS: Final = ((-0.5675, 0.7192, 0.4009), (-0.5808, -0.0045, -0.8140), (-0.5836, -0.6948, 0.4203))
_EIGENVALUES: Final = (55.46, 4.794, 1.148)


def _brightness(images: Array, factor: float) -> Changed:
    return images * factor, lambda dy: dy * factor


def _blend(images: Array, factor: float, weights: Sequence[float], axes: tuple[int, ...]) -> Changed:
    """Blend away from a grey, which is the sum over `axes` with these weights for the channels."""
    share = np.array(weights, images.dtype) * (1 - factor)
    return (
        images * factor + np.sum(images * share, axis=axes, keepdims=True),
        lambda dy: dy * factor + np.sum(dy, axis=axes, keepdims=True) * share,
    )


def _contrast(images: Array, factor: float) -> Changed:
    height, width, channels = images.shape[-3:]
    lumas = _LUMA if channels == 3 else (1,)
    return _blend(images, factor, [luma / max(height * width, 1) for luma in lumas], (-3, -2, -1))


def _saturation(images: Array, factor: float) -> Changed:
    # MXNet's grey has only the blue term of the luma.
    return _blend(images, factor, (0, 0, _LUMA[2]) if images.shape[-1] == 3 else (1,), (-1,))


def _lighting(images: Array, amounts: Array) -> Changed:
    shift = (np.array(_COMPONENTS) * _EIGENVALUES) @ amounts if images.shape[-1] == 3 else np.zeros(1)
    return images + shift.astype(images.dtype), lambda dy: dy


def _hue(images: Array, turns: float) -> Changed:
    """Turning the hue keeps each pixel's highest and lowest value, and moves the channels between them."""
    if images.shape[-1] == 1:
        return images, lambda dy: dy
    channels = np.arange(3)
    units = np.eye(3, dtype=images.dtype)
    top, bottom = np.argmax(images, axis=-1), np.argmin(images, axis=-1)
    by_chroma = units[top] - units[bottom]
    by_lean = units[(top + 1) % 3] - units[(top + 2) % 3]
    chroma = np.sum(images * by_chroma, axis=-1, keepdims=True)
    lean = np.sum(images * by_lean, axis=-1, keepdims=True) / np.where(chroma > 0, chroma, 1)
    angle = (lean + (2 * (top[..., None] - channels) + 3 + 6 * turns).astype(images.dtype)) % 6 - 3  # in sixths
    drop = np.clip(np.abs(angle) - 1, 0, 1)

    def back(dy: Array) -> Array:
        pull = np.sum(dy * np.sign(angle) * ((drop > 0) & (drop < 1)), axis=-1, keepdims=True)
        total, dropped = (np.sum(part, axis=-1, keepdims=True) for part in (dy, dy * drop))
        return total * units[top] + (pull * lean - dropped) * by_chroma - pull * by_lean

    return np.max(images, axis=-1, keepdims=True) - chroma * drop, back


class Recolouring(ImageOp):
    random = True
    keeps = ["data"]

    def changes(self, rng: Generator) -> Sequence[tuple[Change, Array]]:
        raise NotImplementedError

    def infer_shape(self, s: ShapeScope) -> None:
        super().infer_shape(s)
        if (data := s.inputs[0]) is not None and data[-1] != 1 and data[-1] != 3:
            raise OpError(f"its images have {data[-1]} channels in their last axis, but need 1 or 3")

    def evaluate(self, inputs: Sequence[Array], wanted: Sequence[bool], context: Context) -> Array:
        images = inputs[0]
        dtype = inputs[0].dtype
        for change, amount in self.changes(context.rng(self.stream)):
            images = change(images if dtype.kind == "f" else images.astype(np.float32), amount)[0]
            images = (np.clip(images, 0, 255) if dtype == np.uint8 else images).astype(dtype)
        return images

    def gradient(self, g: Given) -> Array:
        images = g.x
        ways_back = []
        dx = g.dy
        for change, amount in self.changes(g.context.rng(self.stream)):
            images, back = change(images, amount)
            ways_back.append(back)
        for back in reversed(ways_back):
            dx = back(dx)
        return dx


class AdjustLighting(Recolouring, name="_image_adjust_lighting"):
    """Adds `alpha` times the principal components of natural colours, as in AlexNet."""

    alpha: Floats

    random = False

    def prepare(self) -> None:
        require_length("alpha", self.alpha, 3)

    def changes(self, rng: Generator) -> Sequence[tuple[Change, Array]]:
        return [(_lighting, self.alpha)]


class RandomLighting(Recolouring, name="_image_random_lighting"):
    """`_image_adjust_lighting` by normally distributed amounts."""

    alpha_std: float = attr(0.05, min=0)

    def changes(self, rng: Generator) -> Sequence[tuple[Change, Array]]:
        return [(_lighting, rng.normal(0, self.alpha_std, 3))]


class RandomFactor(Recolouring):
    min_factor: float
    max_factor: float

    change: ClassVar[Change]

    def changes(self, rng: Generator) -> Sequence[tuple[Change, Array]]:
        return [(type(self).change, self.min_factor + rng.random() * (self.max_factor - self.min_factor))]


class RandomBrightness(RandomFactor, name="_image_random_brightness"):
    """Multiplies by a random factor."""

    change = _brightness


class RandomContrast(RandomFactor, name="_image_random_contrast"):
    """Scales the distance from the mean grey by a random factor."""

    change = _contrast


class RandomSaturation(RandomFactor, name="_image_random_saturation"):
    """Scales each pixel's distance from its grey by a random factor."""

    change = _saturation


class RandomHue(RandomFactor, name="_image_random_hue"):
    """Turns the hue by a random part of the circle."""

    change = _hue


class ColourJitter(Recolouring, name="_image_random_color_jitter"):
    """Changes brightness, contrast, saturation and hue at random, in a random order."""

    brightness: float
    contrast: float
    saturation: float
    hue: float

    def changes(self, rng: Generator) -> Sequence[tuple[Change, Array]]:
        steps: list[tuple[Change, float, float]] = [
            (_brightness, 1, self.brightness), (_contrast, 1, self.contrast),
            (_saturation, 1, self.saturation), (_hue, 0, self.hue),
        ]  # fmt: skip
        shuffled = (steps[index] for index in rng.permutation(len(steps)))
        return [(change, neutral + rng.uniform(-reach, reach)) for change, neutral, reach in shuffled if reach > 0]
