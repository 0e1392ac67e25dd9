"""From a user's graph to the one that runs.

The new nodes are appended to the old ones, which nothing then reads. So variables keep their entries, and values,
gradients and states need no translation.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple, cast

from mxdc.arrays import DENSE
from mxdc.ir.builder import GraphBuilder
from mxdc.ir.facts import DENSE_KERNEL, VARIABLE, Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.shapes import Shape
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import make
from mxdc.ops.nn.convolution import Convolution
from mxdc.ops.nn.normalization import BatchNormalizing
from mxdc.ops.nn.pooling import Pooling
from mxdc.ops.nn.recurrent import RNN
from mxdc.ops.tuned import pooling, recurrent
from mxdc.ops.tuned.batch_norm import FusedBatchNorm, ScaleAndShift, ScaledAndShifted
from mxdc.ops.tuned.convolution import FusedConvolution, Method, PackFilters, WinogradBackward
from mxdc.ops.tuned.layout import MoveChannels
from mxdc.ops.tuned.steps import Tuned
from mxdc.passes.tuning.chains import Chain, find_chains, is_regular
from mxdc.passes.tuning.layout import channels_last_form, channels_last_shape
from mxdc.passes.tuning.noise import exposed_nodes


class Precomputed(NamedTuple):
    """A node that reads only constants. It is left out, and its outputs are new variables."""

    op: Op
    inputs: Sequence[int]
    outputs: range


class Rewritten(NamedTuple):
    graph: Graph
    facts: Facts
    precomputed: Sequence[Precomputed]


class _Tuner:
    def __init__(self, graph: Graph, facts: Facts, differentiated: bool, constants: Collection[int]) -> None:
        self.old = graph
        self.facts = facts.copy()
        self.differentiated = differentiated
        self.builder = GraphBuilder.extending(graph)
        self.constants = set(constants)
        self.precomputed: list[Precomputed] = []
        # By old entry: the new one that holds it as it was, and the one that holds it with the channels last.
        self.first = {node.entry: node.entry for node in graph.variables}
        self.last: dict[int, int] = {}
        self.made_last: set[int] = set()

    def shape(self, entry: int) -> Shape:
        return cast(Shape, self.facts.shapes[entry])

    def emit(self, op: Op, like: Node, inputs: Sequence[int], name: str | None = None) -> range:
        """Add a tuned operator, or one of the user's on channels-last inputs, and return its outputs."""
        if isinstance(op, Tuned):
            found = op.output_shape(*map(self.shape, inputs))
            shapes = found if isinstance(found, list) else [cast(Shape, found)]
        else:
            shapes = [channels_last_shape(self.shape(like.entry))]
        self.facts.shapes += shapes
        self.facts.dtypes += [self.facts.dtypes[inputs[0]]] * len(shapes)
        self.facts.stypes += [DENSE] * len(shapes)
        return self.add(op, name or like.name, inputs, like.origin, DENSE_KERNEL, op.lays_out_weights)

    def add(self, op: Op, name: str, inputs: Sequence[int], origin: str | None, dispatch: str, folds: bool) -> range:
        """The outputs' facts are in place. A node that `folds` and reads only constants becomes variables."""
        start = len(self.builder.producers)
        if folds and inputs and all(entry in self.constants for entry in inputs):
            self.constants.update(self.builder.add(make("null"), name).entry for _ in op.outputs)
            self.facts.dispatch += [VARIABLE] * len(op.outputs)
            self.precomputed.append(Precomputed(op, inputs, range(start, len(self.builder.producers))))
        else:
            self.builder.add(op, name, inputs, origin)
            self.facts.dispatch.append(dispatch)
        return range(start, len(self.builder.producers))

    def entry(self, old: int, last: bool = False) -> int:
        """The new entry for an old one in this layout; it is converted on first use."""
        have, other = (self.last, self.first) if last else (self.first, self.last)
        if old not in have:
            op = MoveChannels(last, self.shape(old))
            producer = self.old.producers[old]
            have[old] = self.emit(op, producer, [other[old]], producer.name + op.spelling)[0]
        return have[old]

    def define(self, old: int, new: int, last: bool) -> None:
        (self.last if last else self.first)[old] = new
        if last:
            self.made_last.add(old)

    def copy(self, node: Node) -> None:
        facts = self.facts
        inputs = [self.entry(entry) for entry in node.inputs]
        for entry in node.outputs:
            facts.append_like(facts, entry)
        op = node.op
        folds = op.rearranges and not op.random and node.entry not in self.old.heads and is_regular(node, facts)
        new = self.add(op, node.name, inputs, node.origin, facts.dispatch[node.index], folds)
        self.first.update(zip(node.outputs, new, strict=True))

    def visit(self, node: Node) -> None:
        op = node.op
        regular = is_regular(node, self.facts)
        if regular and isinstance(op, RNN) and recurrent.is_tunable(op):
            new = self.emit(recurrent.FusedRecurrence(op), node, [self.entry(entry) for entry in node.inputs])
            self.first.update(zip(node.outputs, new, strict=False))
            return
        form: Op | None = None
        if regular and not self.made_last.isdisjoint(node.inputs):
            if isinstance(op, Pooling):
                sizes = self.shape(node.inputs[0])[2:]
                if not op.channels_last and pooling.is_tunable(op, sizes):
                    form = pooling.ChannelsLastPooling(op, sizes)
            elif all(len(self.shape(entry)) == 4 for entry in node.inputs):
                form = channels_last_form(op)
        if form is None:
            self.copy(node)
        else:
            self.define(node.entry, self.emit(form, node, [self.entry(each, True) for each in node.inputs])[0], True)

    def scale_and_shift(self, norm: Node, bias: Sequence[int] = ()) -> range:
        op = ScaleAndShift(cast(BatchNormalizing, norm.op), bool(bias))
        return self.emit(op, norm, [*map(self.entry, norm.inputs[1:]), *bias], f"{norm.name}_terms")

    def fuse_convolution(self, chain: Chain, node: Node) -> None:
        op = cast(Convolution, node.op)
        data = self.entry(node.inputs[0], True)
        filters, *bias = map(self.entry, node.inputs[1:])
        terms = {"bias": bias[0]} if bias else {}
        if chain.norm:
            terms = dict(zip(("scale", "bias"), self.scale_and_shift(chain.norm, bias), strict=True))
        prepared = filters in self.constants
        exact = chain.exposed or not prepared  # Winograd's noise is accepted only with prepared weights
        method = Method.choose(op.window, op.num_group, self.shape(data), self.shape(filters), prepared, exact)
        if self.differentiated and (patch := method.backward_patch(self.shape(data))):
            trained = WinogradBackward(method, chain.exposed, patch, list(terms))
            self.define(node.entry, self.emit(trained, node, [data, filters, *bias])[0], True)
            return
        scale = [terms.pop("scale")] if prepared and terms.get("scale") in self.constants else []
        if not method.taps_last:
            filters = self.emit(PackFilters(method, bool(scale)), node, [filters, *scale], f"{node.name}_filters")[0]
        if chain.residual is not None:
            terms["residual"] = self.entry(chain.residual, True)
        fused = FusedConvolution(method, chain.exposed, list(terms), chain.bounds)
        self.define(chain.nodes[-1].entry, self.emit(fused, node, [data, filters, *terms.values()])[0], True)

    def fuse_norm(self, chain: Chain, node: Node) -> None:
        norm = cast(BatchNormalizing, node.op)
        rank = len(self.shape(node.entry))
        last = norm.axis % rank != rank - 1
        data = self.entry(node.inputs[0], last)
        residual = [] if chain.residual is None else [self.entry(chain.residual, last)]
        if norm.uses_batch or self.differentiated:
            fused: Op = FusedBatchNorm(norm, bool(residual), chain.bounds)
            vectors: Sequence[int] = [self.entry(entry) for entry in node.inputs[1:]]
        else:
            fused = ScaledAndShifted(bool(residual), chain.bounds)
            vectors = self.scale_and_shift(node)
        self.define(chain.nodes[-1].entry, self.emit(fused, node, [data, *vectors, *residual])[0], last)


def rewrite(graph: Graph, facts: Facts, differentiated: bool, constants: Collection[int], feeds_on: bool) -> Rewritten:
    """`graph` is already in its mode, so its operators keep their random streams.

    `constants` are the variables that will not change, by entry. A graph that is to be `differentiated` must have none.
    """
    nodes = sorted((node for node in graph.depth_first(graph.heads) if not node.is_variable), key=lambda n: n.index)
    exposed = exposed_nodes(nodes, graph.heads if feeds_on else (), differentiated)
    chain_of = {
        node: chain for chain in find_chains(graph, facts, nodes, differentiated, exposed) for node in chain.nodes
    }
    tuner = _Tuner(graph, facts, differentiated, constants)
    for node in nodes:
        chain = chain_of.get(node)
        if chain is None:
            tuner.visit(node)
        elif node is chain.nodes[-1]:
            (tuner.fuse_convolution if chain.convolution else tuner.fuse_norm)(chain, chain.nodes[0])
    new = tuner.builder.finish([tuner.entry(head) for head in graph.heads], graph.output_names)
    return Rewritten(new, tuner.facts, tuner.precomputed)
