"""A scene's nodes and values as the page's data. Both are numbered through all subgraphs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

from mxdc.formats.stored import Stored
from mxdc.ir.graph import Node
from mxdc.ops.base.holds_graphs import HoldsGraphs
from mxdc.planning.reasons import Reasons
from mxdc.render.picture.labels import shape_text
from mxdc.render.picture.parts import Box, DrawnValue, Level
from mxdc.render.picture.paths import DrawnNode
from mxdc.render.picture.scene import Scene
from mxdc.render.values import statistics
from mxdc.render.words import operator_word, storage_word

_LONGEST_ATTRIBUTE = 300


class Tables:
    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        boxes = dict.fromkeys([*scene.boxes, *scene.twins.values()])
        self.box_numbers = {box: number for number, box in enumerate(boxes)}
        levels = scene.levels
        nodes_before = accumulate((len(level.graph.nodes) for level in levels), initial=0)
        values_before = accumulate((level.graph.entry_count for level in levels), initial=0)
        self._first_node = dict(zip(levels, nodes_before, strict=False))
        self._first_value = dict(zip(levels, values_before, strict=False))

    def box_number(self, box: Box | None) -> int | None:
        return None if box is None else self.box_numbers[box]

    def node_number(self, node: DrawnNode) -> int:
        return self._first_node[node.level] + node.number

    def value_number(self, value: DrawnValue) -> int:
        return self._first_value[value.level] + value.entry

    def boxes(self) -> list[dict[str, Any]]:
        own_nodes = {
            box: self._first_node[level] + index
            for level in self.scene.levels
            for index, box in level.box_of.items()
            if level.own_box(index)
        }
        return [
            {
                "kind": box.kind,
                "name": box.name,
                "title": box.title,
                "family": box.family,
                "parent": self.box_number(box.parent),
                "beside": self.box_number(box.beside),
                "twin": self.box_number(self.scene.twins.get(box)),
                "node": own_nodes.get(box),
                "marks": sorted(box.marks),
                "differs": sorted(box.differs),
                "fallbacks": box.fallbacks,
                "structure": box.structure,
            }
            for box in self.box_numbers
        ]

    def nodes(self) -> list[dict[str, Any]]:
        return [self._node(level, node) for level in self.scene.levels for node in level.graph.nodes]

    def _node(self, level: Level, node: Node) -> dict[str, Any]:
        plan = level.plan
        first = self._first_value[level]
        is_backward = plan is not None and node.index >= plan.forward_nodes
        described: dict[str, Any] = {
            "name": node.name,
            "path": level.paths[0],
            "op": "" if node.is_variable else operator_word(node),
            "box": self.box_number(level.box_of.get(node.index)),
            "dispatch": level.facts.dispatch[node.index],
            "backward": is_backward,
            "runs": plan is None or plan.runs[node.index],
            "inputs": [[slot, first + entry] for slot, entry in zip(node.op.inputs, node.inputs, strict=True)],
            "outputs": [[slot, first + entry] for slot, entry in zip(node.op.outputs, node.outputs, strict=True)],
        }
        if not is_backward:
            written = node.op.text.items()
            described["attributes"] = {key: _cut(text) for key, text in written if key != "__origin__"}
            described["origin"] = node.origin
        return described

    def values(self, weights: Mapping[str, Stored]) -> list[dict[str, Any]]:
        scene = self.scene
        values = [described for level in scene.levels for described in self._values(level)]
        for node in scene.outer.graph.variables:
            if node.name in weights:
                values[node.entry]["statistics"] = _statistics(weights[node.name])
        for level in scene.levels:
            for earlier, later in _continuations(level):
                values[self.value_number(earlier)].setdefault("becomes", []).append(self.value_number(later))
        return values

    def _values(self, level: Level) -> list[dict[str, Any]]:
        graph = level.graph
        values: list[dict[str, Any]] = [
            {
                "name": graph.entry_name(entry),
                "shape": shape_text(DrawnValue(level, entry)),
                "dtype": level.facts.dtypes[entry],
                "stype": storage_word(level.facts.stypes[entry]),
            }
            for entry in range(graph.entry_count)
        ]
        for name, head in zip(graph.output_names, graph.heads, strict=True):
            values[head]["output"] = name
        plan = level.plan
        if plan is None:
            return values
        reasons = Reasons(plan)
        for entry, described in enumerate(values):
            described["req"] = plan.reqs[entry]
            described["reason"] = reasons(entry)
        for entry, by_alloc in level.mxnet.items():
            values[entry]["mxnet"] = by_alloc
        for gradient in plan.gradients:
            if gradient.variable.entry in (plan.options.reqs or {}):
                values[gradient.variable.entry]["gradient"] = self.value_number(DrawnValue(level, gradient.entry))
                values[gradient.variable.entry]["gradientReq"] = gradient.req
        return values


def _continuations(level: Level) -> Iterator[tuple[DrawnValue, DrawnValue]]:
    """Pairs of values of which the first becomes the second, at the border of a subgraph."""
    for index, subgraphs in level.inner.items():
        node = level.source.nodes[index]
        assert isinstance(node.op, HoldsGraphs)
        for (title, inner), slots in zip(subgraphs.items(), node.op.wiring, strict=True):
            graph = inner.source
            for variable, slot in zip(graph.arguments, slots, strict=True):
                yield DrawnValue(level, node.inputs[slot]), DrawnValue(inner, variable.entry)
            if title != "condition":
                for head, entry in zip(graph.heads, node.outputs, strict=False):
                    yield DrawnValue(inner, head), DrawnValue(level, entry)


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_ATTRIBUTE else f"{text[:_LONGEST_ATTRIBUTE]}…"


def _statistics(weight: Stored) -> str:
    found = statistics(weight.load()).items()
    return ", ".join(f"{key} {'not finite' if value is None else format(value, '.4g')}" for key, value in found)
