"""Giving a model its values from files, and its weights their names."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from mxdc.diagnostics import quoted, warn
from mxdc.formats.files import PathLike
from mxdc.formats.stored import Stored
from mxdc.formats.values import load_arrays
from mxdc.model.model import Model, as_model

if TYPE_CHECKING:
    from mxdc.formats.images import ImageOptions
    from mxdc.formats.tables import TableOptions


def with_input_files(
    model: Model, paths: Mapping[str, PathLike], image: ImageOptions | None = None, table: TableOptions | None = None
) -> Model:
    """The model with variables read from files, by variable name.

    These are `.npy`, `.npz` (scipy's too), LibSVM text, a table, an image, or a folder or glob of images as one batch.
    """
    from mxdc.api.samples import load_samples

    return load_samples(model, paths, image, table).as_one_batch()


def with_array_files(model: Model, paths: Sequence[PathLike], skipped: Collection[str] = ()) -> Model:
    """Return the model with the named arrays of these files as values, except the `skipped`. A later file wins."""
    values: dict[str, Stored] = {}
    for path in paths:
        arrays = load_arrays(path)
        if again := [name for name in arrays if name in values]:
            warn("given-twice", f"`{path}` replaces {quoted(again)} from an earlier --inputs")
        values |= arrays
    for name in skipped:
        if values.pop(name, None) is not None:
            warn("given-twice", f"--input replaces `{name}` from --inputs")
    return as_model(model.inner.given(values).with_files(*(os.fspath(path) for path in paths)))


def match_weights(model: Model, *, only_warn: bool = False) -> Model:
    """Return the model with its weights renamed to the graph's names, matched by name, order and shape.

    With `only_warn`, the model stays as it is, and a warning says if there is such a match.
    """
    if only_warn and model.inner.bindings.weights.keys() <= set(model.variable_names):
        return model
    from mxdc.model.weight_names import warn_of_other_names, with_matched_weights

    if only_warn:
        warn_of_other_names(model.inner)
        return model
    return as_model(with_matched_weights(model.inner))
