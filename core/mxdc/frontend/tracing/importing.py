"""The stand-in under the name `mxnet`, with the numpy that MXNet's scripts were written for."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

from mxdc.diagnostics import MxdcError
from mxdc.frontend.engine.session import session
from mxdc.frontend.tracing.old_names import restore_collections, restore_numpy

STAND_IN = "mxdc.frontend.mxnet"


class Alias:
    """An import hook that answers `NAME` and `NAME.a.b` with the stand-in's own modules, never with copies."""

    def __init__(self, name: str) -> None:
        self.name = name

    def owns(self, module: str) -> bool:
        return module == self.name or module.startswith(self.name + ".")

    def find_spec(self, module: str, *_: object) -> ModuleSpec | None:
        if not self.owns(module):
            return None
        found: Any = import_module(STAND_IN)
        try:
            for part in module[len(self.name) :].split(".")[1:]:
                found = getattr(found, part)
        except AttributeError as error:
            raise ModuleNotFoundError(str(error), name=module) from None
        if not isinstance(found, ModuleType):
            raise ModuleNotFoundError(f"`{module}` is not a module", name=module)
        return ModuleSpec(module, self, loader_state=found, is_package=True)  # type: ignore[arg-type]

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        assert placeholder.__spec__ is not None
        sys.modules[placeholder.__name__] = placeholder.__spec__.loader_state


def install(api: int) -> Alias:
    imported = sys.modules.get("mxnet")
    if imported is not None and imported.__name__ != STAND_IN:
        raise MxdcError(
            "usage", "another `mxnet` has been imported already", help="call install_mxnet() before the first import"
        )
    process = session.process
    if api != process.api:
        if process.api_is_fixed:
            raise MxdcError("usage", f"the stand-in is in use with api={process.api} already")
        process.api = api
        session.set_numpy(api == 2, api == 2, session.default_dtype)
    process.api_is_fixed = True
    restore_numpy(np)
    restore_collections()
    installed = [finder for finder in sys.meta_path if isinstance(finder, Alias) and finder.name == "mxnet"]
    if not installed:
        installed.append(Alias("mxnet"))
        sys.meta_path.insert(0, installed[0])
    return installed[0]


@contextmanager
def standing_in() -> Iterator[None]:
    """Within this, `import mxnet` gives the stand-in, and numpy and `collections` have their old names."""
    alias = Alias("mxnet")
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if alias.owns(name)}
    sys.meta_path.insert(0, alias)
    undoing = restore_numpy(np), restore_collections()
    try:
        yield
    finally:
        for undo in undoing:
            undo()
        sys.meta_path.remove(alias)
        for name in list(filter(alias.owns, sys.modules)):
            del sys.modules[name]
        sys.modules.update(hidden)
