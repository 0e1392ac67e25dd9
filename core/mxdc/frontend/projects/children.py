"""The stand-in in a new Python process. This module loads at that Python's start, so it must not import numpy."""

from __future__ import annotations

import atexit
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from mxdc.frontend.tracing import old_names

_STARTUP = os.path.join(os.path.dirname(__file__), "startup")


def child_variables(api: int) -> dict[str, str]:
    """The environment variables with which this environment's Python has the stand-in."""
    others = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry != _STARTUP]
    path = [_STARTUP] if others == [""] else [_STARTUP, *others]  # an empty entry means the current folder
    return {"PYTHONPATH": os.pathsep.join(path), "MXDC_STAND_IN": f"{api}:{sys.prefix}"}


class _FirstUse:
    """An import hook. It loads nothing early, since a script may choose numpy's threads before importing that."""

    def __init__(self, api: int) -> None:
        self._api = api

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == "mxnet":
            from mxdc.frontend.tracing.importing import install

            return install(self._api).find_spec(name)
        spec = PathFinder.find_spec(name) if name == "numpy" else None
        if spec is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_restore(numpy: ModuleType) -> None:
                execute(numpy)
                old_names.restore_numpy(numpy)

            loader.exec_module = execute_and_restore
        return spec


def _advise() -> None:
    """It runs at exit, and not as `sys.excepthook`, since projects replace that."""
    error = getattr(sys, "last_value", None)
    if error is not None and (advice := old_names.advice_for(error)):
        print(f"   = help: {advice}", file=sys.stderr)


def install_on_first_use(api: int) -> None:
    sys.meta_path.insert(0, _FirstUse(api))
    old_names.restore_collections()
    atexit.register(_advise)
