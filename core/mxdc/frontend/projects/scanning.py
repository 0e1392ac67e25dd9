"""Finding the names of MXNet that code uses and the stand-in lacks. The code is parsed, and never executed."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

from mxdc.diagnostics import MxdcError, quoted
from mxdc.formats.files import no_such_file, reason_of
from mxdc.formats.notebooks import Source, is_notebook, notebook_cells, parse_cell, parse_script
from mxdc.frontend.engine.advice import ABSENT_METHODS, LackingName, advice_for
from mxdc.frontend.engine.session import fresh_session
from mxdc.frontend.tracing.importing import STAND_IN
from mxdc.json_reports import with_schema

_Path = tuple[str, ...]
_LEFT_OUT = ("node_modules", "site-packages")
# A user's own classes often have methods of these names, and a scan does not know an object's class.
_COMMON_METHODS = ("save", "load", "create", "broadcast", "get_config")


class MissingName(NamedTuple):
    """One use of a name that the stand-in lacks. In a notebook, `line` counts within the cell."""

    name: str
    file: str
    cell: int | None
    line: int
    advice: str
    certain: bool  # False for a method, which is recognised by its name alone

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" + ("" if self.cell is None else f" in cell {self.cell}")


class UnreadFile(NamedTuple):
    file: str  # or a cell, as `train.ipynb#3`
    reason: str


class ScanReport(NamedTuple):
    missing: list[MissingName]
    unread: list[UnreadFile]
    files: int
    names: int  # how many different names of MXNet's were looked up

    def to_json(self) -> dict[str, Any]:
        lists = {
            "missing": [each._asdict() for each in self.missing],
            "unread": [each._asdict() for each in self.unread],
        }
        return with_schema(self._asdict() | lists)


def _python_files(path: str, unread: list[UnreadFile]) -> Iterator[str]:
    """Hidden folders and virtual environments are left out. A file that is named is read, whatever its suffix."""
    if not os.path.exists(path):
        raise no_such_file(path)
    if not os.path.isdir(path):
        yield path
        return
    walk = os.walk(path, onerror=lambda error: unread.append(UnreadFile(error.filename, reason_of(error))))
    for folder, folders, files in walk:
        folders[:] = sorted(
            name
            for name in folders
            if not (
                name.startswith(".") or name in _LEFT_OUT or os.path.exists(os.path.join(folder, name, "pyvenv.cfg"))
            )
        )
        for name in sorted(files):
            if name.lower().endswith((".py", ".ipynb")) and not name.startswith("."):
                yield os.path.normpath(os.path.join(folder, name))


def _sources(file: str, unread: list[UnreadFile]) -> Iterator[Source]:
    try:
        cells = notebook_cells(file) if is_notebook(file) else {file: ""}
        for name, text in cells.items():
            try:
                yield parse_cell(text, name) if is_notebook(file) else parse_script(file)
            except SyntaxError as error:
                unread.append(UnreadFile(name, f"line {error.lineno or 1}: {error.msg}"))
    except MxdcError as error:
        unread.append(UnreadFile(file, error.diagnostic.message))


def _lacked_method(name: str) -> tuple[str, str]:
    path = f"{ABSENT_METHODS[name]}.{name}"
    return path, advice_for(path)


def _lacked(path: _Path) -> tuple[str, str] | None:
    """The first name along the path that the stand-in lacks, and the advice. What follows a function is not checked."""
    found: Any = import_module(STAND_IN)
    for length, name in enumerate(path[1:], 2):
        if name.startswith("__") or not isinstance(found, ModuleType | type):
            break
        try:
            found = getattr(found, name)
        except LackingName as error:
            return error.path, error.advice
        except AttributeError:
            written = ".".join(path[:length])
            return written, advice_for(written, dir(found))
    return None


def _imports(node: ast.AST) -> Iterator[tuple[str, _Path, _Path]]:
    """For each name that a statement imports: that name, what it stands for, and what must exist."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            path = tuple(alias.name.split("."))
            yield alias.asname or path[0], path if alias.asname else path[:1], path
    elif isinstance(node, ast.ImportFrom):
        for alias in node.names:
            path = (*[""] * node.level, *(node.module or "").split("."), alias.name)
            if alias.name in ("mx", "mxnet"):  # a project's own module hands it on
                path = ("mxnet",)
            path = path[1:] if path[:2] == ("mxdc", "mxnet") else path
            yield alias.asname or alias.name, path, path[:-1] if alias.name == "*" else path


