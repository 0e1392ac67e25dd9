"""RecordIO files, and the labelled images that `im2rec` packs into them."""

from __future__ import annotations

import struct
from typing import Any, BinaryIO

from mxdc.diagnostics import MxdcError
from mxdc.formats.sniff import RECORD_MAGIC
from mxdc.lazy import np

LENGTH_BITS = 29
# The magic number never stands at an aligned place within a record: the record is cut into pieces there.
WHOLE, FIRST, MIDDLE, LAST = range(4)
IMAGE_HEADER = struct.Struct("<IfQQ")  # how many labels follow it, the label if none does, and two ids


def read_record(file: BinaryIO, name: str) -> bytes | None:
    """Return the record at the file's position, or None at its end."""
    pieces: list[bytes] = []
    while (header := file.read(8)) or pieces:
        if len(header) < 8 or header[:4] != RECORD_MAGIC:
            raise MxdcError("bad-file", f"`{name}` is not a RecordIO file, or is damaged before byte {file.tell()}")
        kind, length = divmod(int.from_bytes(header[4:], "little"), 1 << LENGTH_BITS)
        pieces.append(file.read(length + -length % 4)[:length])
        if len(pieces[-1]) < length:
            raise MxdcError("bad-file", f"`{name}` is cut short at byte {file.tell()}")
        if kind in (WHOLE, LAST):
            return RECORD_MAGIC.join(pieces)
    return None


def unpack_record(record: bytes) -> tuple[tuple[int, Any, int, int], bytes]:
    """Return the header's fields, whose label is a number or an array, and the encoded image."""
    count, label, first_id, second_id = IMAGE_HEADER.unpack_from(record)
    if count:
        label = np.frombuffer(record, "<f4", count, IMAGE_HEADER.size)
    return (count, label, first_id, second_id), record[IMAGE_HEADER.size + 4 * count :]
