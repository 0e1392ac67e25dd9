"""Channels-last 2-d convolution with what follows it fused in, and the layout of its filters."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from mxdc.arrays import Array, Spec
from mxdc.ir.shapes import Shape
from mxdc.ops.base.context import Given
from mxdc.ops.common.ties import restore_ties
from mxdc.ops.common.windows import Window
from mxdc.ops.tuned import depthwise, direct, winograd
from mxdc.ops.tuned.finish import UNBOUNDED, Bounds, Finish
from mxdc.ops.tuned.products import in_panels, panel_count, product_time
from mxdc.ops.tuned.rows import sum_rows
from mxdc.ops.tuned.steps import Steps, Tuned

_LEAST_WIDTH = 400  # measured: 64 channels pay from about 13 pixels a row, and 32 never do


class Method(NamedTuple):
    """How one convolution is computed. The filters are a stack of matrices, one for each group or Winograd point."""

    window: Window
    groups: int
    weight: Shape  # channels first
    patch: int = 0  # the size of Winograd's output patch, or 0
    panels: int = 0  # 0 keeps each matrix as (filters, depth); otherwise it is (panels, depth, filters of a panel)
    taps_last: bool = False  # the depth is in the weight's own order, and the windows are copied to match it

    @staticmethod
    def choose(window: Window, groups: int, data: Shape, weight: Shape, prepared: bool, exact: bool) -> Method:
        """Pick the method estimated fastest. `data` is channels last, and `prepared` filters are laid out only once."""
        height, width = window.counts(data[1:3])
        method = Method(window, groups, weight)
        if not exact:
            method = method._replace(patch=method.best_patch(data, prepared))
        rows = method.rows((data[0], height, width))
        _, filters, depth = method.matrices
        if not (prepared or method.patch or method.is_depthwise):  # reorder whichever operand is smaller
            return method._replace(taps_last=prod(window.kernel) == 1 or rows < filters)
        return method._replace(panels=panel_count(rows, depth, filters)) if prepared else method

    def best_patch(self, data: Shape, prepared: bool) -> int:
        """The size of the quickest of Winograd's patches, or 0 if the direct method is quicker."""
        if self.groups > 1 or self.window[:3] != ((3, 3), (1, 1), (1, 1)):
            return 0
        channels, depth = self.weight[:2]
        height, width = self.window.counts(data[1:3])
        rows = data[0] * height * width
        layout = 0 if prepared else depth * channels
        times = {0: product_time(rows, 9 * depth, channels) + 9 * (rows * depth * 0.2 + min(layout, rows * depth))}
        for size in winograd.PATCH_SIZES:
            times[size] = winograd.estimated_time(size, data[0], height, width, depth, channels)
            times[size] += layout * (size + 2) ** 2
        return min(times, key=times.__getitem__)

    def backward_patch(self, data: Shape) -> int:
        """As `best_patch`. The direct method copies one set of windows for both gradients, so narrow layers keep it."""
        channels, depth = self.weight[:2]
        is_wide = depth * channels / (depth + channels) * min(data[2], 16) > _LEAST_WIDTH
        return self.best_patch(data, prepared=False) if is_wide else 0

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
        if self.is_depthwise:
            return "depthwise"
        return "1x1" if self.window.kernel == (1, 1) else "im2col"


class PackFilters(Tuned):
    """A (filters, channels, height, width) weight in a method's layout, optionally with each filter scaled."""

    name = spelling = "_pack_filters"
    lays_out_weights = True

    def __init__(self, method: Method, scaled: bool = False) -> None:
        self.method = method
        self.text = {"patch": str(method.patch), "groups": str(method.groups)}  # with the output's shape, the layout
        self.inputs = ["weight", "scale"] if scaled else ["weight"]

    def output_shape(self, *_: Shape) -> Shape:
        return self.method.filter_shape

    def forward(self, steps: Steps, inputs: Sequence[Array], out: Sequence[Array]) -> None:
        method = self.method
        weight = inputs[0]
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
        method = self.method
        dw = out[0]
        assert not (method.panels or method.patch) and len(self.inputs) == 1, "prepared filters get no gradient"
        if method.is_depthwise:
            steps.add(np.copyto, dw[:, 0], g.dy.transpose(2, 0, 1))
        else:
            steps.add(np.copyto, dw, g.dy.reshape(len(dw), *dw.shape[2:], -1).transpose(0, 3, 1, 2))