def _bound_in(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> set[str]:
    nodes = list(ast.walk(function))
    stored = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return stored | {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}


class _Names:
    """What the names in one file stand for. `mx` is taken for MXNet unless the file says otherwise."""

    def __init__(self, trees: Sequence[ast.Module]) -> None:
        nodes = [node for tree in trees for node in ast.walk(tree)]
        self._meanings: dict[str, set[_Path]] = {}
        for name, path, _ in (each for node in nodes for each in _imports(node)):
            self._meanings.setdefault(name, set()).add(path)
        self._meanings.setdefault("mx", {("mxnet",)})
        self._top: dict[str, _Path | None] = {}  # what the top level has bound so far, from cell to cell
        self._own_methods = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}

    def _path_of(self, node: ast.expr, local: dict[str, _Path | None]) -> _Path | None:
        names: list[str] = []
        while isinstance(node, ast.Attribute):
            names.insert(0, node.attr)
            node = node.value
        if not isinstance(node, ast.Name):
            return None
        meanings = {local[node.id]} if node.id in local else self._meanings.get(node.id, set())
        root = next(iter(meanings)) if len(meanings) == 1 else None  # `np` may mean numpy elsewhere in the file
        return (*root, *names) if root and root[0] == "mxnet" else None

    def _locals_of(self, function: Any) -> dict[str, _Path | None]:
        local: dict[str, _Path | None] = dict.fromkeys(_bound_in(function))
        if "F" in [argument.arg for argument in function.args.args]:
            local["F"] = ("mxnet", "nd")
        return local

    def uses(self, tree: ast.Module) -> Iterator[tuple[int, _Path | str]]:
        """The lines with a path from `mxnet`, or with the name of a method that the stand-in lacks."""
        waiting: list[tuple[Any, dict[str, _Path | None]]] = [(tree, self._top)]
        assigned: dict[ast.expr, _Path | None] = {}
        while waiting:
            node, local = waiting.pop()
            children = list(ast.iter_child_nodes(node))
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
                local = local | self._locals_of(node)
            for name, meaning, needed in _imports(node):
                local[name] = meaning
                if needed[0] == "mxnet":
                    yield node.lineno, needed
            if isinstance(node, ast.Assign):
                is_fallback = getattr(node.value, "value", "") is None  # as in `except ImportError: mx = None`
                children = [node.value, *([] if is_fallback else node.targets)]
                assigned |= dict.fromkeys(node.targets, self._path_of(node.value, local))
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                local[node.id] = assigned.get(node)
            if isinstance(node, ast.Attribute):
                if path := self._path_of(node, local):
                    yield node.lineno, path if isinstance(node.ctx, ast.Load) else path[:-1]
                    children = []
                elif node.attr in ABSENT_METHODS and node.attr not in (*_COMMON_METHODS, *self._own_methods):
                    yield node.end_lineno or node.lineno, node.attr
            waiting += [(child, local) for child in reversed(children)]


def scan_paths(paths: Sequence[str]) -> ScanReport:
    unread: list[UnreadFile] = []
    files = list(dict.fromkeys(file for path in paths for file in _python_files(path, unread)))
    if not files and not unread:
        raise MxdcError("bad-path", f"there is no script or notebook in {quoted(paths)}")
    missing = []
    used: dict[_Path | str, tuple[str, str] | None] = {}
    with fresh_session(1):
        for file in files:
            sources = list(_sources(file, unread))
            names = _Names([source.tree for source in sources])
            for source in sources:
                cell = int(source.name.rpartition("#")[2]) if is_notebook(file) else None
                for line, use in names.uses(source.tree):
                    if use not in used:
                        used[use] = _lacked_method(use) if isinstance(use, str) else _lacked(use)
                    if lacked := used[use]:
                        missing.append(MissingName(lacked[0], file, cell, line, lacked[1], not isinstance(use, str)))
    return ScanReport(list(dict.fromkeys(missing)), unread, len(files), len(used))
