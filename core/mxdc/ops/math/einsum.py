"""Products that sum over labelled axes: einsum, and the operators that are a fixed form of it."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import combinations
from math import prod
from typing import NamedTuple, TypeAlias

from mxdc.arrays import Array
from mxdc.ir.shapes import UNKNOWN, Shape, shape_text
from mxdc.lazy import np
from mxdc.ops.base.attributes import Ints, attr
from mxdc.ops.base.context import Given
from mxdc.ops.base.op import Op
from mxdc.ops.base.scope import OpError
from mxdc.ops.common.axes import at_least, axes_of, axis_of, broadcast, sum_to, with_size
from mxdc.ops.tensor.diagonals import diagonal_of, on_diagonal

Labels: TypeAlias = Sequence[Hashable]
Sizes: TypeAlias = Mapping[Hashable, int]


class _Term(NamedTuple):
    """An array whose axes have distinct labels."""

    value: Array
    labels: list[Hashable]

    def arranged(self, *groups: Labels, sizes: Sizes) -> Array:
        """With one axis for each group of labels; the other axes are summed."""
        order = [label for group in groups for label in group]
        summed = tuple(axis for axis, label in enumerate(self.labels) if label not in order)
        value = np.sum(self.value, axis=summed) if summed else self.value
        left = [label for label in self.labels if label in order]
        value = value.transpose([left.index(label) for label in order])
        return value.reshape([_count(group, sizes) for group in groups])


def _count(labels: Iterable[Hashable], sizes: Sizes) -> int:
    return prod(sizes[label] for label in labels)


def _diagonal_steps(labels: Labels) -> tuple[list[tuple[list[Hashable], int, int]], list[Hashable]]:
    """Plan the removal of repeated labels: the labels before each diagonal, its two axes, and the final labels."""
    steps = []
    current = list(labels)
    while len(set(current)) < len(current):
        second = next(axis for axis, label in enumerate(current) if label in current[:axis])
        first = current.index(current[second])
        steps.append((current, first, second))
        current = [label for axis, label in enumerate(current) if axis not in (first, second)] + [current[first]]
    return steps, current


def _without_broadcast(shape: Shape, labels: Labels, sizes: Sizes) -> list[Hashable]:
    """The labels without those of axes that only broadcast."""
    return [label for label, size in zip(labels, shape, strict=True) if size == sizes[label]]


def _term(value: Array, labels: Labels, sizes: Sizes) -> _Term:
    labels = _without_broadcast(value.shape, labels, sizes)
    value = value.reshape([sizes[label] for label in labels])
    steps, distinct = _diagonal_steps(labels)
    for _, first, second in steps:
        value = diagonal_of(value, 0, first, second)
    return _Term(value, distinct)


def _next_pair(terms: Sequence[Labels], result: Labels, sizes: Sizes) -> tuple[int, int, set[Hashable]]:
    """The two terms whose product is the smallest, and the labels that it keeps."""

    def kept(pair: tuple[int, int]) -> set[Hashable]:
        needed = {*result, *(label for index, term in enumerate(terms) if index not in pair for label in term)}
        return {*terms[pair[0]], *terms[pair[1]]} & needed

    pair = min(combinations(range(len(terms)), 2), key=lambda pair: _count(kept(pair), sizes))
    return *pair, kept(pair)


def _contract(terms: list[_Term], result: Labels, sizes: Sizes) -> Array:
    """Contract the terms pair by pair, each as a stack of matrix products. A label that no term has broadcasts."""
    while len(terms) > 1:
        first, second, kept = _next_pair([term.labels for term in terms], result, sizes)
        a, b = terms[first], terms[second]
        batch = [label for label in a.labels if label in b.labels and label in kept]
        summed = [label for label in a.labels if label in b.labels and label not in kept]
        rows, columns = ([label for label in own.labels if label in kept and label not in batch] for own in (a, b))
        value = a.arranged(batch, rows, summed, sizes=sizes) @ b.arranged(batch, summed, columns, sizes=sizes)
        labels = batch + rows + columns
        terms = [term for index, term in enumerate(terms) if index not in (first, second)]
        terms.append(_Term(value.reshape([sizes[label] for label in labels]), labels))
    groups = ([label] if label in terms[0].labels else [] for label in result)
    return np.broadcast_to(terms[0].arranged(*groups, sizes=sizes), tuple(sizes[label] for label in result))


class Contraction(Op):
    inputs = ["a", "b"]
    keeps = ["inputs"]
    stretches = False  # an axis of size 1 may stand for any size

    def labels(self, ranks: Sequence[int]) -> tuple[Sequence[Labels], Sequence[Labels]]:
        """The labels of each input's axes, and for each axis of the output those that it merges."""
        raise NotImplementedError

    def operand_layout(self, shapes: Sequence[Shape]) -> tuple[Sequence[Labels], Sequence[Labels], Sizes]:
        inputs, groups = self.labels([len(shape) for shape in shapes])
        found: dict[Hashable, list[int]] = {}
        for labels, shape in zip(inputs, shapes, strict=True):
            for label, size in zip(labels, shape, strict=True):
                found.setdefault(label, []).append(size)
        sizes = {}
        for label, candidates in found.items():
            known = {size for size in candidates if size is not UNKNOWN and not (self.stretches and size == 1)}
            if len(known) > 1:
                listed = " and ".join(map(shape_text, shapes))
                raise OpError(f"in {listed}, the sizes {min(known)} and {max(known)} should be equal")
            unstretched = UNKNOWN if UNKNOWN in candidates else 1
            sizes[label] = known.pop() if known else unstretched
        return inputs, groups, sizes

    def output_shape(self, *shapes: Shape) -> Shape:
        _, groups, sizes = self.operand_layout(shapes)
        return tuple(_count(group, sizes) for group in groups)

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        labels, groups, sizes = self.operand_layout(inputs)
        terms = list(labels)
        result = [label for group in groups for label in group]
        cost = 0
        while len(terms) > 1:
            first, second, kept = _next_pair(terms, result, sizes)
            cost += _count(kept | (set(terms[first]) & set(terms[second])), sizes)
            terms = [term for index, term in enumerate(terms) if index not in (first, second)] + [list(kept)]
        return cost

    def compute(self, *arrays: Array) -> Array:
        inputs, groups, sizes = self.operand_layout([array.shape for array in arrays])
        terms = [_term(array, labels, sizes) for array, labels in zip(arrays, inputs, strict=True)]
        result = _contract(terms, [label for group in groups for label in group], sizes)
        return result.reshape([_count(group, sizes) for group in groups])

    def gradient(self, g: Given) -> Array:
        inputs, groups, sizes = self.operand_layout([x.shape for x in g.inputs])
        result = [label for group in groups for label in group]
        dy = _Term(g.dy.reshape([sizes[label] for label in result]), result)

        def of(index: int) -> Array:
            others = [_term(x, inputs[other], sizes) for other, x in enumerate(g.inputs) if other != index]
            steps, distinct = _diagonal_steps(_without_broadcast(g.inputs[index].shape, inputs[index], sizes))
            dx = _contract([dy, *others], distinct, sizes)
            for before, first, second in reversed(steps):
                dx = on_diagonal(dx, tuple(sizes[label] for label in before), 0, first, second)
            return dx.reshape(g.inputs[index].shape)

        return tuple(of(index) if wanted else None for index, wanted in enumerate(g.wanted))


