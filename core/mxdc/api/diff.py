"""`diff`: two graphs, checkpoints or files of weights, or a checkpoint against an ONNX file or saved activations."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from mxdc.compare.models import compare_models, compare_with_arrays
from mxdc.compare.result import Comparison
from mxdc.compare.tolerances import check_tolerance
from mxdc.compare.weights import Arrays, compare_arrays
from mxdc.diagnostics import MxdcError
from mxdc.exporters.onnx.installed import require_onnx
from mxdc.formats import sniff
from mxdc.formats.archives import ZipArchive
from mxdc.formats.files import read_bytes
from mxdc.formats.stored import Stored
from mxdc.formats.values import load_arrays, without_prefixes
from mxdc.model.model import Model, load
from mxdc.model.state import ModelState

Side: TypeAlias = "Model | Mapping[str, Any] | str | os.PathLike[str]"


def file_kind(path: str) -> Literal["checkpoint", "arrays", "onnx"]:
    """Tell what `diff` takes a path for, by the file's first bytes."""
    if not os.path.isfile(path):
        return "onnx" if path.lower().endswith(".onnx") else "checkpoint"
    data = read_bytes(path)
    if data[:4] in sniff.ZIP_MAGICS:
        return "arrays" if all(name.endswith(".npy") for name in ZipArchive(data, path).sizes) else "checkpoint"
    if sniff.is_weights(data):
        return "arrays"
    return "onnx" if path.lower().endswith(".onnx") or data[:1] == b"\x08" else "checkpoint"


def _opened(side: Side) -> ModelState | Arrays | str:
    """Open one side of the comparison. An ONNX file is returned as its path."""
    if isinstance(side, Model):
        return side.inner
    if isinstance(side, Mapping):
        return without_prefixes({name: Stored.of(value, f"the array `{name}`") for name, value in side.items()})
    path = os.fspath(side)
    kind = file_kind(path)
    if kind == "onnx":
        return path
    return without_prefixes(load_arrays(path)) if kind == "arrays" else load(path).inner


def diff(a: Side, b: Side, *, seed: int = 0, tolerance: float | None = None) -> Comparison:
    """Compare two of: a `Model`, a mapping of arrays, or the path of a checkpoint, of arrays or of an ONNX file.

    Graphs are matched by structure. Weights must be equal, and computed values near by a tolerance that follows from
    their dtypes; `tolerance`, a relative L2 distance, replaces both rules. Inputs are the first model's, or random.
    """
    check_tolerance(tolerance)
    first = _opened(a)
    second = _opened(b)
    if isinstance(first, ModelState) and isinstance(second, ModelState):
        return compare_models(first, second, seed, tolerance)
    if isinstance(first, dict) and isinstance(second, dict):
        return compare_arrays(first, second, tolerance)
    model, other = (second, first) if isinstance(second, ModelState) else (first, second)
    if not isinstance(model, ModelState) or isinstance(other, ModelState):
        message = "an ONNX file can be compared only with a checkpoint"
        raise MxdcError("usage", message, help="give the graph or the checkpoint's prefix as the other one")
    if isinstance(other, str):
        require_onnx("comparing with an ONNX file", "onnx", "onnxruntime")
        from mxdc.exporters.onnx.proof import compare_with_onnx

        return compare_with_onnx(model, other, seed, tolerance)
    return compare_with_arrays(model, other, seed, tolerance)
