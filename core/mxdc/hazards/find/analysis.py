"""Where MXNet departs from a correct backward pass, at any depth. `check`, `repair` and the emulation start here."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from mxdc.hazards.find.kernel_faults import kernel_faults
from mxdc.hazards.find.req_faults import req_faults
from mxdc.hazards.find.subgraph_faults import (
    CALLING,
    LoopStep,
    allocates_statically,
    carrying_states,
    holder_faults,
    inner_req,
    kinds_of_step,
    wanted_sources,
    wiring_faults,
)
from mxdc.hazards.find.zero_gradients import why_zero
from mxdc.hazards.mxnet.build import build_for
from mxdc.hazards.mxnet.call import Fault as Fault
from mxdc.hazards.mxnet.call import Holder, MxnetCall
from mxdc.hazards.mxnet.graph import as_mxnet_builds_it, passes_gradients
from mxdc.hazards.mxnet.measured import measurement_of
from mxdc.ir.builder import in_mode
from mxdc.ir.graph import Node
from mxdc.ops.base.backward import Backward
from mxdc.ops.base.placeholders import Unknown
from mxdc.planning.plan import Gradient, Plan, PlanOptions
from mxdc.planning.subgraphs import differentiated_graphs, holder_of, most_steps
from mxdc.runs.options import RunOptions


class Analysis:
    """The faults of one plan. A gradient that is always zero, such as a label's, counts only if it is in `named`."""

    def __init__(self, plan: Plan, named: Collection[int] = (), options: RunOptions | None = None) -> None:
        built = as_mxnet_builds_it(in_mode(plan.source, plan.options.training), plan.facts, plan.options)
        wanted = {
            built.entries[gradient.variable.entry]
            for gradient in plan.gradients
            if gradient.variable.entry in named or not why_zero(plan, gradient)
        }
        self.outermost = MxnetCall(built, wanted, build_for(plan.source, options or RunOptions()))
        self._inner: dict[object, dict[int, MxnetCall]] = {}
        self._faults: dict[MxnetCall, list[Fault]] = {}

    def inner_calls(self, call: MxnetCall, node: Node, step: LoopStep) -> dict[int, MxnetCall]:
        """Return a backward node's calls by subgraph. Steps with equal reqs share one, so nested loops stay cheap."""
        op = holder_of(node)
        if op is None or op.name not in CALLING:
            return {}
        reqs = [inner_req(op, source, call.reqs[entry], step) for source, entry in enumerate(node.outputs)]
        sources = wanted_sources(call, node, op, step)
        key = call.address, call.plan.forward_of[node.index].index, tuple(reqs), frozenset(sources)
        if key not in self._inner:
            self._inner[key] = {}
            for index, graph, facts in differentiated_graphs(call.plan, node):
                fed = {each.entry: source for each, source in zip(graph.arguments, op.wiring[index], strict=True)}
                inner_reqs = {entry: reqs[source] for entry, source in fed.items()}
                options = PlanOptions(allocates_statically(op), call.plan.options.training, inner_reqs)
                built = as_mxnet_builds_it(graph, facts, options)
                wanted = {built.entries[entry] for entry, source in fed.items() if source in sources}
                self._inner[key][index] = MxnetCall(built, wanted, call.build, Holder(call, node, index))
        return self._inner[key]

    def calls_in(self, call: MxnetCall, node: Node) -> list[MxnetCall]:
        """Return the inner calls for every kind of step."""
        steps = kinds_of_step(most_steps(call.plan, node)) if holder_of(node) else []
        return list(dict.fromkeys(inner for step in steps for inner in self.inner_calls(call, node, step).values()))

    @cached_property
    def calls(self) -> list[MxnetCall]:
        found = {self.outermost: None}
        waiting = [self.outermost]
        while waiting:
            call = waiting.pop()
            new = [inner for node in call.running for inner in self.calls_in(call, node) if inner not in found]
            found |= dict.fromkeys(new)
            waiting += new
        return list(found)

    def faults_in(self, call: MxnetCall) -> list[Fault]:
        """Return the call's faults that stop MXNet or reach a wanted gradient."""
        if call not in self._faults:
            found = [*req_faults(call), *kernel_faults(call), *self._subgraph_faults(call)]
            self._faults[call] = [each for each in found if not each.spoiled or _reaches_a_gradient(call, each)]
        return self._faults[call]

    def _subgraph_faults(self, call: MxnetCall) -> Iterator[Fault]:
        for node in call.running:
            if op := holder_of(node):
                yield from holder_faults(call, node, op)
                step = kinds_of_step(most_steps(call.plan, node))[0]
                for subgraph, inner in self.inner_calls(call, node, step).items():
                    yield from wiring_faults(call, node, op, subgraph, inner)

    @cached_property
    def faults(self) -> list[tuple[MxnetCall, Fault]]:
        """The faults at every depth. One that occurs in several steps of a loop is listed once."""
        found: dict[object, tuple[MxnetCall, Fault]] = {}
        for call in self.calls:
            for fault in self.faults_in(call):
                kernel_fault = fault.kernel and fault.kernel[:-1]
                found.setdefault(
                    (call.address, fault.kind, fault.entry, fault.subgraph, fault.head, kernel_fault), (call, fault)
                )
        return list(found.values())

    @cached_property
    def unmeasured(self) -> dict[str, list[str]]:
        """The paths, by operator, of the nodes on the way to a wanted gradient that the table does not cover."""
        paths: dict[str, dict[str, None]] = {}
        for call in self.calls:
            for node in reversed(call.running):
                if isinstance(node.op, Backward) and not call.matters.isdisjoint(node.outputs):
                    op = node.op.forward
                    if op.name not in CALLING and not op.name.startswith("_sg_") and measurement_of(op) is None:
                        name = op.label if isinstance(op, Unknown) else op.name
                        paths.setdefault(name, {})[call.path(call.forward_of(node.entry))] = None
        return {name: list(found) for name, found in paths.items()}

    def victims(self, call: MxnetCall, fault: Fault) -> list[Gradient]:
        """The gradients of the outermost graph that a fault reaches."""
        return self.outermost.gradients_after(outermost_entries(call, fault.spoiled))

    def outer_faults(self) -> list[Fault]:
        """The outermost graph's faults, and one for each of its entries that a fault in a subgraph reaches first."""
        inside: dict[int, bool] = {}
        for call, fault in self.faults:
            if call.holder is not None:
                entries = [_outermost_node(call).entry] if fault.raises else outermost_entries(call, fault.spoiled)
                for entry in entries:
                    inside[entry] = inside.get(entry, False) or fault.raises
        lifted = [Fault("inside", entry, (entry,), raises=raises) for entry, raises in inside.items()]
        return [*self.faults_in(self.outermost), *lifted]


