"""From a rule's refusal to a message that shows the facts, their sources, and a way out."""

from __future__ import annotations

from mxdc.diagnostics import MxdcError
from mxdc.inference.facts import Seeds
from mxdc.inference.solver import Failure
from mxdc.ir.graph import Graph
from mxdc.ops.scope import Conflict


def explain(failure: Failure, graph: Graph, seeds: Seeds) -> MxdcError:
    solver, node, error = failure.solver, failure.node, failure.error
    path = "/".join([*(outer.name for _, outer in failure.enclosing), node.name])
    labels = [
        (slot, solver.graph.entry_name(entry), str(solver.table[entry]), f"from {solver.sources[entry]}")
        for slot, entry in zip(node.op.inputs, node.inputs, strict=True)
    ]
    code = f"{solver.rules.kind.kind}-conflict" if isinstance(error, Conflict) else "invalid-input"
    return MxdcError(code, f"`{path}` ({node.op.spelling}): {error}", labels=labels, help=error.help)
