"""Rare operators, exported at fixed sizes from their own kernels: by tracing them, or by watching values move."""

from __future__ import annotations

from itertools import accumulate
from math import prod

from mxdc.arrays import Spec
from mxdc.exporters.kernel_tracing import TRACEABLE, trace_kernel
from mxdc.exporters.onnx.registry import Call, converts
from mxdc.exporters.onnx.values import Value, concatenate
from mxdc.exporters.registry import Refusal
from mxdc.lazy import np
from mxdc.ops.base.op import Op
from mxdc.ops.tensor.slicing import SliceAssignScalar

_MOST_MOVED = 1 << 26


@converts(
    "diag _npi_diagflat _npi_diagonal _slice_assign",
    "_linalg_extractdiag _linalg_makediag _linalg_extracttrian _linalg_maketrian",
    fixed_sizes=True,
)
def moved(call: Call, *inputs: Value) -> Value:
    """These kernels only move values among zeros. Run on the values' positions, they give a Gather's indices."""
    starts = list(accumulate((prod(x.shape) for x in inputs), initial=1))
    if max(starts[-1], prod(call.shape)) > _MOST_MOVED:
        raise Refusal("would need a table of more than 2^26 positions")
    places = [start + np.arange(prod(x.shape)).reshape(x.shape) for start, x in zip(starts, inputs, strict=False)]
    sources = concatenate([call.builder.constant([0], inputs[0].dtype), *(x.reshape(-1) for x in inputs)], 0)
    return sources.take(np.asarray(call.op.compute(*places)).reshape(call.shape))


@converts(SliceAssignScalar, fixed_sizes=True)
def assigned(call: Call[SliceAssignScalar], x: Value) -> Value:
    inside = call.builder.constant(True)
    for axis, cut in enumerate(call.op.window(x.shape)):
        chosen = np.zeros(x.shape[axis], bool)
        chosen[cut] = True
        inside = inside & chosen.reshape(-1, *(1,) * (x.ndim - 1 - axis))
    return inside.where(call.op.scalar, x)


@converts(*TRACEABLE, fixed_sizes=True, floats_only=True)
def traced(call: Call[Op], *inputs: Value) -> list[Value]:
    graph, facts, shapes = trace_kernel(call.op, call.dtype, [Spec(x.shape, x.dtype) for x in inputs])
    heads = call.convert(graph, facts, [inputs[variable.entry] for variable in graph.arguments])
    return [head.reshape(shape) for head, shape in zip(heads, shapes, strict=True)]
