"""What is known of a model's variables besides the graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from mxdc.formats.stored import Stored
from mxdc.ir.shapes import Shape


class Bindings(NamedTuple):
    """Values and facts by variable name. The record and its mappings are immutable: `_replace` makes a new one."""

    weights: Mapping[str, Stored] = {}
    weights_source: str | None = None  # None for a model that has no weights at all
    inputs: Mapping[str, Stored] = {}
    shapes: Mapping[str, tuple[Shape, str]] = {}  # each with its source
    dtypes: Mapping[str, str] = {}
    stypes: Mapping[str, str] = {}
    default_shapes: Mapping[str, tuple[Shape, str]] = {}  # from a signature file; any other source wins
    files: tuple[str, ...] = ()  # the real paths that it came from or that its script opened, for the guard

    def value_of(self, name: str) -> Stored | None:
        return self.inputs.get(name) or self.weights.get(name)
