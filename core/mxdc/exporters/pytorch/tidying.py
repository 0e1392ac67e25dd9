"""From one statement for each node to what a person would write: short chains on one line, and few variables."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from mxdc.exporters.pytorch.draft import Draft, Operand
from mxdc.exporters.pytorch.members import Member
from mxdc.exporters.pytorch.printing import WIDTH
from mxdc.exporters.pytorch.spelling import PLACEHOLDER, Identifiers, local_name

_WIDEST_CHAIN = WIDTH - 8
_MOST_STEPS = 4  # calls and operators on one line
_SHORT_LIVES = {"x": 18, "y": 8, "z": 4}  # the statements for which a reader can keep in mind what each holds
_LONGEST_VARIABLE = 28
_SHORTEST_PARAGRAPH = 3
_LONGEST_UNBROKEN = 24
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
    """Return the variable of a plain assignment."""
    if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
        return statement.targets[0].id
    return None


def substituted(statement: ast.stmt, expressions: Mapping[str, str]) -> ast.stmt:
    """Return a new statement. Each expression goes in brackets, which printing drops where it can."""
    text = PLACEHOLDER.sub(lambda found: f"({expressions.get(found[0], found[0])})", ast.unparse(statement))
    return ast.parse(text).body[0]


def without_unused(statements: Sequence[ast.stmt], needed: set[str]) -> list[ast.stmt]:
    """Drop the assignments that nothing needs, and add to `needed` all that the others read."""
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

    def __init__(
        self,
        statements: Sequence[ast.stmt],
        members: Mapping[str, Member],
        roles: Mapping[str, str],
        likely_names: Mapping[str, str],
    ) -> None:
        self._reads = Counter(name for statement in statements for name in read_by(statement))
        self._writes = Counter(name for statement in statements for name in written_by(statement))
        self._line_starters = {
            name for name, each in members.items() if each.is_block or _STARTS_A_LINE.search(each.constructor)
        }
        self._likely_names = likely_names
        self._roles = roles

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
        assert isinstance(first, ast.Assign)
        if isinstance(second, ast.For) and name in read_by(second.iter) and _steps(first) == 1:
            return substituted(second, {name: ast.unparse(first.value)})
        if isinstance(second, ast.For | ast.If):
            return None
        if isinstance(second, ast.Return) and isinstance(second.value, ast.Tuple):
            return None
        if isinstance(second, ast.Assign) and isinstance(second.value, ast.Name):
            return ast.fix_missing_locations(ast.Assign(second.targets, first.value))
        role = self._roles.get(name)
        if role and _steps(first) > 1:  # its name says more than the expression
            return None
        if members_in(first) and members_in(second) and isinstance(first.value, ast.BinOp):  # A block ends here.
            return None
        if members_in(first) and self._line_starters.intersection(members_in(second)):
            return None
        merged = substituted(second, {name: ast.unparse(first.value)})
        return merged if _steps(merged) <= _MOST_STEPS and self._width(merged) <= _WIDEST_CHAIN else None

    def _width(self, statement: ast.stmt) -> int:
        return len(PLACEHOLDER.sub(lambda found: self._likely_names.get(found[0], "x"), ast.unparse(statement)))


def _lives(inputs: Sequence[str], statements: Sequence[ast.stmt]) -> dict[str, range]:
    """Return the lines from each value's first assignment to its last use. A loop uses what it reads until it ends."""
    lives = dict.fromkeys(inputs, range(-1, -1))
    line = 0

    def visit(statement: ast.stmt) -> None:
        nonlocal line
        start = line
        parts = [part for part in ast.iter_child_nodes(statement) if not isinstance(part, ast.stmt)]
        for name in (name for part in parts for name in read_by(part) if name in lives):
            lives[name] = range(lives[name].start, line)
        for name in (name for part in parts for name in written_by(part)):
            lives[name] = range(lives[name].start, line + 1) if name in lives else range(line, line)
        line += 1
        for inner in ast.iter_child_nodes(statement):
            if isinstance(inner, ast.stmt):
                visit(inner)
        if isinstance(statement, ast.For):
            for name in lives.keys() & read_by(statement):
                if lives[name].start < start:
                    lives[name] = range(lives[name].start, line)

    for statement in statements:
        visit(statement)
    return lives


def variable_names(
    inputs: Sequence[str], statements: Sequence[ast.stmt], draft: Draft, identifiers: Identifiers
) -> dict[str, str]:
    """A value is named for its role, or `x`, `y` or `z` if it is soon used up, or else as in the graph."""
    ending = statements[-1]
    is_tuple = isinstance(ending, ast.Return) and isinstance(ending.value, ast.Tuple)
    distinct = draft.named.union(read_by(ending) if is_tuple else [])
    read = {name for statement in statements for name in read_by(statement)}
    names = {}
    spelled: dict[str, str] = {}  # by reusable name, an identifier that no input has
    busy_until: dict[str, int] = {}
    for name, life in _lives(inputs, statements).items():
        choices = [draft.roles[name]] if name in draft.roles else []
        if name not in inputs[1:]:
            choices += [short for short, longest in _SHORT_LIVES.items() if len(life) <= longest or name in inputs]
        free = [each for each in choices if busy_until.get(each, -1) <= life.start and name not in distinct]
        if name not in read and name not in inputs:
            names[name] = "_"
        elif free:
            busy_until[free[0]] = life.stop
            names[name] = spelled[free[0]] = spelled.get(free[0]) or identifiers.new(free[0])
        else:
            names[name] = identifiers.new(
                choices[0] if name in draft.roles else local_name(draft.hints[name]), _LONGEST_VARIABLE
            )
    return names


def paragraphs(statements: Sequence[ast.stmt]) -> Iterator[list[ast.stmt]]:
    """A long method gets a blank line where the network forks, as at a residual or an Inception block."""
    readers = Counter(name for statement in statements for name in set(read_by(statement)))
    paragraph: list[ast.stmt] = []
    for statement in statements:
        paragraph.append(statement)
        forks = readers[_target(statement) or ""] > 1 and len(paragraph) >= _SHORTEST_PARAGRAPH
        if len(statements) > _LONGEST_UNBROKEN and (forks or isinstance(statement, ast.For)):
            yield paragraph
            paragraph = []
    if paragraph:
        yield paragraph


def settle_weights(draft: Draft) -> None:
    """Drop the statements that layers made needless, and declare the weights that the others read."""
    needed = {operand.code for operand in (*draft.outputs, *draft.logits.values())}
    statements = without_unused(draft.statements, needed)
    references = {code: draft.members.reference(weight) for code, weight in draft.weights.items() if code in needed}

    def settled(x: Operand) -> Operand:
        return replace(x, code=references.get(x.code, x.code))

    draft.statements = [substituted(statement, references) for statement in statements]
    draft.outputs = list(map(settled, draft.outputs))
    draft.logits = {index: settled(x) for index, x in draft.logits.items()}
    draft.entries = {entry: x for entry, x in draft.entries.items() if x.code in needed and x.code not in references}
