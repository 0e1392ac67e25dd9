"""Steps on an image, as (height, width, channels) in uint8, that both kinds of iterator take."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mxdc.arrays import Array
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.tensor import array_of
from mxdc.frontend.mxnet import image


def resized(pixels: Array, height: float, width: float, method: int) -> Array:
    """The method 10 picks one of the others at random."""
    size = int(height), int(width)
    method = int(session.rng.integers(5)) if method == 10 else image._get_interp_method(method, pixels.shape[:2] + size)
    return image.imresize(array_of(pixels), size[1], size[0], method)._data()


def with_short_side(pixels: Array, size: int, method: int) -> Array:
    if size == -1:
        return pixels
    height, width = pixels.shape[:2]
    return resized(pixels, size * height // min(height, width), size * width // min(height, width), method)


def as_bytes(values: Array) -> Array:
    return np.clip(np.rint(values), 0, 255).astype(np.uint8)


def shifted_in_hls(pixels: Array, hue: int, lightness: int, saturation: int) -> Array:
    """The shifts are in OpenCV's units: 180 for the whole circle of hues, and 255 for the others. None wraps round."""
    rgb = pixels / 255
    high, low = rgb.max(-1), rgb.min(-1)
    chroma = np.maximum(high - low, 1e-12)
    red, green, blue = np.moveaxis(rgb, -1, 0)
    sixths = np.select(
        [high == red, high == green],
        [(green - blue) / chroma % 6, (blue - red) / chroma + 2],
        (red - green) / chroma + 4,
    )
    h = np.clip(np.rint(sixths * 30) + hue, 0, 180) / 15
    light = np.clip(np.rint((high + low) * 127.5) + lightness, 0, 255) / 255
    s = np.clip(np.rint((high - low) / np.maximum(1 - abs(high + low - 1), 1e-12) * 255) + saturation, 0, 255) / 255
    twelfths = (h[..., None] + [0, 8, 4]) % 12
    wave = np.clip(np.minimum(twelfths - 3, 9 - twelfths), -1, 1)
    return as_bytes(255 * (light[..., None] - (s * np.minimum(light, 1 - light))[..., None] * wave))


class Normalization(NamedTuple):
    mean_r: float = 0
    mean_g: float = 0
    mean_b: float = 0
    std_r: float = 1
    std_g: float = 1
    std_b: float = 1
    scale: float = 1
    max_random_contrast: float = 0
    max_random_illumination: float = 0

    def apply(self, pixels: Array, mean_image: Array | None) -> Array:
        channels = pixels.shape[-1]
        mean = (self.mean_r, self.mean_g, self.mean_b)[:channels] if mean_image is None else mean_image
        deviation = [each or 1 for each in (self.std_r, self.std_g, self.std_b)[:channels]]
        contrast, illumination = session.rng.uniform(-1, 1, 2) * (
            self.max_random_contrast,
            self.max_random_illumination,
        )
        return ((pixels - np.asarray(mean, np.float32)) * (1 + contrast) + illumination) * self.scale / deviation
