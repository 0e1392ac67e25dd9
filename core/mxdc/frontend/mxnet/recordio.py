"""RecordIO files (`.rec`, with an optional `.idx`), and the labelled images that are packed into them."""

from __future__ import annotations

import io
import os
import struct
from collections.abc import Callable
from threading import RLock
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from mxdc.formats.images import open_image
from mxdc.formats.records import FIRST, IMAGE_HEADER, LAST, LENGTH_BITS, MIDDLE, WHOLE, read_record, unpack_record
from mxdc.formats.sniff import RECORD_MAGIC
from mxdc.frontend.engine.errors import MXNetError, mxnet_errors
from mxdc.frontend.mxnet.image.pictures import decoded
from mxdc.frontend.mxnet.layout import rest_of


class MXRecordIO:
    """A reader opens its file again in a forked or spawned process, and starts there at the first record."""

    def __init__(self, uri: str, flag: str) -> None:
        if flag not in ("r", "w"):
            raise ValueError(f"Invalid flag {flag}")
        self.uri = uri
        self.flag = flag
        self.writable = flag == "w"
        self.is_open = False
        self.open()

    def open(self) -> None:
        self._opened: BinaryIO = open(self.uri, "wb" if self.writable else "rb", buffering=0)  # noqa: SIM115
        self._lock = RLock()
        self.pid = os.getpid()
        self.is_open = True

    @property
    def _file(self) -> BinaryIO:
        if self.pid != os.getpid():  # a forked process shares the file's offset with its parent
            if self.writable:
                raise RuntimeError("Forbidden operation in multiple processes")
            self.reset()
        return self._opened

    def __getstate__(self) -> dict[str, Any]:
        if self.writable and self.is_open:
            raise TypeError(f"cannot pickle the open writer of `{self.uri}`: its copy would empty that file")
        return {name: value for name, value in vars(self).items() if name not in ("_opened", "_lock")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, is_open=False)
        if state["is_open"]:
            self.open()

    def close(self) -> None:
        if self.is_open:
            self._opened.close()
        self.is_open = False

    def __del__(self) -> None:
        if getattr(self, "is_open", False):
            self.close()

    def reset(self) -> None:
        self.close()
        self.open()

    def tell(self) -> int:
        return self._file.tell()

    def write(self, buf: bytes) -> None:
        if len(buf) >> LENGTH_BITS:
            raise MXNetError("a record must be smaller than 512 MiB")
        words = np.frombuffer(buf, "S4", len(buf) // 4)
        cuts = (4 * np.flatnonzero(words == RECORD_MAGIC)).tolist()
        kinds = [FIRST, *[MIDDLE] * (len(cuts) - 1), LAST] if cuts else [WHOLE]
        for kind, start, end in zip(kinds, [0, *(cut + 4 for cut in cuts)], [*cuts, len(buf)], strict=True):
            header = RECORD_MAGIC + struct.pack("<I", kind << LENGTH_BITS | end - start)
            self._file.write(header + buf[start:end] + bytes((start - end) % 4))

    def read(self) -> bytes | None:
        """The next record, or None at the end."""
        return self._read_at(None)

    def _read_at(self, start: int | None) -> bytes | None:
        file = self._file
        with self._lock, mxnet_errors():  # threads share the offset
            if start is not None:
                file.seek(start)
            return read_record(file, self.uri)


class MXIndexedRecordIO(MXRecordIO):
    """The index has a line for each record: its key, a tab, and where it starts."""

    def __init__(self, idx_path: str, uri: str, flag: str, key_type: Callable[[Any], Any] = int) -> None:
        self.idx_path = idx_path
        self.key_type = key_type
        super().__init__(uri, flag)

    def open(self) -> None:
        with open(self.idx_path, "w+" if self.writable else "r", encoding="utf-8") as index:
            lines = [line.strip().split("\t") for line in index if line.strip()]
        self.idx = {self.key_type(key): int(start) for key, start in lines}
        self.keys = list(self.idx)
        super().open()

    def seek(self, idx: Any) -> None:
        self._file.seek(self.idx[idx])

    def read_idx(self, idx: Any) -> bytes | None:
        return self._read_at(self.idx[idx])

    def write_idx(self, idx: Any, buf: bytes) -> None:
        key = self.key_type(idx)
        start = self.tell()
        self.write(buf)
        self.idx[key] = start
        self.keys.append(key)
        with open(self.idx_path, "a", encoding="utf-8") as index:
            index.write(f"{key}\t{start}\n")


class IRHeader(NamedTuple):
    flag: int  # how many labels follow the header; 0 if the only one is in it
    label: Any
    id: int
    id2: int


def pack(header: Any, s: bytes) -> bytes:
    _, label, *ids = header
    if np.isscalar(label):
        return IMAGE_HEADER.pack(0, label, *ids) + s
    labels = np.asarray(label, "<f4")
    return IMAGE_HEADER.pack(labels.size, 0, *ids) + labels.tobytes() + s


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    header, image = unpack_record(s)
    return IRHeader(*header), image


def pack_img(header: Any, img: Any, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """`img` has OpenCV's order of channels: blue, green, red."""
    from PIL import Image

    formats = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}
    if img_fmt.lower() not in formats:
        raise ValueError(f"img_fmt must be .jpg or .png, but is {img_fmt}")
    pixels = np.atleast_3d(np.asarray(img, np.uint8))
    encoded = io.BytesIO()
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels[..., 2::-1])
    picture.save(encoded, formats[img_fmt.lower()], quality=quality)
    return pack(header, encoded.getvalue())


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, Any]:
    header, encoded = unpack(s)
    in_colour = bool(iscolor)
    if iscolor < 0:
        with mxnet_errors():
            in_colour = open_image(encoded, "the record").mode not in ("1", "L", "I", "I;16")
    pixels = decoded(encoded, "the record", int(in_colour), to_rgb=False, upright=iscolor >= 0).asnumpy()
    return header, pixels if in_colour else pixels[..., 0]


__getattr__ = rest_of(__name__)
