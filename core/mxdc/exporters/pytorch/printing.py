"""Statements as lines, broken where formatters break them."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Sequence

WIDTH = 120
INDENT = "    "
_PAIRS = {"(": ")", "[": "]", "{": "}"}


def _top_level(text: str) -> list[int]:
    """The positions of the characters that are in no bracket, and of the outermost brackets themselves."""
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
    """Opens the widest bracket. `text` must hold no quoted text from a graph."""
    edges = [index for index in _top_level(text) if text[index] in "()[]{}"]
    if len(indent + text) <= WIDTH or not edges:
        return [indent + text]
    start, end = max(zip(edges[::2], edges[1::2], strict=True), key=lambda pair: pair[1] - pair[0])
    inside = text[start + 1 : end]
    if not inside:
        return [indent + text]
    deeper = indent + INDENT
    arguments = _arguments(inside)
    if len(deeper + inside) <= WIDTH or len(arguments) == 1:
        middle = wrapped(inside, deeper)
    else:
        middle = [line for argument in arguments for line in wrapped(f"{argument},", deeper)]
    return [indent + text[: start + 1], *middle, indent + text[end:]]


def _bracketed_where_long(line: str, indent: str) -> str:
    """So that there is a bracket to open in a long tuple or sum."""
    if len(indent + line) <= WIDTH:
        return line
    if found := re.fullmatch(r"(\w+(?:, \w+)+) = (.*)", line):
        return f"({found[1]}) = {found[2]}"
    found = re.fullmatch(r"(return |\w+ = )(.*)", line)
    if found and any(found[2][index] == " " for index in _top_level(found[2])):
        return f"{found[1]}({found[2]})"
    return line


def _is_simple(bound: ast.expr | None) -> bool:
    if isinstance(bound, ast.UnaryOp):
        return _is_simple(bound.operand)
    return bound is None or isinstance(bound, ast.Name | ast.Constant)


class _Spacing(ast.NodeTransformer):
    """Where formatters spell otherwise than `ast.unparse`. A name stands for the finished text."""

    def visit_Slice(self, node: ast.Slice) -> ast.AST:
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
        text = text.replace(", (_, _) =", ", _ =")
        lines += wrapped(_bracketed_where_long(text, own_indent), own_indent)
    return lines


def literal_lines(start: str, items: Sequence[str], end: str, indent: str = "") -> list[str]:
    """A list or dictionary on one line, or with a line for each item."""
    line = f"{indent}{start}{', '.join(items)}{end}"
    if len(line) <= WIDTH:
        return [line]
    return [indent + start, *(f"{indent}{INDENT}{item}," for item in items), indent + end]


def comment_lines(text: str, first: str = "# ", others: str = "# ") -> list[str]:
    return textwrap.wrap(text, WIDTH, initial_indent=first, subsequent_indent=others, break_on_hyphens=False)
