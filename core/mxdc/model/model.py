"""A model: a graph, its weights, and what the user has said about its inputs."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Any

from mxdc.arrays import DTYPES, STYPES
from mxdc.diagnostics import MxdcError, did_you_mean, listening, note, quoted, warn
from mxdc.formats.files import PathLike, expanded
from mxdc.formats.locate import graph_stem, locate, on_disk, weights_beside
from mxdc.formats.stored import Stored
from mxdc.formats.symbol_reader import graph_from_json, read_graph
from mxdc.formats.values import by_name, read_arrays, without_prefixes
from mxdc.formats.writing import Writer, write_files
from mxdc.gc_pause import without_gc
from mxdc.ir.builder import Rewriter, extract
from mxdc.ir.graph import Graph
from mxdc.ir.roles import roles_by_place
from mxdc.ir.shapes import Shape, from_optional, to_optional


class Model:
    """What `load` returns and the other functions take. It never changes: `given` and `cut` return new models.

    It copies the arrays that it is given. The values in a large file are read when they are first needed; if the file
    has been written to by then, that is an error.

    Attributes that start with an underscore are for mxdc's own modules.
    """

    def __init__(
        self, graph: Graph, weights: Mapping[str, Any] | None = None, weights_source: str | None = None
    ) -> None:
        self._whole_graph = graph  # with the nodes that no output needs, which only `cut` and `check` look at
        self._graph = _needed_part(graph)
        self._weights = {name: Stored.copy_of(value, f"the weight `{name}`") for name, value in (weights or {}).items()}
        self._weights_source = None if weights is None else weights_source or "the weights"
        self._inputs: dict[str, Stored] = {}
        self._shapes: dict[str, tuple[Shape, str]] = {}
        self._dtypes: dict[str, str] = {}
        self._stypes: dict[str, str] = {}
        self._default_shapes: dict[str, tuple[Shape, str]] = {}  # from a signature file; any other source wins
        self._files: tuple[str, ...] = ()  # what it was read from, so that no default output overwrites them

    @property
    def variable_names(self) -> list[str]:
        return [node.name for node in self._graph.variables]

    @property
    def output_names(self) -> list[str]:
        """The heads' names; a repeated one gets a suffix."""
        return distinct(self._graph.output_names)

    def given(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        shapes: Mapping[str, Sequence[int | None]] | None = None,
        dtypes: Mapping[str, str] | None = None,
        stypes: Mapping[str, str] | None = None,
    ) -> Model:
        """This model with values (numpy or scipy.sparse) or facts for variables, by name. None is an unknown size."""
        for what, names in (("a value", inputs), ("a shape", shapes), ("a dtype", dtypes), ("a storage type", stypes)):
            if names:
                for name in sorted(set(names).difference(self.variable_names)):
                    self._require_variable(name, what)
        for kind, choices, chosen in (("dtype", DTYPES[:-1], dtypes), ("storage type", STYPES, stypes)):
            for name, value in (chosen or {}).items():
                if value not in choices:
                    message = f"`{value}`, given for `{name}`, is not a {kind}"
                    raise MxdcError("usage", message, help=f"choose from {', '.join(choices)}")
        new = copy(self)
        new._inputs = self._inputs | {
            name: Stored.copy_of(value, f"the value of `{name}`") for name, value in (inputs or {}).items()
        }
        new._shapes = self._shapes | {
            name: (_checked_shape(name, sizes), "--shape") for name, sizes in (shapes or {}).items()
        }
        new._dtypes = self._dtypes | dict(dtypes or {})
        new._stypes = self._stypes | dict(stypes or {})
        return new

    def cut(self, outputs: Sequence[str]) -> Model:
        """The part of the graph that computes these nodes or node outputs (`fc1` or `fc1_output`)."""
        graph = self._whole_graph
        return self._with_graph(extract(graph, [entry for name in outputs for entry in find_entries(graph, name)]))

    def _with_graph(self, graph: Graph, weights: Mapping[str, Any] | None = None) -> Model:
        """Another graph, and optionally other weights, under what was said about the variables that it still has."""
        new = copy(self)
        new._graph = new._whole_graph = graph
        if weights is not None:
            new._weights = {name: Stored.of(value, f"the weight `{name}`") for name, value in weights.items()}
            new._weights_source = self._weights_source or ("the weights" if weights else None)
        return new

    def _require_variable(self, name: str, what: str) -> None:
        names = [node.name for node in self._whole_graph.variables]
        if name not in names:
            roles = roles_by_place(self._graph)
            inputs = [
                node.name
                for node in self._graph.variables
                if roles[node.entry] in ("input", "label") and node.name not in self._weights
            ]
            raise MxdcError(
                "unknown-name",
                f"{what} is given for `{name}`, but the graph has no such variable",
                notes=[f"its inputs are {quoted(inputs)}"] if inputs else (),
                help=did_you_mean(name, names),
            )

    def __copy__(self) -> Model:
        new = object.__new__(type(self))
        vars(new).update(vars(self))
        return new

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the values themselves, and the graph as its file would, since operators hold functions."""
        from mxdc.formats.symbol_writer import graph_text

        graph = self._whole_graph
        return vars(self) | {
            "_graph": None,
            "_whole_graph": (graph_text(graph), graph.source, graph.output_names),
            "_shapes": {name: (to_optional(shape), source) for name, (shape, source) in self._shapes.items()},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        text, source, output_names = state["_whole_graph"]
        with listening(lambda _: None):  # its warnings were given when it was loaded
            graph = graph_from_json(json.loads(text), source or "the pickle")
        self._whole_graph = Graph(graph.nodes, graph.producers, graph.heads, graph.dialect, source, output_names)
        self._graph = _needed_part(self._whole_graph)
        self._shapes = {name: (from_optional(sizes), origin) for name, (sizes, origin) in state["_shapes"].items()}

    def __repr__(self) -> str:
        return f"<mxdc.Model {self._graph.source or ''}: {len(self._graph.nodes)} nodes, {len(self._weights)} weights>"


def _needed_part(graph: Graph) -> Graph:
    """What the outputs depend on, which is all that MXNet keeps of a file, in the file's order."""
    needed = set(graph.depth_first(graph.heads))
    if len(needed) == len(graph.nodes):
        return graph
    new = Rewriter(graph)
    for node in graph.nodes:
        if node in needed:
            new.copy(node)
    return new.result()


