"""Builds the ONNX document that computes a model."""

from __future__ import annotations

from mxdc.arrays import DENSE, to_dense, to_dtype
from mxdc.diagnostics import note, quoted
from mxdc.exporters.onnx.builder import Body, Builder
from mxdc.exporters.onnx.convert import OnnxConversion, needed_nodes, refuse_beyond_opset
from mxdc.exporters.onnx.folding import with_layers_folded
from mxdc.exporters.onnx.values import Value
from mxdc.exporters.onnx.writing import Document, pruned
from mxdc.exporters.preparation import Prepared
from mxdc.ir.shapes import UNKNOWN


def build_document(prepared: Prepared, opset: int, keep_layers: bool) -> Document:
    shapes_only, inputs, sizes = prepared
    facts = shapes_only.facts
    graph = shapes_only.graph
    builder = Builder(opset)
    variables = [node for node in needed_nodes(graph) if node.is_variable]
    if sparse := [node.name for node in variables if facts.stypes[node.entry] != DENSE]:
        note("dense", f"ONNX gets {quoted(sparse)} in dense form")

    values: dict[int, Value] = {}
    by_name: dict[str, Value] = {}  # variables of one name are one variable
    for node in variables:
        dtype = facts.dtypes[node.entry]
        stored = shapes_only.bindings.weights.get(node.name)
        if node.name not in by_name and stored is None:
            by_name[node.name] = Value(builder, facts.shapes[node.entry] or (), dtype, node.name)
        elif node.name not in by_name and stored is not None:
            by_name[node.name] = builder.constant(to_dtype(to_dense(stored.load()), dtype), name=node.name)
        values[node.entry] = by_name[node.name]

    arguments = {values[node.entry]: (node.name, node.entry) for node in inputs}
    results: dict[Value, tuple[str, int]] = {}
    conversion = OnnxConversion(builder, sizes)
    heads = conversion.walk(graph, facts, values)
    conversion.report(graph, conversion.refused)
    for value, name, entry in zip(heads, shapes_only.output_names, graph.heads, strict=True):
        is_input = value in arguments and name == value.name  # ONNX lets an input be an output under its own name
        is_own = value.constant is None and value not in arguments and value not in results
        results[value if is_input or is_own else builder.copy(value)] = name, entry
    ends = arguments | results
    size_names = {
        value: [sizes.name((entry, axis), name) if size is UNKNOWN else "" for axis, size in enumerate(value.shape)]
        for value, (name, entry) in ends.items()
    }
    body = pruned(Body(list(arguments), builder.steps, list(results)), set())
    refuse_beyond_opset(graph, body, opset)
    if not keep_layers:
        body = with_layers_folded(body)
    return Document(body, {value: name for value, (name, _) in ends.items()}, size_names)
