"""Pictures for a report: whether one is legible on A4, and folding one until it is."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby, permutations

from mxdc.render.picture.backward import summarise_blocks
from mxdc.render.picture.blocks import join_ends, join_pieces, operators_by_piece
from mxdc.render.picture.dot import SMALL_FONT, dot_source
from mxdc.render.picture.folding import MOST_BOXES, folded, rows_of
from mxdc.render.picture.layout import draw
from mxdc.render.picture.parts import Box, VisiblePart
from mxdc.render.picture.scene import Scene

LEGIBLE = 6  # points
_PAPER = 481, 728  # points: upright A4 inside margins of 20 mm
_WIDEST, _TALLEST = (length * SMALL_FONT / LEGIBLE for length in _PAPER)
_LOWEST_ROW = 39  # points: an empty box and the gap below it
_FOLLOWERS = ("activation", "norm", "pooling")  # the families that belong to the layer before them


class Picture:
    """A part of a scene as DOT, which is laid out when it is first drawn or measured."""

    def __init__(self, part: VisiblePart, prefix: str, compact: bool = False) -> None:
        self.part = part
        self.source = dot_source(part, prefix, compact)

    @cached_property
    def _svg(self) -> bytes:
        return draw(self.source, "svg")

    def content(self, file_format: str) -> bytes:
        if file_format == "dot":
            return self.source.encode()
        return self._svg if file_format == "svg" else draw(self.source, file_format)

    @cached_property
    def size(self) -> tuple[float, float]:
        """The width and the height in points."""
        found = re.search(rb'<svg width="([\d.]+)pt" height="([\d.]+)pt"', self._svg)
        assert found is not None
        return float(found[1]), float(found[2])

    @property
    def is_legible(self) -> bool:
        """Whether its smallest text has `LEGIBLE` points on A4. A hopeless picture is not laid out for this."""
        if len(self.part.boxes) > MOST_BOXES or max(rows_of(self.part).values()) * _LOWEST_ROW > _TALLEST:
            return False
        return self.size[0] <= _WIDEST and self.size[1] <= _TALLEST


def one_page(scene: Scene) -> Picture:
    """Return the overview, folded further until it is legible or nothing is left to fold. This changes `scene`."""
    picture = Picture(folded(scene, 0), scene.prefix)
    if not picture.is_legible:
        picture = Picture(picture.part, scene.prefix, compact=True)
    while not picture.is_legible and _fold_further(scene, picture):
        summarise_blocks(scene)
        picture = Picture(folded(scene, 0), scene.prefix, compact=True)
    return picture


def _fold_further(scene: Scene, picture: Picture) -> bool:
    """Take the step that hides least, and tell whether there was one."""
    ends: dict[str, list[Box]] = {"outputs": [], "inputs": [], "weights": []}
    for box in picture.part.boxes:
        if box.kind == "output":
            ends["outputs"].append(box)
        elif box.kind == "variable":
            ends["weights" if box.family in ("weight", "aux") else "inputs"].append(box)
    word = max(ends, key=lambda word: len(ends[word]))
    readers = _readers(picture.part)
    # An input and its label are worth two boxes, as long as there is something else to fold.
    is_crowded = len(ends[word]) > 2 or len(ends["outputs"]) > 1
    if (is_crowded and picture.size[0] > _WIDEST) or (len(readers) < 2 and len(ends[word]) > 1):
        join_ends(scene, ends[word], word)
        return True
    groups = list(_alike_runs(readers)) or _smallest_merges(scene, readers)
    for group in groups:
        join_pieces(scene, group)
    return bool(groups)


def _readers(part: VisiblePart) -> dict[Box, set[Box]]:
    """Return the forward operators and blocks in topological order, each with those that read it."""
    forward = VisiblePart(part.boxes, [link for link in part.links if not link.is_backward])
    pieces = [box for box in part.boxes if box.is_operator or box.kind == "block"]
    readers: dict[Box, set[Box]] = {box: set() for box in sorted(pieces, key=rows_of(forward).__getitem__)}
    for link in forward.links:
        if link.start in readers and link.end in readers:
            readers[link.start].add(link.end)
    return readers


def _alike_runs(readers: dict[Box, set[Box]]) -> Iterator[list[Box]]:
    for structure, group in groupby(readers, lambda box: box.structure):
        run = list(group)
        if structure is not None and len(run) > 1:
            yield run


def _smallest_merges(scene: Scene, readers: dict[Box, set[Box]]) -> list[list[Box]]:
    """Return groups that remove about a sixth of the pieces, the smallest first, and that make no cycle."""
    operators = operators_by_piece(scene)
    groups = {box: [box] for box in readers}
    edges = {box: set(later) for box, later in readers.items()}

    def cost(pair: tuple[Box, Box]) -> float:
        upper, lower = pair
        size = sum(len(operators[box]) for box in groups[upper] + groups[lower])
        if lower not in edges[upper]:
            return 4 * size
        return 0.4 * size if lower.family in _FOLLOWERS else size

    for _ in range(min(max(len(readers) // 6, 1), len(readers) - 1)):
        beyond = {box: _reached(edges, later) for box, later in edges.items()}
        pairs = [(a, b) for a, b in permutations(groups, 2) if b not in beyond[a] and a not in beyond[b] | edges[b]]
        upper, lower = min(pairs, key=cost)
        groups[upper] += groups.pop(lower)
        edges[upper] |= edges.pop(lower)
        edges = {box: {upper if each is lower else each for each in later} - {box} for box, later in edges.items()}
    return [[box for box in readers if box in group] for group in groups.values() if len(group) > 1]


def _reached(edges: dict[Box, set[Box]], starts: set[Box]) -> set[Box]:
    """Return what can be reached from `starts` in one step or more."""
    found: set[Box] = set()
    while starts := {later for box in starts for later in edges[box]} - found:
        found |= starts
    return found
