"""ONNX is an extra, so its absence gets a plain message."""

from __future__ import annotations

from importlib.util import find_spec

from mxdc.diagnostics import MxdcError


def require_onnx(purpose: str, *modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            message = f"{purpose} needs the package `{module}`"
            raise MxdcError("missing-extra", message, help="pip install onnx onnxruntime")
