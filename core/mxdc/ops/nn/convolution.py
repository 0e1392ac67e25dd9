"""Convolution and its transpose, with plain kernels: one sample's windows as columns, then a matrix product.

The output, the data gradient and the weight gradient are the three partial derivatives ("faces") of one trilinear form,
so the gradient of each is made of the other two.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import Literal, TypeVar, cast

from mxdc.arrays import Array
from mxdc.ir.graph import Dialect
from mxdc.ir.shapes import UNKNOWN, Shape, shape_text
from mxdc.lazy import np
from mxdc.ops.base.attributes import Ints, attr
from mxdc.ops.base.context import Context, Given, invoke
from mxdc.ops.base.op import BoundCall, Op
from mxdc.ops.base.scope import OpError, ShapeScope
from mxdc.ops.common.kernels import as_items
from mxdc.ops.common.ties import restore_ties
from mxdc.ops.common.windows import (
    Window,
    from_channels_first,
    is_channels_last,
    join_shape,
    per_axis,
    split_shape,
    to_channels_first,
)

Face = TypeVar("Face", bound="Convolving")


def _columns(data: Array, window: Window, counts: Shape, groups: int) -> Iterator[Array]:
    """Yield each sample of (batch, channels, *sizes) as (groups, channels of a group x taps, windows)."""
    sizes = data.shape[2:]
    shape = groups, data.shape[1] // groups * prod(window.kernel), prod(counts)
    if prod(window.kernel) == 1 and counts == sizes and not any(window.pad):
        yield from data.reshape(len(data), *shape)
        return
    # One frame and one set of columns serve all samples, and stay in the cache.
    frame = np.zeros((data.shape[1], *window.extent(sizes, counts)), data.dtype)
    inside = frame[window.interior(sizes)]
    source = _windows(frame, window, counts)
    target = np.empty(source.shape, data.dtype)
    columns = target.reshape(shape)
    if window.stride[-1] == 1 and source.size:
        source, target = as_items(source), as_items(target)
    for sample in data:
        np.copyto(inside, sample)
        np.copyto(target, source)
        yield columns


def _windows(frame: Array, window: Window, counts: Shape) -> Array:
    """A view of one padded sample as (channels, *kernel, *counts)."""
    steps = frame.strides[1:]
    within = [step * gap for step, gap in zip(steps, window.dilate, strict=True)]
    between = [step * stride for step, stride in zip(steps, window.stride, strict=True)]
    return np.lib.stride_tricks.as_strided(
        frame, (len(frame), *window.kernel, *counts), (frame.strides[0], *within, *between), writeable=False
    )


def _grouped(array: Array, groups: int) -> Array:
    return array.reshape(groups, len(array) // groups, prod(array.shape[1:]))


def _products(data: Array, weight: Array, window: Window, groups: int, counts: Shape, out: Array = None) -> Array:
    output = np.empty((len(data), len(weight), *counts), data.dtype) if out is None else out
    filters = _grouped(weight, groups)
    results = output.reshape(len(data), *filters.shape[:2], prod(counts))
    for columns, result in zip(_columns(data, window, counts, groups), results, strict=True):
        np.matmul(filters, columns, result)
    return output


def convolve(data: Array, weight: Array, window: Window, groups: int, out: Array = None) -> Array:
    """Channels come first in these three functions."""
    output = _products(data, weight, window, groups, window.counts(data.shape[2:]), out)
    restore_ties(np.moveaxis(data, 1, -1), window, np.moveaxis(output, 1, -1))
    return output


def data_gradient(dy: Array, weight: Array, window: Window, groups: int, sizes: Shape) -> Array:
    counts = dy.shape[2:]
    channels = weight.shape[1] * groups
    mirrored = window.mirrored()
    if mirrored is not None and (len(weight) <= 2 * channels or prod(window.kernel) == 1):  # else too many to copy
        by_group = weight.reshape(groups, len(weight) // groups, *weight.shape[1:]).swapaxes(1, 2)
        filters = np.flip(by_group, tuple(range(3, by_group.ndim))).reshape(channels, *by_group.shape[2:])
        return _products(dy, np.ascontiguousarray(filters), mirrored, groups, sizes)
    frames = np.zeros((len(dy), channels, *window.extent(sizes, counts)), dy.dtype)
    filters = _grouped(weight, groups).transpose(0, 2, 1)
    multiply = np.multiply if filters.shape[2] == 1 else np.matmul  # the BLAS takes no product of depth 1
    taps = list(window.taps(counts))
    for sample, frame in zip(dy, frames, strict=True):
        columns = multiply(filters, _grouped(sample, groups)).reshape(channels, len(taps), *counts)
        for index, tap in enumerate(taps):
            part = frame[tap]
            np.add(part, columns[:, index], part)
    return frames[window.interior(sizes)]


def weight_gradient(dy: Array, data: Array, window: Window, groups: int) -> Array:
    total = np.zeros((dy.shape[1], data.shape[1] // groups, *window.kernel), dy.dtype)
    filters = _grouped(total, groups)
    for columns, sample_dy in zip(_columns(data, window, dy.shape[2:], groups), dy, strict=True):
        filters += _grouped(sample_dy, groups) @ columns.transpose(0, 2, 1)
    return total


@lru_cache(maxsize=1024)
def _shared_face(
    face: type[Op], dialect: Dialect, window: Window, groups: int, layout: str | None, **more: object
) -> Op:
    return face.of(dialect, **window._asdict(), num_group=groups, layout=layout, **more)


class Convolving(Op):
    """The attributes that all faces share."""

    kernel: Ints = attr(min=1)
    stride: Ints = attr((), min=1)
    dilate: Ints = attr((), min=1)
    pad: Ints = attr((), min=0)
    num_group: int = attr(1, min=1)
    layout: Literal["NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"] | None = None

    hints = ["workspace", "cudnn_tune", "cudnn_off"]
    steady = True

    def prepare(self) -> None:
        self.window = Window.checked(self.kernel, self.stride, self.dilate, self.pad, self.layout)
        self.stride, self.dilate, self.pad = self.window[1:]
        self.channels_last = is_channels_last(self.layout)

    def split(self, shape: Shape) -> tuple[int, int, Shape]:
        return split_shape(shape, self.channels_last)

    def join(self, batch: int, channels: int, sizes: Shape) -> Shape:
        return join_shape(batch, channels, sizes, self.channels_last)

    def _face(self, face: type[Face], window: Window, **more: object) -> Face:
        return cast(Face, _shared_face(cast(type, face), self.dialect, window, self.num_group, self.layout, **more))

    def output_of(self, data: Array, weight: Array, window: Window) -> Array:
        return invoke(self._face(Convolution, window, num_filter=weight.shape[0], no_bias=True), data, weight)

    def data_gradient_of(self, dy: Array, weight: Array, data: Array, window: Window) -> Array:
        return invoke(self._face(DataGradient, window, sizes=self.split(data.shape)[2]), dy, weight)

    def weight_gradient_of(self, dy: Array, data: Array, window: Window) -> Array:
        return invoke(self._face(WeightGradient, window), dy, data)

    def first(self, array: Array) -> Array:
        return to_channels_first(array, self.channels_last)


def scale_filters(weight: Array, scale: Array, transposed: bool, groups: int = 1, channels_last: bool = False) -> Array:
    """Multiply each output channel of a dense or convolutional layer's weight by its scale."""
    ones = [1] * (weight.ndim - 1)
    if not transposed:
        return weight * scale.reshape(-1, *ones)
    lined_up = (groups, *ones, -1) if channels_last else (groups, 1, -1, *ones[1:])
    return (weight.reshape(groups, -1, *weight.shape[1:]) * scale.reshape(lined_up)).reshape(weight.shape)


