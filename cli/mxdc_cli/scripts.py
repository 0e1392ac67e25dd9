"""For the commands that take a script in the place of a graph, and for `trace`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial

from mxdc import Model, MxdcError, ScriptError, load, trace
from mxdc.diagnostics import printable
from mxdc_cli.options import takes_model
from mxdc_cli.terminal import show, show_aside


@contextmanager
def showing_script_errors() -> Iterator[None]:
    try:
        yield
    except ScriptError as error:
        show("", end="")  # the script's own output comes first
        for line in error.traceback.splitlines():
            show_aside(printable(line))
        raise


def _load_or_trace(path: str | None, params: str | bool) -> Model:
    if path is None or not path.lower().endswith((".py", ".ipynb")):
        return load(path, params)
    if params is not True:
        raise MxdcError("usage", "a script brings its own weights, so it cannot go with --params")
    with showing_script_errors(), redirect_stdout(sys.stderr):
        model = trace(path)
    if model is None:
        raise MxdcError("no-model", f"`{path}` gives no model", help="`mxdc trace` has options that choose one")
    return model


takes_model_or_script = partial(takes_model, opener=_load_or_trace)
