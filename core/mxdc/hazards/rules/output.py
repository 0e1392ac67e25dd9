"""The rule for predictions that MXNet gets wrong."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mxdc.compare.evidence import following
from mxdc.diagnostics import quoted
from mxdc.hazards.find.output_faults import OutputFault, output_faults
from mxdc.hazards.rule import Found, Subject, rule

_REPAIR = "or run `mxdc repair --inference`"
# By kind of fault: what MXNet does at {nodes}, and the way round it.
_TEXTS = {
    "doubled": (
        "it fuses {nodes} with the sum of that value and itself, and raises for lack of a second operand",
        f"set MXNET_DISABLE_MKLDNN_FUSE_CONV_SUM=1, {_REPAIR}",
    ),
    "norm-axis": (
        "it folds the BatchNorm after {nodes} into the filters, although that normalizes another axis",
        f"set MXNET_DISABLE_MKLDNN_FUSE_CONV_BN=1, {_REPAIR}",
    ),
    "softmax-axis": (
        "in prediction, its SoftmaxOutput {nodes} normalizes the last axis alone, and in training all but the first",
        f"set MXNET_MKLDNN_ENABLED=0, {_REPAIR}; if the classes are axis 1, the graph needs multi_output",
    ),
    "lengths": (
        "on a CPU, its RNN {nodes} ignores the lengths, so padding gets outputs and enters the states. "
        "The gradients are wrong too",
        "run it on a GPU, or unroll cells with `valid_length`; with MXNET_USE_MKLDNN_RNN=0 it raises instead",
    ),
    "int8-sum": (
        "it writes the uint8 result of {nodes} into the int8 shortcut, which clips it at half its range",
        "quantize again with these layers excluded, or use `mxdc optimize --backend dequantize`",
    ),
}


def _cause_and_help(faults: Sequence[OutputFault]) -> tuple[str, str]:
    names = quoted([fault.node.name for fault in faults], 3)
    if faults[0].kind != "fusion":
        cause, advice = _TEXTS[faults[0].kind]
        return cause.format(nodes=names), advice
    first = faults[0]
    cause = (
        f"it fuses {quoted([node.name for node in first.chain], 4)} into a node with one output, although the value "
        f"of `{first.node.name}` is needed elsewhere too"
    )
    if len(faults) > 1:
        cause += f". The same happens at {quoted([fault.node.name for fault in faults[1:]], 3)}"
    return cause, f"set MXNET_SUBGRAPH_BACKEND=NONE, {_REPAIR}, which keeps the other fusions"


@rule(
    "wrong-output",
    "warning",
    """
    MXNet's prediction is wrong, in builds with oneDNN on a CPU.

    When 1.x binds a symbol for inference, as `Module.predict` and `optimize_for("MKLDNN")` do, it fuses a convolution
    with the BatchNorm, sum and activation after it, and a dense layer with its activation. It can overlook that a
    value inside such a chain has another reader, mostly a residual sum. All readers then get one and the same value.
    A plain hybridized block is not fused, so for a traced one this is a note.

    Three kernels are wrong under any executor: SoftmaxOutput on four axes, an RNN that is given lengths, and
    an int8 convolution that is fused with an int8 shortcut and a ReLU. Loops and branches are not searched.

    Example:
        a = conv(x); b = conv(x)
        y = (a + b) + relu(b)
    """,
)
def wrong_output(subject: Subject) -> Iterator[Found]:
    graph = subject.graph
    build = subject.build
    by_kind: dict[str, list[OutputFault]] = {}
    for fault in output_faults(graph, subject.plan.facts, build):
        by_kind.setdefault(fault.kind, []).append(fault)
    for faults in by_kind.values():
        spoiled = following(graph, (node.entry for fault in faults for node in (fault.node, *fault.chain[-1:])))
        outputs = [graph.producers[head].name for head in graph.heads if head in spoiled]
        cause, advice = _cause_and_help(faults)
        nodes = list(dict.fromkeys(node.name for fault in faults for node in (fault.node, *fault.chain)))
        outcome = f"MXNet {'fails on' if faults[0].kind == 'doubled' else 'miscomputes'} {quoted(outputs, 3)}: {cause}"
        if not faults[0].needs_binding:
            yield Found(nodes, outcome, advice, affects=outputs)
        elif build.executor == "gluon":
            yield Found(nodes, f"a Gluon block is not affected, but bound for inference, {outcome}", advice, "note")
        else:
            yield Found(nodes, f"bound for inference, as by `Module.predict`, {outcome}", advice, affects=outputs)
