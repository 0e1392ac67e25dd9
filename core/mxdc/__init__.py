"""Infer, plan, run, check, draw and export MXNet graphs, without MXNet. docs/library.md is the guide.

Only the names in `__all__` are public. Each loads on first use, so that a command imports just what it needs.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mxdc.api.backward import BackwardPlan, plan
    from mxdc.api.check import check
    from mxdc.api.diff import Comparison, diff
    from mxdc.api.emulation import Emulation, emulate_mxnet
    from mxdc.api.export import Export, export
    from mxdc.api.infer import Inference, TensorInfo, infer
    from mxdc.api.model import match_weights, with_input_files
    from mxdc.api.ops import OperatorInfo, operators
    from mxdc.api.optimize import Optimization, backends, optimize
    from mxdc.api.plugins import load_plugin
    from mxdc.api.run import Runner, activations, backward, first_non_finite, profile, run, top_classes
    from mxdc.api.trace import ScriptError, trace
    from mxdc.api.verification import Verification, verify
    from mxdc.api.viz import viz
    from mxdc.diagnostics import Diagnostic, MxdcError, MxdcWarning, listening
    from mxdc.formats.images import ImageOptions
    from mxdc.formats.weights import load_params, save_params
    from mxdc.hazards.rule import Finding
    from mxdc.ir.shapes import UNKNOWN
    from mxdc.model.model import Model, load, save
    from mxdc.ops.base.attributes import attr
    from mxdc.ops.base.context import Given
    from mxdc.ops.base.op import Op
    from mxdc.ops.base.scope import OpError, ShapeScope
    from mxdc.ops.graphs.call import SubgraphOp
    from mxdc.passes.backends.editable import EditableGraph
    from mxdc.passes.backends.editable_node import EditableNode
    from mxdc.passes.backends.extending import Group, Partitioner, graph_pass, partitioner
    from mxdc.runtime.profile import Profile

__version__ = "0.1.0"

_MODULES = {
    "api.backward": ("BackwardPlan", "plan"),
    "api.check": ("check",),
    "api.diff": ("Comparison", "diff"),
    "api.emulation": ("Emulation", "emulate_mxnet"),
    "api.export": ("Export", "export"),
    "api.infer": ("Inference", "TensorInfo", "infer"),
    "api.model": ("match_weights", "with_input_files"),
    "api.ops": ("OperatorInfo", "operators"),
    "api.optimize": ("Optimization", "backends", "optimize"),
    "api.plugins": ("load_plugin",),
    "api.run": ("Runner", "activations", "backward", "first_non_finite", "profile", "run", "top_classes"),
    "api.trace": ("ScriptError", "trace"),
    "api.verification": ("Verification", "verify"),
    "api.viz": ("viz",),
    "diagnostics": ("Diagnostic", "MxdcError", "MxdcWarning", "listening"),
    "formats.images": ("ImageOptions",),
    "formats.weights": ("load_params", "save_params"),
    "hazards.rule": ("Finding",),
    "ir.shapes": ("UNKNOWN",),
    "model.model": ("Model", "load", "save"),
    "ops.base.attributes": ("attr",),
    "ops.base.context": ("Given",),
    "ops.base.op": ("Op",),
    "ops.base.scope": ("OpError", "ShapeScope"),
    "ops.graphs.call": ("SubgraphOp",),
    "passes.backends.editable": ("EditableGraph",),
    "passes.backends.editable_node": ("EditableNode",),
    "passes.backends.extending": ("Group", "Partitioner", "graph_pass", "partitioner"),
    "runtime.profile": ("Profile",),
}

__all__ = [
    "UNKNOWN",
    "BackwardPlan",
    "Comparison",
    "Diagnostic",
    "EditableGraph",
    "EditableNode",
    "Emulation",
    "Export",
    "Finding",
    "Given",
    "Group",
    "ImageOptions",
    "Inference",
    "Model",
    "MxdcError",
    "MxdcWarning",
    "Op",
    "OpError",
    "OperatorInfo",
    "Optimization",
    "Partitioner",
    "Profile",
    "Runner",
    "ScriptError",
    "ShapeScope",
    "SubgraphOp",
    "TensorInfo",
    "Verification",
    "activations",
    "attr",
    "backends",
    "backward",
    "check",
    "diff",
    "emulate_mxnet",
    "export",
    "first_non_finite",
    "graph_pass",
    "infer",
    "listening",
    "load",
    "load_params",
    "load_plugin",
    "match_weights",
    "operators",
    "optimize",
    "partitioner",
    "plan",
    "profile",
    "run",
    "save",
    "save_params",
    "top_classes",
    "trace",
    "verify",
    "viz",
    "with_input_files",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"mxdc.{module}"), name)
        raise AttributeError(f"module 'mxdc' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
