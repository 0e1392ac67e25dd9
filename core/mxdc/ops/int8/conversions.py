"""Between floats and quantized values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal

from mxdc.arrays import Array
from mxdc.ir.shapes import Shape
from mxdc.lazy import np
from mxdc.ops.base.op import Domain
from mxdc.ops.base.parallel import ParallelAxis
from mxdc.ops.base.scope import OpError, Scope, ShapeScope
from mxdc.ops.int8.scales import HALF_LEVELS, WHOLE_LEVELS, Calibrated, Int8Arithmetic, Quantizing, Ranged, Tensor


def _to_bytes(numbers: Int8Arithmetic, x: Ranged, dtype: str, tops: Mapping[str, float]) -> Ranged:
    """`x` holds floats, and the range to keep of them."""
    scale = numbers.scale(x.low, x.high, tops[dtype])
    levels = numbers.levels(x.levels, scale, dtype)
    return Ranged(levels, x.low, x.high) if dtype == "uint8" else Ranged(levels, -scale.reach, scale.reach)


class RangeConversion(Quantizing):
    inputs = ["data", "min_range", "max_range"]
    outputs = ["output0", "output1", "output2"]
    accepts: ClassVar[Sequence[str]] = ("float32",)

    def result_dtype(self) -> str:
        raise NotImplementedError

    def infer_shape(self, s: ShapeScope) -> None:
        s.same([0], [0])
        for index in range(1, len(self.inputs)):
            s.input(index, (1,))
        for index in range(1, len(self.outputs)):
            s.output((1,), index)

    def parallel_axes(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis]:
        if isinstance(self, Calibrated) and not self.calibration:
            return []  # the range comes from all the values together
        return [
            (axis, *[None] * (len(inputs) - 1), axis, *[None] * (len(outputs) - 1)) for axis in range(len(inputs[0]))
        ]

    def infer_dtype(self, s: Scope[str]) -> None:
        if s.inputs[0] is None and self.accepts[0] != "float32":
            s.input(0, self.accepts[0])
        if s.inputs[0] not in (None, *self.accepts):
            raise OpError(f"its data is {s.inputs[0]}, but must be {' or '.join(self.accepts)}")
        for index in range(1, len(self.inputs)):
            s.input(index, "float32")
        for index in range(len(self.outputs)):
            s.output("float32" if index else self.result_dtype(), index)

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {1: range(-3, 0), 2: range(1, 4)} if len(shapes) > 1 else {}


class Quantize(RangeConversion, name="_contrib_quantize", aliases=["_npx_contrib_quantize"]):
    """Floats within a given range as bytes, and the range that those stand for."""

    out_type: Literal["int8", "uint8"] = "uint8"

    def result_dtype(self) -> str:
        return self.out_type

    def through(self, numbers: Int8Arithmetic, *inputs: Tensor) -> Sequence[Tensor]:
        return _to_bytes(numbers, Ranged(*inputs), self.out_type, WHOLE_LEVELS)


class ToBytes(Calibrated, RangeConversion):
    out_type: Literal["auto", "int8", "uint8"] = "int8"

    def result_dtype(self) -> str:
        if self.out_type != "auto":
            return self.out_type
        return "uint8" if self.calibration and self.calibration[0] >= 0 else "int8"


class QuantizeV2(ToBytes, name="_contrib_quantize_v2", aliases=["_npx_contrib_quantize_v2"]):
    """`_contrib_quantize` over a calibrated range, or that of the data. Bytes pass unchanged."""

    inputs = ["data"]
    accepts = ("float32", "int8", "uint8")

    def range_of_bytes(self, dtype: str) -> tuple[float, float]:
        top = HALF_LEVELS[dtype]
        return self.calibration or (0 if dtype == "uint8" else -top, top)

    def through(self, numbers: Int8Arithmetic, *inputs: Tensor) -> Sequence[Tensor]:
        (data,) = inputs
        if data.dtype != "float32":
            return data, *map(numbers.number, self.range_of_bytes(str(data.dtype)))
        return _to_bytes(numbers, Ranged(data, *self.range_of(numbers, data)), self.result_dtype(), HALF_LEVELS)


class Requantize(ToBytes, name="_contrib_requantize", aliases=["_npx_requantize"]):
    """Quantized int32 values as bytes."""

    accepts = ("int32",)

    def ranged_inputs(self) -> dict[int, int]:
        return {0: 1}

    def through(self, numbers: Int8Arithmetic, *inputs: Tensor) -> Sequence[Tensor]:
        values = numbers.dequantized(Ranged(*inputs))
        reach = numbers.scale(*self.range_of(numbers, values), 1).reach
        return _to_bytes(numbers, Ranged(values, numbers.number(0), reach), self.result_dtype(), WHOLE_LEVELS)


class Dequantize(RangeConversion, name="_contrib_dequantize"):
    """Quantized values as floats."""

    out_type: Literal["float32"] = "float32"

    outputs = ["output"]
    accepts = ("int8", "uint8")

    def result_dtype(self) -> str:
        return self.out_type

    def ranged_inputs(self) -> dict[int, int]:
        return {0: 1}

    def through(self, numbers: Int8Arithmetic, *inputs: Tensor) -> Sequence[Tensor]:
        return [numbers.dequantized(Ranged(*inputs))]


class QuantizeAsymmetric(Calibrated, RangeConversion, name="_contrib_quantize_asym"):
    """Values as uint8, with the scale and the shift that led there."""

    inputs = ["data"]
    outputs = ["output", "scale", "shift"]
    accepts = ("float32", "int8", "uint8")

    def result_dtype(self) -> str:
        return "uint8"

    def compute(self, *inputs: Array) -> Array:
        (data,) = inputs
        scale = np.float32(1)
        shift = np.float32(128 * (data.dtype == np.int8))
        if data.dtype.kind == "f":
            low, high = np.concatenate(self.range_of(Int8Arithmetic(), data))
            scale = np.float32(255 / (high - low))
            shift = np.float32(255 - high * scale)
        return np.nan_to_num(np.clip(data * scale + shift + 0.5, 0, 255)).astype(np.uint8), scale, shift
