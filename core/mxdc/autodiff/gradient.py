"""The full graph: the forward nodes, then one backward node for each, last to first.

It is built for every float argument before any req is known. The planner decides what runs.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from mxdc.arrays import DENSE, FLOATS, Spec
from mxdc.autodiff.flow import integers_with_gradients
from mxdc.inference.infer import infer_from_specs
from mxdc.inference.storage import infer_storage
from mxdc.ir.builder import GraphBuilder
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.shapes import UNKNOWN, is_known
from mxdc.ops.base.backward import Backward
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import make

CHAINED_SUM = 8  # from this many terms on they are added one by one, as in MXNet, and not all kept for one add_n


class FullGraph(NamedTuple):
    graph: Graph  # its heads are the forward graph's
    facts: Facts
    forward_nodes: int
    head_grads: Sequence[int | None]  # the variable entry for each head that gets a gradient
    gradients: Mapping[int, int]  # by variable entry
    forward_of: Mapping[int, Node]  # by backward node index: the forward node that it differentiates or sums for
    arriving: Mapping[int, int] = {}  # by forward entry that a gradient reaches: that gradient


class Differentiator:
    """The state of one backward sweep."""

    def __init__(self, graph: Graph, facts: Facts, asked: Collection[int]) -> None:
        self.forward = graph
        self.integers = integers_with_gradients(graph, facts, asked)
        self.builder = GraphBuilder.extending(graph)
        self.facts = facts.copy()
        self.forward_of: dict[int, Node] = {}
        self.terms: dict[int, list[int]] = {}
        self.arriving: dict[int, int] = {}
        self.chained: set[int] = set()
        self.backward_ops: dict[tuple[object, ...], Backward] = {}
        self.differentiable: dict[Op, list[bool]] = {}

    def has_gradient(self, entry: int) -> bool:
        return self.facts.dtypes[entry] in FLOATS or entry in self.integers

    def emit(self, op: Op, name: str, inputs: Sequence[int], like: Sequence[int]) -> Node:
        """Add a node whose outputs have the shapes and dtypes of the forward entries `like`."""
        owner = self.forward.producers[like[0]]
        node = self.builder.add(op, name, inputs, owner.origin)
        self.forward_of[node.index] = owner
        for twin in like:
            self.facts.append_like(self.facts, twin, DENSE)
        return node

    def add_term(self, entry: int, term: int) -> None:
        terms = self.terms.setdefault(entry, [])
        terms.append(term)
        if len(terms) >= CHAINED_SUM or entry in self.chained:
            self.chained.add(entry)
            total = terms[0]
            for other in terms[1:]:
                name = f"{self.forward.producers[entry].name}_sum_grad{len(self.builder.nodes)}"
                total = self.emit(make("_grad_add"), name, (total, other), (entry,)).entry
            terms[:] = [total]

    def total(self, entry: int) -> int | None:
        """Return the summed gradient of a forward entry, or None if none reaches it."""
        terms = self.terms.pop(entry, None)
        if not terms:
            return None
        if len(terms) > 1:
            name = f"{self.forward.producers[entry].name}_sum_grad"
            terms = [self.emit(make("add_n", len(terms), num_args=len(terms)), name, terms, (entry,)).entry]
        self.arriving[entry] = terms[0]
        return terms[0]

    def visit(self, node: Node) -> None:
        op = node.op
        if op.gradient_kind == "zero":
            return
        if op not in self.differentiable:
            self.differentiable[op] = op.differentiable_inputs()
        targets = [
            (index, entry)
            for index, entry in enumerate(node.inputs)
            if self.differentiable[op][index] and self.has_gradient(entry)
        ]
        if not targets:
            return
        dys = [self.total(entry) for entry in range(node.entry, node.entry + op.visible_outputs)]
        if op.gradient_kind == "loss":
            dys = [None] * len(dys)
        elif dys.count(None) == len(dys):
            return
        if op.gradient_kind == "identity":
            assert dys[0] is not None
            for _, entry in targets:
                self.add_term(entry, dys[0])
            return
        slots = (*node.inputs, *node.outputs)
        backward = self.backward_op(op, slots, tuple(dy is not None for dy in dys))
        inputs = [dy for dy in dys if dy is not None] + [slots[slot] for slot in backward.kept]
        new = self.emit(backward, f"{node.name}_backward", inputs, node.inputs)
        new.origin = node.origin
        self.forward_of[new.index] = node
        for index, entry in targets:
            self.add_term(entry, new.entry + index)

    def backward_op(self, op: Op, slots: Sequence[int], arriving: tuple[bool, ...]) -> Backward:
        facts = self.facts
        described = [(facts.shapes[entry], facts.dtypes[entry], facts.stypes[entry]) for entry in slots]
        key = (op, arriving, *described)
        if key not in self.backward_ops:
            specs = [Spec((UNKNOWN,) if shape is None else shape, dtype, stype) for shape, dtype, stype in described]
            late = [not is_known(spec.shape) for spec in specs]
            self.backward_ops[key] = Backward(op, specs, late, arriving, gradient_stypes)
        return self.backward_ops[key]


def differentiate(
    graph: Graph,
    facts: Facts,
    grad_stypes: Mapping[int, str] | None = None,
    head_stypes: Sequence[str | None] | None = None,
    asked: Collection[int] = (),
    sweep: type[Differentiator] = Differentiator,
) -> FullGraph:
    """`grad_stypes` is by variable entry. `head_stypes` are the head gradients' types; None means no gradient.

    A variable that is not a float gets a true gradient only if its entry is among those `asked` for.
    """
    work = sweep(graph, facts, asked)
    head_grads: list[int | None] = []
    for index, head in enumerate(graph.heads):
        stype = DENSE if head_stypes is None else head_stypes[index]
        if stype is None:
            head_grads.append(None)
            continue
        entry = work.emit(make("null"), f"{graph.output_names[index]}_grad", (), (head,)).entry
        work.facts.stypes[entry] = stype
        head_grads.append(entry)
        if work.has_gradient(head):
            work.add_term(head, entry)

    reached = {node.index for node in graph.depth_first(graph.heads)}
    totals: dict[int, int | None] = {}
    first_reader = _first_readers(graph, reached)
    for node in reversed(graph.nodes):
        if node.index in reached and not node.op.is_variable:
            work.visit(node)
            # A variable's terms are summed as soon as the last one exists, so that they need not stay alive.
            for entry in node.inputs:
                if first_reader.get(entry) is node and entry not in totals:
                    totals[entry] = work.total(entry)

    gradients: dict[int, int] = {}
    owned: set[int] = set()
    for node in graph.arguments + [node for node in graph.variables if node.index not in reached]:
        total = totals[node.entry] if node.entry in totals else work.total(node.entry)
        if total is None:
            total = work.emit(make("zeros_like"), f"{node.name}_zero_grad", (node.entry,), (node.entry,)).entry
        elif total in owned:
            total = work.emit(make("_copy"), f"{node.name}_grad_copy", (total,), (node.entry,)).entry
        owned.add(total)
        gradients[node.entry] = total

    full = work.builder.finish(graph.heads, graph.output_names)
    # An entry that others read keeps its own type; it is converted when it is handed over.
    requested = {
        gradients[variable]: stype
        for variable, stype in (grad_stypes or {}).items()
        if not full.readers[gradients[variable]]
    }
    infer_storage(full, work.facts, requested)
    return FullGraph(full, work.facts, len(graph.nodes), head_grads, gradients, work.forward_of, work.arriving)


def gradient_stypes(graph: Graph, inputs: Sequence[Spec], head_stypes: Sequence[str | None]) -> list[str]:
    """The storage type of each argument's gradient, which the backward node of a subgraph operator asks for."""
    facts = infer_from_specs(graph, {node.entry: spec for node, spec in zip(graph.arguments, inputs, strict=True)})
    full = differentiate(graph, facts, head_stypes=head_stypes)
    entries = [full.gradients.get(node.entry) for node in graph.arguments]
    return [DENSE if entry is None else full.facts.stypes[entry] for entry in entries]


def _first_readers(graph: Graph, reached: set[int]) -> dict[int, Node]:
    """Return each variable entry's first reader, which the backward sweep visits last."""
    first: dict[int, Node] = {}
    for node in graph.nodes:
        if node.index in reached:
            for entry in node.inputs:
                if entry not in first and graph.producers[entry].op.is_variable:
                    first[entry] = node
    return first
