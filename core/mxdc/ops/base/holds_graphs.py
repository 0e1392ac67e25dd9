"""What all operators that hold whole graphs share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from mxdc.arrays import DENSE, Array, Spec, to_dense
from mxdc.diagnostics import counted
from mxdc.ir.builder import in_mode
from mxdc.ir.graph import Graph
from mxdc.ir.roles import PRECEDENCE, Role, roles_by_place
from mxdc.ir.shapes import UNKNOWN, Shape, is_known
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.op import Op, numbered_outputs
from mxdc.ops.base.scope import OpError, Scope, ShapeScope, StorageScope


def _reached_by_gradients(graph: Graph) -> set[int]:
    reached = set(graph.heads)
    for node in reversed(graph.nodes):
        kind = node.op.gradient_kind
        if kind == "loss" or (kind != "zero" and not reached.isdisjoint(node.outputs)):
            reached.update(
                entry for entry, flows in zip(node.inputs, node.op.differentiable_inputs(), strict=True) if flows
            )
    return reached


def row_shape(sequence: Shape) -> Shape:
    """What one step of a loop sees of a sequence. In every MXNet, a vector gives rows of one value, never 0-d."""
    return sequence[1:] or (1,)


class HoldsGraphs(Op):
    """`wiring[k][i]` is the node's input that feeds argument `i` of subgraph `k`.

    The gradient runs the inner graph forward again, so nothing of it stays alive in between. A subclass writes
    `call` and `call_gradient`, whose results may be sparse.
    """

    keeps = ["inputs"]
    widens = False

    def prepare(self) -> None:
        self.inputs = [f"arg{index}" for index in range(self.arity or 0)]
        self.titles: Sequence[str] = ["body"]
        self.sliced: Sequence[int] = ()  # the inputs of which an inner graph sees one row at a time
        self.carried: Mapping[int, int] = {}  # by input that is a loop's state: the output that replaces it
        self.wiring: Sequence[Sequence[int]] = ()
        inner = {op for graph in self.subgraphs for op in graph.ops}
        self.modal = any(op.modal for op in inner)
        self.random = any(op.random for op in inner)
        self.makes_sparse = any(op.makes_sparse for op in inner)
        self.data_dependent = any(op.data_dependent for op in inner)

    def expect_subgraphs(self, *titles: str) -> None:
        if len(self.subgraphs) != len(titles):
            raise OpError(
                f"it has {counted(len(self.subgraphs), 'subgraph')}, but needs {len(titles)}: {', '.join(titles)}"
            )
        self.titles = titles

    def wire(self, *wiring: Sequence[int]) -> None:
        for title, graph, sources in zip(self.titles, self.subgraphs, wiring, strict=True):
            if len(sources) != len(graph.arguments):
                raise OpError(
                    f"its {title} has {counted(len(graph.arguments), 'variable')}, but is given {len(sources)}"
                )
            if not all(0 <= source < len(self.inputs) for source in sources):
                raise OpError(f"its {title} is wired to an input that is out of range: the node has {len(self.inputs)}")
        self.wiring = wiring
        flowing = {
            source
            for title, graph, sources in zip(self.titles, self.subgraphs, wiring, strict=True)
            for reached in [_reached_by_gradients(graph) if title != "condition" else set()]
            for variable, source in zip(graph.arguments, sources, strict=True)
            if variable.entry in reached
        }
        self.no_gradient = [name for index, name in enumerate(self.inputs) if index not in flowing]

    def expect_outputs(self, count: int, *graphs: int) -> None:
        for index in graphs:
            if len(self.subgraphs[index].heads) != count:
                has = counted(len(self.subgraphs[index].heads), "output")
                raise OpError(f"its {self.titles[index]} has {has}, but needs {count}")

    def name_outputs(self, count: int) -> None:
        self.outputs = numbered_outputs(count)

    def mode_changed(self) -> None:
        self.subgraphs = tuple(in_mode(graph, self.training) for graph in self.subgraphs)

    def roles(self) -> Sequence[Role]:
        if "_roles" not in self.__dict__:  # nested graphs would otherwise be walked once for each level above them
            found: list[list[Role]] = [[] for _ in self.inputs]
            for graph, sources in zip(self.subgraphs, self.wiring, strict=True):
                inner = roles_by_place(graph)
                for node, source in zip(graph.arguments, sources, strict=True):
                    found[source].append(inner[node.entry])
            self._roles: list[Role] = [max(roles, key=PRECEDENCE.__getitem__, default="input") for roles in found]
        return self._roles

    def solve(self, s: Scope[Any], index: int, heads: Sequence[Any] | None = None) -> list[Any]:
        """Infer subgraph `index` from the node's inputs and `heads`, narrow the inputs, and return the heads."""
        graph, sources = self.subgraphs[index], self.wiring[index]
        sliced = self.sliced if isinstance(s, ShapeScope) else ()
        given = [
            fact and row_shape(fact) if source in sliced else fact for source in sources for fact in [s.inputs[source]]
        ]
        found, results = s.inner.solve(graph, given, heads or [None] * len(graph.heads))
        for source, fact in zip(sources, found, strict=True):
            if source not in sliced:
                s.input(source, fact)
            elif fact and fact != (1,) and len(s.inputs[source] or ()) != 1:  # (1,) leaves the rank open
                s.input(source, (UNKNOWN, *fact))
        return results

    def inner_gradient_stypes(
        self, s: Scope[str], index: int, inputs: Sequence[Spec], dys: Sequence[str | None]
    ) -> list[set[str]]:
        """For each of the node's inputs, the storage types of the terms that subgraph `index` adds to its gradient."""
        sources = self.wiring[index]
        specs = [
            inputs[i]._replace(shape=row_shape(inputs[i].shape)) if i in self.sliced else inputs[i] for i in sources
        ]
        terms: list[set[str]] = [set() for _ in inputs]
        known = all(is_known(spec.shape) for spec in specs)
        assert isinstance(s, StorageScope)
        stypes = s.gradient_stypes(self.subgraphs[index], specs, dys) if known else [DENSE] * len(specs)
        for source, stype in zip(sources, stypes, strict=True):
            terms[source].add(stype)
        return terms

    def state_gradient_stypes(self, s: Scope[str], terms: Sequence[set[str]], others: Sequence[str | None]) -> None:
        """A gradient is sparse if all its terms are, and of one kind. `others` are the types of the values read."""
        stypes = [
            next(iter(kinds)) if len(kinds) == 1 and name not in self.no_gradient else DENSE
            for name, kinds in zip(self.inputs, terms, strict=True)
        ]
        if any(stype not in (DENSE, None) for stype in (*stypes, *others)):
            for index, stype in enumerate(stypes):
                s.output(s.outputs[index] or stype, index)  # any type that was asked for is a conversion away

    def arguments(self, index: int, values: Sequence[Array]) -> list[Array]:
        return [values[source] for source in self.wiring[index]]

    def inner_gradients(
        self, index: int, context: Context, values: Sequence[Array], dys: Sequence[Array | None], wanted: Sequence[bool]
    ) -> list[tuple[int, Array]]:
        """The terms, as (the node's input, gradient), from one call of subgraph `index`."""
        sources = self.wiring[index]
        asked = [wanted[source] for source in sources]
        grads = context.gradients(self.subgraphs[index], self.arguments(index, values), dys, asked)
        return [(source, grad) for source, grad in zip(sources, grads, strict=True) if grad is not None]

    def call(self, inputs: Sequence[Array], context: Context) -> list[Array]:
        raise NotImplementedError

    def call_gradient(self, g: Given, context: Context) -> list[Array | None]:
        raise NotImplementedError

    def evaluate(self, inputs: Sequence[Array], wanted: Sequence[bool], context: Context) -> Array:
        return [to_dense(value) for value in self.evaluate_sparse(inputs, wanted, context)]

    def evaluate_sparse(self, inputs: Sequence[Array], wanted: Sequence[bool], context: Context) -> Array:
        return self.call(inputs, context.child(self.stream))

    def gradient(self, g: Given) -> Array:
        return [to_dense(value) for value in self.sparse_gradient(g)]

    def sparse_gradient(self, g: Given) -> Array:
        return self.call_gradient(g, g.context.child(self.stream))
