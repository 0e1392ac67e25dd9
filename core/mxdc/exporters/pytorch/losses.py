"""Loss heads become their predictions, and a remark names the loss that has the same gradient."""

from __future__ import annotations

from mxdc.exporters.pytorch.spelling import call_of, number
from mxdc.ir.builder import Rewriter, extract
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ops.base.op import Op
from mxdc.ops.nn import loss
from mxdc.ops.nn.sequence_losses import WarpCTC
from mxdc.passes.prediction import add_prediction

LOSS_HEADS = (loss.SoftmaxOutput, loss.Regression, loss.SVMOutput, loss.OwnLoss, WarpCTC)
_REGRESSIONS: dict[type[Op], str] = {
    loss.LinearRegressionOutput: '0.5 * F.mse_loss(output, label.view_as(output), reduction="sum")',
    loss.MAERegressionOutput: 'F.l1_loss(output, label.view_as(output), reduction="sum")',
    loss.LogisticRegressionOutput: 'F.binary_cross_entropy(output, label.view_as(output), reduction="sum")',
}


def is_loss_head(cls: type[Op]) -> bool:
    return cls.is_built_in and issubclass(cls, LOSS_HEADS)


def _cross_entropy(op: loss.SoftmaxOutput, rank: int, has_soft_labels: bool) -> str:
    logits = "logits"
    label = "label" if has_soft_labels else "label.long()"
    if rank > 2 and op.multi_output:
        logits = "logits.flatten(2)"
        label += ".flatten(2)" if has_soft_labels else ".reshape(len(label), -1)"
    elif rank > 2:
        flatten = ".flatten(0, -2)" if op.preserve_shape else ".flatten(1)"
        logits += flatten
        label += flatten if has_soft_labels else ".flatten()"
    if has_soft_labels:
        return call_of("F.cross_entropy", logits, label, reduction='"sum"')
    smoothing = None
    if op.smooth_alpha and not op.multi_output:  # MXNet spreads it over the other classes only
        smoothing = f"{number(op.smooth_alpha)} / (1 - 1 / {logits}.shape[1])"
    ignored = int(op.ignore_label) if op.use_ignore else None
    text = call_of("F.cross_entropy", logits, label, ignore_index=ignored, reduction='"sum"', label_smoothing=smoothing)
    if op.normalization == "valid":
        return f"{text} / (label != {int(op.ignore_label)}).sum().clamp(min=1)"
    if op.multi_output:
        text += " / logits[0, 0].numel()"
    return f"{text} / len({logits})" if op.normalization == "batch" else text


def matching_loss(node: Node, facts: Facts) -> str:
    """A sentence."""
    op = node.op
    if isinstance(op, loss.SVMOutput) or (isinstance(op, loss.SoftmaxOutput) and op.out_grad):
        return f"{op.name} became its prediction. None of PyTorch's losses has its gradient."
    ending = ""
    if isinstance(op, loss.SoftmaxOutput):
        shape = facts.shapes[node.entry]
        formula = _cross_entropy(op, len(shape or ()), facts.shapes[node.inputs[1]] == shape)
        ending = ", where logits is the input of the softmax, or output.log()"
    elif isinstance(op, WarpCTC):
        steps = f"output.log().view({op.input_length}, -1, output.shape[1])"
        formula = f'F.ctc_loss({steps}, label[label != 0], input_lengths, label_lengths, reduction="sum")'
    elif isinstance(op, loss.Regression):
        formula = f"{_REGRESSIONS[type(op)]} / output[0].numel()"
    elif isinstance(op, loss.MakeLoss) and op.normalization == "batch":
        formula = "output.sum() / len(output)"
    elif isinstance(op, loss.MakeLoss) and op.normalization == "valid":
        formula = f"output.sum() / (output > {number(op.valid_thresh)}).sum().clamp(min=1)"
    else:
        formula = "output.sum()"
    if isinstance(op, loss.SoftmaxOutput | loss.Regression | loss.MakeLoss) and op.grad_scale != 1:
        formula = f"{number(op.grad_scale)} * {formula}"
    return f"{op.name} became its prediction. The matching loss is `{formula}`{ending}."


def without_losses(graph: Graph, facts: Facts) -> tuple[Graph, dict[str, list[str]]]:
    """The graph, in which labels are gone too, and by remark the nodes that it concerns."""
    new = Rewriter(graph)
    remarks: dict[str, list[str]] = {}
    for node in graph.nodes:
        if is_loss_head(type(node.op)):
            new.replace(node.entry, add_prediction(new, node, facts))
            remarks.setdefault(matching_loss(node, facts), []).append(node.name)
        else:
            new.copy(node)
    return (extract(new.result()) if remarks else graph), remarks
