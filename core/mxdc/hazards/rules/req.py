"""Rules for the faults in how MXNet's CachedOp assigns reqs."""

from __future__ import annotations

from collections.abc import Iterator

from mxdc.diagnostics import quoted
from mxdc.hazards.faults import (
    Fault,
    Kind,
    forward_name,
    gradients_after,
    is_inlined,
    overwritten_input,
    running_readers,
)
from mxdc.hazards.rule import Found, Subject, rule
from mxdc.ir.graph import Node
from mxdc.planning.plan import NULL, Plan

_MOST_TRACED = 50  # following a fault to its victims walks the whole graph


def _faults(subject: Subject, *kinds: Kind) -> Iterator[tuple[Fault, str, list[str]]]:
    """Each fault with the name of the forward node behind it, and the other gradients that it spoils."""
    plan = subject.mxnet
    for count, fault in enumerate(fault for fault in subject.faults if fault.kind in kinds):
        maker = plan.graph.producers[fault.entry]
        after = gradients_after(plan, fault.entry) if count < _MOST_TRACED else []
        yield (
            fault,
            plan.forward_of[maker.index].name,
            [each.variable.name for each in after if each is not fault.owner],
        )


def _of(names: list[str]) -> str:
    return f"the gradient{'s' * (len(names) > 1)} of {quoted(names, 4)}" if names else "later gradients"


def _sharing(plan: Plan, fault: Fault) -> tuple[str, str, list[str]]:
    """The owner's name, how it comes to share its entry, and the nodes to name."""
    assert fault.owner is not None
    variable = fault.owner.variable
    adds = [node.name for node in plan.graph.readers[variable.entry] if node.op.gradient_kind == "identity"][:1]
    readers = [node.name for node in running_readers(plan, fault.entry)]
    how = f"{quoted(adds) or 'an addition'} hands one gradient entry to `{variable.name}` and to {quoted(readers, 3)}"
    return variable.name, how, [variable.name, *adds, plan.graph.producers[fault.entry].name, *readers]


@rule(
    "null-shared",
    "error",
    """
    Under static allocation, a req of null on one input of an addition spoils the other input's gradient.

    The backward of elemwise_add makes no node: both inputs get the very same entry. MXNet 1.9.1 then stamps the
    variable's req on that entry, whoever else reads it. With null, nothing writes the entry, and the other branch
    reads stale memory, or the wrong gradient if the skipped node was planned in place. There is no error.

    MXNet 2.0 mended this, except for parameters under static_shape.

    Example:
        y = square(sin(x) + b)
        mxdc check --static-alloc --grad-req b=null
    """,
    upstream=20293,
)
def null_shared(subject: Subject) -> Iterator[Found]:
    for fault, _, spoiled in _faults(subject, "null-shared"):
        name, how, nodes = _sharing(subject.mxnet, fault)
        result = (
            "memory that was never written"
            if overwritten_input(subject.mxnet, fault.entry) is None
            else "the wrong entry"
        )
        yield Found(
            nodes,
            f"MXNet computes {_of(spoiled)} from {result}: {how}, and the req null of `{name}` stops it from "
            "being written. "
            "In 2.0 this remains only for a parameter under static_shape",
            f"use dynamic allocation, give `{name}` the req write, or add with broadcast_add",
        )


@rule(
    "add-shared",
    "error",
    """
    A req of add on one input of an addition leaks its old gradient into the other input's.

    Both inputs of elemwise_add get the very same entry. MXNet adds it straight into the variable's gradient buffer,
    and the other branch then reads that buffer: the gradient plus whatever was there. The first backward after
    zeroing is right, and later ones are wrong. This holds under either allocation, in 1.9.1 and 2.0.

    Example:
        y = square(sin(x) + b)
        mxdc check --grad-req b=add
    """,
    upstream=20293,
)
def add_shared(subject: Subject) -> Iterator[Found]:
    for fault, _, spoiled in _faults(subject, "add-shared"):
        name, how, nodes = _sharing(subject.mxnet, fault)
        yield Found(
            nodes,
            f"MXNet mixes the old gradient of `{name}` into {_of(spoiled)}: {how}, and with the req add that entry is "
            "the accumulating buffer. 2.0 does the same",
            f"add with broadcast_add, or give `{name}` the req write and accumulate outside",
        )


