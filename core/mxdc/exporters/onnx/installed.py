"""ONNX is an extra, so its absence gets a plain message."""

from __future__ import annotations

import os
from importlib.util import find_spec

from mxdc.diagnostics import MxdcError


def require_onnx(purpose: str, *modules: str) -> None:
    """Call this before importing them."""
    # onnxruntime's telemetry starts a thread on import, for which a forked worker waits for ever when it exits.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    for module in modules:
        if find_spec(module) is None:
            message = f"{purpose} needs the package `{module}`"
            raise MxdcError("missing-extra", message, help="pip install onnx onnxruntime")
