"""Finds the first MXNet layer whose values a module never computes, and the part of the module that stands for it."""

from __future__ import annotations

from collections.abc import Container, Mapping
from math import prod
from typing import TYPE_CHECKING

from mxdc.compare.result import Difference
from mxdc.exporters.pytorch.diff.fingerprints import Fingerprint
from mxdc.ir.graph import Graph, Node
from mxdc.ir.shapes import shape_text

if TYPE_CHECKING:
    from mxdc.exporters.pytorch.diff.user_module import UserModule


def paired_module(module: UserModule, node_name: str) -> str | None:
    """Return the path of the torch module that got this layer's weights."""
    keys = (
        key for key, pair in module.pairing.pairs.items() if pair.slot.reader and pair.slot.reader.name == node_name
    )
    return next((key.rpartition(".")[0] for key in keys), None)


def first_missing_layer(
    graph: Graph, values: Mapping[int, Fingerprint | None], fed: Container[int], module: UserModule, tolerance: float
) -> Difference | None:
    """PyTorch may fuse a value away, so a layer is also right if a later value that depends on it turns up.

    `fed` are the entries that depend on an input.
    """
    calls = module.calls
    twins = {
        entry: [index for index, call in enumerate(calls) if ours.matches(call.result, tolerance)]
        for entry, ours in values.items()
        if ours and entry in fed
    }
    right: set[int] = set()  # the indices of nodes
    for node in reversed(graph.nodes):
        if node.index in right or any(twins.get(entry) for entry in node.outputs):
            right.update([node.index, *(graph.producers[entry].index for entry in node.inputs)])
    wrong = (node for node in graph.nodes if node.index not in right and node.entry in twins and not node.is_variable)
    return next((_described(node, values[node.entry], twins, module) for node in wrong), None)


def _described(node: Node, ours: Fingerprint | None, twins: Mapping[int, list[int]], module: UserModule) -> Difference:
    """`twins` holds the calls whose results match each entry."""
    calls = module.calls
    path = paired_module(module, node.name)
    matched = {index for found in twins.values() for index in found}
    inputs = {index for entry in node.inputs for index in twins.get(entry, ())}
    readers = [call for index, call in enumerate(calls) if index not in matched and inputs.intersection(call.sources)]
    call = next((each for each in readers if path in (None, each.module)), None)
    where = module.describe(path if path is not None else (call or calls[max(matched, default=0)]).module)
    if path is None and call:
        where += f", where it calls `{call.function}`"
    theirs = call.result if call else None
    if ours and theirs and prod(ours.shape) != prod(theirs.shape):
        detail = f"{shape_text(ours.shape)} against {shape_text(theirs.shape)}; the nearest torch module is {where}"
        return Difference("shape", node.name, detail, node.op.spelling)
    return Difference("value", node.name, f"its values differ; the nearest torch module is {where}", node.op.spelling)
