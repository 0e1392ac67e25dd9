"""Storage types and dispatch modes.

Outputs never decide inputs, so one sweep in node order is the fixed point, whatever order a file lists nodes in.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from mxdc.arrays import CSR, DENSE, ROW_SPARSE
from mxdc.diagnostics import MxdcError
from mxdc.ir.facts import DENSE_KERNEL, FALLBACK, SPARSE_KERNEL, VARIABLE, Facts
from mxdc.ir.graph import Graph
from mxdc.ir.shapes import Shape, shape_text
from mxdc.ops.base.op import Op
from mxdc.ops.base.scope import Conflict, OpError, StorageScope


class _Inner:
    """Storage inference through subgraphs."""

    def solve(
        self, graph: Graph, inputs: Sequence[str | None], outputs: Sequence[str | None]
    ) -> tuple[list[str | None], list[str | None]]:
        count = graph.entry_count
        facts = Facts([None] * count, ["float32"] * count, [DENSE] * count, [])
        for node, stype in zip(graph.arguments, inputs, strict=True):
            facts.stypes[node.entry] = stype or DENSE
        infer_storage(graph, facts)
        return list(inputs), [facts.stypes[head] for head in graph.heads]


def dispatch(op: Op, inputs: Sequence[str], requested: Sequence[str | None]) -> tuple[list[str], str]:
    """The outputs' storage types and the dispatch mode. A rule that wants another type than `requested` falls back."""
    reads = op.reads([True] * len(op.outputs)) or [True] * len(inputs)
    reads_sparse = any(stype != DENSE and read for stype, read in zip(inputs, reads, strict=True))
    scope = StorageScope(list(inputs), list(requested), _Inner())
    scope.native = False
    try:
        op.infer_storage(scope)
    except Conflict:
        return [stype or DENSE for stype in requested], FALLBACK
    if scope.native:
        return [stype or DENSE for stype in scope.outputs], SPARSE_KERNEL
    outputs = [stype or DENSE for stype in requested]
    return outputs, FALLBACK if reads_sparse or any(stype != DENSE for stype in outputs) else DENSE_KERNEL


def can_hold(stype: str, shape: Shape | None) -> bool:
    return shape is None or not ((stype == CSR and len(shape) != 2) or (stype == ROW_SPARSE and not shape))


def infer_storage(graph: Graph, facts: Facts, requested: Mapping[int, str] | None = None) -> None:
    """Fill in `facts` for the nodes that have no dispatch mode yet. Variables' types are already there."""
    stypes = facts.stypes
    nodes = graph.nodes[len(facts.dispatch) :]
    requested = requested or {}
    if not requested and stypes.count(DENSE) == len(stypes) and not any(op.makes_sparse for op in graph.ops):
        facts.dispatch += [VARIABLE if node.op.is_variable else DENSE_KERNEL for node in nodes]
        return
    for node in nodes:
        inputs = [stypes[entry] for entry in node.inputs]
        asked = [requested.get(entry) for entry in node.outputs]
        mode = VARIABLE if node.op.is_variable else DENSE_KERNEL
        if mode != VARIABLE and (node.op.makes_sparse or any(stype not in (DENSE, None) for stype in inputs + asked)):
            try:
                stypes[node.entry : node.outputs.stop], mode = dispatch(node.op, inputs, asked)
            except OpError as error:
                message = f"`{node.name}` ({node.op.spelling}): {error}"
                raise MxdcError("storage-type", message, place=graph.place(node), help=error.help) from None
        facts.dispatch.append(mode)
        for entry in node.outputs:
            if not can_hold(stypes[entry], facts.shapes[entry]):
                raise MxdcError(
                    "storage-type",
                    f"`{graph.entry_name(entry)}` cannot be {stypes[entry]} with the shape "
                    f"{shape_text(facts.shapes[entry])}",
                    place=graph.place(node),
                    notes=["csr holds matrices, and row_sparse arrays of at least one dimension"],
                )
