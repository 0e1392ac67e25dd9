"""The Activation layer."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Literal

from mxdc.arrays import Array
from mxdc.lazy import np
from mxdc.ops.base.context import Context, Given, invoke
from mxdc.ops.base.op import BoundCall, Op
from mxdc.ops.base.scope import ShapeScope
from mxdc.ops.common.elementwise import sigmoid, softplus
from mxdc.ops.tuned.dispatch import large_kernel, row_kernels


def _where_positive(dy: Array, y: Array, out: Array) -> None:
    np.multiply(dy, y > 0, out)


class Activation(Op, name="Activation", aliases=["_npx_activation"]):
    act_type: Literal["relu", "sigmoid", "tanh", "softrelu", "softsign", "log_sigmoid", "mish"]

    inplace = [(0, 0)]
    gradient_inplace = True
    steady = True
    pointwise = True

    def prepare(self) -> None:
        self.keeps = ["data" if self.act_type in ("softsign", "mish") else "output"]

    def infer_shape(self, s: ShapeScope) -> None:
        s.same()

    def compute(self, data: Array) -> Array:
        match self.act_type:
            case "relu":
                return np.maximum(data, 0)
            case "sigmoid":
                return sigmoid(data)
            case "tanh":
                return np.tanh(data)
            case "softrelu":
                return softplus(data)
            case "softsign":
                return data / (1 + np.abs(data))
            case "log_sigmoid":
                return -softplus(-data)
            case "mish":
                return data * np.tanh(softplus(data))

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        data = inputs[0]
        if self.act_type == "relu":
            call = large_kernel(lambda: row_kernels.relu, context, data, out[0])
            return call or partial(np.maximum, data, np.zeros((), data.dtype), out=out[0])
        return partial(np.tanh, data, out[0]) if self.act_type == "tanh" and data.dtype.kind == "f" else None

    def bind_gradient(self, g: Given, out: Sequence[Array]) -> BoundCall | None:
        if self.act_type != "relu":
            return None
        call = large_kernel(lambda: row_kernels.relu_gradient, g.context, g.dy, g.y, out[0])
        return call or partial(_where_positive, g.dy, g.y, out[0])

    def gradient(self, g: Given) -> Array:
        match self.act_type:
            case "relu":
                return g.dy * (g.y > 0)
            case "sigmoid":
                return g.dy * g.y * (1 - g.y)
            case "tanh":
                return g.dy * (1 - g.y * g.y)
            case "softrelu":
                return g.dy * -np.expm1(-g.y)
            case "softsign":
                return g.dy / np.square(1 + np.abs(g.x))
            case "log_sigmoid":
                return g.dy * -np.expm1(g.y)
            case "mish":
                softplus = invoke(Activation.of(self.dialect, act_type="softrelu"), g.x)
                gate = np.tanh(softplus)
                return g.dy * (gate - g.x * (1 - gate * gate) * np.expm1(-softplus))
