"""Putting a large scene's boxes into blocks, and taking them out again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from mxdc.diagnostics import counted
from mxdc.render.picture.outliner import MOST_IN_BLOCK, MOST_IN_OVERVIEW, Outliner
from mxdc.render.picture.parts import Box, ancestors
from mxdc.render.picture.scene import Scene

_MOST_LOOSE_ENDS = 12  # inputs or outputs; if there are more, each goes into the block that it touches


def add_blocks(scene: Scene) -> None:
    """Group the boxes into blocks. Call this before the backward pass is added."""
    outliner = Outliner(scene)
    siblings: dict[Box | None, list[Box]] = {}
    for box in scene.boxes:
        if box.is_operator:
            siblings.setdefault(box.parent, []).append(box)
    for parent, boxes in siblings.items():
        outliner.outline(boxes, "", 0, MOST_IN_BLOCK if parent else MOST_IN_OVERVIEW)
    _move_ends_into_blocks(scene)
    position = {box: index for index, box in enumerate(scene.boxes)}
    for block, leaves in outliner.operators.items():
        position[block] = max(map(position.__getitem__, leaves))
        block.title = ", ".join([*block.lines, _contents(leaves)])
        block.lines = []
    scene.boxes = sorted(position, key=position.__getitem__)
    for box in scene.boxes:
        if box.marks:
            for ancestor in ancestors(box):
                ancestor.marks |= box.marks


def _contents(leaves: Sequence[Box]) -> str:
    layers = Counter(leaf.title for leaf in leaves if leaf.family == "layer")
    text = counted(len(leaves), "operator")
    if not layers:
        return text
    title, count = layers.most_common(1)[0]
    return f"{text} ({count} {title})"


def _move_ends_into_blocks(scene: Scene) -> None:
    """Move each weight into its first reader's block, and inputs and outputs too if an overview has too many."""
    neighbour = {}
    for arrow in reversed(scene.arrows):
        if arrow.start.kind == "variable" and arrow.end.kind != "output":
            neighbour[arrow.start] = arrow.end
        if arrow.end.kind == "output" and arrow.start.kind != "variable":
            neighbour[arrow.end] = arrow.start
    ends = [box for box in neighbour if box.parent is None]
    crowds = Counter(box.kind for box in ends if box.family not in ("weight", "aux"))
    for box in ends:
        if box.family in ("weight", "aux") or crowds[box.kind] > _MOST_LOOSE_ENDS:
            for ancestor in ancestors(neighbour[box]):
                if ancestor.kind != "block":
                    break
                box.parent = ancestor


def dissolve_blocks(scene: Scene, depth: int) -> None:
    """Opens the outermost `depth` levels of blocks for good. Call this before the backward pass is added."""
    opened = {box for box in scene.boxes if box.structure is not None and len(ancestors(box)) < depth}
    scene.boxes = [box for box in scene.boxes if box not in opened]
    for box in scene.boxes:
        while box.parent is not None and box.parent in opened:
            box.parent = box.parent.parent
