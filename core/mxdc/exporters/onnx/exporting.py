"""The steps of an export to ONNX, in order."""

from __future__ import annotations

from collections.abc import Sequence

from mxdc.arrays import DENSE
from mxdc.compare.tolerances import check_tolerance
from mxdc.compare.trials import refuse_too_large_to_verify, trial_models, try_export
from mxdc.exporters.onnx.convert import OnnxConversion, needed_nodes
from mxdc.exporters.onnx.document import build_document
from mxdc.exporters.onnx.opsets import check_opset
from mxdc.exporters.onnx.result import Export
from mxdc.exporters.onnx.values import Value
from mxdc.exporters.preparation import prepare, with_batch_freed
from mxdc.formats.guard import Output
from mxdc.ir.shapes import to_optional
from mxdc.model.state import ModelState
from mxdc.model.tensors import TensorInfo


def export_onnx(
    model: ModelState, output: Output, verify: bool, seed: int, tolerance: float | None, opset: int, keep_layers: bool
) -> Export:
    check_opset(opset)
    output.check()
    check_tolerance(tolerance)
    model = with_batch_freed(model)
    prepared = prepare(model, needed_nodes(model.graph), OnnxConversion)
    document = build_document(prepared, opset, keep_layers)
    if verify:
        from mxdc.exporters.onnx.running import WEIGHT_COPIES

        models = trial_models(model, prepared.shapes_only, prepared.sizes)
        refuse_too_large_to_verify(models, (WEIGHT_COPIES - 1) * document.weight_bytes)
    files = document.write(output, opset)
    trials = []
    if verify:
        from mxdc.exporters.onnx.proof import OnnxCandidate
        from mxdc.exporters.onnx.running import OnnxFile

        exported = OnnxCandidate(model.graph, OnnxFile(output.path), [value.name for value in document.inputs])
        trials = try_export(models, exported, seed, tolerance)

    def described(values: Sequence[Value]) -> dict[str, TensorInfo]:
        return {document.names[value]: TensorInfo(to_optional(value.shape), value.dtype, DENSE) for value in values}

    inputs = described(document.inputs)
    outputs = described(document.outputs)
    operators = dict(document.operators.most_common())
    return Export(files, inputs, outputs, opset, operators, document.weight_bytes, trials)
