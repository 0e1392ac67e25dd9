"""The matching, target and proposal layers of SSD and Faster R-CNN."""

from __future__ import annotations

from math import inf, prod

from mxdc.arrays import Spec
from mxdc.exporters.onnx.converters.detection import (
    best_first,
    decoded,
    encoded,
    non_max_suppression,
    overlap,
    rows_at,
    to_centres,
)
from mxdc.exporters.onnx.converters.indexing import one_hot_mask, ranked, take_along
from mxdc.exporters.onnx.registry import Call, converts
from mxdc.exporters.onnx.values import Value, concatenate
from mxdc.lazy import np
from mxdc.ops.vision.boxes import BipartiteMatching
from mxdc.ops.vision.detectors import MultiBoxTarget, MultiProposal


def _greedy_matches(scores: Value, threshold: float, most: int = -1) -> list[Value]:
    """Match (batch, rows, columns) greedily. Return each row's column and each column's row, or -1."""
    builder = scores.builder
    batch, rows, columns = scores.dims

    def step(_: Value, __: Value, left: Value, of_row: Value, of_column: Value) -> list[Value]:
        flat = left.reshape(batch, rows * columns)
        at = flat.apply("ArgMax", axis=1, keepdims=0)
        is_found = flat.reduce("Max", [1]) > -inf
        row = at / columns
        column = at.apply("Mod", columns)
        in_row = one_hot_mask(row, rows) & is_found
        in_column = one_hot_mask(column, columns) & is_found
        return [
            is_found.astype("int32").reduce("Sum", [0, 1], keepdims=False) > 0,
            (in_row.expand_dims(2) | in_column.expand_dims(1)).where(-inf, left),
            in_row.where(column.expand_dims(1), of_row),
            in_column.where(row.expand_dims(1), of_column),
        ]

    steps = builder.scalar(rows, "int64").minimum(columns)
    states = [
        (scores > threshold).where(scores, -inf),
        *(builder.full((batch, n), -1, "int64") for n in (rows, columns)),
    ]
    start = [steps if most < 0 else steps.minimum(most), builder.constant(True), *states]
    return builder.declared("Loop", start, [Spec(x.shape, x.dtype) for x in states], body=builder.body(step, start))[1:]


@converts(BipartiteMatching, floats_only=True)
def bipartite_matching(call: Call[BipartiteMatching], x: Value) -> list[Value]:
    op = call.op
    *batch, rows, columns = x.dims
    scores = (-x if op.is_ascend else x).reshape(prod(batch), rows, columns)
    threshold = -op.threshold if op.is_ascend else op.threshold
    most = op.topk + 1 if op.topk > 0 else -1
    of_row, of_column = _greedy_matches(scores, threshold, most)
    return [of_row.reshape((*batch, rows)), of_column.reshape((*batch, columns))]


def _hard_negatives(far: Value, positive: Value, predictions: Value, ratio: float) -> Value:
    """Mine hard negatives: the far anchors that look least like background, `ratio` for each positive one."""
    background = predictions.apply("Softmax", axis=1).take(0, 1)
    count = far.dims[1]
    order = ranked(far.where(background, inf), count, ascending=True)[1]
    wanted = (positive.astype("float32").reduce("Sum", [1]) * ratio).astype("int64")
    return far & (ranked(order, count, ascending=True)[1] < wanted)


