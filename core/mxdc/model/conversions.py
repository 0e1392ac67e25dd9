"""Changing how a checkpoint holds its numbers: in another float type, or dense."""

from __future__ import annotations

from collections.abc import Collection, Container

from mxdc.arrays import DENSE, FLOATS, to_dense
from mxdc.diagnostics import MxdcError
from mxdc.formats.stored import Stored, cast_checked
from mxdc.inference.solver import Failure
from mxdc.inference.solving import solve_dtypes
from mxdc.ir.builder import Rewriter, map_ops
from mxdc.ir.graph import Graph, Node
from mxdc.model.state import ModelState
from mxdc.ops.base.op import Op
from mxdc.ops.base.placeholders import Variable
from mxdc.ops.base.registry import make
from mxdc.ops.math.reduce import SquareSum
from mxdc.ops.math.sorting import Ranking
from mxdc.ops.nn.embedding import Embedding
from mxdc.ops.tensor.sparse import Retain


def _without(op: Op, *keys: str) -> dict[str, str]:
    return {key: value for key, value in op.text.items() if key not in keys}


def _retyped(graph: Graph, dtype: str, kept: Container[int] = ()) -> Graph:
    """Operators that name a float type get `dtype`, and float variables no longer declare one."""

    def retyped(node: Node) -> Op:
        op = node.op
        if node.entry in kept or isinstance(op, Ranking):  # Its `dtype` is that of positions.
            return op
        if isinstance(op, Variable):
            return Variable(_without(op, "__dtype__"), 0, op.dialect) if op.declared_dtype in FLOATS else op
        if op.subgraphs:
            inner = tuple(_retyped(each, dtype) for each in op.subgraphs)
            return type(op)(op.text, len(op.inputs), op.dialect, op.spelling, inner)
        named: dict[str, str | None] = {key: vars(op)[key] for key in ("dtype", "out_dtype") if key in op.attributes()}
        changes = {key: dtype for key, old in named.items() if old in FLOATS or (old is None and not node.inputs)}
        return op.with_text(changes) if changes else op

    return map_ops(graph, retyped)


def with_float_type(model: ModelState, dtype: str, indices: Container[int]) -> ModelState:
    """Return the model in `dtype`. The entries in `indices` keep theirs, since float16 counts only up to 2,048."""
    graph = _retyped(model.graph, dtype, indices)
    old = model.facts.dtypes
    floats = [node for node in graph.variables if old[node.entry] in FLOATS and node.entry not in indices]
    inputs = {node.entry: dtype for node in floats if model.roles[node.entry] in ("input", "label")}
    others = {node.entry: old[node.entry] for node in graph.variables if node not in floats}
    try:  # The weights follow from the inputs: beside float16 data, BatchNorm's stay float32.
        solved = solve_dtypes(graph, {entry: (each, "") for entry, each in (others | inputs).items()}).table
    except Failure:
        raise MxdcError("dtype-conflict", f"this graph's operators do not all take {dtype}") from None
    new = {node.entry: solved[node.entry] or dtype for node in floats}
    dtypes = {node.name: new[node.entry] for node in floats}

    def declared(node: Node) -> Op:
        return (
            node.op.declaring(dtype=new[node.entry]) if node.entry in new and isinstance(node.op, Variable) else node.op
        )

    weights = {
        name: Stored.of(cast_checked(stored.read(), dtypes[name], f"the weight `{name}`")) if name in dtypes else stored
        for name, stored in model.bindings.weights.items()
    }
    return model.with_graph(map_ops(graph, declared), weights).given(dtypes=dtypes)


def with_dense_variables(model: ModelState, names: Collection[str]) -> ModelState:
    """Operators that take only sparse values are replaced by their dense equals."""
    graph = model.graph
    dense = {node.entry for node in graph.variables if node.name in names}
    new = Rewriter(graph)
    for node in graph.nodes:
        op = node.op
        if isinstance(op, Variable) and node.entry in dense:
            new.copy(node, Variable(_without(op, "__storage_type__"), 0, op.dialect))
        elif isinstance(op, Embedding) and op.makes_sparse and node.inputs[1] in dense:
            new.copy(node, Embedding(_without(op, "sparse_grad", "deterministic"), 2, op.dialect))
        else:
            new.copy(node)
    weights = {
        name: Stored.of(to_dense(stored.read())) if name in names and stored.spec.stype != DENSE else stored
        for name, stored in model.bindings.weights.items()
    }
    return _without_sparse_kernels(model.with_graph(new.result(), weights).given(stypes=dict.fromkeys(names, DENSE)))


def _without_sparse_kernels(model: ModelState) -> ModelState:
    new = Rewriter(model.graph)
    for node in model.graph.nodes:
        op = node.op
        if not isinstance(op, SquareSum | Retain) or model.facts.stypes[node.inputs[0]] != DENSE:
            new.copy(node)
        elif isinstance(op, SquareSum):
            squares = new.add(make("square"), f"{node.name}_squares", [new[node.inputs[0]]], node.origin)
            total = make("sum", 1, op.dialect).with_text(op.text)
            new.replace(node.entry, new.add(total, node.name, [squares.entry], node.origin).entry)
        else:
            message = f"`{node.name}` ({op.spelling}) takes only row_sparse data, so what it reads cannot be dense"
            raise MxdcError("usage", message, place=model.graph.place(node))
    return model.with_graph(new.result())
