"""Rules about a graph's structure, and about gradients that are pointless."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from mxdc.arrays import FLOATS
from mxdc.diagnostics import counted, quoted
from mxdc.hazards.find.zero_gradients import why_zero
from mxdc.hazards.rule import Found, Subject, rule
from mxdc.ops.base.backward import Backward
from mxdc.ops.base.placeholders import Unknown
from mxdc.planning.plan import NULL


@rule(
    "unknown-operator",
    "warning",
    """
    The graph has an operator that mxdc does not know.

    It comes from a fork, a plugin or a Custom operator. The graph can be listed and drawn, but not run, and other
    rules cannot see through the operator.

    Example:
        y = QConvolution(x, w)
    """,
)
def unknown_operator(subject: Subject) -> Iterator[Found]:
    paths: dict[str, list[str]] = {}
    for path, node in subject.graph.walk():
        if isinstance(node.op, Unknown):
            paths.setdefault(node.op.label, []).append(path)
    for label, nodes in paths.items():
        subject_text = f"`{label}` ({quoted(nodes, 3)})"
        if ":" in label:
            yield Found(
                nodes,
                f"{subject_text} is a CustomOp, whose code is not in the graph, so later shapes were not checked",
                "run `mxdc check SCRIPT.py` on the script, or pass the file that registers the operator with --load",
            )
        else:
            message = f"the graph cannot run: {subject_text} is not a known operator"
            yield Found(nodes, message, "define it, and pass the file with --load")


@rule(
    "duplicate-name",
    "note",
    """
    Several nodes have the same name.

    For operators that is harmless, and common where a block is called twice. Two variables of one name stay two
    inputs: MXNet's CachedOp feeds them by position, and binding by name fails. mxdc gives both the same value.

    Example:
        y = Variable("x") + Variable("x")
    """,
)
def duplicate_name(subject: Subject) -> Iterator[Found]:
    graph = subject.graph
    variables = [name for name, count in Counter(node.name for node in graph.variables).items() if count > 1]
    others = [
        name
        for name, count in Counter(node.name for node in graph.nodes).items()
        if count > 1 and name not in variables
    ]
    if variables:
        yield Found(
            variables,
            f"several variables are called {quoted(variables, 4)}; MXNet cannot bind them by name",
            "use one Variable object",
        )
    if others:
        yield Found(
            others,
            f"several nodes are called {quoted(others, 4)}; options that take a name pick the last",
            "rename them if that matters",
        )


@rule(
    "unreachable",
    "warning",
    """
    No output depends on a node.

    MXNet never saves such nodes, so the file was edited, and `heads` may point at the wrong node.

    Example:
        nodes: x, a = relu(x), b = tanh(x); heads: a
    """,
)
def unreachable(subject: Subject) -> Iterator[Found]:
    graph = subject.whole_graph
    reached = {node.index for node in graph.depth_first(graph.heads)}
    if names := [node.name for node in graph.nodes if node.index not in reached]:
        yield Found(
            names,
            f"no output depends on {quoted(names, 4)}, so nothing runs there",
            "check `heads`, or pick outputs with --output NODE",
        )


@rule(
    "device-copy",
    "warning",
    """
    The graph copies a value between devices, which MXNet can record but not replay.

    `copyto` and `as_in_context` under deferred compute become `_copyto` nodes. A CachedOp runs on one device, and
    fails on them. mxdc runs them as plain copies.

    Example:
        y = relu(x).as_in_context(mx.gpu())
    """,
)
def device_copy(subject: Subject) -> Iterator[Found]:
    if paths := [path for path, node in subject.graph.walk() if node.op.name == "_copyto"]:
        yield Found(
            paths,
            f"MXNet's CachedOp cannot run the device copy {quoted(paths, 4)}",
            "move the copy out of the hybridized block",
        )


@rule(
    "zero-gradient",
    "note",
    """
    A requested gradient is zero whatever the values are.

    Labels, token ids and fixed gammas have none, and nor has whatever lies behind BlockGrad, a comparison, rounding
    or argmax. It is a warning if the gradient was asked for by name, since that variable will never train.

    MXNet leaves some of these gradients unwritten, and raises for others. The other rules report that only for a
    gradient that was asked for by name.

    Example:
        y = BlockGrad(dense(x, w))
        mxdc check --grad-req w=write
    """,
)
def zero_gradient(subject: Subject) -> Iterator[Found]:
    groups: dict[tuple[str, bool], list[str]] = {}
    for gradient in subject.plan.gradients:
        if gradient.req != NULL and (why := why_zero(subject.plan, gradient)):
            groups.setdefault((why, gradient.variable.entry in subject.named), []).append(gradient.variable.name)
    for (why, named), names in groups.items():
        help = "remove what blocks it, or give it the req null" if named else "the req null saves its buffer"
        yield Found(
            names, f"the gradient of {quoted(names, 4)} is always zero: {why}", help, "warning" if named else None
        )


@rule(
    "integer-gradient",
    "note",
    """
    A requested gradient passes through integers, where it is cut to whole numbers.

    A gradient has the dtype of its value, in MXNet and in mxdc. Behind a cast to integers, anything between -1 and 1
    becomes zero, so what lies before the cast learns little or nothing.

    Example:
        y = Cast(Cast(dense(x), "int32"), "float32")
    """,
)
def integer_gradient(subject: Subject) -> Iterator[Found]:
    paths = []
    for path, plan, node in subject.backward_nodes:
        if isinstance(node.op, Backward) and not node.op.forward.subgraphs:
            incoming = {plan.facts.dtypes[entry] for entry in node.inputs[: node.op.incoming]}
            outgoing = {plan.facts.dtypes[entry] for entry in node.outputs if plan.reqs[entry] != NULL}
            if incoming - FLOATS and outgoing & FLOATS:
                paths.append(path)
    if paths:
        yield Found(
            paths[::-1],
            f"the gradient that reaches {quoted(paths[::-1], 4)} is cut to whole numbers, so small ones become zero",
            "use `round_ste` to pass it on whole, or BlockGrad to stop it",
        )


@rule(
    "idle-work",
    "note",
    """
    MXNet does work for the backward pass that no requested gradient needs.

    It keeps every forward value that any backward node could read, whatever the reqs are, and it tells only the
    last node of an unwanted chain to skip. mxdc runs none of the chain, and frees those values early.

    Example:
        y = dense(tanh(tanh(x)), w)
        mxdc check --grad-req x=null
    """,
)
def idle_work(subject: Subject) -> Iterator[Found]:
    plan = subject.plan
    idle = [
        node
        for node in plan.graph.nodes[plan.forward_nodes :]
        if isinstance(node.op, Backward) and not plan.runs[node.index]
    ]
    if idle:
        names = [node.name for node in idle]
        last = plan.forward_of[idle[0].index].name
        yield Found(
            names,
            f"no requested gradient needs {counted(len(idle), 'backward node')} ({quoted(names, 3)}); MXNet still "
            "plans "
            "for them and keeps the forward values they would read",
            f"put BlockGrad after `{last}`",
        )