@rule(
    "head-alias",
    "error",
    """
    A variable whose gradient is a head gradient itself never receives it.

    That is so for a variable that is an output, or is added last by elemwise_add. MXNet's CachedOp then points at
    the head gradient and never fills the caller's buffer, so Gluon's `param.grad()` stays zero. With the req null
    it mostly raises instead. A graph of at most two operators under dynamic allocation is not run as a CachedOp, and
    fails only if a variable is an output. 1.9.1 and 2.0 behave alike.

    Example:
        y = relu(dense(x)) + position
    """,
    upstream=13967,
)
def head_alias(subject: Subject) -> Iterator[Found]:
    for fault, head, _ in _faults(subject, "head-alias"):
        assert fault.owner is not None
        name = fault.owner.variable.name
        outcome = "MXNet raises in backward" if fault.raises else f"MXNet never writes the gradient of `{name}`"
        yield Found(
            list(dict.fromkeys([name, head])),
            f"{outcome}: the gradient of `{name}` is the head gradient of `{head}` itself. 2.0 does the same",
            "pass that output through `identity`, and keep the variable's req at write",
        )


@rule(
    "add-ignored",
    "error",
    """
    The backward of clip and of reverse overwrites where it should add.

    With the req add, the variable's old gradient is lost. Under static allocation MXNet also asks for add itself,
    for each term but the first of a sum of eight or more, and then the earlier terms are lost although every req is
    write. 1.9.1 and 2.0 behave alike.

    Example:
        y = square(clip(v, -1, 1))
        mxdc check --grad-req v=add
    """,
)
def add_ignored(subject: Subject) -> Iterator[Found]:
    plan = subject.mxnet
    for fault, forward, spoiled in _faults(subject, "add-ignored", "term-overwrites"):
        if fault.owner is not None:
            spoiled = [fault.owner.variable.name]
            lost = "its old value"
        else:
            term = plan.graph.producers[plan.graph.producers[fault.entry].inputs[1]]
            forward = plan.forward_of[term.index].name
            lost = "the other terms of a long sum"
        yield Found(
            [forward, *spoiled],
            f"MXNet gets {_of(spoiled)} wrong: the backward of `{forward}` overwrites {lost} instead of adding. "
            "2.0 does the same",
            f"put `identity` or `* 1` before `{forward}`",
        )


@rule(
    "predict-max-pool",
    "error",
    """
    In predict mode, gradients through max pooling are garbage.

    Builds with oneDNN, which include the Linux wheels of 1.9.1 and 2.0, store where each maximum was only while
    training. Backward reads those positions all the same. Saliency maps and adversarial examples run into this.

    Example:
        y = Pooling(conv(x), pool_type="max")
        mxdc check --predict-mode
    """,
    upstream=13445,
)
def predict_max_pool(subject: Subject) -> Iterator[Found]:
    found = list(_faults(subject, "max-pool"))
    if found:
        pools = [forward for _, forward, _ in found]
        spoiled = list(dict.fromkeys(name for *_, names in found for name in names))
        yield Found(
            pools,
            f"MXNet with oneDNN computes {_of(spoiled)} from positions that {quoted(pools, 3)} never stored in "
            "predict mode. "
            "2.0 does the same",
            "set MXNET_MKLDNN_ENABLED=0, or train with use_global_stats and without dropout",
        )


