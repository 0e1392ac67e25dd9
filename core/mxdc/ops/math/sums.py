"""The operators that the gradient graph itself is made of: sums, copies and zeros."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from mxdc.arrays import CSR, DENSE, ROW_SPARSE, Array, Spec, add_values, dtype_of, stype_of, zeros
from mxdc.lazy import np
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.op import BoundCall, Op
from mxdc.ops.base.scope import Scope, ShapeScope


class AddN(Op, name="add_n", aliases=["ElementWiseSum", "_npx_add_n", "_sparse_ElementWiseSum", "_sparse_add_n"]):
    variadic = True
    inplace = [(0, 0), (1, 0)]
    steady = True
    pointwise = True

    def prepare(self) -> None:
        self.inplace = self.inplace[: len(self.inputs)]

    def infer_shape(self, s: ShapeScope) -> None:
        s.same()

    def infer_storage(self, s: Scope[str]) -> None:
        if set(s.inputs) == {ROW_SPARSE}:
            s.output(ROW_SPARSE)
        elif s.inputs == [DENSE, CSR, DENSE] or (len(s.inputs) > 4 and DENSE in s.inputs):
            s.output(DENSE)

    def compute(self, *terms: Array) -> Array:
        return sum(terms[1:], terms[0])

    def compute_sparse(self, *terms: Array) -> Array:
        return add_values(*terms)

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        if len(inputs) < 2:
            return None
        total = out[0]

        def add_all() -> None:
            np.add(inputs[0], inputs[1], total)
            for term in inputs[2:]:
                np.add(total, term, total)

        return add_all

    def gradient(self, g: Given) -> Array:
        return (g.dy,) * len(self.inputs)

    def gradient_storage(self, s: Scope[str], dys: Sequence[str | None], inputs: Sequence[Spec]) -> None:
        if dys[0] != DENSE:
            for index in range(len(inputs)):
                s.output(dys[0], index)

    sparse_gradient = gradient


class GradAdd(AddN, name="_grad_add"):
    variadic = False
    inputs = ["lhs", "rhs"]

    def infer_storage(self, s: Scope[str]) -> None:
        if s.inputs[0] == s.inputs[1] != DENSE:
            s.output(s.inputs[0])


class Copy(Op, name="_copy", aliases=["identity", "_np_copy", "_npi_copy"]):
    view = True
    rearranges = True
    widens = False
    steady = True
    idle_in_prediction = True
    pointwise = True

    def infer_shape(self, s: ShapeScope) -> None:
        s.same()

    def infer_storage(self, s: Scope[str]) -> None:
        if s.inputs[0] != DENSE:
            s.output(s.inputs[0])

    def compute(self, data: Array) -> Array:
        return data

    compute_sparse = compute

    def gradient(self, g: Given) -> Array:
        return g.dy

    def gradient_storage(self, s: Scope[str], dys: Sequence[str | None], inputs: Sequence[Spec]) -> None:
        if dys[0] != DENSE:
            s.output(dys[0])

    sparse_gradient = gradient


class ZerosLike(Op, name="zeros_like", aliases=["_sparse_zeros_like"]):
    unread = ["data"]
    hints = ["dtype"]  # front ends write it, and MXNet ignores it
    gradient_kind = "zero"
    pointwise = True

    def infer_shape(self, s: ShapeScope) -> None:
        s.same()

    def infer_storage(self, s: Scope[str]) -> None:
        if s.inputs[0] != DENSE and s.outputs[0] in (None, s.inputs[0]):
            s.output(s.inputs[0])

    def compute(self, data: Array) -> Array:
        return np.zeros(data.shape, data.dtype)

    def compute_sparse(self, data: Array) -> Array:
        return zeros(Spec(data.shape, dtype_of(data), stype_of(data)))

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        return partial(np.copyto, out[0], False)
