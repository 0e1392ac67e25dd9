"""Choosing between two values by a condition."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from mxdc.arrays import CSR, DENSE, Array, Spec, dtype_of, to_dense
from mxdc.ir.shapes import UNKNOWN, Shape
from mxdc.lazy import np
from mxdc.ops.base.context import Given
from mxdc.ops.base.op import Domain, Op
from mxdc.ops.base.parallel import ParallelAxis
from mxdc.ops.base.scope import Scope, ShapeScope
from mxdc.ops.common.axes import broadcast, sum_to
from mxdc.ops.math.scalar import constant


class NumpyWhere(Op, name="_npi_where"):
    inputs = ["condition", "x", "y"]
    own_dtype = no_gradient = keeps = ["condition"]
    widens = False
    pointwise = True

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {0: range(2)}

    def output_shape(self, *shapes: Shape) -> Shape:
        return broadcast(*shapes)

    def aligned(self, condition: Array, rank: int) -> Array:
        return condition

    def compute(self, condition: Array, *branches: Array) -> Array:
        return np.where(self.aligned(condition, branches[0].ndim), *branches)

    def gradient(self, g: Given) -> Array:
        condition = self.aligned(to_dense(g.x), g.dy.ndim)
        grads: list[Array] = []
        for name, value, wanted in zip(self.inputs, g.inputs, g.wanted, strict=True):
            if not wanted or name == "condition":
                grads.append(None)
            elif name == "x":
                grads.append(sum_to(np.where(condition, g.dy, 0), value.shape))
            else:
                grads.append(sum_to(np.where(condition, 0, g.dy), value.shape))
        return tuple(grads)


class WhereElseScalar(NumpyWhere, name="_npi_where_rscalar"):
    scalar: float = 0.0

    inputs = ["condition", "x"]

    def compute(self, condition: Array, *branches: Array) -> Array:
        number = constant(self.scalar, dtype_of(branches[0]))
        return np.where(condition, *((*branches, number) if "x" in self.inputs else (number, *branches)))


class WhereThenScalar(WhereElseScalar, name="_npi_where_lscalar"):
    inputs = ["condition", "y"]


class WhereScalars(NumpyWhere, name="_npi_where_scalar2"):
    x: float = 0.0
    y: float = 0.0

    inputs = ["condition"]
    gradient_kind = "zero"

    def compute(self, condition: Array, *branches: Array) -> Array:
        return np.where(condition, np.float32(self.x), np.float32(self.y))

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output("float32")


class Where(NumpyWhere, name="where", aliases=["_sparse_where"]):
    """The condition has the shape of the branches, or is a vector that chooses whole rows."""

    def infer_shape(self, s: ShapeScope) -> None:
        condition = s.inputs[0]
        shape = s.same([1, 2])
        if condition is None or len(condition) != 1:
            s.same()
        elif shape:
            s.output((*(s.input(0, shape[:1]) or ()), *(UNKNOWN,) * (len(shape) - 1)))
            s.same([1, 2])

    def parallel_axes(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis]:
        return [(axis if axis < len(inputs[0]) else None, axis, axis, axis) for axis in range(len(outputs[0]))]

    def infer_storage(self, s: Scope[str]) -> None:
        if s.inputs == [CSR, DENSE, DENSE]:
            s.output(DENSE)

    def aligned(self, condition: Array, rank: int) -> Array:
        return (
            condition.reshape(*condition.shape, *(1,) * (rank - condition.ndim)) if condition.ndim < rank else condition
        )

    def compute_sparse(self, condition: Array, x: Array, y: Array) -> Array:
        chosen = condition.data != 0
        at = condition.rows()[chosen], condition.indices[chosen]
        result = y.copy()
        result[at] = x[at]
        return result

    def gradient_storage(self, s: Scope[str], dys: Sequence[str | None], inputs: Sequence[Spec]) -> None:
        if inputs[0].stype == CSR and dys[0] == DENSE:
            for index in (1, 2):
                s.output(DENSE, index)

    def sparse_gradient(self, g: Given) -> Array:
        return self.gradient(g)
