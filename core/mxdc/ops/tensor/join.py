"""Joining arrays, and cutting them into pieces."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from math import prod

from mxdc.arrays import CSR, Array, Csr
from mxdc.ir.shapes import UNKNOWN, Shape, is_known, shape_text
from mxdc.lazy import np
from mxdc.ops.base.attributes import Ints, attr
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.op import BoundCall, Op, in_order
from mxdc.ops.base.parallel import ParallelAxis
from mxdc.ops.base.scope import OpError, Scope, ShapeScope
from mxdc.ops.common.axes import along, at_least, axis_of, with_size

MOST_PIECES = 1_000_000


def _copy_each(out: Sequence[Array], pieces: Sequence[Array]) -> BoundCall:
    return in_order([partial(np.copyto, to, piece) for to, piece in zip(out, pieces, strict=True) if to is not None])


class Join(Op):
    """Gives each input the shape `piece`, and puts them end to end along `join_axis`."""

    variadic = True
    rearranges = True
    widens = False
    steady = True

    def piece(self, shape: Shape) -> Shape:
        return shape

    def join_axis(self, rank: int) -> int:
        raise NotImplementedError

    def output_shape(self, *shapes: Shape) -> Shape:
        pieces = [self.piece(shape) for shape in shapes]
        axis = self.join_axis(len(pieces[0]))
        result = with_size(pieces[0], axis, UNKNOWN)
        for shape, piece in zip(shapes, pieces, strict=True):
            if len(piece) != len(result) or any(a != b for a, b in zip(piece, result, strict=True)):
                raise OpError(f"the shapes {shape_text(shapes[0])} and {shape_text(shape)} cannot be joined")
            result = with_size(
                tuple(b if a is UNKNOWN else a for a, b in zip(result, piece, strict=True)), axis, UNKNOWN
            )
        return with_size(result, axis, sum(piece[axis] for piece in pieces))

    def _pieces(self, arrays: Sequence[Array]) -> tuple[list[Array], int]:
        pieces = [array.reshape(self.piece(array.shape)) for array in arrays]
        return pieces, self.join_axis(pieces[0].ndim)

    def compute(self, *arrays: Array) -> Array:
        return np.concatenate(*self._pieces(arrays))

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        return partial(np.concatenate, *self._pieces(inputs), out[0])

    def _cut(self, g: Given) -> list[Array]:
        axis = self.join_axis(g.dy.ndim)
        edges = accumulate((self.piece(x.shape)[axis] for x in g.inputs), initial=0)
        return [
            g.dy[along(axis, slice(*span))] if wanted else None
            for span, wanted in zip(pairwise(edges), g.wanted, strict=True)
        ]

    def gradient(self, g: Given) -> Array:
        return tuple(None if dx is None else dx.reshape(x.shape) for dx, x in zip(self._cut(g), g.inputs, strict=True))

    def bind_gradient(self, g: Given, out: Sequence[Array]) -> BoundCall | None:
        return _copy_each([None if dx is None else dx.reshape(self.piece(dx.shape)) for dx in out], self._cut(g))


class Concat(Join, name="Concat", aliases=["_sparse_concat", "concat"]):
    dim: int | None = 1  # None joins the flattened inputs

    def piece(self, shape: Shape) -> Shape:
        return (prod(shape),) if self.dim is None else shape

    def join_axis(self, rank: int) -> int:
        return axis_of(self.dim or 0, rank)

    def infer_shape(self, s: ShapeScope) -> None:
        known = next((shape for shape in (*s.inputs, *s.outputs) if shape is not None), None)
        if self.dim is None or known is None:
            return super().infer_shape(s)
        axis = self.join_axis(len(known))
        common = with_size(known, axis, UNKNOWN)
        sizes = []
        for index in range(len(s.inputs)):
            shape = s.input(index, common) or ()
            common = with_size(shape, axis, UNKNOWN)
            sizes.append(shape[axis])
        result = s.output(with_size(common, axis, sum(sizes))) or ()
        share = self.share(result[axis] - sum(size for size in sizes if size is not UNKNOWN), sizes.count(UNKNOWN))
        for index, size in enumerate(sizes):
            s.input(index, with_size(result, axis, share if size is UNKNOWN else size))
        return None

    def parallel_axes(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis]:
        others = [] if self.dim is None else range(len(outputs[0]))
        return [(axis,) * (len(inputs) + 1) for axis in others if axis != self.join_axis(len(others))]

    def share(self, remainder: int, unknowns: int) -> int:
        """The size of each input of unknown size, when they have `remainder` between them."""
        return remainder if unknowns == 1 else UNKNOWN

    def infer_storage(self, s: Scope[str]) -> None:
        if set(s.inputs) == {CSR} and self.dim == 0:
            s.output(CSR)

    def compute_sparse(self, *matrices: Array) -> Array:
        lengths = np.concatenate([[0], *(np.diff(matrix.indptr) for matrix in matrices)])
        data = np.concatenate([matrix.data for matrix in matrices])
        columns = np.concatenate([matrix.indices for matrix in matrices])
        return Csr(data, columns, np.cumsum(lengths), (len(lengths) - 1, matrices[0].shape[1]))


class NumpyConcat(Concat, name="_npi_concatenate"):
    axis: int | None = 0  # 1.x's name for `dim`

    def prepare(self) -> None:
        if "dim" not in self.text and ("axis" in self.text or self.dialect.version < 20000):
            self.dim = self.axis


class RnnParamConcat(Concat, name="_rnn_param_concat", aliases=["_npi_rnn_param_concat"]):
    """The unknown parts are the first layer's input weights, which have one size in both directions."""

    def share(self, remainder: int, unknowns: int) -> int:
        return remainder // unknowns if unknowns in (1, 2) else UNKNOWN