_SUBSCRIPT = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class Einsum(Contraction, name="_npi_einsum"):
    subscripts: str = ""

    variadic = True
    hints = ["optimize"]
    stretches = True

    def prepare(self) -> None:
        operands, arrow, result = self.subscripts.replace(" ", "").partition("->")
        letters = re.sub("[.,]", "", operands)
        if not arrow:
            result = "..." + "".join(sorted(letter for letter in letters if letters.count(letter) == 1))
        matches = [_SUBSCRIPT.fullmatch(text) for text in (*operands.split(","), result)]
        self._parts = [match.groups("") for match in matches if match]
        named = result.replace(".", "")
        if None in matches or len(set(named)) < len(named) or not set(named) <= set(letters):
            raise OpError(f"its `subscripts`, {self.subscripts!r:.80}, are not valid")
        if len(matches) - 1 != len(self.inputs):
            raise OpError(f"its `subscripts` describe {len(matches) - 1} inputs, but it has {len(self.inputs)}")

    def labels(self, ranks: Sequence[int]) -> tuple[Sequence[Labels], Sequence[Labels]]:
        inputs: list[Labels] = []
        widest = 0
        for (before, dots, after), rank in zip(self._parts, ranks, strict=False):
            spare = rank - len(before + after)
            if spare < 0 or (spare and not dots):
                raise OpError(f"the subscript `{before}{dots}{after}` does not fit an input of rank {rank}")
            inputs.append([*before, *range(-spare, 0), *after])
            widest = max(widest, spare)
        before, dots, after = self._parts[-1]
        if widest and not dots:
            raise OpError("the subscript of its output needs `...`, since its inputs have such axes")
        return inputs, [[label] for label in (*before, *range(-widest, 0), *after)]


class AxisPairing(Contraction):
    def pairs(self, left: int, right: int) -> tuple[Sequence[int], Sequence[int]]:
        """The axes to sum over, given the ranks."""
        raise NotImplementedError

    def labels(self, ranks: Sequence[int]) -> tuple[Sequence[Labels], Sequence[Labels]]:
        left, right = ranks
        of_a, of_b = self.pairs(left, right) if left and right else ((), ())
        partner = dict(zip(axes_of(of_b, right), axes_of(of_a, left), strict=True))
        a = range(left)
        b = [partner.get(axis, left + axis) for axis in range(right)]
        return [a, b], [[label] for label in (*a, *b) if label not in partner.values()]


