"""A user's own operators and backends, from a Python file."""

from __future__ import annotations

import os
import runpy
import traceback

from mxdc.diagnostics import MxdcError
from mxdc.formats.files import PathLike, no_such_file


def load_plugin(path: PathLike) -> None:
    """Execute a Python file, so that the operators and backends it defines are registered."""
    name = os.fspath(path)
    if not os.path.isfile(name):
        raise no_such_file(name)
    try:
        runpy.run_path(name, run_name="mxdc_plugin")
    except MxdcError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == name]
        place = f"{name}:{lines[-1]}" if lines else name
        raise MxdcError("plugin", f"`{name}` failed: {type(error).__name__}: {error}", place=place) from error
