"""Putting a large scene's boxes into blocks, and taking them out again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from mxdc.diagnostics import counted
from mxdc.ir.name_blocks import without_prefix
from mxdc.render.picture.captions import sparse_types
from mxdc.render.picture.labels import shape_text
from mxdc.render.picture.outliner import MOST_IN_BLOCK, MOST_IN_OVERVIEW, Outliner, span_name
from mxdc.render.picture.parts import Box, ancestors
from mxdc.render.picture.scene import Scene

_MOST_LOOSE_ENDS = 12  # inputs or outputs; if there are more, each goes into the block that it touches
_MOST_LISTED_ENDS = 4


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
    for level in scene.levels:
        for index, box in level.box_of.items():
            if stypes := sparse_types(level, level.source.nodes[index]):
                for ancestor in ancestors(box):
                    ancestor.stypes |= stypes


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


def operators_by_piece(scene: Scene) -> dict[Box, list[Box]]:
    """Return the outer graph's operators in each operator or block of the overview."""
    found: dict[Box, list[Box]] = {}
    for box in dict.fromkeys(scene.outer.box_of.values()):
        if box.is_operator:
            found.setdefault([*ancestors(box), box][0], []).append(box)
    return found


def _join(scene: Scene, members: Sequence[Box], group: Box) -> None:
    """Move boxes of the overview into `group`, with the backward boxes that stand beside them."""
    scene.boxes.insert(scene.boxes.index(members[0]), group)
    for member in members:
        group.marks |= member.marks
        group.stypes |= member.stypes
    for box in scene.boxes:
        if box.parent is None and (box in members or box.beside in members):
            box.parent = group
    for index, box in scene.outer.box_of.items():
        if box.parent is group and box.beside is None:
            group.stypes |= sparse_types(scene.outer, scene.outer.source.nodes[index])


def join_pieces(scene: Scene, members: Sequence[Box]) -> None:
    """Make one block of the overview's operators and blocks, which must not lead out of it and back."""
    operators = operators_by_piece(scene)
    title = _contents([leaf for member in members for leaf in operators[member]])
    if members[0].structure is not None and len({member.structure for member in members}) == 1:
        title = f"{len(members)} blocks alike, {title}"
    _join(scene, members, Box("block", span_name(members), title))


def join_ends(scene: Scene, members: Sequence[Box], word: str) -> None:
    """Make one box of the overview's inputs, outputs or weights, which lists the first few."""
    group = Box(members[0].kind, f"{len(members)} {word}", "", members[0].family)
    values = {arrow.end if word == "outputs" else arrow.start: arrow.value for arrow in scene.arrows}
    for box in members[:_MOST_LISTED_ENDS]:
        name = without_prefix(box.name, scene.prefix).removesuffix("_output")
        group.lines.append(f"{name} {shape_text(values[box])}" if box in values else name)
    if len(members) > _MOST_LISTED_ENDS:
        group.lines.append(f"and {len(members) - _MOST_LISTED_ENDS} more")
    _join(scene, members, group)
