"""Converts a graph's nodes to ONNX nodes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

from mxdc.arrays import DENSE, Spec, to_dtype
from mxdc.compare.dynamic_sizes import DynamicSizes
from mxdc.exporters.conversion import UNPROVEN_SIZE, Conversion, Refused, operator_label
from mxdc.exporters.onnx.builder import Body, Builder, OnnxNode
from mxdc.exporters.onnx.constants import SMALL
from mxdc.exporters.onnx.registry import CONVERTERS, Call
from mxdc.exporters.onnx.values import TINY, Dim, Value
from mxdc.exporters.registry import Converter, Refusal
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.shapes import UNKNOWN, Shape, is_known, merge_shapes, shape_text
from mxdc.lazy import np
from mxdc.ops.base.evaluation import evaluate_constant
from mxdc.ops.base.op import Op
from mxdc.ops.tensor.creation import Source


def _all_steps(body: Body) -> Iterator[OnnxNode]:
    for step in body.steps:
        yield step
        for inner in step.bodies.values():
            yield from _all_steps(inner)


def refuse_beyond_opset(graph: Graph, body: Body, opset: int) -> None:
    """Refuse each node that `opset` cannot express, and name the nearest opset that can."""
    needs: dict[tuple[str, str], tuple[int, str]] = {}
    for step in _all_steps(body):
        if step.fitting_opset is not None:
            origin = step.origin or (step.op_type, step.name)
            needs[origin] = max(needs.get(origin, (0, "")), (step.fitting_opset, step.op_type))
    refused: Refused = {}
    for (label, path), (fitting, op_type) in needs.items():
        direction = "later" if fitting > opset else "earlier"
        refused.setdefault((label, f"needs opset {fitting} or {direction}, for its {op_type}"), []).append(path)
    if needs:
        enough, _ = max(needs.values(), key=lambda need: abs(need[0] - opset))
        advice = f"use --opset {enough}, or export the part before them with --output NODE"
        OnnxConversion.report(graph, refused, advice)


def needed_nodes(graph: Graph) -> list[Node]:
    """Return the nodes that the predictions depend on, in order. Labels are not among them."""
    needed = {graph.producers[head].index for head in graph.heads}
    for node in reversed(graph.nodes):
        if node.index in needed and node.inputs:
            needed.update(graph.producers[entry].index for entry in OnnxConversion.read_entries(node))
    return [node for node in graph.nodes if node.index in needed]


def _reads_sparse(node: Node, facts: Facts) -> bool:
    return any(facts.stypes[entry] != DENSE for entry in node.inputs)


def _conformed(value: Value, shape: Shape, dtype: str) -> Value:
    value = value.astype(dtype)
    if {value.ndim, len(shape)} == {0, 1}:
        value = value.reshape((1,) * len(shape))
    merged = merge_shapes(value.shape, shape)
    if merged is None:
        raise Refusal(f"would give the shape {shape_text(value.shape)} in ONNX, and not {shape_text(shape)}")
    value.shape = merged
    return value


class OnnxConversion(Conversion[Value]):
    target = "ONNX"
    receiver = "the ONNX file"
    missing_output = "has an output in use that only training needs"
    converters = CONVERTERS

    def __init__(self, builder: Builder, sizes: DynamicSizes) -> None:
        super().__init__()
        self.builder = builder
        self.sizes = sizes

    @classmethod
    def obstacle(cls, op: Op) -> str | None:
        why = super().obstacle(op)
        return "draws random numbers in a way that has no converter" if why and op.random and not op.refusal else why

    def _order(self, graph: Graph) -> list[Node]:
        return needed_nodes(graph)

    def _left_out(self, node: Node, facts: Facts, values: Mapping[int, Value], reason: str) -> list[Value]:
        return [Value(self.builder, facts.shapes[entry] or (), facts.dtypes[entry]) for entry in node.outputs]

    def _visit(self, graph: Graph, node: Node, facts: Facts, values: Mapping[int, Value]) -> list[Value]:
        """The step that gives the first output takes the node's name, and those that lead to it take longer ones."""
        first_step = len(self.builder.steps)
        outputs = super()._visit(graph, node, facts, values)
        for step in self.builder.steps[first_step:]:
            step.origin = step.origin or (operator_label(node.op), self._path(node))
            if node.name and not step.name:
                step.name = node.name if outputs[0] in step.outputs else f"{node.name}/{step.op_type}"
        for entry, value in zip(node.outputs, outputs, strict=False):
            if node.name and not value.name and (value.constant is None or value.constant.size > TINY):
                value.name = graph.entry_name(entry)
        return outputs

    def _walk_inside(self, node: Node, graph: Graph, facts: Facts, arguments: Sequence[Value]) -> list[Value]:
        arguments = [
            value.reshape(1) if (value.shape, facts.shapes[variable.entry]) == ((), (1,)) else value
            for variable, value in zip(graph.arguments, arguments, strict=True)
        ]
        return super()._walk_inside(node, graph, facts, arguments)

    def _convert(self, node: Node, facts: Facts, values: Mapping[int, Value]) -> list[Value]:
        return self._folded(node, facts, values) or super()._convert(node, facts, values)

    def _apply(self, converter: Converter, node: Node, facts: Facts, values: Mapping[int, Value]) -> list[Value]:
        op = node.op
        inputs = [values[entry] for entry in self.read_entries(node)]
        if op.widens and not (converter.keeps_half or op.view or op.rearranges or op.subgraphs):
            inputs = [value.astype("float32") if value.dtype == "float16" else value for value in inputs]
        shape = facts.shapes[node.entry] or ()
        if not node.inputs:
            shape = tuple(
                self._dynamic_size(node, axis, values) if size is UNKNOWN else size for axis, size in enumerate(shape)
            )
        subgraphs = self._subgraphs(node, facts)
        convert = partial(self._walk_inside, node)
        call = Call(op, shape, facts.dtypes[node.entry], subgraphs, convert, self.builder, _reads_sparse(node, facts))
        result = converter.function(call, *inputs)
        results = [result] if isinstance(result, Value) else result
        return [
            _conformed(value, facts.shapes[entry] or (), facts.dtypes[entry])
            for value, entry in zip(results, node.outputs, strict=False)
        ]

    def _dynamic_size(self, node: Node, axis: int, values: Mapping[int, Value]) -> Dim:
        """A node without inputs takes a dynamic size from a value that was converted before it."""
        if self._inside or (source := self.sizes.source((node.entry, axis), values)) is None:
            raise Refusal(UNPROVEN_SIZE)
        (entry, source_axis), factor = source
        return values[entry].dims[source_axis] * factor

    def _folded(self, node: Node, facts: Facts, values: Mapping[int, Value]) -> list[Value] | None:
        """Return the outputs as constants, if they follow from weights and fixed shapes alone."""
        op = node.op
        inputs = [values[entry] for entry in self.read_entries(node)]
        specs = [spec for entry in node.outputs if (spec := facts.spec(entry))]
        if op.refusal or _reads_sparse(node, facts):
            return None
        if op.random or op.subgraphs or op.in_int8 or len(specs) < len(op.outputs) or len(inputs) < len(node.inputs):
            return None
        arrays: list[Any] = []
        for slot, value in zip(op.inputs, inputs, strict=True):
            if value.constant is not None:
                arrays.append(value.constant)
            elif slot in op.unread and is_known(value.shape):
                arrays.append(Spec(value.shape, value.dtype))
            else:
                return None
        replaced = sum(prod(value.shape) for value in inputs if value.constant is not None)
        if specs[0].size > max(SMALL, replaced) and self.converters.find(type(op)):
            return None
        if specs[0].nbytes > 1 << 31:
            raise Refusal("would be a constant of more than 2 GiB")
        if isinstance(op, Source):  # its shape may come from its readers
            with np.errstate(all="ignore"):
                array = np.broadcast_to(op.values(specs[0].shape), specs[0].shape)
                return [self.builder.constant(np.asarray(to_dtype(array, specs[0].dtype)))]
        return [self.builder.constant(array) for array in evaluate_constant(op, arrays, specs)]
