"""Loss heads: they output a prediction, and send back the gradient of a loss that they never compute."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Literal

from mxdc.arrays import CSR, DENSE, Array, Spec, to_dense
from mxdc.ir.shapes import UNKNOWN, Shape, is_known, merge_shapes, shape_text
from mxdc.lazy import np
from mxdc.ops.base.context import Context, Given, invoke
from mxdc.ops.base.op import BoundCall, Domain, Op
from mxdc.ops.base.registry import make
from mxdc.ops.base.scope import Conflict, OpError, Scope, ShapeScope
from mxdc.ops.common.axes import require_rank
from mxdc.ops.common.kernels import softmax
from mxdc.ops.common.shape_rules import Labelled, known, match
from mxdc.ops.tuned.dispatch import large_kernel, row_kernels


class LossHead(Labelled):
    inputs = ["data", "label"]
    own_dtype = ["label"]
    unread = ["label"]
    keeps = ["label", "output"]
    gradient_kind = "loss"
    by_definition = True
    steady = True
    per_sample = ["data"]

    def one_label_per_row(self, s: ShapeScope, data: Shape) -> None:
        label = known(s.input(1, data[:-1] or (None if s.inputs[1] == (1,) else ())) or ())
        if len(data) > 1:
            s.input(0, (*label, data[-1]))
            s.same([0])


def _one_hot(label: Array, like: Array) -> Array:
    """For scores of shape (rows, classes, places)."""
    rows, classes, places = like.shape
    return label.astype(np.int64).reshape(rows, 1, places) == np.arange(classes).reshape(classes, 1)


def _check_label_count(data: Shape, label: Shape, rows: int) -> None:
    if prod(label) != rows:
        raise OpError(
            f"it takes its data {shape_text(data)} as {rows} rows of scores, but has {prod(label)} labels",
            "set preserve_shape=True for scores along the last axis, or multi_output=True for axis 1",
        )


class SoftmaxOutput(LossHead, name="SoftmaxOutput", aliases=["Softmax"]):
    """Softmax, with the gradient of cross-entropy. The label holds class numbers, or probabilities."""

    grad_scale: float = 1.0
    ignore_label: float = -1.0
    multi_output: bool = False
    use_ignore: bool = False
    preserve_shape: bool = False
    normalization: Literal["batch", "null", "valid"] = "null"
    out_grad: bool = False
    smooth_alpha: float = 0.0

    def infer_shape(self, s: ShapeScope) -> None:
        data = s.same([0])
        label = s.inputs[1]
        if data is None:
            return
        require_rank(data, 2 if self.multi_output else 1)
        if label is not None and merge_shapes(data, label) is not None:
            return
        if not self.multi_output:
            self.one_label_per_row(s, data)
            return
        forms = [(data[0], prod(data[2:])), (data[0], *data[2:]), (data[0], 1, *data[2:])]
        fitting = [form for form in forms if label is None or merge_shapes(form, label) is not None]
        if not fitting:
            raise Conflict(True, 1, label, forms[1])
        s.input(0, (known(s.input(1, fitting[0]))[0], *data[1:]))
        s.same([0])

    def _layout(self, shape: Shape) -> tuple[int, int, int]:
        """Return the number of rows, classes and positions."""
        if self.multi_output:
            return shape[0], shape[1], prod(shape[2:])
        cut = len(shape) - 1 if self.preserve_shape else 1
        return prod(shape[:cut]), prod(shape[cut:]), 1

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {1: "positive" if shapes[0] == shapes[1] else range(self._layout(shapes[0])[1])}

    def compute(self, data: Array, label: Array) -> Array:
        return softmax(data.reshape(self._layout(data.shape)), 1).reshape(data.shape)

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        rows, classes, places = self._layout(out[0].shape)
        matrices = (values.reshape(rows, classes) for values in (inputs[0], out[0]))
        return large_kernel(lambda: row_kernels.softmax, context, *matrices) if places == 1 else None

    def bind_gradient(self, g: Given, out: Sequence[Array]) -> BoundCall | None:
        """Make one pass over the scores, and then touch only the labelled elements."""
        label = g.inputs[1]
        layout = self._layout(g.y.shape)
        if label.shape == g.y.shape or self.out_grad or self.smooth_alpha or g.y.dtype.kind != "f":
            return None
        scores = g.y.reshape(layout)
        dx = out[0].reshape(layout)

        def write() -> None:
            wanted, counts, scale = self._targets(g.y, label)
            np.multiply(scores, scale * counts if self.use_ignore else scale, out=dx)
            row, _, place = at = np.nonzero((wanted >= 0) & (wanted < layout[1]) & (counts | (not self.use_ignore)))
            dx[row, wanted[at], place] -= scale

        return write

    def gradient(self, g: Given) -> Array:
        label = g.inputs[1]
        error = (g.y - label) * self.grad_scale if label.shape == g.y.shape else self._class_error(g.y, label)
        # MXNet documents the incoming gradient as this factor, but 1.9.1 is handed none and takes its own output.
        return error * g.y if self.out_grad else error

    def _targets(self, y: Array, label: Array) -> tuple[Array, Array, Array]:
        """The classes as (rows, 1, places), which of them are not the one to ignore, and the gradient's factor."""
        rows, _, places = self._layout(y.shape)
        _check_label_count(y.shape, label.shape, rows * places)
        wanted = label.astype(np.int64).reshape(rows, 1, places)
        counts = wanted != int(self.ignore_label)
        if self.normalization == "valid":  # it leaves ignored labels out of the count even without `use_ignore`
            divisor = np.maximum(np.sum(counts), 1).astype(y.dtype)
        else:
            divisor = y.dtype.type(max(places * (rows if self.normalization == "batch" else 1), 1))
        return wanted, counts, (self.grad_scale / divisor).astype(y.dtype)

    def _class_error(self, y: Array, label: Array) -> Array:
        wanted, counts, scale = self._targets(y, label)
        scores = y.reshape(self._layout(y.shape))
        target = _one_hot(wanted, scores).astype(y.dtype)
        if self.smooth_alpha and not self.multi_output:
            others = max(scores.shape[1] - 1, 1)
            target = target * (1 - self.smooth_alpha) + (1 - target) * (self.smooth_alpha / others)
        error = scores - target
        return ((error * counts if self.use_ignore else error) * scale).reshape(y.shape)


