"""Recording how a script runs its model: the allocation, the mode, and which inputs have a gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from mxdc.frontend.engine.catalogue import TracedModel
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.tape import leaf_of, link_of
from mxdc.frontend.engine.tensor import BaseArray
from mxdc.ir.builder import map_ops
from mxdc.ir.graph import Node
from mxdc.ops.base.op import Op
from mxdc.runs.script_options import ScriptOptions

# A script that trains often ends by predicting, and the calls that autograd recorded are those that count.
_last_recorded: WeakKeyDictionary[object, ScriptOptions] = WeakKeyDictionary()


def _allocation(owner: Any) -> str | None:
    """Return the allocation of a function, or of the first hybridized block in a tree."""
    if hasattr(owner, "_tree"):
        flags = next((block._compiled.flags for _, block in owner._tree() if getattr(block, "_active", False)), None)
    else:
        flags = owner._flags
    if flags is None:
        return None
    if flags.get("static_shape"):
        return "static_shape"
    return "static" if flags.get("static_alloc") else "dynamic"


def _req(array: BaseArray) -> str:
    if leaf := leaf_of(array):
        return leaf.req
    return "null" if link_of(array) is None else "write"


def _annotated(build: Callable[[], TracedModel], options: ScriptOptions, names: Sequence[str]) -> TracedModel:
    def with_options(node: Node) -> Op:
        is_input = node.is_variable and node.name in names
        return node.op.with_text(options.attributes(node.name)) if is_input else node.op

    model = build()
    return model._replace(graph=map_ops(model.graph, with_options))


def as_the_script_runs_it(
    build: Callable[[], TracedModel], owner: object, names: Sequence[str], arrays: Sequence[BaseArray]
) -> Callable[[], TracedModel]:
    """Wrap `build` to write the options of this call, or of the last that autograd recorded, on the inputs."""
    if session.recording:
        reqs = {name: _req(array) for name, array in zip(names, arrays, strict=True)}
        _last_recorded[owner] = ScriptOptions(_allocation(owner), "train" if session.training else "predict", reqs)
    return partial(_annotated, build, _last_recorded.get(owner) or ScriptOptions(_allocation(owner)), names)