class ConvolutionLayer(Convolving):
    num_filter: int = attr(min=1)
    no_bias: bool = False

    keeps = ["data", "weight"]
    keeps_for = {"data": ["weight"], "weight": ["data"], "bias": []}
    per_sample = ["data"]

    def prepare(self) -> None:
        super().prepare()
        self.inputs = ["data", "weight"] if self.no_bias else ["data", "weight", "bias"]
        if self.num_filter % self.num_group:
            raise OpError(f"its {self.num_filter} filters cannot be divided into {self.num_group} groups")

    def _data(self, s: ShapeScope) -> tuple[int, int, Shape]:
        if not self.no_bias:
            s.input(2, (self.num_filter,))
        rank = len(self.kernel) + 2
        data = s.inputs[0]
        if data is not None and len(data) != rank:
            raise OpError(
                f"its data has the shape {shape_text(data)}, but a {rank - 2}-d kernel needs {rank} dimensions"
            )
        batch, channels, sizes = self.split(s.rank(0, rank))
        if channels % self.num_group != 0:
            raise OpError(f"the {channels} channels of its data cannot be divided into {self.num_group} groups")
        return batch, channels, sizes

    def _biased(self, output: Array, bias: Array) -> Array:
        if bias is not None:
            output += bias.reshape(-1, *(1,) * len(self.kernel))
        return from_channels_first(output, self.channels_last)

    def _bias_gradient(self, g: Given) -> tuple[Array, ...]:
        if self.no_bias or not g.wanted[2]:
            return ()
        rank = len(self.kernel) + 2
        return (np.sum(g.dy, axis=tuple(range(rank - 1)) if self.channels_last else (0, *range(2, rank))),)


