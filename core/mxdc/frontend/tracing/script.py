"""Running a script with the stand-in under the name `mxnet`."""

from __future__ import annotations

import ast
import linecache
import logging
import os
import runpy
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from mxdc.diagnostics import quoted, warn
from mxdc.formats.notebooks import Source, is_notebook, notebook_cells, parse_cell, parse_script
from mxdc.frontend.engine.numpy_mentions import mentions
from mxdc.frontend.engine.session import is_ours, session
from mxdc.frontend.projects.children import child_variables
from mxdc.frontend.tracing.importing import standing_in


class Program:
    """A script, a notebook, or a module as `python -m` takes it. Raises SyntaxError if it cannot be parsed."""

    def __init__(self, name: str, is_module: bool) -> None:
        self.name = name
        self.is_module = is_module
        self.is_script = not (is_module or is_notebook(name))
        self._sources: list[Source] = []
        if self.is_script:
            self._sources = [parse_script(name)]
        elif not is_module:
            self._sources = [parse_cell(text, cell) for cell, text in notebook_cells(name).items()]

    def wants_numpy_api(self) -> bool:
        """Whether it uses `mxnet.np`, `npx` or `_deferred_compute`."""
        statements = [statement for source in self._sources for statement in source.tree.body]
        return bool(mentions(ast.Module(statements, [])).uses)

    def run(self, namespace: dict[str, Any]) -> None:
        """As Python does, this waits at the end for the threads that are still at work."""
        earlier = set(threading.enumerate())
        if self.is_module:
            runpy.run_module(self.name, run_name="__main__", alter_sys=True)
        elif not self.is_script:
            namespace["display"] = print
        for source, file in [(source, os.path.abspath(source.name)) for source in self._sources]:
            if source.skipped:
                warn("skipped", f"IPython's own lines are not run: {quoted(source.skipped, 3)}", place=source.name)
            if source.text:
                linecache.cache[file] = len(source.text), None, source.text.splitlines(keepends=True), file
            exec(compile(source.tree, file, "exec", dont_inherit=True), namespace)
        while working := list(filter(_is_waited_for, set(threading.enumerate()) - earlier)):
            working[0].join()


def _is_waited_for(thread: threading.Thread) -> bool:
    """The threads of a pool end only with the process."""
    work = getattr(thread, "_target", None) or thread
    return not thread.daemon and not str(getattr(work, "__module__", "")).startswith("concurrent.futures")


@contextmanager
def _for_children(api: int) -> Iterator[None]:
    variables = child_variables(api)
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def as_main(program: Program, args: Sequence[str]) -> Iterator[dict[str, Any]]:
    """The globals of a new `__main__`, in a process set up as `python PROGRAM ARGS` would; put back afterwards."""
    directory = os.getcwd()
    folder = directory if program.is_module else os.path.dirname(os.path.abspath(program.name))
    main = ModuleType("__main__")
    if program.is_script:
        main.__file__ = program.name
    outer_main = sys.modules["__main__"]
    loaded = set(sys.modules)
    argv = sys.argv
    search = sys.path[:]
    root = logging.getLogger()
    handlers = root.handlers[:]
    level = root.level
    sys.modules["__main__"] = main
    sys.argv = [program.name, *args]
    sys.path.insert(0, folder)
    try:
        with standing_in(), _for_children(session.api):
            yield vars(main)
    finally:
        for name in set(sys.modules) - loaded:  # the script's own modules hold the stand-in, and the next may differ
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__") or ""
            own = os.path.join(folder, name.partition(".")[0])
            if file.startswith((own + ".py", own + os.sep)):
                del sys.modules[name]
        sys.modules["__main__"] = outer_main
        sys.argv = argv
        sys.path[:] = search
        root.handlers[:] = handlers
        root.setLevel(level)
        os.chdir(directory)


def own_traceback(error: BaseException) -> str:
    """The traceback as Python prints it, without mxdc's frames."""
    report = traceback.TracebackException.from_exception(error)
    part: traceback.TracebackException | None = report
    while part is not None:
        part.stack[:] = [frame for frame in part.stack if not (is_ours(frame.filename) or "<frozen " in frame.filename)]
        part = part.__cause__ or part.__context__
    return "".join(report.format())
