"""Matching two graphs by structure, whatever their nodes are called, and listing where they differ."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from mxdc.compare.alignment import aligned
from mxdc.compare.result import Difference
from mxdc.diagnostics import counted
from mxdc.inference.subgraphs import inner_facts
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.roles import roles_by_place
from mxdc.ir.shapes import merge_shapes, shape_text
from mxdc.ops.base.attributes import attribute_text
from mxdc.ops.base.op import Op
from mxdc.ops.base.placeholders import Unknown


def _kind(op: Op) -> str:
    return op.label if isinstance(op, Unknown) else op.name


def _settings(op: Op) -> dict[str, str]:
    """Return the parsed attributes, so that spelling and stated defaults make no difference."""
    if isinstance(op, Unknown):
        return {key: text for key, text in op.text.items() if not key.startswith("__")}
    return {key: attribute_text(getattr(op, key)) for key in op.attributes()}


class Pairing:
    """`partner` maps entries of the first graph to the second's. `found` holds (place in the first, difference)."""

    def __init__(self, a: Graph, facts_a: Facts, b: Graph, facts_b: Facts, prefix: str = "") -> None:
        self.a = a
        self.b = b
        self.facts_a = facts_a
        self.facts_b = facts_b
        self.prefix = prefix
        self.partner: dict[int, int] = {}
        self.found: list[tuple[float, Difference]] = []
        self._taken: set[int] = set()
        first, second = ([node for node in graph.depth_first(graph.heads) if not node.is_variable] for graph in (a, b))
        exact = cache(lambda op: (_kind(op), *_settings(op).items()))
        self.pairs = list(aligned(first, second, [lambda node: exact(node.op), lambda node: _kind(node.op)]))
        for x, y in self.pairs:
            for ours, theirs in zip(x.outputs, y.outputs, strict=False):
                self._pair(ours, theirs)
        if not prefix:
            self._pair_inputs_by_name()
        self._report_unpaired(first, second)
        for x, y in self.pairs:
            self._compare(x, y)
        self._compare_heads()

    def _pair(self, ours: int, theirs: int) -> None:
        self.partner[ours] = theirs
        self._taken.add(theirs)

    def _add(self, node: Node, kind: str, detail: str) -> None:
        op = None if node.is_variable else node.op.spelling
        self.found.append((node.index, Difference(kind, self.prefix + node.name, detail, op)))

    def _pair_inputs_by_name(self) -> None:
        """Callers use these names, so `a - b` is not `b - a`. The names of weights are often generated."""
        ours, theirs = (
            {graph.producers[entry].name: entry for entry, role in roles_by_place(graph).items() if role == "input"}
            for graph in (self.a, self.b)
        )
        if ours.keys() == theirs.keys():
            for name, entry in ours.items():
                self._pair(entry, theirs[name])

    def _report_unpaired(self, first: Sequence[Node], second: Sequence[Node]) -> None:
        for node in first:
            if node.entry not in self.partner:
                self._add(node, "missing", "only the first has it")
        place = -1.0
        earlier = {y.index: x.index for x, y in self.pairs}
        for node in second:
            place = earlier.get(node.index, place)
            if node.index not in earlier:
                difference = Difference("missing", self.prefix + node.name, "only the second has it", node.op.spelling)
                self.found.append((place + 0.5, difference))

    def _corresponds(self, ours: int, theirs: int) -> bool:
        """Variables are paired where they first meet. A node that only one graph has is reported on its own."""
        x = self.a.producers[ours]
        y = self.b.producers[theirs]
        is_new = ours not in self.partner, theirs not in self._taken
        if x.is_variable and y.is_variable and all(is_new):
            self._pair(ours, theirs)
        is_explained = (is_new[0] and not x.is_variable) or (is_new[1] and not y.is_variable)
        return is_explained or self.partner.get(ours) == theirs

    def _fact_difference(self, ours: int, theirs: int) -> tuple[str, str] | None:
        a = self.facts_a
        b = self.facts_b
        shape = a.shapes[ours]
        other = b.shapes[theirs]
        if shape is not None and other is not None and merge_shapes(shape, other) is None:
            return "shape", f"{shape_text(shape)} against {shape_text(other)}"
        for kind, mine, others in (("dtype", a.dtypes, b.dtypes), ("storage", a.stypes, b.stypes)):
            if mine[ours] != others[theirs]:
                return kind, f"{mine[ours]} against {others[theirs]}"
        return None

    def _compare(self, x: Node, y: Node) -> None:
        before = len(self.found)
        if _kind(x.op) != _kind(y.op):
            self._add(x, "operator", f"{x.op.spelling} against {y.op.spelling}")
        elif x.op is not y.op:
            ours = _settings(x.op)
            theirs = _settings(y.op)
            for key in ours | theirs:
                if ours.get(key) != theirs.get(key):
                    self._add(x, "attribute", f"{key} is {ours.get(key, 'absent')} against {theirs.get(key, 'absent')}")
        if len(x.inputs) != len(y.inputs) and len(self.found) == before:
            self._add(x, "inputs", f"{counted(len(x.inputs), 'input')} against {len(y.inputs)}")
        slots = list(zip(x.op.inputs, x.inputs, y.inputs, strict=False))
        for slot, mine, other in slots:
            if not self._corresponds(mine, other):
                self._add(
                    x, "inputs", f"its {slot} is `{self.a.entry_name(mine)}` against `{self.b.entry_name(other)}`"
                )
        # Shapes, dtypes and storage types are reported where they start to differ, and not all the way down.
        inherited = [(slot, mine, fact) for slot, mine, other in slots if (fact := self._fact_difference(mine, other))]
        if len(self.found) == before and all(self.a.producers[mine].is_variable for _, mine, _ in inherited):
            for slot, mine, (kind, detail) in inherited:
                self._add(x, kind, f"its {slot} `{self.a.entry_name(mine)}` is {detail}")
            if not inherited and (fact := self._fact_difference(x.entry, y.entry)):
                self._add(x, *fact)
        if x.op.subgraphs and _kind(x.op) == _kind(y.op):
            for inner, other_inner in zip(inner_facts(x, self.facts_a), inner_facts(y, self.facts_b), strict=False):
                nested = Pairing(*inner[1:], *other_inner[1:], f"{self.prefix}{x.name}/")
                self.found += [(x.index, difference) for difference in nested.differences()]

    def _compare_heads(self) -> None:
        end = len(self.a.nodes)
        for name, ours, theirs in zip(self.a.output_names, self.a.heads, self.b.heads, strict=False):
            if not self._corresponds(ours, theirs):
                detail = f"the second has `{self.b.entry_name(theirs)}` in its place"
                self.found.append((end, Difference("outputs", self.prefix + name, detail)))
            elif self.a.producers[ours].is_variable and (fact := self._fact_difference(ours, theirs)):
                self._add(self.a.producers[ours], *fact)
        if len(self.a.heads) != len(self.b.heads):
            detail = f"{counted(len(self.a.heads), 'output')} against {len(self.b.heads)}"
            self.found.append((end, Difference("outputs", self.prefix + "outputs", detail)))

    def differences(self) -> list[Difference]:
        return [difference for _, difference in sorted(self.found, key=lambda item: item[0])]
