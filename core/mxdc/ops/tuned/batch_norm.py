"""Batch normalisation over the last axis, with a residual sum and a ReLU or clip fused in."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mxdc.arrays import Array
from mxdc.ir.shapes import Shape
from mxdc.ops.base.context import Given
from mxdc.ops.nn.normalization import BatchNormalizing
from mxdc.ops.tuned.finish import UNBOUNDED, Bounds, Finish
from mxdc.ops.tuned.steps import Steps, Tuned, longest, row_blocks, shaped

_PIVOT_ROWS = 61  # prime, so that the sample does not fall into one column of an image


def _terms(gamma: Array, beta: Array, mean: Array, inverse_std: Array, scale: Array, shift: Array) -> None:
    np.multiply(inverse_std, 1 if gamma is None else gamma, scale)
    np.subtract(beta, mean * scale, shift)


class ScaleAndShift(Tuned):
    """The two vectors that a BatchNorm in prediction mode reduces to, after an optional bias."""

    name = spelling = "_batch_norm_terms"
    outputs = ["scale", "shift"]
    lays_out_weights = True

    def __init__(self, norm: BatchNormalizing, biased: bool) -> None:
        self.norm = norm
        self.text = {"eps": repr(norm.eps), "fix_gamma": repr(norm.fix_gamma)}  # equal texts share their results
        self.inputs = [*norm.inputs[1:], "bias"] if biased else norm.inputs[1:]

    def output_shape(self, gamma: Shape, *_: Shape) -> list[Shape]:
        return [gamma, gamma]

    def forward(self, steps: Steps, inputs: Sequence[Array], out: Sequence[Array]) -> None:
        gamma, beta, mean, var, *bias = inputs

        def compute() -> None:
            centre = mean - bias[0] if bias else mean
            _terms(None if self.norm.fix_gamma else gamma, beta, centre, 1 / np.sqrt(var + self.norm.eps), *out)

        steps.add(compute)


class ScaledAndShifted(Tuned):
    """`clamp(data * scale + shift + residual)`: a predicting BatchNorm that follows no convolution."""

    name = spelling = "BatchNorm"

    def __init__(self, has_residual: bool, bounds: Bounds) -> None:
        self.bounds = bounds
        self.inputs = ["data", "scale", "shift"]
        self.inplace = [(0, 0)]
        if has_residual:
            self.inputs.append("residual")
            self.inplace.append((3, 0))

    def output_shape(self, data: Shape, *_: Shape) -> Shape:
        return data

    def forward(self, steps: Steps, inputs: Sequence[Array], out: Sequence[Array]) -> None:
        data, scale, shift, *residual = inputs
        Finish(steps, out[0], scale, shift, residual[0] if residual else None, self.bounds).apply_to(steps, data)


class FusedBatchNorm(Tuned):
    """A BatchNorm with a gradient, from the batch's or the moving statistics. A residual allows only a ReLU."""

    name = spelling = "BatchNorm"
    outputs = ["output", "mean", "inverse_std"]
    hidden_outputs = 2
    gradient_inplace = True
    var_is_inverse_std = True
    new_states = BatchNormalizing.new_states
    state_momentum = BatchNormalizing.state_momentum

    def __init__(self, norm: BatchNormalizing, has_residual: bool, bounds: Bounds) -> None:
        self.eps = norm.eps
        self.momentum = norm.momentum
        self.fix_gamma = norm.fix_gamma
        self.training = norm.training
        self.uses_batch = norm.uses_batch
        self.has_residual = has_residual
        self.bounds = bounds
        self.inputs = list(norm.inputs)
        self.inplace = [(0, 0)]
        if has_residual:
            self.inputs.append("residual")
            self.inplace.append((5, 0))
        self.keeps = ["data", "gamma", "beta", "mean", "inverse_std"]
        if has_residual and bounds != UNBOUNDED:
            self.keeps.append("output")

    def output_shape(self, data: Shape, gamma: Shape, *_: Shape) -> list[Shape]:
        return [data, gamma, gamma]

    def forward(self, steps: Steps, inputs: Sequence[Array], out: Sequence[Array]) -> None:
        data, gamma, beta, moving_mean, moving_var, *residual = inputs
        channels = data.shape[-1]
        mean, inverse_std = (steps.scratch(channels) if each is None else each for each in out[1:])
        if self.uses_batch:
            self._moments(steps, data.reshape(-1, channels), mean, inverse_std)
        else:
            steps.add(np.copyto, mean, moving_mean)
            steps.add(lambda: np.divide(1, np.sqrt(moving_var + self.eps), inverse_std))
        if out[0] is not None:
            scale, shift = steps.scratch(2, channels)
            steps.add(_terms, None if self.fix_gamma else gamma, beta, mean, inverse_std, scale, shift)
            Finish(steps, out[0], scale, shift, residual[0] if residual else None, self.bounds).apply_to(steps, data)

    def _moments(self, steps: Steps, data: Array, mean: Array, inverse_std: Array) -> None:
        """Compute both moments in one pass. Centring on a rough mean avoids cancellation in the variance."""
        rows, channels = data.shape
        count = steps.lane_count(data.size)
        blocks = row_blocks(rows, channels, count)
        sums = steps.scratch(len(blocks), 2, channels)
        pivot = steps.scratch(channels)
        sample = data[:: max(1, rows // _PIVOT_ROWS)]
        steps.add(lambda: np.add(np.mean(sample - data[0], axis=0), data[0], pivot))
        pattern = steps.repeated(pivot, rows)
        for lane, numbered in steps.lanes(list(enumerate(blocks))[::-1], count):  # the last are still in the cache
            spare = lane.scratch(longest(blocks), channels)
            for index, part in numbered:
                centred = shaped(spare, *data[part].shape)
                lane.along(np.subtract, data[part], pattern, centred)
                lane.column_sums(centred, sums[index, 0])
                lane.add(np.square, centred, centred)
                lane.column_sums(centred, sums[index, 1])

        def conclude() -> None:
            offset, squares = sums.sum(axis=0, dtype=np.float64) / rows
            mean[:] = pivot + offset
            inverse_std[:] = 1 / np.sqrt(np.maximum(squares - offset * offset, 0) + self.eps)

        steps.add(conclude)

    def backward(self, steps: Steps, g: Given, out: Sequence[Array]) -> None:
        channels = g.x.shape[-1]
        data, dy = g.x.reshape(-1, channels), g.dy.reshape(-1, channels)
        dx, dgamma, dbeta = out[:3]
        gamma = None if self.fix_gamma else g.inputs[1]
        mean, inverse_std = g.outputs[1:]
        rows = len(data)
        scale, shift, of_data, constant = steps.scratch(4, channels)
        steps.add(_terms, gamma, g.inputs[2], mean, inverse_std, scale, shift)
        scales = steps.repeated(scale, rows)

        # The first pass leaves dy, with zeros where the bounds held, in a gradient that the second pass reads.
        to_residual = out[5] if self.has_residual else None
        passed: Array = next((each.reshape(dy.shape) for each in (to_residual, dx) if each is not None), None)
        if self.bounds == UNBOUNDED:
            if to_residual is not None:
                steps.add(np.copyto, to_residual, g.dy)
            passed = dy
        shifts = steps.repeated(shift, rows)
        count = steps.lane_count(data.size * 2)
        blocks = row_blocks(rows, 2 * channels, count)
        sums = steps.scratch(len(blocks), 2, channels)
        for lane, numbered in steps.lanes(list(enumerate(blocks)), count):
            spare = lane.scratch(2, longest(blocks), channels)
            flags = lane.scratch(2, longest(blocks), channels, dtype="bool")
            for index, part in numbered:
                size = part.stop - part.start
                work = spare[0, :size]
                masked = spare[1, :size] if passed is None else passed[part]
                if self.bounds != UNBOUNDED:
                    if not self.has_residual:  # the same arithmetic as the forward pass, so the output need not be kept
                        lane.along(np.multiply, data[part], scales, work)
                        lane.along(np.add, work, shifts, work)
                    values = g.y.reshape(dy.shape)[part] if self.has_residual else work
                    self.bounds.mask(lane, values, flags[:, :size], work)
                    lane.add(np.multiply, dy[part], work, masked)
                lane.column_sums(masked, sums[index, 0])
                lane.add(np.multiply, masked, data[part], work)
                lane.column_sums(work, sums[index, 1])

        def conclude() -> None:
            total, with_data = sums.sum(axis=0, dtype=np.float64)
            with_normal = (with_data - mean * total) * inverse_std
            if dbeta is not None:
                dbeta[:] = total
            if dgamma is not None:
                dgamma[:] = 0 if self.fix_gamma else with_normal
            of_data[:] = with_normal * inverse_std / -rows
            constant[:] = total / -rows - of_data * mean.astype(np.float64)

        steps.add(conclude)
        if dx is None:
            return
        dx = dx.reshape(dy.shape)
        of_datas = steps.repeated(of_data, rows)
        constants = steps.repeated(constant, rows)
        for lane, parts in steps.lanes(blocks[::-1], count):  # the last blocks are still in the cache
            spare = lane.scratch(longest(blocks), channels)
            for part in parts:
                source = passed[part]
                if self.uses_batch:
                    work = spare[: len(source)]
                    lane.along(np.multiply, data[part], of_datas, work)
                    lane.along(np.add, work, constants, work)
                    lane.add(np.add, work, source, work)
                    source = work
                lane.along(np.multiply, source, scales, dx[part])
