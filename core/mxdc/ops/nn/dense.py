"""The dense layer."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod

from mxdc.arrays import CSR, DENSE, Array, RowSparse, to_dense
from mxdc.ir.shapes import UNKNOWN, Shape
from mxdc.lazy import np
from mxdc.ops.base.attributes import attr
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.op import BoundCall, Op, in_order
from mxdc.ops.base.scope import OpError, Scope, ShapeScope
from mxdc.ops.tuned.dispatch import large_kernel, row_kernels

_LEAST_WORK_ONCE = 20_000_000  # multiply-adds


class FullyConnected(Op, name="FullyConnected", aliases=["_npx_fully_connected", "_sparse_FullyConnected"]):
    num_hidden: int = attr(min=1)
    no_bias: bool = False
    flatten: bool = True

    keeps = ["data", "weight"]
    keeps_for = {"data": ["weight"], "weight": ["data"], "bias": []}
    shares_work = True
    steady = True

    def prepare(self) -> None:
        self.inputs = ["data", "weight"] if self.no_bias else ["data", "weight", "bias"]

    def infer_shape(self, s: ShapeScope) -> None:
        width = (s.input(1, (self.num_hidden, UNKNOWN)) or ())[1]
        if not self.no_bias and s.inputs[2] != (self.num_hidden, 1):  # a row_sparse bias is a column
            s.input(2, (self.num_hidden,))
        if self.flatten:
            s.output((UNKNOWN, self.num_hidden))
        if (x := s.inputs[0]) is None:
            return
        if not x:
            raise OpError("its data needs at least one dimension")
        cut = 1 if self.flatten else len(x) - 1
        s.input(1, (self.num_hidden, prod(x[cut:])))
        y = s.output((*x[:cut], self.num_hidden)) or ()
        s.input(0, (*y[:cut], *((width,) if len(x) - cut == 1 else x[cut:])))

    def mixed_axes(self, rank: int) -> Sequence[int]:
        return range(1, rank) if self.flatten else [rank - 1]

    def infer_storage(self, s: Scope[str]) -> None:
        if s.inputs[0] == DENSE and CSR not in s.inputs:
            s.output(DENSE)

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return prod(outputs[0]) * inputs[1][1]

    def _leading(self, data: Array) -> Shape:
        return tuple(data.shape[:1] if self.flatten else data.shape[:-1])

    def compute(self, data: Array, weight: Array, bias: Array = None) -> Array:
        leading = self._leading(data)
        y = data.reshape(prod(leading), weight.shape[1]) @ weight.T
        return (y if bias is None else y + bias.reshape(-1)).reshape(*leading, self.num_hidden)

    def _is_worth_cutting(self, data: Array, context: Context) -> bool:
        """For one call on a small batch, a plain product is done sooner than a blocked one is bound."""
        return context.stays_bound or data.size * self.num_hidden >= _LEAST_WORK_ONCE

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        data, weight, bias = *inputs[:2], None if self.no_bias else inputs[2].reshape(-1)
        if self._is_worth_cutting(data, context):
            call = large_kernel(lambda: row_kernels.dense, context, data, weight, bias, out[0])
            if call is not None:
                return call
        rows = prod(self._leading(data))
        y = out[0].reshape(rows, self.num_hidden)
        product = partial(np.matmul, data.reshape(rows, weight.shape[1]), weight.T, y)
        return product if bias is None else lambda: (product(), np.add(y, bias, y))

    def bind_gradient(self, g: Given, out: Sequence[Array]) -> BoundCall | None:
        if self._is_worth_cutting(g.x, g.context):
            call = large_kernel(lambda: row_kernels.dense_gradient, g.context, g.dy, *g.inputs[:2], *out)
            if call is not None:
                return call
        rows = prod(self._leading(g.x))
        dy = g.dy.reshape(rows, self.num_hidden)
        width = g.inputs[1].shape[1]
        calls: list[BoundCall] = []
        if out[0] is not None:
            calls.append(partial(np.matmul, dy, g.inputs[1], out[0].reshape(rows, width)))
        if out[1] is not None:
            calls.append(partial(np.matmul, dy.T, g.x.reshape(rows, width), out[1]))
        if not self.no_bias and out[2] is not None:
            calls.append(partial(np.add.reduce, dy, 0, out=out[2].reshape(-1)))
        return in_order(calls)

    def compute_sparse(self, data: Array, weight: Array, bias: Array = None) -> Array:
        if not isinstance(weight, RowSparse):
            return self.compute(data, weight, to_dense(bias))
        leading = self._leading(data)
        y = np.zeros((prod(leading), self.num_hidden), data.dtype)
        y[:, weight.indices] = data.reshape(len(y), weight.shape[1]) @ weight.data.T
        return (y if bias is None else y + to_dense(bias).reshape(-1)).reshape(*leading, self.num_hidden)

    def gradient(self, g: Given) -> Array:
        data, weight = g.inputs[:2]
        rows = prod(self._leading(data))
        dy = g.dy.reshape(rows, self.num_hidden)
        d_data = (dy @ weight).reshape(data.shape) if g.wanted[0] else None
        d_weight = dy.T @ data.reshape(rows, weight.shape[1]) if g.wanted[1] else None
        if self.no_bias:
            return d_data, d_weight
        bias = g.inputs[2]
        d_bias = np.sum(dy, axis=0).reshape(bias.shape) if g.wanted[2] else None
        return d_data, d_weight, d_bias
