"""How a graph is run, and the one place that decides what the user left open."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeAlias

from mxdc.diagnostics import note, quoted
from mxdc.ir.graph import Graph
from mxdc.planning.plan import ADD, NULL, WRITE
from mxdc.runs.script_options import ScriptOptions, script_options

# Variables are chosen by exact name or else by glob, and a later choice wins. Pairs allow the same pattern twice.
ByPattern: TypeAlias = Mapping[str, str] | Iterable[tuple[str, str]]


class RunOptions(NamedTuple):
    """How a graph is run. None leaves an option open: allocation is then dynamic, and the mode is training.

    `check` and `repair` take what is open from the script that a model was traced from, and the inputs' reqs too.
    """

    static_alloc: bool | None = None
    static_shape: bool | None = None
    train: bool | None = None
    grad_req: ByPattern = ()
    grad_stype: ByPattern = ()
    # The MXNet that `check` and `repair` speak of. Our own results do not depend on these.
    release: str | None = None  # such as "1.8.0"
    executor: str | None = None  # "gluon" or "module"
    onednn: bool | None = None


def as_pairs(patterns: ByPattern) -> tuple[tuple[str, str], ...]:
    return tuple(patterns.items() if isinstance(patterns, Mapping) else patterns)


def combined(options: RunOptions | None, *keywords: Any) -> RunOptions:
    """Return `options` with those of its first fields' `keywords` that are not None, and with reusable patterns."""
    given = {key: value for key, value in zip(RunOptions._fields, keywords, strict=False) if value is not None}
    options = (options or RunOptions())._replace(**given)
    return options._replace(grad_req=as_pairs(options.grad_req), grad_stype=as_pairs(options.grad_stype))


def _script_differences(script: ScriptOptions, options: RunOptions) -> dict[str, str]:
    """Describe where the script departs from a default that `options` leaves open, with the flag that follows it."""
    found = {}
    if options.static_alloc is None and script.allocation in ("static", "static_shape"):
        found["static allocation"] = "--static-alloc"
    if options.train is None and script.mode == "predict":
        found["predict mode"] = "--predict-mode"
    patterns = dict(options.grad_req)
    open_names = [name for name in script.reqs if not any(name == each or fnmatchcase(name, each) for each in patterns)]
    for req in (NULL, ADD):
        if names := [name for name in open_names if script.reqs[name] == req]:
            found[f"the req {req} for {quoted(names, 4)}"] = " ".join(f"--grad-req {name}={req}" for name in names)
    return found


def following_script(graph: Graph, options: RunOptions) -> RunOptions:
    """Fill in what is open from the script that `graph` was traced from, with a note."""
    script = script_options(graph)
    if taken := _script_differences(script, options):
        note("script-options", f"as in the script: {', '.join(taken)}")
    if options.static_alloc is None:
        options = options._replace(static_alloc=script.allocation in ("static", "static_shape"))
    if options.static_shape is None:
        options = options._replace(static_shape=options.static_alloc and script.allocation == "static_shape")
    if options.train is None:
        options = options._replace(train=script.mode != "predict")
    if options.executor is None:
        options = options._replace(executor=script.executor)
    recorded = [(name, req) for name, req in script.reqs.items() if req != WRITE]
    return options._replace(grad_req=(*recorded, *as_pairs(options.grad_req)))


def note_script_differs(graph: Graph, options: RunOptions) -> None:
    """A plan shows the gradient of every input unless told otherwise, so it only says where the script differs."""
    if found := _script_differences(script_options(graph), options):
        message = f"the script differs from these defaults: it has {', '.join(found)}"
        note("script-options", message, help=f"add {' '.join(found.values())}")
