"""How a traced script ran its model. `trace` writes that on the inputs, and `check` takes it as its defaults."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from mxdc.diagnostics import MxdcError
from mxdc.ir.graph import Graph, Node
from mxdc.planning.plan import ADD, NULL, WRITE

ALLOCATION = "__script_alloc__"
MODE = "__script_mode__"
GRAD_REQ = "__script_grad_req__"
_CHOICES = {ALLOCATION: ("dynamic", "static", "static_shape"), MODE: ("train", "predict"), GRAD_REQ: (NULL, WRITE, ADD)}


class ScriptOptions(NamedTuple):
    """A field is None if the script did not decide it: it did not hybridize the model, or took no gradient."""

    allocation: str | None = None
    mode: str | None = None
    reqs: Mapping[str, str] = {}  # by input

    def attributes(self, name: str) -> dict[str, str]:
        """Return the attributes to write on the input of this name."""
        found = {ALLOCATION: self.allocation, MODE: self.mode, GRAD_REQ: self.reqs.get(name)}
        return {key: value for key, value in found.items() if value is not None}


def _attribute(node: Node, key: str) -> str:
    value = node.op.text[key]
    if value not in _CHOICES[key]:
        message = f"`{node.name}`: its attribute `{key}` is {value!r:.80}, but must be {', '.join(_CHOICES[key])}"
        raise MxdcError("bad-graph", message)
    return value


def script_options(graph: Graph) -> ScriptOptions:
    found = {
        key: {node.name: _attribute(node, key) for node in graph.variables if key in node.op.text} for key in _CHOICES
    }
    allocation, mode = (next(iter(found[key].values()), None) for key in (ALLOCATION, MODE))
    return ScriptOptions(allocation, mode, found[GRAD_REQ])
