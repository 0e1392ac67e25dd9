"""Finds the runs of statements that are copies of one block, each with weights of its own.

Candidates come from the nodes' names, from periodic stretches and the network's narrow places, as on the page.
Two forms count as one block if the longer only has one more run of statements, such as a shortcut's projection.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise, product
from typing import NamedTuple

from mxdc.exporters.pytorch.members import Member
from mxdc.exporters.pytorch.structure.naming import shared_words
from mxdc.exporters.pytorch.structure.steps import Dataflow, Step
from mxdc.ir.name_blocks import SMALLEST_BLOCK, block_names
from mxdc.ir.repeats import cut_widths, find_repeats

_LONGEST_BLOCK = 200
_LONGEST_OPTION = 8
_MOST_INPUTS = 4
_MOST_OUTPUTS = 2
_SIZE_PENALTY = 1.3  # A small class with many copies reads better than a large one with few.
_CLASS_LINES = 8  # what a class takes besides its layers and statements
_FOLLOWS_A_LAYER = re.compile(r"Norm|PReLU|F\.(\w*elu|leaky_relu)|torch\.(sigmoid|tanh)|\.clamp\(")


class Option(NamedTuple):
    """The statements that only the longer form has. Without them, their result is the value `bypass`."""

    places: range  # within the block
    result: str
    bypass: str
    inputs: list[str]  # the block's, in the order in which the shorter form reads them


class Copy(NamedTuple):
    span: range
    steps: list[Step | None]  # by place in the longer form
    inputs: list[str]  # in the order of the longer form
    outputs: list[str]


class Family(NamedTuple):
    model: Copy  # of the longer form
    option: Option | None
    copies: list[Copy]


def _inputs(steps: Iterable[Step]) -> list[str]:
    written = {value for step in steps for value in step.writes}
    return list(dict.fromkeys(value for step in steps for value in step.reads if value not in written))


def _wiring(steps: Iterable[Step], outputs: Iterable[str]) -> list[int]:
    """Number the values and members as they turn up, so that two copies give the same list."""
    names = [*(name for step in steps for name in (*step.reads, *step.writes, *step.members)), *outputs]
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    return [numbers[name] for name in names]


def _is_row(steps: Sequence[Step]) -> bool:
    """Tell whether each step only carries on from the one before."""
    return all(
        step.reads[:1] == before.writes and len(step.reads) <= len(steps[0].reads) for before, step in pairwise(steps)
    )


class Finder:
    """`kinds` tells which statements are alike, and `names` what the graph calls each."""

    def __init__(
        self, steps: Sequence[Step], kinds: Sequence[str], names: Sequence[str], members: Mapping[str, Member]
    ) -> None:
        self._steps = steps
        self._kinds = list(kinds)
        self._names = names
        self._members = members
        self._flow = Dataflow(steps)
        self._follows = [
            len(set(step.reads)) == 1 and bool(_FOLLOWS_A_LAYER.search(kind))
            for step, kind in zip(steps, kinds, strict=True)
        ]
        self._layers = [index for index, step in enumerate(steps) if any(members[name].dtypes for name in step.members)]
        self._starts: dict[str, list[int]] = defaultdict(list)
        for index, kind in enumerate(kinds):
            self._starts[kind].append(index)

    def _kinds_of(self, span: range) -> list[str]:
        return self._kinds[span.start : span.stop]

    def _steps_of(self, span: range) -> Sequence[Step]:
        return self._steps[span.start : span.stop]

    def _outputs(self, span: range) -> list[str]:
        values = (value for step in self._steps_of(span) for value in step.writes)
        return [value for value in values if any(reader not in span for reader in self._flow.readers[value])]

    def _members_of(self, span: range) -> list[str]:
        return list(dict.fromkeys(name for step in self._steps_of(span) for name in step.members))

    def _owns_members(self, span: range) -> bool:
        return all(user in span for name in self._members_of(span) for user in self._flow.users[name])

    def _is_block(self, span: range) -> bool:
        if span.start < 0 or span.stop >= len(self._steps) or not SMALLEST_BLOCK <= len(span) <= _LONGEST_BLOCK:
            return False
        members = [self._members[name] for name in self._members_of(span)]
        steps = self._steps_of(span)
        return (
            any(member.dtypes for member in members)
            and not (_is_row(steps) and any(member.is_block for member in members))  # That is a stage.
            and 1 <= len(self._outputs(span)) <= _MOST_OUTPUTS
            and 1 <= len(_inputs(steps)) <= _MOST_INPUTS
            and self._owns_members(span)
        )

    def _with_followers(self, start: int, stop: int) -> range:
        while stop < len(self._steps) and self._follows[stop]:
            stop += 1
        return range(start, stop)

    def _candidates(self) -> Iterator[range]:
        steps, flow = self._steps, self._flow
        for depth in range(1, 5):
            spans: dict[str, range] = {}
            for index, prefix in enumerate(block_names(self._names, depth)):
                spans[prefix] = range(spans.get(prefix, range(index, 0)).start, index + 1)
            for span in spans.values():  # The unnamed sum that closes a residual unit belongs to it.
                yield from (span, range(span.start, span.stop + 1), self._with_followers(span.start, span.stop + 1))
        lives = [(flow.writer.get(value, -1), readers[-1]) for value, readers in flow.readers.items() if readers]
        widths = cut_widths(len(steps), [(start, end) for start, end in lives if end - start < _LONGEST_BLOCK // 3])
        costs = [width + follows / 2 for width, follows in zip(widths, self._follows, strict=False)]
        for repeat in find_repeats(self._kinds, costs):
            yield range(repeat.start, repeat.start + repeat.period)
        for start, stop in pairwise(index for index, width in enumerate(widths) if width <= 1):
            yield from (range(start, stop), self._with_followers(start, stop))
        yield from (self._with_followers(index, index + 1) for index, step in enumerate(steps) if step.members)

    def _matches(self, model: range) -> list[range]:
        kinds = self._kinds_of(model)
        wiring = _wiring(self._steps_of(model), self._outputs(model))
        spans = (range(start, start + len(model)) for start in self._starts[kinds[0]])
        return [
            span
            for span in spans
            if self._kinds_of(span) == kinds
            and _wiring(self._steps_of(span), self._outputs(span)) == wiring
            and self._owns_members(span)
        ]

    def _option(self, long: range, short: range) -> Option | None:
        kinds, wanted, steps = self._kinds_of(long), self._kinds_of(short), self._steps_of(long)
        for start in range(len(short) + 1):
            stop = start + len(long) - len(short)
            extra = long[start:stop]
            if kinds[:start] + kinds[stop:] != wanted or not self._is_block(long) or not self._is_block(short):
                continue
            if _is_row(steps) and any(self._members[name].dtypes for name in self._members_of(extra)):
                continue  # Shorter blocks say the same without a flag.
            is_layers = all(self._members[name].role == "layer" for name in self._members_of(extra))
            if len(results := self._outputs(extra)) != 1 or not self._owns_members(extra) or not is_layers:
                continue
            inputs = _inputs(steps)
            for bypass in dict.fromkeys([*_inputs(self._steps_of(extra)), *inputs]):
                swap = {results[0]: bypass}
                rest = [*steps[:start], *steps[stop:]]
                rest = [step._replace(reads=tuple(swap.get(value, value) for value in step.reads)) for step in rest]
                outputs = [swap.get(value, value) for value in self._outputs(long)]
                is_same = _wiring(rest, outputs) == _wiring(self._steps_of(short), self._outputs(short))
                is_first = not start and all(bypass not in step.reads for step in steps[stop:])
                is_separate = _inputs(self._steps_of(extra)) == [bypass] and (is_first or stop == len(long))
                if is_same and not is_separate and set(_inputs(rest)) == set(inputs):
                    return Option(range(start, stop), results[0], bypass, _inputs(rest))
        return None

    def _copy(self, span: range, model: range, option: Option | None) -> Copy:
        steps: list[Step | None] = list(self._steps_of(span))
        inputs = _inputs(self._steps_of(span))
        if option and len(span) < len(model):
            steps[option.places.start : option.places.start] = [None] * len(option.places)
            inputs = [inputs[option.inputs.index(value)] for value in _inputs(self._steps_of(model))]
        return Copy(span, steps, inputs, self._outputs(span))

    def _cuts_a_name(self, span: range) -> bool:
        """Tell whether a layer at either end is named more like its neighbour outside than like the rest."""
        start, stop = (bisect_left(self._layers, edge) for edge in (span.start, span.stop))

        def depth(first: int, last: int) -> int:
            return len(shared_words(self._names[index] for index in self._layers[first:last]))

        borders = [edge for edge in (start, stop) if 0 < edge < len(self._layers)]
        return any(depth(edge - 1, edge + 1) > depth(start, stop) for edge in borders)

    def _family(self, model: range, option: Option | None, spans: Iterable[range]) -> Family:
        apart: list[range] = []
        taken: set[int] = set()
        for span in sorted(spans, key=lambda span: (self._cuts_a_name(span), span.start, -len(span))):
            if taken.isdisjoint(span):
                apart.append(span)
                taken.update(span)
        apart.sort(key=lambda span: span.start)
        return Family(self._copy(model, model, None), option, [self._copy(span, model, option) for span in apart])

    def _families(self, model: range) -> Iterator[Family]:
        """Yield the exact copies, and then those with another form that stands beside one of them."""
        matches = self._matches(model)
        yield self._family(model, None, matches)
        tried: set[tuple[str, ...]] = set()
        for span, extra in product(matches, range(-_LONGEST_OPTION, _LONGEST_OPTION + 1)):
            size = len(model) + extra
            for other in (range(span.start - size, span.start), range(span.stop, span.stop + size)):
                kinds = tuple(self._kinds_of(other))
                if extra and 2 * abs(extra) <= max(size, len(model)) and other.start >= 0 and kinds not in tried:
                    tried.add(kinds)
                    long, short = (other, model) if extra > 0 else (model, other)
                    if len(kinds) == size and (option := self._option(long, short)):
                        family = self._family(long, option, [*matches, *self._matches(other)])
                        if len({len(copy.span) for copy in family.copies}) == 2:
                            yield family

    def _saved_lines(self, family: Family) -> float:
        def lines(span: range) -> float:
            return len(self._members_of(span)) + len(span) / 2

        model = family.model
        each = 1 + (len(model.inputs) + len(model.outputs) - 2) + self._follows[model.span.start] / 2
        saved = sum(lines(copy.span) / (1 + self._cuts_a_name(copy.span) / 2) - each for copy in family.copies)
        return saved - _SIZE_PENALTY * lines(model.span) - _CLASS_LINES - 2 * bool(family.option)

    def best(self) -> Family | None:
        """Return the family whose class saves the most lines, if any does."""
        models = {
            tuple(self._kinds_of(span)): span for span in dict.fromkeys(self._candidates()) if self._is_block(span)
        }
        families = [family for model in models.values() for family in self._families(model)]
        best = max(families, key=self._saved_lines, default=None)
        return best if best and self._saved_lines(best) > 0 else None
