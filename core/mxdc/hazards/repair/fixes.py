"""For each kind of fault, the smallest edit that removes it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from mxdc.arrays import FLOATS
from mxdc.diagnostics import byte_size
from mxdc.hazards.mxnet.call import Fault, MxnetCall
from mxdc.hazards.mxnet.fault_text import effect_text, occasion_text
from mxdc.hazards.mxnet.graph import passes_gradients
from mxdc.hazards.mxnet.measured import KernelFault, input_name
from mxdc.hazards.repair.builder import RepairBuilder
from mxdc.hazards.repair.edits import TERMS_IN_A_GROUP, Edits, Intake, Wrap
from mxdc.hazards.repair.forms import UNFUSED, Equivalent, equivalent_for
from mxdc.hazards.rules.operator import rule_for
from mxdc.inference.subgraphs import inner_facts
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ops.base.backward import Backward
from mxdc.planning.subgraphs import forward_node, holder_of, input_names

_REASONS = {
    "null-shared": "its gradient entry has other readers, and its req null keeps MXNet from writing it",
    "add-shared": "its gradient entry has other readers, who would see the old gradient under add",
    "head-alias": "its gradient is a head gradient itself, which MXNet does not hand over",
    "head-overwrites": "its gradient is a head gradient itself, which MXNet copies where it should add",
    "inlined-head": "MXNet records so small a graph node by node, and raises for an output without a gradient",
    "cycle": "the sum of its eight or more gradient terms waits for itself",
    "stale-sum": "2.0 spoils a sum of eight or more gradient terms once the block has predicted",
    "stale-branch": "MXNet does not write the gradient of an input that the branch taken does not read",
    "lost-state": "a state that starts without a gradient gets none in any step",
    "unused-head": "MXNet raises for an output that passes no gradient back",
    "untyped-head": "MXNet raises for an output that hands its gradient to an input as it is",
    "condition-input": "MXNet raises for an input that only the condition reads",
    "fused": "a node that MXNet fused gives zeros as its gradients",
}
_RULES = {
    "head-overwrites": "add-ignored",
    "cycle": "long-sum",
    "stale-sum": "long-sum",
    "fused": "wrong-gradient",
    **dict.fromkeys(("unused-head", "untyped-head", "condition-input"), "backward-raises"),
}


class Change(NamedTuple):
    """One edit of `repair`. `place` is the line of the script that a traced node came from."""

    rule: str
    node: str
    change: str
    reason: str
    cost: str
    place: str | None
    instead: str  # what to write in the script, to the same effect

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


class Fix:
    """Records in `edits` the fix for one fault. Entries and nodes are those of the call's plan."""

    def __init__(self, call: MxnetCall, fault: Fault, edits: Edits) -> None:
        self.call = call
        self.fault = fault
        self.plan = call.plan
        self.edits = edits.at(call.address)
        self.maker = call.plan.graph.producers[fault.entry]
        self.slot = fault.entry - self.maker.entry

    def apply(self) -> Change | None:
        """Return the change, or None if no fix is known."""
        kind = self.fault.kind
        if self.fault.kernel is not None:
            return self._kernel(self.fault.kernel)
        if self.fault.owner is not None and kind != "stale-branch":
            return self._own_node(self.fault.owner.variable)
        fixes = {
            "inlined-head": lambda: self._own_node(self.plan.source.variables[0]),
            "cycle": lambda: self._split_sum(self.maker),
            "stale-sum": lambda: self._split_sum(self.maker),
            "fused": lambda: self._replace(UNFUSED),
            "stale-branch": self._take_in,
            "condition-input": self._take_in,
            "lost-state": lambda: self._tie(self.slot, self.fault.spoiled[0] - self.maker.entry),
            "unused-head": self._use_head,
            "untyped-head": self._copy_head,
        }
        return fixes[kind]() if kind in fixes else None

    @property
    def _node(self) -> Node:
        return forward_node(self.plan, self.maker)

    def _change(self, node: Node, change: str, cost: str, instead: str, place: str | None = None) -> Change:
        kernel_fault = self.fault.kernel
        if kernel_fault is None:
            rule = _RULES.get(self.fault.kind, self.fault.kind)
            reason = _REASONS[self.fault.kind]
        else:
            rule = rule_for(kernel_fault)
            effect = f"{effect_text(kernel_fault)} {occasion_text(kernel_fault)}"
            reason = f"the backward of {kernel_fault.operator} {effect}".strip()
        return Change(rule, self.call.path(node), change, reason, cost, place or node.origin, instead)

    def _copies(self, count: str, entry: int) -> str:
        size = self.plan.facts.dense_bytes(entry)
        return f"{count} of {'unknown size' if size is None else byte_size(size)}, forward and backward"

    def _merged_nodes(self, node: Node) -> list[Node]:
        """The nodes of the graph as it was given that MXNet merges into this one."""
        return [self.call.given.producers[entry] for entry in self.call.given_entries(node.entry)]

    def _own_node(self, variable: Node) -> Change:
        (entry,) = self.call.given_entries(variable.entry)
        self.edits.after[entry] = RepairBuilder.copied
        readers = self.plan.source.readers[variable.entry]
        adds = [node for node in readers if node.op.gradient_kind == "identity"]
        place = next((node.origin for node in (*adds, *readers)), None)
        instead = f"use `F.identity({variable.name})` for `{variable.name}`"
        change = "is read through a copy, which owns its gradient"
        return self._change(variable, change, self._copies("a copy", variable.entry), instead, place)

    def _before(self, slot: int, wrap: Wrap) -> str:
        """Wrap one input of a node, and return that input's name."""
        for node in self._merged_nodes(self._node):
            self.edits.before[node.index, slot] = wrap
        return input_names(self.plan, self.maker)[slot]

    def _copy_input(self, slot: int) -> Change:
        name = self._before(slot, RepairBuilder.copied)
        cost = self._copies("a copy", self._node.inputs[slot])
        return self._change(self._node, f"reads a copy of `{name}`", cost, f"pass `F.identity({name})` for `{name}`")

    def _block_input(self) -> Change:
        name = self._before(self.slot, RepairBuilder.blocked)
        cost = self._copies("at most a copy", self._node.inputs[self.slot])
        change = f"reads `{name}`, whose gradient from it is zero, through BlockGrad"
        return self._change(self._node, change, cost, f"pass `F.BlockGrad({name})` for `{name}`")

    def _block_outputs(self) -> Change:
        for node in self._merged_nodes(self._node):
            self.edits.after.update(dict.fromkeys(node.outputs, RepairBuilder.blocked))
        cost = self._copies("at most a copy", self._node.entry)
        return self._change(self._node, "is followed by BlockGrad", cost, "pass its result through `F.BlockGrad`")

    def _tie(self, slot: int, to: int) -> Change:
        """Makes MXNet want the gradient of one input whenever it wants that of another."""
        node = self._node
        dtypes = [self.plan.facts.dtypes[entry] for entry in node.inputs]
        other = self.call.given_entries(node.inputs[to])[0]

        def tied(new: RepairBuilder, entry: int) -> int:
            return new.tied(entry, dtypes[slot], [(new[other], dtypes[to])])

        name = self._before(slot, tied)
        partner = input_names(self.plan, self.maker)[to]
        change = f"reads `{name}` through nodes that pass a zero gradient to `{partner}`"
        instead = f"pass `F.broadcast_add({name}, 0 * {partner}.sum())` for `{name}`"
        return self._change(node, change, self._copies("two copies", node.inputs[slot]), instead)

    def _split_sum(self, total: Node) -> Change:
        node = forward_node(self.plan, total)
        for entry in node.outputs:
            given = self.call.given_entries(entry)
            self.edits.split.update(dict.fromkeys(given, min(given)))
        change = f"is read through a new copy after every {TERMS_IN_A_GROUP} uses, so that no sum has eight terms"
        instead = f"write `{node.name} = F.identity({node.name})` after every {TERMS_IN_A_GROUP} uses"
        place = node.origin or next((reader.origin for reader in self.plan.source.readers[node.entry]), None)
        return self._change(node, change, self._copies("for each group a copy", node.entry), instead, place)

    def _replace(self, equivalent: Equivalent) -> Change | None:
        assert isinstance(self.maker.op, Backward)
        specs = self.maker.op.specs
        node = self._node
        has_ranks = all(self.plan.facts.shapes[entry] is not None for entry in node.inputs)
        needs_ranks = node.op.name not in ("FullyConnected", "Pooling", "hard_sigmoid") and not node.op.subgraphs
        if (needs_ranks and not has_ranks) or not equivalent.fits(node.op, specs):
            return None

        def form(new: RepairBuilder, old: Node, inputs: Sequence[int]) -> Sequence[int]:
            return equivalent.write(new, old.op, inputs, specs)

        for twin in self._merged_nodes(node):
            self.edits.forms[twin.index] = form
        cost = self._copies("a few more arrays", node.entry)
        return self._change(node, f"becomes {equivalent.text}", cost, f"write {equivalent.text}")

    def _kernel(self, kernel_fault: KernelFault) -> Change | None:
        op = self._node.op
        if equivalent := equivalent_for(kernel_fault):
            return self._replace(equivalent)
        if kernel_fault.effect == "refuses":
            return self._block_outputs() if op.gradient_kind == "zero" else None
        if kernel_fault.input and not passes_gradients(op)[self.slot]:
            return self._block_input()
        if kernel_fault.is_of_add:
            total = self.call.sums_by_term.get(self.fault.entry)
            return self._split_sum(total) if total else self._copy_input(self.slot)
        if kernel_fault.other:
            other = [input_name(op, slot) for slot in range(len(op.inputs))].index(kernel_fault.other)
            return self._tie(other, self.slot) if kernel_fault.when == "without" else self._copy_input(other)
        return None

    def _subgraph(self) -> tuple[Edits, Graph, Facts, str]:
        """Return the edits, graph, facts and title of the subgraph that the fault is about."""
        (entry,) = self.call.given_entries(self._node.entry)
        title, graph, facts = list(inner_facts(self._node, self.plan.facts))[self.fault.subgraph]
        title = "its body" if title == "body" else f"its {title} branch"
        return self.edits.at([(entry, self.fault.subgraph)]), graph, facts, title

    def _take_in(self) -> Change | None:
        op = holder_of(self.maker)
        assert op is not None
        if self.fault.kind == "stale-branch" and not passes_gradients(op)[self.slot]:
            return self._block_input()
        edits, graph, facts, title = self._subgraph()
        head = next((index for index, entry in enumerate(graph.heads) if facts.dtypes[entry] in FLOATS), None)
        if head is None:
            return None
        name = input_names(self.plan, self.maker)[self.slot]
        dtype = self.plan.facts.dtypes[self._node.inputs[self.slot]]
        edits.intakes[self.slot] = Intake(name, dtype, head, facts.dtypes[graph.heads[head]])
        instead = "compute both branches, and choose with `F.where`"
        if self.fault.kind == "condition-input":
            instead = f"make `{name}` a state of the loop"
        change = f"reads `{name}` in {title} too, and passes it a zero gradient"
        return self._change(self._node, change, self._copies("two copies", self._node.entry + head), instead)

    def _use_head(self) -> Change | None:
        edits, graph, facts, title = self._subgraph()
        head = self.fault.head
        other = next((node.entry for node in graph.arguments if facts.dtypes[node.entry] in FLOATS), None)
        if other is None:
            return None
        edits.heads[head] = partial(_tied_to, facts.dtypes[graph.heads[head]], other, facts.dtypes[other])
        change = f"passes a zero gradient back from output {head} of {title}"
        cost = self._copies("two copies", self._node.entry + head)
        return self._change(self._node, change, cost, "add zero times an input to that output")

    def _copy_head(self) -> Change:
        edits, _, _, title = self._subgraph()
        head = self.fault.head
        edits.heads[head] = RepairBuilder.copied
        cost = self._copies("a copy", self._node.entry + head)
        return self._change(self._node, f"copies output {head} of {title}", cost, "pass it through `F.identity`")


def _tied_to(dtype: str, other: int, other_dtype: str, new: RepairBuilder, entry: int) -> int:
    return new.tied(entry, dtype, [(new[other], other_dtype)])
