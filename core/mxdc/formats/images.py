"""A photo as a network's input."""

from __future__ import annotations

import io
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from mxdc.arrays import Array
from mxdc.diagnostics import MxdcError
from mxdc.formats.files import Bytes
from mxdc.lazy import np

if TYPE_CHECKING:
    from PIL.Image import Image

_MAGICS = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"BM", b"RIFF", b"II*\0", b"MM\0*", b"P5", b"P6")
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM")


class ImageOptions(NamedTuple):
    """A value is `(pixel - mean) / std * scale`, with pixels from 0 to 255.

    The three are given for all channels or each.
    """

    resize: tuple[int, int] | None = None  # height and width
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    scale: Sequence[float] = (1.0,)
    channels: Literal["rgb", "bgr", "gray"] | None = None  # by default rgb, or gray for a one-channel input


def is_image(data: Bytes) -> bool:
    return bytes(data[:4]).startswith(_MAGICS)


def open_image(data: Bytes, name: str) -> Image:
    """Decoded, and turned upright if a camera said so."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            return ImageOps.exif_transpose(Image.open(io.BytesIO(bytes(data)), formats=_FORMATS)).convert("RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        reason = "it is damaged or not an image" if isinstance(error, UnidentifiedImageError) else error
        raise MxdcError("bad-file", f"cannot read the image `{name}`: {reason}") from None


def image_values(image: Image, size: tuple[int, int], channels: str, options: ImageOptions) -> Array:
    """float32, as (height, width, channels)."""
    from PIL.Image import Resampling

    resized = image.convert("L" if channels == "gray" else "RGB").resize(size[::-1], Resampling.BILINEAR)
    pixels = np.asarray(resized, np.float32).reshape(*size, -1)
    pixels = pixels[..., ::-1] if channels == "bgr" else pixels
    for option in ("mean", "std", "scale"):
        if len(getattr(options, option)) not in (1, pixels.shape[-1]):
            raise MxdcError("usage", f"--{option} needs one number, or one for each of the {pixels.shape[-1]} channels")
    if 0 in options.std:
        raise MxdcError("usage", "--std must not be 0")
    return ((pixels - np.array(options.mean)) / np.array(options.std) * np.array(options.scale)).astype(np.float32)
