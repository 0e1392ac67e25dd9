"""Backends that users write: partitioners and graph passes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from mxdc.arrays import Array, Sparse
from mxdc.diagnostics import MxdcError
from mxdc.formats.stored import Stored
from mxdc.lazy import np
from mxdc.ops.base.attributes import attribute_text
from mxdc.ops.base.registry import find
from mxdc.ops.graphs.call import SubgraphOp
from mxdc.passes.backends.editable import EditableGraph
from mxdc.passes.backends.editable_node import EditableNode
from mxdc.passes.backends.grouping import Grouped, find_groups, with_groups
from mxdc.passes.backends.job import Job, NewWeights
from mxdc.passes.backends.registered import register

Weights: TypeAlias = dict[str, Any]
GraphPass: TypeAlias = Callable[[EditableGraph, Weights, Mapping[str, str]], tuple[EditableGraph, Weights]]
SomePass = TypeVar("SomePass", bound=GraphPass)
SomePartitioner = TypeVar("SomePartitioner", bound="type[Partitioner]")


class Group:
    """A candidate for one subgraph node. `review` may rename it, give it `attrs`, and add extra inputs."""

    def __init__(self, nodes: Sequence[EditableNode], name: str) -> None:
        self.nodes = list(nodes)
        self.name = name
        self.attrs: dict[str, object] = {}
        self._extras: list[tuple[str, Array, bool]] = []

    def add_input(self, name: str, value: Any, *, aux: bool = False) -> None:
        """A new argument, or auxiliary state, that only this node reads. A name that is taken gets a number."""
        self._extras.append((name, Stored.of(value, f"the extra input `{name}`").load(), aux))


class Partitioner:
    """Groups nodes into subgraph operators. Only `select` is required. One instance serves one call."""

    op = "_CachedOp"  # or the name of a subclass of SubgraphOp

    def pre_partition(self, graph: EditableGraph, weights: Weights, options: Mapping[str, str]) -> None:
        """Called first. Changes to the graph and the weights count."""

    def select(self, node: EditableNode) -> bool:
        """Whether an operator may be in a group."""
        raise NotImplementedError("a partitioner needs a `select` method")

    def joins(self, producer: EditableNode, consumer: EditableNode) -> bool:
        """Whether two selected neighbours may be in the same group."""
        return True

    def review(self, group: Group) -> bool:
        """False leaves a group's nodes as they are."""
        return True

    def post_partition(self, graph: EditableGraph, weights: Weights, options: Mapping[str, str]) -> None:
        """Called last, on the partitioned graph. Changes count."""


def _backend_arguments(job: Job) -> tuple[EditableGraph, Weights]:
    """Return a copy of the graph and read-only weights, so that a backend that fails has changed nothing."""
    weights = {name: value if isinstance(value, Sparse) else value.view() for name, value in job.weights.items()}
    for value in weights.values():
        if not isinstance(value, Sparse):
            value.flags.writeable = False
    return EditableGraph(job.graph, job.facts), weights


def _backend_result(job: Job, graph: EditableGraph, weights: Weights) -> Job:
    """A weight that comes back unchanged is the original again, which keeps its stored form, such as bfloat16."""

    def returned(name: str, value: Array) -> Array:
        original = job.weights.get(name)
        is_lent = isinstance(value, np.ndarray) and isinstance(original, np.ndarray) and not value.flags.writeable
        if is_lent and _place(value) == _place(original):
            return original
        return Stored.of(value, f"the weight `{name}`").load()

    return job.changed(graph._frozen(), {name: returned(name, value) for name, value in weights.items()})


def _place(value: Array) -> tuple[object, ...]:
    return value.ctypes.data, value.shape, value.strides, value.dtype


def _after_hook(job: Job, hook: Callable[[EditableGraph, Weights, Mapping[str, str]], None]) -> Job:
    graph, weights = _backend_arguments(job)
    hook(graph, weights, job.options)
    return _backend_result(job, graph, weights)


def run_partitioner(backend: Partitioner, name: str, job: Job) -> Job:
    if not issubclass(find(backend.op) or object, SubgraphOp):
        raise MxdcError("bad-graph", f"its `op`, `{backend.op}`, is not the name of a subclass of SubgraphOp")
    job = _after_hook(job, backend.pre_partition)
    graph = job.graph
    seen = EditableGraph(job.graph, job.facts)._made
    selected = [not node.is_variable and bool(backend.select(seen[node.index])) for node in graph.nodes]
    weights = NewWeights(job)
    accepted = list[Grouped]()
    for nodes in find_groups(graph, selected, lambda a, b: bool(backend.joins(seen[a.index], seen[b.index]))):
        group = Group([seen[node.index] for node in nodes], f"{name}_{len(accepted)}")
        verdict = backend.review(group)
        if verdict is None:
            raise MxdcError("bad-graph", "its `review` must return True or False")
        if verdict:
            extras = [(*weights.add(extra, value), aux) for extra, value, aux in group._extras]
            attrs = {key: attribute_text(value) for key, value in group.attrs.items()}
            accepted.append(Grouped(nodes, backend.op, weights.unused_name(group.name), attrs, extras))
    return _after_hook(job.changed(with_groups(graph, accepted), weights.values), backend.post_partition)


def partitioner(name: str, *, predict_only: bool = False) -> Callable[[SomePartitioner], SomePartitioner]:
    """Registers a subclass of `Partitioner` as the backend `name`. With `predict_only`, its result is marked so."""

    def decorate(cls: SomePartitioner) -> SomePartitioner:
        register(name, cls.__doc__, lambda job: run_partitioner(cls(), name, job), predict_only=predict_only)
        return cls

    return decorate


def graph_pass(name: str, *, predict_only: bool = False) -> Callable[[SomePass], SomePass]:
    """Registers `function(graph, weights, options) -> (graph, weights)` as the backend `name`."""

    def decorate(function: SomePass) -> SomePass:
        def run(job: Job) -> Job:
            result = function(*_backend_arguments(job), job.options)
            if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], EditableGraph)):
                raise MxdcError("bad-graph", "a graph pass must return `graph, weights`")
            return _backend_result(job, *result)

        register(name, function.__doc__, run, predict_only=predict_only)
        return function

    return decorate
