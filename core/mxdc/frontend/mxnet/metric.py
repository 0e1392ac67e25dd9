"""Running scores of predictions against labels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from math import exp, nan, sqrt
from typing import Any

import numpy

from mxdc.arrays import Array
from mxdc.frontend.engine.advice import with_absent_methods
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.structure import as_list, by_name
from mxdc.frontend.engine.tensor import plain
from mxdc.frontend.mxnet.layout import rest_of
from mxdc.frontend.training.by_name import Kinds

_KINDS = Kinds("metric")
register = _KINDS.register
alias = _KINDS.alias
_NAMES = ("name", "output_names", "label_names")


def check_label_shapes(labels: Any, preds: Any, wrap: bool = False, shape: bool = False) -> tuple[Any, Any]:
    sizes = (labels.shape, preds.shape) if shape else (len(labels), len(preds))
    if sizes[0] != sizes[1]:
        raise ValueError(f"Shape of labels {sizes[0]} does not match shape of predictions {sizes[1]}")
    return (as_list(labels), as_list(preds)) if wrap else (labels, preds)


@with_absent_methods
class EvalMetric:
    """A subclass adds to `sum_metric` and `num_inst` in `update`."""

    _NAME = ""
    global_num_inst = 0  # a subclass with its own `reset` may keep no totals for the whole epoch

    def __init__(
        self, name: str | None = None, output_names: Any = None, label_names: Any = None, **kwargs: Any
    ) -> None:
        self.name = str(name or self._NAME)
        self.output_names = output_names
        self.label_names = label_names
        self._kwargs = kwargs
        self.reset()

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"

    def reset(self) -> None:
        self.num_inst = self.global_num_inst = 0
        self.sum_metric = self.global_sum_metric = 0.0

    def reset_local(self) -> None:
        """Reset the values of `get`, and keep those of `get_global`."""
        kept = {name: value for name, value in vars(self).items() if name.startswith("global_")}
        self.reset()
        vars(self).update(kept)

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        labels = [label[name] for name in (label if self.label_names is None else self.label_names)]
        self.update(labels, [pred[name] for name in self.output_names or pred])

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in zip(*check_label_shapes(as_list(labels), as_list(preds)), strict=True):
            total, count = self._score(numpy.asarray(plain(label)), numpy.asarray(plain(pred)))
            self.sum_metric += float(total)
            self.num_inst += int(count)
            self.global_sum_metric += float(total)
            self.global_num_inst += int(count)

    def _score(self, label: Array, pred: Array) -> tuple[float, int]:
        raise NotImplementedError(f"{type(self).__name__} has no `update`")

    def _value(self) -> float:
        return self.sum_metric / self.num_inst

    def get(self) -> tuple[Any, Any]:
        return self.name, self._value() if self.num_inst else nan

    def get_name_value(self) -> list[tuple[str, Any]]:
        return list(zip(*map(as_list, self.get()), strict=True))

    def _overall(self) -> EvalMetric:
        overall = copy(self)
        if self.global_num_inst:
            totals = {name: value for name, value in vars(self).items() if name.startswith("global_")}
            vars(overall).update({name.removeprefix("global_"): value for name, value in totals.items()})
        return overall

    def get_global(self) -> tuple[Any, Any]:
        return self._overall().get()

    def get_global_name_value(self) -> list[tuple[str, Any]]:
        return self._overall().get_name_value()


def create(metric: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(metric, list):
        return CompositeEvalMetric([create(each, *args, **kwargs) for each in metric])
    if isinstance(metric, str):
        return _KINDS.create(metric, *args, **kwargs)
    return metric if isinstance(metric, EvalMetric) else CustomMetric(metric, *args, **kwargs)


@alias("composite")
class CompositeEvalMetric(EvalMetric):
    _NAME = "composite"

    def __init__(self, metrics: Sequence[Any] | None = None, *args: Any, **names: Any) -> None:
        self.metrics = [create(metric) for metric in metrics or ()]
        super().__init__(*args, **names)

    def add(self, metric: Any) -> None:
        self.metrics.append(create(metric))

    def get_metric(self, index: int) -> Any:
        return self.metrics[index]

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def reset_local(self) -> None:
        for metric in self.metrics:
            metric.reset_local()

    def _overall(self) -> EvalMetric:
        overall = copy(self)
        overall.metrics = [metric._overall() for metric in self.metrics]
        return overall

    def update_dict(self, labels: Mapping[str, Any], preds: Mapping[str, Any]) -> None:
        labels = {name: labels[name] for name in self.label_names or labels}
        preds = {name: preds[name] for name in self.output_names or preds}
        for metric in self.metrics:
            metric.update_dict(labels, preds)

    def update(self, labels: Any, preds: Any) -> None:
        for metric in self.metrics:
            metric.update(labels, preds)

    def get(self) -> tuple[Any, Any]:
        pairs = [pair for metric in self.metrics for pair in metric.get_name_value()]
        return [name for name, _ in pairs], [value for _, value in pairs]


@alias("acc")
class Accuracy(EvalMetric):
    _NAME = "accuracy"

    def __init__(self, axis: int = 1, *args: Any, **names: Any) -> None:
        super().__init__(*args, **names)
        self.axis = axis

    def _score(self, label: Array, pred: Array) -> tuple[float, int]:
        chosen = pred if pred.shape == label.shape else pred.argmax(self.axis)
        label, chosen = check_label_shapes(label.astype(int).ravel(), chosen.astype(int).ravel())
        return (label == chosen).sum(), label.size


@alias("top_k_accuracy", "top_k_acc")
class TopKAccuracy(EvalMetric):
    _NAME = "top_k_accuracy"

    def __init__(self, top_k: int = 1, *args: Any, **names: Any) -> None:
        super().__init__(*args, **names)
        self.top_k = top_k
        self.name = f"{self.name}_{top_k}"

    def _score(self, label: Array, pred: Array) -> tuple[float, int]:
        return (numpy.argsort(pred, axis=1)[:, -self.top_k :] == label.reshape(-1, 1).astype(int)).sum(), len(pred)


@register
class BinaryAccuracy(EvalMetric):
    def __init__(
        self, name: str = "binary_accuracy", output_names: Any = None, label_names: Any = None, threshold: float = 0.5
    ) -> None:
        super().__init__(name, output_names, label_names)
        self.threshold = threshold

    def _score(self, label: Array, pred: Array) -> tuple[float, int]:
        return (_positive(pred, self.threshold) == label.ravel()).sum(), label.size


def _positive(pred: Array, threshold: float) -> Array:
    return (pred[..., 1] if pred.ndim > 1 and pred.shape[-1] == 2 else pred).ravel() > threshold


@register
class F1(EvalMetric):
    """For two classes. `macro` averages the batches' scores, and `micro`, which 2.0 always uses, pools their counts."""

    _NAME = "f1"

    def __init__(self, *args: Any, **names: Any) -> None:
        own = ("average",) if session.api == 1 else ("class_type", "threshold", "average")
        names = by_name(type(self).__name__, own, args[3:], names)
        if names.pop("class_type", "binary") != "binary":
            raise NotImplementedError("mxdc's stand-in for MXNet has this metric only for two classes")
        self._pooled = names.pop("average", "macro") != "macro" or session.api == 2
        self.threshold = names.pop("threshold", 0.5)
        super().__init__(*args[:3], **names)

    def reset(self) -> None:
        super().reset()
        self.counts, self.global_counts = numpy.zeros((2, 4))

    def _score(self, label: Array, pred: Array) -> tuple[float, int]:
        if len(numpy.unique(label)) > 2:
            raise ValueError(f"{type(self).__name__} currently only supports binary classification.")
        chosen = _positive(pred, self.threshold) if session.api == 2 else pred.argmax(axis=1) == 1
        counts = numpy.bincount(2 * (label.ravel() == 1) + chosen, minlength=4)
        self.counts += counts
        self.global_counts += counts
        weight = label.size if self._pooled else 1
        return self._of_counts(*counts) * weight, weight

    def _of_counts(self, true_no: float, false_yes: float, false_no: float, true_yes: float) -> float:
        return 2 * true_yes / (2 * true_yes + false_yes + false_no) if true_yes else 0.0

    def _value(self) -> float:
        return float(self._of_counts(*self.counts)) if self._pooled else super()._value()


