"""Elementwise operators of two arrays: of one shape, broadcasting, and numpy-style with mixed dtypes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import ClassVar

from mxdc.arrays import CSR, DENSE, ROW_SPARSE, Array, Sparse, Spec, add_into, dtype_of, to_dense
from mxdc.ir.shapes import UNKNOWN, Shape
from mxdc.lazy import np
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.op import REGISTERED, BoundCall, Domain, Op, in_order
from mxdc.ops.base.scope import Scope, ShapeScope
from mxdc.ops.common import elementwise as functions
from mxdc.ops.common.axes import as_float, at_least, broadcast, floats_flow_back, promoted, repeated_axes, sum_to
from mxdc.ops.common.elementwise import Function, Slope, bind_scaled, bind_ufunc, define, scaled
from mxdc.ops.common.sparse_patterns import GradientKeepsStorage, intersection, union, values_at

_ARGUMENTS = {"a": "lhs", "b": "rhs"}


class Binary(Op):
    function: ClassVar[Function]

    inputs = ["lhs", "rhs"]
    inplace = [(0, 0), (1, 0)]
    gradient_inplace = True
    pointwise = True

    def prepare(self) -> None:
        lhs, rhs = ([_ARGUMENTS[letter] for letter in letters] for letters in self.function.reads)
        self.keeps = sorted({*lhs, *rhs})
        self.keeps_for = {"lhs": lhs, "rhs": rhs}
        self.steady = self.function.is_steady

    @property
    def broadcasting_variant(self) -> str | None:
        """The operator to use where the shapes differ, for the advice in messages."""
        twin = "broadcast_" + self.name.removeprefix("elemwise").removeprefix("_")
        return twin if twin in REGISTERED else None

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {"ab".index(letter): "positive" for letter in self.function.positive}

    def infer_shape(self, s: ShapeScope) -> None:
        s.same()

    def compute(self, lhs: Array, rhs: Array) -> Array:
        return self.function(lhs, rhs).astype(lhs.dtype, copy=False)

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        lhs, rhs = inputs
        if self.function.ufunc is None or lhs.dtype != rhs.dtype or lhs.dtype.kind != "f":
            return None
        return bind_ufunc(getattr(np, self.function.ufunc), lhs, rhs, out[0])

    def _slopes(self) -> tuple[Slope, Slope]:
        return self.function.by_a, self.function.by_b

    def gradient(self, g: Given) -> Array:
        lhs, rhs = (x if isinstance(x, Spec) else x.astype(g.dy.dtype, copy=False) for x in g.inputs)
        return tuple(
            sum_to(scaled(g.dy, slope, lhs, rhs), x.shape) if wanted and slope is not None else None
            for slope, x, wanted in zip(self._slopes(), g.inputs, g.wanted, strict=True)
        )

    def bind_gradient(self, g: Given, out: Sequence[Array]) -> BoundCall | None:
        dy = g.dy
        lhs, rhs = g.inputs
        if not dtype_of(lhs) == dtype_of(rhs) == dtype_of(dy):
            return None
        calls = [
            bind_scaled(dy, slope, lhs, rhs, dx.reshape(dy.shape))
            if dx.size == dy.size
            else partial(_sum_scaled, dy, slope, lhs, rhs, dx)
            for slope, dx in zip(self._slopes(), out, strict=True)
            if dx is not None
        ]
        return in_order(calls[::-1])  # the left gradient last, since it may overwrite `dy`


def _sum_scaled(dy: Array, slope: Slope, lhs: Array, rhs: Array, out: Array) -> None:
    if slope is None:
        out[...] = 0
        return
    axes = repeated_axes(out.shape, dy.shape)
    np.add.reduce(scaled(dy, slope, lhs, rhs), axes, out=out.reshape(at_least(out.shape, dy.ndim)), keepdims=True)


class Merging(Binary):
    """Two zeros give zero, so two sparse values of one type give a third."""

    def infer_storage(self, s: Scope[str]) -> None:
        if s.inputs[0] == s.inputs[1] != DENSE:
            s.output(s.inputs[0])

    def compute_sparse(self, lhs: Array, rhs: Array) -> Array:
        pattern = union(lhs, rhs)
        return pattern.with_data(self.function(values_at(lhs, pattern), values_at(rhs, pattern)))


def _add_mixed(lhs: Array, rhs: Array, sign: Slope) -> Array:
    """`lhs + sign * rhs`, where one is dense and may broadcast."""
    shape = broadcast(lhs.shape, rhs.shape)
    if sign == -1:
        rhs = rhs.with_data(-rhs.data) if isinstance(rhs, Sparse) else -rhs
    sparse, dense = (lhs, rhs) if isinstance(lhs, Sparse) else (rhs, lhs)
    total = np.array(np.broadcast_to(dense, shape))
    add_into(total, sparse if sparse.shape == shape else sparse.to_dense())
    return total


class Additive(Merging, GradientKeepsStorage):
    def infer_storage(self, s: Scope[str]) -> None:
        if s.inputs.count(DENSE) == 1:
            s.output(DENSE)
        else:
            super().infer_storage(s)

    def compute_sparse(self, lhs: Array, rhs: Array) -> Array:
        if isinstance(lhs, Sparse) and isinstance(rhs, Sparse):
            return super().compute_sparse(lhs, rhs)
        return _add_mixed(lhs, rhs, self.function.by_b)

    def sparse_gradient(self, g: Given) -> Array:
        return g.dy, g.dy.with_data(scaled(g.dy.data, self.function.by_b, None, None))


def _sparse_product(lhs: Array, rhs: Array) -> Array:
    if isinstance(lhs, Sparse) and isinstance(rhs, Sparse):
        pattern = intersection(lhs, rhs)
    elif isinstance(lhs, Sparse) or isinstance(rhs, Sparse):
        pattern = lhs if isinstance(lhs, Sparse) else rhs
    else:
        return lhs * rhs
    return pattern.with_data(values_at(lhs, pattern) * values_at(rhs, pattern))


class Multiply(Binary, name="elemwise_mul", aliases=["_Mul", "_mul", "_sparse_elemwise_mul"]):
    function = functions.MULTIPLY
    backward_name = "_backward_mul"

    def infer_storage(self, s: Scope[str]) -> None:
        sparse = set(s.inputs) - {DENSE}
        if len(sparse) == 1:
            s.output(sparse.pop())

    def compute_sparse(self, lhs: Array, rhs: Array) -> Array:
        return _sparse_product(lhs, rhs)

    def gradient_storage(self, s: Scope[str], dys: Sequence[str | None], inputs: Sequence[Spec]) -> None:
        lhs, rhs = (spec.stype for spec in inputs)
        all_rows = {dys[0], lhs, rhs} == {ROW_SPARSE} and DENSE not in s.outputs
        if all_rows or (dys[0] == DENSE and {lhs, rhs} == {CSR, DENSE}):
            s.output(rhs, 0)
            s.output(lhs, 1)

    def sparse_gradient(self, g: Given) -> Array:
        others = reversed(g.inputs)
        return tuple(_sparse_product(g.dy, x) if wanted else None for x, wanted in zip(others, g.wanted, strict=True))


class Divide(Binary, name="elemwise_div", aliases=["_Div", "_div", "_sparse_elemwise_div"]):
    function = functions.DIVIDE
    backward_name = "_backward_div"

    def infer_storage(self, s: Scope[str]) -> None:
        if s.inputs.count(DENSE) == 1 or s.inputs == [ROW_SPARSE, ROW_SPARSE]:
            s.output(DENSE)

    def compute_sparse(self, lhs: Array, rhs: Array) -> Array:
        return self.function(to_dense(lhs), to_dense(rhs))


class Broadcast(Binary):
    def infer_shape(self, s: ShapeScope) -> None:
        lhs, rhs = s.inputs
        if lhs is None or rhs is None:
            return
        result = s.output(broadcast(lhs, rhs)) or ()
        for index, (own, other) in enumerate([(lhs, rhs), (rhs, lhs)]):
            if UNKNOWN in own:  # where the other operand is broadcast, this one gives the size
                sizes = zip(result, at_least(other, len(result)), strict=True)
                alone = tuple(size if partner == 1 else UNKNOWN for size, partner in sizes)
                s.input(index, alone[len(result) - len(own) :])


class BroadcastAdditive(Broadcast):
    def infer_storage(self, s: Scope[str]) -> None:
        if set(s.inputs) == {CSR, DENSE}:
            s.output(DENSE)

    def compute_sparse(self, lhs: Array, rhs: Array) -> Array:
        return _add_mixed(lhs, rhs, self.function.by_b)


class BroadcastScaling(Broadcast):
    def infer_storage(self, s: Scope[str]) -> None:
        if s.inputs == [CSR, DENSE]:
            s.output(CSR)

    def compute_sparse(self, lhs: Array, rhs: Array) -> Array:
        if broadcast(lhs.shape, rhs.shape) != lhs.shape:
            return self.function(lhs.to_dense(), rhs)
        return lhs.with_data(self.function(lhs.data, values_at(rhs, lhs)))


class Mixed(Broadcast):
    """Numpy-style: the operands may differ in dtype."""

    def result_dtype(self, lhs: str, rhs: str) -> str:
        return promoted(lhs, rhs)

    def infer_dtype(self, s: Scope[str]) -> None:
        floats_flow_back(s)
        lhs, rhs = s.inputs
        if lhs is not None and rhs is not None:
            s.output(self.result_dtype(lhs, rhs))

    def compute(self, lhs: Array, rhs: Array) -> Array:
        dtype = self.result_dtype(dtype_of(lhs), dtype_of(rhs))
        return super().compute(lhs.astype(dtype, copy=False), rhs.astype(dtype, copy=False))


class MixedDivide(Mixed, name="_npi_true_divide"):
    function = functions.DIVIDE

    def result_dtype(self, lhs: str, rhs: str) -> str:
        return as_float(promoted(lhs, rhs))


class MixedTest(Broadcast):
    def infer_dtype(self, s: Scope[str]) -> None:
        floats_flow_back(s)
        s.output("bool")

    def compute(self, lhs: Array, rhs: Array) -> Array:
        return self.function(lhs, rhs)


def binary(base: type[Binary], name: str, function: Function, aliases: str = "", **traits: object) -> None:
    if function.is_flat:
        traits["gradient_kind"] = "zero"
    define(base, name, aliases, function=function, **traits)


binary(Additive, "elemwise_add", functions.ADD, "_Plus _add _plus _sparse_*", gradient_kind="identity")
binary(Additive, "elemwise_sub", functions.SUBTRACT, "_Minus _minus _sub _sparse_*", backward_name="_backward_sub")
binary(Binary, "_mod", functions.MOD, "_Mod")
binary(Binary, "_power", functions.POWER, "_Power")
binary(Merging, "_maximum", functions.MAXIMUM, "_Maximum")
binary(Merging, "_minimum", functions.MINIMUM, "_Minimum")
binary(Merging, "_hypot", functions.HYPOT, "_Hypot")

binary(BroadcastAdditive, "broadcast_add", functions.ADD, "broadcast_plus _sparse_* _sparse_broadcast_plus")
binary(BroadcastAdditive, "broadcast_sub", functions.SUBTRACT, "broadcast_minus _sparse_* _sparse_broadcast_minus")
binary(BroadcastScaling, "broadcast_mul", functions.MULTIPLY, "_sparse_*")
binary(BroadcastScaling, "broadcast_div", functions.DIVIDE, "_sparse_*")
binary(Broadcast, "broadcast_mod", functions.MOD)
binary(Broadcast, "broadcast_power", functions.POWER)
binary(Broadcast, "broadcast_maximum", functions.MAXIMUM, "_npi_maximum", hints=["axis"])  # Gluon's cosine loss
binary(Broadcast, "broadcast_minimum", functions.MINIMUM, "_npi_minimum")
binary(Broadcast, "broadcast_hypot", functions.HYPOT)

for _classic, _numpy, _function in functions.TESTS:
    binary(Binary, f"_{_classic}", _function, f"_{_classic.title()}")
    binary(Broadcast, f"broadcast_{_classic}", _function, "_npx_*" if _classic == "greater" else "")
    binary(MixedTest, f"_npi_{_numpy}", _function)

for _name in ("add", "subtract", "multiply", "floor_divide", "mod", "fmod", "power", "fmax", "fmin", "hypot"):
    binary(Mixed, f"_npi_{_name}", getattr(functions, _name.upper()))
for _name in ("arctan2", "copysign", "ldexp", "logaddexp"):
    binary(Mixed, f"_npi_{_name}", getattr(functions, _name.upper()))
