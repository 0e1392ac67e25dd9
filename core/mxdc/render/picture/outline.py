"""Blocks for a large scene, and the smaller scenes that folding them, or a focus, leaves."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from mxdc.diagnostics import counted
from mxdc.ir.name_blocks import name_parts
from mxdc.planning.plan import NULL
from mxdc.render.picture.scene import Arrow, Box, Scene

MOST_CHILDREN = 24
_SMALLEST_BLOCK = 3


class VisiblePart(NamedTuple):
    """The boxes to draw. A container that is no box's parent here is drawn folded."""

    boxes: list[Box]
    arrows: list[Arrow]


class _Outliner:
    """A block is always a run of neighbours in graph order, so folding one never makes a cycle."""

    def __init__(self, scene: Scene) -> None:
        self.blocks: list[Box] = []
        self.position = {box: index for index, box in enumerate(scene.boxes)}
        crossing = [0] * (len(scene.boxes) + 1)
        for arrow in scene.arrows:
            if arrow.start.kind != "variable":
                crossing[self.position[arrow.start] + 1] += 1
                crossing[self.position[arrow.end] + 1] -= 1
        self.width_before = list(accumulate(crossing))

    def block(self, name: str, members: Sequence[Box], parent: Box | None) -> Box:
        block = Box("block", name, "", parent=parent)
        self.position[block] = self.position[members[0]]
        self.blocks.append(block)
        for member in members:
            member.parent = block
        return block

    def by_name(self, boxes: list[Box], parent: Box | None, level: int) -> None:
        if len(boxes) <= MOST_CHILDREN // 2:
            return
        runs = [
            (prefix, list(run)) for prefix, run in groupby(boxes, lambda box: "".join(name_parts(box.name)[:level]))
        ]
        if level < 12 and max(len(run) for _, run in runs) > 0.8 * len(boxes):
            self.by_name(boxes, parent, level + 1)  # a prefix that nearly all share tells nothing
            return
        children = []
        for prefix, run in runs:
            if len(run) < _SMALLEST_BLOCK or level >= 12:
                children += run
            else:
                children.append(self.block(prefix, run, parent))
                self.by_name(run, children[-1], level + 1)
        self.by_position(children, parent)

    def _cut_cost(self, first: Box) -> tuple[int, bool]:
        """An activation or a normalisation belongs to the layer before it."""
        return self.width_before[self.position[first]], first.family in ("activation", "norm")

    def by_position(self, boxes: list[Box], parent: Box | None) -> None:
        """Where names do not help: runs of about equal length, cut where the fewest arrows cross."""
        while len(boxes) > MOST_CHILDREN:
            length = min(max(len(boxes) // 8, 8), 16)
            start = 0
            merged = []
            while start < len(boxes):
                ends = range(start + length // 2 + 1, min(start + 2 * length, len(boxes) - _SMALLEST_BLOCK))
                is_last = len(boxes) - start <= length + _SMALLEST_BLOCK
                end = (
                    len(boxes)
                    if is_last
                    else min((self._cut_cost(boxes[end]), abs(end - start - length), end) for end in ends)[2]
                )
                first = boxes[start].name.partition(" … ")[0]
                last = boxes[end - 1].name.rpartition(" … ")[2]
                merged.append(self.block(f"{first} … {last}", boxes[start:end], parent))
                start = end
            boxes = merged


def add_blocks(scene: Scene) -> None:
    """Call this before the backward pass is added. Inputs and outputs stay outside all blocks."""
    outliner = _Outliner(scene)
    siblings = dict[Box | None, list[Box]]()
    for box in scene.boxes:
        if box.kind in ("operator", "subgraph"):
            siblings.setdefault(box.parent, []).append(box)
    for parent, boxes in siblings.items():
        if len(boxes) > MOST_CHILDREN:
            outliner.by_name(boxes, parent, 1)
    first_reader = {arrow.start: arrow.end for arrow in reversed(scene.arrows)}
    for box in scene.boxes:
        if box.kind == "variable" and box.family in ("weight", "aux") and box in first_reader:
            box.parent = first_reader[box].parent
    counts: dict[Box, Counter[str]] = {}
    for box in scene.boxes:
        if box.kind in ("operator", "subgraph"):
            for ancestor in ancestors(box):
                counts.setdefault(ancestor, Counter())[box.title] += 1
                ancestor.marks |= box.marks
    for block in outliner.blocks:
        block.title = f"block of {counted(counts[block].total(), 'operator')}"
        block.lines = [
            ", ".join(f"{count} {title}" for title, count in counts[block].most_common(2))
            + ", ..." * (len(counts[block]) > 2)
        ]
    scene.boxes = sorted(
        [*outliner.blocks, *scene.boxes], key=lambda box: (outliner.position[box], len(ancestors(box)))
    )


def ancestors(box: Box) -> list[Box]:
    """Outermost first."""
    found = []
    while box.parent is not None:
        box = box.parent
        found.append(box)
    return found[::-1]


def depth_within(scene: Scene, most: int) -> int | None:
    """The most levels of containers that can be open with at most `most` boxes in sight; None if all can."""
    levels = Counter(len(ancestors(box)) for box in scene.boxes)
    totals = list(accumulate(levels[level] for level in range(max(levels) + 1)))
    return (
        None if totals[-1] <= most else max((level for level, total in enumerate(totals) if total <= most), default=0)
    )


def folded(scene: Scene, depth: int | None) -> VisiblePart:
    """Only `depth` levels of containers are open. The backward nodes of a folded one become a single box."""
    stand_in: dict[Box, Box] = {}
    backward_blocks: dict[Box, Box] = {}
    running: Counter[tuple[Box, bool]] = Counter()
    for box in scene.boxes:
        chain = ancestors(box)
        stand_in[box] = outer = box if depth is None or len(chain) <= depth else chain[depth]
        if outer is not box and box.beside is not None:
            twin = backward_blocks.get(outer) or Box(
                "backward", outer.name, "backward of the block", parent=outer.parent, beside=outer
            )
            stand_in[box] = backward_blocks[outer] = twin
            twin.marks |= box.marks - {"skipped"}
            running[twin, "skipped" not in box.marks] += box.kind == "backward"
    for twin in backward_blocks.values():
        twin.lines = [f"{running[twin, True]:,} run, {running[twin, False]:,} skipped"]
        twin.marks.update(["skipped"] * (not running[twin, True]))
    arrows: dict[tuple[Box, Box, str], Arrow] = {}
    for arrow in scene.arrows:
        start, end = stand_in[arrow.start], stand_in[arrow.end]
        key = (start, end, arrow.label if start is arrow.start and end is arrow.end else "")
        if start is not end and (key not in arrows or arrows[key].req == NULL or arrow.mxnet_req):
            arrows[key] = Arrow(start, end, arrow.label, arrow.sparse, arrow.req, arrow.mxnet_req)
    return VisiblePart(list(dict.fromkeys(stand_in.values())), list(arrows.values()))


def around(scene: Scene, centre: Sequence[Box], steps: int, most: int) -> VisiblePart:
    """The boxes within `steps` arrows of `centre`, the nearest `most` of them, with their backward boxes."""
    neighbours: dict[Box, list[Box]] = {}
    for arrow in scene.arrows:
        neighbours.setdefault(arrow.start, []).append(arrow.end)
        neighbours.setdefault(arrow.end, []).append(arrow.start)
    chosen = set(centre)
    frontier = [box for box in scene.boxes if box in chosen or not chosen.isdisjoint(ancestors(box))][:most]
    near = dict.fromkeys(frontier)
    for _ in range(steps):
        frontier = list(
            dict.fromkeys(other for box in frontier for other in neighbours.get(box, ()) if other not in near)
        )
        near |= dict.fromkeys(frontier := frontier[: most - len(near)])
    shown = {each for box in scene.boxes if box in near or box.beside in near for each in (*ancestors(box), box)}
    for box in centre:
        box.marks.add("focus")
    return VisiblePart(
        [box for box in scene.boxes if box in shown],
        [arrow for arrow in scene.arrows if {arrow.start, arrow.end} <= shown],
    )
