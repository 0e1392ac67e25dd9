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
BACKWARD_MODE = "__script_backward_mode__"
EXECUTOR = "__script_executor__"
ARGUMENT = "__script_argument__"  # on an input: its name in the script's `forward`
BLOCKS = "__script_blocks__"  # on a weight: `attribute:Class` for each block on the way to it, and its own attribute
EXECUTORS = ("gluon", "module")
_MODES = ("train", "predict")
_CHOICES = {
    ALLOCATION: ("dynamic", "static", "static_shape"),
    MODE: _MODES,
    GRAD_REQ: (NULL, WRITE, ADD),
    BACKWARD_MODE: _MODES,
    EXECUTOR: EXECUTORS,
}


class ScriptOptions(NamedTuple):
    """A field is None if the script did not decide it: it did not hybridize the model, or took no gradient."""

    allocation: str | None = None
    mode: str | None = None
    reqs: Mapping[str, str] = {}  # by input
    executor: str | None = None
    backward_mode: str | None = None  # only if `backward` ran in another mode than the forward pass

    def attributes(self, name: str) -> dict[str, str]:
        """Return the attributes to write on the input of this name."""
        found = {
            ALLOCATION: self.allocation,
            MODE: self.mode,
            GRAD_REQ: self.reqs.get(name),
            EXECUTOR: self.executor,
            BACKWARD_MODE: self.backward_mode,
        }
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
    first = {key: next(iter(values.values()), None) for key, values in found.items()}
    return ScriptOptions(first[ALLOCATION], first[MODE], found[GRAD_REQ], first[EXECUTOR], first[BACKWARD_MODE])
