"""`foreach` is a `for` loop and `cond` an `if`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from mxdc.exporters.pytorch.draft import Operand
from mxdc.exporters.pytorch.registry import Site, writes
from mxdc.ops.base.holds_graphs import row_shape


def _set_all(site: Site, targets: Sequence[str], values: Sequence[Operand]) -> None:
    """In one statement, since a value may be another of the targets."""
    site.draft.add(f"{', '.join(targets)} = {', '.join(map(str, values))}")


@writes("_CachedOp")
def plain_call(site: Site, *inputs: Operand) -> list[str]:
    return list(map(str, site.inner(0, inputs)))


@writes("_cond")
def branch(site: Site, *inputs: Operand) -> list[str]:
    draft = site.draft
    results = [draft.placeholder(site.name) for _ in site.op.outputs]
    with draft.block(f"if {site.inner(0, inputs)[0]}"):
        _set_all(site, results, site.inner(1, inputs))
    with draft.block("else"):
        _set_all(site, results, site.inner(2, inputs))
    return results


@writes("_foreach")
def foreach(site: Site, *inputs: Operand) -> list[str]:
    op = site.op
    draft = site.draft
    seen = list(inputs)
    sequences = []
    for source in op.sliced:
        x = inputs[source]
        sequences.append(str(x) if x.ndim > 1 else f"{x}[:, None]")
        seen[source] = Operand(draft.placeholder(f"{site.name}_row"), row_shape(x.shape), x.dtype)
    states = {head: draft.placeholder(f"{site.name}_state") for head in range(op.num_out_data, op.num_outputs)}
    for source, head in op.carried.items():
        draft.add(f"{states[head]} = {inputs[source]}")
        seen[source] = replace(inputs[source], code=states[head], weight=None, joined=())
    stacks = [site.let("outputs", "[]") for _ in range(op.num_out_data)]
    rows = ", ".join(str(seen[source]) for source in op.sliced)
    steps = sequences[0] if len(sequences) == 1 else f"zip({', '.join(sequences)}, strict=True)"
    with draft.block(f"for {rows} in {steps}"):
        heads = site.inner(0, seen)
        for stack, head in zip(stacks, heads, strict=False):
            draft.add(f"{stack}.append({head})")
        if states:
            _set_all(site, list(states.values()), heads[op.num_out_data :])
    return [*(f"torch.stack({stack})" for stack in stacks), *states.values()]
