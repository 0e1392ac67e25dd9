"""Quantized layers, as float operators between DequantizeLinear and QuantizeLinear."""

from __future__ import annotations

from collections.abc import Sequence

from mxdc.arrays import Spec
from mxdc.exporters.onnx.registry import Call, converts
from mxdc.exporters.onnx.values import Value
from mxdc.inference.infer import infer_from_specs
from mxdc.ir.builder import GraphBuilder
from mxdc.lazy import np
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import make
from mxdc.ops.int8.scales import Int8Arithmetic, Quantizing, Scale


class _OnValues(Int8Arithmetic):
    def __init__(self, call: Call) -> None:
        self.call = call
        self.builder = call.builder

    def number(self, value: float) -> Value:
        return self.builder.constant([value], "float32")

    def larger(self, first: Value, second: Value) -> Value:
        return first.maximum(second)

    def largest(self, values: Value, by_row: bool = False) -> Value:
        if values.constant is not None:
            return self.builder.constant(Int8Arithmetic().largest(values.constant, by_row))
        return values.reduce("Max", range(int(by_row), values.ndim), keepdims=False).reshape(-1)

    def _linear(self, op_type: str, x: Value, scale: Scale, dtype: str, zero: int = 0) -> Value:
        step = scale.step
        by_row = step.shape != (1,)
        step = step if by_row else step.reshape(())
        return x.apply(
            op_type, step, self.builder.constant(np.full(step.shape, zero), dtype), axis=0 if by_row else None
        )

    def real(self, levels: Value, scale: Scale) -> Value:
        if levels.dtype == "int8" and levels.constant is not None:
            # With signed weights, onnxruntime's kernels overflow on processors that lack VNNI.
            unsigned = self.builder.constant(levels.constant.astype("int16") + 128, "uint8", levels.name)
            return self._linear("DequantizeLinear", unsigned, scale, "uint8", 128)
        if levels.dtype != "int32":
            return self._linear("DequantizeLinear", levels, scale, levels.dtype)
        steps: Value = self.builder.before_rounding.get(levels) or levels.astype("float32")
        real: Value = steps * scale.step.reshape(())
        return real

    def levels(self, values: Value, scale: Scale, dtype: str) -> Value:
        if values.constant is not None and scale.reach.constant is not None:
            return self.builder.constant(
                Int8Arithmetic().levels(values.constant, scale._replace(reach=scale.reach.constant), dtype)
            )
        if dtype != "int32":
            return self._linear("QuantizeLinear", values, scale, dtype)
        steps = values / scale.step.reshape(())
        levels: Value = steps.apply("Round").clip(-(2.0**31), 2.0**31 - 128).astype("int32")
        self.builder.before_rounding[levels] = steps
        return levels

    def apply_all(self, op: Op, *inputs: Value) -> Sequence[Value]:
        builder = GraphBuilder(op.dialect)
        node = builder.add(op, "", [builder.add(make("null"), "").entry for _ in inputs])
        graph = builder.finish(node.outputs[: op.visible_outputs])
        facts = infer_from_specs(graph, {entry: Spec(x.shape, x.dtype) for entry, x in enumerate(inputs)})
        return self.call.convert(graph, facts, inputs)


@converts(
    "_contrib_quantize _contrib_quantize_v2 _contrib_requantize _contrib_dequantize _npx_quantized_reshape",
    *(f"_contrib_quantized_{name}" for name in ("conv", "fully_connected", "act", "pooling", "batch_norm", "flatten")),
    *(f"_contrib_quantized_{name}" for name in ("reshape", "transpose", "embedding", "concat")),
    "_contrib_quantized_elemwise_add _contrib_quantized_elemwise_mul",
)
def in_int8(call: Call[Quantizing], *inputs: Value) -> list[Value]:
    return list(call.op.through(_OnValues(call), *inputs))
