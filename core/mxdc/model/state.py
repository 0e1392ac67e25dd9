"""The internal state of a `Model`, which mxdc's own packages work with."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Final

from mxdc.arrays import DTYPES, STYPES, Array
from mxdc.diagnostics import MxdcError, did_you_mean, quoted
from mxdc.formats.files import expanded
from mxdc.formats.stored import Stored
from mxdc.inference.infer import infer_facts
from mxdc.ir.builder import Rewriter, extract
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph
from mxdc.ir.roles import Role, roles_by_place
from mxdc.ir.shapes import Shape, from_optional
from mxdc.model.bindings import Bindings
from mxdc.model.facts import seeds_of, variable_roles
from mxdc.model.names import distinct, find_entries


class ModelState:
    """A graph and the bindings of its variables. It is immutable, so derived facts are computed once."""

    def __init__(self, graph: Graph, bindings: Bindings, whole_graph: Graph | None = None) -> None:
        self.graph: Final = graph
        self.bindings: Final = bindings
        self.whole_graph: Final = whole_graph or graph  # with the nodes that no output needs, for `cut` and `check`

    @staticmethod
    def of(whole_graph: Graph, bindings: Bindings) -> ModelState:
        return ModelState(_needed_part(whole_graph), bindings, whole_graph)

    @cached_property
    def facts(self) -> Facts:
        return infer_facts(self.graph, seeds_of(self.graph, self.bindings))

    @cached_property
    def roles(self) -> dict[int, Role]:
        return variable_roles(self.graph, self.bindings)

    @property
    def variable_names(self) -> list[str]:
        return [node.name for node in self.graph.variables]

    @property
    def output_names(self) -> list[str]:
        return distinct(self.graph.output_names)

    def with_bindings(self, bindings: Bindings) -> ModelState:
        return ModelState(self.graph, bindings, self.whole_graph)

    def with_files(self, *files: str) -> ModelState:
        known = (*self.bindings.files, *(os.path.realpath(expanded(file)) for file in files))
        return self.with_bindings(self.bindings._replace(files=known))

    def with_graph(self, graph: Graph, weights: Mapping[str, Any] | None = None) -> ModelState:
        """Return a state with another graph, and optionally other weights, keeping the bindings that still apply."""
        bindings = self.bindings
        if weights is not None:
            stored = {name: Stored.of(value, f"the weight `{name}`") for name, value in weights.items()}
            source = bindings.weights_source or ("the weights" if weights else None)
            bindings = bindings._replace(weights=stored, weights_source=source)
        return ModelState(graph, bindings)

    def with_trial_values(self, values: Mapping[str, Array]) -> ModelState:
        """As `given`, for values that were made to fit this model's facts, which therefore still hold."""
        new = self.given(values)
        new.facts = self.facts
        return new

    def given(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        shapes: Mapping[str, Sequence[int | None]] | None = None,
        dtypes: Mapping[str, str] | None = None,
        stypes: Mapping[str, str] | None = None,
    ) -> ModelState:
        """As `Model.given`, but the arrays are shared and not copied."""
        if not (inputs or shapes or dtypes or stypes):
            return self
        for what, names in (("a value", inputs), ("a shape", shapes), ("a dtype", dtypes), ("a storage type", stypes)):
            if names:
                for name in sorted(set(names).difference(self.variable_names)):
                    self.require_variable(name, what)
        for kind, choices, chosen in (("dtype", DTYPES[:-1], dtypes), ("storage type", STYPES, stypes)):
            for name, value in (chosen or {}).items():
                if value not in choices:
                    message = f"`{value}`, given for `{name}`, is not a {kind}"
                    raise MxdcError("usage", message, help=f"choose from {', '.join(choices)}")
        new_inputs = {name: Stored.of(value, f"the value of `{name}`") for name, value in (inputs or {}).items()}
        new_shapes = {name: (_checked_shape(name, sizes), "--shape") for name, sizes in (shapes or {}).items()}
        bindings = self.bindings._replace(
            inputs={**self.bindings.inputs, **new_inputs},
            shapes={**self.bindings.shapes, **new_shapes},
            dtypes={**self.bindings.dtypes, **(dtypes or {})},
            stypes={**self.bindings.stypes, **(stypes or {})},
        )
        return self.with_bindings(bindings)

    def cut(self, outputs: Sequence[str]) -> ModelState:
        heads = [entry for name in outputs for entry in find_entries(self.whole_graph, name)]
        return self.with_graph(extract(self.whole_graph, heads))

    def require_variable(self, name: str, what: str) -> None:
        names = [node.name for node in self.whole_graph.variables]
        if name not in names:
            roles = roles_by_place(self.graph)
            inputs = [
                node.name
                for node in self.graph.variables
                if roles[node.entry] in ("input", "label") and node.name not in self.bindings.weights
            ]
            raise MxdcError(
                "unknown-name",
                f"{what} is given for `{name}`, but the graph has no such variable",
                notes=[f"its inputs are {quoted(inputs)}"] if inputs else (),
                help=did_you_mean(name, names),
            )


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
