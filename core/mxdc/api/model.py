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
    from mxdc.api.samples import Samples
    from mxdc.formats.images import ImageOptions
    from mxdc.formats.tables import TableOptions

Opener = Callable[[str | None, str | bool], Model]  # from GRAPH and --params, as `load` takes them


def with_input_files(
    model: Model, paths: Mapping[str, PathLike], image: ImageOptions | None = None, table: TableOptions | None = None
) -> Model:
    """The model with variables read from files, by variable name.

    These are `.npy`, `.npz` (scipy's too), LibSVM text, a table, an image, or a folder or glob of images as one batch.
    """
    from mxdc.api.samples import load_samples

    return load_samples(model, paths, image, table).as_one_batch()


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
            raise MxdcError("usage", message, help="give a folder or a quoted glob of images, or one .npy file")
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


def _without_named_inputs(
    graph: str | None, request: ModelRequest, reading: Mapping[str, Any], opener: Opener
) -> Model:
    named_inputs = _input_paths(request.named_inputs)
    if reading and not named_inputs:
        raise MxdcError("usage", f"--{next(iter(reading))} is for an image or a table given with --input NAME=FILE")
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
    elif not model.inner.bindings.weights.keys() <= set(model.variable_names):
        from mxdc.model.weight_names import warn_of_other_names

        warn_of_other_names(model.inner)
    return model


def open_samples(
    graph: str | None, request: ModelRequest, reading: Mapping[str, Any], opener: Opener = load
) -> Samples:
    """Folders and tables are not read yet. `reading` has the given fields of `ImageOptions` and `TableOptions`."""
    from mxdc.api.samples import load_samples
    from mxdc.formats.images import ImageOptions
    from mxdc.formats.tables import TableOptions

    image = ImageOptions(**{key: reading[key] for key in ImageOptions._fields if key in reading})
    table = TableOptions(**{key: reading[key] for key in TableOptions._fields if key in reading})
    model = _without_named_inputs(graph, request, reading, opener)
    samples = load_samples(model, dict(request.named_inputs), image, table)
    return samples.cut(request.cut_at) if request.cut_at else samples


def open_model(
    graph: str | None, request: ModelRequest, reading: Mapping[str, Any] | None = None, opener: Opener = load
) -> Model:
    if request.named_inputs:
        return open_samples(graph, request, reading or {}, opener).as_one_batch()
    model = _without_named_inputs(graph, request, reading or {}, opener)
    return model.cut(request.cut_at) if request.cut_at else model
