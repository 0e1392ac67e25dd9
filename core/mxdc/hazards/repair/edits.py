"""Edits to a graph and to its subgraphs at any depth, collected first and then made in one sweep."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from mxdc.hazards.repair.builder import RepairBuilder
from mxdc.ir.graph import Graph, Node
from mxdc.ops.base.attributes import attribute_text
from mxdc.ops.base.holds_graphs import HoldsGraphs
from mxdc.ops.base.registry import create, make

Wrap = Callable[[RepairBuilder, int], int]  # maps a new entry to the one that replaces it
# This maps an old node and its new inputs to its outputs.
Form = Callable[[RepairBuilder, Node, Sequence[int]], Sequence[int]]
TERMS_IN_A_GROUP = 5  # with a head gradient and the next group's, a sum stays under eight


class Intake(NamedTuple):
    """An input of a subgraph operator that one of its graphs is to read as well."""

    name: str
    dtype: str
    head: int
    head_dtype: str


class Edits:
    """Pending edits, keyed by the entries and node indices of the unedited graph."""

    def __init__(self) -> None:
        self.after: dict[int, Wrap] = {}  # for all readers of an entry
        self.before: dict[tuple[int, int], Wrap] = {}  # for one input of one node
        self.heads: dict[int, Wrap] = {}
        self.forms: dict[int, Form] = {}
        self.split: dict[int, int] = {}  # entries whose readers are grouped, each with its first equal entry
        self.intakes: dict[int, Intake] = {}  # by the input of the operator that holds this graph
        self.inner: dict[tuple[int, int], Edits] = {}  # by an operator's first output and a subgraph index

    def at(self, address: Sequence[tuple[int, int]]) -> Edits:
        edits = self
        for step in address:
            edits = edits.inner.setdefault(step, Edits())
        return edits


class _Sweep:
    def __init__(self, graph: Graph, edits: Edits) -> None:
        self.graph = graph
        self.edits = edits
        self.new = RepairBuilder(graph)
        self.groups: dict[int, tuple[int, int]] = {}  # by split entry: its current copy, and that copy's reader count
        self.variables: dict[Node, Node] = {}  # maps old variables to new ones

    def _input(self, node: Node, slot: int) -> int:
        new = self.new
        old = node.inputs[slot]
        entry = new[old]
        if old in self.edits.split:
            first = self.edits.split[old]
            entry, count = self.groups.get(first, (new[first], 0))
            if count == TERMS_IN_A_GROUP:
                entry = new.copied(entry)
                count = 0
            self.groups[first] = entry, count + 1
        wrap = self.edits.before.get((node.index, slot))
        return wrap(new, entry) if wrap else entry

    def _visit(self, node: Node) -> None:
        new = self.new
        new.beside = node
        inputs = [self._input(node, slot) for slot in range(len(node.inputs))]
        if form := self.edits.forms.get(node.index):
            outputs = form(new, node, inputs)
            new.producers[outputs[0]].name = node.name  # so that an output keeps its name
        else:
            op, inputs = _with_inner_edits(node, inputs, self.edits)
            made = new.add(op, node.name, inputs, node.origin)
            outputs = made.outputs
            if node.is_variable:
                self.variables[node] = made
        for old, entry in zip(node.outputs, outputs, strict=False):
            wrap = self.edits.after.get(old)
            new.replace(old, wrap(new, entry) if wrap else entry)

    def run(self, sources: Sequence[int]) -> tuple[Graph, list[int]]:
        """Return the new graph and what feeds its arguments, given what fed the old one's."""
        new = self.new
        for node in self.graph.nodes:
            self._visit(node)
        feeding = {self.variables[old]: source for old, source in zip(self.graph.arguments, sources, strict=True)}
        heads = [new[head] for head in self.graph.heads]
        for index, wrap in self.edits.heads.items():
            new.beside = self.graph.producers[self.graph.heads[index]]
            heads[index] = wrap(new, heads[index])
        if self.edits.intakes:
            others = []
            for source, intake in self.edits.intakes.items():
                variable = new.add(make("null", 0, new.dialect), new.free_name(f"{intake.name}_unused"))
                feeding[variable] = source
                others.append((variable.entry, intake.dtype))
            new.beside = self.graph.producers[self.graph.heads[intake.head]]
            heads[intake.head] = new.tied(heads[intake.head], intake.head_dtype, others)
        result = new.finish(heads, self.graph.output_names)
        return result, [feeding[node] for node in result.arguments]


def _locations(op: Any, wiring: Sequence[Sequence[int]]) -> Mapping[str, Sequence[int]]:
    """The attributes that say how the operator's inputs feed its graphs."""
    if op.name == "_cond":
        return dict(zip(("cond_input_locs", "then_input_locs", "else_input_locs"), wiring, strict=True))
    if op.name == "_while_loop":
        states = [wiring[1].index(op.func_input_locs[place]) for place in op.func_var_locs]
        return {"cond_input_locs": wiring[0], "func_input_locs": wiring[1], "func_var_locs": states}
    keys = ("in_data_locs", "in_state_locs", "remain_locs")
    return {key: [wiring[0].index(op.wiring[0][place]) for place in getattr(op, key)] for key in keys}


def _with_inner_edits(node: Node, inputs: list[int], edits: Edits) -> tuple[Any, list[int]]:
    """The node's operator and inputs. An edit can change the order of a subgraph's arguments."""
    op = node.op
    places = [place for place in range(len(op.subgraphs)) if (node.entry, place) in edits.inner]
    if not places:
        return op, inputs
    assert isinstance(op, HoldsGraphs)
    graphs = list(op.subgraphs)
    wiring = list(op.wiring)
    for place in places:
        graphs[place], wiring[place] = _Sweep(graphs[place], edits.inner[node.entry, place]).run(wiring[place])
    text = dict(op.text)
    if op.name == "_CachedOp":
        inputs = [inputs[source] for source in wiring[0]] + inputs[len(wiring[0]) :]
    else:
        text |= {key: attribute_text(tuple(value)) for key, value in _locations(op, wiring).items()}
    return create(op.spelling, text, len(inputs), op.dialect, tuple(graphs)), inputs


def edited(graph: Graph, edits: Edits) -> Graph:
    return _Sweep(graph, edits).run(range(len(graph.arguments)))[0]
