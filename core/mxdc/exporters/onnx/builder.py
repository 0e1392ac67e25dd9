"""Adds ONNX nodes. ONNX's own inference checks each one and gives the types of its outputs."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import onnx
from onnx import helper, numpy_helper

from mxdc.arrays import Array, Spec, dtype_of
from mxdc.exporters.onnx.constants import computed
from mxdc.exporters.onnx.opsets import DEFAULT_OPSET, OPSETS, Form, translated
from mxdc.exporters.onnx.runtime_dtypes import working_dtype
from mxdc.exporters.onnx.values import TINY, Dim, Size, Value, concatenate, shape_of
from mxdc.exporters.registry import Refusal
from mxdc.ir.shapes import UNKNOWN, Shape
from mxdc.lazy import np
from mxdc.ops.math.scalar import constant

_RANDOM = ("RandomUniformLike", "RandomNormalLike", "Bernoulli", "Multinomial", "Dropout")  # equal nodes differ


class OnnxNode:
    """One ONNX node. An optional input that is left out is None."""

    def __init__(
        self, op_type: str, inputs: Sequence[Value | None], outputs: list[Value], attributes: Mapping[str, Any]
    ) -> None:
        self.op_type = op_type
        self.inputs = inputs
        self.outputs = outputs
        self.attributes = attributes
        self.name = ""
        self.origin: tuple[str, str] | None = None  # the operator and the node that it comes from
        self.fitting_opset: int | None = None  # set only if the opset that was asked for cannot express it

    @property
    def bodies(self) -> dict[str, Body]:
        return {key: item for key, item in self.attributes.items() if isinstance(item, Body)}


class Body(NamedTuple):
    inputs: Sequence[Value]
    steps: Sequence[OnnxNode]
    outputs: Sequence[Value]


def element_type(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def type_of(value: Value) -> onnx.TypeProto:
    sizes = [None if size is UNKNOWN else size for size in value.shape]
    return helper.make_tensor_type_proto(element_type(value.dtype), sizes)


@cache
def _schema(op_type: str, opset: int = DEFAULT_OPSET) -> tuple[Any, list[str], list[str]]:
    """Return the schema, and the type parameters of its inputs and outputs."""
    if not onnx.defs.has(op_type, opset):
        raise Refusal(f"needs {op_type}, which opset {opset} of ONNX does not have")
    schema = onnx.defs.get_schema(op_type, opset)
    return schema, [slot.type_str for slot in schema.inputs], [slot.type_str for slot in schema.outputs]


def _inferred(step: Form, count: int, opset: int = DEFAULT_OPSET) -> list[tuple[Shape | None, str]]:
    given = {f"x{index}": value for index, value in enumerate(step.inputs) if value is not None}
    names = [f"x{index}" if value is not None else "" for index, value in enumerate(step.inputs)]
    node = helper.make_node(step.op_type, names, [f"y{index}" for index in range(count)], **step.attributes)
    data = {
        name: numpy_helper.from_array(value.constant)
        for name, value in given.items()
        if value.constant is not None and value.constant.size <= TINY
    }
    types = {name: type_of(value) for name, value in given.items()}
    try:
        found = onnx.shape_inference.infer_node_outputs(_schema(step.op_type, opset)[0], node, types, data)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise Refusal(f"does not fit ONNX's {step.op_type}: {' '.join(str(error).split())}") from None
    return [_shape_and_dtype(found[name].tensor_type) for name in node.output]


def _shape_and_dtype(tensor: Any) -> tuple[Shape | None, str]:
    sizes = tuple(size.dim_value if size.HasField("dim_value") else UNKNOWN for size in tensor.shape.dim)
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.elem_type)).name
    return sizes if tensor.HasField("shape") else None, dtype


def _in_opset(node: Form, count: int, opset: int) -> Form | Callable[[], list[Value]] | None:
    result = translated(node, opset)
    if isinstance(result, Form) and opset != DEFAULT_OPSET:
        try:
            _inferred(result, count, opset)
        except Refusal:
            return None
    return result


class Builder:
    """Equal nodes are made once, and those that nothing needs are dropped when the graph is written."""

    def __init__(self, opset: int = DEFAULT_OPSET) -> None:
        self.opset = opset
        self.steps: list[OnnxNode] = []
        self._made = ChainMap[object, list[Value]]()
        self._numbers: dict[object, Value] = {}
        self.before_rounding: dict[Value, Value] = {}  # by int32 accumulator, which then need not be in the file

    def constant(self, array: Any, dtype: str | None = None, name: str = "") -> Value:
        array = np.asarray(array, dtype)
        value = Value(self, array.shape, dtype_of(array), name, array)
        if name or array.size > TINY:
            return value
        return self._numbers.setdefault((value.shape, value.dtype, array.tobytes()), value)

    def scalar(self, number: float | Size, dtype: str) -> Value:
        if isinstance(number, Size):
            return number.value.astype(dtype)
        return self.constant(constant(number, dtype))

    def lift(self, item: Any, dtype: str) -> Value:
        """A number or an array gets `dtype`; a list of sizes becomes an int64 vector."""
        if isinstance(item, Value):
            return item
        if isinstance(item, np.ndarray):
            return self.constant(item, dtype)
        if not isinstance(item, list | tuple):
            return self.scalar(item, dtype)
        if not any(isinstance(size, Size) for size in item):
            return self.constant(item, "int64")
        return concatenate([self.scalar(size, "int64").expand_dims(0) for size in item], 0)

    def full(self, dims: Sequence[Dim], number: float, dtype: str) -> Value:
        return self.scalar(number, dtype).broadcast_to(dims)

    def arange(self, count: Dim, dtype: str = "int64") -> Value:
        if not isinstance(count, Size) and count <= 1 << 12:
            return self.constant(np.arange(count), dtype)
        return self.op("Range", 0, self.scalar(count, "int64"), 1, shape=shape_of([count])).astype(dtype)

    def cast(self, value: Value, dtype: str) -> Value:
        return self.op("Cast", value, to=element_type(dtype))

    def op(self, op_type: str, *inputs: Any, shape: Shape | None = None, **attributes: Any) -> Value:
        return self.ops(op_type, 1, *inputs, shape=shape, **attributes)[0]

    def ops(self, op_type: str, count: int, *inputs: Any, shape: Shape | None = None, **attributes: Any) -> list[Value]:
        """Add a node of opset 18 with `count` outputs. It is translated to the file's own opset.

        `shape` gives the outputs' shape when ONNX cannot infer it. An attribute that is None is left out.
        """
        _, takes, gives = _schema(op_type)
        main = int(op_type == "Where")
        dtype = next(item.dtype for item in inputs[main:] if isinstance(item, Value))
        working = working_dtype(op_type, dtype)
        values = [None if item is None else self.lift(item, dtype) for item in inputs]
        values = [
            value.astype(working) if value and working != dtype and takes[min(index, len(takes) - 1)] == takes[main]
            else value
            for index, value in enumerate(values)
        ]  # fmt: skip
        node = Form(op_type, values, {key: item for key, item in attributes.items() if item is not None})
        key = (op_type, count, *values, repr(node.attributes))
        if key not in self._made or op_type in _RANDOM:
            self._made[key] = self._added(node, count, shape)
        return [
            value.astype(dtype) if gives[min(index, len(gives) - 1)] == takes[main] and working != dtype else value
            for index, value in enumerate(self._made[key])
        ]

    def _added(self, node: Form, count: int, shape: Shape | None) -> list[Value]:
        outputs = []
        for found, dtype in _inferred(node, count):
            known = found if shape is None else shape
            if known is None:
                raise Refusal(f"needs fixed sizes, or ONNX cannot tell the rank of its {node.op_type}")
            outputs.append(Value(self, known, dtype))
        array = computed(node, outputs[0].shape)
        if array is not None:
            return [self.constant(array, outputs[0].dtype)]
        written = _in_opset(node, count, self.opset)
        if callable(written):
            return written()[:count]
        form = written or node
        step = OnnxNode(form.op_type, form.inputs, outputs, form.attributes)
        if written is None:  # it is an obstacle only if an output turns out to need it
            fitting = [opset for opset in OPSETS if _in_opset(node, count, opset)]
            step.fitting_opset = min(fitting, key=lambda opset: abs(opset - self.opset))
        self.steps.append(step)
        return outputs

    def random(self, kind: str, dims: Sequence[Dim], dtype: str) -> Value:
        """Draw random numbers. `kind` is "Uniform", from 0 to 1, or "Normal"."""
        shape = shape_of(dims)
        if shape and UNKNOWN not in shape:
            return self.declared(f"Random{kind}", [], [Spec(shape, dtype)], shape=shape, dtype=element_type(dtype))[0]
        return self.full(dims, 0, dtype).apply(f"Random{kind}Like")

    def copy(self, value: Value) -> Value:
        """Add an Identity, since each output of a graph must be a value of its own."""
        return self.declared("Identity", [value], [Spec(value.shape, value.dtype)])[0]

    def declared(
        self, op_type: str, inputs: Sequence[Value], outputs: Sequence[Array], **attributes: Any
    ) -> list[Value]:
        """Add a node without inference: `outputs` gives the shapes and dtypes. Its attributes may be subgraphs."""
        self.steps.append(
            OnnxNode(op_type, inputs, [Value(self, each.shape, each.dtype) for each in outputs], attributes)
        )
        return self.steps[-1].outputs

    def body(self, function: Callable[..., Sequence[Value]], inputs: Sequence[Array] = ()) -> Body:
        """Return the subgraph that `function` builds. It may use the values around it."""
        outer = self.steps, self._made
        self.steps = []
        self._made = self._made.new_child()
        try:
            arguments = [Value(self, each.shape, each.dtype) for each in inputs]
            return Body(arguments, self.steps, [self.copy(value) for value in function(*arguments)])
        finally:
            self.steps, self._made = outer
