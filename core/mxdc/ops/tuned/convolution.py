"""Channels-last 2-d convolution with what follows it fused in, and the layout of its filters."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from mxdc.arrays import Array, Spec
from mxdc.ir.shapes import Shape
from mxdc.ops.context import Given
from mxdc.ops.tuned import depthwise, direct, winograd
from mxdc.ops.tuned.finish import UNBOUNDED, Bounds, Finish
from mxdc.ops.tuned.products import in_panels, panel_count, product_time
from mxdc.ops.tuned.rows import sum_rows
from mxdc.ops.tuned.steps import Steps, Tuned
from mxdc.ops.windows import Window


class Method(NamedTuple):
    """How one convolution is computed. The filters are a stack of matrices, one for each group or Winograd point."""

    window: Window
    groups: int
    weight: Shape  # channels first
    patch: int = 0  # the size of Winograd's output patch, or 0
    panels: int = 0  # 0 keeps each matrix as (filters, depth); otherwise it is (panels, depth, filters of a panel)
    taps_last: bool = False  # the depth is in the weight's own order, and the windows are copied to match it

    @staticmethod
    def choose(window: Window, groups: int, data: Shape, weight: Shape, prepared: bool) -> Method:
        """The quickest by estimate. `data` is channels last; `prepared` filters are laid out once for many calls."""
        channels, depth = weight[:2]
        height, width = window.counts(data[1:3])
        rows, taps = data[0] * height * width, prod(window.kernel)
        method = Method(window, groups, weight)
        if groups == 1 and window[:3] == ((3, 3), (1, 1), (1, 1)):
            layout = 0 if prepared else depth * channels
            times = {
                0: product_time(rows, taps * depth, channels) + taps * (rows * depth * 0.2 + min(layout, rows * depth))
            }
            for size in winograd.PATCH_SIZES:
                times[size] = winograd.estimated_time(size, data[0], height, width, depth, channels)
                times[size] += layout * (size + 2) ** 2
            method = method._replace(patch=min(times, key=times.__getitem__))
        rows = method.rows((data[0], height, width))
        _, filters, depth = method.matrices
        if not (prepared or method.patch or method.is_depthwise):  # reorder whichever operand is smaller
            return method._replace(taps_last=taps == 1 or rows < filters)
        return method._replace(panels=panel_count(rows, depth, filters)) if prepared else method

    def rows(self, output: Shape) -> int:
        """How many rows each filter matrix meets, given the channels-last output's shape."""
        patch = self.patch or 1
        return output[0] * -(-output[1] // patch) * -(-output[2] // patch)

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.weight[0] > 1 and self.weight[1] == 1

    @property
    def matrices(self) -> Shape:
        if self.patch:
            return (self.patch + 2) ** 2, *self.weight[:2]
        return self.groups, self.weight[0] // self.groups, prod(self.weight[1:])

    @property
    def filter_shape(self) -> Shape:
        if self.is_depthwise:
            return *self.window.kernel, self.groups
        count, filters, depth = self.matrices
        return (count, self.panels, depth, filters // self.panels) if self.panels else self.matrices

    @property
    def label(self) -> str:
        if self.patch:
            return f"Winograd {self.patch}x{self.patch}"
        return "depthwise" if self.is_depthwise else "1x1" if self.window.kernel == (1, 1) else "im2col"


class PackFilters(Tuned):
    """A (filters, channels, height, width) weight in a method's layout, optionally with each filter scaled."""

    name = spelling = "_pack_filters"
    prepares = True

    def __init__(self, method: Method, scaled: bool = False) -> None:
        self.method = method
        self.inputs = ["weight", "scale"][: 1 + scaled]

    def output_shape(self, *_: Shape) -> Shape:
        return self.method.filter_shape

    def forward(self, steps: Steps, inputs: Sequence[Array], out: Sequence[Array]) -> None:
        method, weight = self.method, inputs[0]
        if len(inputs) > 1:
            weight = steps.scratch(*weight.shape)
            steps.add(np.multiply, inputs[0], inputs[1].reshape(-1, 1, 1, 1), weight)
        if method.is_depthwise:
            steps.add(np.copyto, out[0], weight[:, 0].transpose(1, 2, 0))
            return
        matrices = steps.scratch(*method.matrices) if method.panels else out[0]
        if method.patch:
            winograd.transform_filters(steps, weight, method.patch, matrices)
        else:
            steps.add(np.copyto, matrices.reshape(len(weight), *weight.shape[2:], -1), weight.transpose(0, 2, 3, 1))
        if method.panels:
            count, panels, depth, width = method.filter_shape
            steps.add(np.copyto, out[0], matrices.reshape(count, panels, width, depth).swapaxes(2, 3))

    def backward(self, steps: Steps, g: Given, out: Sequence[Array]) -> None:
        method, dw = self.method, out[0]
        assert not method.panels and len(self.inputs) == 1, "prepared filters get no gradient"
        if method.is_depthwise:
            steps.add(np.copyto, dw[:, 0], g.dy.transpose(2, 0, 1))
        elif method.patch:
            winograd.weight_gradient(steps, g.dy, method.patch, dw)
        else:
            steps.add(np.copyto, dw, g.dy.reshape(len(dw), *dw.shape[2:], -1).transpose(0, 3, 1, 2))


class FusedConvolution(Tuned):
    """`clamp(convolution * scale + bias + residual)`. With nothing but a bias, it has a gradient."""

    name = "Convolution"
    keeps = ["data", "weight"]
    keeps_for = {"data": ["weight"], "weight": ["data"], "bias": []}

    def __init__(self, method: Method, terms: Sequence[str] = (), bounds: Bounds = UNBOUNDED) -> None:
        self.method, self.bounds = method, bounds
        self.inputs = ["data", "weight", *terms]
        self.spelling = f"Convolution ({method.label})"
        self.backward_name = f"_backward_{self.spelling}"
        if "residual" in terms:
            self.inplace = [(self.inputs.index("residual"), 0)]

    def output_shape(self, data: Shape, *_: Shape) -> Shape:
        return data[0], *self.method.window.counts(data[1:3]), self.method.weight[0]

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        """Those of the convolution itself, although Winograd's method makes fewer."""
        return prod(outputs[0]) * prod(self.method.weight[1:])

    def forward(self, steps: Steps, inputs: Sequence[Array], out: Sequence[Array]) -> None:
        method, (data, filters), named = self.method, inputs[:2], dict(zip(self.inputs, inputs, strict=True))
        finish = Finish(steps, out[0], named.get("scale"), named.get("bias"), named.get("residual"), self.bounds)
        if method.is_depthwise:
            depthwise.forward(steps, data, filters, method.window, finish)
            return
        if not method.panels:
            filters = in_panels(steps, filters.reshape(method.matrices).swapaxes(1, 2), method.rows(out[0].shape))
        if method.patch:
            winograd.forward(steps, data, filters, method.patch, method.window.pad, finish)
        else:
            direct.forward(steps, data, filters, method.window, method.taps_last, finish)

    def backward(self, steps: Steps, g: Given, out: Sequence[Array]) -> None:
        method, (data, filters), (dx, dw) = self.method, g.inputs[:2], out[:2]
        assert self.inputs[2:] in ([], ["bias"]) and self.bounds == UNBOUNDED and not method.panels
        if len(out) > 2 and out[2] is not None:
            sum_rows(steps, g.dy.reshape(-1, g.dy.shape[3]), out[2])
        if dx is None and dw is None:
            return
        if method.is_depthwise:
            depthwise.backward(steps, g.dy, data, filters, method.window, dx, dw)
            return
        filters = Spec(method.matrices, steps.dtype) if dx is None else filters.reshape(method.matrices)
        dw = None if dw is None else dw.reshape(method.matrices)
        if method.patch:
            winograd.backward(steps, g.dy, data, filters, method.patch, method.window.pad, dx, dw)
        else:
            direct.backward(steps, g.dy, data, filters, method.window, method.taps_last, dx, dw)
