"""LeakyReLU, and the other activations that MXNet files under that name."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from math import pi, sqrt
from typing import Final, Literal

from mxdc.arrays import Array, Spec, spec_of
from mxdc.ir.shapes import UNKNOWN, Shape, merge_shapes, shape_text
from mxdc.lazy import np, scipy_special
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.op import BoundCall, Op
from mxdc.ops.base.parallel import ParallelAxis, broadcast_axes
from mxdc.ops.base.scope import OpError, ShapeScope
from mxdc.ops.common.axes import sum_to

SELU_ALPHA: Final = 1.6732632423543772
SELU_SCALE: Final = 1.0507009873554805
# A minimax fit, highest power first: the normal distribution function is (1 + tanh(x * P(x * x))) / 2 to within the
# rounding of float32. numpy's tanh is vectorised, and several times faster than scipy's erf.
# Beyond the fitted range it keeps rising, so the result stays at 0 and 1.
_CDF_POLYNOMIAL: Final = (
    1.668871251e-09, -1.289191518e-07, 3.918907720e-06, -5.502544646e-05,
    -3.337778567e-05, 3.633397848e-02, 7.978846427e-01,
)  # fmt: skip
_BLOCK: Final = 1 << 16  # values that stay in the cache through all the steps
_CDF_SCRATCH: Final = (Spec((_BLOCK,), "float32"),) * 2


def slope_shape(gamma: Shape, data: Shape) -> Shape:
    """How PReLU's slopes line up with the data: with its first two axes, the channels if possible."""
    spare = len(data) - len(gamma)
    starts = (0,) if spare == 0 else range(min(len(data), 2) - len(gamma), -1, -1)
    for start in starts:
        lined_up = (1,) * start + gamma + (1,) * (spare - start)
        if merge_shapes(tuple(UNKNOWN if size == 1 else size for size in lined_up), data) is not None:
            return lined_up
    raise OpError(f"its slopes `gamma` are {shape_text(gamma)}, which does not fit the channels of {shape_text(data)}")


def _normal_cdf(x: Array) -> Array:
    return 0.5 + 0.5 * scipy_special.erf(x * sqrt(0.5))


def _cdf_by_block(x: Array, scratch: Sequence[Array]) -> Iterator[tuple[slice, Array]]:
    """`_normal_cdf` of a flat float32 array, a block at a time."""
    for start in range(0, x.size, _BLOCK):
        block = slice(start, start + _BLOCK)
        square, cdf = (buffer[: x[block].size] for buffer in scratch)
        np.square(x[block], out=square)
        np.multiply(square, _CDF_POLYNOMIAL[0], out=cdf)
        for coefficient in _CDF_POLYNOMIAL[1:-1]:
            cdf += coefficient
            cdf *= square
        cdf += _CDF_POLYNOMIAL[-1]
        cdf *= x[block]
        np.tanh(cdf, out=cdf)
        cdf += 1
        cdf *= 0.5
        yield block, cdf


def _gelu_into(x: Array, y: Array, scratch: Sequence[Array]) -> None:
    for block, cdf in _cdf_by_block(x, scratch):
        np.multiply(x[block], cdf, out=y[block])


def _gelu_gradient_into(x: Array, dy: Array, dx: Array, scratch: Sequence[Array]) -> None:
    for block, cdf in _cdf_by_block(x, scratch):
        density = scratch[0][: len(cdf)]  # it still holds the squares
        density *= -0.5
        np.exp(density, out=density)
        density *= x[block]
        density *= 1 / sqrt(2 * pi)
        cdf += density
        np.multiply(dy[block], cdf, out=dx[block])


