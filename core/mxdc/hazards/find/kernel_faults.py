"""Where a graph meets a fault in one operator's backward."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from mxdc.arrays import CSR
from mxdc.hazards.mxnet.call import Fault, MxnetCall, outputs_of, shares_its_input
from mxdc.hazards.mxnet.conditions import Use
from mxdc.hazards.mxnet.measured import KernelFault, has_quirk, input_name, kernel_faults_of
from mxdc.ir.graph import Node
from mxdc.ir.shapes import UNKNOWN
from mxdc.ops.base.backward import Backward
from mxdc.ops.nn.normalization import BatchNormalizing
from mxdc.planning.plan import ADD, NULL, WRITE

# The measuring tool cannot show these faults. It feeds dense float32 values, runs nothing else between forward and
# backward, and needs MXNet's outputs to equal ours, which the order of eigenvalues does not.
LAST_WITHOUT_LENGTHS = KernelFault("SequenceLast", "always", "wrong", "data", "", "no lengths", "all", {})
CSR_OPERAND = KernelFault("dot", "always", "unwritten", "", "", "csr operand", "all", {})
DECLARED_ZERO = {
    name: KernelFault(name, "always", "zero", "", "", "", "all", {})
    for name in ("_npi_eig", "_npi_eigvals", "_npi_interp")
}
WHERE_OF_A_NUMBER = KernelFault("_npi_where_rscalar", "always", "wrong", "x", "", "unbroadcast", "all", {})
SPLIT_BLOCK = KernelFault("Concat", "always", "raises", "", "", "split block", "onednn", {})
UNPROBED = (LAST_WITHOUT_LENGTHS, CSR_OPERAND, WHERE_OF_A_NUMBER, SPLIT_BLOCK, *DECLARED_ZERO.values())


def sharing_a_buffer(call: MxnetCall, entry: int) -> set[int]:
    """`entry` and the entries that identity nodes leave in the same memory."""
    graph = call.plan.graph
    found = set[int]()
    stack = [entry]
    while stack:
        current = stack.pop()
        if current in found or not call.is_planned(current):
            continue
        found.add(current)
        if shares_its_input(graph.producers[current]):
            stack.append(graph.producers[current].inputs[0])
        stack += outputs_of(filter(shares_its_input, call.readers(current)))
    return found


def _later_readers(call: MxnetCall, node: Node, op: Backward) -> list[Node]:
    """Return the nodes that read the incoming gradient of `node` after its kernel has overwritten it."""
    if not op.incoming or (has_quirk(op.forward, "in place", 0) and not _plans_first_output(call, node)):
        return []
    readers = [each for entry in sorted(sharing_a_buffer(call, node.inputs[0])) for each in call.readers(entry)]
    return [each for each in readers if call.order[each.index] > call.order[node.index]]


def _plans_first_output(call: MxnetCall, node: Node) -> bool:
    return call.reqs[node.entry] == WRITE and call.is_planned(node.entry)


def _works_in_place(call: MxnetCall, node: Node) -> bool:
    if not (_plans_first_output(call, node) and call.is_planned(node.inputs[0])):
        return False
    return all(call.order[each.index] <= call.order[node.index] for each in call.readers(node.inputs[0]))


def _applies(call: MxnetCall, node: Node, kernel_fault: KernelFault, req: str, other_reqs: list[str]) -> bool:
    if req == NULL:
        return False
    if kernel_fault.when == "without":
        return NULL in other_reqs
    if kernel_fault.when == "beside add":
        return ADD in other_reqs
    if kernel_fault.when == "several add":
        return req == ADD and call.reqs[node.entry : node.outputs.stop].count(ADD) > 1
    if kernel_fault.when == "in place":
        return _works_in_place(call, node)
    return kernel_fault.when in ("always", req)


def _use(call: MxnetCall, node: Node, op: Backward) -> Use:
    """A gradient that is zeros by construction does not count as arriving."""
    makers = iter(call.plan.graph.producers[entry] for entry in node.inputs)
    arriving = [arrives and next(makers).op.name != "zeros_like" for arrives in op.arriving]
    return Use(op.forward, op.specs, call.plan.options.training, arriving)


def _fault(call: MxnetCall, entry: int, kernel_fault: KernelFault) -> Fault:
    return Fault("kernel", entry, (entry,), call.owners.get(entry), kernel_fault.stops, kernel_fault)


def _measured_faults(call: MxnetCall, node: Node, op: Backward) -> Iterator[Fault]:
    names = [input_name(op.forward, slot) for slot in range(len(node.outputs))]
    reqs = call.reqs[node.entry : node.outputs.stop]
    for kernel_fault in kernel_faults_of(_use(call, node, op), call.build):
        if kernel_fault.when == "shared":
            if readers := _later_readers(call, node, op):
                yield Fault("kernel", node.entry, outputs_of(readers), kernel=kernel_fault)
            continue
        other_reqs = [req for name, req in zip(names, reqs, strict=True) if name == kernel_fault.other]
        for entry, name, req in zip(node.outputs, names, reqs, strict=True):
            if name == kernel_fault.input and _applies(call, node, kernel_fault, req, other_reqs):
                yield _fault(call, entry, kernel_fault)


def _splits_a_block(call: MxnetCall, node: Node, op: Backward) -> bool:
    """oneDNN cannot take a part of the incoming gradient that starts inside a block of channels."""
    concat: Any = op.forward
    block = call.channel_blocks[node.inputs[0]]
    if not block or concat.dim != 1:
        return False
    sizes = [spec.shape[1] for spec in op.specs[: len(node.outputs) - 1]]
    return UNKNOWN not in sizes and any(start % block for start in accumulate(sizes))


def _mode_faults(call: MxnetCall, node: Node, op: Backward) -> Iterator[Fault]:
    """BatchNorm's backward takes its formula from the mode of `backward()`, but its statistics from forward."""
    if call.build.switches_mode and isinstance(op.forward, BatchNormalizing) and not op.forward.use_global_stats:
        yield Fault("backward-mode", node.entry, (node.entry,))


