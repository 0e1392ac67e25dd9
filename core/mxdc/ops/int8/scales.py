"""Quantized values are integer levels that travel with the range that they stand for. Level 0 is always zero.

Each int8 operator says once what it computes, in terms of an `Int8Arithmetic`. On numpy that is its kernel, and on the
values of an exporter it writes the operator out.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final, Literal, NamedTuple, TypeAlias

from mxdc.arrays import Array
from mxdc.lazy import np
from mxdc.ops.base.evaluation import evaluate_pure
from mxdc.ops.base.op import Op

Tensor: TypeAlias = Any  # an array, or an exporter's value

# The level that stands for the end of a range. MXNet's CPU builds use both tables.
WHOLE_LEVELS: Final = {"uint8": 255, "int8": 127, "int32": 2**31 - 1}
HALF_LEVELS: Final = {"uint8": 255.5, "int8": 127.5, "int32": 2**31 - 1}
_LEAST_REACH = 1e-20  # so that an empty range causes no division by zero


class Scale(NamedTuple):
    """The level `top` stands for `reach`, which has one value, or one for each row along the first axis."""

    reach: Tensor
    top: float

    @property
    def step(self) -> Tensor:
        return self.reach / self.top


class Ranged(NamedTuple):
    levels: Tensor
    low: Tensor
    high: Tensor


class Int8Arithmetic:
    """The numpy version. An exporter overrides every method down to `apply_all`. Ranges have the shape (1,)."""

    def number(self, value: float) -> Tensor:
        return np.array([value], np.float32)

    def larger(self, first: Tensor, second: Tensor) -> Tensor:
        return np.maximum(first, second)

    def largest(self, values: Tensor, by_row: bool = False) -> Tensor:
        rows = values.reshape(len(values) if by_row else 1, -1)
        return rows.max(1) if values.size else self.number(0)

    def real(self, levels: Tensor, scale: Scale) -> Tensor:
        return levels.astype(np.float32) * _by_row(scale.step, levels)

    def levels(self, values: Tensor, scale: Scale, dtype: str) -> Tensor:
        """Round to the nearest level, with ties to even."""
        limits = np.iinfo(dtype)
        nearest = np.rint(np.nan_to_num(values * _by_row(scale.top / scale.reach, values)))
        return np.clip(nearest, limits.min, limits.max, dtype=np.float64).astype(dtype)

    def apply_all(self, op: Op, *inputs: Tensor) -> Sequence[Tensor]:
        """The outputs of a float operator."""
        return evaluate_pure(op, inputs)

    def apply(self, op: Op, *inputs: Tensor) -> Tensor:
        return self.apply_all(op, *inputs)[0]

    def scale(self, low: Tensor, high: Tensor, top: float) -> Scale:
        return Scale(self.larger(self.larger(abs(low), abs(high)), self.number(_LEAST_REACH)), top)

    def scale_of(self, x: Ranged) -> Scale:
        return self.scale(x.low, x.high, HALF_LEVELS[str(x.levels.dtype)])

    def dequantized(self, x: Ranged) -> Tensor:
        return self.real(x.levels, self.scale_of(x))

    def quantized(self, values: Tensor, low: Tensor, high: Tensor, dtype: str) -> Ranged:
        return Ranged(self.levels(values, self.scale(low, high, HALF_LEVELS[dtype]), dtype), low, high)

    def accumulated(self, values: Tensor, factors: Sequence[Scale]) -> Ranged:
        """Sum the products of two factors' levels in int32. MXNet states their range as if by integer levels."""
        first, second = factors
        levels = self.levels(values, Scale(first.reach * second.reach, first.top * second.top), "int32")
        high = first.reach / int(first.top) * (second.reach / int(second.top)) * float(WHOLE_LEVELS["int32"])
        return Ranged(levels, -high, high)


def _by_row(numbers: Array, like: Array) -> Array:
    return numbers.reshape(-1, *[1] * (like.ndim - 1)) if like.ndim else numbers.reshape(())


class Quantizing(Op):
    """An operator with quantized inputs or outputs."""

    in_int8 = True
    gradient_kind: Literal["body", "zero"] = "zero"
    by_definition = True  # the ranges are handed through

    def through(self, numbers: Int8Arithmetic, *inputs: Tensor) -> Sequence[Tensor]:
        """Compute the outputs with the given arithmetic."""
        raise NotImplementedError

    def compute(self, *inputs: Array) -> Array:
        return tuple(self.through(Int8Arithmetic(), *inputs))

    def ranged_inputs(self) -> dict[int, int]:
        """Map each quantized input to the input that holds the low end of its range. The high end follows it."""
        return {}

    def operands(self, inputs: Sequence[Tensor]) -> dict[int, Ranged]:
        return {index: Ranged(inputs[index], *inputs[low : low + 2]) for index, low in self.ranged_inputs().items()}


class Calibrated(Quantizing):
    min_calib_range: float | None = None
    max_calib_range: float | None = None

    @property
    def calibration(self) -> tuple[float, float] | None:
        low = self.min_calib_range
        high = self.max_calib_range
        return None if low is None or high is None else (low, high)

    def calibrated_range(self, numbers: Int8Arithmetic) -> tuple[Tensor, Tensor]:
        assert self.calibration
        return numbers.number(self.calibration[0]), numbers.number(self.calibration[1])

    def range_of(self, numbers: Int8Arithmetic, values: Tensor) -> tuple[Tensor, Tensor]:
        if self.calibration:
            return self.calibrated_range(numbers)
        return -numbers.largest(-values), numbers.largest(values)
