"""What a picture shows, before any layout: boxes in a tree of containers, and the arrows between them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from mxdc.arrays import DENSE
from mxdc.inference.fallbacks import fallback_text
from mxdc.inference.subgraphs import inner_facts
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.roles import Role, roles_by_place
from mxdc.ops.base.holds_graphs import HoldsGraphs
from mxdc.ops.base.op import Op
from mxdc.ops.base.placeholders import Unknown
from mxdc.ops.graphs.call import SubgraphOp
from mxdc.ops.nn.pooling import Pooling
from mxdc.render.words import ROLE_WORDS, compact_shape, entry_shape, operator_word, storage_word

Kind = Literal["variable", "operator", "output", "block", "subgraph", "backward", "gradient"]

# Operators of one family share a colour. The first word that occurs in the name decides.
_FAMILIES = {
    "loss": ("output", "loss", "softmax"),
    "layer": ("conv", "fullyconnected", "fully_connected", "dot", "matmul", "embedding", "rnn", "gemm", "fused"),
    "norm": ("norm", "lrn", "dropout"),
    "activation": ("activation", "relu", "sigmoid", "tanh", "clip"),
    "pooling": ("pool", "sampling", "resize", "roi"),
}
_TELLING_ATTRIBUTES = ("act_type", "pool_type", "mode", "kernel", "stride", "scalar", "axis")


@dataclass(eq=False)
class Box:
    kind: Kind
    name: str
    title: str  # the operator, or a variable's role
    family: str = "plain"
    lines: list[str] = field(default_factory=list)
    marks: set[str] = field(default_factory=set)  # "fallback", "skipped", "unknown", "differs"
    parent: Box | None = None
    beside: Box | None = None  # for a box of the backward pass: the forward box that it belongs to
    reqs: list[tuple[str, str]] = field(default_factory=list)  # (what, req), for gradients that have no arrow
    source: tuple[Graph, Facts, Node] | None = None


@dataclass
class Arrow:
    start: Box
    end: Box
    label: str
    sparse: bool = False
    req: str | None = None  # only in the backward pass
    mxnet_req: str | None = None  # where MXNet's plan differs


def value_label(facts: Facts, entry: int) -> str:
    shape = entry_shape(facts, entry)
    return f"{f'({shape},)' if shape.isdecimal() else shape}\n{facts.dtypes[entry]} {storage_word(facts.stypes[entry])}"


def _family(op: Op) -> str:
    name = op.name.lower()
    found = (family for family, words in _FAMILIES.items() if any(word in name for word in words))
    return next(found, "shape" if op.rearranges or op.view else "plain")


def _settings(op: Op) -> str:
    """The few attributes that tell this layer from others of its kind, as far as the file sets them."""
    words = []
    for key in _TELLING_ATTRIBUTES:
        value = getattr(op, key, None) if key in op.text else None
        if key == "kernel" and isinstance(op, Pooling) and op.global_pool:
            words.append("global")
        elif isinstance(value, tuple) and key == "axis":
            words += [f"axis {', '.join(map(str, value))}"] * bool(value)
        elif isinstance(value, tuple):
            words += [f"{key} {compact_shape(value)}"] * (key != "stride" or any(size != 1 for size in value))
        elif value is not None and not (key == "axis" and "gamma" in op.inputs) and value != "training":
            words.append(value if isinstance(value, str) else f"{key} {value:g}")
    return ", ".join(words)


class Scene:
    """`boxes` lists a container before what it holds, and the forward pass in graph order."""

    def __init__(self, graph: Graph, facts: Facts, roles: dict[int, Role], show_weights: bool) -> None:
        self.boxes: list[Box] = []
        self.arrows: list[Arrow] = []
        self.box_of: dict[Node, Box] = {}  # a weight that is folded away has none
        self.inside: dict[Node, list[Box]] = {}  # by subgraph node: the boxes directly in it
        places = roles_by_place(graph)
        hidden = {entry for entry, role in places.items() if role in ("weight", "aux") and not show_weights}
        makers: dict[int, list[Box]] = {}
        for node in graph.variables:
            if node.entry not in hidden:
                makers[node.entry] = []
        self._add_graph(graph, facts, None, makers, roles)
        self.outputs = []
        for name, head in zip(graph.output_names, graph.heads, strict=True):
            self.outputs.append(self.add(Box("output", name, "output")))
            self._connect(makers.get(head, ()), self.outputs[-1], facts, head)

    def add(self, box: Box) -> Box:
        self.boxes.append(box)
        return box

    def _connect(self, starts: Sequence[Box], end: Box, facts: Facts, entry: int) -> None:
        self.arrows += [Arrow(start, end, value_label(facts, entry), facts.stypes[entry] != DENSE) for start in starts]

    def _add_graph(
        self, graph: Graph, facts: Facts, parent: Box | None, makers: dict[int, list[Box]], roles: dict[int, Role]
    ) -> None:
        """`makers` holds the boxes that give each entry. A variable that is in `roles` and in `makers` gets a box."""
        for node in graph.nodes:
            if not node.is_variable:
                self._add_operator(graph, facts, node, parent, makers)
            elif node.entry in makers and node.entry in roles:
                role = roles[node.entry]
                box = Box("variable", node.name, ROLE_WORDS[role], role, parent=parent, source=(graph, facts, node))
                self.box_of[node] = self.add(box)
                self._connect(makers[node.entry], box, facts, node.entry)
                makers[node.entry] = [box]

    def _add_operator(
        self, graph: Graph, facts: Facts, node: Node, parent: Box | None, makers: dict[int, list[Box]]
    ) -> None:
        op = node.op
        opens = isinstance(op, HoldsGraphs)  # the subgraphs of an unknown operator stay shut
        box = Box(
            "subgraph" if op.subgraphs and opens else "operator",
            node.name,
            operator_word(node),
            _family(op),
            parent=parent,
            source=(graph, facts, node),
        )
        self.box_of[node] = self.add(box)
        extra_inputs = op.extra_inputs if isinstance(op, SubgraphOp) else 0
        weights = [
            f"{'extra' if op.subgraphs else slot} {compact_shape(facts.shapes[entry])}"
            + f" {facts.stypes[entry]}" * (facts.stypes[entry] != DENSE)
            for index, (slot, entry) in enumerate(zip(op.inputs, node.inputs, strict=True))
            if entry not in makers
            and (not op.subgraphs or index >= len(op.inputs) - extra_inputs)
            and not slot.startswith("moving")
        ]
        box.lines = [line for line in (_settings(op), ", ".join(weights[:3]) + ", ..." * (len(weights) > 3)) if line]
        if text := fallback_text(graph, facts, node):
            box.marks.add("fallback")
            box.lines.append(f"FALLBACK: {text}")
        box.marks.update(["unknown"] * isinstance(op, Unknown))
        makers.update({entry: [box] for entry in node.outputs})
        wired = self._add_subgraphs(facts, node, box, makers) if opens else set()
        for entry in dict.fromkeys(entry for index, entry in enumerate(node.inputs) if index not in wired):
            self._connect(makers.get(entry, ()), box, facts, entry)

    def _add_subgraphs(self, facts: Facts, node: Node, box: Box, makers: dict[int, list[Box]]) -> set[int]:
        """Arrows run through a plain call; a loop's or branch's variables get boxes. Returns the inputs used inside."""
        op = node.op
        first = len(self.boxes)
        assert isinstance(op, HoldsGraphs)
        wiring = op.wiring
        results: dict[int, list[Box]] = {}
        for (title, graph, known), sources in zip(inner_facts(node, facts), wiring, strict=True):
            holder = box if len(wiring) == 1 else self.add(Box("block", title, "", parent=box))
            inner = {
                variable.entry: makers[node.inputs[source]]
                for variable, source in zip(graph.arguments, sources, strict=True)
                if node.inputs[source] in makers
            }
            ports: dict[int, Role] = {} if isinstance(op, SubgraphOp) else dict.fromkeys(inner, "input")
            self._add_graph(graph, known, holder, inner, ports)
            for variable, source in zip(graph.arguments, sources, strict=True):
                if variable in self.box_of:
                    is_row, is_state = source in op.sliced, source in op.carried
                    self.box_of[variable].title = "one row" if is_row else "state" if is_state else "input"
            if title != "condition":
                for entry, head in zip(node.outputs, graph.heads, strict=False):
                    results.setdefault(entry, []).extend(inner.get(head, ()))
        makers.update({entry: starts for entry, starts in results.items() if starts})
        self.inside[node] = self.boxes[first:]
        return {source for sources in wiring for source in sources}
