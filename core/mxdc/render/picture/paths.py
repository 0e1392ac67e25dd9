"""Finding a scene's nodes by the paths under which `check` and the tables print them."""

from __future__ import annotations

from typing import NamedTuple

from mxdc.render.picture.parts import Box, Level
from mxdc.render.picture.scene import Scene


class DrawnNode(NamedTuple):
    level: Level
    number: int  # the index of the node

    @property
    def box(self) -> Box:
        return self.level.box_of[self.number]


class Paths:
    def __init__(self, scene: Scene) -> None:
        self._by_path: dict[str, list[DrawnNode]] = {}
        self._by_name: dict[str, list[DrawnNode]] = {}
        for level in scene.levels:
            for node in level.graph.nodes:
                if node.index not in level.box_of:
                    continue
                drawn = DrawnNode(level, node.index)
                for name in {node.name, *map(level.graph.entry_name, node.outputs)}:
                    self._by_name.setdefault(name, []).append(drawn)
                    for prefix in set(level.paths):
                        self._by_path.setdefault(prefix + name, []).append(drawn)

    def find(self, path: str) -> list[DrawnNode]:
        """Return the nodes at the path of a node or of a value, or else those with that name in any subgraph.

        A backward node that is not drawn, such as one that only MXNet has, is found as its forward node.
        """
        for wanted in (path, path.rpartition("_backward")[0]):
            if found := self._by_path.get(wanted) or self._by_name.get(wanted):
                return found
        return []
