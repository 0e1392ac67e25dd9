"""The three passes in order: from what is given about variables to the facts of every entry."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import cast

from mxdc.arrays import DENSE, Spec
from mxdc.inference.solver import Failure, Pass, Rules, Solver
from mxdc.inference.storage import infer_storage
from mxdc.ir.builder import GraphBuilder
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph
from mxdc.ir.shapes import Shape, is_known
from mxdc.ops.base.op import Op
from mxdc.ops.base.placeholders import Variable
from mxdc.ops.base.registry import make
from mxdc.ops.base.scope import OpError, Scope, ShapeScope

DEFAULT_DTYPE = "float32"
SHAPES = Pass("shape", ShapeScope, lambda op, scope: op.infer_shape(scope), lambda op: op.declared_shape)
DTYPES = Pass("dtype", Scope, lambda op, scope: op.infer_dtype(scope), lambda op: op.declared_dtype)


class Seeds:
    """What is given about variables: by entry, a fact and where it came from. A later one replaces an earlier."""

    def __init__(self, graph: Graph) -> None:
        self.shapes: dict[int, tuple[Shape, str]] = {}
        self.dtypes: dict[int, tuple[str, str]] = {}
        self.stypes: dict[int, tuple[str, str]] = {}
        self.weights: set[int] = set()  # the entries that a weights file describes; no advice is to change these
        for node in graph.variables:
            op = cast(Variable, node.op)
            if op.declared_shape is not None:
                self.shapes[node.entry] = op.declared_shape, "the graph's __shape__"
            if op.declared_dtype is not None:
                self.dtypes[node.entry] = op.declared_dtype, "the graph's __dtype__"
            if op.declared_stype is not None:
                self.stypes[node.entry] = op.declared_stype, "the graph's __storage_type__"

    @staticmethod
    def by_name(
        graph: Graph,
        shapes: Mapping[str, Shape | None],
        dtypes: Mapping[str, str],
        stypes: Mapping[str, str],
        source: str,
    ) -> Seeds:
        """Names that the graph lacks are ignored."""
        seeds = Seeds(graph)
        for node in graph.variables:
            seeds.give(node.entry, shapes.get(node.name), dtypes.get(node.name), stypes.get(node.name), source)
        return seeds

    def add(self, entry: int, spec: Spec, source: str) -> None:
        self.give(entry, spec.shape, spec.dtype, spec.stype, source)

    def give(self, entry: int, shape: Shape | None, dtype: str | None, stype: str | None, source: str) -> None:
        """None leaves that fact as it is."""
        if shape is not None:
            self.shapes[entry] = shape, source
        if dtype is not None:
            self.dtypes[entry] = dtype, source
        if stype is not None:
            self.stypes[entry] = stype, source


def solve_shapes(
    graph: Graph, seeds: Mapping[int, tuple[Shape, str]], rules: Rules[Shape] | None = None
) -> Solver[Shape]:
    """Raises `Failure`."""
    solver = Solver(graph, rules or Rules[Shape](SHAPES))
    for entry, (shape, source) in seeds.items():
        solver.seed(entry, shape, source)
    solver.run()
    return solver


def solve_dtypes(graph: Graph, seeds: Mapping[int, tuple[str, str]]) -> Solver[str]:
    """What follows from the seeds alone, before any default. Raises `Failure`."""
    solver = Solver(graph, Rules[str](DTYPES))
    for entry, (dtype, source) in seeds.items():
        solver.seed(entry, dtype, source)
    solver.run()
    return solver


def _keeps_default_dtype(op: Op) -> bool:
    """Whether the operator never asks for or makes another dtype. Most graphs have no other, and need no pass."""
    if type(op).infer_dtype is Op.infer_dtype:
        return True
    rules = Rules[str](DTYPES)
    outputs = [None] * len(op.outputs)
    try:
        trials = (
            []
            if op.subgraphs
            else [rules.derive(op, [given] * len(op.inputs) + outputs) for given in (None, DEFAULT_DTYPE)]
        )
    except OpError:
        return False
    return bool(trials) and all(dtype == DEFAULT_DTYPE for trial in trials for _, dtype in trial)


def _all_dtypes(graph: Graph, seeds: Mapping[int, tuple[str, str]]) -> list[str]:
    if all(dtype == DEFAULT_DTYPE for dtype, _ in seeds.values()) and all(map(_keeps_default_dtype, graph.ops)):
        return [DEFAULT_DTYPE] * graph.entry_count
    solver = solve_dtypes(graph, seeds)
    # One default at a time, since each may settle later variables: a weight follows the data that reaches it.
    table = solver.table
    for node in graph.nodes:
        if not node.op.is_variable:
            for entry in (*node.inputs, *node.outputs):
                if table[entry] is None:
                    solver.seed(entry, DEFAULT_DTYPE, "the default")
                    solver.spread([entry])
    return [dtype or DEFAULT_DTYPE for dtype in table]


def _mark_data_dependent(graph: Graph, facts: Facts) -> None:
    if any(op.data_dependent for op in graph.ops):
        for node in graph.nodes:
            if node.op.data_dependent or not facts.data_dependent.isdisjoint(node.inputs):
                facts.data_dependent.update(entry for entry in node.outputs if not is_known(facts.shapes[entry]))


def infer_facts(graph: Graph, seeds: Seeds) -> Facts:
    """Raises `InferenceError` if the seeds and the operators contradict each other."""
    try:
        shapes = solve_shapes(graph, seeds.shapes).table
        dtypes = _all_dtypes(graph, seeds.dtypes)
    except Failure as failure:
        from mxdc.inference.explain import explain

        raise explain(failure, graph, seeds) from failure.__cause__
    facts = Facts(shapes, dtypes, [DENSE] * graph.entry_count, [])
    for entry, (stype, _) in seeds.stypes.items():
        facts.stypes[entry] = stype
    infer_storage(graph, facts)
    _mark_data_dependent(graph, facts)
    return facts


def infer_from_specs(graph: Graph, specs: Mapping[int, Spec]) -> Facts:
    """The facts for a run on values of these specs, by variable entry."""
    seeds = Seeds(graph)
    for entry, spec in specs.items():
        seeds.add(entry, spec, "its value")
    return infer_facts(graph, seeds)


@lru_cache(maxsize=8192)
def infer_call(op: Op, inputs: tuple[Spec, ...]) -> tuple[Sequence[Shape | None], Sequence[str], Sequence[str], str]:
    """The outputs' shapes, dtypes and storage types, and the dispatch mode, of one operator on these inputs."""
    builder = GraphBuilder(op.dialect)
    entries = [builder.add(make("null"), name).entry for name in op.inputs]
    node = builder.add(op, op.spelling, entries)
    facts = infer_from_specs(builder.finish(node.outputs), dict(zip(entries, inputs, strict=True)))
    return facts.shapes[node.entry :], facts.dtypes[node.entry :], facts.stypes[node.entry :], facts.dispatch[-1]
