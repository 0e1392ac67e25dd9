"""The nodes that MXNet's own MKLDNN (oneDNN) partitioning leaves. Each holds the operators it stands for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from mxdc.ir.builder import GraphBuilder
from mxdc.ir.graph import Graph, Node
from mxdc.ir.roles import Role
from mxdc.ops.base.attributes import attr
from mxdc.ops.base.registry import make
from mxdc.ops.base.scope import Scope, ShapeScope
from mxdc.ops.graphs.call import SubgraphOp


class _Fused(SubgraphOp):
    """In float it is its inner graph, for prediction. In int8, ranges follow its inputs and its output."""

    quantized: bool = False
    enable_float_output: bool = False
    channel_wise_quantize: bool | None = None
    min_calib_range: float | None = None
    max_calib_range: float | None = None

    # These repeat what the inner graph says.
    hints = [
        "with_bn", "with_act", "with_relu", "with_sum", "with_postsum_act", "with_postsum_relu", "with_eltwise",
        "dedup_sum", "transpose_a", "transpose_b", "forward_stype",
    ]  # fmt: skip

    def prepare(self) -> None:
        super().prepare()
        self.modal = False
        if self.quantized:
            self.refusal = "computes in int8, which mxdc infers and draws but does not run"
            if not self.enable_float_output:
                self.outputs = ["output", "output_min", "output_max"]

    def count_extra_inputs(self) -> int:
        self.extra_states = ()
        return max(len(self.inputs) - len(self.subgraphs[0].arguments), 0) if self.quantized else 0

    def roles(self) -> Sequence[Role]:
        ranges: list[Role] = ["input"] * self.extra_inputs
        return [*super().roles()[: len(self.wiring[0])], *ranges]

    def infer_shape(self, s: ShapeScope) -> None:
        super().infer_shape(s)
        if self.quantized:
            for index in range(len(self.wiring[0]), len(self.inputs)):
                s.input(index, s.inputs[index] or (1,))
            for index in range(1, len(self.outputs)):
                s.output((1,), index)

    def infer_dtype(self, s: Scope[str]) -> None:
        if not self.quantized:
            super().infer_dtype(s)
            return
        s.output(self._quantized_dtype())
        for index in range(1, len(self.outputs)):
            s.output("float32", index)

    def _quantized_dtype(self) -> str:
        if self.enable_float_output:
            return "float32"
        if self.min_calib_range is None or self.max_calib_range is None:
            return "int32"
        body = self.subgraphs[0]
        last = body.producers[body.heads[0]].op
        function = last.text.get("act_type", last.name)
        never_negative = function in ("relu", "sigmoid", "softrelu", "square", "sqrt", "exp", "abs") or (
            function == "clip" and getattr(last, "a_min", -1) >= 0
        )
        return "uint8" if never_negative else "int8"


class OneDnnConvolution(_Fused, name="_sg_mkldnn_conv", aliases=["_sg_onednn_conv"]):
    pass


class FusedDense(_Fused, name="_sg_mkldnn_fully_connected", aliases=["_sg_onednn_fully_connected"]):
    def infer_dtype(self, s: Scope[str]) -> None:
        super().infer_dtype(s)
        if self.quantized and not self.channel_wise_quantize:  # the weight and the bias are stored as bytes
            for index in range(1, len(self.wiring[0])):
                s.input(index, s.inputs[index] or "int8")


class _SelfAttention(_Fused):
    """MXNet 2 leaves the inner graph out. Its projections are (batch, steps, queries + keys + values)."""

    heads: int | None = attr(None, min=1)

    weighs_values: ClassVar[bool]

    def prepare(self) -> None:
        if not self.subgraphs and self.heads is not None:
            self.subgraphs = (self._inner_graph(),)
        super().prepare()

    def _inner_graph(self) -> Graph:
        builder = GraphBuilder(self.dialect)

        def add(name: str, op: str, *inputs: int, **attributes: object) -> Node:
            return builder.add(make(op, len(inputs), self.dialect, **attributes), name, inputs)

        scores = [add("scores", "null").entry] if self.weighs_values else []
        parts = add("parts", "split", add("projections", "null").entry, num_outputs=3, axis=2).outputs

        def by_head(name: str, part: int) -> int:
            split = add(f"{name}_split", "Reshape", parts[part], shape=(0, 0, self.heads, -1))
            return add(name, "SwapAxis", split.entry, dim1=1, dim2=2).entry

        if self.weighs_values:
            weighted = add("weighted", "batch_dot", *scores, by_head("values", 2))
            by_step = add("by_step", "SwapAxis", weighted.entry, dim1=1, dim2=2)
            return builder.finish([add("joined", "Reshape", by_step.entry, shape=(0, 0, -3)).entry])
        product = add("scores", "batch_dot", by_head("queries", 0), by_head("keys", 1), transpose_b=True)
        return builder.finish([product.entry])


class FusedScores(_SelfAttention, name="_sg_mkldnn_selfatt_qk", aliases=["_sg_onednn_selfatt_qk"]):
    weighs_values = False


class FusedAttention(_SelfAttention, name="_sg_mkldnn_selfatt_valatt", aliases=["_sg_onednn_selfatt_valatt"]):
    weighs_values = True


class FusedBatchDot(_Fused, name="_sg_onednn_batch_dot", aliases=["_sg_mkldnn_batch_dot"]):
    pass