class Tensordot(AxisPairing, name="_npi_tensordot"):
    a_axes_summed: Ints
    b_axes_summed: Ints

    def prepare(self) -> None:
        if len(self.a_axes_summed) != len(self.b_axes_summed):
            raise OpError("its `a_axes_summed` and `b_axes_summed` differ in length")

    def pairs(self, left: int, right: int) -> tuple[Sequence[int], Sequence[int]]:
        return self.a_axes_summed, self.b_axes_summed


class TensordotCount(AxisPairing, name="_npi_tensordot_int_axes"):
    axes: int = attr(min=0)

    def pairs(self, left: int, right: int) -> tuple[Sequence[int], Sequence[int]]:
        return range(-self.axes, 0), range(self.axes)


class NumpyDot(AxisPairing, name="_npi_dot", aliases=["_np_dot"]):
    def pairs(self, left: int, right: int) -> tuple[Sequence[int], Sequence[int]]:
        return [-1], [max(right - 2, 0)]


class Kron(Contraction, name="_npi_kron"):
    def labels(self, ranks: Sequence[int]) -> tuple[Sequence[Labels], Sequence[Labels]]:
        inputs = [[(index, axis) for axis in range(-rank, 0)] for index, rank in enumerate(ranks)]
        groups = [[(index, axis) for index in (0, 1) if -axis <= ranks[index]] for axis in range(-max(ranks), 0)]
        return inputs, groups


class KhatriRao(Contraction, name="khatri_rao"):
    variadic = True

    def labels(self, ranks: Sequence[int]) -> tuple[Sequence[Labels], Sequence[Labels]]:
        if set(ranks) != {2}:
            raise OpError("its inputs must be matrices")
        return [[index, "column"] for index in range(len(ranks))], [range(len(ranks)), ["column"]]


class Cross(Op, name="_npi_cross"):
    """A vector of two components lies in the plane z = 0; of the product of two such, only z is given."""

    axisa: int = -1
    axisb: int = -1
    axisc: int = -1

    inputs = ["a", "b"]
    keeps = ["inputs"]

    def output_shape(self, a: Shape, b: Shape) -> Shape | None:
        first, second = axis_of(self.axisa, len(a)), axis_of(self.axisb, len(b))
        if a[first] is UNKNOWN or b[second] is UNKNOWN:
            return None
        if not {a[first], b[second]} <= {2, 3}:
            raise OpError(f"its vectors have {a[first]} and {b[second]} components, but need 2 or 3")
        batch = broadcast(with_size(a, first), with_size(b, second))
        axis = axis_of(self.axisc, len(batch) + 1) if 3 in (a[first], b[second]) else None
        return batch if axis is None else (*batch[:axis], 3, *batch[axis:])

    def _is_planar(self, a: Array, b: Array) -> bool:
        return bool(a.shape[self.axisa] == b.shape[self.axisb] == 2)

    def compute(self, a: Array, b: Array) -> Array:
        product = _cross(_spatial(a, self.axisa), _spatial(b, self.axisb))
        return product[..., 2] if self._is_planar(a, b) else np.moveaxis(product, -1, self.axisc)

    def gradient(self, g: Given) -> Array:
        a, b = g.inputs
        if self._is_planar(a, b):
            dy = np.concatenate([np.zeros((*g.dy.shape, 2), g.dy.dtype), g.dy.reshape(*g.dy.shape, 1)], -1)
        else:
            dy = np.moveaxis(g.dy, self.axisc, -1)
        products = _cross(_spatial(b, self.axisb), dy), _cross(dy, _spatial(a, self.axisa))
        return tuple(
            np.moveaxis(sum_to(dx[..., : x.shape[axis]], np.moveaxis(x, axis, -1).shape), -1, axis)
            for dx, x, axis in zip(products, g.inputs, (self.axisa, self.axisb), strict=True)
        )


def _spatial(vectors: Array, axis: int) -> Array:
    vectors = np.moveaxis(vectors, axis, -1)
    if vectors.shape[-1] == 3:
        return vectors
    return np.concatenate([vectors, np.zeros((*vectors.shape[:-1], 1), vectors.dtype)], -1)


def _cross(a: Array, b: Array) -> Array:
    a, b = (x.reshape(at_least(x.shape, max(a.ndim, b.ndim))) for x in (a, b))
    return np.roll(a, -1, -1) * np.roll(b, 1, -1) - np.roll(a, 1, -1) * np.roll(b, -1, -1)
