"""Points at which MXNet 1.9.1's formula for a gradient gives NaN, and ours a finite value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy

from mxdc.arrays import FLOATS, Array, dtype_of, stored_values
from mxdc.ir.builder import map_ops
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.lazy import np
from mxdc.ops.base.context import Given
from mxdc.ops.base.op import Op
from mxdc.ops.common.axes import sum_to, with_ones
from mxdc.ops.common.elementwise import POWER
from mxdc.ops.math.binary import Binary
from mxdc.ops.math.reduce import NANPROD, PROD, Folding, Norm, Reduction
from mxdc.ops.math.scalar import Scalar
from mxdc.ops.math.statistics import NumpyNorm
from mxdc.planning.plan import NULL, Plan
from mxdc.planning.planner import make_plan


def _zero_norms(op: Reduction, g: Given) -> Array:
    return g.y.reshape(with_ones(g.x.shape, op.axes(g.x.ndim))) == 0


def _nan_places(op: Op) -> Callable[[Given], Array] | None:
    """Return what tells where the first input's gradient is NaN in MXNet."""
    if isinstance(op, NumpyNorm) and op.norm_power > 1:
        return lambda g: _zero_norms(op, g) & (op.norm_kind(op.axes(g.x.ndim)) == "vector")
    if isinstance(op, Norm) and op.ord == 2:
        return lambda g: _zero_norms(op, g)  # It divides by the norm.
    if isinstance(op, Folding) and op.fold in (PROD, NANPROD):
        return lambda g: g.x == 0  # It divides the product by each factor.
    if isinstance(op, Scalar) and op.function is POWER and not op.flipped and op.scalar == 0:
        return lambda g: g.x == 0  # It multiplies 0 by 0 ** -1.
    if isinstance(op, Binary) and op.function is POWER:
        return lambda g: sum_to((g.x == 0) & (g.inputs[1] == 0), g.x.shape) != 0
    return None


class SingularPoints:
    """`plan` is the given one with MXNet's formulas. Running it fills `reached` with the nodes at such a point."""

    def __init__(self, plan: Plan, facts: Facts) -> None:
        self.reached: dict[str, None] = {}
        self.non_finite: str | None = None  # the first backward node whose true result is not finite
        self._ours = self.plan = plan
        if any(_nan_places(node.op) for _, node in plan.source.walk()):
            self.plan = make_plan(self._with_mxnet_formulas(plan.source), facts, plan.options)

    def observe(self, node: Node, values: Sequence[Array], _: float) -> None:
        """Watch a run of our own plan."""
        if self.non_finite is None and node.index >= self._ours.forward_nodes:
            results = [values[entry] for entry in node.outputs if self._ours.reqs[entry] != NULL]
            if not all(np.isfinite(stored_values(value)).all() for value in results if value is not None):
                self.non_finite = node.name

    def _with_mxnet_formulas(self, graph: Graph) -> Graph:
        return map_ops(graph, self._twin)

    def _twin(self, node: Node) -> Op:
        op = node.op
        places = _nan_places(op)
        if places is None and not op.subgraphs:
            return op

        def gradient(g: Given) -> Array:
            result = op.gradient(g)
            first, *others = result if isinstance(result, tuple | list) else [result]
            if places and g.wanted[0] and dtype_of(first) in FLOATS and (singular := places(g)).any():
                self.reached[node.name] = None
                first = np.where(singular, np.nan, first).astype(first.dtype)
            return first, *others

        twin = copy(op)
        twin.subgraphs = tuple(map(self._with_mxnet_formulas, op.subgraphs))
        if places:
            vars(twin).update(gradient=gradient, bind_gradient=lambda *_: None)
        return twin