class Regression(LossHead):
    grad_scale: float = 1.0

    inplace = [(0, 0)]

    def infer_shape(self, s: ShapeScope) -> None:
        data = s.same([0])
        label = s.inputs[1]
        if data is None:
            return
        require_rank(data, 1)
        if label is None:
            if UNKNOWN not in data[1:]:
                s.input(1, data[:1] if data[1:] == (1,) else data)
            return
        if not label or label[0] != data[0] or prod(label[1:]) != prod(data[1:]):
            raise Conflict(True, 1, label, data)
        s.input(1, data if len(label) == len(data) and not is_known(label[1:]) else (data[0], *label[1:]))
        s.input(0, (label[0], *data[1:]))
        s.same([0])

    def compute(self, data: Array, label: Array) -> Array:
        return data

    def error(self, difference: Array) -> Array:
        return difference

    def gradient(self, g: Given) -> Array:
        label = to_dense(g.inputs[1]).reshape(g.y.shape)
        return self.error(g.y - label) * (self.grad_scale / max(prod(g.y.shape[1:]), 1))


class SparseLabelRegression(Regression):
    def infer_storage(self, s: Scope[str]) -> None:
        if s.inputs == [DENSE, CSR]:
            s.output(DENSE)

    def compute_sparse(self, data: Array, label: Array) -> Array:
        return self.compute(data, label)

    def gradient_storage(self, s: Scope[str], dys: Sequence[str | None], inputs: Sequence[Spec]) -> None:
        if [spec.stype for spec in inputs] == [DENSE, CSR] and s.outputs[0] in (None, DENSE):
            s.output(DENSE)

    def sparse_gradient(self, g: Given) -> Array:
        return self.gradient(g)


class LinearRegressionOutput(
    SparseLabelRegression, name="LinearRegressionOutput", aliases=["_sparse_LinearRegressionOutput"]
):
    """The identity, with the gradient of half the squared error."""

    backward_name = "_backward_linear_reg_out"
    idle_in_prediction = True


class MAERegressionOutput(Regression, name="MAERegressionOutput", aliases=["_sparse_MAERegressionOutput"]):
    """The identity, with the gradient of the absolute error."""

    backward_name = "_backward_mae_reg_out"
    idle_in_prediction = True

    def error(self, difference: Array) -> Array:
        return (difference > 0).astype(difference.dtype) * 2 - 1


class LogisticRegressionOutput(
    SparseLabelRegression, name="LogisticRegressionOutput", aliases=["_sparse_LogisticRegressionOutput"]
):
    """The sigmoid, with the gradient of cross-entropy."""

    backward_name = "_backward_logistic_reg_out"

    def compute(self, data: Array, label: Array) -> Array:
        return np.exp(-np.logaddexp(0, -data))


