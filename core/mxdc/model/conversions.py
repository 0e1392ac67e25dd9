"""Changing how a checkpoint holds its numbers: in another float type, or dense."""

from __future__ import annotations

from collections.abc import Collection, Container

from mxdc.arrays import DENSE, FLOATS, to_dense
from mxdc.diagnostics import MxdcError
from mxdc.formats.stored import Stored, cast_checked
from mxdc.inference.solver import Failure, Rules
from mxdc.inference.solving import DTYPES
from mxdc.ir.builder import Rewriter, map_ops
from mxdc.ir.graph import Graph, Node
from mxdc.model.state import ModelState
from mxdc.ops.base.op import Op
from mxdc.ops.base.placeholders import Variable
from mxdc.ops.base.registry import make
from mxdc.ops.base.scope import OpError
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


def _with_casts(graph: Graph, known: dict[int, str], dtype: str) -> tuple[Graph, dict[str, str]]:
    """Give the other variables the type that their readers call for, and cast where a kept type meets the new one.

    Return the graph, and each variable's dtype by name. Beside float16 data, BatchNorm's weights stay float32.
    """
    rules = Rules[str](DTYPES)
    new = Rewriter(graph)
    found: dict[int, str] = {}  # by new entry

    def derive(op: Op, inputs: list[int]) -> list[str | None]:
        if not any(map(found.get, inputs)):
            found.update(dict.fromkeys(inputs, dtype))
        facts = [*map(found.get, inputs), *[None] * len(op.outputs)]
        for position, fact in rules.derive(op, facts.copy()):
            facts[position] = fact
        return facts

    for node in graph.nodes:
        inputs = [new[entry] for entry in node.inputs]
        if node.is_variable:
            entry = new.copy(node).entry
            found |= {entry: known[node.entry]} if node.entry in known else {}
            continue
        try:
            facts = derive(node.op, inputs)
        except (OpError, Failure):
            for index in node.op.sharing_dtype():
                if found.get(inputs[index]) in FLOATS - {dtype}:
                    cast = make("Cast", 1, graph.dialect, dtype=dtype)
                    inputs[index] = new.add(cast, f"{node.name}_cast{index}", [inputs[index]], node.origin).entry
                    found[inputs[index]] = dtype
            try:
                facts = derive(node.op, inputs)
            except (OpError, Failure):
                message = f"`{node.name}` ({node.op.spelling}) does not take {dtype}"
                raise MxdcError("dtype-conflict", message, place=graph.place(node)) from None
        added = new.add(node.op, node.name, inputs, node.origin)
        new.entries.update(zip(node.outputs, added.outputs, strict=True))
        found.update((entry, fact or dtype) for entry, fact in zip((*inputs, *added.outputs), facts, strict=True))
    return new.result(), {node.name: found.get(new[node.entry], dtype) for node in graph.variables}


def with_float_type(model: ModelState, dtype: str, indices: Container[int]) -> ModelState:
    """Return the model in `dtype`. The entries in `indices` keep theirs, since float16 counts only up to 2,048."""
    old = model.facts.dtypes
    variables = model.graph.variables
    kept = {node.entry: old[node.entry] for node in variables if old[node.entry] not in FLOATS or node.entry in indices}
    inputs = {entry: dtype for entry, role in model.roles.items() if role in ("input", "label")}
    graph, dtypes = _with_casts(_retyped(model.graph, dtype, indices), inputs | kept, dtype)

    def declared(node: Node) -> Op:
        return node.op.declaring(dtype=dtypes[node.name]) if isinstance(node.op, Variable) else node.op

    weights = {
        name: Stored.of(cast_checked(stored.read(), dtypes[name], f"the weight `{name}`"))
        for name, stored in model.bindings.weights.items()
        if name in dtypes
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
