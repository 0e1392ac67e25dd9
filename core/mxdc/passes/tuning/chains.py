"""Finding the runs of nodes that one tuned operator can stand for: convolution, BatchNorm, sum, ReLU."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from math import isfinite
from typing import NamedTuple

from mxdc.ir.facts import DENSE_KERNEL, Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ops.common.elementwise import ADD
from mxdc.ops.math.binary import Binary
from mxdc.ops.math.sums import AddN
from mxdc.ops.math.unary import RELU_CURVE, Clip, Unary
from mxdc.ops.nn.activation import Activation
from mxdc.ops.nn.convolution import Convolution
from mxdc.ops.nn.normalization import BatchNormalizing, BatchNormWithReLU
from mxdc.ops.tuned.finish import RELU, UNBOUNDED, Bounds


class Chain(NamedTuple):
    nodes: Sequence[Node]  # each but the last is read by the next alone
    convolution: Node | None
    norm: Node | None
    residual: int | None  # the entry that is added
    bounds: Bounds
    exposed: bool  # rounding noise in its convolution could change a later branch


def is_regular(node: Node, facts: Facts) -> bool:
    """Tell whether the node's values are dense, of known and non-empty shapes, and all float32 or all float64."""
    specs = [facts.spec(entry) for entry in (*node.inputs, *node.outputs)]
    return (
        facts.dispatch[node.index] == DENSE_KERNEL
        and all(spec is not None and spec.size and spec.stype == "default" for spec in specs)
        and {spec.dtype for spec in specs if spec} in ({"float32"}, {"float64"})
    )


def _bounds(node: Node) -> Bounds | None:
    op = node.op
    if (isinstance(op, Unary) and op.curve is RELU_CURVE) or (isinstance(op, Activation) and op.act_type == "relu"):
        return RELU
    if isinstance(op, Clip) and op.a_min <= op.a_max and isfinite(op.a_min):
        return Bounds(op.a_min, op.a_max)
    return None


def _is_sum_of_two(node: Node) -> bool:
    op = node.op
    return len(node.inputs) == 2 and (isinstance(op, AddN) or (isinstance(op, Binary) and op.function is ADD))


class _Finder:
    def __init__(
        self, graph: Graph, facts: Facts, nodes: Sequence[Node], differentiated: bool, exposed: Collection[Node]
    ) -> None:
        self.facts = facts
        self.differentiated = differentiated
        self.exposed = exposed
        self.claimed: set[Node] = set()
        self.readers: dict[int, list[Node | None]] = {head: [None] for head in graph.heads}
        for node in nodes:
            for entry in node.inputs:
                self.readers.setdefault(entry, []).append(node)

    def next(self, node: Node) -> Node | None:
        """The only node that reads this one, if it is free to be fused."""
        reader, *others = self.readers.get(node.entry, [None])
        if others or reader is None or reader in self.claimed or not is_regular(reader, self.facts):
            return None
        return reader

    def is_norm(self, node: Node) -> bool:
        op = node.op
        rank = len(self.facts.shapes[node.entry] or ())
        if not isinstance(op, BatchNormalizing) or isinstance(op, BatchNormWithReLU) or op.output_mean_var:
            return False
        fits = rank > 1 and (op.axis % rank == rank - 1 or (rank == 4 and op.axis % rank == 1))
        return fits and not any(entry in self.readers for entry in node.outputs[1:]) and is_regular(node, self.facts)

    def is_convolution(self, node: Node) -> bool:
        op = node.op
        fits = isinstance(op, Convolution) and len(op.kernel) == 2 and not op.channels_last
        return fits and is_regular(node, self.facts)

    def folded_norm(self, convolution: Node) -> Node | None:
        """A BatchNorm after it that is a fixed scale and shift of its channels."""
        norm = None if self.differentiated else self.next(convolution)
        if norm is None or not isinstance(op := norm.op, BatchNormalizing) or not self.is_norm(norm):
            return None
        return norm if not op.uses_batch and op.axis % 4 == 1 and norm.inputs[0] == convolution.entry else None

    def chain(self, convolution: Node | None, norm: Node | None) -> Chain:
        nodes = [node for node in (convolution, norm) if node is not None]
        residual = None
        bounds = UNBOUNDED
        exposed = convolution in self.exposed
        if not (self.differentiated and convolution):
            if not exposed and (total := self.next(nodes[-1])) and _is_sum_of_two(total):
                left, right = total.inputs
                if self.facts.shapes[left] == self.facts.shapes[right]:
                    residual = right if left == nodes[-1].entry else left
                    nodes.append(total)
            last = self.next(nodes[-1])
            # After a sum only the output is there for the gradient, and it cannot tell a clip's bound from beyond.
            if last and (found := _bounds(last)) and (found.open or residual is None or not self.differentiated):
                bounds = found
                nodes.append(last)
        self.claimed.update(nodes)
        return Chain(nodes, convolution, norm, residual, bounds, exposed)


def find_chains(
    graph: Graph, facts: Facts, nodes: Sequence[Node], differentiated: bool, exposed: Collection[Node]
) -> list[Chain]:
    """Find chains among `nodes`, which are all that the heads need. If `differentiated`, they need a gradient."""
    finder = _Finder(graph, facts, nodes, differentiated, exposed)
    folded = {node: finder.folded_norm(node) for node in nodes if finder.is_convolution(node)}
    absorbed = set(folded.values())
    # Last to first, so that a sum goes to the later of its operands and nothing waits for it.
    return [
        finder.chain(node, folded[node]) if node in folded else finder.chain(None, node)
        for node in reversed(nodes)
        if node in folded or (node not in absorbed and finder.is_norm(node))
    ]