@register
class MCC(F1):
    _NAME = "mcc"

    def _of_counts(self, true_no: float, false_yes: float, false_no: float, true_yes: float) -> float:
        margins = true_yes + false_yes, true_yes + false_no, true_no + false_yes, true_no + false_no
        return (true_yes * true_no - false_yes * false_no) / sqrt(numpy.prod([float(m) or 1.0 for m in margins]))


@register
class MAE(EvalMetric):
    """1.x averages the batches' means, and 2.0 the samples'."""

    _NAME = "mae"

    def _error(self, difference: Array) -> float:
        return float(abs(difference).mean())

    def _score(self, label: Array, pred: Array) -> tuple[float, int]:
        label, pred = (each.reshape(len(each), -1) for each in (label, pred))
        weight = len(label) if session.api == 2 else 1
        return self._error(label - pred) * weight, weight


@register
class MSE(MAE):
    _NAME = "mse"

    def _error(self, difference: Array) -> float:
        return float((difference**2.0).mean())


@register
class RMSE(MSE):
    _NAME = "rmse"

    def _error(self, difference: Array) -> float:
        return super()._error(difference) ** (1 if session.api == 2 else 0.5)

    def _value(self) -> float:
        return float(super()._value() ** (0.5 if session.api == 2 else 1))


