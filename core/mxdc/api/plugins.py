"""A user's own operators, converters, rules and backends, from a Python file."""

from __future__ import annotations

import os
import runpy
from contextlib import AbstractContextManager, nullcontext

from mxdc.formats.files import PathLike, no_such_file, read_bytes
from mxdc.plugin_errors import users_code


def _with_mxnet(path: str) -> AbstractContextManager[None]:
    """A file may define its operators as MXNet's `CustomOp`. Others are spared the loading of the stand-in."""
    if b"mxnet" not in bytes(read_bytes(path)):
        return nullcontext()
    from mxdc.frontend.tracing.importing import standing_in

    return standing_in()


def load_plugin(path: PathLike) -> None:
    """Execute a Python file, so that what it defines is registered."""
    name = os.fspath(path)
    if not os.path.isfile(name):
        raise no_such_file(name)
    with users_code(f"`{name}`", name), _with_mxnet(name):
        runpy.run_path(name, run_name="mxdc_plugin")