class LeakyReLU(Op, name="LeakyReLU", aliases=["_npx_leaky_relu"]):
    """Rectifiers with a fixed, learned or random slope below zero, and ELU, SELU and GELU."""

    act_type: Literal["elu", "gelu", "leaky", "prelu", "rrelu", "selu"] = "leaky"
    slope: float = 0.25
    lower_bound: float = 0.125
    upper_bound: float = 0.334

    keeps = ["inputs"]
    inplace = [(0, 0)]
    steady = True

    def prepare(self) -> None:
        self.inputs = ["data", "gamma"] if self.act_type == "prelu" else ["data"]
        self.modal = self.random = self.act_type == "rrelu"
        if self.act_type == "leaky" and self.slope >= 0:
            self.keeps = ["output"]  # it has the input's sign, and the next layer keeps it anyway

    def infer_shape(self, s: ShapeScope) -> None:
        data = s.same([0])
        if self.act_type == "prelu" and data is not None:
            gamma = s.inputs[1]
            if gamma is None:
                s.input(1, data[1:2] or data or (1,))
            else:
                slope_shape(gamma, data)

    def parallel_axes(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis]:
        if self.act_type != "prelu":
            return broadcast_axes(*inputs, *outputs)
        return [(axis, None, axis) for axis, size in enumerate(slope_shape(inputs[1], inputs[0])) if size == 1]

    @property
    def fixed_slope(self) -> float:
        """The slope when none is learned or drawn."""
        return (self.lower_bound + self.upper_bound) / 2 if self.act_type == "rrelu" else self.slope

    def _slopes(self, inputs: Sequence[Array], context: Context) -> Array:
        data = inputs[0]
        if self.act_type == "prelu":
            return inputs[1].reshape(slope_shape(inputs[1].shape, data.shape))
        if self.act_type == "leaky" or not self.training:
            return self.fixed_slope
        share = context.rng(self.stream).random(data.shape).astype(data.dtype)
        return self.lower_bound + share * (self.upper_bound - self.lower_bound)

    def _exponential_factors(self) -> tuple[float, float]:
        return (SELU_SCALE, SELU_SCALE * SELU_ALPHA) if self.act_type == "selu" else (1.0, self.slope)

    def evaluate(self, inputs: Sequence[Array], wanted: Sequence[bool], context: Context) -> Array:
        x = inputs[0]
        if self.act_type == "gelu":
            return x * _normal_cdf(x)
        if self.act_type in ("elu", "selu"):
            above, below = self._exponential_factors()
            return above * np.maximum(x, 0) + below * np.expm1(np.minimum(x, 0))
        return np.maximum(x, 0) + self._slopes(inputs, context) * np.minimum(x, 0)

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        x = inputs[0]
        y = out[0]
        if self.act_type == "gelu" and x.dtype == np.float32:
            return partial(_gelu_into, x.reshape(-1), y.reshape(-1), context.scratch(*_CDF_SCRATCH))
        if self.act_type != "leaky" or not 0 < self.slope <= 1 or x.dtype.kind != "f":
            return None
        (scaled,) = context.scratch(spec_of(x))
        return lambda: np.maximum(x, np.multiply(x, self.slope, out=scaled), out=y)

    def bind_gradient(self, g: Given, out: Sequence[Array]) -> BoundCall | None:
        if self.act_type != "gelu" or g.x.dtype != np.float32:
            return None
        x, dy, dx = (values.reshape(-1) for values in (g.x, g.dy, out[0]))
        return partial(_gelu_gradient_into, x, dy, dx, g.context.scratch(*_CDF_SCRATCH))

    def gradient(self, g: Given) -> Array:
        x = g.y if self.keeps == ["output"] else g.x
        if self.act_type == "gelu":
            return g.dy * (_normal_cdf(x) + x * np.exp(-0.5 * x * x) / sqrt(2 * pi))
        if self.act_type in ("elu", "selu"):
            above, below = self._exponential_factors()
            return g.dy * np.where(x > 0, above, below * np.exp(np.minimum(x, 0)))
        slopes = self._slopes(g.inputs, g.context)
        dx = np.where(x > 0, g.dy, g.dy * slopes) if g.wanted[0] else None
        if self.act_type != "prelu" or not g.wanted[1]:
            return (dx,)
        return dx, sum_to(g.dy * np.minimum(x, 0), slopes.shape).reshape(g.inputs[1].shape)
