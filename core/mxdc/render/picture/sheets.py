"""The page shows one container at a time, on a sheet: what is directly in it, and ports for what it touches outside."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mxdc.diagnostics import counted
from mxdc.render.picture.folding import linked, stand_in
from mxdc.render.picture.parts import Arrow, Box, VisiblePart, ancestors
from mxdc.render.picture.scene import Scene

_MOST_PORTS = 2  # on one side of one pass; if there are more, a port stands for all that are in one block
_MOST_BLOCK_PORTS = 8  # and if there are more of those, one port stands for all


class Sheet(NamedTuple):
    container: Box | None  # None for the overview
    part: VisiblePart
    ports: dict[Box, list[Box]]  # the boxes elsewhere that each port stands for

    def forward_only(self) -> Sheet:
        boxes = [box for box in self.part.boxes if box.beside is None]
        links = [link for link in self.part.links if not link.is_backward]
        return self._replace(part=VisiblePart(boxes, links))


class _Crossing(NamedTuple):
    """An arrow that leaves or enters a container."""

    arrow: Arrow
    inside: Box  # as drawn on the container's sheet
    outside: Box
    outside_block: Box  # what stands for `outside` on the first sheet that shows both ends
    leaves: bool


def sheets_of(scene: Scene) -> list[Sheet]:
    members: dict[Box | None, list[Box]] = {None: []}
    summaries = [twin for twin in scene.twins.values() if twin.is_summary]
    for box in [*scene.boxes, *summaries]:
        members.setdefault(box.parent, []).append(box)
    within: dict[Box | None, list[tuple[Box, Box, Arrow]]] = {container: [] for container in members}
    crossings: dict[Box | None, list[_Crossing]] = {container: [] for container in members}
    chains = {box: [*ancestors(box), box] for box in scene.boxes}
    for arrow in scene.arrows:
        starts = chains[arrow.start]
        ends = chains[arrow.end]
        shared = sum(start is end for start, end in zip(starts[:-1], ends[:-1], strict=False))
        start = stand_in(scene, arrow.start, starts[shared])
        end = stand_in(scene, arrow.end, ends[shared])
        within[start.parent].append((start, end, arrow))
        for box in starts[shared + 1 :]:
            crossings[box.parent].append(_Crossing(arrow, stand_in(scene, arrow.start, box), arrow.end, end, True))
        for box in ends[shared + 1 :]:
            crossings[box.parent].append(_Crossing(arrow, stand_in(scene, arrow.end, box), arrow.start, start, False))
    return [_sheet(container, boxes, within[container], crossings[container]) for container, boxes in members.items()]


def _sheet(
    container: Box | None, boxes: list[Box], arrows: list[tuple[Box, Box, Arrow]], crossings: Sequence[_Crossing]
) -> Sheet:
    sides: dict[tuple[bool, bool], list[_Crossing]] = {}
    for crossing in crossings:
        sides.setdefault((crossing.arrow.req is not None, crossing.leaves), []).append(crossing)
    ports = {}
    for (_, leaves), side in sorted(sides.items()):
        is_crowded = len({crossing.outside for crossing in side}) > _MOST_PORTS
        groups: dict[Box, list[_Crossing]] = {}
        for crossing in side:
            groups.setdefault(crossing.outside_block if is_crowded else crossing.outside, []).append(crossing)
        if len(groups) > _MOST_BLOCK_PORTS:
            groups = {side[0].outside_block: side}
        for group in groups.values():
            port = _port(container, group)
            ports[port] = list(dict.fromkeys(crossing.outside for crossing in group))
            for each in group:
                arrows.append((each.inside, port, each.arrow) if leaves else (port, each.inside, each.arrow))
    return Sheet(container, VisiblePart([*boxes, *ports], linked(arrows)), ports)


def _port(container: Box | None, group: Sequence[_Crossing]) -> Box:
    first = group[0]
    blocks = list(dict.fromkeys(crossing.outside_block for crossing in group))
    count = len({crossing.outside for crossing in group})
    name = first.outside.name if count == 1 else blocks[0].name
    title = "outside"
    if count > 1:
        title = f"{counted(count, 'node')} outside"
    if len(blocks) > 1:
        title = f"and others: {title}"
    return Box("port", name, title, parent=container, beside=container if first.arrow.req else None)
