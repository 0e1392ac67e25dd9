"""The stand-in under the name `mxnet`, with the numpy that MXNet's scripts were written for."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

from mxdc.diagnostics import MxdcError
from mxdc.frontend.engine.session import session

STAND_IN = "mxdc.frontend.mxnet"

# MXNet 1.9.1 imports only with numpy below 1.24, so code for it may use these.
_NUMPY_ALIASES = {
    "int": int, "float": float, "bool": bool, "complex": complex, "object": object, "str": str, "unicode": str,
    "float_": np.float64, "NaN": np.nan, "NAN": np.nan, "Inf": np.inf, "infty": np.inf, "PINF": np.inf, "NINF": -np.inf,
    "product": np.prod, "cumproduct": np.cumprod, "round_": np.round, "alltrue": np.all, "sometrue": np.any,
}  # fmt: skip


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


def add_numpy_aliases() -> list[str]:
    """Returns the names that numpy lacked."""
    lacked = [name for name in _NUMPY_ALIASES if name not in vars(np)]
    vars(np).update({name: _NUMPY_ALIASES[name] for name in lacked})
    return lacked


def install(api: int) -> None:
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
    add_numpy_aliases()
    if not any(isinstance(finder, Alias) and finder.name == "mxnet" for finder in sys.meta_path):
        sys.meta_path.insert(0, Alias("mxnet"))