@alias("ce")
class CrossEntropy(EvalMetric):
    _NAME = "cross-entropy"

    def __init__(self, eps: float = 1e-12, *args: Any, **names: Any) -> None:
        own = () if session.api == 1 else ("ignore_label", "axis", "from_logits")
        names = by_name(type(self).__name__, (*own, *_NAMES), args, names)
        self.eps = eps
        self.ignore_label = names.pop("ignore_label", None)
        self.axis = names.pop("axis", -1)
        self.from_logits = names.pop("from_logits", False)
        super().__init__(**names)

    def _score(self, label: Array, pred: Array) -> tuple[float, int]:
        rows = numpy.moveaxis(pred, self.axis, -1).reshape(label.size, -1)
        label = label.ravel().astype(int)
        if self.from_logits:
            rows = numpy.exp(rows - rows.max(axis=1, keepdims=True))
            rows /= rows.sum(axis=1, keepdims=True)
        counted = numpy.flatnonzero(label != self.ignore_label)
        return -numpy.log(rows[counted, label[counted]] + self.eps).sum(), len(counted)


@alias("nll_loss")
class NegativeLogLikelihood(CrossEntropy):
    _NAME = "nll-loss"


@register
class Perplexity(CrossEntropy):
    _NAME = "perplexity"

    def __init__(self, *args: Any, **names: Any) -> None:
        own = ("ignore_label", "axis") if session.api == 1 else ("eps", "ignore_label", "axis", "from_logits")
        super().__init__(**by_name("Perplexity", (*own, *_NAMES), args, names))

    def _value(self) -> float:
        return exp(super()._value())


@alias("pearsonr")
class PearsonCorrelation(EvalMetric):
    _NAME = "pearsonr"

    def reset(self) -> None:
        super().reset()
        self.pairs: list[Array] = []
        self.global_pairs: list[Array] = []

    def __init__(self, *args: Any, **names: Any) -> None:
        super().__init__(**{"average": "macro"} | by_name("PearsonCorrelation", (*_NAMES, "average"), args, names))

    def _score(self, label: Array, pred: Array) -> tuple[float, int]:
        self.pairs.append(numpy.stack([label.ravel(), pred.ravel()]))
        self.global_pairs.append(self.pairs[-1])
        return numpy.corrcoef(self.pairs[-1])[0, 1], 1

    def _value(self) -> float:
        pooled = session.api == 2 or self._kwargs.get("average") == "micro"
        return float(numpy.corrcoef(numpy.hstack(self.pairs))[0, 1]) if pooled else super()._value()


@register
class Loss(EvalMetric):
    _NAME = "loss"

    def update(self, _: Any, preds: Any) -> None:
        super().update(preds, preds)

    def _score(self, label: Array, pred: Array) -> tuple[float, int]:
        return pred.sum(), pred.size


@register
class CustomMetric(EvalMetric):
    def __init__(
        self,
        feval: Callable[..., Any],
        name: str | None = None,
        allow_extra_outputs: bool = False,
        *args: Any,
        **names: Any,
    ) -> None:
        own_name = f"custom({feval.__name__})" if "<" in feval.__name__ else feval.__name__
        super().__init__(name or own_name, *args, **names)
        self._feval = feval
        self._allow_extra_outputs = allow_extra_outputs

    def update(self, labels: Any, preds: Any) -> None:
        labels = as_list(labels)
        preds = as_list(preds)
        super().update(labels, preds[: len(labels)] if self._allow_extra_outputs else preds)

    def _score(self, label: Array, pred: Array) -> tuple[float, int]:
        result = self._feval(label.copy(), pred.copy())
        return result if isinstance(result, tuple) else (result, 1)


def np(numpy_feval: Callable[..., Any], name: str | None = None, allow_extra_outputs: bool = False) -> CustomMetric:
    return CustomMetric(numpy_feval, name, allow_extra_outputs)


__getattr__ = rest_of(__name__)
