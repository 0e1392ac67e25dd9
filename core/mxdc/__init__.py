"""Infer, plan, run, check, draw and export MXNet graphs, without MXNet. docs/library.md is the guide.

Only the names in `__all__` are public. Each loads on first use, so that a command imports just what it needs.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from mxdc.version import VERSION

if TYPE_CHECKING:
    from mxdc.api.backward import BackwardPlan, emulate_mxnet, plan, report_backward, verify
    from mxdc.api.check import check, report_check, rules
    from mxdc.api.diff import diff, file_kind
    from mxdc.api.export import export
    from mxdc.api.export_torch import export_torch
    from mxdc.api.infer import Inference, infer
    from mxdc.api.model import match_weights, with_array_files, with_input_files
    from mxdc.api.ops import operators
    from mxdc.api.optimize import backends, optimize
    from mxdc.api.params import ParamsFile, open_params
    from mxdc.api.plugins import load_plugin
    from mxdc.api.projects import install_mxnet, python_environment, scan
    from mxdc.api.repair import repair
    from mxdc.api.run import (
        Runner,
        RunReport,
        activations,
        backward,
        first_non_finite,
        profile,
        report_run,
        run,
        top_classes,
    )
    from mxdc.api.samples import Samples, load_samples, run_samples
    from mxdc.api.save import as_checkpoint
    from mxdc.api.trace import ScriptError, report_trace, trace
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
    from mxdc.exporters.pytorch.draft import Operand
    from mxdc.exporters.pytorch.registry import TorchCall, converts_to_torch
    from mxdc.exporters.pytorch.result import GradientTrial, TorchExport
    from mxdc.exporters.registry import Refusal
    from mxdc.formats.images import ImageOptions
    from mxdc.formats.tables import TableOptions
    from mxdc.formats.weights import load_params, save_params
    from mxdc.frontend.projects.scanning import MissingName, ScanReport, UnreadFile
    from mxdc.hazards.coverage import CheckReport
    from mxdc.hazards.emulate.gradients import Emulation
    from mxdc.hazards.observe.interpreter import Interpreter
    from mxdc.hazards.repair.fixes import Change
    from mxdc.hazards.repair.rounds import Repair
    from mxdc.hazards.rule import Finding, Found, Rule, Subject, rule
    from mxdc.ir.shapes import UNKNOWN
    from mxdc.model.missing import NeededInput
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
    from mxdc.render.backward import BackwardReport
    from mxdc.render.operators import AttributeInfo, OperatorInfo
    from mxdc.render.trace import TracedModel, TraceReport
    from mxdc.runs.inner_gradients import LayerGradient
    from mxdc.runs.options import RunOptions
    from mxdc.runtime.profile import Cost, Profile
    from mxdc.samples.report import SampleReport
    from mxdc.samples.top_classes import Guess

__version__ = VERSION

_MODULES = {
    "api.backward": ("BackwardPlan", "emulate_mxnet", "plan", "report_backward", "verify"),
    "api.check": ("check", "report_check", "rules"),
    "api.diff": ("diff", "file_kind"),
    "api.export": ("export",),
    "api.export_torch": ("export_torch",),
    "api.infer": ("Inference", "infer"),
    "api.model": ("match_weights", "with_array_files", "with_input_files"),
    "api.ops": ("operators",),
    "api.optimize": ("backends", "optimize"),
    "api.params": ("ParamsFile", "open_params"),
    "api.plugins": ("load_plugin",),
    "api.projects": ("install_mxnet", "python_environment", "scan"),
    "api.repair": ("repair",),
    "api.run": (
        "RunReport",
        "Runner",
        "activations",
        "backward",
        "first_non_finite",
        "profile",
        "report_run",
        "run",
        "top_classes",
    ),
    "api.samples": ("Samples", "load_samples", "run_samples"),
    "api.save": ("as_checkpoint",),
    "api.trace": ("ScriptError", "report_trace", "trace"),
    "api.viz": ("viz",),
    "arrays": ("Csr", "RowSparse"),
    "compare.result": ("Comparison", "Difference"),
    "compare.stages": ("Optimization", "Stage"),
    "compare.trials": ("Trial",),
    "compare.verification": ("Verification",),
    "diagnostics": ("Diagnostic", "MxdcError", "MxdcWarning", "listening"),
    "exporters.onnx.registry": ("Call", "converts"),
    "exporters.onnx.result": ("Export",),
    "exporters.onnx.values": ("Value",),
    "exporters.pytorch.draft": ("Operand",),
    "exporters.pytorch.registry": ("TorchCall", "converts_to_torch"),
    "exporters.pytorch.result": ("GradientTrial", "TorchExport"),
    "exporters.registry": ("Refusal",),
    "formats.images": ("ImageOptions",),
    "formats.tables": ("TableOptions",),
    "formats.weights": ("load_params", "save_params"),
    "frontend.projects.scanning": ("MissingName", "ScanReport", "UnreadFile"),
    "hazards.coverage": ("CheckReport",),
    "hazards.emulate.gradients": ("Emulation",),
    "hazards.observe.interpreter": ("Interpreter",),
    "hazards.repair.fixes": ("Change",),
    "hazards.repair.rounds": ("Repair",),
    "hazards.rule": ("Finding", "Found", "Rule", "Subject", "rule"),
    "ir.shapes": ("UNKNOWN",),
    "model.missing": ("NeededInput",),
    "model.model": ("Model", "load", "save"),
    "model.tensors": ("TensorInfo",),
    "ops.base.attributes": ("attr",),
    "ops.base.context": ("Given",),
    "ops.base.op": ("Op",),
    "ops.base.scope": ("OpError", "ShapeScope"),
    "ops.graphs.call": ("SubgraphOp",),
    "passes.backends.editable": ("EditableGraph",),
    "passes.backends.editable_node": ("EditableNode",),
    "passes.backends.extending": ("Group", "Partitioner", "graph_pass", "partitioner"),
    "render.backward": ("BackwardReport",),
    "render.operators": ("AttributeInfo", "OperatorInfo"),
    "render.trace": ("TraceReport", "TracedModel"),
    "runs.inner_gradients": ("LayerGradient",),
    "runs.options": ("RunOptions",),
    "runtime.profile": ("Cost", "Profile"),
    "samples.report": ("SampleReport",),
    "samples.top_classes": ("Guess",),
}

__all__ = [
    "UNKNOWN",
    "AttributeInfo",
    "BackwardPlan",
    "BackwardReport",
    "Call",
    "Change",
    "CheckReport",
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
    "Interpreter",
    "LayerGradient",
    "MissingName",
    "Model",
    "MxdcError",
    "MxdcWarning",
    "NeededInput",
    "Op",
    "OpError",
    "Operand",
    "OperatorInfo",
    "Optimization",
    "ParamsFile",
    "Partitioner",
    "Profile",
    "Refusal",
    "Repair",
    "RowSparse",
    "Rule",
    "RunOptions",
    "RunReport",
    "Runner",
    "SampleReport",
    "Samples",
    "ScanReport",
    "ScriptError",
    "ShapeScope",
    "Stage",
    "SubgraphOp",
    "Subject",
    "TableOptions",
    "TensorInfo",
    "TorchCall",
    "TorchExport",
    "TraceReport",
    "TracedModel",
    "Trial",
    "UnreadFile",
    "Value",
    "Verification",
    "activations",
    "as_checkpoint",
    "attr",
    "backends",
    "backward",
    "check",
    "converts",
    "converts_to_torch",
    "diff",
    "emulate_mxnet",
    "export",
    "export_torch",
    "file_kind",
    "first_non_finite",
    "graph_pass",
    "infer",
    "install_mxnet",
    "listening",
    "load",
    "load_params",
    "load_plugin",
    "load_samples",
    "match_weights",
    "open_params",
    "operators",
    "optimize",
    "partitioner",
    "plan",
    "profile",
    "python_environment",
    "repair",
    "report_backward",
    "report_check",
    "report_run",
    "report_trace",
    "rule",
    "rules",
    "run",
    "run_samples",
    "save",
    "save_params",
    "scan",
    "top_classes",
    "trace",
    "verify",
    "viz",
    "with_array_files",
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
