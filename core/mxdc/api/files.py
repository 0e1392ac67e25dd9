"""The files of arrays that the commands read and write besides a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mxdc.formats.guard import DefaultName as DefaultName
from mxdc.formats.stored import Stored
from mxdc.formats.values import load_arrays
from mxdc.formats.writing import is_standard_output as is_standard_output
from mxdc.formats.writing import is_stream as is_stream
from mxdc.formats.writing import write_file


class GivenGradients(NamedTuple):
    heads: Sequence[Stored] | None = None
    initial: Mapping[str, Stored] | None = None


def read_gradients(heads: str | None, initial: str | None) -> GivenGradients:
    return GivenGradients(
        list(load_arrays(heads).values()) if heads else None, load_arrays(initial) if initial else None
    )


def save_arrays(path: str | None, arrays: Mapping[str, Any]) -> None:
    if path is not None:
        from mxdc.formats.npz import write_npz

        write_file(path, lambda file: write_npz(file, arrays))
