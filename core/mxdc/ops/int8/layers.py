"""The int8 versions of float operators, as MXNet writes them without oneDNN's fusion."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import ClassVar, cast

from mxdc.ir.shapes import Shape
from mxdc.ops.base.attributes import Attribute
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import create, find, make
from mxdc.ops.base.scope import Scope, ShapeScope
from mxdc.ops.int8.scales import HALF_LEVELS, Calibrated, Int8Arithmetic, Ranged, Scale, Tensor
from mxdc.ops.nn.normalization import BatchNormalizing


class IntegerLayer(Calibrated):
    """Has the attributes and shapes of the float operator `twin`, and after its inputs their ranges."""

    twin: ClassVar[str]
    ranged: ClassVar[Sequence[str]] = ("data",)  # the twin's inputs that are bytes
    result: ClassVar[str | None] = None  # the output's dtype, unless it is that of the first input

    outputs = ["output", "min_output", "max_output"]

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

    def float_twin(self) -> Op:
        """`plain` without the attributes that only the int8 operator has."""
        text = {key: value for key, value in self.text.items() if key not in self.plain.unknown_keys()}
        return create(self.twin, text, self.twin_arity(), self.dialect)

    def dtype_for(self, inputs: Sequence[Tensor]) -> str:
        return str(self.result_dtype([str(x.dtype) for x in inputs[: len(self.plain.inputs)]]))

    def ranged_inputs(self) -> dict[int, int]:
        places = [self.plain.inputs.index(name) for name in self.bytes]
        return {place: len(self.plain.inputs) + 2 * order for order, place in enumerate(places)}

    def real_result(self, numbers: Int8Arithmetic, inputs: Sequence[Tensor]) -> Tensor:
        reals = dict(enumerate(inputs[: len(self.plain.inputs)]))
        reals |= {index: numbers.dequantized(x) for index, x in self.operands(inputs).items()}
        return numbers.apply(self.plain, *reals.values())

    def through(self, numbers: Int8Arithmetic, *inputs: Tensor) -> Sequence[Tensor]:
        """By default the result keeps the dtype and range of the one quantized input."""
        (x,) = self.operands(inputs).values()
        return numbers.quantized(self.real_result(numbers, inputs), x.low, x.high, str(x.levels.dtype))

    def infer_dtype(self, s: Scope[str]) -> None:
        operands = [
            s.input(index, s.inputs[index] or ("int8" if name in self.bytes else "float32"))
            for index, name in enumerate(self.inputs)
        ]
        for index in range(len(self.outputs)):
            s.output("float32" if index else self.result_dtype(operands[: len(self.plain.inputs)]), index)


class WeightedLayer(IntegerLayer):
    ranged = ("data", "weight", "bias")
    result = "int32"

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return self.plain.multiply_adds(inputs[: len(self.plain.inputs)], outputs[:1])

    def through(self, numbers: Int8Arithmetic, *inputs: Tensor) -> Sequence[Tensor]:
        data, weight, *_ = self.operands(inputs).values()
        return numbers.accumulated(self.real_result(numbers, inputs), [*map(numbers.scale_of, (data, weight))])


class QuantizedConvolution(WeightedLayer, name="_contrib_quantized_conv", aliases=["_npx_quantized_conv"]):
    twin = "Convolution"


class QuantizedDense(
    WeightedLayer, name="_contrib_quantized_fully_connected", aliases=["_npx_quantized_fully_connected"]
):
    twin = "FullyConnected"


class QuantizedActivation(IntegerLayer, name="_contrib_quantized_act", aliases=["_npx_quantized_act"]):
    twin = "Activation"


class QuantizedPooling(IntegerLayer, name="_contrib_quantized_pooling", aliases=["_npx_quantized_pooling"]):
    twin = "Pooling"

    def through(self, numbers: Int8Arithmetic, *inputs: Tensor) -> Sequence[Tensor]:
        if self.plain.text.get("pool_type", "max") == "max":
            return super().through(numbers, *inputs)
        levels, low, high = inputs
        unit = Scale(numbers.number(1), 1)  # many means are ties, and only integers keep them exact
        means = numbers.apply(self.plain, numbers.real(levels, unit))
        return numbers.levels(means, unit, str(levels.dtype)), low, high


class QuantizedBatchNorm(IntegerLayer, name="_contrib_quantized_batch_norm"):
    twin = "BatchNorm"
    result = "int8"

    def prepare(self) -> None:
        super().prepare()
        if not self.calibration:
            self.refusal = "has no calibrated range, without which MXNet cannot run it either"

    def through(self, numbers: Int8Arithmetic, *inputs: Tensor) -> Sequence[Tensor]:
        x = self.operands(inputs)[0]
        if x.levels.dtype == "uint8":  # MXNet has the kernel for int8 only
            x = numbers.quantized(numbers.dequantized(x), x.low, x.high, "int8")
        # Its kernel ignores `fix_gamma`, and adds `eps` once more, to a variance of 1.
        norm = cast(BatchNormalizing, self.plain.with_text({"fix_gamma": "False"}))
        shrink = (1 + float(norm.eps)) ** -0.5
        values = numbers.apply(
            norm, numbers.dequantized(Ranged(x.levels, x.low * shrink, x.high * shrink)), *inputs[1:-2]
        )
        return numbers.quantized(values, *self.calibrated_range(numbers), "int8")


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

    def through(self, numbers: Int8Arithmetic, *inputs: Tensor) -> Sequence[Tensor]:
        return numbers.apply(self.plain, *inputs[:2]), *inputs[2:]


class QuantizedConcat(IntegerLayer, name="_contrib_quantized_concat"):
    twin = "Concat"

    def twin_arity(self) -> int | None:
        return None if self.arity is None else self.arity // 3

    def result_dtype(self, operands: Sequence[str | None]) -> str | None:
        return "int8" if "int8" in operands else "uint8"

    def through(self, numbers: Int8Arithmetic, *inputs: Tensor) -> Sequence[Tensor]:
        parts = self.operands(inputs).values()
        low = -reduce(numbers.larger, (-part.low for part in parts), numbers.number(0))
        high = reduce(numbers.larger, (part.high for part in parts), numbers.number(0))
        return numbers.quantized(self.real_result(numbers, inputs), low, high, self.dtype_for(inputs))


class QuantizedAdd(IntegerLayer, name="_contrib_quantized_elemwise_add", aliases=["_npx_quantized_elemwise_add"]):
    twin = "elemwise_add"
    ranged = ("lhs", "rhs")

    def result_dtype(self, operands: Sequence[str | None]) -> str | None:
        if not self.calibration:
            return "int32"
        return "int8" if "int8" in operands else "uint8"

    def through(self, numbers: Int8Arithmetic, *inputs: Tensor) -> Sequence[Tensor]:
        first, second = map(numbers.scale_of, self.operands(inputs).values())
        reach = first.reach + second.reach
        low, high = self.calibrated_range(numbers) if self.calibration else (-reach, reach)
        return numbers.quantized(self.real_result(numbers, inputs), low, high, self.dtype_for(inputs))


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

    def through(self, numbers: Int8Arithmetic, *inputs: Tensor) -> Sequence[Tensor]:
        product = self.real_result(numbers, inputs)
        if self.enable_float_output:
            return [product]
        if not self.calibration:
            return numbers.accumulated(product, [*map(numbers.scale_of, self.operands(inputs).values())])
        low, high = self.calibrated_range(numbers)
        steps = product / numbers.scale(low, high, HALF_LEVELS["int8"]).step
        whole = numbers.apply(make("trunc"), steps)  # this one kernel of MXNet's does not round
        return Ranged(numbers.levels(whole, Scale(numbers.number(1), 1), "int8"), low, high)


class QuantizedRecurrent(IntegerLayer, name="_contrib_quantized_rnn"):
    twin = "RNN"
    ranged = ()
    result = "float32"
    refusal = (
        "rounds its state to bytes at every step, which mxdc does not; the backend `dequantize` makes it a float RNN"
    )

    def prepare(self) -> None:
        super().prepare()
        self.hints = [*self.hints, "quantized"]
        self.inputs += ["data_scale", "data_shift"]
        self.outputs = self.plain.outputs[: self.plain.visible_outputs]
