"""Rare operators, which are written at fixed sizes from their own kernels."""

from __future__ import annotations

from mxdc.arrays import Spec
from mxdc.exporters.kernel_tracing import TRACEABLE, trace_kernel
from mxdc.exporters.pytorch.draft import FIXED_SIZE, Operand
from mxdc.exporters.pytorch.registry import Call, converts
from mxdc.exporters.pytorch.spelling import reshaped
from mxdc.ops.base.op import Op


@converts(
    *(name for name in TRACEABLE if name not in ("_npi_trace", "_linalg_sumlogdiag")),
    fixed_sizes=True,
    floats_only=True,
)
def traced(call: Call[Op], *inputs: Operand) -> list[str]:
    call.remark(FIXED_SIZE)
    if call.op.name.endswith(("poisson", "binomial")):  # A count gets no gradient.
        inputs = (Operand(call.let("counts", f"{inputs[0]}.detach()"), inputs[0].shape, inputs[0].dtype), *inputs[1:])
    graph, facts, shapes = trace_kernel(call.op, call.dtype, [Spec(x.shape, x.dtype) for x in inputs])
    heads = call.convert(graph, facts, [inputs[variable.entry] for variable in graph.arguments])
    return [
        str(head) if head.shape == shape else reshaped(head, shape) for head, shape in zip(heads, shapes, strict=True)
    ]
