"""Recording how a script runs its model: the allocation, the mode, and which inputs have a gradient."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from mxdc.frontend.engine.catalogue import TracedModel
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.tape import leaf_of, link_of
from mxdc.frontend.engine.tensor import BaseArray
from mxdc.ir.builder import map_ops
from mxdc.ir.graph import Node
from mxdc.ops.base.op import Op
from mxdc.runs.script_options import ScriptOptions


class _Call:
    """The options of one call, to which a later `backward()` may add its mode."""

    def __init__(self, options: ScriptOptions) -> None:
        self.options = options


# A script that trains often ends by predicting, and the calls that autograd recorded are those that count.
_last_recorded: WeakKeyDictionary[object, _Call] = WeakKeyDictionary()
_awaiting_backward: WeakSet[_Call] = WeakSet()


def note_backward(train_mode: bool) -> None:
    mode = "train" if train_mode else "predict"
    while _awaiting_backward:
        call = _awaiting_backward.pop()
        if call.options.mode != mode:
            call.options = call.options._replace(backward_mode=mode)


def _executor(owner: Any) -> str | None:
    """A block that MXNet's own backend has fused shares the faults of a bound symbol, so it counts as neither."""
    blocks = [block for _, block in owner._tree()] if hasattr(owner, "_tree") else []
    return None if any(getattr(block, "_active", False) and block._compiled.backends for block in blocks) else "gluon"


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


def with_script_options(model: TracedModel, options: ScriptOptions, names: Collection[str]) -> TracedModel:
    """Write the options on the inputs of these names."""

    def with_options(node: Node) -> Op:
        is_input = node.is_variable and node.name in names
        return node.op.with_text(options.attributes(node.name)) if is_input else node.op

    return model._replace(graph=map_ops(model.graph, with_options))


def as_the_script_runs_it(
    build: Callable[[], TracedModel], owner: object, names: Sequence[str], arrays: Sequence[BaseArray]
) -> Callable[[], TracedModel]:
    """Wrap `build` to write the options of this call, or of the last that autograd recorded, on the inputs."""
    options = ScriptOptions(_allocation(owner), executor=_executor(owner))
    if session.recording:
        reqs = {name: _req(array) for name, array in zip(names, arrays, strict=True)}
        _last_recorded[owner] = _Call(options._replace(mode="train" if session.training else "predict", reqs=reqs))
        _awaiting_backward.add(_last_recorded[owner])
    call = _last_recorded.get(owner) or _Call(options)
    return lambda: with_script_options(build(), call.options, names)
