"""Heavy modules, imported on first use: loading numpy takes longer than inferring a network."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

__all__ = ["LazyModule", "np", "scipy_linalg", "scipy_sparse", "scipy_special"]


class LazyModule(ModuleType):
    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__") and attribute != "__version__":
            raise AttributeError(attribute)  # introspection by tools must not trigger the import
        value = getattr(import_module(self.__name__), attribute)
        setattr(self, attribute, value)
        return value


if TYPE_CHECKING:
    import numpy as np
    import scipy.linalg as scipy_linalg
    import scipy.sparse as scipy_sparse
    import scipy.special as scipy_special
else:
    np = LazyModule("numpy")
    scipy_linalg = LazyModule("scipy.linalg")
    scipy_sparse = LazyModule("scipy.sparse")
    scipy_special = LazyModule("scipy.special")