class SVMOutput(LossHead, name="SVMOutput"):
    """The identity, with the gradient of the one-against-all hinge loss, squared unless `use_linear`."""

    margin: float = 1.0
    regularization_coefficient: float = 1.0
    use_linear: bool = False

    inplace = [(0, 0)]
    idle_in_prediction = True

    def infer_shape(self, s: ShapeScope) -> None:
        if (data := s.same([0])) is not None:
            require_rank(data, 1)
            self.one_label_per_row(s, data)

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {1: range(shapes[0][-1])}

    def compute(self, data: Array, label: Array) -> Array:
        return data

    def gradient(self, g: Given) -> Array:
        scores = g.y.reshape(prod(g.y.shape[:-1]), g.y.shape[-1], 1)
        side = _one_hot(g.inputs[1], scores).astype(scores.dtype) * 2 - 1
        shortfall = np.maximum(self.margin - side * scores, 0)
        slope = np.sign(shortfall) if self.use_linear else 2 * shortfall
        return (side * slope * -self.regularization_coefficient).reshape(g.y.shape)


class OwnLoss(Op):
    """The data is the loss itself."""

    inplace = [(0, 0)]
    gradient_kind = "loss"
    by_definition = True
    idle_in_prediction = True
    pointwise = True

    def infer_shape(self, s: ShapeScope) -> None:
        s.same()

    def compute(self, data: Array) -> Array:
        return data


class PlainLoss(OwnLoss, name="make_loss", aliases=["_sparse_make_loss"]):
    """The identity, with a gradient of ones."""

    outputs = ["loss"]

    def infer_storage(self, s: Scope[str]) -> None:
        if s.inputs[0] != DENSE:
            s.output(s.inputs[0])

    compute_sparse = OwnLoss.compute

    def gradient(self, g: Given) -> Array:
        return np.ones(g.x.shape, g.x.dtype)


class MakeLoss(OwnLoss, name="MakeLoss"):
    """The identity, with a constant gradient."""

    grad_scale: float = 1.0
    valid_thresh: float = 0.0
    normalization: Literal["batch", "null", "valid"] = "null"

    def prepare(self) -> None:
        self.keeps = ["output"] if self.normalization == "valid" else []

    def gradient(self, g: Given) -> Array:
        divisor = prod(g.x.shape[:-1]) if self.normalization == "batch" else 1
        if self.normalization == "valid":
            divisor = np.sum(g.y > self.valid_thresh)
        return np.ones(g.x.shape, g.x.dtype) * (self.grad_scale / np.maximum(divisor, 1))


class SoftmaxCrossEntropy(Labelled, name="softmax_cross_entropy"):
    """The cross-entropy of the softmax of each row, summed over the batch."""

    inputs = ["data", "label"]
    own_dtype = no_gradient = ["label"]
    keeps = ["inputs"]

    def infer_shape(self, s: ShapeScope) -> None:
        match(s, ["b?", "b"], [(1,)])

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {1: range(shapes[0][1])}

    def compute(self, data: Array, label: Array) -> Array:
        chosen = np.sum(softmax(data, 1) * _one_hot(label, data[..., None])[..., 0], axis=1)
        return -np.sum(np.log(np.maximum(chosen, 1e-8))).reshape(1)

    def gradient(self, g: Given) -> Array:
        return (invoke(make("softmax", axis=1), g.x) - _one_hot(g.inputs[1], g.x[..., None])[..., 0]) * g.dy


class KLSparseRegularizer(Op, name="IdentityAttachKLSparseReg"):
    """The identity, with a gradient that also pulls each unit's mean activation towards a target."""

    sparseness_target: float = 0.1
    penalty: float = 0.001
    momentum: float = 0.9

    inputs = ["data", "moving_avg"]
    outputs = ["output", "new_avg"]
    hidden_outputs = 1
    keeps = ["new_avg"]
    modal = True
    by_definition = True
    idle_in_prediction = True

    def infer_shape(self, s: ShapeScope) -> None:
        match(s, ["bn", "n"], ["bn", "n"])

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {0: "positive", 1: "positive"}

    def compute(self, data: Array, moving_avg: Array) -> Array:
        return data, self.momentum * moving_avg + (1 - self.momentum) * np.sum(data, axis=0) / max(len(data), 1)

    def state_momentum(self) -> float:
        return self.momentum

    def new_states(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Mapping[int, Array]:
        return {1: outputs[1]}

    def gradient(self, g: Given) -> Array:
        mean = g.outputs[1]
        target = self.sparseness_target
        return g.dy + self.penalty * ((1 - target) / (1 - mean) - target / mean)
