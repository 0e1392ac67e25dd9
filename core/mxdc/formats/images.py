"""Images, decoded to the bytes that MXNet's OpenCV gives, for the command and the stand-in alike."""

from __future__ import annotations

import io
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from mxdc.arrays import Array
from mxdc.diagnostics import MxdcError, note
from mxdc.formats import sniff
from mxdc.formats.files import Bytes
from mxdc.lazy import np
from mxdc.ops.vision.image_resizing import LINEAR, resize

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow knows more, but decodes some of them by running other programs. MPO is a camera's JPEG.
_FORMATS = ("JPEG", "MPO", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM")
_CONVERT = "convert it to PNG or JPEG"
_JPEG_END = b"\xff\xd9"


class ImageOptions(NamedTuple):
    """A value is `(pixel - mean) / std * scale`, with pixels from 0 to 255.

    The three are given for all channels or each.
    """

    resize: tuple[int, int] | None = None  # height and width
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    scale: Sequence[float] = (1.0,)
    channels: Literal["rgb", "bgr", "gray"] | None = None  # by default rgb, or gray for a one-channel input


def open_image(data: Bytes, name: str, expected: str = "an image that mxdc reads") -> Image:
    """Open an image, reading only its header."""
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            image = Image.open(io.BytesIO(bytes(data)))
    except UnidentifiedImageError:
        if data[4:8] == b"ftyp":
            raise _lacking(name, "HEIF, AVIF or MP4") from None
        sniff.refuse_impostor(data, name, expected)
        raise MxdcError("bad-file", f"`{name}` is not {expected}: it starts with {data[:8]!r}") from None
    except (OSError, ValueError, Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise MxdcError("bad-file", f"cannot read the image `{name}`: {error}") from None
    if image.format not in _FORMATS:
        raise _lacking(name, str(image.format))
    return image


def _lacking(name: str, format_name: str) -> MxdcError:
    return MxdcError("bad-file", f"`{name}` is in the format {format_name}, which mxdc does not read", help=_CONVERT)


def _loaded(data: bytes, name: str, grey: bool) -> Image:
    image = open_image(data, name)
    if grey:
        image.draft("L", None)  # a JPEG stores its brightness, which OpenCV takes as it is
    try:
        image.load()
    except (OSError, SyntaxError, ValueError) as error:
        raise MxdcError("bad-file", f"cannot read the image `{name}`: {error}") from None
    return image


def _completed_jpeg(data: bytes, name: str, grey: bool) -> Image:
    """MXNet takes a JPEG without its end marker. All pixels are there if further bytes would change none."""
    image = _loaded(data + _JPEG_END, name, grey)
    if image.tobytes() != _loaded(data + b"\x55" * 64 + _JPEG_END, name, grey).tobytes():
        raise MxdcError("bad-file", f"the image `{name}` is cut short", help="download or copy it again")
    return image


def _as_bytes(image: Image, name: str) -> Array:
    """Return uint8 of shape (height, width, 1 or 3). Transparency is dropped, and 16 bits keep their high byte."""
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format != "TIFF"):
        return (np.asarray(image) >> 8).astype(np.uint8)[..., None]
    if image.mode in ("I", "F"):
        message = f"`{name}` holds signed or 32-bit samples, which have no fixed range of brightness"
        raise MxdcError("bad-file", message, help="save the values as .npy")
    if image.mode in ("1", "L", "LA"):
        return np.array(image.convert("L"))[..., None]
    image.info.pop("transparency", None)
    return np.array(image.convert("RGB"))


def _to_grey(pixels: Array, is_png: bool) -> Array:
    """0.299 red, 0.587 green and 0.114 blue, in the fixed point of libpng or of OpenCV."""
    if is_png:
        grey = pixels @ np.array([9797, 19234, 3737], np.int32) >> 15
    else:
        grey = (pixels @ np.array([4899, 9617, 1868], np.int32) + 8192) >> 14
    return grey.astype(np.uint8)[..., None]


def decode_image(data: Bytes, name: str, grey: bool = False, upright: bool = False, quietly: bool = False) -> Array:
    """Return uint8 of shape (height, width, 3 or 1). With `upright`, the EXIF orientation is applied."""
    from PIL import ExifTags, ImageOps

    whole = bytes(data)
    if whole.startswith(b"\xff\xd8") and whole.rfind(_JPEG_END) < whole.rfind(b"\xff\xda"):  # its last scan is open
        image = _completed_jpeg(whole, name, grey)
    else:
        image = _loaded(whole, name, grey)
    if upright and image.getexif().get(ExifTags.Base.Orientation) in range(2, 9):
        if not quietly:
            note("turned", f"{name} is turned upright, as its EXIF data says; MXNet's `imread` would not turn it")
        ImageOps.exif_transpose(image, in_place=True)
    pixels = _as_bytes(image, name)
    if pixels.shape[-1] == 1:
        return pixels if grey else pixels.repeat(3, axis=-1)
    return _to_grey(pixels, image.format == "PNG") if grey else pixels


def image_values(pixels: Array, size: tuple[int, int], channels: str, options: ImageOptions) -> Array:
    """Return float32 of shape (height, width, channels), resized as `mx.image.imresize` does by default."""
    pixels = resize(pixels, size, LINEAR)
    pixels = pixels[..., ::-1] if channels == "bgr" else pixels
    for option in ("mean", "std", "scale"):
        if len(getattr(options, option)) not in (1, pixels.shape[-1]):
            raise MxdcError("usage", f"--{option} needs one number, or one for each of the {pixels.shape[-1]} channels")
    if 0 in options.std:
        raise MxdcError("usage", "--std must not be 0")
    return ((pixels - np.array(options.mean)) / np.array(options.std) * np.array(options.scale)).astype(np.float32)
