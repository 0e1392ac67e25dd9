"""Infer, plan, run, check, draw and export MXNet graphs, without MXNet. docs/library.md is the guide.

Only the names in `__all__` are public. Each loads on first use, so that a command imports just what it needs.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mxdc.api.checking import check
    from mxdc.api.classes import top_classes
    from mxdc.api.comparing import Comparison, diff
    from mxdc.api.drawing import viz
    from mxdc.api.emulation import Emulation, emulate_mxnet
    from mxdc.api.execution import Runner, backward, run
    from mxdc.api.exporting import Export, export
    from mxdc.api.inference import Inference, TensorInfo, infer
    from mxdc.api.inputs import with_input_files
    from mxdc.api.matching import match_weights
    from mxdc.api.model import Model, load, save
    from mxdc.api.operators import OperatorInfo, operators
    from mxdc.api.optimization import Optimization, backends, optimize
    from mxdc.api.planning import BackwardPlan, plan
    from mxdc.api.plugins import load_plugin
    from mxdc.api.profile import Profile, profile
    from mxdc.api.tracing import ScriptError, trace
    from mxdc.api.verification import Verification, verify
    from mxdc.api.watching import activations, first_non_finite
    from mxdc.api.weights import load_params, save_params
    from mxdc.diagnostics import Diagnostic, MxdcError, MxdcWarning, listening
    from mxdc.formats.images import ImageOptions
    from mxdc.hazards.rule import Finding
    from mxdc.ir.shapes import UNKNOWN
    from mxdc.ops.attributes import attr
    from mxdc.ops.context import Given
    from mxdc.ops.op import Op
    from mxdc.ops.scope import OpError, ShapeScope
    from mxdc.ops.subgraph import SubgraphOp
    from mxdc.passes.editable import EditableGraph
    from mxdc.passes.editable_node import EditableNode
    from mxdc.passes.extending import Group, Partitioner, graph_pass, partitioner

__version__ = "0.1.0"

_MODULES = {
    "api.checking": ("check",),
    "api.classes": ("top_classes",),
    "api.comparing": ("Comparison", "diff"),
    "api.drawing": ("viz",),
    "api.emulation": ("Emulation", "emulate_mxnet"),
    "api.execution": ("Runner", "backward", "run"),
    "api.exporting": ("Export", "export"),
    "api.inference": ("Inference", "TensorInfo", "infer"),
    "api.inputs": ("with_input_files",),
    "api.matching": ("match_weights",),
    "api.model": ("Model", "load", "save"),
    "api.operators": ("OperatorInfo", "operators"),
    "api.optimization": ("Optimization", "backends", "optimize"),
    "api.planning": ("BackwardPlan", "plan"),
    "api.plugins": ("load_plugin",),
    "api.profile": ("Profile", "profile"),
    "api.tracing": ("ScriptError", "trace"),
    "api.verification": ("Verification", "verify"),
    "api.watching": ("activations", "first_non_finite"),
    "api.weights": ("load_params", "save_params"),
    "diagnostics": ("Diagnostic", "MxdcError", "MxdcWarning", "listening"),
    "formats.images": ("ImageOptions",),
    "hazards.rule": ("Finding",),
    "ir.shapes": ("UNKNOWN",),
    "ops.attributes": ("attr",),
    "ops.context": ("Given",),
    "ops.op": ("Op",),
    "ops.scope": ("OpError", "ShapeScope"),
    "ops.subgraph": ("SubgraphOp",),
    "passes.editable": ("EditableGraph",),
    "passes.editable_node": ("EditableNode",),
    "passes.extending": ("Group", "Partitioner", "graph_pass", "partitioner"),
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
