"""What the registry says about operators, and what that means for one graph."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import TYPE_CHECKING

from mxdc.exporters.onnx.registry import CONVERTERS
from mxdc.exporters.pytorch.registry import exports_to_torch
from mxdc.ops.base.attributes import REQUIRED, attribute_text
from mxdc.ops.base.op import Op
from mxdc.ops.base.placeholders import Unknown
from mxdc.ops.base.registry import all_ops
from mxdc.render.operators import AttributeInfo, ExportSupport, GradientSupport, OperatorInfo

if TYPE_CHECKING:
    from mxdc.ir.graph import Graph
    from mxdc.model.model import Model


def _gradient_support(cls: type[Op], op: Op | type[Op]) -> GradientSupport:
    if op.gradient_kind in ("loss", "zero"):
        return "loss" if op.gradient_kind == "loss" else "zero"
    if op.refusal or (op.gradient_kind == "body" and cls.gradient is Op.gradient):
        return "none"
    return "defined" if op.by_definition else "yes"


def _export_support(cls: type[Op], op: Op | type[Op]) -> ExportSupport:
    converter = None if op.refusal else CONVERTERS.find(cls)
    if converter is None:
        return "no"
    return "fixed" if converter.fixed_sizes else "yes"


def _described(cls: type[Op], op: Op | None = None) -> OperatorInfo:
    """Describe an operator. With `op`, the traits are those that follow from its attributes."""
    traits = op or cls
    return OperatorInfo(
        name=op.label if isinstance(op, Unknown) else cls.name,
        aliases=tuple(cls.aliases),
        summary="" if cls is Unknown else " ".join(inspect.cleandoc(cls.__doc__ or "").split("\n\n")[0].split()),
        attributes=tuple(
            AttributeInfo(each.name, each.expects, None if each.default is REQUIRED else attribute_text(each.default))
            for each in cls.attributes().values()
        ),
        hints=tuple(traits.hints),
        gradient=_gradient_support(cls, traits),
        sparse=cls.infer_storage is not Op.infer_storage,
        refusal=traits.refusal,
        export=_export_support(cls, traits),
        torch=not (traits.refusal or traits.in_int8) and exports_to_torch(cls),
    )


def _uses(graph: Graph) -> Iterator[tuple[str, Op]]:
    for node in graph.depth_first(graph.heads):
        yield node.name, node.op
        for inner in node.op.subgraphs:
            yield from ((f"{node.name}/{path}", each.op) for path, each in inner.walk())


def operators(model: Model | None = None) -> list[OperatorInfo]:
    """Every registered operator by name, or those that `model` needs, inside subgraphs too.

    The model can run if none has a `refusal`. An operator of which only some nodes can run is listed twice.
    """
    if model is None:
        return [_described(cls) for cls in all_ops() if not cls.internal]
    descriptions: dict[Op, OperatorInfo] = {}
    found: dict[OperatorInfo, tuple[list[str], set[str]]] = {}
    for path, op in _uses(model.graph):
        if not op.is_variable:
            if op not in descriptions:
                descriptions[op] = _described(type(op), op)
            paths, unknown = found.setdefault(descriptions[op], ([], set()))
            paths.append(path)
            unknown.update(op.unknown_keys())
    used = [
        info._replace(nodes=tuple(paths), unknown_attributes=tuple(sorted(keys)))
        for info, (paths, keys) in found.items()
    ]
    return sorted(used, key=lambda info: info.name)
