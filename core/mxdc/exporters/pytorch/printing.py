"""Statements as lines, broken where formatters break them."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Mapping, Sequence
from itertools import pairwise

from mxdc.exporters.pytorch.spelling import string_literal

WIDTH = 88  # as in ruff and Black
INDENT = "    "
_OPERATORS = ([" + ", " - "], [" * ", " / ", " @ "])  # by precedence
_PAIRS = {"(": ")", "[": "]", "{": "}"}


def _top_level(text: str) -> list[int]:
    """Return the positions of the characters that are in no bracket, and of the outermost brackets themselves."""
    depth = 0
    positions = []
    for index, character in enumerate(text):
        depth -= character in _PAIRS.values()
        if depth == 0:
            positions.append(index)
        depth += character in _PAIRS
    return positions


def _arguments(text: str) -> list[str]:
    commas = [index for index in _top_level(text) if text[index] == ","]
    pieces = [text[start + 1 : end] for start, end in zip([-1, *commas], [*commas, len(text)], strict=True)]
    return [piece.strip() for piece in pieces if piece.strip()]


def wrapped(text: str, indent: str) -> list[str]:
    """Break a long line at the last bracket that still fits. `text` must hold no quoted text from a graph."""
    edges = [index for index in _top_level(text) if text[index] in "()[]{}"]
    if len(indent + text) <= WIDTH or not edges:
        return [indent + text]
    pairs = [(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if end > start + 1]
    if not pairs:
        return [indent + text]
    start, end = next((pair for pair in reversed(pairs) if len(indent) + pair[0] < WIDTH), pairs[0])
    inside = text[start + 1 : end]
    deeper = indent + INDENT
    arguments = _arguments(inside)
    is_exploded = not start or text[:start].endswith((" ", "nn.Sequential")) or text[start] == "{"
    loops = [index for index in _top_level(inside) if inside.startswith(" for ", index)]
    operators = [[index for index in _top_level(inside) if inside[index : index + 3] in level] for level in _OPERATORS]
    cuts = next(filter(None, operators), []) if len(arguments) == 1 and not loops else []
    if cuts and len(deeper + inside) > WIDTH:
        terms = [inside[first:last].strip() for first, last in pairwise([0, *cuts, len(inside)])]
        middle = [line for term in terms for line in wrapped(term, deeper)]
    elif loops and len(deeper + inside) > WIDTH:
        middle = [*wrapped(inside[: loops[0]], deeper), deeper + inside[loops[0] + 1 :]]
    elif (len(deeper + inside) <= WIDTH and not is_exploded) or len(arguments) == 1:
        middle = wrapped(inside, deeper)
    else:
        middle = [line for argument in arguments for line in wrapped(f"{argument},", deeper)]
    return [indent + text[: start + 1], *middle, indent + text[end:]]


def _bracketed_where_long(line: str, indent: str) -> str:
    """Put a long tuple or sum in brackets, so that it can be broken."""
    if len(indent + line) <= WIDTH:
        return line
    if (found := re.fullmatch(r"(\w+(?:, \w+)+) = (.*)", line)) and len(indent + line.partition("(")[0]) >= WIDTH:
        return f"({found[1]}) = {found[2]}"
    found = re.fullmatch(r"(return |[\w.]+ \+?= )(.*)", line)
    if found and ("(" not in found[2] or any(found[2][index] == " " for index in _top_level(found[2]))):
        return f"{found[1]}({found[2]})"
    return line


def _is_simple(bound: ast.expr | None) -> bool:
    if isinstance(bound, ast.UnaryOp):
        return _is_simple(bound.operand)
    return bound is None or isinstance(bound, ast.Name | ast.Constant)


class _Spacing(ast.NodeTransformer):
    """Spells slices and floats as formatters do. A name stands for the finished text."""

    def visit_Slice(self, node: ast.Slice) -> ast.AST:
        if isinstance(node.lower, ast.Constant) and node.lower.value == 0:
            node.lower = None
        if node.step or (_is_simple(node.lower) and _is_simple(node.upper)):
            return node
        lower, upper = (ast.unparse(bound) if bound else "" for bound in (node.lower, node.upper))
        return ast.Name(f"{lower} : {upper}".strip())

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if isinstance(node.value, float):
            return ast.Name(repr(node.value).replace("e+", "e").replace("e-0", "e-"))
        return node


def code_lines(source: str, indent: str) -> list[str]:
    """The only strings in `source` are the converters' own."""
    lines = []
    for line in ast.unparse(_Spacing().visit(ast.parse(source))).replace("'", '"').splitlines():
        text = line.lstrip()
        own_indent = indent + line.removesuffix(text)
        text = re.sub(r"^return \((\w+(?:, \w+)+)\)$", r"return \1", text)
        text = re.sub(r"^\((\w+(?:, \w+)+)\) =", r"\1 =", text)
        text = re.sub(r"^for \((.*)\) in ", r"for \1 in ", text).replace(", (_, _) =", ", _ =")
        text = re.sub(r"List\(\((.*)\)\)$", r"List(\1)", text)
        lines += wrapped(_bracketed_where_long(text, own_indent), own_indent)
    return lines


def literal_lines(start: str, items: Sequence[str], end: str, indent: str = "") -> list[str]:
    """Write a list or dictionary on one line, or with a line for each item."""
    line = f"{indent}{start}{', '.join(items)}{end}"
    if len(line) <= WIDTH:
        return [line]
    if len(items) == 1 and end == ")":
        return [indent + start, indent + INDENT + items[0], indent + end]
    return [indent + start, *(f"{indent}{INDENT}{item}," for item in items), indent + end]


def comment_lines(text: str, first: str = "# ", others: str = "# ") -> list[str]:
    return textwrap.wrap(text, WIDTH, initial_indent=first, subsequent_indent=others, break_on_hyphens=False)


def table_lines(comment: str, name: str, values: Mapping[str, str]) -> list[str]:
    items = [f"{string_literal(key)}: {value}" for key, value in values.items()]
    return [f"# {comment}", *literal_lines(f"{name} = {{", items, "}")]
