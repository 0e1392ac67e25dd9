"""Rules for the faults that were measured in single operators' backward. Ours follows the mathematics."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from mxdc.diagnostics import quoted
from mxdc.hazards.mxnet.fault_text import condition_text, effect_text, evidence_text, occasion_text
from mxdc.hazards.mxnet.measured import KernelFault
from mxdc.hazards.rule import Found, Subject, rule
from mxdc.hazards.rules.wording import Hit, gradients_of, hits, why_add

_REPAIR = "`mxdc repair` tries to write an equivalent form; or take this gradient from mxdc"
# The advice is looked up by condition, or else by operator.
_ADVICE = {
    "selu": "write selu with `elu` and a scale",
    "LeakyReLU": "write it as relu(x) - slope * relu(-x)",
    "maxima": "set MXNET_MKLDNN_ENABLED=0, or train with use_global_stats and without dropout",
    "overhang": "pad the input so that the last window fits, or compute in float64",
    "instances": "use `softmax`",
    "no lengths": "give the lengths, or take the last step with `slice_axis`",
    "unbroadcast": "make the number an array",
    "csr operand": "give that operand the req null, or make it dense",
    "inner batch axis": "broadcast it first",
    "statistics": "take the statistics from `moments`, or put BlockGrad after them",
    "FullyConnected": "give the weight the req write with an lr_mult of 0, or add the bias with broadcast_add",
    "hard_sigmoid": "multiply its result by 1",
    "RNN": "unroll an RNNCell",
    "_image_flip_left_right": "use `reverse`",
    "_image_flip_top_bottom": "use `reverse`",
    "_npi_rot90": "use `transpose` and `flip`",
    "_npi_rarctan2_scalar": "make the number an array",
}


def rule_for(kernel_fault: KernelFault) -> str:
    if kernel_fault.stops:
        return "backward-raises"
    if kernel_fault.condition == "maxima":
        return "predict-max-pool"
    if kernel_fault.is_of_add:
        return "add-ignored"
    return "unwritten-gradient" if kernel_fault.when == "write" else "wrong-gradient"


def _advice(kernel_fault: KernelFault) -> str:
    return _ADVICE.get(kernel_fault.condition) or _ADVICE.get(kernel_fault.operator) or _REPAIR


def kernel_findings(subject: Subject, name: str, advice: Callable[[KernelFault], str] = _advice) -> Iterator[Found]:
    """Yield one finding for each fault of this rule, with all the nodes that have it."""
    groups: dict[tuple[object, str], list[Hit]] = {}
    for hit in hits(subject, "kernel"):
        kernel_fault = hit.fault.kernel
        if kernel_fault is not None and rule_for(kernel_fault) == name:
            cause = why_add(hit.call, hit.fault) if kernel_fault.is_of_add else ""
            groups.setdefault((kernel_fault[:-1], cause), []).append(hit)
    for (_, cause), group in groups.items():
        kernel_fault = group[0].fault.kernel
        assert kernel_fault is not None
        paths = list(dict.fromkeys(hit.path for hit in reversed(group)))
        victims = list(dict.fromkeys(victim for hit in group for victim in hit.victims))
        verb = "can get" if kernel_fault.when == "in place" else "gets"
        outcome = "MXNet stops" if kernel_fault.stops else f"MXNet {verb} {gradients_of(victims)} wrong"
        occasion = f"{occasion_text(kernel_fault)}, which it gets {cause}" if cause else occasion_text(kernel_fault)
        words = [
            kernel_fault.operator,
            condition_text(kernel_fault),
            f"({quoted(paths, 3)})",
            effect_text(kernel_fault),
            occasion,
        ]
        message = f"{outcome}: the backward of {' '.join(filter(None, words))}. {evidence_text(kernel_fault)}"
        yield Found([*paths, *victims] if cause else paths, message, advice(kernel_fault), affects=victims)


@rule(
    "add-ignored",
    "error",
    """
    An operator's backward mishandles the req add.

    Dozens do, among them mean, clip, reverse, cumsum, split_v2, the loss heads and linalg's gemm. Most overwrite the
    old gradient; mean divides it by the number of values. The manual's page of faults lists them all.

    MXNet also asks for add itself, although every req is write: for the weights of a loop, and under static
    allocation for the terms of a sum of eight or more.

    Example:
        y = square(clip(v, -1, 1))
        mxdc check --grad-req v=add
    """,
)
def add_ignored(subject: Subject) -> Iterator[Found]:
    yield from kernel_findings(subject, "add-ignored", lambda _: "put `identity` or `* 1` before that input")
    for hit in hits(subject, "head-overwrites"):
        assert hit.fault.owner is not None
        name = hit.fault.owner.variable.name
        yield Found(
            [hit.path, name],
            f"MXNet gets {gradients_of(hit.victims)} wrong: the gradient of `{name}` is the head gradient of "
            f"`{hit.path}` itself, which is copied over the old one although add is asked for, "
            f"{why_add(hit.call, hit.fault)}",
            f"pass `{name}` through `identity` first",
            affects=hit.victims,
        )


@rule(
    "unwritten-gradient",
    "error",
    """
    An operator's backward leaves a gradient's buffer as it was.

    Mostly that is the gradient of labels, lengths or indices, which should be zero. If they are computed from
    something that trains, stale memory flows into its gradient.

    Example:
        y = LinearRegressionOutput(dense(x, w), label=dense(x, v))
    """,
)
def unwritten_gradient(subject: Subject) -> Iterator[Found]:
    def advice(kernel_fault: KernelFault) -> str:
        return (
            _REPAIR if kernel_fault.effect == "adds" else "put BlockGrad before that input, if it is not meant to train"
        )

    return kernel_findings(subject, "unwritten-gradient", advice)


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
    return kernel_findings(subject, "predict-max-pool")


@rule(
    "wrong-gradient",
    "warning",
    """
    A requested gradient passes through an operator whose backward is wrong in MXNet.

    Some are wrong under any req, such as selu, the image flips and numpy's var. Others go wrong in company:
    FullyConnected skips the bias when its weight is frozen, and hard_sigmoid writes over a gradient that other nodes
    still read. The manual's page of faults lists them all. The nodes that MXNet's own oneDNN backend fuses give zeros.

    Predictions are not affected, and mxdc computes the true gradient.

    Example:
        y = LeakyReLU(dense(x), act_type="selu")
    """,
)
def wrong_gradient(subject: Subject) -> Iterator[Found]:
    yield from kernel_findings(subject, "wrong-gradient")
    if paths := [hit.path for hit in hits(subject, "fused")][::-1]:
        yield Found(
            paths,
            f"MXNet fused {quoted(paths, 3)} for prediction, and gives zeros as the gradients of all its inputs",
            "train the graph as it was before `optimize_for`",
        )


@rule(
    "not-measured",
    "note",
    """
    A requested gradient passes through an operator that was never measured in MXNet.

    It is your own, has only a GPU kernel there, or takes only sparse values. The rules about reqs hold around it, but
    its own backward may be wrong without a finding.

    Example:
        y = Custom(x, op_type="mine")
    """,
)
def not_measured(subject: Subject) -> Iterator[Found]:
    if found := subject.analysis.unmeasured:
        yield Found(
            [path for paths in found.values() for path in paths],
            f"MXNet's backward of {quoted(found, 6)} was never measured, so its faults are not looked for",
            "compare MXNet's gradient with that of `mxdc backward`",
        )


@rule(
    "backward-mode",
    "error",
    """
    The script calls `backward()` in another mode than its forward pass.

    `backward()` defaults to training mode, whatever `record` was told. BatchNorm then applies the gradient of batch
    statistics to a pass that used the moving ones, or the reverse. Saliency maps run into this.

    Example:
        with autograd.record(train_mode=False):
            y = net(x)
        y.backward()
    """,
)
def backward_mode(subject: Subject) -> Iterator[Found]:
    if found := list(hits(subject, "backward-mode")):
        paths = [hit.path for hit in reversed(found)]
        victims = list(dict.fromkeys(victim for hit in found for victim in hit.victims))
        yield Found(
            paths,
            f"MXNet gets {gradients_of(victims)} wrong: `backward()` runs in another mode than the forward pass, and "
            f"the backward of {quoted(paths, 3)} follows that mode",
            f"write `backward(train_mode={subject.plan.options.training})`",
            affects=victims,
        )
