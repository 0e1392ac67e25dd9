"""numpy's `.npy` and `.npz`, with the sparse members of scipy and of Gluon 2. Headers are read without numpy."""

from __future__ import annotations

import re
import zipfile
import zlib
from collections.abc import Callable, Container, Mapping
from typing import IO, BinaryIO

from mxdc import limits
from mxdc.arrays import CSR, DTYPES, ITEM_SIZES, ROW_SPARSE, Array, Csr, Sparse, Spec, to_dense
from mxdc.diagnostics import MxdcError, byte_size, quoted, warn
from mxdc.formats.archives import ZipArchive
from mxdc.formats.files import Bytes, as_file
from mxdc.formats.sniff import NPY_MAGIC
from mxdc.formats.stored import Stored, checked_sparse, from_buffer
from mxdc.ir.shapes import shape_text
from mxdc.lazy import np, scipy_sparse

_HEADER_BYTES = 1 << 12
_KINDS = {"f": "float", "i": "int", "u": "uint"}


class _NotNumbers(MxdcError):
    """A valid array of a kind that MXNet lacks: text, dates, records or objects."""


def _field(header: str, pattern: str, what: str) -> str:
    found = re.search(pattern, header)
    if found is None:
        raise MxdcError("bad-file", f"{what} is damaged or is not a plain array: its .npy header cannot be read")
    return found[1]


def _dtype(descr: str, what: str) -> str:
    kind, size = descr.lstrip("<>|=")[:1], descr.lstrip("<>|=")[1:]
    if kind == "O":
        raise _NotNumbers(
            "bad-file", f"{what} holds pickled Python objects, which mxdc never opens", help="save plain numeric arrays"
        )
    bits = int(size) * 8 if size.isdecimal() else ""
    dtype = "bool" if kind == "b" else f"{_KINDS.get(kind)}{bits}"
    if dtype not in DTYPES:
        raise _NotNumbers("bad-file", f"{what} has the dtype `{descr}`, which MXNet does not have")
    return dtype


def _declared_dtype(header: str, what: str) -> tuple[str, bool]:
    """The dtype, and whether it is big-endian."""
    if re.search(r"""descr['"]\s*:\s*\[\(['"]bfloat16['"], *['"]<u2['"]\)\]""", header):  # as Gluon 2 writes it
        return "bfloat16", False
    if re.search(r"""descr['"]\s*:\s*\[""", header):
        raise _NotNumbers("bad-file", f"{what} holds records, which MXNet does not have")
    descr = _field(header, r"""descr['"]\s*:\s*['"]([^'"]{1,16})['"]""", what)
    return _dtype(descr, what), descr.startswith(">")


def _stored(
    start: bytes, size: int, read: Callable[[], Bytes], what: str, source: str, is_seekable: bool = False
) -> Stored:
    """An `.npy` of `size` bytes that begins with `start`."""
    if start[:6] != NPY_MAGIC:
        raise MxdcError("bad-file", f"{what} is not an .npy array")
    length_bytes = 2 if start[6:7] == b"\x01" else 4
    offset = 8 + length_bytes + int.from_bytes(start[8 : 8 + length_bytes], "little")
    if offset > size:
        raise MxdcError("bad-file", f"{what} is cut short: it ends after {size:,} bytes, in its header")
    header = start[8 + length_bytes : offset].decode("latin-1")
    dtype, is_big_endian = _declared_dtype(header, what)
    sizes = _field(header, r"""shape['"]\s*:\s*\(([\dL, ]*)\)""", what)
    fortran = _field(header, r"""fortran_order['"]\s*:\s*(True|False)""", what) == "True"
    spec = Spec(tuple(map(int, re.findall(r"\d{1,30}", sizes))), dtype)
    if spec.ndim > limits.RANK:
        raise MxdcError("limit", f"{what} has {spec.ndim} dimensions; the limit is {limits.RANK}")
    if Spec(tuple(each or 1 for each in spec.shape), spec.dtype).nbytes >= 1 << 62 or offset + spec.nbytes > size:
        raise MxdcError(
            "bad-file",
            f"{what} is cut short: it ends after {size:,} bytes",
            notes=[f"it declares {shape_text(spec.shape)} {spec.dtype}, which takes {byte_size(spec.nbytes)}"],
        )

    def load() -> Array:
        array = from_buffer(read(), offset, spec._replace(shape=spec.shape[::-1]) if fortran else spec)
        array = array.byteswap() if is_big_endian else array
        return array.T.copy() if fortran else array

    def load_rows(start: int, stop: int) -> Array:
        count = min(stop, spec.shape[0]) - start
        row = spec._replace(shape=spec.shape[1:])
        if fortran:  # The file holds one column after another.
            column = Spec((count,), dtype)
            places = range(start, spec.size, spec.shape[0])
            columns = [from_buffer(read(), offset + place * ITEM_SIZES[dtype], column) for place in places]
            array = np.reshape(columns, (*row.shape[::-1], count)).T.copy()
        else:
            array = from_buffer(read(), offset + start * row.nbytes, spec._replace(shape=(count, *row.shape)))
        return array.byteswap() if is_big_endian else array

    return Stored(spec, load, source, read_rows=load_rows if is_seekable else None)


def read_npy(data: Bytes, name: str) -> Stored:
    return _stored(bytes(data[:_HEADER_BYTES]), len(data), lambda: data, f"`{name}`", name, is_seekable=True)


