"""The walk over a graph's nodes that both exporters use. It collects every refusal before it reports any."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, Generic, TypeAlias

from mxdc.diagnostics import MxdcError, counted, quoted
from mxdc.exporters.registry import Converter, Refusal, Registry, Tensor
from mxdc.inference.subgraphs import inner_facts
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.shapes import is_known
from mxdc.ops.base.op import Op
from mxdc.ops.base.placeholders import Unknown
from mxdc.ops.base.scope import OpError

Refused: TypeAlias = dict[tuple[str, str], list[str]]  # the paths of the nodes, by operator and reason
UNPROVEN_SIZE = "has a size that is not proven to follow from an input; give fixed shapes"


def operator_label(op: Op) -> str:
    return op.label if isinstance(op, Unknown) else op.spelling


class Conversion(ABC, Generic[Tensor]):
    """A subclass names its target, and says how a converter is called."""

    target: ClassVar[str]
    receiver: ClassVar[str]  # what takes the model's inputs, as messages name it
    missing_output: ClassVar[str]  # the refusal for an output that the converter does not return
    converters: ClassVar[Registry]
    modes: ClassVar[Sequence[bool]] = (False,)  # in which the result is used; true is training
    advice: ClassVar[str] = "--output NODE exports the part before them; `mxdc ops` shows which operators export"

    def __init__(self) -> None:
        self.refused: Refused = {}
        self._inside: list[Node] = []  # the nodes whose subgraphs are being converted

    @classmethod
    def obstacle(cls, op: Op) -> str | None:
        """Return why the operator cannot be exported at any shape, or None if it may be."""
        return op.refusal or (None if cls.converters.find(type(op)) else "has no converter")

    @classmethod
    def read_entries(cls, node: Node) -> Sequence[int]:
        converter = cls.converters.find(type(node.op))
        return node.inputs[: converter and converter.reads]

    @classmethod
    def report(cls, graph: Graph, refused: Refused, advice: str = "") -> None:
        if refused:
            raise MxdcError(
                "cannot-export",
                f"{counted(sum(map(len, refused.values())), 'node')} cannot be exported to {cls.target}",
                place=graph.source,
                labels=[(name, f"{why} ({quoted(paths, 2)})") for (name, why), paths in refused.items()],
                help=advice or cls.advice,
            )

    @abstractmethod
    def _order(self, graph: Graph) -> Iterable[Node]:
        """Return the nodes to convert, each after those that it reads."""

    @abstractmethod
    def _left_out(self, node: Node, facts: Facts, values: Mapping[int, Tensor], reason: str) -> list[Tensor]:
        """Return outputs for a refused node, so that the walk can go on."""

    @abstractmethod
    def _apply(self, converter: Converter, node: Node, facts: Facts, values: Mapping[int, Tensor]) -> list[Tensor]:
        """Call the converter of a node that has passed the common checks, and return the node's outputs."""

    def walk(self, graph: Graph, facts: Facts, values: dict[int, Tensor]) -> list[Tensor]:
        """Add every entry to `values`, which holds the variables, and return the heads. Refusals go to `refused`."""
        for node in self._order(graph):
            if not node.is_variable:
                values.update(zip(node.outputs, self._visit(graph, node, facts, values), strict=False))
        return [values[head] for head in graph.heads]

    def _visit(self, graph: Graph, node: Node, facts: Facts, values: Mapping[int, Tensor]) -> list[Tensor]:
        try:
            outputs = self._convert(node, facts, values)
            if any(graph.readers[entry] or entry in graph.heads for entry in node.outputs[len(outputs) :]):
                raise Refusal(self.missing_output)
        except (Refusal, OpError) as refusal:
            self.refused.setdefault((operator_label(node.op), str(refusal)), []).append(self._path(node))
            return self._left_out(node, facts, values, str(refusal))
        return outputs

    def _convert(self, node: Node, facts: Facts, values: Mapping[int, Tensor]) -> list[Tensor]:
        converter = self.converters.find(type(node.op))
        if converter is None or node.op.refusal:
            raise Refusal(self.obstacle(node.op))
        inputs = node.inputs[: converter.reads]
        if any(facts.shapes[entry] is None for entry in (*inputs, *node.outputs)):
            if self.refused:  # a rank that an earlier refusal hides is not a cause of its own
                return self._left_out(node, facts, values, "has a rank that an earlier missing node hides")
            raise Refusal("has a rank that only a run can tell")
        if converter.floats_only and "float" not in facts.dtypes[inputs[0]]:
            raise Refusal(f"exports for floats only, and its input is {facts.dtypes[inputs[0]]}")
        if converter.fixed_sizes and not all(is_known(facts.shapes[entry]) for entry in inputs):
            raise Refusal("needs fixed sizes")
        return self._apply(converter, node, facts, values)

    def _path(self, node: Node) -> str:
        return "/".join(each.name for each in (*self._inside, node) if each.name)

    def _subgraphs(self, node: Node, facts: Facts) -> list[tuple[Graph, Facts]]:
        return [(graph, inner) for _, graph, inner in inner_facts(node, facts)]

    def _walk_inside(self, node: Node, graph: Graph, facts: Facts, arguments: Sequence[Tensor]) -> list[Tensor]:
        values = {variable.entry: value for variable, value in zip(graph.arguments, arguments, strict=True)}
        self._inside.append(node)
        try:
            return self.walk(graph, facts, values)
        finally:
            self._inside.pop()