def _reaches_a_gradient(call: MxnetCall, fault: Fault) -> bool:
    """A CustomOp that makes labels ignores their gradient, so that way is not followed through an unknown operator."""
    maker = call.plan.graph.producers[fault.entry]
    is_of_one_input = fault.kernel is not None and fault.spoiled == (fault.entry,)
    if is_of_one_input and not passes_gradients(call.forward_of(fault.entry).op)[fault.entry - maker.entry]:
        return not call.surely_matters.isdisjoint(fault.spoiled)
    return not call.matters.isdisjoint(fault.spoiled)


def _outermost_node(call: MxnetCall) -> Node:
    assert call.holder is not None
    return call.holder.node if call.holder.call.holder is None else _outermost_node(call.holder.call)


def outermost_entries(call: MxnetCall, entries: Iterable[int]) -> list[int]:
    """Follow wrong entries out of their subgraphs. A wrong state also corrupts the gradients of earlier steps."""
    if call.holder is None:
        return list(entries)
    outer, node, subgraph = call.holder
    op = holder_of(node)
    assert op is not None
    feeding = dict(zip(call.plan.source.arguments, op.wiring[subgraph], strict=True))
    sources = {feeding[gradient.variable] for gradient in call.gradients_after(entries)}
    spoiled = [
        entry
        for source, entry in enumerate(node.outputs)
        if entry in outer.matters and (source in sources or sources & carrying_states(op, [source]))
    ]
    return outermost_entries(outer, spoiled)