class Stack(Join, name="stack", aliases=["_npi_stack"]):
    axis: int = 0

    def piece(self, shape: Shape) -> Shape:
        axis = self.join_axis(len(shape) + 1)
        return (*shape[:axis], 1, *shape[axis:])

    def join_axis(self, rank: int) -> int:
        return axis_of(self.axis, rank)

    def infer_shape(self, s: ShapeScope) -> None:
        if result := s.outputs[0]:
            s.input(0, with_size(result, self.join_axis(len(result))))
        if (shape := s.same(outputs=())) is not None:
            s.output(with_size(self.piece(shape), self.join_axis(len(shape) + 1), len(s.inputs)))

    def parallel_axes(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis]:
        new = self.join_axis(len(outputs[0]))
        return [(*[axis] * len(inputs), axis + (axis >= new)) for axis in range(len(inputs[0]))]


class VerticalStack(Join, name="_npi_vstack"):
    hints = ["dim"]

    def piece(self, shape: Shape) -> Shape:
        return at_least(shape, 2)

    def join_axis(self, rank: int) -> int:
        return 0


class HorizontalStack(Join, name="_npi_hstack"):
    hints = ["dim"]

    def piece(self, shape: Shape) -> Shape:
        return at_least(shape, 1)

    def join_axis(self, rank: int) -> int:
        return min(rank - 1, 1)


class ColumnStack(HorizontalStack, name="_npi_column_stack"):
    def piece(self, shape: Shape) -> Shape:
        return shape if len(shape) > 1 else (prod(shape), 1)


def at_least_3d(shape: Shape) -> Shape:
    return shape if len(shape) > 2 else (*at_least(shape, 2), 1)


class DepthStack(Join, name="_npi_dstack"):
    hints = ["dim"]

    def piece(self, shape: Shape) -> Shape:
        return at_least_3d(shape)

    def join_axis(self, rank: int) -> int:
        return 2