@rule(
    "inlined-head",
    "warning",
    """
    In a tiny graph, backward raises if an output depends on no variable whose gradient is wanted.

    Under dynamic allocation, MXNet records a graph of at most two operators one by one. An output that none of the
    wanted variables feeds is then not recorded, and backward stops with `Cannot differentiate node`.

    Example:
        outputs: square(a), square(b)
        mxdc check --grad-req b=null
    """,
)
def inlined_head(subject: Subject) -> Iterator[Found]:
    plan = subject.mxnet
    wanted = {gradient.variable.entry for gradient in plan.gradients if gradient.req != NULL}
    for head in dict.fromkeys(plan.graph.heads) if wanted and is_inlined(plan) else ():
        # An output counts as recorded once a recorded operator has read it.
        readers = [node.entry for node in plan.source.readers[head]]
        if wanted.isdisjoint(node.entry for node in plan.graph.depth_first([head, *readers])):
            name = plan.graph.producers[head].name
            yield Found(
                [name],
                f"MXNet raises `Cannot differentiate node`: no wanted variable feeds `{name}`",
                "use static allocation",
            )


def _long_sums(plan: Plan) -> Iterator[tuple[Node, list[int]]]:
    """Each chain of `_grad_add`: its last node, and its terms in order."""
    chains: dict[int, list[int]] = {}
    for node in plan.graph.nodes[plan.forward_nodes :]:
        if node.op.name == "_grad_add":
            left = node.inputs[0]
            continues = (
                left in chains and plan.forward_of[plan.graph.producers[left].index] is plan.forward_of[node.index]
            )
            chains[node.entry] = terms = chains.pop(left) if continues else [left]
            terms.append(node.inputs[1])
    return ((plan.graph.producers[entry], terms) for entry, terms in chains.items())


def _waits_for_itself(plan: Plan, terms: list[int]) -> bool:
    """MXNet makes each term's node wait for the sum so far, which closes a cycle if that sum needs the node."""
    graph = plan.graph
    needed = set[int]()

    def mxnet_node(entry: int) -> int:
        node = graph.producers[entry]
        return entry if forward_name(node) == "add_n" else node.entry  # there, each of these gradients is a node

    for previous, term in zip([None, *terms], terms, strict=False):
        if mxnet_node(term) in needed and previous is not None and mxnet_node(previous) != mxnet_node(term):
            return True
        stack = [term]
        while stack:
            entry = stack.pop()
            if mxnet_node(entry) not in needed and graph.producers[entry].index >= plan.forward_nodes:
                needed.add(mxnet_node(entry))
                stack += graph.producers[entry].inputs
    return False


@rule(
    "long-sum",
    "warning",
    """
    A sum of eight or more gradient terms can put a cycle into MXNet's graph.

    MXNet adds such terms one by one, and makes the node of each term wait for the sum so far. If that sum already
    needs the node, as happens when elemwise_add has handed one entry to several readers, there is a cycle.
    MXNet then raises `control dep not found in graph`, or runs nodes out of order and gives a wrong sum.

    Without a cycle, static allocation still spoils a rare sum whose terms have other readers. That is only a note.

    Example:
        y = sin(x); repeat 8 times: y = (y + x) + x * k
    """,
)
def long_sum(subject: Subject) -> Iterator[Found]:
    plan = subject.mxnet
    names = []
    risky = []
    for last, terms in _long_sums(plan):
        if _waits_for_itself(plan, terms):
            names.append(plan.forward_of[last.index].name)
        elif plan.options.static_alloc and any(len(plan.graph.readers[term]) > 1 for term in terms):
            risky.append(plan.forward_of[last.index].name)
    if risky:
        message = (
            f"the gradient of {quoted(risky, 4)} sums eight or more terms in place, some of them shared; MXNet gets a "
            "few such sums wrong"
        )
        yield Found(risky, message, "use dynamic allocation, or compare MXNet's gradient with mxdc's", "note")
    if names:
        yield Found(
            names,
            f"MXNet raises `control dep not found in graph`, or gives a wrong gradient: the sum of eight or more "
            f"terms for {quoted(names, 4)} waits for itself",
            "set MXNET_EXEC_INPLACE_GRAD_SUM_CAP above the number of terms",
        )