def _unprobed_faults(call: MxnetCall, node: Node, op: Backward) -> Iterator[Fault]:
    if op.forward.name == "SequenceLast" and len(node.outputs) == 1:
        yield _fault(call, node.entry, LAST_WITHOUT_LENGTHS)
    if kernel_fault := DECLARED_ZERO.get(op.forward.name):
        yield from (_fault(call, entry, kernel_fault) for entry in node.outputs)
    if op.forward.name == "_npi_where_rscalar" and not call.build.is_release_2:
        if call.reqs[node.entry + 1] == WRITE and op.specs[1].shape == op.specs[2].shape:
            yield _fault(call, node.entry + 1, WHERE_OF_A_NUMBER)
    elif op.forward.name == "Concat" and call.build.onednn and _splits_a_block(call, node, op):
        yield Fault("kernel", node.entry, (), raises=True, kernel=SPLIT_BLOCK)
    elif op.forward.name == "dot":
        for entry, spec in zip(node.outputs, op.specs, strict=False):
            if spec.stype == CSR:
                yield _fault(call, entry, CSR_OPERAND)


def _refusals(call: MxnetCall) -> Iterator[Fault]:
    """MXNet differentiates the whole graph before it knows any req, so a node that never runs counts too."""
    for node in call.plan.graph.nodes[call.plan.forward_nodes :]:
        op = node.op
        if isinstance(op, Backward):
            for kernel_fault in kernel_faults_of(_use(call, node, op), call.build):
                if kernel_fault.effect == "refuses":
                    yield Fault("kernel", node.entry, (), raises=True, kernel=kernel_fault)


def kernel_faults(call: MxnetCall) -> Iterator[Fault]:
    yield from _refusals(call)
    for node in call.running:
        if isinstance(node.op, Backward):
            yield from _measured_faults(call, node, node.op)
            yield from _unprobed_faults(call, node, node.op)
            yield from _mode_faults(call, node, node.op)
