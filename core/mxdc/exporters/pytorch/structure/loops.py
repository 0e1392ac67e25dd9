"""Rolls the unrolled steps of a recurrent network back into a loop.

A *column* holds one statement for each time step. The first is the calls of a layer that each depend on the one before.
The others are found from it, by following the values of all time steps at once.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby, pairwise, product

from mxdc.exporters.pytorch.draft import Draft
from mxdc.exporters.pytorch.members import Member
from mxdc.exporters.pytorch.spelling import PLACEHOLDER
from mxdc.exporters.pytorch.structure.steps import Dataflow, Step, steps_of

_FEWEST_STEPS = 3
_LIST = re.compile(r"\[(_\d+(?:, _\d+){2,})\]")
Column = list[int]
Slot = tuple[int, int]  # a column, and one of the values that its statement writes


class _Irregular(Exception):
    """The time steps do not all read their values in the same way."""


def _stride(numbers: Sequence[int]) -> int | None:
    """Return the difference between neighbours, if it is the same throughout."""
    differences = {after - before for before, after in pairwise(numbers)}
    return differences.pop() if len(differences) == 1 else None


def _progression(numbers: Sequence[int], counter: str) -> str:
    first, stride = numbers[0], numbers[1] - numbers[0]
    term = counter if abs(stride) == 1 else f"{abs(stride)} * {counter}"
    if stride <= 0:
        return f"({first} - {term})" if stride else str(first)
    return f"({term} + {first})" if first else f"({term})"


class _Lists:
    """Values that are the elements of a list, either of a split or of what a loop collects."""

    def __init__(self, draft: Draft, steps: Iterable[Step]) -> None:
        self._draft = draft
        self._places: dict[str, tuple[str, int, int]] = {}  # by value: the list, the index and the length
        self._splits: dict[str, str] = {}  # by the text of a split, its list
        self.aliases: dict[str, str] = {}  # by value, the variable that holds it after a loop
        for step in steps:
            if len(step.writes) >= _FEWEST_STEPS and re.search(r"\.(unbind|split|tensor_split)\([^()]*\)$", step.text):
                self._splits[step.text] = self.new("steps", dict(enumerate(step.writes)), len(step.writes))

    def new(self, hint: str, elements: Mapping[int, str], length: int) -> str:
        name = self._draft.placeholder(hint, is_tensor=False)
        self._places |= {value: (name, index, length) for index, value in elements.items()}
        return name

    def part(self, values: Sequence[str]) -> str | None:
        """Return the slice of one list that holds these values."""
        places = [self._places[value] for value in values if value in self._places]
        stride = _stride([index for _, index, _ in places])
        if len(places) < len(values) or len({name for name, _, _ in places}) > 1 or not stride:
            return None
        (name, first, length), (_, last, _) = places[0], places[-1]
        if len(values) == length:
            return name if stride > 0 else f"{name}[::-1]"
        end = last + 1 if stride > 0 else last - 1 if last else ""
        return f"{name}[{first}:{end}{'' if stride == 1 else f':{stride}'}]"

    def resolved(self, steps: Sequence[Step]) -> list[str]:
        """Return the statements, with each element spelled as a subscript of its list."""
        texts = [_LIST.sub(lambda found: self.part(found[1].split(", ")) or found[0], step.text) for step in steps]
        used = set(PLACEHOLDER.findall(" ".join(texts)))
        for value, (name, index, length) in self._places.items():
            if name in used:
                self.aliases[value] = f"{name}[{-1 if index == length - 1 else index}]"
        for place, step in enumerate(steps):
            if (split := self._splits.get(step.text)) in used:
                texts[place] = f"{split} = {step.text.partition(' = ')[2]}"
        return [PLACEHOLDER.sub(lambda found: self.aliases.get(found[0], found[0]), text) for text in texts]


class _Columns:
    """The statements that belong to one loop."""

    def __init__(self, flow: Dataflow, forms: Sequence[Hashable], anchor: Column) -> None:
        self.flow = flow
        self.length = len(anchor)
        self.columns: list[Column] = []
        self.places: dict[int, tuple[int, int]] = {}  # by statement, its column and its time step
        self._forms = forms
        self._recurrence = flow.ancestors(anchor[-1:])
        if not self._is_column(anchor):
            raise _Irregular
        self._add(anchor)
        self._grow(self._recurrence.__contains__, with_sources=True)

    def _is_column(self, indices: Column) -> bool:
        numbers = zip(*(self.flow.steps[index].numbers for index in indices), strict=False)
        return (
            len(set(indices).difference(self.places)) == len(indices) >= self.length - 1
            and len({self._forms[index] for index in indices}) == 1
            and all(_stride(each) is not None for each in numbers)
        )

    def reads(self, column: Column) -> Iterator[tuple[str, ...]]:
        """Yield each operand of a column, as its value in each time step."""
        return zip(*(self.flow.steps[index].reads for index in column), strict=True)

    def _add(self, column: Column, with_sources: bool = True) -> None:
        waiting = [column]
        while waiting:
            column = waiting.pop()
            if self._is_column(column):
                self.places |= {index: (len(self.columns), time) for time, index in enumerate(column)}
                self.columns.append(column)
                for values in self.reads(column) if with_sources else ():
                    if all(value in self.flow.writer for value in values):
                        waiting.append([self.flow.writer[value] for value in values])

    def _readers(self, column: Column) -> Iterator[Column]:
        steps = self.flow.steps
        for values in zip(*(steps[index].writes for index in column), strict=True):
            for first in self.flow.readers[values[0]]:
                if first not in self.places:
                    operand = steps[first].reads.index(values[0])
                    found = []
                    for value in values:
                        alike = (each for each in self.flow.readers[value] if self._forms[each] == self._forms[first])
                        free = [
                            each for each in alike if each not in self.places and steps[each].reads[operand] == value
                        ]
                        if not free:
                            break
                        found.append(free[0])
                    yield found

    def _grow(self, accepts: Callable[[int], bool], with_sources: bool) -> None:
        """Add the readers of the columns. One that the last time step lacks may be the next step's, so it waits."""
        while True:
            found = [each for column in self.columns for each in self._readers(column)]
            found = [each for each in found if self._is_column(each) and accepts(each[0])]
            whole = [each for each in found if len(each) == self.length]
            if not (chosen := whole or found[: int(with_sources)]):
                return
            for column in chosen:
                self._add(column, with_sources)

    def add_tails(self, taken: Container[int]) -> None:
        """Add what is done to each time step's result, unless it is among the statements `taken` by later loops."""
        self._grow(lambda index: index not in taken, with_sources=False)


