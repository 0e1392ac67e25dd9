"""Which nodes run and how each entry is written. A req comes from all the uses of an entry, here and nowhere else."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mxdc.autodiff.gradient import FullGraph
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Node
from mxdc.ir.shapes import is_known
from mxdc.planning.plan import ADD, NULL, WRITE, Gradient, PlanOptions


class Liveness(NamedTuple):
    runs: list[bool]
    reads: list[Sequence[int]]
    reqs: list[str]
    gradients: list[Gradient]


def _read_inputs(node: Node, wanted: Sequence[bool], facts: Facts) -> Sequence[int]:
    """Return the inputs that a node reads. One used only for its shape counts if that shape is dynamic."""
    mask = node.op.reads(wanted)
    if mask is None:
        return node.inputs
    return [
        entry for entry, needed in zip(node.inputs, mask, strict=True) if needed or not is_known(facts.shapes[entry])
    ]


def assign_reqs(full: FullGraph, options: PlanOptions) -> Liveness:
    """One sweep from the last node to the first, so that null travels up a chain until it meets a use."""
    graph = full.graph
    facts = full.facts
    asked = options.reqs or {}
    has_reader = bytearray(graph.entry_count)
    reqs = [NULL] * graph.entry_count
    for entry in (*graph.heads, *(full.gradients[variable] for variable, req in asked.items() if req != NULL)):
        reqs[entry] = WRITE

    runs = [False] * len(graph.nodes)
    reads: list[Sequence[int]] = [()] * len(graph.nodes)
    for node in reversed(graph.nodes):
        op = node.op
        wanted = [req != NULL for req in reqs[node.entry : node.entry + len(op.outputs)]]
        if op.is_variable or True not in wanted:
            continue
        if options.update_states and op.updates_states:
            reqs[node.entry : node.outputs.stop] = [WRITE] * len(wanted)
            wanted = [True] * len(wanted)
        runs[node.index] = True
        read = reads[node.index] = _read_inputs(node, wanted, facts)
        # A backward plan is shown node by node, and no input in it may be unwritten, even one used for its shape.
        written = read if options.reqs is None else node.inputs
        for entry in written:
            reqs[entry] = WRITE
            has_reader[entry] = True

    gradients = []
    for variable in (node for node in graph.variables if node.entry in full.gradients):
        entry = full.gradients[variable.entry]
        req = asked.get(variable.entry, NULL)
        stype = (options.grad_stypes or {}).get(variable.entry, facts.stypes[entry])
        # Under add, the caller's buffer holds old value + gradient, which no reader of the gradient may see.
        direct = (
            req != NULL
            and not graph.producers[entry].op.is_variable
            and stype == facts.stypes[entry]
            and not (req == ADD and has_reader[entry])
        )
        if direct:
            reqs[entry] = req
        gradients.append(Gradient(variable, entry, req, stype, direct))
    return Liveness(runs, reads, reqs, gradients)
