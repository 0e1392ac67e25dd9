"""How a traced script ran its model. `trace` writes that on the inputs, and `check` takes it as its defaults."""

from __future__ import annotations

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from mxdc.diagnostics import MxdcError, note, quoted
from mxdc.ir.graph import Graph, Node
from mxdc.planning.plan import ADD, NULL, WRITE
from mxdc.runs.planning import ByPattern

ALLOCATION = "__script_alloc__"
MODE = "__script_mode__"
GRAD_REQ = "__script_grad_req__"
_CHOICES = {ALLOCATION: ("dynamic", "static", "static_shape"), MODE: ("train", "predict"), GRAD_REQ: (NULL, WRITE, ADD)}


class ScriptOptions(NamedTuple):
    """None where the script does not say: it did not hybridize the model, or took no gradient of it."""

    allocation: str | None = None
    mode: str | None = None
    reqs: Mapping[str, str] = {}  # by input

    def attributes(self, name: str) -> dict[str, str]:
        """Those of the input of this name."""
        found = {ALLOCATION: self.allocation, MODE: self.mode, GRAD_REQ: self.reqs.get(name)}
        return {key: value for key, value in found.items() if value is not None}


def _said(node: Node, key: str) -> str:
    value = node.op.text[key]
    if value not in _CHOICES[key]:
        message = f"`{node.name}`: its attribute `{key}` is {value!r:.80}, but must be {', '.join(_CHOICES[key])}"
        raise MxdcError("bad-graph", message)
    return value


def script_options(graph: Graph) -> ScriptOptions:
    said = {key: {node.name: _said(node, key) for node in graph.variables if key in node.op.text} for key in _CHOICES}
    allocation, mode = (next(iter(said[key].values()), None) for key in (ALLOCATION, MODE))
    return ScriptOptions(allocation, mode, said[GRAD_REQ])


def _differences(script: ScriptOptions, given: Mapping[str, Any]) -> dict[str, str]:
    """What the script does otherwise than `plan` by default and `given` does not settle, with the option for it."""
    found = {}
    if given.get("static_alloc") is None and script.allocation in ("static", "static_shape"):
        found["static allocation"] = "--static-alloc"
    if given.get("train") is None and script.mode == "predict":
        found["predict mode"] = "--predict-mode"
    patterns = dict(given.get("grad_req") or ())
    for req in (NULL, ADD):
        names = [name for name, its in script.reqs.items() if its == req and not _is_matched(name, patterns)]
        if names:
            found[f"the req {req} for {quoted(names, 4)}"] = " ".join(f"--grad-req {name}={req}" for name in names)
    return found


def _is_matched(name: str, patterns: Mapping[str, str]) -> bool:
    return name in patterns or any(fnmatchcase(name, pattern) for pattern in patterns)


def as_pairs(patterns: ByPattern | None) -> list[tuple[str, str]]:
    if isinstance(patterns, Mapping):
        return list(patterns.items())
    return list(patterns or ())


def with_script_defaults(graph: Graph, given: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of `plan`. Those that are None in `given` are the script's, with a note, or else `plan`'s own."""
    script = script_options(graph)
    pairs = as_pairs(given["grad_req"])
    options = dict(given, grad_req=pairs)
    if taken := _differences(script, options):
        note("script-options", f"as in the script: {', '.join(taken)}")
    if options["static_alloc"] is None:
        options["static_alloc"] = script.allocation in ("static", "static_shape")
    if options["static_shape"] is None:
        options["static_shape"] = options["static_alloc"] and script.allocation == "static_shape"
    if options["train"] is None:
        options["train"] = script.mode != "predict"
    options["grad_req"] = [*((name, req) for name, req in script.reqs.items() if req != WRITE), *pairs]
    return options


def note_script_differs(graph: Graph, given: Mapping[str, Any]) -> None:
    """For a command that keeps its own defaults. `given` holds None for an option that was not typed."""
    if found := _differences(script_options(graph), given):
        message = f"the script differs from these defaults: it has {', '.join(found)}"
        note("script-options", message, help=f"add {' '.join(found.values())}")