def _checked_shape(name: str, sizes: Sequence[int | None]) -> Shape:
    from mxdc import limits

    shape = from_optional(None if size == -1 else size for size in sizes)
    if any(size < 0 or size >= 1 << 63 for size in shape):
        raise MxdcError("usage", f"the shape given for `{name}` has a size that is negative or too large")
    if len(shape) > limits.RANK:
        raise MxdcError(
            "limit", f"the shape given for `{name}` has {len(shape)} dimensions; the limit is {limits.RANK}"
        )
    return shape


def distinct(names: Iterable[str]) -> list[str]:
    """The names in order, with a suffix on each repeat."""
    names = list(names)
    taken = set(names)
    repeats = dict[str, int]()
    result = []
    for name in names:
        unique = name
        while name in repeats and unique in taken:
            repeats[name] += 1
            unique = f"{name}_{repeats[name]}"
        repeats.setdefault(name, 0)
        taken.add(unique)
        result.append(unique)
    return result


def find_entries(graph: Graph, name: str) -> list[int]:
    """The visible outputs of the last node called `name`, or else the one output of that name."""
    for node in reversed(graph.nodes):
        if node.name == name:
            return list(node.outputs[: node.op.visible_outputs])
    for entry in reversed(range(graph.entry_count)):
        if graph.entry_name(entry) == name:
            return [entry]
    names = (node.name for node in graph.nodes)
    raise MxdcError("unknown-name", f"the graph has no node or output `{name}`", help=did_you_mean(name, names))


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
    model._files = tuple(each.name for each in (found.graph, file) if each is not None)
    if found.signature:
        from mxdc.formats.signature import read_signature

        shapes = read_signature(found.signature.read(), found.signature.name)
        model._default_shapes = {name: (shape, found.signature.name) for name, shape in shapes.items()}
    return model


def params_path(graph_path: str) -> str:
    """Where the weights of a graph file go, so that `load` finds them."""
    stem, is_checkpoint = graph_stem(graph_path)
    return stem + ("-0000.params" if is_checkpoint else ".params")


def save(model: Model, path: PathLike) -> list[str]:
    """Write the graph to `path` and the weights that it uses beside it, both or neither. Returns the files' names."""
    from mxdc.formats.params import write_params
    from mxdc.formats.symbol_writer import graph_bytes

    graph = model._graph
    name = expanded(path)
    contents: dict[str, bytes | Writer] = {name: graph_bytes(graph)}
    if model._weights_source is not None:
        roles = roles_by_place(graph)
        arrays = {
            f"{'aux' if roles[node.entry] == 'aux' else 'arg'}:{node.name}": model._weights[node.name]
            for node in graph.variables
            if node.name in model._weights
        }
        contents[params_path(name)] = lambda file: write_params(file, arrays, graph.dialect.np_shape)
    inputs = {os.path.realpath(file) for file in model._files}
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
