"""Sorting, and the largest or smallest few. Equal values keep their order."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Literal

from mxdc.arrays import Array
from mxdc.ir.shapes import Shape
from mxdc.lazy import np
from mxdc.ops.base.attributes import DType
from mxdc.ops.base.context import Given, invoke
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import make
from mxdc.ops.base.scope import OpError, Scope
from mxdc.ops.common.axes import axis_of, with_size
from mxdc.ops.tensor.indexing import scatter_rows
from mxdc.ops.tensor.repeat import flat_or_along


def _order(rows: Array, ascending: bool) -> Array:
    if ascending:
        return np.argsort(rows, -1, kind="stable")
    return rows.shape[-1] - 1 - np.argsort(rows[..., ::-1], -1, kind="stable")[..., ::-1]


def _top_positions(rows: Array, count: int, ascending: bool) -> Array:
    """The first `count` positions of `_order`, without sorting long rows where that can be avoided."""
    size = rows.shape[-1]
    if 0 < count < size // 8:
        edge = count - 1 if ascending else size - count
        threshold = np.partition(rows, edge, -1)[..., edge : edge + 1]
        chosen = rows <= threshold if ascending else rows >= threshold
        if (chosen.sum(-1) == count).all():  # no tie at the threshold, and no NaN
            found = np.nonzero(chosen)[-1].reshape(*rows.shape[:-1], count)
            return np.take_along_axis(found, _order(np.take_along_axis(rows, found, -1), ascending), -1)
    return _order(rows, ascending)[..., :count]


def unsorted(dy: Array, order: Array, shape: Shape, axis: int) -> Array:
    """The gradient of `take_along_axis`: zeros of `shape`, plus `dy` at the positions `order` along `axis`."""
    others = with_size(shape, axis)
    size = shape[axis]
    at = np.moveaxis(order, axis, -1) + (np.arange(prod(others)) * size).reshape(*others, 1)
    flat = scatter_rows(np.moveaxis(dy.reshape(order.shape), axis, -1), at, (prod(shape),))
    return np.moveaxis(flat.reshape(*others, size), -1, axis)


class Ranking(Op):
    axis: int | None = -1  # None ranks all values together
    is_ascend: bool = True

    keeps = ["data"]
    widens = False
    kept_count = 0  # the number of values to return; 0 is all

    def output_shape(self, shape: Shape) -> Shape | list[Shape]:
        work, axis = flat_or_along(shape, self.axis)
        if self.kept_count > work[axis]:
            raise OpError(f"it asks for {self.kept_count} values of {work[axis]}")
        return with_size(work, axis, self.kept_count or work[axis]) if shape or self.axis is None else ()

    def mixed_axes(self, rank: int) -> Sequence[int]:
        return range(rank) if self.axis is None else [axis_of(self.axis, rank)]

    def ranked(self, data: Array) -> tuple[Array, Array, int]:
        """The data in the shape to work on, the positions in it, and the axis that they run along."""
        shape, axis = flat_or_along(data.shape, self.axis)
        data = data.reshape(shape)
        order = _top_positions(np.moveaxis(data, axis, -1), self.kept_count or shape[axis], self.is_ascend)
        return data, np.moveaxis(order, -1, axis), axis

    def gradient(self, g: Given) -> Array:
        shape, axis = flat_or_along(g.x.shape, self.axis)
        positions = make("topk", axis=axis, k=self.kept_count, is_ascend=self.is_ascend, dtype="int64")
        return unsorted(g.dy, invoke(positions, g.x.reshape(shape)), shape, axis).reshape(g.x.shape)


class Sorting(Ranking):
    is_ascend_s: bool | None = None  # how 2.0's numpy front end spells `is_ascend`

    def prepare(self) -> None:
        if self.is_ascend_s is not None:
            self.is_ascend = self.is_ascend_s


class Sort(Sorting, name="sort", aliases=["_npi_sort"]):
    outputs = ["output0"]

    def compute(self, data: Array) -> Array:
        shape, axis = flat_or_along(data.shape, self.axis)
        rising = np.sort(data.reshape(shape), axis)
        return rising if self.is_ascend else np.flip(rising, axis)


class Argsort(Sorting, name="argsort", aliases=["_npi_argsort"]):
    dtype: DType = "float32"

    gradient_kind = "zero"

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output(self.dtype)

    def compute(self, data: Array) -> Array:
        return self.ranked(data)[1].astype(self.dtype)


class TopK(Ranking, name="topk", aliases=["_npx_topk"]):
    k: int = 1  # all, if less than 1
    ret_typ: Literal["both", "indices", "mask", "value"] = "indices"
    is_ascend: bool = False
    dtype: DType = "float32"

    def prepare(self) -> None:
        self.kept_count = max(self.k, 0)
        if self.ret_typ in ("indices", "mask"):
            self.gradient_kind = "zero"
        else:
            self.outputs = ["output0", "output1"] if self.ret_typ == "both" else ["output0"]

    def output_shape(self, shape: Shape) -> Shape | list[Shape]:
        result = super().output_shape(shape)
        assert isinstance(result, tuple)
        return shape if self.ret_typ == "mask" else [result] * len(self.outputs)

    def infer_dtype(self, s: Scope[str]) -> None:
        if self.ret_typ != "indices":
            s.same(outputs=[0])
        if self.ret_typ in ("indices", "both"):
            s.output(self.dtype, len(self.outputs) - 1)

    def compute(self, data: Array) -> Array:
        work, order, axis = self.ranked(data)
        if self.ret_typ == "indices":
            return order.astype(self.dtype)
        if self.ret_typ == "mask":
            mask = np.zeros_like(work)
            np.put_along_axis(mask, order, 1, axis)
            return mask.reshape(data.shape)
        values = np.take_along_axis(work, order, axis)
        return (values, order.astype(self.dtype)) if self.ret_typ == "both" else values
