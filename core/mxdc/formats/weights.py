"""Files of weights on their own: reading them, and writing them in any of the three formats."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from mxdc.arrays import Array
from mxdc.diagnostics import MxdcError, quoted, warn
from mxdc.formats.files import PathLike, expanded
from mxdc.formats.npz import write_npz
from mxdc.formats.params import write_params
from mxdc.formats.safetensors import write_safetensors
from mxdc.formats.stored import Stored
from mxdc.formats.values import by_name, load_arrays
from mxdc.formats.writing import write_file

SUFFIXES = (".params", ".npz", ".safetensors")


def load_params(path: PathLike) -> dict[str, Array]:
    """The arrays of a `.params`, `.npz`, `.npy` or `.safetensors` file, in order, under the names that it has.

    An array may be read-only. A sparse one has `data`, `indices` and `to_dense()`, and bfloat16 values arrive as
    float32, exactly.
    """
    return {name: stored.read() for name, stored in load_arrays(path).items()}


def write_arrays(path: PathLike, arrays: dict[str, Stored] | list[Stored]) -> None:
    name = expanded(path)
    suffix = os.path.splitext(name)[1].lower()
    named = by_name(arrays)
    if suffix == ".params":
        write_file(name, lambda file: write_params(file, arrays))
    elif suffix == ".safetensors":
        write_file(name, lambda file: write_safetensors(file, named))
    elif suffix == ".npz":
        if widened := [key for key, stored in named.items() if stored.spec.dtype == "bfloat16"]:
            message = f".npz has no bfloat16, so the same values are written as float32 for {quoted(widened, 3)}"
            warn("widened", message, help=".safetensors keeps bfloat16")
        write_file(name, lambda file: write_npz(file, {key: each.load() for key, each in named.items()}, True))
    else:
        raise MxdcError("usage", f"`{name}` names no format of weights", help=f"end it in {', '.join(SUFFIXES)}")


def save_params(path: PathLike, arrays: Mapping[str, Any]) -> None:
    """Write numpy or sparse arrays as `.params`, `.npz` or `.safetensors`, as the name of the file says."""
    write_arrays(path, {name: Stored.of(value, f"the array `{name}`") for name, value in arrays.items()})
