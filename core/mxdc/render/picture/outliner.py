"""Dividing operators into blocks: by the nodes' names, then by repeated structure, then at the narrowest cuts.

A block is always a contiguous run in a topological order, so folding one never makes a cycle.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import accumulate, groupby, pairwise, takewhile

from mxdc.ir.name_blocks import (
    MOST_STRAYS,
    SMALLEST_BLOCK,
    NamedRun,
    name_parts,
    named_runs,
    shared_prefix,
)
from mxdc.ir.repeats import Repeat, cut_widths, find_repeats
from mxdc.ops.nn.embedding import Embedding
from mxdc.render.picture.parts import Box, ancestors
from mxdc.render.picture.scene import Scene

MOST_IN_OVERVIEW = 16  # as many rows as fit a laptop's window, with the inputs and outputs
MOST_IN_BLOCK = 30
_DEEPEST_NAME = 12
_SHORT_PERIOD = 6


class Outliner:
    """A piece is an operator's box or a block of pieces."""

    def __init__(self, scene: Scene) -> None:
        self.operators: dict[Box, list[Box]] = {}  # by block
        self.sources: dict[Box, dict[Box, None]] = {}  # by box: its siblings that it reads, in order
        self.structures: dict[Hashable, int] = {}
        for arrow in scene.arrows:
            chains = zip([*ancestors(arrow.start), arrow.start], [*ancestors(arrow.end), arrow.end], strict=False)
            for start, end in chains:
                if start is not end:
                    if start.is_operator:
                        self.sources.setdefault(end, {})[start] = None
                    break

    def leaves(self, pieces: Sequence[Box]) -> list[Box]:
        return [leaf for piece in pieces for leaf in self.operators.get(piece, [piece])]

    def block(self, name: str, members: Sequence[Box], prefix: str = "") -> Box:
        block = Box("block", name, "", parent=members[0].parent, prefix=prefix)
        leaves = self.leaves(members)
        self.operators[block] = leaves
        numbers = {leaf: index for index, leaf in enumerate(leaves)}
        wiring = tuple((leaf.title, *map(numbers.get, self.sources.get(leaf, ()))) for leaf in leaves)
        block.structure = self.structures.setdefault(wiring, len(self.structures))
        for member in members:
            member.parent = block
        return block

    def widths(self, pieces: Sequence[Box]) -> list[int]:
        """Before each piece and after the last: how many operators' results cross there."""
        place = {leaf: index for index, piece in enumerate(pieces) for leaf in self.leaves([piece])}
        last_read = {source: index for leaf, index in place.items() for source in self.sources.get(leaf, ())}
        return cut_widths(len(pieces), ((place.get(source, -1), index) for source, index in last_read.items()))

    def cut_costs(self, pieces: Sequence[Box]) -> list[float]:
        """Among equally narrow places: an activation or a norm belongs to the layer before it, and pooling ends it."""
        before = {"activation": 0.5, "norm": 0.4, "pooling": 0.2}
        costs = []
        previous = None
        for width, piece in zip(self.widths(pieces), pieces, strict=False):
            costs.append(width + before.get(piece.family, 0) + (0 if previous == "pooling" else 0.1))
            previous = piece.family
        return costs

    def outline(self, boxes: list[Box], prefix: str, depth: int, most: int) -> None:
        """Leaves at most `most` pieces directly in the parent of `boxes`, whose names mostly begin with `prefix`."""
        if len(boxes) <= MOST_IN_OVERVIEW or depth > _DEEPEST_NAME:
            self.by_position(boxes, most)
            return
        pieces = self.by_name(boxes, prefix, depth)
        if depth == 0 and most == MOST_IN_OVERVIEW:
            pieces = self.with_stem_and_head(self.with_largest_opened(pieces))
        if len(pieces) > MOST_IN_OVERVIEW:
            pieces = self.by_structure(pieces, depth, most)
        if len(pieces) > most:
            pieces = self.joining_alike(pieces)
        if len(pieces) > most:
            pieces = self.joining_small(pieces, most)
        self.by_position(pieces, most)

    def by_name(self, boxes: list[Box], prefix: str, depth: int) -> list[Box]:
        numbers = {box: index for index, box in enumerate(boxes)}
        sources = [[numbers[each] for each in self.sources.get(box, ()) if each in numbers] for box in boxes]
        names = [box.name.removeprefix(prefix) for box in boxes]
        runs = named_runs(names, sources)
        if not any(run.prefix for run in runs) or len(runs) == 1:
            return boxes
        ordered = [boxes[index] for run in runs for index in run.members]
        widths = self.widths(ordered)
        starts = list(accumulate((len(run.members) for run in runs), initial=0))
        shared = shared_prefix([box.name for box in boxes])

        def is_unnamed(run: NamedRun) -> bool:
            box = boxes[run.members[0]]
            return not run.prefix and box.family != "layer" and not (shared and box.name.startswith(shared))

        pieces = []
        done = 0
        for number, run in enumerate(runs):
            start, end = starts[number : number + 2]
            if start < done:
                continue
            if not run.prefix or len(run.members) < SMALLEST_BLOCK:
                pieces += ordered[start:end]
                continue
            # The unnamed sum that closes a residual unit belongs to it.
            following = runs[number + 1 : number + 1 + MOST_STRAYS]
            strays = len(list(takewhile(is_unnamed, following)))
            done = min(range(end, min(end + strays, len(ordered) - 1) + 1), key=widths.__getitem__, default=end)
            first = run.members[0]
            name = boxes[first].name.removesuffix(names[first]) + run.prefix
            pieces.append(self.block(name, ordered[start:done], name))
            self.outline(ordered[start:done], name, depth + 1, MOST_IN_BLOCK)
        return pieces

    def with_largest_opened(self, pieces: list[Box]) -> list[Box]:
        """An overview that is mostly one block explains little: it shows the blocks in that one, if they fit."""
        largest = max(pieces, key=lambda piece: len(self.leaves([piece])))
        leaves = self.leaves([largest])
        if 2 * len(leaves) < len(self.leaves(pieces)) or largest not in self.operators:
            return pieces
        members = list(dict.fromkeys([*ancestors(leaf), leaf][1] for leaf in leaves))
        if sum(bool(member.prefix) for member in members) < 2 or len(members) > MOST_IN_OVERVIEW:
            return pieces
        del self.operators[largest]
        for member in members:
            member.parent = None
        place = pieces.index(largest)
        return [*pieces[:place], *members, *pieces[place + 1 :]]

    def with_stem_and_head(self, pieces: list[Box]) -> list[Box]:
        """What comes before the first large block and after the last is named after its place."""
        sizes = [len(self.leaves([piece])) for piece in pieces]
        large = [index for index, size in enumerate(sizes) if size >= max(max(sizes) / 4, SMALLEST_BLOCK)]
        if len(large) < 2:
            return pieces
        stem, body, head = pieces[: large[0]], pieces[large[0] : large[-1] + 1], pieces[large[-1] + 1 :]
        embeds = any(leaf.node and isinstance(leaf.node.op, Embedding) for leaf in self.leaves(stem))
        embeds = embeds and len(self.leaves(stem)) <= MOST_IN_BLOCK
        most = max(sum(sizes) // 5, MOST_IN_BLOCK)
        return [*self._end("embeddings" if embeds else "stem", stem, most), *body, *self._end("head", head, most)]

    def _end(self, name: str, pieces: list[Box], most_operators: int) -> list[Box]:
        if len(pieces) < 2 or len(self.leaves(pieces)) > most_operators:
            return pieces
        block = self.block(name, pieces)
        self.by_position(pieces, MOST_IN_BLOCK)
        return [block]

    def by_structure(self, pieces: list[Box], depth: int, most: int) -> list[Box]:
        """Each copy of a repeat among the loose operators becomes a block, and so does what lies between repeats."""
        found: list[Box] = []
        for is_block, group in groupby(pieces, self.operators.__contains__):
            run = list(group)
            if is_block:
                found += run
                continue
            repeats = self.repeats(run)
            if len(pieces) <= most:  # all could be shown, so a block must hide enough to be worth a click
                repeats = [each for each in repeats if each.period > _SHORT_PERIOD]
            covered = sum(repeat.end - repeat.start for repeat in repeats)
            borders = {0, len(run)}
            if covered >= len(run) / 3:
                borders.update(*(range(each.start, each.end + 1, each.period) for each in repeats))
            elif len(run) == len(pieces) or len(pieces) <= most:
                found += run
                continue
            for start, end in pairwise(sorted(borders)):
                members = run[start:end]
                if len(members) < SMALLEST_BLOCK:
                    found += members
                    continue
                found.append(self.unnamed_block(members, pieces))
                self.outline(members, shared_prefix([box.name for box in members]), depth + 1, MOST_IN_BLOCK)
        return found

    def repeats(self, run: Sequence[Box]) -> list[Repeat]:
        """A short repeat within a residual unit is no block: the cuts around it are wider than they need be."""
        costs = self.cut_costs(run)
        narrowest = int(min(costs[1:], default=0))
        return [
            each
            for each in find_repeats([box.title for box in run], costs)
            if int(costs[each.start + each.period]) <= max(narrowest, 1) or each.period > _SHORT_PERIOD
        ]

    def joining_alike(self, pieces: list[Box]) -> list[Box]:
        """Neighbouring blocks of one structure become one block."""
        found = []
        for structure, group in groupby(pieces, lambda piece: piece.structure):
            run = list(group)
            if structure is None or len(run) == 1:
                found += run
                continue
            found.append(self.block(span_name(run), run))
            found[-1].lines = [f"{len(run)} blocks alike"]
            self.by_position(run, MOST_IN_BLOCK)
        return found

    def joining_small(self, pieces: list[Box], most: int) -> list[Box]:
        """Large blocks stay in sight if it is enough to join what lies between them."""
        least = max(len(self.leaves(pieces)) / most, SMALLEST_BLOCK)
        groups = groupby(pieces, lambda piece: len(self.leaves([piece])) >= least)
        runs = [(is_large, list(run)) for is_large, run in groups]
        if len(runs) == 1 or sum(len(run) if is_large else 1 for is_large, run in runs) > most:
            return pieces
        found = []
        for is_large, run in runs:
            if is_large or len(run) == 1:
                found += run
            else:
                found.append(self.block(span_name(run), run))
                self.by_position(run, MOST_IN_BLOCK)
        return found

    def by_position(self, pieces: list[Box], most: int) -> None:
        """Where nothing else helps: runs of about equal length, cut where the fewest values cross."""
        while len(pieces) > most:
            length = min(max(len(pieces) // 8, 4), 16)
            costs = self.cut_costs(pieces)
            borders = [0]
            while len(pieces) - borders[-1] > length + 2:
                aim = borders[-1] + length
                ends = range(aim - length // 2, min(aim + length, len(pieces) - 1))
                borders.append(min((costs[end], abs(end - aim), end) for end in ends)[2])
            runs = [pieces[start:end] for start, end in pairwise([*borders, len(pieces)])]
            pieces = [self.block(span_name(run), run) for run in runs]

    def unnamed_block(self, members: list[Box], among: Sequence[Box]) -> Box:
        """It is named by a word that nearly all its names have and hardly any others (`3a`), or else by its ends."""
        inside = _words(members)
        word, count = inside.most_common(1)[0]
        if count >= 0.8 * len(members) and len(among) < 2000 and _words(among)[word] == count and not word.isdecimal():
            return self.block(word, members)
        return self.block(span_name(members), members)


def _words(boxes: Sequence[Box]) -> Counter[str]:
    return Counter(word for box in boxes for word in dict.fromkeys(part.strip("_./") for part in name_parts(box.name)))


def span_name(pieces: Sequence[Box]) -> str:
    return f"{pieces[0].name.partition(' … ')[0]} … {pieces[-1].name.rpartition(' … ')[2]}"
