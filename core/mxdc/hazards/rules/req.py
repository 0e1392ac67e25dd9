"""Rules for the faults in how MXNet's CachedOp assigns reqs."""

from __future__ import annotations

from collections.abc import Iterator

from mxdc.diagnostics import quoted
from mxdc.hazards.mxnet.call import Fault, MxnetCall, long_sums
from mxdc.hazards.rule import Found, Subject, rule
from mxdc.hazards.rules.wording import gradients_of, hits, why_add


def _sharing(call: MxnetCall, fault: Fault) -> tuple[str, str, list[str]]:
    """The owner's name, how it comes to share its entry, and the nodes to name."""
    assert fault.owner is not None
    graph = call.plan.graph
    variable = fault.owner.variable
    adds = [call.path(node) for node in graph.readers[variable.entry] if node.op.gradient_kind == "identity"][:1]
    readers = list(dict.fromkeys(map(call.path, call.readers(fault.entry))))
    how = f"{quoted(adds) or 'an addition'} hands one gradient entry to `{variable.name}` and to {quoted(readers, 3)}"
    return variable.name, how, [variable.name, *adds, call.path(graph.producers[fault.entry]), *readers]


@rule(
    "null-shared",
    "error",
    """
    Under static allocation, a req of null on one input of an addition spoils the other input's gradient.

    The backward of elemwise_add makes no node: both inputs get the very same entry. MXNet 1.9.1 then stamps the
    variable's req on that entry, whoever else reads it. With null, nothing writes the entry, and the other branch
    reads stale memory, or the wrong gradient if the skipped node was planned in place. There is no error.

    MXNet 2.0 fixed this, except for parameters under static_shape.

    Example:
        y = square(sin(x) + b)
        mxdc check --static-alloc --grad-req b=null
    """,
    upstream=20293,
)
def null_shared(subject: Subject) -> Iterator[Found]:
    for hit in hits(subject, "null-shared"):
        name, how, nodes = _sharing(hit.call, hit.fault)
        is_in_place = hit.call.overwritten_input(hit.fault.entry) is not None
        source = "the wrong entry" if is_in_place else "memory that was never written"
        ways = f"give `{name}` the req write, or add with broadcast_add"
        yield Found(
            nodes,
            f"MXNet computes {gradients_of(hit.victims)} from {source}: {how}, and the req null of `{name}` stops it "
            "from being written",
            ways if hit.call.holder else f"use dynamic allocation, {ways}",
            affects=hit.victims,
        )


@rule(
    "add-shared",
    "error",
    """
    A req of add on one input of an addition leaks its old gradient into the other input's.

    Both inputs of elemwise_add get the very same entry. MXNet adds it straight into the variable's gradient buffer,
    and the other branch then reads that buffer: the gradient plus whatever was there. The first backward after
    zeroing is right, and later ones are wrong. This holds under either allocation, in 1.9.1 and 2.0.

    A loop sums the gradients of its weights with add, so in a body this strikes although every req is write.

    Example:
        y = square(sin(x) + b)
        mxdc check --grad-req b=add
    """,
    upstream=20293,
)
def add_shared(subject: Subject) -> Iterator[Found]:
    for hit in hits(subject, "add-shared"):
        name, how, nodes = _sharing(hit.call, hit.fault)
        outside = "" if hit.call.holder else f", or give `{name}` the req write and accumulate outside"
        yield Found(
            nodes,
            f"MXNet mixes the old gradient of `{name}` into {gradients_of(hit.victims)}: {how}, and that entry is the "
            f"accumulating buffer, {why_add(hit.call, hit.fault)}. 2.0 does the same",
            f"add with broadcast_add{outside}",
            affects=hit.victims,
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
    for hit in hits(subject, "head-alias"):
        assert hit.fault.owner is not None
        name = hit.fault.owner.variable.name
        outcome = "MXNet raises in backward" if hit.fault.raises else f"MXNet never writes the gradient of `{name}`"
        yield Found(
            list(dict.fromkeys([name, hit.path])),
            f"{outcome}: the gradient of `{name}` is the head gradient of `{hit.path}` itself. 2.0 does the same",
            "pass that output through `identity`, and keep the variable's req at write",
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
    for hit in hits(subject, "inlined-head"):
        message = f"MXNet raises `Cannot differentiate node`: no wanted variable feeds `{hit.path}`"
        yield Found([hit.path], message, "use static allocation")


@rule(
    "long-sum",
    "warning",
    """
    A sum of eight or more gradient terms can put a cycle into MXNet's graph.

    MXNet adds such terms one by one, and makes the node of each term wait for the sum so far. If that sum already
    needs the node, as happens when elemwise_add has handed one entry to several readers, there is a cycle.
    MXNet then raises `control dep not found in graph`, or runs nodes out of order and gives a wrong sum.

    Without a cycle, static allocation still spoils a rare sum whose terms have other readers. That is only a note.
    In 2.0 it spoils every such sum, as for a weight that is used eight times, after the first validation pass.

    Example:
        y = sin(x); repeat 8 times: y = (y + x) + x * k
    """,
)
def long_sum(subject: Subject) -> Iterator[Found]:
    cyclic = [hit.path for hit in hits(subject, "cycle")]
    if cyclic:
        yield Found(
            cyclic,
            "MXNet raises `control dep not found in graph`, or gives a wrong gradient: the sum of eight or more "
            f"terms for {quoted(cyclic, 4)} waits for itself",
            "set MXNET_EXEC_INPLACE_GRAD_SUM_CAP above the number of terms",
        )
    if stale := list(hits(subject, "stale-sum")):
        paths = [hit.path for hit in stale]
        victims = list(dict.fromkeys(victim for hit in stale for victim in hit.victims))
        yield Found(
            paths,
            f"once the block has predicted, as in a validation pass, MXNet 2.0 gets {gradients_of(victims)} wrong: "
            f"under static allocation it spoils the sum of eight or more terms for {quoted(paths, 4)}",
            "set MXNET_EXEC_INPLACE_GRAD_SUM_CAP above the number of terms, or use dynamic allocation",
            "error",
            victims,
        )
    risky = []
    for call in subject.analysis.calls:
        for last, terms in long_sums(call.plan):
            path = call.path(call.forward_of(last.entry))
            if call.is_static and path not in cyclic and any(len(call.readers(term)) > 1 for term in terms):
                risky.append(path)
    if risky:
        message = (
            f"the gradient of {quoted(risky, 4)} sums eight or more terms in place, some of them shared; MXNet gets a "
            "few such sums wrong"
        )
        yield Found(risky, message, "use dynamic allocation, or compare MXNet's gradient with mxdc's", "note")