class Convolution(ConvolutionLayer, name="Convolution", aliases=["_npx_convolution"]):
    has_tuned_form = True

    def infer_shape(self, s: ShapeScope) -> None:
        batch, channels, sizes = self._data(s)
        weight = s.input(1, self.join(self.num_filter, channels // self.num_group, self.kernel)) or ()
        batch, _, counts = self.split(s.output(self.join(batch, self.num_filter, self.window.counts(sizes))) or ())
        # With a larger stride, several sizes give the same count.
        sizes = tuple(
            count + span - 1 - 2 * pad if step == 1 else UNKNOWN
            for count, span, pad, step in zip(counts, self.window.span, self.pad, self.stride, strict=True)
        )
        s.input(0, self.join(batch, self.split(weight)[1] * self.num_group, sizes))

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return prod(outputs[0]) * prod(inputs[1][1:])

    def compute(self, data: Array, weight: Array, bias: Array = None) -> Array:
        return self._biased(convolve(self.first(data), self.first(weight), self.window, self.num_group), bias)

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        if self.channels_last:
            return None
        data, weight = inputs[:2]
        bias = None if self.no_bias else inputs[2]
        return lambda: self._biased(convolve(data, weight, self.window, self.num_group, out[0]), bias)

    def gradient(self, g: Given) -> Array:
        data, weight = g.inputs[:2]
        return (
            self.data_gradient_of(g.dy, weight, data, self.window) if g.wanted[0] else None,
            self.weight_gradient_of(g.dy, data, self.window) if g.wanted[1] else None,
            *self._bias_gradient(g),
        )


class ConvolutionV1(Convolution, name="Convolution_v1"):
    pass


class Deconvolution(ConvolutionLayer, name="Deconvolution", aliases=["_npx_deconvolution"]):
    no_bias: bool = True
    adj: Ints = attr((), min=0)
    target_shape: Ints = attr((), min=0)

    def prepare(self) -> None:
        super().prepare()
        self.adj = per_axis("adj", self.adj, len(self.kernel))
        if not any(self.target_shape):
            self.target_shape = ()
        per_axis("target_shape", self.target_shape, len(self.kernel))

    def _unpadded_sizes(self, counts: Shape) -> Shape:
        steps = zip(counts, self.stride, self.window.span, strict=True)
        return tuple((count - 1) * step + span for count, step, span in steps)

    def padding(self, counts: Shape) -> tuple[Window, Shape]:
        """Return the window and the output padding. `target_shape` overrides `pad` and `adj`, and needs `counts`."""
        if not self.target_shape:
            return self.window, self.adj
        full = self._unpadded_sizes(counts)
        spare = [size - target for size, target in zip(full, self.target_shape, strict=True)]
        if any(size < 0 for size in spare):
            target = shape_text(self.target_shape)
            raise OpError(f"its `target_shape` is {target}, but its data reaches only {shape_text(full)}")
        return self.window._replace(pad=tuple((size + 1) // 2 for size in spare)), tuple(size % 2 for size in spare)

    def geometry(self, counts: Shape) -> tuple[Window, Shape]:
        """Return the convolution that this transposes, and the output's sizes."""
        window, adj = self.padding(counts)
        full = self._unpadded_sizes(counts)
        if any(extra >= step for extra, step in zip(adj, self.stride, strict=True)):
            raise OpError(f"its `adj`, {shape_text(adj)}, must be less than its stride, {shape_text(self.stride)}")
        sizes = tuple(size - 2 * pad + extra for size, pad, extra in zip(full, window.pad, adj, strict=True))
        return window, self.target_shape or sizes

    def infer_shape(self, s: ShapeScope) -> None:
        batch, channels, counts = self._data(s)
        weight = s.input(1, self.join(channels, self.num_filter // self.num_group, self.kernel)) or ()
        batch, _, sizes = self.split(s.output(self.join(batch, self.num_filter, self.geometry(counts)[1])) or ())
        s.input(0, self.join(batch, weight[0], counts if self.target_shape else self.window.counts(sizes)))

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return prod(inputs[0]) * prod(inputs[1][1:])

    def compute(self, data: Array, weight: Array, bias: Array = None) -> Array:
        window, sizes = self.geometry(self.split(data.shape)[2])
        return self._biased(data_gradient(self.first(data), self.first(weight), window, self.num_group, sizes), bias)

    def gradient(self, g: Given) -> Array:
        data, weight = g.inputs[:2]
        window, _ = self.geometry(self.split(data.shape)[2])
        return (
            self.output_of(g.dy, weight, window) if g.wanted[0] else None,
            self.weight_gradient_of(data, g.dy, window) if g.wanted[1] else None,
            *self._bias_gradient(g),
        )


class DataGradient(Convolving, name="_convolution_data_gradient", internal=True):
    sizes: Ints = attr(min=0)  # of the convolution's data

    inputs = ["output_grad", "weight"]
    keeps = ["inputs"]
    keeps_for = {"output_grad": ["weight"], "weight": ["output_grad"]}

    def output_shape(self, dy: Shape, weight: Shape) -> Shape:
        return self.join(dy[0], self.split(weight)[1] * self.num_group, self.sizes)

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return prod(inputs[0]) * prod(inputs[1][1:])

    def compute(self, dy: Array, weight: Array) -> Array:
        result = data_gradient(self.first(dy), self.first(weight), self.window, self.num_group, self.sizes)
        return from_channels_first(result, self.channels_last)

    def gradient(self, g: Given) -> Array:
        dy, weight = g.inputs
        return (
            self.output_of(g.dy, weight, self.window) if g.wanted[0] else None,
            self.weight_gradient_of(dy, g.dy, self.window) if g.wanted[1] else None,
        )


class WeightGradient(Convolving, name="_convolution_weight_gradient", internal=True):
    inputs = ["output_grad", "data"]
    keeps = ["inputs"]
    keeps_for = {"output_grad": ["data"], "data": ["output_grad"]}

    def output_shape(self, dy: Shape, data: Shape) -> Shape:
        return self.join(self.split(dy)[1], self.split(data)[1] // self.num_group, self.kernel)

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return prod(inputs[0]) * prod(outputs[0][1:])

    def compute(self, dy: Array, data: Array) -> Array:
        result = weight_gradient(self.first(dy), self.first(data), self.window, self.num_group)
        return from_channels_first(result, self.channels_last)

    def gradient(self, g: Given) -> Array:
        dy, data = g.inputs
        return (
            self.output_of(data, g.dy, self.window) if g.wanted[0] else None,
            self.data_gradient_of(dy, g.dy, data, self.window) if g.wanted[1] else None,
        )
