"""Opening, changing and saving a model: what every command does before its own work."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from mxdc.diagnostics import MxdcError, quoted, warn
from mxdc.formats.files import PathLike
from mxdc.formats.values import load_arrays
from mxdc.model.model import Model as Model
from mxdc.model.model import as_model
from mxdc.model.model import load as load
from mxdc.model.model import save as save

if TYPE_CHECKING:
    from mxdc.formats.images import ImageOptions

Opener = Callable[[str | None, str | bool], Model]  # from GRAPH and --params, as `load` takes them


def with_input_files(model: Model, paths: Mapping[str, PathLike], image: ImageOptions | None = None) -> Model:
    """The model with variables read from `.npy`, `.npz` (scipy's too), LibSVM or image files, by variable name."""
    from mxdc.model.input_files import read_input_files

    return as_model(read_input_files(model.inner, paths, image))


def match_weights(model: Model) -> Model:
    """The model with its weights renamed to the graph's names, matched by name, order and shape."""
    from mxdc.model.weight_names import with_matched_weights

    return as_model(with_matched_weights(model.inner))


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
    if paths:
        from mxdc.api.plugins import load_plugin

        for path in paths:
            load_plugin(path)


def _by_name(option: str, assignments: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in assignments:
        if found.get(name, value) != value:
            warn("given-twice", f"{option} is given more than once for `{name}`, and only the last is used")
        found[name] = value
    return found


def _input_paths(assignments: Iterable[tuple[str, str]]) -> dict[str, str]:
    paths: dict[str, str] = {}
    for name, path in assignments:
        if paths.setdefault(name, path) != path:
            message = f"--input gives `{name}` two values, `{paths[name]}` and `{path}`"
            raise MxdcError("usage", message, help="run once for each, or stack them into one .npy file")
    return paths


def _input_values(files: Iterable[str], named: dict[str, str]) -> dict[str, Any]:
    """The arrays of --inputs. A later file wins over an earlier one, and --input over both."""
    values: dict[str, Any] = {}
    for file in files:
        arrays = load_arrays(file)
        if again := [name for name in arrays if name in values]:
            warn("given-twice", f"`{file}` replaces {quoted(again)} from an earlier --inputs")
        values |= arrays
    for name, path in named.items():
        if values.pop(name, None) is not None:
            warn("given-twice", f"`{path}` replaces `{name}` from --inputs")
    return values


def open_model(
    graph: str | None, request: ModelRequest, image: Mapping[str, Any] | None = None, opener: Opener = load
) -> Model:
    """`image` holds the fields of `ImageOptions` that were given."""
    named_inputs = _input_paths(request.named_inputs)
    load_plugins(request.plugins)
    model = opener(graph, request.params or True)
    model = model.given(
        _input_values(request.input_files, named_inputs),
        shapes=_by_name("--shape", request.shapes),
        dtypes=_by_name("--dtype", request.dtypes),
        stypes=_by_name("--stype", request.stypes),
    )
    model = as_model(model.inner.with_files(*request.input_files))
    if request.match_weights:
        model = match_weights(model)
    elif not model.inner.said.weights.keys() <= set(model.variable_names):
        from mxdc.model.weight_names import warn_of_other_names

        warn_of_other_names(model.inner)
    if named_inputs:
        from mxdc.formats.images import ImageOptions

        model = with_input_files(model, named_inputs, ImageOptions(**image or {}))
    elif image:
        raise MxdcError("usage", f"--{next(iter(image))} is for a photo given with --input NAME=FILE")
    return model.cut(request.cut_at) if request.cut_at else model
