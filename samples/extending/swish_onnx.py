"""How `Swish` is written to ONNX. Load swish.py first."""

from mxdc import Call, Value, converts


@converts("Swish", floats_only=True)
def swish(call: Call, data: Value) -> Value:
    scaled: Value = data * call.op.beta
    return data.apply("Mul", scaled.apply("Sigmoid"))
