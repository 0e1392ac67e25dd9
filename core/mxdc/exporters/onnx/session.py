"""One group of nodes, exported and opened in onnxruntime."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from tempfile import TemporaryDirectory
from weakref import WeakSet

import onnxruntime

from mxdc.arrays import Array, Spec, zeros
from mxdc.compare.dynamic_sizes import DynamicSizes
from mxdc.diagnostics import MxdcError, quoted
from mxdc.exporters.onnx.convert import needed_nodes
from mxdc.exporters.onnx.document import build_document
from mxdc.exporters.onnx.opsets import DEFAULT_OPSET
from mxdc.exporters.onnx.running import quiet_options, reason_of
from mxdc.exporters.preparation import Prepared
from mxdc.formats.guard import Output
from mxdc.formats.stored import Stored
from mxdc.ir.builder import GraphBuilder
from mxdc.ir.graph import Graph
from mxdc.ir.shapes import merge_shapes
from mxdc.model.bindings import Bindings
from mxdc.model.state import ModelState
from mxdc.ops.base.registry import make

_OVERHEAD = 8 << 20  # bytes; a guess at a session's threads and buffers, so that a cache of small ones is bounded too
_open: WeakSet[object] = WeakSet()


def _never_close() -> None:
    """A forked worker can run its parent's sessions, but closing one would wait for threads that it does not have."""
    for session in _open:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_never_close)


def _as_model(body: Graph, inputs: Sequence[Array]) -> ModelState:
    """Name each variable by its position among the inputs, since the export merges variables of one name."""
    names = {node: str(position) for position, node in enumerate(body.arguments)}
    builder = GraphBuilder(body.dialect, body.source)
    for node in body.nodes:
        op = make("null", 0, body.dialect) if node.is_variable else node.op
        builder.add(op, names.get(node, node.name), node.inputs, node.origin)
    given = dict(zip(names.values(), inputs, strict=True))
    specs = {name: value for name, value in given.items() if isinstance(value, Spec)}
    bindings = Bindings(
        weights={name: Stored.of(value) for name, value in given.items() if name not in specs},
        shapes={name: (spec.shape, "its value") for name, spec in specs.items()},
        dtypes={name: spec.dtype for name, spec in specs.items()},
    )
    return ModelState(builder.finish(body.heads, [f"output{index}" for index in range(len(body.heads))]), bindings)


class OnnxSession:
    """It holds its own copy of the constant inputs, and is fed the others."""

    def __init__(self, body: Graph, inputs: Sequence[Array], providers: Sequence[str], threads: int) -> None:
        model = _as_model(body, inputs)
        fed = [node for node in needed_nodes(model.graph) if node.is_variable and node.name in model.bindings.shapes]
        prepared = Prepared(model, fed, DynamicSizes(model.graph, model.facts, fed))
        document = build_document(prepared, DEFAULT_OPSET, keep_layers=False)
        self.nbytes = document.weight_bytes + _OVERHEAD
        self._inputs = {document.names[value]: (int(value.name), value.shape) for value in document.inputs}
        options = quiet_options()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # numpy and other groups need the cores
        # From a file, onnxruntime keeps no copy of the bytes, and takes weights of more than 2 GiB.
        with TemporaryDirectory(prefix="mxdc-", ignore_cleanup_errors=True) as folder:
            path, *_ = document.write(Output(os.path.join(folder, "group.onnx")), DEFAULT_OPSET)
            del document
            try:
                self._session = onnxruntime.InferenceSession(
                    path, options, providers=list(providers or ["CPUExecutionProvider"])
                )
            except Exception as error:
                raise MxdcError("cannot-export", f"onnxruntime does not take it: {reason_of(error)}") from None
        _open.add(self._session)
        if absent := [name for name in providers if name not in self._session.get_providers()]:
            raise MxdcError("onnxruntime", f"onnxruntime could not start the execution provider {quoted(absent)}")

    def takes(self, inputs: Sequence[Array]) -> bool:
        """Inference may have fixed a size that was meant to stay dynamic."""
        return all(merge_shapes(shape, inputs[index].shape) is not None for index, shape in self._inputs.values())

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        given = {name: inputs[index] for name, (index, _) in self._inputs.items()}
        feed = {name: zeros(x) if isinstance(x, Spec) else x for name, x in given.items()}  # only its shape is read
        try:
            return list(self._session.run(None, feed))
        except Exception as error:
            message = f"onnxruntime failed: {reason_of(error)}"
            raise MxdcError("onnxruntime", message, help="try the same input without the backend") from None
