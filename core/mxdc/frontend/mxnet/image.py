"""Reading, resizing and cropping pictures, which are arrays of (height, width, channel). Sizes are (width, height)."""

from __future__ import annotations

import io
from math import exp, log, sqrt
from typing import Any

import numpy as np

from mxdc.frontend.errors import MXNetError, lacks_the_rest
from mxdc.frontend.invoke import call
from mxdc.frontend.session import session
from mxdc.frontend.tensor import array_of, plain

Box = tuple[int, int, int, int]


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True) -> Any:
    from PIL import Image

    try:
        picture = np.array(Image.open(io.BytesIO(bytes(plain(buf)))).convert("RGB" if flag else "L"))
    except OSError as error:
        raise MXNetError(f"Decoding failed. Invalid image file: {error}") from None
    return array_of(np.atleast_3d(picture)[..., :: 1 if to_rgb else -1], session.np_array)


def imread(filename: str, flag: int = 1, to_rgb: bool = True) -> Any:
    with open(filename, "rb") as file:
        return imdecode(file.read(), flag, to_rgb)


def imresize(src: Any, w: int, h: int, interp: int = 1) -> Any:
    return call("_image_resize", src, size=(w, h), interp=interp)


def resize_short(src: Any, size: int, interp: int = 2) -> Any:
    height, width = src.shape[:2]
    return imresize(src, size * width // min(height, width), size * height // min(height, width), interp)


def fixed_crop(src: Any, x0: int, y0: int, w: int, h: int, size: Any = None, interp: int = 2) -> Any:
    part = src[y0 : y0 + h, x0 : x0 + w]
    return part if size is None or (w, h) == tuple(size) else imresize(part, size[0], size[1], interp)


def _crop(src: Any, size: Any, interp: int, wanted: Any, at_random: bool) -> tuple[Any, Box]:
    height, width = src.shape[:2]
    shrink = min(1, width / wanted[0], height / wanted[1])
    w, h = (int(side * shrink) for side in wanted)
    x0, y0 = (int(session.rng.integers(spare + 1)) if at_random else spare // 2 for spare in (width - w, height - h))
    return fixed_crop(src, x0, y0, w, h, size, interp), (x0, y0, w, h)


def center_crop(src: Any, size: Any, interp: int = 2) -> tuple[Any, Box]:
    return _crop(src, size, interp, size, at_random=False)


def random_crop(src: Any, size: Any, interp: int = 2) -> tuple[Any, Box]:
    return _crop(src, size, interp, size, at_random=True)


def random_size_crop(src: Any, size: Any, area: Any, ratio: Any, interp: int = 2) -> tuple[Any, Box]:
    pixels = session.rng.uniform(*(area if isinstance(area, tuple | list) else (area, 1))) * src.shape[0] * src.shape[1]
    aspect = exp(session.rng.uniform(log(ratio[0]), log(ratio[1])))
    return _crop(src, size, interp, (max(sqrt(pixels * aspect), 1), max(sqrt(pixels / aspect), 1)), at_random=True)


def color_normalize(src: Any, mean: Any, std: Any = None) -> Any:
    centred = src if mean is None else src - mean
    return centred if std is None else centred / std


__getattr__ = lacks_the_rest(__name__)
