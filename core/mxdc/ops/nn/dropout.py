"""Dropout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from mxdc.arrays import Array
from mxdc.lazy import np
from mxdc.ops.base.attributes import Ints, attr
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.op import Op
from mxdc.ops.base.scope import ShapeScope
from mxdc.ops.common.axes import axis_of


class Dropout(Op, name="Dropout", aliases=["_npx_dropout"]):
    """In training, zeroes values with probability `p` and scales up the rest. One draw serves all of `axes`."""

    p: float = attr(0.5, min=0, max=1)
    mode: Literal["always", "training"] = "training"
    axes: Ints = ()

    hints = ["cudnn_off"]
    modal = True
    random = True
    inplace = [(0, 0)]
    gradient_inplace = True
    steady = True
    pointwise = True

    def prepare(self) -> None:
        self.idle_in_prediction = self.mode != "always"
        self.mode_changed()

    def mode_changed(self) -> None:
        self.view = self.p == 0 or not (self.training or self.mode == "always")

    def infer_shape(self, s: ShapeScope) -> None:
        if (shape := s.same()) is not None:
            for axis in self.axes:
                axis_of(axis, len(shape))

    def _dropped(self, values: Array, context: Context) -> Array:
        """Backward draws the mask again, so that nothing is kept."""
        if self.view:
            return values
        shared = {axis % values.ndim for axis in self.axes}
        shape = tuple(1 if axis in shared else size for axis, size in enumerate(values.shape))
        stays = context.rng(self.stream).random(shape, np.float32) >= self.p
        return values * (stays * np.asarray(1 / (1 - self.p) if self.p < 1 else 0, values.dtype))

    def evaluate(self, inputs: Sequence[Array], wanted: Sequence[bool], context: Context) -> Array:
        return self._dropped(inputs[0], context)

    def gradient(self, g: Given) -> Array:
        return self._dropped(g.dy, g.context)