class FusedConvolution(Tuned):
    """`clamp(convolution * scale + bias + residual)`. With nothing but a bias, it has a gradient.

    If it `keeps_ties`, equal windows give equal results. Then it takes no residual.
    """

    name = "Convolution"
    keeps = ["data", "weight"]
    keeps_for = {"data": ["weight"], "weight": ["data"], "bias": []}

    def __init__(self, method: Method, keeps_ties: bool, terms: Sequence[str] = (), bounds: Bounds = UNBOUNDED) -> None:
        self.method = method
        self.keeps_ties = keeps_ties
        self.bounds = bounds
        self.inputs = ["data", "weight", *terms]
        self.spelling = f"Convolution ({method.label})"
        self.backward_name = f"_backward_{self.spelling}"
        if "residual" in terms:
            self.inplace = [(self.inputs.index("residual"), 0)]

    def output_shape(self, data: Shape, *_: Shape) -> Shape:
        return data[0], *self.method.window.counts(data[1:3]), self.method.weight[0]

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        """Count those of the plain convolution, although Winograd's method makes fewer."""
        return prod(outputs[0]) * prod(self.method.weight[1:])

    def forward(self, steps: Steps, inputs: Sequence[Array], out: Sequence[Array]) -> None:
        method = self.method
        data, filters = inputs[:2]
        named = dict(zip(self.inputs, inputs, strict=True))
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
        if self.keeps_ties:
            steps.add(restore_ties, data, method.window, out[0])

    def _bias_gradient(self, steps: Steps, g: Given, out: Sequence[Array]) -> None:
        if len(out) > 2 and out[2] is not None:
            sum_rows(steps, g.dy.reshape(-1, g.dy.shape[3]), out[2])

    def backward(self, steps: Steps, g: Given, out: Sequence[Array]) -> None:
        method = self.method
        data, filters = g.inputs[:2]
        dx, dw = out[:2]
        assert self.inputs[2:] in ([], ["bias"]) and self.bounds == UNBOUNDED and not (method.panels or method.patch)
        self._bias_gradient(steps, g, out)
        if dx is None and dw is None:
            return
        if method.is_depthwise:
            depthwise.backward(steps, g.dy, data, filters, method.window, dx, dw)
            return
        filters = Spec(method.matrices, steps.dtype) if dx is None else filters.reshape(method.matrices)
        dw = None if dw is None else dw.reshape(method.matrices)
        direct.backward(steps, g.dy, data, filters, method.window, method.taps_last, dx, dw)


class WinogradBackward(FusedConvolution):
    """Exact forward, and by Winograd's method backward, where nothing branches on the rounding.

    The two want the filters in different layouts, so this takes the weight as it is.
    """

    def __init__(self, method: Method, keeps_ties: bool, patch: int, terms: Sequence[str]) -> None:
        super().__init__(method, keeps_ties, terms)
        self.backward_method = method._replace(patch=patch)
        self.backward_name = f"_backward_Convolution ({self.backward_method.label})"

    def forward(self, steps: Steps, inputs: Sequence[Array], out: Sequence[Array]) -> None:
        data, filters, *bias = inputs
        if not self.method.taps_last:
            packed = steps.scratch(*self.method.filter_shape)
            PackFilters(self.method).forward(steps, [filters], [packed])
            filters = packed
        super().forward(steps, [data, filters, *bias], out)

    def backward(self, steps: Steps, g: Given, out: Sequence[Array]) -> None:
        method = self.backward_method
        data, weight = g.inputs[:2]
        dx, dw = out[:2]
        self._bias_gradient(steps, g, out)
        if dx is None and dw is None:
            return
        filters = steps.scratch(*method.matrices)  # the transformed filters, and after them their gradient
        if dx is not None:
            winograd.transform_filters(steps, weight, method.patch, filters)
            winograd.data_gradient(steps, g.dy, filters, method.patch, method.window.pad, dx)
        if dw is not None:
            winograd.filter_gradient(steps, g.dy, data, method.patch, method.window.pad, filters)
            winograd.weight_gradient(steps, filters, method.patch, dw)
