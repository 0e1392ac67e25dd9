"""Handing groups of nodes to another engine than numpy, and taking them back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import NamedTuple, Protocol, cast

from mxdc.arrays import Array, Spec
from mxdc.diagnostics import MxdcError, quoted
from mxdc.ir.builder import GraphBuilder, extract
from mxdc.ir.graph import Graph
from mxdc.ops.base.attributes import attribute_text
from mxdc.ops.base.op import Op
from mxdc.ops.graphs.call import ONNXRUNTIME, Delegation, SubgraphOp
from mxdc.passes.backends.job import Job
from mxdc.passes.inline import inline_subgraphs

NUMPY = "numpy"


class Session(Protocol):
    """A group as the engine has compiled it. Several threads may run it at once."""

    nbytes: int  # about how much memory it holds

    def takes(self, inputs: Sequence[Array]) -> bool: ...

    def run(self, inputs: Sequence[Array]) -> list[Array]: ...


class Driver(Protocol):
    """What the module of an engine offers."""

    def partition(self, job: Job) -> Job: ...

    def open_session(self, body: Graph, inputs: Sequence[Array], providers: Sequence[str], threads: int) -> Session:
        """Compile `body`. Each input is a constant array or a `Spec`. Raises `cannot-export` if it cannot be done."""


def onnxruntime_driver() -> Driver:
    """The driver is built on the exporter, which is in a lower row, so it loads by name as a plugin does."""
    return cast(Driver, import_module("mxdc.exporters.onnx.backend"))


class Engine(NamedTuple):
    """The backend that is to run a graph's predictions, with its options."""

    name: str
    options: tuple[tuple[str, str], ...] = ()


def engine_named(name: str | None, given: Mapping[str, object] | None) -> Engine | None:
    """Return None for numpy, which needs no partitioning."""
    options = {key: attribute_text(value) for key, value in (given or {}).items()}
    if name not in (None, NUMPY, ONNXRUNTIME):
        raise MxdcError(
            "unknown-backend",
            f"a model runs on `{NUMPY}` or `{ONNXRUNTIME}`, and not on `{name}`",
            help="`mxdc optimize` applies the backends that rewrite a graph",
        )
    if unknown := [key for key in options if (name, key) != (ONNXRUNTIME, "providers")]:
        raise MxdcError("usage", f"the backend `{name or NUMPY}` has no option {quoted(unknown)}")
    return Engine(ONNXRUNTIME, tuple(options.items())) if name == ONNXRUNTIME else None


def delegation_of(op: Op) -> Delegation | None:
    return op.delegation if isinstance(op, SubgraphOp) else None


def has_delegations(graph: Graph) -> bool:
    return any(map(delegation_of, graph.ops))


def without_delegations(graph: Graph) -> Graph:
    """Open the groups again, so that any MXNet can load the graph."""
    return extract(inline_subgraphs(graph, only=delegation_of)) if has_delegations(graph) else graph


def delegated(graph: Graph, engine: Engine, specs: Mapping[int, Spec], weights: Mapping[int, Array]) -> Graph:
    """Partition `graph` for `engine`. The new nodes follow the old ones, so the variables keep their entries."""
    labelled = GraphBuilder(graph.dialect, graph.source)  # a job goes by names, which may repeat
    for node in graph.nodes:
        labelled.add(node.op, str(node.entry) if node.is_variable else node.name, node.inputs, node.origin)
    job = Job(
        extract(labelled.finish(graph.heads)),
        {str(entry): value for entry, value in weights.items()},
        {str(entry): spec for entry, spec in specs.items()},
        dict(engine.options),
    )
    grouped = onnxruntime_driver().partition(job).graph
    builder = GraphBuilder.extending(graph)
    entries = {node.entry: int(node.name) for node in grouped.variables}
    for node in grouped.nodes:
        if not node.is_variable:
            added = builder.add(node.op, node.name, [entries[entry] for entry in node.inputs], node.origin)
            entries.update(zip(node.outputs, added.outputs, strict=True))
    return builder.finish([entries[head] for head in grouped.heads], graph.output_names)
