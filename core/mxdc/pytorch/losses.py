"""Loss heads become their predictions, and a remark names the loss that has the same gradient."""

from __future__ import annotations

from mxdc.ir.builder import Rewriter, extract
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph
from mxdc.ops.base.op import Op
from mxdc.ops.nn import loss
from mxdc.passes.prediction import add_prediction
from mxdc.pytorch.spelling import call, number

LOSS_HEADS = (loss.SoftmaxOutput, loss.Regression, loss.SVMOutput, loss.OwnLoss)
_REGRESSIONS: dict[type[Op], str] = {
    loss.LinearRegressionOutput: '0.5 * F.mse_loss(output, label, reduction="sum")',
    loss.MAERegressionOutput: 'F.l1_loss(output, label, reduction="sum")',
    loss.LogisticRegressionOutput: 'F.binary_cross_entropy(output, label, reduction="sum")',
}


def is_loss_head(cls: type[Op]) -> bool:
    return cls.is_built_in and issubclass(cls, LOSS_HEADS)


def _cross_entropy(op: loss.SoftmaxOutput, rank: int) -> str:
    """The logarithm of a softmax serves as logits, but is less exact than the softmax's own input."""
    logits = "logits"
    label = "label.long()"
    if rank > 2 and op.preserve_shape and not op.multi_output:
        logits = "logits.flatten(0, -2)"
        label = "label.long().flatten()"
    elif rank > 2 and not op.multi_output:
        logits = "logits.flatten(1)"
    is_mean = op.normalization == "valid"
    text = call(
        "F.cross_entropy",
        logits,
        label,
        ignore_index=int(op.ignore_label) if op.use_ignore else None,
        reduction=None if is_mean else '"sum"',
        label_smoothing=f"{number(op.smooth_alpha)} * classes / (classes - 1)" if op.smooth_alpha else None,
    )
    if op.multi_output and not is_mean:
        text += " / logits[0, 0].numel()"
    if op.normalization == "batch":
        text += f" / len({logits})"
    return text


def matching_loss(op: Op, rank: int) -> str:
    """A sentence."""
    if isinstance(op, loss.SVMOutput):
        return "SVMOutput became its prediction. Its one-against-all hinge loss has no equal among PyTorch's losses."
    ending = ""
    if isinstance(op, loss.SoftmaxOutput):
        formula = _cross_entropy(op, rank)
        ending = ", where logits is the input of the softmax, or output.log()"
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
            rank = len(facts.shapes[node.entry] or ())
            remarks.setdefault(matching_loss(node.op, rank), []).append(node.name)
        else:
            new.copy(node)
    return (extract(new.result()) if remarks else graph), remarks
