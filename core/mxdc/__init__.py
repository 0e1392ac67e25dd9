"""Infer, plan, run, check, draw and export MXNet graphs, without MXNet. docs/library.md is the guide.

Only the names in `__all__` are public. Each loads on first use, so that a command imports just what it needs.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mxdc.api.execution import Runner, backward, run
    from mxdc.api.inference import Inference, TensorInfo, infer
    from mxdc.api.model import Model, load, save
    from mxdc.api.planning import BackwardPlan, plan
    from mxdc.diagnostics import Diagnostic, MxdcError, MxdcWarning, listening
    from mxdc.ir.shapes import UNKNOWN
    from mxdc.ops.attributes import attr
    from mxdc.ops.context import Given
    from mxdc.ops.op import Op
    from mxdc.ops.scope import OpError, ShapeScope

__version__ = "0.1.0"

_MODULES = {
    "api.execution": ("Runner", "backward", "run"),
    "api.inference": ("Inference", "TensorInfo", "infer"),
    "api.model": ("Model", "load", "save"),
    "api.planning": ("BackwardPlan", "plan"),
    "diagnostics": ("Diagnostic", "MxdcError", "MxdcWarning", "listening"),
    "ir.shapes": ("UNKNOWN",),
    "ops.attributes": ("attr",),
    "ops.context": ("Given",),
    "ops.op": ("Op",),
    "ops.scope": ("OpError", "ShapeScope"),
}

__all__ = [
    "UNKNOWN",
    "BackwardPlan",
    "Diagnostic",
    "Given",
    "Inference",
    "Model",
    "MxdcError",
    "MxdcWarning",
    "Op",
    "OpError",
    "Runner",
    "ShapeScope",
    "TensorInfo",
    "attr",
    "backward",
    "infer",
    "listening",
    "load",
    "plan",
    "run",
    "save",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"mxdc.{module}"), name)
        raise AttributeError(f"module 'mxdc' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
