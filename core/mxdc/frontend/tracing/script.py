"""Running a script with the stand-in under the name `mxnet`."""

from __future__ import annotations

import ast
import logging
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from mxdc.frontend.engine.numpy_mentions import mentions
from mxdc.frontend.engine.session import is_ours
from mxdc.frontend.tracing.importing import Alias, add_numpy_aliases


def wants_numpy_api(tree: ast.AST) -> bool:
    """Whether a script uses `mxnet.np`, `npx` or `_deferred_compute`."""
    return bool(mentions(tree).uses)


@contextmanager
def as_main(path: str, args: Sequence[str]) -> Iterator[dict[str, Any]]:
    """The globals of a new `__main__`, in a process set up as `python PATH ARGS` would; put back afterwards."""
    alias = Alias("mxnet")
    folder = os.path.dirname(os.path.abspath(path))
    main = ModuleType("__main__")
    main.__file__ = path
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if alias.owns(name) or name == "__main__"}
    loaded = set(sys.modules)
    argv = sys.argv
    search = sys.path[:]
    directory = os.getcwd()
    root = logging.getLogger()
    handlers = root.handlers[:]
    level = root.level
    sys.modules["__main__"] = main
    sys.argv = [path, *args]
    sys.path.insert(0, folder)
    sys.meta_path.insert(0, alias)
    aliases = add_numpy_aliases()
    try:
        yield vars(main)
    finally:
        for name in aliases:
            delattr(np, name)
        sys.meta_path.remove(alias)
        for name in set(sys.modules) - loaded:  # the script's own modules hold the stand-in, and the next may differ
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__") or ""
            own = os.path.join(folder, name.partition(".")[0])
            if alias.owns(name) or name == "__main__" or file.startswith((own + ".py", own + os.sep)):
                del sys.modules[name]
        sys.modules.update(hidden)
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
