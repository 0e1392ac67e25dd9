"""Rare operators, exported at fixed sizes from their own kernels: by tracing them, or by watching values move."""

from __future__ import annotations

from itertools import accumulate
from math import prod
from typing import cast

from mxdc.arrays import Spec
from mxdc.autodiff.tracing.array import Traced, lift
from mxdc.autodiff.tracing.emitter import Emitted, Emitter, Untraceable
from mxdc.exporters.onnx.registry import Call, converts
from mxdc.exporters.onnx.values import Value, concatenate
from mxdc.exporters.registry import Refusal
from mxdc.inference.infer import infer_from_specs
from mxdc.ir.builder import GraphBuilder
from mxdc.ir.graph import Graph
from mxdc.lazy import np
from mxdc.ops.base.context import Context
from mxdc.ops.base.registry import make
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


def _trace(call: Call, inputs: tuple[Value, ...]) -> tuple[Graph, list[tuple[int, ...]]]:
    """Return the kernel as a graph of ordinary nodes, and the shapes of its results."""
    builder = GraphBuilder(call.op.dialect)
    tape = Emitter(builder, "", None, "float64" if call.dtype == "float64" else "float32")
    arguments = [Traced(tape, Emitted(builder.add(make("null"), "").entry, x.shape, x.dtype)) for x in inputs]
    try:
        with np.errstate(all="ignore"):
            result = call.op.evaluate(arguments, [True] * len(call.op.outputs), cast(Context, None))
        returned = result if isinstance(result, tuple | list) else [result]
        results = [lift(tape, each) for each in returned]
        heads = [each.stored().entry for each in results]
    except (Untraceable, TypeError, AttributeError, ValueError, IndexError) as error:
        raise Refusal("has no form in standard ONNX operators with these attributes") from error
    for node in builder.nodes:
        node.name = ""  # so that they are named after the node that they stand for
    return builder.finish(heads), [each.shape for each in results]


@converts(
    "_npi_trace _npi_kron khatri_rao _npi_cross _linalg_sumlogdiag _npi_average",
    *(f"_random_pdf_{name}" for name in ("uniform", "normal", "gamma", "exponential", "dirichlet", "poisson")),
    "_random_pdf_negative_binomial _random_pdf_generalized_negative_binomial",
    fixed_sizes=True,
    floats_only=True,
)
def traced(call: Call, *inputs: Value) -> list[Value]:
    graph, shapes = _trace(call, inputs)
    facts = infer_from_specs(graph, {entry: Spec(x.shape, x.dtype) for entry, x in enumerate(inputs)})
    heads = call.convert(graph, facts, [inputs[variable.entry] for variable in graph.arguments])
    return [head.reshape(shape) for head, shape in zip(heads, shapes, strict=True)]
