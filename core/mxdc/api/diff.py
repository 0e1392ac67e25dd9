"""`diff`: two graphs, checkpoints or files of weights, or a checkpoint against an ONNX file or saved activations."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias

from mxdc.api.model import ModelRequest, match_weights, open_model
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


def kind_of(path: str) -> Literal["checkpoint", "arrays", "onnx"]:
    if not os.path.isfile(path):
        return "onnx" if path.lower().endswith(".onnx") else "checkpoint"
    data = read_bytes(path)
    if data[:4] in sniff.ZIP_MAGICS:
        return "arrays" if all(name.endswith(".npy") for name in ZipArchive(data, path).sizes) else "checkpoint"
    if sniff.is_weights(data):
        return "arrays"
    return "onnx" if path.lower().endswith(".onnx") or data[:1] == b"\x08" else "checkpoint"


def _opened(side: Side) -> ModelState | Arrays | str:
    """An ONNX file stays its path."""
    if isinstance(side, Model):
        return side.inner
    if isinstance(side, Mapping):
        return without_prefixes({name: Stored.of(value, f"the array `{name}`") for name, value in side.items()})
    path = os.fspath(side)
    kind = kind_of(path)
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


def open_sides(a: str, b: str, request: ModelRequest, params_b: str | None) -> tuple[Side, Side]:
    """`request` describes the first of the two that is a graph."""
    a_is_graph = kind_of(a) == "checkpoint"
    b_is_graph = kind_of(b) == "checkpoint"
    if params_b and not b_is_graph:
        raise MxdcError("usage", f"--params-b is for a graph, and `{b}` is not one")
    if a_is_graph:
        first = open_model(a, request)
        return first, _second_model(b, params_b, first, request) if b_is_graph else b
    if b_is_graph:
        return a, open_model(b, request._replace(params=params_b or request.params))
    if any(request):
        raise MxdcError("usage", "the options that describe a model need a graph as A or B")
    return a, b


def _second_model(path: str, params: str | None, first: Model, request: ModelRequest) -> Model:
    """What was said of the first one's variables holds for those of the same name."""
    model = load(path, params or True)
    names = set(model.variable_names)

    def shared(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
        return {name: fact for name, fact in pairs if name in names}

    inputs = shared(first.inner.bindings.inputs.items())
    model = model.given(
        inputs, shapes=shared(request.shapes), dtypes=shared(request.dtypes), stypes=shared(request.stypes)
    )
    if request.match_weights:
        model = match_weights(model)
    return model.cut(request.cut_at) if request.cut_at else model
