"""Turns a rare operator's kernel into a graph of ordinary nodes, which either exporter can convert."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from mxdc.arrays import Spec
from mxdc.autodiff.tracing.array import Traced, lift
from mxdc.autodiff.tracing.emitter import Emitted, Emitter, Untraceable
from mxdc.exporters.registry import Refusal
from mxdc.inference.infer import infer_from_specs
from mxdc.ir.builder import GraphBuilder
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph
from mxdc.ir.shapes import Shape
from mxdc.lazy import np
from mxdc.ops.base.context import Context
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import make

_DENSITIES = "uniform normal gamma exponential dirichlet poisson negative_binomial generalized_negative_binomial"
TRACEABLE = (
    *("_npi_trace", "_npi_kron", "khatri_rao", "_npi_cross", "_linalg_sumlogdiag", "_npi_average"),
    *(f"_random_pdf_{name}" for name in _DENSITIES.split()),
)


def trace_kernel(op: Op, dtype: str, inputs: Sequence[Spec]) -> tuple[Graph, Facts, list[Shape]]:
    """Return the graph, its facts, and the shapes of the kernel's results. Input `i` is the entry `i`."""
    builder = GraphBuilder(op.dialect)
    tape = Emitter(builder, "", None, "float64" if dtype == "float64" else "float32")
    arguments = [Traced(tape, Emitted(builder.add(make("null"), "").entry, x.shape, x.dtype)) for x in inputs]
    try:
        with np.errstate(all="ignore"):
            result = op.evaluate(arguments, [True] * len(op.outputs), cast(Context, None))
        results = [lift(tape, each) for each in (result if isinstance(result, tuple | list) else [result])]
        heads = [each.stored().entry for each in results]
    except (Untraceable, TypeError, AttributeError, ValueError, IndexError) as error:
        raise Refusal("has no form in standard operators with these attributes") from error
    for node in builder.nodes:
        node.name = ""  # They are named after the node that they stand for.
    graph = builder.finish(heads)
    return graph, infer_from_specs(graph, dict(enumerate(inputs))), [each.shape for each in results]