class _Members:
    def __init__(self, data: Bytes, name: str) -> None:
        self.data = data
        self.archive = ZipArchive(data, name)
        self.name = name
        self.paths = {
            path.removesuffix(".npy"): path
            for path in self.archive.sizes
            if not path.startswith("__MACOSX/")
            if path.endswith(".npy") or self.archive.read(path, len(NPY_MAGIC)) == NPY_MAGIC
        }

    def dense(self, key: str) -> Stored:
        if key not in self.paths:
            raise MxdcError("bad-file", f"`{self.name}` is damaged: a sparse array lacks its part `{key}`")
        path = self.paths[key]
        archive = self.archive
        start = bytes(archive.read(path, _HEADER_BYTES))
        return _stored(start, archive.sizes[path], lambda: archive.read(path), f"`{key}` in `{self.name}`", self.name)

    def sparse(self, prefix: str) -> Stored:
        """Gluon 2 keeps the parts of each in a folder. A file of scipy's is one matrix, and `prefix` is empty."""
        what = f"`{prefix[:-1]}` in `{self.name}`" if prefix else f"`{self.name}`"
        # The header of Gluon's `format` is malformed, so only its last bytes are looked at.
        layout = bytes(self.archive.read(self.paths[prefix + "format"], _HEADER_BYTES)).replace(b"\0", b"")[-3:]
        sizes = self.dense(prefix + "shape").load()
        data = self.dense(prefix + "data")
        if sizes.ndim != 1 or sizes.dtype.kind not in "iu" or not 0 < len(sizes) <= limits.RANK or (sizes < 0).any():
            raise MxdcError("bad-file", f"{what} is damaged: its shape is not a list of sizes")
        is_matrix = prefix + "indptr" in self.paths or layout in (b"coo", b"dia")
        spec = Spec(tuple(sizes.tolist()), data.spec.dtype, CSR if is_matrix else ROW_SPARSE)

        def part(name: str) -> Array:
            return self.dense(prefix + name).load()

        def load() -> Array:
            if not prefix and layout in (b"csc", b"coo", b"bsr", b"dia"):
                return _scipy_matrix(self.data, what)
            return checked_sparse(spec, data.load(), part("indices"), part("indptr") if is_matrix else None, what)

        return Stored(spec, load, self.name)


def _scipy_matrix(data: Bytes, what: str) -> Csr:
    try:
        matrix = scipy_sparse.load_npz(as_file(data))  # it opens no pickles
        if matrix.format in ("csc", "bsr"):
            matrix.check_format()  # converting takes the indices on trust
        return Csr.from_scipy(matrix)
    except (IndexError, KeyError, NotImplementedError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise MxdcError("bad-file", f"{what} is damaged: {error}") from None


def read_npz(data: Bytes, name: str, needed: Container[str] = ()) -> dict[str, Stored] | list[Stored]:
    """Return the arrays by key, or a list of one for a file from `scipy.sparse.save_npz`.

    Non-numeric arrays are left out with a warning, unless they are `needed` or the file has no others.
    """
    members = _Members(data, name)
    if any(path.endswith("data.pkl") for path in members.archive.sizes):
        raise MxdcError("bad-file", f"`{name}` is a PyTorch checkpoint, made of pickles, which mxdc never opens")
    if members.archive.sizes and not members.paths:
        raise MxdcError("bad-file", f"`{name}` is a zip archive that holds no .npy array")

    def is_sparse(prefix: str) -> bool:
        return all(prefix + part in members.paths for part in ("format", "shape", "data"))

    if is_sparse(""):
        return [members.sparse("")]
    arrays = {}
    left_out = {}
    for key in members.paths:
        folder = key.rpartition("/")[0]
        try:
            if not (folder and is_sparse(folder + "/")):
                arrays[key] = members.dense(key)
            elif folder not in arrays:
                arrays[folder] = members.sparse(folder + "/")
        except _NotNumbers as error:
            if key in needed:
                raise
            left_out[key] = error
    if left_out and not arrays:
        raise next(iter(left_out.values()))
    if left_out:
        warn("left-out", f"in `{name}`, what holds no numbers of MXNet's dtypes is left out: {quoted(left_out)}")
    return arrays


def new_member(archive: zipfile.ZipFile, key: str) -> IO[bytes]:
    key = key.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
    return archive.open(key + ".npy", "w", force_zip64=True)


def write_npz(file: BinaryIO, arrays: Mapping[str, Array], keep_sparse: bool = False) -> None:
    """Any name is allowed, unlike with `numpy.savez`. With `keep_sparse`, sparse values take Gluon 2's form."""
    with zipfile.ZipFile(file, "w", allowZip64=True) as archive:
        for name, value in arrays.items():
            parts = {name: value}
            if keep_sparse and isinstance(value, Sparse):
                pieces = {"data": value.data, "indices": value.indices, "shape": np.array(value.shape, np.int64)}
                pieces |= {"indptr": value.indptr} if isinstance(value, Csr) else {}
                pieces["format"] = np.array(value.stype.encode())
                parts = {f"{name}/{part}": piece for part, piece in pieces.items()}
            for key, part in parts.items():
                with new_member(archive, key) as member:
                    np.save(member, to_dense(part), allow_pickle=False)
