"""From the options that describe a model to the public calls that open it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import mxdc
from mxdc import Model, load
from mxdc.diagnostics import MxdcError, warn

Opener = Callable[[str | None, str | bool], Model]  # from GRAPH and --params, as `load` takes them


class ModelRequest(NamedTuple):
    """What a command's options say of its model, in the order in which they were typed."""

    params: str | None
    shapes: Sequence[tuple[str, Sequence[int | None]]]
    dtypes: Sequence[tuple[str, str]]
    stypes: Sequence[tuple[str, str]]
    input_files: Sequence[str]
    named_inputs: Sequence[tuple[str, str]]
    cut_at: Sequence[str]
    match_weights: bool
    plugins: Sequence[str]


def load_plugins(paths: Sequence[str]) -> None:
    for path in paths:
        mxdc.load_plugin(path)


def _by_name(option: str, assignments: Iterable[tuple[str, Any]], model: Model) -> dict[str, Any]:
    """A name that no variable has is a glob, and a later option wins."""
    typed: dict[str, Any] = {}
    found: dict[str, Any] = {}
    for pattern, value in assignments:
        if typed.get(pattern, value) != value:
            warn("given-twice", f"{option} is given more than once for `{pattern}`, and only the last is used")
        typed[pattern] = value
        names = model.variable_names
        matches = [] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]
        found |= dict.fromkeys(matches or [pattern], value)
    return found


def _input_paths(assignments: Iterable[tuple[str, str]]) -> dict[str, str]:
    paths: dict[str, str] = {}
    for name, path in assignments:
        if paths.setdefault(name, path) != path:
            message = f"--input gives `{name}` two values, `{paths[name]}` and `{path}`"
            raise MxdcError("usage", message, help="give a folder or a quoted glob of images, or one .npy file")
    return paths


def _without_named_inputs(
    graph: str | None, request: ModelRequest, reading: Mapping[str, Any], opener: Opener
) -> Model:
    named_inputs = _input_paths(request.named_inputs)
    if reading and not named_inputs:
        raise MxdcError("usage", f"--{next(iter(reading))} is for an image or a table given with --input NAME=FILE")
    load_plugins(request.plugins)
    model = opener(graph, request.params or True)
    if request.input_files:
        model = mxdc.with_array_files(model, request.input_files, named_inputs)
    model = model.given(
        shapes=_by_name("--shape", request.shapes, model),
        dtypes=_by_name("--dtype", request.dtypes, model),
        stypes=_by_name("--stype", request.stypes, model),
    )
    return mxdc.match_weights(model, only_warn=not request.match_weights)


def open_samples(
    graph: str | None, request: ModelRequest, reading: Mapping[str, Any], opener: Opener = load
) -> mxdc.Samples:
    """Folders and tables are not read yet. `reading` has the given fields of `ImageOptions` and `TableOptions`."""
    image = mxdc.ImageOptions(**{key: reading[key] for key in mxdc.ImageOptions._fields if key in reading})
    table = mxdc.TableOptions(**{key: reading[key] for key in mxdc.TableOptions._fields if key in reading})
    model = _without_named_inputs(graph, request, reading, opener)
    samples = mxdc.load_samples(model, dict(request.named_inputs), image, table)
    return samples.cut(request.cut_at) if request.cut_at else samples


def open_model(
    graph: str | None, request: ModelRequest, reading: Mapping[str, Any] | None = None, opener: Opener = load
) -> Model:
    if request.named_inputs:
        return open_samples(graph, request, reading or {}, opener).as_one_batch()
    model = _without_named_inputs(graph, request, reading or {}, opener)
    return model.cut(request.cut_at) if request.cut_at else model


def open_sides(a: str, b: str, request: ModelRequest, params_b: str | None) -> tuple[Model | str, Model | str]:
    """`request` describes the first of the two that is a graph."""
    a_is_graph = mxdc.file_kind(a) == "checkpoint"
    b_is_graph = mxdc.file_kind(b) == "checkpoint"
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
    model = load(path, params or True).given_like(first)
    if request.match_weights:
        model = mxdc.match_weights(model)
    return model.cut(request.cut_at) if request.cut_at else model