class _Loop:
    """The text of a loop. Making one raises `_Irregular` if the columns are not the steps of a loop."""

    def __init__(self, found: _Columns, draft: Draft, lists: _Lists) -> None:
        self._found = found
        self._flow = flow = found.flow
        self._draft = draft
        self._lists = lists
        self._order = sorted(range(len(found.columns)), key=lambda number: found.columns[number][1])
        self._states: dict[tuple[Slot, str], str] = {}  # by what replaces it and by its first value, a variable
        self._rows: dict[tuple[str, ...], str] = {}  # by the sequence that it runs through, a variable
        self._operands = {
            number: [self._operand(each) for each in found.reads(found.columns[number])] for number in self._order
        }
        outside = {source for index in found.places for source in flow.sources(index)}.difference(found.places)
        self.before = flow.ancestors(outside)
        if not self._states or not self.before.isdisjoint(found.places):
            raise _Irregular

    def _value(self, slot: Slot, time: int = 1) -> str:
        """The second time step lends its placeholders to the body."""
        return self._flow.steps[self._found.columns[slot[0]][time]].writes[slot[1]]

    def _origin(self, value: str) -> tuple[Slot, int] | None:
        writer = self._flow.writer.get(value, -1)
        if writer not in self._found.places:
            return None
        column, time = self._found.places[writer]
        return (column, self._flow.steps[writer].writes.index(value)), time

    def _operand(self, values: tuple[str, ...]) -> str | Slot:
        origins = list(map(self._origin, values))
        if not any(origins):
            if len(set(values)) == 1:
                return values[0]
            if len(values) == self._found.length:
                return self._rows.setdefault(values, self._draft.placeholder("row"))
        elif origins[1]:
            slot = origins[1][0]
            if origins == [(slot, time) for time in range(len(values))]:
                return slot
            if origins == [None, *((slot, time) for time in range(len(values) - 1))]:
                if (slot, values[0]) not in self._states:
                    self._states[slot, values[0]] = self._draft.placeholder("state", is_tensor=False)
                return self._states[slot, values[0]]
        raise _Irregular

    def _variables(self) -> dict[Slot, str]:
        """A state is assigned in place if no later statement reads its old value."""
        steps, columns = self._flow.steps, self._found.columns
        names = {
            (number, output): self._draft.placeholder(self._draft.hints[value])
            for number in self._order
            for output, value in enumerate(steps[columns[number][1]].writes)
        }
        for (slot, _), state in self._states.items():
            later = self._order[self._order.index(slot[0]) + 1 :]
            if not any(state in self._operands[number] for number in later):
                names[slot] = state
        return names

    def _header(self, counter: str | None) -> str:
        sequences = [self._lists.part(values) or f"[{', '.join(values)}]" for values in self._rows]
        rows = ", ".join(self._rows.values())
        if not sequences:
            return f"for {counter or '_'} in range({self._found.length}):"
        source = sequences[0] if len(sequences) == 1 else f"zip({', '.join(sequences)})"
        return f"for {counter}, ({rows}) in enumerate({source}):" if counter else f"for {rows} in {source}:"

    def step(self) -> Step:
        flow, found = self._flow, self._found
        names = self._variables()
        counter = self._draft.placeholder("step", is_tensor=False)
        before = [f"{state} = {first}" for (_, first), state in self._states.items()]
        body = []
        for number in self._order:
            steps = [flow.steps[index] for index in found.columns[number]]
            writes = [names[number, output] for output in range(len(steps[1].writes))]
            reads = [each if isinstance(each, str) else names[each] for each in self._operands[number]]
            numbers = [_progression(each, counter) for each in zip(*(step.numbers for step in steps), strict=True)]
            body.append(steps[1].spelled([*writes, *reads], (), numbers))
        provided: list[str] = []
        for slot, name in names.items():
            values = [self._value(slot, time) for time in range(len(found.columns[slot[0]]))]
            wanted = {
                time: value for time, value in enumerate(values) if not found.places.keys() >= set(flow.readers[value])
            }
            states = [state for (source, _), state in self._states.items() if source == slot]
            provided += wanted.values()
            if states and list(wanted) == [found.length - 1]:
                self._lists.aliases[values[-1]] = states[0]
            elif wanted:
                collected = self._lists.new("outputs", wanted, found.length)
                before.append(f"{collected} = []")
                body.append(f"{collected}.append({name})")
        if pending := {state: names[slot] for (slot, _), state in self._states.items() if names[slot] != state}:
            body.append(f"{', '.join(pending)} = {', '.join(pending.values())}")
        header = self._header(counter if counter in PLACEHOLDER.findall(" ".join(body)) else None)
        step = Step.opaque("\n".join([*before, header, *(f"    {line}" for line in body)]), provided)
        return step._replace(reads=(*step.reads, *(value for values in self._rows for value in values)))


