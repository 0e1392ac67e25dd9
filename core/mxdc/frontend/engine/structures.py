"""The structures that a block's recorded calls have had, and the graphs for those that repeat."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache, partial
from threading import Lock
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from mxdc.arrays import DENSE, Spec
from mxdc.ir.builder import GraphBuilder
from mxdc.ir.graph import Graph
from mxdc.ops.base.registry import make
from mxdc.planning.plan import WRITE, PlanOptions
from mxdc.runtime.compile import Compiled, compiled
from mxdc.runtime.pool import OpPool

SIGHTINGS = 3  # the call at which a structure gets its graph, which costs about as much as a few calls
_MOST_COUNTED = 1024
_MOST_GRAPHS = 32
_MOST_NODES = 20_000
_MOST_VARIANTS = 4  # of one graph, by the heads that get a gradient
_STALE = 1000  # calls; only a graph unused for so long makes way, so that ever new structures cost no planning


class Outline(NamedTuple):
    """What a segment computes. A place is a result's number from 0, or a variable's from -1 down."""

    training: bool
    variables: tuple[tuple[Spec, bool], ...]  # each with whether it needs a gradient
    nodes: tuple[tuple[Any, ...], ...]  # each an operator, and then the places of its inputs
    heads: tuple[int, ...]


def _variant(graph: Graph, outline: Outline, arriving: tuple[bool, ...]) -> Compiled:
    options = PlanOptions(
        static_alloc=True,
        training=outline.training,
        reqs={entry: WRITE for entry, (_, is_wanted) in enumerate(outline.variables) if is_wanted},
        head_stypes=[DENSE if arrives else None for arrives in arriving],
        update_states=outline.training,
        feeds_on=True,
    )
    return compiled(graph, options, {entry: spec for entry, (spec, _) in enumerate(outline.variables)})


class Structure:
    """The graph of an outline. Its variables come first, so their entries are their positions."""

    def __init__(self, outline: Outline, buffers: OpPool) -> None:
        builder = GraphBuilder(outline.nodes[0][0].dialect)
        split = len(outline.variables)
        for index in range(split):
            builder.add(make("null"), f"input{index}")
        for op, *places in outline.nodes:
            builder.add(op, op.spelling, [split + place if place >= 0 else -1 - place for place in places])
        self.graph = builder.finish([split + place for place in outline.heads])
        self.outline = outline
        self.buffers = buffers
        self.arriving = (True,) * len(outline.heads)  # by head: whether it got a gradient the last time
        self.last_call = 0
        self.variant = lru_cache(_MOST_VARIANTS)(partial(_variant, self.graph, outline))
        # The tape updates a shared layer's statistics in another order than a graph does.
        states = [
            entry
            for node in self.graph.nodes
            if node.op.updates_states
            for entry, role in zip(node.inputs, node.op.roles(), strict=True)
            if role == "aux"
        ]
        self.is_worthwhile = len(set(states)) == len(states) and all(entry < split for entry in states)


class _Seen:
    """One block's structures. Each block has its own, so its rounding does not depend on what else has run."""

    def __init__(self) -> None:
        self.calls = 0
        self.counts: Counter[int] = Counter()  # by hash
        self.structures: dict[Outline, Structure] = {}
        self.buffers = OpPool()

    def _has_room(self, outline: Outline) -> bool:
        self.structures = {key: each for key, each in self.structures.items() if self.calls - each.last_call < _STALE}
        nodes = sum(len(each.nodes) for each in (outline, *self.structures))
        return len(self.structures) < _MOST_GRAPHS and nodes <= _MOST_NODES

    def find(self, outline: Outline) -> Structure | None:
        self.calls += 1
        structure = self.structures.get(outline)
        if structure is None:
            if len(self.counts) > _MOST_COUNTED:
                self.counts.clear()
            key = hash(outline)
            self.counts[key] += 1
            if self.counts[key] < SIGHTINGS or not self._has_room(outline):
                return None
            structure = self.structures[outline] = Structure(outline, self.buffers)
        structure.last_call = self.calls
        return structure if structure.is_worthwhile else None


_seen: WeakKeyDictionary[object, _Seen] = WeakKeyDictionary()
_lock = Lock()


def structure_for(owner: object, outline: Outline) -> Structure | None:
    """Count one more call of the block `owner`, and return its structure if that is to run as a graph."""
    if not outline.heads:
        return None
    with _lock:
        if owner not in _seen:
            _seen[owner] = _Seen()
        return _seen[owner].find(outline)
