"""`export`: a model as an ONNX file, and the proof that it is the same model."""

from __future__ import annotations

import os

from mxdc.diagnostics import MxdcError
from mxdc.exporters.onnx.installed import require_onnx
from mxdc.exporters.onnx.opsets import DEFAULT_OPSET
from mxdc.exporters.onnx.result import Export
from mxdc.formats.files import PathLike
from mxdc.formats.guard import Output
from mxdc.formats.writing import is_stream
from mxdc.hazards.find.output_faults import warn_if_mxnet_differs
from mxdc.model.model import Model


def export(
    model: Model,
    path: PathLike,
    *,
    verify: bool = False,
    seed: int = 0,
    tolerance: float | None = None,
    opset: int = DEFAULT_OPSET,
    keep_layers: bool = False,
    force: bool = False,
) -> Export:
    """Write the model's predictions as an ONNX file. A size that is not known stays dynamic.

    With `verify`, onnxruntime runs the file against our executor, on the given values or on random ones from `seed`.
    `tolerance` is the relative L2 distance that an output may have; by default it follows from the dtypes.
    `opset` is from 11 to 21. BatchNorm is folded into the layer before it, unless `keep_layers`.
    """
    if os.fspath(path).lower().endswith(".py"):
        raise MxdcError(
            "usage", f"`export` writes ONNX, and `{os.fspath(path)}` names Python source", help="use `export_torch`"
        )
    if verify and is_stream(os.fspath(path)):
        raise MxdcError("usage", f"--verify reads the file back, which it cannot do from `{os.fspath(path)}`")
    require_onnx("exporting", "onnx")
    if verify:
        require_onnx("verifying an export", "onnxruntime")
    from mxdc.exporters.onnx.exporting import export_onnx

    output = Output(os.fspath(path), used_files=model.inner.bindings.files, force=force)
    warn_if_mxnet_differs(model.graph, model.inner.facts)
    return export_onnx(model.inner, output, verify, seed, tolerance, opset, keep_layers)