def _recurrent_calls(flow: Dataflow, members: Mapping[str, Member]) -> list[Column]:
    """Return the runs of uses of one layer or weight in which each use depends on the one before, in order."""
    runs: list[Column] = []
    for name, users in flow.users.items():
        if len(users) >= _FEWEST_STEPS and members[name].dtypes:
            runs.append(users[:1])
            for before, index in pairwise(users):
                if before in flow.ancestors([index], before):
                    runs[-1].append(index)
                else:
                    runs.append([index])
    return sorted(run for run in runs if len(run) >= _FEWEST_STEPS)


def _even_parts(anchor: Column) -> Iterator[Column]:
    """Yield the parts in which the calls are evenly spaced, as in an encoder and a decoder that share a cell."""
    for _, group in groupby(pairwise(anchor), lambda pair: pair[1] - pair[0]):
        pairs = list(group)
        if _FEWEST_STEPS <= len(pairs) + 1 < len(anchor):
            yield [pairs[0][0], *(after for _, after in pairs)]


def _first_loop(steps: Sequence[Step], draft: Draft, lists: _Lists) -> list[Step] | None:
    flow = Dataflow(steps)
    members = draft.members.declarations
    # Each time step has a dropout layer of its own, and any of them will do.
    forms = [
        (step.form, *(name if members[name].dtypes else members[name].constructor for name in step.members))
        for step in steps
    ]
    anchors = _recurrent_calls(flow, members)
    for anchor, has_tails in product(
        [*anchors, *(part for each in anchors for part in _even_parts(each))], (True, False)
    ):
        with suppress(_Irregular):
            found = _Columns(flow, forms, anchor)
            if has_tails:
                found.add_tails(flow.ancestors(each[-1] for each in anchors if each[-1] not in found.places))
            loop = _Loop(found, draft, lists)
            first = min(found.places)
            early = [step for index, step in enumerate(steps) if index in loop.before or index < first]
            others = set(range(first, len(steps))).difference(loop.before, found.places)
            return [*early, loop.step(), *(steps[index] for index in sorted(others))]
    return None


def with_loops(steps: Sequence[Step], draft: Draft) -> list[Step]:
    """Each value of `steps` must be written once."""
    lists = _Lists(draft, steps)
    rolled = list(steps)
    while shorter := _first_loop(rolled, draft, lists):
        rolled = shorter
    if len(rolled) == len(steps):
        return rolled
    return steps_of(ast.parse("\n".join(lists.resolved(rolled))).body)
