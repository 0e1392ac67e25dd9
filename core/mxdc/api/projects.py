"""Whole projects that were written for MXNet: running them, and finding what they need."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Literal

from mxdc.diagnostics import MxdcError
from mxdc.formats.files import PathLike
from mxdc.gc_pause import without_gc

if TYPE_CHECKING:
    from mxdc.frontend.projects.scanning import ScanReport


def _checked(api: int) -> int:
    if api not in (1, 2):
        raise MxdcError("usage", f"api must be 1 or 2, but is {api!r}")
    return api


def install_mxnet(api: Literal[1, 2] = 1) -> None:
    """Make `import mxnet` give the stand-in for the rest of the process, as MXNet 1.x or 2.0. Nothing is traced."""
    from mxdc.frontend.tracing.importing import install

    install(_checked(api))


def python_environment(api: Literal[1, 2] = 1) -> dict[str, str]:
    """Return environment variables with which `sys.executable`, and the Pythons that it starts, have the stand-in."""
    from mxdc.frontend.projects.children import child_variables

    return os.environ | child_variables(_checked(api))


@without_gc
def scan(*paths: PathLike) -> ScanReport:
    """List the MXNet names that these scripts, notebooks and folders use and the stand-in lacks. Nothing is run."""
    from mxdc.frontend.projects.scanning import scan_paths

    return scan_paths([os.fspath(path) for path in paths])
