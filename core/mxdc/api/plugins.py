"""A user's own operators, converters, rules and backends, from a Python file."""

from __future__ import annotations

import os
import runpy

from mxdc.formats.files import PathLike, no_such_file
from mxdc.plugin_errors import users_code


def load_plugin(path: PathLike) -> None:
    """Execute a Python file, so that what it defines is registered."""
    name = os.fspath(path)
    if not os.path.isfile(name):
        raise no_such_file(name)
    with users_code(f"`{name}`", name):
        runpy.run_path(name, run_name="mxdc_plugin")
