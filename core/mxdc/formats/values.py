"""Any file of arrays, recognised by its first bytes and never by its name."""

from __future__ import annotations

import os
from collections.abc import Container

from mxdc.diagnostics import MxdcError
from mxdc.formats import sniff
from mxdc.formats.files import Bytes, PathLike, read_bytes
from mxdc.formats.params import read_params
from mxdc.formats.stored import Stored


def read_arrays(data: Bytes, name: str, needed: Container[str] = ()) -> dict[str, Stored] | list[Stored]:
    """Return the arrays by key, keeping `arg:` and `aux:` prefixes, or a list if the file has no names.

    An `.npz` may hold text as well, which is an error only under a key that is `needed`.
    """
    if sniff.is_safetensors(data):  # first, since a header of 274 bytes begins like a .params file
        from mxdc.formats.safetensors import read_safetensors

        return read_safetensors(data, name)
    if data[:8] == sniff.PARAMS_MAGIC[: len(data)] and len(data):
        return read_params(data, name)
    if data[:6] == sniff.NPY_MAGIC or data[:4] in sniff.ZIP_MAGICS:
        from mxdc.formats.npz import read_npy, read_npz

        return [read_npy(data, name)] if data[:6] == sniff.NPY_MAGIC else read_npz(data, name, needed)
    sniff.refuse_impostor(data, name, "a file of arrays")
    if sniff.text_start(data).startswith(b"{"):
        message = f"`{name}` is JSON, not a file of weights"
        raise MxdcError("bad-file", message, help=sniff.SWAPPED)
    message = f"`{name}` is not a .params, .npz, .npy or .safetensors file: it starts with {bytes(data[:8])!r}"
    raise MxdcError("bad-file", message)


def by_name(arrays: dict[str, Stored] | list[Stored]) -> dict[str, Stored]:
    """Unnamed arrays get numpy's names for them."""
    return arrays if isinstance(arrays, dict) else {f"arr_{index}": array for index, array in enumerate(arrays)}


def load_arrays(path: PathLike) -> dict[str, Stored]:
    return by_name(read_arrays(read_bytes(path), os.fspath(path)))


def without_role(key: str) -> str:
    return key[4:] if key.startswith(("arg:", "aux:")) else key


def without_prefixes(arrays: dict[str, Stored]) -> dict[str, Stored]:
    return {without_role(key): array for key, array in arrays.items()}
