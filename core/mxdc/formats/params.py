"""MXNet's list of arrays, in all four versions. Reading the headers needs no numpy."""

from __future__ import annotations

import struct
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import BinaryIO

from mxdc import limits
from mxdc.arrays import CSR, DENSE, DTYPES, STYPES, Array, Csr, Sparse, Spec
from mxdc.diagnostics import MxdcError, byte_size
from mxdc.formats.files import Bytes
from mxdc.formats.json_text import warn_of_replacements
from mxdc.formats.sniff import PARAMS_MAGIC
from mxdc.formats.stored import Stored, checked_sparse, from_buffer, to_buffer
from mxdc.ir.shapes import shape_text

V1 = 0xF993FAC8
V2 = 0xF993FAC9
V3 = 0xF993FACA
_CPU = (1, 0)


class _Cursor:
    def __init__(self, data: Bytes, name: str) -> None:
        self.data = data
        self.name = name
        self.offset = 0
        self.reading = "its header"
        self._window = b""
        self._window_start = 0

    def skip(self, size: int, declared: str = "") -> int:
        """Step over `size` bytes, which must be there, and return where they start."""
        if size > len(self.data) - self.offset:
            raise MxdcError(
                "bad-file",
                f"`{self.name}` is cut short: it ends after {len(self.data):,} bytes, in {self.reading}",
                notes=[f"the file declares {declared}, which takes {byte_size(size)}"] if declared else (),
                help="download or copy it again",
            )
        self.offset += size
        return self.offset - size

    def take(self, size: int) -> bytes:
        """The next bytes. A header has many small fields, so the file is read a window at a time."""
        start = self.skip(size)
        if self.offset > self._window_start + len(self._window):
            self._window = self.data[start : start + max(size, 512)]
            self._window_start = start
        return self._window[start - self._window_start : self.offset - self._window_start]

    def numbers(self, layout: str) -> tuple[int, ...]:
        return struct.unpack("<" + layout, self.take(struct.calcsize("<" + layout)))

    def damaged(self, problem: str) -> MxdcError:
        return MxdcError("bad-file", f"`{self.name}` is damaged at byte {self.offset:,}: {self.reading} {problem}")

    def shape(self, rank: int | None = None, code: str = "q") -> tuple[int, ...] | None:
        rank = self.numbers("i")[0] if rank is None else rank
        if rank == -1:
            return None
        if not 0 <= rank <= limits.RANK:
            raise self.damaged(f"declares {rank} dimensions; the limit is {limits.RANK}")
        shape = self.numbers(f"{rank}{code}")
        if min(shape, default=0) < -1:
            raise self.damaged(f"declares the shape {shape_text(shape)}")
        return None if -1 in shape else shape

    def dtype(self) -> str:
        (code,) = self.numbers("i")
        if not 0 <= code < len(DTYPES):
            raise self.damaged(f"has the unknown dtype code {code}")
        return DTYPES[code]

    def values(self, spec: Spec) -> partial[Array]:
        if Spec(tuple(size or 1 for size in spec.shape), spec.dtype).nbytes >= 1 << 62 and not spec.size:
            raise self.damaged(f"declares the shape {shape_text(spec.shape)}")
        start = self.skip(spec.nbytes, f"an array of {shape_text(spec.shape)} {spec.dtype}")
        return partial(from_buffer, self.data, start, spec)


def _read_array(cursor: _Cursor) -> Stored | None:
    (magic,) = cursor.numbers("I")
    stype = DENSE
    if magic in (V2, V3):
        (code,) = cursor.numbers("i")
        if not -1 <= code < len(STYPES):
            raise cursor.damaged(f"has the unknown storage type {code}")
        stype = STYPES[max(code, 0)]
    if stype != DENSE:
        cursor.shape()  # of the stored values, but MXNet may write it before they exist; the indices tell it too
    shape = cursor.shape() if magic in (V1, V2, V3) else cursor.shape(magic, "I")
    if shape is None or (not shape and magic != V3):
        return None
    cursor.numbers("ii")  # the device that it was saved from
    spec = Spec(shape, cursor.dtype(), stype)
    if stype == DENSE:
        return Stored(spec, cursor.values(spec), cursor.name, magic == V3)
    index_specs = []
    for _ in range(2 if stype == CSR else 1):
        dtype = cursor.dtype()
        index_specs.append(Spec(cursor.shape() or (0,), dtype))
    stored_shape = (index_specs[-1].size, *(() if stype == CSR else shape[1:]))
    data, *indices = [cursor.values(part) for part in (Spec(stored_shape, spec.dtype), *index_specs)]
    what = f"{cursor.reading} of `{cursor.name}`"
    return Stored(
        spec,
        lambda: checked_sparse(spec, data(), indices[-1](), indices[0]() if stype == CSR else None, what),
        cursor.name,
    )


