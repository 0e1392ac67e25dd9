"""The nodes that MXNet's own MKLDNN (oneDNN) partitioning leaves. Each still holds the operators it stands for."""

from __future__ import annotations

from collections.abc import Sequence

from mxdc.ir.roles import Role
from mxdc.ops.scope import Scope, ShapeScope
from mxdc.ops.subgraph import SubgraphOp


class _Fused(SubgraphOp):
    """In float it is its inner graph, for prediction. In int8, ranges follow its inputs and its output."""

    quantized: bool = False
    enable_float_output: bool = False
    min_calib_range: float | None = None
    max_calib_range: float | None = None

    # These repeat what the inner graph says.
    hints = [
        "with_bn", "with_act", "with_relu", "with_sum", "with_postsum_act", "with_postsum_relu", "with_eltwise",
        "dedup_sum", "channel_wise_quantize", "heads", "transpose_a", "transpose_b", "forward_stype",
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


class FusedConvolution(_Fused, name="_sg_mkldnn_conv", aliases=["_sg_onednn_conv"]):
    pass


class FusedDense(_Fused, name="_sg_mkldnn_fully_connected", aliases=["_sg_onednn_fully_connected"]):
    pass


class FusedScores(_Fused, name="_sg_mkldnn_selfatt_qk", aliases=["_sg_onednn_selfatt_qk"]):
    pass


class FusedAttention(_Fused, name="_sg_mkldnn_selfatt_valatt", aliases=["_sg_onednn_selfatt_valatt"]):
    pass


class FusedBatchDot(_Fused, name="_sg_onednn_batch_dot", aliases=["_sg_mkldnn_batch_dot"]):
    pass
