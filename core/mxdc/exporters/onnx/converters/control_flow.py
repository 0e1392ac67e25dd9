"""Subgraphs: a plain call is opened, `foreach` is a Scan, `while_loop` a Loop and `cond` an If."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

from mxdc.arrays import Spec
from mxdc.exporters.onnx.converters.int8 import in_int8
from mxdc.exporters.onnx.registry import Call, converts
from mxdc.exporters.onnx.values import Value
from mxdc.exporters.registry import Refusal
from mxdc.ir.shapes import UNKNOWN, is_known
from mxdc.ops.graphs.call import SubgraphOp
from mxdc.ops.graphs.control_flow import Cond, Foreach, Loop, WhileLoop


def _holds(call: Call, inputs: Sequence[Value]) -> Value:
    return call.subgraph(0, inputs)[0].reshape(()).astype("bool")


@converts(SubgraphOp)
def plain_call(call: Call[SubgraphOp], *inputs: Value) -> list[Value]:
    return in_int8(cast(Call, call), *inputs) if call.op.in_int8 else call.subgraph(0, inputs)


def _either(call: Call, condition: Value, *branches: Callable[[], list[Value]]) -> list[Value]:
    then, otherwise = map(call.builder.body, branches)
    outputs = [
        Spec(tuple(size if size == other else UNKNOWN for size, other in zip(a.shape, b.shape, strict=False)), a.dtype)
        for a, b in zip(then.outputs, otherwise.outputs, strict=True)
    ]
    return call.builder.declared("If", [condition], outputs, then_branch=then, else_branch=otherwise)


@converts(Cond)
def branch(call: Call[Cond], *inputs: Value) -> list[Value]:
    return _either(call, _holds(call, inputs), *(partial(call.subgraph, index, inputs) for index in (1, 2)))


def _replaced(inputs: Sequence[Value], places: Sequence[int], values: Sequence[Value]) -> list[Value]:
    new = dict(zip(places, values, strict=True))
    return [new.get(index, value) for index, value in enumerate(inputs)]


def _stacked_heads(call: Call[Loop]) -> list[int]:
    """A state that no step reads is stacked like the data, and its last row is taken."""
    return [head for head in range(call.op.num_outputs) if head not in call.op.carried.values()]


def _in_order(call: Call[Loop], outputs: Sequence[Value]) -> list[Value]:
    by_head = dict(zip([*call.op.carried.values(), *_stacked_heads(call)], outputs, strict=True))
    unread = set(_stacked_heads(call)[call.op.num_out_data :])
    return [by_head[head].take(-1) if head in unread else by_head[head] for head in range(call.op.num_outputs)]


@converts(Foreach)
def foreach(call: Call[Foreach], *inputs: Value) -> list[Value]:
    op = call.op
    states = [inputs[source] for source in op.carried]
    sequences = [inputs[source] for source in op.sliced]

    def step(*arguments: Value) -> list[Value]:
        heads = call.subgraph(0, _replaced(inputs, [*op.carried, *op.sliced], arguments))
        return [heads[head] for head in (*op.carried.values(), *_stacked_heads(call))]

    body = call.builder.body(step, [*states, *(Spec(x.shape[1:], x.dtype) for x in sequences)])
    stacked = [Spec((sequences[0].shape[0], *row.shape), row.dtype) for row in body.outputs[len(states) :]]
    scan = call.builder.declared(
        "Scan", states + sequences, [*states, *stacked], body=body, num_scan_inputs=len(sequences)
    )
    return _in_order(call, scan)


def _loop(call: Call[WhileLoop], inputs: Sequence[Value], starts: Value) -> list[Value]:
    """Return the last states, then the stacked rows, padded with zeros."""
    op = call.op
    builder = call.builder
    states = [inputs[source] for source in op.carried]

    def step(_: Value, __: Value, *arguments: Value) -> list[Value]:
        heads = call.subgraph(1, _replaced(inputs, list(op.carried), arguments))
        new = [heads[head] for head in op.carried.values()]
        return [_holds(call, _replaced(inputs, list(op.carried), new)), *new, *heads[: op.num_out_data]]

    start = [builder.scalar(op.max_iterations, "int64"), starts, *states]
    body = builder.body(step, start)
    stacked = [Spec((UNKNOWN, *row.shape), row.dtype) for row in body.outputs[1 + len(states) :]]
    outputs = builder.declared("Loop", start, [*states, *stacked], body=body)
    padded = [x.padded([(0, op.max_iterations - x.dims[0]), *[(0, 0)] * (x.ndim - 1)]) for x in outputs[len(states) :]]
    return [*outputs[: len(states)], *padded]


@converts(WhileLoop)
def while_loop(call: Call[WhileLoop], *inputs: Value) -> list[Value]:
    op = call.op
    builder = call.builder
    starts = _holds(call, inputs)
    if len(_stacked_heads(call)) > op.num_out_data:
        raise Refusal("has a state that its body never reads")
    body, facts = call.subgraphs[1]
    if all(is_known(facts.shapes[head]) for head in body.heads[: op.num_out_data]):
        return _in_order(call, _loop(call, inputs, starts))

    def idle() -> list[Value]:
        """A Loop that takes no step cannot tell the dynamic sizes of its rows."""
        rows = call.subgraph(1, inputs)[: op.num_out_data]
        zeros = [builder.full((op.max_iterations, *row.dims), 0, row.dtype) for row in rows]
        return [*(inputs[source] for source in op.carried), *zeros]

    starts = starts & builder.constant(op.max_iterations > 0)
    return _in_order(call, _either(call, starts, partial(_loop, call, inputs, starts), idle))
