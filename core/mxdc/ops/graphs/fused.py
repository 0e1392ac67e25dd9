"""The node that the backend `fuse` makes."""

from __future__ import annotations

from collections.abc import Sequence

from mxdc.arrays import Array
from mxdc.ir.builder import GraphBuilder
from mxdc.ops.base.context import Context
from mxdc.ops.base.registry import make
from mxdc.ops.base.scope import OpError
from mxdc.ops.graphs.call import SubgraphOp


class FusedLayer(SubgraphOp, name="_fused_layer"):
    """A layer, a BatchNorm and an activation.

    With two extra inputs, the folded weight and bias, the BatchNorm is not run.

    The inner graph stays as it was, so inference and gradients go through it. It always predicts.
    """

    def prepare(self) -> None:
        super().prepare()
        self.modal = False
        if self.extra_inputs:
            chain = [node for node in self.subgraphs[0].nodes if not node.is_variable]
            is_layer = "no_bias" in chain[0].op.attributes() if chain else False
            if (
                self.extra_inputs != 2
                or not is_layer
                or len(chain) < 2
                or any(len(node.inputs) != 1 for node in chain[2:])
            ):
                raise OpError(
                    "with extra inputs, it needs two of them, and a layer, a BatchNorm and at most an activation inside"
                )
            builder = GraphBuilder(self.dialect)
            entries = [builder.add(make("null"), name).entry for name in ("data", "weight", "bias")]
            last = builder.add(chain[0].op.with_text({"no_bias": "False"}, 3), chain[0].name, entries)
            for node in chain[2:]:
                last = builder.add(node.op, node.name, [last.entry])
            self._folded = builder.finish([last.entry])

    def call(self, inputs: Sequence[Array], context: Context) -> list[Array]:
        return (
            context.run(self._folded, [inputs[0], *inputs[-2:]]) if self.extra_inputs else super().call(inputs, context)
        )
