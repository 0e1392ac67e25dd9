"""Losses. Each gives one value for each sample."""

from __future__ import annotations

from math import pi
from typing import Any

from mxdc.frontend.engine.session import session
from mxdc.frontend.mxnet.gluon.hybrid import HybridBlock
from mxdc.frontend.mxnet.layout import rest_of


def _apply_weighting(F: Any, loss: Any, weight: float | None = None, sample_weight: Any = None) -> Any:
    if sample_weight is not None:
        loss = F.broadcast_mul(loss, sample_weight)
    return loss if weight is None else loss * weight


def _reshape_like(F: Any, x: Any, y: Any) -> Any:
    return F.reshape_like(x, y)


def _softplus(F: Any, x: Any) -> Any:
    """log(1 + exp(x)), without overflow."""
    return F.relu(x) + F.Activation(-F.abs(x), act_type="softrelu")


class Loss(HybridBlock):
    _is_minor = True

    def __init__(self, weight: float | None, batch_axis: int, **names: Any) -> None:
        super().__init__(**names)
        self._weight = weight
        self._batch_axis = batch_axis

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_axis={self._batch_axis}, w={self._weight})"

    def _by_sample(self, F: Any, loss: Any, sample_weight: Any) -> Any:
        return F.mean(_apply_weighting(F, loss, self._weight, sample_weight), axis=self._batch_axis, exclude=True)


class _Elementwise(Loss):
    def __init__(self, weight: float | None = None, batch_axis: int = 0, **names: Any) -> None:
        super().__init__(weight, batch_axis, **names)

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._by_sample(F, self._each(F, pred, F.reshape_like(label, pred)), sample_weight)

    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        raise NotImplementedError


class L2Loss(_Elementwise):
    def __init__(self, weight: float = 1.0, batch_axis: int = 0, **names: Any) -> None:
        super().__init__(weight, batch_axis, **names)

    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(label - pred) * 0.5


class L1Loss(_Elementwise):
    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        return F.abs(label - pred)


class HuberLoss(_Elementwise):
    def __init__(self, rho: float = 1, *args: Any, **rest: Any) -> None:
        super().__init__(*args, **rest)
        self._rho = rho

    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        return F.smooth_l1(label - pred, scalar=self._rho**-0.5)


class HingeLoss(_Elementwise):
    def __init__(self, margin: float = 1, *args: Any, **rest: Any) -> None:
        super().__init__(*args, **rest)
        self._margin = margin

    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        return F.relu(self._margin - pred * label)


class SquaredHingeLoss(HingeLoss):
    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(super()._each(F, pred, label))


class LogisticLoss(_Elementwise):
    def __init__(
        self, weight: float | None = None, batch_axis: int = 0, label_format: str = "signed", **names: Any
    ) -> None:
        if label_format not in ("signed", "binary"):
            raise ValueError(f"label_format can only be signed or binary, received {label_format}.")
        super().__init__(weight, batch_axis, **names)
        self._label_format = label_format

    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        return _softplus(F, pred) - pred * ((label + 1.0) / 2.0 if self._label_format == "signed" else label)


class SigmoidBinaryCrossEntropyLoss(Loss):
    def __init__(
        self, from_sigmoid: bool = False, weight: float | None = None, batch_axis: int = 0, **names: Any
    ) -> None:
        super().__init__(weight, batch_axis, **names)
        self._from_sigmoid = from_sigmoid

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None, pos_weight: Any = None) -> Any:
        label = F.reshape_like(label, pred)
        if self._from_sigmoid:
            if_one = -F.log(pred + 1e-12)
            if_zero = -F.log(1.0 - pred + 1e-12)
        elif pos_weight is None:
            return self._by_sample(F, _softplus(F, pred) - pred * label, sample_weight)
        else:
            if_one = _softplus(F, -pred)
            if_zero = pred + if_one
        ones = label if pos_weight is None else F.broadcast_mul(label, pos_weight)
        return self._by_sample(F, if_one * ones + if_zero * (1.0 - label), sample_weight)


class SoftmaxCrossEntropyLoss(Loss):
    def __init__(
        self,
        axis: int = -1,
        sparse_label: bool = True,
        from_logits: bool = False,
        weight: float | None = None,
        batch_axis: int = 0,
        **names: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **names)
        self._axis = axis
        self._sparse_label = sparse_label
        self._from_logits = from_logits

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        if not self._from_logits:
            pred = F.log_softmax(pred, axis=self._axis)
        if self._sparse_label:
            likelihood = F.pick(pred, label, axis=self._axis, keepdims=True)
        else:
            likelihood = F.sum(pred * F.reshape_like(label, pred), axis=self._axis, keepdims=True)
        return self._by_sample(F, -likelihood, sample_weight)


class KLDivLoss(Loss):
    def __init__(
        self, from_logits: bool = True, axis: int = -1, weight: float | None = None, batch_axis: int = 0, **names: Any
    ):
        super().__init__(weight, batch_axis, **names)
        self._from_logits = from_logits
        self._axis = axis

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        if not self._from_logits:
            pred = F.log_softmax(pred, axis=self._axis)
        loss = _apply_weighting(F, label * (F.log(label + 1e-12) - pred), self._weight, sample_weight)
        return (F.sum if session.api == 1 else F.mean)(loss, axis=self._batch_axis, exclude=True)


