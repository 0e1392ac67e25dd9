"""The smaller scenes that a picture shows: blocks folded to a depth, or a node's neighbourhood."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from mxdc.diagnostics import MxdcError, did_you_mean
from mxdc.ir.name_blocks import without_prefix
from mxdc.ops.base.backward import Backward
from mxdc.render.picture.parts import Arrow, Box, Link, VisiblePart, ancestors
from mxdc.render.picture.paths import DrawnNode, Paths
from mxdc.render.picture.scene import Scene

MOST_BOXES = 260  # in a picture, unless a depth is asked for
_MOST_ROWS_CROSSED = 1200


def stand_in(scene: Scene, box: Box, outer: Box) -> Box:
    """Return what is drawn for `box` when `outer`, which is `box` or contains it, is folded."""
    return outer if outer is box or box.beside is None else scene.twins[outer]


def linked(arrows: Iterable[tuple[Box, Box, Arrow]]) -> list[Link]:
    """Each arrow comes with the boxes between which it is drawn."""
    links: dict[tuple[Box, Box], Link] = {}
    for start, end, arrow in arrows:
        if start is not end:
            links.setdefault((start, end), Link(start, end, [])).arrows.append(arrow)
    return list(links.values())


def folded(scene: Scene, depth: int) -> VisiblePart:
    """Only `depth` levels of containers are open. The backward nodes of a folded one become a single box."""
    drawn = {}
    for box in scene.boxes:
        chain = ancestors(box)
        drawn[box] = box if len(chain) <= depth else stand_in(scene, box, chain[depth])
    links = linked((drawn[arrow.start], drawn[arrow.end], arrow) for arrow in scene.arrows)
    in_sight = [box for box in scene.boxes if drawn[box] is box]
    return VisiblePart(list(dict.fromkeys([*in_sight, *drawn.values()])), links)


def rows_of(part: VisiblePart) -> dict[Box, int]:
    """Estimate each box's row from the longest chain of lines that leads down to it."""
    below: dict[Box, list[Box]] = {box: [] for box in part.boxes}
    waiting: Counter[Box] = Counter()
    for link in part.links:
        upper, lower = link.downward
        below[upper].append(lower)
        waiting[lower] += 1
    rows = dict.fromkeys(part.boxes, 0)
    tops = [box for box in part.boxes if not waiting[box]]
    ready = tops.copy()
    while ready:
        upper = ready.pop()
        for lower in below[upper]:
            rows[lower] = max(rows[lower], rows[upper] + 1)
            waiting[lower] -= 1
            if not waiting[lower]:
                ready.append(lower)
    for top in tops:  # it sinks to its first reader
        rows[top] = min((rows[lower] - 1 for lower in below[top]), default=0)
    return rows


def rows_crossed(part: VisiblePart) -> int:
    """Count the rows that all lines cross. Graphviz's time grows with this more than with the boxes."""
    rows = rows_of(part)
    return sum(abs(rows[link.start] - rows[link.end]) for link in part.links)


def deepest_level(scene: Scene) -> int:
    return max(len(ancestors(box)) for box in scene.boxes)


def fitting_depth(scene: Scene) -> int | None:
    """Return the most levels of containers that can be open in one picture, or None if all can."""
    levels = Counter(len(ancestors(box)) for box in scene.boxes)
    deepest = max(levels)
    for depth in range(deepest, 0, -1):
        in_sight = sum(count for level, count in levels.items() if level <= depth)
        if in_sight <= MOST_BOXES and rows_crossed(folded(scene, depth)) <= _MOST_ROWS_CROSSED:
            return None if depth == deepest else depth
    return 0 if deepest else None


def boxes_named(scene: Scene, name: str) -> list[Box]:
    """Find boxes by name, path or shown name. A weight that is folded into layers is found as those layers."""
    named = [box for box in scene.boxes if box.kind != "gradient"]
    found = [box for box in named if box.name == name]
    found = found or list(dict.fromkeys(box for node in Paths(scene).find(name) for box in _showing(node)))
    found = found or [box for box in named if without_prefix(box.name, scene.prefix) == name]
    if not found:
        help = did_you_mean(name, (box.name for box in named))
        raise MxdcError("unknown-name", f"the picture has no node `{name}`", help=help)
    return found


def _showing(drawn: DrawnNode) -> list[Box]:
    level, index = drawn
    if level.own_box(index) or index >= len(level.source.nodes):
        return [drawn.box]
    readers = level.source.readers[level.source.nodes[index].entry]
    return [drawn.box, *(level.box_of[each.index] for each in readers if each.index in level.box_of)]


def around(scene: Scene, centre: Sequence[Box], steps: int) -> VisiblePart:
    """The boxes within `steps` arrows of `centre`, as many as a picture holds, with their backward boxes."""
    neighbours: dict[Box, list[Box]] = {}
    for arrow in scene.arrows:
        neighbours.setdefault(arrow.start, []).append(arrow.end)
        neighbours.setdefault(arrow.end, []).append(arrow.start)
    chosen = set(centre)
    frontier = [box for box in scene.boxes if box in chosen or not chosen.isdisjoint(ancestors(box))][:MOST_BOXES]
    near = set(frontier)
    for _ in range(steps):
        reached = dict.fromkeys(other for box in frontier for other in neighbours.get(box, ()) if other not in near)
        frontier = list(reached)[: MOST_BOXES - len(near)]
        near.update(frontier)
    shown = {each for box in scene.boxes if box in near or box.beside in near for each in (*ancestors(box), box)}
    for box in centre:
        box.marks.add("focus")
    links = linked((arrow.start, arrow.end, arrow) for arrow in scene.arrows if {arrow.start, arrow.end} <= shown)
    return VisiblePart([box for box in scene.boxes if box in shown], links)


def side_by_side(part: VisiblePart) -> list[tuple[Box, Box]]:
    """The forward and backward boxes that are to stand in one row."""
    in_sight = set(part.boxes) - {box.parent for box in part.boxes}
    has_lines = {box for link in part.links for box in (link.start, link.end)}
    pairs: dict[Box, Box] = {}
    for box in filter(has_lines.__contains__, part.boxes):  # one without could land among the forward boxes
        home = box.beside
        if home is not None and home in in_sight and home.parent is box.parent and _mirrors(box, home):
            pairs.setdefault(home, box)
    return list(pairs.items())


def _mirrors(box: Box, home: Box) -> bool:
    """Sums, recomputed values and a plain call's head gradients are beside a box without being its counterpart."""
    if box.kind == "gradient":
        return not home.is_operator
    return box.node is None or isinstance(box.node.op, Backward)
