"""Quantized values travel with the range that they stand for. Conversions run; integer layers are only inferred."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar, Final, Literal

from mxdc.arrays import Array
from mxdc.ir.shapes import Shape
from mxdc.lazy import np
from mxdc.ops.base.attributes import Attribute
from mxdc.ops.base.op import Domain, Op
from mxdc.ops.base.registry import create, find
from mxdc.ops.base.scope import OpError, Scope, ShapeScope

# The level that stands for the end of a range, as in MXNet's CPU builds, where level 0 is always zero.
_WHOLE_LEVELS: Final = {"uint8": 255, "int8": 127, "int32": 2**31 - 1}
_HALF_LEVELS: Final = {"uint8": 255.5, "int8": 127.5}


def _reach(low: Array, high: Array) -> Array:
    return np.max(np.abs(np.array([low, high], np.float32)))


def _quantized(values: Array, low: Array, high: Array, dtype: str, levels: Mapping[str, float]) -> Array:
    """The bytes, and the range that they stand for."""
    reach = _reach(low, high)
    limits = np.iinfo(dtype)
    scale = np.float32(levels[dtype]) / reach if reach else 0
    result = np.clip(np.rint(np.nan_to_num(values * scale)), limits.min, limits.max).astype(dtype)
    return result, *np.array((low, high) if dtype == "uint8" else (-reach, reach), np.float32).reshape(2, 1)


def _real(values: Array, low: Array, high: Array, levels: Mapping[str, float]) -> Array:
    return values.astype(np.float32) * (_reach(low, high) / np.float32(levels[values.dtype.name]))


class Calibrated(Op):
    min_calib_range: float | None = None
    max_calib_range: float | None = None

    @property
    def calibration(self) -> tuple[float, float] | None:
        low = self.min_calib_range
        high = self.max_calib_range
        return None if low is None or high is None else (low, high)

    def range_of(self, values: Array) -> tuple[float, float]:
        return self.calibration or ((np.min(values), np.max(values)) if values.size else (0, 1))


class RangeConversion(Op):
    inputs = ["data", "min_range", "max_range"]
    outputs = ["output0", "output1", "output2"]
    gradient_kind = "zero"
    by_definition = True  # the ranges are handed through
    accepts: ClassVar[Sequence[str]] = ("float32",)

    def result_dtype(self) -> str:
        raise NotImplementedError

    def infer_shape(self, s: ShapeScope) -> None:
        s.same([0], [0])
        for index in range(1, len(self.inputs)):
            s.input(index, (1,))
        for index in range(1, len(self.outputs)):
            s.output((1,), index)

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

    def compute(self, data: Array, low: Array, high: Array) -> Array:
        return _quantized(data, low, high, self.out_type, _WHOLE_LEVELS)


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

    def compute(self, data: Array) -> Array:
        if data.dtype.kind == "f":
            low, high = self.range_of(data)
            return _quantized(data, low, high, self.result_dtype(), _HALF_LEVELS)
        top = _HALF_LEVELS[data.dtype.name]
        limits = self.calibration or (0 if data.dtype == np.uint8 else -top, top)
        return data, *np.array(limits, np.float32)[:, None]


class Requantize(ToBytes, name="_contrib_requantize", aliases=["_npx_requantize"]):
    """Quantized int32 values as bytes."""

    accepts = ("int32",)

    def compute(self, data: Array, low: Array, high: Array) -> Array:
        values = _real(data, low, high, _WHOLE_LEVELS)
        reach = _reach(*self.range_of(values))
        return _quantized(values, 0, reach, self.result_dtype(), _WHOLE_LEVELS)


class Dequantize(RangeConversion, name="_contrib_dequantize"):
    """Quantized values as floats."""

    out_type: Literal["float32"] = "float32"

    outputs = ["output"]
    accepts = ("int8", "uint8")

    def result_dtype(self) -> str:
        return self.out_type

    def compute(self, data: Array, low: Array, high: Array) -> Array:
        return _real(data, low, high, _HALF_LEVELS)


class QuantizeAsymmetric(Calibrated, RangeConversion, name="_contrib_quantize_asym"):
    """Values as uint8, with the scale and the shift that led there."""

    inputs = ["data"]
    outputs = ["output", "scale", "shift"]
    accepts = ("float32", "int8", "uint8")

    def result_dtype(self) -> str:
        return "uint8"

    def compute(self, data: Array) -> Array:
        scale = np.float32(1)
        shift = np.float32(128 * (data.dtype == np.int8))
        if data.dtype.kind == "f":
            low, high = np.array(self.range_of(data), np.float32)
            scale = np.float32(255 / (high - low))
            shift = np.float32(255 - high * scale)
        return np.nan_to_num(np.clip(data * scale + shift + 0.5, 0, 255)).astype(np.uint8), scale, shift


class IntegerLayer(Calibrated):
    """Has the attributes and shapes of the float operator `twin`, and after its inputs their ranges."""

    twin: ClassVar[str]
    ranged: ClassVar[Sequence[str]] = ("data",)  # the twin's inputs that are bytes
    result: ClassVar[str | None] = None  # the output's dtype, unless it is that of the first input

    outputs = ["output", "min_output", "max_output"]
    refusal = "computes in int8, which mxdc infers and draws but does not run"

    @classmethod
    def attributes(cls) -> dict[str, Attribute]:
        return (find(cls.twin) or Op).attributes() | super().attributes()

    def twin_arity(self) -> int | None:
        return None

    def prepare(self) -> None:
        self.plain = create(self.twin, self.text, self.twin_arity(), self.dialect)
        self.hints = [*self.plain.hints, "num_args"]
        self.bytes = [name for name in self.plain.inputs if name in self.ranged or self.plain.variadic]
        self.inputs = [*self.plain.inputs, *(f"{end}_{name}" for name in self.bytes for end in ("min", "max"))]

    def infer_shape(self, s: ShapeScope) -> None:
        count = len(self.plain.inputs)
        shown = max(len(self.outputs) - 2, 1) if self.bytes else len(self.outputs)
        inner = ShapeScope(s.inputs[:count], [*s.outputs[:shown], *[None] * (len(self.plain.outputs) - shown)], s.inner)
        self.plain.infer_shape(inner)
        for index in range(len(self.inputs)):
            s.input(index, inner.inputs[index] if index < count else (1,))
        for index in range(len(self.outputs)):
            s.output(inner.outputs[index] if index < shown else (1,), index)

    def result_dtype(self, operands: Sequence[str | None]) -> str | None:
        return self.result or operands[0]

    def infer_dtype(self, s: Scope[str]) -> None:
        operands = [
            s.input(index, s.inputs[index] or ("int8" if name in self.bytes else "float32"))
            for index, name in enumerate(self.inputs)
        ]
        for index in range(len(self.outputs)):
            s.output("float32" if index else self.result_dtype(operands[: len(self.plain.inputs)]), index)


class QuantizedConvolution(IntegerLayer, name="_contrib_quantized_conv", aliases=["_npx_quantized_conv"]):
    twin = "Convolution"
    ranged = ("data", "weight", "bias")
    result = "int32"

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return self.plain.multiply_adds(inputs[: len(self.plain.inputs)], outputs[:1])


class QuantizedDense(
    QuantizedConvolution, name="_contrib_quantized_fully_connected", aliases=["_npx_quantized_fully_connected"]
):
    twin = "FullyConnected"


class QuantizedActivation(IntegerLayer, name="_contrib_quantized_act", aliases=["_npx_quantized_act"]):
    twin = "Activation"


class QuantizedPooling(IntegerLayer, name="_contrib_quantized_pooling", aliases=["_npx_quantized_pooling"]):
    twin = "Pooling"


class QuantizedBatchNorm(IntegerLayer, name="_contrib_quantized_batch_norm"):
    twin, result = "BatchNorm", "int8"


class QuantizedFlatten(IntegerLayer, name="_contrib_quantized_flatten", aliases=["_npx_quantized_flatten"]):
    twin = "Flatten"


class QuantizedReshape(IntegerLayer, name="_contrib_quantized_reshape", aliases=["quantized_reshape"]):
    twin = "Reshape"


class QuantizedNumpyReshape(IntegerLayer, name="_npx_quantized_reshape"):
    twin = "_npx_reshape"
    ranged = ("data", "a")


class QuantizedTranspose(
    IntegerLayer, name="_contrib_quantized_transpose", aliases=["quantized_transpose", "_npx_quantized_transpose"]
):
    twin = "transpose"


class QuantizedEmbedding(IntegerLayer, name="_contrib_quantized_embedding", aliases=["_npx_quantized_embedding"]):
    twin = "Embedding"
    ranged = ("weight",)
    result = "int8"


class QuantizedConcat(IntegerLayer, name="_contrib_quantized_concat"):
    twin = "Concat"

    def twin_arity(self) -> int | None:
        return None if self.arity is None else self.arity // 3

    def result_dtype(self, operands: Sequence[str | None]) -> str | None:
        return "int8" if "int8" in operands else "uint8"


class QuantizedAdd(IntegerLayer, name="_contrib_quantized_elemwise_add", aliases=["_npx_quantized_elemwise_add"]):
    twin = "elemwise_add"
    ranged = ("lhs", "rhs")

    def result_dtype(self, operands: Sequence[str | None]) -> str | None:
        if not self.calibration:
            return "int32"
        return "int8" if "int8" in operands else "uint8"


class QuantizedMultiply(IntegerLayer, name="_contrib_quantized_elemwise_mul", aliases=["_npx_quantized_elemwise_mul"]):
    enable_float_output: bool = False

    twin = "elemwise_mul"
    ranged = ("lhs", "rhs")

    def prepare(self) -> None:
        super().prepare()
        self.outputs = self.outputs[:1] if self.enable_float_output else self.outputs

    def result_dtype(self, operands: Sequence[str | None]) -> str | None:
        if self.enable_float_output:
            return "float32"
        return "int8" if self.calibration else "int32"


class QuantizedRecurrent(IntegerLayer, name="_contrib_quantized_rnn"):
    twin = "RNN"
    ranged = ()
    result = "float32"

    def prepare(self) -> None:
        super().prepare()
        self.hints = [*self.hints, "quantized"]
        self.inputs += ["data_scale", "data_shift"]
        self.outputs = self.plain.outputs[: self.plain.visible_outputs]
