"""The finished graph as ONNX's messages and files."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import BinaryIO

import onnx
from onnx import helper

from mxdc.arrays import Spec
from mxdc.exporters.onnx.builder import Body, OnnxNode, element_type, type_of
from mxdc.exporters.onnx.values import Value
from mxdc.formats.guard import Output
from mxdc.formats.stored import to_buffer
from mxdc.formats.writing import Writer
from mxdc.ir.shapes import UNKNOWN
from mxdc.version import VERSION

MOST_EMBEDDED = 2_000_000_000  # bytes; a protobuf message ends at 2 GiB
_LEAST_EXTERNAL = 1024  # shape inference must be able to read small constants
_ALIGNMENT = 1 << 12


class _Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self.repeats = Counter[str]()

    def distinct(self, wanted: str) -> str:
        name = wanted = wanted.encode(errors="backslashreplace").decode()
        while name in self.taken:
            self.repeats[wanted] += 1
            name = f"{wanted}_{self.repeats[wanted]}"
        self.taken.add(name)
        return name


def _bytes_of(value: Value) -> int:
    return Spec(value.shape, value.dtype).nbytes


def _field_start(number: int, length: int) -> bytes:
    """Return the header of a protobuf field of `length` bytes: its number, which is below 16, and a varint."""
    start = bytearray([number << 3 | 2])
    while length > 127:
        start.append(length & 127 | 128)
        length >>= 7
    return bytes([*start, length])


def pruned(body: Body, needed: set[Value | None]) -> Body:
    """Drop the steps that no output needs, and add what the others read to `needed`."""
    needed.update(body.outputs)
    kept = []
    for step in reversed(body.steps):
        if not needed.isdisjoint(step.outputs):
            step.attributes = {
                key: pruned(item, needed) if isinstance(item, Body) else item for key, item in step.attributes.items()
            }
            needed.update(step.inputs)
            kept.append(step)
    return body._replace(steps=kept[::-1])


class Document:
    """`names` are those of the inputs and outputs, and `size_names` those of their dynamic dimensions."""

    def __init__(self, body: Body, names: Mapping[Value, str], size_names: Mapping[Value, Sequence[str]]) -> None:
        self._value_names = _Names()
        self._step_names = _Names()
        self.names = {value: self._value_names.distinct(name) for value, name in names.items()}
        self.inputs = body.inputs
        self.outputs = body.outputs
        self._size_names = size_names
        self.constants: list[Value] = []
        self.operators = Counter[str]()
        self._graph = self._body(body, "main")

    @property
    def weight_bytes(self) -> int:
        return sum(map(_bytes_of, self.constants))

    def _name(self, value: Value, otherwise: str) -> str:
        if value not in self.names:
            self.names[value] = self._value_names.distinct(value.name or otherwise)
            if value.constant is not None:
                self.constants.append(value)
        return self.names[value]

    def _described(self, value: Value, otherwise: str) -> onnx.ValueInfoProto:
        info = helper.make_value_info(self._name(value, otherwise), type_of(value))
        for axis, name in enumerate(self._size_names.get(value, ())):
            if value.shape[axis] is UNKNOWN:
                info.type.tensor_type.shape.dim[axis].dim_param = name
        return info

    def _node(self, step: OnnxNode, prefix: str) -> onnx.NodeProto:
        name = self._step_names.distinct(step.name or f"{prefix}/{step.op_type}")
        inputs = ["" if value is None else self._name(value, "constant") for value in step.inputs]
        attributes = {
            key: self._body(item, f"{name}/{key}") if isinstance(item, Body) else item
            for key, item in step.attributes.items()
        }
        outputs = [self._name(value, f"{name}:{index}") for index, value in enumerate(step.outputs)]
        self.operators[step.op_type] += 1
        return helper.make_node(step.op_type, inputs, outputs, name, **attributes)

    def _body(self, body: Body, name: str) -> onnx.GraphProto:
        inputs = [self._described(value, f"{name}/input") for value in body.inputs]
        nodes = [self._node(step, name) for step in body.steps]
        return helper.make_graph(nodes, name, inputs, [self._described(value, name) for value in body.outputs])

    def write(self, output: Output, opset: int) -> list[str]:
        """Write the file and return its name. Weights that are too large for one file go to PATH.data as well."""
        imports = [helper.make_opsetid("", opset)]
        model = helper.make_model(
            self._graph,
            opset_imports=imports,
            ir_version=helper.find_min_ir_version_for(imports),  # so that old runtimes read the file
            producer_name="mxdc",
            producer_version=VERSION,
        )
        is_large = self.weight_bytes > MOST_EMBEDDED
        data_path = f"{output.path}.data"
        offsets: dict[Value, int] = {}
        embedded: dict[Value, bytes] = {}  # with all that comes before its bytes
        end = 0
        for value in self.constants:
            tensor = onnx.TensorProto(name=self.names[value], data_type=element_type(value.dtype), dims=value.shape)
            size = _bytes_of(value)
            if not is_large or size < _LEAST_EXTERNAL:
                start = tensor.SerializeToString() + _field_start(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, size)
                embedded[value] = _field_start(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(start) + size) + start
                continue
            offsets[value] = end + -end % _ALIGNMENT
            end = offsets[value] + size
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, text in {
                "location": os.path.basename(data_path),
                "offset": offsets[value],
                "length": size,
            }.items():
                tensor.external_data.add(key=key, value=str(text))
            model.graph.initializer.append(tensor)
        graph = model.graph.SerializeToString()
        model.ClearField("graph")

        def write_model(file: BinaryIO) -> None:
            """Weights go straight to the file. Through protobuf, each would be copied three times."""
            length = len(graph) + sum(len(start) + _bytes_of(value) for value, start in embedded.items())
            file.write(model.SerializeToString() + _field_start(onnx.ModelProto.GRAPH_FIELD_NUMBER, length) + graph)
            for value, start in embedded.items():
                file.write(start)
                file.write(to_buffer(value.constant, value.dtype))

        def stamped(stamp: str) -> Writer:
            if offsets:  # Only the checksum of the data file is of use.
                model.metadata_props.add(key="mxdc_stamp", value=stamp)
            return write_model

        def write_data(file: BinaryIO) -> None:
            for value, offset in offsets.items():
                file.write(bytes(offset - file.tell()))
                file.write(to_buffer(value.constant, value.dtype))

        return output._replace(side_path=data_path).write(stamped, write_data if offsets else None)
