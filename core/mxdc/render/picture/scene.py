"""The boxes and arrows of a graph's forward pass."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from mxdc.inference.subgraphs import inner_facts
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.name_blocks import shared_prefix
from mxdc.ir.roles import Role
from mxdc.ops.base.holds_graphs import HoldsGraphs
from mxdc.ops.base.placeholders import Unknown
from mxdc.ops.graphs.call import SubgraphOp
from mxdc.render.picture.captions import family, note_fallback, settings, weight_lines
from mxdc.render.picture.parts import Arrow, Box, DrawnValue, Level
from mxdc.render.picture.weights import folded_entries, nodes_behind, stored_variables
from mxdc.render.words import ROLE_WORDS, operator_word


class _Origin(NamedTuple):
    """Where the arrows for an entry start, and the value that they carry."""

    boxes: list[Box]
    value: DrawnValue


class Scene:
    """`boxes` lists the forward pass in graph order, and then the backward pass."""

    def __init__(self, graph: Graph, facts: Facts, roles: Mapping[int, Role], show_weights: bool) -> None:
        self.boxes: list[Box] = []
        self.arrows: list[Arrow] = []
        self.twins: dict[Box, Box] = {}  # by container: the box that stands for its backward pass while it is folded
        self.outer = Level(graph, facts)
        self.levels = [self.outer]
        origins: dict[int, _Origin] = {}
        folded = set() if show_weights else folded_entries(graph, facts, stored_variables(graph, roles))
        for node in graph.nodes:
            if node.entry in folded:
                continue
            if node.is_variable:
                role = roles[node.entry]
                origins[node.entry] = self._add_variable(self.outer, node, ROLE_WORDS[role], role, None)
            else:
                self._add_operator(self.outer, node, None, origins)
        self._add_outputs(self.outer, None, origins)
        self.prefix = shared_prefix([box.name for box in self.boxes if box.is_operator])

    def add(self, box: Box) -> Box:
        self.boxes.append(box)
        return box

    def _connect(self, origin: _Origin, end: Box) -> None:
        self.arrows += [Arrow(start, end, origin.value) for start in origin.boxes]

    def _add_variable(self, level: Level, node: Node, title: str, role: Role, parent: Box | None) -> _Origin:
        box = self.add(Box("variable", node.name, title, role, parent, node=node))
        level.box_of[node.index] = box
        return _Origin([box], DrawnValue(level, node.entry))

    def _add_outputs(self, level: Level, parent: Box | None, origins: Mapping[int, _Origin]) -> None:
        for name, head in zip(level.graph.output_names, level.graph.heads, strict=True):
            box = self.add(Box("output", name, "output", "input", parent))
            level.outputs.append(box)
            if head in origins:
                self._connect(origins[head], box)

    def _add_operator(self, level: Level, node: Node, parent: Box | None, origins: dict[int, _Origin]) -> None:
        """An entry that is not in `origins` is folded into its readers."""
        op = node.op
        opens = isinstance(op, HoldsGraphs) and bool(op.subgraphs)  # those of an unknown operator stay shut
        box = Box("subgraph" if opens else "operator", node.name, operator_word(node), family(op), parent, node=node)
        level.box_of[node.index] = self.add(box)
        if isinstance(op, Unknown):
            box.marks.add("unknown")
        note_fallback(box, level, node)
        origins.update({entry: _Origin([box], DrawnValue(level, entry)) for entry in node.outputs})
        wired = self._add_subgraphs(level, node, box, origins) if opens else set()
        own_slots = [slot for slot in range(len(node.inputs)) if slot not in wired]
        folded_slots = [slot for slot in own_slots if node.inputs[slot] not in origins]
        box.lines = list(filter(None, [settings(op), *weight_lines(level, node, folded_slots)]))
        for entry in dict.fromkeys(node.inputs[slot] for slot in own_slots):
            if entry in origins:
                self._connect(origins[entry], box)
        for entry in node.inputs:
            if entry not in origins:
                for folded in nodes_behind(level.graph, entry):
                    level.box_of.setdefault(folded.index, box)

    def _add_subgraphs(self, level: Level, node: Node, box: Box, origins: dict[int, _Origin]) -> set[int]:
        """Arrows run through a plain call; a loop or branch has boxes at its borders. Returns the slots used inside."""
        op = node.op
        assert isinstance(op, HoldsGraphs)
        results: dict[int, list[Box]] = {}
        for (title, graph, facts), slots in zip(inner_facts(node, level.facts), op.wiring, strict=True):
            here = f"{node.name}/"
            titled = f"{here}{title}/" if len(op.wiring) > 1 else here
            usual, short, full = level.paths
            inner = Level(graph, facts, (usual + (here if title == "body" else titled), short + here, full + titled))
            holder = self.add(Box("block", title, "", parent=box)) if len(op.wiring) > 1 else box
            inner.holder = holder
            self.levels.append(inner)
            level.inner.setdefault(node.index, {})[title] = inner
            given = {}
            for variable, slot in zip(graph.arguments, slots, strict=True):
                origin = origins.get(node.inputs[slot])
                if origin is None:
                    continue
                given[variable.entry] = origin
                if not isinstance(op, SubgraphOp):
                    given[variable.entry] = self._add_variable(inner, variable, _border_word(op, slot), "input", holder)
                    self._connect(origin, inner.box_of[variable.index])
            ends = self._add_body(inner, holder, given, has_borders=not isinstance(op, SubgraphOp))
            if title != "condition":
                for entry, boxes in zip(node.outputs, ends, strict=False):
                    results.setdefault(entry, []).extend(boxes)
        origins.update({entry: _Origin(boxes, DrawnValue(level, entry)) for entry, boxes in results.items() if boxes})
        return {slot for slots in op.wiring for slot in slots}

    def _add_body(self, level: Level, holder: Box, origins: dict[int, _Origin], has_borders: bool) -> list[list[Box]]:
        """Add a subgraph's boxes, and return those that produce each head."""
        graph = level.graph
        weights = [node.entry for node in graph.variables if node.entry not in origins]
        folded = folded_entries(graph, level.facts, weights)
        for node in graph.nodes:
            if not node.is_variable and node.entry not in folded:
                self._add_operator(level, node, holder, origins)
        for node in graph.variables:
            level.box_of.setdefault(node.index, holder)
        if has_borders:
            self._add_outputs(level, holder, origins)
            return [[box] for box in level.outputs if box]
        level.outputs = [None for _ in graph.heads]
        made_here = {entry: origin.boxes for entry, origin in origins.items() if origin.value.level is level}
        return [made_here.get(head, []) for head in graph.heads]


def _border_word(op: HoldsGraphs, slot: int) -> str:
    if slot in op.sliced:
        return "one row"
    return "state" if slot in op.carried else "input"
