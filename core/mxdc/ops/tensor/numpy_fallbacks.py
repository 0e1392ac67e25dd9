"""The functions of `mx.np` that MXNet itself saves as `Custom` nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from mxdc.arrays import Array
from mxdc.ir.shapes import Shape, shape_text
from mxdc.lazy import np
from mxdc.ops.base.attributes import DType, Ints, attr
from mxdc.ops.base.op import Domain
from mxdc.ops.base.scope import OpError
from mxdc.ops.common.axes import broadcast, require_rank
from mxdc.ops.random.classic import Sampler
from mxdc.ops.tensor.creation import OnesLike
from mxdc.ops.tensor.data_dependent import Unravel
from mxdc.ops.tensor.overwrite import Editing

if TYPE_CHECKING:
    from numpy.random import Generator


class NumpyResize(Editing, name="Custom:resize_fallback"):
    """`np.resize`: the values, repeated or cut off to fill another shape."""

    new_shape: Ints = attr(min=0)

    inputs = ["a"]

    def output_shape(self, shape: Shape) -> Shape:
        return self.new_shape

    def edit(self, numbers: Array, *inputs: Array) -> Array:
        return np.resize(inputs[0], self.new_shape)


class NumpyUnravel(Unravel, name="Custom:unravel_index_fallback"):
    """`np.unravel_index`."""


class EmptyLike(OnesLike, name="Custom:empty_like_fallback"):
    """`np.empty_like`, whose values are zeros here."""

    dtype: DType | None = None

    hints = ["order", "subok", "shape"]  # MXNet's front end allows only their defaults
    fill_number = 0.0

    def prepare(self) -> None:
        self._dtype = self.dtype


class MultivariateNormal(Sampler, name="Custom:mvn_fallback"):
    """`np.random.multivariate_normal`."""

    size: Ints = attr((), min=0)

    inputs = ["mean", "cov"]

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {1: "positive-definite"}

    def output_shape(self, mean: Shape, cov: Shape) -> Shape:
        require_rank(mean, 1, "its mean")
        require_rank(cov, 2, "its covariance")
        if mean[-1] != cov[-1] or cov[-1] != cov[-2]:
            raise OpError(f"the covariance {shape_text(cov)} does not fit the mean {shape_text(mean)}")
        return (*self.size, *broadcast(mean, cov[:-1]))

    def sample(self, rng: Generator, mean: Array, cov: Array) -> Array:
        noise = rng.standard_normal((*self.output_shape(mean.shape, cov.shape), 1))
        return mean + (np.linalg.cholesky(cov) @ noise)[..., 0]
