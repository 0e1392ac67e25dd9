"""The safetensors format: the length of a JSON header, the header, then raw bytes. Headers are read without numpy.

It has no sparse arrays, so ours are stored as NAME/data, NAME/indices and NAME/indptr, and listed in the metadata.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import partial
from typing import Any, BinaryIO

from mxdc import limits
from mxdc.arrays import CSR, ITEM_SIZES, ROW_SPARSE, Array, Csr, Sparse, Spec
from mxdc.diagnostics import MxdcError, byte_size
from mxdc.formats.files import Bytes
from mxdc.formats.stored import Stored, checked_sparse, from_buffer, to_buffer
from mxdc.ir.shapes import shape_text

_CODES = {
    "float64": "F64", "float32": "F32", "float16": "F16", "bfloat16": "BF16", "bool": "BOOL",
    "int8": "I8", "int16": "I16", "int32": "I32", "int64": "I64",
    "uint8": "U8", "uint16": "U16", "uint32": "U32", "uint64": "U64",
}  # fmt: skip
_DTYPES = {code: dtype for dtype, code in _CODES.items()}
_METADATA, _SPARSE = "__metadata__", "mxdc.sparse"
_MOST_HEADER_BYTES = 100_000_000  # the format's own limit


def _cut_short(name: str, size: int, where: str, declared: str) -> MxdcError:
    message = f"`{name}` is cut short: it ends after {size:,} bytes, in {where}"
    return MxdcError("bad-file", message, notes=[f"the file declares {declared}"], help="download or copy it again")


def _damaged(name: str, problem: str) -> MxdcError:
    return MxdcError("bad-file", f"`{name}` is damaged: {problem}")


def _object(text: Any, name: str, what: str) -> dict[str, Any]:
    try:
        found = json.loads(text)
    except (TypeError, ValueError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise _damaged(name, f"{what} is not a JSON object")
    return found


def _sizes(entry: Any, field: str, key: str, name: str) -> tuple[int, ...]:
    sizes = entry.get(field) if isinstance(entry, dict) else None
    if not isinstance(sizes, list) or not all(type(size) is int and 0 <= size < 1 << 63 for size in sizes):
        raise _damaged(name, f"the `{field}` of `{key}` is not a list of sizes")
    if len(sizes) > limits.RANK:
        raise MxdcError("limit", f"`{key}` in `{name}` has {len(sizes)} dimensions; the limit is {limits.RANK}")
    return tuple(sizes)


def _dense(data: Bytes, start: int, entry: Any, key: str, name: str) -> Stored:
    shape, offsets = _sizes(entry, "shape", key, name), _sizes(entry, "data_offsets", key, name)
    code = str(entry.get("dtype"))
    if code not in _DTYPES:
        raise MxdcError("bad-file", f"`{key}` in `{name}` has the dtype `{code:.20}`, which MXNet does not have")
    spec = Spec(shape, _DTYPES[code])
    is_absurd = Spec(tuple(size or 1 for size in shape), spec.dtype).nbytes >= 1 << 62
    if len(offsets) != 2 or is_absurd or offsets[1] - offsets[0] != spec.nbytes:
        raise _damaged(name, f"the offsets of `{key}` do not fit its shape {shape_text(shape)} and dtype {spec.dtype}")
    if start + offsets[1] > len(data):
        declared = f"an array of {shape_text(shape)} {spec.dtype}, which takes {byte_size(spec.nbytes)}"
        raise _cut_short(name, len(data), f"`{key}`", declared)
    return Stored(spec, partial(from_buffer, data, start + offsets[0], spec), name)


def _sparse(arrays: Mapping[str, Stored], entry: Any, key: str, name: str) -> Stored:
    shape = _sizes(entry, "shape", key, name)
    stype = entry.get("stype")
    data, indices, indptr = (arrays.get(f"{key}/{part}") for part in ("data", "indices", "indptr"))
    if stype not in (CSR, ROW_SPARSE) or data is None or indices is None or (indptr is None) == (stype == CSR):
        raise _damaged(name, f"the sparse array `{key}` lacks a part")
    spec = Spec(shape, data.spec.dtype, stype)
    what = f"`{key}` in `{name}`"
    return Stored(spec, lambda: checked_sparse(spec, data.load(), indices.load(), indptr and indptr.load(), what), name)


def read_safetensors(data: Bytes, name: str) -> dict[str, Stored]:
    length = int.from_bytes(data[:8], "little")
    if 8 + length > len(data):
        raise _cut_short(name, len(data), "its header", f"a header of {byte_size(length)}")
    if length > _MOST_HEADER_BYTES:
        raise MxdcError("limit", f"`{name}` has a header of {byte_size(length)}; the format allows 100 MB")
    header = _object(bytes(data[8 : 8 + length]), name, "its header")
    metadata = header.pop(_METADATA, None)
    sparse = (
        _object(metadata.get(_SPARSE, "{}"), name, "its list of sparse arrays") if isinstance(metadata, dict) else {}
    )
    parts = {key: _dense(data, 8 + length, entry, key, name) for key, entry in header.items()}
    whole = {key: _sparse(parts, entry, key, name) for key, entry in sparse.items()}
    owners = {key: owner if (owner := key.rpartition("/")[0]) in whole else key for key in parts}
    return {owner: whole.get(owner) or parts[key] for key, owner in owners.items()}


def write_safetensors(file: BinaryIO, arrays: Mapping[str, Stored], metadata: Mapping[str, str] | None = None) -> None:
    parts: list[tuple[str, Array, str]] = []
    sparse = {}
    for key, stored in arrays.items():
        value = stored.load()
        if not isinstance(value, Sparse):
            parts.append((key, value, stored.spec.dtype))
            continue
        sparse[key] = {"stype": value.stype, "shape": list(map(int, value.shape))}
        parts += [(f"{key}/data", value.data, stored.spec.dtype), (f"{key}/indices", value.indices, "int64")]
        parts += [(f"{key}/indptr", value.indptr, "int64")] if isinstance(value, Csr) else []
    header: dict[str, Any] = {_METADATA: {**(metadata or {}), **({_SPARSE: json.dumps(sparse)} if sparse else {})}}
    for key, value, dtype in parts:
        if key in header:
            raise MxdcError("cannot-write", f"safetensors cannot hold the name `{key}`, which is taken")
        header[key] = {"dtype": _CODES[dtype], "shape": value.shape}
    parts.sort(key=lambda part: -ITEM_SIZES[part[2]])  # so that all are aligned, since gaps are not allowed
    end = 0
    for key, value, dtype in parts:
        start = end
        end = end + Spec(value.shape, dtype).nbytes
        header[key]["data_offsets"] = [start, end]
    text = json.dumps({key: entry for key, entry in header.items() if entry}, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for _, value, dtype in parts:
        file.write(to_buffer(value, dtype))
