"""Edits after which MXNet's prediction is right, at the cost of as little fusion as possible."""

from __future__ import annotations

from collections.abc import Sequence

from mxdc.hazards.find.output_faults import OutputFault, output_faults
from mxdc.hazards.mxnet.build import Build
from mxdc.hazards.repair.builder import RepairBuilder
from mxdc.hazards.repair.edits import Edits, edited
from mxdc.hazards.repair.fixes import Change
from mxdc.ir.graph import Node
from mxdc.model.state import ModelState

_END_OF_CHAIN = "LeakyReLU(act_type='leaky', slope=1)"


def _chain_end(new: RepairBuilder, entry: int) -> int:
    """MXNet fuses this identity as the chain's activation, after which it takes no more. It would drop a copy."""
    return new.emit("LeakyReLU", entry, act_type="leaky", slope=1)


def _in_float64(new: RepairBuilder, node: Node, inputs: Sequence[int]) -> list[int]:
    wide = new.apply(node.op, *(new.emit("Cast", entry, dtype="float64") for entry in inputs))
    return [new.emit("Cast", wide.entry, dtype="float32")]


def _fix(fault: OutputFault, edits: Edits) -> Change | None:
    node = fault.node
    if fault.needs_binding:
        edits.after[node.entry] = _chain_end
        change = f"is followed by {_END_OF_CHAIN}, an identity that ends its fusion"
        reason = f"MXNet would fuse it with `{fault.chain[fault.chain.index(node) + 1].name}`, which is wrong here"
        cost = "what follows it runs as a node of its own"
        return Change("wrong-output", node.name, change, reason, cost, node.origin, f"apply {_END_OF_CHAIN} to it")
    if fault.kind == "softmax-axis":
        edits.forms[node.index] = _in_float64
        change = "runs in float64, which oneDNN leaves to MXNet's own kernel"
        reason = "oneDNN's kernel normalizes the last axis alone"
        return Change("wrong-output", node.name, change, reason, "two casts", node.origin, "flatten its input first")
    return None


def with_output_fixes(model: ModelState, build: Build) -> tuple[ModelState, list[Change]]:
    """Ending one chain frees a sum for another, which may then go wrong, so this goes on until nothing changes."""
    changes: list[Change] = []
    while True:
        edits = Edits()
        made = [change for fault in output_faults(model.graph, model.facts, build) if (change := _fix(fault, edits))]
        if not made:
            return model, changes
        changes += made
        model = model.with_graph(edited(model.graph, edits))