class Split(Op):
    axis: int = 1
    squeeze_axis: bool = False

    rearranges = True
    widens = False
    steady = True

    def name_outputs(self, count: int) -> None:
        self.outputs = [f"output{index}" for index in range(count)]

    def split_axis(self, rank: int) -> int:
        return axis_of(self.axis, rank)

    def sizes(self, total: int) -> list[int]:
        raise NotImplementedError

    def _shape_of(self, source: Shape, size: int) -> Shape:
        axis = self.split_axis(len(source))
        if not self.squeeze_axis:
            return with_size(source, axis, size)
        if size != 1:
            raise OpError(
                f"`squeeze_axis` needs pieces of size 1, but axis {axis} of {shape_text(source)} gives {size}"
            )
        return with_size(source, axis) or (() if self.dialect.np_shape else (1,))

    def infer_shape(self, s: ShapeScope) -> None:
        source = s.inputs[0]
        if not is_known(source):
            for result in dict.fromkeys(s.outputs):
                if result is not None and not (self.squeeze_axis and len(result if source is None else source) == 1):
                    axis = self.split_axis(len(result) + self.squeeze_axis)
                    source = s.input(0, (*result[:axis], UNKNOWN, *result[axis + (not self.squeeze_axis) :]))
        if source is None:
            return
        axis = self.split_axis(len(source))
        for index, size in enumerate(self.sizes(source[axis])):
            s.output(self._shape_of(source, size), index)
        if source[axis] is UNKNOWN:
            sizes = [1 if self.squeeze_axis else (result or ())[axis] for result in s.outputs]
            s.input(0, with_size(source, axis, self.total(sizes)))

    def mixed_axes(self, rank: int) -> Sequence[int]:
        return [self.split_axis(rank)]

    def total(self, sizes: Sequence[int]) -> int:
        return sum(sizes)

    def _cut(self, data: Array) -> list[Array]:
        axis = self.split_axis(data.ndim)
        edges = accumulate(self.sizes(data.shape[axis]), initial=0)
        return [data[along(axis, slice(*span))] for span in pairwise(edges)]

    def compute(self, data: Array) -> Array:
        axis = self.split_axis(data.ndim)
        return tuple(piece.squeeze(axis) if self.squeeze_axis else piece for piece in self._cut(data))

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        return _copy_each(out, self.compute(inputs[0]))

    def _arriving(self, g: Given) -> tuple[list[Array], int]:
        shape = g.x.shape
        axis = self.split_axis(g.x.ndim)
        sizes = self.sizes(shape[axis])
        return [dy.reshape(with_size(shape, axis, size)) for dy, size in zip(g.dys, sizes, strict=True)], axis

    def gradient(self, g: Given) -> Array:
        return np.concatenate(*self._arriving(g))

    def bind_gradient(self, g: Given, out: Sequence[Array]) -> BoundCall | None:
        return partial(np.concatenate, *self._arriving(g), out[0])


class SliceChannel(Split, name="SliceChannel", aliases=["_npx_slice_channel", "split"]):
    num_outputs: int = attr(min=1, max=MOST_PIECES)

    def prepare(self) -> None:
        self.name_outputs(self.num_outputs)

    def sizes(self, total: int) -> list[int]:
        if total % self.num_outputs != 0:
            raise OpError(
                f"axis {self.axis} has the size {total}, which does not split into {self.num_outputs} equal parts"
            )
        return [total // self.num_outputs] * self.num_outputs

    def total(self, sizes: Sequence[int]) -> int:
        return next((size for size in sizes if size is not UNKNOWN), UNKNOWN) * self.num_outputs


class SplitAt(Split, name="_split_v2", aliases=["_npi_array_split", "_npi_split"]):
    indices: Ints = attr(min=0)  # where each piece starts, the first included
    sections: int = attr(0, min=0, max=MOST_PIECES)

    def prepare(self) -> None:
        if not (self.sections or self.indices):
            raise OpError("it needs `sections` or `indices`")
        if not self.sections and (self.indices[0] or list(self.indices) != sorted(self.indices)):
            raise OpError(f"its `indices` are {shape_text(self.indices)}, but must rise from 0")
        self.name_outputs(self.sections or len(self.indices))

    def sizes(self, total: int) -> list[int]:
        if self.sections:
            return [(total + self.sections - 1 - index) // self.sections for index in range(self.sections)]
        return [end - begin for begin, end in pairwise([*(min(index, total) for index in self.indices), total])]


class HorizontalSplit(SplitAt, name="_npi_hsplit"):
    def split_axis(self, rank: int) -> int:
        return axis_of(1 if rank > 1 else 0, rank)


class DepthSplit(SplitAt, name="_npi_dsplit"):
    def split_axis(self, rank: int) -> int:
        return axis_of(2, rank)
