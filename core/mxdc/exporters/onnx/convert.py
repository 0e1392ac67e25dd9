"""From a graph and its facts to ONNX nodes, collecting all that cannot be exported on the way."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any, cast

from mxdc.arrays import DENSE, Spec, to_dtype
from mxdc.exporters.onnx.builder import Body, Builder, OnnxNode
from mxdc.exporters.onnx.constants import SMALL
from mxdc.exporters.onnx.registry import Call, converter_of
from mxdc.exporters.onnx.values import TINY, Dim, Refusal, Value, fixed
from mxdc.exporters.preparation import operator_label, report_refused
from mxdc.inference.subgraphs import inner_facts
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.shapes import UNKNOWN, Shape, is_known, merge_shapes, shape_text
from mxdc.lazy import np
from mxdc.ops.base.evaluation import evaluate_constant
from mxdc.ops.base.op import Op
from mxdc.ops.base.scope import OpError
from mxdc.ops.tensor.creation import Source


def _obstacle(op: Op) -> str | None:
    """What the operator alone tells."""
    if op.refusal or converter_of(type(op)):
        return op.refusal
    return "draws random numbers in a way that has no converter" if op.random else "has no converter"


def _all_steps(body: Body) -> Iterator[OnnxNode]:
    for step in body.steps:
        yield step
        for inner in step.bodies.values():
            yield from _all_steps(inner)


def refuse_beyond_opset(graph: Graph, body: Body, opset: int) -> None:
    """Names each node that `opset` cannot express, with the nearest opset that can."""
    needs: dict[tuple[str, str], tuple[int, str]] = {}
    for step in _all_steps(body):
        if step.fitting_opset is not None:
            origin = step.origin or (step.op_type, step.name)
            needs[origin] = max(needs.get(origin, (0, "")), (step.fitting_opset, step.op_type))
    refused: dict[tuple[str, str], list[str]] = {}
    for (label, path), (fitting, op_type) in needs.items():
        direction = "later" if fitting > opset else "earlier"
        refused.setdefault((label, f"needs opset {fitting} or {direction}, for its {op_type}"), []).append(path)
    if needs:
        enough, _ = max(needs.values(), key=lambda need: abs(need[0] - opset))
        report_refused(
            graph, refused, "ONNX", f"use --opset {enough}, or export the part before them with --output NODE"
        )


def read_entries(node: Node) -> Sequence[int]:
    converter = converter_of(type(node.op))
    return node.inputs[: converter and converter.reads]


def needed_nodes(graph: Graph) -> list[Node]:
    """What predictions depend on, in order. Labels are not among it."""
    needed = {graph.producers[head].index for head in graph.heads}
    for node in reversed(graph.nodes):
        if node.index in needed and node.inputs:
            needed.update(graph.producers[entry].index for entry in read_entries(node))
    return [node for node in graph.nodes if node.index in needed]


def refuse_unconvertible(graph: Graph) -> None:
    """What can be said without shapes."""
    refused: dict[tuple[str, str], list[str]] = {}
    for node in needed_nodes(graph):
        if node.inputs and (why := _obstacle(node.op)):
            refused.setdefault((operator_label(node.op), why), []).append(node.name)
    report_refused(graph, refused, "ONNX")


def _conformed(value: Value, shape: Shape, dtype: str) -> Value:
    value = value.astype(dtype)
    if {value.ndim, len(shape)} == {0, 1}:
        value = value.reshape((1,) * len(shape))
    merged = merge_shapes(value.shape, shape)
    if merged is None:
        raise Refusal(f"would give the shape {shape_text(value.shape)} in ONNX, and not {shape_text(shape)}")
    value.shape = merged
    return value


class Conversion:
    """`sizes_of` gives the dimensions of an array that is made from nothing, from the values made so far."""

    def __init__(self, builder: Builder, sizes_of: Callable[[Node, Mapping[int, Value]], Sequence[Dim] | None]) -> None:
        self.builder = builder
        self.sizes_of = sizes_of
        self.refused: dict[tuple[str, str], list[str]] = {}
        self._inside: list[Node] = []

    def heads(self, graph: Graph, facts: Facts, variables: Mapping[int, Value]) -> list[Value]:
        """Raises `MxdcError` with every node that cannot be exported."""
        heads = self._graph(graph, facts, variables)
        report_refused(graph, self.refused, "ONNX")
        return heads

    def _graph(self, graph: Graph, facts: Facts, variables: Mapping[int, Value]) -> list[Value]:
        values = dict(variables)
        for node in needed_nodes(graph):
            if node.is_variable:
                continue
            first_step = len(self.builder.steps)
            path = "/".join(each.name for each in (*self._inside, node) if each.name)
            try:
                outputs = self._node(node, facts, values)
                if any(graph.readers[entry] or entry in graph.heads for entry in node.outputs[len(outputs) :]):
                    raise Refusal("has an output in use that only training needs")
            except (Refusal, OpError) as refusal:
                self.refused.setdefault((operator_label(node.op), str(refusal)), []).append(path)
                outputs = [Value(self.builder, facts.shapes[e] or (), facts.dtypes[e]) for e in node.outputs]
            values.update(zip(node.outputs, outputs, strict=False))
            self._name(graph, node, outputs, first_step)
            for step in self.builder.steps[first_step:]:
                step.origin = step.origin or (operator_label(node.op), path)
        return [values[head] for head in graph.heads]

    def _name(self, graph: Graph, node: Node, outputs: Sequence[Value], first_step: int) -> None:
        """The step that gives the first output takes the node's name, and those that lead to it a longer one."""
        if not node.name:
            return
        for entry, value in zip(node.outputs, outputs, strict=False):
            if not value.name and (value.constant is None or value.constant.size > TINY):
                value.name = graph.entry_name(entry)
        for step in self.builder.steps[first_step:]:
            step.name = step.name or (node.name if outputs[0] in step.outputs else f"{node.name}/{step.op_type}")

    def _subgraph(self, node: Node, graph: Graph, facts: Facts, arguments: Sequence[Value]) -> list[Value]:
        self._inside.append(node)
        try:
            variables = {
                variable.entry: value.reshape(1) if (value.shape, facts.shapes[variable.entry]) == ((), (1,)) else value
                for variable, value in zip(graph.arguments, arguments, strict=True)
            }
            return self._graph(graph, facts, variables)
        finally:
            self._inside.pop()

    def _node(self, node: Node, facts: Facts, values: Mapping[int, Value]) -> list[Value]:
        op = node.op
        converter = converter_of(type(node.op))
        inputs = [values[entry] for entry in read_entries(node)]
        if op.refusal:
            raise Refusal(op.refusal)
        has_sparse_input = any(facts.stypes[entry] != DENSE for entry in node.inputs)
        if not has_sparse_input and (folded := self._folded(node, facts, inputs, converter is None)):
            return folded
        if converter is None:
            raise Refusal(_obstacle(op))
        shapes = [facts.shapes[entry] for entry in node.outputs]
        if None in shapes or any(facts.shapes[entry] is None for entry in read_entries(node)):
            if self.refused:  # what an earlier refusal hides is not a cause of its own
                return [Value(self.builder, (), facts.dtypes[entry]) for entry in node.outputs]
            raise Refusal("has a rank that only a run can tell")
        shape = cast(Shape, shapes[0])
        if converter.floats_only and not inputs[0].is_float:
            raise Refusal(f"exports for floats only, and its input is {inputs[0].dtype}")
        if converter.fixed_sizes:
            for value in inputs:
                fixed(value.dims)
        if not node.inputs and UNKNOWN in shape:
            if (sizes := None if self._inside else self.sizes_of(node, values)) is None:
                raise Refusal("has a size that is not proven to follow from an input; give fixed shapes")
            shape = tuple(sizes)
        if op.widens and not (converter.keeps_half or op.view or op.rearranges or op.subgraphs):
            inputs = [value.astype("float32") if value.dtype == "float16" else value for value in inputs]
        subgraphs = [(graph, known) for _, graph, known in inner_facts(node, facts)]
        convert = partial(self._subgraph, node)
        call = Call(op, self.builder, shape, facts.dtypes[node.entry], has_sparse_input, subgraphs, convert)
        result = converter.function(call, *inputs)
        results = [result] if isinstance(result, Value) else result
        return [
            _conformed(value, cast(Shape, known), facts.dtypes[entry])
            for value, known, entry in zip(results, shapes, node.outputs, strict=False)
        ]

    def _folded(self, node: Node, facts: Facts, inputs: Sequence[Value], at_any_size: bool) -> list[Value] | None:
        """The outputs as constants, if they follow from weights and fixed shapes alone."""
        op = node.op
        specs = [spec for entry in node.outputs if (spec := facts.spec(entry))]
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
        if specs[0].size > max(SMALL, replaced) and not at_any_size:
            return None
        if specs[0].nbytes > 1 << 31:
            raise Refusal("would be a constant of more than 2 GiB")
        if isinstance(op, Source):  # its shape may come from its readers
            with np.errstate(all="ignore"):
                values = np.broadcast_to(op.values(specs[0].shape), specs[0].shape)
                return [self.builder.constant(np.asarray(to_dtype(values, specs[0].dtype)))]
        return [self.builder.constant(array) for array in evaluate_constant(op, arrays, specs)]
