"""A model: a graph, its weights, and what the user has said about its inputs."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from mxdc.diagnostics import listening, note, warn
from mxdc.formats.files import PathLike, expanded
from mxdc.formats.locate import graph_stem, locate, on_disk, weights_beside
from mxdc.formats.stored import Stored
from mxdc.formats.symbol_reader import graph_from_json, read_graph
from mxdc.formats.values import by_name, read_arrays, without_prefixes
from mxdc.gc_pause import without_gc
from mxdc.ir.graph import Graph
from mxdc.ir.roles import roles_by_place
from mxdc.ir.shapes import from_optional, to_optional
from mxdc.model.bindings import Bindings
from mxdc.model.state import ModelState

if TYPE_CHECKING:
    from mxdc.formats.guard import Output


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

    def given_like(self, other: Model) -> Model:
        """Return this model with the values and facts that `other` was given, for its variables of the same names."""
        names = set(self.variable_names)
        theirs = other.inner.bindings

        def shared(facts: Mapping[str, Any]) -> dict[str, Any]:
            return {name: fact for name, fact in facts.items() if name in names}

        shapes = {name: to_optional(shape) or () for name, (shape, _) in shared(theirs.shapes).items()}
        state = self.inner.given(
            shared(theirs.inputs), shapes=shapes, dtypes=shared(theirs.dtypes), stypes=shared(theirs.stypes)
        )
        return as_model(state)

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
    bindings = model.inner.with_files(*(each.name for each in (found.graph, file) if each is not None)).bindings
    if found.signature:
        from mxdc.formats.signature import read_signature

        shapes = read_signature(found.signature.read(), found.signature.name)
        bindings = bindings._replace(
            default_shapes={name: (shape, found.signature.name) for name, shape in shapes.items()}
        )
    return as_model(model.inner.with_bindings(bindings))


def checkpoint_output(path: PathLike, used_files: Collection[str] = (), force: bool = False) -> Output:
    """A graph file, with its weights where `load` finds them."""
    from mxdc.formats.guard import Output

    name = expanded(path)
    stem, is_checkpoint = graph_stem(name)
    return Output(name, stem + ("-0000.params" if is_checkpoint else ".params"), used_files, force, may_be_input=True)


def save(model: Model, path: PathLike, *, force: bool = False) -> list[str]:
    """Write the graph to `path` and the weights that it uses beside it, both or neither. Returns the files' names.

    Weights that are already there are replaced only if an earlier `save` wrote them and the model was not read from
    them, or with `force`.
    """
    from mxdc.formats.params import write_params
    from mxdc.formats.symbol_writer import graph_bytes

    graph = model.graph
    bindings = model.inner.bindings
    weights = None
    if bindings.weights_source is not None:
        roles = roles_by_place(graph)
        arrays = {
            f"{'aux' if roles[node.entry] == 'aux' else 'arg'}:{node.name}": bindings.weights[node.name]
            for node in graph.variables
            if node.name in bindings.weights
        }
        weights = partial(write_params, arrays=arrays, numpy_shapes=graph.dialect.np_shape)
    written = checkpoint_output(path, bindings.files, force).write(partial(graph_bytes, graph), weights)
    _warn_of_other_weights(written[0], written)
    return written


def _warn_of_other_weights(graph_path: str, written: Sequence[str]) -> None:
    found = weights_beside(graph_path)
    if found is not None and os.path.realpath(found) not in map(os.path.realpath, written):
        message = f"loading `{graph_path}` will take its weights from `{found}`, which was there before this save"
        warn("other-weights", message, help="move that file away, or save under another name")
