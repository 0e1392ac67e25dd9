"""Finding the uses of MXNet 2.0's API in source code, which tell which MXNet it was written for."""

from __future__ import annotations

import ast
import linecache
from functools import lru_cache
from types import FrameType
from typing import NamedTuple

_NUMPY_NAMES = {"np", "npx", "numpy", "numpy_extension", "_deferred_compute"}


class Mentions(NamedTuple):
    """Line numbers. Code that only names the class `ndarray`, as in `isinstance`, works with either MXNet."""

    uses: set[int]
    types: set[int]


def _lines(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def mentions(tree: ast.AST) -> Mentions:
    """An import counts as a use, unless the module goes on to name `ndarray` and nothing else."""
    found = Mentions(set(), set())
    roots = {"mxnet", "F"}
    modules: set[str] = set()
    imports: set[int] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            parent = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                first, *rest = (parent + alias.name).removeprefix("mxdc.").split(".")
                if first == "mxnet" and not rest and alias.asname:
                    roots.add(alias.asname)
                elif first == "mxnet" and rest and rest[0] in _NUMPY_NAMES:
                    (found.types if rest[1:] == ["ndarray"] else imports).update(_lines(node))
                    if rest[1:] != ["ndarray"] and (parent or alias.asname):
                        modules.add(alias.asname or alias.name)
    before_type = {node.value for node in ast.walk(tree) if isinstance(node, ast.Attribute) and node.attr == "ndarray"}
    for node in ast.walk(tree):
        if (isinstance(node, ast.Name) and node.id in modules) or (
            isinstance(node, ast.Attribute) and node.attr in _NUMPY_NAMES and getattr(node.value, "id", None) in roots
        ):
            (found.types if node in before_type else found.uses).update(_lines(node))
    (found.types if found.types and not found.uses else found.uses).update(imports)
    return found


@lru_cache(maxsize=16)
def _type_only_lines(source: str) -> set[int]:
    try:
        found = mentions(ast.parse(source))
    except SyntaxError:  # the file has been edited since it was imported
        return set()
    return found.types - found.uses


def only_names_the_type(frame: FrameType) -> bool:
    """Whether the line that is running names `mxnet.numpy` only for its class `ndarray`."""
    return frame.f_lineno in _type_only_lines("".join(linecache.getlines(frame.f_code.co_filename)))
