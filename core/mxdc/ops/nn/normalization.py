"""Batch and layer normalisation.

The gradient bodies recompute the statistics from the data, so that a second derivative depends on them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import prod

from mxdc.arrays import Array, to_dense
from mxdc.ir.shapes import UNKNOWN, Shape, shape_text
from mxdc.lazy import np
from mxdc.ops.base.attributes import attr
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.op import BoundCall, Domain, Op
from mxdc.ops.base.parallel import ParallelAxis
from mxdc.ops.base.scope import OpError, Scope, ShapeScope
from mxdc.ops.tuned.dispatch import large_kernel, plane_kernels, row_kernels


def _position(axis: int, shape: Shape) -> int:
    if not -len(shape) <= axis < len(shape):
        raise OpError(f"its `axis` is {axis}, but its data has the shape {shape_text(shape)}")
    return axis % len(shape)


def _infer_channels(s: ShapeScope, axis: int, vectors: Sequence[int], outputs: Sequence[int]) -> Shape | None:
    """The output is like the data, and the `vectors` and `outputs` have one value per index along `axis`."""
    data = s.same([0], [0])
    s.input(vectors[0], (UNKNOWN if data is None else data[_position(axis, data)],))
    channels = s.same(vectors, outputs) or ()
    if data is None:
        return None
    position = axis % len(data)
    return s.output(s.input(0, (*data[:position], *channels, *data[position + 1 :])))


def _moments(data: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """Return the mean, the centred data and the biased variance."""
    mean = np.mean(data, axis=axes, keepdims=True)
    centred = data - mean
    return mean, centred, np.mean(centred * centred, axis=axes, keepdims=True)


def _corrected_moments(data: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """`_moments` as vectors, and with the mean's rounding taken out, so that a ReLU sees a constant channel as 0."""
    mean = np.mean(data, axis=axes, keepdims=True)
    centred = data - mean
    rounding = np.mean(centred, axis=axes, keepdims=True)
    centred -= rounding
    return (mean + rounding).reshape(-1), centred, np.mean(centred * centred, axis=axes)


def _along(vector: Array, axis: int, rank: int) -> Array:
    return vector.reshape(tuple(vector.shape[0] if index == axis % rank else 1 for index in range(rank)))


def _other_axes(axis: int, rank: int) -> tuple[int, ...]:
    return tuple(index for index in range(rank) if index != axis % rank)


def _through_moments(dy: Array, normal: Array, axes: tuple[int, ...]) -> Array:
    """`dy` without its parts along the constant and along `normal`, which normalising removes."""
    return dy - np.mean(dy, axis=axes, keepdims=True) - normal * np.mean(dy * normal, axis=axes, keepdims=True)


