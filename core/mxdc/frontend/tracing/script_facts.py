"""Writes on a traced graph what only the script knows: its names for arguments and blocks, and what the trace froze."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from inspect import Parameter, getfile, isfunction, signature, unwrap
from typing import Any

from mxdc.frontend.engine.catalogue import TracedModel
from mxdc.frontend.engine.session import is_ours
from mxdc.ir.builder import map_ops
from mxdc.ir.graph import Node
from mxdc.ir.shapes import Shape
from mxdc.ops.base.op import Op
from mxdc.runs.frozen import FROZEN, Read, frozen_attribute
from mxdc.runs.script_options import ARGUMENT, BLOCKS

_NOT_A_NAME = re.compile(r"\W")


def _argument_names(owner: Any) -> list[str]:
    """Return the names of the leading arguments of the script's own `forward`."""
    for method, skipped in (("forward", 1), ("hybrid_forward", 2)):
        function = unwrap(getattr(type(owner), method, id))
        if isfunction(function) and not is_ours(getfile(function)):
            parameters = list(signature(function).parameters.values())[skipped:]
            return [each.name for each in parameters if each.kind == Parameter.POSITIONAL_OR_KEYWORD]
    return []


def _blocks_of_weights(block: Any, path: str = "") -> Iterator[tuple[int, str]]:
    """Yield each parameter's identity and path: `attribute:Class` for each block, and then its own attribute."""
    for key, parameter in block._reg_params.items():
        yield id(parameter), f"{path} {key}".strip()
    for key, child in block._children.items():
        yield from _blocks_of_weights(child, f"{path} {_NOT_A_NAME.sub('_', str(key))}:{type(child).__name__}")


def with_script_facts(
    build: Callable[[], TracedModel],
    owner: Any,
    weight_names: Callable[[], Mapping[int, str]],
    shapes: Mapping[str, Shape],
    plain_arguments: int,
    reads: Sequence[Read],
) -> TracedModel:
    """`shapes` are the inputs', of which the first `plain_arguments` were passed as they are, and not in a list."""
    attributes: dict[str, dict[str, str]] = {name: {} for name in shapes}
    for name, argument in zip(list(shapes)[:plain_arguments], _argument_names(owner), strict=False):
        attributes[name][ARGUMENT] = argument
    for name, shape in shapes.items() if reads else ():
        attributes[name][FROZEN] = frozen_attribute(reads, shape)
    names = weight_names()
    for identity, path in _blocks_of_weights(owner) if names else ():
        if identity in names:
            attributes.setdefault(names[identity], {BLOCKS: path})

    def annotated(node: Node) -> Op:
        return node.op.with_text(attributes[node.name]) if node.is_variable and attributes.get(node.name) else node.op

    model = build()
    return model._replace(graph=map_ops(model.graph, annotated))
