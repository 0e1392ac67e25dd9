"""What a picture is made of, before any layout: boxes in a tree of containers, and the arrows between them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from mxdc.arrays import DENSE
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.planning.plan import Plan

Kind = Literal["variable", "operator", "output", "block", "subgraph", "backward", "gradient", "port"]


@dataclass(eq=False)
class Level:
    """The outer graph or one subgraph. With a plan, `facts` are those of its full graph."""

    source: Graph
    facts: Facts
    # The prefix of its nodes' paths in three spellings, all of which commands print: with the titles of branches
    # ("cond0/then/loop0/"), with no titles, and with those of loops too ("cond0/then/loop0/body/").
    paths: tuple[str, str, str] = ("", "", "")
    holder: Box | None = None
    plan: Plan | None = None
    box_of: dict[int, Box] = field(default_factory=dict)  # by node; one that is folded away has its layer's
    inner: dict[int, dict[str, Level]] = field(default_factory=dict)  # by node and title
    outputs: list[Box | None] = field(default_factory=list)  # by head; a plain call's have no boxes
    mxnet: Mapping[int, Mapping[str, str]] = field(default_factory=dict)  # by entry and allocation, where it differs

    @property
    def graph(self) -> Graph:
        return self.source if self.plan is None else self.plan.graph

    def own_box(self, index: int) -> Box | None:
        """The box of node `index`, unless the node is folded into another's."""
        box = self.box_of.get(index)
        graph = self.source if index < len(self.source.nodes) else self.graph
        return box if box and box.node is graph.nodes[index] else None


class DrawnValue(NamedTuple):
    level: Level
    entry: int

    @property
    def is_sparse(self) -> bool:
        return self.level.facts.stypes[self.entry] != DENSE

    @property
    def mxnet(self) -> Mapping[str, str]:
        """By allocation, what MXNet does with it where that differs."""
        return self.level.mxnet.get(self.entry, {})


class GradientNote(NamedTuple):
    """A variable's gradient, as the box that writes it lists it."""

    name: str
    req: str
    value: DrawnValue
    wrong: Mapping[str, str]  # by allocation under which MXNet gets it wrong: "wrong" or "can be wrong"


@dataclass(eq=False)
class Box:
    kind: Kind
    name: str
    title: str  # the operator, or a variable's role
    family: str = "plain"
    parent: Box | None = None
    beside: Box | None = None  # for a box of the backward pass: the forward box that it belongs to
    node: Node | None = None
    prefix: str = ""  # for a block: what the names in it begin with
    lines: list[str] = field(default_factory=list)
    fallbacks: list[str] = field(default_factory=list)
    gradients: list[GradientNote] = field(default_factory=list)
    marks: set[str] = field(default_factory=set)  # "fallback", "skipped", "unknown", "focus"
    differs: set[str] = field(default_factory=set)  # the allocations under which MXNet's plan differs here
    stypes: set[str] = field(default_factory=set)  # for a container: the sparse storage types inside it
    structure: int | None = None  # for a block: equal for the same operators, wired in the same way

    @property
    def is_operator(self) -> bool:
        return self.kind in ("operator", "subgraph")

    @property
    def is_summary(self) -> bool:
        """Whether it stands for the whole backward pass of a block."""
        return self.kind == "backward" and self.node is None


class Arrow(NamedTuple):
    start: Box
    end: Box
    value: DrawnValue
    req: str | None = None  # only in the backward pass


class Link(NamedTuple):
    """One drawn line, for all the arrows between two boxes in sight."""

    start: Box
    end: Box
    arrows: list[Arrow]

    @property
    def is_backward(self) -> bool:
        return self.arrows[0].req is not None

    @property
    def is_sparse(self) -> bool:
        return any(arrow.value.is_sparse for arrow in self.arrows)

    @property
    def req(self) -> str | None:
        """None in the forward pass, and where the arrows disagree."""
        reqs = {arrow.req for arrow in self.arrows}
        return reqs.pop() if len(reqs) == 1 else None

    @property
    def differs(self) -> set[str]:
        return {alloc for arrow in self.arrows for alloc in arrow.value.mxnet}

    @property
    def downward(self) -> tuple[Box, Box]:
        """The upper box and the lower one. The backward pass runs up."""
        return (self.end, self.start) if self.is_backward else (self.start, self.end)


class VisiblePart(NamedTuple):
    """What to draw. A container that is no box's parent here is drawn folded."""

    boxes: list[Box]
    links: list[Link]


def ancestors(box: Box) -> list[Box]:
    """Outermost first."""
    found = []
    while box.parent is not None:
        box = box.parent
        found.append(box)
    return found[::-1]
