"""Moving the channels of a batch of images to the last axis, and back."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mxdc.arrays import Array
from mxdc.ir.shapes import Shape
from mxdc.ops.base.context import Given
from mxdc.ops.tuned.steps import Steps, Tuned, spans

_FEW_CHANNELS = 8


def _move(steps: Steps, first: Array, last: Array, to_last: bool) -> None:
    batch, channels = first.shape[:2]
    first = first.reshape(batch, channels, -1)
    last = last.reshape(batch, -1, channels).swapaxes(1, 2)
    source, target = (first, last) if to_last else (last, first)
    count = steps.lane_count(first.size)
    # In strips, so that the side that is walked across its rows stays in the cache.
    strips = spans(first.shape[2], -(-first.shape[2] // max(64, 8192 // channels)))
    for lane, parts in steps.lanes(strips, count):
        if to_last and channels <= _FEW_CHANNELS:  # numpy would make them its inner loop
            for channel in range(channels):
                index = (slice(None), channel, slice(parts[0].start, parts[-1].stop))
                lane.add(np.copyto, target[index], source[index])
            continue
        for part in parts:
            lane.add(np.copyto, target[..., part], source[..., part])


class MoveChannels(Tuned):
    name = "_move_channels"
    rearranges = True

    def __init__(self, to_last: bool, shape: Shape) -> None:
        """`shape` is channels first."""
        self.to_last = to_last
        self.spelling = "_to_channels_last" if to_last else "_to_channels_first"
        self.backward_name = f"_backward{self.spelling}"
        self.view = shape[1] == 1 or shape[2:] == (1, 1)

    def output_shape(self, data: Shape) -> Shape:
        return (data[0], *data[2:], data[1]) if self.to_last else (data[0], data[3], *data[1:3])

    def forward(self, steps: Steps, inputs: Sequence[Array], out: Sequence[Array]) -> None:
        first, last = (inputs[0], out[0]) if self.to_last else (out[0], inputs[0])
        _move(steps, first, last, self.to_last)

    def backward(self, steps: Steps, g: Given, out: Sequence[Array]) -> None:
        first, last = (out[0], g.dy) if self.to_last else (g.dy, out[0])
        _move(steps, first, last, not self.to_last)
