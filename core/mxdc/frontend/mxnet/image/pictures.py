"""Reading, resizing and cropping images, which are arrays of (height, width, channel). Sizes are (width, height)."""

from __future__ import annotations

import random
from collections.abc import Sequence
from math import exp, log, sqrt
from typing import Any

import numpy as np

from mxdc.diagnostics import MxdcError
from mxdc.formats.files import Bytes
from mxdc.formats.images import decode_image
from mxdc.frontend.engine.errors import MXNetError
from mxdc.frontend.engine.invoke import call
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.tensor import array_of, plain
from mxdc.ops.vision.image_resizing import AREA, CUBIC, LINEAR

__all__ = [
    "center_crop", "color_normalize", "copyMakeBorder", "fixed_crop", "imdecode", "imread", "imresize", "random_crop",
    "random_size_crop", "resize_short", "scale_down",
]  # fmt: skip

Box = tuple[int, int, int, int]
_BORDERS: tuple[Any, ...] = ("constant", "edge", "symmetric", "wrap", "reflect")  # numpy's names, by OpenCV's number
_CROP_ATTEMPTS = 10


def decoded(data: Bytes, name: str, flag: int, to_rgb: bool = True, upright: bool = False) -> Any:
    """With `upright`, a JPEG is turned as its orientation tag says. MXNet does so only for the images in records."""
    if flag not in (0, 1):
        raise MXNetError(f"flag must be 0 for grey or 1 for colour, but is {flag}")
    try:
        picture = decode_image(data, name, not flag, upright and data[:2] == b"\xff\xd8", quietly=True)
    except MxdcError as error:
        raise MXNetError(f"Decoding failed. Invalid image file: {error.diagnostic.message}") from None
    return array_of(picture if to_rgb else picture[..., ::-1], session.np_array)


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True) -> Any:
    return decoded(bytes(plain(buf)), "the buffer", flag, to_rgb)


def imread(filename: str, flag: int = 1, to_rgb: bool = True) -> Any:
    with open(filename, "rb") as file:
        return decoded(file.read(), str(filename), flag, to_rgb)


def imresize(src: Any, w: int, h: int, interp: int = 1) -> Any:
    return call("_image_resize", src, size=(w, h), interp=interp)


def _get_interp_method(interp: int, sizes: Sequence[int] = ()) -> int:
    """9 chooses by `sizes`, which are the old height and width and then the new. 10 chooses at random."""
    if interp == 10:
        return random.randint(0, 4)
    if interp == 9:
        if not sizes or (sizes[2] > sizes[0] and sizes[3] > sizes[1]):
            return CUBIC
        return AREA if sizes[2] < sizes[0] and sizes[3] < sizes[1] else LINEAR
    if interp not in range(5):
        raise ValueError(f"Unknown interp method {interp}")
    return interp


def _resized(src: Any, w: int, h: int, interp: int) -> Any:
    return imresize(src, w, h, _get_interp_method(interp, (*src.shape[:2], h, w)))


def resize_short(src: Any, size: int, interp: int = 2) -> Any:
    height, width = src.shape[:2]
    return _resized(src, size * width // min(height, width), size * height // min(height, width), interp)


def scale_down(src_size: Any, size: Any) -> tuple[int, int]:
    """`size`, shrunk in proportion until it fits in `src_size`."""
    width, height = size
    if height > src_size[1]:
        width = width * src_size[1] / height
        height = src_size[1]
    if width > src_size[0]:
        height = height * src_size[0] / width
        width = src_size[0]
    return int(width), int(height)


def fixed_crop(src: Any, x0: int, y0: int, w: int, h: int, size: Any = None, interp: int = 2) -> Any:
    part = src[y0 : y0 + h, x0 : x0 + w]
    return part if size is None or (w, h) == tuple(size) else _resized(part, size[0], size[1], interp)


def center_crop(src: Any, size: Any, interp: int = 2) -> tuple[Any, Box]:
    height, width = src.shape[:2]
    w, h = scale_down((width, height), size)
    box = (width - w) // 2, (height - h) // 2, w, h
    return fixed_crop(src, *box, size, interp), box


def _crop_anywhere(src: Any, w: int, h: int, size: Any, interp: int) -> tuple[Any, Box]:
    box = random.randint(0, src.shape[1] - w), random.randint(0, src.shape[0] - h), w, h
    return fixed_crop(src, *box, size, interp), box


def random_crop(src: Any, size: Any, interp: int = 2) -> tuple[Any, Box]:
    """It draws from Python's generator, as MXNet does, so `random.seed` gives MXNet's crops."""
    return _crop_anywhere(src, *scale_down((src.shape[1], src.shape[0]), size), size, interp)


def random_size_crop(src: Any, size: Any, area: Any, ratio: Any, interp: int = 2) -> tuple[Any, Box]:
    """A part with a random share of the area and a random aspect. If none of a few fits, it is the centre."""
    height, width = src.shape[:2]
    shares = area if isinstance(area, tuple | list) else (area, 1)
    for _ in range(_CROP_ATTEMPTS):
        pixels = random.uniform(*shares) * height * width
        aspect = exp(random.uniform(log(ratio[0]), log(ratio[1])))
        w = round(sqrt(pixels * aspect))
        h = round(sqrt(pixels / aspect))
        if 0 < w <= width and 0 < h <= height:
            return _crop_anywhere(src, w, h, size, interp)
    return center_crop(src, size, interp)


def copyMakeBorder(
    src: Any, top: int, bot: int, left: int, right: int, type: int = 0, value: float = 0.0, values: Any = None
) -> Any:
    if type not in range(len(_BORDERS)):
        raise MXNetError(f"the type of a border is a number from 0 to 4, but is {type}")
    pixels = plain(src)
    result = np.pad(pixels, [(top, bot), (left, right), (0, 0)], _BORDERS[type])
    if type == 0:
        fill = np.array([*(values or [value] * 3), 0, 0, 0])  # OpenCV fills the channels that have no value with 0
        if pixels.dtype.kind in "iu":
            fill = np.clip(np.rint(fill), np.iinfo(pixels.dtype).min, np.iinfo(pixels.dtype).max)
        result[...] = fill[: pixels.shape[2]]
        result[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
    return array_of(result, src._numpy)


def color_normalize(src: Any, mean: Any, std: Any = None) -> Any:
    centred = src if mean is None else src - mean
    return centred if std is None else centred / std
