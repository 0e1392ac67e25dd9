"""Loss heads become their predictions, and the file gets a `loss()` that has their gradient."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from mxdc.exporters.pytorch.printing import INDENT, code_lines, wrapped
from mxdc.exporters.pytorch.spelling import GLOBAL_NAMES, Identifiers, call_of, number
from mxdc.ir.builder import Rewriter, extract
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.shapes import Shape
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import find
from mxdc.ops.nn import loss
from mxdc.ops.nn.activation import Activation
from mxdc.ops.nn.sequence_losses import WarpCTC
from mxdc.ops.nn.softmax import Softmax, SoftmaxActivation
from mxdc.passes.prediction import add_prediction

LOSS_HEADS = (loss.SoftmaxOutput, loss.Regression, loss.SVMOutput, loss.OwnLoss, WarpCTC)
_LABEL = re.compile(r"\blabel\b")
_REGRESSIONS: dict[type[Op], str] = {
    loss.LinearRegressionOutput: '0.5 * F.mse_loss(logits, label.view_as(logits), reduction="sum")',
    loss.MAERegressionOutput: 'F.l1_loss(logits, label.view_as(logits), reduction="sum")',
    loss.LogisticRegressionOutput: 'F.binary_cross_entropy_with_logits(logits, label.view_as(logits), reduction="sum")',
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


def _hinge(op: loss.SVMOutput) -> str:
    sides = "(2 * F.one_hot(label.long(), logits.shape[-1]).view_as(logits) - 1)"
    shortfall = f"F.relu({number(op.margin)} - {sides} * logits)"
    return f"{number(op.regularization_coefficient)} * {shortfall}{'' if op.use_linear else '.square()'}.sum()"


def _ctc(op: WarpCTC) -> str:
    steps = f"logits.view({op.input_length}, -1, logits.shape[1])"
    rows = f"label.view(-1, {op.label_length})"  # Its padding may be anywhere, so it is moved to the end.
    return f"ctc_loss({steps}, {rows}.gather(1, ({rows} == 0).argsort(dim=1, stable=True)), blank=0).sum()"


def _formula(node: Node, facts: Facts) -> str | None:
    """Return the loss in terms of `logits`, which is what the head reads, and of `label`."""
    op = node.op
    if isinstance(op, loss.SoftmaxOutput):
        shape = facts.shapes[node.entry]
        formula = _cross_entropy(op, len(shape or ()), facts.shapes[node.inputs[1]] == shape)
    elif isinstance(op, loss.Regression):
        formula = f"{_REGRESSIONS[type(op)]} / logits[0].numel()"
    elif isinstance(op, loss.SVMOutput | WarpCTC):
        return _hinge(op) if isinstance(op, loss.SVMOutput) else _ctc(op)
    elif isinstance(op, loss.MakeLoss) and op.normalization == "batch":
        formula = "logits.sum() / logits[..., 0].numel()"
    elif isinstance(op, loss.MakeLoss) and op.normalization == "valid":
        formula = f"logits.sum() / (logits > {number(op.valid_thresh)}).sum().clamp(min=1)"
    else:
        formula = "logits.sum()"
    if isinstance(op, loss.SoftmaxOutput) and op.out_grad:
        return None
    if isinstance(op, loss.SoftmaxOutput | loss.Regression | loss.MakeLoss) and op.grad_scale != 1:
        return f"{number(op.grad_scale)} * {formula}"
    return formula


class Loss(NamedTuple):
    """A loss head that is an output of the graph."""

    node: Node
    output: int
    formula: str
    label: str | None  # the name of the argument of `loss()`
    shapes: list[Shape]  # of the node's inputs


class WithoutLosses(NamedTuple):
    graph: Graph  # It has no labels either.
    remarks: dict[str, list[str]]  # by text, the nodes that it concerns
    losses: list[Loss]
    logits: dict[int, int]  # by output, the entry that its loss head, softmax or sigmoid reads


def _is_probability(op: Op) -> bool:
    is_softmax = isinstance(op, SoftmaxActivation) or (
        isinstance(op, Softmax) and op.scale == 1 and len(op.inputs) == 1
    )
    return is_softmax or type(op) is find("sigmoid") or (isinstance(op, Activation) and op.act_type == "sigmoid")


def _remark(node: Node, formula: str | None, is_output: bool) -> str:
    if formula is None:
        return f"{node.op.name} became its prediction. No loss has its gradient, so `loss()` leaves it out."
    ending = "" if is_output else ", where logits is its input. It is no output, so `loss()` leaves it out"
    return f"{node.op.name} became its prediction. The matching loss is `{formula}`{ending}."


def without_losses(graph: Graph, facts: Facts) -> WithoutLosses:
    new = Rewriter(graph)
    remarks: dict[str, list[str]] = {}
    losses = []
    labels: dict[int, str] = {}
    identifiers = Identifiers([*GLOBAL_NAMES, "outputs", "total", "logits"])
    for node in graph.nodes:
        if not is_loss_head(type(node.op)):
            new.copy(node)
            continue
        new.replace(node.entry, add_prediction(new, node, facts))
        if isinstance(node.op, loss.MakeLoss) and not node.op.grad_scale:  # It only makes a value an output.
            continue
        formula = _formula(node, facts)
        remarks.setdefault(_remark(node, formula, node.entry in graph.heads), []).append(node.name)
        if formula and node.entry in graph.heads:
            for entry in set(node.inputs[1:]).difference(labels):
                source = graph.producers[entry]
                labels[entry] = identifiers.new(source.name if source.is_variable else f"{node.name}_label")
            shapes = [facts.shapes[entry] or () for entry in node.inputs]
            losses.append(
                Loss(
                    node,
                    graph.heads.index(node.entry),
                    formula,
                    labels[node.inputs[1]] if node.inputs[1:] else None,
                    shapes,
                )
            )
    ends = {index: graph.producers[head] for index, head in enumerate(graph.heads)}
    ends = {index: node for index, node in ends.items() if is_loss_head(type(node.op)) or _is_probability(node.op)}
    # Taking out the unused nodes renumbers the entries, so the logits go through it as further heads.
    both = extract(new.finish([new[entry] for entry in (*graph.heads, *(node.inputs[0] for node in ends.values()))]))
    logits = dict(zip(ends, both.heads[len(graph.heads) :], strict=True))
    if not any(is_loss_head(type(op)) for op in graph.ops):
        return WithoutLosses(graph, {}, [], {index: node.inputs[0] for index, node in ends.items()})
    return WithoutLosses(extract(new.result()), remarks, losses, logits)


def loss_lines(losses: Sequence[Loss], output_count: int) -> list[str]:
    """Return the function `loss`, which takes what `forward` returns with `return_logits`, and the labels."""
    if not losses:
        return []
    if output_count == 1:
        arguments = ["logits: Tensor", *["label: Tensor"] * bool(losses[0].label)]
        body = [f"return {losses[0].formula}"]
    else:
        labels = dict.fromkeys(f"{each.label}: Tensor" for each in losses if each.label)
        arguments = ["outputs: tuple[Tensor, ...]", *labels]
        body = []
        for each in losses:
            body += [
                f"logits = outputs[{each.output}]",
                f"total {'+=' if body else '='} {re.sub(_LABEL, str(each.label), each.formula)}",
            ]
        body.append("return total")
    return [
        *wrapped(f"def loss({', '.join(arguments)}) -> Tensor:", ""),
        f'{INDENT}"""It has MXNet\'s gradient. Call the model with `return_logits=True` for it."""',
        *code_lines("\n".join(body), INDENT),
    ]
