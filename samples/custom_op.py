"""Two operators that MXNet does not have, for `--load samples/custom_op.py`."""

import numpy as np

from mxdc import UNKNOWN, Given, Op, OpError, ShapeScope, attr


class ChannelScale(Op, name="ChannelScale"):
    """Multiplies each group of channels by a learned weight, as an operator in a fork of MXNet might."""

    groups: int = attr(1, min=1)

    inputs = ["data", "weight"]
    keeps = ["data", "weight"]

    def infer_shape(self, s: ShapeScope) -> None:
        s.input(1, (self.groups,))
        s.output((UNKNOWN, UNKNOWN))
        _, channels = s.same(inputs=[0])
        if channels % self.groups != 0:  # false while the size is unknown
            raise OpError(f"its {channels} channels do not make {self.groups} equal groups")

    def grouped(self, values):
        return values.reshape(values.shape[0], self.groups, -1)

    def compute(self, data, weight):
        return (self.grouped(data) * weight[:, None]).reshape(data.shape)

    def gradient(self, g: Given):
        data, weight = g.inputs
        return self.compute(g.dy, weight), np.sum(self.grouped(g.dy * data), axis=(0, 2))


class SoftClip(Op, name="Custom:soft_clip"):
    """limit * tanh(x / limit), in place of a Python `CustomOp` that was registered as `soft_clip`."""

    limit: float = 1.0

    hints = ["op_type"]
    keeps = ["output"]

    def infer_shape(self, s: ShapeScope) -> None:
        s.same()

    def compute(self, data):
        return self.limit * np.tanh(data / self.limit)

    def gradient(self, g: Given):
        return g.dy * (1 - (g.y / self.limit) ** 2)
