"""Input values from files of any kind."""

from __future__ import annotations

from collections.abc import Mapping

from mxdc.api.model import Model
from mxdc.diagnostics import MxdcError, quoted
from mxdc.formats.stored import Stored
from mxdc.formats.values import load_arrays


def with_input_files(model: Model, paths: Mapping[str, str]) -> Model:
    return model.given({name: _read_input(model, name, path) for name, path in paths.items()})


def _read_input(model: Model, name: str, path: str) -> Stored:
    model._require_variable(name, "a value")
    arrays = load_arrays(path)
    if name in arrays or len(arrays) == 1:
        return arrays.get(name) or next(iter(arrays.values()))
    raise MxdcError("bad-file", f"`{path}` has no array `{name}`", notes=[f"it holds {quoted(arrays) or 'nothing'}"])
