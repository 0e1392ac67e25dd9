"""What is given about variables, and the solvers that spread it through a graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import cast

from mxdc.arrays import Spec
from mxdc.inference.solver import Pass, Rules, Solver
from mxdc.ir.graph import Graph
from mxdc.ir.shapes import Shape
from mxdc.ops.base.placeholders import Variable
from mxdc.ops.base.scope import Scope, ShapeScope

DEFAULT_DTYPE = "float32"
SHAPES = Pass("shape", ShapeScope, lambda op, scope: op.infer_shape(scope), lambda op: op.declared_shape)
DTYPES = Pass("dtype", Scope, lambda op, scope: op.infer_dtype(scope), lambda op: op.declared_dtype)


class Seeds:
    """The given facts about variables, by entry, each with its source. A later one replaces an earlier one."""

    def __init__(self, graph: Graph) -> None:
        self.shapes: dict[int, tuple[Shape, str]] = {}
        self.dtypes: dict[int, tuple[str, str]] = {}
        self.stypes: dict[int, tuple[str, str]] = {}
        self.weights: set[int] = set()  # entries that a weights file describes; advice never changes them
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
        """Set a variable's facts. None leaves that fact as it is."""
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