def read_params(data: Bytes, name: str) -> dict[str, Stored] | list[Stored]:
    """Return the arrays by key, or a list if the file has no names. Arrays marked as absent are left out."""
    cursor = _Cursor(data, name)
    _, _, count = cursor.numbers("QQQ")
    arrays = []
    for index in range(count):
        cursor.reading = f"array {index + 1:,} of {count:,}"
        arrays.append(_read_array(cursor))
    cursor.reading = "the list of names"
    (name_count,) = cursor.numbers("Q")
    if not name_count and count:
        return [array for array in arrays if array is not None]
    if name_count != count:
        raise cursor.damaged(f"has {name_count:,} names for {count:,} arrays")
    keys = [cursor.take(cursor.numbers("Q")[0]) for _ in arrays]
    names = [key.decode(errors="replace") for key in keys]
    if len(set(names)) < len(set(keys)):
        raise MxdcError("bad-file", f"`{name}` has names that are not UTF-8, and cannot be told apart without that")
    warn_of_replacements("".join(names), name)
    return {key: array for key, array in zip(names, arrays, strict=True) if array is not None}


def _shape_bytes(shape: Sequence[int]) -> bytes:
    return struct.pack(f"<i{len(shape)}q", len(shape), *shape)


def _version(arrays: Collection[Stored], numpy_shapes: bool) -> int:
    """Choose one version for the file: MXNet loads V3 only in numpy mode, and V2 and sparse arrays only outside."""
    has_scalar = any(not stored.spec.shape for stored in arrays)
    if any(stored.spec.stype != DENSE for stored in arrays):
        if has_scalar:
            message = "MXNet cannot load a .params file that holds both a sparse array and one without dimensions"
            raise MxdcError("cannot-write", message, help="give the latter the shape (1,), or write .npz")
        return V2
    needs_numpy = has_scalar or any(stored.numpy_shapes for stored in arrays)
    return V3 if numpy_shapes or needs_numpy else V2


def _write_array(file: BinaryIO, stored: Stored, magic: int) -> None:
    spec, value = stored.spec, stored.read()  # not `load`, which would keep every array in memory
    file.write(struct.pack("<Ii", magic, STYPES.index(spec.stype)))
    data = value
    indices = []
    if isinstance(value, Sparse):
        data = value.data
        indices = [value.indptr, value.indices] if isinstance(value, Csr) else [value.indices]
        file.write(_shape_bytes(data.shape))
    file.write(_shape_bytes(spec.shape) + struct.pack("<iii", *_CPU, DTYPES.index(spec.dtype)))
    for index in indices:
        file.write(struct.pack("<i", DTYPES.index("int64")) + _shape_bytes(index.shape))
    file.write(to_buffer(data, spec.dtype))
    for index in indices:
        file.write(to_buffer(index, "int64"))


def write_params(file: BinaryIO, arrays: Mapping[str, Stored] | Sequence[Stored], numpy_shapes: bool = False) -> None:
    """With `numpy_shapes`, the file is for MXNet's numpy mode even if its arrays do not call for that."""
    values = arrays.values() if isinstance(arrays, Mapping) else arrays
    magic = _version(values, numpy_shapes)
    names = list(arrays) if isinstance(arrays, Mapping) else []
    file.write(PARAMS_MAGIC + struct.pack("<QQ", 0, len(arrays)))
    for stored in values:
        _write_array(file, stored, magic)
    file.write(struct.pack("<Q", len(names)))
    for name in names:
        encoded = name.encode(errors="backslashreplace")
        file.write(struct.pack("<Q", len(encoded)) + encoded)
