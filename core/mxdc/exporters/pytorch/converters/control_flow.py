"""`foreach` is a `for` loop and `cond` an `if`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from mxdc.exporters.pytorch.draft import Operand
from mxdc.exporters.pytorch.registry import Call, converts
from mxdc.exporters.registry import Refusal
from mxdc.ops.base.holds_graphs import row_shape
from mxdc.ops.graphs.call import SubgraphOp
from mxdc.ops.graphs.control_flow import Cond, Foreach


def _set_all(call: Call, targets: Sequence[str], values: Sequence[Operand]) -> None:
    """Assign in one statement, since a value may be another of the targets."""
    call.draft.add(f"{', '.join(targets)} = {', '.join(map(str, values))}")


@converts(SubgraphOp)
def plain_call(call: Call[SubgraphOp], *inputs: Operand) -> list[str]:
    if call.op.in_int8:
        raise Refusal("has no converter")
    if not call.op.modal and any(inner.modal for inner in call.op.subgraphs[0].ops):
        raise Refusal("is fused, and never trains; `mxdc save` writes the model with such nodes opened")
    return list(map(str, call.subgraph(0, inputs)))


@converts(Cond)
def branch(call: Call[Cond], *inputs: Operand) -> list[str]:
    draft = call.draft
    results = [draft.placeholder(call.name) for _ in call.op.outputs]
    with draft.block(f"if {call.subgraph(0, inputs)[0]}"):
        _set_all(call, results, call.subgraph(1, inputs))
    with draft.block("else"):
        _set_all(call, results, call.subgraph(2, inputs))
    return results


@converts(Foreach)
def foreach(call: Call[Foreach], *inputs: Operand) -> list[str]:
    op = call.op
    draft = call.draft
    seen = list(inputs)
    sequences = []
    for source in op.sliced:
        x = inputs[source]
        sequences.append(f"{x}.unbind()" if x.ndim > 1 else f"{x}.split(1)")
        seen[source] = Operand(draft.placeholder(f"{call.name}_row"), row_shape(x.shape), x.dtype)
    states = {head: draft.placeholder(f"{call.name}_state") for head in range(op.num_out_data, op.num_outputs)}
    for source, head in op.carried.items():
        draft.add(f"{states[head]} = {inputs[source]}")
        seen[source] = replace(inputs[source], code=states[head], weight=None, joined=())
    stacks = [call.let("outputs", "[]", is_tensor=False) for _ in range(op.num_out_data)]
    rows = ", ".join(str(seen[source]) for source in op.sliced)
    steps = sequences[0] if len(sequences) == 1 else f"zip({', '.join(sequences)})"
    with draft.block(f"for {rows} in {steps}"):
        heads = call.subgraph(0, seen)
        for stack, row in zip(stacks, heads, strict=False):
            draft.add(f"{stack}.append({row})")
        if states:
            _set_all(call, list(states.values()), heads[op.num_out_data :])
    return [*(f"torch.stack({stack})" for stack in stacks), *states.values()]
