"""Statements in a form that can be compared: what they do, apart from the values, members and integers they name."""

from __future__ import annotations

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mxdc.exporters.pytorch.tidying import members_in, read_by, written_by

# Strings and floats come first, so that their digits are not taken for integers.
_TOKEN = re.compile(
    r"""(?P<text>'[^']*'|"[^"]*"|\d[\d.]*e[-+]?\d+|\d+\.\d*|self\.training\b)"""
    r"|(?P<value>\b_\d+\b)|self\.(?P<member>\w+)|(?P<number>\b\d+\b)"
)


class Step(NamedTuple):
    """One statement. `form` is its text with a mark for each token, or unique if the statement matches no other."""

    text: str
    form: str
    writes: tuple[str, ...]
    reads: tuple[str, ...]  # in the order of the text, with repeats
    members: tuple[str, ...]
    numbers: tuple[int, ...] = ()

    @staticmethod
    def assignment(text: str) -> Step:
        found: dict[str | None, list[str]] = defaultdict(list)
        for token in _TOKEN.finditer(text):
            found[token.lastgroup].append(token[token.lastgroup or 0])
        form = _TOKEN.sub(lambda token: token["text"] or f"<{token.lastgroup}>", text)
        count = text.partition(" = ")[0].count("_")
        values = tuple(found["value"])
        return Step(
            text, form, values[:count], values[count:], tuple(found["member"]), tuple(map(int, found["number"]))
        )

    @staticmethod
    def opaque(text: str, writes: Iterable[str] = ()) -> Step:
        """Any code, such as a loop. `writes` are the values that it provides besides those that it assigns."""
        tree = ast.parse(text)
        written = (*written_by(tree), *writes)
        reads = tuple(value for value in read_by(tree) if value not in written)
        return Step(text, text, written, reads, tuple(name for name in members_in(tree) if name != "training"))

    def spelled(self, values: Iterable[str] = (), members: Iterable[str] = (), numbers: Iterable[object] = ()) -> str:
        """Return the text with other tokens. `values` are the writes and then the reads. What is not given stays."""
        given: dict[str | None, Iterator[object]] = {
            "value": iter(values),
            "member": iter(members),
            "number": iter(numbers),
            "text": iter(()),
        }
        return _TOKEN.sub(lambda token: str(next(given[token.lastgroup], token[0])), self.text)


def steps_of(statements: Sequence[ast.stmt]) -> list[Step]:
    writes = Counter(name for statement in statements for name in written_by(statement))
    return [
        Step.assignment(ast.unparse(statement))
        if isinstance(statement, ast.Assign) and all(writes[name] == 1 for name in written_by(statement))
        else Step.opaque(ast.unparse(statement))
        for statement in statements
    ]


class Dataflow:
    """Who writes and who reads each value of a list of steps."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps
        self.writer = {value: index for index, step in enumerate(steps) for value in step.writes}
        self.readers: dict[str, list[int]] = defaultdict(list)
        self.users: dict[str, list[int]] = defaultdict(list)  # by member
        for index, step in enumerate(steps):
            for value in dict.fromkeys(step.reads):
                self.readers[value].append(index)
            for member in dict.fromkeys(step.members):
                self.users[member].append(index)

    def sources(self, index: int) -> list[int]:
        return [self.writer[value] for value in self.steps[index].reads if value in self.writer]

    def ancestors(self, indices: Iterable[int], first: int = 0) -> set[int]:
        """Return these steps, and all from `first` on that they depend on."""
        found = set(indices)
        waiting = list(found)
        while waiting:
            new = {source for source in self.sources(waiting.pop()) if source >= first} - found
            found |= new
            waiting += new
        return found


def with_shared_values_first(steps: Sequence[Step]) -> list[Step]:
    """Move a value that several blocks read alike, such as a mask, out of the first of them."""
    flow = Dataflow(steps)
    places: list[tuple[float, int]] = [(index, index) for index in range(len(steps))]
    for index, step in enumerate(steps):
        readers = [reader for value in step.writes for reader in flow.readers[value]]
        if len(step.writes) > 1 or len(readers) < 2 or len({steps[reader].form for reader in readers}) > 1:
            continue
        own = {index}
        last_source = -1.0
        for earlier in range(index, -1, -1):
            uses = [reader for value in steps[earlier].writes for reader in flow.readers[value]]
            if earlier != index and (steps[earlier].members or not uses or not own.issuperset(uses)):
                break
            own.add(earlier)
        for source in {source for each in own for source in flow.sources(each)} - own:
            last_source = max(last_source, places[source][0])
        if not step.members:
            for each in own:
                places[each] = (last_source, each)
    return [steps[index] for _, index in sorted(places)]
