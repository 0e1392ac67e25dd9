"""`diff`: two graphs, checkpoints or files of weights, or a checkpoint against another runtime or saved activations."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, Literal, Protocol, TypeAlias, runtime_checkable

from mxdc.compare.models import compare_models, compare_with_arrays
from mxdc.compare.result import Comparison
from mxdc.compare.tolerances import check_tolerance
from mxdc.compare.weights import Arrays, compare_arrays
from mxdc.diagnostics import MxdcError
from mxdc.exporters.onnx.installed import require_onnx
from mxdc.formats import sniff
from mxdc.formats.archives import ZipArchive
from mxdc.formats.files import PathLike, read_bytes
from mxdc.formats.guard import Output
from mxdc.formats.stored import Stored
from mxdc.formats.values import load_arrays, without_prefixes
from mxdc.model.model import Model, load
from mxdc.model.state import ModelState


@runtime_checkable
class TorchModule(Protocol):
    def named_parameters(self) -> Any: ...


Side: TypeAlias = "Model | TorchModule | Mapping[str, Any] | str | os.PathLike[str]"


def file_kind(path: str) -> Literal["checkpoint", "arrays", "onnx", "torch"]:
    """Tell what `diff` takes a path for, by the file's first bytes. `FILE.py:NAME` is a torch module."""
    if re.search(r"\.py:\w+$", path):
        return "torch"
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
    assert not isinstance(side, TorchModule)
    path = os.fspath(side)
    kind = file_kind(path)
    if kind == "onnx":
        return path
    return without_prefixes(load_arrays(path)) if kind == "arrays" else load(path).inner


def _is_torch(side: object) -> bool:
    return (
        file_kind(os.fspath(side)) == "torch" if isinstance(side, str | os.PathLike) else isinstance(side, TorchModule)
    )


def _diff_with_torch(
    a: Side, b: Side, seed: int, tolerance: float | None, path: PathLike | None, force: bool
) -> Comparison:
    module, other = (a, b) if _is_torch(a) else (b, a)
    model = None if _is_torch(other) else _opened(other)
    if not isinstance(model, ModelState):
        raise MxdcError("usage", "a torch module can be compared only with a checkpoint")
    if find_spec("torch") is None:
        raise MxdcError("missing-extra", "comparing with a module needs the package `torch`", help="pip install torch")
    from mxdc.exporters.pytorch.diff.comparing import compare_with_module

    output = None if path is None else Output(os.fspath(path), used_files=model.bindings.files, force=force)
    return compare_with_module(
        model, os.fspath(module) if isinstance(module, os.PathLike) else module, seed, tolerance, output
    )


def diff(
    a: Side,
    b: Side,
    *,
    seed: int = 0,
    tolerance: float | None = None,
    path: PathLike | None = None,
    force: bool = False,
) -> Comparison:
    """Compare two of: a `Model`, a mapping of arrays, or the path of a checkpoint, of arrays or of an ONNX file.

    Graphs are matched by structure. Weights must be equal, and computed values near by a tolerance that follows from
    their dtypes; `tolerance`, a relative L2 distance, replaces both rules. Inputs are the first model's, or random.

    One side may be a torch module, or `FILE.py:NAME`, which executes that file. A copy of the module gets the model's
    weights, and its outputs and gradients are compared in float64. Its `state_dict` goes to `path` as safetensors.
    """
    check_tolerance(tolerance)
    if _is_torch(a) or _is_torch(b):
        return _diff_with_torch(a, b, seed, tolerance, path, force)
    if path is not None:
        raise MxdcError("usage", "only a comparison with a torch module writes a file")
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
