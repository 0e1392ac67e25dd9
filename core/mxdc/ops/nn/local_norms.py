"""Normalisations within one sample: by instance, by group, by length and across neighbouring channels."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Literal

from mxdc.arrays import Array, Spec
from mxdc.ir.shapes import UNKNOWN, Shape
from mxdc.lazy import np
from mxdc.ops.base.attributes import attr
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.op import BoundCall, Op
from mxdc.ops.base.scope import OpError, ShapeScope
from mxdc.ops.common.axes import require_rank
from mxdc.ops.common.shape_rules import exact_quotient, known

_BLOCK = 1 << 16  # values


class Standardizing(Op):
    """Gives groups of channels zero mean and unit variance, then scales and shifts them."""

    eps: float = 1e-3

    inputs = ["data", "gamma", "beta"]
    keeps = ["data", "gamma"]
    per_sample = ["data"]

    def groups(self, channels: int) -> int:
        return channels

    def standardized(self, data: Array) -> tuple[Array, Array, Array]:
        """As (batch, groups, values), with the means and deviations."""
        groups = self.groups(data.shape[1])
        x = data.reshape(data.shape[0], groups, prod(data.shape[1:]) // max(groups, 1))
        mean = np.mean(x, axis=2, keepdims=True)
        centred = x - mean
        deviation = np.sqrt(np.mean(centred * centred, axis=2, keepdims=True) + self.eps)
        return centred / deviation, mean, deviation

    @staticmethod
    def by_scale(values: Array, scales: int) -> Array:
        return values.reshape(values.shape[0], scales, prod(values.shape[1:]) // max(scales, 1))

    def scaled(self, unit: Array, gamma: Array, beta: Array) -> Array:
        return self.by_scale(unit, gamma.size) * gamma.reshape(-1, 1) + beta.reshape(-1, 1)

    def gradient(self, g: Given) -> Array:
        gamma = g.inputs[1]
        unit, _, deviation = self.standardized(g.x)
        dy = self.by_scale(g.dy, gamma.size)
        dx = None
        if g.wanted[0]:
            du = (dy * gamma.reshape(-1, 1)).reshape(unit.shape)
            along = np.mean(du * unit, axis=2, keepdims=True)
            dx = (du - np.mean(du, axis=2, keepdims=True) - unit * along) / deviation
            if len(g.dys) > 1:
                dx = dx + (g.dys[1][..., None] + g.dys[2][..., None] * unit) / unit.shape[2]
            dx = dx.reshape(g.x.shape)
        return dx, np.sum(dy * unit.reshape(dy.shape), axis=(0, 2)), np.sum(dy, axis=(0, 2))


class InstanceNorm(Standardizing, name="InstanceNorm", aliases=["_npx_instance_norm"]):
    """Standardises each channel of each sample."""

    def infer_shape(self, s: ShapeScope) -> None:
        s.rank(1, 1)
        scales = known(s.same([1, 2], []))
        if (data := s.same([0])) is not None:
            require_rank(data, 3)
            s.input(1, data[1:2])
            s.input(2, data[1:2])
            s.input(0, (data[0], *scales, *data[2:]))
            s.same([0])

    def compute(self, data: Array, gamma: Array, beta: Array) -> Array:
        return self.scaled(self.standardized(data)[0], gamma, beta).reshape(data.shape)


class GroupNorm(Standardizing, name="GroupNorm", aliases=["_npx_group_norm"]):
    """Standardises groups of channels. It has a scale for each group in MXNet 1, and for each channel in 2."""

    num_groups: int = attr(1, min=1)
    eps: float = 1e-5
    output_mean_var: bool = False

    def prepare(self) -> None:
        self.outputs = ["output", "mean", "std"] if self.output_mean_var else ["output"]

    def groups(self, channels: int) -> int:
        return self.num_groups

    def infer_shape(self, s: ShapeScope) -> None:
        s.rank(1, 1)
        scales = known(s.same([1, 2], []))
        if (data := s.same([0], [0])) is None:
            return
        require_rank(data, 3)
        exact_quotient(data[1], self.num_groups, "the number of channels")
        # Weights tell which MXNet they are for, even when the graph has since been saved by the other.
        if scales[0] is UNKNOWN or (scales[0] != self.num_groups and scales[0] != data[1]):
            s.input(1, (data[1] if self.dialect.version >= 20000 else self.num_groups,))
            s.same([1, 2], [])
        for index in range(1, len(self.outputs)):
            s.output((data[0], self.num_groups), index)

    def compute(self, data: Array, gamma: Array, beta: Array) -> Array:
        unit, mean, deviation = self.standardized(data)
        y = self.scaled(unit, gamma, beta).reshape(data.shape)
        return (y, mean[..., 0], deviation[..., 0]) if self.output_mean_var else y


class L2Normalization(Op, name="L2Normalization"):
    """Divides by the Euclidean length of each sample, each position's channels, or each channel's positions."""

    eps: float = 1e-10
    mode: Literal["channel", "instance", "spatial"] = "instance"

    keeps = ["data"]
    per_sample = ["data"]

    def infer_shape(self, s: ShapeScope) -> None:
        if (data := s.same()) is not None:
            require_rank(data, 1 if self.mode == "instance" else 3)

    def axes(self, rank: int) -> tuple[int, ...]:
        return (1,) if self.mode == "channel" else tuple(range(1 if self.mode == "instance" else 2, rank))

    def _sum(self, values: Array) -> Array:
        return np.sum(values, axis=self.axes(values.ndim), keepdims=True)

    def compute(self, data: Array) -> Array:
        return data / np.sqrt(self._sum(data * data) + self.eps)

    def gradient(self, g: Given) -> Array:
        squared = self._sum(g.x * g.x) + self.eps
        return (g.dy - g.x * (self._sum(g.dy * g.x) / squared)) / np.sqrt(squared)


class LRN(Op, name="LRN"):
    """Local response normalisation over `nsize` neighbouring channels."""

    alpha: float = 1e-4
    beta: float = 0.75
    knorm: float = 2.0
    nsize: int = attr(min=1)

    keeps = ["data"]
    steady = True
    per_sample = ["data"]

    def prepare(self) -> None:
        if self.nsize % 2 == 0:
            raise OpError(f"its attribute `nsize` is {self.nsize}, but must be odd")

    def infer_shape(self, s: ShapeScope) -> None:
        data: Shape | None = s.same()
        if data is not None:
            require_rank(data, 2)

    def _window_mean(self, values: Array) -> Array:
        channels = values.shape[1]
        reach = min(self.nsize // 2, channels)
        margin = np.zeros((values.shape[0], reach, *values.shape[2:]), values.dtype)
        padded = np.concatenate([margin, values, margin], axis=1)
        total = padded[:, :channels]
        for start in range(1, 2 * reach + 1):
            total = total + padded[:, start : start + channels]
        return total * (self.alpha / self.nsize)

    def _power(self, base: Array) -> Array:
        if self.beta != 0.75:
            return base**-self.beta
        root = np.sqrt(base)  # for the usual exponent, two roots are several times faster than a power
        return 1 / (root * np.sqrt(root))

    def compute(self, data: Array) -> Array:
        return data * self._power(self.knorm + self._window_mean(data * data))

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        """In blocks of channels that stay in the cache, each with the squares of its neighbours around it."""
        data = inputs[0]
        reach = self.nsize // 2
        if data.dtype.kind != "f" or not data.size or not 0 < reach < data.shape[1] or self.beta != 0.75:
            return None
        x, y = (values.reshape(*data.shape[:2], -1) for values in (data, out[0]))
        _, channels, places = x.shape
        height = min(max(_BLOCK // places, 4 * reach), channels)
        if height * places < _BLOCK // 8:  # the plain kernel takes all samples at once
            return None
        squares, bases = context.scratch(*(Spec((height + extra, places), data.dtype.name) for extra in (2 * reach, 0)))

        def normalize() -> None:
            for sample, start in product(range(len(x)), range(0, channels, height)):
                count = min(height, channels - start)
                seen = x[sample, max(start - reach, 0) : start + height + reach]
                first = max(reach - start, 0)
                base = bases[:count]
                root = squares[:count]
                squares[:first] = squares[first + len(seen) :] = 0
                np.square(seen, out=squares[first : first + len(seen)])
                np.add(squares[:count], squares[1 : count + 1], out=base)
                for shift in range(2, self.nsize):
                    base += squares[shift : shift + count]
                base *= self.alpha / self.nsize
                base += self.knorm
                np.sqrt(base, out=root)
                root *= np.sqrt(root, out=base)
                np.divide(x[sample, start : start + count], root, out=y[sample, start : start + count])

        return normalize

    def gradient(self, g: Given) -> Array:
        base = self.knorm + self._window_mean(g.x * g.x)
        direct = g.dy * self._power(base)
        return direct - 2 * self.beta * g.x * self._window_mean(direct * g.x / base)
