"""A model: a graph, its weights, and what the user has said about its inputs."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from mxdc.diagnostics import MxdcError, listening, note, warn
from mxdc.formats.files import PathLike, expanded
from mxdc.formats.locate import graph_stem, locate, on_disk, weights_beside
from mxdc.formats.stored import Stored
from mxdc.formats.symbol_reader import graph_from_json, read_graph
from mxdc.formats.values import by_name, read_arrays, without_prefixes
from mxdc.formats.writing import Writer, write_files
from mxdc.gc_pause import without_gc
from mxdc.ir.graph import Graph
from mxdc.ir.roles import roles_by_place
from mxdc.ir.shapes import from_optional, to_optional
from mxdc.model.bindings import Bindings
from mxdc.model.state import ModelState


class Model:
    """What `load` returns and the other functions take. It never changes: `given` and `cut` return new models.

    It copies the arrays that it is given. The values in a large file are read when they are first needed; if the file
    has been written to by then, that is an error.
    """

    inner: ModelState  # for mxdc's own packages

    def __init__(
        self, graph: Graph, weights: Mapping[str, Any] | None = None, weights_source: str | None = None
    ) -> None:
        bindings = Bindings()
        if weights is not None:
            copies = {name: Stored.copy_of(value, f"the weight `{name}`") for name, value in weights.items()}
            bindings = Bindings(copies, weights_source or "the weights")
        self.inner = ModelState.of(graph, bindings)

    @property
    def graph(self) -> Graph:
        """The nodes that the outputs need."""
        return self.inner.graph

    _graph = graph  # the name under which the first release documented it

    @property
    def variable_names(self) -> list[str]:
        return self.inner.variable_names

    @property
    def output_names(self) -> list[str]:
        """The heads' names; a repeated one gets a suffix."""
        return self.inner.output_names

    def given(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        shapes: Mapping[str, Sequence[int | None]] | None = None,
        dtypes: Mapping[str, str] | None = None,
        stypes: Mapping[str, str] | None = None,
    ) -> Model:
        """This model with values (numpy or scipy.sparse) or facts for variables, by name. None is an unknown size."""
        copies = {name: Stored.copy_of(value, f"the value of `{name}`") for name, value in (inputs or {}).items()}
        return as_model(self.inner.given(copies, shapes=shapes, dtypes=dtypes, stypes=stypes))

    def cut(self, outputs: Sequence[str]) -> Model:
        """The part of the graph that computes these nodes or node outputs (`fc1` or `fc1_output`)."""
        return as_model(self.inner.cut(outputs))

    def __copy__(self) -> Model:
        return as_model(self.inner)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the values themselves, and the graph as its file would, since operators hold functions."""
        from mxdc.formats.symbol_writer import graph_text

        graph = self.inner.whole_graph
        bindings = self.inner.bindings
        return {
            "graph": (graph_text(graph), graph.source, graph.output_names),
            "bindings": bindings._replace(shapes={}),
            "shapes": {name: (to_optional(shape), source) for name, (shape, source) in bindings.shapes.items()},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        text, source, output_names = state["graph"]
        with listening(lambda _: None):  # its warnings were given when it was loaded
            read = graph_from_json(json.loads(text), source or "the pickle")
        graph = Graph(read.nodes, read.producers, read.heads, read.dialect, source, output_names)
        shapes = {name: (from_optional(sizes), origin) for name, (sizes, origin) in state["shapes"].items()}
        self.inner = ModelState.of(graph, state["bindings"]._replace(shapes=shapes))

    def __repr__(self) -> str:
        weights = self.inner.bindings.weights
        return f"<mxdc.Model {self.graph.source or ''}: {len(self.graph.nodes)} nodes, {len(weights)} weights>"


def as_model(state: ModelState) -> Model:
    model = object.__new__(Model)
    model.inner = state
    return model


@without_gc
def load(path: PathLike | None = None, params: PathLike | Mapping[str, Any] | bool = True) -> Model:
    """Open a graph file, a checkpoint's prefix, folder or archive, or `-` for standard input.

    `params` is a weights file or a mapping of arrays; True takes the file beside the graph, if any, and False none.
    """
    found = locate(None if path is None else os.fspath(path))
    graph = read_graph(found.graph.read(), found.graph.name)
    file = found.params if params is True else None
    if isinstance(params, str | os.PathLike):
        file = on_disk(expanded(params))
    if file is None:
        model = Model(graph, params if isinstance(params, Mapping) else None)
    else:
        if params is True:
            note("params", f"weights from {file.name}")
        needed = {role + node.name for node in graph.variables for role in ("", "arg:", "aux:")}
        model = Model(graph, without_prefixes(by_name(read_arrays(file.read(), file.name, needed))), file.name)
    bindings = model.inner.bindings._replace(files=tuple(each.name for each in (found.graph, file) if each is not None))
    if found.signature:
        from mxdc.formats.signature import read_signature

        shapes = read_signature(found.signature.read(), found.signature.name)
        bindings = bindings._replace(
            default_shapes={name: (shape, found.signature.name) for name, shape in shapes.items()}
        )
    return as_model(model.inner.with_bindings(bindings))


def params_path(graph_path: str) -> str:
    """Where the weights of a graph file go, so that `load` finds them."""
    stem, is_checkpoint = graph_stem(graph_path)
    return stem + ("-0000.params" if is_checkpoint else ".params")


def save(model: Model, path: PathLike) -> list[str]:
    """Write the graph to `path` and the weights that it uses beside it, both or neither. Returns the files' names."""
    from mxdc.formats.params import write_params
    from mxdc.formats.symbol_writer import graph_bytes

    graph = model.graph
    bindings = model.inner.bindings
    name = expanded(path)
    contents: dict[str, bytes | Writer] = {name: graph_bytes(graph)}
    if bindings.weights_source is not None:
        roles = roles_by_place(graph)
        arrays = {
            f"{'aux' if roles[node.entry] == 'aux' else 'arg'}:{node.name}": bindings.weights[node.name]
            for node in graph.variables
            if node.name in bindings.weights
        }
        contents[params_path(name)] = lambda file: write_params(file, arrays, graph.dialect.np_shape)
    inputs = {os.path.realpath(file) for file in bindings.files}
    if len(contents) > 1 and os.path.realpath(name) not in inputs and os.path.realpath(params_path(name)) in inputs:
        raise MxdcError(
            "cannot-write",
            f"saving `{name}` would overwrite `{params_path(name)}`, which is an input",
            help="choose another name",
        )
    write_files(contents)
    _warn_of_other_weights(name, list(contents))
    return list(contents)


def _warn_of_other_weights(graph_path: str, written: Sequence[str]) -> None:
    found = weights_beside(graph_path)
    if found is not None and os.path.realpath(found) not in map(os.path.realpath, written):
        message = f"loading `{graph_path}` will take its weights from `{found}`, which was there before this save"
        warn("other-weights", message, help="move that file away, or save under another name")
