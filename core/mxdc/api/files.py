"""Writing a run's results."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mxdc.formats.files import PathLike
from mxdc.formats.writing import write_file


def save_arrays(path: PathLike | None, arrays: Mapping[str, Any]) -> None:
    """Write outputs or gradients as an `.npz` file, as `-o` does."""
    if path is not None:
        from mxdc.formats.npz import write_npz

        write_file(path, lambda file: write_npz(file, arrays))
