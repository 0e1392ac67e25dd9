"""Small contributed operators that belong to no family."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod

from mxdc.arrays import CSR, DENSE, Array, Spec
from mxdc.ir.shapes import Shape
from mxdc.lazy import np
from mxdc.ops.base.attributes import attr
from mxdc.ops.base.context import Given
from mxdc.ops.base.op import Domain, Op
from mxdc.ops.base.scope import OpError, Scope, ShapeScope
from mxdc.ops.common.axes import require_rank
from mxdc.ops.common.kernels import require_range, scatter_sum
from mxdc.ops.common.shape_rules import Labelled, exact_quotient


class Quadratic(Op, name="_contrib_quadratic"):
    """a * x^2 + b * x + c."""

    a: float = 0.0
    b: float = 0.0
    c: float = 0.0

    keeps = ["data"]
    inplace = [(0, 0)]
    pointwise = True

    def infer_shape(self, s: ShapeScope) -> None:
        s.same()

    def infer_storage(self, s: Scope[str]) -> None:
        if s.inputs[0] == CSR and self.c == 0 and s.outputs[0] in (None, CSR):
            s.output(CSR)

    def compute(self, data: Array) -> Array:
        return data * (self.a * data + self.b) + self.c

    def compute_sparse(self, data: Array) -> Array:
        return data.with_data(self.compute(data.data))

    def gradient(self, g: Given) -> Array:
        return g.dy * (2 * self.a * g.x + self.b)


class GradientMultiplier(Op, name="_contrib_gradientmultiplier"):
    """The identity, with its gradient multiplied by `scalar`."""

    scalar: float = 1.0

    hints = ["is_int"]
    inplace = [(0, 0)]
    gradient_inplace = True
    by_definition = True
    idle_in_prediction = True
    pointwise = True

    def infer_shape(self, s: ShapeScope) -> None:
        s.same()

    def infer_storage(self, s: Scope[str]) -> None:
        if s.inputs[0] != DENSE and s.outputs[0] in (None, s.inputs[0]):
            s.output(s.inputs[0])

    def compute(self, data: Array) -> Array:
        return data

    compute_sparse = compute

    def gradient(self, g: Given) -> Array:
        return g.dy * self.scalar

    def gradient_storage(self, s: Scope[str], dys: Sequence[str | None], inputs: Sequence[Spec]) -> None:
        if dys[0] != DENSE and s.outputs[0] in (None, dys[0]):
            s.output(dys[0])

    def sparse_gradient(self, g: Given) -> Array:
        return g.dy.with_data(g.dy.data * self.scalar)


def _positions(indices: Array, count: int) -> Array:
    return require_range(indices.astype(np.int64).ravel(), 0, count - 1, "an index")


class CountSketch(Labelled, name="_contrib_count_sketch"):
    """Adds each feature, times its sign in `s`, to the output feature that `h` names."""

    out_dim: int = attr(min=1)

    hints = ["processing_batch_size"]
    inputs = ["data", "h", "s"]
    own_dtype = no_gradient = keeps = ["h", "s"]

    def infer_shape(self, s: ShapeScope) -> None:
        if (data := s.inputs[0]) is not None:
            require_rank(data, 1)
            s.input(1, (1, data[-1]))
            s.input(2, (1, data[-1]))
            s.output((*data[:-1], self.out_dim))

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {1: range(self.out_dim), 2: range(-1, 2)}

    def compute(self, data: Array, h: Array, signs: Array) -> Array:
        rows = np.arange(prod(data.shape[:-1])).reshape(*data.shape[:-1], 1)
        places = rows * self.out_dim + _positions(h, self.out_dim)
        return scatter_sum(places, data * signs[0], (*data.shape[:-1], self.out_dim))

    def gradient(self, g: Given) -> Array:
        return np.take(g.dy, _positions(g.inputs[1], self.out_dim), axis=-1) * g.inputs[2][0]


def _spectrum(values: Array) -> Array:
    waves = np.fft.fft(values)
    return (
        np.stack([waves.real, waves.imag], axis=-1)
        .reshape(*values.shape[:-1], 2 * values.shape[-1])
        .astype(values.dtype)
    )


def _signal(pairs: Array) -> Array:
    """The transpose of `_spectrum`."""
    return np.fft.ifft(pairs[..., ::2] + 1j * pairs[..., 1::2], norm="forward").real.astype(pairs.dtype)


class Fourier(Op, name="_contrib_fft"):
    """The Fourier transform along the last axis, with real and imaginary parts interleaved."""

    hints = ["compute_size"]

    def output_shape(self, data: Shape) -> Shape:
        require_rank(data, 1)
        if data[-1] == 0:
            raise OpError("its last axis is empty")
        return (*data[:-1], self.new_length(data[-1]))

    def new_length(self, length: int) -> int:
        return 2 * length

    def compute(self, data: Array) -> Array:
        return _spectrum(data)

    def gradient(self, g: Given) -> Array:
        return _signal(g.dy)


class InverseFourier(Fourier, name="_contrib_ifft"):
    """The real part of the inverse of `_contrib_fft`, not divided by the length."""

    def new_length(self, length: int) -> int:
        return exact_quotient(length, 2, "its last dimension")

    def compute(self, data: Array) -> Array:
        return _signal(data)

    def gradient(self, g: Given) -> Array:
        return _spectrum(g.dy)
