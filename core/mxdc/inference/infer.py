"""The three passes in order: from what is given about variables to the facts of every entry."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache

from mxdc.arrays import DENSE, Spec
from mxdc.inference.solver import Failure, Rules
from mxdc.inference.solving import DEFAULT_DTYPE, DTYPES, Seeds, solve_dtypes, solve_shapes
from mxdc.inference.storage import infer_storage
from mxdc.ir.builder import GraphBuilder
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph
from mxdc.ir.shapes import Shape, is_known
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import make
from mxdc.ops.base.scope import OpError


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


def infer_facts(graph: Graph, seeds: Seeds, storage: bool = True) -> Facts:
    """Raises `InferenceError` if the seeds and the operators contradict each other.

    Without `storage`, only the shapes and dtypes mean anything.
    """
    try:
        shapes = solve_shapes(graph, seeds.shapes).table
        dtypes = _all_dtypes(graph, seeds.dtypes)
    except Failure as failure:
        from mxdc.inference.explain import explain

        raise explain(failure, graph, seeds) from failure.__cause__
    facts = Facts(shapes, dtypes, [DENSE] * graph.entry_count, [])
    if not storage:
        return facts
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
    """Infer the output shapes, dtypes and storage types, and the dispatch mode, of one operator on these inputs."""
    builder = GraphBuilder(op.dialect)
    entries = [builder.add(make("null"), name).entry for name in op.inputs]
    node = builder.add(op, op.spelling, entries)
    facts = infer_from_specs(builder.finish(node.outputs), dict(zip(entries, inputs, strict=True)))
    return facts.shapes[node.entry :], facts.dtypes[node.entry :], facts.stypes[node.entry :], facts.dispatch[-1]