class CTCLoss(Loss):
    def __init__(
        self, layout: str = "NTC", label_layout: str = "NT", weight: float | None = None, **names: Any
    ) -> None:
        if layout not in ("NTC", "TNC") or label_layout not in ("NT", "TN"):
            raise AssertionError("layout must be NTC or TNC, and label_layout NT or TN")
        super().__init__(weight, label_layout.index("N"), **names)
        self._layout = layout

    def hybrid_forward(
        self,
        F: Any,
        pred: Any,
        label: Any,
        pred_lengths: Any = None,
        label_lengths: Any = None,
        sample_weight: Any = None,
    ) -> Any:
        loss = F.CTCLoss(
            F.swapaxes(pred, 0, 1) if self._layout == "NTC" else pred,
            F.swapaxes(label, 0, 1) if self._batch_axis == 1 else label,
            *(lengths for lengths in (pred_lengths, label_lengths) if lengths is not None),
            use_data_lengths=pred_lengths is not None,
            use_label_lengths=label_lengths is not None,
            blank_label="last",
        )
        return _apply_weighting(F, loss, self._weight, sample_weight)


class TripletLoss(Loss):
    def __init__(self, margin: float = 1, weight: float | None = None, batch_axis: int = 0, **names: Any) -> None:
        super().__init__(weight, batch_axis, **names)
        self._margin = margin

    def hybrid_forward(self, F: Any, pred: Any, positive: Any, negative: Any, sample_weight: Any = None) -> Any:
        near, far = (F.square(F.reshape_like(other, pred) - pred) for other in (positive, negative))
        loss = F.relu(F.sum(near - far, axis=self._batch_axis, exclude=True) + self._margin)
        return _apply_weighting(F, loss, self._weight, sample_weight)


class PoissonNLLLoss(Loss):
    def __init__(
        self,
        weight: float | None = None,
        from_logits: bool = True,
        batch_axis: int = 0,
        compute_full: bool = False,
        **names: Any,
    ):
        super().__init__(weight, batch_axis, **names)
        self._from_logits = from_logits
        self._compute_full = compute_full

    def hybrid_forward(self, F: Any, pred: Any, target: Any, sample_weight: Any = None, epsilon: float = 1e-8) -> Any:
        target = F.reshape_like(target, pred)
        loss = F.exp(pred) - target * pred if self._from_logits else pred - target * F.log(pred + epsilon)
        if self._compute_full:
            stirling = target * F.log(target) - target + 0.5 * F.log(2 * pi * target)
            loss = loss + F.where(F.greater(target, 1), stirling, F.zeros_like(target))
        if session.api == 2:
            return self._by_sample(F, loss, sample_weight)
        return F.mean(_apply_weighting(F, loss, self._weight, sample_weight))


class CosineEmbeddingLoss(Loss):
    def __init__(self, weight: float | None = None, batch_axis: int = 0, margin: float = 0, **names: Any) -> None:
        super().__init__(weight, batch_axis, **names)
        self._margin = margin

    def hybrid_forward(self, F: Any, input1: Any, input2: Any, label: Any, sample_weight: Any = None) -> Any:
        input1 = F.reshape_like(input1, input2)
        label = F.reshape(label, shape=(-1, 1))
        lengths = F.norm(input1, axis=-1) * F.norm(input2, axis=-1)
        cosine = F.reshape(F.sum(input1 * input2, axis=-1) / F.maximum(lengths, 1e-12), shape=(-1, 1))
        loss = F.equal(label, 1) * (1 - cosine) + F.equal(label, -1) * F.relu(cosine - self._margin)
        if session.api == 2:
            return self._by_sample(F, loss, sample_weight)
        return _apply_weighting(F, loss, self._weight, sample_weight)


class SDMLLoss(Loss):
    """Smoothed deep metric learning: row i of one batch should be nearest to row i of the other."""

    def __init__(
        self, smoothing_parameter: float = 0.3, weight: float = 1.0, batch_axis: int = 0, **names: Any
    ) -> None:
        super().__init__(weight, batch_axis, **names)
        self.kl_loss = KLDivLoss(from_logits=True)
        self.smoothing_parameter = smoothing_parameter

    def hybrid_forward(self, F: Any, x1: Any, x2: Any) -> Any:
        count = x1.shape[0]
        distances = F.sum(F.square(F.broadcast_sub(F.expand_dims(x1, 1), F.expand_dims(x2, 0))), axis=2)
        same = F.eye(count, dtype=x1._dtype)
        labels = same * (1 - self.smoothing_parameter) + (1 - same) * (self.smoothing_parameter / (count - 1))
        return self.kl_loss(F.log_softmax(-distances, axis=1), labels)


SigmoidBCELoss = SigmoidBinaryCrossEntropyLoss
SoftmaxCELoss = SoftmaxCrossEntropyLoss
__getattr__ = rest_of(__name__)
