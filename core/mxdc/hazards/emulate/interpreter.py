"""A backward pass run node by node as MXNet would run it, faults included."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

from mxdc.arrays import Array, Spec, Unread, add_values, spec_of, to_dense, to_dtype, zeros
from mxdc.hazards.find.analysis import Analysis
from mxdc.hazards.find.kernel_faults import sharing_a_buffer
from mxdc.hazards.find.subgraph_faults import CALLING, LoopStep
from mxdc.hazards.mxnet.call import Fault, MxnetCall
from mxdc.hazards.mxnet.graph import passes_gradients
from mxdc.hazards.mxnet.measured import has_quirk
from mxdc.ir.graph import Node
from mxdc.lazy import np
from mxdc.ops.base.backward import Backward
from mxdc.ops.base.context import Context
from mxdc.ops.base.holds_graphs import HoldsGraphs
from mxdc.planning.plan import ADD, NULL
from mxdc.planning.subgraphs import forward_node, holder_of
from mxdc.runtime.bind import call_now


class Garbage(NamedTuple):
    """Stands for a value that cannot be predicted. A NaN would not do, since masks and comparisons swallow it."""

    entry: str  # where it comes from
    is_unwritten: bool = True  # otherwise a kernel is wrong there, in a way that is not emulated


def _garbage_among(values: Sequence[Array]) -> Garbage | None:
    return next((value for value in values if isinstance(value, Garbage)), None)


def _sum(old: Array, term: Array) -> Array:
    return _garbage_among([term, old]) or add_values(old, term)


class Emulator:
    """Emulates one call. `buffers` holds the gradient buffers' initial contents, by variable entry."""

    def __init__(self, analysis: Analysis, call: MxnetCall, buffers: Mapping[int, Array], context: Context) -> None:
        self.analysis = analysis
        self.call = call
        self.plan = call.plan
        self.buffers = buffers
        self.context = context
        self.values: dict[int, Array] = {}
        self.faults: dict[int, list[Fault]] = {}
        for fault in analysis.faults_in(call):
            self.faults.setdefault(fault.entry, []).append(fault)

    def gradients(self, variables: Mapping[int, Array], head_grads: Sequence[Array | None]) -> dict[int, Array]:
        """Return the final contents of the wanted buffers, by variable entry. A head gradient of None is all ones."""
        plan = self.plan
        self.values = dict(variables)
        forward = [node for node in plan.graph.nodes[: plan.forward_nodes] if plan.runs[node.index]]
        backward = [node for node in self.call.running if not self.call.matters.isdisjoint(node.outputs)]
        backward.sort(key=lambda node: self.call.order[node.index])
        uses = Counter([*plan.graph.heads, *self.call.owners])
        uses.update(entry for node in (*forward, *backward) for entry in self._needed_by(node))
        for node in forward:
            wanted = [plan.reqs[entry] != NULL for entry in node.outputs]
            self.values.update(zip(node.outputs, self._results(node, wanted), strict=True))
            self._release(node, uses)
        for head, entry, given in zip(plan.graph.heads, plan.head_grads, head_grads, strict=True):
            assert entry is not None
            value = np.ones(self.values[head].shape) if given is None else given
            self.values[entry] = value if isinstance(value, Garbage) else to_dtype(value, plan.facts.dtypes[entry])
        for node in backward:
            self._run_backward(node)
            self._release(node, uses)
        wanted_entries = self.call.matters.intersection(self.call.owners)
        return {self.call.owners[entry].variable.entry: self._handed_over(entry) for entry in wanted_entries}

    def _needed_by(self, node: Node) -> Sequence[int]:
        return (*node.inputs, *forward_node(self.plan, node).inputs) if holder_of(node) else node.inputs

    def _release(self, node: Node, uses: Counter[int]) -> None:
        for entry in self._needed_by(node):
            uses[entry] -= 1
            if not uses[entry]:
                self.values.pop(entry, None)

    def _spec(self, entry: int) -> Spec:
        """Return an entry's spec. A backward entry of dynamic shape takes that of the value that its node keeps."""
        if spec := self.plan.facts.spec(entry):
            return spec
        node = self.plan.graph.producers[entry]
        return spec_of(self.values[forward_node(self.plan, node).inputs[entry - node.entry]])

    def _value(self, entry: int) -> Array:
        value = self.values.get(entry)
        if value is not None:
            return value
        if self.plan.graph.producers[entry].index >= self.plan.forward_nodes:  # a cycle has upset the order
            return self._garbage(entry, is_unwritten=False)
        return Unread(*self._spec(entry))

    def _results(self, node: Node, wanted: Sequence[bool]) -> list[Array]:
        inputs = list(map(self._value, node.inputs))
        if garbage := _garbage_among(inputs):
            return [garbage] * len(wanted)
        facts = self.plan.facts
        planned = facts.stypes[node.entry : node.outputs.stop], facts.dispatch[node.index]
        return call_now(node.op, inputs, self.context, wanted, planned)

    def _garbage(self, entry: int, is_unwritten: bool = True) -> Garbage:
        return Garbage(self.call.entry_path(entry), is_unwritten)

    def _old(self, entry: int) -> Array:
        """What the entry's buffer holds before its node runs."""
        if entry in self.call.sums_by_term:
            return self._value(self.call.sums_by_term[entry].inputs[0])
        owner = self.call.owners.get(entry)
        if owner is None:
            return self._garbage(entry)
        old = self.buffers.get(owner.variable.entry)
        return zeros(self._spec(entry)) if old is None else old

    def _handed_over(self, entry: int) -> Array:
        kinds = {fault.kind for fault in self.faults.get(entry, ())}
        if "head-alias" in kinds:
            return self._old(entry)
        is_head_gradient = self.plan.graph.producers[entry].is_variable
        if is_head_gradient and self.call.reqs[entry] == ADD and "head-overwrites" not in kinds:
            return _sum(self._old(entry), self.values[entry])
        return self.values[entry]

    def _run_backward(self, node: Node) -> None:
        holder = holder_of(node)
        if node.op.name == "_grad_add" and node.inputs[1] in self.call.sums_by_term:
            results = [self._value(node.inputs[1])]  # its producer has added it already
        elif holder is not None and holder.name in CALLING:
            self.values.update(zip(node.outputs, self._run_subgraphs(node, holder), strict=True))
            return
        else:
            results = self._true_results(node)
        for entry, result in zip(node.outputs, results, strict=True):
            if entry in self.call.matters:
                self.values[entry] = self._stored(node, entry, result)
        if any(fault.kernel and fault.kernel.effect == "spoils" for fault in self.faults.get(node.entry, ())):
            self._spoil_incoming(node)

    def _true_results(self, node: Node) -> list[Array]:
        wanted = [entry in self.call.matters for entry in node.outputs]
        if not isinstance(node.op, Backward):
            return self._results(node, wanted)
        computed = [one and other for one, other in zip(wanted, passes_gradients(node.op.forward), strict=True)]
        results = self._results(node, computed) if any(computed) else [None] * len(wanted)
        for slot, entry in enumerate(node.outputs):
            if wanted[slot] and not computed[slot]:
                results[slot] = zeros(self._spec(entry))
        return results

    def _stored(self, node: Node, entry: int, result: Array) -> Array:
        """What the entry holds once a kernel that should give `result` has run."""
        for fault in self.faults.get(entry, ()):
            if fault.kind == "null-shared":
                source = self.call.overwritten_input(entry)
                if source is None or isinstance(result, Garbage):
                    return self._garbage(entry)
                return self._reshaped(self._value(source), result)
            if fault.kind in ("cycle", "stale-sum", "backward-mode"):
                return self._garbage(entry, is_unwritten=False)
            if fault.kernel is not None and not fault.raises and fault.kernel.effect != "spoils":
                return self._faulty(node, entry, fault, result)
        if any(fault.kind == "fused" for fault in self.faults.get(node.entry, ())):
            result = zeros(self._spec(entry))
        return _sum(self._old(entry), result) if self.call.reqs[entry] == ADD else result

    @staticmethod
    def _reshaped(value: Array, like: Array) -> Array:
        return value if isinstance(value, Garbage) else to_dense(value).reshape(like.shape)

    def _faulty(self, node: Node, entry: int, fault: Fault, result: Array) -> Array:
        assert fault.kernel is not None and isinstance(node.op, Backward)
        effect = fault.kernel.effect
        old = self._old(entry)
        if effect == "unwritten":
            return old
        if effect == "overwrites":
            return result
        if effect == "adds":
            return _sum(old, result)
        if fault.kernel.condition == "maxima":  # the positions that it reads were never stored
            return self._garbage(entry)
        if effect == "zero" and self.call.reqs[entry] != ADD:
            return zeros(self._spec(entry))
        if effect == "scales":  # it adds the incoming gradient, and only then divides by the number of values
            share = prod(node.op.specs[1].shape) / prod(node.op.specs[0].shape)
            return _garbage_among([result, old]) or (result + old * share).astype(result.dtype)
        return self._garbage(entry, is_unwritten=False)

    def _spoil_incoming(self, node: Node) -> None:
        assert isinstance(node.op, Backward)
        result = self.values.get(node.entry)
        if result is None or not has_quirk(node.op.forward, "in place", 0):
            result = self._garbage(node.entry, is_unwritten=False)
        for entry in sharing_a_buffer(self.call, node.inputs[0]).intersection(self.values):
            if not isinstance(self.values[entry], Garbage):
                self.values[entry] = self._reshaped(result, self.values[entry])

    def _run_subgraphs(self, node: Node, op: HoldsGraphs) -> list[Array]:
        assert isinstance(node.op, Backward)
        forward = forward_node(self.plan, node)
        inputs = list(map(self._value, forward.inputs))
        incoming = iter(node.inputs)
        dys = [self._value(next(incoming)) if arrives else None for arrives in node.op.arriving]
        buffers = [
            self._old(entry) if self.call.reqs[entry] != NULL else self._garbage(entry) for entry in node.outputs
        ]
        context = self.context.child(op.stream)
        if op.name in ("_foreach", "_while_loop"):
            return self._run_loop(node, op, inputs, dys, buffers, context)
        subgraph = 0
        if op.name == "_cond":
            (choice,) = context.child(0).run(op.subgraphs[0], op.arguments(0, inputs))
            subgraph = 1 if to_dense(choice).any() else 2
        inner = self.analysis.inner_calls(self.call, node, LoopStep())[subgraph]
        found = self._run_inner(inner, op.wiring[subgraph], inputs, dys, buffers, context)
        return [found.get(source, old) for source, old in enumerate(buffers)]

    def _run_inner(
        self,
        inner: MxnetCall,
        sources: Sequence[int],
        inputs: Sequence[Array],
        dys: Sequence[Array | None],
        buffers: Sequence[Array],
        context: Context,
    ) -> dict[int, Array]:
        """Arguments and results are indexed by the operator's inputs. Where no gradient arrives, MXNet passes zeros."""
        feeding = {each.entry: source for each, source in zip(inner.plan.source.arguments, sources, strict=True)}
        variables = {entry: inputs[source] for entry, source in feeding.items()}
        if any(dy is None for dy in dys):
            outputs = context.run(inner.plan.source, list(variables.values()))
            dys = [zeros(spec_of(output)) if dy is None else dy for dy, output in zip(dys, outputs, strict=True)]
        emulator = Emulator(self.analysis, inner, {entry: buffers[at] for entry, at in feeding.items()}, context)
        return {feeding[entry]: value for entry, value in emulator.gradients(variables, dys).items()}

    def _run_loop(
        self, node: Node, op: Any, inputs: list[Array], dys: list[Array | None], buffers: list[Array], context: Context
    ) -> list[Array]:
        seen = _step_inputs(op, inputs, context)
        rows = {source: _rows(buffers[source], len(seen)) for source in op.sliced}
        states = dys[op.num_out_data :]
        if not seen:  # only the states' gradients are written
            for source, head in op.carried.items():
                buffers[source] = zeros(spec_of(inputs[source])) if dys[head] is None else dys[head]
        for index in reversed(range(len(seen))):
            step = LoopStep(is_first=index == len(seen) - 1, is_last=index == 0)
            current = list(buffers)
            for source, old in rows.items():
                current[source] = old[index]
            if not step.is_last:  # the states' gradients go into fresh memory
                for source in op.carried:
                    current[source] = self._garbage(node.entry + source)
            heads = [_rows(dy, len(seen))[index] for dy in dys[: op.num_out_data]] + states
            (inner,) = self.analysis.inner_calls(self.call, node, step).values()
            found = self._run_inner(inner, op.wiring[-1], seen[index], heads, current, context.child(index))
            for source, head in op.carried.items():
                states[head - op.num_out_data] = found.get(source, current[source])
            for source, value in found.items():
                if source in rows:
                    rows[source][index] = value
                elif step.is_last or source not in op.carried:
                    buffers[source] = value
        for source, written in rows.items():
            buffers[source] = _garbage_among(written) or np.stack(written).reshape(inputs[source].shape)
        return buffers


def _step_inputs(op: Any, inputs: Sequence[Array], context: Context) -> list[list[Array]]:
    """Return the input values of each step of a loop, indexed by the operator's inputs."""
    seen = []
    current = list(inputs)
    for index, _ in enumerate(op.steps(current, context)):
        seen.append(list(current))
        results = context.child(index).run(op.subgraphs[-1], op.arguments(-1, current))
        for source, head in op.carried.items():
            current[source] = np.array(to_dense(results[head]))
    return seen


def _rows(stacked: Array | None, count: int) -> list[Array]:
    if stacked is None or isinstance(stacked, Garbage):
        return [stacked] * count
    return [stacked[index, ...] for index in range(count)]
