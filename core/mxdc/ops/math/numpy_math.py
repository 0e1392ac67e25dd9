"""The less common numpy-style arithmetic: bits, rounding, differences, polynomials and interpolation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod

from mxdc.arrays import FLOATS, Array
from mxdc.ir.shapes import Shape
from mxdc.lazy import np
from mxdc.ops.base.attributes import attr
from mxdc.ops.base.context import Given
from mxdc.ops.base.op import Domain, Op
from mxdc.ops.base.scope import OpError, Scope, ShapeScope
from mxdc.ops.common.axes import axis_of, sum_to, with_size
from mxdc.ops.common.elementwise import Function
from mxdc.ops.common.kernels import scatter_sum
from mxdc.ops.math.binary import Mixed, binary
from mxdc.ops.math.scalar import Scalar, scalar
from mxdc.ops.math.unary import Elementwise


def _require_integers(dtype: str) -> str:
    if dtype in FLOATS:
        raise OpError(f"it works on integers, but has a {dtype} input", help="give its dtype with --dtype NAME=int32")
    return dtype


def _on_integers(name: str) -> Function:
    """numpy has no gcd or lcm of booleans."""
    return Function(name, lambda a, b: getattr(np, name)(a, b, dtype=np.int8 if a.dtype == b.dtype == bool else None))


class IntegerBinary(Mixed):
    def infer_dtype(self, s: Scope[str]) -> None:
        lhs, rhs = s.inputs
        if known := lhs or rhs:
            lhs, rhs = s.input(0, lhs or known) or known, s.input(1, rhs or known) or known
            s.output(self.result_dtype(_require_integers(lhs), _require_integers(rhs)))


class IntegerScalar(Scalar):
    def working_dtype(self, dtype: str) -> str:
        return _require_integers(dtype)


for _name in ("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift", "gcd", "lcm"):
    _function = _on_integers(_name.removeprefix("bitwise_") if "shift" in _name else _name)
    binary(IntegerBinary, f"_npi_{_name}", _function)
    scalar(IntegerScalar, f"_npi_{_name}_scalar", _function)
    if "shift" in _name:
        scalar(IntegerScalar, f"_npi_r{_name}_scalar", _function, flipped=True)


class BitwiseNot(Elementwise, name="_npi_bitwise_not"):
    gradient_kind = "zero"

    def infer_dtype(self, s: Scope[str]) -> None:
        _require_integers(s.same() or "")

    def compute(self, data: Array) -> Array:
        return np.invert(data)


class Around(Elementwise, name="_npi_around"):
    decimals: int = attr(0, min=-308, max=308)
    decimal: int | None = attr(None, min=-308, max=308)  # 2.0's spelling

    gradient_kind = "zero"

    def compute(self, data: Array) -> Array:
        return np.around(data, self.decimals if self.decimal is None else self.decimal)


class NanToNum(Elementwise, name="_npi_nan_to_num"):
    nan: float = 0.0
    posinf: float | None = None
    neginf: float | None = None

    hints = ["copy"]
    widens = False  # an infinity becomes the largest value of the array's own dtype

    def compute(self, data: Array) -> Array:
        return np.nan_to_num(data, nan=self.nan, posinf=self.posinf, neginf=self.neginf)

    def slope(self, kept: Array) -> Array:
        return np.isfinite(kept)


class SharesMemory(Op, name="_npi_share_memory"):
    inputs = ["a", "b"]
    gradient_kind = "zero"
    refusal = "asks where its inputs are stored, which a graph does not say"

    def infer_shape(self, s: ShapeScope) -> None:
        s.output(())

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output("bool")


def _diff_gradient(dy: Array, axis: int) -> Array:
    """The gradient of one step of `diff`."""
    edge = np.zeros(with_size(dy.shape, axis, 1), dy.dtype)
    return np.concatenate([edge, dy], axis) - np.concatenate([dy, edge], axis)


class Diff(Op, name="_npi_diff"):
    n: int = attr(1, min=0)
    axis: int = -1

    def output_shape(self, shape: Shape) -> Shape:
        axis = axis_of(self.axis, len(shape))
        return with_size(shape, axis, max(shape[axis] - self.n, 0))

    def compute(self, data: Array) -> Array:
        return np.diff(data, min(self.n, data.shape[self.axis]), self.axis)

    def gradient(self, g: Given) -> Array:
        if g.dy.size == 0:
            return None
        dx = g.dy
        for _ in range(self.n):
            dx = _diff_gradient(dx, axis_of(self.axis, dx.ndim))
        return dx


class FlatDiff(Op, name="_npi_ediff1d"):
    to_begin_arr_given: bool = False
    to_end_arr_given: bool = False
    to_begin_scalar: float | None = None
    to_end_scalar: float | None = None

    def prepare(self) -> None:
        self.inputs = ["data", *["to_begin"] * self.to_begin_arr_given, *["to_end"] * self.to_end_arr_given]

    def _lengths(self, shapes: Sequence[Shape]) -> tuple[int, int, int]:
        return (
            prod(shapes[1]) if self.to_begin_arr_given else int(self.to_begin_scalar is not None),
            max(prod(shapes[0]) - 1, 0),
            prod(shapes[-1]) if self.to_end_arr_given else int(self.to_end_scalar is not None),
        )

    def output_shape(self, *shapes: Shape) -> Shape:
        return (sum(self._lengths(shapes)),)

    def compute(self, *inputs: Array) -> Array:
        begin = inputs[1] if self.to_begin_arr_given else self.to_begin_scalar
        end = inputs[-1] if self.to_end_arr_given else self.to_end_scalar
        parts = [begin, np.diff(inputs[0].reshape(-1)), end]
        return np.concatenate(
            [np.asarray(part).astype(inputs[0].dtype).reshape(-1) for part in parts if part is not None]
        )

    def gradient(self, g: Given) -> Array:
        before, inside, _ = self._lengths([x.shape for x in g.inputs])
        parts = {
            "data": _diff_gradient(g.dy[before : before + inside], 0)[: g.x.size],
            "to_begin": g.dy[:before],
            "to_end": g.dy[before + inside :],
        }
        return tuple(parts[name].reshape(x.shape) for name, x in zip(self.inputs, g.inputs, strict=True))


class Polyval(Op, name="_npi_polyval"):
    inputs = ["p", "x"]
    keeps = ["inputs"]

    def infer_shape(self, s: ShapeScope) -> None:
        s.rank(0, 1)
        s.same([1])

    def compute(self, p: Array, x: Array) -> Array:
        return np.polyval(p, x)

    def gradient(self, g: Given) -> Array:
        p, x = g.inputs
        degree = p.shape[0] - 1
        slope = 0
        weighted = g.dy
        sums = []
        for index in range(degree + 1):
            sums.append(sum_to(weighted, ()).reshape(1))
            weighted = weighted * x
            if index < degree:
                slope = slope * x + (degree - index) * p[index]
        return np.concatenate(sums[::-1]) if sums else None, g.dy * slope


class Interp(Op, name="_npi_interp"):
    left: float | None = None
    right: float | None = None
    period: float | None = None
    x_scalar: float = 0.0
    x_is_scalar: bool = False

    keeps = ["inputs"]

    def prepare(self) -> None:
        self.inputs = ["xp", "fp"] if self.x_is_scalar else ["xp", "fp", "x"]
        if self.period == 0:
            raise OpError("its `period` cannot be 0")

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {0: "rising"}

    def infer_shape(self, s: ShapeScope) -> None:
        if s.rank(0, 1) == (0,):
            raise OpError("it needs at least one point")
        s.same([0, 1], ())
        s.output(() if self.x_is_scalar else s.same([2]))

    def compute(self, xp: Array, fp: Array, x: Array = None) -> Array:
        found = np.interp(self.x_scalar if x is None else x, xp, fp, self.left, self.right, self.period)
        return np.asarray(found).astype(fp.dtype, copy=False)

    def gradient(self, g: Given) -> Array:
        xp, fp = map(np.asarray, g.inputs[:2])
        x = np.ravel(self.x_scalar if self.x_is_scalar else g.inputs[2])
        dy = g.dy.reshape(-1)
        points = np.arange(len(xp))
        knots = xp
        if self.period is not None:  # one period, with a neighbour from the next at each end
            period = abs(self.period)
            x = x % period
            order = np.argsort(xp % period)
            points = np.r_[order[-1], order, order[0]]
            knots = xp[points] % period + np.r_[-period, np.zeros(len(xp)), period]
        else:
            dy = dy * ((self.left is None) | (x >= xp[0])) * ((self.right is None) | (x <= xp[-1]))
        after = np.searchsorted(knots, x, "right")
        low, high = np.maximum(after - 1, 0), np.minimum(after, len(knots) - 1)  # the same knot, beyond the ends
        width = np.where(low == high, np.inf, knots[high] - knots[low])
        share = (x - knots[low]) / width
        dx = dy * (fp[points[high]] - fp[points[low]]) / width
        dxp, dfp = (
            scatter_sum(points[[low, high]], np.stack([1 - share, share]) * each, xp.shape) for each in (-dx, dy)
        )
        return (dxp, dfp, dx.reshape(g.dy.shape))[: len(self.inputs)]