@converts(MultiBoxTarget, floats_only=True)
def multibox_target(call: Call[MultiBoxTarget], anchors: Value, label: Value, predictions: Value) -> list[Value]:
    op = call.op
    batch = label.dims[0]
    padding = label.take(0, 2).equals(-1).astype("int32").apply("CumSum", call.builder.scalar(1, "int64")) > 0
    overlaps = padding.expand_dims(1).where(-1, overlap(anchors.expand_dims(2), label[..., 1:5].expand_dims(1)))
    matches = _greedy_matches(overlaps, 1e-6)[0]
    best = overlaps.reduce("Max", [2], keepdims=False)
    if op.overlap_threshold > 0:
        matches = ((matches < 0) & (best > op.overlap_threshold)).where(
            overlaps.apply("ArgMax", axis=2, keepdims=0), matches
        )
    positive = matches >= 0
    matched = rows_at(label, matches.maximum(0))
    negative = ~positive & ~padding[:, :1]  # an image without objects is ignored
    if op.negative_mining_ratio > 0:
        negative = _hard_negatives(
            negative & (best < op.negative_mining_thresh), positive, predictions, op.negative_mining_ratio
        )
    others = negative.where(call.builder.scalar(0, label.dtype), op.ignore_label)
    offsets = encoded(matched[..., 1:5], anchors) / np.array(op.variances)
    mask = positive.expand_dims(2).broadcast_to(offsets.dims)
    return [
        mask.where(offsets, 0).reshape(batch, -1),
        mask.reshape(batch, -1),
        positive.where(matched.take(0, 2) + 1, others),
    ]


def _candidates(call: Call[MultiProposal], probabilities: Value, offsets: Value, info: Value) -> Value:
    """Return rows of (score, corners) for each image. Those in the padding, or too small, score -1 but stay."""
    op = call.op
    builder = call.builder
    batch, _, height, width = probabilities.dims
    kinds = len(op.scales) * len(op.ratios)
    scores = probabilities[:, kinds:].moveaxis(1, -1).expand_dims(4)
    offsets = offsets.reshape(batch, kinds, 4, height, width).transpose([0, 3, 4, 1, 2])
    rows = builder.arange(height).expand_dims(1, 2, 3)
    columns = builder.arange(width).expand_dims(1, 2)
    cells = (columns * np.array([1, 0, 1, 0]) + rows * np.array([0, 1, 0, 1])) * op.feature_stride
    anchors = cells.astype(scores.dtype) + builder.constant(op.anchor_boxes(1, 1), scores.dtype)
    grow = builder.constant([-0.5, -0.5, 0.5, 0.5], scores.dtype)
    info = info.expand_dims(1, 2, 3)
    boxes = anchors + offsets if op.iou_loss else decoded(offsets, to_centres(anchors + grow)) - grow
    boxes = boxes.minimum(info.take([1, 0, 1, 0], 4) - 1).maximum(0)
    filled = (info[..., :2].maximum(0) / op.feature_stride).astype("int64")
    least = info[..., 2:3] * op.rpn_min_size
    small = (boxes[..., 2:] - boxes[..., :2] + 1).reduce("Min", [4]) < least
    is_out = small | (rows >= filled[..., :1]) | (columns >= filled[..., 1:])
    return concatenate([is_out.where(-1, scores), small.where(boxes + grow * least, boxes)], 4).reshape(batch, -1, 5)


@converts(MultiProposal, floats_only=True)
def proposal(call: Call[MultiProposal], probabilities: Value, offsets: Value, info: Value) -> list[Value]:
    op = call.op
    builder = call.builder
    found = _candidates(call, probabilities, offsets, info)
    batch = found.dims[0]
    count = op.rpn_post_nms_top_n
    best, valid = best_first(
        found, found.take(0, 2), builder.full(found.dims[:2], 1, "bool"), op.rpn_pre_nms_top_n or -1
    )
    kept = non_max_suppression(best[..., 1:] + np.array([0, 0, 1, 1]), valid, None, op.threshold).astype("int64")
    repeated = builder.arange(count).apply("Mod", kept.reduce("Sum", [1]))
    chosen = rows_at(best, take_along(ranked(kept, kept.dims[1])[1], repeated, 1)).reshape(batch * count, 5)
    images = (builder.arange(batch * count) / count).expand_dims(1).astype(chosen.dtype)
    return [concatenate([images, chosen[:, 1:]], 1), chosen[:, :1]]
