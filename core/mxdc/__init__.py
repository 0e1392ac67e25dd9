"""Infer, plan, run, check, draw and export MXNet graphs, without MXNet. docs/library.md is the guide.

Only the names in `__all__` are public. Each loads on first use, so that a command imports just what it needs.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from mxdc.version import VERSION

if TYPE_CHECKING:
    from mxdc.api.backward import BackwardPlan, emulate_mxnet, plan, verify
    from mxdc.api.check import check
    from mxdc.api.diff import diff
    from mxdc.api.export import export
    from mxdc.api.export_torch import export_torch
    from mxdc.api.infer import Inference, infer
    from mxdc.api.model import match_weights, with_input_files
    from mxdc.api.ops import operators
    from mxdc.api.optimize import backends, optimize
    from mxdc.api.params import load_params, save_params
    from mxdc.api.plugins import load_plugin
    from mxdc.api.repair import repair
    from mxdc.api.run import Runner, activations, backward, first_non_finite, profile, run, top_classes
    from mxdc.api.trace import ScriptError, install_mxnet, trace
    from mxdc.api.viz import viz
    from mxdc.arrays import Csr, RowSparse
    from mxdc.compare.result import Comparison, Difference
    from mxdc.compare.stages import Optimization, Stage
    from mxdc.compare.trials import Trial
    from mxdc.compare.verification import Verification
    from mxdc.diagnostics import Diagnostic, MxdcError, MxdcWarning, listening
    from mxdc.exporters.onnx.registry import Call, converts
    from mxdc.exporters.onnx.result import Export
    from mxdc.exporters.onnx.values import Value
    from mxdc.exporters.pytorch.result import GradientTrial, TorchExport
    from mxdc.exporters.registry import Refusal
    from mxdc.formats.images import ImageOptions
    from mxdc.hazards.emulate.gradients import Emulation
    from mxdc.hazards.repair.fixes import Change
    from mxdc.hazards.repair.rounds import Repair
    from mxdc.hazards.rule import Finding, Found, Subject, rule
    from mxdc.ir.shapes import UNKNOWN
    from mxdc.model.model import Model, load, save
    from mxdc.model.tensors import TensorInfo
    from mxdc.ops.base.attributes import attr
    from mxdc.ops.base.context import Given
    from mxdc.ops.base.op import Op
    from mxdc.ops.base.scope import OpError, ShapeScope
    from mxdc.ops.graphs.call import SubgraphOp
    from mxdc.passes.backends.editable import EditableGraph
    from mxdc.passes.backends.editable_node import EditableNode
    from mxdc.passes.backends.extending import Group, Partitioner, graph_pass, partitioner
    from mxdc.render.operators import AttributeInfo, OperatorInfo
    from mxdc.runtime.profile import Cost, Profile
    from mxdc.samples.top_classes import Guess

__version__ = VERSION

_MODULES = {
    "api.backward": ("BackwardPlan", "emulate_mxnet", "plan", "verify"),
    "api.check": ("check",),
    "api.diff": ("diff",),
    "api.export": ("export",),
    "api.export_torch": ("export_torch",),
    "api.infer": ("Inference", "infer"),
    "api.model": ("match_weights", "with_input_files"),
    "api.ops": ("operators",),
    "api.optimize": ("backends", "optimize"),
    "api.params": ("load_params", "save_params"),
    "api.plugins": ("load_plugin",),
    "api.repair": ("repair",),
    "api.run": ("Runner", "activations", "backward", "first_non_finite", "profile", "run", "top_classes"),
    "api.trace": ("ScriptError", "install_mxnet", "trace"),
    "api.viz": ("viz",),
    "arrays": ("Csr", "RowSparse"),
    "compare.result": ("Comparison", "Difference"),
    "compare.stages": ("Optimization", "Stage"),
    "compare.trials": ("Trial",),
    "compare.verification": ("Verification",),
    "diagnostics": ("Diagnostic", "MxdcError", "MxdcWarning", "listening"),
    "formats.images": ("ImageOptions",),
    "hazards.emulate.gradients": ("Emulation",),
    "hazards.repair.fixes": ("Change",),
    "hazards.repair.rounds": ("Repair",),
    "hazards.rule": ("Finding", "Found", "Subject", "rule"),
    "ir.shapes": ("UNKNOWN",),
    "samples.top_classes": ("Guess",),
    "model.model": ("Model", "load", "save"),
    "model.tensors": ("TensorInfo",),
    "exporters.onnx.result": ("Export",),
    "exporters.pytorch.result": ("GradientTrial", "TorchExport"),
    "exporters.onnx.registry": ("Call", "converts"),
    "exporters.onnx.values": ("Value",),
    "exporters.registry": ("Refusal",),
    "ops.base.attributes": ("attr",),
    "ops.base.context": ("Given",),
    "ops.base.op": ("Op",),
    "ops.base.scope": ("OpError", "ShapeScope"),
    "ops.graphs.call": ("SubgraphOp",),
    "passes.backends.editable": ("EditableGraph",),
    "passes.backends.editable_node": ("EditableNode",),
    "passes.backends.extending": ("Group", "Partitioner", "graph_pass", "partitioner"),
    "render.operators": ("AttributeInfo", "OperatorInfo"),
    "runtime.profile": ("Cost", "Profile"),
}

__all__ = [
    "UNKNOWN",
    "AttributeInfo",
    "BackwardPlan",
    "Call",
    "Change",
    "Comparison",
    "Cost",
    "Csr",
    "Diagnostic",
    "Difference",
    "EditableGraph",
    "EditableNode",
    "Emulation",
    "Export",
    "Finding",
    "Found",
    "Given",
    "GradientTrial",
    "Group",
    "Guess",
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
    "Refusal",
    "Repair",
    "RowSparse",
    "Runner",
    "ScriptError",
    "ShapeScope",
    "Stage",
    "SubgraphOp",
    "Subject",
    "TensorInfo",
    "TorchExport",
    "Trial",
    "Value",
    "Verification",
    "activations",
    "attr",
    "backends",
    "backward",
    "check",
    "converts",
    "diff",
    "emulate_mxnet",
    "export",
    "export_torch",
    "first_non_finite",
    "graph_pass",
    "infer",
    "install_mxnet",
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
    "repair",
    "rule",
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