class BatchNormalizing(Op):
    eps: float = attr(1e-3, min=0)
    momentum: float = 0.9
    fix_gamma: bool = True
    use_global_stats: bool = False
    output_mean_var: bool = False

    axis = 1
    inputs = ["data", "gamma", "beta", "moving_mean", "moving_var"]
    outputs = ["output", "mean", "var"]
    modal = True
    inplace = [(0, 0)]
    gradient_inplace = True
    var_is_inverse_std = False  # what the third output holds
    steady = True

    def prepare(self) -> None:
        self.hidden_outputs = 0 if self.output_mean_var else 2
        self.mode_changed()

    @property
    def uses_batch(self) -> bool:
        return self.training and not self.use_global_stats

    def mode_changed(self) -> None:
        if self.uses_batch:
            self.keeps = ["data", "gamma", "mean", "var"]
            self.keeps_for = {"beta": []}
        else:
            self.keeps = ["data", "gamma", "moving_mean", "moving_var"]
            self.keeps_for = {"data": ["gamma", "moving_var"], "beta": []}

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {4: "positive"}

    def infer_shape(self, s: ShapeScope) -> None:
        _infer_channels(s, self.axis, (1, 2, 3, 4), (1, 2))

    def parallel_axes(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis]:
        axes = () if self.uses_batch else _other_axes(self.axis, len(inputs[0]))
        return [(axis, None, None, None, None, axis, *[None] * (len(outputs) - 1)) for axis in axes]

    def infer_dtype(self, s: Scope[str]) -> None:
        data = s.same([0], [0])
        if data is not None:
            s.input(1, "float32" if data in ("float16", "bfloat16") else data)
        if s.same((1, 2, 3, 4), (1, 2)) == "float64":
            s.output(s.input(0, "float64"))

    def compute(self, data: Array, gamma: Array, beta: Array, moving_mean: Array, moving_var: Array) -> Array:
        if self.uses_batch:
            mean, centred, var = _corrected_moments(data, _other_axes(self.axis, data.ndim))
        else:
            mean = moving_mean
            centred = data - _along(moving_mean, self.axis, data.ndim)
            var = moving_var
        inverse_std = 1 / np.sqrt(var + self.eps)
        centred *= _along(inverse_std if self.fix_gamma else inverse_std * gamma, self.axis, data.ndim)
        centred += _along(beta, self.axis, data.ndim)
        return centred, mean, inverse_std if self.var_is_inverse_std else var

    def folded(self, bias: Array, *vectors: Array, sqrt: Callable[[Array], Array] | None = None) -> tuple[Array, Array]:
        """Return the scale for the filters of the layer before this one, and that layer's new bias.

        `vectors` are this operator's four weights. `sqrt` is for values that are not numpy's.
        """
        gamma, beta, mean, var = vectors
        scale = (1 if self.fix_gamma else gamma) / (sqrt or np.sqrt)(var + float(self.eps))
        return scale, beta + (bias - mean) * scale

    def state_momentum(self) -> float:
        return self.momentum

    def new_states(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Mapping[int, Array]:
        if not self.uses_batch:
            return {}
        var = outputs[2].astype(np.float64)
        if self.var_is_inverse_std:
            var = np.maximum(1 / (var * var) - self.eps, 0)
        return {
            index: self.momentum * to_dense(inputs[index]) + (1 - self.momentum) * batch
            for index, batch in ((3, outputs[1]), (4, var))
        }

    def gradient(self, g: Given) -> Array:
        return self._gradients(g, g.dy)

    def _is_by_plane(self, data: Array) -> bool:
        """Whether the blocked kernels apply: the batch's statistics, of channels that come before large planes."""
        is_plain = type(self).compute is BatchNormalizing.compute and not self.output_mean_var
        return is_plain and self.uses_batch and self.axis == 1 and prod(data.shape[2:]) >= 16

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        if out[0] is None or not self._is_by_plane(inputs[0]):
            return None
        return large_kernel(lambda: plane_kernels.batch_norm, context, *inputs[:3], self, *out)

    def bind_gradient(self, g: Given, out: Sequence[Array]) -> BoundCall | None:
        if not (self._is_by_plane(g.x) and g.wanted[0]):
            return None
        kept = g.x, g.inputs[1], *g.outputs[1:]
        return large_kernel(lambda: plane_kernels.batch_norm_gradient, g.context, g.dy, *kept, self, *out[:3])

    def _gradients(self, g: Given, dy: Array) -> Array:
        rank = len(g.x.shape)
        axes = _other_axes(self.axis, rank)
        wants_gamma = g.wanted[1] and not self.fix_gamma
        dx = dgamma = normal = None
        if g.wanted[0] or wants_gamma:
            if self.uses_batch:
                _, centred, var = _moments(g.x, axes)
            else:
                centred = g.x - _along(g.inputs[3], self.axis, rank) if wants_gamma else None
                var = _along(g.inputs[4], self.axis, rank)
            inverse_std = 1 / np.sqrt(var + self.eps)
            normal = None if centred is None else centred * inverse_std
        if g.wanted[0]:
            scale = inverse_std if self.fix_gamma else inverse_std * _along(g.inputs[1], self.axis, rank)
            dx = (_through_moments(dy, normal, axes) if self.uses_batch else dy) * scale
            if self.uses_batch and self.output_mean_var:
                dmean, dvar = (_along(each, self.axis, rank) for each in g.dys[1:])
                dvar = -dvar * inverse_std**3 if self.var_is_inverse_std else 2 * dvar
                dx = dx + (dmean + dvar * centred) / prod(g.x.shape[axis] for axis in axes)
        if wants_gamma:
            dgamma = np.sum(dy * normal, axis=axes)
        return dx, dgamma, np.sum(dy, axis=axes) if g.wanted[2] else None


class BatchNorm(BatchNormalizing, name="BatchNorm", aliases=["_npx_batch_norm", "CuDNNBatchNorm"]):
    axis: int = 1

    hints = ["cudnn_off", "mkldnn_off", "min_calib_range", "max_calib_range"]
    var_is_inverse_std = True


class BatchNormV1(BatchNormalizing, name="BatchNorm_v1"):
    pass


class SyncBatchNorm(BatchNormalizing, name="_contrib_SyncBatchNorm", aliases=["_npx_sync_batch_norm"]):
    """On one device there is nothing to synchronise."""

    hints = ["ndev", "key"]


class BatchNormWithReLU(BatchNorm, name="_contrib_BatchNormWithReLU", aliases=["_npx_batch_norm_with_relu"]):
    def prepare(self) -> None:
        """oneDNN's partitioner writes this operator without attributes, and leaves the original in a subgraph."""
        for inner in (op for graph in self.subgraphs for op in graph.ops if isinstance(op, BatchNorm)):
            for key in self.attributes().keys() - self.text.keys():
                setattr(self, key, getattr(inner, key))
        super().prepare()

    def mode_changed(self) -> None:
        super().mode_changed()
        self.keeps = [*self.keeps, "output"]
        self.keeps_for = {name: [*kept, "output"] for name, kept in self.keeps_for.items()}

    def compute(self, data: Array, gamma: Array, beta: Array, moving_mean: Array, moving_var: Array) -> Array:
        output, *moments = super().compute(data, gamma, beta, moving_mean, moving_var)
        return np.maximum(output, 0), *moments

    def gradient(self, g: Given) -> Array:
        return self._gradients(g, np.where(g.y > 0, g.dy, 0))


class LayerNorm(Op, name="LayerNorm", aliases=["_npx_layer_norm"]):
    axis: int = -1
    eps: float = attr(1e-5, min=0)
    output_mean_var: bool = False

    inputs = ["data", "gamma", "beta"]
    outputs = ["output", "mean", "std"]
    inplace = [(0, 0)]
    gradient_inplace = True
    keeps = ["data", "gamma", "mean", "std"]
    keeps_for = {"beta": []}

    def prepare(self) -> None:
        self.hidden_outputs = 0 if self.output_mean_var else 2

    def infer_shape(self, s: ShapeScope) -> None:
        if (data := _infer_channels(s, self.axis, (1, 2), ())) is not None:
            moments = tuple(1 if index == self.axis % len(data) else size for index, size in enumerate(data))
            s.output(moments, 1)
            s.output(moments, 2)

    def mixed_axes(self, rank: int) -> Sequence[int]:
        return [self.axis % rank]

    def compute(self, data: Array, gamma: Array, beta: Array) -> Array:
        mean, centred, var = _moments(data, (self.axis,))
        std = np.sqrt(var + self.eps)
        return centred / std * _along(gamma, self.axis, data.ndim) + _along(beta, self.axis, data.ndim), mean, std

    def _is_by_row(self, data: Array) -> bool:
        return self.axis in (-1, len(data.shape) - 1) and not self.output_mean_var

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        if out[0] is None or not self._is_by_row(inputs[0]):
            return None
        return large_kernel(lambda: row_kernels.layer_norm, context, *inputs, self.eps, *out)

    def bind_gradient(self, g: Given, out: Sequence[Array]) -> BoundCall | None:
        if not (self._is_by_row(g.x) and (g.wanted[0] or g.wanted[1])):
            return None
        return large_kernel(
            lambda: row_kernels.layer_norm_gradient, g.context, g.dy, *g.inputs[:2], *g.outputs[1:], *out
        )

    def gradient(self, g: Given) -> Array:
        rank = len(g.x.shape)
        axis = self.axis % rank
        others = _other_axes(self.axis, rank)
        dx = dgamma = None
        if g.wanted[0] or g.wanted[1]:
            _, centred, var = _moments(g.x, (axis,))
            std = np.sqrt(var + self.eps)
            normal = centred / std
            dgamma = np.sum(g.dy * normal, axis=others) if g.wanted[1] else None
        if g.wanted[0]:
            dx = _through_moments(g.dy * _along(g.inputs[1], axis, rank), normal, (axis,)) / std
            if self.output_mean_var:
                dx = dx + (g.dys[1] + g.dys[2] * normal) / g.x.shape[axis]
        return dx, dgamma, np.sum(g.dy, axis=others) if g.wanted[2] else None
