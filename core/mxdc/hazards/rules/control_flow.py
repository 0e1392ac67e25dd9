"""Rules for what MXNet's loops and branches forget, and for backward passes that are certain to raise."""

from __future__ import annotations

from collections.abc import Iterator

from mxdc.hazards.mxnet.measured import KernelFault
from mxdc.hazards.rule import Found, Subject, rule
from mxdc.hazards.rules.operator import kernel_findings
from mxdc.hazards.rules.wording import Hit, gradients_of, hits
from mxdc.planning.subgraphs import holder_of, input_names


def _input_name(hit: Hit) -> str:
    node = hit.call.plan.graph.producers[hit.fault.entry]
    return input_names(hit.call.plan, node)[hit.fault.entry - node.entry]


def _part(hit: Hit) -> str:
    """Return a text such as "the else branch of `cond0`"."""
    op = holder_of(hit.call.plan.graph.producers[hit.fault.entry])
    assert op is not None
    title = op.titles[hit.fault.subgraph]
    return f"the body of `{hit.path}`" if title == "body" else f"the {title} branch of `{hit.path}`"


@rule(
    "stale-branch",
    "error",
    """
    `cond` does not write the gradient of an input that the branch taken does not use.

    It should be zero. A variable keeps the gradient of the last step, and anything else passes on stale memory. MXNet
    gives each branch its own copy of a computed value, so it is not enough that both use it. Whether this strikes
    depends on the branch that runs, which only the values tell.

    Example:
        h = tanh(x * a)
        y = cond(flag, lambda: sin(h), lambda: cos(h))
    """,
    upstream=16701,
)
def stale_branch(subject: Subject) -> Iterator[Found]:
    for hit in hits(subject, "stale-branch"):
        name = _input_name(hit)
        yield Found(
            [hit.path, name],
            f"MXNet gets {gradients_of(hit.victims)} wrong whenever {_part(hit)} runs: it does not write the gradient "
            f"of an input `{name}` that this branch does not read, and what the buffer held is used",
            "compute both branches, and choose with `where`",
            affects=hit.victims,
        )


@rule(
    "lost-state",
    "error",
    """
    `while_loop` passes no gradient from step to step for a state whose first value needs none.

    That is usual for a state that starts as zeros. Every step but the last then reads unwritten memory in the place of
    that gradient. A counter does no harm, as nothing that trains feeds it. `foreach` does not have this fault.

    Example:
        while_loop(..., lambda i, h: ([], [i + 1, tanh(h + w)]), [0, zeros])
    """,
)
def lost_state(subject: Subject) -> Iterator[Found]:
    for hit in hits(subject, "lost-state"):
        name = _input_name(hit)
        yield Found(
            [hit.path, name],
            f"MXNet computes {gradients_of(hit.victims)} from memory that was never written: the state of "
            f"`{hit.path}` that starts as `{name}` needs no gradient at first, so it gets none in any step",
            "use `foreach`, or start that state from a value with a gradient",
            affects=hit.victims,
        )


@rule(
    "backward-raises",
    "error",
    """
    MXNet's backward stops with an error.

    It cannot infer storage types for a loop or a branch with an output that passes no gradient back, or whose gradient
    goes straight to an input, for one that holds a BatchNorm, nor for a `while_loop` whose condition reads an input
    that the body does not. A few operators have no gradient at all, or raise for that of their indices.
    oneDNN raises or crashes in the backward of a Concat whose join falls inside a block of channels.

    Example:
        y = cond(flag, lambda: floor(h), lambda: h * 2)
    """,
)
def backward_raises(subject: Subject) -> Iterator[Found]:
    def advice(kernel_fault: KernelFault) -> str:
        if kernel_fault.condition == "split block":
            return "give every part but the last a multiple of 16 channels, or run `mxdc repair`"
        return (
            "put BlockGrad after it"
            if kernel_fault.effect == "refuses"
            else "give that input the req null, or BlockGrad"
        )

    yield from kernel_findings(subject, "backward-raises", advice)
    for hit in hits(subject, "unused-head"):
        message = f"MXNet raises in backward: output {hit.fault.head} of {_part(hit)} passes no gradient back"
        yield Found([hit.path], message, "add zero times an input to that output")
    for hit in hits(subject, "untyped-head"):
        message = f"MXNet raises in backward: output {hit.fault.head} of {_part(hit)} hands its gradient to an input"
        yield Found([hit.path], f"{message} as it is", "pass that output through `identity`")
    for hit in hits(subject, "inner-state"):
        message = f"MXNet raises in backward: {_part(hit)} has auxiliary states, which it expects gradients for"
        yield Found([hit.path], message, "unroll the loop or compute both branches, or use LayerNorm there")
    for hit in hits(subject, "condition-input"):
        name = _input_name(hit)
        message = f"MXNet raises in backward: the condition of `{hit.path}` reads `{name}`, and the body does not"
        yield Found([hit.path, name], message, "make it a state of the loop")
