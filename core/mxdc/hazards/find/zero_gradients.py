"""Gradients that are zero whatever the values are."""

from __future__ import annotations

from mxdc.ops.base.backward import Backward
from mxdc.ops.nn.normalization import BatchNormalizing
from mxdc.planning.plan import Gradient, Plan


def why_zero(plan: Plan, gradient: Gradient) -> str | None:
    """Return why the gradient is always zero, or None if it is not."""
    maker = plan.graph.producers[gradient.entry]
    if isinstance(maker.op, Backward):
        forward = maker.op.forward
        is_fixed_gamma = (
            isinstance(forward, BatchNormalizing) and forward.fix_gamma and gradient.entry == maker.entry + 1
        )
        return "fixed by fix_gamma" if is_fixed_gamma else None
    if maker.op.name != "zeros_like":
        return None
    roles = {
        role
        for node in plan.source.readers[gradient.variable.entry]
        for entry, role in zip(node.inputs, node.op.roles(), strict=True)
        if entry == gradient.variable.entry
    }
    if roles == {"label"}:
        return "used as labels"
    return "used only as indices, for shapes, or behind an operator with a zero gradient"
