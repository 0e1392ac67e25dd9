"""Opening, changing and saving a model: what every command does before its own work."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from mxdc.formats.files import PathLike
from mxdc.model.model import Model as Model
from mxdc.model.model import as_model
from mxdc.model.model import load as load
from mxdc.model.model import save as save

if TYPE_CHECKING:
    from mxdc.formats.images import ImageOptions


def with_input_files(model: Model, paths: Mapping[str, PathLike], image: ImageOptions | None = None) -> Model:
    """The model with variables read from `.npy`, `.npz` (scipy's too), LibSVM or image files, by variable name."""
    from mxdc.model.input_files import read_input_files

    return as_model(read_input_files(model.inner, paths, image))


def match_weights(model: Model) -> Model:
    """The model with its weights renamed to the graph's names, matched by name, order and shape."""
    from mxdc.model.weight_names import with_matched_weights

    return as_model(with_matched_weights(model.inner))
