"""Telling from its first bytes what a file is, so that a wrong one is refused by name."""

from __future__ import annotations

from mxdc.diagnostics import MxdcError
from mxdc.formats.files import Bytes

PARAMS_MAGIC = (0x112).to_bytes(8, "little")
NPY_MAGIC = b"\x93NUMPY"
ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")
GZIP_MAGIC = b"\x1f\x8b"
RECORD_MAGIC = (0xCED7230A).to_bytes(4, "little")
SWAPPED = "the graph comes first and the weights follow --params; were they swapped?"
_OTHER_FORMATS = {
    b"\x89HDF": "an HDF5 file, as Keras writes",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    RECORD_MAGIC: "a RecordIO file of samples, which `mxdc run MODEL --input data=FILE` goes through",
    b"%PDF": "a PDF document",
    b"\x80\x02": "a pickle, which mxdc never opens",
    b"\x80\x03": "a pickle, which mxdc never opens",
    b"\x80\x04": "a pickle, which mxdc never opens",
    b"\x80\x05": "a pickle, which mxdc never opens",
    b"7z\xbc\xaf": "a 7z archive; unpack it first",
    GZIP_MAGIC: "compressed with gzip; unpack it first",
    b"BZh": "compressed with bzip2, and no whole tar archive; unpack it first",
    b"\xfd7zXZ": "compressed with xz, and no whole tar archive; unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard; unpack it first",
    b"Rar!": "a RAR archive; unpack it first",
}


def text_start(data: Bytes) -> bytes:
    """The first characters, whatever the Unicode encoding, without byte-order mark and leading space."""
    return bytes(data[:2048]).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")


def is_weights(data: Bytes) -> bool:
    return data[:8] == PARAMS_MAGIC or data[:6] == NPY_MAGIC or is_safetensors(data)


def is_zip(data: Bytes) -> bool:
    return data[:4] in ZIP_MAGICS


def is_safetensors(data: Bytes) -> bool:
    return data[8:9] == b"{" and data[4:8] == bytes(4)


def weights_in_place_of_graph(name: str) -> MxdcError:
    return MxdcError("bad-file", f"`{name}` holds weights, not a graph", help=SWAPPED)


def refuse_impostor(data: Bytes, name: str, expected: str) -> None:
    """Raise if `data` is what a failed download leaves in place of the file."""
    start = text_start(data)
    if not len(data) or (not start and len(data) <= 2048 and b"\0" not in data[:2048]):
        raise MxdcError("bad-file", f"`{name}` is empty", help="the download or the export may have failed")
    if start.startswith(b"version https://git-lfs"):
        message = f"`{name}` is a Git LFS pointer, not {expected}"
        raise MxdcError("bad-file", message, help="run `git lfs pull` in its repository")
    if start.startswith(b"<"):
        is_html = any(tag in start.lower() for tag in (b"<!doctype html", b"<html", b"<head", b"<body"))
        message = f"`{name}` is {'an HTML page' if is_html else 'XML or HTML text'}, not {expected}"
        raise MxdcError("bad-file", message, help="download the raw file, not the web page that shows it")
    for magic, what in _OTHER_FORMATS.items():
        if data[: len(magic)] == magic:
            raise MxdcError("bad-file", f"`{name}` is not {expected}: it is {what}")
