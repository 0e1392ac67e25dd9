"""From a graph that MXNet quantized back to one in floats."""

from __future__ import annotations

from typing import NoReturn

from mxdc.diagnostics import MxdcError, note
from mxdc.ir.builder import Rewriter, extract
from mxdc.ir.graph import Node
from mxdc.lazy import np
from mxdc.ops.base.registry import make
from mxdc.ops.int8.conversions import QuantizeV2
from mxdc.ops.int8.layers import IntegerLayer
from mxdc.ops.int8.scales import HALF_LEVELS, WHOLE_LEVELS, Quantizing
from mxdc.passes.backends.job import Job, NewWeights
from mxdc.passes.inline import inline_subgraphs


def _refuse(node: Node, why: str) -> NoReturn:
    raise MxdcError("cannot-dequantize", f"`{node.name}` {why}")


class _Floats:
    """In `new`, each quantized entry stands for its real values. Ranges have no counterpart."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.new = Rewriter(job.graph)
        self.weights = NewWeights(job)
        self._restored: dict[int, int] = {}
        self._quantized: set[int] = set()

    def _stored(self, node: Node, index: int, low: int) -> int:
        """Return a weight in bytes, which `mx.contrib.quantization` rounded to integer levels."""
        variable = self.job.graph.producers[node.inputs[index]]
        levels, *ends = (self.job.constant(node.inputs[place]) for place in (index, low, low + 1))
        if levels is None or any(end is None for end in ends):
            _refuse(node, f"reads the bytes of `{variable.name}`, but the weights lack them or their range")
        if variable.entry not in self._restored:
            step = np.abs(np.array(ends)).max() / WHOLE_LEVELS[levels.dtype.name]
            name, op = self.weights.add(variable.name.removesuffix("_quantize"), (levels * step).astype(np.float32))
            self._restored[variable.entry] = self.new.add(op, name).entry
        return self._restored[variable.entry]

    def _operands(self, node: Node, op: Quantizing, count: int) -> list[int]:
        ranges = op.ranged_inputs()
        return [
            self._stored(node, index, ranges[index])
            if index in ranges and entry not in self._quantized
            else self.new[entry]
            for index, entry in enumerate(node.inputs[:count])
        ]

    def _from_bytes(self, node: Node, op: QuantizeV2) -> int:
        dtype = self.job.facts.dtypes[node.inputs[0]]
        step = max(map(abs, op.range_of_bytes(dtype))) / HALF_LEVELS[dtype]
        floats = self.new.add(
            make("Cast", 1, op.dialect, dtype="float32"), f"{node.name}_cast", [self.new[node.inputs[0]]]
        )
        return self.new.add(make("_mul_scalar", 1, op.dialect, scalar=step), node.name, [floats.entry]).entry

    def _results(self, node: Node, op: Quantizing) -> list[int]:
        name = self.weights.unused_name(node.name.removeprefix("quantized_"))
        if isinstance(op, IntegerLayer):
            plain = op.float_twin()
        elif op.subgraphs:
            plain = op.with_text({"quantized": "False"}, len(op.subgraphs[0].arguments))
        elif isinstance(op, QuantizeV2) and self.job.facts.dtypes[node.inputs[0]] != "float32":
            return [self._from_bytes(node, op)]
        else:
            return self._operands(node, op, 1)
        made = self.new.add(plain, name, self._operands(node, op, len(plain.inputs)), node.origin)
        return list(made.outputs[: plain.visible_outputs])

    def add(self, node: Node) -> None:
        if isinstance(node.op, Quantizing) and node.op.in_int8:
            self.new.entries.update(zip(node.outputs, self._results(node, node.op), strict=False))
            if self.job.facts.dtypes[node.entry] != "float32":
                self._quantized.add(node.entry)
        elif any(entry in self._quantized or entry not in self.new.entries for entry in node.inputs):
            _refuse(node, "reads quantized values or their range as plain numbers")
        else:
            self.new.copy(node)


def dequantize(job: Job) -> Job:
    """Turns a graph that MXNet quantized to int8 back into one in float32."""
    graph = job.graph
    if not any(op.in_int8 for op in graph.ops):
        note("not-quantized", "the graph has no int8 layers to turn back")
        return job
    floats = _Floats(job)
    for node in graph.nodes:
        floats.add(node)
    for head in graph.heads:
        if head not in floats.new.entries:
            _refuse(graph.producers[head], "gives a range as an output, and a float graph has none")
    return job.changed(extract(inline_subgraphs(floats.new.result(), predicting=True)), floats.weights.values)
