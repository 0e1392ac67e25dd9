"""Where MXNet 1.9.1's CachedOp departs from a correct plan. Both `check` and the emulation start from this list."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from mxdc.arrays import DENSE
from mxdc.ir.graph import Node
from mxdc.ops.base.backward import Backward
from mxdc.ops.nn.pooling import Pooling
from mxdc.planning.plan import ADD, NULL, Gradient, Plan

INLINE_LIMIT = 2
_OVERWRITERS = ("clip", "reverse")
# For the backward of an operator with several inputs, the gradients that MXNet may write over the incoming one.
_INPLACE_OUTPUTS = {
    "elemwise_sub": (0, 1), "broadcast_add": (0, 1), "broadcast_sub": (0, 1),
    "elemwise_mul": (1,), "elemwise_div": (1,), "broadcast_mul": (1,), "broadcast_div": (1,),
    "_maximum": (1,), "_minimum": (1,), "_power": (1,), "_hypot": (1,),
}  # fmt: skip
# A null head gradient has no storage type in MXNet, which then raises, unless the backward of one of these reads it.
_SETTLE_STORAGE = {
    "Activation", "BatchNorm", "Cast", "Convolution", "Dropout", "LayerNorm", "LeakyReLU", "Pooling", "Reshape",
    "SwapAxis", "broadcast_add", "broadcast_mul", "broadcast_sub", "clip", "expand_dims", "mean", "reverse",
    "slice_axis", "softmax", "sum", "transpose",
}  # fmt: skip
_PASS_ON_UNCHANGED = ("_plus_scalar", "_minus_scalar", "add_n", "broadcast_add")

Kind = Literal["null-shared", "add-shared", "head-alias", "add-ignored", "term-overwrites", "max-pool", "bias-skipped"]


class Fault(NamedTuple):
    kind: Kind
    entry: int  # the entry that MXNet treats wrongly
    owner: Gradient | None = None  # the gradient that the entry is, if any
    raises: bool = False  # MXNet stops with an error instead of going on


def is_inlined(plan: Plan) -> bool:
    """Whether MXNet skips its CachedOp and records the operators one by one."""
    graph = plan.source
    operators = len(graph.nodes) - len(graph.variables) + len(graph.heads) - len(set(graph.heads))
    return not plan.options.static_alloc and operators <= INLINE_LIMIT


def running_readers(plan: Plan, entry: int) -> list[Node]:
    return [node for node in dict.fromkeys(plan.graph.readers[entry]) if plan.runs[node.index]]


def forward_name(node: Node) -> str | None:
    """For a backward node, the operator that it differentiates."""
    return node.op.forward.name if isinstance(node.op, Backward) else None


def overwritten_input(plan: Plan, entry: int) -> int | None:
    """The incoming gradient whose buffer MXNet's memory plan gives to `entry`, if it does."""
    node = plan.graph.producers[entry]
    op = node.op
    index = entry - node.entry
    if isinstance(op, Backward):
        forward = op.forward
        is_elementwise = (
            len(forward.inputs) == 1 and (forward.gradient_inplace or forward.view) and forward.name not in _OVERWRITERS
        )
        wanted = [each for each in _INPLACE_OUTPUTS.get(forward.name, ()) if plan.reqs[node.entry + each] != NULL]
        offers = op.incoming and (is_elementwise or wanted[:1] == [index])
    else:
        offers = op.name in ("add_n", "_grad_add", "_copy") and node.inputs.count(node.inputs[0]) == 1
    if not offers:
        return None
    source = node.inputs[0]
    is_external = plan.graph.producers[source].is_variable or any(
        each.entry == source and each.req != NULL for each in plan.gradients
    )
    fits = plan.facts.spec(source) == plan.facts.spec(entry) or op.view
    return source if fits and not is_external and (op.view or running_readers(plan, source) == [node]) else None


def _right_by_luck(plan: Plan, entry: int) -> bool:
    """Null does no harm where the kernel writes regardless, or would only have copied its input onto itself."""
    node = plan.graph.producers[entry]
    name = forward_name(node)
    copies = (
        node.op.view
        or name in _PASS_ON_UNCHANGED
        or (name in ("elemwise_sub", "broadcast_sub") and entry == node.entry)
    )
    return name in _OVERWRITERS or (copies and overwritten_input(plan, entry) is not None)


def _ownership_faults(plan: Plan) -> Iterator[Fault]:
    graph = plan.graph
    inlined = is_inlined(plan)
    for gradient in plan.gradients:
        entry = gradient.entry
        maker = graph.producers[gradient.entry]
        if inlined and gradient.req != NULL and gradient.variable.entry in graph.heads:
            yield Fault("head-alias", entry, gradient, raises=True)
        elif maker.is_variable:
            is_settled = (
                running_readers(plan, entry) and set(map(forward_name, graph.readers[entry])) <= _SETTLE_STORAGE
            )
            if not inlined and not (gradient.req == NULL and is_settled):
                yield Fault("head-alias", entry, gradient, raises=gradient.req == NULL)
        elif running_readers(plan, entry):
            if gradient.req == ADD:
                yield Fault("add-shared", entry, gradient)
            elif gradient.req == NULL and plan.options.static_alloc and not _right_by_luck(plan, entry):
                yield Fault("null-shared", entry, gradient)
        if gradient.req == ADD and forward_name(maker) in _OVERWRITERS:
            yield Fault("add-ignored", entry, gradient)


def _node_faults(plan: Plan, node: Node, frozen: set[int]) -> Iterator[Fault]:
    """`frozen` holds the entries that are gradients with the req null."""
    op = node.op
    reqs = plan.reqs[node.entry : node.outputs.stop]
    if isinstance(op, Backward):
        forward = op.forward
        if type(forward) is Pooling and forward.pool_type == "max" and not plan.options.training:
            yield Fault("max-pool", node.entry)
        if forward.name == "FullyConnected" and node.entry + 1 in frozen and reqs[2:] not in ([], [NULL]):
            yield Fault("bias-skipped", node.entry + 2)
    elif op.name == "_grad_add" and plan.options.static_alloc:
        term = node.inputs[1]
        is_sole_use = len(plan.graph.readers[term]) == 1 and plan.facts.stypes[term] == DENSE
        if is_sole_use and forward_name(plan.graph.producers[term]) in _OVERWRITERS:
            yield Fault("term-overwrites", node.entry)


def find_faults(plan: Plan) -> list[Fault]:
    """`plan` is one from `as_mxnet_builds_it`."""
    running = [node for node in plan.graph.nodes[plan.forward_nodes :] if plan.runs[node.index]]
    frozen = {gradient.entry for gradient in plan.gradients if gradient.req == NULL}
    return [*_ownership_faults(plan), *(fault for node in running for fault in _node_faults(plan, node, frozen))]


def gradients_after(plan: Plan, entry: int) -> list[Gradient]:
    """The requested gradients that are computed from `entry`, or are it."""
    tainted = {entry}
    for node in plan.graph.nodes[plan.graph.producers[entry].index + 1 :]:
        if plan.runs[node.index] and not tainted.isdisjoint(node.inputs):
            tainted.update(node.outputs)
    return [gradient for gradient in plan.gradients if gradient.req != NULL and gradient.entry in tainted]
