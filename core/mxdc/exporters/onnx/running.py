"""Running an ONNX file in onnxruntime, with any of its inner values as outputs."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import onnx
import onnxruntime
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from mxdc.arrays import Array
from mxdc.diagnostics import MxdcError
from mxdc.formats import sniff
from mxdc.formats.files import read_bytes
from mxdc.ir.shapes import UNKNOWN, Shape
from mxdc.lazy import np

_FATAL_ONLY = 4
WEIGHT_COPIES = 4  # that are held at once while a file is read and onnxruntime lays it out


class Input(NamedTuple):
    shape: Shape | None
    dtype: str


def _described(info: Any) -> Input:
    tensor = info.type.tensor_type
    sizes = tuple(size.dim_value if size.dim_value > 0 else UNKNOWN for size in tensor.shape.dim)
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type or 1)).name
    return Input(sizes if tensor.HasField("shape") else None, dtype)


def _parsed(path: str) -> Any:
    data = read_bytes(path)
    sniff.refuse_impostor(data, path, "an ONNX file")
    try:
        return onnx.ModelProto.FromString(bytes(data))
    except DecodeError:
        raise MxdcError("bad-file", f"`{path}` is not an ONNX file, or is damaged") from None


def _with_outputs(path: str, names: Collection[str]) -> bytes:
    model = _parsed(path)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return bytes(model.SerializeToString())


def quiet_options() -> Any:
    """Errors reach us as exceptions, so onnxruntime need not print them."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    return options


def reason_of(error: Exception) -> str:
    return " ".join(str(error).split())[:500]


class OnnxFile:
    """It keeps the names, and at most one session."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._plain_session: Any = None  # kept, since a new one would draw the same random numbers again
        graph = _parsed(path).graph
        if not graph.output:
            raise MxdcError("bad-file", f"`{path}` is not an ONNX file, or is damaged: it has no outputs")
        weights = {tensor.name for tensor in graph.initializer}
        self.inputs = {info.name: _described(info) for info in graph.input if info.name not in weights}
        self.outputs = [info.name for info in graph.output]
        self.values = {name for node in graph.node for name in node.output}
        self.output_of = {node.name: node.output[0] for node in graph.node if node.name and node.output}

    def run(self, inputs: Mapping[str, Array], inner: Collection[str] = ()) -> dict[str, Array]:
        """The outputs and the values `inner`, by name."""
        options = quiet_options()
        source: str | bytes = self.path
        added = [name for name in dict.fromkeys(inner) if name not in self.outputs]
        session = None if added else self._plain_session
        self._plain_session = None
        if added:
            source = _with_outputs(self.path, added)
            folder = os.path.dirname(os.path.abspath(self.path))
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        feed = {name: np.asarray(inputs[name], each.dtype, order="C") for name, each in self.inputs.items()}
        names = [*self.outputs, *added]
        try:
            session = session or onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
            self._plain_session = None if added else session
            return dict(zip(names, session.run(names, feed), strict=True))
        except Exception as error:  # its errors have no base class of their own
            raise MxdcError("onnxruntime", f"onnxruntime cannot run `{self.path}`", notes=[reason_of(error)]) from None
