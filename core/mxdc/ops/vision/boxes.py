"""Bounding boxes, along a last axis of four: corners (left, top, right, bottom), or centre and size."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Literal

from mxdc.arrays import Array
from mxdc.ir.shapes import Shape, shape_text
from mxdc.lazy import np
from mxdc.ops.base.attributes import attr
from mxdc.ops.base.context import Given
from mxdc.ops.base.op import Domain, Op
from mxdc.ops.base.scope import OpError, ShapeScope
from mxdc.ops.common.axes import require_rank
from mxdc.ops.common.shape_rules import match


def to_corners(boxes: Array) -> Array:
    centre = boxes[..., :2]
    half = boxes[..., 2:] / 2
    return np.concatenate([centre - half, centre + half], axis=-1)


def to_centres(boxes: Array) -> Array:
    low, high = boxes[..., :2], boxes[..., 2:]
    return np.concatenate([(low + high) / 2, high - low], axis=-1)


def overlap(a: Array, b: Array, edge: int = 0) -> Array:
    """Intersection over union of corner boxes that broadcast. `edge` is 1 where corners name whole pixels."""

    def area(left: Array, top: Array, right: Array, bottom: Array) -> Array:
        return np.maximum(right - left + edge, 0) * np.maximum(bottom - top + edge, 0)

    a, b = ([box[..., side] for side in range(4)] for box in (a, b))
    shared = area(*map(np.maximum, a[:2], b[:2]), *map(np.minimum, a[2:], b[2:]))
    return shared / np.where(shared > 0, area(*a) + area(*b) - shared, 1)


def encode(boxes: Array, anchors: Array) -> Array:
    """Corner boxes as offsets from corner anchors: shifts in units of the anchor, and logarithms of the scales."""
    boxes, anchors = to_centres(boxes), to_centres(anchors)
    sizes = anchors[..., 2:]
    return np.concatenate([(boxes[..., :2] - anchors[..., :2]) / sizes, np.log(boxes[..., 2:] / sizes)], axis=-1)


def decode(offsets: Array, anchors: Array) -> Array:
    """The inverse of `encode`, for anchors given by centre and size."""
    sizes = anchors[..., 2:]
    return to_corners(
        np.concatenate([offsets[..., :2] * sizes + anchors[..., :2], np.exp(offsets[..., 2:]) * sizes], -1)
    )


def best_first(scores: Array) -> Array:
    return np.argsort(-scores, kind="stable")


def survivors(boxes: Array, threshold: float, edge: int = 0, most: int = -1) -> Array:
    """Return the positions, best first, of the boxes that no better kept box overlaps by more than `threshold`."""

    def clashes(better: Array, others: Array) -> Array:
        return overlap(boxes[better, None], boxes[others], edge) > boxes.dtype.type(threshold)

    kept: list[int] = []
    waiting = np.arange(len(boxes))
    while len(waiting) and len(kept) != most:
        # A block's overlaps come from one call, which leaves only a cheap sweep over its rows to Python.
        block, waiting = waiting[:64], waiting[64:]
        within = clashes(block, block)
        alive = np.ones(len(block), bool)
        first = len(kept)
        for position, index in enumerate(block):
            if alive[position] and len(kept) != most:
                kept.append(index)
                alive &= ~within[position]
        waiting = waiting[~clashes(np.array(kept[first:]), waiting).any(axis=0)]
    return np.array(kept, np.int64)


def survivors_by_class(boxes: Array, threshold: float, classes: Array | None) -> Array:
    """Without classes, any box can suppress any other."""
    if classes is None or not len(boxes):
        return survivors(boxes, threshold)
    groups = (np.flatnonzero(classes == each) for each in np.unique(classes))
    return np.sort(np.concatenate([group[survivors(boxes[group], threshold)] for group in groups]))


def greedy_matches(scores: Array, threshold: float, most: int = -1) -> tuple[Array, Array]:
    """Pair rows with columns, the highest score first, while it is over `threshold`. -1 marks the unmatched."""
    scores = np.where(scores > scores.dtype.type(threshold), scores, -np.inf)
    of_row, of_column = np.full(scores.shape[0], -1), np.full(scores.shape[1], -1)
    for _ in range(min(*scores.shape, most if most >= 0 else scores.size)):
        row, column = np.unravel_index(np.argmax(scores), scores.shape)
        if scores[row, column] == -np.inf:
            break
        of_row[row], of_column[column] = column, row
        scores[row] = -np.inf
        scores[:, column] = -np.inf
    return of_row, of_column


class Detecting(Op):
    """MXNet passes no gradient through these operators, and detectors rely on that."""

    gradient_kind = "zero"
    by_definition = True


class BoxOverlap(Detecting, name="_contrib_box_iou", aliases=["_npx_box_iou"]):
    """Intersection over union of each box on the left with each on the right."""

    format: Literal["center", "corner"] = "corner"

    inputs = ["lhs", "rhs"]

    def output_shape(self, lhs: Shape, rhs: Shape) -> Shape:
        for shape in (lhs, rhs):
            if len(shape) < 2 or shape[-1] != 4:
                raise OpError(f"its boxes are {shape_text(shape)}, but need a last axis of 4 after at least one other")
        return (*lhs[:-1], *rhs[:-1])

    def compute(self, lhs: Array, rhs: Array) -> Array:
        a, b = (to_corners(boxes) if self.format == "center" else boxes for boxes in (lhs, rhs))
        return overlap(a.reshape(*a.shape[:-1], *(1,) * (b.ndim - 1), 4), b)


class BoxNMS(Op, name="_contrib_box_nms", aliases=["_contrib_box_non_maximum_suppression", "_npx_box_nms"]):
    """Non-maximum suppression: the surviving rows, best first, then rows of -1."""

    overlap_thresh: float = 0.5
    valid_thresh: float = 0.0
    topk: int = -1
    coord_start: int = attr(2, min=0)
    score_index: int = attr(1, min=0)
    id_index: int = -1
    background_id: int = -1
    force_suppress: bool = False
    in_format: Literal["center", "corner"] = "corner"
    out_format: Literal["center", "corner"] = "corner"

    outputs = ["output0"]
    keeps = ["data"]

    def prepare(self) -> None:
        self.box = slice(self.coord_start, self.coord_start + 4)
        self.converts = self.in_format != self.out_format

    def infer_shape(self, s: ShapeScope) -> None:
        if (data := s.same()) is not None:
            require_rank(data, 2)
            if data[-1] <= (last := max(self.coord_start + 3, self.score_index, self.id_index)):
                raise OpError(f"its rows have {data[-1]} values, but its attributes point at position {last}")

    def mixed_axes(self, rank: int) -> Sequence[int]:
        return [rank - 2, rank - 1]

    def _kept(self, rows: Array) -> Array:
        scores = rows[:, self.score_index]
        valid = scores > scores.dtype.type(self.valid_thresh)
        if self.id_index >= 0:
            valid &= rows[:, self.id_index] != self.background_id
        order = np.flatnonzero(valid)[best_first(scores[valid])][: self.topk if self.topk >= 0 else None]
        boxes = rows[order, self.box]
        classes = None if self.force_suppress or self.id_index < 0 else rows[order, self.id_index].astype(np.int64)
        return order[
            survivors_by_class(to_corners(boxes) if self.in_format == "center" else boxes, self.overlap_thresh, classes)
        ]

    def _converted(self, boxes: Array) -> Array:
        return to_centres(boxes) if self.out_format == "center" else to_corners(boxes)

    @staticmethod
    def _batches(values: Array) -> Array:
        return values.reshape(prod(values.shape[:-2]), *values.shape[-2:])

    def compute(self, data: Array) -> Array:
        if self.topk == 0:
            return data
        output = np.full(data.shape, -1, data.dtype)
        for rows, result in zip(self._batches(data), self._batches(output), strict=True):
            kept = self._kept(rows)
            result[: len(kept)] = rows[kept]
        if self.converts:  # MXNet takes any box that starts with a negative number for padding, and leaves it
            boxes = output[..., self.box]
            output[..., self.box] = np.where(boxes[..., :1] < 0, boxes, self._converted(boxes))
        return output

    def gradient(self, g: Given) -> Array:
        if self.topk == 0:
            return g.dy
        dx = np.zeros(g.x.shape, g.dy.dtype)
        for rows, dy, result in zip(*map(self._batches, (g.x, g.dy, dx)), strict=True):
            kept = self._kept(rows)
            result[kept] = dy[: len(kept)]
        if self.converts:
            boxes = dx[..., self.box]
            conversion = self._converted(np.eye(4, dtype=dx.dtype))
            dx[..., self.box] = np.where(g.x[..., self.coord_start, None] < 0, boxes, boxes @ conversion.T)
        return dx


class BipartiteMatching(Detecting, name="_contrib_bipartite_matching", aliases=["_npx_bipartite_matching"]):
    """Pairs rows and columns greedily by score: each row's column, and each column's row, or -1."""

    is_ascend: bool = False
    threshold: float
    topk: int = -1

    outputs = ["output0", "output1"]

    def output_shape(self, data: Shape) -> list[Shape]:
        require_rank(data, 2)
        return [data[:-1], (*data[:-2], data[-1])]

    def compute(self, data: Array) -> Array:
        of_row, of_column = (np.empty(shape, data.dtype) for shape in self.output_shape(data.shape))
        sign, most = -1 if self.is_ascend else 1, self.topk + 1 if self.topk > 0 else -1  # MXNet stops one late
        for batch in np.ndindex(data.shape[:-2]):
            of_row[batch], of_column[batch] = greedy_matches(sign * data[batch], sign * self.threshold, most)
        return of_row, of_column


class BoxEncode(Detecting, name="_contrib_box_encode", aliases=["_npx_box_encode"]):
    """Regression targets from each positive anchor to the box it matches, and their mask."""

    inputs = ["samples", "matches", "anchors", "refs", "means", "stds"]
    outputs = ["output0", "output1"]

    def infer_shape(self, s: ShapeScope) -> None:
        match(s, ["bn", "bn", ("b", "n", 4), ("b", "?", 4), (4,), (4,)], [("b", "n", 4)] * 2)

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {0: range(-1, 2), 1: range(shapes[3][1]), 5: "positive"}

    def compute(self, samples: Array, matches: Array, anchors: Array, refs: Array, means: Array, stds: Array) -> Array:
        positive = samples > 0.5
        chosen = matches[positive].astype(np.int64)
        if np.any((chosen < 0) | (chosen >= refs.shape[1])):
            raise OpError(f"a positive sample matches none of the {refs.shape[1]} boxes")
        targets = np.zeros_like(anchors)
        targets[positive] = (encode(refs[np.nonzero(positive)[0], chosen], anchors[positive]) - means) / stds
        return targets, np.repeat(positive[..., None], 4, axis=2).astype(targets.dtype)


class BoxDecode(Detecting, name="_contrib_box_decode", aliases=["_npx_box_decode"]):
    """Corner boxes from predicted offsets and anchors. A positive `clip` limits the logarithms of the scales."""

    std0: float = 1.0
    std1: float = 1.0
    std2: float = 1.0
    std3: float = 1.0
    clip: float = -1.0
    format: Literal["center", "corner"] = "center"

    inputs = ["data", "anchors"]
    per_sample = ["data"]

    def infer_shape(self, s: ShapeScope) -> None:
        match(s, [("b", "n", 4), ("?", "n", 4)], [("b", "n", 4)])

    def compute(self, data: Array, anchors: Array) -> Array:
        offsets = data * np.array([self.std0, self.std1, self.std2, self.std3], data.dtype)
        if self.clip > 0:
            offsets[..., 2:] = np.minimum(offsets[..., 2:], self.clip)
        return decode(offsets, to_centres(anchors[:1]) if self.format == "corner" else anchors[:1])
