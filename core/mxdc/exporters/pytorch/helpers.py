"""The functions and classes that a generated file gets a copy of, if it uses them."""

from __future__ import annotations

import ast
from functools import cache
from pathlib import Path


@cache
def helper_sources() -> dict[str, str]:
    sources: dict[str, str] = {}
    for path in sorted((Path(__file__).parent / "templates").glob("*.py")):
        text = path.read_text(encoding="utf-8")
        definitions = [node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        sources |= {node.name: ast.get_source_segment(text, node) or "" for node in definitions}
    return sources


def names_in(code: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}


def helpers_for(code: str) -> list[str]:
    """Return the sources of the helpers that the code uses, and of those that they use."""
    sources = helper_sources()
    needed: set[str] = set()
    waiting = [code]
    while waiting:
        new = (names_in(waiting.pop()) & sources.keys()) - needed
        needed |= new
        waiting += [sources[name] for name in new]
    return [source for name, source in sources.items() if name in needed]
