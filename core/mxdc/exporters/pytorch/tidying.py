"""From one statement for each node to what a person would write: short chains on one line, and few variables."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from mxdc.exporters.pytorch.draft import LOGITS, Draft
from mxdc.exporters.pytorch.spelling import Identifiers

PLACEHOLDER = re.compile(r"\b_\d+\b")
_WIDEST_CHAIN = 104
_MOST_STEPS = 4  # calls and operators on one line
_SHORT_LIVES = {"x": 18, "y": 8, "z": 4}  # the statements for which a reader can keep in mind what each holds
_LONGEST_VARIABLE = 28
_STARTS_A_LINE = re.compile(r"nn\.(Conv|Linear|\w*Pool|Embedding|LSTM|GRU|RNN)")


def _names(tree: ast.AST, context: type[ast.expr_context]) -> list[str]:
    return [
        node.id
        for node in ast.walk(tree)
        if isinstance(node, ast.Name) and isinstance(node.ctx, context) and PLACEHOLDER.fullmatch(node.id)
    ]


def read_by(tree: ast.AST) -> list[str]:
    return _names(tree, ast.Load)


def written_by(tree: ast.AST) -> list[str]:
    return _names(tree, ast.Store)


def members_in(tree: ast.AST) -> list[str]:
    return [
        node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "self"
    ]


def _steps(tree: ast.AST) -> int:
    return sum(isinstance(node, ast.Call | ast.BinOp) for node in ast.walk(tree))


def _target(statement: ast.stmt) -> str | None:
    """Of a plain assignment."""
    if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
        return statement.targets[0].id
    return None


def substituted(statement: ast.stmt, expressions: Mapping[str, str]) -> ast.stmt:
    """A new statement. Each expression goes in brackets, which printing drops where it can."""
    text = PLACEHOLDER.sub(lambda found: f"({expressions.get(found[0], found[0])})", ast.unparse(statement))
    return ast.parse(text).body[0]


def without_unused(statements: Sequence[ast.stmt], needed: set[str]) -> list[ast.stmt]:
    """Adds to `needed` all that the remaining statements read."""
    kept = []
    for statement in reversed(statements):
        if isinstance(statement, ast.Assign) and needed.isdisjoint(written_by(statement)):
            continue
        if isinstance(statement, ast.For | ast.If):
            if isinstance(statement, ast.For):  # a step reads what the step before it left
                needed.update(set(read_by(statement)).intersection(written_by(statement.body[-1])))
            statement.body = without_unused(statement.body, needed) or [ast.Pass()]
            statement.orelse = without_unused(statement.orelse, needed)
        needed.update(read_by(statement))
        kept.append(statement)
    return kept[::-1]


class Chaining:
    """Moves a value that is read once into the next statement, so the order of evaluation hardly changes."""

    def __init__(self, statements: Sequence[ast.stmt], draft: Draft, likely_names: Mapping[str, str]) -> None:
        declarations = draft.members.declarations
        self._reads = Counter(name for statement in statements for name in read_by(statement))
        self._writes = Counter(name for statement in statements for name in written_by(statement))
        self._line_starters = {name for name, lines in declarations.items() if _STARTS_A_LINE.search(lines[0])}
        self._likely_names = likely_names
        self._roles = draft.roles

    def chained(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for statement in statements:
            if isinstance(statement, ast.For | ast.If):
                statement.body = self.chained(statement.body)
                statement.orelse = self.chained(statement.orelse)
            result.append(statement)
            self._merge_last(result)
        return result

    def _merge_last(self, statements: list[ast.stmt]) -> None:
        while len(statements) > 1:
            merged = self._merged(*statements[-2:])
            if merged is None:
                return
            statements[-2:] = [merged]

    def _merged(self, first: ast.stmt, second: ast.stmt) -> ast.stmt | None:
        name = _target(first)
        if name is None or self._reads[name] != 1 or self._writes[name] != 1 or name not in read_by(second):
            return None
        if isinstance(second, ast.If) and isinstance(first, ast.Assign) and ast.unparse(second.test) == name:
            return ast.If(first.value, second.body, second.orelse)
        if isinstance(second, ast.For | ast.If):
            return None
        if isinstance(second, ast.Return) and isinstance(second.value, ast.Tuple):
            return None
        assert isinstance(first, ast.Assign)
        role = self._roles.get(name)
        if role == LOGITS or (role and _steps(first) > 1):  # its name says more than the expression
            return None
        if members_in(first) and members_in(second) and isinstance(first.value, ast.BinOp):  # a block ends here
            return None
        if members_in(first) and self._line_starters.intersection(members_in(second)):
            return None
        merged = substituted(second, {name: ast.unparse(first.value)})
        return merged if _steps(merged) <= _MOST_STEPS and self._width(merged) <= _WIDEST_CHAIN else None

    def _width(self, statement: ast.stmt) -> int:
        return len(PLACEHOLDER.sub(lambda found: self._likely_names.get(found[0], "x"), ast.unparse(statement)))


class VariableNames:
    """A value is named for its role; or `x`, `y` or `z` if it is soon used up; or else as in the graph."""

    def __init__(self, statements: Sequence[ast.stmt], draft: Draft, identifiers: Identifiers) -> None:
        self._statements = statements
        self._draft = draft
        self._identifiers = identifiers
        self._last_read = {name: index for index, statement in enumerate(statements) for name in read_by(statement)}
        self._writes = Counter(name for statement in statements for name in written_by(statement))
        ending = statements[-1]
        is_tuple = isinstance(ending, ast.Return) and isinstance(ending.value, ast.Tuple)
        self._returned = set(read_by(ending) if is_tuple else [])
        self._spelled: dict[str, str] = {}  # by reusable name, an identifier that no input has
        self._busy_until: dict[str, int] = {}

    def chosen(self) -> dict[str, str]:
        names: dict[str, str] = {}
        for index, statement in enumerate(self._statements):
            for name in written_by(statement):
                if name not in self._last_read:
                    names[name] = "_"
                elif name not in names:
                    is_tensor = isinstance(statement, ast.Assign) and not isinstance(statement.value, ast.List)
                    reused = self._reusable(name, index) if is_tensor else None
                    names[name] = reused or self._identifiers.new(self._draft.hints[name], _LONGEST_VARIABLE)
        return names

    def _reusable(self, name: str, index: int) -> str | None:
        end = self._last_read[name]
        if self._writes[name] > 1 or name in self._returned:
            return None
        choices = [self._draft.roles[name]] if name in self._draft.roles else []
        choices += [short for short, life in _SHORT_LIVES.items() if end - index <= life]
        for choice in choices:
            if self._busy_until.get(choice, 0) <= index:
                self._busy_until[choice] = end
                if choice not in self._spelled:
                    self._spelled[choice] = self._identifiers.new(choice)
                return self._spelled[choice]
        return None


def paragraphs(statements: Sequence[ast.stmt]) -> Iterator[list[ast.stmt]]:
    """A new one begins where the network forks, which is where a residual or an Inception block begins."""
    readers = Counter(name for statement in statements for name in set(read_by(statement)))
    paragraph: list[ast.stmt] = []
    for statement in statements:
        paragraph.append(statement)
        forks = readers[_target(statement) or ""] > 1
        if len(paragraph) > 1 and (forks or isinstance(statement, ast.For | ast.If)):
            yield paragraph
            paragraph = []
    if paragraph:
        yield paragraph
