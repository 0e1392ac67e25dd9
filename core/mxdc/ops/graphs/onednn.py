"""The nodes that MXNet's own MKLDNN (oneDNN) partitioning leaves. Each holds the operators it stands for."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import ClassVar, Literal

from mxdc.arrays import Array
from mxdc.ir.builder import GraphBuilder
from mxdc.ir.graph import Graph, Node
from mxdc.ir.roles import Role
from mxdc.ops.base.attributes import attr
from mxdc.ops.base.context import Context
from mxdc.ops.base.registry import make
from mxdc.ops.base.scope import Scope, ShapeScope
from mxdc.ops.graphs.call import SubgraphOp
from mxdc.ops.int8.scales import HALF_LEVELS, Calibrated, Int8Arithmetic, Scale, Tensor
from mxdc.ops.nn.convolution import scale_filters
from mxdc.ops.nn.normalization import BatchNormalizing


class OneDnnFused(Calibrated, SubgraphOp):
    """In float it is its inner graph, for prediction. In int8, ranges follow its inputs and its output."""

    quantized: bool = False
    enable_float_output: bool = False
    channel_wise_quantize: bool | None = None

    # Unless it is `quantized`.
    in_int8 = False
    by_definition = False
    gradient_kind: Literal["body", "zero"] = "body"

    # These repeat what the inner graph says.
    hints = [
        "with_bn", "with_act", "with_relu", "with_sum", "with_postsum_act", "with_postsum_relu", "with_eltwise",
        "dedup_sum", "forward_stype",
    ]  # fmt: skip

    def prepare(self) -> None:
        super().prepare()
        self.modal = False
        if not self.quantized:
            return
        self.in_int8 = True
        self.by_definition = True
        self.gradient_kind = "zero"
        if not self.enable_float_output:
            self.outputs = ["output", "output_min", "output_max"]
        if self.extra_inputs not in self.range_counts():
            self.refusal = "has other ranges among its inputs than MXNet gives it"

    def quantizable_inputs(self) -> Sequence[int]:
        return self.wiring[0]

    def range_counts(self) -> Sequence[int]:
        return [2 * len(self.quantizable_inputs())]

    def ranged_inputs(self) -> dict[int, int]:
        lows = range(len(self.wiring[0]), len(self.inputs), 2)
        return dict(zip(self.quantizable_inputs(), lows, strict=False))

    def call(self, inputs: Sequence[Array], context: Context) -> list[Array]:
        return list(self.compute(*inputs)) if self.quantized else super().call(inputs, context)

    def round_weights(self, numbers: Int8Arithmetic, values: dict[int, Tensor]) -> tuple[list[Node], list[Scale]]:
        """Quantize the weights that are stored as floats. Return the nodes that this covered, and the new scales."""
        return [], []

    def through(self, numbers: Int8Arithmetic, *inputs: Tensor) -> Sequence[Tensor]:
        body = self.subgraphs[0]
        operands = self.operands(inputs)
        values = {
            variable.entry: numbers.dequantized(operands[index]) if index in operands else inputs[index]
            for index, variable in enumerate(body.arguments)
        }
        done, weight_scales = self.round_weights(numbers, values)
        for node in body.nodes:
            if not node.is_variable and node not in done:
                results = numbers.apply_all(node.op, *(values[entry] for entry in node.inputs))
                values.update(zip(node.outputs, results, strict=False))
        result = values[body.heads[0]]
        if self.enable_float_output:
            return [result]
        if self.calibration:
            return numbers.quantized(result, *self.calibrated_range(numbers), self._quantized_dtype())
        data, *others = map(numbers.scale_of, operands.values())
        return numbers.accumulated(result, [data, [*weight_scales, *others, data][0]])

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
        if not self.calibration:
            return "int32"
        body = self.subgraphs[0]
        last = body.producers[body.heads[0]].op
        function = last.text.get("act_type", last.name)
        never_negative = function in ("relu", "sigmoid", "softrelu", "square", "sqrt", "exp", "abs") or (
            function == "clip" and getattr(last, "a_min", -1) >= 0
        )
        return "uint8" if never_negative else "int8"


class _WithWeights(OneDnnFused):
    """A layer, then perhaps BatchNorm, an activation, and the sum with its last input."""

    @property
    def stores_bytes(self) -> bool:
        """Whether the file has its weights as bytes. Otherwise it has floats, which MXNet rounds when it loads them."""
        return False

    @property
    def layers(self) -> list[Node]:
        return [node for node in self.subgraphs[0].nodes if not node.is_variable]

    def quantizable_inputs(self) -> Sequence[int]:
        own = range(len(self.layers[0].inputs)) if self.stores_bytes else [0]
        return [*own, len(self.wiring[0]) - 1]

    def range_counts(self) -> Sequence[int]:
        most = 2 * len(self.quantizable_inputs())
        return [most - 2, most]

    def round_weights(self, numbers: Int8Arithmetic, values: dict[int, Tensor]) -> tuple[list[Node], list[Scale]]:
        if self.stores_bytes:
            return [], []
        layer, *rest = self.layers
        data, weight, *bias = (values[entry] for entry in layer.inputs)
        done = [layer]
        if rest and isinstance(norm := rest[0].op, BatchNormalizing):
            done.append(rest[0])
            vectors = (values[entry] for entry in rest[0].inputs[1:])
            scales, shift = norm.folded(bias[0] if bias else 0, *vectors, sqrt=partial(numbers.apply, make("sqrt")))
            weight = scale_filters(weight, scales, transposed=False)
            bias = [shift]
        by_channel = bool(self.calibration) or self.enable_float_output
        reach = numbers.largest(abs(weight), by_channel)
        scale = numbers.scale(reach, reach, HALF_LEVELS["int8"])
        weight = numbers.real(numbers.levels(weight, scale, "int8"), scale)
        plain = layer.op.with_text({"no_bias": str(not bias)}, 2 + len(bias))
        values[done[-1].entry] = numbers.apply(plain, data, weight, *bias)
        return done, [scale]


class OneDnnConvolution(_WithWeights, name="_sg_mkldnn_conv", aliases=["_sg_onednn_conv"]):
    pass


class FusedDense(_WithWeights, name="_sg_mkldnn_fully_connected", aliases=["_sg_onednn_fully_connected"]):
    @property
    def stores_bytes(self) -> bool:
        return not self.channel_wise_quantize

    def infer_dtype(self, s: Scope[str]) -> None:
        super().infer_dtype(s)
        if self.quantized and self.stores_bytes:
            for index in range(1, len(self.wiring[0])):
                s.input(index, s.inputs[index] or "int8")


class _SelfAttention(OneDnnFused):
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


class FusedBatchDot(OneDnnFused, name="_sg_onednn_batch_dot", aliases=["_sg_mkldnn_batch_dot"]):
    """MXNet 2 leaves the inner graph out, so the attributes say what it is."""

    transpose_a: bool = False
    transpose_b: bool = False

    def prepare(self) -> None:
        if not self.subgraphs:
            builder = GraphBuilder(self.dialect)
            factors = [builder.add(make("null", 0, self.dialect), name, []).entry for name in ("lhs", "rhs")]
            product = make("batch_dot", 2, self.dialect, transpose_a=self.transpose_a, transpose_b=self.transpose_b)
            self.subgraphs = (builder.finish([builder.add(product, "product", factors).entry]),)
        super().prepare()
